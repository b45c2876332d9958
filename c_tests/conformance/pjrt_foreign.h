// Another runtime's events, promises and raw buffers, which count the references to them.

#pragma once

#include <pthread.h>

#include "pjrt_fixture.h"

// It takes one callback. A failed one gives UNAVAILABLE and "the link is down".
typedef struct {
  atomic_int references;
  _Atomic PJRT_DeviceEvent_State state;
  PJRT_DeviceEvent_AndThen callback;
  void* user_arg;
} ForeignEvent;

// A new reference to the event.
PJRT_DeviceEvent share_event(ForeignEvent* event);
void settle_event(ForeignEvent* event, PJRT_DeviceEvent_State state);

// A vector that owns `event`, and its storage on the heap.
PJRT_DeviceEventVector vector_of(PJRT_DeviceEvent event);

typedef struct {
  PJRT_DeviceEventPromise base;
  atomic_int references;
  atomic_int settlements;
  PJRT_Error* error;
  char thread_name[16];  // of the thread that settled it
} ForeignPromise;

// Starts a promise with one reference.
PJRT_DeviceEventPromise* start_promise(ForeignPromise* promise);

// A write to it copies at once, but ends only when the case settles `written`. One that is too
// large gives an error of that runtime: OUT_OF_RANGE, "too large", and a payload.
typedef struct {
  PJRT_RawBuffer base;
  PJRT_RawBuffer_FunctionTable vtable;
  atomic_int references;
  atomic_int writes;
  uint8_t bytes[4];
  ForeignEvent written;
} ForeignRaw;

// Starts a raw buffer with one reference.
PJRT_RawBuffer* start_raw(ForeignRaw* raw);
