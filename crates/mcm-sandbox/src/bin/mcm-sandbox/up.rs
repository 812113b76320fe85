//! A sandbox that stays up.

use std::path::{self, Path};

use anyhow::Result;
use mcm_sandbox::find_tool;

use crate::commands::{
    APPLY_CLASSES, APPLY_MACHINE, APPLY_POOL, APPLY_WORKLOAD, DELETE_MACHINE, EXPLAIN_MACHINE, FIX_BUDGET, FORECAST,
    ROLL_POOL, SHOW_FLEET,
};
use crate::plugin;
use crate::sandbox::Sandbox;

/// Says how to use the sandbox, and never returns after that.
pub async fn stay(sandbox: &Sandbox) -> Result<()> {
    let kubectl = path::absolute(find_tool("kubectl")?)?;
    let tools = kubectl.parent().unwrap_or(Path::new("/")).display();
    let plugin = plugin::folder()?;
    let plugin = plugin.display();
    let kubeconfig = sandbox.plane.admin_kubeconfig().display();
    let log = sandbox.controller.log_path().display();
    println!(
        r#"
The sandbox is up. In another terminal, in this folder:

  export KUBECONFIG="{kubeconfig}"
  export PATH="{tools}:{plugin}:$PATH"

Create a Machine, and watch it become a Node:

  kubectl {APPLY_CLASSES}
  kubectl {APPLY_MACHINE}
  kubectl get machines --watch

Block its deletion with a budget, see that coming, read why, and let it go on:

  kubectl {APPLY_WORKLOAD}
  kubectl {FORECAST}
  kubectl {DELETE_MACHINE}
  kubectl {EXPLAIN_MACHINE}
  kubectl {FIX_BUDGET}

Create a pool, scale it and roll it:

  kubectl {APPLY_POOL}
  kubectl scale machinedeployment pool --replicas 4
  kubectl {ROLL_POOL}
  kubectl machine rollout status pool

Look around:

  kubectl {SHOW_FLEET} --watch
  kubectl explain machine.spec
  tail -f "{log}"

Ctrl-C stops the sandbox and removes everything in it."#
    );
    std::future::pending().await
}
