//! Host memory that the device reaches by DMA, and how to tell whether an address is such memory.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use parking_lot::RwLock;

use super::context::Context;
use super::driver::{DriverResult, cu, pointer_attributes};
use super::frees;
use crate::event::Event;
use crate::sys::cuda::*;

/// `CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ`.
const READ_ONLY_ACCESS: usize = 1;

/// Page-locked host memory, for every device. Dropping it frees or unregisters it.
pub struct Pinned {
    pub range: Range<usize>,
    /// Whether it is the caller's memory, which kernels may see at another address.
    registered: bool,
    is_writable: bool,
    context: Arc<Context>,
}

/// The pinned memory that all clients have allocated for buffers or registered, by address.
static KNOWN: RwLock<BTreeMap<usize, Arc<Pinned>>> = RwLock::new(BTreeMap::new());

impl Pinned {
    /// Not write-combined: the host reads such memory very slowly.
    pub fn allocate(context: &Arc<Context>, size: usize) -> DriverResult<Pinned> {
        let (_entered, mut start) = (context.enter()?, ptr::null_mut());
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: `drop` frees the memory.
        frees::with_room(|| unsafe { cu!(cuMemHostAlloc(&mut start, size, flags)) })?;
        let range = start as usize..start as usize + size;
        Ok(Pinned { range, registered: false, is_writable: true, context: context.clone() })
    }

    /// # Safety
    /// The range stays mapped until the result is dropped.
    pub unsafe fn register(
        context: &Arc<Context>,
        start: usize,
        size: usize,
    ) -> DriverResult<Pinned> {
        let _entered = context.enter()?;
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: as the caller promised.
        let register =
            |flags| unsafe { cu!(cuMemHostRegister_v2(start as *mut c_void, size, flags)) };
        // This is how the driver refuses a read-only mapping, or a shared one of a file.
        let read_only = [CUresult::CUDA_ERROR_INVALID_VALUE, CUresult::CUDA_ERROR_OPERATING_SYSTEM];
        let is_writable = match register(flags) {
            Err(refused) if read_only.into_iter().any(|code| refused.is(code)) => {
                register(flags | CU_MEMHOSTREGISTER_READ_ONLY).map(|()| false).map_err(|_| refused)
            }
            result => result.map(|()| true),
        }?;
        let range = start..start + size;
        Ok(Pinned { range, registered: true, is_writable, context: context.clone() })
    }

    /// Lets go of what some work held. If that ends a registration, for which the driver may first
    /// wait for the whole device, another thread does it, and the event tells when.
    pub fn let_go(held: Vec<Arc<Pinned>>) -> Event {
        let last = held.into_iter().filter_map(Arc::into_inner);
        let ending = Vec::from_iter(last.filter(|pinned| pinned.registered));
        if ending.is_empty() {
            return Event::ready();
        }
        Event::of_user_code(|| {
            drop(ending);
            Ok(Event::ready())
        })
    }

    /// Lets copies find the memory, and returns its address.
    pub fn publish(self) -> usize {
        let start = self.range.start;
        KNOWN.write().insert(start, Arc::new(self));
        start
    }

    fn published_at(address: usize) -> Option<Arc<Pinned>> {
        let known = KNOWN.read();
        let (_, nearest) = known.range(..=address).next_back()?;
        nearest.range.contains(&address).then(|| nearest.clone())
    }

    /// Releases published memory, as soon as the copies that use it have ended.
    pub fn withdraw(start: usize) {
        let withdrawn = KNOWN.write().remove(&start);
        drop(withdrawn);
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (start, context) = (self.range.start, self.context.clone());
        if self.registered {
            // This precedes the event of the last work, after which the caller may unmap the memory.
            // SAFETY: this undoes `register`, and all work holds what it uses.
            return context.release(|| unsafe { cu!(cuMemHostUnregister(start as *mut c_void)) });
        }
        // SAFETY: this undoes `allocate`, and all work holds what it uses.
        frees::run(move || context.release(|| unsafe { cu!(cuMemFreeHost(start as *mut c_void)) }));
    }
}

/// One pinned allocation or registration. No DMA may cross its ends.
#[derive(Clone)]
pub struct Mapping {
    pub range: Range<usize>,
    /// What to add to a host address, to get the one that kernels and batches need.
    pub offset: usize,
    pub is_writable: bool,
}

/// Finds the pinned memory that one operation uses, with as few driver calls as it can.
pub struct Finder<'a> {
    context: &'a Context,
    found: BTreeMap<usize, Mapping>,
    /// What was found of ours, which the operation must hold until it ends.
    pub held: Vec<Arc<Pinned>>,
    asked_in_vain: bool,
}

impl<'a> Finder<'a> {
    /// After one miss, a range shorter than this is staged without asking the driver about it.
    const WORTH_ASKING: usize = 256 << 10;

    pub fn new(context: &'a Context) -> Finder<'a> {
        Finder { context, found: BTreeMap::new(), held: Vec::new(), asked_in_vain: false }
    }

    /// The mapping that holds the first of `len` bytes at `address`, or `None` to stage them.
    pub fn find(&mut self, address: usize, len: usize) -> DriverResult<Option<Mapping>> {
        let found = self.found.range(..=address).next_back().map(|(_, mapping)| mapping);
        if let Some(mapping) = found.filter(|it| it.range.contains(&address)) {
            return Ok(Some(mapping.clone()));
        }
        let mapping = match Pinned::published_at(address) {
            Some(pinned) => Some(self.hold(pinned)?),
            None if self.asked_in_vain && len < Self::WORTH_ASKING => None,
            None => self.ask_driver(address)?,
        };
        self.asked_in_vain |= mapping.is_none();
        self.found.extend(mapping.clone().map(|mapping| (mapping.range.start, mapping)));
        Ok(mapping)
    }

    fn hold(&mut self, pinned: Arc<Pinned>) -> DriverResult<Mapping> {
        let (range, mut device_start) = (pinned.range.clone(), pinned.range.start as CUdeviceptr);
        if pinned.registered {
            let _entered = self.context.enter()?;
            // SAFETY: the memory is registered while `pinned` lives.
            unsafe {
                cu!(cuMemHostGetDevicePointer_v2(&mut device_start, range.start as *mut c_void, 0))
            }?;
        }
        let is_writable = pinned.is_writable;
        self.held.push(pinned);
        let offset = (device_start as usize).wrapping_sub(range.start);
        Ok(Mapping { range, offset, is_writable })
    }

    /// Finds memory that another library pinned. For other addresses the driver answers with zeros.
    fn ask_driver(&self, address: usize) -> DriverResult<Option<Mapping>> {
        use CUpointer_attribute::*;
        let names = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
        ];
        let _entered = self.context.enter()?;
        // SAFETY: each attribute is a number or an address.
        let [kind, mapped, start, size, access] = unsafe { pointer_attributes(address, names) }?;
        if kind != CUmemorytype::CU_MEMORYTYPE_HOST as usize || mapped == 0 {
            return Ok(None);
        }
        // The header does not say which of the two addresses the range is given in.
        let offset = [address, mapped]
            .into_iter()
            .filter_map(|at| at.checked_sub(start))
            .find(|&offset| offset < size && offset <= address.min(mapped));
        Ok(offset.map(|offset| Mapping {
            range: address - offset..address - offset + size,
            offset: mapped.wrapping_sub(address),
            is_writable: access != READ_ONLY_ACCESS,
        }))
    }
}
