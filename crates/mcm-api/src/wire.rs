//! What makes Rust types read and write JSON as Go's do.

use jiff::{Timestamp, civil};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer, de::Error};

/// Go's `omitempty`.
pub(crate) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The API server prunes `null` only where a schema names the field, and upstream's schemas do not always.
pub(crate) fn null_as_zero<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Reads any time that the API server stores. Go's times reach a day further than a [`Timestamp`] does, and people write
/// 9999-12-31 for "never", so that day reads as the last second that fits.
pub fn any_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Time>, D::Error> {
    const LAST: Timestamp = Timestamp::constant(253_402_207_200, 0);
    let Some(text) = Option::<String>::deserialize(from)? else { return Ok(None) };
    let is_too_late =
        || text.trim_end_matches(['Z', 'z']).parse().is_ok_and(|time: civil::DateTime| time.year() == 9999);
    match text.parse() {
        Ok(time) => Ok(Some(Time(time))),
        Err(_) if is_too_late() => Ok(Some(Time(LAST))),
        Err(error) => Err(D::Error::custom(error)),
    }
}

/// Declares an enum that is a string on the wire, and keeps a string that it does not know.
macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(from = "String", into = "String")]
        #[non_exhaustive]
        pub enum $name {
            /// Absent or empty.
            #[default]
            Unset,
            $($(#[$variant_doc])* $variant,)*
            /// A value that this version does not know.
            Other(String),
        }

        impl $name {
            /// The value as it stands in an object.
            pub fn as_str(&self) -> &str {
                match self {
                    Self::Unset => "",
                    $(Self::$variant => stringify!($variant),)*
                    Self::Other(text) => text,
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                match text.as_str() {
                    "" => Self::Unset,
                    $(stringify!($variant) => Self::$variant,)*
                    _ => Self::Other(text),
                }
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }
    };
}
pub(crate) use open_enum;

/// Makes a struct a namespaced kind of our group. It must derive serde with `remote = "Self"`.
macro_rules! kind {
    ($name:ident, $plural:literal) => {
        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = crate::API_VERSION;
            const GROUP: &'static str = crate::GROUP;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = crate::VERSION;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube_core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $name::deserialize(from)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                #[derive(serde::Serialize)]
                #[serde(rename_all = "camelCase")]
                struct Typed<'a> {
                    api_version: &'static str,
                    kind: &'static str,
                    #[serde(flatten, serialize_with = "fields")]
                    fields: &'a $name,
                }

                fn fields<S: serde::Serializer>(object: &&$name, to: S) -> Result<S::Ok, S::Error> {
                    $name::serialize(object, to)
                }

                Typed { api_version: crate::API_VERSION, kind: stringify!($name), fields: self }.serialize(to)
            }
        }
    };
}
pub(crate) use kind;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::NodeCondition;

    #[test]
    fn every_time_that_go_writes_is_read() {
        for (stored, want) in [
            (json!("2026-01-02T03:04:05Z"), Some(json!("2026-01-02T03:04:05Z"))),
            (json!("0001-01-01T00:00:00Z"), Some(json!("0001-01-01T00:00:00Z"))),
            (json!("9999-12-31T23:59:59Z"), Some(json!("9999-12-30T22:00:00Z"))),
            (json!("9999-12-31T00:00:00-05:00"), Some(json!("9999-12-30T22:00:00Z"))),
            (json!(null), Some(json!(null))),
            (json!("9999 years from now"), None),
        ] {
            let condition = json!({ "type": "Ready", "status": "True", "lastTransitionTime": stored });
            let read = serde_json::from_value::<NodeCondition>(condition).ok();
            assert_eq!(read.map(|condition| json!(condition.last_transition_time)), want, "{stored}");
        }
    }
}
