// The RawBuffer extension, and the vtable of a raw buffer.

#include "pjrt_foreign.h"

#define RAW_FAILS(code, part, slot, ...) \
  CALL_IN_FAILS(code, part, EXTENSION(RawBuffer), RawBuffer_##slot, __VA_ARGS__)

TEST(pjrt_raw_alias_shares_the_buffers_memory) {
  int32_t data[256], back[256];
  for (int i = 0; i < 256; i++) data[i] = 47 + i;
  PJRT_Buffer* buffer = UPLOAD(S32, host_filled(1024, 0), DIMS_ARE(256));
  PJRT_RawBuffer* raw = pjrt_alias(buffer);
  CHECK_EQ(CALL_RAW(GetMemorySpace, .buffer = raw).memory_space, pjrt_device_memory());
  CHECK_EQ(CALL_RAW(GetOnDeviceSizeInBytes, .buffer = raw).on_device_size_in_bytes, 1024);
  AWAIT(CALL_RAW(CopyRawHostToDevice, .buffer = raw, .src = data, .transfer_size = 1024).event);
  CHECK_DOWNLOADS(buffer, data);
  CALL(Buffer_Delete, .buffer = buffer);
  RAW_FAILS(INVALID_ARGUMENT, "deleted", CreateRawAliasOfBuffer, .buffer = buffer);
  AWAIT(CALL_RAW(CopyRawDeviceToHost, .buffer = raw, .dst = back, .transfer_size = 1024).event);
  CHECK_BYTES(back, data, sizeof data);
}

TEST(pjrt_raw_copies_refuse_bad_ranges) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3, 4));
  PJRT_RawBuffer* raw = pjrt_alias(buffer);
  uint8_t* host = host_filled(8, UNTOUCHED);
  const int64_t bad[][2] = {{1, 4}, {5, 0}, {-1, 1}, {0, -1}, {INT64_MAX, INT64_MAX}};
  for (size_t i = 0; i < COUNT(bad); i++) {
    int64_t offset = bad[i][0], size = bad[i][1];
    const char* cause = size < 0 ? "size -1" : "invalid offset";
    PJRT_DeviceEvent event;
    PJRT_RawBuffer* slice;
    RAW_FAILS(INVALID_ARGUMENT, cause, CopyRawHostToDevice, .buffer = raw, .src = host,
              .offset = offset, .transfer_size = size);
    RAW_FAILS(INVALID_ARGUMENT, cause, CopyRawDeviceToHost, .buffer = raw, .dst = host,
              .offset = offset, .transfer_size = size);
    IS_ERROR(INVALID_ARGUMENT, cause, WRITE(raw, host, offset, size, NULL, &event));
    IS_ERROR(INVALID_ARGUMENT, cause, READ(raw, host, offset, size, NULL, &event));
    IS_ERROR(INVALID_ARGUMENT, cause, raw->vtable->slice(raw, offset, size, &slice));
  }
  IS_ERROR(INVALID_ARGUMENT, "`event` is null", WRITE(raw, host, 0, 1, NULL, NULL));
  AWAIT(CALL_RAW(CopyRawHostToDevice, .buffer = raw, .offset = 4).event);
  CHECK_FILLED(host, UNTOUCHED, 8);
  CHECK_DOWNLOADS(buffer, BYTES(1, 2, 3, 4));
}

TEST(pjrt_raw_vtable_describes_and_slices) {
  PJRT_Memory* pinned = pjrt_memory(0, "pinned_host");
  PJRT_Buffer* buffer = UPLOAD(U8, BYTES(1, 2, 3, 4), DIMS_ARE(4), .memory = pinned);
  PJRT_RawBuffer *raw = pjrt_alias(buffer), *slice;
  const PJRT_RawBuffer_FunctionTable* vtable = raw->vtable;
  CHECK_EQ(vtable->struct_size, PJRT_RawBuffer_FunctionTable_STRUCT_SIZE);
  NO_ERROR(vtable->slice(raw, 1, 2, &slice));
  CHECK_EQ(vtable->get_on_device_size_in_bytes(slice), 2);
  CHECK_EQ(vtable->get_memory_space(slice), pinned);
  CHECK(vtable->is_mutable(slice));
  CHECK_EQ(vtable->opaque_device_memory_data_pointer(slice),
           CALL(Buffer_UnsafePointer, .buffer = buffer).buffer_pointer + 1);
  CHECK_EQ(vtable->get_host_pointer(slice), CALL_RAW(GetHostPointer, .buffer = slice).host_pointer);
  drop(raw);
  drop(buffer);
  vtable->inc_ref(slice);
  CALL_RAW(Destroy, .buffer = slice);
  CHECK_BYTES(vtable->get_host_pointer(slice), BYTES(2, 3), 2);
  vtable->dec_ref(slice);
}

TEST(pjrt_raw_host_pointer_is_null_unless_the_host_may_follow_it) {
  PJRT_RawBuffer* raw = pjrt_alias(UPLOAD_BYTES(BYTES(1)));
  CHECK_EQ(raw->vtable->get_host_pointer(raw) != NULL,
           rb->memory_space_is_host_visible(device_memory()));
}

TEST(pjrt_raw_allocation_event_follows_delayed_memory) {
  Delayed late = new_delayed(device_memory(), 4);
  PJRT_RawBuffer* raw = raw_as_pjrt(late.raw);
  PJRT_DeviceEvent owned, lent;
  NO_ERROR(raw->vtable->make_allocation_ready_event(raw, &owned));
  NO_ERROR(raw->vtable->get_raw_buffer_async_value(raw, &lent));
  CHECK_EQ(lent.vtable->get_state(lent.device_event), PJRT_DeviceEvent_State_Unavailable);
  uint64_t sequence;
  CHECK_EQ(owned.vtable->get_definition_stream(owned.device_event, &sequence), 0);
  OK(rb->delayed_allocate(late.delayed, NULL));
  AWAIT_DEVICE(owned);
  CHECK_EQ(lent.vtable->get_state(lent.device_event), PJRT_DeviceEvent_State_Ready);
}

TEST(pjrt_raw_copies_are_ordered_by_foreign_and_own_events) {
  static ForeignEvent gate;
  PJRT_RawBuffer* raw = pjrt_alias(UPLOAD(U8, host_filled(LARGE, 0), DIMS_ARE(LARGE)));
  uint8_t *a = host_filled(LARGE, 'A'), *b = host_filled(LARGE, 'B'), *host = host_filled(LARGE, 0);
  PJRT_DeviceEvent event;
  PJRT_DeviceEventVector after = vector_of(share_event(&gate));
  NO_ERROR(WRITE(raw, a, 0, LARGE, &after, &event));
  after = vector_of(event);
  NO_ERROR(WRITE(raw, b, 0, LARGE, &after, &event));
  after = vector_of(event);
  NO_ERROR(READ(raw, host, 0, LARGE, &after, &event));
  sleep_ms(MOMENT_MS);
  CHECK_EQ(event.vtable->get_state(event.device_event), PJRT_DeviceEvent_State_Unavailable);
  settle_event(&gate, PJRT_DeviceEvent_State_Ready);
  AWAIT_DEVICE(event);
  CHECK_FILLED(host, 'B', LARGE);
  CHECK_EQ(gate.references, 0);
}

TEST(pjrt_raw_copy_takes_a_foreign_error_and_moves_nothing) {
  static ForeignEvent failed = {.state = PJRT_DeviceEvent_State_Error};
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1));
  PJRT_RawBuffer* raw = pjrt_alias(buffer);
  PJRT_DeviceEvent event;
  PJRT_DeviceEventVector after = vector_of(share_event(&failed));
  NO_ERROR(WRITE(raw, "x", 0, 1, &after, &event));
  event.vtable->inc_ref(event.device_event);
  AWAIT_DEVICE_ERROR(UNAVAILABLE, "the link is down", event);
  AWAIT_DEVICE_ERROR(UNAVAILABLE, "the link is down", event);
  CHECK_DOWNLOADS(buffer, BYTES(1));

  after = vector_of(share_event(&failed));
  IS_ERROR(INVALID_ARGUMENT, "invalid offset", WRITE(raw, "x", 9, 1, &after, &event));
  CHECK_EQ(failed.references, 0);
}

// Stands for another plugin's buffer.
static void* foreign_buffer[2];

static rawbuf_error* factory(const rawbuf_source* source, void* known, rawbuf_raw** raw) {
  CHECK_EQ(source->kind, RAWBUF_SOURCE_PJRT_BUFFER);
  if (source->object == foreign_buffer) return rb->raw_slice(known, 1, 2, raw);
  return rb->error_create(RAWBUF_INVALID_ARGUMENT, "MockFactory");
}

TEST(pjrt_raw_alias_asks_the_factories_for_what_is_not_ours) {
  RAW_FAILS(INVALID_ARGUMENT, "null buffer.", CreateRawAliasOfBuffer, );
  RAW_FAILS(UNIMPLEMENTED, "no factory", CreateRawAliasOfBuffer, .buffer = (void*)foreign_buffer);
  uint64_t id = GET(uint64_t, factory_register, factory, RAW_OF(BYTES(1, 2, 3)));
  RAW_FAILS(INVALID_ARGUMENT, "MockFactory", CreateRawAliasOfBuffer, );
  CHECK_HOLDS(NEW(raw, raw_from_pjrt, pjrt_alias((void*)foreign_buffer)), BYTES(2, 3));
  CHECK_HOLDS(NEW(raw, raw_from_pjrt, pjrt_alias(UPLOAD_BYTES(BYTES(7)))), BYTES(7));
  OK(rb->factory_unregister(id));
}
