//! XLA's `CopyTo` and `ScheduleCopyTo`: a whole-buffer copy that reports through three promises.

use super::RawBuffer;
use crate::backend::Place;
use crate::error::{Error, Result};
use crate::event::{Event, Promise, Scope};

/// What a scheduled copy settles, each exactly once.
#[derive(Debug, Default)]
pub struct CopyPromises {
    /// Succeeds when the dependencies have: the signal to allocate a delayed destination now.
    pub allocation: Option<Promise>,
    /// Settles when the destination holds the bytes.
    pub definition: Option<Promise>,
    /// Settles when the source is no longer read.
    pub usage: Option<Promise>,
}

impl CopyPromises {
    /// Fails all three, and hands the error back.
    pub(crate) fn fail(self, error: Error) -> Error {
        for promise in [self.allocation, self.definition, self.usage].into_iter().flatten() {
            promise.set(Err(error.clone()));
        }
        error
    }
}

impl RawBuffer {
    /// Copies all of this buffer to the start of `dst`, which may be larger, once `after` has settled.
    ///
    /// The first failed dependency goes unchanged to all three promises, and nothing is copied. A
    /// copy that fails gives its error to the definition and the usage. One that is refused fails
    /// all three at once, with the error that is returned.
    pub(crate) fn copy_to(
        &self,
        dst: &RawBuffer,
        after: &[Event],
        promises: CopyPromises,
    ) -> Result {
        let checked = self.check_read(0, 0).and_then(|()| dst.check_write(0, self.len()));
        if let Err(refused) = checked {
            return Err(promises.fail(refused));
        }
        let scopes = [self, dst].map(|raw| raw.space().scope());
        let gate = Scope::cancellable(scopes, Event::join(after), &[self.clone(), dst.clone()]);
        if let Some(allocation) = promises.allocation {
            allocation.follow(&gate);
        }
        // SAFETY: the caller orders this work against other uses of the bytes.
        let copied = unsafe { self.copy_range(0, dst, 0, self.len(), &[gate]) }
            .unwrap_or_else(Event::failed);
        for promise in [promises.definition, promises.usage].into_iter().flatten() {
            promise.follow(&copied);
        }
        Ok(())
    }

    /// The event that settles when all of `after` have, or when this buffer's client is destroyed.
    pub(crate) fn gate(&self, after: &[Event]) -> Result<Event> {
        self.space().check_usable()?;
        Ok(self.space().cancellable(Event::join(after), self))
    }

    /// Copies all of this buffer to another runtime, once `after` has succeeded.
    ///
    /// `write` is user code. It gets the bytes in host memory, where they stay until its event settles.
    pub(crate) fn copy_out(
        &self,
        after: &Event,
        write: impl FnOnce(*const u8) -> Result<Event> + Send + 'static,
    ) -> Result<Event> {
        let ready = Event::join([after, self.allocation_event()]);
        if self.space().place() == Place::Host {
            let src = self.clone();
            let ready = ready.and_then(move || Ok(src.check_guards()));
            return Ok(lend(&ready, self.clone(), |src| src.allocated_address().as_ptr(), write));
        }
        let staged = self.read_async(0, self.len(), &[ready])?;
        Ok(lend(&staged.event().clone(), staged, |staged| staged.filled().as_ptr(), write))
    }
}

/// Gives `write` the bytes of `owner` once `ready` has succeeded, and keeps them until it has ended.
fn lend<Owner: Send + 'static>(
    ready: &Event,
    owner: Owner,
    bytes: fn(&Owner) -> *const u8,
    write: impl FnOnce(*const u8) -> Result<Event> + Send + 'static,
) -> Event {
    let start = move || {
        let written = write(bytes(&owner))?;
        written.then(move |_| drop(owner));
        Ok(written)
    };
    ready.and_then(|| Ok(Event::of_user_code(start)))
}
