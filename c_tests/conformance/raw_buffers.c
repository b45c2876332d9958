// Raw buffers, slices and fills.

#include "fixture.h"

TEST(raw_buffer_knows_its_size_space_and_pointers) {
  const int64_t sizes[] = {0, 1, 100, LARGE};
  for (size_t i = 0; i < SPACE_COUNT * COUNT(sizes); i++) {
    const rawbuf_memory_space* space = some_space(i % SPACE_COUNT);
    rawbuf_raw* raw = NEW(raw, raw_allocate, space, sizes[i / SPACE_COUNT]);
    void* address = rb->raw_device_pointer(raw);
    CHECK_EQ(rb->raw_size(raw), sizes[i / SPACE_COUNT]);
    CHECK(rb->raw_memory_space(raw) == space);
    CHECK(rb->raw_is_mutable(raw));
    CHECK(address && (uintptr_t)address % 64 == 0);
    CHECK(rb->raw_host_pointer(raw) == (rb->memory_space_is_host_visible(space) ? address : NULL));
    SUCCEEDS(START(raw_allocation_event, raw));
  }
}

TEST(raw_host_pointer_leads_to_the_bytes) {
  rawbuf_raw* raw = raw_in(space_of(the_client(), 0, "pinned_host"), "abc", 4);
  char* bytes = rb->raw_host_pointer(raw);
  CHECK_STR_EQ(bytes, "abc");
  bytes[1] = 'X';
  CHECK_HOLDS(raw, "aXc");
}

TEST(slice_shares_a_range_of_its_parent) {
  rawbuf_raw* whole = RAW_OF("0123456789");
  rawbuf_raw* inner = NEW(raw, raw_slice, NEW(raw, raw_slice, whole, 2, 6), 1, 3);
  CHECK_HOLDS(inner, BYTES('3', '4', '5'));
  CHECK_EQ(rb->raw_device_pointer(inner), (uintptr_t)rb->raw_device_pointer(whole) + 3);
  CHECK(rb->raw_memory_space(inner) == device_memory());
  RUN(raw_write, inner, 1, "xy", 2);
  CHECK_HOLDS(whole, "0123xy6789");
}

TEST(slice_has_bounds_of_its_own) {
  rawbuf_raw* slice = NEW(raw, raw_slice, raw_filled(16, 0), 4, 4);
  REFUSED(INVALID_ARGUMENT, "4 bytes", raw_write, slice, 1, "abcd", 4, NOW);
  REFUSED(INVALID_ARGUMENT, "offset -1", raw_slice, slice, -1, 2);
  CHECK_EQ(rb->raw_size(NEW(raw, raw_slice, slice, 4, 0)), 0);
}

TEST(slice_keeps_the_memory_alive) {
  rawbuf_raw* whole = RAW_OF("abcdefg");
  rawbuf_raw* tail = NEW(raw, raw_slice, whole, 4, 4);
  drop(whole);
  CHECK_EQ(bytes_in_use(), 8);
  CHECK_HOLDS(tail, "efg");
  drop(tail);
  EVENTUALLY(bytes_in_use() == 0);
}

static void check_fill(const rawbuf_memory_space* space, int64_t offset, int64_t size,
                       size_t period) {
  const uint8_t* pattern = host_noise(period, 1);
  int64_t total = offset + size + 5;
  uint8_t* expected = host_filled(total, UNTOUCHED);
  rawbuf_raw* raw = raw_in(space, expected, total);
  RUN(raw_fill, raw, offset, size, pattern, period);
  for (int64_t i = 0; i < size; i++) expected[offset + i] = pattern[i & (period - 1)];
  CHECK_HOLDS_BYTES(raw, expected, total);
}

TEST(fill_repeats_each_size_of_pattern_at_any_offset) {
  for (size_t period = 1; period <= 16; period *= 2) {
    for (size_t space = 0; space < SPACE_COUNT; space++) {
      check_fill(some_space(space), space, 0, period);
      check_fill(some_space(space), space, 37 * period, period);
    }
  }
}

TEST(fill_of_a_large_range_keeps_the_phase) { check_fill(device_memory(), 3, 3 * MIB + 48, 16); }

TEST(fill_waits_and_copies_its_pattern) {
  rawbuf_raw* raw = raw_filled(4, 0);
  uint8_t pattern[] = {1, 2};
  Gate gate = new_gate();
  rawbuf_event* filled = START(raw_fill, raw, 0, 4, pattern, 2, AFTER(gate.event));
  pattern[0] = 9;
  STAYS_PENDING(filled);
  CHECK_HOLDS_ONLY(raw, 0);
  open_gate(gate);
  SUCCEEDS(filled);
  CHECK_HOLDS(raw, BYTES(1, 2, 1, 2));
}

TEST(fill_refuses_a_bad_pattern) {
  rawbuf_raw* raw = raw_filled(96, UNTOUCHED);
  const uint8_t pattern[32] = {0};
  REFUSED(INVALID_ARGUMENT, "not 0", raw_fill, raw, 0, 96, pattern, 0, NOW);
  REFUSED(INVALID_ARGUMENT, "not 3", raw_fill, raw, 0, 96, pattern, 3, NOW);
  REFUSED(INVALID_ARGUMENT, "not 32", raw_fill, raw, 0, 96, pattern, 32, NOW);
  REFUSED(INVALID_ARGUMENT, "multiple", raw_fill, raw, 0, 6, pattern, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "pattern", raw_fill, raw, 0, 96, NULL, 1, NOW);
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
}
