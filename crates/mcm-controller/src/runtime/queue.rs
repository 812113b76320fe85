//! A work queue: each key waits at most once, and never runs twice at a time.
//!
//! Its order follows from its input alone, so that a simulation can replay it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::telemetry::{Collect, Output, QueueMetrics, labels};

/// A timer never runs longer, so a jump of the wall clock delays a deadline by this at most.
const LONGEST_SLEEP: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    /// Work that is under way. Finishing it first keeps the number of open drains and calls small.
    Urgent,
    Normal,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Waiting(Lane, Instant),
    /// It has run since then, and may have been woken again meanwhile.
    Running(Instant, Option<Lane>),
}

#[derive(Default)]
struct State {
    places: BTreeMap<String, Place>,
    /// A key that changed its lane stays in the old one too, and is skipped there.
    lanes: [VecDeque<String>; 2],
    timers: BTreeSet<(Instant, String)>,
    timer_of: BTreeMap<String, Instant>,
}

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Notify,
    metrics: QueueMetrics,
}

impl Queue {
    pub fn new(metrics: QueueMetrics) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), metrics }
    }

    pub fn name(&self) -> &'static str {
        self.metrics.name
    }

    pub fn enqueue(&self, key: &str) {
        self.add(&mut self.state.lock(), key, Lane::Normal);
    }

    /// Adds the key ahead of new work.
    pub fn enqueue_urgent(&self, key: &str) {
        self.add(&mut self.state.lock(), key, Lane::Urgent);
    }

    /// Adds the key after the delay, unless it runs before that.
    pub fn enqueue_after(&self, key: &str, delay: Duration) {
        let at = Instant::now() + delay.min(LONGEST_SLEEP);
        let mut state = self.state.lock();
        if state.timer_of.get(key).is_none_or(|earlier| at < *earlier) {
            state.clear_timer(key);
            state.timer_of.insert(key.to_owned(), at);
            state.timers.insert((at, key.to_owned()));
            self.changed.notify_one();
        }
    }

    fn add(&self, state: &mut State, key: &str, lane: Lane) {
        let since = match state.places.get_mut(key) {
            Some(Place::Running(_, again)) => return *again = Some(again.map_or(lane, |other| other.min(lane))),
            Some(Place::Waiting(present, _)) if *present <= lane => return,
            Some(Place::Waiting(_, since)) => *since,
            None => Instant::now(),
        };
        state.places.insert(key.to_owned(), Place::Waiting(lane, since));
        state.lanes[lane as usize].push_back(key.to_owned());
        self.metrics.adds.inc();
        self.changed.notify_one();
    }

    fn start_next(&self) -> Option<String> {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        while let Some((_, key)) = state.timers.first().filter(|(at, _)| *at <= now).cloned() {
            state.clear_timer(&key);
            // A deadline does not queue behind a burst of new work.
            self.add(state, &key, Lane::Urgent);
        }
        loop {
            let key = state.lanes.iter_mut().find_map(VecDeque::pop_front)?;
            if let Some(place @ &mut Place::Waiting(_, since)) = state.places.get_mut(&key) {
                *place = Place::Running(now, None);
                state.clear_timer(&key);
                self.metrics.waited.observe((now - since).as_secs_f64());
                return Some(key);
            }
        }
    }

    fn finish(&self, key: &str, again_after: Option<Duration>) {
        again_after.into_iter().for_each(|delay| self.enqueue_after(key, delay));
        let state = &mut *self.state.lock();
        if let Some(Place::Running(since, again)) = state.places.remove(key) {
            self.metrics.worked.observe(since.elapsed().as_secs_f64());
            again.into_iter().for_each(|lane| self.add(state, key, lane));
        }
    }

    /// Counts a failure that will be retried.
    pub fn count_failure(&self) {
        self.metrics.retries.inc();
        self.metrics.failures.inc();
    }

    /// Works through the queue for ever. `work` answers with when to run its key again unasked.
    pub async fn run<F: Future<Output = Option<Duration>>>(&self, workers: usize, work: impl Fn(String) -> F) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < workers
                && let Some(key) = self.start_next()
            {
                let job = work(key.clone());
                running.push(async move { self.finish(&key, job.await) });
            }
            let timer = self.state.lock().timers.first().map(|(at, _)| *at).filter(|_| running.len() < workers);
            tokio::select! {
                biased;
                Some(()) = running.next() => tokio::task::consume_budget().await,
                () = self.changed.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
    }
}

impl Collect for Queue {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        let (mut waiting, mut sum, mut longest) = (0.0, 0.0, 0.0);
        for place in self.state.lock().places.values() {
            match place {
                Place::Waiting(..) => waiting += 1.0,
                Place::Running(since, _) => {
                    sum += since.elapsed().as_secs_f64();
                    longest = since.elapsed().as_secs_f64().max(longest);
                }
            }
        }
        let mut share = |name, help, value| out.share(name, help, labels([("name", self.name())]), value);
        share("mcm_workqueue_depth", "Keys that wait in a queue.", waiting);
        share("mcm_workqueue_unfinished_work_seconds", "Summed age of the running reconciles.", sum);
        share("mcm_workqueue_longest_running_processor_seconds", "Age of the oldest running reconcile.", longest);
        Ok(())
    }
}

impl State {
    fn clear_timer(&mut self, key: &str) {
        if let Some((key, at)) = self.timer_of.remove_entry(key) {
            self.timers.remove(&(at, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::telemetry::Metrics;

    /// Runs the queue for a minute with jobs of one second, and gives each job's key and start.
    async fn starts(workers: usize, prepare: impl FnOnce(&Queue), during: impl Fn(&Queue, usize)) -> String {
        let queue = Queue::new(Metrics::new().queue("test"));
        let (began, log) = (Instant::now(), Mutex::new(Vec::new()));
        prepare(&queue);
        let work = async |key: String| {
            log.lock().push(format!("{key}@{}", began.elapsed().as_secs()));
            during(&queue, log.lock().len());
            sleep(Duration::from_secs(1)).await;
            None
        };
        timeout(Duration::from_mins(1), queue.run(workers, &work)).await.unwrap_err();
        log.into_inner().join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_waits_once_and_urgent_ones_go_first() {
        let prepare = |queue: &Queue| {
            ["a", "b", "a", "c"].into_iter().for_each(|key| queue.enqueue(key));
            queue.enqueue_urgent("c");
        };
        assert_eq!(starts(1, prepare, |_, _| {}).await, "c@0 a@1 b@2");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_woken_while_it_runs_runs_again_afterwards() {
        let wake_twice =
            |queue: &Queue, runs| (runs == 1).then(|| ["a", "a"].map(|key| queue.enqueue(key))).map_or((), drop);
        assert_eq!(starts(5, |queue| queue.enqueue("a"), wake_twice).await, "a@0 a@1");
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_timer_wins() {
        let prepare =
            |queue: &Queue| [9, 4, 7].into_iter().for_each(|s| queue.enqueue_after("a", Duration::from_secs(s)));
        assert_eq!(starts(5, prepare, |_, _| {}).await, "a@4");
    }
}
