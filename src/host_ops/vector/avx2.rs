//! 32-byte vectors with AVX2.

use std::arch::x86_64::*;

use super::traits::{Kernel, LANE, Vector, evens_first_order, operations, reverse_order};

#[target_feature(enable = "avx2")]
pub unsafe fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<__m256i>()
}

impl Vector for __m256i {
    const BYTES: usize = 32;

    operations! {
        fn splat(byte: u8) -> Self = _mm256_set1_epi8(byte as i8);
        fn load(src: *const u8) -> Self = _mm256_loadu_si256(src.cast());
        fn load_lanes(src: *const u8, step: isize) -> Self =
            _mm256_loadu2_m128i(src.offset(step).cast(), src.cast());
        fn store(self, dst: *mut u8) = _mm256_storeu_si256(dst.cast(), self);
        fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) =
            _mm256_storeu2_m128i(dst(1).cast(), dst(0).cast(), self);
        fn stream(self, dst: *mut u8) = _mm256_stream_si256(dst.cast(), self);
        fn and(self, other: Self) -> Self = _mm256_and_si256(self, other);
        fn or(self, other: Self) -> Self = _mm256_or_si256(self, other);
        fn xor(self, other: Self) -> Self = _mm256_xor_si256(self, other);
        fn is_zero(self) -> bool = _mm256_testz_si256(self, self) != 0;
        fn shift_left(self, bits: usize) -> Self =
            _mm256_sll_epi16(self, _mm_cvtsi32_si128(bits as i32));
        fn shift_right(self, bits: usize) -> Self =
            _mm256_srl_epi16(self, _mm_cvtsi32_si128(bits as i32));
        fn evens_first<const E: usize>(self) -> Self =
            shuffle(self, const { &evens_first_order(E) });
        fn reverse<const E: usize>(self) -> Self = shuffle(self, const { &reverse_order(E) });
    }

    #[inline(always)]
    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self) {
        match E {
            1 => (_mm256_unpacklo_epi8(self, other), _mm256_unpackhi_epi8(self, other)),
            2 => (_mm256_unpacklo_epi16(self, other), _mm256_unpackhi_epi16(self, other)),
            4 => (_mm256_unpacklo_epi32(self, other), _mm256_unpackhi_epi32(self, other)),
            _ => (_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)),
        }
    }

    #[inline(always)]
    unsafe fn zip_lanes(self, other: Self) -> (Self, Self) {
        (
            _mm256_permute2x128_si256::<0x20>(self, other),
            _mm256_permute2x128_si256::<0x31>(self, other),
        )
    }
}

/// Takes each byte of a lane from the place that `order` gives.
#[inline(always)]
unsafe fn shuffle(vector: __m256i, order: &[u8; LANE]) -> __m256i {
    _mm256_shuffle_epi8(vector, _mm256_broadcastsi128_si256(_mm_loadu_si128(order.as_ptr().cast())))
}
