//! The CPU back end: device memory is host memory, and the work runner stands in for a queue.

mod arrays;
mod pages;
mod parts;
mod ranges;

use self::parts::INLINE_BYTES;
use super::{Backend, Completion, CopyRange, FillRange, Hardware, Place, Supply, Work};
use crate::error::Result;
use crate::event::Event;
use crate::host_ops::{self, Stores};

pub struct Cpu;

impl Backend for Cpu {
    fn hardware(&self) -> Hardware {
        Hardware {
            name: "cpu".to_owned(),
            vendor: String::new(),
            compute_capability: std::env::consts::ARCH.to_owned(),
            core_count: pages::setting(libc::_SC_NPROCESSORS_CONF),
            memory_bytes: pages::physical_memory(),
        }
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn allocate(&self, _: Supply, size: usize) -> Result<usize> {
        pages::allocate(size)
    }

    unsafe fn free(&self, _: Supply, address: usize, size: usize) {
        // SAFETY: the caller's promise is the one that `pages::free` needs.
        unsafe { pages::free(address, size) }
    }

    fn pooling_threshold(&self) -> usize {
        pages::HEAP_BYTES
    }

    unsafe fn submit(&self, work: Work, _: &[Event], done: Completion) {
        // SAFETY: the caller vouches for the addresses, and this back end's place is the host.
        unsafe { start(work, None, done) }
    }
}

/// # Safety
/// Every address is a host pointer that is valid for its access until `done` is finished or dropped.
unsafe fn start(work: Work, stores: Option<Stores>, done: Completion) {
    // SAFETY: as the caller promised.
    unsafe {
        match work {
            Work::Copy(list) => ranges::copy(list, stores, done),
            Work::Fill(list) => ranges::fill(list, done),
            Work::Arrays(list) => arrays::copy(list, stores, done),
            Work::Compare { pair, found } => ranges::compare(pair, found, done),
            Work::Scan { guards, found } => ranges::scan(guards, found, done),
        }
    }
}

/// Stages a copy or arrays for another back end, with the help of the work runner, and blocks until
/// that has ended. Without `stores`, the size decides.
///
/// # Safety
/// Every address is a host pointer that is valid for its access.
pub unsafe fn stage(work: Work, stores: Option<Stores>) -> Result {
    let (done, event) = Completion::step();
    // SAFETY: as the caller promised, until the wait ends.
    unsafe { start(work, stores, done) };
    event.wait()
}

/// Does the copy on this thread, without allocating, if it is small and the host sees both sides.
///
/// # Safety
/// Both ranges are valid.
#[inline]
pub unsafe fn copy_now(range: CopyRange) -> bool {
    let CopyRange { src, dst, len } = range;
    let now =
        len == 0 || len <= INLINE_BYTES && src.place == Place::Host && dst.place == Place::Host;
    if now {
        // SAFETY: the caller vouches for the ranges, and a copy of no bytes takes any pointer.
        unsafe { host_ops::move_cached(src.as_ptr(), dst.as_ptr(), len) };
    }
    now
}

/// Like [`copy_now`], for a fill.
///
/// # Safety
/// The range is valid.
pub unsafe fn fill_now(range: FillRange) -> bool {
    let now = range.len <= INLINE_BYTES && range.dst.place == Place::Host;
    if now {
        // SAFETY: the caller vouches for the range.
        unsafe { host_ops::fill(range.dst.as_ptr(), range.len, &range.pattern, Stores::Cached) };
    }
    now
}
