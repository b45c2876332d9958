//! The guard mode of a client, in which every allocation lies between guard bands.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{GuardBands, Label};
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::memory::{Access, Allocation, Allocator, GuardMode, MemorySpace, Violation};
use crate::os::fork::PerProcess;
use crate::os::lists::push_pruning;
use crate::os::sync::Mutex;

/// The guarded allocations of all clients, by address, for aliases that were made from a pointer.
static BY_ADDRESS: PerProcess<Mutex<BTreeMap<usize, Weak<GuardBands>>>> = PerProcess::new();

/// A guarded allocation. Dropping it checks the guards one last time, and then frees it.
struct Guarded {
    bands: Arc<GuardBands>,
    number: u64,
}

impl GuardMode {
    /// Blocks until the guards are filled, since the caller may hand the pointer to a kernel at once.
    fn allocate(
        &self,
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
    ) -> Result<Guarded> {
        let number = self.allocations.fetch_add(1, Ordering::Relaxed);
        let label = Label::plain(format!("allocation {number} ({size} bytes in {space})"));
        let bands = GuardBands::allocate(space, size, allocator, self.options, label)?;
        self.live.lock().insert(number, Arc::<GuardBands>::downgrade(&bands));
        BY_ADDRESS.get().lock().insert(bands.inside(), Arc::downgrade(&bands));
        Ok(Guarded { bands, number })
    }

    /// Blocks, and gives the damage to what was freed since the last check and to all that is live.
    pub fn check(&self, space: &MemorySpace) -> Result<Vec<Violation>> {
        space.check_usable()?;
        let live =
            self.live.lock().values().filter_map(|it| it.upgrade()?.downcast().ok()).collect();
        let found = GuardBands::check(space, live, &[]).wait(None)?.clone();
        let checks = self.freed.lock().checks.clone();
        let _ = Event::join(&checks).wait();
        let mut violations = std::mem::take(&mut self.freed.lock().violations);
        violations.extend(found);
        Ok(violations)
    }
}

/// Allocations, which lie between guard bands if their space is in guard mode.
impl Allocation {
    pub fn allocate(
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
    ) -> Result<Arc<Allocation>> {
        let memory = Allocation::delayed(space, size, Access::ReadWrite, Event::ready())?;
        memory.allocate_now(allocator)?;
        Ok(memory)
    }

    /// Backs delayed memory with a new allocation.
    pub fn allocate_now(&self, allocator: Arc<dyn Allocator>) -> Result {
        self.space.check_usable()?;
        let Some(mode) = self.space.guard_mode() else {
            return self.back_with_allocation(allocator);
        };
        let guarded = mode.allocate(&self.space, self.size, allocator)?;
        // SAFETY: the bands surround this many bytes, in this space, for as long as they live.
        unsafe { self.back_with(guarded.bands.inside(), || guarded) }
    }

    /// The bands round this memory, if it lies in an allocation that was made in guard mode.
    pub fn guard_bands(self: &Arc<Self>) -> Option<Arc<GuardBands>> {
        self.space.guard_mode()?;
        if let Some(guarded) = self.root().owner::<Guarded>() {
            return Some(guarded.bands.clone());
        }
        let address = self.address()?.value;
        let nearest = BY_ADDRESS.get().lock().range(..=address).next_back()?.1.clone();
        nearest.upgrade().filter(|bands| address - bands.inside() < bands.size)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let space = &self.bands.memory.space;
        let Some(mode) = space.guard_mode() else { return };
        mode.live.lock().remove(&self.number);
        BY_ADDRESS.get().lock().remove(&self.bands.inside());
        let freed = mode.freed.clone();
        let checked =
            GuardBands::check(space, vec![self.bands.clone()], &[]).chain(move |violations| {
                violations.iter().for_each(|violation| tracing::error!("{violation}"));
                freed.lock().violations.extend_from_slice(violations);
                Ok(Event::ready())
            });
        // Without room in the list the check still runs, but a report may not wait for it.
        let _ = push_pruning(&mut mode.freed.lock().checks, checked, |check| !check.is_done());
    }
}

/// An event that follows `read`, and then fails with `DATA_LOSS` if the guards of any of the
/// `memories` are damaged.
pub fn checked_after(read: Event, memories: Vec<Arc<Allocation>>) -> Event {
    if memories.is_empty() {
        return read;
    }
    let check = |bands: Arc<GuardBands>| {
        let space = bands.memory.space.clone();
        GuardBands::check(&space, vec![bands], &[]).chain(|violations| {
            match violations.is_empty() {
                true => Ok(Event::ready()),
                false => Err(Error::new(Code::DataLoss, Violation::lines(violations))),
            }
        })
    };
    read.chain(move |read| {
        read?;
        Ok(Event::join(&Vec::from_iter(
            memories.iter().filter_map(Allocation::guard_bands).map(check),
        )))
    })
}
