//! Windows and freezes.
//!
//! A window is open exactly while the clocks of its zone show a time inside it. So an hour that daylight saving skips
//! is not made up for, and one that it repeats counts twice.

use std::{fmt, time::Duration};

use jiff::{
    SignedDuration, Timestamp,
    civil::{Time, Weekday},
    tz::TimeZone,
};

use crate::{text::rfc3339, time::after};

/// Windows repeat weekly, and offsets yearly. What does not happen in so long never does.
const HORIZON: Duration = Duration::from_hours(24 * 380);
const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub(super) struct Window {
    /// Empty means all.
    pub days: Vec<Weekday>,
    pub from: Time,
    pub until: Time,
    pub zone: TimeZone,
}

impl Window {
    fn is_open(&self, at: Timestamp) -> bool {
        let clock = self.zone.to_datetime(at);
        let opens_on = |day| self.days.is_empty() || self.days.contains(&day);
        let (has_opened, has_closed) = (clock.time() >= self.from, clock.time() >= self.until);
        match self.from < self.until {
            true => has_opened && !has_closed && opens_on(clock.weekday()),
            false => has_opened && opens_on(clock.weekday()) || !has_closed && opens_on(clock.weekday().previous()),
        }
    }

    /// The next moment at which the clocks show one of its ends, or are changed.
    fn next_edge(&self, at: Timestamp) -> Option<Timestamp> {
        let clock = self.zone.to_datetime(at).time();
        let next = |end: Time| at.checked_add(clock.duration_until(end) + DAY * i32::from(end <= clock)).ok();
        let change = self.zone.following(at).next().map(|transition| transition.timestamp());
        [next(self.from), next(self.until), change].into_iter().flatten().filter(|edge| *edge > at).min()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Freeze {
    pub from: Timestamp,
    pub until: Timestamp,
    pub reason: String,
}

/// The windows and freezes of one policy.
#[derive(Clone, Debug, Default)]
pub(super) struct Schedule {
    pub policy: String,
    pub windows: Vec<Window>,
    pub freezes: Vec<Freeze>,
}

impl Schedule {
    fn freeze(&self, at: Timestamp) -> Option<&Freeze> {
        self.freezes.iter().filter(|freeze| (freeze.from..freeze.until).contains(&at)).max_by_key(|it| it.until)
    }

    fn is_open(&self, at: Timestamp) -> bool {
        self.freeze(at).is_none() && (self.windows.is_empty() || self.windows.iter().any(|window| window.is_open(at)))
    }
}

/// Why no Node may begin to drain, and for how long.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Closure {
    /// The name of a policy that forbids it.
    pub policy: String,
    /// The reason of its freeze, if it is one and not the lack of a window.
    pub freeze: Option<String>,
    /// When all policies allow it again. Absent if their windows never overlap.
    pub until: Option<Timestamp>,
}

impl Closure {
    /// As one word.
    pub fn reason(&self) -> &'static str {
        if self.freeze.is_some() { "Freeze" } else { "OutsideWindow" }
    }
}

/// Completes "It waits for ...".
impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.freeze.as_deref() {
            None => write!(f, "a window of MachinePolicy {}", self.policy)?,
            Some("") => write!(f, "the end of a freeze of MachinePolicy {}", self.policy)?,
            Some(reason) => write!(f, "the end of the freeze \"{reason}\" of MachinePolicy {}", self.policy)?,
        }
        match self.until {
            Some(until) => write!(f, ", until {}", rfc3339(until)),
            None => write!(f, ", for ever: the windows of the pool's policies never overlap"),
        }
    }
}

/// What keeps these schedules from being open together, if anything does.
pub(super) fn closure(all: &[&Schedule], at: Timestamp) -> Option<Closure> {
    let frozen = all.iter().filter_map(|it| Some((it, it.freeze(at)?))).max_by_key(|(_, freeze)| freeze.until);
    let closed = frozen.map(|(it, _)| it).or_else(|| all.iter().find(|it| !it.is_open(at)))?;
    let freeze = frozen.map(|(_, freeze)| freeze.reason.clone());
    Some(Closure { policy: closed.policy.clone(), freeze, until: opens_at(all, at) })
}

/// The first moment from `at` on at which all are open.
pub(super) fn opens_at(all: &[&Schedule], mut at: Timestamp) -> Option<Timestamp> {
    let mut horizon = after(at, HORIZON);
    while !all.iter().all(|it| it.is_open(at)) {
        match all.iter().filter_map(|it| it.freeze(at)).map(|freeze| freeze.until).max() {
            Some(thaw) => (at, horizon) = (thaw, after(thaw, HORIZON)),
            None => at = next_edge(all, at).filter(|edge| *edge < horizon)?,
        }
    }
    Some(at)
}

/// The first moment from `at` on at which one is closed.
pub(super) fn closes_at(all: &[&Schedule], at: Timestamp) -> Option<Timestamp> {
    let mut edges = std::iter::successors(Some(at), |at| next_edge(all, *at));
    let end = edges.find(|edge| *edge > after(at, HORIZON) || !all.iter().all(|it| it.is_open(*edge)))?;
    let next_freeze = all.iter().flat_map(|it| &it.freezes).map(|freeze| freeze.from).filter(|from| *from > at).min();
    if end > after(at, HORIZON) { next_freeze } else { Some(end) }
}

/// The next moment at which one of them may open or close.
pub(super) fn next_edge(all: &[&Schedule], at: Timestamp) -> Option<Timestamp> {
    let of_windows = all.iter().flat_map(|it| &it.windows).filter_map(|window| window.next_edge(at));
    let of_freezes = all.iter().flat_map(|it| &it.freezes).flat_map(|freeze| [freeze.from, freeze.until]);
    of_windows.chain(of_freezes.filter(|edge| *edge > at)).min()
}

#[cfg(test)]
mod tests {
    use jiff::{ToSpan, civil::Weekday::*, tz::TimeZoneDatabase};
    use proptest::prelude::*;

    use super::*;

    fn time(text: &str) -> Timestamp {
        format!("{text}:00Z").parse().unwrap()
    }

    fn window(days: &[Weekday], from: &str, until: &str, zone: &str) -> Window {
        let zone = TimeZoneDatabase::bundled().get(zone).unwrap();
        Window { days: days.into(), from: from.parse().unwrap(), until: until.parse().unwrap(), zone }
    }

    fn of(windows: impl Into<Vec<Window>>) -> Schedule {
        Schedule { windows: windows.into(), ..Schedule::default() }
    }

    #[test]
    fn a_window_follows_the_clocks_of_its_zone() {
        let berlin = |days, from, until| window(days, from, until, "Europe/Berlin");
        for (what, window, now, opens, closes) in [
            (
                "winter",
                berlin(&[Saturday], "22:00", "04:00"),
                "2027-01-05T12:00",
                "2027-01-09T21:00",
                "2027-01-10T03:00",
            ),
            (
                "summer",
                berlin(&[Saturday], "22:00", "04:00"),
                "2027-07-06T12:00",
                "2027-07-10T20:00",
                "2027-07-11T02:00",
            ),
            (
                "a short night",
                berlin(&[Saturday], "22:00", "04:00"),
                "2027-03-27T12:00",
                "2027-03-27T21:00",
                "2027-03-28T02:00",
            ),
            (
                "a long night",
                berlin(&[Saturday], "22:00", "04:00"),
                "2027-10-30T12:00",
                "2027-10-30T20:00",
                "2027-10-31T03:00",
            ),
            (
                "a skipped start",
                berlin(&[], "02:30", "04:00"),
                "2027-03-27T12:00",
                "2027-03-28T01:00",
                "2027-03-28T02:00",
            ),
            (
                "a skipped window",
                berlin(&[], "02:10", "02:50"),
                "2027-03-27T12:00",
                "2027-03-29T00:10",
                "2027-03-29T00:50",
            ),
            (
                "a repeated window",
                berlin(&[], "02:10", "02:50"),
                "2027-10-31T00:55",
                "2027-10-31T01:10",
                "2027-10-31T01:50",
            ),
            (
                "a whole day",
                berlin(&[Sunday], "00:00", "00:00"),
                "2027-01-05T12:00",
                "2027-01-09T23:00",
                "2027-01-10T23:00",
            ),
            (
                "yesterday's",
                berlin(&[Sunday], "22:00", "04:00"),
                "2027-01-11T01:00",
                "2027-01-11T01:00",
                "2027-01-11T03:00",
            ),
        ] {
            let all = [&of([window])];
            assert_eq!(opens_at(&all, time(now)), Some(time(opens)), "{what}");
            assert_eq!(closes_at(&all, time(opens)), Some(time(closes)), "{what}");
        }
    }

    #[test]
    fn a_policy_needs_one_of_its_windows_and_a_pool_needs_all_of_its_policies() {
        let utc = |from, until| window(&[], from, until, "UTC");
        let (split, late) = (of([utc("01:00", "03:00"), utc("02:00", "06:00")]), of([utc("05:00", "09:00")]));
        let now = time("2027-01-05T00:00");
        assert_eq!(closes_at(&[&split], time("2027-01-05T01:00")), Some(time("2027-01-05T06:00")));
        assert_eq!(opens_at(&[&split, &late], now), Some(time("2027-01-05T05:00")));
        assert_eq!(opens_at(&[&split, &of([utc("06:00", "01:00")])], now), None);
        assert_eq!(closes_at(&[&of([utc("07:00", "07:00")])], now), None);
    }

    #[test]
    fn a_freeze_is_named_and_ends_at_the_next_window_however_long_it_is() {
        let freeze = |from, until| Freeze { from: time(from), until: time(until), reason: "audit".into() };
        let freezes =
            vec![freeze("2027-01-01T00:00", "2028-06-01T00:00"), freeze("2028-05-01T00:00", "2031-01-01T12:00")];
        let schedule = Schedule { policy: "p".into(), windows: vec![window(&[], "01:00", "02:00", "UTC")], freezes };
        assert_eq!(
            closure(&[&schedule], time("2027-01-05T01:30")).unwrap().to_string(),
            "the end of the freeze \"audit\" of MachinePolicy p, until 2031-01-02T01:00:00Z"
        );
    }

    /// Zones with daylight saving in either half of the year, by half an hour, and at midnight.
    const ZONES: [&str; 5] = ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"];
    /// A few days before each changes its clocks.
    const STARTS: [&str; 5] = ["2027-03-25", "2027-10-28", "2027-04-01", "2027-09-02", "2027-09-30"];

    fn any_window() -> impl Strategy<Value = Window> {
        let clock = || (prop_oneof![0..4_i8, 0..24_i8], 0..4_i8).prop_map(|(h, q)| Time::constant(h, q * 15, 0, 0));
        let days =
            prop::sample::subsequence(vec![Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday], 0..4);
        (days, clock(), clock(), prop::sample::select(&ZONES[..])).prop_map(|(days, from, until, zone)| Window {
            from,
            until,
            ..window(&days, "00:00", "00:00", zone)
        })
    }

    /// Worked out another way: from the date on which the window would have opened.
    fn shows_a_time_inside(window: &Window, at: Timestamp) -> bool {
        let clock = at.to_zoned(window.zone.clone()).datetime();
        [clock.date(), clock.date() - 1.day()].into_iter().any(|date| {
            let last_date = if window.until <= window.from { date + 1.day() } else { date };
            (window.days.is_empty() || window.days.contains(&date.weekday()))
                && (date.to_datetime(window.from)..last_date.to_datetime(window.until)).contains(&clock)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 96, ..ProptestConfig::default() })]
        #[test]
        fn openings_and_closings_are_those_of_a_walk_by_quarter_hours(
            policies in prop::collection::vec(prop::collection::vec(any_window(), 1..3), 1..3),
            start in prop::sample::select(&STARTS[..]),
        ) {
            let schedules: Vec<_> = policies.into_iter().map(of).collect();
            let all: Vec<_> = schedules.iter().collect();
            let is_open = |at| all.iter().all(|it| it.windows.iter().any(|window| shows_a_time_inside(window, at)));
            let walk: Vec<_> = time(&format!("{start}T00:00")).series(15.minutes()).take(8 * 96).collect();
            for pair in walk.chunk_by(|one, other| is_open(*one) == is_open(*other)).collect::<Vec<_>>().windows(2) {
                let (from, change) = (pair[0][0], pair[1][0]);
                let found = if is_open(from) { closes_at(&all, from) } else { opens_at(&all, from) };
                prop_assert_eq!(found, Some(change), "from {}", from);
            }
            prop_assert!(walk.iter().all(|at| all.iter().all(|it| it.is_open(*at)) == is_open(*at)));
        }
    }
}
