//! Kernels over plain byte ranges.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::host_ops::scalar::{self, Damage};
use crate::host_ops::vector::{Kernel, LANE, LINE, Vector, prefetch};

/// Shorter ranges hold too few whole lines to gain from streaming.
pub const MIN_STREAMED: usize = 4 * LINE;
/// How far a sequential read is prefetched.
const READ_AHEAD: usize = 4096;

/// Where the pieces of `width` start that cover `len`, which is at least that. The last may overlap the one before.
#[inline(always)]
pub fn steps(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |piece| (piece * width).min(len - width))
}

/// Copies `len` bytes, from `N` to `2 * N`, as two moves that may overlap.
#[inline(always)]
pub unsafe fn copy_ends<const N: usize>(src: *const u8, dst: *mut u8, len: usize) {
    // SAFETY: both moves lie in the `len` bytes that the caller vouches for.
    unsafe {
        dst.copy_from_nonoverlapping(src, N);
        dst.add(len - N).copy_from_nonoverlapping(src.add(len - N), N);
    }
}

/// Copies a range that may be too short to repay a call to `memcpy`.
#[inline(always)]
pub unsafe fn copy_inline<V: Vector>(src: *const u8, dst: *mut u8, len: usize) {
    // SAFETY: every move lies in the `len` bytes that the caller vouches for.
    unsafe {
        if is_slow_in_libc(src, dst, len) {
            CopyBackwards { src, dst, len }.run::<V>();
        } else if len > 1024 {
            dst.copy_from_nonoverlapping(src, len);
        } else if len >= LINE {
            for at in steps(len, LINE) {
                copy_line::<V>(src.add(at), dst.add(at));
            }
        } else {
            match len {
                32.. => copy_ends::<32>(src, dst, len),
                16.. => copy_ends::<16>(src, dst, len),
                8.. => copy_ends::<8>(src, dst, len),
                4.. => copy_ends::<4>(src, dst, len),
                2.. => copy_ends::<2>(src, dst, len),
                1 => *dst = *src,
                0 => {}
            }
        }
    }
}

/// For such ranges libc uses `rep movsb`, which AMD's cores run ten times slower if the destination
/// is a few bytes past the source within a page, as NumPy's arrays are past ours.
#[inline(always)]
pub fn is_slow_in_libc(src: *const u8, dst: *mut u8, len: usize) -> bool {
    let ahead = || dst.addr().wrapping_sub(src.addr()) % 4096;
    len > 2048 && (1..2 * LINE).contains(&ahead()) && dst.addr().abs_diff(src.addr()) >= len
}

/// Copies at least a line from the end, so that no load looks like an earlier store to the core.
pub struct CopyBackwards {
    pub src: *const u8,
    pub dst: *mut u8,
    pub len: usize,
}

impl Kernel for CopyBackwards {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let CopyBackwards { src, dst, len } = self;
        let mut at = len - (dst.addr() + len) % LINE;
        // SAFETY: the last line's worth, the aligned lines and the first make up the range.
        unsafe {
            copy_line::<V>(src.add(len - LINE), dst.add(len - LINE));
            while at >= LINE {
                at -= LINE;
                // The compiler would otherwise make the loop a call of `memcpy`.
                compiler_fence(SeqCst);
                copy_line::<V>(src.add(at), dst.add(at));
            }
            copy_line::<V>(src, dst);
        }
    }
}

/// Copies a line's worth of bytes.
#[inline(always)]
pub unsafe fn copy_line<V: Vector>(src: *const u8, dst: *mut u8) {
    for i in 0..LINE / V::BYTES {
        // SAFETY: the caller vouches for a line on each side.
        unsafe { V::load(src.add(i * V::BYTES)).store(dst.add(i * V::BYTES)) }
    }
}

/// Streams a line's worth of bytes to an aligned line.
#[inline(always)]
pub unsafe fn stream_line<V: Vector>(src: *const u8, dst: *mut u8) {
    for i in 0..LINE / V::BYTES {
        // SAFETY: the caller vouches for a line on each side, and for the alignment.
        unsafe { V::load(src.add(i * V::BYTES)).stream(dst.add(i * V::BYTES)) }
    }
}

/// A range that is read from start to end.
#[derive(Clone, Copy)]
pub struct Reader {
    pub src: *const u8,
    pub len: usize,
    /// Where reading will go on after this range. Any address will do.
    pub next: *const u8,
}

impl Reader {
    /// Asks for the line that will be read a while after the byte `at`.
    #[inline(always)]
    pub fn prefetch_after(self, at: usize) {
        let Reader { src, len, next } = self;
        let soon = at + READ_AHEAD.min(len);
        prefetch(if soon < len { src.wrapping_add(soon) } else { next.wrapping_add(soon - len) });
    }
}

/// Copies a range, streaming the whole lines. The caller fences.
pub struct StreamCopy {
    pub from: Reader,
    pub dst: *mut u8,
}

impl Kernel for StreamCopy {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let StreamCopy { from: from @ Reader { src, len, .. }, dst } = self;
        let head = (dst.addr().wrapping_neg() % LINE).min(len);
        let end = len - (len - head) % LINE;
        // The partial lines are written last, by when they have arrived.
        if head != 0 {
            prefetch(dst);
        }
        if end != len {
            prefetch(dst.wrapping_add(end));
        }
        // SAFETY: the head, the aligned lines and the tail make up the range.
        unsafe {
            let mut at = head;
            while at < end {
                from.prefetch_after(at);
                stream_line::<V>(src.add(at), dst.add(at));
                at += LINE;
            }
            copy_inline::<V>(src, dst, head);
            copy_inline::<V>(src.add(end), dst.add(end), len - end);
        }
    }
}

/// Repeats a pattern over a range. The caller fences.
pub struct Fill<'a> {
    pub dst: *mut u8,
    pub len: usize,
    pub pattern: &'a [u8; LANE],
    pub streaming: bool,
}

impl Kernel for Fill<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Fill { dst, len, pattern, streaming } = self;
        let repeated = [*pattern; LINE / LANE + 1];
        let repeated = repeated.as_flattened().as_ptr();
        let head = (dst.addr().wrapping_neg() % LINE).min(len);
        let end = len - (len - head) % LINE;
        // SAFETY: the head, the aligned lines and the tail make up the range; `repeated` holds a line at any phase.
        unsafe {
            let shifted = repeated.add(head % LANE);
            let vector = V::load(shifted);
            copy_inline::<V>(repeated, dst, head);
            for line in (head..end).step_by(LINE) {
                for i in 0..LINE / V::BYTES {
                    let dst = dst.add(line + i * V::BYTES);
                    if streaming { vector.stream(dst) } else { vector.store(dst) }
                }
            }
            copy_inline::<V>(shifted, dst.add(end), len - end);
        }
    }
}

/// Finds the bytes that differ from `expected`.
pub struct Scan<'a> {
    pub bytes: &'a [u8],
    pub expected: [u8; 8],
}

impl Kernel for Scan<'_> {
    type Output = Option<Damage>;

    #[inline(always)]
    unsafe fn run<V: Vector>(self) -> Option<Damage> {
        const CHUNK: usize = 4 * LINE;
        let Scan { bytes, expected } = self;
        let head = (bytes.as_ptr().addr().wrapping_neg() % LINE).min(bytes.len());
        let (chunks, tail) = bytes[head..].as_chunks::<CHUNK>();
        let mut found = None;
        let mut note = |at: usize, piece: &[u8]| {
            scalar::scan(piece, expected).into_iter().for_each(|it| it.add_to(&mut found, at));
        };
        note(0, &bytes[..head]);
        let line = [expected; LINE / 8];
        // SAFETY: no vector is longer than a line.
        let repeated = unsafe { V::load(line.as_ptr().cast()) };
        for (index, chunk) in chunks.iter().enumerate() {
            // SAFETY: the loads cover the chunk exactly.
            let clean = unsafe {
                let mut difference = V::splat(0);
                for i in 0..CHUNK / V::BYTES {
                    difference =
                        difference.or(V::load(chunk.as_ptr().add(i * V::BYTES)).xor(repeated));
                }
                difference.is_zero()
            };
            if !clean {
                note(head + index * CHUNK, chunk);
            }
        }
        note(bytes.len() - tail.len(), tail);
        found
    }
}
