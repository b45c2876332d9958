// Bad ranges, null pointers, unknown types, impossible sizes and the limits. Each is refused at
// once with a message that names the cause, and nothing is written. These cases pin the wording;
// ../entry_points spoils every argument of every call.

#include <stdio.h>

#include "fixture.h"

TEST(bad_range_is_refused_by_every_call_and_never_clamped) {
  const int64_t ranges[][2] = {{1, 8},  {0, 9},         {9, 0},         {-1, 1},
                               {0, -1}, {INT64_MAX, 1}, {1, INT64_MAX}, {INT64_MIN, INT64_MIN}};
  rawbuf_buffer* buffer = buffer_with("u8[8]", host_filled(8, UNTOUCHED), 8);
  rawbuf_raw *raw = bytes_of(buffer), *other = raw_filled(16, 1);
  uint8_t* host = host_filled(16, 1);
  for (size_t i = 0; i < COUNT(ranges); i++) {
    int64_t offset = ranges[i][0], size = ranges[i][1];
    char cause[64];
    snprintf(cause, sizeof cause, "invalid offset %jd or size %jd", (intmax_t)offset,
             (intmax_t)size);
    REFUSED(INVALID_ARGUMENT, cause, raw_read, raw, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, cause, buffer_read_raw, buffer, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, cause, raw_slice, raw, offset, size);
    REFUSED(INVALID_ARGUMENT, cause, raw_fill, raw, offset, size, "x", 1, NOW);
    REFUSED(INVALID_ARGUMENT, cause, raw_copy, raw, offset, other, 0, size, NOW);
    REFUSED(INVALID_ARGUMENT, "invalid", raw_write, raw, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, "invalid", raw_copy, other, 0, raw, offset, size, NOW);
  }
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
  CHECK_HOLDS_ONLY(other, 1);
  CHECK_FILLED(host, 1, 16);
}

TEST(null_data_lists_and_results_are_refused) {
  rawbuf_raw* raw = raw_filled(4, UNTOUCHED);
  REFUSED(INVALID_ARGUMENT, "null", raw_write, raw, 0, NULL, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "null", raw_read, raw, 0, NULL, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "after", raw_write, raw, 0, "abc", 4, NULL, 1);
  REFUSED(INVALID_ARGUMENT, "after", raw_write, raw, 0, "abc", 4, AFTER(NULL));
  REFUSED(INVALID_ARGUMENT, "copies", copy_batch, NULL, 1, NOW);
  REFUSED(INVALID_ARGUMENT, "dst_offsets", copy_ranges, raw, DIMS(0), raw, NULL, NULL, 1, 1, NOW);
  REFUSED(INVALID_ARGUMENT, "dims", shape_array, RAWBUF_F32, NULL, NULL, 1);
  FAILS(INVALID_ARGUMENT, "event", rb->raw_write(raw, 0, "abc", 4, NOW, NULL));
  FAILS(INVALID_ARGUMENT, "event", rb->raw_fill(raw, 0, 4, "a", 1, NOW, NULL));
  FAILS(INVALID_ARGUMENT, "raw", rb->raw_allocate(device_memory(), 4, NULL));
  FAILS(INVALID_ARGUMENT, "callback", rb->event_on_done(new_gate().event, NULL, NULL));
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
  CHECK_EQ(bytes_in_use(), 4);
}

TEST(unknown_type_kind_or_flag_is_refused) {
  REFUSED(INVALID_ARGUMENT, "type", shape_array, 0, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "999", shape_array, 999, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "-1", shape_array, -1, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "7", buffer_hold, BUFFER_OF("u8[2]", "a"), 7);
  REFUSED(INVALID_ARGUMENT, "flags", raw_wrap, host_memory(), "a", 1, 2, NULL, NULL);
}

TEST(invalid_shape_is_refused_by_its_first_use) {
  const char* invalid[][2] = {
      {"f32[4294967296,4294967296]", "overflow"},
      {"f32[4611686018427387904]", "overflow"},
      {"u8[9223372036854775807]{0:T(2)}", "overflow"},
      {"f32[2,2]{0,0}", "permutation"},
      {"f32[2]{0:T(0)}", "tile"},
      {"f32[?]", "no bound"},
      {"u8[<=2147483648]", "32-bit"},
      {"(s32[], f32[8]{0:E(4)})", "4 bits"},
  };
  for (size_t i = 0; i < COUNT(invalid); i++) {
    rawbuf_shape* shape = shape_of(invalid[i][0]);
    REFUSED(INVALID_ARGUMENT, invalid[i][1], buffer_allocate, device_memory(), shape);
    REFUSED(INVALID_ARGUMENT, invalid[i][1], shape_device_size, shape);
  }
  REFUSED(INVALID_ARGUMENT, "negative", shape_array, RAWBUF_F32, DIMS(-1), NULL, 1);
  REFUSED(INVALID_ARGUMENT, "permutation", shape_array, RAWBUF_F32, DIMS(1, 1), DIMS(0, 2), 2);
  CHECK_EQ(stats_of(device_memory()).allocation_count, 0);
}

TEST(impossible_allocation_is_an_error_and_harms_nothing) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    REFUSED(RESOURCE_EXHAUSTED, "bytes", raw_allocate, some_space(i), (int64_t)1 << 60);
    REFUSED(RESOURCE_EXHAUSTED, "bytes", raw_allocate, some_space(i), INT64_MAX);
    REFUSED(INVALID_ARGUMENT, "-1", raw_allocate, some_space(i), -1);
  }
  REFUSED(RESOURCE_EXHAUSTED, "bytes", buffer_allocate, device_memory(),
          shape_of("(u8[8], u8[1073741824,1073741824])"));
  EVENTUALLY(bytes_in_use() == 0);
  CHECK_HOLDS(RAW_OF("fine"), "fine");
}
