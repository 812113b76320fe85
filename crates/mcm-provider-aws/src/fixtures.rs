//! Values that the unit tests share.

use mcm_provider::api::MachineClass;
use serde_json::{Value, json};

use crate::spec::{self, Spec};

/// The least class that is valid, with these fields of its `providerSpec` replaced.
pub fn class(changes: Value) -> MachineClass {
    let least = json!({
        "ami": "ami-1", "region": "eu-west-1", "machineType": "m5.large", "iam": {"name": "nodes"},
        "tags": {"kubernetes.io/cluster/a": "1", "kubernetes.io/role/node": "1"},
        "blockDevices": [{"ebs": {"volumeType": "gp3", "volumeSize": 20}}],
        "networkInterfaces": [{"subnetID": "subnet-1", "securityGroupIDs": ["sg-1"]}],
    });
    let provider_spec = [least, changes].iter().flat_map(|fields| fields.as_object().unwrap().clone()).collect();
    MachineClass { provider: "AWS".into(), provider_spec, ..MachineClass::default() }
}

pub fn spec(changes: Value) -> Spec {
    spec::of(&class(changes)).unwrap()
}
