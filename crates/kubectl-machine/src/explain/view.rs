//! An explanation, for people.

use mcm_api::OperationState;

use super::{
    events,
    report::{Explanation, TaintEviction},
};
use crate::{
    forecast::write_finding,
    output::{
        Page, Report, Row, Span, Tone,
        text::{age, moment, sentence},
    },
    reference::Resource,
};

pub const LABEL_WIDTH: usize = 13;
/// Without `-o wide`, the list of taint evictions ends after so many.
const MOST_EVICTIONS: usize = 10;

impl Report for Explanation {
    fn write(&self, page: &mut Page) {
        self.write_identity(page);
        self.write_wait(page);
        self.under_policy.write(page, false);
        self.write_blockers(page);
        write_evictions(page, &self.taint_evictions);
        events::write(page, &self.events);
        write_gaps(page, &self.gaps);
    }

    fn names(&self) -> Vec<String> {
        vec![Resource::Machine.qualify(&self.machine.name)]
    }
}

impl Explanation {
    fn write_identity(&self, page: &mut Page) {
        field(page, "Machine:", Tone::Strong.on(self.machine.to_string()));
        let set = self.set.as_ref().map_or("no set".into(), |set| format!("set {set}"));
        field(page, "Made from:", format!("class {}, {set}", self.class));
        if let Some(id) = self.provider_id.as_ref().filter(|_| page.look.is_wide) {
            field(page, "VM:", id);
        }
        if !self.addresses.is_empty() {
            let addresses: Vec<_> = self.addresses.iter().map(|it| format!("{} ({})", it.address, it.kind)).collect();
            field(page, "Addresses:", addresses.join(", "));
        }
        match (&self.node, self.node_state.join(", ")) {
            (None, _) => field(page, "Node:", "none"),
            (Some(node), state) if state.is_empty() => field(page, "Node:", node),
            (Some(node), state) => field(page, "Node:", format!("{node} ({state})")),
        }
    }

    fn write_wait(&self, page: &mut Page) {
        let now = page.look.now;
        field(page, "Phase:", format!("{}, since {}", self.phase, moment(self.phase_since, now)));
        if let Some(until) = self.preserved_until {
            field(page, "Preserved:", format!("until {}", moment(until, now)));
        }
        match self.waiting_for.as_ref().zip(self.waiting_since) {
            Some((what, since)) => {
                field(page, "Waits for:", Tone::Warning.on(what));
                field(page, "Since:", moment(since, now));
            }
            None => field(page, "Waits for:", "nothing"),
        }
        let operation = &self.last_operation;
        if !operation.description.is_empty() {
            let tone = if operation.state == OperationState::Failed { Tone::Bad } else { Tone::Plain };
            field(page, "Status:", tone.on(&operation.description));
        }
        if let Some(remedy) = &self.remedy {
            field(page, "Remedy:", Tone::Strong.on(remedy));
        }
        let Some(deadline) = &self.deadline else { return field(page, "Deadline:", "none") };
        field(page, "Deadline:", moment(deadline.at, now));
        if let Some(flag) = deadline.assumes_default_of {
            field(page, "", Tone::Faint.on(format!("if {flag} has its default")));
        }
        field(page, "Then:", deadline.then);
    }

    fn write_blockers(&self, page: &mut Page) {
        let Some(blockers) = &self.blockers else { return };
        let title = match (self.is_draining, blockers.is_empty()) {
            (true, true) => "No budget or hook holds its drain.",
            (true, false) => "What holds its drain:",
            (false, true) => "If it were drained now, nothing would hold it.",
            (false, false) => "If it were drained now:",
        };
        heading(page, title);
        blockers.iter().for_each(|blocker| write_finding(page, blocker, false));
    }
}

fn write_evictions(page: &mut Page, evictions: &[TaintEviction]) {
    if evictions.is_empty() {
        return;
    }
    let (now, most) = (page.look.now, if page.look.is_wide { usize::MAX } else { MOST_EVICTIONS });
    let row = |eviction: &TaintEviction| {
        let when = if eviction.at > now { format!("in {}", age(now, eviction.at)) } else { "due".into() };
        Row::new([when.into(), eviction.pod.to_string().into()], &eviction.taint)
    };
    heading(page, "Pods that a NoExecute taint will evict:");
    page.table(&["WHEN", "POD", "TAINT"], evictions.iter().take(most).map(row).collect());
    if evictions.len() > most {
        page.paragraph(Tone::Faint.on(format!("... and {} more; -o wide lists all.", evictions.len() - most)));
    }
}

pub fn write_gaps(page: &mut Page, gaps: &[String]) {
    for gap in gaps {
        page.gap();
        field(page, "Not seen:", Tone::Warning.on(sentence(gap)));
    }
}

pub fn heading(page: &mut Page, title: &str) {
    page.gap();
    page.paragraph(Tone::Strong.on(title));
}

pub fn field(page: &mut Page, label: &str, text: impl Into<Span>) {
    page.item(Tone::Faint.on(label).padded(LABEL_WIDTH), text);
}
