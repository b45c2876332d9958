// Copies a range from one device's buffer into another's, with no host buffer in between.
// Set RAWBUF_BACKEND=cuda for GPUs. With only one, both buffers are on it.

#include <rawbuf.h>
#include <stdio.h>
#include <stdlib.h>

static const rawbuf_api *api;

static void check(rawbuf_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", api->error_message(error));
  exit(1);
}

static rawbuf_raw *allocate_on(const rawbuf_client *client, size_t index, int64_t size) {
  const rawbuf_device *device;
  const rawbuf_memory_space *memory;
  rawbuf_raw *raw;
  check(api->client_device(client, index, &device));
  check(api->device_memory_space(device, "device", &memory));
  check(api->raw_allocate(memory, size, &raw));
  return raw;
}

int main(void) {
  api = rawbuf_get_api(RAWBUF_API_VERSION);
  rawbuf_option two_cpus = {"device_count", "2"};
  rawbuf_client_config config = {.struct_size = sizeof config, &two_cpus, 1};
  rawbuf_client *client;
  check(api->client_create(&config, &client));
  rawbuf_raw *src = allocate_on(client, 0, 16);
  rawbuf_raw *dst = allocate_on(client, api->client_device_count(client) - 1, 16);

  // Each step names the events that it must wait for, so the host waits only once.
  char text[17] = {0};
  rawbuf_event *events[4], **filled = &events[0], **copied = &events[2], **read = &events[3];
  check(api->raw_write(src, 0, "0123456789abcdef", 16, NULL, 0, &filled[0]));
  check(api->raw_fill(dst, 0, 16, ".", 1, NULL, 0, &filled[1]));
  check(api->raw_copy(src, 10, dst, 4, 6, filled, 2, copied));
  check(api->raw_read(dst, 0, text, 16, copied, 1, read));
  check(api->event_wait(*read, RAWBUF_FOREVER));
  puts(text);  // Prints: ....abcdef......

  for (int i = 0; i < 4; i++) api->event_destroy(events[i]);
  api->raw_destroy(src);
  api->raw_destroy(dst);
  api->client_destroy(client);
}
