// Many copies with one event.

#include "fixture.h"

TEST(batch_mixes_every_direction) {
  rawbuf_raw *src = RAW_OF("abcd"), *dst = RAW_OF("....");
  rawbuf_raw* far = raw_in(some_space(SPACE_COUNT - 1), "....", 5);
  char host[] = "....";
  rawbuf_copy copies[] = {
      {.src_host = "wxyz", .src_offset = 2, .dst = dst, .dst_offset = 0, .size = 2},
      {.src = src, .src_offset = 1, .dst = dst, .dst_offset = 3, .size = 1},
      {.src = src, .src_offset = 0, .dst = far, .dst_offset = 1, .size = 3},
      {.src = src, .src_offset = 2, .dst_host = host, .dst_offset = 2, .size = 2},
      {.src_host = "wxyz", .src_offset = 1, .dst_host = host, .size = 1},
      {.size = 0},
  };
  RUN(copy_batch, copies, COUNT(copies));
  CHECK_HOLDS(dst, "yz.b");
  CHECK_HOLDS(far, ".abc");
  CHECK_STR_EQ(host, "x.cd");
}

TEST(checked_ranges_swap_bytes_and_refuse_two_sources) {
  rawbuf_raw* raw = RAW_OF("abcd");
  const int64_t from[] = {0, 2}, swapped[] = {2, 0}, clashing[] = {0, 1};
  RUN(copy_checked, raw, NULL, from, raw, NULL, swapped, NULL, 2, 2);
  REFUSED(INVALID_ARGUMENT, "entries 0 and 1 both write byte 1", copy_checked, raw, NULL, from, raw,
          NULL, clashing, NULL, 2, 2, NOW);
  CHECK_HOLDS(raw, "cdab");
}

TEST(empty_batch_still_waits) {
  RUN(copy_batch, NULL, 0);
  Gate gate = new_gate();
  FAILS_AFTER(gate, START(copy_batch, NULL, 0, AFTER(gate.event)));
}

TEST(batch_copies_its_list_and_keeps_every_buffer_alive) {
  rawbuf_copy copies[20];
  uint8_t *data = host_noise(COUNT(copies), 1), found[COUNT(copies)] = {0};
  for (size_t i = 0; i < COUNT(copies); i++) {
    copies[i] = (rawbuf_copy){.src = raw_with(&data[i], 1), .dst_host = &found[i], .size = 1};
  }
  Gate gate = new_gate();
  rawbuf_event* done = START(copy_batch, copies, COUNT(copies), AFTER(gate.event));
  for (size_t i = 0; i < COUNT(copies); i++) drop(copies[i].src);
  memset(copies, 0xFF, sizeof copies);
  CHECK_EQ(bytes_in_use(), COUNT(copies));
  open_gate(gate);
  SUCCEEDS(done);
  CHECK_BYTES(found, data, COUNT(copies));
}

TEST(batch_is_checked_in_full_before_a_byte_moves) {
  rawbuf_raw* raw = raw_filled(8, UNTOUCHED);
  const rawbuf_copy good = {.src_host = "abcd", .dst = raw, .size = 4};
  const rawbuf_copy bad[] = {
      {.src_host = "abcd", .dst = raw, .dst_offset = 5, .size = 4},
      {.src_host = "abcd", .src_offset = -1, .dst = raw, .size = 1},
      {.src_host = "abcd", .dst = raw, .size = -1},
      {.src = raw, .src_offset = INT64_MAX, .dst = raw, .size = 1},
      {.src = raw, .src_host = "abcd", .dst = raw, .size = 1},
      {.src_offset = 64, .dst = raw, .size = 1},
      {.src = raw, .size = 1},
  };
  for (size_t i = 0; i < COUNT(bad); i++) {
    rawbuf_copy copies[] = {good, bad[i]};
    REFUSED(INVALID_ARGUMENT, "entry 1", copy_batch, copies, 2, NOW);
  }
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
}

TEST(batch_entry_that_overlaps_itself_behaves_like_memmove) {
  rawbuf_raw* raw = RAW_OF("abcdef-uvwxyz");
  RUN(copy_ranges, raw, DIMS(0, 8), raw, DIMS(1, 7), NULL, 5, 2);
  CHECK_HOLDS(raw, "aabcde-vwxyzz");
}

TEST(batch_conflict_spoils_only_the_shared_bytes) {
  rawbuf_raw *src = RAW_OF("aaaabbbb"), *dst = RAW_OF(".......");
  RUN(copy_ranges, src, DIMS(0, 4), dst, DIMS(0, 2), NULL, 4, 2);
  uint8_t* found = contents(dst);
  CHECK_BYTES(found, "aa", 2);
  CHECK_BYTES(found + 4, "bb.", 3);
}

TEST(ranges_take_a_size_each) {
  rawbuf_raw *src = RAW_OF("abcdef"), *dst = RAW_OF("......");
  REFUSED(INVALID_ARGUMENT, "entry 1", copy_ranges, src, DIMS(0, 0), dst, DIMS(0, 5), DIMS(1, 3), 0,
          2, NOW);
  CHECK_HOLDS(dst, "......");
  RUN(copy_ranges, src, DIMS(3, 2, 0), dst, DIMS(0, 4, 5), DIMS(3, 0, 1), 99, 3);
  CHECK_HOLDS(dst, "def..a");
}

TEST(huge_batch_scatters_and_gathers_the_right_bytes) {
  enum { RANGES = 51828, BLOCK = 48, SIZE = RANGES * BLOCK, COPRIME_STEP = 7919 };
  static int64_t in_order[RANGES], shuffled[RANGES];
  uint8_t *data = host_noise(SIZE, 1), *expected = host_filled(SIZE, 0);
  for (int64_t i = 0; i < RANGES; i++) {
    in_order[i] = i * BLOCK;
    shuffled[i] = i * COPRIME_STEP % RANGES * BLOCK;
    memcpy(expected + shuffled[i], data + in_order[i], BLOCK);
  }
  rawbuf_raw *host = raw_in(host_memory(), data, SIZE), *scattered = raw_filled(SIZE, 0);
  RUN(copy_ranges, host, in_order, scattered, shuffled, NULL, BLOCK, RANGES);
  CHECK_HOLDS_BYTES(scattered, expected, SIZE);

  rawbuf_raw* gathered = raw_filled(SIZE, 0);
  RUN(copy_ranges, scattered, shuffled, gathered, in_order, NULL, BLOCK, RANGES);
  CHECK_HOLDS_BYTES(gathered, data, SIZE);
}

TEST(batch_of_very_unequal_entries_moves_them_all) {
  uint8_t* data = host_noise(LARGE, 1);
  rawbuf_raw *src = raw_with(data, LARGE), *dst = raw_filled(LARGE, 0);
  const int64_t offsets[] = {1, 0, LARGE - 7, 4}, sizes[] = {3, 1, 7, LARGE - 11};
  RUN(copy_ranges, src, offsets, dst, offsets, sizes, 0, COUNT(sizes));
  CHECK_HOLDS_BYTES(dst, data, LARGE);
}
