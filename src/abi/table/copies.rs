//! Slots for raw copies and batches.
//!
//! A negative offset or size becomes a huge one, which the core's range check refuses and names.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::buffer::{Batch, CopyPromises, Endpoint, Entries};
use crate::error::{Error, Result, ensure};
use crate::event::Event;

/// Copies `size` bytes from the host into `raw` at `offset`. The caller owns `event`.
pub unsafe extern "C" fn raw_write(
    raw: Option<&rawbuf_raw>,
    offset: i64,
    src: *const c_void,
    size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules, which keep `src` valid until the event.
    unsafe {
        start(after, after_count, event, |after| {
            arg!(raw).0.write_from(offset as usize, src.cast(), size as usize, after)
        })
    }
}

/// Copies `size` bytes of `raw` at `offset` to the host. The caller owns `event`.
pub unsafe extern "C" fn raw_read(
    raw: Option<&rawbuf_raw>,
    offset: i64,
    dst: *mut c_void,
    size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules, which keep `dst` valid until the event.
    unsafe {
        start(after, after_count, event, |after| {
            arg!(raw).0.read_to(offset as usize, dst.cast(), size as usize, after)
        })
    }
}

/// Copies between raw buffers in any spaces of any clients. Overlap behaves like `memmove`. The
/// caller owns `event`.
pub unsafe extern "C" fn raw_copy(
    src: Option<&rawbuf_raw>,
    src_offset: i64,
    dst: Option<&rawbuf_raw>,
    dst_offset: i64,
    size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    let copy = |after: &[Event]| {
        let (src, dst) = (&arg!(src).0, &arg!(dst).0);
        // SAFETY: the header leaves it to the caller to order copies.
        unsafe {
            src.copy_range(src_offset as usize, dst, dst_offset as usize, size as usize, after)
        }
    };
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, copy) }
}

/// Fills a range with a repeated pattern of 1, 2, 4, 8 or 16 bytes. `size` must be a multiple
/// of `pattern_size`. The pattern is copied during the call. The caller owns `event`.
pub unsafe extern "C" fn raw_fill(
    raw: Option<&rawbuf_raw>,
    offset: i64,
    size: i64,
    pattern: *const c_void,
    pattern_size: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let pattern = fence::slice(pattern.cast(), pattern_size, "pattern")?;
            arg!(raw).0.fill(offset as usize, size as usize, pattern, after)
        })
    }
}

/// Runs up to 2^24 copies with one event. The list is checked in full before a byte moves, and
/// is not read after the call. Entries run in no fixed order, so the result is unspecified
/// where one entry writes bytes that another reads or writes. The caller owns `event`.
pub unsafe extern "C" fn copy_batch(
    copies: *const rawbuf_copy,
    count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules, which keep host memory valid until the event.
    unsafe {
        start(after, after_count, event, |after| {
            let mut batch = Batch::with_capacity(count)?;
            for (index, copy) in fence::slice(copies, count, "copies")?.iter().enumerate() {
                let named = |side| {
                    move |cause: Error| cause.context(format_args!("the {side} of entry {index}"))
                };
                let src = endpoint(copy.src, copy.src_host.cast_mut(), copy.src_offset)
                    .map_err(named("source"))?;
                let dst = endpoint(copy.dst, copy.dst_host, copy.dst_offset)
                    .map_err(named("destination"))?;
                batch.push(src, dst, copy.size as usize)?;
            }
            Ok(batch.submit(after))
        })
    }
}

/// # Safety
/// `raw` is null or live during `'a`, and host memory is valid as [`Endpoint::host`] asks.
unsafe fn endpoint<'a>(
    raw: *const rawbuf_raw,
    host: *mut c_void,
    offset: i64,
) -> Result<Endpoint<'a>> {
    // SAFETY: as the caller promised.
    if let Some(raw) = unsafe { raw.as_ref() } {
        ensure!(host.is_null(), InvalidArgument, "both a raw buffer and a host pointer are given");
        return Ok(raw.0.at(offset as usize));
    }
    ensure!(
        offset >= 0 && (host as usize).checked_add(offset as usize).is_some(),
        InvalidArgument,
        "invalid offset {offset}"
    );
    // A null pointer stays null, so that the core refuses it.
    let pointer = if host.is_null() { host } else { host.wrapping_byte_add(offset as usize) };
    // SAFETY: as the caller promised.
    Ok(unsafe { Endpoint::host(pointer.cast()) })
}

/// A handle whose bytes have offsets.
pub trait Ranged {
    fn start(&self) -> Endpoint<'_>;
}

impl Ranged for rawbuf_raw {
    fn start(&self) -> Endpoint<'_> {
        self.0.at(0)
    }
}

impl Ranged for rawbuf_medium {
    fn start(&self) -> Endpoint<'_> {
        self.0.at(0)
    }
}

pub unsafe extern "C" fn copy_ranges<S: Ranged, D: Ranged>(
    src: Option<&S>,
    src_offsets: *const i64,
    dst: Option<&D>,
    dst_offsets: *const i64,
    sizes: *const i64,
    size: i64,
    count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    let copy = |after: &[Event]| {
        let (src, dst) = (arg!(src).start(), arg!(dst).start());
        // SAFETY: the lists follow the header's rules.
        let entries = unsafe { entries(src_offsets, dst_offsets, sizes, size, count) }?;
        // SAFETY: the header leaves it to the caller to order copies.
        Ok(unsafe { Batch::between(src, dst, entries)?.submit(after) })
    };
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, copy) }
}

/// Like `copy_ranges`, but the result never depends on the order of the entries. For each side,
/// pass either a raw buffer or a medium, and NULL for the other. The caller owns `event`.
/// - A batch that writes one byte from two different sources is refused.
/// - If a batch writes bytes that it also reads, every entry reads the old bytes, by way of
///   scratch memory. Within one medium, such a batch is refused.
pub unsafe extern "C" fn copy_checked(
    src: Option<&rawbuf_raw>,
    src_medium: Option<&rawbuf_medium>,
    src_offsets: *const i64,
    dst: Option<&rawbuf_raw>,
    dst_medium: Option<&rawbuf_medium>,
    dst_offsets: *const i64,
    sizes: *const i64,
    size: i64,
    count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    let copy = |after: &[Event]| {
        let (src, dst) = (either(src, src_medium, "src")?, either(dst, dst_medium, "dst")?);
        // SAFETY: the lists follow the header's rules.
        let entries = unsafe { entries(src_offsets, dst_offsets, sizes, size, count) }?;
        Batch::submit_checked(src, dst, entries, after)
    };
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, copy) }
}

/// The start of the one handle that is given for a side.
fn either<'a>(
    raw: Option<&'a rawbuf_raw>,
    medium: Option<&'a rawbuf_medium>,
    name: &str,
) -> Result<Endpoint<'a>> {
    let is_both = raw.is_some() && medium.is_some();
    ensure!(!is_both, InvalidArgument, "both {name} and {name}_medium are given");
    need(raw.map(Ranged::start).or(medium.map(Ranged::start)), name)
}

/// # Safety
/// Each list that is not null has `count` numbers, for as long as the result is used.
unsafe fn entries(
    src_offsets: *const i64,
    dst_offsets: *const i64,
    sizes: *const i64,
    size: i64,
    count: usize,
) -> Result<impl Entries> {
    Batch::check_len(count)?;
    // SAFETY: as the caller promised.
    let list = |items, name| unsafe { fence::slice::<i64>(items, count, name) };
    let sizes = if sizes.is_null() { &[] } else { list(sizes, "sizes")? };
    let offsets = list(src_offsets, "src_offsets")?.iter().zip(list(dst_offsets, "dst_offsets")?);
    Ok(offsets.enumerate().map(move |(index, (&from, &to))| {
        [from, to, *sizes.get(index).unwrap_or(&size)].map(|number| number as usize)
    }))
}

/// XLA's `ScheduleCopyTo`: copies all of `src` to the start of `dst`. It consumes three
/// promises, any of which may be NULL. An error that the call returns also goes to all three.
/// - `allocation` succeeds when `after` has. That is the signal to allocate a delayed `dst`.
/// - `definition` settles when `dst` has the bytes.
/// - `usage` settles when `src` is no longer being read.
pub unsafe extern "C" fn raw_copy_to(
    src: Option<&rawbuf_raw>,
    dst: Option<&rawbuf_raw>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    allocation: Option<Box<rawbuf_promise>>,
    definition: Option<Box<rawbuf_promise>>,
    usage: Option<Box<rawbuf_promise>>,
) -> *mut rawbuf_error {
    fenced(|| {
        let [allocation, definition, usage] =
            [allocation, definition, usage].map(|promise| promise.map(|promise| promise.0));
        let promises = CopyPromises { allocation, definition, usage };
        // SAFETY: the list follows the header's rules.
        let arguments = || Ok((arg!(src), arg!(dst), unsafe { events(after, after_count) }?));
        match arguments() {
            Ok((src, dst, after)) => src.0.copy_to(&dst.0, &after, promises),
            Err(error) => Err(promises.fail(error)),
        }
    })
}
