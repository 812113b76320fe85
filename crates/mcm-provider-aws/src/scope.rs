//! Which instances a call is about. It reads as little of the class as it can, so that a flaw elsewhere blocks nothing.

use mcm_provider::{Result, api::MachineClass};
use serde::Deserialize;

use crate::{
    error::invalid,
    spec::{self, Tags},
};

/// The tag that holds the Machine's name.
pub const NAME_TAG: &str = "Name";
const MARKERS: [&str; 2] = ["kubernetes.io/cluster/", "kubernetes.io/role/"];

/// The instances of a cluster: those in its region that have all of its tag keys.
#[derive(Debug, PartialEq)]
pub struct Cluster {
    pub region: String,
    pub tag_keys: Vec<String>,
}

impl Cluster {
    pub fn of(class: &MachineClass) -> Result<Self> {
        #[derive(Deserialize)]
        struct Part {
            #[serde(default)]
            tags: Tags,
        }

        if class.provider != "AWS" {
            return Err(invalid(format!("the class's provider must be \"AWS\", not {:?}", class.provider)));
        }
        let Part { tags } = spec::of(class)?;
        if let Some(marker) = MARKERS.iter().find(|marker| !tags.keys().any(|key| key.contains(**marker))) {
            return Err(invalid(format!("providerSpec.tags needs a key that contains {marker}")));
        }
        let tag_keys = tags.into_keys().filter(|key| MARKERS.iter().any(|marker| key.contains(marker))).collect();
        Ok(Self { region: region(class)?, tag_keys })
    }
}

/// One instance.
#[derive(Debug, PartialEq)]
pub struct Address {
    pub region: String,
    pub instance_id: String,
}

impl Address {
    /// The ID's own region wins, because in the new region of an edited class the instance would seem to be gone.
    pub fn of(provider_id: &str, class: &MachineClass) -> Result<Self> {
        let mut segments = provider_id.rsplit('/');
        let (Some(instance_id), Some(place)) = (segments.next().filter(|id| is_instance_id(id)), segments.next())
        else {
            return Err(invalid(format!("providerID {provider_id:?} is not of the form aws:///REGION/i-...")));
        };
        let region = if is_region(place) { place.into() } else { region(class)? };
        Ok(Self { region, instance_id: instance_id.into() })
    }
}

pub fn provider_id(region: &str, instance_id: &str) -> String {
    format!("aws:///{region}/{instance_id}")
}

fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// Words, then one number. A zone's name goes on after that number.
fn is_region(text: &str) -> bool {
    let consists_of = |part: &str, kind: fn(&u8) -> bool| !part.is_empty() && part.as_bytes().iter().all(kind);
    text.rsplit_once('-').is_some_and(|(words, number)| {
        consists_of(number, u8::is_ascii_digit)
            && words.split('-').all(|word| consists_of(word, u8::is_ascii_lowercase))
    })
}

fn region(class: &MachineClass) -> Result<String> {
    #[derive(Deserialize)]
    struct Part {
        #[serde(default)]
        region: String,
    }

    match spec::of(class)? {
        Part { region } if is_region(&region) => Ok(region),
        Part { region } => Err(invalid(format!("providerSpec.region must be like eu-west-1, not {region:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::class;

    #[test]
    fn a_cluster_is_known_by_all_of_its_marked_keys_whatever_else_is_wrong() {
        let tags = json!({"kubernetes.io/cluster/a": "1", "kubernetes.io/cluster/b": "", "kubernetes.io/role/node": null,
            "team": "x"});
        let cluster = Cluster::of(&class(json!({"tags": tags, "blockDevices": 7}))).unwrap();
        assert_eq!(cluster.tag_keys, ["kubernetes.io/cluster/a", "kubernetes.io/cluster/b", "kubernetes.io/role/node"]);
    }

    #[test]
    fn a_class_that_could_reach_other_instances_is_refused() {
        for (class, want) in [
            (class(json!({"tags": {"kubernetes.io/role/node": "1"}})), "contains kubernetes.io/cluster/"),
            (class(json!({"tags": {"kubernetes.io/cluster/a": "1"}})), "contains kubernetes.io/role/"),
            (class(json!({"region": null})), "providerSpec.region"),
            (class(json!({"region": "eu-west-1a"})), "providerSpec.region"),
            (class(json!({"region": "example.com/x-1"})), "providerSpec.region"),
            (MachineClass { provider: "aws".into(), ..class(json!({})) }, "provider must be"),
        ] {
            let error = Cluster::of(&class).unwrap_err();
            assert!(error.message().contains(want), "{error}");
        }
    }

    #[test]
    fn an_id_gives_its_own_region_or_else_the_classs() {
        for (id, region) in [
            ("aws:///us-gov-east-1/i-0a", "us-gov-east-1"),
            ("aws:///eu-west-1b/i-0a", "eu-west-1"),
            ("aws:///eu-west-1-wl1-lon-wlz-1/i-0a", "eu-west-1"),
            ("aws:///i-0a", "eu-west-1"),
        ] {
            let want = Address { region: region.into(), instance_id: "i-0a".into() };
            assert_eq!(Address::of(id, &class(json!({}))), Ok(want), "{id}");
        }
        assert!(Address::of("aws:///eu-west-1/i-0a", &MachineClass::default()).is_ok());
        for id in ["i-0a", "aws:///eu-west-1/", "aws:///eu-west-1/i-", "aws:///eu-west-1/i-*", "gce://a/b/c"] {
            assert!(Address::of(id, &class(json!({}))).is_err(), "{id}");
        }
    }
}
