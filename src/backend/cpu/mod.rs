//! The CPU back end: device memory is host memory, and the work runner stands in for a queue.

mod arrays;
mod pages;
mod parts;
mod ranges;

use std::time::Duration;

use self::parts::INLINE_BYTES;
use super::{Backend, Completion, CopyRange, DeviceSync, FillRange, Hardware, Place, Supply, Work};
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

    fn trim(&self) -> usize {
        0
    }

    fn pooling_threshold(&self) -> usize {
        pages::HEAP_BYTES
    }

    unsafe fn register_host(&self, _: usize, _: usize) -> Result {
        // The CPU reaches all host memory at full speed already.
        Ok(())
    }

    fn unregister_host(&self, _: usize) {}

    fn can_follow(&self, _: &Event) -> bool {
        false
    }

    unsafe fn submit(&self, work: Work, _: &[Event], done: Completion) {
        // SAFETY: the caller vouches for the addresses, and this back end's place is the host.
        unsafe {
            match work {
                Work::Copy(list) => ranges::copy(list, None, done),
                Work::Fill(list) => ranges::fill(list, done),
                Work::Arrays(list) => arrays::copy(list, None, done),
                Work::Compare { pair, found } => ranges::compare(pair, found, done),
                Work::Scan { guards, found } => ranges::scan(guards, found, done),
            }
        }
    }

    /// The CPU has no queue, so the caller's work has ended already.
    unsafe fn event_after(&self, _: DeviceSync) -> Result<Event> {
        Ok(Event::ready())
    }

    unsafe fn signal_after(
        &self,
        event: &Event,
        _: DeviceSync,
        timeout: Option<Duration>,
    ) -> Result {
        event.wait_timeout(timeout)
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
    unsafe {
        match work {
            Work::Copy(list) => ranges::copy(list, stores, done),
            Work::Arrays(list) => arrays::copy(list, stores, done),
            other => Cpu.submit(other, &[], done),
        }
    }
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
