//! The tree, for people.

use super::tree::{Entry, Health, Tree};
use crate::output::{
    Look, Page, Report, Row, Tone,
    text::{age, counted},
};

impl Report for Tree {
    fn write(&self, page: &mut Page) {
        if self.items.is_empty() {
            return page.paragraph(format!("There are no Machines {}.", self.place));
        }
        let mut rows = Vec::new();
        for entry in &self.items {
            let name =
                if self.spans_namespaces { format!("{}/{}", entry.namespace, entry.name) } else { entry.name.clone() };
            add_rows(&mut rows, entry, &name, "", page.look);
        }
        let wide: &[&str] = if page.look.is_wide { &["CLASS", "NODE"] } else { &[] };
        page.table(&[&["NAME", "STATUS", "AGE"], wide].concat(), rows);

        let machines = count(&self.items, &|entry| entry.kind == "Machine");
        let summary = match count(&self.items, &|entry| entry.health == Health::Problem) {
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

fn count(entries: &[Entry], is_counted: &impl Fn(&Entry) -> bool) -> usize {
    entries.iter().map(|entry| usize::from(is_counted(entry)) + count(&entry.children, is_counted)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Fleet, narrow, shown, troubled_fleet, wide};

    #[test]
    fn problems_stand_out_in_80_columns() {
        insta::assert_snapshot!(shown(&Tree::of(&troubled_fleet(), None).unwrap(), narrow()));
    }

    #[test]
    fn wide_adds_classes_nodes_and_old_sets() {
        insta::assert_snapshot!(shown(&Tree::of(&troubled_fleet(), Some("pool")).unwrap(), wide()));
    }

    #[test]
    fn an_empty_fleet_says_where_it_was_looked_for() {
        assert_eq!(
            shown(&Tree::of(&Fleet::default(), None).unwrap(), narrow()),
            "There are no Machines in any namespace.\n"
        );
    }
}
