//! An event that carries a value.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Event;
use crate::error::Result;

/// A value that some work will produce.
#[derive(Clone, Debug)]
pub struct Pending<T> {
    event: Event,
    value: Arc<OnceLock<T>>,
}

impl<T: Send + Sync + 'static> Pending<T> {
    /// Starts work that must fill the slot it is given before its event succeeds.
    pub(crate) fn start(work: impl FnOnce(Arc<OnceLock<T>>) -> Event) -> Pending<T> {
        let value = Arc::new(OnceLock::new());
        Pending { event: work(value.clone()), value }
    }

    /// The value that `compute` gives once `event` has succeeded.
    pub(crate) fn after(
        event: &Event,
        compute: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        Pending::start(|slot| {
            event.and_then(move || {
                let _ = slot.set(compute()?);
                Ok(Event::ready())
            })
        })
    }

    /// [`Event::chain`], for a step that needs the value.
    pub(crate) fn chain(self, step: impl FnOnce(&T) -> Result<Event> + Send + 'static) -> Event {
        self.event.clone().and_then(move || step(self.filled()))
    }

    /// The event that settles when the value is there, or cannot be had.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Blocks until the value is there, or for at most `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<&T> {
        self.event.wait_timeout(timeout).map(|()| self.filled())
    }

    /// The value, for work that runs after the event has succeeded.
    pub(crate) fn filled(&self) -> &T {
        self.value.get().expect("work that succeeds fills its slot")
    }
}
