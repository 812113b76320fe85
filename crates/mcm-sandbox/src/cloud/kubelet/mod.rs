//! What a VM's kubelet does, as far as the API server can tell.

pub(super) mod node;
mod pods;

use std::time::Duration;

use kube::Client;
use tokio::sync::watch;

use super::behavior::Behavior;
use super::vm::{State, Vm};
use crate::Result;

const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Runs the kubelet whenever the VM's state says so, until the VM terminates.
pub(super) async fn supervise(vm: Vm, client: Client, behavior: watch::Receiver<Behavior>) {
    let mut states = vm.states();
    loop {
        let state = *states.borrow_and_update();
        if let State::Terminated(_) = state {
            return;
        }
        tokio::select! {
            biased;
            _ = states.changed() => {}
            () = run(&vm, &client, behavior.clone()), if state == State::KubeletRunning => return,
        }
    }
}

/// Returns only when the cloud is gone.
async fn run(vm: &Vm, client: &Client, mut behaviors: watch::Receiver<Behavior>) {
    let taints = behaviors.borrow().join_taints.clone();
    persist(vm, || node::register(client, vm, &taints)).await;
    loop {
        let behavior = behaviors.borrow_and_update().clone();
        let duties = futures::future::join(
            persist(vm, || node::send_heartbeats(client, vm, behavior.heartbeat)),
            persist(vm, || pods::tend(client, vm, &behavior)),
        );
        tokio::select! {
            biased;
            changed = behaviors.changed() => if changed.is_err() { return },
            _ = duties => {}
        }
    }
}

/// Tries until it works, as a kubelet does. The latest error shows in the VM's `Debug` output.
async fn persist<F: Future<Output = Result<()>>>(vm: &Vm, attempt: impl Fn() -> F) {
    while let Err(error) = attempt().await {
        vm.note_kubelet_error(&error);
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

fn has_code(error: &kube::Error, codes: &[u16]) -> bool {
    matches!(error, kube::Error::Api(status) if codes.contains(&status.code))
}
