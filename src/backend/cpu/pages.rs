//! Host memory from the system: the heap for small blocks, huge pages for large ones.

use std::alloc::{self, Layout};
use std::{io, ptr};

use crate::error::{Error, Result, error};
use crate::os::pages::{HUGE_PAGE, prefer_huge};

/// Blocks below this size come from the heap, which reuses them well by itself.
pub const HEAP_BYTES: usize = 64 << 10;
const ALIGNMENT: usize = 64;

pub fn physical_memory() -> usize {
    setting(libc::_SC_PHYS_PAGES).saturating_mul(setting(libc::_SC_PAGESIZE))
}

pub fn setting(name: libc::c_int) -> usize {
    // SAFETY: `sysconf` only reads.
    usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0)
}

pub fn allocate(size: usize) -> Result<usize> {
    let address = match heap_layout(size) {
        // SAFETY: the layout's size is not zero. Zeroed, because safe code may read the bytes.
        Some(layout) => unsafe { alloc::alloc_zeroed(layout) },
        None => map_huge_pages(size),
    };
    if address.is_null() { Err(refused(size)) } else { Ok(address as usize) }
}

/// # Safety
/// The arguments are those of one `allocate`, and the memory is no longer used.
pub unsafe fn free(address: usize, size: usize) {
    // SAFETY: the size picks the same source as it did in `allocate`.
    unsafe {
        match heap_layout(size) {
            Some(layout) => alloc::dealloc(address as *mut u8, layout),
            None => unmap(address, size),
        }
    }
}

fn heap_layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), ALIGNMENT).ok().filter(|_| size < HEAP_BYTES)
}

/// Fresh 4 KiB pages fault five times slower than huge ones, which need an aligned range.
fn map_huge_pages(size: usize) -> *mut u8 {
    let Some(size) = size.checked_next_multiple_of(setting(libc::_SC_PAGESIZE)) else {
        return ptr::null_mut();
    };
    let padded = size.saturating_add(HUGE_PAGE);
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches nothing that exists.
    let mapped = unsafe { libc::mmap(ptr::null_mut(), padded, access, flags, -1, 0) };
    if mapped == libc::MAP_FAILED {
        return ptr::null_mut();
    }
    let base = mapped as usize;
    let start = base.next_multiple_of(HUGE_PAGE);
    // SAFETY: both ranges lie in the mapping just made.
    unsafe {
        unmap(base, start - base);
        unmap(start + size, base + padded - (start + size));
    }
    prefer_huge(start, size);
    start as *mut u8
}

/// # Safety
/// The range is ours and no longer used.
unsafe fn unmap(address: usize, size: usize) {
    if size > 0 {
        // SAFETY: as the caller promised.
        unsafe { libc::munmap(address as *mut _, size) };
    }
}

fn refused(size: usize) -> Error {
    let cause = io::Error::last_os_error();
    error!(ResourceExhausted, "the system refused {size} bytes of host memory: {cause}")
}
