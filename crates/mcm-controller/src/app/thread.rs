//! The runtime: one thread, which under load takes its work in batches.

use std::{io, time::Duration};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::runtime::Rate;

/// So many wake-ups in a row are prompt. That is enough for the whole lives of several Machines.
const PROMPT_WAKE_UPS: u32 = 500;
/// After those, the thread wakes once in this time, until the load eases.
const BATCH: Duration = Duration::from_millis(20);

/// One thread is enough for thousands of Machines, and keeps the process small.
///
/// Waking for each reply and event costs more than handling it: the CPU's caches are cold by then, and a Machine is
/// decided anew for each of its pods. So, like a network card under load, the thread lets them gather for a moment.
pub(super) fn build() -> io::Result<Runtime> {
    let wake_ups = Mutex::new(Rate::new(BATCH, PROMPT_WAKE_UPS));
    // The hook runs only when no task has anything left to do.
    Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || std::thread::sleep(wake_ups.lock().reserve()))
        .build()
}
