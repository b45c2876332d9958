// rawbuf: byte-level access to XLA device memory. SPDX-License-Identifier: Apache-2.0
//
// Every function is a member of one table: get it with rawbuf_get_api(RAWBUF_API_VERSION). These
// rules hold for every call:
//
// - A call that returns `rawbuf_error *` returns NULL for success. Otherwise the caller owns the
//   error, no out-parameter was written and no byte was moved. Later failures come through events.
// - The caller owns each handle that it gets through an out-parameter, unless the comment says
//   "borrowed". The comment on the handle's type says how to free it. Handles may be destroyed in
//   any order: work in flight keeps its memory alive. Destroying NULL does nothing.
// - A `const` handle argument, a string and a list are borrowed: they need only be valid during the
//   call. A call that "consumes" a handle takes ownership of it, even if the call fails.
// - A getter returns 0, false or NULL for a NULL handle.
// - An event "settles" when it succeeds or fails, which is what PJRT calls becoming ready.
// - `after` lists `after_count` events that must succeed before the work starts. If one fails, the
//   work fails with that error and moves nothing. `event` gets a new event that settles when the
//   work ends, and may point into `after`. Host memory must stay valid until that event settles.
// - A range is legal when offset >= 0, size >= 0 and offset + size <= length. A pointer may be NULL
//   if its size or count is 0.
// - Timeouts are in milliseconds: 0 polls, and RAWBUF_FOREVER has no limit.
// - If a struct starts with `struct_size`, set that to the struct's sizeof, even where the library
//   fills the rest. In an options struct, any other field that is zero gets its safe default. The
//   RAWBUF_*_INIT macros at the end of this file spell out those defaults.
// - Every call is thread-safe. Callbacks and their `user_data` must be usable from any thread, and
//   callbacks must not throw or unwind. A "callback thread" is a thread of the library on which
//   your code may block and call the library.
// - PJRT's types are named as in XLA's headers, which may be included before this one, after it or
//   not at all.
//
// The functions of rawbuf_api, by task:
//
// - Handle errors, and ask about the library
//     error_create, error_code, error_message, error_destroy, simd_level
// - Open a client, and find its devices and memory spaces
//     client_create, client_destroy, client_platform_name, client_device_count, client_device,
//     device_id, device_kind, device_memory_space, device_reset, memory_space_id,
//     memory_space_kind, memory_space_device_id, memory_space_is_host_visible, client_default
// - Allocate bytes, or wrap existing memory
//     raw_allocate, raw_allocate_with, raw_wrap, raw_delayed, delayed_allocate, delayed_fail,
//     raw_slice, raw_destroy, raw_alias, factory_register, factory_unregister, raw_allocate_zeroed
// - Ask about raw buffers
//     raw_size, raw_memory_space, raw_host_pointer, raw_device_pointer, raw_is_mutable,
//     raw_allocation_event, raw_release_event
// - Copy bytes
//     raw_write, raw_read, raw_copy, raw_fill, copy_batch, copy_ranges, copy_checked, raw_copy_to
// - Wait, and order work
//     event_is_done, event_wait, event_on_done, event_join, event_retain, event_destroy,
//     promise_create, promise_set, promise_destroy, inbox_create, inbox_destroy, inbox_watch,
//     inbox_take, work_run
// - Describe shapes and layouts
//     shape_parse, shape_array, shape_tuple, shape_destroy, shape_text, shape_describe,
//     shape_member, shape_device_size, shape_host_size, shape_to_device, shape_to_compact,
//     shape_to_destination, shape_memory_kinds
// - Make, copy and delete arrays
//     buffer_allocate, buffer_over_raw, buffer_failed, buffer_placeholder, fulfiller_set,
//     fulfiller_fail, buffer_destroy, buffer_delete, buffer_copy_to_space, buffer_bitcast,
//     buffer_allocate_destination
// - Ask about arrays
//     buffer_is_deleted, buffer_shape, buffer_size, buffer_memory_space, buffer_ready_event,
//     buffer_idle_event, buffer_logical_shape, raw_logical_shape, buffers_check_sizes
// - Reach an array's bytes, hold it or donate it
//     buffer_alias, buffer_alias_member, buffer_read_raw, buffer_donate_after, buffer_hold,
//     hold_raw, hold_ready_event, hold_commit, hold_destroy, raw_without_metadata
// - Move values between the host and an array
//     buffer_from_literal, buffer_write_literal, buffer_read_literal, buffer_write_region,
//     buffer_read_region, raw_write_region, raw_read_region, upload_create, upload_write,
//     upload_write_literal, upload_fail, upload_destroy
// - Move and cast whole sharded arrays
//     copy_views, view_copy_start, view_copy_bytes_done, view_copy_bytes_total, view_copy_destroy,
//     plan_create, plan_start, plan_destroy, results_handler
// - Offload and restore the blocks of a paged cache
//     block_pool_create, block_pool_destroy, block_pool_buffer, block_pool_slot_bytes,
//     block_pool_landed, block_pool_prefetch, block_table_create, block_table_destroy,
//     block_table_offload, block_table_restore, blocks_handler, block_pool_create_named,
//     block_pool_holds, block_pool_discard, block_pool_prepare, block_pool_check,
//     block_table_create_layer
// - Read and write files, and load safetensors
//     file_open, medium_destroy, medium_size, medium_read, medium_write, medium_copy, medium_sync,
//     checkpoint_open, checkpoint_destroy, checkpoint_count, checkpoint_metadata, checkpoint_name,
//     checkpoint_find, checkpoint_view
// - Take checksums
//     checkpoint_contents, medium_summing, medium_checksums
// - Load safetensors from bytes that you fetch
//     server_create, server_destroy, server_take, server_answer, checkpoint_open_served
// - Share memory with other processes and hosts
//     agent_create, agent_close, agent_destroy, agent_share, agent_share_arrays, agent_refresh,
//     agent_attach, card_data, card_size, card_destroy, agent_create_trusted, agent_attach_all,
//     agent_version, agent_cancel_refresh, agent_unshare
// - Feed a running program
//     infeed_push, infeed_pop, outfeed_push, outfeed_pop, channels_create, channels_destroy,
//     channels_on_send, channels_on_receive, channels_send, channels_receive, writer_add_chunk,
//     writer_total_bytes, writer_current_bytes, writer_destroy
// - Watch and control memory
//     client_register_host_memory, client_unregister_host_memory, memory_space_stats,
//     memory_space_trim, memory_space_set_allocator
// - Catch writes out of bounds
//     redzones_create, redzones_destroy, redzones_allocate, redzones_check, report_count,
//     report_violation, report_message, report_destroy, redzones_allocate_shape,
//     redzones_allocate_zeroed, client_check_redzones, handler_checked, handler_checked_with,
//     handler_counts, handler_coverage, handlers_report_to
// - Test a kernel's results
//     raw_initialize, raw_compare, comparison_describe, comparison_destroy, kernel_buffers_create,
//     kernel_buffers_destroy, kernel_buffers_input_count, kernel_buffers_output_count,
//     kernel_buffers_input, kernel_buffers_output, kernel_buffers_output_shape,
//     kernel_buffers_check, hlo_signature
// - Mix with PJRT and DLPack
//     client_from_pjrt, client_to_pjrt, buffer_from_pjrt, buffer_to_pjrt, raw_from_pjrt,
//     raw_to_pjrt, event_from_pjrt, event_to_pjrt, event_from_device_event, writer_to_pjrt,
//     raw_to_dlpack, raw_to_dlpack_for_stream,
//     dlpack_capsule_destructor
// - Order work with CUDA streams
//     event_after_stream, event_after_cuda_event, stream_wait_event, cuda_event_record
// - Run in a job of several processes
//     client_process_index, client_global_device_count, client_describe_device,
//     client_set_incarnations

#ifndef RAWBUF_H
#define RAWBUF_H

// Generated by cbindgen: edit src/abi/table and run scripts/header.sh.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of the table that this header describes. Later libraries support it too.
#define RAWBUF_API_VERSION 3

// A timeout with no limit.
#define RAWBUF_FOREVER -1

// A tolerance for `raw_compare` that asks for equal bits.
#define RAWBUF_EXACT -1

// In an options struct, 0 selects the default. Where a field's comment says so, this value turns
// its guards or its check off, or selects the pattern byte 0.
#define RAWBUF_OFF -255

// A flag of `raw_wrap` and of a `rawbuf_source`: writes to the memory are refused.
#define RAWBUF_READ_ONLY 1

// A flag of a `rawbuf_source`: allow writes even if the other library marks its object read-only.
#define RAWBUF_WRITABLE 2

// A flag of a `rawbuf_source`: a DLPack tensor stays the caller's, and its deleter is not called.
#define RAWBUF_BORROW 4

// A flag of `file_open` and `checkpoint_open`: I/O bypasses the page cache, with `O_DIRECT`.
#define RAWBUF_DIRECT 8

// A flag of `checkpoint_open` and `checkpoint_open_served`: copies ignore the tensors' checksums.
#define RAWBUF_UNCHECKED 16

// Status codes, numbered as in PJRT, Abseil and gRPC.
typedef enum {
  RAWBUF_OK = 0,
  RAWBUF_CANCELLED = 1,
  RAWBUF_UNKNOWN = 2,
  RAWBUF_INVALID_ARGUMENT = 3,
  RAWBUF_DEADLINE_EXCEEDED = 4,
  RAWBUF_NOT_FOUND = 5,
  RAWBUF_ALREADY_EXISTS = 6,
  RAWBUF_PERMISSION_DENIED = 7,
  RAWBUF_RESOURCE_EXHAUSTED = 8,
  RAWBUF_FAILED_PRECONDITION = 9,
  RAWBUF_ABORTED = 10,
  RAWBUF_OUT_OF_RANGE = 11,
  RAWBUF_UNIMPLEMENTED = 12,
  RAWBUF_INTERNAL = 13,
  RAWBUF_UNAVAILABLE = 14,
  RAWBUF_DATA_LOSS = 15,
  RAWBUF_UNAUTHENTICATED = 16,
} rawbuf_code;

// Element types, numbered as in PJRT. Types below 8 bits are packed on the device, element 0 in
// the low bits, and take one byte for each element on the host.
typedef enum {
  RAWBUF_PRED = 1,
  RAWBUF_S8 = 2,
  RAWBUF_S16 = 3,
  RAWBUF_S32 = 4,
  RAWBUF_S64 = 5,
  RAWBUF_U8 = 6,
  RAWBUF_U16 = 7,
  RAWBUF_U32 = 8,
  RAWBUF_U64 = 9,
  RAWBUF_F16 = 10,
  RAWBUF_F32 = 11,
  RAWBUF_F64 = 12,
  RAWBUF_BF16 = 13,
  RAWBUF_C64 = 14,
  RAWBUF_C128 = 15,
  RAWBUF_F8E5M2 = 16,
  RAWBUF_F8E4M3FN = 17,
  RAWBUF_F8E4M3B11FNUZ = 18,
  RAWBUF_F8E5M2FNUZ = 19,
  RAWBUF_F8E4M3FNUZ = 20,
  RAWBUF_S4 = 21,
  RAWBUF_U4 = 22,
  RAWBUF_S2 = 24,
  RAWBUF_U2 = 25,
  RAWBUF_F8E4M3 = 26,
  RAWBUF_F8E3M4 = 27,
  RAWBUF_F8E8M0FNU = 28,
  RAWBUF_F4E2M1FN = 29,
  RAWBUF_S1 = 30,
  RAWBUF_U1 = 31,
  RAWBUF_F6E2M3FN = 32,
  RAWBUF_F6E3M2FN = 33,
  RAWBUF_F8E5M3FNU = 34,
} rawbuf_element_type;

// What a shape is.
typedef enum {
  RAWBUF_SHAPE_ARRAY = 0,
  RAWBUF_SHAPE_TUPLE = 1,
  RAWBUF_SHAPE_TOKEN = 2,
  RAWBUF_SHAPE_OPAQUE = 3,
  // XLA's `b(...)`, which parses and prints but cannot be allocated.
  RAWBUF_SHAPE_BUFFER = 4,
} rawbuf_shape_kind;

// What the `object` of a `rawbuf_source` is.
typedef enum {
  // A `rawbuf_buffer *` of this copy of the library.
  RAWBUF_SOURCE_BUFFER = 1,
  // A `PJRT_Buffer *`. The `context` is the `PJRT_Api *` of the plugin that owns it, or NULL if
  // that is not known. For another plugin's buffer, copies wait until it is ready. You may call
  // `PJRT_Buffer_Delete` on it at any time, but not `PJRT_Buffer_Destroy` until `release` has
  // run.
  RAWBUF_SOURCE_PJRT_BUFFER = 2,
  // A `PJRT_RawBuffer *` of any runtime. The alias takes a reference of its own.
  RAWBUF_SOURCE_PJRT_RAW_BUFFER = 3,
  // A contiguous `DLManagedTensor *`. On success the alias owns it, and calls its deleter.
  RAWBUF_SOURCE_DLPACK = 4,
  // The same for a `DLManagedTensorVersioned *`.
  RAWBUF_SOURCE_DLPACK_VERSIONED = 5,
  // A pointer to `size` bytes in `space`, or in host memory if `space` is NULL. They must stay
  // valid until `release` runs.
  RAWBUF_SOURCE_POINTER = 6,
  // This and all higher kinds are for callers and their own factories.
  RAWBUF_SOURCE_USER = 1024,
} rawbuf_source_kind;

// Why a buffer is held.
typedef enum {
  // To read it. Writes and donations wait for the hold, as for a usage event.
  RAWBUF_HOLD_USAGE = 0,
  // To keep a pointer into it. The memory stays valid, and donation is refused.
  RAWBUF_HOLD_EXTERNAL_REFERENCE = 1,
  // To take its memory. The buffer counts as deleted while the hold is open.
  RAWBUF_HOLD_DONATION = 2,
} rawbuf_hold_kind;

// What a `rawbuf_request` asks about its path. Each comment says what to answer with.
typedef enum {
  // The file's `size` bytes at `offset`.
  RAWBUF_REQUEST_READ = 1,
  // The file's size in decimal digits, then a space and any text that changes with its contents,
  // such as an ETag. For a missing file, fail the request with `RAWBUF_NOT_FOUND`.
  RAWBUF_REQUEST_DESCRIBE = 2,
  // The names in the folder, each followed by a NUL. If you fail the request with
  // `RAWBUF_UNIMPLEMENTED`, the library tries the usual names, such as model.safetensors.
  RAWBUF_REQUEST_LIST = 3,
} rawbuf_request_kind;

// A side of a guarded buffer.
typedef enum {
  // Before the first byte.
  RAWBUF_LEFT = 0,
  // After the last byte.
  RAWBUF_RIGHT = 1,
} rawbuf_side;

// Which buffers of a kernel to create.
typedef enum {
  // The inputs, and the result or each member of a tuple result.
  RAWBUF_INPUTS_AND_OUTPUTS = 1,
  // The same without the last member of a tuple result, which is scratch memory.
  RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH = 2,
  // The inputs alone.
  RAWBUF_INPUTS = 3,
} rawbuf_buffers_to_create;

// PJRT's buffer. Whoever gets one owns it, until `PJRT_Buffer_Destroy`.
typedef struct PJRT_Buffer PJRT_Buffer;

// PJRT's client. Whoever gets one owns it, until `PJRT_Client_Destroy`.
typedef struct PJRT_Client PJRT_Client;

// PJRT's copy-to-device stream. Whoever gets one owns it, until `PJRT_CopyToDeviceStream_Destroy`.
typedef struct PJRT_CopyToDeviceStream PJRT_CopyToDeviceStream;

// The vtable of a PJRT device event. The event's runtime owns it.
typedef struct PJRT_DeviceEvent_FunctionTable PJRT_DeviceEvent_FunctionTable;

// PJRT's error. The library takes over one that a callback returns.
typedef struct PJRT_Error PJRT_Error;

// PJRT's event. Whoever gets one owns it, until `PJRT_Event_Destroy`.
typedef struct PJRT_Event PJRT_Event;

// The arguments of the store's get callback, which borrows them for the call.
typedef struct PJRT_KeyValueGetCallback_Args PJRT_KeyValueGetCallback_Args;

// The arguments of the store's put callback, which borrows them for the call.
typedef struct PJRT_KeyValuePutCallback_Args PJRT_KeyValuePutCallback_Args;

// PJRT's raw buffer. Whoever gets one owns it, until `PJRT_RawBuffer_Destroy`.
typedef struct PJRT_RawBuffer PJRT_RawBuffer;

// An endpoint that shares memory with other processes, and reaches theirs. Whoever gets one owns
// it, until `agent_destroy`.
typedef struct rawbuf_agent rawbuf_agent;

// Host memory for the blocks of a paged cache. Whoever gets one owns it, until
// `block_pool_destroy`.
typedef struct rawbuf_block_pool rawbuf_block_pool;

// The shards of a cache, prepared for one pool. Whoever gets one owns it, until
// `block_table_destroy`.
typedef struct rawbuf_block_table rawbuf_block_table;

// A tracked buffer, like a `PJRT_Buffer`: memory with a shape. Operations wait for its definition
// event and add usage events. Whoever gets one owns it, until `buffer_destroy`.
typedef struct rawbuf_buffer rawbuf_buffer;

// The bytes that let a peer reach shared memory. Whoever gets one owns it, until `card_destroy`.
typedef struct rawbuf_card rawbuf_card;

// One replica's host callbacks for send and receive, by channel id. Whoever gets one owns it,
// until `channels_destroy`.
typedef struct rawbuf_channels rawbuf_channels;

// The tensors of a model's safetensors files, or of a peer's snapshot. Whoever gets one owns it,
// until `checkpoint_destroy`.
typedef struct rawbuf_checkpoint rawbuf_checkpoint;

// A set of devices on one back end. Whoever gets one owns it, until `client_destroy`.
typedef struct rawbuf_client rawbuf_client;

// The result of one comparison. Whoever gets one owns it, until `comparison_destroy`.
typedef struct rawbuf_comparison rawbuf_comparison;

// The handle that supplies the memory of a buffer from `raw_delayed`. Whoever gets one owns it,
// until `delayed_allocate` or `delayed_fail`.
typedef struct rawbuf_delayed rawbuf_delayed;

// One device. It is borrowed from its client's handle.
typedef struct rawbuf_device rawbuf_device;

// A status code and a message. It is also a `PJRT_Error` of this library. Whoever gets one owns
// it, until `error_destroy` or a call that consumes it.
typedef struct rawbuf_error rawbuf_error;

// The completion of some work. It is pending at first, and then settles once, with success or an
// error. Whoever gets one owns it, until `event_destroy`.
typedef struct rawbuf_event rawbuf_event;

// The handle that supplies the memory of a buffer from `buffer_placeholder`. Whoever gets one owns
// it, until `fulfiller_set` or `fulfiller_fail`.
typedef struct rawbuf_fulfiller rawbuf_fulfiller;

// A hold on a buffer, of one `rawbuf_hold_kind`. Whoever gets one owns it, until `hold_destroy` or
// a call that consumes it.
typedef struct rawbuf_hold rawbuf_hold;

// A queue of tokens, each of which arrives when its event has settled. Whoever gets one owns it,
// until `inbox_destroy`.
typedef struct rawbuf_inbox rawbuf_inbox;

// The guarded inputs and outputs of one kernel. Whoever gets one owns it, until
// `kernel_buffers_destroy`.
typedef struct rawbuf_kernel_buffers rawbuf_kernel_buffers;

// A file or a peer's memory, as the source or destination of copies. Whoever gets one owns it,
// until `medium_destroy`.
typedef struct rawbuf_medium rawbuf_medium;

// One kind of memory of one device, like a `PJRT_Memory`. It is borrowed, and stays valid as long
// as its client or any buffer in it does. Two pointers to the same space are equal.
typedef struct rawbuf_memory_space rawbuf_memory_space;

// A prepared `copy_views` that can run many times, with different memory each time. Whoever gets
// one owns it, until `plan_destroy`.
typedef struct rawbuf_plan rawbuf_plan;

// The producer's side of an event, with which it is settled. Whoever gets one owns it, until
// `promise_destroy` or a call that consumes it.
typedef struct rawbuf_promise rawbuf_promise;

// A raw buffer, like XLA's `PjRtRawBuffer`: a range of bytes that keeps its memory alive. It has
// no shape and no usage events. Whoever gets one owns it, until `raw_destroy`.
typedef struct rawbuf_raw rawbuf_raw;

// An allocator of buffers that lie between guard bands. Whoever gets one owns it, until
// `redzones_destroy`.
typedef struct rawbuf_redzones rawbuf_redzones;

// The damage that one check of guard bands found. Whoever gets one owns it, until
// `report_destroy`.
typedef struct rawbuf_report rawbuf_report;

// A queue of requests for bytes that the caller fetches, as from a bucket. Whoever gets one owns
// it, until `server_destroy`.
typedef struct rawbuf_server rawbuf_server;

// An XLA shape: an array, a token, or a tuple of shapes. It never changes. Whoever gets one owns
// it, until `shape_destroy`.
typedef struct rawbuf_shape rawbuf_shape;

// The writing end of a buffer that is filled in chunks. Whoever gets one owns it, until
// `upload_destroy`.
typedef struct rawbuf_upload rawbuf_upload;

// A copy between sharded views that has started. Whoever gets one owns it, until
// `view_copy_destroy`.
typedef struct rawbuf_view_copy rawbuf_view_copy;

// The writing end of a receive. Whoever gets one owns it, until `writer_destroy` or a call that
// consumes it.
typedef struct rawbuf_writer rawbuf_writer;

// Called with an event's result: NULL, or an error that the callback owns and must destroy.
typedef void (*rawbuf_event_callback)(rawbuf_error *error, void *user_data);

// One client option. Numbers and flags are given as text. Both strings are borrowed for the call.
typedef struct {
  // Such as "device_count".
  const char *name;
  // Such as "4".
  const char *value;
} rawbuf_option;

// How to build a client. It, and all that it points to, is borrowed for the call.
typedef struct {
  size_t struct_size;
  // An option that is not here comes from `RAWBUF_<NAME>`. An unknown name is refused, and the
  // error gives the nearest known one.
  const rawbuf_option *options;
  // How many `options` there are.
  size_t option_count;
  // The job's key-value store, for `num_nodes` above 1: a `PJRT_KeyValueGetCallback`, which is
  // called only during `client_create`. The library takes over its error.
  PJRT_Error *(*kv_get)(PJRT_KeyValueGetCallback_Args *args);
  // The `user_arg` of `kv_get`.
  void *kv_get_user_arg;
  // The store's `PJRT_KeyValuePutCallback`. The library takes over its error.
  PJRT_Error *(*kv_put)(PJRT_KeyValuePutCallback_Args *args);
  // The `user_arg` of `kv_put`.
  void *kv_put_user_arg;
} rawbuf_client_config;

// A snapshot of one memory space's allocations. Wrapped and aliased foreign memory is not counted.
typedef struct {
  size_t struct_size;
  // Bytes that live allocations asked for.
  int64_t bytes_in_use;
  // The most that this has been.
  int64_t peak_bytes_in_use;
  // Allocations made so far.
  int64_t allocation_count;
  // The bytes of the largest of them.
  int64_t largest_allocation;
  // Bytes that the space's pool has from the system, or -1 without a pool. Spaces may share a
  // pool.
  int64_t pool_bytes;
  // How many of them are not in use. -1 without a pool.
  int64_t pool_free_bytes;
  // The most that the space may allocate. -1 without a limit.
  int64_t limit_bytes;
} rawbuf_memory_stats;

// A source of memory. The struct is copied.
typedef struct {
  size_t struct_size;
  // Returns `size` bytes of the space's kind of memory, aligned to `alignment`, or NULL if
  // memory has run out. `size` is never 0. The library owns the bytes until `deallocate`.
  void *(*allocate)(size_t size, size_t alignment, void *user_data);
  // Frees one allocation. It runs on the same threads as a `rawbuf_release` callback.
  void (*deallocate)(void *data, size_t size, void *user_data);
  // Passed to both functions. The caller keeps it valid until the last `deallocate` and, after
  // `memory_space_set_allocator`, for as long as that space is valid.
  void *user_data;
} rawbuf_allocator;

// What a shape is. The pointers are borrowed from the shape.
typedef struct {
  size_t struct_size;
  // A `rawbuf_shape_kind`.
  int32_t kind;
  // A `rawbuf_element_type`; 0 for anything but an array.
  int32_t element_type;
  // The number of dimensions; 0 for anything but an array.
  size_t rank;
  // The size of each dimension; for a dynamic one, its bound.
  const int64_t *dims;
  // The dimensions in memory order, fastest-varying first.
  const int64_t *minor_to_major;
  // Bit `i` is set if dimension `i` is dynamic.
  uint64_t dynamic_mask;
  // The bits that one element takes in this layout.
  int64_t element_bits;
  // The direct members of a tuple.
  size_t member_count;
  // The arrays at any depth: how many `rawbuf_host_array`s a literal of this shape has.
  size_t array_count;
} rawbuf_shape_info;

// Called once, when the library is done with some memory. If one of the caller's threads drops the
// last reference, it runs on that thread, and otherwise on a callback thread. From then on the
// caller alone owns `data`.
typedef void (*rawbuf_release)(void *data, void *user_data);

// A tagged object to alias. Set unused fields to zero. The struct is borrowed for the call, and
// each `rawbuf_source_kind` says who owns the object.
typedef struct {
  size_t struct_size;
  // A `rawbuf_source_kind`.
  int32_t kind;
  // The object, which may be NULL.
  void *object;
  // Extra data for the kind, such as the `PJRT_Api *` of a `PJRT_Buffer`.
  const void *context;
  // The size in bytes, for `RAWBUF_SOURCE_POINTER`.
  int64_t size;
  // The memory space in which to place another library's memory. NULL means one of
  // `client_default`.
  const rawbuf_memory_space *space;
  // A `CUstream` that may still be working on the object. Copies of device memory wait for the
  // work queued in it so far. NULL means none; the legacy default stream is `(void *)1`.
  void *stream;
  // At most one of `RAWBUF_READ_ONLY` and `RAWBUF_WRITABLE`, and optionally `RAWBUF_BORROW`.
  uint32_t flags;
  // Called with `object` once the alias no longer needs it, but not if `raw_alias` fails. May be
  // NULL.
  rawbuf_release release;
  // Passed to `release`. The caller keeps it valid until then.
  void *user_data;
} rawbuf_source;

// Makes a raw buffer over the object in `source`, which is borrowed for the call. It either puts a
// new handle in `*raw` or returns an error, and the library takes over either. To decline, it does
// neither, and the next factory is asked. It runs with no lock held. The library itself applies
// the source's `RAWBUF_READ_ONLY` and `release` to the new handle, so the factory sees NULL in the
// source's `release` and `user_data`.
typedef rawbuf_error *(*rawbuf_factory)(const rawbuf_source *source,
                                        void *user_data,
                                        rawbuf_raw **raw);

// One entry of a batch. Each side is a raw buffer or, if that is NULL, a host pointer; its offset
// counts from the start of either. Handles are borrowed for the call, and host memory until the
// event settles.
typedef struct {
  // The buffer to read, or NULL.
  const rawbuf_raw *src;
  // The host memory to read, or NULL.
  const void *src_host;
  // Where to start reading.
  int64_t src_offset;
  // The buffer to write, or NULL.
  const rawbuf_raw *dst;
  // The host memory to write, or NULL.
  void *dst_host;
  // Where to start writing.
  int64_t dst_offset;
  // How many bytes to copy.
  int64_t size;
} rawbuf_copy;

// One array in host memory. A transfer that would reach outside `data[0..size)` is refused.
//
// A literal is a host shape and one of these for each array in it, in depth-first order.
typedef struct {
  // The memory. The caller keeps it valid until the transfer's event settles.
  void *data;
  // The number of bytes at `data`.
  int64_t size;
  // The byte offset in `data` of the element whose indices are all 0.
  int64_t offset;
  // One stride in bytes for each dimension, which may be negative, unaligned or, for a source,
  // 0. NULL means dense, in the order of the host shape's `minor_to_major`. They are borrowed
  // for the call.
  const int64_t *byte_strides;
} rawbuf_host_array;

// Gets all the bytes of a send, borrowed for the call. The library takes over the error.
typedef rawbuf_error *(*rawbuf_send_callback)(const void *data, int64_t size, void *user_data);

// Gets the writer of a receive, which it owns and may keep for later.
typedef void (*rawbuf_receive_callback)(rawbuf_writer *writer, void *user_data);

// The width and content of guard bands. Zero is the default of each field.
typedef struct {
  size_t struct_size;
  // The least number of bytes on each side, which is rounded up to a multiple of 256. 0 means
  // 8 MiB, and `RAWBUF_OFF` none.
  int64_t width;
  // The byte that fills them, from 1 to 255. 0 means 0xFF, and `RAWBUF_OFF` the byte 0.
  int32_t pattern;
  // The limit on the total size of all buffers, not counting their guards. 0 means no limit.
  int64_t limit_bytes;
} rawbuf_redzone_options;

// The damage to one side of one buffer. The pointers are borrowed from the report.
typedef struct {
  size_t struct_size;
  // The buffer's name, with its shape if it has one.
  const char *name;
  // The buffer's position in the order of allocation.
  size_t index;
  // A `rawbuf_side`.
  int32_t side;
  // The guard's pattern.
  int32_t expected;
  // The offset of the lowest damaged byte from the buffer's edge. On the right, 0 is the byte
  // just after the buffer. On the left, -1 is the byte just before it.
  int64_t first;
  // The highest damaged byte, counted in the same way.
  int64_t last;
  // How many bytes differ from the pattern.
  int64_t count;
  // The bytes from `first` to `last`, or the first 16 of them.
  const uint8_t *found;
  // How many bytes `found` has.
  size_t found_size;
  // Whether the buffer has a shape.
  bool has_element;
  // If so, the out-of-bounds element index of the damage that is nearest to the buffer.
  int64_t element;
} rawbuf_violation;

// One pair of values that failed a comparison. For a complex type, they are the part that failed.
typedef struct {
  // The element's position, counted in the order in which elements lie on the device.
  int64_t index;
  // The value in the first buffer.
  double actual;
  // The value in the second.
  double expected;
  // Their relative error, which is infinite if only one is a NaN.
  double error;
} rawbuf_mismatch;

// What a comparison found. The pointers are borrowed from it.
typedef struct {
  size_t struct_size;
  // How many values were compared. A complex element has two.
  int64_t value_count;
  // How many of them failed.
  int64_t mismatch_count;
  // The mismatch with the largest error, if there are any. Of equal ones, it is the first.
  rawbuf_mismatch worst;
  // The first five mismatches.
  const rawbuf_mismatch *samples;
  // How many `samples` there are.
  size_t sample_count;
  // All of that as one line.
  const char *message;
} rawbuf_comparison_info;

// How to create the buffers of a kernel, as in XLA's `RedzoneBuffers`. Zero is the default of each
// field.
typedef struct {
  size_t struct_size;
  // A `rawbuf_buffers_to_create`. 0 means `RAWBUF_INPUTS_AND_OUTPUTS`.
  int32_t create;
  // Unless it is `RAWBUF_OFF`, inputs and then outputs get the values of `raw_initialize`.
  int32_t should_init_buffers;
  // If it is `RAWBUF_OFF`, the only guard is the padding that rounds a buffer up to 4 bytes.
  int32_t should_check_correctness;
  // The byte that fills the inputs' guards, as in `rawbuf_redzone_options`. The outputs' guards
  // have this byte XOR 0x5A.
  int32_t pattern;
  // The width of the guards, like `width` in `rawbuf_redzone_options`.
  int64_t padding_bytes;
} rawbuf_kernel_buffer_options;

// What a checked handler looks for. Zero is the default of each field.
typedef struct {
  size_t struct_size;
  // The least number of guard bytes on each side of each buffer, or 0 for 64 KiB.
  int64_t width;
  // By default, an argument that the handler changed is reported, unless it is aliased to a
  // result. `RAWBUF_OFF` turns that off.
  int32_t modified_inputs;
  // If not 0, result bytes that the handler never wrote are reported. This needs a second run,
  // so it also needs `is_pure` in `rawbuf_check_extras`.
  int32_t unwritten_results;
} rawbuf_check_options;

// One device of a job, in any process.
typedef struct {
  size_t struct_size;
  // The `node_id` of the process that can address it.
  int32_t process_index;
  // That process's partition.
  int32_t partition_index;
  // Its index among that process's devices.
  int32_t ordinal;
  // Whether that process is this one.
  bool is_addressable;
  // Whether `client_set_incarnations` has named that process.
  bool has_incarnation;
  // The latest incarnation of its process, if `has_incarnation`.
  uint64_t incarnation;
  // The GPU's multiprocessors or, for a CPU device, the machine's cores.
  int64_t core_count;
  // All of its memory.
  int64_t memory_bytes;
} rawbuf_device_info;

// Work for `work_run`. The library takes over the error.
typedef rawbuf_error *(*rawbuf_work)(void *user_data);

// One shard of an array, or all of it. Its elements are in a raw buffer, at a host address or in a
// medium, so set at most one of `raw`, `data` and `medium`. Everything is borrowed for the call,
// and host memory until the event settles.
typedef struct {
  // A number that says which array the shard belongs to. A list of views must be sorted by it.
  size_t array;
  // The shard's element type and dimensions. Without `byte_strides`, its layout is used too.
  const rawbuf_shape *shape;
  // The indices of its first element in the whole array. NULL means zeros.
  const int64_t *origin;
  // The raw buffer that holds the shard, starting at offset 0, or NULL.
  const rawbuf_raw *raw;
  // The host address of the shard's first element, or NULL.
  void *data;
  // One stride in bytes for each dimension, or NULL. A destination on a GPU cannot have
  // strides. They may be negative, unaligned or, for a source, 0. With strides or in a medium,
  // each sub-byte element takes a whole byte.
  const int64_t *byte_strides;
  // The medium that holds the shard, or NULL.
  const rawbuf_medium *medium;
  // The offset of its first element in that medium or, with strides, in a raw buffer on a GPU.
  int64_t medium_offset;
} rawbuf_view;

// More options of a checked handler. Zero is the default of each field.
typedef struct {
  size_t struct_size;
  // The handler's name in reports, borrowed for the call. NULL means its symbol's name.
  const char *name;
  // If not 0, writes far beyond the guards, stray reads and reads of unwritten results are
  // reported too. Most reads are found only by running the handler again, which needs `is_pure`.
  // On the CPU, a signal handler for SIGSEGV is installed during each call.
  int32_t strict;
  // If not 0, the handler runs once for each call, even with `is_pure`.
  int32_t stateful;
  // The indices of results whose contents do not matter, such as workspaces. They are borrowed
  // for the call.
  const size_t *exempt_results;
  // How many `exempt_results` there are.
  size_t exempt_count;
  // If not 0, no call of the handler has side effects, so a check may repeat it. Otherwise each
  // call runs once, and the checks that need more runs are left out. From version 3.
  int64_t is_pure;
} rawbuf_check_extras;

// What the library asks of a server. `server_take` fills it.
typedef struct {
  size_t struct_size;
  // The number to pass to `server_answer`.
  uint64_t id;
  // A `rawbuf_request_kind`.
  int32_t kind;
  // The path that was opened, or that of a file in or next to it. It is borrowed until the
  // answer.
  const char *path;
  // Where the bytes to read start.
  int64_t offset;
  // How many bytes to read. It is at most 2 MiB.
  int64_t size;
} rawbuf_request;

// The functions of the library. The table is static, and later versions only add to its end.
typedef struct {
  // The size of the library's table, which may be larger than this header's.
  size_t struct_size;
  // The newest `RAWBUF_API_VERSION` that the library supports.
  uint32_t version;
  // The library's release, such as "0.3.0", which is static.
  const char *library_version;
  // ---- Errors ----
  //
  // Creates an error, for a promise or a callback to fail with. The message is copied. Returns
  // NULL for `RAWBUF_OK`. An unknown code becomes `RAWBUF_UNKNOWN`. The caller owns the error.
  rawbuf_error *(*error_create)(int32_t code, const char *message);
  // The `rawbuf_code`; `RAWBUF_OK` for NULL.
  int32_t (*error_code)(const rawbuf_error *error);
  // What went wrong, borrowed from the error; "" for NULL.
  const char *(*error_message)(const rawbuf_error *error);
  // Frees an error.
  void (*error_destroy)(rawbuf_error *error);
  // ---- Events ----
  //
  // Whether the event has settled, with success or with an error.
  bool (*event_is_done)(const rawbuf_event *event);
  // Blocks until the event settles, and returns its result. If the timeout comes first, it
  // returns `RAWBUF_DEADLINE_EXCEEDED`, and the work goes on.
  rawbuf_error *(*event_wait)(const rawbuf_event *event, int64_t timeout_ms);
  // Runs `callback` exactly once, with no lock held: inside this call if the event has settled,
  // and otherwise on a callback thread. The callback may call the library, block, and destroy
  // the event. The caller keeps `user_data` valid until it has run.
  rawbuf_error *(*event_on_done)(const rawbuf_event *event,
                                 rawbuf_event_callback callback,
                                 void *user_data);
  // Gives an event that settles when all the events in `after` have. If any fail, it has the
  // error of the first of those in the list. The caller owns `event`.
  rawbuf_error *(*event_join)(rawbuf_event *const *after, size_t after_count, rawbuf_event **event);
  // Another handle to the same event, which the caller owns.
  rawbuf_event *(*event_retain)(const rawbuf_event *event);
  // Frees the handle. The work and its callbacks go on.
  void (*event_destroy)(rawbuf_event *event);
  // Creates a pending event and the promise that settles it. The caller owns `promise` and
  // `event`.
  rawbuf_error *(*promise_create)(rawbuf_promise **promise, rawbuf_event **event);
  // Settles the promise's event with `error`, or with success if that is NULL. Consumes both.
  rawbuf_error *(*promise_set)(rawbuf_promise *promise, rawbuf_error *error);
  // Frees a promise that was not set, which fails its event with `RAWBUF_CANCELLED`.
  void (*promise_destroy)(rawbuf_promise *promise);
  // ---- Clients, devices and memory spaces ----
  //
  // Creates a client. `config` may be NULL. The caller owns `client`.
  rawbuf_error *(*client_create)(const rawbuf_client_config *config, rawbuf_client **client);
  // Frees the handle, without blocking. If it is the client's last handle, work that is still
  // waiting for the caller fails with `RAWBUF_CANCELLED`. Examples are an unfinished upload, and
  // a copy that depends on a promise that was never set.
  void (*client_destroy)(rawbuf_client *client);
  // The name that JAX knows the platform by, borrowed from the handle.
  const char *(*client_platform_name)(const rawbuf_client *client);
  // How many devices this process can address.
  size_t (*client_device_count)(const rawbuf_client *client);
  // One of those devices, borrowed from the handle.
  rawbuf_error *(*client_device)(const rawbuf_client *client,
                                 size_t index,
                                 const rawbuf_device **device);
  // Prepares host memory for DMA. It must stay mapped until it is unregistered or the client is
  // destroyed. Ranges may be adjacent, but may not overlap. The caller still owns the memory.
  rawbuf_error *(*client_register_host_memory)(const rawbuf_client *client, void *data, int64_t size);
  // Unregisters the range that starts at `data`. No copy may be using it.
  rawbuf_error *(*client_unregister_host_memory)(const rawbuf_client *client, void *data);
  // The device's number, unique within its job.
  int32_t (*device_id)(const rawbuf_device *device);
  // The device's model name, borrowed from the device.
  const char *(*device_kind)(const rawbuf_device *device);
  // Gives the device's memory space of one `kind`: "device" (or NULL), "pinned_host" or
  // "unpinned_host". The space is borrowed.
  rawbuf_error *(*device_memory_space)(const rawbuf_device *device,
                                       const char *kind,
                                       const rawbuf_memory_space **space);
  // Empties the device's infeed and outfeed. The queued values, and the calls that are waiting
  // on either queue, fail with `RAWBUF_ABORTED`. The device and its buffers stay usable.
  rawbuf_error *(*device_reset)(const rawbuf_device *device);
  // The space's number, unique within its client.
  int32_t (*memory_space_id)(const rawbuf_memory_space *space);
  // The name of the space's kind, which is static.
  const char *(*memory_space_kind)(const rawbuf_memory_space *space);
  // The id of the device that the space belongs to.
  int32_t (*memory_space_device_id)(const rawbuf_memory_space *space);
  // Whether host code may dereference pointers into the space.
  bool (*memory_space_is_host_visible)(const rawbuf_memory_space *space);
  // Fills `stats`, which the caller owns.
  rawbuf_error *(*memory_space_stats)(const rawbuf_memory_space *space, rawbuf_memory_stats *stats);
  // Gives the pool's cached memory back to the system. `released_bytes` may be NULL.
  rawbuf_error *(*memory_space_trim)(const rawbuf_memory_space *space, int64_t *released_bytes);
  // Makes all later allocations in the space use `allocator`. It can be set once.
  rawbuf_error *(*memory_space_set_allocator)(const rawbuf_memory_space *space,
                                              const rawbuf_allocator *allocator);
  // ---- Shapes ----
  //
  // Parses XLA's shape text, such as `(f32[2,<=3]{0,1}, s4[5])`. Like XLA it checks only the
  // syntax; the calls that use a shape check the rest. The caller owns `shape`.
  rawbuf_error *(*shape_parse)(const char *text, rawbuf_shape **shape);
  // Makes the shape of a static array of a `rawbuf_element_type`. A NULL `minor_to_major` means
  // row-major. The caller owns `shape`.
  rawbuf_error *(*shape_array)(int32_t element_type,
                               const int64_t *dims,
                               const int64_t *minor_to_major,
                               size_t rank,
                               rawbuf_shape **shape);
  // A tuple of copies of `members`. The caller owns `shape`.
  rawbuf_error *(*shape_tuple)(const rawbuf_shape *const *members,
                               size_t member_count,
                               rawbuf_shape **shape);
  // Frees a shape.
  void (*shape_destroy)(rawbuf_shape *shape);
  // The shape as XLA prints it, borrowed from the shape. It is empty if memory has run out.
  const char *(*shape_text)(const rawbuf_shape *shape);
  // Fills the caller's `info`, whose pointers are borrowed from the shape.
  rawbuf_error *(*shape_describe)(const rawbuf_shape *shape, rawbuf_shape_info *info);
  // A copy of one member of a tuple. The caller owns `member`.
  rawbuf_error *(*shape_member)(const rawbuf_shape *shape, size_t index, rawbuf_shape **member);
  // Gives the size on the device, in the shape's own layout. It includes tile padding and the
  // stored sizes of a dynamic array. For a tuple, it is the size of the index table alone.
  rawbuf_error *(*shape_device_size)(const rawbuf_shape *shape, int64_t *size);
  // Gives the size of a dense array on the host, with dynamic dimensions at their bounds.
  rawbuf_error *(*shape_host_size)(const rawbuf_shape *shape, int64_t *size);
  // XLA's `HostShapeToDeviceShape`: keeps each `minor_to_major`, drops all other layout
  // attributes, and packs sub-byte types. The caller owns `device_shape`.
  rawbuf_error *(*shape_to_device)(const rawbuf_shape *shape, rawbuf_shape **device_shape);
  // Makes every array row-major, and packs sub-byte types. The caller owns `compact_shape`.
  rawbuf_error *(*shape_to_compact)(const rawbuf_shape *shape, rawbuf_shape **compact_shape);
  // ---- Raw buffers ----
  //
  // Allocates `size` bytes with unspecified contents, aligned to 64 bytes. The caller owns
  // `raw`.
  rawbuf_error *(*raw_allocate)(const rawbuf_memory_space *space, int64_t size, rawbuf_raw **raw);
  // Like `raw_allocate`, from `allocator`. The caller owns `raw`.
  rawbuf_error *(*raw_allocate_with)(const rawbuf_memory_space *space,
                                     int64_t size,
                                     const rawbuf_allocator *allocator,
                                     rawbuf_raw **raw);
  // Makes a raw buffer over the caller's memory, which must be of the space's kind and may have
  // any alignment. `flags` is 0 or `RAWBUF_READ_ONLY`. If the call succeeds, `release` (which
  // may be NULL) runs once nothing uses the memory. The caller keeps `data` and `user_data`
  // valid until then, and owns `raw`.
  rawbuf_error *(*raw_wrap)(const rawbuf_memory_space *space,
                            void *data,
                            int64_t size,
                            uint32_t flags,
                            rawbuf_release release,
                            void *user_data,
                            rawbuf_raw **raw);
  // Makes a raw buffer whose memory does not exist yet. Its copies wait until `delayed` is
  // passed to `delayed_allocate` or `delayed_fail`. The caller owns `raw` and `delayed`.
  rawbuf_error *(*raw_delayed)(const rawbuf_memory_space *space,
                               int64_t size,
                               rawbuf_raw **raw,
                               rawbuf_delayed **delayed);
  // Allocates a delayed buffer's memory from `allocator`, or from its space if that is NULL. On
  // an error the waiting copies fail too. Consumes `delayed`.
  rawbuf_error *(*delayed_allocate)(rawbuf_delayed *delayed, const rawbuf_allocator *allocator);
  // Fails the allocation and the waiting copies with `error`, or with `RAWBUF_CANCELLED` if that
  // is NULL. Consumes both.
  void (*delayed_fail)(rawbuf_delayed *delayed, rawbuf_error *error);
  // A raw buffer over a range of `raw`. The caller owns `slice`.
  rawbuf_error *(*raw_slice)(const rawbuf_raw *raw, int64_t offset, int64_t size, rawbuf_raw **slice);
  // Frees the handle. The memory lasts while any alias, slice, buffer or work uses it.
  void (*raw_destroy)(rawbuf_raw *raw);
  // The size in bytes, which is known even before delayed memory exists.
  int64_t (*raw_size)(const rawbuf_raw *raw);
  // The borrowed space that the bytes are in.
  const rawbuf_memory_space *(*raw_memory_space)(const rawbuf_raw *raw);
  // The first byte's address, borrowed; NULL if the host cannot access it or it does not exist
  // yet.
  void *(*raw_host_pointer)(const rawbuf_raw *raw);
  // The first byte's address on its device, borrowed; NULL if it does not exist yet.
  void *(*raw_device_pointer)(const rawbuf_raw *raw);
  // Whether the buffer may be written.
  bool (*raw_is_mutable)(const rawbuf_raw *raw);
  // The event that succeeds once the memory exists. The caller owns `event`.
  rawbuf_error *(*raw_allocation_event)(const rawbuf_raw *raw, rawbuf_event **event);
  // ---- Aliases and their factories ----
  //
  // Makes a raw buffer over the bytes of `source`, without copying. A `rawbuf_buffer` is aliased
  // directly. Any other object is offered to the registered factories and then to the built-in
  // ones, until one accepts it. If none does, the error is `RAWBUF_INVALID_ARGUMENT` for a NULL
  // object and `RAWBUF_UNIMPLEMENTED` otherwise. The caller owns `raw`. After an error it still
  // owns the source's object.
  rawbuf_error *(*raw_alias)(const rawbuf_source *source, rawbuf_raw **raw);
  // Adds a factory for the whole process, after those registered so far. `id` gets the number to
  // pass to `factory_unregister`. The caller keeps `user_data` valid until then.
  rawbuf_error *(*factory_register)(rawbuf_factory factory, void *user_data, uint64_t *id);
  // Removes a factory, and waits for its calls on other threads to return. If that would
  // deadlock, as when two factories remove each other, it returns `RAWBUF_ABORTED` instead of
  // waiting. The factory is still removed, but its `user_data` must stay valid for the calls
  // that are running.
  rawbuf_error *(*factory_unregister)(uint64_t id);
  // ---- Raw copies ----
  // They wait for the allocation and for `after`, and for nothing else.
  //
  // Copies `size` bytes from the host into `raw` at `offset`. The caller owns `event`.
  rawbuf_error *(*raw_write)(const rawbuf_raw *raw,
                             int64_t offset,
                             const void *src,
                             int64_t size,
                             rawbuf_event *const *after,
                             size_t after_count,
                             rawbuf_event **event);
  // Copies `size` bytes of `raw` at `offset` to the host. The caller owns `event`.
  rawbuf_error *(*raw_read)(const rawbuf_raw *raw,
                            int64_t offset,
                            void *dst,
                            int64_t size,
                            rawbuf_event *const *after,
                            size_t after_count,
                            rawbuf_event **event);
  // Copies between raw buffers in any spaces of any clients. Overlap behaves like `memmove`. The
  // caller owns `event`.
  rawbuf_error *(*raw_copy)(const rawbuf_raw *src,
                            int64_t src_offset,
                            const rawbuf_raw *dst,
                            int64_t dst_offset,
                            int64_t size,
                            rawbuf_event *const *after,
                            size_t after_count,
                            rawbuf_event **event);
  // Fills a range with a repeated pattern of 1, 2, 4, 8 or 16 bytes. `size` must be a multiple
  // of `pattern_size`. The pattern is copied during the call. The caller owns `event`.
  rawbuf_error *(*raw_fill)(const rawbuf_raw *raw,
                            int64_t offset,
                            int64_t size,
                            const void *pattern,
                            size_t pattern_size,
                            rawbuf_event *const *after,
                            size_t after_count,
                            rawbuf_event **event);
  // Runs up to 2^24 copies with one event. The list is checked in full before a byte moves, and
  // is not read after the call. Entries run in no fixed order, so the result is unspecified
  // where one entry writes bytes that another reads or writes. The caller owns `event`.
  rawbuf_error *(*copy_batch)(const rawbuf_copy *copies,
                              size_t count,
                              rawbuf_event *const *after,
                              size_t after_count,
                              rawbuf_event **event);
  // Like `copy_batch`, for `count` ranges between two raw buffers. Entry `i` copies `sizes[i]`
  // bytes, or `size` bytes if `sizes` is NULL, from `src_offsets[i]` to `dst_offsets[i]`. The
  // caller owns `event`.
  rawbuf_error *(*copy_ranges)(const rawbuf_raw *src,
                               const int64_t *src_offsets,
                               const rawbuf_raw *dst,
                               const int64_t *dst_offsets,
                               const int64_t *sizes,
                               int64_t size,
                               size_t count,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_event **event);
  // XLA's `ScheduleCopyTo`: copies all of `src` to the start of `dst`. It consumes three
  // promises, any of which may be NULL. An error that the call returns also goes to all three.
  // - `allocation` succeeds when `after` has. That is the signal to allocate a delayed `dst`.
  // - `definition` settles when `dst` has the bytes.
  // - `usage` settles when `src` is no longer being read.
  rawbuf_error *(*raw_copy_to)(const rawbuf_raw *src,
                               const rawbuf_raw *dst,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_promise *allocation,
                               rawbuf_promise *definition,
                               rawbuf_promise *usage);
  // ---- Tracked buffers ----
  //
  // Allocates a buffer with unspecified contents. Like every call that takes a device shape, it
  // keeps the shape's layouts, and packs sub-byte types unless their layout says `E(8)`. The
  // caller owns `buffer`.
  rawbuf_error *(*buffer_allocate)(const rawbuf_memory_space *space,
                                   const rawbuf_shape *shape,
                                   rawbuf_buffer **buffer);
  // Makes a buffer that shares the first bytes of `raw`. The shape may not be a tuple. The
  // buffer is ready once `after` has succeeded. The caller owns `buffer`.
  rawbuf_error *(*buffer_over_raw)(const rawbuf_raw *raw,
                                   const rawbuf_shape *shape,
                                   rawbuf_event *const *after,
                                   size_t after_count,
                                   rawbuf_buffer **buffer);
  // A buffer with no memory, whose every use fails with `error`. Consumes the error. The caller
  // owns `buffer`.
  rawbuf_error *(*buffer_failed)(const rawbuf_memory_space *space,
                                 const rawbuf_shape *shape,
                                 rawbuf_error *error,
                                 rawbuf_buffer **buffer);
  // Makes a buffer with no memory yet. Later, `fulfiller_set` makes it share another buffer's
  // memory. The shape may not be a tuple. The caller owns `buffer` and `fulfiller`.
  rawbuf_error *(*buffer_placeholder)(const rawbuf_memory_space *space,
                                      const rawbuf_shape *shape,
                                      rawbuf_buffer **buffer,
                                      rawbuf_fulfiller **fulfiller);
  // Makes the placeholder share the memory of `source`, which must have the same shape. If this
  // returns an error, the placeholder fails with it too. Consumes the fulfiller.
  rawbuf_error *(*fulfiller_set)(rawbuf_fulfiller *fulfiller, const rawbuf_buffer *source);
  // Fails the placeholder: with `error`, or `RAWBUF_CANCELLED` if that is NULL. Consumes both.
  void (*fulfiller_fail)(rawbuf_fulfiller *fulfiller, rawbuf_error *error);
  // Frees the handle. Freeing a buffer's last handle also deletes the buffer.
  void (*buffer_destroy)(rawbuf_buffer *buffer);
  // Drops the buffer's reference to its memory, without blocking. The memory is freed once no
  // work or alias uses it. The handle still needs `buffer_destroy`.
  void (*buffer_delete)(const rawbuf_buffer *buffer);
  // Whether the buffer has been deleted or donated, or a donation hold is open.
  bool (*buffer_is_deleted)(const rawbuf_buffer *buffer);
  // A copy of the shape, with the layout that the bytes have on the device. The caller owns
  // `shape`.
  rawbuf_error *(*buffer_shape)(const rawbuf_buffer *buffer, rawbuf_shape **shape);
  // The size in bytes; for a tuple, that of its index table.
  int64_t (*buffer_size)(const rawbuf_buffer *buffer);
  // The borrowed space that the buffer is in.
  const rawbuf_memory_space *(*buffer_memory_space)(const rawbuf_buffer *buffer);
  // Gives the definition event, which succeeds when the contents are valid. For a deleted buffer
  // it gives a failed event. The caller owns `event`.
  rawbuf_error *(*buffer_ready_event)(const rawbuf_buffer *buffer, rawbuf_event **event);
  // Gives an event that settles once the definition event and all usage events so far have. Its
  // result is that of the definition event. The caller owns `event`.
  rawbuf_error *(*buffer_idle_event)(const rawbuf_buffer *buffer, rawbuf_event **event);
  // XLA's `CreateRawAliasOfBuffer`: gives a raw buffer over the same memory. Copies through it
  // neither wait for the definition event nor add usage events. It keeps the memory even after
  // the buffer is deleted. The caller owns `raw`.
  rawbuf_error *(*buffer_alias)(const rawbuf_buffer *buffer, rawbuf_raw **raw);
  // Like `buffer_alias`, for the tuple member that the indices in `path` lead to. The caller
  // owns `raw`.
  rawbuf_error *(*buffer_alias_member)(const rawbuf_buffer *buffer,
                                       const size_t *path,
                                       size_t depth,
                                       rawbuf_raw **raw);
  // Like `raw_read`, but it waits for the definition event and adds a usage event. The caller
  // owns `event`.
  rawbuf_error *(*buffer_read_raw)(const rawbuf_buffer *buffer,
                                   int64_t offset,
                                   void *dst,
                                   int64_t size,
                                   rawbuf_event *const *after,
                                   size_t after_count,
                                   rawbuf_event **event);
  // A copy of the buffer in any space of any client. The caller owns `copy`.
  rawbuf_error *(*buffer_copy_to_space)(const rawbuf_buffer *buffer,
                                        const rawbuf_memory_space *space,
                                        rawbuf_buffer **copy);
  // Donates the memory to a new buffer, `heir`, which interprets the same bytes as `shape`. The
  // size must stay the same. The caller owns `heir`.
  rawbuf_error *(*buffer_bitcast)(const rawbuf_buffer *buffer,
                                  const rawbuf_shape *shape,
                                  rawbuf_buffer **heir);
  // Donates the memory to a new buffer, `heir`, which is ready once `dependency` and all work so
  // far on `buffer` are done. The caller owns `heir`.
  rawbuf_error *(*buffer_donate_after)(const rawbuf_buffer *buffer,
                                       const rawbuf_event *dependency,
                                       rawbuf_buffer **heir);
  // ---- Holds ----
  // None of these calls blocks.
  //
  // Takes a hold of a `rawbuf_hold_kind`. Fails if the buffer is deleted or donated. The caller
  // owns `hold`.
  rawbuf_error *(*buffer_hold)(const rawbuf_buffer *buffer, int32_t kind, rawbuf_hold **hold);
  // A raw alias of the held memory. The caller owns `raw`.
  rawbuf_error *(*hold_raw)(const rawbuf_hold *hold, rawbuf_raw **raw);
  // Gives the event to wait for before touching the held memory. It covers the definition event
  // and, for a donation, all usage events. The caller owns `event`.
  rawbuf_error *(*hold_ready_event)(const rawbuf_hold *hold, rawbuf_event **event);
  // Ends a hold once the work that needed it has started. A usage hold then lasts until `work`
  // settles, or ends now if `work` is NULL. A donation becomes final. Consumes the hold.
  rawbuf_error *(*hold_commit)(rawbuf_hold *hold, const rawbuf_event *work);
  // Frees a hold, which ends at once. A donation hold gives the memory back to its buffer.
  void (*hold_destroy)(rawbuf_hold *hold);
  // ---- Literals and regions ----
  // Only `minor_to_major` is used from a host shape's layouts. A NULL host shape means the
  // buffer's own shape in row-major order. A region is a box within an array: `origin` has its
  // first index in each dimension, and `extent` its size in each.
  //
  // Allocates a buffer and starts to fill it from a literal. The host arrays must stay valid
  // until the buffer's ready event settles. The caller owns `buffer`.
  rawbuf_error *(*buffer_from_literal)(const rawbuf_memory_space *space,
                                       const rawbuf_shape *device_shape,
                                       const rawbuf_shape *host_shape,
                                       const rawbuf_host_array *arrays,
                                       size_t array_count,
                                       rawbuf_buffer **buffer);
  // Overwrites the buffer from a literal, after all work so far on it. The write becomes the new
  // definition event. Dynamic dimensions take their sizes from the literal. The caller owns
  // `event`.
  rawbuf_error *(*buffer_write_literal)(const rawbuf_buffer *buffer,
                                        const rawbuf_shape *host_shape,
                                        const rawbuf_host_array *arrays,
                                        size_t array_count,
                                        rawbuf_event *const *after,
                                        size_t after_count,
                                        rawbuf_event **event);
  // Reads the buffer into a literal. For each dynamic dimension of the buffer, `host_shape` has
  // either the run-time size or a dynamic bound. A host array without strides is filled densely,
  // at the run-time sizes. The caller owns `event`.
  rawbuf_error *(*buffer_read_literal)(const rawbuf_buffer *buffer,
                                       const rawbuf_shape *host_shape,
                                       const rawbuf_host_array *arrays,
                                       size_t array_count,
                                       rawbuf_event *const *after,
                                       size_t after_count,
                                       rawbuf_event **event);
  // Writes a region, after all work so far on the buffer. The write becomes the new definition
  // event. Packed elements outside the region keep their values, even if they share a byte with
  // it. If the region is the whole array, the padding is zeroed too. The caller owns `event`.
  rawbuf_error *(*buffer_write_region)(const rawbuf_buffer *buffer,
                                       const int64_t *origin,
                                       const int64_t *extent,
                                       const rawbuf_host_array *src,
                                       rawbuf_event *const *after,
                                       size_t after_count,
                                       rawbuf_event **event);
  // Reads a region. A host array without strides is row-major. The caller owns `event`.
  rawbuf_error *(*buffer_read_region)(const rawbuf_buffer *buffer,
                                      const int64_t *origin,
                                      const int64_t *extent,
                                      const rawbuf_host_array *dst,
                                      rawbuf_event *const *after,
                                      size_t after_count,
                                      rawbuf_event **event);
  // Like `buffer_write_region`, for an array of `shape` that is stored in `raw`. It waits only
  // for the allocation and `after`. The caller owns `event`.
  rawbuf_error *(*raw_write_region)(const rawbuf_raw *raw,
                                    const rawbuf_shape *shape,
                                    const int64_t *origin,
                                    const int64_t *extent,
                                    const rawbuf_host_array *src,
                                    rawbuf_event *const *after,
                                    size_t after_count,
                                    rawbuf_event **event);
  // Like `buffer_read_region`, for an array of `shape` that is stored in `raw`. It waits only
  // for the allocation and `after`. The caller owns `event`.
  rawbuf_error *(*raw_read_region)(const rawbuf_raw *raw,
                                   const rawbuf_shape *shape,
                                   const int64_t *origin,
                                   const int64_t *extent,
                                   const rawbuf_host_array *dst,
                                   rawbuf_event *const *after,
                                   size_t after_count,
                                   rawbuf_event **event);
  // Blocks until the contents are valid, and gives the shape with each dynamic dimension at its
  // run-time size. A size that is negative or above its bound is `RAWBUF_INVALID_ARGUMENT`. The
  // caller owns `logical`.
  rawbuf_error *(*buffer_logical_shape)(const rawbuf_buffer *buffer,
                                        int64_t timeout_ms,
                                        rawbuf_shape **logical);
  // Like `buffer_logical_shape`, for the array of `shape` in `raw`. The caller owns `logical`.
  rawbuf_error *(*raw_logical_shape)(const rawbuf_raw *raw,
                                     const rawbuf_shape *shape,
                                     int64_t timeout_ms,
                                     rawbuf_shape **logical);
  // Gives a slice of a dynamic array that has its values, without the unused space and the
  // stored sizes. `logical` is the static shape from `raw_logical_shape`. The caller owns
  // `data`.
  rawbuf_error *(*raw_without_metadata)(const rawbuf_raw *raw,
                                        const rawbuf_shape *logical,
                                        rawbuf_raw **data);
  // ---- Uploads in chunks ----
  //
  // Allocates a buffer that is ready once the upload's last chunk, and all before it, have
  // arrived. The caller owns `buffer` and `upload`.
  rawbuf_error *(*upload_create)(const rawbuf_memory_space *space,
                                 const rawbuf_shape *shape,
                                 rawbuf_buffer **buffer,
                                 rawbuf_upload **upload);
  // Copies one chunk, which is already in the device's layout, to `offset`. Chunks may come in
  // any order, and `is_last` marks the final call. If a chunk is refused, the upload stays open.
  // The caller owns `event`.
  rawbuf_error *(*upload_write)(const rawbuf_upload *upload,
                                int64_t offset,
                                const void *src,
                                int64_t size,
                                bool is_last,
                                rawbuf_event **event);
  // Writes the whole buffer from a literal, and finishes the upload. The caller owns `event`.
  rawbuf_error *(*upload_write_literal)(const rawbuf_upload *upload,
                                        const rawbuf_shape *host_shape,
                                        const rawbuf_host_array *arrays,
                                        size_t array_count,
                                        rawbuf_event **event);
  // Finishes the upload by failing its buffer. Consumes the error.
  rawbuf_error *(*upload_fail)(const rawbuf_upload *upload, rawbuf_error *error);
  // Frees the handle. An unfinished upload fails its buffer with `RAWBUF_CANCELLED`.
  void (*upload_destroy)(rawbuf_upload *upload);
  // ---- Infeed and outfeed: bounded queues ----
  // A call that times out has changed nothing. The event `taken` succeeds when the value is
  // popped, and fails if it is discarded.
  //
  // Host side: copies a literal into the infeed. The host arrays are not read after the call.
  // The caller owns `taken`.
  rawbuf_error *(*infeed_push)(const rawbuf_device *device,
                               const rawbuf_shape *host_shape,
                               const rawbuf_host_array *arrays,
                               size_t array_count,
                               int64_t timeout_ms,
                               rawbuf_event **taken);
  // Device side: takes the oldest value from the infeed. The caller owns `buffer`.
  rawbuf_error *(*infeed_pop)(const rawbuf_device *device,
                              int64_t timeout_ms,
                              rawbuf_buffer **buffer);
  // Device side: puts a copy of the buffer into the outfeed. The caller owns `taken`.
  rawbuf_error *(*outfeed_push)(const rawbuf_device *device,
                                const rawbuf_buffer *buffer,
                                int64_t timeout_ms,
                                rawbuf_event **taken);
  // Host side: reads the oldest value of the outfeed into a literal. `event` settles when the
  // read is done. A value that does not fit the literal stays queued. The caller owns `event`.
  rawbuf_error *(*outfeed_pop)(const rawbuf_device *device,
                               const rawbuf_shape *host_shape,
                               const rawbuf_host_array *arrays,
                               size_t array_count,
                               int64_t timeout_ms,
                               rawbuf_event **event);
  // ---- Send and receive ----
  //
  // Creates an empty set of channels. The caller owns `channels`.
  rawbuf_error *(*channels_create)(rawbuf_channels **channels);
  // Frees the handle. Sends under way still call their callbacks.
  void (*channels_destroy)(rawbuf_channels *channels);
  // Sets the callback that gets the bytes sent on `channel`. It can be set once, and runs on a
  // callback thread. The caller keeps `user_data` until the channels are destroyed and their
  // sends have ended.
  rawbuf_error *(*channels_on_send)(const rawbuf_channels *channels,
                                    int64_t channel,
                                    rawbuf_send_callback callback,
                                    void *user_data);
  // Sets the callback that supplies the bytes received on `channel`. It can be set once, and
  // runs inside `channels_receive`. The caller keeps `user_data` until the channels are
  // destroyed.
  rawbuf_error *(*channels_on_receive)(const rawbuf_channels *channels,
                                       int64_t channel,
                                       rawbuf_receive_callback callback,
                                       void *user_data);
  // Gives all of `src` to the channel's callback. The event settles with what that returns. The
  // caller owns `event`.
  rawbuf_error *(*channels_send)(const rawbuf_channels *channels,
                                 int64_t channel,
                                 const rawbuf_raw *src,
                                 rawbuf_event *const *after,
                                 size_t after_count,
                                 rawbuf_event **event);
  // Asks the channel's callback to fill `dst`. The event succeeds when the last byte has
  // arrived. The caller owns `event`.
  rawbuf_error *(*channels_receive)(const rawbuf_channels *channels,
                                    int64_t channel,
                                    const rawbuf_raw *dst,
                                    rawbuf_event *const *after,
                                    size_t after_count,
                                    rawbuf_event **event);
  // Appends a chunk to the receive's destination. A chunk that does not fit is refused, and the
  // receive fails too. The caller owns `event`.
  rawbuf_error *(*writer_add_chunk)(const rawbuf_writer *writer,
                                    const void *src,
                                    int64_t size,
                                    rawbuf_event **event);
  // The size of the destination.
  int64_t (*writer_total_bytes)(const rawbuf_writer *writer);
  // The bytes added so far.
  int64_t (*writer_current_bytes)(const rawbuf_writer *writer);
  // Frees the handle. If the destination is not full yet, the receive fails with
  // `RAWBUF_CANCELLED`.
  void (*writer_destroy)(rawbuf_writer *writer);
  // ---- Redzones ----
  // A guard, or redzone, is a band of known bytes on each side of a buffer. It detects neither
  // reads, nor writes that land beyond it.
  //
  // Creates an allocator of guarded buffers. With NULL `options`, each guard is 8 MiB of 0xFF.
  // The caller owns `redzones`.
  rawbuf_error *(*redzones_create)(const rawbuf_memory_space *space,
                                   const rawbuf_redzone_options *options,
                                   rawbuf_redzones **redzones);
  // Frees the handle. Each buffer lasts as long as its own handles.
  void (*redzones_destroy)(rawbuf_redzones *redzones);
  // Allocates `size` bytes with unspecified contents, and blocks until their guards are filled.
  // The right guard starts directly after the last byte. `name` is copied, for use in reports.
  // The caller owns `raw`.
  rawbuf_error *(*redzones_allocate)(const rawbuf_redzones *redzones,
                                     const char *name,
                                     int64_t size,
                                     rawbuf_raw **raw);
  // Blocks until `after` has succeeded and all guards are checked. Damage does not make the call
  // fail: it is listed in `report`, and then repaired so that the next check starts clean. The
  // caller owns `report`.
  rawbuf_error *(*redzones_check)(const rawbuf_redzones *redzones,
                                  rawbuf_event *const *after,
                                  size_t after_count,
                                  rawbuf_report **report);
  // The number of violations. Each damaged side of a buffer is one.
  size_t (*report_count)(const rawbuf_report *report);
  // Fills the caller's `violation` with one of them. Its pointers are borrowed from the report.
  rawbuf_error *(*report_violation)(const rawbuf_report *report,
                                    size_t index,
                                    rawbuf_violation *violation);
  // A text with one line for each violation, borrowed from the report.
  const char *(*report_message)(const rawbuf_report *report);
  // Frees a report.
  void (*report_destroy)(rawbuf_report *report);
  // ---- PJRT ----
  //
  // Each conversion gives a new handle to the same object, and leaves its argument with the
  // caller. A handle of another plugin, or of another copy of this library, is refused.
  //
  // Our handle for a PJRT client. The client lives until its last handle, of either table, is
  // destroyed. The caller owns `client`.
  rawbuf_error *(*client_from_pjrt)(const PJRT_Client *pjrt_client, rawbuf_client **client);
  // A PJRT handle for a client. The caller owns `pjrt_client`.
  rawbuf_error *(*client_to_pjrt)(const rawbuf_client *client, PJRT_Client **pjrt_client);
  // Our handle for a PJRT buffer. Deleting either deletes both; destroying one leaves the other.
  // The caller owns `buffer`.
  rawbuf_error *(*buffer_from_pjrt)(const PJRT_Buffer *pjrt_buffer, rawbuf_buffer **buffer);
  // A PJRT handle for a buffer. Tuples are refused. The caller owns `pjrt_buffer`.
  rawbuf_error *(*buffer_to_pjrt)(const rawbuf_buffer *buffer, PJRT_Buffer **pjrt_buffer);
  // Our handle for a PJRT raw buffer. The caller owns `raw`.
  rawbuf_error *(*raw_from_pjrt)(const PJRT_RawBuffer *pjrt_raw, rawbuf_raw **raw);
  // A PJRT handle for a raw buffer. The caller owns `pjrt_raw`.
  rawbuf_error *(*raw_to_pjrt)(const rawbuf_raw *raw, PJRT_RawBuffer **pjrt_raw);
  // Our handle for a PJRT event. The caller owns `event`.
  rawbuf_error *(*event_from_pjrt)(const PJRT_Event *pjrt_event, rawbuf_event **event);
  // A PJRT handle for an event. The caller owns `pjrt_event`.
  rawbuf_error *(*event_to_pjrt)(const rawbuf_event *event, PJRT_Event **pjrt_event);
  // Gives an event that follows a `PJRT_DeviceEvent` of any runtime, passed as its two fields. A
  // NULL `device_event` counts as succeeded. The caller keeps its own reference, and owns
  // `event`.
  rawbuf_error *(*event_from_device_event)(const PJRT_DeviceEvent_FunctionTable *vtable,
                                           void *device_event,
                                           rawbuf_event **event);
  // Consumes a writer, and gives it as a PJRT stream. The caller owns `stream`.
  rawbuf_error *(*writer_to_pjrt)(rawbuf_writer *writer, PJRT_CopyToDeviceStream **stream);
  // ---- The caller's CUDA streams and events ----
  // They must belong to `device`. A NULL stream is the legacy default stream. On the CPU the
  // first two calls give a ready event, and the last two block until `event` settles.
  //
  // Gives an event that settles when the work queued so far in a `CUstream` has ended. Copies of
  // pinned or device memory that depend on it wait on the device, not on the host. The stream is
  // borrowed for the call, and the caller owns `event`.
  rawbuf_error *(*event_after_stream)(const rawbuf_device *device,
                                      void *stream,
                                      rawbuf_event **event);
  // The same for the work that a `CUevent` has captured at the time of the call. The caller may
  // then record `cuda_event` again or destroy it, and owns `event`.
  rawbuf_error *(*event_after_cuda_event)(const rawbuf_device *device,
                                          void *cuda_event,
                                          rawbuf_event **event);
  // Makes later work in a `CUstream` wait for `event`. The call blocks only until all of that
  // event's work is queued on a device, or has ended. If the work has failed, it returns the
  // error.
  rawbuf_error *(*stream_wait_event)(const rawbuf_device *device,
                                     void *stream,
                                     const rawbuf_event *event,
                                     int64_t timeout_ms);
  // Records a `CUevent` that completes when `event` does. It blocks like `stream_wait_event`.
  rawbuf_error *(*cuda_event_record)(const rawbuf_device *device,
                                     void *cuda_event,
                                     const rawbuf_event *event,
                                     int64_t timeout_ms);
  // ---- Other libraries and language bindings ----
  //
  // Gives a handle to the process's default client for `backend`, "cpu" or "cuda". That client
  // is made on first use and is never destroyed. An alias is placed in one of its memory spaces
  // unless the `rawbuf_source` names a space. The caller owns the handle.
  rawbuf_error *(*client_default)(const char *backend, rawbuf_client **client);
  // The event that succeeds once no alias, slice, buffer, tensor or work uses the memory any
  // more. The caller owns `event`.
  rawbuf_error *(*raw_release_event)(const rawbuf_raw *raw, rawbuf_event **event);
  // Exports the start of `raw` as a DLPack tensor of `shape`, which must be static and untiled,
  // or of bytes if `shape` is NULL. The memory must exist already, and the call does not wait
  // for copies to it. `tensor` gets a `DLManagedTensorVersioned *` if `versioned`, or else a
  // `DLManagedTensor *`. The caller owns it, and it keeps the memory until its deleter is
  // called.
  rawbuf_error *(*raw_to_dlpack)(const rawbuf_raw *raw,
                                 const rawbuf_shape *shape,
                                 bool versioned,
                                 void **tensor);
  // A destructor for a Python capsule that holds such a tensor. Only Python may call it. It
  // frees a tensor that no consumer has taken.
  void (*dlpack_capsule_destructor)(void *capsule);
  // Creates an inbox, which lets one of the caller's threads wait for any of many events. The
  // caller owns `inbox`.
  rawbuf_error *(*inbox_create)(rawbuf_inbox **inbox);
  // Frees an inbox. No thread may be waiting on it.
  void (*inbox_destroy)(rawbuf_inbox *inbox);
  // Queues `token`, a number of the caller's choice, once `event` has succeeded or failed.
  rawbuf_error *(*inbox_watch)(const rawbuf_inbox *inbox, const rawbuf_event *event, uint64_t token);
  // Blocks until a token is queued, and takes the oldest.
  rawbuf_error *(*inbox_take)(const rawbuf_inbox *inbox, int64_t timeout_ms, uint64_t *token);
  // The instruction set that the library's CPU code uses, as a static string such as "avx2".
  const char *(*simd_level)(void);
  // ---- Checking kernels ----
  //
  // Like `redzones_allocate`, for any shape but a tuple. Reports then also give the shape, and
  // the index of the element that was written out of bounds. The caller owns `raw`.
  rawbuf_error *(*redzones_allocate_shape)(const rawbuf_redzones *redzones,
                                           const char *name,
                                           const rawbuf_shape *shape,
                                           rawbuf_raw **raw);
  // For a client with the option `redzone_bytes`: blocks, and reports damage to the guards of
  // every live allocation and of those freed since the last check. A NULL client means all
  // clients in the process. The caller owns `report`.
  rawbuf_error *(*client_check_redzones)(const rawbuf_client *client, rawbuf_report **report);
  // XLA's `InitializeBuffer`: fills the array at the start of `raw` with XLA's fixed sequence of
  // pseudo-random values. It starts at position `*cursor` of the sequence and advances
  // `*cursor`. A NULL `cursor` starts at 0. The caller owns `event`.
  rawbuf_error *(*raw_initialize)(const rawbuf_raw *raw,
                                  const rawbuf_shape *shape,
                                  int64_t *cursor,
                                  rawbuf_event *const *after,
                                  size_t after_count,
                                  rawbuf_event **event);
  // XLA's `BufferComparator`. It blocks until `after` has succeeded and two arrays of `shape`
  // are compared. Both must be in host memory or on the same GPU, and are compared there. Two
  // values mismatch if |a - b| / (max(|a|, |b|) + 1) exceeds `tolerance` (XLA's is 0.1), or,
  // with `RAWBUF_EXACT`, if their bits differ. Mismatches do not make the call fail: see
  // `comparison_describe`. The caller owns `comparison`.
  rawbuf_error *(*raw_compare)(const rawbuf_raw *actual,
                               const rawbuf_raw *expected,
                               const rawbuf_shape *shape,
                               double tolerance,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_comparison **comparison);
  // Fills the caller's `info`, whose pointers are borrowed from the comparison.
  rawbuf_error *(*comparison_describe)(const rawbuf_comparison *comparison,
                                       rawbuf_comparison_info *info);
  // Frees a comparison.
  void (*comparison_destroy)(rawbuf_comparison *comparison);
  // XLA's `RedzoneBuffers`: allocates guarded buffers for the members of the tuple `inputs` and
  // for `result`, and blocks until they are ready. With NULL `options`, it creates all outputs,
  // gives every buffer initial values, and uses guards of 8 MiB. The caller owns `buffers`.
  rawbuf_error *(*kernel_buffers_create)(const rawbuf_memory_space *space,
                                         const rawbuf_shape *inputs,
                                         const rawbuf_shape *result,
                                         const rawbuf_kernel_buffer_options *options,
                                         rawbuf_kernel_buffers **buffers);
  // Frees the handle. Each buffer lasts as long as its own handles.
  void (*kernel_buffers_destroy)(rawbuf_kernel_buffers *buffers);
  // How many inputs there are.
  size_t (*kernel_buffers_input_count)(const rawbuf_kernel_buffers *buffers);
  // How many outputs were created.
  size_t (*kernel_buffers_output_count)(const rawbuf_kernel_buffers *buffers);
  // New handles for one input and, unless `shape` is NULL, its shape. The caller owns both.
  rawbuf_error *(*kernel_buffers_input)(const rawbuf_kernel_buffers *buffers,
                                        size_t index,
                                        rawbuf_raw **raw,
                                        rawbuf_shape **shape);
  // The same for one output. The caller owns `raw` and `shape`.
  rawbuf_error *(*kernel_buffers_output)(const rawbuf_kernel_buffers *buffers,
                                         size_t index,
                                         rawbuf_raw **raw,
                                         rawbuf_shape **shape);
  // Gives the shape of the only output, or a tuple of the shapes of all outputs. It fails if
  // only inputs were asked for. The caller owns `shape`.
  rawbuf_error *(*kernel_buffers_output_shape)(const rawbuf_kernel_buffers *buffers,
                                               rawbuf_shape **shape);
  // Like `redzones_check`. The buffers are called "input 0", "result 0" and so on. The caller
  // owns `report`.
  rawbuf_error *(*kernel_buffers_check)(const rawbuf_kernel_buffers *buffers,
                                        rawbuf_event *const *after,
                                        size_t after_count,
                                        rawbuf_report **report);
  // ---- HLO text ----
  //
  // Reads shapes from `size` bytes (256 MiB at most) of HLO text as JAX prints it, before or
  // after compilation. `inputs` gets a tuple of the parameters or operands, and `result` the
  // result. The caller owns both. `name` chooses what to read:
  // - NULL: the entry computation. The text may also be a single instruction, if it gives its
  //   operands' shapes.
  // - A name: the computation or instruction with that name. If the name is ambiguous, write
  //   "computation/instruction" for an instruction, or "computation/" for a computation.
  rawbuf_error *(*hlo_signature)(const char *text,
                                 size_t size,
                                 const char *name,
                                 rawbuf_shape **inputs,
                                 rawbuf_shape **result);
  // ---- Checked custom calls ----
  //
  // Wraps `handler`, an `XLA_FFI_Handler *`, in a new handler, `checked`. That runs the original
  // on guarded copies of its buffers, and fails with DATA_LOSS after a stray write. In a handler
  // bundle, wrap only `execute`, and leave out `record`. `platform` is "cpu" or "cuda", and
  // `options` may be NULL. The same arguments give the same wrapper. A process can have 4096
  // different ones, which last until it ends. Nobody owns or frees `checked`.
  rawbuf_error *(*handler_checked)(void *handler,
                                   const char *platform,
                                   const rawbuf_check_options *options,
                                   void **checked);
  // ---- Jobs and programs ----
  //
  // This process's `node_id`.
  int32_t (*client_process_index)(const rawbuf_client *client);
  // How many devices the job has in all processes. Their ids run from 0.
  size_t (*client_global_device_count)(const rawbuf_client *client);
  // Fills `info`, which the caller owns, for any device of the job.
  rawbuf_error *(*client_describe_device)(const rawbuf_client *client,
                                          int32_t id,
                                          rawbuf_device_info *info);
  // Sets the incarnation ids of processes 0 to `count` - 1, and clears those of all other
  // processes.
  rawbuf_error *(*client_set_incarnations)(const rawbuf_client *client,
                                           const uint64_t *incarnations,
                                           size_t count);
  // XLA's `GetDestinationDeviceShape`: the shape that an array or a token gets in `space`. It is
  // that of `shape_to_device`, with `S(5)` in the layout if the space is pinned host memory. The
  // caller owns `destination`.
  rawbuf_error *(*shape_to_destination)(const rawbuf_shape *shape,
                                        const rawbuf_memory_space *space,
                                        rawbuf_shape **destination);
  // XLA's `MemoryKindsFromShape`: fills `kinds` with the memory kind that the shape's layout
  // asks for, or for a tuple, with that of each direct member. A layout that asks for none gets
  // `default_kind`, where NULL means "device". The names are static.
  rawbuf_error *(*shape_memory_kinds)(const rawbuf_shape *shape,
                                      const char *default_kind,
                                      const char **kinds,
                                      size_t count);
  // Allocates a buffer with the shape that `shape_to_destination` gives. It is ready once
  // `after` has succeeded. A `pack_size` other than 0 sets its size in bytes, and must be at
  // least what the shape needs. The caller owns `buffer`.
  rawbuf_error *(*buffer_allocate_destination)(const rawbuf_memory_space *space,
                                               const rawbuf_shape *host_shape,
                                               int64_t pack_size,
                                               rawbuf_event *const *after,
                                               size_t after_count,
                                               rawbuf_buffer **buffer);
  // Checks that there is one buffer for each size, with exactly that many bytes.
  rawbuf_error *(*buffers_check_sizes)(const rawbuf_buffer *const *buffers,
                                       size_t buffer_count,
                                       const int64_t *sizes,
                                       size_t size_count);
  // Runs `work` on a callback thread, and settles `event` with its result. Waiting for that
  // event cannot deadlock, even inside other such work. The caller keeps `user_data` valid until
  // then, and owns `event`.
  rawbuf_error *(*work_run)(rawbuf_work work, void *user_data, rawbuf_event **event);
  // ---- Sharded views, from version 2 ----
  //
  // Copies each array from its views in `src` to all its views in `dst`, and casts it if their
  // element types differ. Every element of a destination must be in some source. Sources with
  // the same origin and dimensions are replicas, and only one of them is read. Other sources may
  // not overlap. Everything is checked before a byte moves. The caller owns `event`.
  rawbuf_error *(*copy_views)(const rawbuf_view *src,
                              size_t src_count,
                              const rawbuf_view *dst,
                              size_t dst_count,
                              rawbuf_event *const *after,
                              size_t after_count,
                              rawbuf_event **event);
  // Like `copy_views`, and also gives a handle with which to watch or cancel the copy. The
  // caller owns `copy` and `event`.
  //
  // With a `results` space that is not NULL, the copy writes into buffers that XLA provides. The
  // views in `dst` then have no `raw`, `data` or `medium`. The copy waits for the next custom
  // call of `results_handler` that passes `ticket`, a number of the caller's choice, and takes
  // that call's results, in order, as its destinations. They must be in the space `results`.
  rawbuf_error *(*view_copy_start)(const rawbuf_view *src,
                                   size_t src_count,
                                   const rawbuf_view *dst,
                                   size_t dst_count,
                                   const rawbuf_memory_space *results,
                                   uint64_t ticket,
                                   rawbuf_view_copy **copy,
                                   rawbuf_event *const *after,
                                   size_t after_count,
                                   rawbuf_event **event);
  // How many destination bytes have been written so far. The count may lag behind the event.
  int64_t (*view_copy_bytes_done)(const rawbuf_view_copy *copy);
  // How many destination bytes the copy writes in all.
  int64_t (*view_copy_bytes_total)(const rawbuf_view_copy *copy);
  // Frees the handle and cancels the copy, without blocking. An unfinished copy stops within a
  // few dozen MiB, and its event then fails with `RAWBUF_CANCELLED`.
  void (*view_copy_destroy)(rawbuf_view_copy *copy);
  // Gives a static XLA FFI handler, for the platform "cpu" or "cuda", that hands the result
  // buffers of a custom call to a waiting copy. The call's first operand holds the copy's
  // ticket, in 8 bytes. Any further operands are buffers that are donated to the results. For a
  // ticket of `view_copy_start`, the call returns when the copy has ended. A failure goes to the
  // copy's event, not to XLA. If no copy waits for the ticket, the call writes nothing.
  //
  // On a GPU the call waits for its stream to read the ticket. It does not if it has a 32-bit
  // array attribute "outline" of one word. The ticket is then the first operand's address, and
  // you must hold the copy back until the stream has reached the call.
  rawbuf_error *(*results_handler)(const char *platform, void **handler);
  // ---- Paged caches, from version 2 ----
  //
  // Makes a pool of `slots` slots in host memory that `device` can reach. The cache consists of
  // `count` arrays, and `shapes[i]` is the whole, unsharded shape of array `i`. Block `n` is
  // index `n` along axis `axes[i]` of every array, and a slot holds one block.
  //
  // If `path` is not NULL, the pool is kept in that file. A missing or empty file is
  // initialised. Any other must have been made for the same block shapes and number of slots. A
  // `key` other than 0 is the number by which `blocks_handler` finds the pool. The caller owns
  // `pool`.
  rawbuf_error *(*block_pool_create)(const rawbuf_device *device,
                                     const rawbuf_shape *const *shapes,
                                     const size_t *axes,
                                     size_t count,
                                     int64_t slots,
                                     const char *path,
                                     uint64_t key,
                                     rawbuf_block_pool **pool);
  // Frees the handle, without blocking, and makes its key available again. The memory lasts
  // while any block table, raw buffer or work uses it.
  void (*block_pool_destroy)(rawbuf_block_pool *pool);
  // Gives a raw buffer over all the slots, end to end. Copies through it run in call order with
  // the pool's other work. A copy that fills a whole slot marks it as holding a block. The
  // caller owns `raw`.
  rawbuf_error *(*block_pool_buffer)(const rawbuf_block_pool *pool, rawbuf_raw **raw);
  // The size of a slot in bytes.
  int64_t (*block_pool_slot_bytes)(const rawbuf_block_pool *pool);
  // Gives an event that settles when all offloads started so far have reached their slots. It
  // fails if one of them fails, or if one has failed since the last call. The caller owns
  // `event`.
  rawbuf_error *(*block_pool_landed)(const rawbuf_block_pool *pool, rawbuf_event **event);
  // Copies `slots` ahead of time to `space`, on an accelerator, where the next restore of each
  // slot finds it. `views` say which shards to copy; only their `array`, `shape` and `origin`
  // are used. It replaces the previous prefetch to that accelerator, and takes only the first
  // slots that fit in 256 MiB. If `space` is host memory, it does nothing. The caller owns
  // `event`.
  rawbuf_error *(*block_pool_prefetch)(const rawbuf_block_pool *pool,
                                       const rawbuf_memory_space *space,
                                       const rawbuf_view *views,
                                       size_t view_count,
                                       const int64_t *slots,
                                       size_t count,
                                       rawbuf_event *const *after,
                                       size_t after_count,
                                       rawbuf_event **event);
  // Makes a block table, which records where a cache's shards are. Each view is a shard of one
  // of the pool's arrays, and may not be tiled. Arrays may be left out. Host memory in a view is
  // borrowed until the table is destroyed and its work has ended. The caller owns `table`.
  rawbuf_error *(*block_table_create)(const rawbuf_block_pool *pool,
                                      const rawbuf_view *views,
                                      size_t view_count,
                                      rawbuf_block_table **table);
  // Frees the handle, without blocking.
  void (*block_table_destroy)(rawbuf_block_table *table);
  // Copies `blocks[i]` to `slots[i]`, after earlier work on those slots. A pair with a negative
  // block is skipped. A number out of range, or a destination given twice, is refused. `event`
  // settles when the cache may be modified again, which can be before the slots are written:
  // `block_pool_landed` tells when they are. The caller owns `event`.
  rawbuf_error *(*block_table_offload)(const rawbuf_block_table *table,
                                       const int64_t *blocks,
                                       const int64_t *slots,
                                       size_t count,
                                       rawbuf_event *const *after,
                                       size_t after_count,
                                       rawbuf_event **event);
  // Copies `slots[i]` to `blocks[i]` in every replica, by the same rules. A slot that does not
  // hold the data of this table's shards is refused. The caller owns `event`.
  rawbuf_error *(*block_table_restore)(const rawbuf_block_table *table,
                                       const int64_t *blocks,
                                       const int64_t *slots,
                                       size_t count,
                                       rawbuf_event *const *after,
                                       size_t after_count,
                                       rawbuf_event **event);
  // Gives a static XLA FFI handler, for the platform "cpu" or "cuda", that offloads or restores
  // blocks. Its operands are a command and then the shards. Its results are a 32-bit status and
  // then the same shards, aliased to the operands. Tokens among either are skipped.
  //
  // The command is an array of 32-bit words, in this order:
  // - the flags, and a count of failures for flag 4;
  // - the pool's key, low word first;
  // - a count `n`, then `n` block numbers, then `n` slot numbers;
  // - a layer number, only with flag 8;
  // - for each shard: its array's number, whether an offload reads it, and its origin.
  //
  // The flags are a sum of these:
  // - 1: restore. Without it, the call offloads.
  // - 2: a failure to move blocks sets the status to 1 instead of failing the call, and success
  //   sets it to 0. All devices can then go on to sum their statuses. Without this flag, the
  //   status is not written.
  // - 4: move nothing, and fail if the count of failures, such as that sum, is not 0.
  // - 8: move only one layer, that is one index of each array's first axis.
  // - 16: with flag 8, the shards are that layer alone, without the first axis.
  // - 32: an offload's results need not include the shards.
  // - 64: in an outline, only the flags, the key, `n` and the arrays' numbers are real.
  // - 128: a queued offload has reached its slots before the stream goes on.
  // - 256: the shards are one layer of the cache, as for `block_table_create_layer`.
  //
  // On a GPU the call blocks, unless its 32-bit array attribute "outline" repeats the command.
  // It is then only queued in the stream, its status is 0, and `block_pool_check` gives any
  // error. Wait for the stream before you use the pool through any other call.
  rawbuf_error *(*blocks_handler)(const char *platform, void **handler);
  // ---- Files, from version 2 ----
  //
  // Opens a regular file. `mode` is "r" (read), "r+" (read and write), "w" (create or truncate)
  // or "x" (create a new file). If `size` is not -1, the file is extended to at least that many
  // bytes. With -1, a file that the call creates grows as it is written. `flags` is 0 or
  // `RAWBUF_DIRECT`. The caller owns `medium`.
  rawbuf_error *(*file_open)(const char *path,
                             const char *mode,
                             int64_t size,
                             uint32_t flags,
                             rawbuf_medium **medium);
  // Frees the handle, without blocking. Work in flight keeps the file open.
  void (*medium_destroy)(rawbuf_medium *medium);
  // The size in bytes. For a file that grows, it includes writes that are still queued.
  int64_t (*medium_size)(const rawbuf_medium *medium);
  // Like `copy_ranges`, from a medium to a raw buffer in any space. The caller owns `event`.
  rawbuf_error *(*medium_read)(const rawbuf_medium *src,
                               const int64_t *src_offsets,
                               const rawbuf_raw *dst,
                               const int64_t *dst_offsets,
                               const int64_t *sizes,
                               int64_t size,
                               size_t count,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_event **event);
  // Like `copy_ranges`, from a raw buffer in any space to a medium. The caller owns `event`.
  rawbuf_error *(*medium_write)(const rawbuf_raw *src,
                                const int64_t *src_offsets,
                                const rawbuf_medium *dst,
                                const int64_t *dst_offsets,
                                const int64_t *sizes,
                                int64_t size,
                                size_t count,
                                rawbuf_event *const *after,
                                size_t after_count,
                                rawbuf_event **event);
  // Like `copy_ranges`, from one medium to another. Within one medium, an entry's source and
  // destination may not overlap. The caller owns `event`.
  rawbuf_error *(*medium_copy)(const rawbuf_medium *src,
                               const int64_t *src_offsets,
                               const rawbuf_medium *dst,
                               const int64_t *dst_offsets,
                               const int64_t *sizes,
                               int64_t size,
                               size_t count,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_event **event);
  // Once `after` has succeeded, flushes all that has been written to the disk, so that it
  // survives a crash of the machine. It fails if the disk has failed any earlier write or sync
  // of this medium. The caller owns `event`.
  rawbuf_error *(*medium_sync)(const rawbuf_medium *medium,
                               rawbuf_event *const *after,
                               size_t after_count,
                               rawbuf_event **event);
  // Opens a safetensors checkpoint, and reads and checks its headers. `path` is a safetensors
  // file, an index whose name ends in ".json", or a folder that has either. When a copy of views
  // later reads a whole tensor that has a stored CRC-32, it verifies that checksum. `flags` may
  // have `RAWBUF_DIRECT` and `RAWBUF_UNCHECKED`. The caller owns `checkpoint`.
  rawbuf_error *(*checkpoint_open)(const char *path, uint32_t flags, rawbuf_checkpoint **checkpoint);
  // Frees the handle, without blocking. Work in flight keeps its files open.
  void (*checkpoint_destroy)(rawbuf_checkpoint *checkpoint);
  // The number of tensors. They are numbered file by file, and by offset within a file.
  size_t (*checkpoint_count)(const rawbuf_checkpoint *checkpoint);
  // The metadata as a JSON object of strings, borrowed from the checkpoint.
  const char *(*checkpoint_metadata)(const rawbuf_checkpoint *checkpoint);
  // Gives a tensor's name, in UTF-8 and borrowed from the checkpoint. A name may contain NUL
  // bytes, so `size`, unless it is NULL, gets its length.
  rawbuf_error *(*checkpoint_name)(const rawbuf_checkpoint *checkpoint,
                                   size_t index,
                                   const char **name,
                                   size_t *size);
  // Fills `view` with the whole of tensor `index`, as a source for `copy_views`, and sets its
  // `array` to `index`. Its shape and medium are borrowed from the checkpoint. An element type
  // that the library cannot read gives `RAWBUF_UNIMPLEMENTED`.
  rawbuf_error *(*checkpoint_view)(const rawbuf_checkpoint *checkpoint,
                                   size_t index,
                                   rawbuf_view *view);
  // ---- Checked custom calls, from version 2 ----
  //
  // Like `handler_checked`, with `extras`, which may be NULL. Nobody owns or frees `checked`.
  rawbuf_error *(*handler_checked_with)(void *handler,
                                        const char *platform,
                                        const rawbuf_check_options *options,
                                        const rawbuf_check_extras *extras,
                                        void **checked);
  // Gives the counts of a handler from `handler_checked`. `calls` is how many calls it has
  // checked, and `failures` how many it has failed. `partial` is how many skipped a check that
  // needs the handler to be run again, because of side effects, state or random results.
  rawbuf_error *(*handler_counts)(void *checked, int64_t *calls, int64_t *failures, int64_t *partial);
  // ---- DLPack, from version 2 ----
  //
  // Like `raw_to_dlpack`, for a consumer that queues work in a `CUstream`. After the tensor's
  // deleter is called, the memory is kept until the work queued so far in that stream has ended.
  // So the stream must outlive the tensor. NULL means no stream; the legacy default stream is
  // `(void *)1`. The caller owns `tensor`.
  rawbuf_error *(*raw_to_dlpack_for_stream)(const rawbuf_raw *raw,
                                            const rawbuf_shape *shape,
                                            bool versioned,
                                            void *stream,
                                            void **tensor);
  // ---- Peers, from version 2 ----
  // An agent shares memory and gives a card: bytes that the caller sends to other processes.
  // Their agents, the peers, attach the card to reach that memory. Named arrays are shared as a
  // snapshot: a copy in host memory, of which each refresh publishes a new version.
  //
  // Starts an agent that opens no port, and reaches only this user's processes on this host.
  // `interface_name` must be "lo". `library` is the path of NIXL's libnixl_capi.so, or NULL to
  // let the dynamic loader find it. A copy fails once its peer has been silent for `timeout_ms`.
  // A peer that has read nothing for that long no longer holds its version of this agent's
  // snapshots, which may then be overwritten. The caller owns `agent`.
  rawbuf_error *(*agent_create)(const char *interface_name,
                                const char *library,
                                int64_t timeout_ms,
                                rawbuf_agent **agent);
  // Stops answering peers, fails the agent's copies in flight, and releases all that it shares.
  // It blocks until that is done.
  void (*agent_close)(const rawbuf_agent *agent);
  // Closes the agent, and frees the handle.
  void (*agent_destroy)(rawbuf_agent *agent);
  // Lets peers read a buffer and, if it is mutable, write it. The agent keeps the memory until
  // `agent_unshare` or `agent_close`. The caller owns `card`.
  rawbuf_error *(*agent_share)(const rawbuf_agent *agent, const rawbuf_raw *raw, rawbuf_card **card);
  // Allocates a snapshot for `count` arrays with these names and shapes. Peers can read it once
  // `agent_refresh` has published the first version. The caller owns `card`.
  rawbuf_error *(*agent_share_arrays)(const rawbuf_agent *agent,
                                      const char *const *names,
                                      const rawbuf_shape *const *shapes,
                                      size_t count,
                                      rawbuf_card **card);
  // Publishes the next version of one of this agent's snapshots. It copies every array from
  // `views`, which are as the sources of `copy_views`. At most two versions are kept: if peers
  // hold both, the copy waits until one is released or its readers time out. The caller owns
  // `event`.
  rawbuf_error *(*agent_refresh)(const rawbuf_agent *agent,
                                 const void *card,
                                 size_t card_size,
                                 const rawbuf_view *views,
                                 size_t view_count,
                                 rawbuf_event *const *after,
                                 size_t after_count,
                                 rawbuf_event **event);
  // Connects to the agent that made a card, and blocks until a complete version is available.
  // `medium` gets the shared bytes. `arrays`, unless it is NULL, gets a snapshot's arrays as a
  // checkpoint with "version" in its metadata, or NULL if the card is of a raw buffer. The
  // caller owns both handles, and holds the version until both are destroyed.
  rawbuf_error *(*agent_attach)(const rawbuf_agent *agent,
                                const void *card,
                                size_t card_size,
                                int64_t timeout_ms,
                                rawbuf_medium **medium,
                                rawbuf_checkpoint **arrays);
  // The bytes to send to peers, borrowed from the card.
  const void *(*card_data)(const rawbuf_card *card);
  // The number of those bytes.
  size_t (*card_size)(const rawbuf_card *card);
  // Frees the handle. The memory stays shared.
  void (*card_destroy)(rawbuf_card *card);
  // ---- Defined contents, from version 3 ----
  //
  // Like `raw_allocate`, but the bytes are zeros, and the call blocks until they are. It does
  // not touch the pages of a large buffer in ordinary host memory. The caller owns `raw`.
  rawbuf_error *(*raw_allocate_zeroed)(const rawbuf_memory_space *space,
                                       int64_t size,
                                       rawbuf_raw **raw);
  // Like `redzones_allocate_shape`, with zeros as in `raw_allocate_zeroed`. The caller owns
  // `raw`.
  rawbuf_error *(*redzones_allocate_zeroed)(const rawbuf_redzones *redzones,
                                            const char *name,
                                            const rawbuf_shape *shape,
                                            rawbuf_raw **raw);
  // Like `copy_ranges`, but the result never depends on the order of the entries. For each side,
  // pass either a raw buffer or a medium, and NULL for the other. The caller owns `event`.
  // - A batch that writes one byte from two different sources is refused.
  // - If a batch writes bytes that it also reads, every entry reads the old bytes, by way of
  //   scratch memory. Within one medium, such a batch is refused.
  rawbuf_error *(*copy_checked)(const rawbuf_raw *src,
                                const rawbuf_medium *src_medium,
                                const int64_t *src_offsets,
                                const rawbuf_raw *dst,
                                const rawbuf_medium *dst_medium,
                                const int64_t *dst_offsets,
                                const int64_t *sizes,
                                int64_t size,
                                size_t count,
                                rawbuf_event *const *after,
                                size_t after_count,
                                rawbuf_event **event);
  // ---- Tensors by name, from version 3 ----
  //
  // Gives the index of the tensor with this name, for `checkpoint_view`. Returns
  // `RAWBUF_NOT_FOUND` if there is none.
  rawbuf_error *(*checkpoint_find)(const rawbuf_checkpoint *checkpoint,
                                   const char *name,
                                   size_t *index);
  // ---- Checked custom calls, from version 3 ----
  //
  // Gives more counts of a handler from `handler_checked`. `runs` is how often the wrapped
  // handler has run, including repeats. `gaps` is how many calls had a buffer without guards.
  // `first_gap` is the reason in the first such call, or "". Nobody owns or frees that string.
  rawbuf_error *(*handler_coverage)(void *checked,
                                    int64_t *runs,
                                    int64_t *gaps,
                                    const char **first_gap);
  // Changes how every checked handler in the process reports, from now on:
  // - Each report is also written at once to the file descriptor `descriptor`, which must stay
  //   open.
  // - Unless `folder` is NULL, each report also goes to a new file `PID-NUMBER.txt` there. The
  //   folder is made on first use, and the string is borrowed for the call.
  // - If a handler crashes, its name is written to `descriptor`. For this, a signal handler for
  //   SIGSEGV, SIGBUS, SIGABRT, SIGFPE and SIGILL is installed during each call.
  // - A call whose buffers cannot be copied runs unchecked instead of failing, and
  //   `handler_coverage` counts it.
  rawbuf_error *(*handlers_report_to)(int32_t descriptor, const char *folder);
  // ---- Networks and versions, from version 3 ----
  //
  // Like `agent_create`, but it listens for TCP or RDMA on one interface, such as "eth0". Anyone
  // who can reach it there can read and write all of the process's memory. The caller owns
  // `agent`.
  rawbuf_error *(*agent_create_trusted)(const char *interface_name,
                                        const char *library,
                                        int64_t timeout_ms,
                                        rawbuf_agent **agent);
  // Like `agent_attach`, for `count` cards at the same version. It takes the newest version that
  // they all have, and waits until that is greater than `newer_than`. If `give_up` is not NULL
  // and settles first, the call fails with `RAWBUF_CANCELLED`. It puts `count` handles in
  // `media` and, unless that is NULL, in `arrays`. The caller owns them.
  rawbuf_error *(*agent_attach_all)(const rawbuf_agent *agent,
                                    const void *const *cards,
                                    const size_t *card_sizes,
                                    size_t count,
                                    int64_t newer_than,
                                    int64_t timeout_ms,
                                    const rawbuf_event *give_up,
                                    rawbuf_medium **media,
                                    rawbuf_checkpoint **arrays);
  // Gives the newest version of one of this agent's cards, which is its number of successful
  // refreshes.
  rawbuf_error *(*agent_version)(const rawbuf_agent *agent,
                                 const void *card,
                                 size_t card_size,
                                 int64_t *version);
  // Fails the card's pending refresh with `RAWBUF_CANCELLED`, unless it has begun to copy.
  rawbuf_error *(*agent_cancel_refresh)(const rawbuf_agent *agent,
                                        const void *card,
                                        size_t card_size);
  // Stops sharing one of this agent's cards. All later use of the card is refused, and its
  // memory is released once peers' copies in flight have ended.
  rawbuf_error *(*agent_unshare)(const rawbuf_agent *agent, const void *card, size_t card_size);
  // ---- Plans, from version 3 ----
  //
  // Plans a `copy_views` once, for `plan_start` to run many times with different memory. The
  // plan keeps each view's shape, origin, strides and offset, and which of `raw`, `medium` and
  // `data` it uses, but not the memory itself. The caller owns `plan`.
  //
  // `results` is NULL, or has an entry for each destination. An entry is NULL for an ordinary
  // destination. For one that will be a result of a custom call of `results_handler`, it is that
  // result's memory space.
  rawbuf_error *(*plan_create)(const rawbuf_view *src,
                               size_t src_count,
                               const rawbuf_view *dst,
                               size_t dst_count,
                               const rawbuf_memory_space *const *results,
                               rawbuf_plan **plan);
  // Runs a plan, as `view_copy_start` would. `places` gives the memory for this run: one entry
  // for each source view, and then one for each destination view. An entry is the view's `raw`,
  // `medium` or `data` pointer, cast to `size_t`. The caller owns `copy` and `event`.
  //
  // For a destination that is the result of a custom call, the entry is that call's ticket.
  // Destinations with the same ticket take the call's results in order. Unlike with
  // `view_copy_start`, the custom call returns without waiting for the copy. So `after` must not
  // settle until the results are ready, and the caller must keep them alive until the copy ends.
  rawbuf_error *(*plan_start)(const rawbuf_plan *plan,
                              const size_t *places,
                              size_t count,
                              rawbuf_view_copy **copy,
                              rawbuf_event *const *after,
                              size_t after_count,
                              rawbuf_event **event);
  // Frees the handle. Copies that have started go on.
  void (*plan_destroy)(rawbuf_plan *plan);
  // ---- What slots hold, from version 3 ----
  //
  // Like `block_pool_create`, with a name for each array, unless `names` is NULL. The pool's
  // file records the names, and a file that was made with other names is refused. The caller
  // owns `pool`.
  rawbuf_error *(*block_pool_create_named)(const rawbuf_device *device,
                                           const rawbuf_shape *const *shapes,
                                           const size_t *axes,
                                           const char *const *names,
                                           size_t count,
                                           int64_t slots,
                                           const char *path,
                                           uint64_t key,
                                           rawbuf_block_pool **pool);
  // Sets `held[i]` to whether `slots[i]` holds a block. If there are `views`, it asks only about
  // those shards of the block, and uses only their `array`, `shape` and `origin`. Work that has
  // started counts as done.
  rawbuf_error *(*block_pool_holds)(const rawbuf_block_pool *pool,
                                    const rawbuf_view *views,
                                    size_t view_count,
                                    const int64_t *slots,
                                    size_t count,
                                    bool *held);
  // Marks the slots as holding no block, so that a restore from them is refused.
  rawbuf_error *(*block_pool_discard)(const rawbuf_block_pool *pool,
                                      const int64_t *slots,
                                      size_t count);
  // ---- Checksums, from version 3 ----
  //
  // Describes all tensors as a JSON list, borrowed from the checkpoint. Each entry is a list
  // `[name, shape, file, offset, crc32, kind]`. `shape` is XLA's shape text, or null if the
  // tensor cannot be read. `file` is the index of the first tensor in the same file, and
  // `offset` is where the bytes start in that file. `crc32` is null if none is stored. `kind` is
  // empty for a plain array, and otherwise says what was saved, such as a PRNG key.
  const char *(*checkpoint_contents)(const rawbuf_checkpoint *checkpoint);
  // Makes a medium that takes checksums of what is written to it, and passes the writes on to
  // `inner` unless that is NULL. It keeps a CRC-32 for each of `count` ranges. `edges` has
  // `count` + 1 offsets in order, and range `i` is from `edges[i]` up to `edges[i + 1]`. Only
  // the first write of each byte is counted. The caller owns `medium`.
  rawbuf_error *(*medium_summing)(const rawbuf_medium *inner,
                                  const int64_t *edges,
                                  size_t count,
                                  rawbuf_medium **medium);
  // Gives the `count` checksums of a medium from `medium_summing`. If the bytes of a range were
  // divided among several such media, the range's CRC-32 is the XOR of their checksums.
  rawbuf_error *(*medium_checksums)(const rawbuf_medium *medium, uint32_t *checksums, size_t count);
  // ---- Files that the caller fetches, from version 3 ----
  // A server is a queue in which the library asks the caller for parts of files, such as objects
  // in a bucket. It opens no socket.
  //
  // Makes a server. Serve it from threads of your own, each of which calls `server_take` and
  // `server_answer` in a loop. One copy can keep about 32 threads busy. The caller owns
  // `server`.
  rawbuf_error *(*server_create)(rawbuf_server **server);
  // Frees the handle. All unanswered requests fail, and so do all later ones.
  void (*server_destroy)(rawbuf_server *server);
  // Takes the oldest request, or returns `RAWBUF_DEADLINE_EXCEEDED` after the timeout. It
  // returns `RAWBUF_CANCELLED` when the loop can end: everything that was opened through the
  // server has been freed, or has failed to open. The request's path is borrowed until it is
  // answered.
  rawbuf_error *(*server_take)(const rawbuf_server *server,
                               int64_t timeout_ms,
                               rawbuf_request *request);
  // Answers a request with `size` bytes, which are borrowed for the call. If `error` is not
  // NULL, it consumes that error and fails the request with it. The library does not retry.
  rawbuf_error *(*server_answer)(const rawbuf_server *server,
                                 uint64_t id,
                                 const void *data,
                                 size_t size,
                                 rawbuf_error *error);
  // Like `checkpoint_open`, but it reads through `server`, so `path` may be a URL or any other
  // name. It blocks until the headers have been served. `flags` is 0 or `RAWBUF_UNCHECKED`. The
  // caller owns `checkpoint`.
  rawbuf_error *(*checkpoint_open_served)(const rawbuf_server *server,
                                          const char *path,
                                          uint32_t flags,
                                          rawbuf_checkpoint **checkpoint);
  // Gets what `blocks_handler` needs to queue calls with an outline on the GPU of `space`: its
  // kernels, a few MiB of pinned memory and, if there is room, up to 64 MiB of that space.
  rawbuf_error *(*block_pool_prepare)(const rawbuf_block_pool *pool,
                                      const rawbuf_memory_space *space);
  // Gives the error of a queued call that was refused, once, unless `block_pool_landed` has.
  rawbuf_error *(*block_pool_check)(const rawbuf_block_pool *pool);
  // Like `block_table_create`, for one layer of a cache. Its offload to a slot that has all the
  // layers begins another block, so the slot then lacks the others until they are written again.
  // They are the arrays of the same shapes, which must be sharded alike, and if `is_stacked` also
  // the other indices of their first axes. The caller owns `table`.
  rawbuf_error *(*block_table_create_layer)(const rawbuf_block_pool *pool,
                                            const rawbuf_view *views,
                                            size_t view_count,
                                            bool is_stacked,
                                            rawbuf_block_table **table);
} rawbuf_api;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the static table, or NULL if the library does not support `version`.
extern const rawbuf_api *rawbuf_get_api(uint32_t version);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RAWBUF_H */

#ifndef RAWBUF_CLIENT_CONFIG_INIT
// The defaults of a rawbuf_client_config. Each such initialiser means the same as passing NULL.
#define RAWBUF_CLIENT_CONFIG_INIT {sizeof(rawbuf_client_config), NULL, 0, NULL, NULL, NULL, NULL}
// The defaults of a rawbuf_redzone_options: 8 MiB of 0xFF on each side, and no limit.
#define RAWBUF_REDZONE_OPTIONS_INIT {sizeof(rawbuf_redzone_options), 8 << 20, 0xFF, 0}
// The defaults of a rawbuf_kernel_buffer_options: inputs and outputs, initial values, 8 MiB guards.
#define RAWBUF_KERNEL_BUFFER_OPTIONS_INIT \
  {sizeof(rawbuf_kernel_buffer_options), RAWBUF_INPUTS_AND_OUTPUTS, 1, 1, 0xFF, 8 << 20}
// The defaults of a rawbuf_check_options: guards of 64 KiB, and a check for writes to arguments.
#define RAWBUF_CHECK_OPTIONS_INIT {sizeof(rawbuf_check_options), 64 << 10, 0, 0}
#endif

#ifndef RAWBUF_REGISTER_FACTORY
// Registers a rawbuf_factory, given as any expression, when the program or library that holds this
// line is loaded, and removes it when that is unloaded. Use it at file or namespace scope, in code
// that links rawbuf.
#define RAWBUF_REGISTER_FACTORY(...) RAWBUF_FACTORY_COUNTED(__COUNTER__, __VA_ARGS__)
// The rest serves that macro. This step turns the counter into its number.
#define RAWBUF_FACTORY_COUNTED(number, ...) RAWBUF_FACTORY_NUMBERED(number, __VA_ARGS__)
// Calls a function of the table and discards its error, since there is no caller to return it to.
#define RAWBUF_FACTORY_CALL(...)                                       \
  const rawbuf_api *rawbuf_table = rawbuf_get_api(RAWBUF_API_VERSION); \
  if (rawbuf_table) rawbuf_table->error_destroy(rawbuf_table->__VA_ARGS__)

#ifdef __cplusplus
// Keeps a factory registered. It is hidden so that each module runs its own copy of this code.
struct __attribute__((visibility("hidden"))) rawbuf_registration {
  explicit rawbuf_registration(rawbuf_factory rawbuf_function) {
    RAWBUF_FACTORY_CALL(factory_register(rawbuf_function, nullptr, &id_));
  }
  rawbuf_registration(const rawbuf_registration &) = delete;
  ~rawbuf_registration() { RAWBUF_FACTORY_CALL(factory_unregister(id_)); }

 private:
  uint64_t id_ = 0;
};
// In C++ an object, which is initialised after the variables that its expression may use.
#define RAWBUF_FACTORY_NUMBERED(number, ...) \
  static rawbuf_registration rawbuf_registration_##number((__VA_ARGS__))
#else
// In C a pair of functions, which the loader calls.
#define RAWBUF_FACTORY_NUMBERED(number, ...)                                                 \
  static uint64_t rawbuf_factory_id_##number;                                                \
  __attribute__((constructor)) static void rawbuf_register_##number(void) {                  \
    RAWBUF_FACTORY_CALL(factory_register((__VA_ARGS__), NULL, &rawbuf_factory_id_##number)); \
  }                                                                                          \
  __attribute__((destructor)) static void rawbuf_unregister_##number(void) {                 \
    RAWBUF_FACTORY_CALL(factory_unregister(rawbuf_factory_id_##number));                     \
  }                                                                                          \
  struct rawbuf_factory_needs_a_semicolon
#endif
#endif
