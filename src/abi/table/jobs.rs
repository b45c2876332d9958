//! Slots for jobs of several processes, and for what a runtime needs round its programs.

use std::ffi::{c_char, c_void};

use super::buffers::give_buffer;
use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::buffer::Buffer;
use crate::error::{Result, ensure, error};
use crate::event::Event;
use crate::memory::MemoryKind;

pub extern "C" fn client_process_index(client: Option<&rawbuf_client>) -> i32 {
    client.map_or(0, |client| client.client.job().process_index() as i32)
}

pub extern "C" fn client_global_device_count(client: Option<&rawbuf_client>) -> usize {
    client.map_or(0, |client| client.client.job().topology().devices().len())
}

pub unsafe extern "C" fn client_describe_device(
    client: Option<&rawbuf_client>,
    id: i32,
    info: *mut rawbuf_device_info,
) -> *mut rawbuf_error {
    let describe = |struct_size| {
        let client = &need(client, "client")?.client;
        let devices = client.job().topology().devices();
        let device = usize::try_from(id).ok().and_then(|id| devices.get(id));
        let device = device.ok_or_else(|| {
            error!(InvalidArgument, "no device has the id {id}; the job has {}", devices.len())
        })?;
        let incarnation = client.incarnation_of(id).unwrap_or_default();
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
    guard(|| unsafe { write_sized(info, "info", describe) })
}

pub unsafe extern "C" fn client_set_incarnations(
    client: Option<&rawbuf_client>,
    incarnations: *const u64,
    count: usize,
) -> *mut rawbuf_error {
    guard(|| {
        // SAFETY: the list has `count` numbers.
        let by_process = unsafe { fence::slice(incarnations, count, "incarnations") }?;
        need(client, "client")?.client.set_incarnations(by_process.iter().copied().enumerate())
    })
}

pub extern "C" fn shape_to_destination(
    shape: Option<&rawbuf_shape>,
    space: Option<&rawbuf_memory_space>,
    destination: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    let make =
        || need(space, "space")?.get().kind().destination_shape(&need(shape, "shape")?.shape);
    guard(|| give(destination, "destination", || make().map(Into::into)))
}

pub unsafe extern "C" fn shape_memory_kinds(
    shape: Option<&rawbuf_shape>,
    default_kind: *const c_char,
    kinds: *mut *const c_char,
    count: usize,
) -> *mut rawbuf_error {
    guard(|| {
        // SAFETY: the kind is null or a C string.
        let default = unsafe { fence::text(default_kind) }
            .map_or(Ok(MemoryKind::Device), |name| MemoryKind::from_name(&name))?;
        let found = MemoryKind::of_shape(&need(shape, "shape")?.shape, default)?;
        ensure!(
            found.len() == count,
            InvalidArgument,
            "the shape has {} memory kinds, but `count` is {count}",
            found.len()
        );
        need((count == 0 || !kinds.is_null()).then_some(()), "kinds")?;
        for (index, kind) in found.into_iter().enumerate() {
            // SAFETY: the caller's list has room for `count` pointers.
            unsafe { kinds.add(index).write(kind.c_name().as_ptr()) };
        }
        Ok(())
    })
}

pub unsafe extern "C" fn buffer_allocate_destination(
    space: Option<&rawbuf_memory_space>,
    host_shape: Option<&rawbuf_shape>,
    pack_size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give_buffer(buffer, "buffer", || {
        // SAFETY: the list follows the header's rules.
        let definition = unsafe { events(after, after_count) }?;
        let pack_size = Some(unsigned(pack_size, "pack_size")?).filter(|&size| size > 0);
        Buffer::allocate_destination(
            &need(space, "space")?.get(),
            &need(host_shape, "host_shape")?.shape,
            pack_size,
            &definition,
        )
    })
}

pub unsafe extern "C" fn buffers_check_sizes(
    buffers: *const *const rawbuf_buffer,
    buffer_count: usize,
    sizes: *const i64,
    size_count: usize,
) -> *mut rawbuf_error {
    // SAFETY: each list has its count of items, and each buffer is null or live.
    guard(|| unsafe {
        let buffer_of =
            |handle: &*const rawbuf_buffer| Ok(&*need(handle.as_ref(), "buffers[i]")?.0);
        let buffers: Vec<_> = fence::slice(buffers, buffer_count, "buffers")?
            .iter()
            .map(buffer_of)
            .collect::<Result<_>>()?;
        let sizes: Vec<_> = fence::slice(sizes, size_count, "sizes")?
            .iter()
            .map(|&size| unsigned(size, "sizes[i]"))
            .collect::<Result<_>>()?;
        Buffer::check_sizes(&buffers, &sizes)
    })
}

pub unsafe extern "C" fn work_run(
    work: rawbuf_work,
    user_data: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    let start = || {
        let (work, user_data) = (need(work, "work")?, UserData::new(user_data));
        // SAFETY: the function is the caller's, and gives up the error that it returns.
        Event::spawn(move || unsafe { error::from_c(work(user_data.get())) })
    };
    guard(|| give_event(event, start))
}
