// Handles that pass between our table and PJRT's.

#include <dlfcn.h>

#include "pjrt_foreign.h"

TEST(pjrt_client_converts_both_ways_and_lives_until_its_last_handle) {
  PJRT_Device* device = pjrt_device(1);
  rawbuf_client* ours = NEW(client, client_from_pjrt, pjrt_client());
  drop(pjrt_client());
  CHECK_EQ(CALL(Client_LookupDevice, .client = client_as_pjrt(ours), .id = 1).device, device);
  PJRT_Buffer* buffer =
      as_pjrt(NEW(buffer, buffer_allocate, space_of(ours, 1, "device"), shape_of("u8[1]")));
  CHECK_EQ(CALL(Buffer_Device, .buffer = buffer).device, device);
}

TEST(pjrt_buffer_converts_both_ways_and_is_one_buffer) {
  PJRT_Buffer* theirs = UPLOAD_BYTES(BYTES(1, 2, 3));
  rawbuf_buffer* ours = NEW(buffer, buffer_from_pjrt, theirs);
  drop(theirs);
  CHECK_READS(ours, BYTES(1, 2, 3));
  PJRT_Buffer* again = as_pjrt(ours);
  CHECK_DOWNLOADS(again, BYTES(1, 2, 3));
  CALL(Buffer_Delete, .buffer = again);
  CHECK(rb->buffer_is_deleted(ours));
}

TEST(pjrt_has_no_tuple_buffers) {
  rawbuf_buffer* tuple = NEW(buffer, buffer_allocate, device_memory(), shape_of("(u8[1], u8[2])"));
  REFUSED(INVALID_ARGUMENT, "an array or a token", buffer_to_pjrt, tuple);
}

TEST(pjrt_buffer_is_a_source_of_raw_aliases) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3));
  rawbuf_source* source =
      STRUCT(source, RAWBUF_SOURCE_PJRT_BUFFER, .object = buffer, .context = GetPjrtApi());
  RUN(raw_write, NEW(raw, raw_alias, source), 1, BYTES(9), 1);
  CHECK_DOWNLOADS(buffer, BYTES(1, 9, 3));
}

TEST(pjrt_event_converts_to_ours) {
  PJRT_Event* theirs = CALL(Event_Create, ).event;
  rawbuf_event* ours = NEW(event, event_from_pjrt, theirs);
  STAYS_PENDING(ours);
  CALL(Event_Set, .event = theirs, .error_code = PJRT_Error_Code_ABORTED, MESSAGE_IS("stop"));
  CALL(Event_Destroy, .event = theirs);
  ENDS_WITH(ABORTED, "stop", ours);
}

TEST(pjrt_device_event_of_any_runtime_converts_to_ours) {
  static ForeignEvent foreign;
  PJRT_DeviceEvent theirs = share_event(&foreign);
  PJRT_DeviceEvent_FunctionTable broken = *theirs.vtable;
  broken.and_then = NULL;
  REFUSED(INVALID_ARGUMENT, "`and_then` is null", event_from_device_event, &broken, &foreign);
  broken.struct_size = 16;
  REFUSED(INVALID_ARGUMENT, "is 16", event_from_device_event, &broken, &foreign);
  SUCCEEDS(NEW(event, event_from_device_event, NULL, NULL));

  rawbuf_event* ours = NEW(event, event_from_device_event, theirs.vtable, theirs.device_event);
  STAYS_PENDING(ours);
  settle_event(&foreign, PJRT_DeviceEvent_State_Error);
  ENDS_WITH(UNAVAILABLE, "the link is down", ours);
  CHECK_EQ(foreign.references, 1);
}

TEST(pjrt_handles_of_another_copy_of_the_library_are_refused) {
  __typeof__(rawbuf_get_api)* get_api = dlsym(open_second_copy(), "rawbuf_get_api");
  const rawbuf_api* other = get_api(RAWBUF_API_VERSION);
  CHECK_NE(other, rb);
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1));
  PJRT_Event* event = pjrt_ready_event(buffer);
  void* out = NULL;
#define IS_FOREIGN(call) \
  IS_ERROR(INVALID_ARGUMENT, "of this copy of rawbuf", (PJRT_Error*)other->call)
  IS_FOREIGN(client_from_pjrt(pjrt_client(), (void*)&out));
  IS_FOREIGN(buffer_from_pjrt(buffer, (void*)&out));
  IS_FOREIGN(raw_from_pjrt(pjrt_alias(buffer), (void*)&out));
  IS_FOREIGN(event_from_pjrt(event, (void*)&out));
  CHECK_EQ(out, NULL);
  AWAIT(event);
}
