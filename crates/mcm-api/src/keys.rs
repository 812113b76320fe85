//! Well-known finalizers, labels, annotations, taints and condition types.

/// Finalizers.
pub mod finalizer {
    /// On a Machine, class, set or deployment, while something still depends on it.
    pub const MANAGER: &str = "machine.sapcloud.io/machine-controller-manager";
    /// On a Secret that a class names.
    pub const SECRET: &str = "machine.sapcloud.io/machine-controller";
    /// On the Node of a Machine.
    pub const NODE: &str = "node.machine.sapcloud.io/machine-controller";
}

/// Label keys.
pub mod label {
    /// On a Machine: the name of its Node.
    pub const NODE: &str = "node";
    /// On a Machine: the name of its pool.
    pub const POOL: &str = "name";
    /// On a deployment that Gardener wrote: the name of its worker pool.
    pub const GARDENER_POOL: &str = "worker.gardener.cloud/pool";
    /// On a set and its Machines: tells them from the deployment's other sets.
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    /// On a Machine, if true: its deletion overrides budgets and hooks.
    pub const FORCE_DELETION: &str = "force-deletion";
    /// On a set or deployment that has too many Machines: none is created.
    pub const FREEZE: &str = "freeze";
    /// On a set: it creates no Machine.
    pub const SCALE_UP_DISABLED: &str = "node.machine.sapcloud.io/scale-up-disabled";
    /// On a Machine, if true: the drain for an in-place update or a preservation overrides budgets.
    pub const FORCE_DRAIN: &str = "force-drain";
    /// On a pod: `skip` if a drain is to leave it, or `wait-completed` if it is to let it finish.
    pub const DRAIN: &str = "machine.sapcloud.io/drain";
    /// On a pod: the same.
    pub const CLUSTER_API_DRAIN: &str = "cluster.x-k8s.io/drain";
    /// On a Deployment that a drain has given one more replica: the namespace of the Machine.
    pub const SURGED_BY: &str = "machine.sapcloud.io/surged-by";
    /// On the same: its replicas before.
    pub const SURGED_FROM: &str = "machine.sapcloud.io/surged-from";
    /// On a Node: it is due for an in-place update.
    pub const UPDATE_CANDIDATE: &str = "node.machine.sapcloud.io/candidate-for-update";
    /// On a Node: its in-place update may start.
    pub const UPDATE_SELECTED: &str = "node.machine.sapcloud.io/selected-for-update";
    /// On a Node: `successful` or `failed`, from its agent. On a Machine: it is moving to the new set.
    pub const UPDATE_RESULT: &str = "node.machine.sapcloud.io/update-result";
    /// On a Node: the name of its Machine.
    pub const MACHINE_NAME: &str = "node.gardener.cloud/machine-name";
    /// On a Node that is being drained: load balancers stop sending traffic to it.
    pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
}

/// Annotation keys.
pub mod annotation {
    /// On a Machine: a set deletes the lowest first. The default is 3.
    pub const PRIORITY: &str = "machinepriority.machine.sapcloud.io";
    /// On a Machine: overrides the creation timeout of its spec.
    pub const EFFECTIVE_CREATION_TIMEOUT: &str = "node.machine.sapcloud.io/effective-creation-timeout";
    /// On a Machine: when the autoscaler asked for its removal.
    pub const MARKED_FOR_DELETION: &str = "machine.sapcloud.io/marked-for-deletion-time";
    /// On a Machine, followed by any name: holds the drain until it is removed.
    pub const PRE_DRAIN_HOOK_PREFIX: &str = "pre-drain.hook.machine.sapcloud.io/";
    /// On a Machine, followed by any name: holds the VM's deletion until it is removed.
    pub const PRE_TERMINATE_HOOK_PREFIX: &str = "pre-terminate.hook.machine.sapcloud.io/";
    /// On a Machine that is being deleted, if true: an operator vouches that its VM cannot run again.
    pub const VM_CONFIRMED_GONE: &str = "machine.sapcloud.io/vm-confirmed-gone";
    /// On a Machine with no provider ID: `never`, `open` or `answered`; whether a create may be in flight.
    pub const CREATE_ATTEMPT: &str = "machine.sapcloud.io/create-attempt";
    /// On a Machine: when its creation timeout starts, if that is later than its creation. A slow create puts it off,
    /// and so does a wait for its turn with the provider.
    pub const CREATION_TIMEOUT_START: &str = "machine.sapcloud.io/creation-timeout-start";
    /// On a Machine whose VM the controller made: the Machine's UID. A restored or copied Machine has another.
    pub const VM_CREATED_FOR: &str = "machine.sapcloud.io/vm-created-for";
    /// On a Machine whose VM the controller made: a hash of its class's `providerSpec` at that time.
    pub const CLASS_HASH: &str = "machine.sapcloud.io/class-hash";
    /// On a Machine, with any value: its set makes a successor, and deletes it once that serves.
    pub const REPLACE: &str = "machine.sapcloud.io/replace";
    /// On a Machine, with any value but `false`: its VM is about to be taken, so it is replaced and drained at once.
    pub const INTERRUPTED: &str = "machine.sapcloud.io/interrupted";
    /// On a class: the classes that its Machines take when it has no capacity, comma-separated and in order.
    pub const FALLBACK_CLASSES: &str = "machine.sapcloud.io/fallback-classes";
    /// On a Machine that has taken one of those: the class that it was made with.
    pub const FALLBACK_FOR: &str = "machine.sapcloud.io/fallback-for";
    /// On a Deployment that a drain has given one more replica: JSON that says for which Machine, and until when.
    pub const SURGE: &str = "machine.sapcloud.io/surge";
    /// On a Machine, its Node or an unfinished pod there, if true: no rollout and no `maxAge` takes the Machine. It
    /// counts only for pools that a MachinePolicy selects.
    pub const DO_NOT_DISRUPT: &str = "machine.sapcloud.io/do-not-disrupt";
    /// On a pod: the same. Its value may also be a duration, which counts from the pod's start.
    pub const KARPENTER_DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    /// On a Machine that is to be replaced: when [`DO_NOT_DISRUPT`] first held it.
    pub const PROTECTED_SINCE: &str = "machine.sapcloud.io/protected-since";
    /// On a Machine: the name of its Node, if that is too long for the label.
    pub const NODE_NAME: &str = "machine.sapcloud.io/node-name";
    /// On a Machine: the public half of its bootstrap token.
    pub const BOOTSTRAP_TOKEN_ID: &str = "machine.sapcloud.io/bootstrap-token-id";
    /// On a Machine: the times and volumes that its drain must remember across a restart, as JSON.
    pub const DRAIN_RECORD: &str = "machine.sapcloud.io/drain-record";
    /// On an unhealthy Machine: when the outage of its pool began.
    pub const OUTAGE_SINCE: &str = "machine.sapcloud.io/outage-since";
    /// On an unhealthy Machine: when that outage ended, and its health timeout started afresh.
    pub const OUTAGE_ENDED: &str = "machine.sapcloud.io/outage-ended";

    /// On a Machine or its Node: `now`, `when-failed`, `auto-preserved` or `false`; whether a failed Machine is kept.
    pub const PRESERVE: &str = "node.machine.sapcloud.io/preserve";
    /// On a Machine: the value of [`PRESERVE`] that was last seen on its Node.
    pub const LAST_NODE_PRESERVE: &str = "node.machine.sapcloud.io/last-applied-node-preserve-value";

    /// On a class, if true: it lists a VM that no Machine owns, so it stays until that VM is gone.
    pub const HAS_ORPHANS: &str = "machine.sapcloud.io/has-orphans";

    /// On a deployment: the fewest Machines that the standard cluster autoscaler leaves it.
    pub const MIN_SIZE: &str = "machine.sapcloud.io/autoscaler-min-size";
    /// On a deployment: the most that it gives it. With both, the deployment is a node group.
    pub const MAX_SIZE: &str = "machine.sapcloud.io/autoscaler-max-size";
    /// On a deployment: the Machines that the autoscaler wants removed, as `NAME` or `NAME~TIME`, comma-separated.
    pub const TRIGGER_DELETION: &str = "node.machine.sapcloud.io/trigger-deletion-by-mcm";
    /// On a deployment: those of [`TRIGGER_DELETION`] that a user named and no autoscaler, comma-separated.
    /// On a Machine of a set without a deployment: its own name, for the same purpose.
    pub const REMOVED_BY_USER: &str = "machine.sapcloud.io/removed-by-user";
    /// On a deployment or set: a user's note on its revision.
    pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
    /// On a deployment or set: when the autoscaler last scaled it down.
    pub const SCALER_TIME: &str = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time";
    /// On a deployment or set: its revision.
    pub const REVISION: &str = "deployment.kubernetes.io/revision";
    /// On a set: its earlier revisions, comma-separated.
    pub const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
    /// On a set: the deployment's replicas when the set was last scaled.
    pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
    /// On a set: the deployment's replicas plus its surge at that time.
    pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
    /// On a set: how the canary of its revision stands, as JSON.
    pub const CANARY: &str = "machine.sapcloud.io/canary";
    /// On an old set under a MachinePolicy: the size that a scale-down gave it. Only such a surplus waits for no window.
    pub const SCALED_DOWN_TO: &str = "machine.sapcloud.io/scaled-down-to";
    /// On a set: its Nodes were given the rollout taint.
    pub const NODES_TAINTED: &str = super::taint::ROLLOUT;
    /// On a deployment or set: lifts the overshoot freeze.
    pub const UNFREEZE: &str = "safety.machine.sapcloud.io/unfreeze";

    /// On a Node: the node template that was last applied, as JSON.
    pub const LAST_APPLIED_TEMPLATE: &str = "node.machine.sapcloud.io/last-applied-anno-labels-taints";
    /// On a Node: the virtual capacity that was last applied, as JSON.
    pub const LAST_APPLIED_CAPACITY: &str = "node.machine.sapcloud.io/last-applied-virtual-capacity";
    /// On a Node: why its in-place update failed, from its agent.
    pub const UPDATE_FAILED_REASON: &str = "node.machine.sapcloud.io/update-failed-reason";
    /// On a Node: its cordon was placed for an in-place update, and is ours to lift.
    pub const CORDONED_FOR_UPDATE: &str = "node.machine.sapcloud.io/cordoned-for-update";
    /// On a Node: the namespace of its Machine. Several controllers may share a cluster.
    pub const MACHINE_NAMESPACE: &str = "node.machine.sapcloud.io/machine-namespace";
    /// On a Node that no Machine owns.
    pub const NOT_MANAGED: &str = "node.machine.sapcloud.io/not-managed-by-mcm";
    /// On a Node: the autoscaler does not remove it.
    pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    /// On a Node: [`SCALE_DOWN_DISABLED`] is ours to remove.
    pub const SCALE_DOWN_DISABLED_BY_US: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled-by-mcm";
}

/// Taint keys.
pub mod taint {
    /// Holds a new Machine in Pending.
    pub const CRITICAL_COMPONENTS: &str = "node.gardener.cloud/critical-components-not-ready";
    /// Holds a new Machine in Pending, until the cloud controller has initialized its Node.
    pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    /// On the Nodes of a set that a rollout replaces.
    pub const ROLLOUT: &str = "deployment.machine.sapcloud.io/prefer-no-schedule";
    /// On the Node of a Machine that failed and is preserved.
    pub const PRESERVED: &str = "node.machine.sapcloud.io/preserved";
}

/// Condition types.
pub mod condition {
    /// On a Node or pod: it serves. On a set or deployment: its Machines are as its spec asks, and all available.
    pub const READY: &str = "Ready";
    /// On a set or deployment: it is on its way to being ready.
    pub const RECONCILING: &str = "Reconciling";
    /// On a set or deployment: its spec is invalid, or its progress deadline has passed.
    pub const STALLED: &str = "Stalled";
    /// On a set or deployment that lacks Machines: one failed before it joined, and no later one has joined.
    pub const JOIN_FAILURE: &str = "JoinFailure";
    /// On a Node: its Machine is being deleted.
    pub const TERMINATING: &str = "Terminating";
    /// On a Node: its reason says how its in-place update stands.
    pub const IN_PLACE_UPDATE: &str = "InPlaceUpdate";
    /// On a Node: its Machine is preserved.
    pub const PRESERVED: &str = "Preserved";
    /// On a deployment: enough Machines run.
    pub const AVAILABLE: &str = "Available";
    /// On a deployment: how its rollout stands.
    pub const PROGRESSING: &str = "Progressing";
    /// On a policy: its windows, freezes and budget allow a disruption now.
    pub const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
    /// On a set or deployment: Machines cannot be created or deleted.
    pub const REPLICA_FAILURE: &str = "ReplicaFailure";
    /// On a set or deployment: it has too many Machines, so none is created.
    pub const FROZEN: &str = "Frozen";
}
