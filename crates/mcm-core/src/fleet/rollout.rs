//! The next sizes of a RollingUpdate or a Recreate.

use super::{
    bounds::Bounds,
    census::{Census, Count},
    scaling::Sizes,
};

/// The size that the current set may have now. Terminating Machines use up surge.
pub(super) fn grown(census: &Census, bounds: Bounds) -> usize {
    let wanted = census.current().map_or(0, |current| current.wanted);
    if !census.is_rolling() {
        return bounds.replicas;
    }
    let terminating = census.current().map_or(0, |current| current.total() - current.live.len());
    let taken = census.old().map(Count::footprint).sum::<usize>() + terminating;
    wanted.max(bounds.most.saturating_sub(taken)).min(bounds.replicas)
}

pub(super) fn rolling<'c, 'a>(census: &'c Census<'a>, current: &'c Count<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let size = grown(census, bounds);
    if size != current.wanted {
        return vec![(current, size)];
    }
    let mut sizes: Sizes = census.old().map(|old| (old, old.wanted)).collect();

    // Old Machines that do not serve go first, as long as the pool would be large enough if they all recovered.
    let old_sizes: usize = census.old().map(|old| old.wanted.max(old.serving)).sum();
    let mut budget = (old_sizes + current.serving).saturating_sub(bounds.fewest);
    for (old, size) in &mut sizes {
        let cut = size.saturating_sub(old.serving).min(budget);
        (*size, budget) = (*size - cut, budget - cut);
    }
    let staying: usize = census.sets.iter().map(|count| count.wanted.min(count.serving)).sum();
    let mut spare = staying.saturating_sub(bounds.fewest).min(budget);
    for (_, size) in &mut sizes {
        let cut = spare.min(*size);
        (*size, spare) = (*size - cut, spare - cut);
    }
    sizes
}

pub(super) fn recreate<'c, 'a>(census: &'c Census<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let current = census.current().filter(|_| !census.is_rolling()).map(|current| (current, bounds.replicas));
    census.old().map(|old| (old, 0)).chain(current).collect()
}
