// The valid objects that recipes pass. Those named the_... last for a round, and new_... are made
// anew for a call that ends them. Each array is a u8[2,4].

#pragma once

#include "sweep.h"

#define ARRAY "u8[2,4]"
enum { SIZE = 8, CHANNEL = 7 };

// SIZE bytes each, which a refused call must not change.
uint8_t* the_host_bytes(void);
rawbuf_raw* the_raw(void);
rawbuf_raw* the_other_raw(void);
rawbuf_buffer* the_buffer(void);

// The address of memory like device_memory(), for a call to wrap.
void* the_device_bytes(void);

// Host bytes that the_client() has registered.
void* the_registered_bytes(void);

// It has succeeded.
rawbuf_event* the_event(void);

// These have callbacks for CHANNEL, which the writer has come from.
rawbuf_channels* the_channels(void);
rawbuf_writer* the_writer(void);
rawbuf_writer* new_writer(void);

rawbuf_error* new_error(void);

// Destructors that first wait for the work to end.
void finish_event(void* event);
void finish_buffer(void* buffer);

// Callbacks that only count.
void on_done(rawbuf_error* error, void* user_data);
void on_release(void* data, void* user_data);
rawbuf_error* on_send(const void* data, int64_t size, void* user_data);
void on_receive(rawbuf_writer* writer, void* user_data);

// Recipes for the slots of rawbuf_api.
#define ENTRY(slot, ...) ENTRY_IN(rb, slot, __VA_ARGS__)
#define ACTION(slot, ...) ACTION_IN(rb, slot, __VA_ARGS__)
#define GETTER(slot, handle) GETTER_IN(rb, slot, handle)
#define DESTROYS(slot, handle) ACTION(slot, MAYBE(CONSUMED(handle)))

// Their arguments for a list, for events to wait for, and for what the call gives.
#define LIST(type, ...) NEED((type[]){__VA_ARGS__})
#define DEPENDENCIES LIST(rawbuf_event*, NEED(the_event())), LENGTH(1)
#define PLACE_FOR(type) ((rawbuf_##type**)output(DESTRUCTOR((rawbuf_##type*)NULL)))
#define OUT(type) NEED(PLACE_FOR(type))
#define OUT_VALUE NEED(output(NULL))
#define OUT_DONE NEED(output(finish_event))
#define OUT_READY NEED(output(finish_buffer))

// The argument of a callback, which the library must never follow.
#define USER_DATA MAYBE(untouchable())

// A dimension of an array that has another.
#define DIMENSION(n) NUMBER(n, NEGATIVES, {INT64_MAX, INVALID, "overflow"})

#define LEGACY_STREAM ((void*)1)
