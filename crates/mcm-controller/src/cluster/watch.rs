//! Keeps a store up to date: a list, then one watch after another.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::{Resource, api::WatchParams, core::Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{
    api::parse,
    cache::Kind,
    error::{Error, Result},
    store::{Health, Store},
};
use crate::runtime::{Policy, Rng};

/// The server sends a bookmark every minute, so a longer silence is not a quiet cluster.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
/// How late the end of a watch may be before its connection counts as dead.
const SLACK: Duration = Duration::from_secs(10);

/// How often an optional kind is asked for again.
const PROBE_PERIOD: Duration = Duration::from_secs(45);

/// How often a watch is renewed, and how often everything is listed again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub lifetime: Duration,
    pub relist: Duration,
}

/// How a watch ended that did not fail.
#[derive(Clone, Copy, PartialEq)]
enum End {
    OnTime,
    /// Its server may have been restarted, and etcd restored meanwhile.
    Early,
    /// Its connection was given up, because a request met silence.
    Abandoned,
    /// The server has gone back in time.
    Outdated,
}

#[derive(Deserialize)]
struct Event<'a, T> {
    r#type: &'a str,
    object: T,
}

impl<K: Kind> Store<K> {
    /// Follows the server for ever. `turn` is held during the first list.
    pub async fn follow(&self, pace: Pace, rng: &Rng, turn: impl Sized) {
        let mut turn = Some(turn);
        let (mut failures, mut relist_at) = (0, Instant::now());
        let mut last_end = End::OnTime;
        loop {
            let began = Instant::now();
            let mut heard_at = began;
            let was_cut_short = matches!(last_end, End::Early | End::Abandoned);
            let round = async {
                if began >= relist_at || was_cut_short && self.is_ahead_of_server().await? {
                    let is_first = !self.health.borrow().is_synced;
                    let listed = if is_first { self.list_first().await } else { self.relist().await };
                    turn.take();
                    *self.version.lock() = Some(listed?);
                    relist_at = Instant::now() + pace.relist + rng.jitter(pace.relist / 2);
                    self.health.send_if_modified(|health| !std::mem::replace(&mut health.is_synced, true));
                }
                tokio::select! {
                    biased;
                    () = self.gone_back.notified() => Ok(End::Outdated),
                    end = self.watch(rng.jitter(pace.lifetime), &mut heard_at) => end,
                    () = self.api.reconnected() => Ok(End::Abandoned),
                }
            };
            let outcome = round.await;
            // A watch that ends at once must not be renewed in a tight loop, even if it ends well.
            let has_lasted = began.elapsed() > Duration::from_secs(1) && heard_at > began
                || outcome.is_ok() && began.elapsed() > Duration::from_millis(500);
            failures = if has_lasted { 0 } else { failures + 1 };
            let mut pause = Duration::ZERO;
            last_end = outcome.as_ref().map_or(End::Early, |end| *end);
            match outcome {
                Ok(End::OnTime | End::Early) => {}
                Ok(End::Abandoned) => {
                    // A quiet kind has no event for a minute. One slow request must not turn that into an outage.
                    let since = self.api.heard_at(heard_at);
                    self.note_failure(Error::NoAnswer("its connection went silent".into()), since, failures);
                }
                Ok(End::Outdated) => {
                    warn!(kind = %K::kind(&()), server = self.api.host(), "the server has gone back in time; listing again");
                    relist_at = Instant::now();
                }
                Err(error) if error.code() == Some(410) || error.is_version_too_large() => relist_at = Instant::now(),
                Err(error) if K::IS_OPTIONAL && (error.is_unknown_kind() || error.code() == Some(403)) => {
                    self.note_absence(&error);
                    (relist_at, pause) = (Instant::now(), PROBE_PERIOD);
                }
                Err(error) => {
                    // A server that was away may come back restored, and already be past our version.
                    if error.code().is_none() {
                        relist_at = Instant::now();
                    }
                    pause = error.retry_after();
                    self.note_failure(error, heard_at, failures);
                }
            }
            if failures > 0 {
                pause = pause.max(Policy::WATCH.delay(failures, rng));
            }
            sleep(pause).await;
        }
    }

    /// Whether our version lies in the server's future. A watch from there gets no error, and no event either.
    async fn is_ahead_of_server(&self) -> Result<bool> {
        let present = self.present_version().await?.parse::<u128>().ok();
        let ours = self.version.lock().as_ref().and_then(|version| version.parse::<u128>().ok());
        Ok(ours.zip(present).is_some_and(|(ours, present)| ours > present))
    }

    /// What was read before a right was lost stays in force: a server that has just started may refuse for a moment.
    fn note_absence(&self, error: &Error) {
        if error.is_unknown_kind() {
            self.all().iter().for_each(|object| self.tombstone(object));
        }
        let kind = K::kind(&());
        match (self.health.borrow().is_absent, self.names().len()) {
            (true, _) => {}
            (false, 0) => {
                info!(%kind, %error, "going on without this kind, until its CRD and the right to read it are there")
            }
            (false, kept) => warn!(%kind, %error, kept, "cannot follow this kind; those that were read stay in force"),
        }
        let absent = |health: &mut Health| {
            let old = std::mem::replace(health, Health { is_synced: true, is_absent: true, failure: None });
            !old.is_absent || old.failure.is_some()
        };
        self.health.send_if_modified(absent);
    }

    fn note_failure(&self, error: Error, heard_at: Instant, failures: u32) {
        if failures <= 1 || failures.is_power_of_two() {
            warn!(kind = %K::kind(&()), server = self.api.host(), %error, "cannot watch; retrying");
        }
        self.health.send_modify(|health| {
            health.failure = Some((error, health.failure.take().map_or(heard_at, |(_, since)| since)))
        });
    }

    /// Applies events until the watch ends. A connection that breaks is no failure unless the next cannot be made.
    async fn watch(&self, lifetime: Duration, heard_at: &mut Instant) -> Result<End> {
        let seconds = lifetime.as_secs().clamp(1, 290) as u32;
        let params = WatchParams { field_selector: self.fields(), timeout: Some(seconds), ..WatchParams::default() };
        let version = self.version.lock().clone().unwrap_or_default();
        let ends_at = Instant::now() + Duration::from_secs(seconds.into());
        let mut body = self.api.open(self.url().watch(&params, &version)).await?;
        if self
            .health
            .send_if_modified(|health| health.failure.take().is_some() | std::mem::take(&mut health.is_absent))
        {
            info!(kind = %K::kind(&()), server = self.api.host(), "watching again");
        }
        *heard_at = Instant::now();
        let overdue_at = Instant::now() + Duration::from_secs(seconds.into()) + SLACK;
        let mut unread = Vec::new();
        loop {
            let patience = LONGEST_SILENCE.min(overdue_at.saturating_duration_since(Instant::now()));
            let chunk = match timeout(patience, body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(_)) | None) => return Ok(if Instant::now() < ends_at { End::Early } else { End::OnTime }),
                // Not every server sends bookmarks, so this silence proves nothing. A new watch costs little.
                Err(_) if Instant::now() < overdue_at => return Ok(End::OnTime),
                Err(_) => return Err(self.api.note_stall(heard_at.elapsed())),
            };
            *heard_at = Instant::now();
            let mut rest = &*chunk;
            while let Some(end) = memchr::memchr(b'\n', rest) {
                match unread.is_empty() {
                    true => self.apply(&rest[..end])?,
                    false => self.apply(&[&std::mem::take(&mut unread), &rest[..end]].concat())?,
                }
                rest = &rest[end + 1..];
            }
            unread.extend_from_slice(rest);
        }
    }

    fn apply(&self, line: &[u8]) -> Result<()> {
        // Nearly every event is read in one pass.
        let (change, object) = match serde_json::from_slice::<Event<K>>(line) {
            Ok(event) if event.r#type != "ERROR" => (event.r#type, event.object.into()),
            _ => match parse::<Event<&RawValue>>(line)? {
                Event { r#type: "ERROR", object } => {
                    return Err(Error::Status(Box::new(parse::<Status>(object.get().as_bytes())?)));
                }
                Event { r#type, object } => (r#type, Self::decode(object.get().as_bytes())?),
            },
        };
        let version = object.meta().resource_version.clone();
        match change {
            "ADDED" | "MODIFIED" => self.put(object, None),
            "DELETED" => self.tombstone(&object),
            _ => {}
        }
        *self.version.lock() = version;
        Ok(())
    }
}
