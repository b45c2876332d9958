// The vtable's schedule_copy_to, with another runtime's promises, events and destinations.

#include "pjrt_foreign.h"

static ForeignPromise definition, usage;
static ForeignEvent gate;
static ForeignRaw foreign;

static struct {
  atomic_int calls;
  PJRT_Error* error;
  rawbuf_delayed* delayed;  // allocated by the callback, if set
} allocation;

static void on_allocation(PJRT_Error* error, void* user_data) {
  CHECK_EQ(user_data, &allocation);
  CHECK_EQ(definition.settlements + usage.settlements, 0);
  if (allocation.delayed) OK(rb->delayed_allocate(allocation.delayed, NULL));
  allocation.error = error;
  allocation.calls++;
}

// The call takes over the references to the dependency and the promises, but not to the buffers.
static void schedule(PJRT_RawBuffer* src, PJRT_RawBuffer* dst, ForeignEvent* dependency) {
  PJRT_DeviceEventVector after;
  if (dependency) after = vector_of(share_event(dependency));
  src->vtable->schedule_copy_to(src, dependency ? &after : NULL, dst, start_promise(&definition),
                                start_promise(&usage), on_allocation, &allocation);
}

// Both promises are settled like this and released, after one call of the callback.
#define COPY_ENDS_WITH(code, part)                                   \
  do {                                                               \
    EVENTUALLY(definition.references == 0 && usage.references == 0); \
    CHECK(definition.settlements == 1 && usage.settlements == 1);    \
    CHECK_EQ(allocation.calls, 1);                                   \
    IS_ERROR(code, part, definition.error);                          \
    IS_ERROR(code, part, usage.error);                               \
  } while (0)

static PJRT_RawBuffer* three_bytes(void) { return pjrt_alias(UPLOAD_BYTES(BYTES(1, 2, 3))); }

TEST(pjrt_copy_to_fills_the_start_of_any_space) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    rawbuf_raw* dst = raw_in(some_space(i), BYTES(9, 9, 9, 9), 4);
    allocation.calls = 0;
    schedule(three_bytes(), raw_as_pjrt(dst), NULL);
    COPY_ENDS_WITH(OK, "");
    NO_ERROR(allocation.error);
    CHECK_HOLDS(dst, BYTES(1, 2, 3, 9));
  }
}

TEST(pjrt_copy_to_asks_for_the_destination_after_its_dependencies) {
  uint8_t* data = host_noise(LARGE, 1);
  rawbuf_raw* dst;
  OK(rb->raw_delayed(device_memory(), LARGE, &dst, &allocation.delayed));
  PJRT_RawBuffer* src = raw_as_pjrt(raw_with(data, LARGE));
  schedule(src, raw_as_pjrt(KEEP(dst)), &gate);
  drop(src);
  sleep_ms(MOMENT_MS);
  CHECK_EQ(allocation.calls, 0);
  settle_event(&gate, PJRT_DeviceEvent_State_Ready);
  COPY_ENDS_WITH(OK, "");
  CHECK_STR_EQ(definition.thread_name, "rawbuf-callback");
  CHECK_HOLDS_BYTES(dst, data, LARGE);
}

TEST(pjrt_copy_to_gives_a_failed_dependency_to_all_three) {
  rawbuf_raw* dst = raw_filled(3, UNTOUCHED);
  schedule(three_bytes(), raw_as_pjrt(dst), &gate);
  settle_event(&gate, PJRT_DeviceEvent_State_Error);
  COPY_ENDS_WITH(UNAVAILABLE, "the link is down");
  IS_ERROR(UNAVAILABLE, "the link is down", allocation.error);
  CHECK_HOLDS_ONLY(dst, UNTOUCHED);
  CHECK_EQ(gate.references, 0);
}

TEST(pjrt_copy_to_is_cancelled_with_its_client) {
  schedule(three_bytes(), raw_as_pjrt(raw_filled(3, UNTOUCHED)), &gate);
  drop(pjrt_client());
  COPY_ENDS_WITH(CANCELLED, "client was destroyed");
  IS_ERROR(CANCELLED, "client was destroyed", allocation.error);
  settle_event(&gate, PJRT_DeviceEvent_State_Ready);
}

TEST(pjrt_copy_to_refuses_a_smaller_destination) {
  rawbuf_raw* dst = raw_filled(2, UNTOUCHED);
  schedule(three_bytes(), raw_as_pjrt(dst), NULL);
  COPY_ENDS_WITH(INVALID_ARGUMENT, "buffer of 2 bytes");
  NO_ERROR(allocation.error);
  CHECK_HOLDS_ONLY(dst, UNTOUCHED);
}

TEST(pjrt_copy_to_refuses_a_null_destination) {
  schedule(three_bytes(), NULL, NULL);
  COPY_ENDS_WITH(INVALID_ARGUMENT, "`dst_buffer` is null");
  IS_ERROR(INVALID_ARGUMENT, "`dst_buffer` is null", allocation.error);
}

TEST(pjrt_copy_to_needs_no_listeners) {
  PJRT_RawBuffer* src = three_bytes();
  src->vtable->schedule_copy_to(src, NULL, start_raw(&foreign), NULL, NULL, NULL, NULL);
  settle_event(&foreign.written, PJRT_DeviceEvent_State_Ready);
  EVENTUALLY(foreign.references == 1);
  CHECK_BYTES(foreign.bytes, BYTES(1, 2, 3, 0), 4);
}

TEST(pjrt_copy_to_ends_with_a_foreign_destinations_write) {
  schedule(three_bytes(), start_raw(&foreign), NULL);
  EVENTUALLY(foreign.writes == 1);
  CHECK_BYTES(foreign.bytes, BYTES(1, 2, 3, 0), 4);
  sleep_ms(MOMENT_MS);
  CHECK(definition.settlements == 0 && foreign.references == 2);
  settle_event(&foreign.written, PJRT_DeviceEvent_State_Ready);
  COPY_ENDS_WITH(OK, "");
  EVENTUALLY(foreign.references == 1 && foreign.written.references == 0);
}

static void check_payload(const char* key, size_t key_size, const char* value, size_t value_size,
                          void* count) {
  CHECK_STR_EQ(terminated(key, key_size), "limit");
  CHECK_STR_EQ(terminated(value, value_size), "4");
  ++*(int*)count;
}

TEST(pjrt_copy_to_passes_on_a_foreign_destinations_error) {
  schedule(pjrt_alias(UPLOAD_BYTES(BYTES(1, 2, 3, 4, 5))), start_raw(&foreign), NULL);
  EVENTUALLY(definition.settlements == 1);
  int payloads = 0;
  CALL(Error_ForEachPayload, .error = definition.error, .visitor = check_payload,
       .user_arg = &payloads);
  CHECK_EQ(payloads, 1);
  COPY_ENDS_WITH(OUT_OF_RANGE, "too large");
  EVENTUALLY(foreign.references == 1);
}

static size_t two_bytes(const PJRT_RawBuffer* raw UNUSED) { return 2; }

TEST(pjrt_copy_to_refuses_a_smaller_foreign_destination) {
  start_raw(&foreign);
  foreign.vtable.get_on_device_size_in_bytes = two_bytes;
  schedule(three_bytes(), &foreign.base, NULL);
  COPY_ENDS_WITH(INVALID_ARGUMENT, "buffer of 2 bytes");
  CHECK_EQ(foreign.writes, 0);
}

// JAX 0.10's vtable has 88 bytes, and its copy functions take other arguments.
TEST(pjrt_copy_to_refuses_a_destination_with_an_older_vtable) {
  start_raw(&foreign);
  foreign.vtable.struct_size = 88;
  schedule(three_bytes(), &foreign.base, NULL);
  COPY_ENDS_WITH(INVALID_ARGUMENT, "is 88, but must be at least 128");
  IS_ERROR(INVALID_ARGUMENT, "is 88", allocation.error);
  CHECK(foreign.writes == 0 && foreign.references == 1);
}
