//! Advice to the kernel about host memory.

pub const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages wherever a whole one fits: fresh small ones fault five times slower.
pub fn prefer_huge(address: usize, size: usize) {
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + size) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: the advice changes no byte and no mapping, and may fail harmlessly.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE) };
    }
}
