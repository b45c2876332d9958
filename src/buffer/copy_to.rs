//! XLA's `CopyTo` and `ScheduleCopyTo`: a whole-buffer copy that reports through three promises.

use super::RawBuffer;
use crate::error::{Error, Result};
use crate::event::{Event, Promise};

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
    /// copy that fails gives its error to the definition and the usage; so does one that is refused,
    /// and that error is also returned.
    pub fn copy_to(&self, dst: &RawBuffer, after: &[Event], promises: CopyPromises) -> Result {
        if let Err(error) = self.space().check_origin() {
            return Err(promises.fail(error));
        }
        let gate = self.space().scope().bound(Event::join(after));
        if let Some(allocation) = promises.allocation {
            allocation.follow(&gate);
        }
        let started = self.copy_range(0, dst, 0, self.len(), std::slice::from_ref(&gate));
        let copied = started.clone().unwrap_or_else(|refused| gate.and_then(|| Err(refused)));
        for promise in [promises.definition, promises.usage].into_iter().flatten() {
            promise.follow(&copied);
        }
        started.map(drop)
    }
}
