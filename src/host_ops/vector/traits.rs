//! The vector operations that kernels are written in.

/// Bytes in a lane: the part of a vector within which shuffles are cheap.
pub const LANE: usize = 16;
/// Bytes in a cache line.
pub const LINE: usize = 64;

/// A register of one or more lanes. `E` is an element's size in bytes: 1, 2, 4 or 8.
///
/// # Safety
/// Every method needs a CPU that has the instruction set, and pointers that are valid for the bytes that it moves.
pub trait Vector: Copy {
    /// The width.
    const BYTES: usize;
    /// Whether it has [`store_evens`](Self::store_evens).
    const HAS_MASKS: bool = false;

    unsafe fn splat(byte: u8) -> Self;
    unsafe fn load(src: *const u8) -> Self;
    /// Loads lane `i` from `src + i * step`.
    unsafe fn load_lanes(src: *const u8, step: isize) -> Self;
    unsafe fn store(self, dst: *mut u8);
    /// Stores lane `i` at `dst(i)`.
    unsafe fn store_lanes(self, dst: impl Fn(usize) -> *mut u8);
    /// Stores the even elements in their places, and does not touch the bytes of the odd ones.
    unsafe fn store_evens<const E: usize>(self, _dst: *mut u8) {
        unreachable!("this set has no masks")
    }
    /// Stores past the cache. `dst` is aligned to the width, and [`fence`](super::fence) must follow.
    unsafe fn stream(self, dst: *mut u8);

    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn is_zero(self) -> bool;
    /// Shifts each 16-bit word left.
    unsafe fn shift_left(self, bits: usize) -> Self;
    /// Shifts each 16-bit word right.
    unsafe fn shift_right(self, bits: usize) -> Self;

    /// In each lane, alternates the elements of the two low halves, and those of the two high halves.
    unsafe fn zip<const E: usize>(self, other: Self) -> (Self, Self);
    /// In each lane, puts the even elements before the odd ones.
    unsafe fn evens_first<const E: usize>(self) -> Self;
    /// Reverses the elements of each lane.
    unsafe fn reverse<const E: usize>(self) -> Self;

    /// Undoes [`zip`](Self::zip): gives the even elements of both, and the odd ones.
    #[inline(always)]
    unsafe fn unzip<const E: usize>(self, other: Self) -> (Self, Self) {
        if E == 8 {
            self.zip::<8>(other)
        } else {
            self.evens_first::<E>().zip::<8>(other.evens_first::<E>())
        }
    }

    /// Alternates the lanes of the two. Vectors of one lane need not define it.
    #[inline(always)]
    unsafe fn zip_lanes(self, other: Self) -> (Self, Self) {
        const { assert!(Self::BYTES == LANE) };
        (self, other)
    }

    /// Undoes [`zip_lanes`](Self::zip_lanes), which up to two lanes is the same.
    #[inline(always)]
    unsafe fn unzip_lanes(self, other: Self) -> (Self, Self) {
        const { assert!(Self::BYTES <= 2 * LANE) };
        self.zip_lanes(other)
    }

    /// Alternates the elements of the two whole vectors.
    #[inline(always)]
    unsafe fn zip_whole<const E: usize>(self, other: Self) -> (Self, Self) {
        let (low, high) = self.zip::<E>(other);
        low.zip_lanes(high)
    }

    /// Undoes [`zip_whole`](Self::zip_whole).
    #[inline(always)]
    unsafe fn unzip_whole<const E: usize>(self, other: Self) -> (Self, Self) {
        let (even, odd) = self.unzip_lanes(other);
        even.unzip::<E>(odd)
    }
}

/// Defines the methods of a [`Vector`] that are one expression each, as unsafe and always inlined.
macro_rules! operations {
    ($(fn $name:ident $(<const $size:ident: usize>)? ($($input:tt)*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name $(<const $size: usize>)? ($($input)*) $(-> $output)? {
            $body
        }
    )*};
}
pub(super) use operations;

/// A bit for each byte of a line, which is set in the even elements.
#[cfg(any(test, target_arch = "x86_64"))]
pub const fn evens_mask(element: usize) -> u64 {
    u64::MAX / ((1 << element) + 1)
}

/// For each byte of a lane, where [`Vector::evens_first`] takes it from.
pub const fn evens_first_order(element: usize) -> [u8; LANE] {
    let (mut order, mut i) = ([0; LANE], 0);
    while i < LANE {
        order[i] = ((i % 8 / element * 2 + i / 8) * element + i % element) as u8;
        i += 1;
    }
    order
}

/// For each byte of a lane, where [`Vector::reverse`] takes it from.
pub const fn reverse_order(element: usize) -> [u8; LANE] {
    let (mut order, mut i) = ([0; LANE], 0);
    while i < LANE {
        order[i] = (i ^ (LANE - element)) as u8;
        i += 1;
    }
    order
}

/// Work that is written once for every [`Vector`].
///
/// `run` and all that it calls with vectors must be `#[inline(always)]`, and no closure may hold vector code: only
/// what is inlined into an instruction set's entry point is compiled for that set.
pub trait Kernel {
    type Output;

    /// # Safety
    /// The CPU runs `V`, and the kernel's pointers are valid as its fields describe.
    unsafe fn run<V: Vector>(self) -> Self::Output;
}
