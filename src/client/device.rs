//! A device: its memory spaces and its feeds.

use std::fmt;
use std::sync::Arc;

use super::ClientOptions;
use crate::backend::{self, Backend, Hardware, Place, Supply};
use crate::error::Result;
use crate::event::Scope;
use crate::memory::{Allocator, Direct, MemoryKind, MemorySpace, Pool, PoolConfig, SpaceConfig};
use crate::transfer::Feed;

const DEFAULT_CACHE_LIMIT: usize = 2 << 30;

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
    options: &ClientOptions,
    scope: &Arc<Scope>,
) -> Vec<Arc<Device>> {
    let host = backend::host();
    let host_pool = pool(&host, Supply::Device, options);
    let is_host = |backend: &Arc<dyn Backend>| backend.place() == Place::Host;
    let accelerator = backends.iter().find(|backend| !is_host(backend));
    let pinned_pool = accelerator
        .map_or_else(|| host_pool.clone(), |backend| pool(backend, Supply::PinnedHost, options));

    let build = |(index, backend): (usize, &Arc<dyn Backend>)| {
        let space = |kind: MemoryKind| {
            let (backend, allocator) = match kind {
                MemoryKind::Device if !is_host(backend) => {
                    (backend.clone(), pool(backend, Supply::Device, options))
                }
                MemoryKind::PinnedHost => (host.clone(), pinned_pool.clone()),
                _ => (host.clone(), host_pool.clone()),
            };
            // As in XLA: first every device's default space, then every device's next.
            let id = (kind as usize * backends.len() + index) as i32;
            MemorySpace::new(SpaceConfig {
                id,
                kind,
                device_id: index as i32,
                backend,
                allocator,
                scope: scope.clone(),
            })
        };
        let spaces = MemoryKind::ALL.map(space);
        let feed = |name| Feed::new(name, &spaces[0], options.feed_capacity);
        let (infeed, outfeed) = (feed("infeed"), feed("outfeed"));
        Arc::new(Device {
            id: index as i32,
            hardware: backend.hardware(),
            backend: backend.clone(),
            spaces,
            infeed,
            outfeed,
        })
    };
    backends.iter().enumerate().map(build).collect()
}

fn pool(backend: &Arc<dyn Backend>, supply: Supply, options: &ClientOptions) -> Arc<dyn Allocator> {
    let default_cache = || (backend.hardware().memory_bytes / 8).min(DEFAULT_CACHE_LIMIT);
    let config = PoolConfig {
        threshold: backend.pooling_threshold(),
        cache_bytes: options.pool_cache_bytes.unwrap_or_else(default_cache),
    };
    Arc::new(Pool::new(Direct { backend: backend.clone(), supply }, config))
}

impl Device {
    /// The device's number, unique within its client.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The model, such as `cpu`.
    pub fn kind(&self) -> &str {
        &self.hardware.name
    }

    /// One memory space of each kind, the default first.
    pub fn memory_spaces(&self) -> &[MemorySpace] {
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
    pub fn infeed(&self) -> &Feed {
        &self.infeed
    }

    /// The queue from the device to the host.
    pub fn outfeed(&self) -> &Feed {
        &self.outfeed
    }

    /// Fails, with `ABORTED`, what is queued in both feeds and who waits on them. The device and its
    /// buffers stay usable.
    pub fn reset(&self) -> Result {
        self.default_memory().check_origin()?;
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
