//! Copies, fills and scans of plain byte ranges.

use super::kernels::ranges::{
    CopyBackwards, Fill, MIN_STREAMED, Reader, Scan, StreamCopy, is_slow_in_libc,
};
use super::scalar::{self, Damage};
use super::vector::{Isa, fence, prefetch};

/// The hardware does not fetch ahead within a range of up to this many bytes.
pub(crate) const SHORT_RANGE: usize = 1 << 10;
const RANGES_AHEAD: usize = 8;

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Through the cache, where the next reader will find it.
    Cached,
    /// Straight to memory, which saves reading each line before it is overwritten.
    Streaming,
}

impl Stores {
    /// The faster kind for an operation that writes this many bytes in all.
    #[inline]
    pub fn for_size(total_bytes: usize) -> Stores {
        // Below this, the source and the destination both fit a common last-level cache of 32 MiB.
        if total_bytes >= 12 << 20 { Stores::Streaming } else { Stores::Cached }
    }
}

/// Like `memmove`, at the same speed for any distance between the two.
///
/// # Safety
/// `src` is readable and `dst` is writable for `len` bytes.
#[inline]
pub(crate) unsafe fn move_cached(src: *const u8, dst: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { move_with(Isa::active, src, dst, len) }
}

/// # Safety
/// As for [`move_cached`].
#[inline]
unsafe fn move_with(isa: impl FnOnce() -> Option<Isa>, src: *const u8, dst: *mut u8, len: usize) {
    // SAFETY: the caller's promise; a range that overlaps itself is never slow.
    unsafe {
        match is_slow_in_libc(src, dst, len).then(isa).flatten() {
            Some(isa) => isa.run(CopyBackwards { src, dst, len }),
            None => dst.copy_from(src, len),
        }
    }
}

/// Copies each `(source, destination, length)`. A range that overlaps itself acts as `memmove`.
///
/// # Safety
/// Each source is readable and each destination is writable for its length.
pub unsafe fn copy_many(ranges: impl Iterator<Item = (*const u8, *mut u8, usize)>, stores: Stores) {
    let isa = Isa::active();
    let streamer = isa.filter(|_| stores == Stores::Streaming);
    let mut ranges = ranges.fuse();
    let mut coming: [_; RANGES_AHEAD] = std::array::from_fn(|_| ranges.next());
    for turn in (0..RANGES_AHEAD).cycle() {
        let Some((src, dst, len)) = std::mem::replace(&mut coming[turn], ranges.next()) else {
            break;
        };
        // A short range ends before the next could arrive, so it fetches one from further on.
        let is_short = len <= SHORT_RANGE;
        let soon = coming[if is_short { turn } else { (turn + 1) % RANGES_AHEAD }];
        let next = soon.map_or(src.wrapping_add(len), |(src, dst, _)| {
            // Looks up the page, which in a shuffled list is a new one.
            if !is_short || streamer.is_none() {
                prefetch(dst);
            }
            src
        });
        // SAFETY: the caller's promise; only ranges that do not overlap are streamed.
        unsafe {
            match streamer {
                Some(isa) if len >= MIN_STREAMED && src.addr().abs_diff(dst.addr()) >= len => {
                    isa.run(StreamCopy { from: Reader { src, len, next }, dst });
                }
                _ => {
                    prefetch(next);
                    move_with(|| isa, src, dst, len);
                }
            }
        }
    }
    if streamer.is_some() {
        fence();
    }
}

/// Sets `dst[i]` to `pattern[i % 16]`.
///
/// # Safety
/// `dst` is writable for `len` bytes.
pub unsafe fn fill(dst: *mut u8, len: usize, pattern: &[u8; 16], stores: Stores) {
    let streaming = stores == Stores::Streaming;
    // SAFETY: the caller's promise.
    unsafe {
        match Isa::active() {
            Some(isa) => isa.run(Fill { dst, len, pattern, streaming }),
            None => (0..len).for_each(|i| *dst.add(i) = pattern[i % 16]),
        }
    }
    if streaming {
        fence();
    }
}

/// Finds the bytes that differ from `expected`, whose byte `a % 8` belongs at the address `a`.
pub fn scan_words(bytes: &[u8], expected: [u8; 8]) -> Option<Damage> {
    match Isa::active() {
        // SAFETY: the kernel reads only the slice.
        Some(isa) => unsafe { isa.run(Scan { bytes, expected }) },
        None => scalar::scan(bytes, expected),
    }
}
