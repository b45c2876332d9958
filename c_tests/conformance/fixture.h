// What the cases of rawbuf's own table share. They run on every back end, so they take it from
// test_backend(), reach device memory only through copies, and trust no copy before its event.

#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"
#include "rawbuf.h"

extern const rawbuf_api* rb;

enum {
  PATIENCE_MS = 30000,  // the limit of every wait that should end
  MOMENT_MS = 20,       // how long something that should not happen is given to happen
  KIB = 1 << 10,
  MIB = 1 << 20,
  LARGE = 5 * MIB + 13,  // enough to be split over threads, and no multiple of anything
  UNTOUCHED = 0xEE,      // fills what should not be written
};

// ---- Lists, written in place ----

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define BYTES(...) ((uint8_t[]){__VA_ARGS__})
#define INTS(...) ((int32_t[]){__VA_ARGS__})
#define FLOATS(...) ((float[]){__VA_ARGS__})
#define DIMS(...) ((int64_t[]){__VA_ARGS__})

// Runs the statement that follows with `item` as each of these values in turn.
#define FOR_EACH(type, item, ...)                                                 \
  for (__typeof__(type) item##_list[] = {__VA_ARGS__}, *next = item##_list, item; \
       next < item##_list + COUNT(item##_list) && (item = *next, true); next++)
#define FOR_EACH_KIND(kind) FOR_EACH(const char*, kind, "device", "pinned_host", "unpinned_host")

// A pointer to a rawbuf_<type> that has its size, and these further fields.
#define STRUCT(type, ...) (&(rawbuf_##type){.struct_size = sizeof(rawbuf_##type), __VA_ARGS__})
#define CONFIG(...) \
  STRUCT(client_config, (rawbuf_option[]){__VA_ARGS__}, COUNT(((rawbuf_option[]){__VA_ARGS__})))

// The two arguments of a list of events to wait for.
#define AFTER(...) (rawbuf_event*[]){__VA_ARGS__}, COUNT(((rawbuf_event*[]){__VA_ARGS__}))
#define NOW NULL, 0

// A host array over bytes or all of a C array, and the two arguments of a literal's list of them.
#define SPAN(data, size) ((rawbuf_host_array){(void*)(data), size, 0, NULL})
#define DENSE(array) SPAN(array, sizeof(array))
#define STRIDED(array, offset, ...) \
  ((rawbuf_host_array){(void*)(array), sizeof(array), offset, DIMS(__VA_ARGS__)})
#define ARRAYS(...) (rawbuf_host_array[]){__VA_ARGS__}, COUNT(((rawbuf_host_array[]){__VA_ARGS__}))

// A view, and the two arguments of a list of them.
#define VIEW(text, ...) ((rawbuf_view){.shape = shape_of(text), __VA_ARGS__})
#define VIEWS(...) (rawbuf_view[]){__VA_ARGS__}, COUNT(((rawbuf_view[]){__VA_ARGS__}))

// ---- Calls ----

// The call succeeds; or it fails with RAWBUF_<code> and a message that contains `part`.
#define OK(call) check_status(TEST_HERE, #call, call, RAWBUF_OK, "")
#define FAILS(code, part, call) check_status(TEST_HERE, #call, call, RAWBUF_##code, part)

// Calls a function whose last parameter gets a value of this type, and gives that.
#define GET(type, function, ...)                                             \
  ({                                                                         \
    type got;                                                                \
    rawbuf_error* get_error = rb->function(__VA_ARGS__ __VA_OPT__(, ) &got); \
    check_status(TEST_HERE, #function, get_error, RAWBUF_OK, "");            \
    got;                                                                     \
  })

// Likewise for a rawbuf_<type>, which is kept.
#define NEW(type, ...) \
  ((rawbuf_##type*)keep(GET(rawbuf_##type*, __VA_ARGS__), DESTRUCTOR((rawbuf_##type*)NULL)))

// Such a function fails at once, and leaves its last parameter alone.
#define REFUSED(code, part, function, ...)                                                    \
  do {                                                                                        \
    void* out = &out;                                                                         \
    check_status(TEST_HERE, #function, rb->function(__VA_ARGS__, (void*)&out), RAWBUF_##code, \
                 part);                                                                       \
    CHECK(out == &out);                                                                       \
  } while (0)

// Starts work and gives its event. Data written in place lasts only for the call.
#define START(...) NEW(event, __VA_ARGS__)

// Runs work that has no dependencies to its end.
#define RUN(function, ...)                                                \
  do {                                                                    \
    rawbuf_event* ran = GET(rawbuf_event*, function, __VA_ARGS__, NOW);   \
    check_event(TEST_HERE, #function, ran, RAWBUF_OK, "");                \
    rb->event_destroy(ran);                                               \
  } while (0)

// What becomes of an event.
#define SUCCEEDS(event) check_event(TEST_HERE, #event, event, RAWBUF_OK, "")
#define ENDS_WITH(code, part, event) check_event(TEST_HERE, #event, event, RAWBUF_##code, part)
#define STAYS_PENDING(event) check_pending(TEST_HERE, #event, event)

// Waits for a condition that another thread brings about.
#define EVENTUALLY(condition)                                       \
  for (int waited_ms = 0; !(condition); waited_ms++, sleep_ms(1)) { \
    if (waited_ms > PATIENCE_MS) FAIL("never saw %s", #condition);  \
  }

// The raw buffer holds exactly the bytes of this C array; or it is full of one byte.
#define CHECK_HOLDS(raw, array) check_holds(TEST_HERE, #raw, raw, array, sizeof(array))
#define CHECK_HOLDS_BYTES(raw, data, size) check_holds(TEST_HERE, #raw, raw, data, size)
#define CHECK_HOLDS_ONLY(raw, byte) \
  test_check_filled(TEST_HERE, #raw, contents(raw), byte, rb->raw_size(raw))

// The buffer reads back, dense and row-major, as this C array.
#define CHECK_READS(buffer, array) check_reads(TEST_HERE, #buffer, buffer, array, sizeof(array))

// ---- Ownership ----
// All that the fixture gives out is kept: it is destroyed when the case ends, newest first.

#define KEEP(handle) ((__typeof__(handle))keep(handle, DESTRUCTOR(handle)))

// Destroys something kept, now.
void drop(const void* kept);

// Destroys something kept and all that is newer, now.
void drop_from(const void* kept);

// Stops keeping something, for a call that consumes it.
void* give(const void* kept);

// ---- Things to test with ----

bool on_cuda(void);

// Loads the library that `rb` belongs to once more, with statics of its own, and gives its dlopen
// handle.
void* open_second_copy(void);

// The case's client, made on first use. It has at least two devices, unless there is one GPU.
rawbuf_client* the_client(void);

// Another such client, with one more option unless `name` is null.
rawbuf_client* new_client(const char* name, const char* value);

// Skips the case on a machine with one GPU. So does asking for any device but the first.
void need_second_device(size_t device_count);

const rawbuf_device* device_of(const rawbuf_client* client, size_t index);
const rawbuf_memory_space* space_of(const rawbuf_client* client, size_t device, const char* kind);

// The first device of the case's client, and two of its spaces.
const rawbuf_device* the_device(void);
const rawbuf_memory_space* device_memory(void);
const rawbuf_memory_space* host_memory(void);

// Each kind of memory, then the last device, then a second client.
enum { SPACE_COUNT = 5 };
const rawbuf_memory_space* some_space(size_t index);

rawbuf_memory_stats stats_of(const rawbuf_memory_space* space);
int64_t bytes_in_use(void);

// Host bytes: all the same, or a sequence that depends on the seed and has no short period.
uint8_t* host_filled(size_t size, uint8_t byte);
uint8_t* host_noise(size_t size, uint32_t seed);

// Raw buffers whose contents have arrived. Those without a space are in device_memory().
rawbuf_raw* raw_in(const rawbuf_memory_space* space, const void* data, int64_t size);
rawbuf_raw* raw_with(const void* data, int64_t size);
rawbuf_raw* raw_filled(int64_t size, uint8_t byte);
#define RAW_OF(array) raw_with(array, sizeof(array))

// Memory that the library neither owns nor releases.
rawbuf_raw* raw_over(const rawbuf_memory_space* space, void* data, int64_t size);

// A copy of a raw buffer's bytes.
uint8_t* contents(const rawbuf_raw* raw);

// The path of a new file with these bytes, which is removed when the case ends.
const char* file_with(const void* data, size_t size);

// Likewise of a safetensors file with this header, and then these bytes.
const char* safetensors_with(const char* header, const void* data, size_t size);

rawbuf_shape* shape_of(const char* text);

// A ready array in device_memory(), from one host array. A null `host_shape` is row-major.
rawbuf_buffer* buffer_from(const char* shape, const char* host_shape, rawbuf_host_array array);

// Likewise from dense row-major data.
rawbuf_buffer* buffer_with(const char* shape, const void* data, int64_t size);
#define BUFFER_OF(shape, array) buffer_with(shape, array, sizeof(array))

// A u8[4] that already holds `text`, but is defined only by `definition`.
rawbuf_buffer* buffer_after(rawbuf_event* definition, const char text[4]);

rawbuf_event* ready_event(const rawbuf_buffer* buffer);

// An alias of a buffer that has become ready.
rawbuf_raw* bytes_of(const rawbuf_buffer* buffer);

// Redzones in device_memory(), with these options.
#define REDZONES_WITH(...) \
  NEW(redzones, redzones_create, device_memory(), STRUCT(redzone_options, __VA_ARGS__))

// Delayed memory, which the case must allocate or fail.
typedef struct {
  rawbuf_raw* raw;
  rawbuf_delayed* delayed;
} Delayed;

Delayed new_delayed(const rawbuf_memory_space* space, int64_t size);

// A buffer in device_memory(), and the upload that will define it.
typedef struct {
  rawbuf_buffer* buffer;
  rawbuf_upload* upload;
} Upload;

Upload new_upload(const char* shape);

// A buffer in device_memory(), which the case must fulfil or fail.
typedef struct {
  rawbuf_buffer* buffer;
  rawbuf_fulfiller* fulfiller;
} Placeholder;

Placeholder new_placeholder(const char* shape);

// An event that the case settles. A failed gate gives DATA_LOSS and "the gate failed".
typedef struct {
  rawbuf_promise* promise;
  rawbuf_event* event;
} Gate;

Gate new_gate(void);
void open_gate(Gate gate);
void fail_gate(Gate gate);
#define ENDS_AS_GATE_DID(event) ENDS_WITH(DATA_LOSS, "the gate failed", event)

// The event stays pending until this opens or fails the gate, and then ends as the gate did.
#define SUCCEEDS_AFTER(gate, event) check_follows(TEST_HERE, #event, event, gate, true)
#define FAILS_AFTER(gate, event) check_follows(TEST_HERE, #event, event, gate, false)

// The event of a gate that has failed.
rawbuf_event* failed_event(void);

// Callbacks that raise an atomic_int. That of an event expects success.
void count_call(void* count);
void count_release(void* data, void* count);
void count_success(rawbuf_error* error, void* count);
rawbuf_error* count_send(const void* data, int64_t size, void* count);

// Event callbacks that give the result to a promise, and that throw it away.
void set_promise(rawbuf_error* error, void* promise);
void ignore_result(rawbuf_error* error, void* unused);

// A factory that knows no source.
rawbuf_error* decline(const rawbuf_source* source, void* user_data, rawbuf_raw** raw);

// A thread, which the case must join.
typedef struct Thread Thread;
Thread* start_thread(void (*run)(void*), void* argument);
void join_thread(Thread* thread);

void sleep_ms(int milliseconds);

// ---- The rest serves the macros above ----

typedef void (*Destructor)(void*);

#define DESTRUCTOR(handle)                                            \
  _Generic((handle),                                                  \
      rawbuf_block_pool*: (Destructor)rb->block_pool_destroy,         \
      rawbuf_block_table*: (Destructor)rb->block_table_destroy,       \
      rawbuf_buffer*: (Destructor)rb->buffer_destroy,                 \
      rawbuf_channels*: (Destructor)rb->channels_destroy,             \
      rawbuf_agent*: (Destructor)rb->agent_destroy,                   \
      rawbuf_card*: (Destructor)rb->card_destroy,                     \
      rawbuf_checkpoint*: (Destructor)rb->checkpoint_destroy,         \
      rawbuf_client*: (Destructor)rb->client_destroy,                 \
      rawbuf_comparison*: (Destructor)rb->comparison_destroy,         \
      rawbuf_event*: (Destructor)rb->event_destroy,                   \
      rawbuf_hold*: (Destructor)rb->hold_destroy,                     \
      rawbuf_inbox*: (Destructor)rb->inbox_destroy,                   \
      rawbuf_kernel_buffers*: (Destructor)rb->kernel_buffers_destroy, \
      rawbuf_medium*: (Destructor)rb->medium_destroy,                 \
      rawbuf_promise*: (Destructor)rb->promise_destroy,               \
      rawbuf_raw*: (Destructor)rb->raw_destroy,                       \
      rawbuf_redzones*: (Destructor)rb->redzones_destroy,             \
      rawbuf_report*: (Destructor)rb->report_destroy,                 \
      rawbuf_shape*: (Destructor)rb->shape_destroy,                   \
      rawbuf_upload*: (Destructor)rb->upload_destroy,                 \
      rawbuf_server*: (Destructor)rb->server_destroy,                 \
      rawbuf_plan*: (Destructor)rb->plan_destroy,                     \
      rawbuf_view_copy*: (Destructor)rb->view_copy_destroy,           \
      rawbuf_writer*: (Destructor)rb->writer_destroy,                 \
      void*: free)

void* keep(void* handle, Destructor destroy);
void check_status(TestPlace place, const char* name, rawbuf_error* error, int code,
                  const char* part);
void check_event(TestPlace place, const char* name, const rawbuf_event* event, int code,
                 const char* part);
void check_pending(TestPlace place, const char* name, const rawbuf_event* event);
void check_follows(TestPlace place, const char* name, const rawbuf_event* event, Gate gate,
                   bool opens);
void check_holds(TestPlace place, const char* name, const rawbuf_raw* raw, const void* data,
                 int64_t size);
void check_reads(TestPlace place, const char* name, const rawbuf_buffer* buffer, const void* data,
                 int64_t size);
