//! How far a rollout may stray from the number of replicas.

use mcm_api::{MachineDeploymentSpec, Orchestration, StrategyType, UpdateBounds};

use super::validate::{Invalid, require};
use crate::kit::amount::{Round, resolve};

/// A deployment's bounds, in Machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub replicas: usize,
    /// The most Machines that may exist, terminating ones included.
    pub most: usize,
    /// The fewest that must serve.
    pub fewest: usize,
}

impl Bounds {
    pub(crate) fn of(spec: &MachineDeploymentSpec) -> Result<Self, Invalid> {
        let replicas =
            usize::try_from(spec.replicas).map_err(|_| Invalid::new("spec.replicas", "must not be negative"))?;
        let strategy = &spec.strategy;
        let (surge, unavailable) = match strategy.kind {
            StrategyType::Recreate => (0, 0),
            StrategyType::RollingUpdate => leeway("rollingUpdate", strategy.rolling_update.as_ref(), spec.replicas)?,
            StrategyType::InPlaceUpdate => {
                let update = strategy.in_place_update.as_ref();
                let (surge, unavailable) = leeway("inPlaceUpdate", update.map(|update| &update.bounds), spec.replicas)?;
                let is_auto = is_auto(spec);
                let is_manual = update.is_some_and(|update| update.orchestration_type == Orchestration::Manual);
                require(
                    is_auto || is_manual,
                    "spec.strategy.inPlaceUpdate.orchestrationType",
                    "must be Auto or Manual",
                )?;
                (if is_auto { surge } else { 0 }, unavailable)
            }
            _ => return Err(Invalid::new("spec.strategy.type", "must be RollingUpdate, Recreate or InPlaceUpdate")),
        };
        let most = if replicas == 0 { 0 } else { replicas + surge };
        Ok(Self { replicas, most, fewest: replicas.saturating_sub(unavailable) })
    }
}

/// Whether the controller picks the Nodes of an in-place update.
pub(crate) fn is_auto(spec: &MachineDeploymentSpec) -> bool {
    spec.strategy.in_place_update.as_ref().is_some_and(|update| update.orchestration_type == Orchestration::Auto)
}

fn leeway(block: &str, bounds: Option<&UpdateBounds>, replicas: i32) -> Result<(usize, usize), Invalid> {
    let number = |name, amount: Option<_>, round| {
        let number = amount.ok_or("must be set").and_then(|amount| resolve(amount, replicas, round));
        number
            .map(|n| n.unsigned_abs() as usize)
            .map_err(|problem| Invalid::new(format!("spec.strategy.{block}.{name}"), problem))
    };
    let surge = number("maxSurge", bounds.and_then(|bounds| bounds.max_surge.as_ref()), Round::Up)?;
    let unavailable = number("maxUnavailable", bounds.and_then(|bounds| bounds.max_unavailable.as_ref()), Round::Down)?;
    Ok((surge, if surge == 0 { unavailable.max(1) } else { unavailable }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    #[test]
    fn surge_rounds_up_and_unavailable_down() {
        for (replicas, surge, unavailable, want) in [
            (4, json!("25%"), json!(1), Ok((5, 3))),
            (10, json!("11%"), json!("19%"), Ok((12, 9))),
            (3, json!(0), json!("1%"), Ok((3, 2))),
            (2, json!(1), json!(9), Ok((3, 0))),
            (0, json!(1), json!(0), Ok((0, 0))),
            (-1, json!(1), json!(0), Err("spec.replicas")),
            (1, json!("a few"), json!(0), Err("spec.strategy.rollingUpdate.maxSurge")),
            (1, json!(1), json!(null), Err("spec.strategy.rollingUpdate.maxUnavailable")),
        ] {
            let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } });
            let bounds = Bounds::of(&parse(json!({ "replicas": replicas, "strategy": strategy })));
            assert_eq!(bounds.map(|b| (b.most, b.fewest)).map_err(|invalid| invalid.field), want.map_err(String::from));
        }
    }
}
