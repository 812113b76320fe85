//! The kubectl commands that the demo runs and the sandbox suggests, as a user would type them.

pub const APPLY_CLASSES: &str = "apply -f examples/machine-class.yaml";
pub const DELETE_WORKLOAD: &str = "delete -f examples/workload.yaml";
pub const APPLY_CANARY: &str = "apply -f examples/policies/canary.yaml";
pub const APPLY_MACHINE: &str = "apply -f examples/machine.yaml";
pub const APPLY_POOL: &str = "apply -f examples/machine-deployment.yaml";
pub const APPLY_WORKLOAD: &str = "apply -f examples/workload.yaml";
pub const DELETE_MACHINE: &str = "delete machine solo --wait=false";
pub const EXPLAIN_MACHINE: &str = "machine explain solo";
pub const FORECAST: &str = "machine forecast";
pub const SHOW_FLEET: &str = "machine status";
pub const FIX_BUDGET: &str = r#"patch pdb web -p '{"spec":{"maxUnavailable":1}}'"#;
pub const ROLL_POOL: &str =
    r#"patch machinedeployment pool --type merge -p '{"spec":{"template":{"spec":{"class":{"name":"large"}}}}}'"#;
pub const ROLL_POOL_AGAIN: &str = r#"patch machinedeployment pool --type merge -p '{"spec":{"template":{"spec":{"class":{"name":"small"},"healthTimeout":"1s"}}}}'"#;

/// The arguments that a shell would make of a command in which no quoted word has a space.
pub fn arguments(command: &str) -> impl Iterator<Item = &str> {
    command.split_whitespace().map(|word| word.trim_matches('\''))
}
