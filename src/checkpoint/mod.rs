//! Opens the safetensors files of a model, and reads only their headers.
//!
//! ```no_run
//! use rawbuf::{Checkpoint, Client, ClientOptions, RawBuffer, View, ViewCopy};
//!
//! let client = Client::new(&ClientOptions::default())?;
//! let memory = client.devices()[0].default_memory();
//! let mut copy = ViewCopy::new(memory);
//! for tensor in Checkpoint::open("gpt2".as_ref(), false)?.tensors() {
//!     let shape = tensor.shape()?;
//!     let raw = RawBuffer::allocate(memory, shape.device_size()?)?;
//!     copy.add(&[tensor.view()?], &[View::new(&raw, shape)?])?;
//! }
//! copy.start(&[]).0.wait()?;
//! # Ok::<(), rawbuf::Error>(())
//! ```

mod folder;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use self::folder::Found;
use crate::buffer::{Batch, Endpoint};
use crate::error::{Error, Result, ensure, error};
use crate::formats::safetensors::{Entry, Header, Index, MAX_HEADER};
use crate::memory::{FileOptions, Medium};
use crate::os::lists;
use crate::shape::ArrayShape;
use crate::transfer::View;

/// The tensors of one safetensors file, of all the files of a model, or of a peer's snapshot.
#[derive(Debug, Default)]
pub struct Checkpoint {
    tensors: Vec<Tensor>,
    by_name: HashMap<String, usize>,
    metadata: BTreeMap<String, String>,
}

/// Where one tensor is. It keeps its file open.
#[derive(Debug)]
pub struct Tensor {
    entry: Entry,
    file: Medium,
}

impl Checkpoint {
    /// Opens a file, an index whose name ends in `.json`, or a folder that has either. With `direct`,
    /// reads go round the page cache.
    pub fn open(path: &Path, direct: bool) -> Result<Checkpoint> {
        let (mut all, options) =
            (Checkpoint::default(), FileOptions { direct, ..Default::default() });
        match folder::find(path).map_err(|cause| cause.context(path.display()))? {
            Found::Index(index) => all.add_index(&index, options)?,
            Found::Files(files) => files.iter().try_for_each(|file| all.add_file(file, options))?,
        }
        Ok(all)
    }

    /// Tensors that are described elsewhere than in their medium.
    pub(crate) fn in_medium(
        medium: &Medium,
        entries: Vec<Entry>,
        metadata: BTreeMap<String, String>,
    ) -> Result<Checkpoint> {
        let mut all = Checkpoint { metadata, ..Default::default() };
        all.add(medium, entries).map(|()| all)
    }

    fn add_index(&mut self, path: &Path, options: FileOptions) -> Result {
        let (file, named) =
            (Medium::open_file(path, options)?, |it: Error| it.context(path.display()));
        let len = file.len();
        ensure!(
            len <= MAX_HEADER,
            InvalidArgument,
            "{file}: it is past the limit of {MAX_HEADER} bytes"
        );
        let Index { files, metadata } = Index::parse(&read_start(&file, len)?).map_err(named)?;
        let folder = path.parent().unwrap_or(path);
        for shard in BTreeSet::from_iter(files.iter().map(|(_, shard)| folder.join(shard))) {
            ensure!(shard.exists(), NotFound, "{file}: its shard {} is missing", shard.display());
            self.add_file(&shard, options)?;
        }
        if let Some((name, shard)) = files.iter().find(|(name, _)| self.get(name).is_none()) {
            return Err(error!(DataLoss, "{file}: it puts {name:?} in {shard}, which lacks it"));
        }
        self.metadata.extend(metadata);
        Ok(())
    }

    fn add_file(&mut self, path: &Path, options: FileOptions) -> Result {
        let (file, named) =
            (Medium::open_file(path, options)?, |it: Error| it.context(path.display()));
        let size =
            Header::size(&read_start(&file, file.len().min(32))?, file.len()).map_err(named)?;
        let header = Header::parse(&read_start(&file, size)?, file.len()).map_err(named)?;
        self.metadata.extend(header.metadata);
        self.add(&file, header.tensors)
    }

    fn add(&mut self, file: &Medium, entries: Vec<Entry>) -> Result {
        self.by_name.try_reserve(entries.len())?;
        for entry in entries {
            if let Some(first) = self.by_name.insert(entry.name.clone(), self.tensors.len()) {
                let (name, other) = (&entry.name, &self.tensors[first].file);
                return Err(error!(
                    DataLoss,
                    "{file}: the name {name:?} is repeated from {other}; if they are variants, name one"
                ));
            }
            lists::push(&mut self.tensors, Tensor { entry, file: file.clone() })?;
        }
        Ok(())
    }

    /// All tensors, file by file, in the order of their bytes.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.by_name.get(name).map(|&index| &self.tensors[index])
    }

    /// The metadata of all files and of the index. Of equal keys, the last counts.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }
}

fn read_start(file: &Medium, len: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut batch) = (Vec::new(), Batch::new());
    bytes.try_reserve_exact(len)?;
    bytes.resize(len, 0);
    // SAFETY: the bytes outlive the wait.
    batch.push(file.at(0), unsafe { Endpoint::host(bytes.as_mut_ptr()) }, len)?;
    batch.submit(&[]).wait().map(|()| bytes)
}

impl Tensor {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Its row-major shape, or `UNIMPLEMENTED` if it has a type that cannot be read.
    pub fn shape(&self) -> Result<&ArrayShape> {
        let named =
            |it: &Error| it.clone().context(format_args!("{}: {:?}", self.file, self.name()));
        self.entry.shape.as_ref().map_err(named)
    }

    /// The file that it is in.
    pub fn file(&self) -> &Medium {
        &self.file
    }

    /// Where its bytes start in that file.
    pub fn offset(&self) -> usize {
        self.entry.offset
    }

    /// All of it, as a source for a [`ViewCopy`](crate::ViewCopy).
    pub fn view(&self) -> Result<View> {
        View::in_medium(&self.file, self.shape()?, self.offset(), None)
    }
}
