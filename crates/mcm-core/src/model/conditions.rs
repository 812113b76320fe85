//! Editing a list of conditions so that its times change only with their cause.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    ConditionStatus, PoolCondition,
    keys::condition::{READY, RECONCILING, STALLED},
};

use super::readiness::{Readiness, State};
use crate::time::to_seconds;

/// What a condition should say.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    /// Whether `lastUpdateTime` moves even if status and reason stay.
    pub is_renewed: bool,
}

impl Condition {
    pub fn new(status: ConditionStatus, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), message: message.into(), is_renewed: false }
    }

    pub fn holds(reason: &str, message: impl Into<String>) -> Self {
        Self::new(ConditionStatus::True, reason, message)
    }
}

pub(crate) struct Conditions<'a> {
    pub list: &'a mut Vec<PoolCondition>,
    /// Those of a set have none.
    pub has_update_time: bool,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// Sets the three conditions that kstatus reads. It takes the first that is true, so at most one is.
    pub fn set_readiness(&mut self, readiness: &Readiness) {
        for (kind, state) in [(READY, State::Ready), (RECONCILING, State::Reconciling), (STALLED, State::Stalled)] {
            let holds = readiness.state == state;
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let message = if holds || kind == READY { readiness.message() } else { String::new() };
            self.set(kind, Some(Condition::new(status, &readiness.reason, message)));
        }
    }

    /// Sets a condition, or with `None` removes it.
    pub fn set(&mut self, kind: &str, wanted: Option<Condition>) {
        let Some(wanted) = wanted else { return self.list.retain(|condition| condition.kind != kind) };
        let now = Some(Time(to_seconds(self.now)));
        let index = self.list.iter().position(|condition| condition.kind == kind).unwrap_or_else(|| {
            self.list.push(PoolCondition { kind: kind.into(), ..PoolCondition::default() });
            self.list.len() - 1
        });
        let condition = &mut self.list[index];
        let has_turned = condition.status != wanted.status;
        if has_turned {
            condition.last_transition_time = now.clone();
        }
        if self.has_update_time && (has_turned || wanted.is_renewed || condition.reason != wanted.reason) {
            condition.last_update_time = now;
        }
        (condition.status, condition.reason, condition.message) = (wanted.status, wanted.reason, wanted.message);
    }
}
