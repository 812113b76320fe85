//! The Node that a group would get next, from which the autoscaler grows an empty one.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::{Labels, MachineClass, Taint};

use crate::{
    class::node_shape,
    kit::{Observed, quantity::same_quantity},
    model::{managed_keys, membership::PoolState},
    view::Node,
};

/// The kubelet's default.
const PODS: &str = "110";
/// What the key `gpu` of a class stands for, as with Gardener's autoscaler.
const GPU: &str = "nvidia.com/gpu";
const OS: &str = "kubernetes.io/os";

/// A Node that does not exist yet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TemplateNode {
    /// Its labels.
    pub labels: Labels,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Its resources, all of which count as allocatable.
    pub capacity: BTreeMap<String, Quantity>,
}

impl TemplateNode {
    /// One on which no pod fits. It stands in for a Node that is not known: while the autoscaler has no Node for one
    /// group, it grows no group at all.
    pub fn without_room() -> Self {
        let capacity = ["cpu", "memory", "pods"].map(|resource| (resource.into(), Quantity("0".into()))).into();
        Self { labels: [(OS.into(), "linux".into())].into(), taints: Vec::new(), capacity }
    }

    /// The next Node of a deployment. `class` looks a class up by name. The error says what is lacking.
    pub fn of(pool: &PoolState, class: impl Fn(&str) -> Option<Observed<MachineClass>>) -> Result<Self, String> {
        // After a failed canary, new Machines come from the last good set.
        let good = pool.current().filter(|_| pool.rejected().is_some()).map(|good| &good.set.spec.template);
        let spec = &good.or(pool.deployment.map(|it| &it.spec.template)).ok_or("there is no deployment")?.spec;
        let name = &spec.class.name;
        let class = class(name).ok_or_else(|| format!("MachineClass {name} does not exist"))?;
        let class = class.parsed().ok_or_else(|| format!("MachineClass {name} cannot be read"))?;
        let shape = class.node_template.as_ref().ok_or_else(|| format!("MachineClass {name} has no nodeTemplate"))?;
        node_shape(class).map_err(|invalid| format!("MachineClass {name} is invalid: {invalid}"))?;

        let mut capacity = shape.capacity.clone();
        capacity.retain(|_, amount| !same_quantity(amount, &Quantity("0".into())));
        if let Some(lacking) = ["cpu", "memory"].into_iter().find(|resource| !capacity.contains_key(*resource)) {
            return Err(format!("MachineClass {name} has no {lacking} in nodeTemplate.capacity"));
        }
        if let Some(gpus) = capacity.remove("gpu") {
            capacity.entry(GPU.into()).or_insert(gpus);
        }
        capacity.entry("pods".into()).or_insert_with(|| Quantity(PODS.into()));
        capacity.extend(shape.virtual_capacity.clone().into_iter().filter(|(name, _)| !Node::is_measured(name)));

        let own = managed_keys::applicable(&spec.node_template, pool.settings);
        let known = [
            (OS, "linux"),
            ("kubernetes.io/arch", if shape.architecture.is_empty() { "amd64" } else { &shape.architecture }),
            ("node.kubernetes.io/instance-type", &shape.instance_type),
            ("topology.kubernetes.io/region", &shape.region),
            ("topology.kubernetes.io/zone", &shape.zone),
        ];
        let labels =
            known.into_iter().map(|(key, value)| (key.into(), value.into())).chain(own.metadata.labels).collect();
        Ok(Self { labels, taints: own.spec.taints, capacity })
    }
}
