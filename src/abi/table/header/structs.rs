//! The header's structs that the caller fills, and its callbacks. Those that start with
//! `struct_size` may grow at the end; the others are elements of lists, and never change.

use std::ffi::{c_char, c_void};

use super::{
    PJRT_Error, PJRT_KeyValueGetCallback_Args, PJRT_KeyValuePutCallback_Args, rawbuf_medium,
};
use super::{rawbuf_error, rawbuf_memory_space, rawbuf_raw, rawbuf_shape, rawbuf_writer};

/// One client option. Numbers and flags are given as text. Both strings are borrowed for the call.
#[repr(C)]
pub struct rawbuf_option {
    /// Such as "device_count".
    pub name: *const c_char,
    /// Such as "4".
    pub value: *const c_char,
}

/// How to build a client. It, and all that it points to, is borrowed for the call.
#[repr(C)]
pub struct rawbuf_client_config {
    pub struct_size: usize,
    /// An option that is not here comes from `RAWBUF_<NAME>`. An unknown name is refused, and the
    /// error gives the nearest known one.
    pub options: *const rawbuf_option,
    /// How many `options` there are.
    pub option_count: usize,
    /// The job's key-value store, for `num_nodes` above 1: a `PJRT_KeyValueGetCallback`, which is
    /// called only during `client_create`. The library takes over its error.
    pub kv_get:
        Option<unsafe extern "C" fn(args: *mut PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error>,
    /// The `user_arg` of `kv_get`.
    pub kv_get_user_arg: *mut c_void,
    /// The store's `PJRT_KeyValuePutCallback`. The library takes over its error.
    pub kv_put:
        Option<unsafe extern "C" fn(args: *mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error>,
    /// The `user_arg` of `kv_put`.
    pub kv_put_user_arg: *mut c_void,
}

/// A source of memory. The struct is copied.
#[repr(C)]
pub struct rawbuf_allocator {
    pub struct_size: usize,
    /// Returns `size` bytes of the space's kind of memory, aligned to `alignment`, or NULL if
    /// memory has run out. `size` is never 0. The library owns the bytes until `deallocate`.
    pub allocate: Option<
        unsafe extern "C" fn(size: usize, alignment: usize, user_data: *mut c_void) -> *mut c_void,
    >,
    /// Frees one allocation. It runs on the same threads as a `rawbuf_release` callback.
    pub deallocate:
        Option<unsafe extern "C" fn(data: *mut c_void, size: usize, user_data: *mut c_void)>,
    /// Passed to both functions. The caller keeps it valid until the last `deallocate` and, after
    /// `memory_space_set_allocator`, for as long as that space is valid.
    pub user_data: *mut c_void,
}

/// One array in host memory. A transfer that would reach outside `data[0..size)` is refused.
///
/// A literal is a host shape and one of these for each array in it, in depth-first order.
#[repr(C)]
pub struct rawbuf_host_array {
    /// The memory. The caller keeps it valid until the transfer's event settles.
    pub data: *mut c_void,
    /// The number of bytes at `data`.
    pub size: i64,
    /// The byte offset in `data` of the element whose indices are all 0.
    pub offset: i64,
    /// One stride in bytes for each dimension, which may be negative, unaligned or, for a source,
    /// 0. NULL means dense, in the order of the host shape's `minor_to_major`. They are borrowed
    /// for the call.
    pub byte_strides: *const i64,
}

/// One shard of an array, or all of it. Its elements are in a raw buffer, at a host address or in a
/// medium, so set at most one of `raw`, `data` and `medium`. Everything is borrowed for the call,
/// and host memory until the event settles.
#[repr(C)]
pub struct rawbuf_view {
    /// A number that says which array the shard belongs to. A list of views must be sorted by it.
    pub array: usize,
    /// The shard's element type and dimensions. Without `byte_strides`, its layout is used too.
    pub shape: *const rawbuf_shape,
    /// The indices of its first element in the whole array. NULL means zeros.
    pub origin: *const i64,
    /// The raw buffer that holds the shard, starting at offset 0, or NULL.
    pub raw: *const rawbuf_raw,
    /// The host address of the shard's first element, or NULL.
    pub data: *mut c_void,
    /// One stride in bytes for each dimension, or NULL. A destination on a GPU cannot have
    /// strides. They may be negative, unaligned or, for a source, 0. With strides or in a medium,
    /// each sub-byte element takes a whole byte.
    pub byte_strides: *const i64,
    /// The medium that holds the shard, or NULL.
    pub medium: *const rawbuf_medium,
    /// The offset of its first element in that medium or, with strides, in a raw buffer on a GPU.
    pub medium_offset: i64,
}

/// One entry of a batch. Each side is a raw buffer or, if that is NULL, a host pointer; its offset
/// counts from the start of either. Handles are borrowed for the call, and host memory until the
/// event settles.
#[repr(C)]
pub struct rawbuf_copy {
    /// The buffer to read, or NULL.
    pub src: *const rawbuf_raw,
    /// The host memory to read, or NULL.
    pub src_host: *const c_void,
    /// Where to start reading.
    pub src_offset: i64,
    /// The buffer to write, or NULL.
    pub dst: *const rawbuf_raw,
    /// The host memory to write, or NULL.
    pub dst_host: *mut c_void,
    /// Where to start writing.
    pub dst_offset: i64,
    /// How many bytes to copy.
    pub size: i64,
}

/// A tagged object to alias. Set unused fields to zero. The struct is borrowed for the call, and
/// each `rawbuf_source_kind` says who owns the object.
#[repr(C)]
pub struct rawbuf_source {
    pub struct_size: usize,
    /// A `rawbuf_source_kind`.
    pub kind: i32,
    /// The object, which may be NULL.
    pub object: *mut c_void,
    /// Extra data for the kind, such as the `PJRT_Api *` of a `PJRT_Buffer`.
    pub context: *const c_void,
    /// The size in bytes, for `RAWBUF_SOURCE_POINTER`.
    pub size: i64,
    /// The memory space in which to place another library's memory. NULL means one of
    /// `client_default`.
    pub space: *const rawbuf_memory_space,
    /// A `CUstream` that may still be working on the object. Copies of device memory wait for the
    /// work queued in it so far. NULL means none; the legacy default stream is `(void *)1`.
    pub stream: *mut c_void,
    /// At most one of `RAWBUF_READ_ONLY` and `RAWBUF_WRITABLE`, and optionally `RAWBUF_BORROW`.
    pub flags: u32,
    /// Called with `object` once the alias no longer needs it, but not if `raw_alias` fails. May be
    /// NULL.
    pub release: rawbuf_release,
    /// Passed to `release`. The caller keeps it valid until then.
    pub user_data: *mut c_void,
}

/// The width and content of guard bands. Zero is the default of each field.
#[repr(C)]
pub struct rawbuf_redzone_options {
    pub struct_size: usize,
    /// The least number of bytes on each side, which is rounded up to a multiple of 256. 0 means
    /// 8 MiB, and `RAWBUF_OFF` none.
    pub width: i64,
    /// The byte that fills them, from 1 to 255. 0 means 0xFF, and `RAWBUF_OFF` the byte 0.
    pub pattern: i32,
    /// The limit on the total size of all buffers, not counting their guards. 0 means no limit.
    pub limit_bytes: i64,
}

/// How to create the buffers of a kernel, as in XLA's `RedzoneBuffers`. Zero is the default of each
/// field.
#[repr(C)]
pub struct rawbuf_kernel_buffer_options {
    pub struct_size: usize,
    /// A `rawbuf_buffers_to_create`. 0 means `RAWBUF_INPUTS_AND_OUTPUTS`.
    pub create: i32,
    /// Unless it is `RAWBUF_OFF`, inputs and then outputs get the values of `raw_initialize`.
    pub should_init_buffers: i32,
    /// If it is `RAWBUF_OFF`, the only guard is the padding that rounds a buffer up to 4 bytes.
    pub should_check_correctness: i32,
    /// The byte that fills the inputs' guards, as in `rawbuf_redzone_options`. The outputs' guards
    /// have this byte XOR 0x5A.
    pub pattern: i32,
    /// The width of the guards, like `width` in `rawbuf_redzone_options`.
    pub padding_bytes: i64,
}

/// What a checked handler looks for. Zero is the default of each field.
#[repr(C)]
pub struct rawbuf_check_options {
    pub struct_size: usize,
    /// The least number of guard bytes on each side of each buffer, or 0 for 64 KiB.
    pub width: i64,
    /// By default, an argument that the handler changed is reported, unless it is aliased to a
    /// result. `RAWBUF_OFF` turns that off.
    pub modified_inputs: i32,
    /// If not 0, result bytes that the handler never wrote are reported. This needs a second run,
    /// so it also needs `is_pure` in `rawbuf_check_extras`.
    pub unwritten_results: i32,
}

/// More options of a checked handler. Zero is the default of each field.
#[repr(C)]
pub struct rawbuf_check_extras {
    pub struct_size: usize,
    /// The handler's name in reports, borrowed for the call. NULL means its symbol's name.
    pub name: *const c_char,
    /// If not 0, writes far beyond the guards, stray reads and reads of unwritten results are
    /// reported too. Most reads are found only by running the handler again, which needs `is_pure`.
    /// On the CPU, a signal handler for SIGSEGV is installed during each call.
    pub strict: i32,
    /// If not 0, the handler runs once for each call, even with `is_pure`.
    pub stateful: i32,
    /// The indices of results whose contents do not matter, such as workspaces. They are borrowed
    /// for the call.
    pub exempt_results: *const usize,
    /// How many `exempt_results` there are.
    pub exempt_count: usize,
    /// If not 0, no call of the handler has side effects, so a check may repeat it. Otherwise each
    /// call runs once, and the checks that need more runs are left out. From version 3.
    pub is_pure: i64,
}

/// Called with an event's result: NULL, or an error that the callback owns and must destroy.
pub type rawbuf_event_callback =
    Option<unsafe extern "C" fn(error: *mut rawbuf_error, user_data: *mut c_void)>;

/// Called once, when the library is done with some memory. If one of the caller's threads drops the
/// last reference, it runs on that thread, and otherwise on a callback thread. From then on the
/// caller alone owns `data`.
pub type rawbuf_release = Option<unsafe extern "C" fn(data: *mut c_void, user_data: *mut c_void)>;

/// Makes a raw buffer over the object in `source`, which is borrowed for the call. It either puts a
/// new handle in `*raw` or returns an error, and the library takes over either. To decline, it does
/// neither, and the next factory is asked. It runs with no lock held. The library itself applies
/// the source's `RAWBUF_READ_ONLY` and `release` to the new handle, so the factory sees NULL in the
/// source's `release` and `user_data`.
pub type rawbuf_factory = Option<
    unsafe extern "C" fn(
        source: *const rawbuf_source,
        user_data: *mut c_void,
        raw: *mut *mut rawbuf_raw,
    ) -> *mut rawbuf_error,
>;

/// Gets all the bytes of a send, borrowed for the call. The library takes over the error.
pub type rawbuf_send_callback = Option<
    unsafe extern "C" fn(
        data: *const c_void,
        size: i64,
        user_data: *mut c_void,
    ) -> *mut rawbuf_error,
>;

/// Gets the writer of a receive, which it owns and may keep for later.
pub type rawbuf_receive_callback =
    Option<unsafe extern "C" fn(writer: *mut rawbuf_writer, user_data: *mut c_void)>;

/// Work for `work_run`. The library takes over the error.
pub type rawbuf_work = Option<unsafe extern "C" fn(user_data: *mut c_void) -> *mut rawbuf_error>;

/// What the library asks of a server. `server_take` fills it.
#[repr(C)]
pub struct rawbuf_request {
    pub struct_size: usize,
    /// The number to pass to `server_answer`.
    pub id: u64,
    /// A `rawbuf_request_kind`.
    pub kind: i32,
    /// The path that was opened, or that of a file in or next to it. It is borrowed until the
    /// answer.
    pub path: *const c_char,
    /// Where the bytes to read start.
    pub offset: i64,
    /// How many bytes to read. It is at most 2 MiB.
    pub size: i64,
}
