//! Metrics and the log. Controllers register their collectors here, and this knows none of them.

mod collector;
pub(crate) mod logging;
mod metrics;
mod process;

pub(crate) use collector::{Collect, Labels, Output, condition_rows, labels, object_info, object_labels};
pub(crate) use metrics::{Metrics, QueueMetrics};
