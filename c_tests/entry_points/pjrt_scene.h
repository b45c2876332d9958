// The objects of scene.h as PJRT handles, and those that only PJRT has.

#pragma once

#include "pjrt_fixture.h"
#include "scene.h"

PJRT_Client* the_pjrt_client(void);
PJRT_Device* the_pjrt_device(void);
PJRT_Memory* the_pjrt_memory(void);
PJRT_Buffer* the_pjrt_buffer(void);
PJRT_RawBuffer* the_pjrt_raw(void);
PJRT_Event* the_pjrt_event(void);
PJRT_CopyToDeviceStream* the_stream(void);

// It is pending, and can be set.
PJRT_Event* the_unset_event(void);

// It has one buffer, which has not been retrieved.
PJRT_AsyncHostToDeviceTransferManager* the_manager(void);

// A visitor that only counts.
void on_payload(const char* key, size_t key_size, const char* value, size_t value_size,
                void* user_arg);

// A handle that is also tried as null, and as an object of another type.
#define HANDLE(handle) NEED(OURS(handle))
#define OURS(handle) \
  (spoils(#handle " as a stranger", INVALID, "not ") ? (__typeof__(handle))stranger() : (handle))

// An object that starts like a handle, and has nothing after that word to read.
void* stranger(void);
