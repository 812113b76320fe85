//! What was asked for each pod, and when asking again is worth it. A restart may lose all of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::Metadata;

use super::{
    Namespaces, blocker::Cause, diagnosis::diagnose, record::Volume, refusal::Refusal, successors::Successors,
    surge::Surges,
};
use crate::{
    time::after,
    view::{Pdb, Pod},
};

/// The timer behind a refusal that the budgets explain, in case a change to them is missed.
const SLOW_RETRY: Duration = Duration::from_mins(5);

/// A budget that has no room is asked again this soon if it covers another number of pods. That changes all through a
/// drain, and only seldom changes the cause.
const RETRY_AFTER_RESIZE: Duration = Duration::from_secs(30);

/// What can be asked about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    /// Follow its claims to their volumes.
    FindVolumes,
    /// Evict it, if its budget allows.
    Evict,
    /// Delete it with its own grace period.
    Delete,
}

/// One request to send, pinned to the pod's UID.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// What to ask.
    pub verb: Verb,
    /// For which pod.
    pub pod: Arc<Pod>,
    /// The state of the pod and its budgets. While it stays the same, so does the answer.
    circumstances: String,
    /// Whether the budgets, as far as they are known, will refuse it.
    is_held: bool,
    budget: Option<BudgetVersion>,
}

/// A budget, and what its refusals depend on besides its room.
#[derive(Clone, Debug, PartialEq)]
struct BudgetVersion {
    uid: String,
    generation: Option<i64>,
    expected: i32,
}

/// The budget whose room the pod's eviction would take.
pub(super) fn charged<'a>(pod: &Pod, budgets: &'a [Arc<Pdb>]) -> Option<&'a Pdb> {
    let mut selecting = budgets.iter().filter(|budget| pod.is_ready && !pod.is_inactive && budget.selects(pod));
    selecting.next().filter(|_| selecting.next().is_none()).map(Arc::as_ref)
}

impl Request {
    /// The UID of the budget whose room this takes, if it is granted.
    pub fn budget(&self) -> Option<&str> {
        self.budget.as_ref().map(|budget| budget.uid.as_str())
    }

    pub(super) fn new(verb: Verb, pod: &Arc<Pod>, budgets: &[Arc<Pdb>]) -> Self {
        let version = |meta: &kube_core::ObjectMeta| meta.resource_version.clone().unwrap_or_default();
        let mut circumstances = version(&pod.metadata);
        // A busy budget changes all the time. While it clearly holds the pod, only its spec and size are news.
        let is_held = diagnose(pod, budgets, None).is_some();
        for budget in budgets.iter().filter(|budget| budget.selects(pod)) {
            circumstances += &match is_held {
                true => format!(" {} {:?} {}", budget.id(), budget.metadata.generation, budget.expected),
                false => format!(" {}", version(&budget.metadata)),
            };
        }
        let budget = charged(pod, budgets).filter(|_| verb == Verb::Evict).map(|budget| BudgetVersion {
            uid: budget.id().into(),
            generation: budget.metadata.generation,
            expected: budget.expected,
        });
        Self { verb, pod: Arc::clone(pod), circumstances, is_held, budget }
    }

    fn key(&self) -> (String, Verb) {
        (self.pod.id().to_owned(), self.verb)
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The pod is on its way out, or gone.
    Accepted,
    /// The pod's bound volumes.
    Volumes(Vec<Volume>),
    /// It was refused. After a budget's refusal, the number is the replicas of the pod's controller.
    Refused(Refusal, Option<i32>),
}

#[derive(Clone, Debug)]
struct Attempt {
    circumstances: String,
    /// The last answer. It stays while the next request is in flight, so that the status does not flicker.
    answer: Option<Answer>,
    answers: u32,
    /// When the last answer came, and when backoff ends. `None` while a request is in flight.
    pause: Option<(Timestamp, Timestamp)>,
}

/// What was asked of one budget.
#[derive(Clone, Debug, Default)]
struct Asked {
    in_flight: usize,
    /// Its last refusal: at which version, when, and the replicas that were read with it.
    refusal: Option<(BudgetVersion, Timestamp, Option<i32>)>,
}

/// The requests of one drain.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    by_pod: BTreeMap<(String, Verb), Attempt>,
    by_budget: BTreeMap<String, Asked>,
    /// When a pod was last seen to have left.
    pub(crate) pod_left_at: Option<Timestamp>,
    pub(super) successors: Successors,
    /// Whether a pod was ever asked to stop in spite of its budget.
    pub(super) has_deleted: bool,
    /// The labels of the namespaces that its rules have asked about.
    pub namespaces: Namespaces,
    /// What was asked for the Deployments that have no replica to spare.
    pub surges: Surges,
}

impl Attempts {
    /// Records that the request is in flight.
    pub fn begin(&mut self, request: &Request) {
        // A budget that has since made room is not to be blamed while the next request is on its way.
        let is_obsolete = |last: &Attempt| {
            matches!(last.answer, Some(Answer::Refused(Refusal::Budget(_), _)))
                && !request.is_held
                && last.circumstances != request.circumstances
        };
        if let Some(budget) = request.budget() {
            self.by_budget.entry(budget.into()).or_default().in_flight += 1;
        }
        self.has_deleted |= request.verb == Verb::Delete;
        let last = self.by_pod.remove(&request.key()).filter(|last| !is_obsolete(last));
        let (answer, answers) = last.map_or((None, 0), |last| (last.answer, last.answers));
        self.by_pod.insert(
            request.key(),
            Attempt { circumstances: request.circumstances.clone(), answer, answers, pause: None },
        );
    }

    /// Records its answer. `backoff` gives the delay after so many answers.
    pub fn finish(&mut self, request: &Request, answer: Answer, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        if answer == Answer::Accepted {
            self.successors.evicted(&request.pod);
        }
        if let Some(budget) = &request.budget
            && let Some(asked) = self.by_budget.get_mut(&budget.uid)
        {
            asked.in_flight = asked.in_flight.saturating_sub(1);
            match answer {
                Answer::Refused(Refusal::Budget(_), replicas) => asked.refusal = Some((budget.clone(), now, replicas)),
                // What is known of the budget is out of date, so the next pod is asked for too.
                Answer::Accepted if request.is_held => asked.refusal = None,
                _ => {}
            }
        }
        let Some(attempt) = self.by_pod.get_mut(&request.key()) else { return };
        // Refusals that only said "not yet" must not slow the retry of a later error.
        let is_repeat = attempt.answer.as_ref() == Some(&answer)
            || !matches!(attempt.answer, Some(Answer::Refused(Refusal::Budget(_), _)));
        attempt.answers = if is_repeat { attempt.answers.saturating_add(1) } else { 1 };
        attempt.pause = Some((now, after(now, backoff(attempt.answers))));
        attempt.answer = Some(answer);
    }

    /// Takes note of the pods that are on the node now, and forgets those that have left.
    pub fn retain(&mut self, pods: &[Arc<Pod>], now: Timestamp) {
        self.successors.observe(pods);
        let before = self.by_pod.len();
        self.by_pod.retain(|(uid, _), _| pods.iter().any(|pod| pod.id() == uid));
        if self.by_pod.len() < before {
            self.pod_left_at = Some(now);
        }
    }

    /// Records that the node was cordoned just now. That pods kept landing on it before says nothing about the next.
    pub fn cordoned(&mut self) {
        self.successors = Successors::default();
    }

    fn get(&self, pod: &Pod, verb: Verb) -> Option<&Attempt> {
        self.by_pod.get(&(pod.id().to_owned(), verb))
    }

    /// When to send the request, or `None` while it is in flight.
    pub(super) fn due_at(&self, request: &Request, budgets: &[Arc<Pdb>]) -> Option<Timestamp> {
        let Some(attempt) = self.by_pod.get(&request.key()) else { return Some(Timestamp::MIN) };
        let (answered_at, backoff_ends) = attempt.pause?;
        let has_news = attempt.circumstances != request.circumstances;
        Some(match &attempt.answer {
            Some(Answer::Refused(Refusal::Budget(_) | Refusal::Other(Cause::Webhook { .. }), _)) if has_news => {
                answered_at
            }
            Some(Answer::Refused(Refusal::Budget(_), _)) if diagnose(&request.pod, budgets, None).is_some() => {
                after(answered_at, SLOW_RETRY)
            }
            _ => backoff_ends,
        })
    }

    /// When to ask a budget that seems to have no room, or `None` while it is being asked. One refusal speaks for all of
    /// its pods.
    pub(super) fn probe_at(&self, budget: &Pdb) -> Option<Timestamp> {
        match self.by_budget.get(budget.id()) {
            Some(Asked { in_flight: 1.., .. }) => None,
            Some(Asked { refusal: Some((version, at, _)), .. }) if version.generation == budget.metadata.generation => {
                Some(after(*at, if version.expected == budget.expected { SLOW_RETRY } else { RETRY_AFTER_RESIZE }))
            }
            _ => Some(Timestamp::MIN),
        }
    }

    /// If the budget has refused any pod: the replicas that were read with that.
    pub(super) fn refusal_by(&self, budget: &Pdb) -> Option<Option<i32>> {
        self.by_budget.get(budget.id())?.refusal.as_ref().map(|(.., replicas)| *replicas)
    }

    /// The last refusal, and the replicas read with it.
    pub(super) fn refusal(&self, pod: &Pod, verb: Verb) -> Option<(&Refusal, Option<i32>)> {
        match self.get(pod, verb)?.answer.as_ref()? {
            Answer::Refused(refusal, replicas) => Some((refusal, *replicas)),
            _ => None,
        }
    }

    /// Whether this request for the pod has had an answer of any kind.
    pub(super) fn is_answered(&self, pod: &Pod, verb: Verb) -> bool {
        self.get(pod, verb).is_some_and(|attempt| attempt.answer.is_some())
    }

    /// Whether the pod may have been told to stop, although the cache does not show it yet.
    pub(super) fn may_be_stopping(&self, pod: &Pod) -> bool {
        let mut attempts = [Verb::Evict, Verb::Delete].into_iter().filter_map(|verb| self.get(pod, verb));
        attempts.any(|attempt| attempt.pause.is_none() || attempt.answer == Some(Answer::Accepted))
    }

    pub(super) fn volumes(&self, pod: &Pod) -> Option<&[Volume]> {
        match self.get(pod, Verb::FindVolumes)?.answer.as_ref()? {
            Answer::Volumes(volumes) => Some(volumes),
            _ => None,
        }
    }
}
