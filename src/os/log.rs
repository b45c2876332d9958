//! The log of `RAWBUF_LOG`.
//!
//! `tracing-subscriber`'s own writer needs a thread-local buffer and the lock of `stderr`, and panics
//! if a write fails. This one also works while the process exits, after a fork and on a full disk.

use std::fmt::{Debug, Write};
use std::time::SystemTime;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};
use tracing_subscriber::filter::Targets;

use crate::error::{Result, error};

/// Starts the log, unless there is one: ours, or that of a Rust program which links the crate.
pub fn start(filter: &str) -> Result {
    let directives: Vec<String> =
        filter.split(',').map(|directive| directive.split_whitespace().collect()).collect();
    // Any other word would pass for the name of a target, and log nothing.
    let is_known = |directive: &String| {
        directive.contains('=')
            || directive.starts_with("rawbuf")
            || directive.parse::<LevelFilter>().is_ok()
    };
    let targets = directives.join(",").parse().ok().filter(|_| directives.iter().all(is_known));
    let targets = targets.ok_or_else(|| {
        error!(
            InvalidArgument,
            "RAWBUF_LOG is {filter:?}; valid values are off, error, warn, info, debug and trace, or a list such as warn,rawbuf=debug"
        )
    })?;
    let _ = tracing::subscriber::set_global_default(Log(targets));
    Ok(())
}

struct Log(Targets);

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.would_enable(metadata.target(), metadata.level())
    }

    fn event(&self, event: &Event<'_>) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let (level, target) = (event.metadata().level(), event.metadata().target());
        let mut line = format!("{now:.6} {level} {target}:");
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        line.push('\n');
        // SAFETY: the call reads only the line. If it fails, the line is lost.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }

    // The log shows events, not spans.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
