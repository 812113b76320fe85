//! What holds a drain, as data and in words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_api::{BlockerStatus, ObjectName};

use crate::{
    text::{rfc3339, some_of},
    view::Name,
};

/// How many pods a blocker lists in a status.
const MOST_PODS: usize = 10;

/// Why a pod has not left, or a drain cannot end. Of two that are otherwise alike, a report names the earlier first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cause {
    /// The budget would allow no eviction even if all its pods were healthy.
    NoEvictionsAllowed(Name),
    /// The API server evicts no pod that several budgets select.
    SeveralBudgets(Vec<Name>),
    /// The disruption controller cannot work out this budget's status, for the reason given.
    BudgetSyncFailed(Name, String),
    /// The budget counts replicas, and its pods have no controller to give a number.
    UnmanagedPods(Name),
    /// The controller lacks a permission.
    Forbidden(String),
    /// An admission webhook or policy denied the request.
    Webhook {
        /// The server's words.
        message: String,
        /// Whether the denial is a verdict, rather than "try again".
        lasting: bool,
    },
    /// The budget is sound, and has nothing to spare for now.
    BudgetUsedUp {
        /// The budget.
        budget: Name,
        /// How many of its pods are healthy.
        healthy: i32,
        /// How many must be.
        desired: i32,
    },
    /// The pod is not ready, and the budget holds such pods while it is short.
    UnreadyPod(Name),
    /// The budget's status does not describe its spec or its pods yet.
    BudgetLagging(Name),
    /// The request failed in a way that may pass.
    RequestFailed(String),
    /// The pod's containers have stopped, and these finalizers hold it.
    Finalizers(Vec<String>),
    /// The pod's grace period is over, and its kubelet has not confirmed that it stopped.
    StuckTerminating,
    /// A PersistentVolume is still attached.
    VolumeAttached {
        /// Its name.
        volume: String,
        /// The error of the last detach.
        error: Option<String>,
        /// When the drain goes on without it.
        until: Timestamp,
    },
    /// This annotation holds the deletion.
    Hook(String),
    /// A PersistentVolume is not attached to another node yet.
    VolumeMoving {
        /// Its name.
        volume: String,
        /// When the drain goes on without it.
        until: Timestamp,
    },
    /// The pod is inside its grace period.
    Stopping,
    /// The budget granted an eviction that never took effect, and counts that pod as down.
    EvictionUnconfirmed {
        /// The budget.
        budget: Name,
        /// When Kubernetes forgets that eviction.
        until: Timestamp,
    },
    /// The pod does not parse, for the reason given.
    Unreadable(String),
    /// The pod's label or a drain rule lets it finish.
    NotCompleted,
    /// A drain rule gives the pod this order, and pods of a lower one have not gone.
    LaterOrder(i32),
    /// The budget has no replica to spare, so the pod's Deployment gets one more.
    Surging(Name),
    /// The pod's Deployment gets no further replica, for the reason given.
    NoSurge(String),
}

impl Cause {
    /// The cause as one word, for programs.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoEvictionsAllowed(_) => "BudgetAllowsNoEvictions",
            Self::SeveralBudgets(_) => "SeveralBudgets",
            Self::BudgetSyncFailed(..) => "BudgetSyncFailed",
            Self::UnmanagedPods(_) => "BudgetOverUnmanagedPods",
            Self::Forbidden(_) => "MissingPermission",
            Self::Webhook { .. } => "DeniedByWebhook",
            Self::BudgetUsedUp { .. } => "BudgetUsedUp",
            Self::UnreadyPod(_) => "UnreadyPodHeld",
            Self::BudgetLagging(_) => "BudgetStatusLagging",
            Self::RequestFailed(_) => "RequestFailed",
            Self::Finalizers(_) => "PodFinalizer",
            Self::StuckTerminating => "PodStuckTerminating",
            Self::VolumeAttached { .. } => "VolumeNotDetached",
            Self::Hook(_) => "Hook",
            Self::VolumeMoving { .. } => "VolumeNotReattached",
            Self::Stopping => "PodStopping",
            Self::EvictionUnconfirmed { .. } => "EvictionUnconfirmed",
            Self::Unreadable(_) => "PodUnreadable",
            Self::NotCompleted => "PodNotCompleted",
            Self::LaterOrder(_) => "DrainOrder",
            Self::Surging(_) => "Surging",
            Self::NoSurge(_) => "SurgeNotPossible",
        }
    }

    /// Whether it can clear with nobody stepping in.
    pub fn waiting_helps(&self) -> bool {
        !matches!(
            self,
            Self::NoEvictionsAllowed(_)
                | Self::SeveralBudgets(_)
                | Self::BudgetSyncFailed(..)
                | Self::UnmanagedPods(_)
                | Self::Forbidden(_)
                | Self::Unreadable(_)
                | Self::NoSurge(_)
                | Self::Webhook { lasting: true, .. }
        )
    }

    /// Whether it is just a drain taking its course.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Stopping
                | Self::LaterOrder(_)
                | Self::Surging(_)
                | Self::VolumeMoving { .. }
                | Self::VolumeAttached { error: None, .. }
        )
    }

    /// The budgets that are to blame.
    pub fn budgets(&self) -> &[Name] {
        match self {
            Self::NoEvictionsAllowed(budget)
            | Self::BudgetSyncFailed(budget, _)
            | Self::UnmanagedPods(budget)
            | Self::BudgetUsedUp { budget, .. }
            | Self::EvictionUnconfirmed { budget, .. }
            | Self::UnreadyPod(budget)
            | Self::Surging(budget)
            | Self::BudgetLagging(budget) => std::slice::from_ref(budget),
            Self::SeveralBudgets(budgets) => budgets,
            _ => &[],
        }
    }

    /// What would clear it.
    pub fn remedy(&self) -> String {
        let budgets = some_of(self.budgets(), 3);
        match self {
            Self::NoEvictionsAllowed(_) => format!("Set maxUnavailable: 1 in budget {budgets}, or add a replica."),
            Self::SeveralBudgets(_) => format!("Narrow or delete budgets until one of {budgets} selects the pod."),
            Self::BudgetSyncFailed(..) | Self::UnmanagedPods(_) => {
                format!(
                    "Give budget {budgets} a whole-number minAvailable, or select only pods of a scalable workload."
                )
            }
            Self::Forbidden(_) => "Grant the permission to the controller's role in the target cluster.".into(),
            Self::Webhook { .. } => "Meet the webhook's condition, or exempt the pod from it.".into(),
            Self::BudgetUsedUp { .. } => format!("Wait for the other pods of budget {budgets} to become ready."),
            Self::UnreadyPod(_) => {
                format!("Repair the workload, or set unhealthyPodEvictionPolicy: AlwaysAllow in budget {budgets}.")
            }
            Self::BudgetLagging(_) => "Wait. If it lasts, check that kube-controller-manager runs.".into(),
            Self::RequestFailed(_) => "Wait. If it lasts, check the API server and its webhooks.".into(),
            Self::Finalizers(_) => "Check the controller that owns the finalizer, or remove it from the pod.".into(),
            Self::StuckTerminating => "Check the node's kubelet, or label the Machine force-deletion=True (force-drain=True if it is to stay).".into(),
            Self::VolumeAttached { .. } => "Wait. If it lasts, check the volume's CSI driver.".into(),
            Self::Hook(key) => format!("Wait for the hook's owner, or remove the annotation {key}."),
            Self::VolumeMoving { .. } => "Wait. If it lasts, check why the pod's successor does not start.".into(),
            Self::Stopping => "Wait for the pod's grace period.".into(),
            Self::EvictionUnconfirmed { until, .. } => {
                format!("Wait until {}, when Kubernetes forgets that eviction.", rfc3339(*until))
            }
            Self::Unreadable(_) => "Evict the pod yourself, and report that it cannot be read.".into(),
            Self::NotCompleted => "Wait for the pod to finish, or delete it. At the drain's deadline it is deleted.".into(),
            Self::LaterOrder(_) => "Clear what holds the other pods, or change the order in the MachinePolicy.".into(),
            Self::Surging(_) => "Wait. If it lasts, check why the Deployment's new pod does not get ready.".into(),
            Self::NoSurge(_) => "Remove that obstacle, or make room in the pod's budget yourself.".into(),
        }
    }
}

/// One cause, and the pods that it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// The cause.
    pub cause: Cause,
    /// The pods, sorted. A hook has none, and nor has a volume whose pod left before the drain saw it.
    pub pods: Vec<Name>,
}

impl Blocker {
    /// Groups pods by cause. The result is the same whatever the order of the input, and lasting causes come first.
    pub fn group(held: impl IntoIterator<Item = (Cause, Name)>) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<Name>>::new();
        for (cause, pod) in held {
            groups.entry((cause.waiting_helps(), cause.is_routine(), cause)).or_default().push(pod);
        }
        let blocker = |((_, _, cause), mut pods): (_, Vec<Name>)| {
            pods.sort();
            Self { cause, pods }
        };
        groups.into_iter().map(blocker).collect()
    }

    /// The obstacle as a clause.
    pub fn message(&self) -> String {
        let pods = format!("{} {}", if self.pods.len() == 1 { "pod" } else { "pods" }, some_of(&self.pods, 3));
        let budget = some_of(self.cause.budgets(), 3);
        let of_pods = if self.pods.is_empty() { String::new() } else { format!(" of {pods}") };
        match &self.cause {
            Cause::NoEvictionsAllowed(_) => format!("budget {budget} never allows an eviction, and holds {pods}"),
            Cause::SeveralBudgets(_) => format!("more than one budget ({budget}) selects {pods}"),
            Cause::BudgetSyncFailed(_, why) => format!("budget {budget} is in SyncFailed ({why}), and holds {pods}"),
            Cause::UnmanagedPods(_) => format!("budget {budget} counts replicas, but no controller manages {pods}"),
            Cause::Forbidden(why) => format!("a permission is missing for {pods}: {why}"),
            Cause::Webhook { message, .. } => format!("a webhook holds {pods}: {message}"),
            Cause::BudgetUsedUp { healthy, desired, .. } => {
                format!("budget {budget} is used up ({healthy} healthy, {desired} needed), and holds {pods}")
            }
            Cause::UnreadyPod(_) => format!("the unhealthyPodEvictionPolicy of budget {budget} holds unready {pods}"),
            Cause::BudgetLagging(_) => format!("budget {budget} has no current status yet, and holds {pods}"),
            Cause::RequestFailed(why) => format!("a request failed for {pods}: {why}"),
            Cause::Finalizers(names) => format!("finalizer {} holds stopped {pods}", some_of(names, 3)),
            Cause::StuckTerminating => format!("{pods} stuck terminating past the grace period"),
            Cause::VolumeAttached { volume, error: None, until } => {
                format!("volume {volume}{of_pods} has not detached, and has until {}", rfc3339(*until))
            }
            Cause::VolumeAttached { volume, error: Some(why), until } => {
                format!("volume {volume}{of_pods} does not detach ({why}), and has until {}", rfc3339(*until))
            }
            Cause::Hook(key) => format!("hook {key} is set"),
            Cause::VolumeMoving { volume, until } => {
                format!("volume {volume} of {pods} is not attached elsewhere yet, and has until {}", rfc3339(*until))
            }
            Cause::Stopping => format!("{pods} still stopping"),
            Cause::EvictionUnconfirmed { until, .. } => format!(
                "budget {budget} counts an eviction that never took effect (in its disruptedPods), and holds {pods} until {}",
                rfc3339(*until)
            ),
            Cause::Unreadable(why) => format!("{pods} cannot be read: {why}"),
            Cause::NotCompleted => format!("{pods} may finish first (WaitCompleted)"),
            Cause::LaterOrder(order) => format!("every pod of an order below {order} goes before {pods}"),
            Cause::Surging(_) => format!("budget {budget} holds {pods} until one more replica is ready elsewhere"),
            Cause::NoSurge(why) => format!("surge does not help {pods}: {why}"),
        }
    }

    /// The entry for `status.blockers`, without its time.
    pub fn status(&self) -> BlockerStatus {
        let object = |kind: &str, name: &Name| ObjectName {
            kind: kind.into(),
            namespace: name.namespace.clone(),
            name: name.name.clone(),
        };
        let volume = match &self.cause {
            Cause::VolumeAttached { volume: name, .. } | Cause::VolumeMoving { volume: name, .. } => {
                Some(ObjectName { kind: "PersistentVolume".into(), name: name.clone(), ..ObjectName::default() })
            }
            _ => None,
        };
        let budgets = self.cause.budgets().iter().take(MOST_PODS).map(|name| object("PodDisruptionBudget", name));
        let pods = self.pods.iter().take(MOST_PODS).map(|name| object("Pod", name));
        BlockerStatus {
            reason: self.cause.reason().into(),
            message: self.message(),
            objects: budgets.chain(volume).chain(pods).collect(),
            since: None,
            waiting_helps: self.cause.waiting_helps(),
            remedy: self.cause.remedy(),
        }
    }
}
