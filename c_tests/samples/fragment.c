// What a sample with no main() may take for granted. This is both C and C++.

#include <stdio.h>
#include <string.h>

#include "rawbuf.h"

const rawbuf_api* api;
rawbuf_client* client;
const rawbuf_device* device;
const rawbuf_memory_space* memory;
rawbuf_raw* raw;  // `size` bytes in `memory`
void* pinned;     // `size` bytes
void* stream;     // the legacy default stream
int64_t size = 4096;

static void fragment(void) {
#include FRAGMENT
}

int main(void) {
  const rawbuf_memory_space* host;
  rawbuf_raw* staging;
  rawbuf_error* error;
  api = rawbuf_get_api(RAWBUF_API_VERSION);
  if ((error = api->client_create(NULL, &client)) ||
      (error = api->client_device(client, 0, &device)) ||
      (error = api->device_memory_space(device, "device", &memory)) ||
      (error = api->device_memory_space(device, "pinned_host", &host)) ||
      (error = api->raw_allocate(memory, size, &raw)) ||
      (error = api->raw_allocate(host, size, &staging))) {
    fprintf(stderr, "%s\n", api->error_message(error));
    return 1;
  }
  pinned = api->raw_host_pointer(staging);
  fragment();
}
