//! Packs and unpacks runs of elements of `BITS` bits: 1, 2 or 4.
//!
//! Both work in rounds that halve or double the bits in each byte, so one loop serves all three sizes.

use crate::host_ops::vector::{LANE, LINE, Lane, Vector};

use super::ranges::steps;

const fn low_bits(bits: usize) -> u8 {
    ((1u16 << bits) - 1) as u8
}

/// Packs `len` host bytes into `dst`, from its element `skip`, which is in the first byte. Spare bits become zero.
#[inline(always)]
pub unsafe fn pack<V: Vector, const BITS: usize>(
    src: *const u8,
    dst: *mut u8,
    skip: usize,
    len: usize,
) {
    let per_byte = 8 / BITS;
    // SAFETY: the head, the whole bytes and the tail make up the run.
    unsafe {
        let head = ((per_byte - skip) % per_byte).min(len);
        if head != 0 {
            *dst = pack_byte::<BITS>(src, head) << (skip * BITS);
        }
        let (src, dst) = (src.add(head), dst.add(usize::from(head != 0)));
        let (bytes, tail) = ((len - head) / per_byte, (len - head) % per_byte);
        if bytes >= V::BYTES {
            pack_vectors::<V, BITS>(src, dst, bytes);
        } else if bytes >= LANE {
            pack_vectors::<Lane, BITS>(src, dst, bytes);
        } else {
            for at in 0..bytes {
                *dst.add(at) = pack_byte::<BITS>(src.add(at * per_byte), per_byte);
            }
        }
        if tail != 0 {
            *dst.add(bytes) = pack_byte::<BITS>(src.add(bytes * per_byte), tail);
        }
    }
}

#[inline(always)]
unsafe fn pack_byte<const BITS: usize>(src: *const u8, count: usize) -> u8 {
    // SAFETY: the caller vouches for `count` bytes.
    (0..count).fold(0, |byte, i| byte | (unsafe { *src.add(i) } & low_bits(BITS)) << (i * BITS))
}

/// Makes `bytes` packed bytes, at least a vector.
#[inline(always)]
unsafe fn pack_vectors<V: Vector, const BITS: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    for at in steps(bytes, V::BYTES) {
        // SAFETY: the caller vouches for `bytes` at `dst`, and for their elements at `src`.
        unsafe { pack_vector::<V, BITS>(src.add(at * (8 / BITS))).store(dst.add(at)) }
    }
}

/// Makes one aligned line of packed bytes. The caller fences.
#[inline(always)]
pub unsafe fn pack_line<V: Vector, const BITS: usize>(
    src: *const u8,
    dst: *mut u8,
    streaming: bool,
) {
    for at in (0..LINE).step_by(V::BYTES) {
        // SAFETY: the caller vouches for the line, and for its elements at `src`.
        unsafe {
            let packed = pack_vector::<V, BITS>(src.add(at * (8 / BITS)));
            if streaming { packed.stream(dst.add(at)) } else { packed.store(dst.add(at)) }
        }
    }
}

#[inline(always)]
unsafe fn pack_vector<V: Vector, const BITS: usize>(src: *const u8) -> V {
    let per_byte = 8 / BITS;
    // SAFETY: the caller vouches for `per_byte` vectors.
    unsafe {
        let mut vectors = [V::splat(0); 8];
        for (i, vector) in vectors[..per_byte].iter_mut().enumerate() {
            *vector = V::load(src.add(i * V::BYTES)).and(V::splat(low_bits(BITS)));
        }
        for round in 0..per_byte.ilog2() {
            for i in 0..per_byte >> (round + 1) {
                let (even, odd) = vectors[2 * i].unzip_whole::<1>(vectors[2 * i + 1]);
                vectors[i] = even.or(odd.shift_left(BITS << round));
            }
        }
        vectors[0]
    }
}

/// Makes `len` bytes, each from one element of every row. The `8 / BITS` rows lie `step` bytes apart.
#[inline(always)]
pub unsafe fn fold<V: Vector, const BITS: usize>(
    src: *const u8,
    step: isize,
    dst: *mut u8,
    len: usize,
) {
    let row = |i: usize| src.wrapping_offset(i as isize * step);
    // SAFETY: the caller vouches for `len` bytes of each row, and of `dst`.
    unsafe {
        if len < V::BYTES {
            for at in 0..len {
                let element = |i| (*row(i).add(at) & low_bits(BITS)) << (i * BITS);
                *dst.add(at) = (0..8 / BITS).fold(0, |byte, i| byte | element(i));
            }
            return;
        }
        for at in steps(len, V::BYTES) {
            let mut bytes = V::splat(0);
            for i in 0..8 / BITS {
                let elements = V::load(row(i).add(at)).and(V::splat(low_bits(BITS)));
                bytes = bytes.or(elements.shift_left(i * BITS));
            }
            bytes.store(dst.add(at));
        }
    }
}

/// Unpacks `len` elements of `src`, from its element `skip`, which is in the first byte.
#[inline(always)]
pub unsafe fn unpack<V: Vector, const BITS: usize>(
    src: *const u8,
    dst: *mut u8,
    skip: usize,
    len: usize,
) {
    let per_byte = 8 / BITS;
    let head = ((per_byte - skip) % per_byte).min(len);
    let bytes = (len - head) / per_byte;
    let vector_bytes = if bytes >= LANE { bytes } else { 0 };
    // SAFETY: every byte read holds an element of the run.
    unsafe {
        let (packed, body) = (src.add(usize::from(head != 0)), dst.add(head));
        if bytes >= V::BYTES {
            unpack_vectors::<V, BITS>(packed, body, bytes);
        } else if bytes >= LANE {
            unpack_vectors::<Lane, BITS>(packed, body, bytes);
        }
        for rest in [0..head, head + vector_bytes * per_byte..len] {
            for i in rest {
                *dst.add(i) = *src.add((skip + i) / per_byte) >> ((skip + i) % per_byte * BITS)
                    & low_bits(BITS);
            }
        }
    }
}

/// Unpacks `bytes` packed bytes, at least a vector.
#[inline(always)]
unsafe fn unpack_vectors<V: Vector, const BITS: usize>(src: *const u8, dst: *mut u8, bytes: usize) {
    let per_byte = 8 / BITS;
    for at in steps(bytes, V::BYTES) {
        // SAFETY: the caller vouches for `bytes` at `src`, and for `per_byte` times as many at `dst`.
        unsafe {
            let vectors = unpack_vector::<V, BITS>(V::load(src.add(at)));
            for (i, vector) in vectors[..per_byte].iter().enumerate() {
                vector.store(dst.add(at * per_byte + i * V::BYTES));
            }
        }
    }
}

/// Streams the aligned lines that a line's worth of packed elements makes, from element `skip` of the first byte. The
/// caller fences.
#[inline(always)]
pub unsafe fn unpack_lines<V: Vector, const BITS: usize>(
    src: *const u8,
    dst: *mut u8,
    skip: usize,
) {
    let per_byte = 8 / BITS;
    for at in (0..LINE).step_by(V::BYTES) {
        // SAFETY: the caller vouches for the lines and for the elements, which reach a byte further if any is skipped.
        unsafe {
            let mut packed = V::load(src.add(at));
            if skip != 0 {
                let kept = 8 - skip * BITS;
                let low = packed.shift_right(8 - kept).and(V::splat(low_bits(kept)));
                packed = V::load(src.add(at + 1))
                    .shift_left(kept)
                    .and(V::splat(!low_bits(kept)))
                    .or(low);
            }
            for (i, vector) in unpack_vector::<V, BITS>(packed)[..per_byte].iter().enumerate() {
                vector.stream(dst.add(at * per_byte + i * V::BYTES));
            }
        }
    }
}

/// The first `8 / BITS` vectors hold the elements.
#[inline(always)]
unsafe fn unpack_vector<V: Vector, const BITS: usize>(packed: V) -> [V; 8] {
    let mut vectors = [packed; 8];
    for round in 0..(8 / BITS).ilog2() {
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            let (bits, mask) = (4 >> round, V::splat(low_bits(4 >> round)));
            for i in (0..1 << round).rev() {
                let (low, high) = (vectors[i].and(mask), vectors[i].shift_right(bits).and(mask));
                (vectors[2 * i], vectors[2 * i + 1]) = low.zip_whole::<1>(high);
            }
        }
    }
    vectors
}
