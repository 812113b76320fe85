//! Leader election on upstream's Leases.
//!
//! Every write is a compare-and-swap. Times are never compared across hosts: a standby counts from when it last saw a
//! record change, and a leader from when it sent its last renewal.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease as Record, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{api::PostParams, core::ObjectMeta};
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::flags::Election;
use crate::{
    cluster::{Api, Error, LeaderGuard, Result, Url},
    controllers::config::Controllers,
};

/// The Leases for these controllers, in the order in which every process takes them.
pub(super) fn lease_names(on: Controllers) -> Vec<&'static str> {
    let names = [
        ("machine-controller", on.machine),
        ("machine-controller-manager", on.pools()),
        ("machine-controller-taint-eviction", !on.machine && !on.pools()),
    ];
    names.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect()
}

pub(super) struct Candidate {
    api: Api,
    url: Url,
    identity: String,
    timing: Election,
    seats: Vec<Seat>,
    /// How many of those it needs in order to lead. The manager's comes last, and may be left to another process.
    needed: usize,
}

/// One Lease, as this process knows it.
struct Seat {
    name: &'static str,
    /// The last record, and when it was first seen.
    record: Mutex<Option<(Record, Instant)>>,
    /// When the last successful write was sent.
    renewed_at: Mutex<Option<Instant>>,
}

fn holder(record: &Record) -> &str {
    record.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Candidate {
    pub fn new(
        api: Api,
        namespace: &str,
        names: Vec<&'static str>,
        needed: usize,
        identity: String,
        timing: Election,
    ) -> Self {
        let seats = names
            .into_iter()
            .map(|name| Seat { name, record: Mutex::default(), renewed_at: Mutex::default() })
            .collect();
        Self { api, url: Api::url::<Record>(Some(namespace)), identity, timing, seats, needed }
    }

    /// Takes the Leases, and keeps `lease` up to date. `elected` is told when it has those that it needs, and `has_all`
    /// when it has the rest too. It returns only to say why it must stop.
    pub async fn lead(
        &self,
        lease: &LeaderGuard,
        elected: oneshot::Sender<()>,
        has_all: &watch::Sender<bool>,
    ) -> String {
        let (mut elected, period) = (Some(elected), self.timing.leader_elect_retry_period);
        loop {
            for (place, seat) in self.seats.iter().enumerate() {
                let (is_needed, is_in_use) = (place < self.needed, *has_all.borrow());
                // A try that hangs must leave time for the next, which gets a new connection.
                let patience = period.max(self.timing.leader_elect_renew_deadline / 3);
                match timeout(patience, self.claim(seat)).await.unwrap_or_else(|_| Err(self.api.note_stall(patience))) {
                    Ok(true) => {}
                    Ok(false) if is_in_use || is_needed && elected.is_none() => {
                        return format!("another process has taken the Lease {}", seat.name);
                    }
                    Err(error)
                        if error.is_lasting() && elected.is_some()
                            || error.is_not_found() && seat.record.lock().is_none() =>
                    {
                        return format!(
                            "cannot take the Lease {}: {error}; check --namespace, and grant get, create and update on leases",
                            seat.name
                        );
                    }
                    Ok(false) => break,
                    Err(error) => {
                        if !error.is_outdated() {
                            warn!(lease = seat.name, %error, "cannot take or renew the Lease; retrying");
                        }
                        break;
                    }
                }
            }
            let oldest_of = |seats: &[Seat]| seats.iter().map(|seat| *seat.renewed_at.lock()).min().flatten();
            let (of_all, of_needed) = (oldest_of(&self.seats), oldest_of(&self.seats[..self.needed]));
            let oldest = of_all.or(of_needed);
            if let Some(until) = oldest.map(|at| at + self.timing.leader_elect_renew_deadline) {
                lease.set(until);
            }
            has_all
                .send_if_modified(|has_all| of_all.is_some() && lease.is_held() && !std::mem::replace(has_all, true));
            match elected.take_if(|_| oldest.is_some() && lease.is_held()) {
                Some(elected) => {
                    info!(identity = self.identity, "this process leads");
                    let _ = elected.send(());
                }
                None if elected.is_none() && !lease.is_held() => {
                    return "the Leases could not be renewed in time".into();
                }
                None => {}
            }
            sleep(period).await;
        }
    }

    /// Takes or renews one Lease, unless another process holds it.
    async fn claim(&self, seat: &Seat) -> Result<bool> {
        let own = seat.record.lock().clone().filter(|(record, _)| holder(record) == self.identity);
        if let Some((record, _)) = own {
            match self.write(seat, record, &self.identity).await {
                Err(error) if error.is_outdated() => {}
                renewed => return renewed.map(|()| true),
            }
        }
        let Some(record): Option<Record> = self.api.get(&self.url, seat.name).await? else {
            // Somebody may have deleted it under its holder, who has not noticed yet.
            let last_seen =
                seat.record.lock().clone().filter(|(last, _)| ![&*self.identity, ""].contains(&holder(last)));
            if last_seen.is_some_and(|(_, at)| at.elapsed() < self.timing.leader_elect_lease_duration) {
                return Ok(false);
            }
            let metadata = ObjectMeta { name: Some(seat.name.into()), ..ObjectMeta::default() };
            return self.write(seat, Record { metadata, spec: None }, &self.identity).await.map(|()| true);
        };
        let last = seat.record.lock().take();
        let is_free = ["", &*self.identity].contains(&holder(&record));
        if !is_free && last.as_ref().is_none_or(|(last, _)| holder(last) != holder(&record)) {
            info!(lease = seat.name, holder = holder(&record), "standing by");
        }
        let seen_at = last.filter(|(last, _)| last.spec == record.spec).map_or_else(Instant::now, |(_, at)| at);
        *seat.record.lock() = Some((record.clone(), seen_at));
        let seconds = record.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        if !is_free && seen_at.elapsed() < seconds.map_or(self.timing.leader_elect_lease_duration, Duration::from_secs)
        {
            *seat.renewed_at.lock() = None;
            return Ok(false);
        }
        self.write(seat, record, &self.identity).await.map(|()| true)
    }

    /// Writes the record with this holder. An empty one releases the Lease.
    async fn write(&self, seat: &Seat, mut record: Record, new_holder: &str) -> Result<()> {
        let (now, sent_at) = (Some(MicroTime(Timestamp::now())), Instant::now());
        let (is_new, changes_hands) = (record.metadata.resource_version.is_none(), holder(&record) != new_holder);
        let spec = record.spec.get_or_insert_with(LeaseSpec::default);
        if changes_hands && !new_holder.is_empty() {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add((!is_new).into()));
        }
        let seconds =
            if new_holder.is_empty() { 1 } else { self.timing.leader_elect_lease_duration.as_secs_f64().ceil() as i32 };
        (spec.holder_identity, spec.lease_duration_seconds, spec.renew_time) =
            (Some(new_holder.into()), Some(seconds), now);

        let body = serde_json::to_vec(&record).map_err(|error| Error::NotSent(error.to_string()))?;
        let params = &PostParams::default();
        let request = if is_new { self.url.create(params, body) } else { self.url.replace(seat.name, params, body) };
        let stored = serde_json::from_slice(&self.api.send_once(request).await?)
            .map_err(|error| Error::NoAnswer(error.to_string()))?;
        *seat.record.lock() = Some((stored, sent_at));
        *seat.renewed_at.lock() = Some(sent_at);
        Ok(())
    }

    /// Gives up the Leases, so that a standby need not wait. A renewal that was cut off may have changed the record.
    pub async fn resign(&self) {
        let release = async |seat: &Seat| {
            let record: Option<Record> = self.api.get(&self.url, seat.name).await?;
            match record.filter(|record| holder(record) == self.identity) {
                Some(record) => self.write(seat, record, "").await,
                None => Ok(()),
            }
        };
        for seat in self.seats.iter().rev() {
            if let Err(error) = match release(seat).await {
                Err(error) if error.is_outdated() => release(seat).await,
                released => released,
            } {
                warn!(lease = seat.name, %error, "cannot release the Lease; it will expire");
            }
        }
    }
}
