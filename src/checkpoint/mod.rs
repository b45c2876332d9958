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
//! // SAFETY: nothing else uses the new buffers.
//! unsafe { copy.start(&[]) }.0.wait()?;
//! # Ok::<(), rawbuf::Error>(())
//! ```

mod folder;
mod names;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::folder::Found;
pub(crate) use self::store::Store;
use self::store::{is_absence, read_starts};
use crate::backend::{Summed, Tally};
use crate::error::{Code, Error, Result, error};
use crate::formats::safetensors::{Entry, Header, Index};
use crate::memory::Medium;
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

/// Where one tensor is. It keeps its file readable.
#[derive(Debug)]
pub struct Tensor {
    entry: Entry,
    file: Medium,
}

impl Checkpoint {
    /// Opens a file, an index whose name ends in `.json`, or a folder that has either. With `direct`,
    /// reads go round the page cache. A [`ViewCopy`](crate::ViewCopy) checks the CRC-32 of each
    /// tensor that has one, if it reads all of that tensor.
    pub fn open(path: &Path, direct: bool) -> Result<Checkpoint> {
        Checkpoint::open_in(&Store::Disk { direct }, path, true)
    }

    /// Without `checks`, checksums are ignored.
    pub(crate) fn open_in(store: &Store, path: &Path, checks: bool) -> Result<Checkpoint> {
        let open = |path: &Path| match folder::find(store, path)? {
            Found::Index(path, index) => Checkpoint::from_index(store, &path, index, checks),
            Found::Files(paths) => Checkpoint::from_files(store, &paths, checks),
        };
        let mut opened = open(path);
        // A sharded save has an index in place of the file, and may just now have removed files.
        for _ in 0..2 {
            if opened.as_ref().is_err_and(is_absence) {
                let index = [PathBuf::from(names::index_of(&path.to_string_lossy()))];
                let is_sharded = store.may_be_a_file(path) && store.has(&index)?[0];
                opened = open(if is_sharded { &index[0] } else { path });
            }
        }
        opened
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

    /// With no index to vouch for them, the files must agree.
    fn from_files(store: &Store, paths: &[PathBuf], checks: bool) -> Result<Checkpoint> {
        let (mut all, shards) =
            (Checkpoint::default(), Shard::read_all(store.open(paths), checks)?);
        let with_advice = |cause: Error| match cause.code() {
            Code::DataLoss if paths.len() > 1 => {
                error!(DataLoss, "{}: name the file to open", cause.message())
            }
            _ => cause,
        };
        all.metadata = metadata_of_one_save(&shards, |_| true).map_err(with_advice)?;
        for shard in shards {
            all.add(&shard.file, shard.header.tensors).map_err(with_advice)?;
        }
        Ok(all)
    }

    /// As in transformers, tensors that the index leaves out or misplaces are read too.
    fn from_index(store: &Store, path: &Path, index: Index, checks: bool) -> Result<Checkpoint> {
        let (folder, shown) = (path.parent().unwrap_or(path), path.display());
        let named = BTreeSet::from_iter(index.files.iter().map(|(_, shard)| shard.as_str()));
        let paths = Vec::from_iter(BTreeSet::from_iter(named.iter().map(|it| folder.join(it))));
        let opened = store.open(&paths);
        let is_missing = |it: &Result<Medium>| matches!(it, Err(it) if it.code() == Code::NotFound);
        if let Some(shard) = opened.iter().position(is_missing).map(|it| &paths[it]) {
            return Err(error!(NotFound, "{shown}: its shard {} is missing", shard.display()));
        }
        let shards = Shard::read_all(opened, checks)?;
        let shard_of = |name| &shards[paths.partition_point(|it| *it < folder.join(name))];
        let files: HashMap<&str, Medium> =
            named.into_iter().map(|name| (name, shard_of(name).file.clone())).collect();
        let mut homes = HashMap::new();
        homes.try_reserve(index.files.len())?;
        homes.extend(index.files.iter().map(|(name, shard)| (name.as_str(), &files[&**shard])));

        // Shards may each describe themselves, but not be from different points of a run.
        let counts_progress =
            |key: &str| ["step", "epoch", "iter"].iter().any(|it| key.contains(it));
        let metadata = metadata_of_one_save(&shards, counts_progress)?;
        let mut all = Checkpoint { metadata, ..Default::default() };
        all.metadata.extend(index.metadata);
        let mut copies = Vec::new();
        for Shard { file, header } in shards {
            for entry in header.tensors {
                let is_home = homes.get(entry.name.as_str()) == Some(&&file);
                lists::push(&mut copies, (is_home, Tensor { entry, file: file.clone() }))?;
            }
        }
        all.add_copies(copies)?;
        for (name, shard) in &index.files {
            if all.get(name).is_none() {
                let shape = Err(error!(DataLoss, "{shown} puts it there, but no shard has it"));
                all.add(&files[&**shard], [Entry::new(name.clone(), shape, 0)])?;
            }
        }
        Ok(all)
    }

    /// Adds one copy of each name: that which is marked as chosen, or else the only one.
    fn add_copies(&mut self, copies: Vec<(bool, Tensor)>) -> Result {
        let mut chosen = HashSet::new();
        chosen.try_reserve(copies.len())?;
        chosen.extend(copies.iter().filter(|copy| copy.0).map(|copy| copy.1.name()));
        let counts =
            lists::collect(copies.iter().map(|it| Ok(it.0 || !chosen.contains(it.1.name()))))?;
        for ((_, Tensor { entry, file }), _) in copies.into_iter().zip(counts).filter(|it| it.1) {
            match self.by_name.get(&entry.name) {
                None => self.add(&file, [entry])?,
                Some(&first) => {
                    self.tensors[first].entry.shape =
                        Err(error!(DataLoss, "{file} has it too, and the index names neither"));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &Medium, entries: impl IntoIterator<Item = Entry>) -> Result {
        for entry in entries {
            self.by_name.try_reserve(1)?;
            if let Some(first) = self.by_name.insert(entry.name.clone(), self.tensors.len()) {
                let (name, other) = (&entry.name, &self.tensors[first].file);
                return Err(error!(DataLoss, "{file}: the name {name:?} is repeated from {other}"));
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
        self.position(name).map(|index| &self.tensors[index])
    }

    /// Where the tensor of this name is in [`tensors`](Self::tensors).
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The metadata of the index, and that of the files wherever they agree.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }
}

/// One file of a model.
struct Shard {
    file: Medium,
    header: Header,
}

impl Shard {
    fn read_all(files: Vec<Result<Medium>>, checks: bool) -> Result<Vec<Shard>> {
        let files = lists::collect(files)?;
        let starts = read_starts(&Vec::from_iter(files.iter().map(|it| (it, it.len().min(32)))))?;
        let sizes = lists::collect(files.iter().zip(starts).map(|(file, start)| {
            Ok((file, Header::size(&start, file.len()).map_err(|cause| cause.context(file))?))
        }))?;
        lists::collect(files.iter().zip(read_starts(&sizes)?).map(|(file, start)| {
            let header = Header::parse(&start, file.len()).map_err(|cause| cause.context(file))?;
            Ok(Shard { file: if checks { checked(file, &header)? } else { file.clone() }, header })
        }))
    }
}

/// The same file, with reads that check the header's checksums.
fn checked(file: &Medium, header: &Header) -> Result<Medium> {
    let ends = header.tensors.iter().skip(1).map(|next| next.offset).chain([file.len()]);
    let ranges = lists::collect(header.tensors.iter().zip(ends).filter_map(|(tensor, end)| {
        let stored = Some((tensor.crc32?, format!("{file}: the tensor {:?}", tensor.name)));
        Some(Ok(Summed { bytes: tensor.offset..end, stored }))
    }))?;
    if ranges.is_empty() {
        return Ok(file.clone());
    }
    Ok(file.through(Arc::new(Tally::new(Some(file.carrier().clone()), ranges.into()))))
}

/// The metadata on which the shards agree. It is an error if they differ on a key that `must_agree`.
fn metadata_of_one_save(
    shards: &[Shard],
    must_agree: fn(&str) -> bool,
) -> Result<BTreeMap<String, String>> {
    let (mut firsts, mut conflicts) = (BTreeMap::new(), BTreeMap::new());
    for shard in shards {
        for (key, value) in &shard.header.metadata {
            let (first, ours) = *firsts.entry(key).or_insert((&shard.file, value));
            if ours != value {
                conflicts.entry(key).or_insert((first, ours, &shard.file, value));
            }
        }
    }
    if let Some((key, (a, ours, b, theirs))) = conflicts.iter().find(|(key, _)| must_agree(key)) {
        return Err(error!(
            DataLoss,
            "{a} and {b} are of different saves: their {key:?} is {ours:?} and {theirs:?}"
        ));
    }
    let agreed = firsts.into_iter().filter(|(key, _)| !conflicts.contains_key(key));
    Ok(agreed.map(|(key, (_, value))| (key.clone(), value.clone())).collect())
}

impl Tensor {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Its row-major shape, or why this one tensor cannot be read: its type, or a wrong index.
    pub fn shape(&self) -> Result<&ArrayShape> {
        let named =
            |it: &Error| it.clone().context(format_args!("{}: {:?}", self.file, self.name()));
        self.entry.shape.as_ref().map_err(named)
    }

    /// The CRC-32 of its bytes, if its file has that.
    pub fn crc32(&self) -> Option<u32> {
        self.entry.crc32
    }

    pub(crate) fn kind(&self) -> &str {
        &self.entry.kind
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
