//! Kernels that change which axis is innermost, for one tile.
//!
//! All rest on the riffle: zipping the first half of `n` elements with the second moves element `i` to
//! `2 * i mod (n - 1)`. So `log2(r)` riffles transpose a matrix of `r` rows, and as many unriffles one of `r` columns.

use super::ahead::Ahead;
use super::ranges::{copy_ends, copy_inline, steps};
use crate::host_ops::vector::{Kernel, LANE, Vector};

/// How a matrix is transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// In squares with the side of a lane. A source row holds at least a vector, and a column at least a lane.
    Squares,
    /// The source rows are each shorter than a lane, and lie end to end.
    Split(LongSide),
    /// The columns are each shorter than a lane, and are written end to end.
    Merge(LongSide),
    /// There is one column, whose cells have any size and move one at a time.
    Cells,
}

/// The long side of a narrow matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LongSide {
    /// The number of cells, which fill at least two vectors.
    pub len: usize,
    /// Whether the source is walked downwards.
    pub reversed: bool,
}

/// Matrices of the same shape, whose rows are dense in the source and whose columns are dense in the destination.
#[derive(Clone, Debug)]
pub struct Matrices {
    pub method: Method,
    /// Bytes in a cell: 1, 2, 4 or 8, except for [`Method::Cells`].
    pub cell: usize,
    /// The source offset of each row; unused by [`Method::Split`].
    pub rows: Vec<isize>,
    /// The destination offset of each column; unused by [`Method::Merge`] and [`Method::Cells`].
    pub columns: Vec<isize>,
    /// The source and destination offset of each matrix.
    pub origins: Vec<(isize, isize)>,
}

/// Transposes matrices from `src` to `dst`, touching no byte but their cells.
pub struct Shuffle<'a, 'b> {
    pub matrices: &'a Matrices,
    pub src: *const u8,
    pub dst: *mut u8,
    pub ahead: &'a mut Ahead<'b>,
}

impl Kernel for Shuffle<'_, '_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the caller vouches for the cells.
        unsafe {
            match (self.matrices.method, self.matrices.cell) {
                (Method::Cells, _) => self.cells::<V>(),
                (_, 1) => self.vectors::<V, 1, 16>(),
                (_, 2) => self.vectors::<V, 2, 8>(),
                (_, 4) => self.vectors::<V, 4, 4>(),
                _ => self.vectors::<V, 8, 2>(),
            }
        }
    }
}

impl Shuffle<'_, '_> {
    /// A lane holds `N` cells of `E` bytes.
    #[inline(always)]
    unsafe fn vectors<V: Vector, const E: usize, const N: usize>(self) {
        let Matrices { method, rows, columns, origins, .. } = self.matrices;
        let mut ahead = *self.ahead;
        for &(from, to) in origins {
            let (src, dst, ahead) =
                (self.src.wrapping_offset(from), self.dst.wrapping_offset(to), &mut ahead);
            // SAFETY: the caller vouches for the cells. The common widths are spelled out, so that they are compiled
            // with a constant count and stay in registers.
            unsafe {
                match (*method, rows.len(), columns.len()) {
                    (Method::Split(long), _, 2) if N > 2 => {
                        split::<V, E>(src, dst, &columns[..2], long, ahead)
                    }
                    (Method::Split(long), _, 3) if N > 3 => {
                        split::<V, E>(src, dst, &columns[..3], long, ahead)
                    }
                    (Method::Split(long), _, 4) if N > 4 => {
                        split::<V, E>(src, dst, &columns[..4], long, ahead)
                    }
                    (Method::Split(long), ..) if N > 4 => {
                        split::<V, E>(src, dst, columns, long, ahead)
                    }
                    (Method::Merge(long), 2, _) if N > 2 => {
                        merge::<V, E>(src, dst, &rows[..2], long, ahead)
                    }
                    (Method::Merge(long), 3, _) if N > 3 => {
                        merge::<V, E>(src, dst, &rows[..3], long, ahead)
                    }
                    (Method::Merge(long), 4, _) if N > 4 => {
                        merge::<V, E>(src, dst, &rows[..4], long, ahead)
                    }
                    (Method::Merge(long), ..) if N > 4 => {
                        merge::<V, E>(src, dst, rows, long, ahead)
                    }
                    _ => squares::<V, E, N>(src, dst, rows, columns, ahead),
                }
            }
        }
        *self.ahead = ahead;
    }

    #[inline(always)]
    unsafe fn cells<V: Vector>(self) {
        // SAFETY: each arm moves exactly `cell` bytes, which the caller vouches for.
        unsafe {
            match self.matrices.cell {
                1 => self.each_cell(1, |src, dst| *dst = *src),
                2 => self.each_cell(2, |src, dst| dst.copy_from_nonoverlapping(src, 2)),
                3 => self.each_cell(3, |src, dst| dst.copy_from_nonoverlapping(src, 3)),
                4 => self.each_cell(4, |src, dst| dst.copy_from_nonoverlapping(src, 4)),
                8 => self.each_cell(8, |src, dst| dst.copy_from_nonoverlapping(src, 8)),
                16 => self.each_cell(16, |src, dst| dst.copy_from_nonoverlapping(src, 16)),
                cell @ ..8 => self.each_cell(cell, |src, dst| copy_ends::<4>(src, dst, cell)),
                cell @ ..16 => self.each_cell(cell, |src, dst| copy_ends::<8>(src, dst, cell)),
                cell @ ..=32 => self.each_cell(cell, |src, dst| copy_ends::<16>(src, dst, cell)),
                cell @ ..=64 => self.each_cell(cell, |src, dst| copy_ends::<32>(src, dst, cell)),
                cell => self.each_cell(
                    cell,
                    #[inline(always)]
                    |src, dst| copy_inline::<V>(src, dst, cell),
                ),
            }
        }
    }

    #[inline(always)]
    fn each_cell(self, cell: usize, copy: impl Fn(*const u8, *mut u8)) {
        let Matrices { rows, origins, .. } = self.matrices;
        let (batch, mut ahead) = (if cell > 64 { 4 } else { 32 }, *self.ahead);
        for &(from, to) in origins {
            let (src, mut dst) = (self.src.wrapping_offset(from), self.dst.wrapping_offset(to));
            for rows in rows.chunks(batch) {
                ahead.advance(rows.len() * cell);
                for &row in rows {
                    copy(src.wrapping_offset(row), dst);
                    dst = dst.wrapping_add(cell);
                }
            }
        }
        *self.ahead = ahead;
    }
}

/// The most vectors that a riffle takes: two for each of fewer than a lane's worth of rows.
const MAX_VECTORS: usize = 2 * LANE;

/// Riffles each lane of the first `2 * half` vectors of `from` into `to`.
#[inline(always)]
unsafe fn riffle<V: Vector, const E: usize>(from: *const V, to: *mut V, half: usize) {
    for i in 0..half {
        // SAFETY: the caller vouches for `2 * half` vectors on each side.
        unsafe {
            let (low, high) = from.add(i).read().zip::<E>(from.add(half + i).read());
            to.add(2 * i).write(low);
            to.add(2 * i + 1).write(high);
        }
    }
}

/// Undoes [`riffle`].
#[inline(always)]
unsafe fn unriffle<V: Vector, const E: usize>(from: *const V, to: *mut V, half: usize) {
    for i in 0..half {
        // SAFETY: the caller vouches for `2 * half` vectors on each side.
        unsafe {
            let (even, odd) = from.add(2 * i).read().unzip::<E>(from.add(2 * i + 1).read());
            to.add(i).write(even);
            to.add(half + i).write(odd);
        }
    }
}

/// Riffles or unriffles the first `2 * half` vectors of `a`, up to five times, with `b` as a spare. Returns the result.
#[inline(always)]
unsafe fn rounds<V: Vector, const E: usize>(
    a: *mut V,
    b: *mut V,
    half: usize,
    count: u32,
    undo: bool,
) -> *mut V {
    // Spelled out, since a loop that is not unrolled would force the vectors into memory.
    macro_rules! round {
        ($index:literal, $from:ident, $to:ident) => {
            if count == $index {
                return $from;
            }
            // SAFETY: the caller vouches for `2 * half` vectors on each side.
            unsafe {
                if undo {
                    unriffle::<V, E>($from, $to, half)
                } else {
                    riffle::<V, E>($from, $to, half)
                }
            }
        };
    }
    round!(0, a, b);
    round!(1, b, a);
    round!(2, a, b);
    round!(3, b, a);
    round!(4, a, b);
    b
}

#[inline(always)]
unsafe fn squares<V: Vector, const E: usize, const N: usize>(
    src: *const u8,
    dst: *mut u8,
    rows: &[isize],
    columns: &[isize],
    ahead: &mut Ahead,
) {
    let width = V::BYTES / E;
    // SAFETY: the last square in each direction overlaps the one before, so all lie in the matrix.
    unsafe {
        let (mut a, mut b) = ([V::splat(0); N], [V::splat(0); N]);
        for row in steps(rows.len(), N) {
            let (band, dst) =
                (rows.as_ptr().add(row).cast::<[isize; N]>().read(), dst.wrapping_add(row * E));
            for column in steps(columns.len(), width) {
                let (src, targets) = (src.wrapping_add(column * E), columns.as_ptr().add(column));
                ahead.advance(N * V::BYTES);
                for i in 0..N {
                    a[i] = V::load(src.wrapping_offset(band[i]));
                }
                let out = rounds::<V, E>(a.as_mut_ptr(), b.as_mut_ptr(), N / 2, N.ilog2(), false);
                for i in 0..N {
                    out.add(i)
                        .read()
                        .store_lanes(|lane| dst.wrapping_offset(*targets.add(lane * N + i)));
                }
            }
        }
    }
}

/// Deals short rows out to their columns. Each lane takes two lanes' worth of every column at a time.
#[inline(always)]
unsafe fn split<V: Vector, const E: usize>(
    src: *const u8,
    dst: *mut u8,
    columns: &[isize],
    long: LongSide,
    ahead: &mut Ahead,
) {
    let (count, bytes) = (columns.len(), long.len * E);
    let src = if long.reversed { src.wrapping_sub((bytes - E) * count) } else { src };
    let mut spare = std::mem::MaybeUninit::<[V; 2 * MAX_VECTORS]>::uninit();
    let a = spare.as_mut_ptr().cast::<V>();
    for at in steps(bytes, 2 * V::BYTES) {
        ahead.advance(2 * count * V::BYTES);
        // SAFETY: the last step overlaps the one before, so all lie in the matrix; `count` is below `LANE`.
        unsafe {
            for i in 0..2 * count {
                a.add(i).write(V::load_lanes(
                    src.add(at * count + i * LANE),
                    (2 * count * LANE) as isize,
                ));
            }
            let out = rounds::<V, E>(a, a.add(MAX_VECTORS), count, (2 * LANE / E).ilog2(), false);
            for (i, &column) in columns.iter().enumerate() {
                for half in 0..2 {
                    let (cells, dst, at) = (
                        out.add(2 * i + half).read(),
                        dst.wrapping_offset(column),
                        at + half * LANE,
                    );
                    if long.reversed {
                        cells
                            .reverse::<E>()
                            .store_lanes(|lane| dst.add(bytes - at - (2 * lane + 1) * LANE));
                    } else {
                        cells.store_lanes(|lane| dst.add(at + 2 * lane * LANE));
                    }
                }
            }
        }
    }
}

/// Interleaves a few long rows: the inverse of [`split`].
#[inline(always)]
unsafe fn merge<V: Vector, const E: usize>(
    src: *const u8,
    dst: *mut u8,
    rows: &[isize],
    long: LongSide,
    ahead: &mut Ahead,
) {
    let (count, bytes) = (rows.len(), long.len * E);
    let mut spare = std::mem::MaybeUninit::<[V; 2 * MAX_VECTORS]>::uninit();
    let a = spare.as_mut_ptr().cast::<V>();
    for at in steps(bytes, 2 * V::BYTES) {
        ahead.advance(2 * count * V::BYTES);
        // SAFETY: the last step overlaps the one before, so all lie in the matrix; `count` is below `LANE`.
        unsafe {
            for (i, &row) in rows.iter().enumerate() {
                for half in 0..2 {
                    let (src, at, step) =
                        (src.wrapping_offset(row), at + half * LANE, 2 * LANE as isize);
                    a.add(2 * i + half).write(if long.reversed {
                        V::load_lanes(src.sub(at + LANE - E), -step).reverse::<E>()
                    } else {
                        V::load_lanes(src.add(at), step)
                    });
                }
            }
            let out = if count.is_power_of_two() {
                rounds::<V, E>(a, a.add(MAX_VECTORS), count, count.ilog2(), false)
            } else {
                rounds::<V, E>(a, a.add(MAX_VECTORS), count, (2 * LANE / E).ilog2(), true)
            };
            for i in 0..2 * count {
                out.add(i)
                    .read()
                    .store_lanes(|lane| dst.add(at * count + (2 * count * lane + i) * LANE));
            }
        }
    }
}
