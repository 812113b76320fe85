//! Writes as differences, so that a field that our types do not know is never erased.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{
    Map, Result, Value, json,
    value::{RawValue, to_raw_value},
};

/// The JSON merge patch that turns `old` into `new`.
pub(super) fn between(old: &impl Serialize, new: &impl Serialize) -> Result<Value> {
    Ok(difference(&to_raw_value(old)?, &to_raw_value(new)?)?.unwrap_or_else(|| json!({})))
}

/// The same for a status, with every count in it: a stored status may leave out a 0, which then shows as blank.
pub(super) fn between_statuses(old: &impl Serialize, new: &impl Serialize) -> Result<Value> {
    let new = to_raw_value(new)?;
    let mut status = between(old, &new)?;
    for (field, value) in fields(&new).into_iter().flatten() {
        if let Ok(count) = value.get().parse::<i64>() {
            status[field] = count.into();
        }
    }
    Ok(json!({ "status": status }))
}

/// The fields of an object, unparsed.
fn fields(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    json.get().starts_with('{').then(|| serde_json::from_str(json.get()).ok())?
}

/// Most of an object is the same in both, and is compared as text without being taken apart.
fn difference(old: &RawValue, new: &RawValue) -> Result<Option<Value>> {
    if old.get() == new.get() {
        return Ok(None);
    }
    let Some((mut old, new)) = fields(old).zip(fields(new)) else { return serde_json::from_str(new.get()).map(Some) };
    let mut changes = Map::new();
    for (key, new) in new {
        let change = difference(old.remove(&key).unwrap_or(RawValue::NULL), new)?;
        changes.extend(change.map(|change| (key, change)));
    }
    changes.extend(old.into_keys().map(|key| (key, Value::Null)));
    Ok((!changes.is_empty()).then_some(Value::Object(changes)))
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
            json_patch::merge(&mut stored, &between(&old, &new).unwrap());
            new["unknown"] = json!(1);
            prop_assert_eq!(stored, new);
        }
    }
}
