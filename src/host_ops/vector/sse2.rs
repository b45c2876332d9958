//! 16-byte vectors with SSE2, which every x86-64 CPU has.

use std::arch::x86_64::*;

use super::traits::{Kernel, Vector, operations};

/// A vector of one lane, which a kernel for any set may use for what is too short for its own.
pub type Lane = __m128i;

#[inline(never)]
pub unsafe fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<__m128i>()
}

/// Orders earlier streaming stores before later stores.
#[inline(always)]
pub fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() }
}

/// Asks for a cache line that will soon be read. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

impl Vector for __m128i {
    const BYTES: usize = 16;

    operations! {
        fn splat(byte: u8) -> Self = _mm_set1_epi8(byte as i8);
        fn load(src: *const u8) -> Self = _mm_loadu_si128(src.cast());
        fn load_lanes(src: *const u8, _step: isize) -> Self = Self::load(src);
        fn store(self, dst: *mut u8) = _mm_storeu_si128(dst.cast(), self);
        fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) = self.store(dst(0));
        fn stream(self, dst: *mut u8) = _mm_stream_si128(dst.cast(), self);
        fn and(self, other: Self) -> Self = _mm_and_si128(self, other);
        fn or(self, other: Self) -> Self = _mm_or_si128(self, other);
        fn xor(self, other: Self) -> Self = _mm_xor_si128(self, other);
        fn is_zero(self) -> bool =
            _mm_movemask_epi8(_mm_cmpeq_epi8(self, _mm_setzero_si128())) == 0xffff;
        fn shift_left(self, bits: usize) -> Self =
            _mm_sll_epi16(self, _mm_cvtsi32_si128(bits as i32));
        fn shift_right(self, bits: usize) -> Self =
            _mm_srl_epi16(self, _mm_cvtsi32_si128(bits as i32));
    }

    #[inline(always)]
    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self) {
        match E {
            1 => (_mm_unpacklo_epi8(self, other), _mm_unpackhi_epi8(self, other)),
            2 => (_mm_unpacklo_epi16(self, other), _mm_unpackhi_epi16(self, other)),
            4 => (_mm_unpacklo_epi32(self, other), _mm_unpackhi_epi32(self, other)),
            _ => (_mm_unpacklo_epi64(self, other), _mm_unpackhi_epi64(self, other)),
        }
    }

    #[inline(always)]
    unsafe fn evens_first<const E: usize>(self) -> Self {
        const ORDER: i32 = 0b11_01_10_00;
        match E {
            1 => _mm_packus_epi16(self.and(_mm_set1_epi16(0xff)), self.shift_right(8)),
            2 => _mm_shuffle_epi32::<ORDER>(_mm_shufflehi_epi16::<ORDER>(_mm_shufflelo_epi16::<
                ORDER,
            >(self))),
            4 => _mm_shuffle_epi32::<ORDER>(self),
            _ => self,
        }
    }

    #[inline(always)]
    unsafe fn reverse<const E: usize>(self) -> Self {
        const ORDER: i32 = 0b00_01_10_11;
        if E == 4 {
            return _mm_shuffle_epi32::<ORDER>(self);
        }
        let halves = _mm_shuffle_epi32::<0b01_00_11_10>(self);
        let words = _mm_shufflehi_epi16::<ORDER>(_mm_shufflelo_epi16::<ORDER>(halves));
        match E {
            1 => words.shift_left(8).or(words.shift_right(8)),
            2 => words,
            _ => halves,
        }
    }
}
