//! From a MachinePolicy as it is stored to one that can be used, or to what is wrong with it.

use std::time::Duration;

use jiff::{
    Timestamp,
    civil::{Time, Weekday},
    tz::TimeZoneDatabase,
};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1 as meta, util::intstr::IntOrString};
use kube_core::Selector;
use mcm_api::{MachinePolicy, MachinePolicySpec, Metadata};

use super::{
    drain_rules::Rule,
    schedule::{Freeze, Schedule, Window},
};
use crate::{
    kit::{
        Observed,
        amount::{Round, resolve},
    },
    model::{
        membership::stored,
        selector::selects,
        validate::{Invalid, duration, require},
    },
    text::clipped,
};

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DEFAULT_SOAK: Duration = Duration::from_mins(10);

/// A MachinePolicy, checked.
#[derive(Clone, Debug)]
pub struct Policy {
    name: String,
    /// One that cannot be understood selects everything.
    selector: Selector,
    pub(super) rules: Result<Rules, Invalid>,
    /// A flaw holds no drain, so the sound rules apply in spite of it.
    pub(super) drain_rules: Vec<Rule>,
    pub(super) surges: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub schedule: Schedule,
    pub max_age: Option<Duration>,
    pub max_disrupted: Option<Amount>,
    pub max_repairs: Option<Amount>,
    pub protection_timeout: Option<Duration>,
    pub canary: Option<CanaryTerms>,
}

/// How a new template is tried.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CanaryTerms {
    pub machines: usize,
    pub soak: Duration,
}

/// A number or a percentage that is well-formed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Amount(IntOrString);

impl Amount {
    fn new(field: &str, amount: Option<&IntOrString>) -> Result<Option<Self>, Invalid> {
        let Some(amount) = amount else { return Ok(None) };
        let of_hundred = resolve(amount, 100, Round::Up).map_err(|problem| Invalid::new(field, problem))?;
        require(of_hundred <= 100 || matches!(amount, IntOrString::Int(_)), field, "must not be more than 100%")?;
        Ok(Some(Self(amount.clone())))
    }

    /// Rounded up, so that a small pool is not left with none.
    pub fn of(&self, total: usize) -> usize {
        resolve(&self.0, stored(total), Round::Up).map_or(0, |number| number.unsigned_abs() as usize)
    }
}

impl Policy {
    /// Checks a policy. One with a flaw still selects its pools, so that it holds them.
    pub fn new(policy: &Observed<MachinePolicy>) -> Self {
        let (name, spec) = (policy.name().to_owned(), &policy.or_empty().spec);
        let selector = match policy.error() {
            Some(error) => Err(Invalid::new("spec", format!("cannot be read: {error}"))),
            None => selector(spec),
        };
        let checked = selector.clone().and_then(|_| each("drain.rules", &spec.drain.rules, Rule::new));
        let rules = checked.and_then(|_| rules(&name, spec));
        let drain = Some(&spec.drain).filter(|_| selector.is_ok());
        let drain_rules = drain.iter().flat_map(|it| &it.rules).filter_map(|rule| Rule::new(rule).ok()).collect();
        Self { name, selector: selector.unwrap_or_default(), rules, drain_rules, surges: drain.and_then(|it| it.surge) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it applies to this deployment of its namespace.
    pub fn selects(&self, deployment: &impl Metadata) -> bool {
        selects(&self.selector, deployment)
    }

    /// What is wrong with it.
    pub fn problem(&self) -> Option<&Invalid> {
        self.rules.as_ref().err()
    }

    pub(super) fn max_disrupted(&self) -> Option<&Amount> {
        self.rules.as_ref().ok()?.max_disrupted.as_ref()
    }
}

fn selector(spec: &MachinePolicySpec) -> Result<Selector, Invalid> {
    let labels = spec.selector.as_ref().ok_or(Invalid::new("spec.selector", "must be set; {} selects all pools"))?;
    Selector::try_from(meta::LabelSelector::from(labels)).map_err(|error| Invalid::new("spec.selector", error))
}

fn rules(name: &str, spec: &MachinePolicySpec) -> Result<Rules, Invalid> {
    let max_age = duration("spec.maxAge", spec.max_age.as_ref())?;
    require(max_age != Some(Duration::ZERO), "spec.maxAge", "must be longer than zero")?;
    let (windows, freezes) = (each("windows", &spec.windows, window)?, each("freezes", &spec.freezes, freeze)?);
    Ok(Rules {
        schedule: Schedule { policy: name.into(), windows, freezes },
        max_age,
        max_disrupted: Amount::new("spec.maxDisrupted", spec.max_disrupted.as_ref())?,
        max_repairs: Amount::new("spec.maxRepairs", spec.max_repairs.as_ref())?,
        protection_timeout: duration("spec.doNotDisruptTimeout", spec.do_not_disrupt_timeout.as_ref())?,
        canary: spec.canary.as_ref().map(canary).transpose()?,
    })
}

fn each<T, U>(list: &str, items: &[T], check: fn(&T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    let checked = |(index, item)| check(item).map_err(|invalid| invalid.under(&format!("spec.{list}[{index}]")));
    items.iter().enumerate().map(checked).collect()
}

fn window(window: &mcm_api::Window) -> Result<Window, Invalid> {
    let day = |name: &String| {
        let found = DAYS.iter().zip(Weekday::Monday.cycle_forward()).find(|(known, _)| *known == name);
        found
            .map(|(_, day)| day)
            .ok_or_else(|| Invalid::new("days", format!("{name:?} is none of {}", DAYS.join(", "))))
    };
    let time = |field, text: &str| {
        Time::strptime("%H:%M", text).map_err(|_| Invalid::new(field, format!("{text:?} is no time such as 22:00")))
    };
    let name = if window.time_zone.is_empty() { "UTC" } else { &window.time_zone };
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    Ok(Window {
        days: window.days.iter().map(day).collect::<Result<_, _>>()?,
        from: time("from", &window.from)?,
        until: time("until", &window.until)?,
        zone: zone
            .ok_or_else(|| Invalid::new("timeZone", format!("{name:?} is no IANA zone such as Europe/Berlin")))?,
    })
}

fn freeze(freeze: &mcm_api::Freeze) -> Result<Freeze, Invalid> {
    let time = |field, text: &str| -> Result<Timestamp, Invalid> {
        let time = mcm_api::any_time(serde_json::Value::from(text)).ok().flatten();
        time.map(|time| time.0)
            .ok_or_else(|| Invalid::new(field, format!("{text:?} is no time such as 2026-12-20T00:00:00Z")))
    };
    let (from, until) = (time("from", &freeze.from)?, time("until", &freeze.until)?);
    require(from < until, "until", "must be later than from")?;
    Ok(Freeze { from, until, reason: clipped(&freeze.reason, 200) })
}

fn canary(canary: &mcm_api::Canary) -> Result<CanaryTerms, Invalid> {
    let machines = usize::try_from(canary.machines.unwrap_or(1)).unwrap_or(0);
    require(machines > 0, "spec.canary.machines", "must be at least 1")?;
    Ok(CanaryTerms { machines, soak: duration("spec.canary.soak", canary.soak.as_ref())?.unwrap_or(DEFAULT_SOAK) })
}

#[cfg(test)]
mod tests {
    use mcm_api::MachineDeployment;
    use serde_json::json;

    use super::*;
    use crate::fixtures::policy;

    #[test]
    fn a_flaw_is_named_by_its_field_and_the_policy_selects_its_pools_still() {
        let window = |patch| crate::fixtures::with(&json!({ "from": "22:00", "until": "04:00" }), patch);
        let freeze = |from, until| json!({ "freezes": [{ "from": from, "until": until }] });
        for (mut spec, field) in [
            (json!({ "maxAge": "30d" }), "spec.maxAge"),
            (json!({ "maxAge": "0s" }), "spec.maxAge"),
            (json!({ "maxDisrupted": "10" }), "spec.maxDisrupted"),
            (json!({ "maxDisrupted": "101%" }), "spec.maxDisrupted"),
            (json!({ "drain": { "rules": [{}, { "behavior": "Drain" }] } }), "spec.drain.rules[1].behavior"),
            (json!({ "maxRepairs": -1 }), "spec.maxRepairs"),
            (json!({ "doNotDisruptTimeout": "-1h" }), "spec.doNotDisruptTimeout"),
            (json!({ "canary": { "machines": 0 } }), "spec.canary.machines"),
            (
                json!({ "windows": [window(json!({})), window(json!({ "days": ["Saturday"] }))] }),
                "spec.windows[1].days",
            ),
            (json!({ "windows": [window(json!({ "until": "24:00" }))] }), "spec.windows[0].until"),
            (json!({ "windows": [window(json!({ "timeZone": "Europe/Bern" }))] }), "spec.windows[0].timeZone"),
            (json!({ "windows": [window(json!({ "timeZone": "Etc/Unknown" }))] }), "spec.windows[0].timeZone"),
            (freeze("2027-01-01", "2027-01-02T00:00:00Z"), "spec.freezes[0].from"),
            (freeze("2027-01-02T00:00:00Z", "2027-01-02T01:00:00+01:00"), "spec.freezes[0].until"),
        ] {
            spec["selector"] = json!({ "matchLabels": { "tier": "production" } });
            let policy = policy("p", spec);
            assert_eq!(policy.problem().map(|it| &*it.field), Some(field));
            assert!(!policy.selects(&MachineDeployment::default()), "{field}");
        }
        assert_eq!(policy("p", freeze("2027-01-01T00:00:00Z", "9999-12-31T23:59:59Z")).problem(), None);
    }

    #[test]
    fn a_selector_that_cannot_be_understood_selects_everything() {
        let wrong = json!({ "matchExpressions": [{ "key": "tier", "operator": "Is", "values": ["a"] }] });
        let unreadable = Policy::new(&Observed::unreadable(Default::default(), "invalid type"));
        for policy in [policy("p", json!({ "selector": wrong })), policy("p", json!({ "selector": null })), unreadable]
        {
            assert!(policy.problem().is_some() && policy.selects(&MachineDeployment::default()), "{policy:?}");
        }
    }
}
