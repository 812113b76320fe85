//! `status`: deployments, sets and Machines as a tree.

mod tree;
mod view;

use std::time::Duration;

use anyhow::Result;
use tree::Tree;

use crate::{
    Outcome,
    cluster::Clusters,
    fleet::{Extent, Fleet},
    mirror::Mirror,
    output::{Screen, emit},
};

/// How often the ages on a terminal are brought up to date.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, deployment: Option<&str>) -> Result<Outcome> {
    screen.print(&Tree::of(&Fleet::read(clusters, Extent::All).await?, deployment)?)?;
    Ok(Outcome::Done)
}

pub async fn watch(clusters: &Clusters<'_>, screen: &mut Screen, deployment: Option<&str>) -> Result<Outcome> {
    let mut mirror = Mirror::start(clusters).await?;
    let mut printed = None;
    loop {
        let tree = Tree::of(&mirror.fleet(), deployment)?;
        if screen.is_live() {
            screen.redraw(&tree)?;
        } else if printed.as_ref() != Some(&tree) {
            if printed.is_some() && !screen.is_for_programs() {
                emit("\n")?;
            }
            screen.print(&tree)?;
            printed = Some(tree);
        }
        mirror.advance(TICK).await?;
    }
}
