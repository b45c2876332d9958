// Tiled layouts, and boxes of an array.

#include "fixture.h"

TEST(tiles_are_row_major_inside_and_out_and_padded_with_zeros) {
  const uint8_t values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  rawbuf_buffer* buffer = BUFFER_OF("u8[3,5]{1,0:T(2,2)}", values);
  CHECK_HOLDS(bytes_of(buffer), BYTES(1, 2, 6, 7, 3, 4, 8, 9, 5, 0, 10, 0,  //
                                      11, 12, 0, 0, 13, 14, 0, 0, 15, 0, 0, 0));
  CHECK_READS(buffer, values);
}

TEST(tiles_follow_the_physical_order_and_pack) {
  rawbuf_buffer* buffer = BUFFER_OF("u4[3,2]{0,1:T(2)}", BYTES(1, 2, 3, 4, 5, 6));
  CHECK_HOLDS(bytes_of(buffer), BYTES(0x31, 0x05, 0x42, 0x06));
  CHECK_READS(buffer, BYTES(1, 2, 3, 4, 5, 6));
}

TEST(large_tiled_array_comes_back) {
  enum { SIZE = 1001 * 777 * 4 };
  uint8_t* data = host_noise(SIZE, 1);
  check_reads(TEST_HERE, "buffer", buffer_with("f32[1001,777]{1,0:T(8,128)}", data, SIZE), data,
              SIZE);
}

TEST(two_levels_of_tiles_have_a_size_but_no_transfer) {
  rawbuf_buffer* buffer =
      NEW(buffer, buffer_allocate, device_memory(), shape_of("u8[3,3]{1,0:T(4,4)(2,1)}"));
  uint8_t data[9] = {0};
  CHECK_EQ(rb->buffer_size(buffer), 16);
  REFUSED(UNIMPLEMENTED, "level", buffer_write_literal, buffer, NULL, ARRAYS(DENSE(data)), NOW);
  REFUSED(UNIMPLEMENTED, "level", buffer_read_literal, buffer, NULL, ARRAYS(DENSE(data)), NOW);
}

TEST(region_is_the_same_box_in_every_layout) {
  FOR_EACH(const char*, shape, "u8[4,5]", "u8[4,5]{0,1}", "u8[4,5]{1,0:T(2,2)}",
           "u8[4,5]{0,1:T(3)}") {
    rawbuf_buffer* buffer = BUFFER_OF(shape, "abcdefghijklmnopqrst");
    RUN(buffer_write_region, buffer, DIMS(1, 1), DIMS(2, 3), &DENSE("UVWXYZ"));
    check_reads(TEST_HERE, shape, buffer, "abcdefUVWjkXYZopqrst", 20);
    char found[7] = {0};
    RUN(buffer_read_region, buffer, DIMS(1, 3), DIMS(3, 2), &DENSE(found));
    CHECK_STR_EQ(found, "WjZost");
  }
}

TEST(region_that_is_the_whole_array_clears_the_padding) {
  uint8_t values[36];
  memset(values, 1, sizeof values);
  FOR_EACH(const char*, shape, "u8[3,3]{1,0:T(2,2)}", "f32[3,3]{0,1:T(4)}", "u4[3,3]{1,0:T(2,2)}",
           "s2[3,3]{0,1:T(2)}", "u1[3,3]{1,0:T(4,4)}", "u4[3,3]") {
    rawbuf_buffer* buffer = BUFFER_OF(shape, values);
    rawbuf_raw* raw = raw_filled(rb->buffer_size(buffer), 0xFF);
    RUN(raw_write_region, raw, shape_of(shape), DIMS(0, 0), DIMS(3, 3), &DENSE(values));
    CHECK_HOLDS_BYTES(raw, contents(bytes_of(buffer)), rb->raw_size(raw));
  }
}

TEST(region_takes_a_strided_host_array) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[3,3]", ".........");
  RUN(buffer_write_region, buffer, DIMS(0, 1), DIMS(3, 2), &STRIDED("abc", 2, -1, 0));
  CHECK_HOLDS_BYTES(bytes_of(buffer), ".cc.bb.aa", 9);
  char found[] = "------";
  RUN(buffer_read_region, buffer, DIMS(0, 2), DIMS(3, 1), &STRIDED(found, 1, 2, 1));
  CHECK_STR_EQ(found, "-c-b-a");
}

TEST(region_spares_neighbours_in_the_same_byte) {
  rawbuf_raw* nibbles = RAW_OF(BYTES(0xFF, 0xFF, 0xFF, 0xFF, 0xFF));
  RUN(raw_write_region, nibbles, shape_of("u4[3,3]"), DIMS(0, 1), DIMS(3, 1),
      &DENSE(BYTES(1, 2, 3)));
  CHECK_HOLDS(nibbles, BYTES(0x1F, 0xFF, 0xF2, 0x3F, 0xFF));

  rawbuf_raw* bits = RAW_OF(BYTES(0xFF, 0xFF));
  RUN(raw_write_region, bits, shape_of("u1[13]"), DIMS(6), DIMS(3), &DENSE(BYTES(0, 1, 0)));
  CHECK_HOLDS(bits, BYTES(0xBF, 0xFE));
  uint8_t found[4];
  RUN(raw_read_region, bits, shape_of("u1[13]"), DIMS(5), DIMS(4), &DENSE(found));
  CHECK_BYTES(found, BYTES(1, 0, 1, 0), 4);
}

// Threads that split this box meet inside bytes.
TEST(large_packed_region_spares_its_border) {
  enum { SIDE = 1701, INNER = SIDE - 2 };
  uint8_t *model = host_filled(SIDE * SIDE, 0xF), *box = host_noise(INNER * INNER, 1);
  rawbuf_buffer* buffer = buffer_with("u4[1701,1701]", model, SIDE * SIDE);
  RUN(buffer_write_region, buffer, DIMS(1, 1), DIMS(INNER, INNER), &SPAN(box, INNER * INNER));
  for (int row = 0; row < INNER; row++) {
    for (int i = 0; i < INNER; i++) model[(row + 1) * SIDE + i + 1] = box[row * INNER + i] & 0xF;
  }
  check_reads(TEST_HERE, "buffer", buffer, model, SIDE * SIDE);
}

TEST(region_may_be_empty_or_a_scalar) {
  rawbuf_buffer* vector = BUFFER_OF("u8[4]", "abc");
  RUN(buffer_write_region, vector, DIMS(4), DIMS(0), &(rawbuf_host_array){0});
  CHECK_READS(vector, "abc");
  rawbuf_buffer* scalar = BUFFER_OF("s32[]", INTS(1));
  RUN(buffer_write_region, scalar, NULL, NULL, &DENSE(INTS(2)));
  CHECK_READS(scalar, INTS(2));
}

TEST(region_writes_to_a_buffer_run_in_order) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = buffer_after(definition.event, "...");
  START(buffer_write_region, buffer, DIMS(0), DIMS(2), &DENSE("aa"), NOW);
  START(buffer_write_region, buffer, DIMS(1), DIMS(2), &DENSE("bb"), NOW);
  open_gate(definition);
  CHECK_READS(buffer, "abb");
}

TEST(region_outside_the_array_is_refused) {
  const int64_t boxes[][2] = {{3, 2}, {5, 0}, {-1, 1}, {0, -1}, {INT64_MAX, INT64_MAX}};
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  char host[] = "........";
  for (size_t i = 0; i < COUNT(boxes); i++) {
    const int64_t *origin = &boxes[i][0], *extent = &boxes[i][1];
    REFUSED(INVALID_ARGUMENT, "within", buffer_write_region, buffer, origin, extent, &DENSE(host),
            NOW);
    REFUSED(INVALID_ARGUMENT, "within", buffer_read_region, buffer, origin, extent, &DENSE(host),
            NOW);
  }
  REFUSED(INVALID_ARGUMENT, "needs 5", raw_write_region, bytes_of(buffer), shape_of("u8[5]"),
          DIMS(0), DIMS(1), &DENSE(host), NOW);
  CHECK_READS(buffer, "abc");
  CHECK_STR_EQ(host, "........");
}
