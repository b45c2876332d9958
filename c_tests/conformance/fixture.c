#define _GNU_SOURCE
#include "fixture.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

const rawbuf_api* rb;

#ifndef LOADS_LIBRARY_ITSELF
__attribute__((constructor)) static void get_table(void) {
  rb = rawbuf_get_api(RAWBUF_API_VERSION);
}
#endif

bool on_cuda(void) { return strcmp(test_backend(), "cuda") == 0; }

void* open_second_copy(void) {
  Dl_info first;
  CHECK(dladdr(rb, &first));
  // The loader knows files by name and inode, so the copy stays open to keep its name its own.
  int from = open(first.dli_fname, O_RDONLY), to = memfd_create("second copy", MFD_CLOEXEC);
  CHECK(from >= 0 && to >= 0);
  while (sendfile(to, from, NULL, MIB) > 0) continue;
  close(from);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", to);
  void* library = dlopen(path, RTLD_NOW);
  if (!library) FAIL("%s", dlerror());
  return library;
}

// ---- Ownership ----

typedef struct Kept {
  void* handle;
  Destructor destroy;
  struct Kept* older;
} Kept;

static Kept* newest;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

// Takes the entry of `handle`, or the newest if that is null, off the list.
static Kept take(const void* handle) {
  pthread_mutex_lock(&kept_lock);
  Kept** link = &newest;
  while (handle && *link && (*link)->handle != handle) link = &(*link)->older;
  Kept* entry = *link;
  Kept taken = entry ? *entry : (Kept){0};
  *link = taken.older;
  pthread_mutex_unlock(&kept_lock);
  free(entry);
  if (handle && !taken.handle) FAIL("%p is not kept", handle);
  return taken;
}

static void drop_all(void) {
  for (Kept entry; (entry = take(NULL)).handle;) entry.destroy(entry.handle);
}

static void drop_all_at_exit(void) { atexit(drop_all); }

void* keep(void* handle, Destructor destroy) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, drop_all_at_exit);
  Kept* entry = malloc(sizeof *entry);
  CHECK(handle && entry);
  pthread_mutex_lock(&kept_lock);
  *entry = (Kept){handle, destroy, newest};
  newest = entry;
  pthread_mutex_unlock(&kept_lock);
  return handle;
}

void drop(const void* kept) {
  Kept entry = take(kept);
  entry.destroy(entry.handle);
}

void drop_from(const void* kept) {
  for (Kept entry = {0}; entry.handle != kept; entry.destroy(entry.handle)) entry = take(NULL);
}

void* give(const void* kept) { return take(kept).handle; }

// ---- Checks ----

void check_status(TestPlace place, const char* name, rawbuf_error* error, int code,
                  const char* part) {
  const char* message = rb->error_message(error);
  if (rb->error_code(error) != code || !strstr(message, part)) {
    test_fail(place, "%s gave code %d and \"%s\", expected code %d and \"%s\"", name,
              rb->error_code(error), message, code, part);
  }
  rb->error_destroy(error);
}

void check_event(TestPlace place, const char* name, const rawbuf_event* event, int code,
                 const char* part) {
  check_status(place, name, rb->event_wait(event, PATIENCE_MS), code, part);
}

void check_pending(TestPlace place, const char* name, const rawbuf_event* event) {
  check_status(place, name, rb->event_wait(event, MOMENT_MS), RAWBUF_DEADLINE_EXCEEDED, "");
}

void check_follows(TestPlace place, const char* name, const rawbuf_event* event, Gate gate,
                   bool opens) {
  check_pending(place, name, event);
  opens ? open_gate(gate) : fail_gate(gate);
  check_event(place, name, event, opens ? RAWBUF_OK : RAWBUF_DATA_LOSS,
              opens ? "" : "the gate failed");
}

void check_holds(TestPlace place, const char* name, const rawbuf_raw* raw, const void* data,
                 int64_t size) {
  if (rb->raw_size(raw) != size) {
    test_fail(place, "%s has %jd bytes, expected %jd", name, (intmax_t)rb->raw_size(raw),
              (intmax_t)size);
  }
  uint8_t* found = contents(raw);
  test_check_bytes(place, name, found, data, size);
  drop(found);
}

void check_reads(TestPlace place, const char* name, const rawbuf_buffer* buffer, const void* data,
                 int64_t size) {
  rawbuf_host_array found = {.data = host_filled(size, UNTOUCHED), .size = size};
  rawbuf_event* read;
  check_status(place, name, rb->buffer_read_literal(buffer, NULL, &found, 1, NOW, &read), 0, "");
  check_event(place, name, KEEP(read), RAWBUF_OK, "");
  test_check_bytes(place, name, found.data, data, size);
  drop(found.data);
}

// ---- Clients and spaces ----

rawbuf_client* new_client(const char* name, const char* value) {
  rawbuf_option options[] = {{"backend", test_backend()}, {"device_count", "2"}, {name, value}};
  return NEW(client, client_create, STRUCT(client_config, options, name ? 3 : 2));
}

rawbuf_client* the_client(void) {
  static rawbuf_client* client;
  return client ? client : (client = new_client(NULL, NULL));
}

void need_second_device(size_t device_count) {
  if (device_count == 1 && on_cuda()) SKIP("needs a second GPU");
  CHECK_GE(device_count, 2);
}

const rawbuf_device* device_of(const rawbuf_client* client, size_t index) {
  if (index > 0) need_second_device(rb->client_device_count(client));
  return GET(const rawbuf_device*, client_device, client, index);
}

const rawbuf_memory_space* space_of(const rawbuf_client* client, size_t device, const char* kind) {
  return GET(const rawbuf_memory_space*, device_memory_space, device_of(client, device), kind);
}

const rawbuf_device* the_device(void) { return device_of(the_client(), 0); }

const rawbuf_memory_space* device_memory(void) { return space_of(the_client(), 0, "device"); }

const rawbuf_memory_space* host_memory(void) { return space_of(the_client(), 0, "unpinned_host"); }

const rawbuf_memory_space* some_space(size_t index) {
  static const char* const kinds[] = {"device", "pinned_host", "unpinned_host"};
  static rawbuf_client* second;
  if (index < COUNT(kinds)) return space_of(the_client(), 0, kinds[index]);
  size_t last_device = rb->client_device_count(the_client()) - 1;
  if (index == COUNT(kinds)) return space_of(the_client(), last_device, "device");
  if (!second) second = new_client(NULL, NULL);
  return space_of(second, 0, "device");
}

rawbuf_memory_stats stats_of(const rawbuf_memory_space* space) {
  rawbuf_memory_stats stats = {.struct_size = sizeof stats};
  OK(rb->memory_space_stats(space, &stats));
  return stats;
}

int64_t bytes_in_use(void) { return stats_of(device_memory()).bytes_in_use; }

// ---- Bytes and buffers ----

// Exactly as large as asked, so that Valgrind sees a step outside.
static uint8_t* host_bytes(size_t size) { return KEEP(malloc(size ? size : 1)); }

uint8_t* host_filled(size_t size, uint8_t byte) { return memset(host_bytes(size), byte, size); }

uint8_t* host_noise(size_t size, uint32_t seed) {
  uint8_t* bytes = host_bytes(size);
  uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15;
  for (size_t i = 0; i < size; i += sizeof state) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    if (size - i >= sizeof state) {
      memcpy(bytes + i, &state, sizeof state);
    } else {
      memcpy(bytes + i, &state, size - i);
    }
  }
  return bytes;
}

rawbuf_raw* raw_in(const rawbuf_memory_space* space, const void* data, int64_t size) {
  rawbuf_raw* raw = NEW(raw, raw_allocate, space, size);
  RUN(raw_write, raw, 0, data, size);
  return raw;
}

rawbuf_raw* raw_with(const void* data, int64_t size) { return raw_in(device_memory(), data, size); }

rawbuf_raw* raw_filled(int64_t size, uint8_t byte) {
  return raw_with(host_filled(size, byte), size);
}

rawbuf_raw* raw_over(const rawbuf_memory_space* space, void* data, int64_t size) {
  return NEW(raw, raw_wrap, space, data, size, 0, NULL, NULL);
}

uint8_t* contents(const rawbuf_raw* raw) {
  uint8_t* bytes = host_filled(rb->raw_size(raw), ~UNTOUCHED & 0xFF);
  RUN(raw_read, raw, 0, bytes, rb->raw_size(raw));
  return bytes;
}

static void remove_file(void* path) {
  unlink(path);
  free(path);
}

const char* file_with(const void* data, size_t size) {
  char* path = keep(strdup("/tmp/rawbuf-test-XXXXXX"), remove_file);
  int file = mkstemp(path);
  CHECK(file >= 0 && write(file, data, size) == (ssize_t)size && close(file) == 0);
  return path;
}

const char* safetensors_with(const char* header, const void* data, size_t size) {
  uint64_t length = strlen(header);
  uint8_t* bytes = host_filled(8 + length + size, 0);
  memcpy(bytes, &length, 8);
  memcpy(bytes + 8, header, length);
  memcpy(bytes + 8 + length, data, size);
  return file_with(bytes, 8 + length + size);
}

rawbuf_shape* shape_of(const char* text) { return NEW(shape, shape_parse, text); }

rawbuf_buffer* buffer_from(const char* shape, const char* host_shape, rawbuf_host_array array) {
  rawbuf_buffer* buffer = NEW(buffer, buffer_from_literal, device_memory(), shape_of(shape),
                              host_shape ? shape_of(host_shape) : NULL, &array, 1);
  SUCCEEDS(ready_event(buffer));
  return buffer;
}

rawbuf_buffer* buffer_with(const char* shape, const void* data, int64_t size) {
  return buffer_from(shape, NULL, SPAN(data, size));
}

rawbuf_buffer* buffer_after(rawbuf_event* definition, const char text[4]) {
  rawbuf_raw* raw = raw_with(text, 4);
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape_of("u8[4]"), AFTER(definition));
  drop(raw);
  return buffer;
}

rawbuf_event* ready_event(const rawbuf_buffer* buffer) { return START(buffer_ready_event, buffer); }

rawbuf_raw* bytes_of(const rawbuf_buffer* buffer) {
  SUCCEEDS(ready_event(buffer));
  return NEW(raw, buffer_alias, buffer);
}

Delayed new_delayed(const rawbuf_memory_space* space, int64_t size) {
  Delayed made;
  OK(rb->raw_delayed(space, size, &made.raw, &made.delayed));
  return (Delayed){KEEP(made.raw), made.delayed};
}

Upload new_upload(const char* shape) {
  Upload made;
  OK(rb->upload_create(device_memory(), shape_of(shape), &made.buffer, &made.upload));
  return (Upload){KEEP(made.buffer), KEEP(made.upload)};
}

Placeholder new_placeholder(const char* shape) {
  Placeholder made;
  OK(rb->buffer_placeholder(device_memory(), shape_of(shape), &made.buffer, &made.fulfiller));
  return (Placeholder){KEEP(made.buffer), made.fulfiller};
}

// ---- Gates, callbacks and threads ----

Gate new_gate(void) {
  Gate gate;
  OK(rb->promise_create(&gate.promise, &gate.event));
  return (Gate){KEEP(gate.promise), KEEP(gate.event)};
}

void open_gate(Gate gate) { OK(rb->promise_set(give(gate.promise), NULL)); }

void fail_gate(Gate gate) {
  OK(rb->promise_set(give(gate.promise), rb->error_create(RAWBUF_DATA_LOSS, "the gate failed")));
}

rawbuf_event* failed_event(void) {
  Gate gate = new_gate();
  fail_gate(gate);
  return gate.event;
}

void count_call(void* count) { ++*(atomic_int*)count; }

void count_release(void* data UNUSED, void* count) { count_call(count); }

void count_success(rawbuf_error* error, void* count) {
  OK(error);
  count_call(count);
}

rawbuf_error* count_send(const void* data UNUSED, int64_t size UNUSED, void* count) {
  count_call(count);
  return NULL;
}

void set_promise(rawbuf_error* error, void* promise) { OK(rb->promise_set(promise, error)); }

void ignore_result(rawbuf_error* error, void* data UNUSED) { rb->error_destroy(error); }

rawbuf_error* decline(const rawbuf_source* source UNUSED, void* user_data UNUSED,
                      rawbuf_raw** raw UNUSED) {
  return NULL;
}

struct Thread {
  pthread_t id;
  void (*run)(void*);
  void* argument;
};

static void* thread_main(void* self) {
  Thread* thread = self;
  thread->run(thread->argument);
  return NULL;
}

Thread* start_thread(void (*run)(void*), void* argument) {
  Thread* thread = KEEP(malloc(sizeof *thread));
  *thread = (Thread){.run = run, .argument = argument};
  CHECK_EQ(pthread_create(&thread->id, NULL, thread_main, thread), 0);
  return thread;
}

void join_thread(Thread* thread) { CHECK_EQ(pthread_join(thread->id, NULL), 0); }

void sleep_ms(int milliseconds) {
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}
