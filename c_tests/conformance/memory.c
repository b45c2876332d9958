// Foreign, constant and delayed memory, and allocators written in C.

#include <pthread.h>

#include "fixture.h"

typedef struct {
  atomic_int calls;
  void* data;
  pthread_t thread;
} Release;

static void note_release(void* data, void* user_data) {
  Release* release = user_data;
  release->data = data;
  release->thread = pthread_self();
  release->calls++;
}

static rawbuf_raw* wrap(const rawbuf_raw* owner, uint32_t flags, Release* release) {
  return NEW(raw, raw_wrap, rb->raw_memory_space(owner), rb->raw_device_pointer(owner),
             rb->raw_size(owner), flags, release ? note_release : NULL, release);
}

TEST(foreign_memory_is_released_once_by_its_last_user) {
  rawbuf_raw* owner = RAW_OF("abc");
  Release release = {0};
  rawbuf_raw* raw = wrap(owner, 0, &release);
  rawbuf_raw* slice = NEW(raw, raw_slice, raw, 1, 2);
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape_of("u8[4]"), NOW);
  CHECK_EQ(bytes_in_use(), 4);
  drop(raw);
  drop(buffer);
  CHECK_EQ(release.calls, 0);
  drop(slice);
  CHECK_EQ(release.calls, 1);
  CHECK(release.data == rb->raw_device_pointer(owner));
  CHECK(pthread_equal(release.thread, pthread_self()));
}

TEST(foreign_memory_is_not_released_under_work_in_flight) {
  Release release = {0};
  rawbuf_raw *owner = NEW(raw, raw_allocate, device_memory(), LARGE),
             *raw = wrap(owner, 0, &release);
  Gate gate = new_gate();
  rawbuf_event* filled = START(raw_fill, raw, 0, LARGE, "x", 1, AFTER(gate.event));
  drop(raw);
  STAYS_PENDING(filled);
  CHECK_EQ(release.calls, 0);
  open_gate(gate);
  SUCCEEDS(filled);
  EVENTUALLY(release.calls == 1);
  CHECK_HOLDS_ONLY(owner, 'x');
}

TEST(misaligned_view_can_be_wrapped_and_uploaded) {
  float* view = (float*)KEEP(aligned_alloc(64, 64)) + 1;
  memcpy(view, FLOATS(1, 2, 3), 12);
  rawbuf_raw* alias = raw_over(host_memory(), view, 12);
  CHECK(rb->raw_host_pointer(alias) == view);
  RUN(raw_write, alias, 4, FLOATS(9), 4);
  CHECK_READS(buffer_with("f32[3]", view, 12), FLOATS(1, 9, 3));
}

TEST(constant_memory_needs_no_release) {
  static char constant[] = "constant";
  drop(raw_over(host_memory(), constant, sizeof constant));
  CHECK_HOLDS(raw_over(host_memory(), constant, sizeof constant), "constant");
  CHECK_EQ(rb->raw_size(raw_over(host_memory(), NULL, 0)), 0);
}

TEST(read_only_memory_refuses_every_write) {
  rawbuf_raw *other = RAW_OF("xyz"), *whole = wrap(RAW_OF("abc"), RAWBUF_READ_ONLY, NULL);
  rawbuf_raw* raw = NEW(raw, raw_slice, whole, 0, 4);
  rawbuf_shape* shape = shape_of("u8[4]");
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape, NOW);
  CHECK(!rb->raw_is_mutable(raw));
  REFUSED(INVALID_ARGUMENT, "read-only", raw_write, raw, 0, "x", 1, NOW);
  REFUSED(INVALID_ARGUMENT, "read-only", raw_fill, raw, 0, 4, "x", 1, NOW);
  REFUSED(INVALID_ARGUMENT, "read-only", raw_copy, other, 0, raw, 0, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "read-only", copy_ranges, other, DIMS(0), raw, DIMS(0), NULL, 1, 1,
          NOW);
  REFUSED(INVALID_ARGUMENT, "read-only", raw_write_region, raw, shape, DIMS(0), DIMS(1),
          &DENSE("x"), NOW);
  REFUSED(INVALID_ARGUMENT, "read-only", buffer_write_literal, buffer, NULL, ARRAYS(DENSE("xyz")),
          NOW);
  FAILS(INVALID_ARGUMENT, "read-only", rb->raw_copy_to(other, raw, NOW, NULL, NULL, NULL));
  CHECK_READS(buffer, "abc");
}

TEST(delayed_memory_has_a_size_first_and_queues_copies) {
  static const char text[30] = "written before it had a place";
  char tail[6] = {0};
  Delayed late = new_delayed(device_memory(), sizeof text);
  rawbuf_raw* slice = NEW(raw, raw_slice, late.raw, 24, 6);
  rawbuf_event* allocated = START(raw_allocation_event, slice);
  rawbuf_event* written = START(raw_write, late.raw, 0, text, sizeof text, NOW);
  rawbuf_event* read = START(raw_read, slice, 0, tail, 6, AFTER(written));
  CHECK_EQ(rb->raw_size(late.raw), 30);
  CHECK(!rb->raw_device_pointer(slice) && !rb->raw_host_pointer(slice));
  REFUSED(INVALID_ARGUMENT, "invalid offset", raw_write, late.raw, 30, text, 1, NOW);
  STAYS_PENDING(written);
  CHECK(!rb->event_is_done(allocated));
  CHECK_EQ(bytes_in_use(), 0);

  OK(rb->delayed_allocate(late.delayed, NULL));
  SUCCEEDS(allocated);
  SUCCEEDS(read);
  CHECK_STR_EQ(tail, "place");
  CHECK_HOLDS(late.raw, text);
}

TEST(delayed_memory_that_fails_fails_queued_and_later_copies) {
  Delayed late = new_delayed(device_memory(), 4);
  rawbuf_event* queued = START(raw_fill, late.raw, 0, 4, "x", 1, NOW);
  rb->delayed_fail(late.delayed, rb->error_create(RAWBUF_UNAVAILABLE, "not today"));
  ENDS_WITH(UNAVAILABLE, "not today", queued);
  ENDS_WITH(UNAVAILABLE, "not today", START(raw_allocation_event, late.raw));
  ENDS_WITH(UNAVAILABLE, "not today", START(raw_write, late.raw, 0, "abc", 4, NOW));

  Delayed abandoned = new_delayed(device_memory(), 4);
  rb->delayed_fail(abandoned.delayed, NULL);
  ENDS_WITH(CANCELLED, "", START(raw_allocation_event, abandoned.raw));
}

TEST(delayed_allocation_that_is_impossible_fails_those_who_wait) {
  Delayed late = new_delayed(device_memory(), (int64_t)1 << 60);
  rawbuf_event* queued = START(raw_write, late.raw, 0, "abc", 4, NOW);
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, late.raw, shape_of("u8[4]"), NOW);
  FAILS(RESOURCE_EXHAUSTED, "bytes", rb->delayed_allocate(late.delayed, NULL));
  ENDS_WITH(RESOURCE_EXHAUSTED, "bytes", queued);
  ENDS_WITH(RESOURCE_EXHAUSTED, "bytes", ready_event(buffer));
}

// Hands out one block of device memory, at `skew` bytes from its start, to one user at a time.
typedef struct {
  rawbuf_allocator allocator;
  char* block;
  size_t skew, alignment;
  atomic_size_t lent;
} Lender;

enum { BLOCK_SIZE = 256 };

static void* lend(size_t size, size_t alignment, void* user_data) {
  Lender* lender = user_data;
  CHECK_GT(size, 0);
  if (lender->lent || size > BLOCK_SIZE) return NULL;
  lender->lent = size;
  lender->alignment = alignment;
  return lender->block + lender->skew;
}

static void take_back(void* data, size_t size, void* user_data) {
  Lender* lender = user_data;
  CHECK(data == lender->block + lender->skew);
  CHECK_EQ(atomic_exchange(&lender->lent, 0), size);
}

static Lender* new_lender(void) {
  Lender* lender = KEEP(calloc(1, sizeof *lender));
  lender->allocator = (rawbuf_allocator){sizeof lender->allocator, lend, take_back, lender};
  lender->block = rb->raw_device_pointer(raw_filled(2 * BLOCK_SIZE, 0));
  return lender;
}

static void check_lent_until_dropped(Lender* lender, rawbuf_raw* raw) {
  CHECK(rb->raw_device_pointer(raw) == lender->block);
  CHECK_EQ(lender->alignment, 64);
  CHECK_GE(lender->lent, rb->raw_size(raw));
  RUN(raw_fill, raw, 0, rb->raw_size(raw), "x", 1);
  drop(raw);
  EVENTUALLY(!lender->lent);
}

TEST(allocator_supplies_memory_and_gets_it_back) {
  Lender* lender = new_lender();
  const rawbuf_allocator* allocator = &lender->allocator;
  check_lent_until_dropped(lender, NEW(raw, raw_allocate_with, device_memory(), 100, allocator));
  check_lent_until_dropped(lender, NEW(raw, raw_allocate_with, device_memory(), 0, allocator));
  Delayed late = new_delayed(device_memory(), 30);
  OK(rb->delayed_allocate(late.delayed, allocator));
  check_lent_until_dropped(lender, late.raw);
}

TEST(allocator_of_a_space_is_set_once_and_serves_its_buffers) {
  Lender* lender = new_lender();
  OK(rb->memory_space_set_allocator(device_memory(), &lender->allocator));
  FAILS(ALREADY_EXISTS, "already",
        rb->memory_space_set_allocator(device_memory(), &lender->allocator));
  lender->allocator = (rawbuf_allocator){0};
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_raw* raw = bytes_of(buffer);
  drop(buffer);
  check_lent_until_dropped(lender, raw);
}

TEST(allocator_that_fails_or_misaligns_gives_an_error) {
  Lender* lender = new_lender();
  REFUSED(RESOURCE_EXHAUSTED, "257", raw_allocate_with, device_memory(), 257, &lender->allocator);
  lender->skew = 8;
  REFUSED(INVALID_ARGUMENT, "aligned", raw_allocate_with, device_memory(), 8, &lender->allocator);
  CHECK_EQ(lender->lent, 0);
  lender->allocator.deallocate = NULL;
  REFUSED(INVALID_ARGUMENT, "deallocate", raw_allocate_with, device_memory(), 8,
          &lender->allocator);
}

TEST(delayed_allocation_with_a_bad_allocator_gives_queued_copies_that_error) {
  Delayed late = new_delayed(device_memory(), 4);
  rawbuf_event* queued = START(raw_write, late.raw, 0, "abc", 4, NOW);
  FAILS(INVALID_ARGUMENT, "struct_size",
        rb->delayed_allocate(late.delayed, &(rawbuf_allocator){0}));
  ENDS_WITH(INVALID_ARGUMENT, "struct_size", queued);
}
