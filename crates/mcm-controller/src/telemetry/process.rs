//! The usual figures about the process, from Linux's `/proc`.

use std::{
    fmt, fs,
    sync::atomic::{AtomicU32, Ordering},
};

use super::collector::{Labels, Output, labels};

/// The unit of CPU time in `/proc`, on every architecture that Kubernetes runs on.
const TICKS_PER_SECOND: f64 = 100.0;

static FAILED_READS: AtomicU32 = AtomicU32::new(0);

/// The first number after `key` in the file.
fn figure(file: &str, key: &str) -> Option<f64> {
    fs::read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// A field of `/proc/self/stat` that counts ticks, by its number in proc(5), in seconds.
fn seconds(field: usize) -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse::<f64>().ok()? / TICKS_PER_SECOND)
}

pub(super) fn write(out: &mut Output) -> fmt::Result {
    let row = |value: Option<f64>| {
        FAILED_READS.fetch_add(value.is_none().into(), Ordering::Relaxed);
        value.map(|value| (Labels::new(), value))
    };
    let bytes = |key| figure("/proc/self/status", key).map(|kib| kib * 1024.0);
    let sum = |one: Option<f64>, other: Option<f64>| Some(one? + other?);
    out.counters("process_cpu_seconds", "CPU time used.", row(sum(seconds(14), seconds(15))))?;
    out.gauges("process_resident_memory_bytes", "Resident memory.", row(bytes("VmRSS:")))?;
    out.gauges("process_virtual_memory_bytes", "Virtual memory.", row(bytes("VmSize:")))?;
    out.gauges(
        "process_start_time_seconds",
        "Start, in Unix time.",
        row(sum(figure("/proc/stat", "btime"), seconds(22))),
    )?;
    out.gauges(
        "process_open_fds",
        "Open files.",
        row(fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64)),
    )?;
    out.gauges("process_max_fds", "The limit on open files.", row(figure("/proc/self/limits", "Max open files")))?;
    let source = labels([("kind", "Process"), ("binary", "machine-controller-manager")]);
    out.counters(
        "mcm_misc_scrape_failure",
        "Figures that a scrape could not read.",
        [(source, FAILED_READS.load(Ordering::Relaxed).into())],
    )
}
