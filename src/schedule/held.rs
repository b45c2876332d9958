//! The allocations that some work touches, and so keeps alive.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::Result;
use crate::memory::Allocation;

/// A set of allocations.
#[derive(Default)]
pub struct Held {
    few: SmallVec<[Arc<Allocation>; 2]>,
    rest: Option<HashMap<usize, Arc<Allocation>>>,
}

impl Held {
    /// Beyond this many, a search is slower than a hash.
    const FEW: usize = 8;

    /// For allocations that are few, or known to differ.
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Arc<Allocation>>) -> Arc<Held> {
        Arc::new(Held { few: all.into_iter().cloned().collect(), rest: None })
    }

    #[inline]
    pub fn insert(&mut self, allocation: &Arc<Allocation>) -> Result {
        if self.few.iter().any(|known| Arc::ptr_eq(known, allocation)) {
            return Ok(());
        }
        if self.few.len() < Self::FEW {
            self.few.push(allocation.clone());
            return Ok(());
        }
        let rest = self.rest.get_or_insert_default();
        if rest.len() == rest.capacity() {
            rest.try_reserve(1)?;
        }
        rest.entry(Arc::as_ptr(allocation) as usize).or_insert_with(|| allocation.clone());
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.few.iter().chain(self.rest.iter().flat_map(HashMap::values))
    }
}
