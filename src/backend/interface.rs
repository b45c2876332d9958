//! The one trait between the core and the hardware.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::stream_step::StreamMover;
use super::work::{Completion, Place, Work};
use crate::error::Result;
use crate::event::Event;

/// The kinds of memory that a back end supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    /// The device's own memory.
    Device,
    /// Host memory that the device reaches by DMA.
    PinnedHost,
    /// The device's own memory, from a pool of the driver's that keeps this much for reuse.
    StreamOrdered { cache_bytes: usize },
}

/// A handle of the caller's, through which it orders its own work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceSync {
    /// A `CUstream`. 0 and 1 are the legacy default stream, and 2 is the calling thread's own.
    Stream(usize),
    /// A `CUevent`.
    Event(usize),
}

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// The model, such as `NVIDIA H100`.
    pub name: String,
    /// The maker; empty for the CPU.
    pub vendor: String,
    /// Such as `9.0`; for the CPU, its architecture.
    pub compute_capability: String,
    /// Multiprocessors, or the machine's cores.
    pub core_count: usize,
    /// All of its memory.
    pub memory_bytes: usize,
}

/// One device of one back end. The defaults suit one that has no driver and no queue, as the CPU.
pub(crate) trait Backend: Send + Sync {
    fn hardware(&self) -> Hardware;

    /// Where the device's own memory is.
    fn place(&self) -> Place;

    /// Takes `size` bytes, never 0, from the system, aligned to at least 64.
    fn allocate(&self, supply: Supply, size: usize) -> Result<usize>;

    /// # Safety
    /// The arguments are those of one `allocate`, and all work on that memory has ended.
    unsafe fn free(&self, supply: Supply, address: usize, size: usize);

    /// Gives back what the driver caches for us, and returns how many bytes that was.
    fn trim(&self) -> usize {
        0
    }

    /// Requests below this size are cheap to `allocate` and need no pool.
    fn pooling_threshold(&self) -> usize;

    /// Prepares the caller's host memory for DMA.
    ///
    /// # Safety
    /// The range is not empty and stays mapped until `unregister_host`.
    unsafe fn register_host(&self, _address: usize, _size: usize) -> Result {
        // The CPU reaches all host memory at full speed already.
        Ok(())
    }

    /// Undoes the `register_host` that began at `address`, once the work that uses it has ended.
    fn unregister_host(&self, _address: usize) {}

    /// Whether work can be queued behind the pending `event` without the host waiting for it.
    fn can_follow(&self, _event: &Event) -> bool {
        false
    }

    /// Starts `work` behind `after`, without waiting for the device, and finishes `done` when
    /// the work has ended and will touch no memory again. If an event fails, nothing moves.
    ///
    /// # Safety
    /// Every address is valid for its access until `done` is finished or dropped. Each range has
    /// a side in [`place`](Self::place), and each event passed `can_follow`.
    unsafe fn submit(&self, work: Work, after: &[Event], done: Completion);

    /// What moves boxes to and from `host` in the caller's streams, if the device has streams and
    /// its kernels reach that memory. It does without staging memory if there is no room.
    fn stream_mover(
        &self,
        _host: Range<usize>,
        _staging_bytes: usize,
    ) -> Result<Option<Arc<dyn StreamMover>>> {
        Ok(None)
    }

    /// An event that settles when the work that `handle` stands for now has ended.
    ///
    /// # Safety
    /// The handle is live, and belongs to this device.
    unsafe fn event_after(&self, _handle: DeviceSync) -> Result<Event> {
        // The CPU has no queue, so the caller's work has ended already.
        Ok(Event::ready())
    }

    /// Makes a stream wait for `event`, or a device event stand for it. The host blocks, for at most
    /// `timeout`, only until the device can do the rest of the waiting.
    ///
    /// # Safety
    /// As for [`event_after`](Self::event_after).
    unsafe fn signal_after(
        &self,
        event: &Event,
        _handle: DeviceSync,
        timeout: Option<Duration>,
    ) -> Result {
        event.wait_timeout(timeout)
    }
}
