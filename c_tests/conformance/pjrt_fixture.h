// What the cases of the PJRT table share. They call it through upstream's headers, and follow the
// rules of fixture.h: any back end, no device pointer followed, and handles kept until the end.

#pragma once

#include "fixture.h"
#include "xla/pjrt/c/pjrt_c_api.h"
#include "xla/pjrt/c/pjrt_c_api_device_event.h"
#include "xla/pjrt/c/pjrt_c_api_layouts_extension.h"
#include "xla/pjrt/c/pjrt_c_api_memory_descriptions_extension.h"
#include "xla/pjrt/c/pjrt_c_api_raw_buffer_extension.h"

const PJRT_Api* GetPjrtApi(void);

#define EXTENSION(name) ((const PJRT_##name##_Extension*)find_extension(PJRT_Extension_Type_##name))

// ---- Calls ----
// Slots, types and codes are named without their PJRT_ prefix.

#define ARGS(slot, ...) \
  ((PJRT_##slot##_Args){.struct_size = PJRT_##slot##_Args_STRUCT_SIZE, __VA_ARGS__})

// The error is null; or it has this code and a message that contains `part`. It is destroyed.
#define NO_ERROR(error) IS_ERROR(OK, "", error)
#define IS_ERROR(code, part, error) \
  check_pjrt_error(TEST_HERE, #error, error, PJRT_Error_Code_##code, part)

// Calls a slot that must succeed, and gives its arguments, with the outputs.
#define CALL(slot, ...) CALL_IN(GetPjrtApi(), slot, __VA_ARGS__)
#define CALL_IN(table, slot, ...)                                                                 \
  ({                                                                                              \
    PJRT_##slot##_Args call_args = ARGS(slot, __VA_ARGS__);                                       \
    check_pjrt_error(TEST_HERE, #slot, (table)->PJRT_##slot(&call_args), PJRT_Error_Code_OK, ""); \
    call_args;                                                                                    \
  })

// Likewise, but gives the handle in this field, kept; or the text in it, ending in a zero byte.
#define MADE_BY(slot, field, ...) KEEP_PJRT(CALL(slot, __VA_ARGS__).field)
#define TEXT_FROM(slot, field, ...)                        \
  ({                                                       \
    PJRT_##slot##_Args answer = CALL(slot, __VA_ARGS__);   \
    terminated(answer.field, answer.field##_size);         \
  })

// Call a slot of an extension, or of the transfer manager that is named `manager`.
#define CALL_RAW(slot, ...) CALL_IN(EXTENSION(RawBuffer), RawBuffer_##slot, __VA_ARGS__)
#define CALL_LAYOUTS(slot, ...) CALL_IN(EXTENSION(Layouts), Layouts_##slot, __VA_ARGS__)
#define MANAGE(slot, ...) \
  CALL(AsyncHostToDeviceTransferManager_##slot, .transfer_manager = manager, __VA_ARGS__)

// Calls a slot that must fail at once.
#define CALL_FAILS(code, part, slot, ...) CALL_IN_FAILS(code, part, GetPjrtApi(), slot, __VA_ARGS__)
#define CALL_IN_FAILS(code, part, table, slot, ...)                                  \
  check_pjrt_error(TEST_HERE, #slot, (table)->PJRT_##slot(&ARGS(slot, __VA_ARGS__)), \
                   PJRT_Error_Code_##code, part)

// Start a copy through the vtable of a raw buffer, and give the error.
#define WRITE(raw, ...) (raw)->vtable->copy_raw_host_to_device_and_return_event(raw, __VA_ARGS__)
#define READ(raw, ...) (raw)->vtable->copy_raw_device_to_host_and_return_event(raw, __VA_ARGS__)

// Waits for an event, checks its result, and destroys it.
#define AWAIT(event) AWAIT_ERROR(OK, "", event)
#define AWAIT_ERROR(code, part, event) IS_ERROR(code, part, await_and_destroy(event))
#define IS_PENDING(pending) \
  (sleep_ms(MOMENT_MS), CHECK(!CALL(Event_IsReady, .event = pending).is_ready))

// The buffer reads back, dense and row-major, as this C array; or those are its device bytes.
#define CHECK_DOWNLOADS(buffer, array) check_download(TEST_HERE, buffer, array, sizeof(array))
#define CHECK_DEVICE_BYTES(buffer, array) \
  check_device_bytes(TEST_HERE, buffer, array, sizeof(array))

// ---- Groups of fields, written in place ----

#define TYPE(name) PJRT_Buffer_Type_##name
#define DIMS_ARE(...) .dims = DIMS(__VA_ARGS__), .num_dims = COUNT(DIMS(__VA_ARGS__))
#define STRIDES_ARE(...) \
  .byte_strides = DIMS(__VA_ARGS__), .num_byte_strides = COUNT(DIMS(__VA_ARGS__))
#define SHAPE_IS(type, ...)                                          \
  .shape_element_type = TYPE(type), .shape_dims = DIMS(__VA_ARGS__), \
  .shape_num_dims = COUNT(DIMS(__VA_ARGS__))
#define MESSAGE_IS(text) .error_message = text, .error_message_size = sizeof(text) - 1

// Layouts, whose struct_size is left 0 as JAX leaves it.
#define ORDER(...)                                                            \
  (&(PJRT_Buffer_MemoryLayout){.type = PJRT_Buffer_MemoryLayout_Type_Tiled,   \
                               .tiled = {.minor_to_major = DIMS(__VA_ARGS__), \
                                         .minor_to_major_size = COUNT(DIMS(__VA_ARGS__))}})
#define BY_STRIDES(...)                                                       \
  (&(PJRT_Buffer_MemoryLayout){.type = PJRT_Buffer_MemoryLayout_Type_Strides, \
                               .strides = {STRIDES_ARE(__VA_ARGS__)}})

// ---- Things to test with. All but events are kept. ----

PJRT_NamedValue named_text(const char* name, const char* value);
PJRT_NamedValue named_integer(const char* name, int64_t value);

// A PJRT string as one that ends in a zero byte.
const char* terminated(const char* text, size_t size);

// A client with at least two devices, and the case's own, which is made on first use.
PJRT_Client* new_pjrt_client(void);
PJRT_Client* pjrt_client(void);
PJRT_Device* pjrt_device(size_t index);
PJRT_Memory* pjrt_memory(size_t device, const char* kind);
PJRT_Memory* pjrt_device_memory(void);
int64_t pjrt_bytes_in_use(void);

#define KEEP_PJRT(handle) ((__typeof__(handle))keep(handle, PJRT_DESTRUCTOR(handle)))

// A ready buffer. By default it is in pjrt_device_memory().
#define UPLOAD(element, array, ...) \
  upload(ARGS(Client_BufferFromHostBuffer, .type = TYPE(element), .data = array, __VA_ARGS__))
#define UPLOAD_BYTES(array) UPLOAD(U8, array, DIMS_ARE(sizeof(array)))
PJRT_Buffer* upload(PJRT_Client_BufferFromHostBuffer_Args args);

// Starts a download, and gives its event.
#define DOWNLOAD(buffer, host, size, ...) \
  CALL(Buffer_ToHostBuffer, .src = buffer, .dst = host, .dst_size = size, __VA_ARGS__).event

// The PJRT handles of a client, a buffer and a raw buffer of our own table.
PJRT_Client* client_as_pjrt(const rawbuf_client* client);
PJRT_Buffer* as_pjrt(const rawbuf_buffer* buffer);
PJRT_RawBuffer* raw_as_pjrt(const rawbuf_raw* raw);

PJRT_Buffer* copy_to_second_device(PJRT_Buffer* buffer);
PJRT_RawBuffer* pjrt_alias(PJRT_Buffer* buffer);
PJRT_Event* pjrt_ready_event(PJRT_Buffer* buffer);

// Waits for a device event through its vtable, checks its result, and releases it.
#define AWAIT_DEVICE(event) AWAIT_DEVICE_ERROR(OK, "", event)
#define AWAIT_DEVICE_ERROR(code, part, event) \
  check_device_event(TEST_HERE, event, PJRT_Error_Code_##code, part)

// ---- The rest serves the macros above ----

const void* find_extension(PJRT_Extension_Type type);
PJRT_Error* await_and_destroy(PJRT_Event* event);
void check_pjrt_error(TestPlace place, const char* name, PJRT_Error* error, PJRT_Error_Code code,
                      const char* part);
void check_device_event(TestPlace place, PJRT_DeviceEvent event, PJRT_Error_Code code,
                        const char* part);
void check_download(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size);
void check_device_bytes(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size);

#define PJRT_DESTRUCTOR(handle)                                \
  _Generic((handle),                                           \
      PJRT_AsyncHostToDeviceTransferManager*: destroy_manager, \
      PJRT_AsyncTrackingEvent*: destroy_tracker,               \
      PJRT_Buffer*: destroy_pjrt_buffer,                       \
      PJRT_Client*: destroy_pjrt_client,                       \
      PJRT_CopyToDeviceStream*: destroy_stream,                \
      PJRT_Event*: finish_pjrt_event,                          \
      PJRT_FulfillAliasBufferCallback*: fail_alias,            \
      PJRT_Layouts_MemoryLayout*: destroy_layout,              \
      PJRT_RawBuffer*: destroy_pjrt_raw,                       \
      PJRT_TopologyDescription*: destroy_topology)

static inline void destroy_layout(void* it) { CALL_LAYOUTS(MemoryLayout_Destroy, .layout = it); }
static inline void destroy_manager(void* manager) { MANAGE(Destroy, ); }
static inline void destroy_pjrt_buffer(void* it) { CALL(Buffer_Destroy, .buffer = it); }
static inline void destroy_pjrt_client(void* it) { CALL(Client_Destroy, .client = it); }
static inline void destroy_pjrt_event(void* it) { CALL(Event_Destroy, .event = it); }
static inline void destroy_pjrt_raw(void* it) { CALL_RAW(Destroy, .buffer = it); }
static inline void destroy_stream(void* it) { CALL(CopyToDeviceStream_Destroy, .stream = it); }
static inline void destroy_topology(void* it) { CALL(TopologyDescription_Destroy, .topology = it); }
static inline void destroy_tracker(void* it) { CALL(AsyncTrackingEvent_Destroy, .event = it); }
static inline void finish_pjrt_event(void* it) { AWAIT(it); }
static inline void fail_alias(void* fulfiller) {
  CALL(Client_FulfillAliasBuffer, .fulfill_alias_buffer_cb = fulfiller,
       .status_code = PJRT_Error_Code_CANCELLED);
}
