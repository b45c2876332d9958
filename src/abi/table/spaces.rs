//! Slots for memory spaces.

use std::ffi::c_char;
use std::ptr;

use super::allocators::supplied;
use super::convert::*;
use super::header::*;
use crate::backend::Place;

/// The space's number, unique within its client.
pub extern "C" fn memory_space_id(space: Option<&rawbuf_memory_space>) -> i32 {
    space.map_or(0, |space| space.get().id())
}

/// The name of the space's kind, which is static.
pub extern "C" fn memory_space_kind(space: Option<&rawbuf_memory_space>) -> *const c_char {
    space.map_or(ptr::null(), |space| space.get().kind().c_name().as_ptr())
}

/// The id of the device that the space belongs to.
pub extern "C" fn memory_space_device_id(space: Option<&rawbuf_memory_space>) -> i32 {
    space.map_or(0, |space| space.get().device_id())
}

/// Whether host code may dereference pointers into the space.
pub extern "C" fn memory_space_is_host_visible(space: Option<&rawbuf_memory_space>) -> bool {
    space.is_some_and(|space| space.get().place() == Place::Host)
}

/// Fills `stats`, which the caller owns.
pub unsafe extern "C" fn memory_space_stats(
    space: Option<&rawbuf_memory_space>,
    stats: *mut rawbuf_memory_stats,
) -> *mut rawbuf_error {
    let snapshot = |struct_size| {
        let stats = arg!(space).get().stats();
        Ok(rawbuf_memory_stats {
            struct_size,
            bytes_in_use: stats.bytes_in_use as i64,
            peak_bytes_in_use: stats.peak_bytes_in_use as i64,
            allocation_count: stats.allocation_count as i64,
            largest_allocation: stats.largest_allocation as i64,
            limit_bytes: stats.limit.map_or(-1, |limit| limit as i64),
            pool_bytes: stats.pool.map_or(-1, |pool| pool.reserved_bytes as i64),
            pool_free_bytes: stats.pool.map_or(-1, |pool| pool.free_bytes as i64),
        })
    };
    // SAFETY: the struct follows the header's rules.
    fenced(|| unsafe { write_sized(stats, "stats", snapshot) })
}

/// Gives the pool's cached memory back to the system. `released_bytes` may be NULL.
pub extern "C" fn memory_space_trim(
    space: Option<&rawbuf_memory_space>,
    released_bytes: Option<&mut i64>,
) -> *mut rawbuf_error {
    fenced(|| {
        let released = arg!(space).get().trim()?;
        released_bytes.into_iter().for_each(|out| *out = released as i64);
        Ok(())
    })
}

/// Makes all later allocations in the space use `allocator`. It can be set once.
pub unsafe extern "C" fn memory_space_set_allocator(
    space: Option<&rawbuf_memory_space>,
    allocator: *const rawbuf_allocator,
) -> *mut rawbuf_error {
    // SAFETY: the allocator follows the header's rules.
    fenced(|| arg!(space).get().set_allocator(unsafe { supplied(allocator) }?))
}
