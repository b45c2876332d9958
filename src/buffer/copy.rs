//! Single copies and fills on raw buffers.

use super::{Batch, Endpoint, RawBuffer};
use crate::backend::{self, CopyRange, FillRange, Work};
use crate::error::{Result, ensure};
use crate::event::{Event, Pending, Promise};
use crate::guards::checked_after;
use crate::memory::{Kept, Touch};
use crate::os::{headroom, lists, trace};
use crate::schedule::{Held, Mover, schedule};

impl RawBuffer {
    /// Copies `bytes` into the buffer at `offset`, and blocks until they are there. Calls of this and
    /// of [`read`](Self::read) on one allocation take turns, whichever threads make them.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        // SAFETY: the slice outlives the wait.
        self.in_turn(|| unsafe { self.write_from(offset, bytes.as_ptr(), bytes.len(), &[]) })
    }

    /// Fills `bytes` from the buffer at `offset`, and blocks until that is done.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result {
        // SAFETY: the slice outlives the wait.
        self.in_turn(|| unsafe { self.read_to(offset, bytes.as_mut_ptr(), bytes.len(), &[]) })
    }

    fn in_turn(&self, copy: impl FnOnce() -> Result<Event>) -> Result {
        self.space().check_usable()?;
        let turn = Promise::internal();
        self.take_turn(turn.event());
        let copied = copy().and_then(|copied| copied.wait());
        turn.set(Ok(()));
        copied
    }

    /// Waits for the allocation's earlier turns, and makes later ones wait for `ended`.
    pub(super) fn take_turn(&self, ended: Event) {
        let before = std::mem::replace(&mut *self.memory.root().last_turn.lock(), ended);
        let _ = before.wait();
    }

    /// Copies `bytes` into the buffer at `offset` once `after` has succeeded.
    ///
    /// # Safety
    /// Until the event settles, no other work [races](crate#data-races) with it.
    pub unsafe fn write_async(
        &self,
        offset: usize,
        bytes: Vec<u8>,
        after: &[Event],
    ) -> Result<Event> {
        // SAFETY: the continuation owns the bytes until the copy has ended.
        let copied = unsafe { self.write_from(offset, bytes.as_ptr(), bytes.len(), after) }?;
        copied.then(move |_| drop(bytes));
        Ok(copied)
    }

    /// Reads `size` bytes at `offset` once `after` has succeeded.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn read_async(
        &self,
        offset: usize,
        size: usize,
        after: &[Event],
    ) -> Result<Pending<Vec<u8>>> {
        self.check_read(offset, size)?;
        let mut bytes = Vec::new();
        lists::reserve(&mut bytes, size)?;
        // SAFETY: the continuation owns the capacity until the copy has ended.
        let copied = unsafe { self.read_to(offset, bytes.as_mut_ptr(), size, after) }?;
        Ok(Pending::after(&copied, move || {
            // SAFETY: the copy succeeded, so it wrote all these bytes.
            unsafe { bytes.set_len(size) };
            Ok(bytes)
        }))
    }

    /// Copies `size` bytes from `src` into the buffer at `offset` once `after` has succeeded.
    ///
    /// # Safety
    /// The bytes at `src` stay readable until the event settles.
    #[inline]
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn write_from(
        &self,
        offset: usize,
        src: *const u8,
        size: usize,
        after: &[Event],
    ) -> Result<Event> {
        // SAFETY: as the caller promised.
        copy(unsafe { Endpoint::host(src.cast_mut()) }, self.at(offset), size, after)
    }

    /// Copies `size` bytes at `offset` to `dst` once `after` has succeeded.
    ///
    /// # Safety
    /// The bytes at `dst` stay writable, and are not otherwise used, until the event settles.
    #[inline]
    pub(crate) unsafe fn read_to(
        &self,
        offset: usize,
        dst: *mut u8,
        size: usize,
        after: &[Event],
    ) -> Result<Event> {
        // SAFETY: as the caller promised.
        copy(self.at(offset), unsafe { Endpoint::host(dst) }, size, after)
    }

    /// Copies `size` bytes at `offset` into `dst` at `dst_offset` once `after` has succeeded.
    /// The two may be in any spaces of any clients, and may overlap.
    ///
    /// # Safety
    /// Until the event settles, no other work [races](crate#data-races) with it.
    #[inline]
    pub unsafe fn copy_range(
        &self,
        offset: usize,
        dst: &RawBuffer,
        dst_offset: usize,
        size: usize,
        after: &[Event],
    ) -> Result<Event> {
        copy(self.at(offset), dst.at(dst_offset), size, after)
    }

    /// In guard mode, gives an event that fails if the guard bands are damaged. A copy out of the
    /// buffer checks them itself, so this is for code that reads the bytes in place.
    pub(crate) fn check_guards(&self) -> Event {
        let guarded = self.memory.guard_bands().map(|_| self.memory.clone());
        checked_after(Event::ready(), Vec::from_iter(guarded))
    }

    /// Repeats `pattern`, of 1, 2, 4, 8 or 16 bytes, over `size` bytes at `offset`.
    ///
    /// # Safety
    /// Until the event settles, no other work [races](crate#data-races) with it.
    pub unsafe fn fill(
        &self,
        offset: usize,
        size: usize,
        pattern: &[u8],
        after: &[Event],
    ) -> Result<Event> {
        self.check_write(offset, size)?;
        let period = pattern.len();
        ensure!(
            [1, 2, 4, 8, 16].contains(&period),
            InvalidArgument,
            "a fill pattern has 1, 2, 4, 8 or 16 bytes, not {period}"
        );
        ensure!(
            size.is_multiple_of(period),
            InvalidArgument,
            "the size {size} is not a multiple of the pattern's {period} bytes"
        );
        let pattern = std::array::from_fn(|index| pattern[index % period]);
        let range = move |raw: &RawBuffer| {
            Some(FillRange { dst: raw.address()?.plus(offset), len: size, pattern })
        };

        let mut kept = Kept::default();
        kept.note(self.at(offset), size, Touch::Writes)?;
        let unblocked =
            kept.is_empty() && !trace::is_on() && after.iter().all(Event::has_succeeded);
        // SAFETY: the range was checked, and lies in memory that the buffer or its clone holds.
        unsafe {
            if unblocked && range(self).is_some_and(|range| backend::fill_now(range)) {
                return Ok(Event::ready());
            }
            headroom::claim(headroom::OPERATION)?;
            let raw = self.clone();
            let build = move || Ok(Work::Fill(Vec::from_iter(range(&raw))));
            let (mover, held) = (Mover::of(self.space()), Held::of([&self.memory]));
            Ok(kept.start(after, |after| schedule(mover, held, after, build)))
        }
    }
}

#[inline(always)]
fn copy(src: Endpoint<'_>, dst: Endpoint<'_>, len: usize, after: &[Event]) -> Result<Event> {
    src.check_read(len)?;
    dst.check_write(len)?;
    if after.iter().all(Event::has_succeeded)
        && !trace::is_on()
        && !src.is_read_back_to(dst)
        && src.keeper().is_none()
        && dst.keeper().is_none()
        && let (Some(src), Some(dst)) = (src.address(), dst.address())
        // SAFETY: both ranges were checked, and the endpoints keep them alive during this call.
        && unsafe { backend::copy_now(CopyRange { src, dst, len }) }
    {
        return Ok(Event::ready());
    }
    copy_later(src, dst, len, after)
}

fn copy_later(src: Endpoint<'_>, dst: Endpoint<'_>, len: usize, after: &[Event]) -> Result<Event> {
    headroom::claim(headroom::OPERATION)?;
    let mut batch = Batch::new();
    batch.push(src, dst, len)?;
    // SAFETY: the caller orders this work against other uses of the bytes.
    Ok(unsafe { batch.submit(after) })
}
