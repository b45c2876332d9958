// Threads that keep the library busy through both tables: copies in flight, callbacks running, and
// every kind of shared handle under change. They stay clear of the fixture's lock, so that a case
// may fork, and of the client's own handle, so that a case may destroy it.

#pragma once

#include "pjrt_fixture.h"

// The handles that the threads share. None is kept, so an exit leaves them to the threads.
typedef struct {
  rawbuf_buffer* buffer;  // u8[4], which holds "abc"
  PJRT_Buffer* pjrt_buffer;
  PJRT_RawBuffer* pjrt_raw;
  rawbuf_channels* channels;
  rawbuf_redzones* redzones;
  rawbuf_inbox* inbox;
} SharedHandles;

extern SharedHandles shared;

// Starts the threads on the first device of `client`, and waits until each has done a round.
void start_workload(const rawbuf_client* client);

// Waits until each thread has done another round.
void watch_workload(void);

// Stops the threads, sees that each callback ran once, and destroys the handles.
void stop_workload(void);

void destroy_shared_handles(void);
