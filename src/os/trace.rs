//! A view of what the library does: the log of `RAWBUF_LOG`, and the timeline of `RAWBUF_TRACE`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use super::fork::PerProcess;
use super::sync::Mutex;
use super::{env, log};
use crate::error::{Result, error};

/// After each event the file ends in this, so it is whole JSON even if the process is killed.
const END: &str = "\n]\n";

static HAS_TIMELINE: AtomicBool = AtomicBool::new(false);
static TIMELINE: PerProcess<Mutex<Option<Timeline>>> = PerProcess::new();

/// Starts whichever of the two the environment asks for, unless it has started already.
pub fn start() -> Result {
    start_log()?;
    if let Some(path) = env::var("RAWBUF_TRACE") {
        let mut timeline = TIMELINE.get().lock();
        if timeline.is_none() {
            *timeline = Some(Timeline::create(&path)?);
            HAS_TIMELINE.store(true, Relaxed);
        }
    }
    Ok(())
}

/// Like [`start`], for the log alone.
pub fn start_log() -> Result {
    env::var("RAWBUF_LOG").map_or(Ok(()), |filter| log::start(&filter))
}

/// Whether anyone wants to hear of transfers. When nobody does, this is all that tracing costs.
#[inline]
pub fn is_on() -> bool {
    HAS_TIMELINE.load(Relaxed)
        || tracing::enabled!(target: "rawbuf::transfer", tracing::Level::DEBUG)
}

/// The record of one operation, from its call to its end.
pub struct Transfer {
    /// What it does, such as `copy`.
    pub operation: &'static str,
    pub bytes: usize,
    /// Where it runs.
    pub place: String,
    /// How the back end does it, such as `staged`.
    pub path: &'static str,
    pub called: Instant,
    /// When its wait for events and for a place in flight ended.
    pub started: Instant,
}

impl Transfer {
    /// The record of an operation and its bytes, which starts now.
    pub fn start(
        (operation, bytes): (&'static str, usize),
        place: String,
        called: Instant,
    ) -> Box<Self> {
        let started = Instant::now();
        Box::new(Transfer { operation, bytes, place, path: "none", called, started })
    }

    pub fn end(self, result: &Result) {
        let Transfer { operation, bytes, ref place, path, called, started } = self;
        let (queue_us, run_us) =
            (microseconds(called, started), microseconds(started, Instant::now()));
        let status = result.as_ref().map_or_else(|error| error.code().name(), |()| "OK");
        tracing::debug!(target: "rawbuf::transfer", bytes, place, path, queue_us, run_us, status, "{operation}");
        if let Some(timeline) = TIMELINE.get().lock().as_mut() {
            let arguments = format!(
                r#"{{"bytes":{bytes},"place":"{place}","path":"{path}","queue_us":{queue_us},"status":"{status}"}}"#
            );
            timeline.add(operation, started, run_us, &arguments);
        }
    }
}

/// A file in the Trace Event format, which Perfetto opens.
struct Timeline {
    file: File,
    /// Where `END` starts.
    length: u64,
    events: u64,
    epoch: Instant,
}

impl Timeline {
    fn create(pattern: &str) -> Result<Timeline> {
        static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
        let process = std::process::id();
        let is_forked = FIRST_PROCESS
            .compare_exchange(0, process, Relaxed, Relaxed)
            .is_err_and(|first| first != process);
        // A forked child must not overwrite its parent's file.
        let suffix = if is_forked && !pattern.contains("%p") { ".%p" } else { "" };
        let path = format!("{pattern}{suffix}").replace("%p", &process.to_string());
        let file = File::create(&path)
            .and_then(|file| file.write_all_at(format!("[{END}").as_bytes(), 0).map(|()| file));
        let file = file.map_err(|cause| {
            error!(InvalidArgument, "cannot write {path}, which RAWBUF_TRACE names: {cause}")
        })?;
        Ok(Timeline { file, length: 1, events: 0, epoch: Instant::now() })
    }

    /// Transfers overlap, so each is a pair of asynchronous events.
    fn add(&mut self, name: &str, started: Instant, run_us: f64, arguments: &str) {
        let (id, process, start) =
            (self.events, std::process::id(), microseconds(self.epoch, started));
        let common =
            format!(r#""name":"{name}","cat":"rawbuf","id":{id},"pid":{process},"tid":{process}"#);
        let (comma, end) = (if id == 0 { "" } else { "," }, start + run_us);
        let text = format!(
            "{comma}\n{{{common},\"ph\":\"b\",\"ts\":{start},\"args\":{arguments}}},\n{{{common},\"ph\":\"e\",\"ts\":{end}}}{END}"
        );
        // A full disk loses the event, and must not fail the transfer.
        if self.file.write_all_at(text.as_bytes(), self.length).is_ok() {
            self.length += (text.len() - END.len()) as u64;
            self.events += 1;
        } else {
            // Part of the event may have taken the place of the end.
            let _ = self.file.set_len(self.length + END.len() as u64);
            let _ = self.file.write_all_at(END.as_bytes(), self.length);
        }
    }
}

fn microseconds(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_nanos() as f64 / 1e3
}
