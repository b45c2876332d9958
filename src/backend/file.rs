//! The carrier of a file: `pread` and `pwrite` on the file threads.
//!
//! Nothing is mapped, so a file that shrinks gives an error and never SIGBUS.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::carrier::{Carrier, Flow, Span, into_parts, pieces};
use super::work::Completion;
use crate::error::{Error, Result, error};
use crate::event::runner::{self, Job};
use crate::os::files::{self, from_io};

/// Direct I/O needs offsets, sizes and addresses that are multiples of this.
const SECTOR: usize = 4096;
/// The most that direct I/O moves at once through aligned memory of its own.
const BOUNCE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(align(4096))]
struct Sector(#[expect(dead_code, reason = "it is used as bytes")] [u8; SECTOR]);

pub struct FileCarrier {
    path: PathBuf,
    identity: [u64; 2],
    file: File,
    /// The same file under `O_DIRECT`, if that was asked for.
    direct: Option<File>,
}

impl FileCarrier {
    /// Takes over `file`, which is open at `path` for the flows up to `most`.
    pub fn new(path: &Path, file: File, most: Flow, is_direct: bool) -> Result<FileCarrier> {
        let identify = |file: &File| file.metadata().map(|it| [it.dev(), it.ino()]);
        let identity = identify(&file).map_err(from_io)?;
        let open_direct = || {
            let mut options = OpenOptions::new();
            let opened =
                files::open(path, options.read(true).write(most == Flow::Write), libc::O_DIRECT);
            let direct = opened.map_err(|cause| cause.context("cannot use direct I/O"))?;
            let is_same = identify(&direct).map_err(from_io)? == identity;
            if is_same {
                Ok(direct)
            } else {
                Err(error!(Aborted, "it was replaced as it was opened"))
            }
        };
        let direct = is_direct.then(open_direct).transpose()?;
        Ok(FileCarrier { path: path.to_owned(), identity, file, direct })
    }

    /// # Safety
    /// The span's host memory is valid for its access.
    unsafe fn carry(&self, flow: Flow, span: Span, bounce: &mut Vec<Sector>) -> io::Result<()> {
        let Span { offset, host, len } = span;
        let is_whole_sectors = (offset | len).is_multiple_of(SECTOR);
        // A direct write of part of a sector would race with that of its neighbour.
        let direct = self.direct.as_ref().filter(|_| flow == Flow::Read || is_whole_sectors);
        // SAFETY: as the caller promised.
        unsafe {
            match direct {
                Some(file) if !(is_whole_sectors && host.is_multiple_of(SECTOR)) => {
                    pieces(span, BOUNCE_BYTES).try_for_each(|it| bounced(file, flow, it, bounce))
                }
                _ => transfer(direct.unwrap_or(&self.file), flow, span),
            }
        }
    }

    fn explain(&self, flow: Flow, Span { offset, len, .. }: Span, cause: io::Error) -> Error {
        let verb = if flow == Flow::Read { "read" } else { "write" };
        let cause = match self.file.metadata() {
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

    unsafe fn submit(self: Arc<Self>, flow: Flow, spans: Vec<Span>, _: bool, done: Completion) {
        let done = done.taking_path(if self.direct.is_some() { "direct" } else { "cached" });
        let parts = match into_parts(spans) {
            Ok(parts) => parts,
            Err(error) => return done.finish(Err(error)),
        };
        run(parts.len(), done, move |part| {
            let mut bounce = Vec::new();
            parts[part].iter().try_for_each(|&span| {
                // SAFETY: as the caller promised.
                let carried = unsafe { self.carry(flow, span, &mut bounce) };
                carried.map_err(|cause| self.explain(flow, span, cause))
            })
        });
    }

    fn sync(self: Arc<Self>, done: Completion) {
        run(1, done, move |_| {
            self.file.sync_all().map_err(|cause| from_io(cause).context(self.path.display()))
        });
    }
}

/// Runs parts on the file threads, up to the first that fails.
fn run(count: usize, done: Completion, part: impl Fn(usize) -> Result + Send + Sync + 'static) {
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
