//! Provider calls about a Machine. They run in the background, so a slow cloud holds no worker.

use std::sync::Arc;

use mcm_api::{Machine, Metadata};
use mcm_core::{
    lifecycle::{Call, Finding, RetryKey, Trouble, TroubleKind},
    time::between,
    token::fill_user_data,
};
use mcm_provider::{ErrorCode, MachineRequest, Secret};
use tracing::info;

use super::{Basis, token};
use crate::{cloud, context::Context, metrics::Milestone, retry::Policy};

pub(super) fn start(context: &Arc<Context>, call: Call, mut basis: Basis) {
    let began = context.now();
    let note = context.machine_state.remember(&basis.machine, |memory| {
        memory.begin(call, began);
        memory.last_known_state.clone()
    });
    if let Some(note) = note.flatten() {
        Arc::make_mut(&mut basis.machine).status.last_known_state = note;
    }
    let owner = Arc::clone(context);
    context.spawn(async move {
        let (context, machine) = (&*owner, &*basis.machine);
        let state = &context.machine_state;
        match perform(context, call, &basis).await {
            Ok(finding) => {
                let is_first_delete =
                    state.remember(machine, |memory| memory.learn(call, finding, context.now())) == Some(true);
                let reach = |milestone, since, until| {
                    context.seams.metrics.milestone(
                        milestone,
                        machine,
                        basis.class.class.as_deref(),
                        between(since, until),
                    );
                };
                match (call, machine.deleted_at()) {
                    (Call::Create, _) => reach(Milestone::Create, began, context.now()),
                    (Call::Initialize, _) => reach(Milestone::Initialize, began, context.now()),
                    (Call::Delete, Some(deleted_at)) if is_first_delete => reach(Milestone::Drain, deleted_at, began),
                    _ => {}
                }
                if is_first_delete {
                    info!(
                        machine = machine.name(),
                        provider_id = machine.provider_id(),
                        "the provider accepted the VM's deletion"
                    );
                }
            }
            Err(trouble) => {
                let policy = match trouble.kind {
                    TroubleKind::Provider(ErrorCode::ResourceExhausted) if call == Call::Create => {
                        Policy::exhausted(context.config.longest_exhausted_retry)
                    }
                    _ => Policy::PROVIDER,
                };
                state.fail(context, machine, RetryKey::Provider(call), trouble, |failures| {
                    policy.delay(failures, &context.seams.dice)
                });
            }
        }
        state.queue.resume(machine.name());
    });
}

async fn perform(context: &Context, call: Call, basis: &Basis) -> Result<Finding, Trouble> {
    let machine = &basis.machine;
    let missing = || Trouble { message: "its class is gone".into(), kind: TroubleKind::Passing };
    let class = basis.class.class.clone().ok_or_else(missing)?;
    let mut secret = context.class_state.secret(context, &class).await.map_err(|error| error.trouble())?;
    let mut hidden = secret.clone();
    if call == Call::Create {
        let token = match context.config.settings.has_target {
            true => Some(token::ensure(context, machine, basis.token_expiry).await?),
            false => None,
        };
        fill(&mut secret, &mut hidden, machine, token.as_deref());
    }
    let (finding, note) =
        context.cloud.call(call, &MachineRequest::new(Arc::clone(machine), class, secret), &hidden).await;
    if note.is_some() {
        context.machine_state.remember(machine, |memory| memory.last_known_state = note);
    }
    finding.map_err(|error| cloud::trouble(&error))
}

fn fill(secret: &mut Secret, hidden: &mut Secret, machine: &Machine, token: Option<&str>) {
    let script = fill_user_data(secret.get(Secret::USER_DATA).unwrap_or_default(), machine.name(), token);
    hidden.insert("filled userData", script.clone());
    hidden.insert("bootstrap token", token.and_then(|token| token.split('.').nth(1)).unwrap_or("").as_bytes());
    secret.insert(Secret::USER_DATA, script);
}
