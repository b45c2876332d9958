//! A medium: bytes that have no address in this process, and that a copy can have as an end.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, OpenOptions};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Keeper;
use crate::backend::{Carrier, FileCarrier, Flow};
use crate::error::{Code, Result, ensure, error};
use crate::event::Event;
use crate::os::files::{self, from_io};
use crate::os::fork::Origin;
use crate::os::read_only::ReadOnlyFile;

/// A file or a peer's memory, as an end of copies. Clones are the same medium, and work in flight keeps it open.
#[derive(Clone)]
pub struct Medium(Arc<Inner>);

struct Inner {
    carrier: Arc<dyn Carrier>,
    name: String,
    len: AtomicUsize,
    writes: Writes,
    origin: Origin,
    keeper: Option<Arc<dyn Keeper>>,
}

/// Where a medium may be written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writes {
    Nowhere,
    Within,
    /// Past its end too, which makes it longer.
    Anywhere,
}

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileMode {
    /// `r`: it exists, and is only read. Once it has changed, reading it is `DATA_LOSS`.
    #[default]
    Read,
    /// `r+`: it exists, and is read and written.
    Update,
    /// `w`: it is created or emptied.
    Create,
    /// `x`: it is created, and must not exist.
    CreateNew,
}

/// The arguments of [`Medium::open_file`]. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// Whether the file exists, and may be written.
    pub mode: FileMode,
    /// The file gets at least this size, with room on the disk. Without it, one that is created
    /// grows as it is written.
    pub size: Option<usize>,
    /// Whether to go round the page cache, with `O_DIRECT`.
    pub direct: bool,
}

impl FileMode {
    /// The mode that `fopen` knows by this name. Every file can be read, and is binary.
    pub(crate) fn from_name(name: &str) -> Result<FileMode> {
        match name.replace(['b', '\u{feff}'], "").trim() {
            "r" => Ok(FileMode::Read),
            "r+" => Ok(FileMode::Update),
            "w" | "w+" => Ok(FileMode::Create),
            "x" | "x+" => Ok(FileMode::CreateNew),
            _ => {
                Err(error!(InvalidArgument, "unknown mode {name:?}; valid values are r, r+, w, x"))
            }
        }
    }
}

impl Medium {
    /// Opens a regular file. Its errors, now and later, start with the path.
    pub fn open_file(path: &Path, options: FileOptions) -> Result<Medium> {
        Self::open(path, options).map_err(|cause| cause.context(path.display()))
    }

    /// Opens one of the `count` files of a model, which keeps a descriptor only while there are enough.
    pub(crate) fn open_shard(path: &Path, direct: bool, count: usize) -> Result<Medium> {
        Self::read_only(path, direct, Some(count)).map_err(|cause| cause.context(path.display()))
    }

    fn read_only(path: &Path, direct: bool, shard_of: Option<usize>) -> Result<Medium> {
        let file = ReadOnlyFile::open(path, direct, shard_of)?;
        let len = file.version().len as usize;
        let carrier = Arc::new(FileCarrier::read_only(path, file, direct));
        Ok(Medium::new(carrier, path.display().to_string(), len, Writes::Nowhere))
    }

    fn open(path: &Path, FileOptions { mode, size, direct }: FileOptions) -> Result<Medium> {
        if mode == FileMode::Read {
            ensure!(size.is_none(), InvalidArgument, "mode r takes no size");
            return Self::read_only(path, direct, None);
        }
        let (empties, existed) = (mode == FileMode::Create, path.symlink_metadata().is_ok());
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(mode == FileMode::CreateNew);
        let file = files::open(path, options.create(empties).truncate(false), 0)?;
        let finish = || {
            // What can be refused comes before anything is lost.
            let carrier = FileCarrier::writable(path, file.try_clone().map_err(from_io)?, direct)?;
            let reserve =
                || size.filter(|&it| it > 0).map_or(Ok(()), |it| files::reserve(&file, it));
            let old_len = file.metadata().map_err(from_io)?.len();
            reserve().inspect_err(|_| drop(file.set_len(old_len)))?;
            if empties && old_len > 0 {
                file.set_len(0).map_err(from_io).and_then(|()| reserve())?;
            }
            let len = file.metadata().map_err(from_io)?.len() as usize;
            let writes = match mode {
                FileMode::Create | FileMode::CreateNew if size.is_none() => Writes::Anywhere,
                _ => Writes::Within,
            };
            Ok(Medium::new(Arc::new(carrier), path.display().to_string(), len, writes))
        };
        finish().inspect_err(|_| drop((!existed).then(|| fs::remove_file(path))))
    }

    pub(crate) fn new(carrier: Arc<dyn Carrier>, name: String, len: usize, writes: Writes) -> Self {
        let (len, origin) = (AtomicUsize::new(len), Origin::current());
        Medium(Arc::new(Inner { carrier, name, len, writes, origin, keeper: None }))
    }

    /// The same bytes, reached through another carrier.
    pub(crate) fn through(&self, carrier: Arc<dyn Carrier>) -> Medium {
        let Inner { name, writes, origin, keeper, .. } = &*self.0;
        let (name, len, keeper) = (name.clone(), self.len().into(), keeper.clone());
        Medium(Arc::new(Inner { carrier, name, len, writes: *writes, origin: *origin, keeper }))
    }

    /// Its first `len` bytes, with a keeper.
    pub(crate) fn kept_by(&self, keeper: Arc<dyn Keeper>, len: usize) -> Medium {
        let Inner { carrier, name, writes, origin, .. } = &*self.0;
        let (carrier, name, len, keeper) =
            (carrier.clone(), name.clone(), len.into(), Some(keeper));
        Medium(Arc::new(Inner { carrier, name, len, writes: *writes, origin: *origin, keeper }))
    }

    pub(super) fn keeper(&self) -> Option<&Arc<dyn Keeper>> {
        self.0.keeper.as_ref()
    }

    /// The size in bytes. That of a file that grows includes the writes that are still to come.
    pub fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the medium may be written.
    pub fn is_mutable(&self) -> bool {
        self.0.writes != Writes::Nowhere
    }

    pub(crate) fn carrier(&self) -> &Arc<dyn Carrier> {
        &self.0.carrier
    }

    pub(crate) fn check_range(&self, flow: Flow, offset: usize, size: usize) -> Result {
        ensure!(
            !self.0.origin.is_inherited(),
            FailedPrecondition,
            "{self} was inherited through fork: open it again"
        );
        let is_write = flow == Flow::Write;
        ensure!(!is_write || self.is_mutable(), InvalidArgument, "{self} is read-only");
        let grows = is_write && self.0.writes == Writes::Anywhere;
        let limit = if grows { i64::MAX as usize } else { self.len() };
        ensure!(
            offset <= limit && size <= limit - offset,
            InvalidArgument,
            "invalid offset {} or size {} for the {} bytes of {self}",
            offset as i64,
            size as i64,
            self.len()
        );
        Ok(())
    }

    /// Takes note of a write that has passed [`check_range`](Self::check_range), and ends here.
    pub(crate) fn extend_to(&self, end: usize) {
        self.0.len.fetch_max(end, Relaxed);
    }
}

/// The distinct media that one copy reads. Beside each is the one that it stands for, whose address
/// is its key.
#[derive(Default)]
pub(crate) struct Sources(HashMap<usize, [Medium; 2]>);

impl Sources {
    pub fn insert(&mut self, medium: &Medium) -> Result {
        self.0.try_reserve(1)?;
        self.0.insert(Arc::as_ptr(&medium.0) as usize, [medium.clone(), medium.clone()]);
        Ok(())
    }

    /// What a copy of arrays reads in place of `medium`, and whether that is new here.
    pub fn own(&mut self, medium: &Medium) -> Result<(Medium, bool)> {
        self.0.try_reserve(1)?;
        let before = self.0.len();
        let [own, _] = self.0.entry(Arc::as_ptr(&medium.0) as usize).or_insert_with(|| {
            let own = medium.carrier().for_one_copy().map(|it| medium.through(it));
            [own.unwrap_or_else(|| medium.clone()), medium.clone()]
        });
        Ok((own.clone(), self.0.len() > before))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Medium> {
        self.0.values().map(|[own, _]| own)
    }

    pub fn check_unchanged(&self) -> Event {
        let check = |medium: &Medium| medium.carrier().clone().check_unchanged();
        Event::join(&Vec::from_iter(self.iter().map(check)))
    }

    /// An event that follows `read`, and fails if what was read may be other bytes.
    pub fn check_after(self, read: Event) -> Event {
        if self.0.is_empty() {
            return read;
        }
        read.chain(move |result| match result {
            // A change is the better explanation for wrong or missing bytes.
            Err(error) if matches!(error.code(), Code::DataLoss | Code::OutOfRange) => {
                Ok(self.check_unchanged().chain(|unchanged| unchanged.and(Err(error))))
            }
            result => result.map(|()| self.check_unchanged()),
        })
    }
}

impl PartialEq for Medium {
    fn eq(&self, other: &Medium) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}

impl fmt::Debug for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Medium({} bytes in {self})", self.len())
    }
}
