//! Puts a controller together from its watches, its queue and its reconcile function.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tracing::{Instrument, info_span};

use super::{
    Runtime,
    listeners::{Registration, Source},
    queue::Queue,
};

pub(crate) const TEN_MINUTES: Duration = Duration::from_mins(10);

/// A controller with the state `C`, while it is being built.
pub(crate) struct Controller<'a, C> {
    state: &'a Arc<C>,
    queue: &'a Queue,
    watches: Vec<Registration>,
    resync: Option<(Duration, Keys<C>)>,
}

type Keys<C> = fn(&C) -> Vec<String>;

impl<'a, C: Send + Sync + 'static> Controller<'a, C> {
    pub fn new(state: &'a Arc<C>, queue: &'a Queue) -> Self {
        Self { state, queue, watches: Vec::new(), resync: None }
    }

    /// Calls `on_change` for what the source holds now, and then for each change, so that it can enqueue keys.
    pub fn watches<E: 'static>(mut self, source: &impl Source<E>, on_change: fn(&C, &E)) -> Self {
        let state = Arc::clone(self.state);
        source.replay().iter().for_each(|change| on_change(&state, change));
        self.watches.push(source.listeners().add(move |change| on_change(&state, change)));
        self
    }

    /// Enqueues these keys once in each period, as a net under a wake-up that was lost.
    pub fn resync(self, runtime: &Runtime, period: Duration, keys: Keys<C>) -> Self {
        Self { resync: runtime.resyncs.then_some((period, keys)), ..self }
    }

    /// Reconciles for ever, each time in a span. `reconcile` answers with when to run for its key again unasked.
    pub async fn run<F>(self, workers: usize, reconcile: impl Fn(&'a Arc<C>, String) -> F)
    where
        F: Future<Output = Option<Duration>>,
    {
        let work = self.queue.run(workers, |key| {
            let span = info_span!("reconcile", controller = self.queue.name(), key);
            Box::pin(reconcile(self.state, key).instrument(span))
        });
        let resync = async {
            while let Some((period, keys)) = self.resync {
                sleep(period).await;
                keys(self.state).iter().for_each(|key| self.queue.enqueue(key));
            }
        };
        futures::join!(work, resync);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use rand::SeedableRng;
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::{
        runtime::{Listeners, Rng},
        telemetry::Metrics,
    };

    struct Names(Listeners<&'static str>);

    impl Source<&'static str> for Names {
        fn listeners(&self) -> &Listeners<&'static str> {
            &self.0
        }

        fn replay(&self) -> Vec<&'static str> {
            vec!["old"]
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_reconciles_what_is_there_what_changes_and_at_each_resync() {
        for (resyncs, want) in [(true, "old@0 new@5 all@600 all@1200"), (false, "old@0 new@5")] {
            let rng = Rng::new(SeedableRng::seed_from_u64(1));
            let (mut runtime, _) = Runtime::new(Arc::new(jiff::Timestamp::now), rng, Arc::new(Metrics::new()));
            runtime.resyncs = resyncs;
            let (queue, names, began, log) =
                (runtime.queue("test"), Names(Listeners::default()), Instant::now(), Mutex::new(vec![]));
            let controller = Controller::new(&queue, &queue).watches(&names, |queue, name| queue.enqueue(name));
            let run = controller.resync(&runtime, TEN_MINUTES, |_| vec!["all".into()]).run(1, |_, key| {
                log.lock().push(format!("{key}@{}", began.elapsed().as_secs()));
                async { None }
            });
            let change = async {
                sleep(Duration::from_secs(5)).await;
                names.0.notify(&"new");
            };
            futures::join!(timeout(Duration::from_mins(21), run), change).0.unwrap_err();
            assert_eq!((log.into_inner().join(" ").as_str(), Arc::strong_count(&queue)), (want, 1));
        }
    }
}
