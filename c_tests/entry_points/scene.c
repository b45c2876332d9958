#include "scene.h"

uint8_t* the_host_bytes(void) {
  // Static, since a copy may still be under way as the round's objects go.
  static uint8_t bytes[SIZE];
  ONCE_A_ROUND(watch_bytes(memset(bytes, 'h', SIZE), SIZE));
}

rawbuf_raw* the_raw(void) { ONCE_A_ROUND(watch_raw(raw_filled(SIZE, 'r'))); }

rawbuf_raw* the_other_raw(void) { ONCE_A_ROUND(watch_raw(raw_filled(SIZE, 'o'))); }

static rawbuf_buffer* watched_buffer(void) {
  rawbuf_buffer* buffer = buffer_with(ARRAY, "buffered", SIZE);
  watch_raw(bytes_of(buffer));
  return buffer;
}

rawbuf_buffer* the_buffer(void) { ONCE_A_ROUND(watched_buffer()); }

void* the_device_bytes(void) { return rb->raw_device_pointer(the_raw()); }

// A call may have done so already.
static void unregister(void* bytes) {
  rb->error_destroy(rb->client_unregister_host_memory(the_client(), bytes));
}

static void* registered_bytes(void) {
  OK(rb->client_register_host_memory(the_client(), the_host_bytes(), SIZE));
  return keep(the_host_bytes(), unregister);
}

void* the_registered_bytes(void) { ONCE_A_ROUND(registered_bytes()); }

static rawbuf_event* succeeded_event(void) {
  Gate gate = new_gate();
  open_gate(gate);
  return gate.event;
}

rawbuf_event* the_event(void) { ONCE_A_ROUND(succeeded_event()); }

static rawbuf_writer* last_writer;

static void keep_writer(rawbuf_writer* writer, void* data UNUSED) { last_writer = KEEP(writer); }

static rawbuf_channels* open_channels(void) {
  rawbuf_channels* channels = NEW(channels, channels_create);
  OK(rb->channels_on_send(channels, CHANNEL, on_send, NULL));
  OK(rb->channels_on_receive(channels, CHANNEL, keep_writer, NULL));
  return channels;
}

rawbuf_channels* the_channels(void) { ONCE_A_ROUND(open_channels()); }

rawbuf_writer* new_writer(void) {
  START(channels_receive, the_channels(), CHANNEL, the_raw(), NOW);
  return last_writer;
}

rawbuf_writer* the_writer(void) { ONCE_A_ROUND(new_writer()); }

rawbuf_error* new_error(void) {
  return keep(rb->error_create(RAWBUF_ABORTED, "on purpose"), (Destructor)rb->error_destroy);
}

void finish_event(void* event) {
  SUCCEEDS(event);
  rb->event_destroy(event);
}

void finish_buffer(void* buffer) {
  finish_event(GET(rawbuf_event*, buffer_idle_event, buffer));
  rb->buffer_destroy(buffer);
}

void on_release(void* data UNUSED, void* user_data UNUSED) { callbacks_run++; }

void on_done(rawbuf_error* error, void* user_data) {
  rb->error_destroy(error);
  on_release(NULL, user_data);
}

rawbuf_error* on_send(const void* data, int64_t size, void* user_data UNUSED) {
  return count_send(data, size, &callbacks_run);
}

void on_receive(rawbuf_writer* writer, void* user_data) {
  rb->writer_destroy(writer);
  on_release(NULL, user_data);
}
