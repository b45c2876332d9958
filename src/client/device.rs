//! A device: its memory spaces and its feeds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{ClientOptions, Job};
use crate::backend::{self, Backend, DeviceSync, Hardware, Place, Supply};
use crate::error::Result;
use crate::event::{Event, InFlightLimit, Scope};
use crate::memory::{GuardMode, GuardOptions, MemoryKind, MemorySpace, SpaceConfig};
use crate::os::headroom;
use crate::topology::{DESCRIPTION_BYTES, DeviceDescription};
use crate::transfer::Feed;

/// Enough heap for one local device, with its spaces, its feeds and their handles.
const DEVICE_BYTES: usize = 4 << 10;

/// One device of a client.
pub struct Device {
    id: i32,
    hardware: Hardware,
    pub(super) backend: Arc<dyn Backend>,
    spaces: [MemorySpace; 3],
    infeed: Feed,
    outfeed: Feed,
}

/// Builds a client's devices, which share the pools of host memory.
pub(super) fn build_all(
    backends: &[Arc<dyn Backend>],
    job: &Job,
    options: &ClientOptions,
    scope: &Arc<Scope>,
) -> Result<Vec<Arc<Device>>> {
    // The handles of the job's other devices are made after these, and a claim reserves nothing.
    let described = job.topology().devices().len() * DESCRIPTION_BYTES;
    headroom::claim(backends.len() * DEVICE_BYTES + described)?;
    let (host, config) = (backend::host(), &options.allocator);
    let width = Some(options.redzone_bytes).filter(|&width| width > 0);
    let guards = width.map(|width| GuardOptions { width, ..GuardOptions::default() });
    let is_host = |backend: &Arc<dyn Backend>| backend.place() == Place::Host;
    let host_pool = config.pool(&host, Supply::Device);
    let accelerator = backends.iter().find(|backend| !is_host(backend));
    let pinned_pool = accelerator
        .map_or_else(|| host_pool.clone(), |backend| config.pool(backend, Supply::PinnedHost));

    let (topology, limit) = (job.topology(), options.max_inflight_computations);
    let build = |(backend, description): (&Arc<dyn Backend>, &DeviceDescription)| {
        let (device_id, in_flight) = (description.id, limit.map(InFlightLimit::new));
        let shares_host_pool = is_host(backend) && config.is_plain_pool(&**backend);
        let own = if shares_host_pool { host_pool.clone() } else { config.build(backend)? };
        let space = |kind, pinned| {
            let has_plain_pages = accelerator.is_none() || kind == MemoryKind::UnpinnedHost;
            let (backend, allocator, limit) = match kind {
                MemoryKind::Device => (backend.clone(), own.clone(), config.limit(&**backend)),
                MemoryKind::PinnedHost => (host.clone(), pinned_pool.clone(), None),
                MemoryKind::UnpinnedHost => (host.clone(), host_pool.clone(), None),
            };
            // As in XLA: first every device's default space, then every device's next.
            let id = (kind as usize * topology.devices().len()) as i32 + device_id;
            MemorySpace::new(SpaceConfig {
                id,
                kind,
                device_id,
                backend,
                allocator,
                has_plain_pages,
                limit,
                in_flight: in_flight.clone(),
                guard_mode: guards.map(GuardMode::new),
                scope: scope.clone(),
                pinned,
            })
        };
        let pinned = space(MemoryKind::PinnedHost, None);
        let own = space(MemoryKind::Device, (!is_host(backend)).then(|| pinned.clone()));
        let spaces = [own, pinned, space(MemoryKind::UnpinnedHost, None)];
        let [infeed, outfeed] =
            ["infeed", "outfeed"].map(|name| Feed::new(name, &spaces[0], options.feed_capacity));
        let (backend, hardware) = (backend.clone(), backend.hardware());
        Ok(Arc::new(Device { id: device_id, hardware, backend, spaces, infeed, outfeed }))
    };
    backends.iter().zip(topology.devices_of(job.process_index())).map(build).collect()
}

impl Device {
    /// The device's number, unique within its job.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The model, such as `cpu`.
    pub fn kind(&self) -> &str {
        &self.hardware.name
    }

    /// One memory space of each kind, the default first.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn memory_spaces(&self) -> &[MemorySpace] {
        &self.spaces
    }

    /// The memory space of one kind.
    pub fn memory_space(&self, kind: MemoryKind) -> &MemorySpace {
        &self.spaces[kind as usize]
    }

    /// The device's own memory.
    pub fn default_memory(&self) -> &MemorySpace {
        self.memory_space(MemoryKind::Device)
    }

    /// The queue from the host to the device.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn infeed(&self) -> &Feed {
        &self.infeed
    }

    /// The queue from the device to the host.
    pub(crate) fn outfeed(&self) -> &Feed {
        &self.outfeed
    }

    /// An event that settles when the caller's work so far in a stream, or behind a CUDA event, has
    /// ended. Copies on this device wait for it without the host. On the CPU it is ready.
    ///
    /// # Safety
    /// The handle is live, and belongs to this device.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn event_after(&self, handle: DeviceSync) -> Result<Event> {
        self.default_memory().check_usable()?;
        // SAFETY: as the caller promised.
        unsafe { self.backend.event_after(handle) }
    }

    /// Makes the caller's later work in a stream wait for `event`, or makes a CUDA event stand for it.
    ///
    /// It blocks, for at most `timeout`, until the work behind `event` is all queued on a device or
    /// has ended. If that work has failed, it gives the error and changes nothing.
    ///
    /// # Safety
    /// As for [`event_after`](Self::event_after).
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn signal_after(
        &self,
        event: &Event,
        handle: DeviceSync,
        timeout: Option<Duration>,
    ) -> Result {
        self.default_memory().check_usable()?;
        // SAFETY: as the caller promised.
        unsafe { self.backend.signal_after(event, handle, timeout) }
    }

    /// Fails, with `ABORTED`, what is queued in both feeds and who waits on them. The device and its
    /// buffers stay usable.
    pub(crate) fn reset(&self) -> Result {
        self.default_memory().check_usable()?;
        self.infeed.reset();
        self.outfeed.reset();
        Ok(())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device(id={}, kind={})", self.id, self.kind())
    }
}
