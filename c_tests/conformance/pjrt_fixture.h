// What the cases of the PJRT table share. They call it through upstream's headers, and follow the
// rules of fixture.h: any back end, no device pointer followed, and handles kept until the end.

#ifndef RAWBUF_TESTS_PJRT_FIXTURE_H
#define RAWBUF_TESTS_PJRT_FIXTURE_H

#include "fixture.h"
#include "xla/pjrt/c/pjrt_c_api.h"
#include "xla/pjrt/c/pjrt_c_api_device_event.h"
#include "xla/pjrt/c/pjrt_c_api_layouts_extension.h"
#include "xla/pjrt/c/pjrt_c_api_raw_buffer_extension.h"

const PJRT_Api* GetPjrtApi(void);
const PJRT_RawBuffer_Extension* raw_extension(void);
const PJRT_Layouts_Extension* layouts_extension(void);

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

// Calls a slot that must fail at once.
#define CALL_FAILS(code, part, slot, ...) CALL_IN_FAILS(code, part, GetPjrtApi(), slot, __VA_ARGS__)
#define CALL_IN_FAILS(code, part, table, slot, ...)                                  \
  check_pjrt_error(TEST_HERE, #slot, (table)->PJRT_##slot(&ARGS(slot, __VA_ARGS__)), \
                   PJRT_Error_Code_##code, part)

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

PJRT_Client* keep_client(PJRT_Client* client);
PJRT_Buffer* keep_buffer(PJRT_Buffer* buffer);
PJRT_RawBuffer* keep_raw(PJRT_RawBuffer* raw);

// A ready buffer. By default it is in pjrt_device_memory().
#define UPLOAD(element, array, ...) \
  upload(ARGS(Client_BufferFromHostBuffer, .type = TYPE(element), .data = array, __VA_ARGS__))
#define UPLOAD_BYTES(array) UPLOAD(U8, array, DIMS_ARE(sizeof(array)))
PJRT_Buffer* upload(PJRT_Client_BufferFromHostBuffer_Args args);

// The PJRT handle of a buffer of our own table.
PJRT_Buffer* as_pjrt(const rawbuf_buffer* buffer);

PJRT_RawBuffer* pjrt_alias(PJRT_Buffer* buffer);
PJRT_Event* pjrt_ready_event(PJRT_Buffer* buffer);

// Waits for a device event through its vtable, checks its result, and releases it.
#define AWAIT_DEVICE(event) AWAIT_DEVICE_ERROR(OK, "", event)
#define AWAIT_DEVICE_ERROR(code, part, event) \
  check_device_event(TEST_HERE, event, PJRT_Error_Code_##code, part)

// ---- The rest serves the macros above ----

PJRT_Error* await_and_destroy(PJRT_Event* event);
void check_pjrt_error(TestPlace place, const char* name, PJRT_Error* error, PJRT_Error_Code code,
                      const char* part);
void check_device_event(TestPlace place, PJRT_DeviceEvent event, PJRT_Error_Code code,
                        const char* part);
void check_download(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size);
void check_device_bytes(TestPlace place, PJRT_Buffer* buffer, const void* data, size_t size);

#endif
