#include "pjrt_fixture.h"

const void* find_extension(PJRT_Extension_Type type) {
  const PJRT_Extension_Base* extension = GetPjrtApi()->extension_start;
  while (extension && extension->type != type) extension = extension->next;
  CHECK(extension);
  return extension;
}

// ---- Values ----

PJRT_NamedValue named_integer(const char* name, int64_t value) {
  return (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = name,
                           .name_size = strlen(name),
                           .type = PJRT_NamedValue_kInt64,
                           .int64_value = value,
                           .value_size = 1};
}

PJRT_NamedValue named_text(const char* name, const char* value) {
  PJRT_NamedValue named = named_integer(name, 0);
  named.type = PJRT_NamedValue_kString;
  named.string_value = value;
  named.value_size = strlen(value);
  return named;
}

const char* terminated(const char* text, size_t size) {
  uint8_t* copy = host_filled(size + 1, 0);
  return size ? memcpy(copy, text, size) : copy;
}

// ---- Checks ----

static void check_result(TestPlace place, const char* name, PJRT_Error_Code found,
                         const char* message, PJRT_Error_Code code, const char* part) {
  if (found != code || !strstr(message, part)) {
    test_fail(place, "%s gave code %d and \"%s\", expected code %d and \"%s\"", name, found,
              message, code, part);
  }
}

void check_pjrt_error(TestPlace place, const char* name, PJRT_Error* error, PJRT_Error_Code code,
                      const char* part) {
  if (!error) return check_result(place, name, PJRT_Error_Code_OK, "", code, part);
  PJRT_Error_Message_Args text = ARGS(Error_Message, .error = error);
  GetPjrtApi()->PJRT_Error_Message(&text);
  check_result(place, name, CALL(Error_GetCode, .error = error).code,
               terminated(text.message, text.message_size), code, part);
  GetPjrtApi()->PJRT_Error_Destroy(&ARGS(Error_Destroy, .error = error));
}

PJRT_Error* await_and_destroy(PJRT_Event* event) {
  PJRT_Error* error = GetPjrtApi()->PJRT_Event_Await(&ARGS(Event_Await, .event = event));
  CALL(Event_Destroy, .event = event);
  return error;
}

void check_device_event(TestPlace place, PJRT_DeviceEvent event, PJRT_Error_Code code,
                        const char* part) {
  atomic_int calls = 0;
  event.vtable->and_then(event.device_event, count_call, &calls);
  EVENTUALLY(calls == 1);
  PJRT_Error_Code found = PJRT_Error_Code_OK;
  const char* message = "";
  size_t size = 0;
  bool failed = event.vtable->get_error_if_present(event.device_event, &found, &message, &size);
  check_result(place, "the device event", found, terminated(message, size), code, part);
  CHECK_EQ(failed, code != PJRT_Error_Code_OK);
  CHECK_EQ(event.vtable->get_state(event.device_event),
           failed ? PJRT_DeviceEvent_State_Error : PJRT_DeviceEvent_State_Ready);
  event.vtable->dec_ref(event.device_event);
}

void check_download(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size) {
  size_t rank = CALL(Buffer_Dimensions, .buffer = buffer).num_dims;
  int64_t order[64];
  for (size_t i = 0; i < rank; i++) order[i] = rank - 1 - i;
  PJRT_Buffer_MemoryLayout row_major = {
      .tiled = {.minor_to_major = order, .minor_to_major_size = rank}};
  CHECK_EQ(CALL(Buffer_ToHostBuffer, .src = buffer, .host_layout = &row_major).dst_size, size);
  uint8_t* found = host_filled(size, UNTOUCHED);
  AWAIT(DOWNLOAD(buffer, found, size, .host_layout = &row_major));
  test_check_bytes(place, "the download", found, data, size);
}

void check_device_bytes(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size) {
  CHECK_EQ(CALL(Buffer_OnDeviceSizeInBytes, .buffer = buffer).on_device_size_in_bytes, size);
  uint8_t* found = host_filled(size, UNTOUCHED);
  AWAIT(CALL(Buffer_CopyRawToHost, .buffer = buffer, .dst = found, .transfer_size = size).event);
  test_check_bytes(place, "the device bytes", found, data, size);
}

// ---- Handles ----

PJRT_Client* new_pjrt_client(void) {
  PJRT_NamedValue options[] = {named_text("backend", test_backend()),
                               named_integer("device_count", 2)};
  CALL(Plugin_Initialize, );
  return MADE_BY(Client_Create, client, .create_options = options, .num_options = 2);
}

PJRT_Client* pjrt_client(void) {
  static PJRT_Client* client;
  return client ? client : (client = new_pjrt_client());
}

PJRT_Device* pjrt_device(size_t index) {
  PJRT_Client_Devices_Args all = CALL(Client_Devices, .client = pjrt_client());
  if (index > 0) need_second_device(all.num_devices);
  CHECK_LT(index, all.num_devices);
  return all.devices[index];
}

PJRT_Memory* pjrt_memory(size_t device, const char* kind) {
  PJRT_Device_AddressableMemories_Args all =
      CALL(Device_AddressableMemories, .device = pjrt_device(device));
  for (size_t i = 0; i < all.num_memories; i++) {
    PJRT_Memory* memory = all.memories[i];
    if (strcmp(TEXT_FROM(Memory_Kind, kind, .memory = memory), kind) == 0) return memory;
  }
  FAIL("device %zu has no %s memory", device, kind);
}

PJRT_Memory* pjrt_device_memory(void) { return pjrt_memory(0, "device"); }

int64_t pjrt_bytes_in_use(void) {
  return CALL(Device_MemoryStats, .device = pjrt_device(0)).bytes_in_use;
}

PJRT_Buffer* upload(PJRT_Client_BufferFromHostBuffer_Args args) {
  if (!args.client) args.client = pjrt_client();
  if (!args.memory && !args.device) args.memory = pjrt_device_memory();
  NO_ERROR(GetPjrtApi()->PJRT_Client_BufferFromHostBuffer(&args));
  AWAIT(args.done_with_host_buffer);
  AWAIT(pjrt_ready_event(args.buffer));
  return KEEP_PJRT(args.buffer);
}

PJRT_Client* client_as_pjrt(const rawbuf_client* client) {
  return KEEP_PJRT(GET(PJRT_Client*, client_to_pjrt, client));
}

PJRT_Buffer* as_pjrt(const rawbuf_buffer* buffer) {
  return KEEP_PJRT(GET(PJRT_Buffer*, buffer_to_pjrt, buffer));
}

PJRT_RawBuffer* raw_as_pjrt(const rawbuf_raw* raw) {
  return KEEP_PJRT(GET(PJRT_RawBuffer*, raw_to_pjrt, raw));
}

PJRT_Buffer* copy_to_second_device(PJRT_Buffer* buffer) {
  return MADE_BY(Buffer_CopyToDevice, dst_buffer, .buffer = buffer, .dst_device = pjrt_device(1));
}

PJRT_RawBuffer* pjrt_alias(PJRT_Buffer* buffer) {
  return KEEP_PJRT(CALL_RAW(CreateRawAliasOfBuffer, .buffer = buffer).raw_buffer);
}

PJRT_Event* pjrt_ready_event(PJRT_Buffer* buffer) {
  return CALL(Buffer_ReadyEvent, .buffer = buffer).event;
}
