//! Batches whose result does not depend on the order in which their entries run.
//!
//! An entry is a source offset, a destination offset and a size.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Endpoint, RawBuffer};
use crate::error::{Error, Result, error};
use crate::event::Event;
use crate::memory::End;
use crate::os::lists;

/// Past this many bits for each entry, sorting is quicker than clearing a bitmap.
const BITS_PER_ENTRY: usize = 512;
/// The largest bitmap, which takes less memory than sorting the longest batch does.
const MAX_BITS: usize = 1 << 31;

pub trait Entries: ExactSizeIterator<Item = [usize; 3]> + Clone {}
impl<T: ExactSizeIterator<Item = [usize; 3]> + Clone> Entries for T {}

impl Batch {
    /// Starts the copies of [`between`](Self::between), and refuses two different sources for one
    /// byte. Within one memory every entry reads the old bytes; within one medium, entries may not
    /// read what any writes.
    pub(crate) fn submit_checked(
        src: Endpoint<'_>,
        dst: Endpoint<'_>,
        entries: impl Entries,
        after: &[Event],
    ) -> Result<Event> {
        // This checks each range, so no sum below can overflow.
        let batch = Batch::between(src, dst, entries.clone())?;
        let overwritten = match entries.len() {
            0 | 1 => None,
            _ => overwritten_source(entries.clone(), shared_starts(src, dst))?,
        };
        match (overwritten, src.raw()) {
            // SAFETY: no two entries of a batch conflict, and the caller orders other uses.
            (None, _) => Ok(unsafe { batch.submit(after) }),
            (Some(_), Some(memory)) => {
                drop(batch);
                let size = entries.clone().fold(0usize, |sum, [.., len]| sum.saturating_add(len));
                through(&RawBuffer::allocate(memory.space(), size)?, src, dst, entries, after)
            }
            (Some(byte), _) => Err(error!(
                InvalidArgument,
                "the source and the destination overlap: the batch both reads and writes byte \
                 {byte} of the destination, so copy to memory first"
            )),
        }
    }
}

/// Reads all the sources into `scratch`, end to end, before it writes any destination.
fn through(
    scratch: &RawBuffer,
    src: Endpoint<'_>,
    dst: Endpoint<'_>,
    entries: impl Entries,
    after: &[Event],
) -> Result<Event> {
    let placed = || {
        let mut end = 0;
        entries.clone().map(move |entry| {
            end += entry[2];
            (entry, end - entry[2])
        })
    };
    let gather = placed().map(|([from, _, len], at)| [from, at, len]);
    let scatter = placed().map(|([_, to, len], at)| [at, to, len]);
    let gather = Batch::between(src, scratch.at(0), gather)?;
    let scatter = Batch::between(scratch.at(0), dst, scatter)?;
    // SAFETY: no two entries of a batch conflict, and the caller orders other uses.
    Ok(unsafe { scatter.submit(&[gather.submit(after)]) })
}

/// Where the two sides start, on one scale, unless they cannot share a byte.
fn shared_starts(src: Endpoint<'_>, dst: Endpoint<'_>) -> Option<[usize; 2]> {
    // The host and the accelerators have one address space.
    let address = |it: Endpoint<'_>| match it.end {
        End::Medium(medium) => Some(medium.carrier().own_address()? + it.position),
        _ => Some(it.address()?.value),
    };
    match (src.end, dst.end) {
        (End::Medium(a), End::Medium(b)) if a.carrier().identity() == b.carrier().identity() => {
            Some([src.position, dst.position])
        }
        (End::Memory(a), End::Memory(b)) if Arc::ptr_eq(&a.memory, &b.memory) => {
            Some([a.offset() + src.position, b.offset() + dst.position])
        }
        _ => Some([address(src)?, address(dst)?]),
    }
}

/// Refuses two different sources for one byte. If the sides share `starts`, it also finds a byte of
/// the destination that is both read and changed.
fn overwritten_source(entries: impl Entries, starts: Option<[usize; 2]>) -> Result<Option<usize>> {
    let [src, dst] = starts.unwrap_or_default();
    let all = entries.clone().filter(|[.., len]| *len > 0);
    let all = all.map(move |[from, to, len]| [src + from, dst + to, len]);
    let Some(Extent { read, written, shift }) = Extent::of(all.clone()) else { return Ok(None) };
    let may_cross = starts.is_some() && read.start < written.end && written.start < read.end;
    let reads = all.clone().map(|[from, _, len]| from..from + len);

    // The usual batch writes each byte once and reads none of them, which a bitmap soon shows.
    if let Some(mut bitmap) = Bitmap::new(written, shift, entries.len())?
        && all.clone().all(|[_, to, len]| bitmap.insert(to..to + len))
        && !(may_cross && reads.clone().any(|range| bitmap.intersects(range)))
    {
        return Ok(None);
    }
    let mut writes = sorted(all, entries.len(), |[_, to, _]| *to)?;
    if let Some(byte) = first_clash(&writes) {
        return Err(two_sources(entries, byte - dst));
    }
    if !may_cross {
        return Ok(None);
    }
    // A copy onto itself changes nothing.
    writes.retain(|[from, to, _]| from != to);
    let reads = sorted(reads, entries.len(), |range| range.start)?;
    let writes = writes.into_iter().map(|[_, to, len]| to..to + len);
    Ok(first_common(reads, writes).map(|byte| byte - dst))
}

/// The bounds of what some entries read and write.
struct Extent {
    read: Range<usize>,
    written: Range<usize>,
    /// Every destination starts and ends a multiple of `1 << shift` bytes from every other.
    shift: u32,
}

impl Extent {
    fn of(mut entries: impl Iterator<Item = [usize; 3]>) -> Option<Extent> {
        let [from, first, len] = entries.next()?;
        let (mut read, mut written, mut bits) = (from..from + len, first..first + len, len);
        for [from, to, len] in entries {
            read = read.start.min(from)..read.end.max(from + len);
            written = written.start.min(to)..written.end.max(to + len);
            bits |= to.wrapping_sub(first) | len;
        }
        Some(Extent { read, written, shift: bits.trailing_zeros() })
    }
}

/// A set of bytes within `bounds`, with one bit for each `1 << shift` of them.
struct Bitmap {
    words: Vec<u64>,
    bounds: Range<usize>,
    shift: u32,
}

impl Bitmap {
    /// An empty set, unless it would be too large for `count` entries.
    fn new(bounds: Range<usize>, shift: u32, count: usize) -> Result<Option<Bitmap>> {
        let bits = bounds.len() >> shift;
        if bits > MAX_BITS.min(BITS_PER_ENTRY * count) {
            return Ok(None);
        }
        Ok(Some(Bitmap { words: lists::zeroed(bits.div_ceil(64))?, bounds, shift }))
    }

    /// Adds bytes within the bounds, and tells whether they were all new.
    #[inline]
    fn insert(&mut self, bytes: Range<usize>) -> bool {
        let is_one_bit = bytes.len() == 1 << self.shift;
        let (bit, masks) = ((bytes.start - self.bounds.start) >> self.shift, self.masks(bytes));
        let mut add = |(index, mask): (usize, u64)| {
            let word = &mut self.words[index];
            std::mem::replace(word, *word | mask) & mask == 0
        };
        if is_one_bit { add((bit / 64, 1 << (bit % 64))) } else { masks.into_iter().all(add) }
    }

    #[inline]
    fn intersects(&self, bytes: Range<usize>) -> bool {
        let bytes = bytes.start.max(self.bounds.start)..bytes.end.min(self.bounds.end);
        !bytes.is_empty() && self.masks(bytes).any(|(index, mask)| self.words[index] & mask != 0)
    }

    /// Each word that has a bit for any of `bytes`, and those bits.
    #[inline]
    fn masks(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let bit_of = |byte: usize| (byte - self.bounds.start) >> self.shift;
        let (first, last) = (bit_of(bytes.start), bit_of(bytes.end - 1));
        (first / 64..last / 64 + 1).map(move |index| {
            let low = first.saturating_sub(index * 64);
            let high = (last - index * 64).min(63);
            (index, u64::MAX << low & u64::MAX >> (63 - high))
        })
    }
}

fn sorted<T>(
    items: impl Iterator<Item = T>,
    most: usize,
    key: impl Fn(&T) -> usize,
) -> Result<Vec<T>> {
    let mut list = Vec::new();
    lists::reserve(&mut list, most)?;
    list.extend(items);
    list.sort_unstable_by_key(key);
    Ok(list)
}

/// The first byte with two different sources, among entries in the order of their destinations.
fn first_clash(entries: &[[usize; 3]]) -> Option<usize> {
    // Entries that overlap agree if they move their bytes equally far.
    let (mut end, mut distance) = (0, 0);
    for &[from, to, len] in entries {
        if to < end && to.wrapping_sub(from) != distance {
            return Some(to);
        }
        (end, distance) = (end.max(to + len), to.wrapping_sub(from));
    }
    None
}

/// A byte in both lists of ranges, which are each in the order of their starts.
fn first_common(
    reads: Vec<Range<usize>>,
    writes: impl Iterator<Item = Range<usize>>,
) -> Option<usize> {
    let mut writes = writes.peekable();
    for read in reads {
        while writes.next_if(|write| write.end <= read.start).is_some() {}
        let write = writes.peek()?;
        if write.start < read.end {
            return Some(write.start.max(read.start));
        }
    }
    None
}

#[cold]
fn two_sources(entries: impl Entries, byte: usize) -> Error {
    let mut sources = (entries.enumerate())
        .filter(|&(_, [_, to, len])| (to..to + len).contains(&byte))
        .map(|(index, [from, to, _])| (index, from + (byte - to)));
    let (first, one) = sources.next().unwrap_or_default();
    let (second, other) = sources.find(|&(_, from)| from != one).unwrap_or_default();
    error!(
        InvalidArgument,
        "entries {first} and {second} both write byte {byte} of the destination, from bytes {one} \
         and {other} of the source"
    )
}
