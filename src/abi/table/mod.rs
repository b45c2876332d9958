//! Our own C table. The list below orders its slots, and `header` has the types that they use.
//!
//! The header's rules are every slot's safety contract, and SAFETY comments here rely on them.

mod blocks;
mod buffers;
mod channels;
mod checked;
mod clients;
mod comparisons;
mod copies;
mod destinations;
mod dlpack;
mod errors;
mod events;
mod factories;
mod feeds;
mod files;
mod hlo;
mod holds;
mod inboxes;
mod jobs;
mod kernel_buffers;
mod literals;
mod peers;
mod pjrt;
mod raw;
mod redzones;
mod servers;
mod shapes;
mod spaces;
mod streams;
mod uploads;
mod views;

mod allocators;
mod host_arrays;

mod convert;

mod header;

#[cfg(test)]
mod panics;

use std::ffi::c_char;

use header::*;
use literals::{READ, WRITE};

use super::fence::Shared;

/// The functions of the library. The table is static, and later versions only add to its end.
#[repr(C)]
struct rawbuf_api {
    /// The size of the library's table, which may be larger than this header's.
    struct_size: usize,
    /// The newest `RAWBUF_API_VERSION` that the library supports.
    version: u32,
    /// The library's release, such as "0.3.0", which is static.
    library_version: *const c_char,
    slots: [*const (); SLOTS.len()],
}

/// Returns the static table, or NULL if the library does not support `version`.
#[unsafe(no_mangle)]
extern "C" fn rawbuf_get_api(version: u32) -> *const rawbuf_api {
    super::pjrt::prepare();
    if (1..=RAWBUF_API_VERSION).contains(&version) { &API.0 } else { std::ptr::null() }
}

static API: Shared<rawbuf_api> = Shared(rawbuf_api {
    struct_size: size_of::<rawbuf_api>(),
    version: RAWBUF_API_VERSION,
    library_version: concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast(),
    slots: *SLOTS.first_chunk().unwrap(),
});

/// Gives the address of each slot's body. The rest is for `scripts/slots.py`, which declares each
/// slot in the header with the name, the comment and the signature of that body.
///
/// A body may fill several slots. Each then has its comment here and its name after `as`, and may
/// rename one parameter.
macro_rules! addresses {
    ($($(#[$comment:meta])* $body:path $(as $name:ident $(($old:ident as $new:ident))?)?,)*) => {
        &[$($body as *const ()),*]
    };
}

/// The table only grows, and only at the end.
const SLOTS: &[*const ()] = addresses! {
    // ---- Errors ----
    errors::error_create,
    errors::error_code,
    errors::error_message,
    errors::error_destroy,

    // ---- Events ----
    events::event_is_done,
    events::event_wait,
    events::event_on_done,
    events::event_join,
    events::event_retain,
    events::event_destroy,
    events::promise_create,
    events::promise_set,
    /// Frees a promise that was not set, which fails its event with `RAWBUF_CANCELLED`.
    convert::destroy::<rawbuf_promise> as promise_destroy(handle as promise),

    // ---- Clients, devices and memory spaces ----
    clients::client_create,
    /// Frees the handle, without blocking. If it is the client's last handle, work that is still
    /// waiting for the caller fails with `RAWBUF_CANCELLED`. Examples are an unfinished upload, and
    /// a copy that depends on a promise that was never set.
    convert::destroy::<rawbuf_client> as client_destroy(handle as client),
    clients::client_platform_name,
    clients::client_device_count,
    clients::client_device,
    clients::client_register_host_memory,
    clients::client_unregister_host_memory,
    clients::device_id,
    clients::device_kind,
    clients::device_memory_space,
    clients::device_reset,
    spaces::memory_space_id,
    spaces::memory_space_kind,
    spaces::memory_space_device_id,
    spaces::memory_space_is_host_visible,
    spaces::memory_space_stats,
    spaces::memory_space_trim,
    spaces::memory_space_set_allocator,

    // ---- Shapes ----
    shapes::shape_parse,
    shapes::shape_array,
    shapes::shape_tuple,
    /// Frees a shape.
    convert::destroy::<rawbuf_shape> as shape_destroy(handle as shape),
    shapes::shape_text,
    shapes::shape_describe,
    shapes::shape_member,
    shapes::shape_device_size,
    shapes::shape_host_size,
    shapes::shape_to_device,
    shapes::shape_to_compact,

    // ---- Raw buffers ----
    raw::raw_allocate,
    raw::raw_allocate_with,
    raw::raw_wrap,
    raw::raw_delayed,
    raw::delayed_allocate,
    raw::delayed_fail,
    raw::raw_slice,
    /// Frees the handle. The memory lasts while any alias, slice, buffer or work uses it.
    convert::destroy::<rawbuf_raw> as raw_destroy(handle as raw),
    raw::raw_size,
    raw::raw_memory_space,
    raw::raw_host_pointer,
    raw::raw_device_pointer,
    raw::raw_is_mutable,
    raw::raw_allocation_event,

    // ---- Aliases and their factories ----
    factories::raw_alias,
    factories::factory_register,
    factories::factory_unregister,

    // ---- Raw copies ----
    // They wait for the allocation and for `after`, and for nothing else.
    copies::raw_write,
    copies::raw_read,
    copies::raw_copy,
    copies::raw_fill,
    copies::copy_batch,
    /// Like `copy_batch`, for `count` ranges between two raw buffers. Entry `i` copies `sizes[i]`
    /// bytes, or `size` bytes if `sizes` is NULL, from `src_offsets[i]` to `dst_offsets[i]`. The
    /// caller owns `event`.
    copies::copy_ranges::<rawbuf_raw, rawbuf_raw> as copy_ranges,
    copies::raw_copy_to,

    // ---- Tracked buffers ----
    buffers::buffer_allocate,
    buffers::buffer_over_raw,
    buffers::buffer_failed,
    buffers::buffer_placeholder,
    buffers::fulfiller_set,
    buffers::fulfiller_fail,
    /// Frees the handle. Freeing a buffer's last handle also deletes the buffer.
    convert::destroy::<rawbuf_buffer> as buffer_destroy(handle as buffer),
    buffers::buffer_delete,
    buffers::buffer_is_deleted,
    buffers::buffer_shape,
    buffers::buffer_size,
    buffers::buffer_memory_space,
    buffers::buffer_ready_event,
    buffers::buffer_idle_event,
    buffers::buffer_alias,
    buffers::buffer_alias_member,
    buffers::buffer_read_raw,
    buffers::buffer_copy_to_space,
    buffers::buffer_bitcast,
    buffers::buffer_donate_after,

    // ---- Holds ----
    // None of these calls blocks.
    holds::buffer_hold,
    holds::hold_raw,
    holds::hold_ready_event,
    holds::hold_commit,
    /// Frees a hold, which ends at once. A donation hold gives the memory back to its buffer.
    convert::destroy::<rawbuf_hold> as hold_destroy(handle as hold),

    // ---- Literals and regions ----
    // Only `minor_to_major` is used from a host shape's layouts. A NULL host shape means the
    // buffer's own shape in row-major order. A region is a box within an array: `origin` has its
    // first index in each dimension, and `extent` its size in each.
    literals::buffer_from_literal,
    /// Overwrites the buffer from a literal, after all work so far on it. The write becomes the new
    /// definition event. Dynamic dimensions take their sizes from the literal. The caller owns
    /// `event`.
    literals::buffer_literal::<WRITE> as buffer_write_literal,
    /// Reads the buffer into a literal. For each dynamic dimension of the buffer, `host_shape` has
    /// either the run-time size or a dynamic bound. A host array without strides is filled densely,
    /// at the run-time sizes. The caller owns `event`.
    literals::buffer_literal::<READ> as buffer_read_literal,
    /// Writes a region, after all work so far on the buffer. The write becomes the new definition
    /// event. Packed elements outside the region keep their values, even if they share a byte with
    /// it. If the region is the whole array, the padding is zeroed too. The caller owns `event`.
    literals::buffer_region::<WRITE> as buffer_write_region(host as src),
    /// Reads a region. A host array without strides is row-major. The caller owns `event`.
    literals::buffer_region::<READ> as buffer_read_region(host as dst),
    /// Like `buffer_write_region`, for an array of `shape` that is stored in `raw`. It waits only
    /// for the allocation and `after`. The caller owns `event`.
    literals::raw_region::<WRITE> as raw_write_region(host as src),
    /// Like `buffer_read_region`, for an array of `shape` that is stored in `raw`. It waits only
    /// for the allocation and `after`. The caller owns `event`.
    literals::raw_region::<READ> as raw_read_region(host as dst),
    literals::buffer_logical_shape,
    literals::raw_logical_shape,
    literals::raw_without_metadata,

    // ---- Uploads in chunks ----
    uploads::upload_create,
    uploads::upload_write,
    uploads::upload_write_literal,
    uploads::upload_fail,
    /// Frees the handle. An unfinished upload fails its buffer with `RAWBUF_CANCELLED`.
    convert::destroy::<rawbuf_upload> as upload_destroy(handle as upload),

    // ---- Infeed and outfeed: bounded queues ----
    // A call that times out has changed nothing. The event `taken` succeeds when the value is
    // popped, and fails if it is discarded.
    feeds::infeed_push,
    feeds::infeed_pop,
    feeds::outfeed_push,
    feeds::outfeed_pop,

    // ---- Send and receive ----
    channels::channels_create,
    /// Frees the handle. Sends under way still call their callbacks.
    convert::destroy::<rawbuf_channels> as channels_destroy(handle as channels),
    channels::channels_on_send,
    channels::channels_on_receive,
    channels::channels_send,
    channels::channels_receive,
    channels::writer_add_chunk,
    channels::writer_total_bytes,
    channels::writer_current_bytes,
    /// Frees the handle. If the destination is not full yet, the receive fails with
    /// `RAWBUF_CANCELLED`.
    convert::destroy::<rawbuf_writer> as writer_destroy(handle as writer),

    // ---- Redzones ----
    // A guard, or redzone, is a band of known bytes on each side of a buffer. It detects neither
    // reads, nor writes that land beyond it.
    redzones::redzones_create,
    /// Frees the handle. Each buffer lasts as long as its own handles.
    convert::destroy::<rawbuf_redzones> as redzones_destroy(handle as redzones),
    redzones::redzones_allocate,
    redzones::redzones_check,
    redzones::report_count,
    redzones::report_violation,
    redzones::report_message,
    /// Frees a report.
    convert::destroy::<rawbuf_report> as report_destroy(handle as report),

    // ---- PJRT ----
    //
    // Each conversion gives a new handle to the same object, and leaves its argument with the
    // caller. A handle of another plugin, or of another copy of this library, is refused.
    pjrt::client_from_pjrt,
    pjrt::client_to_pjrt,
    pjrt::buffer_from_pjrt,
    pjrt::buffer_to_pjrt,
    pjrt::raw_from_pjrt,
    pjrt::raw_to_pjrt,
    pjrt::event_from_pjrt,
    pjrt::event_to_pjrt,
    pjrt::event_from_device_event,
    pjrt::writer_to_pjrt,

    // ---- The caller's CUDA streams and events ----
    // They must belong to `device`. A NULL stream is the legacy default stream. On the CPU the
    // first two calls give a ready event, and the last two block until `event` settles.
    streams::event_after_stream,
    streams::event_after_cuda_event,
    streams::stream_wait_event,
    streams::cuda_event_record,

    // ---- Other libraries and language bindings ----
    clients::client_default,
    raw::raw_release_event,
    dlpack::raw_to_dlpack,
    dlpack::dlpack_capsule_destructor,
    inboxes::inbox_create,
    /// Frees an inbox. No thread may be waiting on it.
    convert::destroy::<rawbuf_inbox> as inbox_destroy(handle as inbox),
    inboxes::inbox_watch,
    inboxes::inbox_take,
    clients::simd_level,

    // ---- Checking kernels ----
    /// Like `redzones_allocate`, for any shape but a tuple. Reports then also give the shape, and
    /// the index of the element that was written out of bounds. The caller owns `raw`.
    redzones::redzones_allocate_shape::<false> as redzones_allocate_shape,
    redzones::client_check_redzones,
    kernel_buffers::raw_initialize,
    comparisons::raw_compare,
    comparisons::comparison_describe,
    /// Frees a comparison.
    convert::destroy::<rawbuf_comparison> as comparison_destroy(handle as comparison),
    kernel_buffers::kernel_buffers_create,
    /// Frees the handle. Each buffer lasts as long as its own handles.
    convert::destroy::<rawbuf_kernel_buffers> as kernel_buffers_destroy(handle as buffers),
    kernel_buffers::kernel_buffers_input_count,
    kernel_buffers::kernel_buffers_output_count,
    /// New handles for one input and, unless `shape` is NULL, its shape. The caller owns both.
    kernel_buffers::kernel_buffer::<true> as kernel_buffers_input,
    /// The same for one output. The caller owns `raw` and `shape`.
    kernel_buffers::kernel_buffer::<false> as kernel_buffers_output,
    kernel_buffers::kernel_buffers_output_shape,
    kernel_buffers::kernel_buffers_check,

    // ---- HLO text ----
    hlo::hlo_signature,

    // ---- Checked custom calls ----
    checked::handler_checked,

    // ---- Jobs and programs ----
    jobs::client_process_index,
    jobs::client_global_device_count,
    jobs::client_describe_device,
    jobs::client_set_incarnations,
    destinations::shape_to_destination,
    destinations::shape_memory_kinds,
    destinations::buffer_allocate_destination,
    destinations::buffers_check_sizes,
    events::work_run,

    // ---- Sharded views, from version 2 ----
    views::copy_views,
    views::view_copy_start,
    views::view_copy_bytes_done,
    views::view_copy_bytes_total,
    /// Frees the handle and cancels the copy, without blocking. An unfinished copy stops within a
    /// few dozen MiB, and its event then fails with `RAWBUF_CANCELLED`.
    convert::destroy::<rawbuf_view_copy> as view_copy_destroy(handle as copy),
    /// Gives a static XLA FFI handler, for the platform "cpu" or "cuda", that hands the result
    /// buffers of a custom call to a waiting copy. The call's first operand holds the copy's
    /// ticket, in 8 bytes. Any further operands are buffers that are donated to the results. For a
    /// ticket of `view_copy_start`, the call returns when the copy has ended. A failure goes to the
    /// copy's event, not to XLA. If no copy waits for the ticket, the call writes nothing.
    ///
    /// On a GPU the call waits for its stream to read the ticket. It does not if it has a 32-bit
    /// array attribute "outline" of one word. The ticket is then the first operand's address, and
    /// you must hold the copy back until the stream has reached the call.
    views::handler as results_handler,

    // ---- Paged caches, from version 2 ----
    blocks::block_pool_create,
    /// Frees the handle, without blocking, and makes its key available again. The memory lasts
    /// while any block table, raw buffer or work uses it.
    convert::destroy::<rawbuf_block_pool> as block_pool_destroy(handle as pool),
    blocks::block_pool_buffer,
    blocks::block_pool_slot_bytes,
    blocks::block_pool_landed,
    blocks::block_pool_prefetch,
    blocks::block_table_create,
    /// Frees the handle, without blocking.
    convert::destroy::<rawbuf_block_table> as block_table_destroy(handle as table),
    /// Copies `blocks[i]` to `slots[i]`, after earlier work on those slots. A pair with a negative
    /// block is skipped. A number out of range, or a destination given twice, is refused. `event`
    /// settles when the cache may be modified again, which can be before the slots are written:
    /// `block_pool_landed` tells when they are. The caller owns `event`.
    blocks::block_table_move::<true> as block_table_offload,
    /// Copies `slots[i]` to `blocks[i]` in every replica, by the same rules. A slot that does not
    /// hold the data of this table's shards is refused. The caller owns `event`.
    blocks::block_table_move::<false> as block_table_restore,
    /// Gives a static XLA FFI handler, for the platform "cpu" or "cuda", that offloads or restores
    /// blocks. Its operands are a command and then the shards. Its results are a 32-bit status and
    /// then the same shards, aliased to the operands. Tokens among either are skipped.
    ///
    /// The command is an array of 32-bit words, in this order:
    /// - the flags, and a count of failures for flag 4;
    /// - the pool's key, low word first;
    /// - a count `n`, then `n` block numbers, then `n` slot numbers;
    /// - a layer number, only with flag 8;
    /// - for each shard: its array's number, whether an offload reads it, and its origin.
    ///
    /// The flags are a sum of these:
    /// - 1: restore. Without it, the call offloads.
    /// - 2: a failure to move blocks sets the status to 1 instead of failing the call, and success
    ///   sets it to 0. All devices can then go on to sum their statuses. Without this flag, the
    ///   status is not written.
    /// - 4: move nothing, and fail if the count of failures, such as that sum, is not 0.
    /// - 8: move only one layer, that is one index of each array's first axis.
    /// - 16: with flag 8, the shards are that layer alone, without the first axis.
    /// - 32: an offload's results need not include the shards.
    /// - 64: in an outline, only the flags, the key, `n` and the arrays' numbers are real.
    /// - 128: a queued offload has reached its slots before the stream goes on.
    /// - 256: the shards are one layer of the cache, as for `block_table_create_layer`.
    ///
    /// On a GPU the call blocks, unless its 32-bit array attribute "outline" repeats the command.
    /// It is then only queued in the stream, its status is 0, and `block_pool_check` gives any
    /// error. Wait for the stream before you use the pool through any other call.
    views::handler as blocks_handler,

    // ---- Files, from version 2 ----
    files::file_open,
    /// Frees the handle, without blocking. Work in flight keeps the file open.
    convert::destroy::<rawbuf_medium> as medium_destroy(handle as medium),
    files::medium_size,
    /// Like `copy_ranges`, from a medium to a raw buffer in any space. The caller owns `event`.
    copies::copy_ranges::<rawbuf_medium, rawbuf_raw> as medium_read,
    /// Like `copy_ranges`, from a raw buffer in any space to a medium. The caller owns `event`.
    copies::copy_ranges::<rawbuf_raw, rawbuf_medium> as medium_write,
    /// Like `copy_ranges`, from one medium to another. Within one medium, an entry's source and
    /// destination may not overlap. The caller owns `event`.
    copies::copy_ranges::<rawbuf_medium, rawbuf_medium> as medium_copy,
    files::medium_sync,
    files::checkpoint_open,
    /// Frees the handle, without blocking. Work in flight keeps its files open.
    convert::destroy::<rawbuf_checkpoint> as checkpoint_destroy(handle as checkpoint),
    files::checkpoint_count,
    files::checkpoint_metadata,
    files::checkpoint_name,
    files::checkpoint_view,

    // ---- Checked custom calls, from version 2 ----
    checked::handler_checked_with,
    checked::handler_counts,

    // ---- DLPack, from version 2 ----
    dlpack::raw_to_dlpack_for_stream,

    // ---- Peers, from version 2 ----
    // An agent shares memory and gives a card: bytes that the caller sends to other processes.
    // Their agents, the peers, attach the card to reach that memory. Named arrays are shared as a
    // snapshot: a copy in host memory, of which each refresh publishes a new version.
    /// Starts an agent that opens no port, and reaches only this user's processes on this host.
    /// `interface_name` must be "lo". `library` is the path of NIXL's libnixl_capi.so, or NULL to
    /// let the dynamic loader find it. A copy fails once its peer has been silent for `timeout_ms`.
    /// A peer that has read nothing for that long no longer holds its version of this agent's
    /// snapshots, which may then be overwritten. The caller owns `agent`.
    peers::agent_create::<false> as agent_create,
    peers::agent_close,
    /// Closes the agent, and frees the handle.
    convert::destroy::<rawbuf_agent> as agent_destroy(handle as agent),
    peers::agent_share,
    peers::agent_share_arrays,
    peers::agent_refresh,
    peers::agent_attach,
    peers::card_data,
    peers::card_size,
    /// Frees the handle. The memory stays shared.
    convert::destroy::<rawbuf_card> as card_destroy(handle as card),

    // ---- Defined contents, from version 3 ----
    raw::raw_allocate_zeroed,
    /// Like `redzones_allocate_shape`, with zeros as in `raw_allocate_zeroed`. The caller owns
    /// `raw`.
    redzones::redzones_allocate_shape::<true> as redzones_allocate_zeroed,
    copies::copy_checked,

    // ---- Tensors by name, from version 3 ----
    files::checkpoint_find,

    // ---- Checked custom calls, from version 3 ----
    checked::handler_coverage,
    checked::handlers_report_to,

    // ---- Networks and versions, from version 3 ----
    /// Like `agent_create`, but it listens for TCP or RDMA on one interface, such as "eth0". Anyone
    /// who can reach it there can read and write all of the process's memory. The caller owns
    /// `agent`.
    peers::agent_create::<true> as agent_create_trusted,
    peers::agent_attach_all,
    peers::agent_version,
    peers::agent_cancel_refresh,
    peers::agent_unshare,

    // ---- Plans, from version 3 ----
    views::plan_create,
    views::plan_start,
    /// Frees the handle. Copies that have started go on.
    convert::destroy::<rawbuf_plan> as plan_destroy(handle as plan),

    // ---- What slots hold, from version 3 ----
    blocks::block_pool_create_named,
    blocks::block_pool_holds,
    blocks::block_pool_discard,

    // ---- Checksums, from version 3 ----
    files::checkpoint_contents,
    files::medium_summing,
    files::medium_checksums,

    // ---- Files that the caller fetches, from version 3 ----
    // A server is a queue in which the library asks the caller for parts of files, such as objects
    // in a bucket. It opens no socket.
    servers::server_create,
    /// Frees the handle. All unanswered requests fail, and so do all later ones.
    convert::destroy::<rawbuf_server> as server_destroy(handle as server),
    servers::server_take,
    servers::server_answer,
    servers::checkpoint_open_served,

    blocks::block_pool_prepare,
    blocks::block_pool_check,
    blocks::block_table_create_layer,
};
