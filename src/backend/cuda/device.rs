//! One CUDA device behind the back-end trait.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::allocation::{self, OrderedPool};
use super::context::{Context, attribute, device_at};
use super::driver::{self, cu};
use super::engine::{Engine, mark_of};
use super::in_stream::Mover;
use super::pinned::Pinned;
use super::{submit, sync};
use crate::backend::{
    Backend, Completion, CudaTuning, DeviceSync, Hardware, Place, StreamMover, Supply, Work,
    or_finish,
};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::sys::cuda::{CUdevice_attribute, CUmemorytype, CUpointer_attribute};

/// Lists the devices, and starts a context on none of them.
pub fn open(tuning: CudaTuning) -> Result<Vec<Arc<dyn Backend>>> {
    driver::start()?;
    let mut count = 0;
    // SAFETY: the driver is initialised.
    unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
    ensure!(count > 0, Unavailable, "the CUDA driver finds no device");
    let device = |ordinal| -> Result<Arc<dyn Backend>> {
        let (hardware, device_count) = (describe(ordinal)?, count as u32);
        let (engine, ordered_pool) = Default::default();
        Ok(Arc::new(Cuda { ordinal, device_count, hardware, tuning, engine, ordered_pool }))
    };
    (0..count as u32).map(device).collect()
}

/// The ordinal of the device whose memory holds `address`.
pub fn device_of(address: usize) -> Result<u32> {
    use CUpointer_attribute::*;
    driver::start()?;
    let names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    // SAFETY: both attributes are 32 bits. These need no current context.
    let [kind, ordinal] = unsafe { driver::pointer_attributes(address, names) }?;
    ensure!(
        kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as usize,
        InvalidArgument,
        "the address {address:#x} is not in a CUDA device's memory"
    );
    Ok(ordinal as u32)
}

fn describe(ordinal: u32) -> Result<Hardware> {
    use CUdevice_attribute::*;
    let (device, mut name, mut memory_bytes) = (device_at(ordinal)?, [0u8; 256], 0);
    // SAFETY: the device is the driver's, and the name's last byte stays NUL.
    unsafe {
        cu!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        cu!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    ensure!(
        attribute(device, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? != 0,
        Unavailable,
        "CUDA device {ordinal} ({name}) has no unified addressing"
    );
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(Hardware {
        name,
        vendor: "NVIDIA Corporation".to_owned(),
        compute_capability: format!("{major}.{minor}"),
        core_count: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory_bytes,
    })
}

struct Cuda {
    ordinal: u32,
    device_count: u32,
    hardware: Hardware,
    tuning: CudaTuning,
    engine: OnceCell<Arc<Engine>>,
    ordered_pool: OnceCell<OrderedPool>,
}

impl Cuda {
    fn engine(&self) -> Result<&Arc<Engine>> {
        self.engine.get_or_try_init(|| Engine::start(self.ordinal, self.tuning))
    }
}

impl Backend for Cuda {
    fn hardware(&self) -> Hardware {
        self.hardware.clone()
    }

    fn place(&self) -> Place {
        Place::Device(self.ordinal)
    }

    fn allocate(&self, supply: Supply, size: usize) -> Result<usize> {
        Ok(match supply {
            Supply::Device => allocation::allocate(&self.engine()?.context, size)?,
            Supply::PinnedHost => {
                Pinned::allocate(&Context::retain_any(self.device_count)?, size)?.publish()
            }
            Supply::StreamOrdered { cache_bytes } => {
                let context = &self.engine()?.context;
                let start = || OrderedPool::new(context, cache_bytes);
                self.ordered_pool.get_or_try_init(start)?.allocate(size)?
            }
        })
    }

    unsafe fn free(&self, supply: Supply, address: usize, _: usize) {
        // SAFETY: as the caller promised. Whatever made the allocation has been started.
        unsafe {
            match (supply, self.engine.get(), self.ordered_pool.get()) {
                (Supply::Device, Some(engine), _) => allocation::free(&engine.context, address),
                (Supply::PinnedHost, ..) => Pinned::withdraw(address),
                (Supply::StreamOrdered { .. }, _, Some(pool)) => pool.free(address),
                _ => {}
            }
        }
    }

    fn trim(&self) -> usize {
        self.ordered_pool.get().and_then(|pool| pool.trim().ok()).unwrap_or(0)
    }

    fn pooling_threshold(&self) -> usize {
        0
    }

    unsafe fn register_host(&self, address: usize, size: usize) -> Result {
        // SAFETY: as the caller promised.
        unsafe { Pinned::register(&Context::retain_any(self.device_count)?, address, size) }?
            .publish();
        Ok(())
    }

    fn unregister_host(&self, address: usize) {
        Pinned::withdraw(address);
    }

    /// Queued work fails only when its context is lost, which stops later work on that device alone.
    fn can_follow(&self, event: &Event) -> bool {
        mark_of(event).is_some_and(|mark| mark.context.ordinal == self.ordinal)
    }

    unsafe fn submit(&self, work: Work, after: &[Event], done: Completion) {
        let engine = or_finish!(done, self.engine()).clone();
        // SAFETY: the contract is the same.
        unsafe { submit::submit(engine, work, after, done) }
    }

    fn stream_mover(
        &self,
        host: Range<usize>,
        staging_bytes: usize,
    ) -> Result<Option<Arc<dyn StreamMover>>> {
        Ok(Mover::new(self.engine()?, host, staging_bytes)?.map(|it| Arc::new(it) as _))
    }

    unsafe fn event_after(&self, handle: DeviceSync) -> Result<Event> {
        // SAFETY: the contract is the same.
        unsafe { sync::event_after(self.engine()?, handle) }
    }

    unsafe fn signal_after(
        &self,
        event: &Event,
        handle: DeviceSync,
        timeout: Option<Duration>,
    ) -> Result {
        // SAFETY: the contract is the same.
        unsafe { sync::signal_after(self.engine()?, event, handle, timeout) }
    }
}
