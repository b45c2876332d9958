//! Pages of host memory: their size, their protection, and advice to the kernel about them.

use std::ops::Range;

pub const HUGE_PAGE: usize = 2 << 20;

pub fn page_size() -> usize {
    // SAFETY: it only reads what the kernel gave the process, which a signal handler may do.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// The address of `len` new private bytes, unless the system refuses.
pub fn map(len: usize, access: i32, more_flags: i32) -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | more_flags;
    // SAFETY: a new mapping touches nothing that exists.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start as usize)
}

/// Lets pages be read and written, and says whether the system agreed.
///
/// # Safety
/// The range is whole pages that are mapped and hold no code.
pub unsafe fn open(range: Range<usize>) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: as the caller promised.
    range.is_empty() || unsafe { libc::mprotect(range.start as *mut _, range.len(), access) == 0 }
}

/// Asks for huge pages wherever a whole one fits: fresh small ones fault five times slower.
pub fn prefer_huge(address: usize, size: usize) {
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + size) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: the advice changes no byte and no mapping, and may fail harmlessly.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE) };
    }
}

/// Gives the whole pages among `size` bytes back to the kernel, so that they read as zeros without
/// being touched. Returns their offsets from `address`, which are none if the kernel refuses.
///
/// # Safety
/// The bytes are private, anonymous and not pinned, and nothing needs their contents.
pub unsafe fn discard(address: usize, size: usize) -> Range<usize> {
    let page = page_size();
    let (start, end) = (address.next_multiple_of(page), (address + size) / page * page);
    // SAFETY: as the caller promised.
    let is_done = start < end
        && unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) } == 0;
    if is_done { start - address..end - address } else { 0..0 }
}
