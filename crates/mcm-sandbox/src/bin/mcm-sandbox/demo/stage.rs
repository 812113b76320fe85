//! The words that the demo's acts are written in.

use std::time::Duration;

use anyhow::Result;
use mcm_sandbox::{Observation, holds_for, wait_for};

use super::scene::Scene;
use crate::commands::arguments;
use crate::sandbox::{PATIENCE, Sandbox};

/// Long enough to show that a Machine is held, and not merely slow.
const A_WHILE: Duration = Duration::from_secs(2);

pub struct Stage<'a> {
    pub sandbox: &'a Sandbox,
    pub scene: &'a Scene,
}

impl Stage<'_> {
    pub fn begin(&self, title: &str) {
        println!("\n== {title} ==");
    }

    pub fn say(&self, text: &str) {
        println!("\n{text}");
    }

    /// Runs a kubectl command that changes something. The narrator reports its effect.
    pub async fn act(&self, command: &str) -> Result<()> {
        self.kubectl(command).await.map(drop)
    }

    /// Runs a kubectl command that reads something, and prints its output.
    pub async fn show(&self, command: &str) -> Result<()> {
        self.kubectl(command).await?.lines().for_each(|line| println!("  | {line}"));
        Ok(())
    }

    pub async fn until<O: Observation>(&self, what: &str, probe: impl Fn(&Scene) -> O) -> Result<O::Value> {
        Ok(wait_for(what, PATIENCE, async || probe(self.scene)).await?)
    }

    pub async fn stays<O: Observation>(&self, what: &str, probe: impl Fn(&Scene) -> O) -> Result<()> {
        Ok(holds_for(what, A_WHILE, async || probe(self.scene)).await?)
    }

    async fn kubectl(&self, command: &str) -> Result<String> {
        println!("  $ kubectl {command}");
        Ok(self.sandbox.plane.run("kubectl", arguments(command)).await?)
    }
}
