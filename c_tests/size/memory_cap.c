// Under a cap on memory, a call gives RESOURCE_EXHAUSTED or works, and the client stays usable.

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>

#include "child.h"
#include "inputs.h"

// ---- The cap ----

// Makes the heap take from the system only what it needs, and give back what it does not.
static void tighten_the_heap(void) {
  CHECK(mallopt(M_ARENA_MAX, 1) && mallopt(M_MMAP_THRESHOLD, 64 * KIB));
}

static size_t mapped_bytes(void) {
  char text[64] = {0};
  int file = open("/proc/self/statm", O_RDONLY);
  CHECK_GT(read(file, text, sizeof text - 1), 0);
  close(file);
  return atol(text) * getpagesize();
}

static void set_cap(rlim_t bytes) {
  struct rlimit limit;
  CHECK_EQ(getrlimit(RLIMIT_AS, &limit), 0);
  limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
  CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

static void leave_room(size_t bytes) {
  malloc_trim(0);
  set_cap(mapped_bytes() + bytes);
}

static void check_usable(void) {
  uint8_t* data = host_noise(LARGE, 1);
  CHECK_HOLDS_BYTES(raw_with(data, LARGE), data, LARGE);
}

// ---- Bookkeeping ----

// The library counts on this much when it starts a call.
enum { LEAST_ROOM = MIB };

static const Input* input;
static const char* measuring;
static size_t room;

void start_measuring(const char* call) {
  measuring = call;
  leave_room(room = LEAST_ROOM);
}

// Each attempt has half as much room again, until one succeeds.
bool measured(rawbuf_error* error) {
  set_cap(RLIM_INFINITY);
  if (!error) return true;
  if (rb->error_code(error) != RAWBUF_RESOURCE_EXHAUSTED || room > 512 * MIB) {
    FAIL("with %zu bytes left, %s gave \"%s\"", room, measuring, rb->error_message(error));
  }
  rb->error_destroy(error);
  leave_room(room += room / 2);
  return false;
}

static void run_input(void) {
  tighten_the_heap();
  // A device's own start is not what is measured.
  RAW_OF("start");
  input->run(input->count);
  check_usable();
}

TEST(bookkeeping_that_does_not_fit_is_refused) {
  for (input = inputs; input < inputs + input_count; input++) {
    fprintf(stderr, "%s\n", input->name);
    in_child(run_input);
  }
}

// ---- Buffers ----

// Allocates until it is refused, and gives how many buffers there are.
static size_t fill_up(const rawbuf_memory_space* space, int64_t size, rawbuf_raw** raws,
                      size_t most) {
  rawbuf_error* error;
  size_t count = 0;
  while (!(error = rb->raw_allocate(space, size, &raws[count]))) CHECK_LT(++count, most);
  FAILS(RESOURCE_EXHAUSTED, "", error);
  return count;
}

// Takes all the memory that `space` can get, in ever smaller buffers, and sees that it comes back.
static void exhaust_and_recover(const rawbuf_memory_space* space) {
  static rawbuf_raw* raws[1 << 17];
  const int64_t sizes[] = {8 * MIB, MIB, 40 * KIB, 700};
  for (int round = 0; round < 2; round++) {
    size_t count = 0;
    for (size_t i = 0; i < COUNT(sizes); i++) {
      count += fill_up(space, sizes[i], raws + count, COUNT(raws) - count);
    }
    CHECK_GE(stats_of(space).bytes_in_use, 8 * MIB);
    while (count > 0) rb->raw_destroy(raws[--count]);
    CHECK_EQ(stats_of(space).bytes_in_use, 0);
    rawbuf_raw* again = raw_in(space, "abc", 4);
    CHECK_HOLDS(again, "abc");
    drop(again);
  }
}

TEST(address_space_runs_out_cleanly_in_every_kind_of_memory) {
  tighten_the_heap();
  FOR_EACH_KIND(kind) {
    const rawbuf_memory_space* space = space_of(the_client(), 0, kind);
    rawbuf_raw* first = raw_in(space, "start", 6);
    CHECK_HOLDS(first, "start");
    drop(first);
    leave_room(40 * MIB);
    exhaust_and_recover(space);
    set_cap(RLIM_INFINITY);
  }
  check_usable();
}

TEST(cached_memory_is_given_up_for_bookkeeping) {
  tighten_the_heap();
  size_t count = 1 << 15;
  rawbuf_event *gate = new_gate().event, **events = KEEP(malloc(count * sizeof gate));
  for (size_t i = 0; i < count; i++) events[i] = gate;
  drop(NEW(raw, raw_allocate, host_memory(), 64 * MIB));
  leave_room(LEAST_ROOM);
  START(event_join, events, count);
  CHECK_EQ(stats_of(host_memory()).pool_bytes, 0);
}

TEST(memory_limit_runs_out_cleanly) {
  exhaust_and_recover(space_of(new_client("memory_limit_bytes", "33554432"), 0, NULL));
}

TEST(every_way_to_allocate_is_refused_at_the_limit_and_takes_nothing) {
  rawbuf_client* client = new_client("memory_limit_bytes", "4194304");
  const rawbuf_memory_space* space = space_of(client, 0, NULL);
  const rawbuf_shape* large = shape_of("u8[5242893]");
  uint8_t* data = host_noise(LARGE, 1);
  rawbuf_host_array array = {.data = data, .size = LARGE};
  rawbuf_buffer *elsewhere = buffer_with("u8[5242893]", data, LARGE), *unused;
#define NO_ROOM(...) REFUSED(RESOURCE_EXHAUSTED, "limit", __VA_ARGS__)
  NO_ROOM(buffer_allocate, space, shape_of("(u8[1048576], u8[5242893])"));
  NO_ROOM(buffer_allocate_destination, space, large, 0, NOW);
  NO_ROOM(buffer_from_literal, space, large, NULL, &array, 1);
  NO_ROOM(buffer_copy_to_space, elsewhere, space);
  NO_ROOM(upload_create, space, large, &unused);
  NO_ROOM(infeed_push, device_of(client, 0), large, &array, 1, 0);
  NO_ROOM(outfeed_push, device_of(client, 0), elsewhere, 0);
  NO_ROOM(redzones_allocate, NEW(redzones, redzones_create, space, NULL), "name", 1);
  NO_ROOM(kernel_buffers_create, space, shape_of("()"), large, NULL);
  FAILS(RESOURCE_EXHAUSTED, "limit", rb->delayed_allocate(new_delayed(space, LARGE).delayed, NULL));

  PJRT_Client* pjrt = client_as_pjrt(client);
  PJRT_Device* device = CALL(Client_Devices, .client = pjrt).devices[0];
  CALL_FAILS(RESOURCE_EXHAUSTED, "limit", Client_BufferFromHostBuffer, .client = pjrt,
             .device = device, .type = TYPE(U8), DIMS_ARE(LARGE), .data = data);
  CALL_FAILS(RESOURCE_EXHAUSTED, "limit", Client_CreateUninitializedBuffer, .client = pjrt,
             .device = device, SHAPE_IS(U8, LARGE));
  CALL_FAILS(RESOURCE_EXHAUSTED, "limit", Buffer_CopyToDevice, .buffer = as_pjrt(elsewhere),
             .dst_device = device);

  CHECK_EQ(stats_of(space).bytes_in_use, 0);
  CHECK_HOLDS_BYTES(raw_in(space, data, 4 * MIB), data, 4 * MIB);
}
