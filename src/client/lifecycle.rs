//! The client: what creating one sets up, and what dropping one ends.

use std::sync::Arc;

use super::host_registry::HostRegistry;
use super::{ClientOptions, Device, device};
use crate::backend::{self, BackendKind};
use crate::error::{Result, error};
use crate::event::{Scope, runner};
use crate::host_ops;
use crate::memory::MemorySpace;

/// A set of devices on one back end.
///
/// Dropping it does not block. Buffers stay usable and work in flight runs to its end, but whatever
/// still waits for the caller, such as an unfinished upload or a copy behind an unset promise,
/// fails with `CANCELLED`.
pub struct Client {
    backend: BackendKind,
    devices: Vec<Arc<Device>>,
    registered: HostRegistry,
    pub(crate) scope: Arc<Scope>,
}

impl Client {
    /// Opens the back end. No thread starts until there is work for it.
    pub fn new(options: &ClientOptions) -> Result<Client> {
        let options = &options.validated()?;
        host_ops::simd_level()?;
        runner::thread_count()?;
        let scope = Scope::new();
        let backends = backend::open(options.backend, options.device_count, options.cuda)?;
        let devices = device::build_all(&backends, options, &scope)?;
        let registered = HostRegistry::new(devices[0].backend.clone());
        Ok(Client { backend: options.backend, devices, registered, scope })
    }

    /// The name that JAX knows the platform by.
    pub fn platform_name(&self) -> &'static str {
        self.backend.platform_name()
    }

    /// The library's name and version.
    pub fn platform_version(&self) -> &'static str {
        concat!("rawbuf ", env!("CARGO_PKG_VERSION"))
    }

    /// The devices, in order of id. There is at least one.
    pub fn devices(&self) -> &[Arc<Device>] {
        &self.devices
    }

    /// Every memory space of every device.
    pub fn spaces(&self) -> impl Iterator<Item = &MemorySpace> {
        self.devices.iter().flat_map(|device| device.memory_spaces())
    }

    /// The device with this id.
    pub fn device(&self, id: i32) -> Result<&Arc<Device>> {
        let found = usize::try_from(id).ok().and_then(|index| self.devices.get(index));
        found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "no device has the id {id}; the client has {}",
                self.devices.len()
            )
        })
    }

    /// The devices for `replicas` times `partitions` programs: each replica's partitions in turn.
    pub fn default_assignment(&self, replicas: i32, partitions: i32) -> Result<&[Arc<Device>]> {
        let count =
            (replicas > 0 && partitions > 0).then(|| replicas as usize * partitions as usize);
        count.and_then(|count| self.devices.get(..count)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "cannot assign {replicas} replicas of {partitions} partitions to {} devices",
                self.devices.len()
            )
        })
    }

    /// Prepares host memory for DMA, so that copies need no staging. Ranges may not overlap.
    ///
    /// # Safety
    /// The range stays mapped until it is unregistered or the client is dropped.
    pub unsafe fn register_host_memory(&self, data: *mut u8, size: usize) -> Result {
        self.scope.origin.check()?;
        // SAFETY: as the caller promised.
        unsafe { self.registered.register(data as usize, size) }
    }

    /// Undoes the registration that began at `data`.
    pub fn unregister_host_memory(&self, data: *mut u8) -> Result {
        self.scope.origin.check()?;
        self.registered.unregister(data as usize)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.scope.origin.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.devices));
        }
        for device in &self.devices {
            device.infeed().close();
            device.outfeed().close();
        }
        self.scope.close();
        self.registered.unregister_all();
    }
}
