//! A memory space: one kind of memory of one device.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use super::stats::Counters;
use super::{Allocator, GuardMode, MemoryStats, Supplied};
use crate::backend::{Backend, Place};
use crate::error::{Result, error};
use crate::event::{Event, InFlightLimit, Scope};
use crate::os::fork::PerProcess;
use crate::os::lists::push_pruning_unclaimed;
use crate::os::sync::Mutex;

/// The kinds of memory that every device has, as JAX names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// The device's own memory, and the default.
    Device,
    /// Host memory that the device reaches by DMA.
    PinnedHost,
    /// Ordinary host memory.
    UnpinnedHost,
}

impl MemoryKind {
    /// Every kind, the default first.
    pub const ALL: [MemoryKind; 3] = [Self::Device, Self::PinnedHost, Self::UnpinnedHost];

    /// The name that JAX uses.
    pub fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }

    pub(crate) fn c_name(self) -> &'static CStr {
        match self {
            Self::Device => c"device",
            Self::PinnedHost => c"pinned_host",
            Self::UnpinnedHost => c"unpinned_host",
        }
    }

    /// The kind with this name.
    pub(crate) fn from_name(name: &str) -> Result<MemoryKind> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            let valid = Self::ALL.map(Self::name).join(", ");
            error!(InvalidArgument, "unknown memory kind {name:?}; valid values are {valid}")
        })
    }

    /// XLA's number for the kind: the 32-bit FarmHash fingerprint of its name.
    pub(crate) const fn id(self) -> i32 {
        match self {
            Self::Device => 42_097_224,
            Self::PinnedHost => 1_756_073_601,
            Self::UnpinnedHost => -272_058_569,
        }
    }
}

/// What a client builds a memory space from.
pub(crate) struct SpaceConfig {
    pub id: i32,
    pub kind: MemoryKind,
    pub device_id: i32,
    /// Works on this space's memory, which is in its place.
    pub backend: Arc<dyn Backend>,
    pub allocator: Arc<dyn Allocator>,
    /// Whether the allocator's memory is the host's ordinary pages, which no driver has pinned.
    pub has_plain_pages: bool,
    /// The most that the allocator hands out, if it has a limit.
    pub limit: Option<usize>,
    /// The device's bound on work in flight, if it has one.
    pub in_flight: Option<Arc<InFlightLimit>>,
    pub guard_mode: Option<GuardMode>,
    pub scope: Arc<Scope>,
    /// For an accelerator's own memory, the host memory that it reaches by DMA.
    pub pinned: Option<MemorySpace>,
}

/// One kind of memory of one device. Clones are the same space.
#[derive(Clone)]
pub struct MemorySpace(Arc<Inner>);

struct Inner {
    config: SpaceConfig,
    place: Place,
    supplied: OnceLock<Arc<dyn Allocator>>,
    counters: Counters,
}

static GUARDED: PerProcess<Mutex<Vec<WeakSpace>>> = PerProcess::new();

impl MemorySpace {
    pub(crate) fn new(config: SpaceConfig) -> MemorySpace {
        let place = config.backend.place();
        let (supplied, counters) = Default::default();
        let space = MemorySpace(Arc::new(Inner { config, place, supplied, counters }));
        if space.guard_mode().is_some() {
            let is_live = |space: &WeakSpace| space.0.strong_count() > 0;
            push_pruning_unclaimed(&mut GUARDED.get().lock(), space.downgrade(), is_live);
        }
        space
    }

    /// The live spaces of all clients in guard mode.
    pub(crate) fn all_guarded() -> Vec<MemorySpace> {
        GUARDED.get().lock().iter().filter_map(WeakSpace::upgrade).collect()
    }

    #[inline]
    pub(crate) fn guard_mode(&self) -> Option<&GuardMode> {
        self.0.config.guard_mode.as_ref()
    }

    /// The space's number, unique within its client.
    pub(crate) fn id(&self) -> i32 {
        self.0.config.id
    }

    /// The kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.0.config.kind
    }

    /// The id of the device that the space belongs to.
    pub fn device_id(&self) -> i32 {
        self.0.config.device_id
    }

    /// Where the bytes physically are.
    #[inline]
    pub(crate) fn place(&self) -> Place {
        self.0.place
    }

    /// A snapshot of the allocations.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn stats(&self) -> MemoryStats {
        // An inherited pool's lock may be held for ever.
        let pool = (!self.is_inherited()).then(|| self.allocator().pool_stats()).flatten();
        self.0.counters.snapshot(self.0.config.limit, pool)
    }

    /// Restarts the peak, the count and the largest allocation from now.
    pub(crate) fn clear_stats(&self) {
        self.0.counters.clear_history();
    }

    /// Gives cached memory back to the system, and returns how many bytes that was.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn trim(&self) -> Result<usize> {
        self.scope().origin.check()?;
        Ok(self.0.config.allocator.trim()
            + self.0.supplied.get().map_or(0, |supplied| supplied.trim()))
    }

    /// Makes all later allocations in this space use `allocator`. It can be set once.
    pub(crate) fn set_allocator(&self, allocator: Arc<dyn Allocator>) -> Result {
        self.check_usable()?;
        let set = self.0.supplied.set(Arc::new(Supplied(allocator)));
        set.map_err(|_| error!(AlreadyExists, "{self} has been given an allocator already"))
    }

    pub(crate) fn allocator(&self) -> &Arc<dyn Allocator> {
        self.0.supplied.get().unwrap_or(&self.0.config.allocator)
    }

    /// Whether all that the space has allocated so far is private, anonymous pages of the host.
    pub(crate) fn has_plain_pages(&self) -> bool {
        self.0.config.has_plain_pages && self.0.supplied.get().is_none()
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.config.backend
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        &self.0.config.scope
    }

    /// Where to stage copies, if the host cannot reach this memory.
    pub(crate) fn staging(&self) -> Option<&MemorySpace> {
        self.0.config.pinned.as_ref()
    }

    pub(crate) fn in_flight(&self) -> Option<&Arc<InFlightLimit>> {
        self.0.config.in_flight.as_ref()
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    /// Refuses new work in a forked child, and after a panic in the space's client.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result {
        self.scope().check_usable()
    }

    /// [`Scope::cancellable`], for this space's client.
    pub(crate) fn cancellable(
        &self,
        event: Event,
        memory: &(impl Clone + Send + 'static),
    ) -> Event {
        Scope::cancellable([self.scope()], event, memory)
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.scope().origin.is_inherited()
    }

    /// A pointer that is the same for all clones, and valid while any of them lives.
    pub(crate) fn as_raw(&self) -> *const c_void {
        Arc::as_ptr(&self.0).cast()
    }

    /// # Safety
    /// `raw` came from [`as_raw`](Self::as_raw), and the space outlives the result.
    pub(crate) unsafe fn borrow_raw(raw: *const c_void) -> ManuallyDrop<MemorySpace> {
        // SAFETY: as the caller promised. The reference that this seems to take is never dropped.
        ManuallyDrop::new(MemorySpace(unsafe { Arc::from_raw(raw.cast()) }))
    }

    pub(crate) fn downgrade(&self) -> WeakSpace {
        WeakSpace(Arc::downgrade(&self.0))
    }
}

/// A reference to a space that does not keep it alive.
pub(crate) struct WeakSpace(std::sync::Weak<Inner>);

impl WeakSpace {
    pub fn upgrade(&self) -> Option<MemorySpace> {
        self.0.upgrade().map(MemorySpace)
    }
}

impl PartialEq for MemorySpace {
    fn eq(&self, other: &MemorySpace) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for MemorySpace {}

impl fmt::Display for MemorySpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} memory of device {}", self.kind().name(), self.device_id())
    }
}

impl fmt::Debug for MemorySpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let SpaceConfig { scope, allocator, backend, .. } = &self.config;
        if scope.origin.is_inherited() {
            // Leaks what would lock, or call a driver, as it is dropped.
            std::mem::forget((allocator.clone(), backend.clone(), self.supplied.take()));
        }
    }
}
