//! Kernels that move rows of elements without changing which axis is innermost.

use super::ahead::Ahead;
use super::lines::{LineWriter, copy_bits};
use super::packing::{fold, pack, pack_line, unpack, unpack_lines};
use super::ranges::{Reader, StreamCopy, copy_inline, steps};
use crate::host_ops::cast::Cast;
use crate::host_ops::dims::Dim;
use crate::host_ops::fold::Fold;
use crate::host_ops::scalar::{read_packed, write_packed};
use crate::host_ops::vector::{Kernel, LANE, LINE, Lane, Vector};

/// The packed bytes that are made at a time.
const PACKED_CHUNK: usize = 512;
/// The scratch that [`RowOp::Pack`] needs: a chunk, with a line to spare on both sides.
pub const PACK_SCRATCH: usize = PACKED_CHUNK + 2 * LINE;

/// What happens to each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOp {
    /// Moves elements of this many bytes, with any strides.
    Move(usize),
    /// Streams long dense rows of elements of this many bytes.
    Stream(usize),
    /// Hands dense rows of elements of this many bytes from scratch to the line writer.
    WriteLines(usize),
    /// Packs dense host rows into elements of this many bits, through the line writer if there is one.
    Pack(usize),
    /// Packs each few dense host rows into one dense row of bytes.
    Fold(Fold),
    /// Unpacks elements of this many bits into dense host rows.
    Unpack(usize),
    /// Likewise for long rows that are dense on both sides, which are streamed.
    StreamUnpacked(usize),
    /// Casts rows whose source is dense. It has a kernel of its own.
    Cast(Cast),
}

/// What the row kernels of one part share.
pub struct RowState<'a> {
    pub ahead: Ahead<'a>,
    pub writer: Option<&'a mut LineWriter>,
    /// Scratch for one chunk of a row, where the plan packs or casts.
    pub scratch: *mut u8,
}

/// `rows.len` rows of `row.len` elements. Offsets and strides count bytes, or elements on a packed side.
pub struct Rows<'a, 'b> {
    pub op: RowOp,
    pub src: *const u8,
    pub dst: *mut u8,
    pub src_offset: isize,
    pub dst_offset: isize,
    pub row: Dim,
    pub rows: Dim,
    pub state: &'a mut RowState<'b>,
}

impl Kernel for Rows<'_, '_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            match self.op {
                RowOp::Move(size) if self.row.is_dense(size) => self.copy::<V>(size),
                RowOp::Move(1) => self.strided::<V, 1>(),
                RowOp::Move(2) => self.strided::<V, 2>(),
                RowOp::Move(4) => self.strided::<V, 4>(),
                RowOp::Move(8) => self.strided::<V, 8>(),
                RowOp::Move(_) => self.strided::<V, 16>(),
                RowOp::Stream(size) => self.stream::<V>(size),
                RowOp::WriteLines(size) => self.write_lines::<V>(size),
                RowOp::Pack(1) => self.pack::<V, 1>(),
                RowOp::Pack(2) => self.pack::<V, 2>(),
                RowOp::Pack(_) => self.pack::<V, 4>(),
                RowOp::Fold(Fold { bits: 1, step }) => self.fold::<V, 1>(step),
                RowOp::Fold(Fold { bits: 2, step }) => self.fold::<V, 2>(step),
                RowOp::Fold(Fold { step, .. }) => self.fold::<V, 4>(step),
                RowOp::Unpack(1) => self.unpack::<V, 1>(),
                RowOp::Unpack(2) => self.unpack::<V, 2>(),
                RowOp::Unpack(_) => self.unpack::<V, 4>(),
                RowOp::StreamUnpacked(1) => self.stream_unpacked::<V, 1>(),
                RowOp::StreamUnpacked(2) => self.stream_unpacked::<V, 2>(),
                RowOp::StreamUnpacked(_) => self.stream_unpacked::<V, 4>(),
                RowOp::Cast(_) => unreachable!("casts have their own kernel"),
            }
        }
    }
}

impl Rows<'_, '_> {
    /// The source and destination offset of each row.
    #[inline(always)]
    fn offsets(&self) -> impl Iterator<Item = (isize, isize)> + use<> {
        let (src, dst, rows) = (self.src_offset, self.dst_offset, self.rows);
        (0..rows.len as isize).map(move |i| (src + i * rows.src, dst + i * rows.dst))
    }

    /// The source and destination of each row, where neither side is packed.
    #[inline(always)]
    fn pointers(&self) -> impl Iterator<Item = (*const u8, *mut u8)> + use<> {
        let (src, dst) = (self.src, self.dst);
        self.offsets().map(move |(from, to)| (src.wrapping_offset(from), dst.wrapping_offset(to)))
    }

    #[inline(always)]
    unsafe fn copy<V: Vector>(self, size: usize) {
        let (len, mut ahead) = (self.row.len * size, self.state.ahead);
        for (src, dst) in self.pointers() {
            ahead.advance(len);
            // SAFETY: the row is dense and valid on both sides.
            unsafe { copy_inline::<V>(src, dst, len) }
        }
        self.state.ahead = ahead;
    }

    #[inline(always)]
    unsafe fn stream<V: Vector>(self, size: usize) {
        let len = self.row.len * size;
        for (src, dst) in self.pointers() {
            let next = src.wrapping_offset(self.rows.src);
            // SAFETY: the row is dense and valid on both sides.
            unsafe { StreamCopy { from: Reader { src, len, next }, dst }.run::<V>() }
        }
    }

    #[inline(always)]
    unsafe fn write_lines<V: Vector>(self, size: usize) {
        let (len, pointers, mut ahead) = (self.row.len * size, self.pointers(), self.state.ahead);
        let writer = self.state.writer.as_mut().expect("a plan that writes lines has a writer");
        for (src, dst) in pointers {
            // SAFETY: the row is valid, and scratch has a line to spare on both sides.
            unsafe { writer.write::<V>(src, dst, 0..len * 8, &mut ahead) };
            writer.next_row();
        }
        self.state.ahead = ahead;
    }

    #[inline(always)]
    unsafe fn strided<V: Vector, const E: usize>(self) {
        let Dim { len, src: src_step, dst: dst_step } = self.row;
        for (src, dst) in self.pointers() {
            self.state.ahead.advance(len * E);
            // SAFETY: the row is valid on both sides.
            unsafe {
                if dst_step == E as isize && len * E > V::BYTES {
                    gather::<V, E>(src, src_step, dst, len);
                } else if dst_step == E as isize && len * E > LANE {
                    gather::<Lane, E>(src, src_step, dst, len);
                } else if src_step == E as isize && dst_step == 2 * E as isize && E < LANE {
                    spread::<V, E>(src, dst, len * E);
                } else {
                    move_each::<E>(src, dst, self.row);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn pack<V: Vector, const BITS: usize>(mut self) {
        let (len, step) = (self.row.len, self.row.dst as usize);
        for (from, to) in self.offsets() {
            // SAFETY: the row is valid on both sides.
            unsafe {
                let (src, to) = (self.src.offset(from), to as usize);
                if step == 1 {
                    self.pack_row::<V, BITS>(src, to);
                } else {
                    (0..len).for_each(|i| write_packed(self.dst, to + i * step, BITS, *src.add(i)));
                }
            }
        }
    }

    /// Packs the row at `src` into consecutive elements from `to`: its whole lines in place if it is long, and the
    /// rest through scratch.
    #[inline(always)]
    unsafe fn pack_row<V: Vector, const BITS: usize>(&mut self, src: *const u8, to: usize) {
        let (per_byte, len) = (8 / BITS, self.row.len);
        let RowState { ahead, writer, scratch } = self.state;
        let (packed, per_line) = (scratch.wrapping_add(LINE), LINE * per_byte);
        let mut at = 0;
        while at < len {
            let (dst, skip) = (self.dst.wrapping_add((to + at) / per_byte), (to + at) % per_byte);
            let into_line = dst.addr() % LINE * per_byte + skip;
            // SAFETY: the row is valid on both sides, and a chunk fits the scratch with a line to spare.
            unsafe {
                if into_line == 0 && len - at >= PACKED_CHUNK * per_byte {
                    let reader = Reader { src, len, next: src.wrapping_offset(self.rows.src) };
                    for line in 0..(len - at) / per_line {
                        ahead.advance(per_line);
                        (0..per_byte).for_each(|i| reader.prefetch_after(at + i * LINE));
                        pack_line::<V, BITS>(src.add(at), dst.add(line * LINE), writer.is_some());
                        at += per_line;
                    }
                    continue;
                }
                let count = (PACKED_CHUNK * per_byte - into_line).min(len - at);
                let bits = skip * BITS..(skip + count) * BITS;
                ahead.advance(count);
                pack::<V, BITS>(src.add(at), packed, skip, count);
                match writer {
                    Some(writer) => writer.write::<V>(packed, dst, bits, &mut Ahead::default()),
                    None => copy_bits(packed, dst, bits),
                }
                at += count;
            }
        }
        writer.iter_mut().for_each(|writer| writer.next_row());
    }

    #[inline(always)]
    unsafe fn fold<V: Vector, const BITS: usize>(self, step: isize) {
        let (len, mut ahead) = (self.row.len, self.state.ahead);
        for (src, dst) in self.pointers() {
            ahead.advance(len);
            // SAFETY: the rows are dense and valid on both sides.
            unsafe { fold::<V, BITS>(src, step, dst, len) }
        }
        self.state.ahead = ahead;
    }

    #[inline(always)]
    unsafe fn stream_unpacked<V: Vector, const BITS: usize>(self) {
        let (per_byte, len) = (8 / BITS, self.row.len);
        for (from, to) in self.offsets() {
            let (from, dst) = (from as usize, self.dst.wrapping_offset(to));
            let byte = |element: usize| self.src.wrapping_add(element / per_byte);
            let next = byte(from.wrapping_add_signed(self.rows.src));
            let reader = Reader { src: byte(from), len: len / per_byte, next };
            let head = (dst.addr().wrapping_neg() % LINE).min(len);
            let end = len - (len - head) % (LINE * per_byte);
            // SAFETY: the head, the aligned lines and the tail make up the row, which is valid on both sides.
            unsafe {
                for at in (head..end).step_by(LINE * per_byte) {
                    reader.prefetch_after(at / per_byte);
                    unpack_lines::<V, BITS>(byte(from + at), dst.add(at), (from + head) % per_byte);
                }
                for (at, count) in [(0, head), (end, len - end)] {
                    unpack::<V, BITS>(byte(from + at), dst.add(at), (from + at) % per_byte, count);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn unpack<V: Vector, const BITS: usize>(self) {
        let (per_byte, len, step) = (8 / BITS, self.row.len, self.row.src);
        for (from, to) in self.offsets() {
            self.state.ahead.advance(len);
            // SAFETY: the row is valid on both sides.
            unsafe {
                let dst = self.dst.offset(to);
                if step == 1 {
                    unpack::<V, BITS>(
                        self.src.add(from as usize / per_byte),
                        dst,
                        from as usize % per_byte,
                        len,
                    );
                } else {
                    (0..len).for_each(|i| {
                        *dst.add(i) =
                            read_packed(self.src, (from + i as isize * step) as usize, BITS)
                    });
                }
            }
        }
    }
}

/// Moves a row one element at a time.
#[inline(always)]
unsafe fn move_each<const E: usize>(src: *const u8, dst: *mut u8, row: Dim) {
    for i in 0..row.len as isize {
        // SAFETY: the caller vouches for the row.
        unsafe { dst.offset(i * row.dst).copy_from_nonoverlapping(src.offset(i * row.src), E) }
    }
}

/// Fills `dst` with `len` elements, more than a vector, that lie `step` bytes apart.
#[inline(always)]
unsafe fn gather<V: Vector, const E: usize>(src: *const u8, step: isize, dst: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the row.
    unsafe {
        match step {
            0 => broadcast::<V, E>(src, dst, len * E),
            _ if step == -(E as isize) => reverse::<V, E>(src, dst, len * E),
            _ if step == 2 * E as isize && E < LANE => every_other::<V, E>(src, dst, len * E),
            _ => move_each::<E>(src, dst, Dim { len, src: step, dst: E as isize }),
        }
    }
}

/// Fills `bytes` of `dst`, at least a vector, with the elements from `src` downwards.
#[inline(always)]
unsafe fn reverse<V: Vector, const E: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    for at in steps(bytes, V::BYTES) {
        // SAFETY: the vector lies in the row on both sides.
        unsafe {
            let lanes = V::load_lanes(src.sub(at + LANE - E), -(LANE as isize));
            if E < LANE { lanes.reverse::<E>() } else { lanes }.store(dst.add(at));
        }
    }
}

/// Fills `bytes` of `dst`, at least a vector, with the element at `src`.
#[inline(always)]
unsafe fn broadcast<V: Vector, const E: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    // SAFETY: the lane holds `LANE / E` elements, and every vector lies in the row.
    unsafe {
        let mut lane = [0u8; LANE];
        lane.as_chunks_mut::<E>().0.fill(src.cast::<[u8; E]>().read());
        let vector = V::load_lanes(lane.as_ptr(), 0);
        for at in steps(bytes, V::BYTES) {
            vector.store(dst.add(at));
        }
    }
}

/// Fills `bytes` of `dst`, more than a vector, with every other element of `src`.
#[inline(always)]
unsafe fn every_other<V: Vector, const E: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    // The last element moves alone: a vector would read the gap after it, which may not exist.
    let body = bytes - E;
    // SAFETY: every load lies between the row's first and last element.
    unsafe {
        for at in steps(body, V::BYTES) {
            let (first, second) = (V::load(src.add(2 * at)), V::load(src.add(2 * at + V::BYTES)));
            first.unzip_whole::<E>(second).0.store(dst.add(at));
        }
        dst.add(body).copy_from_nonoverlapping(src.add(2 * body), E);
    }
}

/// Puts `bytes` of `src` in every other element of `dst`. The gaps may be another thread's, so they
/// are not even written back as they were.
#[inline(always)]
unsafe fn spread<V: Vector, const E: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    const GROUP: usize = 16;
    // SAFETY: every load lies in the row, and every store is of its elements.
    unsafe {
        if V::HAS_MASKS && bytes >= V::BYTES {
            for at in steps(bytes, V::BYTES) {
                let vector = V::load(src.add(at));
                let (low, high) = vector.zip_whole::<E>(vector);
                low.store_evens::<E>(dst.add(2 * at));
                high.store_evens::<E>(dst.add(2 * at + V::BYTES));
            }
            return;
        }
        let body = bytes / GROUP * GROUP;
        for at in (0..body).step_by(GROUP) {
            for word in [at, at + 8] {
                // One load serves several stores, which are all that limits this.
                let loaded = u64::from_le(src.add(word).cast::<u64>().read_unaligned());
                for i in (0..8).step_by(E) {
                    let element = (loaded >> (8 * i)).to_le_bytes();
                    dst.add(2 * (word + i)).copy_from_nonoverlapping(element.as_ptr(), E.min(8));
                }
            }
        }
        let rest = Dim { len: (bytes - body) / E, src: E as isize, dst: 2 * E as isize };
        move_each::<E>(src.add(body), dst.wrapping_add(2 * body), rest);
    }
}

/// Writes out all that a line writer holds.
pub struct FinishLines<'a>(pub &'a mut LineWriter);

impl Kernel for FinishLines<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the caller vouches for the destinations that the writer was given.
        unsafe { self.0.finish::<V>() }
    }
}
