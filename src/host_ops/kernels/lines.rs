//! Turns runs that start and end anywhere into streaming stores of whole cache lines.
//!
//! A line that is only partly written must first be read from memory, which costs more than streaming several whole
//! ones. So the ragged end of each run is held back until the run that continues it arrives.

use std::ops::Range;

use super::ahead::Ahead;
use super::ranges::{copy_line, stream_line};
use crate::host_ops::scalar::merge_bits;
use crate::host_ops::vector::{LINE, Vector, prefetch};

const LINE_BITS: usize = LINE * 8;
/// The bytes that are streamed between two turns of prefetching.
const BURST: usize = 4 * LINE;

/// Row `n % 8`, read from byte `LINE - n / 8`, is a line whose first `n` bits are set.
static LEADING_BITS: [[u8; 2 * LINE]; 8] = {
    let (mut masks, mut i) = ([[0; 2 * LINE]; 8], 0);
    while i < 8 * LINE {
        masks[i / LINE][i % LINE] = 0xff;
        masks[i / LINE][LINE] = (1 << (i / LINE)) - 1;
        i += 1;
    }
    masks
};

/// Copies a range of bits to the same place in `dst`. Bytes that it covers only partly are updated atomically.
#[inline]
pub unsafe fn copy_bits(src: *const u8, dst: *mut u8, bits: Range<usize>) {
    let (first, last) = (bits.start / 8, bits.end / 8);
    let (head, tail) = (0xffu8 << (bits.start % 8), !(0xffu8 << (bits.end % 8)));
    // SAFETY: the caller vouches for each byte that holds one of the bits.
    unsafe {
        if first == last {
            return merge_bits(dst.wrapping_add(first), *src.add(first), head & tail);
        }
        if head != 0xff {
            merge_bits(dst.wrapping_add(first), *src.add(first), head);
        }
        if tail != 0 {
            merge_bits(dst.wrapping_add(last), *src.add(last), tail);
        }
        let whole = bits.start.div_ceil(8);
        dst.wrapping_add(whole).copy_from_nonoverlapping(src.add(whole), last - whole);
    }
}

/// Bits `start..end` of the line at `line`, not yet written. It is empty when `end` is zero.
#[derive(Clone, Copy)]
struct Piece {
    bytes: [u8; LINE],
    line: *mut u8,
    start: u32,
    end: u32,
}

impl Piece {
    const EMPTY: Piece = Piece { bytes: [0; LINE], line: std::ptr::null_mut(), start: 0, end: 0 };

    #[inline(always)]
    fn ends_at(&self, line: *mut u8, bit: usize) -> bool {
        self.line == line && self.end as usize == bit
    }

    /// Writes out what is held, and holds `bits` of the line at `src` instead.
    #[inline(always)]
    unsafe fn replace<V: Vector>(&mut self, src: *const u8, line: *mut u8, bits: Range<usize>) {
        // SAFETY: the caller vouches for a line at `src`.
        unsafe {
            self.flush();
            copy_line::<V>(src, self.bytes.as_mut_ptr());
        }
        (self.line, self.start, self.end) = (line, bits.start as u32, bits.end as u32);
    }

    /// Takes the bits from the present end up to `end` from the line at `src`. A line that is now whole is streamed.
    #[inline(always)]
    unsafe fn extend<V: Vector>(&mut self, src: *const u8, end: usize) {
        let kept = self.end as usize;
        let whole = self.start == 0 && end == LINE_BITS;
        // SAFETY: the caller vouches for a line at `src`, and the runs of a whole piece cover its line.
        unsafe {
            let (mask, held) =
                (LEADING_BITS[kept % 8].as_ptr().add(LINE - kept / 8), self.bytes.as_mut_ptr());
            for at in (0..LINE).step_by(V::BYTES) {
                let new = V::load(src.add(at));
                let joined = V::load(held.add(at)).xor(new).and(V::load(mask.add(at))).xor(new);
                if whole { joined.stream(self.line.add(at)) } else { joined.store(held.add(at)) }
            }
        }
        self.end = if whole { 0 } else { end as u32 };
    }

    #[inline(always)]
    unsafe fn flush(&mut self) {
        if self.end != 0 {
            // SAFETY: the caller's promise.
            unsafe { self.write_partial_line() }
        }
    }

    #[inline(never)]
    unsafe fn write_partial_line(&mut self) {
        // SAFETY: the bits came from a run whose destination is still valid.
        unsafe {
            copy_bits(self.bytes.as_ptr(), self.line, self.start as usize..self.end as usize)
        };
        self.end = 0;
    }
}

/// Writes many rows at once, each as a series of runs.
///
/// Each row has a slot for the partial line at its start and for the one at its end so far. Any order of runs gives
/// the right bytes; it is fast when each run continues the last one of its slot.
#[derive(Default)]
pub struct LineWriter {
    heads: Vec<Piece>,
    tails: Vec<Piece>,
    slot: usize,
}

impl LineWriter {
    /// Readies a writer that holds nothing for this many rows, at least one, if there is memory for them.
    pub fn open(&mut self, rows: usize) -> Option<&mut LineWriter> {
        for pieces in [&mut self.heads, &mut self.tails] {
            pieces.try_reserve_exact(rows.saturating_sub(pieces.len())).ok()?;
            pieces.resize(rows, Piece::EMPTY);
        }
        self.rewind();
        Some(self)
    }

    /// Goes back to the first row.
    pub fn rewind(&mut self) {
        self.slot = 0;
    }

    /// Goes on to the next row.
    #[inline(always)]
    pub fn next_row(&mut self) {
        self.slot = if self.slot + 1 < self.tails.len() { self.slot + 1 } else { 0 };
    }

    /// Copies a range of bits, which is not empty and starts in the first byte, to the present row.
    ///
    /// # Safety
    /// `src` is readable a line beyond the range on both sides. `dst` stays valid until [`finish`](Self::finish).
    #[inline(always)]
    pub unsafe fn write<V: Vector>(
        &mut self,
        src: *const u8,
        dst: *mut u8,
        bits: Range<usize>,
        ahead: &mut Ahead,
    ) {
        let skew = dst.addr() % LINE;
        let (start, end) = (skew * 8 + bits.start, skew * 8 + bits.end);
        let (src, line) = (src.wrapping_sub(skew), dst.wrapping_sub(skew));
        let tail = &mut self.tails[self.slot];
        // SAFETY: whole lines are streamed only inside the range, and pieces write only the bits that they hold.
        unsafe {
            if start != 0 {
                if tail.ends_at(line, start) {
                    tail.extend::<V>(src, end.min(LINE_BITS));
                } else {
                    let piece =
                        if end < LINE_BITS { &mut *tail } else { &mut self.heads[self.slot] };
                    piece.replace::<V>(src, line, start..end.min(LINE_BITS));
                }
                if end < LINE_BITS {
                    return ahead.advance((end - start) / 8);
                }
            }
            let (mut at, last) = (if start == 0 { 0 } else { LINE }, end / LINE_BITS * LINE);
            ahead.advance((last - at) % BURST + at);
            while at + BURST <= last {
                ahead.advance(BURST);
                for at in (at..at + BURST).step_by(LINE) {
                    stream_line::<V>(src.add(at), line.wrapping_add(at));
                }
                at += BURST;
            }
            while at < last {
                stream_line::<V>(src.add(at), line.wrapping_add(at));
                at += LINE;
            }
            if end % LINE_BITS != 0 {
                tail.replace::<V>(src.add(last), line.wrapping_add(last), 0..end % LINE_BITS);
            }
        }
    }

    /// Writes all that is held. Where a row ends in the line in which the next one starts, the two are joined.
    ///
    /// # Safety
    /// The destinations of earlier runs are still valid. The caller fences.
    #[inline(always)]
    pub unsafe fn finish<V: Vector>(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            for (tail, head) in self.tails.iter_mut().zip(self.heads.iter_mut().skip(1)) {
                if head.end != 0 && tail.ends_at(head.line, head.start as usize) {
                    tail.extend::<V>(head.bytes.as_ptr(), head.end as usize);
                    head.end = 0;
                }
            }
            for pieces in [&mut self.heads, &mut self.tails] {
                for i in 0..pieces.len() {
                    if let Some(soon) = pieces.get(i + 16).filter(|piece| piece.end != 0) {
                        prefetch(soon.line);
                    }
                    pieces[i].flush();
                }
            }
        }
    }
}
