//! The reference that every vector level is tested against, one element at a time.

use std::sync::atomic::{AtomicU8, Ordering};

use super::block::Direction;
use super::cast::Cast;
use super::dims::{Region, for_each_offset};

/// Where a range differs from the byte that it should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The offset of the first wrong byte.
    pub first: usize,
    /// The offset of the last wrong byte.
    pub last: usize,
    /// The number of wrong bytes.
    pub count: usize,
}

impl Damage {
    /// Adds the damage to a piece that starts at `offset` to that of the whole.
    pub fn add_to(self, whole: &mut Option<Damage>, offset: usize) {
        let (first, last) = (offset + self.first, offset + self.last);
        let whole = whole.get_or_insert(Damage { first, last, count: 0 });
        whole.first = whole.first.min(first);
        whole.last = whole.last.max(last);
        whole.count += self.count;
    }
}

/// Finds the bytes that differ from `expected`, whose byte `a % 8` belongs at the address `a`.
pub fn scan(bytes: &[u8], expected: [u8; 8]) -> Option<Damage> {
    let is_wrong = |byte: &u8| *byte != expected[std::ptr::from_ref(byte).addr() % 8];
    let (first, last) = (bytes.iter().position(is_wrong)?, bytes.iter().rposition(is_wrong)?);
    Some(Damage { first, last, count: bytes.iter().filter(|byte| is_wrong(byte)).count() })
}

/// Sets the bits of `*byte` under `mask` to those of `value`, atomically.
///
/// # Safety
/// The byte is writable.
#[inline]
pub unsafe fn merge_bits(byte: *mut u8, value: u8, mask: u8) {
    // SAFETY: the caller vouches for the byte, and all who share it update it here.
    let byte = unsafe { AtomicU8::from_ptr(byte) };
    // Nobody else changes our bits, so flipping the ones that differ needs no retry.
    byte.fetch_xor((byte.load(Ordering::Relaxed) ^ value) & mask, Ordering::Relaxed);
}

/// Writes element `index` of a packed array.
///
/// # Safety
/// The byte that holds the element is writable.
#[inline]
pub unsafe fn write_packed(array: *mut u8, index: usize, bits: usize, value: u8) {
    let shift = index % (8 / bits) * bits;
    // SAFETY: the caller vouches for the element.
    unsafe { merge_bits(array.add(index / (8 / bits)), value << shift, ((1 << bits) - 1) << shift) }
}

/// Reads element `index` of a packed array.
///
/// # Safety
/// The byte that holds the element is readable.
#[inline]
pub unsafe fn read_packed(array: *const u8, index: usize, bits: usize) -> u8 {
    // SAFETY: the caller vouches for the element.
    unsafe { *array.add(index / (8 / bits)) >> (index % (8 / bits) * bits) & ((1 << bits) - 1) }
}

/// Moves a region of elements of `bits`.
///
/// # Safety
/// Every element of the region is valid on both sides.
pub unsafe fn relayout(way: Direction, bits: usize, region: &Region, src: *const u8, dst: *mut u8) {
    // SAFETY: every position visited is an element of the region.
    for_each_offset(&region.dims, region.src, region.dst, &mut |from, to| unsafe {
        match way {
            _ if bits >= 8 => dst.offset(to).copy_from_nonoverlapping(src.offset(from), bits / 8),
            Direction::ToDevice => write_packed(dst, to as usize, bits, *src.offset(from)),
            Direction::ToHost => *dst.offset(to) = read_packed(src, from as usize, bits),
        }
    });
}

/// Casts a region one element at a time.
///
/// # Safety
/// Every element of the region is valid on both sides.
pub unsafe fn cast(cast: Cast, src_bits: usize, region: &Region, src: *const u8, dst: *mut u8) {
    // SAFETY: as the caller promised.
    for_each_offset(&region.dims, region.src, region.dst, &mut |from, to| unsafe {
        let unpacked = (src_bits < 8).then(|| read_packed(src, from as usize, src_bits));
        let src = unpacked.as_ref().map_or(src.wrapping_offset(from), std::ptr::from_ref);
        cast.convert(src, dst.offset(cast.dst_bytes(to)), [0; 4].as_mut_ptr(), 1)
    });
}
