//! The tree, for people.

use std::collections::BTreeSet;

use super::tree::{Entry, Health, Tree};
use crate::{
    output::{
        Look, Page, Report, Row, Tone,
        text::{age, counted, sentence},
    },
    reference::Resource,
};

impl Report for Tree {
    fn write(&self, page: &mut Page) {
        if self.items.is_empty() && self.findings.is_empty() && page.look.has_headers {
            return page.paragraph(format!("There are no Machines {}.", self.place));
        }
        let mut rows = Vec::new();
        for entry in &self.items {
            let name =
                if self.spans_namespaces { format!("{}/{}", entry.namespace, entry.name) } else { entry.name.clone() };
            let name = if entry.kind == "MachinePolicy" { format!("{name} (policy)") } else { name };
            add_rows(&mut rows, entry, &name, "", page.look);
        }
        let wide: &[&str] = if page.look.is_wide { &["CLASS", "NODE"] } else { &[] };
        page.table(&[&["NAME", "STATUS", "AGE"], wide].concat(), rows);
        if page.look.has_headers {
            self.write_remedies(page);
            self.write_summary(page);
        }
    }

    fn names(&self) -> Vec<String> {
        let name = |entry: &Entry| Some(Resource::parse(&entry.kind)?.qualify(&entry.name));
        self.entries().filter_map(name).collect()
    }
}

impl Tree {
    /// Each once, however many Machines have the problem.
    fn write_remedies(&self, page: &mut Page) {
        page.gap();
        self.findings.iter().for_each(|finding| page.item(Tone::Bad.on("! "), sentence(&finding.message)));
        let mut told = BTreeSet::new();
        let remedies = self.entries().filter_map(|entry| entry.reason.as_deref().zip(entry.remedy.as_deref()));
        let remedies = remedies.chain(self.findings.iter().map(|finding| (finding.reason, finding.remedy)));
        page.gap();
        for (reason, remedy) in remedies.filter(|(_, remedy)| told.insert(*remedy)) {
            page.item(Tone::Strong.on(format!("{reason}: ")), remedy);
        }
        match self.entries().filter(|entry| entry.is_class_edited).count() {
            0 => {}
            edited => page.paragraph(format!(
                "An edit of a class has not reached {}. `rollout restart` replaces those of a deployment.",
                counted(edited, "Machine")
            )),
        }
        self.gaps.iter().for_each(|gap| page.paragraph(Tone::Warning.on(sentence(gap))));
    }

    fn write_summary(&self, page: &mut Page) {
        let machines = self.entries().filter(|entry| entry.kind == "Machine").count();
        let summary = match self.entries().filter(|entry| entry.health == Health::Problem).count() + self.findings.len()
        {
            0 => Tone::Good.on(format!("{}, no problems.", counted(machines, "Machine"))),
            problems => {
                Tone::Bad.on(format!("{}, {} (!).", counted(machines, "Machine"), counted(problems, "problem")))
            }
        };
        page.gap();
        page.paragraph(summary);
    }
}

/// `stem` holds the lines of the tree that pass by the entry's children.
fn add_rows(rows: &mut Vec<Row>, entry: &Entry, name: &str, stem: &str, look: Look) {
    let children: Vec<_> = entry.children.iter().filter(|child| look.is_wide || !child.is_history).collect();
    let (status, note) = match entry.health {
        Health::Fine => (Tone::Good.on(&entry.status), Tone::Faint.on(&entry.note)),
        Health::Busy => (Tone::Warning.on(&entry.status), Tone::Plain.on(&entry.note)),
        Health::Problem => (Tone::Bad.on(&entry.status), Tone::Bad.on(format!("! {}", entry.note))),
    };
    let mut cells = vec![name.into(), status, age(entry.created_at, look.now).into()];
    if look.is_wide {
        cells.extend([(&entry.class).into(), entry.node.as_deref().unwrap_or_default().into()]);
    }
    rows.push(Row { cells, note, indent: format!("{stem}{}", if children.is_empty() { "  " } else { "│ " }).into() });

    for (index, child) in children.iter().enumerate() {
        let (branch, below) = if index + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_rows(rows, child, &format!("{stem}{branch}{}", child.name), &format!("{stem}{below}"), look);
    }
}

#[cfg(test)]
mod tests {
    use mcm_api::{MachineClass, Metadata};
    use serde_json::json;

    use super::*;
    use crate::{
        fixtures::{
            Fleet, at, merged, metadata, narrow, policy, pool, rolled_out, shown, starved_fleet, troubled_fleet, wide,
            with_canary,
        },
        policies::Policies,
        status::surroundings::Surroundings,
    };

    fn tree(fleet: &Fleet) -> Tree {
        Tree::of(fleet, &Surroundings::default(), &[], at(0)).unwrap()
    }

    #[test]
    fn problems_stand_out_in_80_columns() {
        insta::assert_snapshot!(shown(&tree(&troubled_fleet()), narrow()));
    }

    #[test]
    fn wide_adds_classes_nodes_and_old_sets() {
        let tree = Tree::of(&troubled_fleet(), &Surroundings::default(), &[pool()], at(0)).unwrap();
        insta::assert_snapshot!(shown(&tree, wide()));
    }

    #[test]
    fn a_remedy_is_given_once() {
        insta::assert_snapshot!(shown(&tree(&starved_fleet()), narrow()));
    }

    #[test]
    fn a_pool_that_is_not_ready_is_a_problem_though_none_of_its_machines_has_one() {
        type Change = fn(&mut Fleet);
        let cases: [(Change, Option<&str>); 6] = [
            (|_| {}, None),
            (|fleet| fleet.deployments[0].spec.paused = true, None),
            (|fleet| fleet.deployments[0].spec.template.spec.class.name = "lrage".into(), Some("RollingOut")),
            (|fleet| fleet.deployments[0].spec.replicas = 4, Some("MachinesUnavailable")),
            (|fleet| fleet.deployments[0].spec.strategy.rolling_update = None, Some("InvalidSpec")),
            (
                |fleet| (fleet.deployments, fleet.sets) = (Vec::new(), vec![fleet.sets[1].clone()]),
                Some("RemovingMachines"),
            ),
        ];
        for (change, want) in cases {
            let mut fleet = rolled_out();
            change(&mut fleet);
            let tree = tree(&fleet);
            let problems = tree.entries().filter(|entry| entry.health == Health::Problem);
            assert_eq!(Vec::from_iter(problems.map(|entry| entry.reason.as_deref().unwrap())), Vec::from_iter(want));
        }
    }

    #[test]
    fn an_edited_class_is_shown_and_is_no_problem() {
        let class = |image| -> MachineClass {
            merged(
                json!({ "metadata": metadata("default", "small", None) }),
                json!({ "providerSpec": { "image": image } }),
            )
        };
        let mut fleet = rolled_out();
        mcm_core::class::note_on(&mut fleet.machines[0], &class("old"));
        mcm_core::class::note_on(&mut fleet.machines[1], &class("new"));
        let tree =
            Tree::of(&fleet, &Surroundings { classes: vec![class("new")], ..Surroundings::default() }, &[], at(0))
                .unwrap();
        let edited: Vec<_> = tree.entries().filter(|entry| entry.is_class_edited).map(|entry| &entry.name).collect();
        assert_eq!(edited, [fleet.machines[0].name()]);
        let page = shown(&tree, narrow());
        assert!(page.contains("has not reached 1 Machine") && page.ends_with("no problems.\n"), "{page}");
    }

    #[test]
    fn a_failed_canary_and_a_flawed_policy_are_problems_and_a_wait_for_a_window_is_none() {
        let policies = Policies(vec![policy("nights", json!({ "maxAge": "30d" }))]);
        let failed = with_canary(json!({ "state": "Failed", "evidence": "Machine pool-new-a never joined." }));
        let surroundings = Surroundings { policies, ..Surroundings::default() };
        insta::assert_snapshot!(shown(&Tree::of(&failed, &surroundings, &[], at(0)).unwrap(), narrow()));

        let mut waiting = with_canary(json!({ "state": "Starting" }));
        let condition =
            json!({ "type": "Progressing", "status": "True", "message": "The rollout waits for a window." });
        waiting.deployments[0].status.conditions = vec![merged(condition, json!({}))];
        let page = shown(&tree(&waiting), wide());
        assert!(page.contains("waits for a window") && page.ends_with("no problems.\n"), "{page}");
    }

    #[test]
    fn without_headers_each_object_has_one_line() {
        let page = Page::of(&tree(&troubled_fleet()), Look { has_headers: false, ..narrow() });
        assert!(page.starts_with("pool ") && page.lines().count() == 10, "{page}");
    }

    #[test]
    fn an_empty_fleet_says_where_it_was_looked_for() {
        assert_eq!(shown(&tree(&Fleet::default()), narrow()), "There are no Machines in any namespace.\n");
    }
}
