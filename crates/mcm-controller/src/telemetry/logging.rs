//! The log: one line per event on standard error, as Kubernetes' components write it or as JSON.

use std::fmt::{self, Write};

use jiff::Timestamp;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start(format: LogFormat, verbosity: u8) {
    let own = if verbosity >= 4 { Level::DEBUG } else { Level::INFO };
    // Libraries may log whole requests at their lower levels, and kube repeats each error that it returns.
    let levels =
        Targets::new().with_default(Level::INFO).with_target("mcm_", own).with_target("kube_client", LevelFilter::OFF);
    let levels = levels.with_targets(["aws_", "hyper", "rustls", "tower"].map(|library| (library, Level::WARN)));
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.event_format(Klog).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // An extension may have set up a log of its own, which then stays.
    let _ = tracing_subscriber::registry().with(lines).with(levels).try_init();
}

/// `I1225 10:00:00.000000 1 file.rs:12] "message" key="value"`, which Gardener's log pipeline expects.
struct Klog;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Klog {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut line: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let text = format!("{value:?}");
            // Writing to a String cannot fail.
            let _ = match field.name() {
                "message" => write!(message, "{text:?}"),
                name if text.starts_with('"') && text.ends_with('"') && !text.contains('\n') => {
                    write!(fields, " {name}={text}")
                }
                name => write!(fields, " {name}={text:?}"),
            };
        });
        if let Some(span) = context.lookup_current() {
            fields.extend(span.extensions().get::<FormattedFields<N>>().map(|fields| format!(" {fields}")));
        }
        let source = event.metadata();
        let severity = match *source.level() {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        let (time, process) = (Timestamp::now().strftime("%m%d %H:%M:%S%.6f"), std::process::id());
        let file = source.file().and_then(|path| path.rsplit('/').next()).unwrap_or("-");
        writeln!(line, "{severity}{time} {process:7} {file}:{}] {message}{fields}", source.line().unwrap_or(0))
    }
}
