//! 64-byte vectors as plain arrays: the definition of each operation, which tests run on any CPU.

use std::array::from_fn;

use super::traits::{Kernel, LANE, Vector, evens_first_order, evens_mask, reverse_order};

const WIDTH: usize = 64;

#[inline(never)]
pub unsafe fn run<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<[u8; WIDTH]>()
}

fn word(bytes: &[u8; WIDTH], i: usize) -> u16 {
    u16::from_le_bytes([bytes[i & !1], bytes[i | 1]])
}

impl Vector for [u8; WIDTH] {
    const BYTES: usize = WIDTH;
    const HAS_MASKS: bool = true;

    unsafe fn splat(byte: u8) -> Self {
        [byte; WIDTH]
    }

    unsafe fn load(src: *const u8) -> Self {
        src.cast::<Self>().read()
    }

    unsafe fn load_lanes(src: *const u8, step: isize) -> Self {
        from_fn(|i| *src.offset((i / LANE) as isize * step).add(i % LANE))
    }

    unsafe fn store(self, dst: *mut u8) {
        dst.cast::<Self>().write(self)
    }

    unsafe fn store_lanes(self, dst: impl Fn(usize) -> *mut u8) {
        for (i, lane) in self.chunks(LANE).enumerate() {
            dst(i).copy_from(lane.as_ptr(), LANE);
        }
    }

    unsafe fn store_evens<const E: usize>(self, dst: *mut u8) {
        let is_stored = |at: &usize| evens_mask(E) >> at & 1 != 0;
        (0..WIDTH).filter(is_stored).for_each(|at| *dst.add(at) = self[at]);
    }

    unsafe fn stream(self, dst: *mut u8) {
        assert_eq!(dst.addr() % WIDTH, 0, "a streaming store must be aligned");
        self.store(dst)
    }

    unsafe fn and(self, other: Self) -> Self {
        from_fn(|i| self[i] & other[i])
    }

    unsafe fn or(self, other: Self) -> Self {
        from_fn(|i| self[i] | other[i])
    }

    unsafe fn xor(self, other: Self) -> Self {
        from_fn(|i| self[i] ^ other[i])
    }

    unsafe fn is_zero(self) -> bool {
        self == [0; WIDTH]
    }

    unsafe fn shift_left(self, bits: usize) -> Self {
        from_fn(|i| (word(&self, i) << bits).to_le_bytes()[i % 2])
    }

    unsafe fn shift_right(self, bits: usize) -> Self {
        from_fn(|i| (word(&self, i) >> bits).to_le_bytes()[i % 2])
    }

    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self) {
        let half = |start: usize| {
            from_fn(|i| {
                let source = if (i / E).is_multiple_of(2) { &self } else { &other };
                source[i - i % LANE + start + i % LANE / (2 * E) * E + i % E]
            })
        };
        (half(0), half(LANE / 2))
    }

    unsafe fn zip_lanes(self, other: Self) -> (Self, Self) {
        let byte = |i: usize| [&self, &other][i / LANE % 2][i / (2 * LANE) * LANE + i % LANE];
        (from_fn(byte), from_fn(|i| byte(WIDTH + i)))
    }

    unsafe fn unzip_lanes(self, other: Self) -> (Self, Self) {
        let both = [self, other];
        let lanes = |first| from_fn(|i| both.as_flattened()[first + i / LANE * LANE + i]);
        (lanes(0), lanes(LANE))
    }

    unsafe fn evens_first<const E: usize>(self) -> Self {
        from_fn(|i| self[i - i % LANE + usize::from(const { evens_first_order(E) }[i % LANE])])
    }

    unsafe fn reverse<const E: usize>(self) -> Self {
        from_fn(|i| self[i - i % LANE + usize::from(const { reverse_order(E) }[i % LANE])])
    }
}
