//! An allocator that is written in C.

use std::ffi::c_void;
use std::sync::Arc;

use super::convert::*;
use super::header::*;
use crate::error::Result;
use crate::memory::Allocator;

struct CAllocator {
    allocate: unsafe extern "C" fn(usize, usize, *mut c_void) -> *mut c_void,
    deallocate: unsafe extern "C" fn(*mut c_void, usize, *mut c_void),
    user_data: UserData,
}

/// # Safety
/// `allocator` is null or follows the header's rules.
pub unsafe fn supplied(allocator: *const rawbuf_allocator) -> Result<Arc<dyn Allocator>> {
    // SAFETY: as the caller promised.
    let given = unsafe { read_sized(allocator, "allocator") }?;
    Ok(Arc::new(CAllocator {
        allocate: need(given.allocate, "allocator.allocate")?,
        deallocate: need(given.deallocate, "allocator.deallocate")?,
        user_data: UserData::new(given.user_data),
    }))
}

// SAFETY: the header asks the same of the C functions. The core takes the address 0 as a refusal.
unsafe impl Allocator for CAllocator {
    fn allocate(&self, size: usize, alignment: usize) -> Result<usize> {
        // SAFETY: the function is the caller's, with the caller's data.
        Ok(unsafe { (self.allocate)(size, alignment, self.user_data.get()) } as usize)
    }

    unsafe fn free(&self, address: usize, size: usize) {
        // SAFETY: as above, for memory that it gave.
        unsafe { (self.deallocate)(address as *mut c_void, size, self.user_data.get()) }
    }
}
