//! From a Machine and its class to the request that launches its instance.

use aws_sdk_ec2::{
    operation::run_instances::{RunInstancesInput, builders::RunInstancesInputBuilder},
    types::{
        BlockDeviceMapping, CapacityReservationSpecification, CapacityReservationTarget, CpuOptionsRequest,
        EbsBlockDevice, IamInstanceProfileSpecification, InstanceMarketOptionsRequest, InstanceMetadataOptionsRequest,
        InstanceNetworkInterfaceSpecification, MarketType, Placement, ResourceType, RunInstancesMonitoringEnabled,
        SpotInstanceType, SpotMarketOptions, Tag, TagSpecification,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use mcm_provider::{
    MachineRequest, Result, Secret,
    api::{Machine, Metadata},
};

use crate::{
    error::invalid,
    scope::NAME_TAG,
    spec::{self, CapacityReservation, CpuOptions, Ebs, ExtraPlacement, Interface, MetadataOptions, ROOT_DEVICE, Spec},
};

const PLACEMENT_ANNOTATION: &str = "machine.sapcloud.io/awsPlacement";
/// How many instances one Machine may lose before it has recorded any.
const MOST_LAUNCHES: u32 = 5;

/// A launch whose every input has been checked.
pub struct Launch<'a> {
    machine: &'a Machine,
    spec: Spec,
    user_data: &'a [u8],
    placement: Option<Placement>,
}

impl<'a> Launch<'a> {
    pub fn of(request: &'a MachineRequest) -> Result<Self> {
        let machine = &*request.machine;
        let spec: Spec = spec::of(&request.class)?;
        spec.validate()?;
        let user_data = request.secret.get(Secret::USER_DATA).filter(|script| !script.is_empty());
        let user_data = user_data.ok_or_else(|| invalid("the Secret needs a userData that is not empty"))?;
        if machine.id().is_empty() {
            return Err(invalid("the Machine has no UID"));
        }
        let placement = match &spec.placement {
            Some(given) => Some(placement(given, &ExtraPlacement::default())),
            None => annotated_placement(machine)?,
        };
        Ok(Self { machine, spec, user_data, placement })
    }

    pub fn image(&self) -> &str {
        &self.spec.ami
    }

    /// EC2 launches once for each token, and remembers it even when its instance is terminated. So there are spares.
    pub fn client_tokens(&self) -> impl Iterator<Item = String> {
        (1..=MOST_LAUNCHES).map(|number| format!("{}-{number}", self.machine.id()))
    }

    pub fn request(&self, root_device: &str, client_token: &str) -> RunInstancesInputBuilder {
        let spec = &self.spec;
        let profile = IamInstanceProfileSpecification::builder().set_name(set(&spec.iam.name));
        let disks = spec.block_devices.iter().map(|device| {
            let is_root = spec.block_devices.len() == 1 || device.device_name == ROOT_DEVICE;
            let name = if is_root { root_device } else { &device.device_name };
            BlockDeviceMapping::builder().device_name(name).ebs(volume(&device.ebs)).build()
        });
        RunInstancesInput::builder()
            .client_token(client_token)
            .min_count(1)
            .max_count(1)
            .image_id(&spec.ami)
            .set_instance_type(set(&spec.machine_type))
            .set_key_name(set(&spec.key_name))
            .user_data(BASE64_STANDARD.encode(self.user_data))
            .iam_instance_profile(profile.set_arn(set(&spec.iam.arn)).build())
            .set_tag_specifications(Some(self.tags()))
            .set_block_device_mappings(Some(disks.collect()))
            .set_network_interfaces(Some(spec.interfaces().map(|(index, it)| interface(index, it)).collect()))
            .set_ebs_optimized(spec.ebs_optimized.then_some(true))
            .set_monitoring(spec.monitoring.then(|| RunInstancesMonitoringEnabled::builder().enabled(true).build()))
            .set_metadata_options(spec.instance_metadata_options.as_ref().map(metadata_options))
            .set_cpu_options(spec.cpu_options.as_ref().map(cpu_options))
            .set_capacity_reservation_specification(spec.capacity_reservation.as_ref().map(capacity_reservation))
            .set_instance_market_options(market(spec))
            .set_placement(self.placement.clone())
    }

    fn tags(&self) -> Vec<TagSpecification> {
        let given = self.spec.tags.iter().map(|(key, value)| (key.as_str(), value.as_deref().unwrap_or_default()));
        let all = given.filter(|(key, _)| *key != NAME_TAG).chain([(NAME_TAG, self.machine.name())]);
        let tags: Vec<_> = all.map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface]
            .map(|kind| TagSpecification::builder().resource_type(kind).set_tags(Some(tags.clone())).build())
            .into()
    }
}

/// The value, unless it is empty.
fn set<'a, T: From<&'a str>>(text: &'a str) -> Option<T> {
    (!text.is_empty()).then(|| text.into())
}

fn volume(ebs: &Ebs) -> EbsBlockDevice {
    EbsBlockDevice::builder()
        .set_volume_type(set(&ebs.volume_type))
        .volume_size(ebs.volume_size)
        .set_iops((ebs.iops > 0).then_some(ebs.iops))
        .set_throughput(ebs.throughput)
        // EC2 refuses a key without this, and such a class worked while upstream dropped the key.
        .encrypted(ebs.encrypted || !ebs.kms_key_id.is_empty())
        .set_kms_key_id(set(&ebs.kms_key_id))
        .set_snapshot_id(set(&ebs.snapshot_id))
        .delete_on_termination(ebs.delete_on_termination.unwrap_or(true))
        .build()
}

fn interface(device_index: i32, given: &Interface) -> InstanceNetworkInterfaceSpecification {
    InstanceNetworkInterfaceSpecification::builder()
        .device_index(device_index)
        .set_network_card_index(given.network_card_index)
        .subnet_id(&given.subnet_id)
        .set_groups(Some(given.security_group_ids.clone()))
        .set_interface_type(set(&given.interface_type))
        .set_associate_public_ip_address(given.associate_public_ip_address)
        .set_description(set(&given.description))
        .delete_on_termination(given.delete_on_termination.unwrap_or(true))
        .set_ipv6_address_count(given.ipv6_address_count)
        .set_primary_ipv6(given.ipv6_address_count.map(|_| given.primary_ipv6.unwrap_or(true)))
        .build()
}

fn metadata_options(given: &MetadataOptions) -> InstanceMetadataOptionsRequest {
    InstanceMetadataOptionsRequest::builder()
        .set_http_endpoint(set(&given.http_endpoint))
        .set_http_protocol_ipv6(set(&given.http_protocol_ipv6))
        .set_http_tokens(set(&given.http_tokens))
        .set_http_put_response_hop_limit(given.http_put_response_hop_limit)
        .build()
}

fn cpu_options(given: &CpuOptions) -> CpuOptionsRequest {
    CpuOptionsRequest::builder()
        .set_core_count(given.core_count)
        .set_threads_per_core(given.threads_per_core)
        .set_amd_sev_snp(set(&given.amd_sev_snp))
        .build()
}

fn capacity_reservation(given: &CapacityReservation) -> CapacityReservationSpecification {
    let has_target = !given.id.is_empty() || !given.group_arn.is_empty();
    let target = CapacityReservationTarget::builder()
        .set_capacity_reservation_id(set(&given.id))
        .set_capacity_reservation_resource_group_arn(set(&given.group_arn));
    CapacityReservationSpecification::builder()
        .set_capacity_reservation_preference(set(&given.preference))
        .set_capacity_reservation_target(has_target.then(|| target.build()))
        .build()
}

fn market(spec: &Spec) -> Option<InstanceMarketOptionsRequest> {
    let market = InstanceMarketOptionsRequest::builder();
    if let Some(kind) = set(&spec.instance_market_options.market_type) {
        return Some(market.market_type(kind).build());
    }
    let cap = set(spec.spot_price.as_ref()?);
    let spot = SpotMarketOptions::builder().spot_instance_type(SpotInstanceType::OneTime).set_max_price(cap);
    Some(market.market_type(MarketType::Spot).spot_options(spot.build()).build())
}

fn annotated_placement(machine: &Machine) -> Result<Option<Placement>> {
    let annotation = machine.spec.node_template.metadata.annotations.get(PLACEMENT_ANNOTATION);
    let Some(text) = annotation.filter(|text| !text.is_empty()) else { return Ok(None) };
    let json = serde_json::from_str(text).map_err(|error| invalid(format!("{PLACEMENT_ANNOTATION}: {error}")))?;
    Ok(Some(placement(&spec::read(PLACEMENT_ANNOTATION, &json)?, &spec::read(PLACEMENT_ANNOTATION, &json)?)))
}

fn placement(given: &spec::Placement, extra: &ExtraPlacement) -> Placement {
    Placement::builder()
        .set_group_id(set(&given.group_id))
        .set_tenancy(set(&given.tenancy))
        .set_host_id(set(&given.host_id))
        .set_partition_number(given.partition_number)
        .set_affinity(set(&given.affinity))
        .set_availability_zone(set(&extra.availability_zone))
        .set_availability_zone_id(set(&extra.availability_zone_id))
        .set_group_name(set(&extra.group_name))
        .set_host_resource_group_arn(set(&extra.host_resource_group_arn))
        .set_spread_domain(set(&extra.spread_domain))
        .build()
}
