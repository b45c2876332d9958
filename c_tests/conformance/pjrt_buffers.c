// The life of a PJRT buffer: deletion, references, views, errors, aliases and donation.

#include <stdio.h>

#include "pjrt_fixture.h"
#include "sources.h"

#define IN_DEVICE_MEMORY .client = pjrt_client(), .memory = pjrt_device_memory()

static bool is_deleted(PJRT_Buffer* buffer) {
  return CALL(Buffer_IsDeleted, .buffer = buffer).is_deleted;
}

static void* address_of(PJRT_Buffer* buffer) {
  return CALL(Buffer_OpaqueDeviceMemoryDataPointer, .buffer = buffer).device_memory_ptr;
}

TEST(pjrt_uninitialized_buffer_has_its_shape) {
  PJRT_Buffer* buffer = MADE_BY(Client_CreateUninitializedBuffer, buffer, .client = pjrt_client(),
                                .device = pjrt_device(1), SHAPE_IS(BF16, 2, 5));
  AWAIT(pjrt_ready_event(buffer));
  CHECK_EQ(CALL(Buffer_Device, .buffer = buffer).device, pjrt_device(1));
  CHECK_EQ(CALL(Buffer_ElementType, .buffer = buffer).type, TYPE(BF16));
  CHECK_EQ(CALL(Buffer_OnDeviceSizeInBytes, .buffer = buffer).on_device_size_in_bytes, 20);
  CHECK_EQ(CALL(Buffer_UnpaddedDimensions, .buffer = buffer).unpadded_dims[1], 5);
  CHECK_EQ(CALL(Buffer_DynamicDimensionIndices, .buffer = buffer).num_dynamic_dims, 0);
}

TEST(pjrt_only_the_cpu_back_end_is_on_the_cpu) {
  FOR_EACH_KIND(kind) {
    PJRT_Buffer* buffer = UPLOAD(U8, BYTES(1), .memory = pjrt_memory(0, kind));
    CHECK_EQ(CALL(Buffer_IsOnCpu, .buffer = buffer).is_on_cpu, !on_cuda());
  }
}

TEST(pjrt_deleted_buffer_frees_its_memory_and_refuses_work) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3));
  PJRT_Event* earlier = pjrt_ready_event(buffer);
  CHECK(!is_deleted(buffer));
  CALL(Buffer_Delete, .buffer = buffer);
  CHECK(is_deleted(buffer));
  EVENTUALLY(pjrt_bytes_in_use() == 0);
  AWAIT(earlier);
  AWAIT_ERROR(INVALID_ARGUMENT, "deleted", pjrt_ready_event(buffer));
  CALL_FAILS(INVALID_ARGUMENT, "deleted", Buffer_UnsafePointer, .buffer = buffer);
  CALL_FAILS(INVALID_ARGUMENT, "deleted", Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  CALL_FAILS(INVALID_ARGUMENT, "deleted", Buffer_CopyToDevice, .buffer = buffer,
             .dst_device = pjrt_device(1));
}

TEST(pjrt_download_survives_the_buffers_destruction) {
  uint8_t *data = host_noise(LARGE, 1), *host = host_filled(LARGE, UNTOUCHED);
  PJRT_Buffer* buffer = UPLOAD(U8, data, DIMS_ARE(LARGE));
  PJRT_Event* read = DOWNLOAD(buffer, host, LARGE);
  drop(buffer);
  AWAIT(read);
  CHECK_BYTES(host, data, LARGE);
}

TEST(pjrt_external_reference_outlasts_delete_and_destroy) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3));
  bool is_on_cpu = CALL(Buffer_IsOnCpu, .buffer = buffer).is_on_cpu;
  CALL_FAILS(INVALID_ARGUMENT, "no external reference", Buffer_DecreaseExternalReferenceCount,
             .buffer = buffer);
  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  CALL_FAILS(INVALID_ARGUMENT, "external references", Buffer_DonateWithControlDependency,
             .buffer = buffer);
  void* address = address_of(buffer);
  CALL(Buffer_Delete, .buffer = buffer);
  CHECK_EQ(address_of(buffer), address);
  drop(buffer);
  CHECK_EQ(pjrt_bytes_in_use(), 3);
  if (is_on_cpu) CHECK_BYTES(address, BYTES(1, 2, 3), 3);
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
  EVENTUALLY(pjrt_bytes_in_use() == 0);
}

TEST(pjrt_view_shares_misaligned_memory_and_releases_it_once) {
  PJRT_Buffer* owner = UPLOAD(F32, FLOATS(0, 1, 2, 3), DIMS_ARE(4));
  char* address = (char*)address_of(owner) + 4;
  PJRT_Buffer* view =
      MADE_BY(Client_CreateViewOfDeviceBuffer, buffer, .client = pjrt_client(),
              .device = pjrt_device(0), .device_buffer_ptr = address, .element_type = TYPE(F32),
              DIMS_ARE(2), .on_delete_callback = release_object, .on_delete_callback_arg = address);
  CHECK_DOWNLOADS(view, FLOATS(1, 2));
  PJRT_RawBuffer* raw = pjrt_alias(view);
  drop(view);
  CHECK_EQ(releases, 0);
  const float nine = 9;
  AWAIT(CALL_RAW(CopyRawHostToDevice, .buffer = raw, .src = &nine, .transfer_size = 4).event);
  drop(raw);
  EVENTUALLY(releases == 1);
  CHECK_DOWNLOADS(owner, FLOATS(0, 9, 2, 3));
}

TEST(pjrt_view_of_host_memory_ignores_the_stream) {
  static uint8_t host[] = {4, 5};
  PJRT_Buffer* view = MADE_BY(Client_CreateViewOfDeviceBuffer, buffer, .client = pjrt_client(),
                              .memory = pjrt_memory(0, "unpinned_host"), .device_buffer_ptr = host,
                              .element_type = TYPE(U8), DIMS_ARE(2), .stream = 1);
  CHECK_DOWNLOADS(view, BYTES(4, 5));
}

TEST(pjrt_refused_view_leaves_the_memory_with_the_caller) {
  CALL_FAILS(INVALID_ARGUMENT, "null", Client_CreateViewOfDeviceBuffer, IN_DEVICE_MEMORY,
             .element_type = TYPE(U8), DIMS_ARE(2), .on_delete_callback = release_object);
  SETTLES_AT(releases, 0);
}

static void append_payload(const char* key, size_t key_size, const char* value, size_t value_size,
                           void* text) {
  sprintf(strchr(text, 0), "%.*s=%.*s;", (int)key_size, key, (int)value_size, value);
}

TEST(pjrt_error_buffer_passes_on_its_error_and_payloads) {
  PJRT_NamedValue payload[] = {named_text("origin", "disk"), named_text("raw", "\xff")};
  PJRT_Buffer* buffer = MADE_BY(Client_CreateErrorBuffer, buffer, IN_DEVICE_MEMORY, SHAPE_IS(U8, 4),
                                .error_code = PJRT_Error_Code_INTERNAL, MESSAGE_IS("foobar"),
                                .payload = payload, .num_payload = 2);
  CHECK_EQ(pjrt_bytes_in_use(), 0);
  uint8_t* host = host_filled(4, UNTOUCHED);
  AWAIT_ERROR(INTERNAL, "foobar", DOWNLOAD(buffer, host, 4));
  CHECK_FILLED(host, UNTOUCHED, 4);
  CALL_FAILS(INTERNAL, "foobar", Buffer_UnsafePointer, .buffer = buffer);

  PJRT_Error* error = await_and_destroy(pjrt_ready_event(copy_to_second_device(buffer)));
  char seen[64] = "";
  CALL(Error_ForEachPayload, .error = error, .visitor = append_payload, .user_arg = seen);
  CHECK_STR_EQ(seen, "origin=disk;raw=\xff;");
  IS_ERROR(INTERNAL, "foobar", error);
  CALL_FAILS(INVALID_ARGUMENT, "not an error", Client_CreateErrorBuffer, IN_DEVICE_MEMORY,
             SHAPE_IS(U8, 4));
}

static PJRT_Client_CreateAliasBuffer_Args alias_of_three_bytes(void) {
  __auto_type alias = CALL(Client_CreateAliasBuffer, IN_DEVICE_MEMORY, SHAPE_IS(U8, 3));
  KEEP_PJRT(alias.alias_buffer);
  return alias;
}

#define FULFILLING(alias) \
  .client = pjrt_client(), .fulfill_alias_buffer_cb = alias.fulfill_alias_buffer_cb

TEST(pjrt_alias_buffer_waits_for_the_buffer_it_stands_for) {
  PJRT_Client_CreateAliasBuffer_Args alias = alias_of_three_bytes();
  uint8_t host[3];
  PJRT_Event* read = DOWNLOAD(alias.alias_buffer, host, 3);
  IS_PENDING(read);
  CALL_FAILS(FAILED_PRECONDITION, "not exist yet", Buffer_UnsafePointer,
             .buffer = alias.alias_buffer);
  PJRT_Buffer* source = UPLOAD_BYTES(BYTES(7, 8, 9));
  CALL(Client_FulfillAliasBuffer, FULFILLING(alias), .buffer = source);
  AWAIT(read);
  CHECK_BYTES(host, BYTES(7, 8, 9), 3);
  CHECK_EQ(address_of(alias.alias_buffer), address_of(source));
}

TEST(pjrt_alias_buffer_fails_with_the_status_or_the_refusal) {
  PJRT_Client_CreateAliasBuffer_Args alias = alias_of_three_bytes();
  CALL(Client_FulfillAliasBuffer, FULFILLING(alias), .status_code = PJRT_Error_Code_UNAVAILABLE,
       MESSAGE_IS("peer left"));
  AWAIT_ERROR(UNAVAILABLE, "peer left", pjrt_ready_event(alias.alias_buffer));

  alias = alias_of_three_bytes();
  CALL_FAILS(INVALID_ARGUMENT, "u8[2]", Client_FulfillAliasBuffer, FULFILLING(alias),
             .buffer = UPLOAD_BYTES(BYTES(1, 2)));
  AWAIT_ERROR(INVALID_ARGUMENT, "u8[2]", pjrt_ready_event(alias.alias_buffer));

  alias = alias_of_three_bytes();
  CALL_FAILS(INVALID_ARGUMENT, "`buffer` is null", Client_FulfillAliasBuffer, FULFILLING(alias));
  AWAIT_ERROR(INVALID_ARGUMENT, "`buffer` is null", pjrt_ready_event(alias.alias_buffer));
}

TEST(pjrt_raw_read_takes_a_range_and_refuses_a_bad_one) {
  PJRT_Buffer* buffer = UPLOAD(F32, FLOATS(41, 42), DIMS_ARE(2));
  float host[2] = {0};
  AWAIT(CALL(Buffer_CopyRawToHost, .buffer = buffer, .dst = host, .transfer_size = 4).event);
  CALL_FAILS(INVALID_ARGUMENT, "invalid offset 1", Buffer_CopyRawToHost, .buffer = buffer,
             .dst = host, .offset = 1, .transfer_size = 8);
  CALL_FAILS(INVALID_ARGUMENT, "invalid offset -1", Buffer_CopyRawToHostFuture, .buffer = buffer,
             .offset = -1);
  CHECK_BYTES(host, FLOATS(41, 0), sizeof host);
}

#define NAME_DESTINATION(read, ...)                                     \
  read.future_ready_callback(&ARGS(Buffer_CopyRawToHostFuture_Callback, \
                                   .callback_data = read.callback_data, __VA_ARGS__))

TEST(pjrt_future_read_waits_for_its_destination) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3, 4));
  PJRT_Buffer_CopyRawToHostFuture_Args reads[3];
  for (size_t i = 0; i < COUNT(reads); i++) {
    reads[i] = CALL(Buffer_CopyRawToHostFuture, .buffer = buffer, .offset = 1, .transfer_size = 2);
  }
  drop(buffer);
  IS_PENDING(reads[0].event);
  uint8_t host[2];
  NAME_DESTINATION(reads[0], .dst = host);
  NAME_DESTINATION(reads[1], .error_code = PJRT_Error_Code_RESOURCE_EXHAUSTED,
                   MESSAGE_IS("no room"));
  NAME_DESTINATION(reads[2], .dst = NULL);
  AWAIT(reads[0].event);
  CHECK_BYTES(host, BYTES(2, 3), 2);
  AWAIT_ERROR(RESOURCE_EXHAUSTED, "no room", reads[1].event);
  AWAIT_ERROR(INVALID_ARGUMENT, "null", reads[2].event);
}

TEST(pjrt_destroyed_client_cancels_a_future_read) {
  PJRT_Buffer_CopyRawToHostFuture_Args read =
      CALL(Buffer_CopyRawToHostFuture, .buffer = UPLOAD_BYTES(BYTES(1)), .transfer_size = 1);
  drop(pjrt_client());
  AWAIT_ERROR(CANCELLED, "client was destroyed", read.event);
  uint8_t host = UNTOUCHED;
  NAME_DESTINATION(read, .dst = &host);
  CHECK_EQ(host, UNTOUCHED);
}

TEST(pjrt_bitcast_moves_the_memory_to_a_new_shape) {
  PJRT_Buffer* buffer = UPLOAD(U8, BYTES(0x21, 0x43), DIMS_ARE(2));
  void* address = address_of(buffer);
  CALL_FAILS(INVALID_ARGUMENT, "cannot bitcast", Buffer_Bitcast, .buffer = buffer,
             .element_type = TYPE(F32));
  CHECK(!is_deleted(buffer));
  PJRT_Buffer* cast = MADE_BY(Buffer_Bitcast, out_buffer, .buffer = buffer, DIMS_ARE(2, 2),
                              .element_type = TYPE(U4), .device_layout = ORDER(0, 1));
  CHECK(is_deleted(buffer));
  CHECK_EQ(address_of(cast), address);
  CHECK_DOWNLOADS(cast, BYTES(1, 3, 2, 4));
}

#define END_DEPENDENCY(donation, ...)                                                   \
  donation.dependency_ready_callback(&ARGS(Buffer_DonateWithControlDependency_Callback, \
                                           .callback_data = donation.callback_data, __VA_ARGS__))

TEST(pjrt_donated_buffer_waits_for_its_control_dependency) {
  PJRT_Buffer* buffer = UPLOAD(S32, INTS(1, 2, 3, 4, 5, 6), DIMS_ARE(2, 3));
  __auto_type donation = CALL(Buffer_DonateWithControlDependency, .buffer = buffer);
  CHECK(is_deleted(buffer));
  int32_t host[6];
  PJRT_Event* read = DOWNLOAD(donation.out_buffer, host, sizeof host);
  CALL(Buffer_Destroy, .buffer = donation.out_buffer);
  IS_PENDING(read);
  END_DEPENDENCY(donation, );
  AWAIT(read);
  CHECK_BYTES(host, INTS(1, 2, 3, 4, 5, 6), sizeof host);
}

TEST(pjrt_failed_control_dependency_fails_the_donated_buffer) {
  __auto_type donation = CALL(Buffer_DonateWithControlDependency, .buffer = UPLOAD_BYTES(BYTES(1)));
  END_DEPENDENCY(donation, .error_code = PJRT_Error_Code_ABORTED, MESSAGE_IS("step failed"));
  AWAIT_ERROR(ABORTED, "step failed", pjrt_ready_event(KEEP_PJRT(donation.out_buffer)));
}
