//! Writes as differences, so that a field that our types do not know is never erased.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// The JSON merge patch that turns `old` into `new`.
pub(super) fn between(old: &impl Serialize, new: &impl Serialize) -> Value {
    difference(json!(old), json!(new)).unwrap_or_else(|| json!({}))
}

/// The same for a status, with every count in it: a stored status may leave out a 0, which then shows as blank.
pub(super) fn between_statuses(old: &impl Serialize, new: &impl Serialize) -> Value {
    let new = json!(new);
    let mut status = between(old, &new);
    for (field, count) in new.as_object().into_iter().flatten().filter(|(_, value)| value.is_number()) {
        status[field] = count.clone();
    }
    json!({ "status": status })
}

fn difference(old: Value, new: Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(mut old), Value::Object(new)) => {
            let mut changes: Map<_, _> = new
                .into_iter()
                .filter_map(|(key, new)| Some((key.clone(), difference(old.remove(&key).unwrap_or(Value::Null), new)?)))
                .collect();
            changes.extend(old.into_iter().map(|(key, _)| (key, Value::Null)));
            (!changes.is_empty()).then_some(Value::Object(changes))
        }
        (old, new) => (old != new).then_some(new),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn object() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![(0..3).prop_map(Value::from), prop::collection::vec(0..2, 0..2).prop_map(Value::from)];
        let object_of = |inner| prop::collection::btree_map("[abc]", inner, 0..3).prop_map(|fields| json!(fields));
        object_of(leaf.prop_recursive(2, 8, 3, object_of).boxed())
    }

    proptest! {
        #[test]
        fn a_patch_gives_the_new_object_and_spares_unknown_fields(old in object(), mut new in object()) {
            let mut stored = old.clone();
            stored["unknown"] = json!(1);
            json_patch::merge(&mut stored, &between(&old, &new));
            new["unknown"] = json!(1);
            prop_assert_eq!(stored, new);
        }
    }
}
