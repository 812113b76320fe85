//! The words that the demo's acts are written in.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcm_sandbox::{Observation, holds_for, wait_for};

use super::scene::Scene;
use crate::commands::arguments;
use crate::plugin;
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
        println!("  $ kubectl {command}");
        self.sandbox.plane.run("kubectl", arguments(command)).await?;
        Ok(())
    }

    /// Runs a kubectl command that reads something, and prints its output.
    pub async fn show(&self, command: &str) -> Result<()> {
        quote(command, &self.sandbox.plane.run("kubectl", arguments(command)).await?);
        Ok(())
    }

    /// Runs a `kubectl machine` command and prints its output, which must have these words. It must exit with `code`.
    pub async fn ask(&self, command: &str, code: i32, words: &str) -> Result<()> {
        let output = plugin::run(self.sandbox.plane.admin_kubeconfig(), command).await?;
        let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        quote(command, &text);
        ensure!(output.status.code() == Some(code), "`kubectl {command}` ended with {}, not {code}", output.status);
        ensure!(text.contains(words), "`kubectl {command}` did not say {words:?}");
        Ok(())
    }

    pub async fn until<O: Observation>(&self, what: &str, probe: impl Fn(&Scene) -> O) -> Result<O::Value> {
        Ok(wait_for(what, PATIENCE, async || probe(self.scene)).await?)
    }

    pub async fn stays<O: Observation>(&self, what: &str, probe: impl Fn(&Scene) -> O) -> Result<()> {
        Ok(holds_for(what, A_WHILE, async || probe(self.scene)).await?)
    }
}

/// Prints a command with its output, so that no line of the narrator comes between them.
fn quote(command: &str, output: &str) {
    println!("  $ kubectl {command}");
    output.lines().for_each(|line| println!("{}", format!("  | {line}").trim_end()));
}
