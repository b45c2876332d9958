//! Many copies with one event.

use crate::backend::{Completion, CopyRange, Flow};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::guards::checked_after;
use crate::memory::{Endpoint, Kept, Medium, Touch};
use crate::schedule::{Copies, Held, Mover};

/// The most entries that a batch may have.
const MAX_BATCH_ENTRIES: usize = 1 << 24;

impl Medium {
    /// Once `after` has succeeded, makes all that has been written outlast a crash of the machine.
    /// It fails if the disk has failed any earlier write or sync of this medium.
    pub fn sync(&self, after: &[Event]) -> Result<Event> {
        self.check_range(Flow::Read, 0, 0)?;
        let carrier = self.carrier().clone();
        Ok(Event::join(after).and_then(|| {
            let (done, synced) = Completion::step();
            carrier.sync(done);
            Ok(synced)
        }))
    }
}

/// A list of copies, with host memory, device memory or a medium on either side, that gives one event.
///
/// Each entry is checked as it is added, and no byte moves before [`submit`](Self::submit). The
/// entries run in no fixed order: where one writes bytes that another touches, those bytes alone
/// are unspecified.
#[derive(Default)]
pub struct Batch {
    copies: Copies,
    /// The memory in guard mode that is read, and so is checked.
    read_back: Held,
    kept: Kept,
    len: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Batch {
        Batch::default()
    }

    /// An empty batch that expects `len` entries, unless they are past the limit.
    pub fn with_capacity(len: usize) -> Result<Batch> {
        Self::check_len(len)?;
        let mut batch = Batch::default();
        batch.copies.expected = len;
        Ok(batch)
    }

    #[inline]
    pub(crate) fn check_len(len: usize) -> Result {
        ensure!(
            len <= MAX_BATCH_ENTRIES,
            InvalidArgument,
            "{len} entries are past the batch limit of {MAX_BATCH_ENTRIES}"
        );
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a copy of `len` bytes. If it is refused, the batch stays as it was.
    #[inline]
    pub fn push(&mut self, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result {
        Self::check_len(self.len + 1)?;
        let entry = self.len;
        src.check_read(len)
            .map_err(|cause| cause.context(format_args!("the source of entry {entry}")))?;
        dst.check_write(len)
            .map_err(|cause| cause.context(format_args!("the destination of entry {entry}")))?;

        if let Some(raw) = src.raw().filter(|_| src.is_read_back_to(dst)) {
            self.read_back.insert(&raw.memory)?;
        }
        self.kept.note(src, len, Touch::Reads)?;
        self.kept.note(dst, len, Touch::Writes)?;
        self.copies.push(src, dst, len)?;
        self.len += 1;
        Ok(())
    }

    /// Adds `count` copies, at least one, each `strides` further on at its two ends than the last.
    pub(crate) fn push_row(
        &mut self,
        [src, dst]: [Endpoint<'_>; 2],
        (count, strides): (i64, [i64; 2]),
        len: usize,
    ) -> Result {
        let nth = |index| [src.plus(index * strides[0]), dst.plus(index * strides[1])];
        self.push(src, dst, len)?;
        // The first entry has done the bookkeeping, and the others lie between it and the last.
        let fits = |it: Endpoint<'_>| it.raw().is_some_and(|raw| raw.has_range(it.position, len));
        let is_known = count > 1 && self.kept.is_empty() && nth(count - 1).into_iter().all(fits);
        let Some(starts) = src.address().zip(dst.address()).filter(|_| is_known) else {
            return (1..count).map(nth).try_for_each(|[src, dst]| self.push(src, dst, len));
        };
        self.len += count as usize - 1;
        Self::check_len(self.len)?;
        let (range, strides) =
            (CopyRange { src: starts.0, dst: starts.1, len }, strides.map(|it| it as isize));
        self.copies.repeat(Mover::between(src, dst), range, count as usize - 1, strides)
    }

    /// A batch of copies between two buffers or media, which `src` and `dst` are the starts of. Each
    /// entry is a source offset, a destination offset and a size.
    pub(crate) fn between(
        src: Endpoint<'_>,
        dst: Endpoint<'_>,
        entries: impl ExactSizeIterator<Item = [usize; 3]>,
    ) -> Result<Batch> {
        let mut batch = Batch::with_capacity(entries.len())?;
        let buffers = src.raw().zip(dst.raw()).filter(|_| src.keeper().or(dst.keeper()).is_none());
        let starts = buffers.zip(src.address().zip(dst.address()));
        for [from, to, len] in entries {
            // The first entry has done the checks and the bookkeeping that all of them share.
            match starts {
                Some(((src, dst), starts))
                    if batch.len > 0 && src.has_range(from, len) && dst.has_range(to, len) =>
                {
                    let (src, dst) = (starts.0.plus(from), starts.1.plus(to));
                    batch.copies.push_alike(CopyRange { src, dst, len })?;
                    batch.len += 1;
                }
                _ => batch.push(
                    Endpoint { position: from, ..src },
                    Endpoint { position: to, ..dst },
                    len,
                )?,
            }
        }
        Ok(batch)
    }

    /// Leaves it to the caller to check that the media read so far are unchanged.
    pub(crate) fn without_source_checks(mut self) -> Batch {
        self.copies.routes.sources = Default::default();
        self
    }

    /// Starts the copies once `after` has succeeded and all their memory exists.
    ///
    /// # Safety
    /// Until the event settles, no other work [races](crate#data-races) with an entry, and neither
    /// does another entry.
    pub unsafe fn submit(self, after: &[Event]) -> Event {
        // SAFETY: every range was checked, and the maker of a host endpoint vouches for it.
        let copied = self.kept.start(after, |after| unsafe { self.copies.submit(after) });
        checked_after(copied, self.read_back.iter().cloned().collect())
    }
}
