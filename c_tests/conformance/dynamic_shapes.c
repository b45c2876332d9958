// Arrays with bounded dynamic dimensions.

#include "fixture.h"

static const float three[] = {1, 2, 3};

static const char* logical_text(const rawbuf_buffer* buffer) {
  return rb->shape_text(NEW(shape, buffer_logical_shape, buffer, PATIENCE_MS));
}

TEST(dynamic_array_below_its_bound_gives_only_its_values) {
  rawbuf_buffer* buffer = buffer_from("f32[<=10]", "f32[3]", DENSE(three));
  CHECK_EQ(rb->buffer_size(buffer), 44);
  CHECK_STR_EQ(logical_text(buffer), "f32[3]{0}");
  CHECK_READS(buffer, three);

  float found[10] = {[3] = -1};
  RUN(buffer_read_literal, buffer, shape_of("f32[<=10]"), ARRAYS(DENSE(found)));
  CHECK_BYTES(found, FLOATS(1, 2, 3, -1), 16);
}

TEST(dynamic_data_is_dense_and_its_sizes_follow_the_bound_unaligned) {
  rawbuf_buffer* buffer = buffer_from("u8[3,<=3]", "u8[3,2]", DENSE("abcdef"));
  CHECK_EQ(rb->buffer_size(buffer), 9 + 8);
  uint8_t* bytes = contents(bytes_of(buffer));
  CHECK_BYTES(bytes, "abcdef", 6);
  CHECK_BYTES(bytes + 9, INTS(3, 2), 8);
}

TEST(dynamic_array_takes_the_sizes_of_each_write) {
  rawbuf_buffer* buffer = buffer_from("f32[<=3]", "f32[3]", DENSE(three));
  RUN(buffer_write_literal, buffer, shape_of("f32[0]"), &(rawbuf_host_array){0}, 1);
  CHECK_STR_EQ(logical_text(buffer), "f32[0]{0}");
  REFUSED(INVALID_ARGUMENT, "f32[4]", buffer_write_literal, buffer, shape_of("f32[4]"),
          ARRAYS(DENSE(FLOATS(1, 2, 3, 4))), NOW);
  RUN(buffer_write_literal, buffer, shape_of("f32[2]"), ARRAYS(DENSE(three)));
  CHECK_READS(buffer, FLOATS(1, 2));
}

TEST(dynamic_array_may_be_packed_and_transposed) {
  const uint8_t values[] = {1, 2, 3, 4, 5, 6};
  rawbuf_buffer* buffer = buffer_from("s4[<=3,<=5]{0,1}", "s4[2,3]", DENSE(values));
  CHECK_EQ(rb->buffer_size(buffer), 8 + 8);
  CHECK_BYTES(contents(bytes_of(buffer)), BYTES(0x41, 0x52, 0x63), 3);
  CHECK_READS(NEW(buffer, buffer_copy_to_space, buffer, host_memory()), values);
}

TEST(dynamic_sizes_inside_a_tuple_survive) {
  uint8_t* data = host_noise(3 * MIB, 1);
  rawbuf_host_array array = {.data = data, .size = 3 * MIB};
  const char* sizes = "(s64[], s32[262142,3]{1,0}, u8[1048575,2]{1,0})";
  rawbuf_buffer* buffer = NEW(buffer, buffer_from_literal, device_memory(),
                              shape_of("(s64[], s32[<=262144,3], u8[<=1048576,2])"),
                              shape_of(sizes), ARRAYS(array, array, array));
  CHECK_STR_EQ(logical_text(buffer), sizes);
}

TEST(garbage_dynamic_size_is_refused_before_any_write) {
  rawbuf_buffer* buffer = buffer_from("f32[<=10]", "f32[3]", DENSE(three));
  rawbuf_raw* raw = bytes_of(buffer);
  rawbuf_host_array found = {.data = host_filled(48, UNTOUCHED), .size = 48};
  FOR_EACH(int32_t, size, 11, -1, INT32_MAX) {
    RUN(raw_write, raw, 40, &size, 4);
    ENDS_WITH(INVALID_ARGUMENT, "bounds", START(buffer_read_literal, buffer, NULL, &found, 1, NOW));
    REFUSED(INVALID_ARGUMENT, "bounds", buffer_logical_shape, buffer, PATIENCE_MS);
    REFUSED(INVALID_ARGUMENT, "bounds", raw_logical_shape, raw, shape_of("f32[<=10]"), PATIENCE_MS);
  }
  CHECK_FILLED(found.data, UNTOUCHED, 48);
}

TEST(dynamic_read_into_the_wrong_size_writes_nothing) {
  rawbuf_buffer* buffer = buffer_from("f32[<=10]", "f32[3]", DENSE(three));
  rawbuf_host_array two = {.data = host_filled(8, UNTOUCHED), .size = 8};
  ENDS_WITH(INVALID_ARGUMENT, "f32[3]",
            START(buffer_read_literal, buffer, shape_of("f32[2]"), &two, 1, NOW));
  ENDS_WITH(INVALID_ARGUMENT, "8 bytes", START(buffer_read_literal, buffer, NULL, &two, 1, NOW));
  CHECK_FILLED(two.data, UNTOUCHED, 8);
}

TEST(raw_buffer_gives_its_logical_shape_and_its_data_alone) {
  // The slot of the static dimension is not read.
  rawbuf_raw* raw = RAW_OF(INTS(7, 8, 0, 0, 1, -1));
  rawbuf_shape* logical = NEW(shape, raw_logical_shape, raw, shape_of("s32[<=2,2]"), PATIENCE_MS);
  CHECK_STR_EQ(rb->shape_text(logical), "s32[1,2]{1,0}");
  CHECK_HOLDS(NEW(raw, raw_without_metadata, raw, logical), INTS(7, 8));
  REFUSED(INVALID_ARGUMENT, "needs 32", raw_logical_shape, raw, shape_of("s32[<=3,2]"),
          PATIENCE_MS);
  REFUSED(INVALID_ARGUMENT, "dynamic", raw_without_metadata, raw, shape_of("s32[<=2,2]"));
}

TEST(raw_buffer_is_read_into_a_literal_at_its_stored_sizes) {
  rawbuf_raw* raw = RAW_OF(INTS(1, 3, 2, 4, -1, -1, 2, 2));
  rawbuf_shape* bounded = shape_of("s32[<=3,2]{0,1}");
  rawbuf_shape* logical = NEW(shape, raw_logical_shape, raw, bounded, PATIENCE_MS);
  CHECK_READS(NEW(buffer, buffer_over_raw, raw, bounded, NOW), INTS(1, 2, 3, 4));
  CHECK_READS(NEW(buffer, buffer_over_raw, raw, logical, NOW), INTS(1, 2, 3, 4));

  int32_t found[4];
  REFUSED(INVALID_ARGUMENT, "logical shape", raw_read_region, raw, bounded, DIMS(0, 0), DIMS(2, 2),
          &DENSE(found), NOW);
  RUN(raw_read_region, raw, logical, DIMS(0, 0), DIMS(2, 2), &DENSE(found));
  CHECK_BYTES(found, INTS(1, 2, 3, 4), sizeof found);
}

TEST(logical_shape_waits_for_the_definition) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, RAW_OF(INTS(7, 0, 1)), shape_of("s32[<=2]"),
                              AFTER(definition.event));
  REFUSED(DEADLINE_EXCEEDED, "", buffer_logical_shape, buffer, MOMENT_MS);
  open_gate(definition);
  CHECK_STR_EQ(logical_text(buffer), "s32[1]{0}");
}
