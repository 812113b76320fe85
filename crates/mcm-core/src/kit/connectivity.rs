//! When the controller could reach its API servers. Time in which it could not counts toward no health timeout.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::{after, between};

/// With more gaps than this the connection is too poor to count on, and timeouts start afresh.
const MOST_GAPS: usize = 64;

/// The history of the controller's view.
#[derive(Clone, Debug, PartialEq)]
pub struct Connectivity {
    /// Nothing before this counts: the process had not started, or was frozen.
    counts_from: Timestamp,
    gaps: Vec<(Timestamp, Timestamp)>,
    lost_at: Option<Timestamp>,
}

impl Connectivity {
    /// A process that has just started, and sees nothing yet.
    pub fn new(now: Timestamp) -> Self {
        Self { counts_from: now, gaps: Vec::new(), lost_at: Some(now) }
    }

    /// For a program that does not know what the controller has seen.
    pub fn uninterrupted() -> Self {
        Self { counts_from: Timestamp::MIN, gaps: Vec::new(), lost_at: None }
    }

    /// Since when a cluster has been unreachable, if one is.
    pub fn lost_at(&self) -> Option<Timestamp> {
        self.lost_at
    }

    /// Records that nothing has been seen since `since`.
    pub fn lose(&mut self, since: Timestamp) {
        let since = self.gaps.last().map_or(self.counts_from, |gap| gap.1).max(since);
        self.lost_at = Some(self.lost_at.map_or(since, |lost| lost.min(since)));
    }

    /// Records that all can be reached again. After a gap of more than `freeze_after`, timeouts start afresh.
    pub fn regain(&mut self, now: Timestamp, freeze_after: Duration) {
        let Some(lost) = self.lost_at.take() else { return };
        self.gaps.push((lost, now));
        if between(lost, now) > freeze_after || self.gaps.len() > MOST_GAPS {
            *self = Self { counts_from: now, gaps: Vec::new(), lost_at: None };
        }
    }

    /// When `timeout` will have been seen to pass since `start`, if contact holds.
    pub fn deadline(&self, start: Timestamp, timeout: Duration) -> Timestamp {
        let start = start.max(self.counts_from);
        self.gaps.iter().fold(after(start, timeout), |deadline, &(from, to)| {
            if from < deadline { after(deadline, between(from.max(start), to)) } else { deadline }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, secs};

    #[test]
    fn unseen_time_does_not_count() {
        for (gaps, want) in [
            (vec![], 200),
            (vec![(50, 60)], 200),
            (vec![(90, 110)], 210),
            (vec![(120, 130), (205, 210)], 215),
            (vec![(300, 310)], 200),
            (vec![(120, 160)], 260),
        ] {
            let mut connectivity = Connectivity::new(at(0));
            connectivity.regain(at(0), secs(30));
            for &(from, to) in &gaps {
                connectivity.lose(at(from));
                connectivity.regain(at(to), secs(30));
            }
            assert_eq!(connectivity.deadline(at(100), secs(100)), at(want), "{gaps:?}");
        }
    }

    #[test]
    fn time_before_the_process_started_does_not_count() {
        let mut connectivity = Connectivity::new(at(1000));
        connectivity.regain(at(1001), secs(30));
        assert_eq!(connectivity.deadline(at(0), secs(100)), at(1101));
    }
}
