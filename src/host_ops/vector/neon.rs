//! 16-byte vectors with NEON, which every AArch64 CPU has.

use std::arch::aarch64::*;

use super::traits::{Kernel, LANE, Vector, evens_first_order, operations, reverse_order};

/// A vector of one lane, which a kernel for any set may use for what is too short for its own.
pub type Lane = uint8x16_t;

#[inline(never)]
pub unsafe fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<uint8x16_t>()
}

/// Does nothing: these CPUs notice whole-line writes by themselves, so streaming stores are plain ones.
#[inline(always)]
pub fn fence() {}

/// Asks for a cache line that will soon be read. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    }
}

impl Vector for uint8x16_t {
    const BYTES: usize = 16;

    operations! {
        fn splat(byte: u8) -> Self = vdupq_n_u8(byte);
        fn load(src: *const u8) -> Self = vld1q_u8(src);
        fn load_lanes(src: *const u8, _step: isize) -> Self = Self::load(src);
        fn store(self, dst: *mut u8) = vst1q_u8(dst, self);
        fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) = self.store(dst(0));
        fn stream(self, dst: *mut u8) = self.store(dst);
        fn and(self, other: Self) -> Self = vandq_u8(self, other);
        fn or(self, other: Self) -> Self = vorrq_u8(self, other);
        fn xor(self, other: Self) -> Self = veorq_u8(self, other);
        fn is_zero(self) -> bool = vmaxvq_u32(vreinterpretq_u32_u8(self)) == 0;
        fn shift_left(self, bits: usize) -> Self =
            vreinterpretq_u8_u16(vshlq_u16(vreinterpretq_u16_u8(self), vdupq_n_s16(bits as i16)));
        fn shift_right(self, bits: usize) -> Self =
            vreinterpretq_u8_u16(vshlq_u16(vreinterpretq_u16_u8(self), vdupq_n_s16(-(bits as i16))));
        fn evens_first<const E: usize>(self) -> Self =
            shuffle(self, const { &evens_first_order(E) });
        fn reverse<const E: usize>(self) -> Self = shuffle(self, const { &reverse_order(E) });
    }

    #[inline(always)]
    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self) {
        match E {
            1 => (vzip1q_u8(self, other), vzip2q_u8(self, other)),
            2 => {
                let (a, b) = (vreinterpretq_u16_u8(self), vreinterpretq_u16_u8(other));
                (vreinterpretq_u8_u16(vzip1q_u16(a, b)), vreinterpretq_u8_u16(vzip2q_u16(a, b)))
            }
            4 => {
                let (a, b) = (vreinterpretq_u32_u8(self), vreinterpretq_u32_u8(other));
                (vreinterpretq_u8_u32(vzip1q_u32(a, b)), vreinterpretq_u8_u32(vzip2q_u32(a, b)))
            }
            _ => {
                let (a, b) = (vreinterpretq_u64_u8(self), vreinterpretq_u64_u8(other));
                (vreinterpretq_u8_u64(vzip1q_u64(a, b)), vreinterpretq_u8_u64(vzip2q_u64(a, b)))
            }
        }
    }
}

/// Takes each byte of a lane from the place that `order` gives.
#[inline(always)]
unsafe fn shuffle(vector: uint8x16_t, order: &[u8; LANE]) -> uint8x16_t {
    vqtbl1q_u8(vector, vld1q_u8(order.as_ptr()))
}
