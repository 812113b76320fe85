//! Reads JSON into structs as Go does, since classes were written for that: a field's name matches in any case, and a
//! null is no value.

use mcm_provider::Result;
use serde::de::{
    DeserializeOwned, Deserializer, IntoDeserializer, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};
use serde_json::Value;

use crate::error::invalid;

/// An error names the field, as a path from `root`.
pub fn read<T: DeserializeOwned>(root: &str, value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| match error.path().iter().len() {
        0 => invalid(format!("{root}: {}", error.inner())),
        _ => invalid(format!("{root}.{}: {}", error.path(), error.inner())),
    })
}

struct Lenient<'a>(&'a Value);

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0 {
            Value::Array(items) => SeqDeserializer::new(items.iter().map(Lenient)).deserialize_any(visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        let Value::Object(object) = self.0 else { return self.0.deserialize_map(visitor) };
        let entries = fields.iter().filter_map(|&field| {
            let in_any_case =
                || object.iter().find_map(|(key, value)| key.eq_ignore_ascii_case(field).then_some(value));
            let value = object.get(field).or_else(in_any_case).filter(|value| !value.is_null())?;
            Some((field, Lenient(value)))
        });
        MapDeserializer::new(entries).deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, serde_json::Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::Spec;

    #[test]
    fn fields_match_in_any_case_while_tags_keep_theirs() {
        let given = json!({"AMI": "a", "keyName": null, "novel": 1, "networkInterfaces": [{"subnetId": "s"}],
            "cpuoptions": {"CoreCount": 2}, "tags": {"Team": "x"}});
        let spec: Spec = read("spec", &given).unwrap();
        assert_eq!((&*spec.ami, &*spec.key_name, &*spec.network_interfaces[0].subnet_id), ("a", "", "s"));
        assert_eq!(spec.cpu_options.unwrap().core_count, Some(2));
        assert!(spec.tags.contains_key("Team"));
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named_by_its_path() {
        for (given, want) in [
            (
                json!({"blockDevices": [{"ebs": {"volumeSize": "20Gi"}}]}),
                "spec.blockDevices[0].ebs.volumeSize: invalid",
            ),
            (json!({"blockDevices": [{"ebs": {"iops": 1_u64 << 40}}]}), "spec.blockDevices[0].ebs.iops: invalid"),
            (json!({"iam": ["nodes"]}), "spec.iam: invalid type"),
            (json!({"tags": {"team": 1}}), "spec.tags.team: invalid type"),
            (json!(7), "spec: invalid type"),
        ] {
            let error = read::<Spec>("spec", &given).err().unwrap();
            assert!(error.message().starts_with(want), "{error}");
        }
    }
}
