//! Device memory, pinned and registered host memory, and questions about pointers.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::*;

use super::{array, not_modelled, out, require_flags};
use crate::call::Call;
use crate::failure::{Outcome, broken, fail_if, require};
use crate::memory::{Allocation, Kind, POISON};
use crate::order::Users;
use crate::os::{Pages, can_pin};

/// The host reads pinned memory directly, so poisoning all of it would commit all of it.
const POISONED_PINNED_BYTES: usize = 256 << 10;

export!(
    #[class(InContext)]
    fn cuMemGetInfo_v2(call: &mut Call, free: *mut usize, total: *mut usize) -> Outcome {
        let device = call.current()?;
        (*out(free)?, *out(total)?) = (free_bytes(call, device), call.settings.memory);
        Ok(())
    }

    #[class(InContext)]
    fn cuMemAlloc_v2(call: &mut Call, address: *mut CUdeviceptr, len: usize) -> Outcome {
        let (address, device) = (out(address)?, call.current()?);
        require!(len > 0, "the size is 0");
        fail_if(len > free_bytes(call, device), CUDA_ERROR_OUT_OF_MEMORY)?;
        *address = call.memory.allocate_on_device(Kind::Device, device, len)? as CUdeviceptr;
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuMemFree_v2(call: &mut Call, address: CUdeviceptr) -> Outcome {
        let is_ours = |kind: &Kind| matches!(kind, Kind::Device | Kind::Pooled { freed: None, .. });
        release(call, address as usize, "device allocation", is_ours)
    }

    #[class(InContext)]
    fn cuMemHostAlloc(
        call: &mut Call,
        address: *mut *mut c_void,
        len: usize,
        flags: c_uint,
    ) -> Outcome {
        let harmless = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        require_flags(flags, harmless | CU_MEMHOSTALLOC_WRITECOMBINED)?;
        *out(address)? = allocate_pinned(call, len, flags)? as *mut c_void;
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuMemFreeHost(call: &mut Call, address: *mut c_void) -> Outcome {
        if address.is_null() {
            return Ok(());
        }
        release(call, address as usize, "pinned allocation", |kind| matches!(kind, Kind::Pinned))
    }

    #[class(InContext)]
    fn cuMemHostRegister_v2(
        call: &mut Call,
        address: *mut c_void,
        len: usize,
        flags: c_uint,
    ) -> Outcome {
        let harmless = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        require_flags(flags, harmless | CU_MEMHOSTREGISTER_READ_ONLY)?;
        require!(len > 0, "the size is 0");
        let range = address as usize..(address as usize).saturating_add(len);
        let read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY != 0;
        // Trying is the only way for a program to find out that a mapping is read-only.
        fail_if(!can_pin(&range, read_only), CUDA_ERROR_INVALID_VALUE)?;
        fail_if(call.memory.overlaps_any(&range), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)?;
        let (device, device_start) = (call.current()?, call.memory.new_alias(&range)?);
        let (kind, users) = (Kind::Registered { read_only }, Users::default());
        call.memory.insert(Allocation { kind, device, range, device_start, storage: None, users });
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuMemHostUnregister(call: &mut Call, address: *mut c_void) -> Outcome {
        let start = address as usize;
        let is_known = call.memory.allocations.contains_key(&start);
        require!(is_known, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no registration at {start:#x}");
        release(call, start, "registration", |kind| matches!(kind, Kind::Registered { .. }))
    }

    #[class(InContext)]
    fn cuMemHostGetDevicePointer_v2(
        call: &mut Call,
        mapped: *mut CUdeviceptr,
        address: *mut c_void,
        flags: c_uint,
    ) -> Outcome {
        require_flags(flags, 0)?;
        let found = call.memory.find(address as usize).filter(|(found, _)| found.is_on_host());
        let (allocation, offset) = found.ok_or(CUDA_ERROR_INVALID_VALUE)?;
        *out(mapped)? = (allocation.device_start + offset) as CUdeviceptr;
        Ok(())
    }

    #[class(Initialised)]
    fn cuPointerGetAttribute(
        call: &mut Call,
        value: *mut c_void,
        attribute: CUpointer_attribute,
        address: CUdeviceptr,
    ) -> Outcome {
        call.memory.find(address as usize).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        describe(call, address as usize, attribute, value)
    }

    #[class(Initialised)]
    fn cuPointerGetAttributes(
        call: &mut Call,
        count: c_uint,
        attributes: *mut CUpointer_attribute,
        values: *mut *mut c_void,
        address: CUdeviceptr,
    ) -> Outcome {
        let (count, address) = (count as usize, address as usize);
        let mut pairs = array(attributes, count)?.iter().zip(array(values, count)?);
        pairs.try_for_each(|(&attribute, &value)| describe(call, address, attribute, value))
    }
);

pub(super) fn free_bytes(call: &Call, device: usize) -> usize {
    call.settings.memory - call.memory.device_bytes(device)
}

fn allocate_pinned(call: &mut Call, len: usize, flags: u32) -> Outcome<usize> {
    if len == 0 {
        return Ok(0);
    }
    fail_if(
        len > call.settings.pinned_memory - call.memory.pinned_bytes,
        CUDA_ERROR_OUT_OF_MEMORY,
    )?;
    let pages = Pages::new(len)?;
    let (range, start) = (pages.0.clone(), pages.0.start);
    let is_combined = flags & CU_MEMHOSTALLOC_WRITECOMBINED != 0;
    let device_start = if is_combined { call.memory.new_alias(&range)? } else { start };
    let (device, storage, users) = (call.current()?, Some(pages), Users::default());
    let allocation = Allocation { kind: Kind::Pinned, device, range, device_start, storage, users };
    // SAFETY: the pages are new.
    unsafe { allocation.span(0, len.min(POISONED_PINNED_BYTES)).fill(POISON) };
    call.memory.insert(allocation);
    Ok(start)
}

fn release(call: &mut Call, start: usize, what: &str, is_ours: impl Fn(&Kind) -> bool) -> Outcome {
    let found = call.memory.allocations.get(&start).filter(|found| is_ours(&found.kind));
    let allocation = found.ok_or_else(|| broken!("no {what} starts at {start:#x}"))?;
    allocation.users.require_ended()?;
    let (device, is_pooled) = (allocation.device, matches!(allocation.kind, Kind::Pooled { .. }));
    call.memory.remove(start);
    if call.settings.free_blocks && !is_pooled {
        call.block_until_idle(device);
    }
    Ok(())
}

/// Writes one attribute, which is zero for an address that the driver does not know.
///
/// # Safety
/// `value` has room for the attribute's type.
unsafe fn describe(
    call: &Call,
    address: usize,
    attribute: CUpointer_attribute,
    value: *mut c_void,
) -> Outcome {
    use CUmemorytype::*;
    use CUpointer_attribute::*;
    let found = call.memory.find(address);
    let of = |get: &dyn Fn(&Allocation, usize) -> usize| {
        found.map_or(0, |(found, offset)| get(found, offset))
    };
    let wide = |answer: usize| out(value.cast()).map(|value| *value = answer);
    let narrow = |answer: usize| out(value.cast()).map(|value| *value = answer as u32);
    match attribute {
        CU_POINTER_ATTRIBUTE_CONTEXT => wide(of(&|found, _| match found.kind {
            Kind::Pooled { .. } => 0,
            _ => call.contexts[found.device].handle,
        })),
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE => narrow(of(&|found, _| {
            (if found.is_on_host() { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_DEVICE }) as usize
        })),
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
            wide(of(&|found, offset| found.device_start + offset))
        }
        CU_POINTER_ATTRIBUTE_HOST_POINTER => wide(of(&|found, offset| {
            if found.is_on_host() { found.range.start + offset } else { 0 }
        })),
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => narrow(of(&|found, _| found.device)),
        CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => narrow(of(&|found, _| match found.kind {
            Kind::Registered { read_only: true } => 1,
            _ => 3,
        })),
        CU_POINTER_ATTRIBUTE_IS_MANAGED => narrow(0),
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => wide(of(&|_, offset| address - offset)),
        CU_POINTER_ATTRIBUTE_RANGE_SIZE => wide(of(&|found, _| found.range.len())),
        other => Err(not_modelled(other)),
    }
}
