// The PJRT table itself: its version, what its refusals say, older structs, and fork.

#include <sys/wait.h>
#include <unistd.h>

#include "pjrt_fixture.h"

TEST(pjrt_table_has_the_size_and_version_of_the_header) {
  const PJRT_Api* api = GetPjrtApi();
  CHECK_EQ(api->struct_size, PJRT_Api_STRUCT_SIZE);
  CHECK_EQ(api->pjrt_api_version.major_version, PJRT_API_MAJOR);
  CHECK_EQ(api->pjrt_api_version.minor_version, PJRT_API_MINOR);
  // No release may go back behind the last one.
  CHECK(PJRT_API_MAJOR == 0 && PJRT_API_MINOR >= 114);
}

TEST(pjrt_compiling_says_what_to_do_instead) {
  CALL_FAILS(UNIMPLEMENTED, "jax.device_put", Client_Compile, .client = pjrt_client());
  CALL_FAILS(UNIMPLEMENTED, "jax.device_put", LoadedExecutable_Execute, );
  CALL_FAILS(UNIMPLEMENTED, "jax.device_put", Executable_Destroy, .executable = (void*)"theirs");
}

TEST(pjrt_null_and_mistaken_handles_are_refused) {
  CALL_FAILS(INVALID_ARGUMENT, "`buffer` is null", Buffer_IsDeleted, );
  CALL_FAILS(INVALID_ARGUMENT, "not a PJRT_Buffer", Buffer_IsDeleted,
             .buffer = (void*)pjrt_client());
  CALL_FAILS(INVALID_ARGUMENT, "not a PJRT_Event", Event_Destroy, .event = (void*)pjrt_device(0));
}

TEST(pjrt_older_struct_is_served_within_its_size) {
  UPLOAD_BYTES(BYTES(1, 2, 3));
  const size_t older = offsetof(PJRT_Device_MemoryStats_Args, peak_pool_bytes_is_set) + 1;
  PJRT_Device_MemoryStats_Args* stats = (void*)host_filled(sizeof *stats, UNTOUCHED);
  stats->struct_size = older;
  stats->device = pjrt_device(0);
  NO_ERROR(GetPjrtApi()->PJRT_Device_MemoryStats(stats));
  CHECK_EQ(stats->struct_size, older);
  CHECK_EQ(stats->bytes_in_use, 3);
  CHECK_FILLED(&stats->bytes_reserved_is_set, true, 1);
  CHECK_EQ(stats->bytes_reserved, 0);
  CHECK_FILLED((char*)stats + older, UNTOUCHED, sizeof *stats - older);
}

TEST(pjrt_struct_that_an_older_header_miscounted_is_filled_whole) {
  PJRT_Plugin_Attributes_Args plugin = {.struct_size = 24, .num_attributes = 99};
  NO_ERROR(GetPjrtApi()->PJRT_Plugin_Attributes(&plugin));
  CHECK(plugin.struct_size == 24 && plugin.attributes && plugin.num_attributes == 0);
  PJRT_Device_AddressableMemories_Args device = {.struct_size = 32, .device = pjrt_device(0)};
  NO_ERROR(GetPjrtApi()->PJRT_Device_AddressableMemories(&device));
  CHECK_EQ(device.num_memories, 3);
}

TEST(pjrt_field_past_an_older_struct_is_not_read) {
  PJRT_Client_CreateErrorBuffer_Args args =
      ARGS(Client_CreateErrorBuffer, .client = pjrt_client(), .memory = pjrt_device_memory(),
           .error_code = PJRT_Error_Code_ABORTED, SHAPE_IS(U8, 1), .num_payload = 99);
  args.struct_size = offsetof(PJRT_Client_CreateErrorBuffer_Args, payload);
  NO_ERROR(GetPjrtApi()->PJRT_Client_CreateErrorBuffer(&args));
  AWAIT_ERROR(ABORTED, "", pjrt_ready_event(KEEP_PJRT(args.buffer)));
  args.struct_size--;
  IS_ERROR(INVALID_ARGUMENT, "PJRT_Client_CreateErrorBuffer_Args is 95",
           GetPjrtApi()->PJRT_Client_CreateErrorBuffer(&args));
}

// JAX aborts the process if any of these fails.
static void call_what_must_not_fail(PJRT_Buffer* buffer, PJRT_RawBuffer* raw) {
  CHECK_EQ(CALL(Buffer_Device, .buffer = buffer).device, pjrt_device(0));
  CHECK_EQ(CALL(Buffer_Memory, .buffer = buffer).memory, pjrt_device_memory());
  CHECK_EQ(CALL(Buffer_ElementType, .buffer = buffer).type, TYPE(U8));
  CHECK_EQ(CALL(Buffer_Dimensions, .buffer = buffer).dims[0], 3);
  CALL(Buffer_IsOnCpu, .buffer = buffer);
  CALL(Buffer_IsDeleted, .buffer = buffer);
  CALL(Event_Destroy, .event = pjrt_ready_event(buffer));
  destroy_layout(CALL_LAYOUTS(PJRT_Buffer_MemoryLayout, .buffer = buffer).layout);
  CALL_RAW(GetOnDeviceSizeInBytes, .buffer = raw);
  CALL_RAW(GetMemorySpace, .buffer = raw);
  CALL_RAW(GetHostPointer, .buffer = raw);
  CALL(Client_UpdateGlobalProcessInfo, .client = pjrt_client());
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
  CALL(Buffer_Delete, .buffer = buffer);
  drop(raw);
  drop(buffer);
}

TEST(pjrt_getters_answer_for_a_deleted_buffer) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3));
  PJRT_RawBuffer* raw = pjrt_alias(buffer);
  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  CALL(Buffer_Delete, .buffer = buffer);
  call_what_must_not_fail(buffer, raw);
}

TEST(pjrt_getters_answer_in_a_forked_child) {
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2, 3));
  PJRT_RawBuffer* raw = pjrt_alias(buffer);
  PJRT_Event* pending = CALL(Event_Create, ).event;
  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  pid_t child = fork();
  if (child == 0) {
    uint8_t bytes[3];
    CALL_FAILS(FAILED_PRECONDITION, "fork", Buffer_ToHostBuffer, .src = buffer, .dst = bytes,
               .dst_size = 3);
    CALL_FAILS(FAILED_PRECONDITION, "fork", Event_Set, .event = pending);
    AWAIT_ERROR(FAILED_PRECONDITION, "fork", pending);
    call_what_must_not_fail(buffer, raw);
    drop(pjrt_client());
    // A child leaks what it inherited, on purpose. Leaving by exec keeps that from a leak checker.
    execlp("true", "true", (char*)NULL);
    FAIL("cannot run `true`");
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  CHECK_DOWNLOADS(buffer, BYTES(1, 2, 3));
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
  CALL(Event_Destroy, .event = pending);
}
