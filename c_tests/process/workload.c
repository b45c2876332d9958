#include "workload.h"

#include <pthread.h>

enum { THREADED = MIB + 13 };  // too much to copy on the caller's thread

SharedHandles shared;

static atomic_bool should_stop;
static atomic_int callbacks_due;

static const rawbuf_memory_space* space(void) { return rb->buffer_memory_space(shared.buffer); }

// The end of the client cancels what waits for a promise.
static void check_ok_or_cancelled(rawbuf_error* error) {
  if (rb->error_code(error) == RAWBUF_CANCELLED) {
    FAILS(CANCELLED, "client was destroyed", error);
  } else {
    OK(error);
  }
}

static void count_callback(rawbuf_error* error, void* data UNUSED) {
  check_ok_or_cancelled(error);
  CHECK_GT(callbacks_due--, 0);
}

static void count_pjrt_callback(PJRT_Error* error, void* data UNUSED) {
  NO_ERROR(error);
  CHECK_GT(callbacks_due--, 0);
}

static void copy_behind_a_promise(void) {
  static const char data[THREADED];
  rawbuf_raw* raw = GET(rawbuf_raw*, raw_allocate, space(), THREADED);
  rawbuf_promise* promise;
  rawbuf_event* gate = GET(rawbuf_event*, promise_create, &promise);
  rawbuf_event* written = GET(rawbuf_event*, raw_write, raw, 0, data, THREADED, AFTER(gate));
  callbacks_due++;
  OK(rb->event_on_done(written, count_callback, NULL));
  rb->raw_destroy(raw);
  OK(rb->promise_set(promise, NULL));
  check_ok_or_cancelled(rb->event_wait(written, PATIENCE_MS));
  rb->event_destroy(gate);
  rb->event_destroy(written);
}

static void hold_and_read(void) {
  rawbuf_hold* holds[32];
  for (size_t i = 0; i < COUNT(holds); i++) {
    OK(rb->buffer_hold(shared.buffer, RAWBUF_HOLD_USAGE, &holds[i]));
  }
  char found[4];
  rawbuf_event* read = GET(rawbuf_event*, buffer_read_raw, shared.buffer, 0, found, 4, NOW);
  OK(rb->inbox_watch(shared.inbox, read, 1));
  GET(uint64_t, inbox_take, shared.inbox, PATIENCE_MS);
  CHECK_STR_EQ(found, "abc");
  rb->event_destroy(read);
  for (size_t i = 0; i < COUNT(holds); i++) rb->hold_destroy(holds[i]);
}

static void copy_through_pjrt(void) {
  PJRT_Buffer* src = shared.pjrt_buffer;
  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = src);
  PJRT_Memory* memory = CALL(Buffer_Memory, .buffer = src).memory;
  PJRT_Buffer* copy = CALL(Buffer_CopyToMemory, .buffer = src, .dst_memory = memory).dst_buffer;
  char found[4];
  PJRT_Event* read = DOWNLOAD(copy, found, 4);
  callbacks_due++;
  CALL(Event_OnReady, .event = read, .callback = count_pjrt_callback);
  CALL(Buffer_Destroy, .buffer = copy);
  AWAIT(read);
  CHECK_STR_EQ(found, "abc");
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = src);
}

static void discard_writer(rawbuf_writer* writer, void* data UNUSED) { rb->writer_destroy(writer); }

static void change_registries(void) {
  static int64_t channel;
  uint64_t factory = GET(uint64_t, factory_register, decline, NULL);
  rawbuf_raw* guarded;
  OK(rb->channels_on_receive(shared.channels, channel++, discard_writer, NULL));
  rawbuf_error* full = rb->redzones_allocate(shared.redzones, "name", 1, &guarded);
  if (full) {
    FAILS(RESOURCE_EXHAUSTED, "limit of 64", full);
  } else {
    rb->raw_destroy(guarded);
  }
  OK(rb->memory_space_trim(space(), NULL));
  OK(rb->factory_unregister(factory));
}

typedef struct {
  void (*round)(void);
  atomic_int rounds;
  pthread_t thread;
} Worker;

static Worker workers[] = {{.round = copy_behind_a_promise},
                           {.round = hold_and_read},
                           {.round = copy_through_pjrt},
                           {.round = change_registries}};

static void* work(void* self) {
  for (Worker* worker = self; !should_stop; worker->rounds++) worker->round();
  return NULL;
}

static void create_shared_handles(const rawbuf_memory_space* memory) {
  rawbuf_raw* raw = raw_in(memory, "abc", 4);
  rawbuf_redzone_options few = {.struct_size = sizeof few, .width = 256, .limit_bytes = 64};
  OK(rb->buffer_over_raw(raw, shape_of("u8[4]"), NOW, &shared.buffer));
  OK(rb->buffer_to_pjrt(shared.buffer, &shared.pjrt_buffer));
  OK(rb->raw_to_pjrt(raw, &shared.pjrt_raw));
  OK(rb->channels_create(&shared.channels));
  OK(rb->redzones_create(memory, &few, &shared.redzones));
  OK(rb->inbox_create(&shared.inbox));
  drop(raw);
}

void destroy_shared_handles(void) {
  rb->inbox_destroy(shared.inbox);
  rb->redzones_destroy(shared.redzones);
  rb->channels_destroy(shared.channels);
  shared.pjrt_raw->vtable->dec_ref(shared.pjrt_raw);
  CALL(Buffer_Destroy, .buffer = shared.pjrt_buffer);
  rb->buffer_destroy(shared.buffer);
}

void start_workload(const rawbuf_client* client) {
  create_shared_handles(space_of(client, 0, NULL));
  should_stop = false;
  for (size_t i = 0; i < COUNT(workers); i++) {
    CHECK_EQ(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  watch_workload();
}

void watch_workload(void) {
  for (size_t i = 0; i < COUNT(workers); i++) {
    int before = workers[i].rounds;
    EVENTUALLY(workers[i].rounds > before + 1);
  }
}

void stop_workload(void) {
  should_stop = true;
  for (size_t i = 0; i < COUNT(workers); i++) CHECK_EQ(pthread_join(workers[i].thread, NULL), 0);
  EVENTUALLY(callbacks_due == 0);
  destroy_shared_handles();
}
