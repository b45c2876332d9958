//! Has the keepers of the bytes that a copy touches admit it.

use std::sync::Arc;

use super::{End, Endpoint, Keeper, Touch, Touched};
use crate::error::Result;
use crate::event::Event;
use crate::os::fork::PerProcess;
use crate::os::lists;
use crate::os::sync::{Mutex, rank};

/// What one copy touches of each keeper's bytes.
#[derive(Default)]
pub struct Kept(Vec<(Arc<dyn Keeper>, Touched)>);

/// Two copies between two pools would wait for each other if those admitted them in different orders.
static ADMITTING: PerProcess<Mutex<(), { rank::WORK }>> = PerProcess::new();

impl<'a> Endpoint<'a> {
    /// Its keeper, if it has one, and where that counts its position.
    #[inline]
    pub(crate) fn keeper(self) -> Option<(&'a Arc<dyn Keeper>, usize)> {
        match self.end {
            End::Host => None,
            End::Memory(raw) => Some((raw.memory.keeper.get()?, raw.offset() + self.position)),
            End::Medium(medium) => Some((medium.keeper()?, self.position)),
        }
    }
}

impl Kept {
    #[inline]
    pub fn note(&mut self, at: Endpoint<'_>, len: usize, touch: Touch) -> Result {
        let Some((keeper, start)) = at.keeper().filter(|_| len > 0) else { return Ok(()) };
        let found = self.0.iter().position(|(known, _)| Arc::ptr_eq(known, keeper));
        let index = found.unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(index + 1), || (keeper.clone(), Touched::default()));
        lists::push(&mut self.0[index].1[touch as usize], start..start + len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Has `start` begin the copy in its turn.
    #[inline]
    pub fn start(self, after: &[Event], start: impl FnOnce(&[Event]) -> Event) -> Event {
        if self.0.is_empty() {
            return start(after);
        }
        let lock = (self.0.len() > 1).then(|| ADMITTING.get().lock());
        let all = Vec::from_iter(self.0.into_iter().map(|(it, touched)| it.admit(touched, after)));
        drop(lock);
        let waits =
            Vec::from_iter(after.iter().chain(all.iter().flat_map(|it| &it.after)).cloned());
        all.into_iter().fold(start(&waits), |copied, it| (it.finish)(copied))
    }
}
