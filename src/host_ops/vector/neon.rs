//! 16-byte vectors with NEON, which every AArch64 CPU has.

use std::arch::aarch64::*;

use super::traits::{Kernel, Vector, evens_first_order, reverse_order};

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

    #[inline(always)]
    unsafe fn splat(byte: u8) -> Self {
        vdupq_n_u8(byte)
    }

    #[inline(always)]
    unsafe fn load(src: *const u8) -> Self {
        vld1q_u8(src)
    }

    #[inline(always)]
    unsafe fn load_lanes(src: *const u8, _step: isize) -> Self {
        Self::load(src)
    }

    #[inline(always)]
    unsafe fn store(self, dst: *mut u8) {
        vst1q_u8(dst, self)
    }

    #[inline(always)]
    unsafe fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) {
        self.store(dst(0))
    }

    #[inline(always)]
    unsafe fn stream(self, dst: *mut u8) {
        self.store(dst)
    }

    #[inline(always)]
    unsafe fn and(self, other: Self) -> Self {
        vandq_u8(self, other)
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        vorrq_u8(self, other)
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        veorq_u8(self, other)
    }

    #[inline(always)]
    unsafe fn is_zero(self) -> bool {
        vmaxvq_u32(vreinterpretq_u32_u8(self)) == 0
    }

    #[inline(always)]
    unsafe fn shift_left(self, bits: usize) -> Self {
        vreinterpretq_u8_u16(vshlq_u16(vreinterpretq_u16_u8(self), vdupq_n_s16(bits as i16)))
    }

    #[inline(always)]
    unsafe fn shift_right(self, bits: usize) -> Self {
        vreinterpretq_u8_u16(vshlq_u16(vreinterpretq_u16_u8(self), vdupq_n_s16(-(bits as i16))))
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

    #[inline(always)]
    unsafe fn evens_first<const E: usize>(self) -> Self {
        vqtbl1q_u8(self, vld1q_u8(const { &evens_first_order(E) }.as_ptr()))
    }

    #[inline(always)]
    unsafe fn reverse<const E: usize>(self) -> Self {
        vqtbl1q_u8(self, vld1q_u8(const { &reverse_order(E) }.as_ptr()))
    }
}
