//! The sweep for VMs and Nodes that no Machine owns.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;
use mcm_api::{Machine, MachineClass, MachineSpec, Metadata, keys::annotation::HAS_ORPHANS};
use mcm_core::{
    Notice,
    class::Usability,
    lifecycle::Call,
    orphans::{Orphan, Sweep, Verdict},
    text::is_true,
};
use mcm_provider::{ClassRequest, ErrorCode, MachineRequest};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tracing::{info, warn};

use crate::{cloud, context::Context, retry::Policy};

/// How soon a sweep is repeated while a class that is being deleted waits for its orphans.
const WHILE_AWAITED: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Orphans {
    found: Mutex<Vec<Orphan>>,
    hurry: Notify,
}

/// Whether a sweep has found orphans of the class. Without it, nothing could find or delete them.
pub(crate) fn are_reported(class: &MachineClass) -> bool {
    is_true(class.annotation(HAS_ORPHANS))
}

pub(crate) fn hold_deletion(class: &MachineClass) -> bool {
    class.is_deleting() && are_reported(class)
}

/// The VMs of all classes. A list may cover the whole cluster, so a VM goes with the first class that listed it.
#[derive(Default)]
struct Listing {
    names: BTreeMap<String, String>,
    classes: BTreeMap<String, Arc<ClassRequest>>,
    /// The classes that could be listed.
    complete: Vec<Arc<MachineClass>>,
}

impl Orphans {
    pub fn verdicts(&self) -> Vec<Verdict> {
        self.found.lock().iter().map(|orphan| orphan.verdict).collect()
    }

    /// Has the next sweep start now.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    pub async fn run(&self, context: &Context) {
        let (period, mut failures) = (context.config.settings.orphan_period, 0);
        // Lets the first passes over Machines go ahead.
        tokio::task::yield_now().await;
        loop {
            let mut errors = Vec::new();
            Box::pin(self.sweep(context, &mut errors)).await;
            for error in &errors {
                warn!(error, "the sweep for orphans is incomplete");
                context.seams.metrics.failure_of("orphans");
            }
            failures = if errors.is_empty() { 0 } else { failures + 1 };
            let retry = (failures > 0).then(|| Policy::REPLACEMENT.delay(failures, &context.seams.dice));
            let awaited = context.classes.read().all().any(|class| hold_deletion(class)).then_some(WHILE_AWAITED);
            let pause = retry.into_iter().chain(awaited).fold(period, Duration::min);
            let _ = timeout(pause, self.hurry.notified()).await;
        }
    }

    async fn sweep(&self, context: &Context, errors: &mut Vec<String>) {
        if context.sight.lock().lost_at().is_some() {
            return errors.push("an API server is out of sight".into());
        }
        let listing = list(context, errors).await;
        let earlier = self.found.lock().clone();
        let judge = || {
            let (machines, nodes) = (&context.machines.all(), &context.nodes.all());
            let same_vm = &|one: &str, other: &str| context.cloud.same_vm(one, other);
            let sweep = Sweep {
                listed: &listing.names,
                machines,
                nodes,
                earlier: &earlier,
                same_vm,
                settings: &context.config.settings,
                now: context.now(),
            };
            (sweep.orphans(), sweep.unmanaged_nodes())
        };
        let (mut orphans, mut unmanaged) = judge();
        if !unmanaged.is_empty() || orphans.iter().any(|orphan| orphan.verdict == Verdict::Delete) {
            let nodes = async {
                if context.config.settings.has_target { context.nodes.relist().await.map(drop) } else { Ok(()) }
            };
            if let Err(error) = futures::try_join!(context.machines.relist(), nodes) {
                return errors.push(format!("cannot read Machines and Nodes afresh: {error}"));
            }
            (orphans, unmanaged) = judge();
        }
        self.found.lock().clone_from(&orphans);
        for class in &listing.complete {
            let is_its = |orphan: &Orphan| {
                listing.classes.get(&orphan.provider_id).is_some_and(|it| it.class.id() == class.id())
            };
            if let Err(error) = note_orphans(context, class.name(), orphans.iter().any(is_its)).await {
                errors.push(format!("cannot note on class {} whether it has orphans: {error}", class.name()));
            }
        }

        for orphan in &orphans {
            let Some(request) = listing.classes.get(&orphan.provider_id) else { continue };
            if orphan.verdict == Verdict::Delete
                && let Err(error) = delete(context, request, orphan).await
            {
                errors.push(format!("cannot delete VM {}: {}", orphan.provider_id, cloud::trouble(&error).message));
            } else if !earlier.iter().any(|old| old.provider_id == orphan.provider_id && old.verdict == orphan.verdict)
                || orphan.verdict == Verdict::Delete
            {
                tell(context, &request.class, orphan.notice());
            }
        }
        for (node, marked) in unmanaged {
            match context.nodes.update(&node, &marked).await {
                Ok(_) => info!(node = node.name(), "marked as not managed, because no Machine has it"),
                Err(error) => errors.push(format!("cannot mark Node {}: {error}", node.name())),
            }
        }
    }
}

async fn note_orphans(context: &Context, class: &str, has_orphans: bool) -> crate::cluster::Result<()> {
    let Some(class) = context.classes.get(class).filter(|class| are_reported(class) != has_orphans) else {
        return Ok(());
    };
    let mut noted = MachineClass::clone(&class);
    noted.set_annotation(HAS_ORPHANS, has_orphans.then_some("true"));
    context.classes.update(&class, &noted).await.map(drop)
}

fn tell(context: &Context, class: &MachineClass, notice: Notice) {
    warn!(class = class.name(), "{}", notice.message);
    context.events.tell(context, class, notice);
}

/// One class that fails does not stop the others.
async fn list(context: &Context, errors: &mut Vec<String>) -> Listing {
    let views = context.classes.all().into_iter().map(|class| context.class_state.view(context, class.name()));
    let mut usable: Vec<_> =
        views.filter(|view| !matches!(view.usability, Usability::None(_))).filter_map(|view| view.class).collect();
    // A class that is being deleted is not kept for an orphan that another lists too.
    usable.sort_by_key(|class| class.is_deleting());
    let list_one = async |index: usize| {
        let class = &usable[index];
        let failed = |cause: String| format!("cannot list the VMs of class {}: {cause}", class.name());
        let secret = context.class_state.secret(context, class).await.map_err(|error| failed(error.to_string()))?;
        let request = Arc::new(ClassRequest::new(Arc::clone(class), secret));
        match context.cloud.list(&request).await {
            Ok(vms) => Ok((request, vms)),
            Err(error) if *error.code() == ErrorCode::Unimplemented => Ok((request, BTreeMap::new())),
            Err(error) => Err(failed(cloud::trouble(&error).message)),
        }
    };
    let mut listing = Listing::default();
    let mut lists = stream::iter(0..usable.len()).map(list_one).buffered(4);
    while let Some(listed) = lists.next().await {
        let Ok((request, vms)) = listed.map_err(|error| errors.push(error)) else { continue };
        listing.complete.push(Arc::clone(&request.class));
        // A delete without an ID would go by name, and might take a Machine's VM.
        for (id, name) in vms.into_iter().filter(|(id, _)| !id.is_empty()) {
            listing.classes.entry(id.clone()).or_insert_with(|| Arc::clone(&request));
            listing.names.entry(id).or_insert(name);
        }
    }
    listing
}

async fn delete(context: &Context, class: &ClassRequest, orphan: &Orphan) -> mcm_provider::Result<()> {
    let metadata = ObjectMeta {
        name: Some(orphan.machine.clone()),
        namespace: Some(context.config.namespace.clone()),
        ..ObjectMeta::default()
    };
    let spec = MachineSpec { provider_id: orphan.provider_id.clone(), ..MachineSpec::default() };
    let request = MachineRequest::new(
        Machine { metadata, spec, ..Machine::default() },
        Arc::clone(&class.class),
        class.secret.clone(),
    );
    context.cloud.call(Call::Delete, &request, &class.secret).await.0?;
    context.seams.metrics.orphan_deleted();
    Ok(())
}
