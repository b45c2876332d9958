//! Packs and unpacks runs of elements of `BITS` bits: 1, 2 or 4.
//!
//! Both work in rounds that halve or double the bits in each byte, so one loop serves all three sizes.

use crate::host_ops::vector::{LANE, LINE, Vector, prefetch};

use super::ranges::READ_AHEAD;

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
    // SAFETY: the head, the whole bytes and the tail make up the run; the last vector overlaps the one before.
    unsafe {
        let head = ((per_byte - skip) % per_byte).min(len);
        if head != 0 {
            *dst = pack_byte::<BITS>(src, head) << (skip * BITS);
        }
        let (src, dst) = (src.add(head), dst.add(usize::from(head != 0)));
        let (bytes, tail) = ((len - head) / per_byte, (len - head) % per_byte);
        if bytes >= V::BYTES {
            for at in (0..bytes).step_by(V::BYTES) {
                let at = at.min(bytes - V::BYTES);
                if len > READ_AHEAD / 2 {
                    for line in 0..(per_byte * V::BYTES).div_ceil(LINE) {
                        prefetch(src.wrapping_add(at * per_byte + line * LINE + READ_AHEAD));
                    }
                }
                pack_vector::<V, BITS>(src.add(at * per_byte)).store(dst.add(at));
            }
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

#[inline(always)]
unsafe fn pack_vector<V: Vector, const BITS: usize>(src: *const u8) -> V {
    let per_byte = 8 / BITS;
    // SAFETY: the caller vouches for `per_byte` vectors, which the lanes cover exactly.
    unsafe {
        let mut vectors = [V::splat(0); 8];
        for (i, vector) in vectors[..per_byte].iter_mut().enumerate() {
            *vector = V::load_lanes(src.add(i * LANE), (per_byte * LANE) as isize)
                .and(V::splat(low_bits(BITS)));
        }
        for round in 0..per_byte.ilog2() {
            for i in 0..per_byte >> (round + 1) {
                let (even, odd) = vectors[2 * i].unzip::<1>(vectors[2 * i + 1]);
                vectors[i] = even.or(odd.shift_left(BITS << round));
            }
        }
        vectors[0]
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
    let vector_bytes = if bytes >= V::BYTES { bytes } else { 0 };
    // SAFETY: every byte read holds an element of the run; the last vector overlaps the one before.
    unsafe {
        for at in (0..vector_bytes).step_by(V::BYTES) {
            let at = at.min(bytes - V::BYTES);
            unpack_vector::<V, BITS>(
                V::load(src.add(usize::from(head != 0) + at)),
                dst.add(head + at * per_byte),
            );
        }
        for rest in [0..head, head + vector_bytes * per_byte..len] {
            for i in rest {
                *dst.add(i) = *src.add((skip + i) / per_byte) >> ((skip + i) % per_byte * BITS)
                    & low_bits(BITS);
            }
        }
    }
}

#[inline(always)]
unsafe fn unpack_vector<V: Vector, const BITS: usize>(packed: V, dst: *mut u8) {
    let per_byte = 8 / BITS;
    let mut vectors = [packed; 8];
    // SAFETY: the caller vouches for `per_byte` vectors, which the lanes cover exactly.
    unsafe {
        for round in 0..per_byte.ilog2() {
            let (bits, mask) = (4 >> round, V::splat(low_bits(4 >> round)));
            for i in (0..1 << round).rev() {
                let (low, high) = (vectors[i].and(mask), vectors[i].shift_right(bits).and(mask));
                (vectors[2 * i], vectors[2 * i + 1]) = low.zip::<1>(high);
            }
        }
        for (i, vector) in vectors[..per_byte].iter().enumerate() {
            vector.store_lanes(|lane| dst.add((lane * per_byte + i) * LANE));
        }
    }
}
