// Array literals: element types, layouts, strides and packing.

#include <stdio.h>

#include "fixture.h"

static const int32_t zero_to_five[] = {0, 1, 2, 3, 4, 5};

TEST(literal_has_the_same_bytes_on_the_device) {
  const uint16_t values[] = {1, 2, 3, 4};
  rawbuf_buffer* buffer = BUFFER_OF("u16[2,2]", values);
  CHECK_HOLDS(bytes_of(buffer), values);
  CHECK_READS(buffer, values);
}

// Every element type, by the bits that it takes on the device.
static const struct {
  int bits;
  const char* names[16];
} types[] = {
    {1, {"s1", "u1"}},
    {2, {"s2", "u2"}},
    {4, {"s4", "u4", "f4e2m1fn"}},
    {8, {"pred", "s8", "u8", "f6e2m3fn", "f6e3m2fn", "f8e3m4", "f8e8m0fnu"}},
    {8, {"f8e4m3", "f8e4m3fn", "f8e4m3fnuz", "f8e4m3b11fnuz", "f8e5m2", "f8e5m2fnuz"}},
    {16, {"s16", "u16", "f16", "bf16"}},
    {32, {"s32", "u32", "f32"}},
    {64, {"s64", "u64", "f64", "c64"}},
    {128, {"c128"}},
};

static void check_transposed_round_trip(const char* type, int bits) {
  enum { ROWS = 19, COLUMNS = 35 };
  char shape[64];
  snprintf(shape, sizeof shape, "%s[%d,%d]{0,1}", type, ROWS, COLUMNS);
  int64_t size = ROWS * COLUMNS * ((bits + 7) / 8);
  uint8_t* data = host_noise(size, bits);
  for (int i = 0; bits < 8 && i < size; i++) data[i] &= (1 << bits) - 1;
  rawbuf_buffer* buffer = buffer_with(shape, data, size);
  CHECK_EQ(rb->buffer_size(buffer), (ROWS * COLUMNS * bits + 7) / 8);
  check_reads(TEST_HERE, shape, buffer, data, size);
}

TEST(literal_of_every_element_type_is_transposed_and_comes_back) {
  for (size_t i = 0; i < COUNT(types); i++) {
    for (const char* const* name = types[i].names; *name; name++) {
      check_transposed_round_trip(*name, types[i].bits);
    }
  }
}

TEST(literal_keeps_odd_bytes_of_predicates) {
  CHECK_READS(BUFFER_OF("pred[4]", BYTES(0, 1, 2, 0xFF)), BYTES(0, 1, 2, 0xFF));
}

TEST(literal_may_be_a_scalar) {
  CHECK_READS(BUFFER_OF("u32[]", INTS(42)), INTS(42));
  CHECK_READS(BUFFER_OF("c64[]", FLOATS(42, -123.4)), FLOATS(42, -123.4));
  CHECK_HOLDS(bytes_of(BUFFER_OF("s4[]", BYTES(0xFD))), BYTES(0x0D));
}

TEST(literal_may_be_empty_with_null_data) {
  rawbuf_buffer* buffer = buffer_with("u8[3,4,9,0]", NULL, 0);
  CHECK_EQ(rb->buffer_size(buffer), 0);
  RUN(buffer_read_literal, buffer, NULL, &(rawbuf_host_array){0}, 1);
}

TEST(literal_of_every_short_length_comes_back) {
  uint8_t* data = host_noise(2048 * 4 + 4, 1) + 4;
  for (int64_t length = 0; length < 2048; length++) {
    rawbuf_shape* shape = NEW(shape, shape_array, RAWBUF_F32, &length, NULL, 1);
    rawbuf_buffer* buffer =
        NEW(buffer, buffer_from_literal, device_memory(), shape, NULL, &SPAN(data, 4 * length), 1);
    check_reads(TEST_HERE, "buffer", buffer, data, 4 * length);
    drop(buffer);
  }
}

TEST(literal_is_laid_out_again_on_the_way_in) {
  CHECK_HOLDS(bytes_of(BUFFER_OF("s32[2,3]{0,1}", zero_to_five)), INTS(0, 3, 1, 4, 2, 5));
  rawbuf_buffer* buffer = buffer_from("s32[2,3]", "s32[2,3]{0,1}", DENSE(INTS(0, 3, 1, 4, 2, 5)));
  CHECK_HOLDS(bytes_of(buffer), zero_to_five);
}

TEST(literal_is_read_in_the_requested_layout) {
  int32_t found[6];
  RUN(buffer_read_literal, BUFFER_OF("s32[2,3]", zero_to_five), shape_of("s32[2,3]{0,1}"),
      ARRAYS(DENSE(found)));
  CHECK_BYTES(found, INTS(0, 3, 1, 4, 2, 5), sizeof found);
}

TEST(literal_takes_any_order_of_three_dimensions) {
  const int64_t dims[] = {11, 15, 13}, steps[] = {15 * 13, 13, 1};
  const int64_t orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
  static uint16_t counting[11 * 15 * 13], expected[COUNT(counting)];
  for (size_t i = 0; i < COUNT(counting); i++) counting[i] = i;
  for (size_t o = 0; o < COUNT(orders); o++) {
    for (size_t i = 0; i < COUNT(expected); i++) {
      expected[i] = 0;
      for (int64_t d = 0, rest = i; d < 3; rest /= dims[orders[o][d++]]) {
        expected[i] += rest % dims[orders[o][d]] * steps[orders[o][d]];
      }
    }
    rawbuf_shape* shape = NEW(shape, shape_array, RAWBUF_U16, dims, orders[o], 3);
    rawbuf_buffer* buffer = BUFFER_OF(rb->shape_text(shape), counting);
    CHECK_HOLDS(bytes_of(buffer), expected);
    CHECK_READS(buffer, counting);
  }
}

TEST(large_literal_comes_back_plain_and_transposed) {
  enum { ROWS = 1031, COLUMNS = 1021 };
  static int32_t matrix[ROWS * COLUMNS], transposed[ROWS * COLUMNS];
  for (int i = 0; i < ROWS * COLUMNS; i++)
    matrix[i] = transposed[i % COLUMNS * ROWS + i / COLUMNS] = i;
  CHECK_READS(BUFFER_OF("s32[1031,1021]", matrix), matrix);
  rawbuf_buffer* buffer = BUFFER_OF("s32[1031,1021]{0,1}", matrix);
  CHECK_HOLDS(bytes_of(buffer), transposed);
  CHECK_READS(buffer, matrix);
}

TEST(source_strides_may_be_negative) {
  const float values[] = {0, 1, 2, 3, 4, 5, 6, 7};
  CHECK_READS(buffer_from("f32[8]", NULL, STRIDED(values, 28, -4)), FLOATS(7, 6, 5, 4, 3, 2, 1, 0));
  CHECK_READS(buffer_from("f32[2,4]", NULL, STRIDED(values, 16, -16, 4)),
              FLOATS(4, 5, 6, 7, 0, 1, 2, 3));
}

TEST(source_strides_may_transpose_or_broadcast) {
  const int32_t values[] = {0, 1, 2, 3, 4, 5};
  CHECK_READS(buffer_from("s32[3,2]", NULL, STRIDED(values, 0, 4, 12)), INTS(0, 3, 1, 4, 2, 5));
  CHECK_READS(buffer_from("s32[2,3]", NULL, STRIDED(values, 4, 0, 4)), INTS(1, 2, 3, 1, 2, 3));
}

TEST(strides_may_be_unaligned_and_leave_gaps_alone) {
  rawbuf_buffer* buffer = buffer_from("u16[3]", NULL, STRIDED("-ab-cd-ef", 1, 3));
  CHECK_HOLDS_BYTES(bytes_of(buffer), "abcdef", 6);
  char found[] = ".............";
  RUN(buffer_read_literal, buffer, NULL, ARRAYS(STRIDED(found, 11, -5)));
  CHECK_STR_EQ(found, ".ef...cd...ab");
}

TEST(packing_puts_element_zero_in_the_low_bits) {
  CHECK_HOLDS(bytes_of(BUFFER_OF("s4[4]", BYTES(1, 2, 3, 4))), BYTES(0x21, 0x43));
  CHECK_HOLDS(bytes_of(BUFFER_OF("s4[2,2]", BYTES(1, -2, -3, 4))), BYTES(0xE1, 0x4D));
  CHECK_HOLDS(bytes_of(BUFFER_OF("u2[5]", BYTES(0, 1, 2, 3, 1))), BYTES(0xE4, 0x01));
  CHECK_HOLDS(bytes_of(BUFFER_OF("u1[9]", BYTES(1, 0, 0, 0, 1, 1, 0, 0, 1))), BYTES(0x31, 0x01));
}

TEST(packing_ignores_high_bits_and_unpacking_does_not_extend_the_sign) {
  rawbuf_buffer* buffer = BUFFER_OF("s4[5]", BYTES(-8, -1, 0, 7, 3));
  CHECK_HOLDS(bytes_of(buffer), BYTES(0xF8, 0x70, 0x03));
  CHECK_READS(buffer, BYTES(0x8, 0xF, 0, 7, 3));
}

TEST(packing_follows_the_layout_and_does_not_pad_rows) {
  rawbuf_buffer* buffer = BUFFER_OF("u4[3,3]{0,1}", BYTES(1, 2, 3, 4, 5, 6, 7, 8, 9));
  CHECK_HOLDS(bytes_of(buffer), BYTES(0x41, 0x27, 0x85, 0x63, 0x09));
}

TEST(packing_is_off_if_the_layout_says_eight_bits) {
  rawbuf_buffer* buffer = BUFFER_OF("s4[2,2]{1,0:E(8)}", BYTES(1, 0xE, 0xD, 4));
  CHECK_HOLDS(bytes_of(buffer), BYTES(1, 0xE, 0xD, 4));
  CHECK_READS(buffer, BYTES(1, 0xE, 0xD, 4));
}

TEST(packing_works_at_awkward_and_large_lengths) {
  const int lengths[] = {7, 15, 63, 64, 127, 128, 1024, 128 * 256, 3 * MIB + 1};
  for (size_t n = 0; n < COUNT(lengths); n++) {
    int length = lengths[n];
    char shape[32];
    snprintf(shape, sizeof shape, "s4[%d]", length);
    uint8_t *data = host_noise(length, n), *packed = host_filled((length + 1) / 2, 0);
    rawbuf_buffer* buffer = buffer_with(shape, data, length);
    for (int i = 0; i < length; i++) packed[i / 2] |= (data[i] &= 0xF) << i % 2 * 4;
    CHECK_HOLDS_BYTES(bytes_of(buffer), packed, (length + 1) / 2);
    check_reads(TEST_HERE, shape, buffer, data, length);
  }
}

TEST(packing_is_the_same_in_every_space) {
  const uint8_t values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  rawbuf_buffer* buffer = BUFFER_OF("s4[3,3]", values);
  for (size_t i = 1; i <= SPACE_COUNT; i++) {
    buffer = NEW(buffer, buffer_copy_to_space, buffer, some_space(i % SPACE_COUNT));
    CHECK(rb->buffer_memory_space(buffer) == some_space(i % SPACE_COUNT));
    CHECK_EQ(rb->buffer_size(buffer), 5);
    CHECK_READS(buffer, values);
  }
}

TEST(literal_that_does_not_match_the_buffer_is_refused) {
  rawbuf_buffer* buffer = BUFFER_OF("s32[2,3]", zero_to_five);
  uint8_t* data = host_filled(24, UNTOUCHED);
  rawbuf_host_array array = {.data = data, .size = 24};
  FOR_EACH(const char*, text, "f32[2,3]", "s32[3,2]", "s32[2,2]", "s32[6]", "(s32[2,3])") {
    rawbuf_shape* shape = shape_of(text);
    REFUSED(INVALID_ARGUMENT, "not match", buffer_write_literal, buffer, shape, &array, 1, NOW);
    REFUSED(INVALID_ARGUMENT, "not match", buffer_read_literal, buffer, shape, &array, 1, NOW);
  }
  REFUSED(INVALID_ARGUMENT, "0 host arrays", buffer_read_literal, buffer, NULL, &array, 0, NOW);
  CHECK_FILLED(data, UNTOUCHED, 24);
  CHECK_READS(buffer, zero_to_five);
}

TEST(host_array_that_would_leave_its_memory_is_refused) {
  rawbuf_buffer* buffer = BUFFER_OF("s32[6]", zero_to_five);
  uint8_t* data = host_filled(24, UNTOUCHED);
  const rawbuf_host_array bad[] = {
      {data, 23, 0, NULL},
      {data, 24, 1, NULL},
      {data, 24, -1, NULL},
      {data, -24, 0, NULL},
      {NULL, 24, 0, NULL},
      {data, 24, 0, DIMS(5)},
      {data, 24, 19, DIMS(-4)},
      {data, 24, 0, DIMS(INT64_MAX)},
      {data, 24, 20, DIMS(INT64_MIN)},
      {data, 24, INT64_MAX, NULL},
  };
  for (size_t i = 0; i < COUNT(bad); i++) {
    REFUSED(INVALID_ARGUMENT, "", buffer_write_literal, buffer, NULL, &bad[i], 1, NOW);
    REFUSED(INVALID_ARGUMENT, "", buffer_read_literal, buffer, NULL, &bad[i], 1, NOW);
  }
  rawbuf_host_array broadcast = {data, 24, 0, DIMS(0)};
  REFUSED(INVALID_ARGUMENT, "stride of 0", buffer_read_literal, buffer, NULL, &broadcast, 1, NOW);
  CHECK_FILLED(data, UNTOUCHED, 24);
  CHECK_READS(buffer, zero_to_five);
}
