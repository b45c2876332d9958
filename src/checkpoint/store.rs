//! Where the files of a model are: on a disk, or behind the caller's server.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backend::{Asker, Question, Served};
use crate::buffer::{Batch, Endpoint};
use crate::error::{Code, Error, Result, ensure};
use crate::formats::safetensors::MAX_HEADER;
use crate::memory::{Medium, Writes};
use crate::os::files::from_io;
use crate::os::lists;

pub enum Store {
    /// With `direct`, reads go round the page cache.
    Disk {
        direct: bool,
    },
    Server(Arc<Asker>),
}

impl Store {
    /// Opens each file. A server is asked about all at once.
    pub fn open(&self, paths: &[PathBuf]) -> Vec<Result<Medium>> {
        let asker = match self {
            Store::Server(asker) => asker,
            Store::Disk { direct } => {
                return paths
                    .iter()
                    .map(|it| Medium::open_shard(it, *direct, paths.len()))
                    .collect();
            }
        };
        let answers =
            Vec::from_iter(paths.iter().map(|it| Served::new(asker, it).ask(Question::Describe)));
        let opened = paths.iter().zip(answers).map(|(path, answer)| {
            let (file, len) = Served::new(asker, path).described(answer.wait(None)?.clone())?;
            Ok(Medium::new(Arc::new(file), path.display().to_string(), len, Writes::Nowhere))
        });
        opened.collect()
    }

    /// Whether each path leads to anything.
    pub fn has(&self, paths: &[PathBuf]) -> Result<Vec<bool>> {
        if let Store::Disk { .. } = self {
            return Ok(paths.iter().map(|it| it.exists()).collect());
        }
        let is_there = |file: Result<Medium>| match file {
            Err(error) if !is_absence(&error) => Err(error),
            file => Ok(file.is_ok()),
        };
        self.open(paths).into_iter().map(is_there).collect()
    }

    /// Whether a longer name lies beside `path`. A URL may end in the name of a host or a bucket.
    pub fn may_be_a_file(&self, path: &Path) -> bool {
        matches!(self, Store::Disk { .. }) || path.components().count() > 2
    }

    /// The sorted names in a folder, or `None` if `path` is no folder. Where a server cannot list
    /// it, they are those of `guesses` that it has.
    pub fn names_in(&self, path: &Path, guesses: &[String]) -> Result<Option<Vec<String>>> {
        let mut names = match self {
            Store::Disk { .. } if path.is_dir() => {
                names_on_disk(path).map_err(|cause| cause.context(path.display()))?
            }
            Store::Server(asker) if !names_a_file(path) => {
                match self.names_on_server(asker, path, guesses)? {
                    names if names.is_empty() => return Ok(None),
                    names => names,
                }
            }
            _ => return Ok(None),
        };
        names.sort();
        Ok(Some(names))
    }

    fn names_on_server(
        &self,
        asker: &Arc<Asker>,
        folder: &Path,
        guesses: &[String],
    ) -> Result<Vec<String>> {
        match Served::new(asker, folder).ask(Question::List).wait(None) {
            Ok(text) => {
                Ok(String::from_utf8_lossy(text).split_terminator('\0').map(String::from).collect())
            }
            Err(error) if is_absence(&error) || error.code() == Code::Unimplemented => {
                let found = self.has(&Vec::from_iter(guesses.iter().map(|it| folder.join(it))))?;
                Ok(guesses.iter().zip(found).filter(|it| it.1).map(|it| it.0.clone()).collect())
            }
            Err(error) => Err(error),
        }
    }

    /// Parses a small file as a whole.
    pub fn read<T>(&self, path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let (file, shown) = (self.open(&[path.into()]).remove(0)?, path.display());
        ensure!(
            file.len() <= MAX_HEADER,
            InvalidArgument,
            "{shown}: it is past the limit of {MAX_HEADER} bytes"
        );
        parse(&read_starts(&[(&file, file.len())])?[0]).map_err(|cause| cause.context(shown))
    }
}

/// The first so many bytes of each file. A file that changes meanwhile fails its next copy.
pub fn read_starts(files: &[(&Medium, usize)]) -> Result<Vec<Vec<u8>>> {
    let (mut starts, mut batch) = (Vec::new(), Batch::new());
    for &(file, len) in files {
        let mut bytes = lists::zeroed(len)?;
        // SAFETY: the bytes stay in place, and outlive the wait.
        batch.push(file.at(0), unsafe { Endpoint::host(bytes.as_mut_ptr()) }, len)?;
        lists::push(&mut starts, bytes)?;
    }
    // SAFETY: nothing else uses the bytes until the wait has ended.
    unsafe { batch.without_source_checks().submit(&[]) }.wait().map(|()| starts)
}

fn names_on_disk(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(from_io)? {
        names.extend(entry.map_err(from_io)?.file_name().into_string());
    }
    Ok(names)
}

fn names_a_file(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "json" || it == "safetensors")
}

/// A bucket that may not be listed refuses what it lacks.
pub fn is_absence(error: &Error) -> bool {
    matches!(error.code(), Code::NotFound | Code::PermissionDenied)
}
