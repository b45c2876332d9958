//! 64-byte vectors with AVX-512 F and BW.

use std::arch::x86_64::*;

use super::traits::{
    Kernel, LANE, Vector, evens_first_order, evens_mask, operations, reverse_order,
};

#[target_feature(enable = "avx512f,avx512bw")]
pub unsafe fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<__m512i>()
}

impl Vector for __m512i {
    const BYTES: usize = 64;
    const HAS_MASKS: bool = true;

    operations! {
        fn splat(byte: u8) -> Self = _mm512_set1_epi8(byte as i8);
        fn load(src: *const u8) -> Self = _mm512_loadu_si512(src.cast());
        fn store(self, dst: *mut u8) = _mm512_storeu_si512(dst.cast(), self);
        fn store_evens<const E: usize>(self, dst: *mut u8) =
            _mm512_mask_storeu_epi8(dst.cast(), evens_mask(E), self);
        fn stream(self, dst: *mut u8) = _mm512_stream_si512(dst.cast(), self);
        fn and(self, other: Self) -> Self = _mm512_and_si512(self, other);
        fn or(self, other: Self) -> Self = _mm512_or_si512(self, other);
        fn xor(self, other: Self) -> Self = _mm512_xor_si512(self, other);
        fn is_zero(self) -> bool = _mm512_test_epi64_mask(self, self) == 0;
        fn shift_left(self, bits: usize) -> Self =
            _mm512_sll_epi16(self, _mm_cvtsi32_si128(bits as i32));
        fn shift_right(self, bits: usize) -> Self =
            _mm512_srl_epi16(self, _mm_cvtsi32_si128(bits as i32));
        fn unzip_lanes(self, other: Self) -> (Self, Self) =
            (_mm512_shuffle_i32x4::<0x88>(self, other), _mm512_shuffle_i32x4::<0xdd>(self, other));
        fn evens_first<const E: usize>(self) -> Self =
            shuffle(self, const { &evens_first_order(E) });
        fn reverse<const E: usize>(self) -> Self = shuffle(self, const { &reverse_order(E) });
    }

    #[inline(always)]
    unsafe fn load_lanes(src: *const u8, step: isize) -> Self {
        let (low, high) =
            (__m256i::load_lanes(src, step), __m256i::load_lanes(src.offset(2 * step), step));
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
    }

    #[inline(always)]
    unsafe fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) {
        _mm512_extracti32x4_epi32::<0>(self).store(dst(0));
        _mm512_extracti32x4_epi32::<1>(self).store(dst(1));
        _mm512_extracti32x4_epi32::<2>(self).store(dst(2));
        _mm512_extracti32x4_epi32::<3>(self).store(dst(3));
    }

    #[inline(always)]
    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self) {
        match E {
            1 => (_mm512_unpacklo_epi8(self, other), _mm512_unpackhi_epi8(self, other)),
            2 => (_mm512_unpacklo_epi16(self, other), _mm512_unpackhi_epi16(self, other)),
            4 => (_mm512_unpacklo_epi32(self, other), _mm512_unpackhi_epi32(self, other)),
            _ => (_mm512_unpacklo_epi64(self, other), _mm512_unpackhi_epi64(self, other)),
        }
    }

    #[inline(always)]
    unsafe fn zip_lanes(self, other: Self) -> (Self, Self) {
        let low = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
        let high = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
        (_mm512_permutex2var_epi64(self, low, other), _mm512_permutex2var_epi64(self, high, other))
    }
}

/// Takes each byte of a lane from the place that `order` gives.
#[inline(always)]
unsafe fn shuffle(vector: __m512i, order: &[u8; LANE]) -> __m512i {
    _mm512_shuffle_epi8(vector, _mm512_broadcast_i32x4(_mm_loadu_si128(order.as_ptr().cast())))
}
