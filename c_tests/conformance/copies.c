// Single raw copies: directions, overlap and order.

#include "fixture.h"

TEST(write_and_read_touch_only_their_range) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    rawbuf_raw* raw = raw_in(some_space(i), "........", 9);
    RUN(raw_write, raw, 3, "abc", 3);
    CHECK_HOLDS(raw, "...abc..");
    char found[] = "------";
    RUN(raw_read, raw, 2, found + 1, 4);
    CHECK_STR_EQ(found, "-.abc-");
  }
}

TEST(range_may_end_at_the_end_or_be_empty) {
  rawbuf_raw* raw = raw_filled(4, 0);
  RUN(raw_write, raw, 2, "ab", 2);
  RUN(raw_write, raw, 4, NULL, 0);
  RUN(raw_read, raw, 4, NULL, 0);
  RUN(raw_copy, raw, 4, NEW(raw, raw_allocate, device_memory(), 0), 0, 0);
  CHECK_HOLDS(raw, BYTES(0, 0, 'a', 'b'));
}

TEST(copy_honours_both_offsets_between_any_two_spaces) {
  const uint8_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uint8_t zeros[16] = {0}, expected[16] = {[9] = 3, 4, 5, 6};
  for (size_t from = 0; from < SPACE_COUNT; from++) {
    for (size_t to = 0; to < SPACE_COUNT; to++) {
      rawbuf_raw* src = raw_in(some_space(from), counting, 16);
      rawbuf_raw* dst = raw_in(some_space(to), zeros, 16);
      RUN(raw_copy, src, 3, dst, 9, 4);
      CHECK_HOLDS(dst, expected);
      CHECK_HOLDS(src, counting);
    }
  }
}

TEST(large_misaligned_copies_pass_through_every_space) {
  uint8_t *data = host_noise(LARGE + 1, 1) + 1, *found = host_filled(LARGE + 3, 0) + 3;
  rawbuf_raw* raw = NEW(raw, raw_allocate, some_space(0), LARGE);
  rawbuf_event* last = START(raw_write, raw, 0, data, LARGE, NOW);
  for (size_t i = 1; i < SPACE_COUNT; i++) {
    rawbuf_raw* next = NEW(raw, raw_allocate, some_space(i), LARGE + i);
    last = START(raw_copy, raw, i - 1, next, i, LARGE, AFTER(last));
    raw = next;
  }
  SUCCEEDS(START(raw_read, raw, SPACE_COUNT - 1, found, LARGE, AFTER(last)));
  CHECK_BYTES(found, data, LARGE);
}

// The two ends are different handles, so only their addresses show the overlap.
static void check_overlap(int64_t from, int64_t to, int64_t size) {
  int64_t total = from + to + size;
  uint8_t* model = host_noise(total, 1);
  rawbuf_raw* raw = raw_with(model, total);
  rawbuf_raw* alias = raw_over(device_memory(), rb->raw_device_pointer(raw), total);
  RUN(raw_copy, raw, from, alias, to, size);
  memmove(model + to, model + from, size);
  CHECK_HOLDS_BYTES(raw, model, total);
}

TEST(overlapping_copy_behaves_like_memmove) {
  check_overlap(0, 1, 100);
  check_overlap(1, 0, 100);
  check_overlap(7, 7, 100);
  check_overlap(0, 99, 100);
}

TEST(large_overlapping_copy_behaves_like_memmove) {
  check_overlap(0, 1, LARGE);
  check_overlap(4097, 0, LARGE);
  check_overlap(0, 2 * MIB + 1, LARGE);
}

TEST(host_pointer_into_the_buffer_behaves_like_memmove) {
  uint8_t* model = host_noise(LARGE, 1);
  rawbuf_raw* raw = raw_in(host_memory(), model, LARGE);
  RUN(raw_write, raw, 9, rb->raw_host_pointer(raw), LARGE - 9);
  memmove(model + 9, model, LARGE - 9);
  CHECK_HOLDS_BYTES(raw, model, LARGE);
}

TEST(copy_waits_for_its_dependencies_and_nothing_else) {
  rawbuf_raw* raw = RAW_OF("....");
  Gate first = new_gate(), second = new_gate();
  rawbuf_event* late = START(raw_write, raw, 0, "ab", 2, AFTER(first.event, second.event));
  RUN(raw_write, raw, 1, "xy", 2);
  open_gate(first);
  STAYS_PENDING(late);
  CHECK_HOLDS(raw, ".xy.");
  open_gate(second);
  SUCCEEDS(late);
  CHECK_HOLDS(raw, "aby.");
}

TEST(failed_dependency_moves_nothing) {
  rawbuf_raw *raw = raw_filled(4, UNTOUCHED), *other = RAW_OF("abc");
  uint8_t* host = host_filled(4, UNTOUCHED);
  rawbuf_copy entry = {.src = other, .dst = raw, .size = 4};
  Gate late = new_gate();
  rawbuf_event* gates[] = {failed_event(), late.event};
  rawbuf_event* work[2][6];
  for (size_t i = 0; i < 2; i++) {
    work[i][0] = START(raw_write, raw, 0, "abc", 4, &gates[i], 1);
    work[i][1] = START(raw_read, other, 0, host, 4, &gates[i], 1);
    work[i][2] = START(raw_copy, other, 0, raw, 0, 4, &gates[i], 1);
    work[i][3] = START(raw_fill, raw, 0, 4, "a", 1, &gates[i], 1);
    work[i][4] = START(copy_batch, &entry, 1, &gates[i], 1);
    work[i][5] = START(raw_write, raw, 0, NULL, 0, &gates[i], 1);
  }
  fail_gate(late);
  for (size_t i = 0; i < 2 * COUNT(work[0]); i++) ENDS_AS_GATE_DID(work[i % 2][i / 2]);
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
  CHECK_FILLED(host, UNTOUCHED, 4);
}

TEST(ordered_writes_to_one_block_leave_the_last) {
  enum { SIZE = 2 * MIB };
  uint8_t *large = host_filled(SIZE, 'A'), *small = host_filled(64, 'B');
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), SIZE);
  for (int round = 0; round < 8; round++) {
    uint8_t found[64] = {0};
    rawbuf_event* a = START(raw_write, raw, 0, large, SIZE, NOW);
    rawbuf_event* b = START(raw_write, raw, SIZE - 64, small, 64, AFTER(a));
    SUCCEEDS(START(raw_read, raw, SIZE - 64, found, 64, AFTER(b)));
    CHECK_FILLED(found, 'B', 64);
  }
}

TEST(pinned_source_may_be_reused_once_the_event_fires) {
  uint8_t* data = host_noise(LARGE, 1);
  void* pinned =
      rb->raw_host_pointer(raw_in(space_of(the_client(), 0, "pinned_host"), data, LARGE));
  rawbuf_raw* raw = raw_with(pinned, LARGE);
  memset(pinned, 0, LARGE);
  CHECK_HOLDS_BYTES(raw, data, LARGE);
}

TEST(work_in_flight_keeps_its_memory_alive) {
  uint8_t *data = host_noise(LARGE, 1), *found = host_filled(LARGE, 0);
  rawbuf_raw *src = raw_with(data, LARGE), *dst = NEW(raw, raw_allocate, device_memory(), LARGE);
  Gate gate = new_gate();
  rawbuf_event* copied = START(raw_copy, src, 0, dst, 0, LARGE, AFTER(gate.event));
  rawbuf_event* read = START(raw_read, dst, 0, found, LARGE, AFTER(copied));
  drop(src);
  drop(dst);
  drop(copied);
  CHECK_EQ(bytes_in_use(), 2 * LARGE);
  open_gate(gate);
  SUCCEEDS(read);
  CHECK_BYTES(found, data, LARGE);
  EVENTUALLY(bytes_in_use() == 0);
}

static void copy_back_and_forth(void* raw) {
  for (uint32_t round = 0; round < 50; round++) {
    uint8_t* data = host_noise(rb->raw_size(raw), (uintptr_t)raw + round);
    RUN(raw_write, raw, 0, data, rb->raw_size(raw));
    CHECK_HOLDS_BYTES(raw, data, rb->raw_size(raw));
  }
}

TEST(threads_may_copy_to_neighbouring_ranges_at_once) {
  Thread* threads[4];
  rawbuf_raw* raw = raw_filled(COUNT(threads) * 1001, 0);
  for (size_t i = 0; i < COUNT(threads); i++) {
    threads[i] = start_thread(copy_back_and_forth, NEW(raw, raw_slice, raw, i * 1001, 1001));
  }
  for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
}
