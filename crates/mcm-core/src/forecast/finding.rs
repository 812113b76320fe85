//! What a forecast finds, as data and in words.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use crate::{
    drain::{Blocker, Cause},
    text::some_of,
    view::{Name, Pod},
};

/// How a drain would go. The gravest is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    /// Every pod may go at once.
    #[default]
    Clear,
    /// It would wait for something that comes by itself.
    Delayed,
    /// It would wait until somebody steps in, or until its deadline.
    Stalls,
}

/// What would hold a drain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// This holds the pods already.
    Held(Cause),
    /// The budget allows evictions now, but pods that do not come back would spend it for good.
    RunsDry {
        /// The budget.
        budget: Name,
        /// How many pods it can spare when all are healthy.
        spare: i32,
    },
    /// More pods must leave than the budget lets go at once.
    Queue {
        /// The budget.
        budget: Name,
        /// How many it lets go now.
        at_a_time: i32,
    },
}

impl Obstacle {
    /// Whether waiting would clear it.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Held(cause) if cause.waiting_helps() => Verdict::Delayed,
            Self::Queue { .. } => Verdict::Delayed,
            Self::Held(_) | Self::RunsDry { .. } => Verdict::Stalls,
        }
    }

    /// The obstacle as one word, for programs.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Held(cause) => cause.reason(),
            Self::RunsDry { .. } => "BudgetRunsDry",
            Self::Queue { .. } => "BudgetShared",
        }
    }

    /// The budgets that are to blame.
    pub fn budgets(&self) -> &[Name] {
        match self {
            Self::Held(cause) => cause.budgets(),
            Self::RunsDry { budget, .. } | Self::Queue { budget, .. } => std::slice::from_ref(budget),
        }
    }
}

/// One obstacle, what it holds, and the way out.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The obstacle.
    pub obstacle: Obstacle,
    /// The pods that it holds, sorted. A hook has none.
    pub pods: Vec<Arc<Pod>>,
    /// The nodes that it holds, sorted.
    pub nodes: Vec<String>,
    /// The pods that must get ready before it clears.
    pub awaited: Vec<Name>,
    /// The changes that together clear it.
    pub fix: Vec<Change>,
    /// A change that clears it and leaves the budget as it is.
    pub alternative: Option<Change>,
}

impl Finding {
    pub(super) fn new(obstacle: Obstacle, pods: Vec<Arc<Pod>>) -> Self {
        let nodes: BTreeSet<_> = pods.iter().map(|pod| pod.node.clone()).collect();
        let nodes = nodes.into_iter().collect();
        Self { obstacle, pods, nodes, awaited: Vec::new(), fix: Vec::new(), alternative: None }
    }

    /// Whether waiting would clear it.
    pub fn verdict(&self) -> Verdict {
        self.obstacle.verdict()
    }

    /// The finding as a clause.
    pub fn message(&self) -> String {
        let pods: Vec<_> = self.pods.iter().map(|pod| Name::of(&**pod)).collect();
        let (total, named) = (pods.len(), some_of(&pods, 3));
        match &self.obstacle {
            Obstacle::Held(cause) => Blocker { cause: cause.clone(), pods }.message(),
            Obstacle::RunsDry { budget, spare } => format!(
                "budget {budget} can spare {spare} of the {total} pods that must leave ({named}), and is not refilled \
                 for those that nothing recreates"
            ),
            Obstacle::Queue { budget, at_a_time } => {
                format!("budget {budget} lets {at_a_time} go at a time, and {total} pods must leave ({named})")
            }
        }
    }

    /// What would clear it, in words.
    pub fn remedy(&self) -> String {
        match &self.obstacle {
            Obstacle::Held(_) if !self.awaited.is_empty() => {
                format!("It clears once these pods are ready: {}.", some_of(&self.awaited, 3))
            }
            Obstacle::Held(cause) => cause.remedy(),
            Obstacle::RunsDry { budget, .. } => format!("Lower budget {budget}, or give its pods a controller."),
            Obstacle::Queue { .. } => "The rest go as the successors of the first get ready.".into(),
        }
    }
}

/// An exact change to the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Edit a budget.
    EditBudget {
        /// The budget.
        budget: Name,
        /// Its new limit, in place of the present one.
        limit: Option<Limit>,
        /// Whether its `unhealthyPodEvictionPolicy` becomes AlwaysAllow.
        releases_unready: bool,
    },
    /// Delete a budget.
    DeleteBudget(Name),
    /// Scale a workload up.
    Scale {
        /// Its kind.
        kind: String,
        /// The workload.
        workload: Name,
        /// The fewest replicas at which its budget allows an eviction.
        replicas: i32,
    },
}

/// The limit of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// `maxUnavailable`.
    MaxUnavailable(i32),
    /// `minAvailable`.
    MinAvailable(i32),
}

/// What is worth knowing about a pod, although it does not change the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Risk {
    /// It has no controller.
    NotRecreated,
    /// It has an emptyDir or hostPath volume.
    LocalData,
    /// It stays until the owner of its finalizer lets it go.
    Finalizer,
}

impl Risk {
    /// The risk to these pods, as a clause.
    pub fn message(self, pods: &[Arc<Pod>]) -> String {
        let named = some_of(pods.iter().map(|pod| Name::of(&**pod)), 3);
        let pods = format!("{} {named}", if pods.len() == 1 { "pod" } else { "pods" });
        match self {
            Self::NotRecreated => format!("nothing would recreate {pods}"),
            Self::LocalData => format!("the local data (emptyDir or hostPath) of {pods} would be lost"),
            Self::Finalizer => format!("a finalizer may keep {pods} after the eviction"),
        }
    }
}
