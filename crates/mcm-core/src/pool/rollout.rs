//! The next sizes of a RollingUpdate or a Recreate.

use super::{scaling::Sizes, snapshot::Snapshot};
use crate::model::{bounds::Bounds, membership::SetState};

/// The size that the current set may have now. Terminating Machines use up surge.
pub(super) fn grown(pool: &Snapshot, bounds: Bounds) -> usize {
    let wanted = pool.current().map_or(0, |current| current.wanted);
    if !pool.is_rolling() {
        return bounds.replicas;
    }
    let terminating = pool.current().map_or(0, |current| current.total() - current.live.len());
    let taken = pool.old().map(SetState::footprint).sum::<usize>() + terminating;
    wanted.max(bounds.most.saturating_sub(taken)).min(bounds.replicas)
}

pub(super) fn rolling<'c, 'a>(pool: &'c Snapshot<'a>, current: &'c SetState<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let size = grown(pool, bounds);
    if size != current.wanted {
        return vec![(current, size)];
    }
    let mut sizes: Sizes = pool.old().map(|old| (old, old.wanted)).collect();

    // Old Machines that do not serve go first, as long as the pool would be large enough if they all recovered.
    let old_sizes: usize = pool.old().map(|old| old.wanted.max(old.serving)).sum();
    let mut budget = (old_sizes + current.serving).saturating_sub(bounds.fewest);
    for (old, size) in &mut sizes {
        let cut = size.saturating_sub(old.serving).min(budget);
        (*size, budget) = (*size - cut, budget - cut);
    }
    let staying: usize = pool.sets.iter().map(|member| member.wanted.min(member.serving)).sum();
    let mut spare = staying.saturating_sub(bounds.fewest).min(budget);
    for (_, size) in &mut sizes {
        let cut = spare.min(*size);
        (*size, spare) = (*size - cut, spare - cut);
    }
    sizes
}

pub(super) fn recreate<'c, 'a>(pool: &'c Snapshot<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let current = pool.current().filter(|_| !pool.is_rolling()).map(|current| (current, bounds.replicas));
    pool.old().map(|old| (old, 0)).chain(current).collect()
}
