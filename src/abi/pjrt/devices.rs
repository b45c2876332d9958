//! Slots for devices and their descriptions.

use std::ptr;

use super::client_objects::DeviceHandle;
use super::descriptions::DescriptionHandle;
use super::handle::{Handle, Owned, handle};
use super::slot::{destructor, getters};
use crate::error::Result;
use crate::sys::CBool;
use crate::sys::pjrt::*;

getters! {
    description: DescriptionHandle;
    id: PJRT_DeviceDescription_Id.id = description.id;
    process_index: PJRT_DeviceDescription_ProcessIndex.process_index = description.process_index;
    kind: PJRT_DeviceDescription_Kind.device_kind = Text::new(&description.kind);
    debug_string: PJRT_DeviceDescription_DebugString.debug_string =
        Text::new(&description.debug_text);
    to_string: PJRT_DeviceDescription_ToString.to_string = Text::new(&description.text);
}

pub fn description_attributes(
    args: &mut PJRT_DeviceDescription_Attributes,
    description: &DescriptionHandle,
) -> Result {
    List { items: args.attributes, count: args.num_attributes } = description.attributes.list();
    Ok(())
}

getters! {
    device: DeviceHandle;
    description: PJRT_Device_GetDescription.device_description = device.description.as_c();
    is_addressable: PJRT_Device_IsAddressable.is_addressable = device.is_addressable().into();
    hardware_id: PJRT_Device_LocalHardwareId.local_hardware_id = device.hardware_id;
    memories: PJRT_Device_AddressableMemories.memories = Owned::list(&device.memories);
    default_memory: PJRT_Device_DefaultMemory.memory = device.default_memory()?.as_c();
}

pub fn attributes(args: &mut PJRT_Device_GetAttributes, device: &DeviceHandle) -> Result {
    // JAX aborts without a deleter, even for a list that the device keeps.
    extern "C" fn delete_nothing(_: *mut PJRT_Device_Attributes) {}
    args.attributes = device.description.attributes.list();
    args.device_attributes = ptr::null_mut();
    args.attributes_deleter = Some(delete_nothing);
    Ok(())
}

pub fn memory_stats(args: &mut PJRT_Device_MemoryStats, device: &DeviceHandle) -> Result {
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

pub fn clear_stats(_: &mut PJRT_Device_ClearMemoryStats, device: &DeviceHandle) -> Result {
    device.default_memory()?.space()?.clear_stats();
    Ok(())
}

// A span round some work of the host's, which a Rust program's own `tracing` subscriber sees.
handle!(tracing::Span => PJRT_AsyncTrackingEvent);

pub unsafe fn start_tracking(
    args: &mut PJRT_Device_CreateAsyncTrackingEvent,
    device: &DeviceHandle,
) -> Result {
    // SAFETY: the string is the caller's.
    let work = unsafe { args.description.string("description") }?;
    let span = tracing::debug_span!("tracked", device = device.description.id, %work);
    args.event = span.into_c();
    Ok(())
}

destructor! { end_tracking: PJRT_AsyncTrackingEvent_Destroy { event: tracing::Span } }
