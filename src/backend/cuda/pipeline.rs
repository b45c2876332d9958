//! One job's use of a lane. Each step acquires a slot, queues work, and releases the slot.

use std::ptr;
use std::sync::Arc;

use super::allocation::Scratch;
use super::context::{Context, Recorded, Stream};
use super::driver::DriverResult;
use super::engine::Engine;
use super::kernels::Entry;
use super::lane::{Lane, Ring, SLOTS, Slot};
use super::pinned::Pinned;
use crate::backend::{Address, Place, Work, cpu};
use crate::error::{Result, catch_panic};
use crate::event::runner::Crew;
use crate::host_ops::Stores;
use crate::os::sync::MutexGuard;

/// The most ranges that one slot can describe to a kernel.
pub const TABLE_ENTRIES: usize = 16 << 10;
pub const TABLE_BYTES: usize = TABLE_ENTRIES * 32;

pub struct Pipeline<'a> {
    pub engine: &'a Engine,
    pub stream: &'a Stream,
    pub slot_bytes: usize,
    ring: MutexGuard<'a, Ring>,
    used: bool,
}

/// Lets `feed` queue work through the ring. Gives the point at which that work ends, or `None`
/// if it has ended. After an error, too, nothing is left in flight.
pub fn run(
    engine: &Engine,
    Lane { stream, ring, .. }: &Lane,
    feed: impl FnOnce(&mut Pipeline<'_>) -> Result,
) -> Result<Option<Arc<Recorded>>> {
    let (_entered, slot_bytes) = (engine.context.enter()?, engine.tuning.staging_bytes);
    let mut pipeline = Pipeline { engine, stream, slot_bytes, ring: ring.lock(), used: false };
    catch_panic(|| feed(&mut pipeline).and_then(|()| pipeline.finish())).inspect_err(|_| {
        stream.drain();
        pipeline.ring.slots = Default::default();
    })
}

impl Pipeline<'_> {
    /// Moves on to the oldest slot, and waits until it is free.
    pub fn acquire(&mut self) -> Result {
        let ring = &mut *self.ring;
        ring.current = (ring.current + 1) % SLOTS;
        let Slot { busy, unload } = std::mem::take(&mut ring.slots[ring.current]);
        busy.map_or(Ok(()), |busy| busy.wait())?;
        // SAFETY: `release` was promised that the work is valid, and its job has not ended.
        unload.map_or(Ok(()), |work| unsafe { self.stage(work) })
    }

    /// Marks the end of the device's use of the slot. The host runs `unload` once that is reached.
    ///
    /// # Safety
    /// `unload` is valid host work until the job ends.
    pub unsafe fn release(&mut self, unload: Option<Work>) -> Result {
        let current = self.ring.current;
        self.ring.slots[current] = Slot { busy: Some(self.stream.record()?), unload };
        self.used = true;
        Ok(())
    }

    /// Has the host fill or empty a slot now.
    ///
    /// # Safety
    /// `work` is valid host work.
    pub unsafe fn stage(&self, work: Work) -> Result {
        let stores = self.engine.tuning.streaming_stores.then_some(Stores::Streaming);
        // SAFETY: as the caller promised.
        unsafe { cpu::stage(work, stores) }
    }

    /// The address of the slot's `slot_bytes` of staging memory, for the host and the device alike.
    pub fn data(&mut self) -> DriverResult<Address> {
        let start = reserve(&mut self.ring.data, &self.engine.context, SLOTS * self.slot_bytes)?;
        Ok(Place::Host.at(start + self.ring.current * self.slot_bytes))
    }

    /// Copies at most [`TABLE_ENTRIES`] entries into the slot's table.
    pub fn table<E: Copy>(&mut self, entries: &[E]) -> DriverResult<*mut [E]> {
        assert!(size_of_val(entries) <= TABLE_BYTES, "too many entries for one slot");
        // SAFETY: the entries fit the table, which is free since the slot was acquired.
        Ok(unsafe { copy_to(entries, self.table_address()?) })
    }

    /// The address of the slot's table, which has [`TABLE_BYTES`].
    pub fn table_address(&mut self) -> DriverResult<usize> {
        let start = reserve(&mut self.ring.tables, &self.engine.context, SLOTS * TABLE_BYTES)?;
        Ok(start + self.ring.current * TABLE_BYTES)
    }

    /// Runs one launch over any number of entries, and gives them as the kernel left them.
    ///
    /// # Safety
    /// The ranges in the entries stay valid during the call.
    pub unsafe fn launch_and_wait<E: Entry>(&mut self, entries: &[E]) -> DriverResult<&[E]> {
        let kernels = self.engine.kernels()?;
        let size = size_of_val(entries).next_power_of_two().max(TABLE_BYTES);
        let start = reserve(&mut self.ring.results, &self.engine.context, size)?;
        // SAFETY: the entries fit, and only this function, which waits for the kernel, uses the table.
        unsafe {
            let table = copy_to(entries, start);
            kernels.launch(self.stream, table)?;
            self.wait()?;
            Ok(&*table)
        }
    }

    /// The address of `slot_bytes` of device memory, which the stream's order keeps to one user.
    pub fn scratch(&mut self) -> DriverResult<Address> {
        let allocate = || Scratch::new(&self.engine.context, self.slot_bytes);
        let scratch = self.ring.scratch.take().map_or_else(allocate, Ok)?;
        Ok(self.engine.place().at(self.ring.scratch.insert(scratch).address))
    }

    /// Blocks until everything queued so far has ended.
    pub fn wait(&self) -> DriverResult {
        self.stream.record()?.wait()
    }

    fn finish(&mut self) -> Result<Option<Arc<Recorded>>> {
        if self.ring.slots.iter().any(|slot| slot.unload.is_some()) {
            (0..SLOTS).try_for_each(|_| self.acquire())?;
        }
        Ok(self.ring.slots[self.ring.current].busy.clone().filter(|_| self.used))
    }
}

/// The address of `block`, which is first replaced if it has fewer than `size` bytes.
fn reserve(block: &mut Option<Pinned>, context: &Arc<Context>, size: usize) -> DriverResult<usize> {
    let kept = block.take().filter(|pinned| pinned.range.len() >= size);
    let allocate = || Crew::on_its_cpus(|| Pinned::allocate(context, size));
    Ok(block.insert(kept.map_or_else(allocate, Ok)?).range.start)
}

/// # Safety
/// `address` is aligned, and has room for the entries.
unsafe fn copy_to<E: Copy>(entries: &[E], address: usize) -> *mut [E] {
    // SAFETY: as the caller promised.
    unsafe { ptr::copy_nonoverlapping(entries.as_ptr(), address as *mut E, entries.len()) };
    ptr::slice_from_raw_parts_mut(address as *mut E, entries.len())
}
