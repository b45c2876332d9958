// A recipe for each slot of rawbuf_api, in the table's order.

#include <dlfcn.h>
#include <math.h>

#include "dlpack/dlpack.h"
#include "pjrt_foreign.h"
#include "pjrt_scene.h"
#include "stray_writes.h"

// The slots after these are in peer_calls.c.
TEST(table_takes_bad_input_at_every_slot) {
  SWEEP(rb, error_create, SLOT_OFFSET(rb, agent_create));
  SWEEP(rb, raw_allocate_zeroed, SLOT_OFFSET(rb, agent_create_trusted));
  SWEEP(rb, plan_create, rb->struct_size);
}

// ---- Arguments that many calls share ----

#define CLIENT NEED(the_client())
#define DEVICE NEED(the_device())
#define SPACE NEED(device_memory())
#define RAW NEED(the_raw())
#define OTHER_RAW NEED(the_other_raw())
#define BUFFER NEED(the_buffer())
#define EVENT NEED(the_event())
#define HOST NEED(the_host_bytes())
#define TIMEOUT ANY(PATIENCE_MS)

// Parsing checks only the syntax, so every call that takes a shape can be given these.
static const rawbuf_shape* shape(const char* valid, int invalid_code) {
  static const char* const invalid[] = {"u8[2,4]{0,0}", "u8[2,4]{9,0}", "u8[2,4]{1,0:T(0)}",
                                        "u8[?,4]", "u8[4611686018427387904,4]"};
  static const char* const unusual[] = {
      "token[]", "opaque[]", "()",       "(u8[2,4])", "b(u8[2,4])", "u8[]",
      "u8[0,4]", "f32[2,4]", "s4[2,4]", "u8[<=2,4]", "u8[2,4000]", "u8[2,2305843009213693952]"};
  for (size_t i = 0; i < COUNT(invalid); i++) {
    if (spoils(invalid[i], invalid_code, "")) return shape_of(invalid[i]);
  }
  for (size_t i = 0; i < COUNT(unusual); i++) {
    if (spoils(unusual[i], EITHER, "")) return shape_of(unusual[i]);
  }
  return shape_of(valid);
}

#define SHAPE NEED(shape(ARRAY, INVALID))
#define UNCHECKED_SHAPE NEED(shape(ARRAY, SERVED))
// Of a host shape's layout only the order counts, so a bad tile may do no harm.
#define HOST_SHAPE shape(ARRAY, EITHER)

static const rawbuf_host_array* host_array(void) {
  static int64_t strides[2];
  static rawbuf_host_array array;
  strides[0] = 4;
  strides[1] = NUMBER(1, REFUSE(-1), REFUSE(1000), REFUSE(INT64_MIN), REFUSE(INT64_MAX));
  array = (rawbuf_host_array){HOST, NUMBER(SIZE, NEGATIVES, REFUSE(SIZE - 1), SERVE(INT64_MAX)),
                              WITHIN(0), MAYBE(strides)};
  return &array;
}

#define HOST_ARRAYS \
  NEED(host_array()), NUMBER(1, NEGATIVES, REFUSE(0), REFUSE(2), REFUSE(POWER(61)))
#define LITERAL MAYBE(HOST_SHAPE), HOST_ARRAYS
#define REGION LIST(int64_t, 0, WITHIN(0)), LIST(int64_t, 2, WITHIN(4)), NEED(host_array())

// ---- Errors and events ----

RECIPE(rb, error_create) {
  int32_t code = ANY32(RAWBUF_UNKNOWN);
  FAILS(UNKNOWN, "", rb->error_create(code, MAYBE(PROSE("message"))));
  judge_silence();
}
GETTER(error_code, new_error())
RECIPE(rb, error_message) { judge_answer(*rb->error_message(NEED(new_error()))); }
DESTROYS(error_destroy, new_error())

GETTER(event_is_done, the_event())
ENTRY(event_wait, EVENT, TIMEOUT)
ENTRY(event_on_done, EVENT, NEED(on_done), USER_DATA)
ENTRY(event_join, DEPENDENCIES, OUT_DONE)
RECIPE(rb, event_retain) {
  rawbuf_event* retained = rb->event_retain(EVENT);
  judge_answer(retained);
  rb->event_destroy(retained);
}
DESTROYS(event_destroy, new_gate().event)
ENTRY(promise_create, OUT(promise), OUT(event))
ENTRY(promise_set, NEED(CONSUMED(new_gate().promise)), MAYBE(CONSUMED(new_error())))
DESTROYS(promise_destroy, new_gate().promise)

// ---- Clients, devices and memory spaces ----

static rawbuf_client* the_spare_client(void) { ONCE_A_ROUND(new_client(NULL, NULL)); }

RECIPE(rb, client_create) {
  rawbuf_option options[] = {{"backend", NEED(WORD(test_backend()))},
                             {NEED(WORD("device_count")), "1"}};
  // A job of one node uses no store.
  judge(rb->client_create(MAYBE(SIZED(rawbuf_client_config, NEED(options), LENGTH(2),
                                      MAYBE(untouchable()), USER_DATA, MAYBE(untouchable()),
                                      USER_DATA)),
                          OUT(client)));
}
DESTROYS(client_destroy, new_client(NULL, NULL))
GETTER(client_platform_name, the_client())
GETTER(client_device_count, the_client())
ENTRY(client_device, CLIENT, WITHIN(0), OUT_VALUE)
ENTRY(client_register_host_memory, NEED(the_spare_client()), ADDRESS(the_host_bytes()),
      NUMBER(SIZE, NEGATIVES, REFUSE(0), REFUSE(INT64_MAX)))
ENTRY(client_unregister_host_memory, CLIENT, ADDRESS(the_registered_bytes()))
GETTER(device_id, device_of(the_client(), 1))
GETTER(device_kind, the_device())
ENTRY(device_memory_space, DEVICE, MAYBE(WORD("pinned_host")), OUT_VALUE)
ENTRY(device_reset, DEVICE)
GETTER(memory_space_id, host_memory())
GETTER(memory_space_kind, host_memory())
GETTER(memory_space_device_id, space_of(the_client(), 1, NULL))
GETTER(memory_space_is_host_visible, host_memory())
ENTRY(memory_space_stats, SPACE, NEED(SIZED_OUTPUT(rawbuf_memory_stats)))
ENTRY(memory_space_trim, SPACE, MAYBE(output(NULL)))

static void* allocate(size_t size, size_t alignment, void* user_data UNUSED) {
  return size <= alignment ? aligned_alloc(alignment, alignment) : NULL;
}

static void deallocate(void* data, size_t size UNUSED, void* user_data UNUSED) { free(data); }

#define ALLOCATOR SIZED(rawbuf_allocator, NEED(allocate), NEED(deallocate), USER_DATA)

ENTRY(memory_space_set_allocator, NEED(space_of(the_spare_client(), 0, "unpinned_host")),
      NEED(ALLOCATOR))

// ---- Shapes ----

ENTRY(shape_parse, NEED(WORD(ARRAY)), OUT(shape))
ENTRY(shape_array, CHOICE(RAWBUF_U8), LIST(int64_t, 2, DIMENSION(4)),
      MAYBE((int64_t[]){WITHIN(1), 0}), LENGTH(2), OUT(shape))
ENTRY(shape_tuple, LIST(const rawbuf_shape*, UNCHECKED_SHAPE), LENGTH(1), OUT(shape))
DESTROYS(shape_destroy, shape_of(ARRAY))
RECIPE(rb, shape_text) {
  const rawbuf_shape* given = UNCHECKED_SHAPE;
  CHECK_EQ(!rb->shape_text(given), !given);
  judge_silence();
}
ENTRY(shape_describe, UNCHECKED_SHAPE, NEED(SIZED_OUTPUT(rawbuf_shape_info)))
ENTRY(shape_member, NEED(shape("(u8[])", INVALID)), WITHIN(0), OUT(shape))
ENTRY(shape_device_size, SHAPE, OUT_VALUE)
ENTRY(shape_host_size, SHAPE, OUT_VALUE)
ENTRY(shape_to_device, SHAPE, OUT(shape))
ENTRY(shape_to_compact, SHAPE, OUT(shape))

// ---- Raw buffers ----

static void fail_delayed(void* delayed) { rb->delayed_fail(delayed, NULL); }

static rawbuf_delayed* new_right_to_allocate(void) {
  return keep(new_delayed(host_memory(), SIZE).delayed, fail_delayed);
}

#define FLAGS NUMBER(0, {8, INVALID, "0x8"}, {UINT32_MAX, INVALID, "0xffffffff"})

ENTRY(raw_allocate, SPACE, AMOUNT(SIZE), OUT(raw))
ENTRY(raw_allocate_zeroed, SPACE, AMOUNT(SIZE), OUT(raw))
ENTRY(raw_allocate_with, NEED(host_memory()), AMOUNT(SIZE), NEED(ALLOCATOR), OUT(raw))
ENTRY(raw_wrap, NEED(host_memory()), HOST, TRUSTED(SIZE), FLAGS, MAYBE(on_release), USER_DATA,
      OUT(raw))
ENTRY(raw_delayed, SPACE, NUMBER(SIZE, NEGATIVES, SERVE(INT64_MAX)), OUT(raw),
      NEED(output(fail_delayed)))
ENTRY(delayed_allocate, NEED(CONSUMED(new_right_to_allocate())), MAYBE(ALLOCATOR))
ACTION(delayed_fail, MAYBE(CONSUMED(new_right_to_allocate())), MAYBE(CONSUMED(new_error())))
ENTRY(raw_slice, RAW, WITHIN(0), WITHIN(SIZE), OUT(raw))
DESTROYS(raw_destroy, raw_filled(SIZE, 0))
GETTER(raw_size, the_raw())
GETTER(raw_memory_space, the_raw())
GETTER(raw_host_pointer, the_raw())
GETTER(raw_device_pointer, the_raw())
GETTER(raw_is_mutable, the_raw())
ENTRY(raw_allocation_event, RAW, OUT_DONE)

// ---- Aliases and their factories ----

#define UNKNOWN_TO_US(value) {value, RAWBUF_UNIMPLEMENTED, NULL}

#define ALIAS_OF(source_kind, source_object, ...)                                              \
  ENTRY(raw_alias,                                                                             \
        NEED(SIZED(rawbuf_source, .object = NEED(source_object), .release = MAYBE(on_release), \
                   .user_data = USER_DATA,                                                     \
                   .kind = NUMBER(RAWBUF_SOURCE_##source_kind, UNKNOWN_TO_US(-1),              \
                                  UNKNOWN_TO_US(0), UNKNOWN_TO_US(INT32_MAX)),                 \
                   __VA_ARGS__)),                                                              \
        OUT(raw))

static DLTensor tensor(void) {
  static int64_t dims[2], strides[2];
  dims[0] = 2, dims[1] = DIMENSION(4);
  strides[0] = WITHIN(4), strides[1] = 1;
  DLTensor made = {
      .data = HOST,
      .ndim = CHOICE(2),
      .dtype = {kDLUInt, 8, 1},
      .shape = NEED(dims),
      .strides = MAYBE(strides),
      .byte_offset = NUMBER(0, {-1, INVALID, "byte_offset"}),
  };
  made.device.device_type = NUMBER(kDLCPU, UNKNOWN_TO_US(0), UNKNOWN_TO_US(999));
  return made;
}

static void* legacy_tensor(void) {
  static DLManagedTensor managed;
  managed = (DLManagedTensor){.dl_tensor = tensor()};
  return &managed;
}

static void* versioned_tensor(void) {
  static DLManagedTensorVersioned managed;
  managed = (DLManagedTensorVersioned){.dl_tensor = tensor()};
  managed.version.major = NUMBER(1, UNKNOWN_TO_US(0), UNKNOWN_TO_US(UINT32_MAX));
  managed.version.minor = ANY32(0);
  return &managed;
}

ALIAS_OF(POINTER, the_host_bytes(), .size = TRUSTED(SIZE), .space = MAYBE(host_memory()),
         .flags = FLAGS)
ALIAS_OF(BUFFER, the_buffer(), .flags = FLAGS)
ALIAS_OF(PJRT_BUFFER, the_pjrt_buffer(), .context = MAYBE(GetPjrtApi()))
ALIAS_OF(PJRT_RAW_BUFFER, the_pjrt_raw(), )
ALIAS_OF(DLPACK, legacy_tensor(), .space = MAYBE(host_memory()))
ALIAS_OF(DLPACK_VERSIONED, versioned_tensor(), )

RECIPE(rb, factory_register) {
  uint64_t* id = OUT_VALUE;
  if (judge(rb->factory_register(NEED(decline), USER_DATA, id))) OK(rb->factory_unregister(*id));
}

static uint64_t the_factory(void) { ONCE_A_ROUND(GET(uint64_t, factory_register, decline, NULL)); }

#define NOT_FOUND(value) {value, RAWBUF_NOT_FOUND, NULL}

ENTRY(factory_unregister, NUMBER(the_factory(), NOT_FOUND(-1), NOT_FOUND(INT64_MAX)))

// ---- Raw copies ----

ENTRY(raw_write, RAW, WITHIN(0), HOST, WITHIN(SIZE), DEPENDENCIES, OUT_DONE)
ENTRY(raw_read, RAW, WITHIN(0), HOST, WITHIN(SIZE), DEPENDENCIES, OUT_DONE)
ENTRY(raw_copy, RAW, WITHIN(0), OTHER_RAW, WITHIN(0), WITHIN(SIZE), DEPENDENCIES, OUT_DONE)
ENTRY(raw_fill, RAW, WITHIN(0), WITHIN(SIZE), HOST,
      NUMBER(1, NEGATIVES, REFUSE(0), REFUSE(3), REFUSE(INT64_MAX)), DEPENDENCIES, OUT_DONE)
// The first entry is valid, and must not run when a later one is refused.
ENTRY(copy_batch,
      LIST(rawbuf_copy, {.src_host = "1", .dst = the_other_raw(), .size = 1},
           {RAW, NULL, WITHIN(0), NULL, HOST, TRUSTED(0), WITHIN(4)},
           {NULL, HOST, TRUSTED(4), OTHER_RAW, NULL, WITHIN(4), WITHIN(4)}),
      LENGTH(3), DEPENDENCIES, OUT_DONE)
#define RANGES(src, dst)                                              \
  src, LIST(int64_t, 0, WITHIN(4)), dst, LIST(int64_t, 0, WITHIN(4)), \
      MAYBE((int64_t[]){4, WITHIN(4)}), ANY(4), LENGTH(2), DEPENDENCIES, OUT_DONE

ENTRY(copy_ranges, RANGES(RAW, OTHER_RAW))
ENTRY(copy_ranges, the_raw(), DIMS(0), the_other_raw(), DIMS(0), NULL, WITHIN(4), 1, NOW, OUT_DONE)

#define OPTIONAL_PROMISE MAYBE(CONSUMED(new_gate().promise))

ENTRY(raw_copy_to, RAW, OTHER_RAW, DEPENDENCIES, OPTIONAL_PROMISE, OPTIONAL_PROMISE,
      OPTIONAL_PROMISE)

// ---- Tracked buffers and holds ----

static void fail_placeholder(void* fulfiller) { rb->fulfiller_fail(fulfiller, NULL); }

static rawbuf_fulfiller* new_fulfiller(void) {
  return keep(new_placeholder(ARRAY).fulfiller, fail_placeholder);
}

static rawbuf_hold* new_hold(void) {
  return NEW(hold, buffer_hold, the_buffer(), RAWBUF_HOLD_USAGE);
}

ENTRY(buffer_allocate, SPACE, SHAPE, OUT_READY)
ENTRY(buffer_over_raw, RAW, SHAPE, DEPENDENCIES, OUT_READY)
ENTRY(buffer_failed, SPACE, SHAPE, NEED(CONSUMED(new_error())), OUT(buffer))
ENTRY(buffer_placeholder, SPACE, SHAPE, OUT(buffer), NEED(output(fail_placeholder)))
ENTRY(fulfiller_set, NEED(CONSUMED(new_fulfiller())), BUFFER)
ACTION(fulfiller_fail, MAYBE(CONSUMED(new_fulfiller())), MAYBE(CONSUMED(new_error())))
DESTROYS(buffer_destroy, the_buffer())
ACTION(buffer_delete, MAYBE(the_buffer()))
GETTER(buffer_is_deleted, the_buffer())
ENTRY(buffer_shape, BUFFER, OUT(shape))
GETTER(buffer_size, the_buffer())
GETTER(buffer_memory_space, the_buffer())
ENTRY(buffer_ready_event, BUFFER, OUT_DONE)
ENTRY(buffer_idle_event, BUFFER, OUT_DONE)
ENTRY(buffer_alias, BUFFER, OUT(raw))
ENTRY(buffer_alias_member, NEED(NEW(buffer, buffer_allocate, device_memory(), shape_of("(u8[1])"))),
      LIST(size_t, WITHIN(0)), LENGTH(1), OUT(raw))
ENTRY(buffer_read_raw, BUFFER, WITHIN(0), HOST, WITHIN(SIZE), DEPENDENCIES, OUT_DONE)
ENTRY(buffer_copy_to_space, BUFFER, SPACE, OUT_READY)
ENTRY(buffer_bitcast, BUFFER, SHAPE, OUT_READY)
ENTRY(buffer_donate_after, BUFFER, EVENT, OUT_READY)
ENTRY(buffer_hold, BUFFER, CHOICE(RAWBUF_HOLD_DONATION), OUT(hold))
ENTRY(hold_raw, NEED(new_hold()), OUT(raw))
ENTRY(hold_ready_event, NEED(new_hold()), OUT_DONE)
ENTRY(hold_commit, NEED(CONSUMED(new_hold())), MAYBE(the_event()))
DESTROYS(hold_destroy, new_hold())

// ---- Literals, regions and uploads ----

static rawbuf_upload* the_upload(void) { ONCE_A_ROUND(new_upload(ARRAY).upload); }

ENTRY(buffer_from_literal, SPACE, SHAPE, LITERAL, OUT_READY)
ENTRY(buffer_write_literal, BUFFER, LITERAL, DEPENDENCIES, OUT_DONE)
ENTRY(buffer_read_literal, BUFFER, LITERAL, DEPENDENCIES, OUT_DONE)
ENTRY(buffer_write_region, BUFFER, REGION, DEPENDENCIES, OUT_DONE)
ENTRY(buffer_read_region, BUFFER, REGION, DEPENDENCIES, OUT_DONE)
ENTRY(raw_write_region, RAW, SHAPE, REGION, DEPENDENCIES, OUT_DONE)
ENTRY(raw_read_region, RAW, SHAPE, REGION, DEPENDENCIES, OUT_DONE)
ENTRY(buffer_logical_shape, BUFFER, TIMEOUT, OUT(shape))
ENTRY(raw_logical_shape, RAW, SHAPE, TIMEOUT, OUT(shape))
ENTRY(raw_without_metadata, RAW, SHAPE, OUT(raw))
ENTRY(upload_create, SPACE, SHAPE, OUT(buffer), OUT(upload))
ENTRY(upload_write, NEED(the_upload()), WITHIN(0), HOST, WITHIN(SIZE), true, OUT_DONE)
ENTRY(upload_write_literal, NEED(the_upload()), LITERAL, OUT_DONE)
ENTRY(upload_fail, NEED(the_upload()), NEED(CONSUMED(new_error())))
DESTROYS(upload_destroy, the_upload())

// ---- Feeds and channels ----

static void reset_device(void* device) { OK(rb->device_reset(device)); }

// Each of its feeds holds one value, so a refused call that took it is found out.
static const rawbuf_device* fed_device(void) {
  START(infeed_push, the_device(), shape_of(ARRAY), &SPAN("a value.", SIZE), 1, 0);
  START(outfeed_push, the_device(), the_buffer(), 0);
  return keep((void*)the_device(), reset_device);
}

static const rawbuf_device* the_fed_device(void) { ONCE_A_ROUND(fed_device()); }

#define FED_DEVICE NEED(the_fed_device())

ENTRY(infeed_push, FED_DEVICE, NEED(HOST_SHAPE), HOST_ARRAYS, ANY(0), OUT(event))
ENTRY(infeed_pop, FED_DEVICE, ANY(0), OUT_READY)
ENTRY(outfeed_push, FED_DEVICE, BUFFER, ANY(0), OUT(event))
ENTRY(outfeed_pop, FED_DEVICE, NEED(HOST_SHAPE), HOST_ARRAYS, ANY(0), OUT_DONE)

#define CHANNELS NEED(the_channels())
#define OPEN_CHANNEL NUMBER(CHANNEL, NEGATIVES, REFUSE(POWER(32) + CHANNEL))

ENTRY(channels_create, OUT(channels))
DESTROYS(channels_destroy, the_channels())
ENTRY(channels_on_send, CHANNELS, ANY(0), NEED(on_send), USER_DATA)
ENTRY(channels_on_receive, CHANNELS, ANY(0), NEED(on_receive), USER_DATA)
ENTRY(channels_send, CHANNELS, OPEN_CHANNEL, RAW, DEPENDENCIES, OUT_DONE)
ENTRY(channels_receive, CHANNELS, OPEN_CHANNEL, RAW, DEPENDENCIES, OUT(event))
ENTRY(writer_add_chunk, NEED(the_writer()), HOST, SIZE, OUT_DONE)
// A chunk that overflows also fails the receive, so each call has a writer of its own.
ENTRY(writer_add_chunk, new_writer(), the_host_bytes(), WITHIN(SIZE), OUT_DONE)
GETTER(writer_total_bytes, the_writer())
GETTER(writer_current_bytes, the_writer())
DESTROYS(writer_destroy, new_writer())

// ---- Redzones ----

enum { WIDTH = 256 };

static rawbuf_redzones* the_redzones(void) { ONCE_A_ROUND(REDZONES_WITH(WIDTH, .pattern = 1)); }

// It has one violation.
static rawbuf_report* new_report(void) {
  poke(NEW(raw, redzones_allocate, the_redzones(), "victim", SIZE), SIZE, 0);
  return NEW(report, redzones_check, the_redzones(), NOW);
}

#define REDZONES NEED(the_redzones())
#define GUARD_WIDTH NUMBER(WIDTH, NEGATIVES, {POWER(60), EITHER, ""}, {INT64_MAX, EITHER, ""})

ENTRY(redzones_create, SPACE,
      MAYBE(SIZED(rawbuf_redzone_options, GUARD_WIDTH, CHOICE(0xFF),
                  NUMBER(0, NEGATIVES, SERVE(INT64_MAX)))),
      OUT(redzones))
DESTROYS(redzones_destroy, the_redzones())
ENTRY(redzones_allocate, REDZONES, NEED(PROSE("name")), AMOUNT(SIZE), OUT(raw))
ENTRY(redzones_check, REDZONES, DEPENDENCIES, OUT(report))
GETTER(report_count, new_report())
ENTRY(report_violation, NEED(new_report()), WITHIN(0), NEED(SIZED_OUTPUT(rawbuf_violation)))
GETTER(report_message, new_report())
DESTROYS(report_destroy, new_report())

// ---- PJRT ----

#define OUT_PJRT(type) NEED(output(PJRT_DESTRUCTOR((type*)NULL)))

ENTRY(client_from_pjrt, HANDLE(the_pjrt_client()), OUT(client))
ENTRY(client_to_pjrt, CLIENT, OUT_PJRT(PJRT_Client))
ENTRY(buffer_from_pjrt, HANDLE(the_pjrt_buffer()), OUT(buffer))
ENTRY(buffer_to_pjrt, BUFFER, OUT_PJRT(PJRT_Buffer))
ENTRY(raw_from_pjrt, HANDLE(the_pjrt_raw()), OUT(raw))
ENTRY(raw_to_pjrt, RAW, OUT_PJRT(PJRT_RawBuffer))
ENTRY(event_from_pjrt, HANDLE(the_pjrt_event()), OUT_DONE)
ENTRY(event_to_pjrt, EVENT, OUT_PJRT(PJRT_Event))
RECIPE(rb, event_from_device_event) {
  ForeignEvent event = {.state = PJRT_DeviceEvent_State_Ready};
  const PJRT_DeviceEvent_FunctionTable* theirs = share_event(&event).vtable;
  judge(rb->event_from_device_event(
      NEED(SIZED(PJRT_DeviceEvent_FunctionTable, .inc_ref = NEED(theirs->inc_ref),
                 .dec_ref = NEED(theirs->dec_ref), .and_then = NEED(theirs->and_then),
                 .get_error_if_present = NEED(theirs->get_error_if_present),
                 .get_state = MAYBE(theirs->get_state))),
      MAYBE(&event), OUT_DONE));
  CHECK_EQ((int)event.references, 1);
}
ENTRY(writer_to_pjrt, NEED(CONSUMED(new_writer())), OUT_PJRT(PJRT_CopyToDeviceStream))

// ---- The caller's CUDA streams and events ----

// A CUevent of the first device. The CPU back end never looks at one.
static void* cuda_event(void) {
  static void *context, *event;
  if (!on_cuda()) return untouchable();
  if (event) return event;
  void* driver = dlopen(getenv("RAWBUF_CUDA_DRIVER") ?: "libcuda.so.1", RTLD_NOW);
  CHECK(driver);
  int (*retain_context)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*push_context)(void*) = dlsym(driver, "cuCtxPushCurrent_v2");
  int (*create_event)(void**, unsigned) = dlsym(driver, "cuEventCreate");
  CHECK(!retain_context(&context, 0) && !push_context(context) && !create_event(&event, 0));
  return event;
}

#define STREAM MAYBE(LEGACY_STREAM)

ENTRY(event_after_stream, DEVICE, STREAM, OUT_DONE)
ENTRY(event_after_cuda_event, DEVICE, NEED(cuda_event()), OUT_DONE)
ENTRY(stream_wait_event, DEVICE, STREAM, EVENT, TIMEOUT)
ENTRY(cuda_event_record, DEVICE, NEED(cuda_event()), EVENT, TIMEOUT)

// ---- Other libraries and language bindings ----

static void delete_tensor(void* tensor) { ((DLManagedTensorVersioned*)tensor)->deleter(tensor); }

// It holds one token.
static rawbuf_inbox* new_inbox(void) {
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  OK(rb->inbox_watch(inbox, the_event(), 1));
  return inbox;
}

static rawbuf_inbox* the_inbox(void) { ONCE_A_ROUND(new_inbox()); }

ENTRY(client_default, NEED(WORD("cpu")), OUT(client))
ENTRY(raw_release_event, RAW, OUT(event))
ENTRY(raw_to_dlpack, RAW, MAYBE(shape(ARRAY, INVALID)), true, NEED(output(delete_tensor)))
ENTRY(raw_to_dlpack_for_stream, RAW, NULL, true, MAYBE((void*)1), NEED(output(delete_tensor)))
// In a process without Python, nothing is a capsule.
ACTION(dlpack_capsule_destructor, MAYBE(untouchable()))
ENTRY(inbox_create, OUT(inbox))
DESTROYS(inbox_destroy, new_inbox())
ENTRY(inbox_watch, NEED(the_inbox()), EVENT, ANY(2))
ENTRY(inbox_take, NEED(the_inbox()), ANY(0), OUT_VALUE)
RECIPE(rb, simd_level) { judge_answer(rb->simd_level()); }

// ---- Checking kernels ----

static rawbuf_comparison* new_comparison(void) {
  return NEW(comparison, raw_compare, the_raw(), the_other_raw(), shape_of(ARRAY), 0.1, NOW);
}

static double tolerance(void) {
  if (spoils("a tolerance of NaN", INVALID, "NaN")) return NAN;
  if (spoils("a negative tolerance", INVALID, "-2")) return -2;
  return spoils("an infinite tolerance", INVALID, "inf") ? INFINITY : 0.1;
}

static rawbuf_kernel_buffers* new_kernel_buffers(void) {
  rawbuf_kernel_buffer_options narrow = {sizeof narrow, .padding_bytes = WIDTH};
  return NEW(kernel_buffers, kernel_buffers_create, device_memory(), shape_of("(" ARRAY ")"),
             shape_of(ARRAY), &narrow);
}

#define KERNEL_BUFFERS NEED(new_kernel_buffers())

ENTRY(redzones_allocate_shape, REDZONES, NEED(PROSE("name")), SHAPE, OUT(raw))
ENTRY(redzones_allocate_zeroed, REDZONES, NEED(PROSE("name")), SHAPE, OUT(raw))
RECIPE(rb, client_check_redzones) {
  rawbuf_client* guarded = new_client("redzone_bytes", "256");
  judge(rb->client_check_redzones(MAYBE(guarded), OUT(report)));
}
RECIPE(rb, raw_initialize) {
  int64_t cursor = NUMBER(0, NEGATIVES, SERVE(INT64_MAX));
  int64_t* given = MAYBE(watch_bytes(&cursor, sizeof cursor));
  bool served = judge(rb->raw_initialize(RAW, SHAPE, given, DEPENDENCIES, OUT_DONE));
  CHECK(!served || cursor >= 0);
}
ENTRY(raw_compare, RAW, OTHER_RAW, SHAPE, tolerance(), DEPENDENCIES, OUT(comparison))
ENTRY(comparison_describe, NEED(new_comparison()), NEED(SIZED_OUTPUT(rawbuf_comparison_info)))
DESTROYS(comparison_destroy, new_comparison())
ENTRY(kernel_buffers_create, SPACE, NEED(shape("(" ARRAY ")", INVALID)), SHAPE,
      MAYBE(SIZED(rawbuf_kernel_buffer_options, CHOICE(RAWBUF_INPUTS_AND_OUTPUTS), ANY32(1),
                  ANY32(1), CHOICE(0xFF), GUARD_WIDTH)),
      OUT(kernel_buffers))
DESTROYS(kernel_buffers_destroy, new_kernel_buffers())
GETTER(kernel_buffers_input_count, new_kernel_buffers())
GETTER(kernel_buffers_output_count, new_kernel_buffers())
ENTRY(kernel_buffers_input, KERNEL_BUFFERS, WITHIN(0), OUT(raw), MAYBE(PLACE_FOR(shape)))
ENTRY(kernel_buffers_output, KERNEL_BUFFERS, WITHIN(0), OUT(raw), MAYBE(PLACE_FOR(shape)))
ENTRY(kernel_buffers_output_shape, KERNEL_BUFFERS, OUT(shape))
ENTRY(kernel_buffers_check, KERNEL_BUFFERS, DEPENDENCIES, OUT(report))

#define HLO "f { a = s8[] parameter(0) }"

ENTRY(hlo_signature, NEED(HLO), LENGTH(strlen(HLO)), MAYBE(WORD("a")), OUT(shape), OUT(shape))

static void* new_handler(void) { return GET(void*, handler_checked, untouchable(), "cpu", NULL); }

// The handler is only wrapped, and never called.
ENTRY(handler_checked, NEED(untouchable()), NEED(WORD("cpu")),
      MAYBE(SIZED(rawbuf_check_options, GUARD_WIDTH, ANY32(0), ANY32(0))), OUT_VALUE)
ENTRY(handler_checked_with, untouchable(), "cpu", NULL,
      MAYBE(sized(&(rawbuf_check_extras){sizeof(rawbuf_check_extras), MAYBE(PROSE("name")), ANY32(0),
                                         ANY32(0), LIST(size_t, ANY(0)), LENGTH(1), ANY(0)},
                  sizeof(rawbuf_check_extras), offsetof(rawbuf_check_extras, is_pure))),
      OUT_VALUE)
ENTRY(handler_counts, ADDRESS(new_handler()), OUT_VALUE, OUT_VALUE, OUT_VALUE)
ENTRY(handler_coverage, ADDRESS(new_handler()), OUT_VALUE, OUT_VALUE, OUT_VALUE)
ENTRY(handlers_report_to, NUMBER(2, REFUSE(-1), REFUSE(INT32_MIN)), MAYBE(PROSE("reports")))

// ---- Jobs and programs ----

static rawbuf_error* do_work(void* user_data) { return on_send(NULL, 0, user_data); }

GETTER(client_process_index, the_client())
GETTER(client_global_device_count, the_client())
ENTRY(client_describe_device, CLIENT, CHOICE(0), NEED(SIZED_OUTPUT(rawbuf_device_info)))
ENTRY(client_set_incarnations, CLIENT, LIST(uint64_t, ANY(1)), LENGTH(1))
ENTRY(shape_to_destination, SHAPE, SPACE, OUT(shape))
ENTRY(shape_memory_kinds, NEED(shape(ARRAY, EITHER)), MAYBE(WORD("device")), OUT_VALUE, WITHIN(1))
ENTRY(buffer_allocate_destination, SPACE, SHAPE, AMOUNT(SIZE), DEPENDENCIES, OUT_READY)
ENTRY(buffers_check_sizes, LIST(const rawbuf_buffer*, BUFFER), LENGTH(1),
      LIST(int64_t, WITHIN(SIZE)), LENGTH(1))
ENTRY(work_run, NEED(do_work), USER_DATA, OUT_DONE)

// ---- Sharded views ----

static const rawbuf_view* source_view(void) {
  static int64_t strides[2] = {4};
  static rawbuf_view view;
  strides[1] = NUMBER(1, REFUSE(INT64_MIN), REFUSE(INT64_MAX));
  view = (rawbuf_view){.shape = shape_of(ARRAY), .data = HOST, .byte_strides = MAYBE(strides)};
  return &view;
}

static const rawbuf_view* destination_view(void) {
  static int64_t origin[2];
  static rawbuf_view view;
  origin[1] = NUMBER(0, REFUSE(-1), REFUSE(1), REFUSE(INT64_MIN), REFUSE(INT64_MAX));
  view = (rawbuf_view){.shape = SHAPE, .origin = MAYBE(origin), .raw = RAW};
  return &view;
}

#define BOTH_VIEWS NEED(source_view()), LENGTH(1), NEED(destination_view()), LENGTH(1)

static rawbuf_view_copy* new_view_copy(void) {
  rawbuf_view_copy* copy;
  SUCCEEDS(START(view_copy_start, NULL, 0, NULL, 0, NULL, 0, &copy, NOW));
  return KEEP(copy);
}

static rawbuf_plan* new_plan(void) { return NEW(plan, plan_create, NULL, 0, NULL, 0, NULL); }

// A plan ignores the memory of its views.
#define FORM_ONLY NEED(&(rawbuf_view){.shape = NEED(shape_of(ARRAY)), .raw = the_raw()}), LENGTH(1)

ENTRY(plan_create, FORM_ONLY, FORM_ONLY, NULL, OUT(plan))
ENTRY(plan_start, NEED(new_plan()), NULL, 0, OUT(view_copy), DEPENDENCIES, OUT_DONE)
DESTROYS(plan_destroy, new_plan())
ENTRY(copy_views, BOTH_VIEWS, DEPENDENCIES, OUT_DONE)
ENTRY(view_copy_start, BOTH_VIEWS, NULL, ANY(0), OUT(view_copy), DEPENDENCIES, OUT_DONE)
GETTER(view_copy_bytes_done, new_view_copy())
GETTER(view_copy_bytes_total, new_view_copy())
DESTROYS(view_copy_destroy, new_view_copy())
ENTRY(results_handler, NEED(WORD("cpu")), OUT_VALUE)

// ---- Paged caches ----

static rawbuf_block_pool* new_pool(void) {
  const rawbuf_shape* whole = shape_of(ARRAY);
  return NEW(block_pool, block_pool_create, the_device(), &whole, &(size_t){0}, 1, 1, NULL, 0);
}

static rawbuf_block_table* new_table(void) {
  rawbuf_block_pool* pool = new_pool();
  RUN(raw_fill, NEW(raw, block_pool_buffer, pool), 0, rb->block_pool_slot_bytes(pool), "-", 1);
  return NEW(block_table, block_table_create, pool, VIEWS(VIEW(ARRAY, .raw = the_raw())));
}

#define POOL NEED(new_pool())
#define BLOCK LIST(int64_t, NUMBER(1, SERVE(-1), SERVE(INT64_MIN), REFUSE(2), REFUSE(INT64_MAX)))
#define SLOT LIST(int64_t, NUMBER(0, NEGATIVES, REFUSE(1), REFUSE(INT64_MAX)))

ENTRY(block_pool_create, DEVICE, LIST(const rawbuf_shape*, NEED(HOST_SHAPE)),
      LIST(size_t, NUMBER(0, NEGATIVES, REFUSE(2))), LENGTH(1),
      NUMBER(1, NEGATIVES, REFUSE(0), {INT64_MAX, RAWBUF_RESOURCE_EXHAUSTED, NULL}), NULL, ANY(0),
      OUT(block_pool))
DESTROYS(block_pool_destroy, new_pool())
ENTRY(block_pool_buffer, POOL, OUT(raw))
GETTER(block_pool_slot_bytes, new_pool())
ENTRY(block_pool_landed, POOL, OUT_DONE)
ENTRY(block_pool_prefetch, POOL, SPACE, LIST(rawbuf_view, {.shape = SHAPE}), LENGTH(1), SLOT,
      LENGTH(1), DEPENDENCIES, OUT_DONE)
ENTRY(block_table_create, POOL, NEED(destination_view()), LENGTH(1), OUT(block_table))
DESTROYS(block_table_destroy, new_table())
ENTRY(block_table_offload, NEED(new_table()), BLOCK, SLOT, LENGTH(1), DEPENDENCIES, OUT_DONE)
ENTRY(block_table_restore, NEED(new_table()), BLOCK, SLOT, LENGTH(1), DEPENDENCIES, OUT_DONE)
ENTRY(block_pool_create_named, NEED(the_device()), NEED((const rawbuf_shape*[]){shape_of(ARRAY)}),
      NEED(&(size_t){0}), MAYBE((const char*[]){"keys"}), 1, 1, NULL, 0, OUT(block_pool))
ENTRY(block_pool_holds, NEED(new_pool()), NULL, 0, SLOT, LENGTH(1), NEED(&(bool){0}))
ENTRY(block_pool_discard, NEED(new_pool()), SLOT, LENGTH(1))
ENTRY(block_pool_prepare, NEED(new_pool()), SPACE)
ENTRY(block_pool_check, NEED(new_pool()))
ENTRY(block_table_create_layer, POOL, NEED(destination_view()), LENGTH(1), false, OUT(block_table))
ENTRY(blocks_handler, NEED(WORD("cpu")), OUT_VALUE)

// ---- Files ----

static rawbuf_medium* new_file(void) {
  return NEW(medium, file_open, file_with("8 bytes", 8), "r+", -1, 0);
}

static const char* one_tensor(void) {
  return safetensors_with("{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}", "", 1);
}

static rawbuf_checkpoint* new_checkpoint(void) {
  return NEW(checkpoint, checkpoint_open, one_tensor(), 0);
}

#define MEDIUM NEED(new_file())
#define CHECKPOINT NEED(new_checkpoint())
#define FILE_FLAGS NUMBER(0, {1, INVALID, "0x1"}, {-1, INVALID, "0xffffffff"})

ENTRY(file_open, NEED(file_with("", 0)), NEED(WORD("r+")),
      NUMBER(8, SERVE(-1), REFUSE(-2), REFUSE(INT64_MIN), TOO_MUCH(INT64_MAX)), FILE_FLAGS,
      OUT(medium))
DESTROYS(medium_destroy, new_file())
GETTER(medium_size, new_file())
ENTRY(medium_read, RANGES(MEDIUM, RAW))
ENTRY(medium_write, RANGES(RAW, MEDIUM))
ENTRY(medium_copy, RANGES(MEDIUM, MEDIUM))
ENTRY(copy_checked, RAW, NULL, LIST(int64_t, 0, WITHIN(4)), NULL, MEDIUM,
      LIST(int64_t, 0, WITHIN(4)), MAYBE((int64_t[]){4, WITHIN(4)}), ANY(4), LENGTH(2),
      DEPENDENCIES, OUT_DONE)
ENTRY(medium_sync, MEDIUM, DEPENDENCIES, OUT_DONE)
ENTRY(checkpoint_open, NEED(one_tensor()), FILE_FLAGS, OUT(checkpoint))
DESTROYS(checkpoint_destroy, new_checkpoint())
GETTER(checkpoint_count, new_checkpoint())
GETTER(checkpoint_metadata, new_checkpoint())
ENTRY(checkpoint_name, CHECKPOINT, WITHIN(0), OUT_VALUE, MAYBE(&(size_t){0}))
ENTRY(checkpoint_view, CHECKPOINT, WITHIN(0), NEED(&(rawbuf_view){0}))
ENTRY(checkpoint_find, CHECKPOINT, NEED(text("a", RAWBUF_NOT_FOUND)), OUT_VALUE)
GETTER(checkpoint_contents, new_checkpoint())
ENTRY(medium_summing, MAYBE(new_file()), NEED((int64_t[]){0, 8}), 1, OUT(medium))
ENTRY(medium_checksums, NEED(NEW(medium, medium_summing, NULL, (int64_t[]){0, 8}, 1)),
      NEED(&(uint32_t){0}), 1)

static rawbuf_server* new_server(void) { return NEW(server, server_create); }

ENTRY(server_create, OUT(server))
DESTROYS(server_destroy, new_server())

// The other calls of a server are served only while two threads work together, as in checksums.c.
RECIPE(rb, server_take) {
  rawbuf_request request = {.struct_size = sizeof request};
  FAILS(INVALID_ARGUMENT, "server", rb->server_take(NULL, 0, &request));
  FAILS(INVALID_ARGUMENT, "request", rb->server_take(new_server(), 0, NULL));
  FAILS(DEADLINE_EXCEEDED, "no request", rb->server_take(new_server(), 0, &request));
  judge_silence();
}

RECIPE(rb, server_answer) {
  FAILS(INVALID_ARGUMENT, "server", rb->server_answer(NULL, 1, "", 0, NULL));
  FAILS(INVALID_ARGUMENT, "data", rb->server_answer(new_server(), 1, NULL, 1, NULL));
  FAILS(INVALID_ARGUMENT, "no request 1", rb->server_answer(new_server(), 1, "", 0, NULL));
  judge_silence();
}

RECIPE(rb, checkpoint_open_served) {
  rawbuf_checkpoint* opened;
  FAILS(INVALID_ARGUMENT, "server", rb->checkpoint_open_served(NULL, "a", 0, &opened));
  FAILS(INVALID_ARGUMENT, "path", rb->checkpoint_open_served(new_server(), NULL, 0, &opened));
  FAILS(INVALID_ARGUMENT, "0x8", rb->checkpoint_open_served(new_server(), "a", 8, &opened));
  FAILS(INVALID_ARGUMENT, "checkpoint", rb->checkpoint_open_served(new_server(), "a", 0, NULL));
  judge_silence();
}
