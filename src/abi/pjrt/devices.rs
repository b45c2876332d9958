//! Slots for devices and their descriptions.

use std::ptr;

use super::client_objects::DeviceHandle;
use super::descriptions::DescriptionHandle;
use super::handle::{Handle, Owned, handle};
use super::slot::{destructor, getters};
use super::values::sized;
use crate::abi::fence;
use crate::error::Result;
use crate::sys::CBool;
use crate::sys::pjrt::*;

getters! {
    description: DescriptionHandle;
    id: PJRT_DeviceDescription_Id_Args { id } = description.id;
    process_index: PJRT_DeviceDescription_ProcessIndex_Args { process_index } =
        description.process_index;
    description_attributes: PJRT_DeviceDescription_Attributes_Args { attributes, num_attributes } =
        description.attributes.list();
    kind: PJRT_DeviceDescription_Kind_Args { device_kind, device_kind_size } =
        sized(&description.kind);
    debug_string: PJRT_DeviceDescription_DebugString_Args { debug_string, debug_string_size } =
        sized(&description.debug_text);
    to_string: PJRT_DeviceDescription_ToString_Args { to_string, to_string_size } =
        sized(&description.text);
}

getters! {
    device: DeviceHandle;
    description: PJRT_Device_GetDescription_Args { device_description } = device.description.as_c();
    is_addressable: PJRT_Device_IsAddressable_Args { is_addressable } =
        device.is_addressable().into();
    hardware_id: PJRT_Device_LocalHardwareId_Args { local_hardware_id } = device.hardware_id;
    memories: PJRT_Device_AddressableMemories_Args { memories, num_memories } =
        Owned::list(&device.memories);
}

pub fn attributes(args: &mut PJRT_Device_GetAttributes_Args, device: &DeviceHandle) -> Result {
    // JAX aborts without a deleter, even for a list that the device keeps.
    extern "C" fn delete_nothing(_: *mut PJRT_Device_Attributes) {}
    (args.attributes, args.num_attributes) = device.description.attributes.list();
    args.device_attributes = ptr::null_mut();
    args.attributes_deleter = Some(delete_nothing);
    Ok(())
}

pub fn default_memory(args: &mut PJRT_Device_DefaultMemory_Args, device: &DeviceHandle) -> Result {
    args.memory = device.default_memory()?.as_c();
    Ok(())
}

pub fn memory_stats(args: &mut PJRT_Device_MemoryStats_Args, device: &DeviceHandle) -> Result {
    let stats = device.default_memory()?.space()?.stats();
    let known = |value: usize| (value as i64, CBool::from(true));
    let unknown = (0, CBool::from(false));
    args.bytes_in_use = stats.bytes_in_use as i64;
    (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) = known(stats.peak_bytes_in_use);
    (args.num_allocs, args.num_allocs_is_set) = known(stats.allocation_count);
    (args.largest_alloc_size, args.largest_alloc_size_is_set) = known(stats.largest_allocation);
    (args.bytes_limit, args.bytes_limit_is_set) = known(stats.limit.unwrap_or(device.memory_bytes));
    // XLA counts here what running programs have set aside, and we run none.
    (args.bytes_reserved, args.bytes_reserved_is_set) = known(0);
    (args.peak_bytes_reserved, args.peak_bytes_reserved_is_set) = known(0);
    (args.bytes_reservable_limit, args.bytes_reservable_limit_is_set) = known(0);
    (args.largest_free_block_bytes, args.largest_free_block_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.largest_free_block));
    (args.pool_bytes, args.pool_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.reserved_bytes));
    (args.peak_pool_bytes, args.peak_pool_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.peak_reserved_bytes));
    (args.peak_allocated_bytes, args.peak_allocated_bytes_is_set) = known(stats.peak_bytes_in_use);
    Ok(())
}

pub fn clear_stats(_: &mut PJRT_Device_ClearMemoryStats_Args, device: &DeviceHandle) -> Result {
    device.default_memory()?.space()?.clear_stats();
    Ok(())
}

/// A span round some work of the host's, which a Rust program's own `tracing` subscriber sees.
pub struct TrackingHandle {
    _span: tracing::Span,
}

handle!(TrackingHandle => PJRT_AsyncTrackingEvent);

pub unsafe fn start_tracking(
    args: &mut PJRT_Device_CreateAsyncTrackingEvent_Args,
    device: &DeviceHandle,
) -> Result {
    // SAFETY: the string is the caller's.
    let work =
        unsafe { fence::sized_text(args.description, args.description_size, "description") }?;
    let _span = tracing::debug_span!("tracked", device = device.description.id, %work);
    args.event = TrackingHandle { _span }.into_c();
    Ok(())
}

destructor! { end_tracking: PJRT_AsyncTrackingEvent_Destroy_Args { event: TrackingHandle } }
