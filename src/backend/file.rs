//! The carrier of a file: `pread` and `pwrite` on the file threads.
//!
//! Nothing is mapped, so a file that shrinks gives an error and never SIGBUS.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::carrier::{Carrier, Flow, Span, into_parts, pieces};
use super::work::{Completion, or_finish};
use crate::error::{Error, Result, error};
use crate::event::Event;
use crate::event::runner::{self, Job};
use crate::os::files::{self, SECTOR, from_io};
use crate::os::read_only::ReadOnlyFile;

/// The most that direct I/O moves at once through aligned memory of its own.
const BOUNCE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(align(4096))]
struct Sector(#[expect(dead_code, reason = "it is used as bytes")] [u8; SECTOR]);

pub struct FileCarrier {
    path: PathBuf,
    identity: [u64; 2],
    is_direct: bool,
    source: Source,
    /// The first write or sync that the disk failed. Every later sync fails with it.
    lost: OnceLock<Error>,
}

enum Source {
    ReadOnly(Arc<ReadOnlyFile>),
    /// The second is the same file under `O_DIRECT`, or else the first.
    Writable([Arc<File>; 2]),
}

impl FileCarrier {
    pub fn read_only(path: &Path, file: Arc<ReadOnlyFile>, is_direct: bool) -> FileCarrier {
        let (identity, source) = (file.version().identity, Source::ReadOnly(file));
        FileCarrier { path: path.into(), identity, is_direct, source, lost: OnceLock::new() }
    }

    /// Takes over `file`, which is open at `path` for reading and writing.
    pub fn writable(path: &Path, file: File, is_direct: bool) -> Result<FileCarrier> {
        let (identity, file) = (files::identity(&file)?, Arc::new(file));
        let direct = is_direct.then(|| files::open_direct(path, &file, true)).transpose()?;
        let source = Source::Writable([file.clone(), direct.map_or(file, Arc::new)]);
        Ok(FileCarrier { path: path.into(), identity, is_direct, source, lost: OnceLock::new() })
    }

    /// One descriptor for writes of parts of sectors, and one for all else.
    fn descriptors(&self) -> Result<[Arc<File>; 2]> {
        match &self.source {
            Source::ReadOnly(file) => file.descriptor().map(|it| [it.clone(), it]),
            Source::Writable(both) => Ok(both.clone()),
        }
        .map_err(|cause| cause.context(self.path.display()))
    }

    /// # Safety
    /// The spans' host memory is valid for its access.
    unsafe fn carry(&self, flow: Flow, spans: &[Span]) -> Result {
        let ([cached, file], mut bounce) = (self.descriptors()?, Vec::new());
        spans.iter().try_for_each(|&span| {
            let is_whole_sectors = (span.offset | span.len).is_multiple_of(SECTOR);
            // SAFETY: as the caller promised.
            let carried = unsafe {
                if flow == Flow::Write && !is_whole_sectors {
                    // A direct write of part of a sector would race with that of its neighbour.
                    transfer(&cached, flow, span)
                } else if self.is_direct && !(is_whole_sectors && span.host.is_multiple_of(SECTOR))
                {
                    let bounced = |piece| bounced(&file, flow, piece, &mut bounce);
                    pieces(span, BOUNCE_BYTES).try_for_each(bounced)
                } else {
                    transfer(&file, flow, span)
                }
            };
            carried.map_err(|cause| self.explain(&file, flow, span, cause))
        })
    }

    fn note_loss(&self, flow: Flow, error: &Error) {
        if flow == Flow::Write {
            self.lost.get_or_init(|| error.clone());
        }
    }

    fn explain(&self, file: &File, flow: Flow, span: Span, cause: io::Error) -> Error {
        let Span { offset, len, .. } = span;
        let verb = if flow == Flow::Read { "read" } else { "write" };
        let cause = match file.metadata() {
            Ok(now) if cause.kind() == ErrorKind::UnexpectedEof => {
                error!(DataLoss, "the file now has only {} bytes", now.len())
            }
            _ => from_io(cause),
        };
        cause
            .context(format_args!("{}: cannot {verb} {len} bytes at {offset}", self.path.display()))
    }
}

impl Carrier for FileCarrier {
    fn kind(&self) -> &'static str {
        "a file"
    }

    fn identity(&self) -> [u64; 2] {
        self.identity
    }

    fn check_unchanged(self: Arc<Self>) -> Event {
        let Source::ReadOnly(file) = &self.source else { return Event::ready() };
        match file.check_unchanged() {
            Ok(()) => Event::ready(),
            Err(cause) => Event::failed(cause.context(self.path.display())),
        }
    }

    unsafe fn submit(self: Arc<Self>, flow: Flow, spans: Vec<Span>, _: bool, done: Completion) {
        let done = done.taking_path(if self.is_direct { "direct" } else { "cached" });
        // Read-ahead needs the file's own order.
        let parts = or_finish!(done, into_parts(spans, |span| span.offset));
        on_file_threads(parts.len(), done, move |part| {
            // SAFETY: as the caller promised.
            let carried = unsafe { self.carry(flow, &parts[part]) };
            carried.inspect_err(|error| self.note_loss(flow, error))
        });
    }

    fn sync(self: Arc<Self>, done: Completion) {
        on_file_threads(1, done, move |_| {
            let [file, _] = self.descriptors()?;
            if let Err(cause) = file.sync_all() {
                self.note_loss(Flow::Write, &from_io(cause).context(self.path.display()));
            }
            self.lost.get().cloned().map_or(Ok(()), Err)
        });
    }
}

/// Runs parts on the file threads, up to the first that fails.
pub fn on_file_threads(
    count: usize,
    done: Completion,
    part: impl Fn(usize) -> Result + Send + Sync + 'static,
) {
    let failure = Arc::new(OnceLock::new());
    let found = failure.clone();
    let run_part = move |index| {
        if let Some(Err(error)) = failure.get().is_none().then(|| part(index)) {
            let _ = failure.set(error);
        }
    };
    let finish = move |result| done.finish(found.get().cloned().map_or(result, Err));
    runner::start_file_work(&Job::new(count, run_part, finish));
}

/// # Safety
/// The span is not empty, and its host memory is valid for its access.
unsafe fn transfer(file: &File, flow: Flow, Span { offset, host, len }: Span) -> io::Result<()> {
    let bytes = std::ptr::slice_from_raw_parts_mut(host as *mut u8, len);
    // SAFETY: as the caller promised. Only the kernel touches the bytes.
    unsafe {
        match flow {
            Flow::Read => file.read_exact_at(&mut *bytes, offset as u64),
            Flow::Write => file.write_all_at(&*bytes, offset as u64),
        }
    }
}

/// Direct I/O through `bounce`. A write is of whole sectors.
///
/// # Safety
/// As for [`transfer`].
unsafe fn bounced(file: &File, flow: Flow, span: Span, bounce: &mut Vec<Sector>) -> io::Result<()> {
    let Span { offset, host, len } = span;
    let skipped = offset % SECTOR;
    let sectors = (skipped + len).div_ceil(SECTOR);
    bounce.try_reserve_exact(sectors)?;
    let start = bounce.as_mut_ptr().cast::<u8>();
    // SAFETY: `bounce` has room for those sectors, and only bytes that were filled are copied.
    unsafe {
        if flow == Flow::Write {
            start.copy_from(host as *const u8, len);
            return transfer(file, flow, Span { host: start as usize, ..span });
        }
        // The file may end within the last sector, so that one is not asked for exactly.
        let mut filled = 0;
        while filled < skipped + len {
            let rest = std::slice::from_raw_parts_mut(start.add(filled), sectors * SECTOR - filled);
            let count = file.read_at(rest, (offset - skipped + filled) as u64)?;
            filled += count;
            if filled < skipped + len && (count == 0 || !count.is_multiple_of(SECTOR)) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        start.add(skipped).copy_to(host as *mut u8, len);
    }
    Ok(())
}
