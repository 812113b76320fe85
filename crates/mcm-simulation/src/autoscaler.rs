//! The standard cluster autoscaler, as a caller of the real node groups. It asks for far more than the real one would.

use std::sync::Arc;

use mcm_controller::node_groups::NodeGroups;
use mcm_core::node_group::{NodeId, Request};
use tokio::time::sleep;

use crate::{
    act::POOLS,
    cluster::{Kind, text},
    time::secs,
    world::Shared,
};

/// What the autoscaler asks of the first pool.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Increase(i32),
    Decrease(i32),
    /// The Node at this place in the list, counted round.
    DeleteNode(usize),
    /// Each instance that is listed without a Node.
    DeleteUnregistered,
}

/// Makes the calls that acts have queued, one at a time. A deletion is asked for three times, from the same stale list.
pub(crate) async fn run(world: &Shared, groups: Arc<NodeGroups>) {
    loop {
        sleep(secs(1)).await;
        let Some(call) = world.lock().autoscaler_calls.pop_front() else { continue };
        let request = request(world, &groups, call);
        let pauses: &[u64] = if matches!(request, Request::Delete(_)) { &[0, 3, 20] } else { &[0] };
        for pause in pauses {
            sleep(secs(*pause)).await;
            let answer = groups.resize(POOLS[0], &request).await;
            world.lock().note("autoscaler", format_args!("{request:?}: {answer:?}"));
        }
    }
}

fn request(world: &Shared, groups: &NodeGroups, call: Call) -> Request {
    match call {
        Call::Increase(delta) => Request::Increase(delta),
        Call::Decrease(delta) => Request::Decrease(delta),
        Call::DeleteNode(place) => {
            let node = world.lock().cluster.list(Kind::Node).into_iter().cycle().nth(place);
            Request::Delete(Vec::from_iter(
                node.map(|it| NodeId::new(it.name().into(), text(&it["spec"]["providerID"]).into())),
            ))
        }
        Call::DeleteUnregistered => {
            let instances = groups.instances(POOLS[0]).into_iter().flatten();
            let all = instances.map(|instance| NodeId::new(instance.id.clone(), instance.id));
            Request::Delete(all.filter(|id| id.listed_by().is_some()).collect())
        }
    }
}
