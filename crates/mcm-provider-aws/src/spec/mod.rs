//! A class's `providerSpec`, in upstream's format. As in Go, an empty string stands for a field that is not set.

mod read;
mod validate;

use std::collections::BTreeMap;

use mcm_provider::{Result, api::MachineClass};
pub use read::read;
use serde::{Deserialize, de::DeserializeOwned};

pub type Tags = BTreeMap<String, Option<String>>;

/// The name that stands for the image's root device.
pub const ROOT_DEVICE: &str = "/root";

/// Reads those fields of the class's `providerSpec` that `T` has.
pub fn of<T: DeserializeOwned>(class: &MachineClass) -> Result<T> {
    read("providerSpec", &class.provider_spec.clone().into())
}

/// How to launch an instance.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub ami: String,
    pub machine_type: String,
    pub iam: Iam,
    pub key_name: String,
    pub tags: Tags,
    pub block_devices: Vec<BlockDevice>,
    pub network_interfaces: Vec<Interface>,
    pub src_and_dst_checks_enabled: Option<bool>,
    pub ebs_optimized: bool,
    pub monitoring: bool,
    pub instance_metadata_options: Option<MetadataOptions>,
    pub cpu_options: Option<CpuOptions>,
    pub capacity_reservation: Option<CapacityReservation>,
    pub instance_market_options: MarketOptions,
    pub spot_price: Option<String>,
    pub placement: Option<Placement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Iam {
    pub name: String,
    pub arn: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDevice {
    pub device_name: String,
    pub ebs: Ebs,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ebs {
    pub volume_type: String,
    pub volume_size: i32,
    pub iops: i32,
    pub throughput: Option<i32>,
    pub encrypted: bool,
    pub delete_on_termination: Option<bool>,
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: String,
    #[serde(rename = "snapshotID")]
    pub snapshot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    #[serde(rename = "subnetID")]
    pub subnet_id: String,
    #[serde(rename = "securityGroupIDs")]
    pub security_group_ids: Vec<String>,
    pub device_index: Option<i32>,
    pub network_card_index: Option<i32>,
    pub interface_type: String,
    #[serde(rename = "associatePublicIPAddress")]
    pub associate_public_ip_address: Option<bool>,
    pub description: String,
    pub delete_on_termination: Option<bool>,
    pub ipv6_address_count: Option<i32>,
    pub primary_ipv6: Option<bool>,
    pub ipv6_prefix_count: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    pub http_endpoint: String,
    pub http_protocol_ipv6: String,
    pub http_tokens: String,
    pub http_put_response_hop_limit: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuOptions {
    pub core_count: Option<i32>,
    pub threads_per_core: Option<i32>,
    pub amd_sev_snp: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CapacityReservation {
    #[serde(rename = "capacityReservationPreference")]
    pub preference: String,
    #[serde(rename = "capacityReservationId")]
    pub id: String,
    #[serde(rename = "capacityReservationResourceGroupArn")]
    pub group_arn: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MarketOptions {
    pub market_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub group_id: String,
    pub tenancy: String,
    pub host_id: String,
    pub partition_number: Option<i32>,
    pub affinity: String,
}

/// The fields that a Machine's placement annotation has beyond those of [`Placement`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtraPlacement {
    pub availability_zone: String,
    pub availability_zone_id: String,
    pub group_name: String,
    pub host_resource_group_arn: String,
    pub spread_domain: String,
}

impl Spec {
    /// Each interface with its device index, which defaults to its position.
    pub fn interfaces(&self) -> impl Iterator<Item = (i32, &Interface)> {
        (0..).zip(&self.network_interfaces).map(|(position, it)| (it.device_index.unwrap_or(position), it))
    }
}
