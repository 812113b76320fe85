//! Which class a Machine takes when its own has no capacity.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use mcm_api::{
    Machine, MachineClass, Metadata, Phase,
    keys::annotation::{FALLBACK_CLASSES, FALLBACK_FOR},
};

use super::{ClassProblem, Usability};
use crate::{
    text::{clipped, some_of},
    time::after,
};

/// For how long Machines skip a class that had no capacity.
const SKIPPED_FOR: Duration = Duration::from_mins(3);
/// The same for a Machine that has found every class exhausted, and so has nothing to lose.
const TRIED_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// The class that the Machine was made with, if it has taken another since.
pub fn preferred(machine: &Machine) -> Option<&str> {
    machine.annotation(FALLBACK_FOR).filter(|name| *name != machine.spec.class.name)
}

/// When each class last had no capacity. A restart forgets it, which costs one create in each.
#[derive(Clone, Debug, Default)]
pub struct Exhaustion(BTreeMap<String, Timestamp>);

impl Exhaustion {
    /// Records that a create in the class was answered with `ResourceExhausted`.
    pub fn note(&mut self, class: &str, now: Timestamp) {
        self.0.retain(|_, at| now < after(*at, SKIPPED_FOR));
        self.0.insert(class.into(), now);
    }

    /// Records that the class has made a VM, or was edited.
    pub fn forget(&mut self, class: &str) {
        self.0.remove(class);
    }

    fn is_within(&self, class: &str, time: Duration, now: Timestamp) -> bool {
        self.0.get(class).is_some_and(|at| now < after(*at, time))
    }
}

/// A class and those that it falls back to, checked. Their own lists are not followed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fallbacks {
    /// In their order.
    usable: Vec<String>,
    /// The entries that are of no use, each with why.
    skipped: Vec<String>,
}

impl Fallbacks {
    /// Those of a class that has a list. `find` gives what a class is good for, and whether it is being deleted.
    pub fn of(class: &MachineClass, find: impl Fn(&str) -> (Usability, bool)) -> Option<Self> {
        let problem = |name: &str| match find(name) {
            (_, true) => Some(ClassProblem::Leaving),
            // It gets its finalizer once a Machine names it.
            (Usability::Full | Usability::NoCreate(ClassProblem::Unprotected), _) => None,
            (Usability::NoCreate(problem) | Usability::None(problem), _) => Some(problem),
        };
        let entries = class.annotation(FALLBACK_CLASSES)?.split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut list = Self::default();
        list.usable.extend(problem(class.name()).is_none().then(|| class.name().to_owned()));
        for name in entries {
            let why = match problem(name) {
                _ if name == class.name() => "is the class itself".into(),
                _ if list.usable.iter().any(|earlier| earlier == name) => "is named twice".into(),
                Some(problem) => problem.to_string(),
                None => {
                    list.usable.push(name.into());
                    continue;
                }
            };
            list.skipped.push(format!("{} {why}", clipped(name, 253)));
        }
        Some(list)
    }

    /// The entries that are skipped, as a clause.
    pub fn problem(&self) -> Option<String> {
        (!self.skipped.is_empty()).then(|| format!("in {FALLBACK_CLASSES}, {}", some_of(&self.skipped, 3)))
    }

    /// The first class that may have capacity, if the Machine's own has none.
    pub fn next(&self, machine: &Machine, exhaustion: &Exhaustion, now: Timestamp) -> Option<&str> {
        let own = &machine.spec.class.name;
        exhaustion.is_within(own, SKIPPED_FOR, now).then_some(())?;
        let first = |time| self.usable.iter().find(|name| *name != own && !exhaustion.is_within(name, time, now));
        let is_stuck = *machine.phase() == Phase::CrashLoopBackOff && exhaustion.is_within(own, TRIED_AGAIN_AFTER, now);
        first(SKIPPED_FOR).or_else(|| first(TRIED_AGAIN_AFTER).filter(|_| is_stuck)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, machine, parse, with};

    fn list(entries: &str) -> Fallbacks {
        let class = parse(json!({ "metadata": { "name": "a", "annotations": { FALLBACK_CLASSES: entries } } }));
        let find = |name: &str| match name {
            "missing" => (Usability::None(ClassProblem::Missing), false),
            "unused" => (Usability::NoCreate(ClassProblem::Unprotected), false),
            _ => (Usability::Full, name == "deleted"),
        };
        Fallbacks::of(&class, find).unwrap()
    }

    fn in_class(class: &str, phase: &str) -> Machine {
        let status = json!({ "currentStatus": { "phase": phase } });
        with(&machine(), json!({ "spec": { "class": { "name": class } }, "status": status }))
    }

    #[test]
    fn an_entry_of_no_use_is_named_and_skipped() {
        for (entries, usable, problem) in [
            (" b ,, unused,\n", "a b unused", ""),
            ("missing,b", "a b", "missing does not exist"),
            ("deleted,b", "a b", "deleted is being deleted"),
            ("a,b", "a b", "a is the class itself"),
            ("b,b", "a b", "b is named twice"),
        ] {
            let list = list(entries);
            assert_eq!((&*list.usable.join(" "), &*list.skipped.join("")), (usable, problem));
        }
    }

    #[test]
    fn the_first_class_that_was_not_exhausted_lately_is_next() {
        for (own, phase, exhausted, want) in [
            ("a", "", &[][..], None),
            ("a", "", &[("a", 0)], Some("b")),
            ("a", "", &[("a", -180)], None),
            ("a", "", &[("b", -100), ("a", 0)], Some("c")),
            ("c", "", &[("a", -100), ("b", -100), ("c", 0)], None),
            ("c", "CrashLoopBackOff", &[("a", -100), ("b", -100), ("c", 0)], Some("a")),
            ("c", "CrashLoopBackOff", &[("a", -100), ("b", -100), ("c", -100)], None),
            ("c", "", &[("b", -100), ("c", 0)], Some("a")),
        ] {
            let mut exhaustion = Exhaustion::default();
            exhausted.iter().for_each(|(class, when)| exhaustion.note(class, at(*when)));
            assert_eq!(list("b,c").next(&in_class(own, phase), &exhaustion, at(0)), want, "{own} {exhausted:?}");
        }
    }

    proptest! {
        #[test]
        fn a_machine_that_has_moved_tries_its_new_class_before_it_moves_again(
            own in "[abc]", phase in "|CrashLoopBackOff", ages in [0..300_i64, 0..300_i64, 0..300_i64],
        ) {
            let exhaustion = Exhaustion(["a", "b", "c"].map(String::from).into_iter().zip(ages.map(|age| at(-age))).collect());
            let list = list("b,c");
            if let Some(next) = list.next(&in_class(&own, &phase), &exhaustion, at(0)) {
                prop_assert_eq!(list.next(&in_class(next, &phase), &exhaustion, at(0)), None);
            }
        }
    }
}
