//! Slots for jobs of several processes.

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::error::error;

/// This process's `node_id`.
pub extern "C" fn client_process_index(client: Option<&rawbuf_client>) -> i32 {
    client.map_or(0, |client| client.client.job().process_index() as i32)
}

/// How many devices the job has in all processes. Their ids run from 0.
pub extern "C" fn client_global_device_count(client: Option<&rawbuf_client>) -> usize {
    client.map_or(0, |client| client.client.job().topology().devices().len())
}

/// Fills `info`, which the caller owns, for any device of the job.
pub unsafe extern "C" fn client_describe_device(
    client: Option<&rawbuf_client>,
    id: i32,
    info: *mut rawbuf_device_info,
) -> *mut rawbuf_error {
    let describe = |struct_size| {
        let client = &arg!(client).client;
        let devices = client.job().topology().devices();
        let device = usize::try_from(id).ok().and_then(|id| devices.get(id));
        let device = device.ok_or_else(|| {
            error!(InvalidArgument, "no device has the id {id}; the job has {}", devices.len())
        })?;
        let incarnation = client.incarnation_of(device.process_index);
        Ok(rawbuf_device_info {
            struct_size,
            process_index: device.process_index as i32,
            partition_index: device.partition_index as i32,
            ordinal: device.ordinal as i32,
            is_addressable: device.process_index == client.job().process_index(),
            has_incarnation: incarnation.is_some(),
            incarnation: incarnation.unwrap_or(0),
            core_count: device.hardware.core_count as i64,
            memory_bytes: device.hardware.memory_bytes as i64,
        })
    };
    // SAFETY: the struct follows the header's rules.
    fenced(|| unsafe { write_sized(info, "info", describe) })
}

/// Sets the incarnation ids of processes 0 to `count` - 1, and clears those of all other
/// processes.
pub unsafe extern "C" fn client_set_incarnations(
    client: Option<&rawbuf_client>,
    incarnations: *const u64,
    count: usize,
) -> *mut rawbuf_error {
    fenced(|| {
        // SAFETY: the list has `count` numbers.
        let by_process = unsafe { fence::slice(incarnations, count, "incarnations") }?;
        arg!(client).client.set_incarnations(by_process.iter().copied().enumerate())
    })
}
