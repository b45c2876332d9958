//! Slots for files and checkpoints.

use std::any::Any;
use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::backend::{Summed, Tally};
use crate::checkpoint::{Checkpoint, Store};
use crate::error::{Result, ensure, error};
use crate::memory::{FileMode, FileOptions, Medium, Writes};
use crate::os::lists;

/// `others` are the further flags that the call knows.
fn is_direct(flags: u32, others: u32) -> Result<bool> {
    ensure!(flags & !(RAWBUF_DIRECT | others) == 0, InvalidArgument, "unknown flags {flags:#x}");
    Ok(flags & RAWBUF_DIRECT != 0)
}

/// Opens a regular file. `mode` is "r" (read), "r+" (read and write), "w" (create or truncate)
/// or "x" (create a new file). If `size` is not -1, the file is extended to at least that many
/// bytes. With -1, a file that the call creates grows as it is written. `flags` is 0 or
/// `RAWBUF_DIRECT`. The caller owns `medium`.
pub unsafe extern "C" fn file_open(
    path: *const c_char,
    mode: *const c_char,
    size: i64,
    flags: u32,
    medium: Option<&mut *mut rawbuf_medium>,
) -> *mut rawbuf_error {
    // SAFETY: both are null or C strings.
    give(medium, "medium", || unsafe {
        let options = FileOptions {
            mode: FileMode::from_name(&need(fence::text(mode)?, "mode")?)?,
            size: (size != -1).then(|| unsigned(size, "size")).transpose()?,
            direct: is_direct(flags, 0)?,
        };
        Medium::open_file(need(fence::path(path), "path")?, options).map(rawbuf_medium)
    })
}

/// The size in bytes. For a file that grows, it includes writes that are still queued.
pub extern "C" fn medium_size(medium: Option<&rawbuf_medium>) -> i64 {
    medium.map_or(0, |medium| medium.0.len() as i64)
}

/// Once `after` has succeeded, flushes all that has been written to the disk, so that it
/// survives a crash of the machine. It fails if the disk has failed any earlier write or sync
/// of this medium. The caller owns `event`.
pub unsafe extern "C" fn medium_sync(
    medium: Option<&rawbuf_medium>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, |after| arg!(medium).0.sync(after)) }
}

/// Opens a safetensors checkpoint, and reads and checks its headers. `path` is a safetensors
/// file, an index whose name ends in ".json", or a folder that has either. When a copy of views
/// later reads a whole tensor that has a stored CRC-32, it verifies that checksum. `flags` may
/// have `RAWBUF_DIRECT` and `RAWBUF_UNCHECKED`. The caller owns `checkpoint`.
pub unsafe extern "C" fn checkpoint_open(
    path: *const c_char,
    flags: u32,
    checkpoint: Option<&mut *mut rawbuf_checkpoint>,
) -> *mut rawbuf_error {
    give(checkpoint, "checkpoint", || {
        // SAFETY: it is null or a C string.
        let path = need(unsafe { fence::path(path) }, "path")?;
        let store = Store::Disk { direct: is_direct(flags, RAWBUF_UNCHECKED)? };
        rawbuf_checkpoint::new(Checkpoint::open_in(&store, path, flags & RAWBUF_UNCHECKED == 0)?)
    })
}

/// The number of tensors. They are numbered file by file, and by offset within a file.
pub extern "C" fn checkpoint_count(checkpoint: Option<&rawbuf_checkpoint>) -> usize {
    checkpoint.map_or(0, |it| it.tensors.len())
}

/// The metadata as a JSON object of strings, borrowed from the checkpoint.
pub extern "C" fn checkpoint_metadata(checkpoint: Option<&rawbuf_checkpoint>) -> *const c_char {
    checkpoint.map_or(ptr::null(), |it| it.metadata.as_ptr())
}

/// Gives a tensor's name, in UTF-8 and borrowed from the checkpoint. A name may contain NUL
/// bytes, so `size`, unless it is NULL, gets its length.
pub extern "C" fn checkpoint_name(
    checkpoint: Option<&rawbuf_checkpoint>,
    index: usize,
    name: Option<&mut *const c_char>,
    size: Option<&mut usize>,
) -> *mut rawbuf_error {
    answer(name, "name", || {
        let (text, ..) = nth(&arg!(checkpoint).tensors, index, "tensor")?;
        size.into_iter().for_each(|size| *size = text.len() - 1);
        Ok(text.as_ptr().cast())
    })
}

/// Gives the index of the tensor with this name, for `checkpoint_view`. Returns
/// `RAWBUF_NOT_FOUND` if there is none.
pub unsafe extern "C" fn checkpoint_find(
    checkpoint: Option<&rawbuf_checkpoint>,
    name: *const c_char,
    index: Option<&mut usize>,
) -> *mut rawbuf_error {
    answer(index, "index", || {
        // SAFETY: the name is null or a C string.
        let name = need(unsafe { fence::text(name) }?, "name")?;
        let all = &arg!(checkpoint).checkpoint;
        let count = all.tensors().len();
        all.position(&name)
            .ok_or_else(|| error!(NotFound, "there is no tensor {name:?} among {count}"))
    })
}

/// Fills `view` with the whole of tensor `index`, as a source for `copy_views`, and sets its
/// `array` to `index`. Its shape and medium are borrowed from the checkpoint. An element type
/// that the library cannot read gives `RAWBUF_UNIMPLEMENTED`.
pub extern "C" fn checkpoint_view(
    checkpoint: Option<&rawbuf_checkpoint>,
    index: usize,
    view: Option<&mut rawbuf_view>,
) -> *mut rawbuf_error {
    answer(view, "view", || {
        let all = arg!(checkpoint);
        let (_, shape, medium) = nth(&all.tensors, index, "tensor")?;
        let tensor = &all.checkpoint.tensors()[index];
        tensor.shape()?;
        Ok(rawbuf_view {
            array: index,
            shape: shape.as_ref().map_or(ptr::null(), ptr::from_ref),
            origin: ptr::null(),
            raw: ptr::null(),
            data: ptr::null_mut(),
            byte_strides: ptr::null(),
            medium,
            medium_offset: tensor.offset() as i64,
        })
    })
}

/// Describes all tensors as a JSON list, borrowed from the checkpoint. Each entry is a list
/// `[name, shape, file, offset, crc32, kind]`. `shape` is XLA's shape text, or null if the
/// tensor cannot be read. `file` is the index of the first tensor in the same file, and
/// `offset` is where the bytes start in that file. `crc32` is null if none is stored. `kind` is
/// empty for a plain array, and otherwise says what was saved, such as a PRNG key.
pub extern "C" fn checkpoint_contents(checkpoint: Option<&rawbuf_checkpoint>) -> *const c_char {
    checkpoint.map_or(ptr::null(), |it| it.contents.as_ptr())
}

/// Makes a medium that takes checksums of what is written to it, and passes the writes on to
/// `inner` unless that is NULL. It keeps a CRC-32 for each of `count` ranges. `edges` has
/// `count` + 1 offsets in order, and range `i` is from `edges[i]` up to `edges[i + 1]`. Only
/// the first write of each byte is counted. The caller owns `medium`.
pub unsafe extern "C" fn medium_summing(
    inner: Option<&rawbuf_medium>,
    edges: *const i64,
    count: usize,
    medium: Option<&mut *mut rawbuf_medium>,
) -> *mut rawbuf_error {
    give(medium, "medium", || {
        // SAFETY: the list has one edge more than there are ranges.
        let edges = unsafe { fence::slice(edges, count.saturating_add(1), "edges") }?;
        unsigned(edges[0], "edges[0]")?;
        ensure!(edges.is_sorted(), InvalidArgument, "the edges are not in order");
        let range = |it: &[i64]| Ok(Summed { bytes: it[0] as usize..it[1] as usize, stored: None });
        let ranges = lists::collect(edges.windows(2).map(range))?.into();
        let tally = Arc::new(Tally::new(inner.map(|it| it.0.carrier().clone()), ranges));
        Ok(rawbuf_medium(match inner {
            Some(inner) => inner.0.through(tally),
            None => Medium::new(tally, "a checksum".into(), edges[count] as usize, Writes::Within),
        }))
    })
}

/// Gives the `count` checksums of a medium from `medium_summing`. If the bytes of a range were
/// divided among several such media, the range's CRC-32 is the XOR of their checksums.
pub unsafe extern "C" fn medium_checksums(
    medium: Option<&rawbuf_medium>,
    checksums: *mut u32,
    count: usize,
) -> *mut rawbuf_error {
    fenced(|| {
        let medium = &arg!(medium).0;
        let tally = (&**medium.carrier() as &dyn Any).downcast_ref::<Tally>();
        let found =
            tally.ok_or_else(|| error!(InvalidArgument, "{medium} sums nothing"))?.checksums()?;
        let known = found.len();
        ensure!(known == count, InvalidArgument, "{medium} has {known} checksums, not {count}");
        need((count == 0 || !checksums.is_null()).then_some(()), "checksums")?;
        // SAFETY: the list has room for `count`.
        (0..count).for_each(|index| unsafe { checksums.add(index).write(found[index]) });
        Ok(())
    })
}
