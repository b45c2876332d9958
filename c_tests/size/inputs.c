#include "inputs.h"

#include <stdio.h>

enum { MAX_LEAVES = 1 << 16 };

// ---- Building inputs, and ending calls ----

static void* zeroed(size_t count, size_t size) { return KEEP(calloc(count, size)); }

// `first`, then `item` so many times with its number for a "%zu", then `last`.
static char* repeat(const char* first, const char* item, size_t count, const char* last) {
  size_t room = strlen(item) + (strchr(item, '%') ? 40 : 0);
  char* text = zeroed(strlen(first) + count * room + strlen(last) + 1, 1);
  char* end = stpcpy(text, first);
  for (size_t i = 0; i < count; i++) {
    end = strchr(item, '%') ? end + sprintf(end, item, i, i) : stpcpy(end, item);
  }
  strcpy(end, last);
  return text;
}

static char* tuple_text(const char* member_and_comma, size_t count) {
  return repeat("(", member_and_comma, count - 1, "u8[])");
}

// Calls a function whose last parameter gets a handle, destroys that, and gives the error.
#define MAKE(type, function, ...)                                \
  ({                                                             \
    rawbuf_##type* made = NULL;                                  \
    rawbuf_error* failure = rb->function(__VA_ARGS__, &made);    \
    rb->type##_destroy(made);                                    \
    failure;                                                     \
  })

// Likewise so many times or until it fails, with all the handles in `list` before any is destroyed.
#define MAKE_ALL(type, list, count, function, ...)                                      \
  ({                                                                                    \
    rawbuf_error* failure = NULL;                                                       \
    size_t made = 0;                                                                    \
    while (made < count && !(failure = rb->function(__VA_ARGS__, &list[made]))) made++; \
    while (made > 0) rb->type##_destroy(list[--made]);                                  \
    failure;                                                                            \
  })

// Like MAKE, for a PJRT slot that puts the handle in this field.
#define MAKE_PJRT(slot, field, ...)                                  \
  ({                                                                 \
    PJRT_##slot##_Args args = ARGS(slot, __VA_ARGS__);               \
    PJRT_Error* failure = GetPjrtApi()->PJRT_##slot(&args);          \
    if (!failure) PJRT_DESTRUCTOR(args.field)(args.field);           \
    (rawbuf_error*)failure;                                          \
  })

// Makes a call so many times or until it fails, and gives the error.
#define REPEAT(count, call)                                                \
  ({                                                                       \
    rawbuf_error* first_error = NULL;                                      \
    for (size_t i = 0; i < count && !first_error; i++) first_error = call; \
    first_error;                                                           \
  })

// Runs work to its end, and gives the error of the call or else of its event.
#define FINISH(function, ...)                                    \
  ({                                                             \
    rawbuf_event* started;                                       \
    rawbuf_error* failure = rb->function(__VA_ARGS__, &started); \
    failure ? failure : finish(started);                         \
  })

static rawbuf_error* finish(rawbuf_event* event) {
  rawbuf_error* error = rb->event_wait(event, PATIENCE_MS);
  rb->event_destroy(event);
  return error;
}

// An error of this code counts as success.
static rawbuf_error* expecting(int32_t code, rawbuf_error* error) {
  CHECK(error);
  if (rb->error_code(error) != code) return error;
  rb->error_destroy(error);
  return NULL;
}

#define INVALID(call) expecting(RAWBUF_INVALID_ARGUMENT, call)

// ---- Shapes and texts ----

// The text is kept with its shape, so each attempt prints a new one.
static rawbuf_error* print_a_copy(const rawbuf_shape* shape) {
  rawbuf_shape* copy = NULL;
  rawbuf_error* error = rb->shape_tuple(&shape, 1, &copy);
  bool printed = error || *rb->shape_text(copy);
  rb->shape_destroy(copy);
  return printed ? error : rb->error_create(RAWBUF_RESOURCE_EXHAUSTED, "no memory for the text");
}

static void measure_shape(const char* text) {
  const rawbuf_shape *shape = shape_of(text), *outer = NEW(shape, shape_tuple, &shape, 1);
  MEASURE(MAKE(shape, shape_parse, text));
  MEASURE(MAKE(shape, shape_member, outer, 0));
  MEASURE(MAKE(shape, shape_to_device, shape));
  MEASURE(INVALID(MAKE(shape, shape_member, shape, SIZE_MAX)));
  MEASURE(print_a_copy(shape));
}

static void wide_tuple(size_t count) { measure_shape(tuple_text("u8[],", count)); }

static void many_tiles(size_t count) { measure_shape(repeat("u8[1]{0:T", "(1)", count, "}")); }

static void long_tile(size_t count) { measure_shape(repeat("u8[1]{0:SC(0:", "1,", count, "1)}")); }

static void deep_members(size_t count) {
  const rawbuf_shape* member = shape_of(repeat(repeat("", "(", 63, "u8[]"), ")", 63, ""));
  const rawbuf_shape** members = zeroed(count, sizeof *members);
  for (size_t i = 0; i < count; i++) members[i] = member;
  MEASURE(MAKE(shape, shape_tuple, members, count));
}

static rawbuf_error* read_hlo(const char* text, const char* name) {
  rawbuf_shape *operands = NULL, *result = NULL;
  rawbuf_error* error = rb->hlo_signature(text, strlen(text), name, &operands, &result);
  rb->shape_destroy(operands);
  rb->shape_destroy(result);
  return error;
}

static void hlo_parameters(size_t count) {
  const char* text = repeat("ENTRY e {\n", "p%zu = u8[] parameter(%zu)\n", count, "}");
  MEASURE(read_hlo(text, NULL));
}

static void hlo_operands(size_t count) {
  const char* start = "ENTRY e {\np = u8[] parameter(0)\nt = u8[] add(";
  const char* text = repeat(start, "p,", count - 1, "p)\n}");
  MEASURE(read_hlo(text, "t"));
}

static void text_that_is_not_utf8(size_t count) {
  const char* text = repeat("", "\xff", count, "");
  const char* hlo = repeat("ENTRY e { p = u8[] parameter(0), name=\"", "\xff", count, "\" }");
  MEASURE(INVALID(MAKE(shape, shape_parse, text)));
  MEASURE(read_hlo(hlo, NULL));
}

static void long_name(size_t count) {
  const char* name = repeat("", "n", count, "");
  rawbuf_redzones* redzones = REDZONES_WITH(.width = 256);
  MEASURE(INVALID(MAKE(client, client_create, CONFIG({"backend", name}))));
  MEASURE(INVALID(read_hlo("ENTRY e { p = u8[] parameter(0) }", name)));
  MEASURE(MAKE(raw, redzones_allocate, redzones, name, 1));
}

static void long_message(size_t count) {
  const char* message = repeat("", "m", count, "");
  Gate gate = new_gate();
  OK(rb->promise_set(give(gate.promise), rb->error_create(RAWBUF_ABORTED, message)));
  MEASURE(expecting(RAWBUF_ABORTED, rb->error_create(RAWBUF_ABORTED, message)));
  MEASURE(expecting(RAWBUF_ABORTED, rb->event_wait(gate.event, 0)));
}

static void many_options(size_t count) {
  rawbuf_option* options = zeroed(count, sizeof *options);
  PJRT_NamedValue* values = zeroed(count, sizeof *values);
  for (size_t i = 0; i < count; i++) {
    options[i] = (rawbuf_option){"backend", "none"};
    values[i] = named_text("backend", "none");
  }
  MEASURE(INVALID(MAKE(client, client_create, STRUCT(client_config, options, count))));
  MEASURE(INVALID(
      MAKE_PJRT(Client_Create, client, .create_options = values, .num_options = count)));
}

static void long_payload(size_t count) {
  PJRT_NamedValue payload = named_text("key", repeat("", "p", count, ""));
  PJRT_Memory* memory = pjrt_device_memory();
  MEASURE(MAKE_PJRT(Client_CreateErrorBuffer, buffer, .client = pjrt_client(), .memory = memory,
                    .error_code = PJRT_Error_Code_ABORTED, .shape_element_type = TYPE(U8),
                    .payload = &payload, .num_payload = 1));
}

static void measure_job(size_t hosts, size_t devices_per_host) {
  char name[48];
  snprintf(name, sizeof name, "1x%zux%zu", hosts, devices_per_host);
  PJRT_NamedValue cpu = named_text("backend", "cpu");
  MEASURE(MAKE_PJRT(TopologyDescription_Create, topology, .topology_name = name,
                    .topology_name_size = strlen(name), .create_options = &cpu, .num_options = 1));
}

static void many_hosts(size_t count) { measure_job(count / 8, 8); }

static void large_host(size_t count) { measure_job(1, count); }

static void many_devices(size_t count) {
  char devices[32];
  snprintf(devices, sizeof devices, "%zu", count);
  MEASURE(MAKE(client, client_create, CONFIG({"backend", "cpu"}, {"device_count", devices})));
}

// ---- Buffers ----

static void measure_literal(const char* member_and_comma, size_t count) {
  const rawbuf_shape* shape = shape_of(tuple_text(member_and_comma, count));
  const rawbuf_memory_space* space = host_memory();
  uint8_t* bytes = zeroed(count, 4);
  rawbuf_host_array* arrays = zeroed(count, sizeof *arrays);
  for (size_t i = 0; i < count; i++) arrays[i] = (rawbuf_host_array){bytes + 4 * i, 4, 0, NULL};
  rawbuf_buffer* buffer = NEW(buffer, buffer_from_literal, space, shape, NULL, arrays, count);
  MEASURE(MAKE(buffer, buffer_allocate, space, shape));
  MEASURE(MAKE(shape, buffer_shape, buffer));
  MEASURE(MAKE(shape, buffer_logical_shape, buffer, PATIENCE_MS));
  MEASURE(MAKE(raw, buffer_alias_member, buffer, (size_t[]){1}, 1));
  MEASURE(MAKE(buffer, buffer_copy_to_space, buffer, space));
  MEASURE(FINISH(buffer_read_literal, buffer, NULL, arrays, count, NOW));
  MEASURE(FINISH(buffer_write_literal, buffer, NULL, arrays, count, NOW));
  Gate gate = new_gate();
  MEASURE(MAKE(event, buffer_read_literal, buffer, NULL, arrays, count, AFTER(gate.event)));
  open_gate(gate);
  rawbuf_event* ready = ready_event(buffer);
  MEASURE(MAKE(buffer, buffer_donate_after, buffer, ready));
}

static void wide_literal(size_t count) { measure_literal("u8[2,2]{0,1},", count); }

static void dynamic_literal(size_t count) { measure_literal("u8[<=4],", count); }

// Each tiled dimension cuts a region into three times as many blocks.
static void many_blocks(size_t count) {
  size_t rank = 0, size = 1;
  while (count /= 3) rank++, size *= 4;
  char* text = repeat("u8[6", ",6", rank - 1, "]{0");
  char order[64] = "", *end = order;
  for (size_t dim = 1; dim < rank; dim++) end += sprintf(end, ",%zu", dim);
  text = repeat(repeat(text, order, 1, ":T(2"), ",2", rank - 1, ")}");
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, host_memory(), shape_of(text));
  rawbuf_host_array box = {.data = zeroed(size, 1), .size = size};
  int64_t origin[] = {1, 1, 1, 1, 1, 1, 1, 1}, extent[] = {4, 4, 4, 4, 4, 4, 4, 4};
  MEASURE(FINISH(buffer_read_region, buffer, origin, extent, &box, NOW));
}

static void kernel_inputs(size_t count) {
  const rawbuf_shape *operands = shape_of(tuple_text("u8[],", count)), *result = shape_of("u8[]");
  const rawbuf_memory_space* space = host_memory();
  rawbuf_kernel_buffer_options bare = {sizeof bare, RAWBUF_INPUTS, RAWBUF_OFF, RAWBUF_OFF, 0, 0};
  rawbuf_kernel_buffers* buffers =
      NEW(kernel_buffers, kernel_buffers_create, space, operands, result, &bare);
  MEASURE(MAKE(kernel_buffers, kernel_buffers_create, space, operands, result, &bare));
  MEASURE(MAKE(report, kernel_buffers_check, buffers, NOW));
}

static void many_uploads(size_t count) {
  PJRT_ShapeSpec* shapes = zeroed(count, sizeof *shapes);
  for (size_t i = 0; i < count; i++) shapes[i].element_type = TYPE(U8);
  PJRT_Memory* memory = pjrt_memory(0, "unpinned_host");
  MEASURE(MAKE_PJRT(Client_CreateBuffersForAsyncHostToDevice, transfer_manager, .memory = memory,
                    .client = pjrt_client(), .shape_specs = shapes, .num_shape_specs = count));
}

static void plain_lists(size_t count) {
  const rawbuf_buffer *buffer = BUFFER_OF("u8[4]", "abc"), **buffers = zeroed(count, sizeof buffer);
  int64_t* sizes = zeroed(count, sizeof *sizes);
  for (size_t i = 0; i < count; i++) buffers[i] = buffer, sizes[i] = 4;
  MEASURE(rb->buffers_check_sizes(buffers, count, sizes, count));
  MEASURE(rb->client_set_incarnations(the_client(), (uint64_t*)sizes, count));
}

static void small_buffers(size_t count) {
  const rawbuf_memory_space* space = host_memory();
  rawbuf_raw** raws = zeroed(count, sizeof *raws);
  MEASURE(MAKE_ALL(raw, raws, count, raw_allocate, space, 1));
  MEASURE(MAKE_ALL(raw, raws, count / 256, raw_allocate, space, 60 * KIB));
}

static void guarded_buffers(size_t count) {
  const rawbuf_memory_space* space =
      space_of(new_client("redzone_bytes", "256"), 0, "unpinned_host");
  rawbuf_raw** raws = zeroed(count, sizeof *raws);
  MEASURE(MAKE_ALL(raw, raws, count, raw_allocate, space, 1));
}

// ---- Batches and events ----

// Its entries are apart, so that none merges with the next.
static int64_t* even_offsets(size_t count) {
  int64_t* offsets = zeroed(count, sizeof *offsets);
  for (size_t i = 0; i < count; i++) offsets[i] = 2 * i;
  return offsets;
}

static void long_batch(size_t count) {
  int64_t* offsets = even_offsets(count);
  rawbuf_raw* src = NEW(raw, raw_allocate, host_memory(), 2 * count);
  rawbuf_raw* dst = NEW(raw, raw_allocate, host_memory(), 2 * count);
  MEASURE(FINISH(copy_ranges, src, offsets, dst, offsets, NULL, 1, count, NOW));

  Delayed late = new_delayed(host_memory(), 2 * count);
  rb->delayed_fail(late.delayed, rb->error_create(RAWBUF_ABORTED, "no memory came"));
  MEASURE(expecting(RAWBUF_ABORTED,
                    FINISH(copy_ranges, src, offsets, late.raw, offsets, NULL, 1, count, NOW)));
}

// Each entry copies a byte onto itself, which a device sorts like any other and need not run.
static void long_batch_on_a_device(size_t count) {
  int64_t* offsets = even_offsets(count);
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), 2 * count);
  MEASURE(FINISH(copy_ranges, raw, offsets, raw, offsets, NULL, 1, count, NOW));
}

static void batch_of_many_buffers(size_t count) {
  const rawbuf_memory_space* space = host_memory();
  rawbuf_copy* copies = zeroed(count, sizeof *copies);
  for (size_t i = 0; i < count; i++) {
    copies[i] = (rawbuf_copy){.src_host = "x", .dst = NEW(raw, raw_allocate, space, 1), .size = 1};
  }
  MEASURE(FINISH(copy_batch, copies, count, NOW));
}

// Each attempt waits behind a gate of its own, named `gate`, which then opens.
#define BEHIND_A_GATE(call)                                       \
  ({                                                              \
    rawbuf_promise* promise;                                      \
    rawbuf_event* gate;                                           \
    rawbuf_error* error = rb->promise_create(&promise, &gate);    \
    if (!error) {                                                 \
      error = call;                                               \
      OK(rb->promise_set(promise, NULL));                         \
      rb->event_destroy(gate);                                    \
    }                                                             \
    error;                                                        \
  })

static rawbuf_error* join_all(rawbuf_event* gate, rawbuf_event** list, size_t count) {
  for (size_t i = 0; i < count; i++) list[i] = gate;
  return MAKE(event, event_join, list, count);
}

static void long_join(size_t count) {
  rawbuf_event** list = zeroed(count, sizeof *list);
  MEASURE(BEHIND_A_GATE(join_all(gate, list, count)));
}

static rawbuf_error* read_with_vtable(PJRT_RawBuffer* raw, PJRT_DeviceEvent* list, size_t count) {
  PJRT_DeviceEvent event;
  NO_ERROR(raw->vtable->make_allocation_ready_event(raw, &event));
  for (size_t i = 0; i < count; i++) list[i] = event;
  PJRT_DeviceEventVector after = {.data = list, .size = count};
  return (rawbuf_error*)READ(raw, NULL, 0, 0, &after, &event);
}

// Events that have succeeded count no references.
static void many_dependencies(size_t count) {
  PJRT_RawBuffer* raw = pjrt_alias(UPLOAD_BYTES("abc"));
  PJRT_DeviceEvent* list = zeroed(count, sizeof *list);
  MEASURE(read_with_vtable(raw, list, count));
}

#define QUEUE(...) BEHIND_A_GATE(REPEAT(count, MAKE(event, __VA_ARGS__, AFTER(gate))))

static void much_queued_work(size_t count) {
  static char found;
  rawbuf_raw* raw = raw_in(host_memory(), "x", 1);
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape_of("u8[]"), NOW);
  MEASURE(QUEUE(raw_write, raw, 0, "x", 1));
  MEASURE(QUEUE(raw_fill, raw, 0, 1, "x", 1));
  MEASURE(QUEUE(buffer_read_raw, buffer, 0, &found, 1));
}

static atomic_int callbacks_added, callbacks_run;

static rawbuf_error* add_callback(rawbuf_event* gate) {
  rawbuf_error* error = rb->event_on_done(gate, count_success, &callbacks_run);
  callbacks_added += !error;
  return error;
}

static rawbuf_error* run_callbacks(size_t count) {
  rawbuf_error* error = BEHIND_A_GATE(REPEAT(count, add_callback(gate)));
  EVENTUALLY(callbacks_run == callbacks_added);
  return error;
}

static void many_callbacks(size_t count) { MEASURE(run_callbacks(count)); }

static rawbuf_error* create_promises(Gate* gates, size_t count) {
  rawbuf_error* error = NULL;
  Gate* next = gates;
  while (next < gates + count && !(error = rb->promise_create(&next->promise, &next->event))) {
    next++;
  }
  for (Gate* gate = gates; gate < next; gate++) {
    rb->event_destroy(gate->event);
    OK(rb->promise_set(gate->promise, NULL));
  }
  return error;
}

static void many_promises(size_t count) {
  Gate* gates = zeroed(count, sizeof *gates);
  MEASURE(create_promises(gates, count));
}

static void many_holds(size_t count) {
  const rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_hold** holds = zeroed(count, sizeof *holds);
  MEASURE(MAKE_ALL(hold, holds, count, buffer_hold, buffer, RAWBUF_HOLD_USAGE));
}

#define INPUT(run, count) {#run, run, count}

const Input inputs[] = {
    INPUT(wide_tuple, MAX_LEAVES),
    INPUT(many_tiles, 1 << 18),
    INPUT(long_tile, 500 * 1000),
    INPUT(deep_members, 1 << 10),
    INPUT(hlo_parameters, 1 << 15),
    INPUT(hlo_operands, 1 << 15),
    INPUT(text_that_is_not_utf8, 2 * MIB),
    INPUT(long_name, 8 * MIB),
    INPUT(long_message, 8 * MIB),
    INPUT(many_options, 1 << 17),
    INPUT(long_payload, 8 * MIB),
    INPUT(many_hosts, 1 << 14),
    INPUT(large_host, 1 << 14),
    INPUT(many_devices, 1 << 11),
    INPUT(wide_literal, 1 << 14),
    INPUT(dynamic_literal, 1 << 14),
    INPUT(many_blocks, 6561),
    INPUT(kernel_inputs, 1 << 14),
    INPUT(many_uploads, 1 << 14),
    INPUT(plain_lists, 1 << 19),
    INPUT(small_buffers, 1 << 16),
    INPUT(guarded_buffers, 1 << 13),
    INPUT(long_batch, 1 << 18),
    INPUT(long_batch_on_a_device, 1 << 18),
    INPUT(batch_of_many_buffers, 1 << 17),
    INPUT(long_join, 1 << 18),
    INPUT(many_dependencies, 1 << 19),
    INPUT(much_queued_work, 1 << 15),
    INPUT(many_callbacks, 1 << 17),
    INPUT(many_promises, 1 << 16),
    INPUT(many_holds, 1 << 16),
};

const size_t input_count = COUNT(inputs);
