// The comparator: XLA's rules, the exact mode, and reports.

#include <math.h>
#include <stdio.h>

#include "fixture.h"

static rawbuf_comparison_info compare(const char* shape, const rawbuf_raw* actual,
                                      const rawbuf_raw* expected, double tolerance) {
  rawbuf_comparison* comparison =
      NEW(comparison, raw_compare, actual, expected, shape_of(shape), tolerance, NOW);
  rawbuf_comparison_info info = {.struct_size = sizeof info};
  OK(rb->comparison_describe(comparison, &info));
  return info;
}

static bool match(const char* shape, const void* a, const void* b, size_t size, double tolerance) {
  rawbuf_raw *first = raw_with(a, size), *second = raw_with(b, size);
  int64_t count = compare(shape, first, second, tolerance).mismatch_count;
  CHECK_EQ(compare(shape, second, first, tolerance).mismatch_count, count);
  return count == 0;
}

#define MATCH(shape, type, a, b, tolerance) \
  match(shape, (type[]){a}, (type[]){b}, sizeof(type), tolerance)
#define F64(...) MATCH("f64[]", double, __VA_ARGS__)
#define F32(...) MATCH("f32[]", float, __VA_ARGS__)
#define S8(...) MATCH("s8[]", int8_t, __VA_ARGS__)
#define F16_BITS(...) MATCH("f16[]", uint16_t, __VA_ARGS__)

// The f16 nearest to 0, or to a positive normal number.
static uint16_t to_f16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits ? (bits - (112 << 23) + (1 << 12)) >> 13 : 0;
}

static void check_floats(double a, double b, double tolerance, bool are_equal) {
  CHECK_EQ(F64(a, b, tolerance), are_equal);
  CHECK_EQ(F32(a, b, tolerance), are_equal);
  CHECK_EQ(F16_BITS(to_f16(a), to_f16(b), tolerance), are_equal);
}

TEST(comparator_tolerates_floats_as_xla_does) {
  check_floats(20, 20.1, 0.1, true);
  check_floats(0.9, 1, 0.1, true);
  check_floats(9, 10, 0.1, true);
  check_floats(20, 23, 0.1, false);
  check_floats(0, 1, 0.1, false);
  check_floats(20, 23, 0.2, true);
  check_floats(20, 26, 0.2, false);
  CHECK(F32(10, 10.01, 0.001) && !F32(10, 10.1, 0.001));
  CHECK(F64(1e300, 1.01e300, 0.1) && !F64(1e300, 2e300, 0.1));
}

TEST(comparator_tolerates_integers_as_xla_does) {
  CHECK(S8(100, 101, 0.1) && S8(9, 10, 0.1) && S8(90, 100, 0.1));
  CHECK(!S8(100, 120, 0.1) && !S8(0, 10, 0.1) && !S8(-128, 127, 0.1));
  CHECK(S8(100, 120, 0.2) && !S8(90, 120, 0.2));
  CHECK(MATCH("u8[]", uint8_t, 128, 127, 0.1));
  CHECK(MATCH("s32[]", int32_t, -100, -101, 0.1) && !MATCH("s32[]", int32_t, -1, 1, 0.1));
  CHECK(match("pred[3]", BYTES(1, 0, 1), BYTES(1, 0, 1), 3, 0));
  CHECK(!match("pred[3]", BYTES(1, 0, 1), BYTES(1, 1, 1), 3, 0));
}

TEST(comparator_takes_all_nans_for_equal) {
  CHECK(F64(NAN, nan("1234"), 0.1) && !F64(NAN, 1, 0.1));
  CHECK(F32(NAN, nanf("1234"), 0.1) && !F32(NAN, 1, 0.1));
  CHECK(F16_BITS(0x7e00, 0xfe12, 0.1) && !F16_BITS(0x7e00, to_f16(1), 0.1));
}

TEST(comparator_takes_a_narrow_infinity_for_65504) {
  enum { INF = 0x7c00, LARGEST = 0x7bff, MINUS = 0x8000 };
  CHECK(F16_BITS(INF, LARGEST, 0.1) && F16_BITS(MINUS | INF, MINUS | LARGEST, 0.1));
  CHECK(!F16_BITS(INF, MINUS | LARGEST, 0.1) && !F16_BITS(INF, 0x7e00, 0.1));
  CHECK(!F16_BITS(INF, to_f16(20), 0.1));
  CHECK(F32(INFINITY, INFINITY, 0.1) && !F32(INFINITY, -INFINITY, 0.1));
  CHECK(!F32(INFINITY, 65504, 0.1) && !F32(INFINITY, NAN, 0.1));
  CHECK(F64(INFINITY, INFINITY, 0.1) && !F64(INFINITY, -INFINITY, 0.1));
  CHECK(!F64(INFINITY, 65504, 0.1) && !F64(INFINITY, NAN, 0.1));
  CHECK(MATCH("bf16[]", uint16_t, 0x7f80, 0x4780, 0.1));  // infinity and 65536
  CHECK(!MATCH("f8e5m2[]", uint8_t, 0x7c, 0x7b, 0.1));    // infinity and 57344
  CHECK(MATCH("f8e4m3fn[]", uint8_t, 0x7f, 0xff, 0.1));   // it has only these NaNs
  CHECK(!MATCH("f8e4m3fn[]", uint8_t, 0x7f, 0x7e, 0.1));
}

TEST(comparator_takes_complex_numbers_apart) {
  CHECK(match("c64[]", FLOATS(2, 3), FLOATS(2.2, 3.3), 8, 0.1));
  CHECK(!match("c64[]", FLOATS(2, 3), FLOATS(6, 3), 8, 0.1));
  CHECK(!match("c64[]", FLOATS(2, 3), FLOATS(6, 7), 8, 0.1));
  double a[] = {0.1, 0.2, 2, 3}, b[] = {0.1, 0.2, 2.2, 7};
  rawbuf_comparison_info info = compare("c128[2]", RAW_OF(a), RAW_OF(b), 0.1);
  CHECK(info.value_count == 4 && info.mismatch_count == 1);
  CHECK(info.worst.index == 1 && info.worst.actual == 3 && info.worst.expected == 7);
}

TEST(comparator_finds_one_difference_at_each_of_200_positions) {
  rawbuf_raw *actual = raw_filled(800, 0), *expected = raw_filled(800, 0);
  for (int64_t i = 0; i < 200; i++) {
    RUN(raw_write, actual, 4 * i, FLOATS(3), 4);
    RUN(raw_write, expected, 4 * i, FLOATS(5), 4);
    rawbuf_comparison_info info = compare("f32[200]", actual, expected, 0.1);
    CHECK(info.mismatch_count == 1 && info.worst.index == i);
    RUN(raw_write, actual, 4 * i, FLOATS(5), 4);
  }
}

TEST(consecutive_initial_values_differ) {
  rawbuf_raw* raws[] = {raw_filled(2 * 3123, 0), raw_filled(2 * 3123, 0)};
  int64_t cursor = 0;
  for (size_t i = 0; i < 2; i++) RUN(raw_initialize, raws[i], shape_of("bf16[3123]"), &cursor);
  CHECK_GT(compare("bf16[3123]", raws[0], raws[1], 0.1).mismatch_count, 0);
}

TEST(comparator_reaches_the_end_of_long_overlapping_arrays) {
  enum { LONG = (1 << 18) - 11 };
  rawbuf_raw* all = raw_filled(2 * LONG + 2, 1);
  rawbuf_raw* shifted = NEW(raw, raw_slice, all, 2, 2 * LONG);
  CHECK_EQ(compare("u16[262133]", all, shifted, 0.1).mismatch_count, 0);
  RUN(raw_write, all, 2 * LONG, BYTES(0, 0x77), 2);
  rawbuf_comparison_info info = compare("u16[262133]", all, shifted, 0.1);
  CHECK(info.mismatch_count == 1 && info.worst.index == LONG - 1);
}

TEST(comparison_has_the_count_the_worst_and_the_first_five) {
  static float values[40000];
  const int64_t places[] = {3, 4, 5000, 20000, 30001, 39000, 39999};
  for (size_t i = 0; i < COUNT(places); i++) values[places[i]] = i < 5 ? 1 : 3;
  rawbuf_raw* zeros = raw_filled(sizeof values, 0);
  rawbuf_comparison_info info = compare("f32[200,200]", RAW_OF(values), zeros, 0.1);
  CHECK(info.value_count == 40000 && info.mismatch_count == 7 && info.sample_count == 5);
  CHECK(info.worst.index == 39000 && info.worst.error == 0.75);
  for (size_t i = 0; i < 5; i++) {
    CHECK_EQ(info.samples[i].index, places[i]);
    CHECK(info.samples[i].actual == 1 && info.samples[i].expected == 0);
  }
  CHECK_CONTAINS(info.message,
                 "7 of 40000 values differ. Worst: element 39000 is 3.0, not 0.0 (relative error "
                 "0.75). First: element 3 is 1.0, not 0.0; element 4 ");

  info = compare("f32[3]", zeros, zeros, 0.1);
  CHECK_EQ(info.sample_count, 0);
  CHECK_STR_EQ(info.message, "all 3 values match");
  CHECK_EQ(compare("f32[0]", zeros, zeros, 0.1).value_count, 0);
}

TEST(exact_comparison_asks_for_equal_bits) {
  CHECK(F32(NAN, NAN, RAWBUF_EXACT) && !F32(NAN, nanf("1234"), RAWBUF_EXACT));
  CHECK(F32(0.0f, -0.0f, 0) && !F32(0.0f, -0.0f, RAWBUF_EXACT));
  CHECK(!F64(1, nextafter(1, 2), RAWBUF_EXACT));
  CHECK(!MATCH("s64[]", int64_t, INT64_MAX, INT64_MAX - 1, RAWBUF_EXACT));
}

TEST(comparator_reads_misaligned_arrays_in_every_space) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    uint8_t bytes[64] = {0};
    memcpy(bytes + 1, (double[]){1, 2, 3}, 24);
    memcpy(bytes + 30, (double[]){1.01, 2, 7}, 24);
    rawbuf_raw* all = raw_in(some_space(i), bytes, sizeof bytes);
    rawbuf_comparison_info info =
        compare("f64[3]", NEW(raw, raw_slice, all, 1, 24), NEW(raw, raw_slice, all, 30, 24), 0.1);
    CHECK(info.mismatch_count == 1 && info.worst.index == 2 && info.worst.expected == 7);
  }
}

TEST(comparator_reads_packed_elements_and_skips_spare_bits) {
  rawbuf_comparison_info info =
      compare("s4[5]", RAW_OF(BYTES(0x21, 0xf3, 0x05)), RAW_OF(BYTES(0x21, 0x43, 0x75)), 0.1);
  CHECK(info.value_count == 5 && info.mismatch_count == 1);
  CHECK(info.worst.index == 3 && info.worst.actual == -1 && info.worst.expected == 4);
  info = compare("u1[11]", RAW_OF(BYTES(0, 0xfc)), RAW_OF(BYTES(0, 0)), RAWBUF_EXACT);
  CHECK(info.mismatch_count == 1 && info.worst.index == 10);
}

TEST(comparator_refuses_what_it_cannot_compare) {
  rawbuf_raw *raw = raw_filled(16, 0), *small = raw_filled(15, 0);
  rawbuf_shape* shape = shape_of("f32[4]");
  REFUSED(INVALID_ARGUMENT, "f32[4]", raw_compare, raw, small, shape, 0.1, NOW);
  REFUSED(INVALID_ARGUMENT, "tolerance", raw_compare, raw, raw, shape, -0.5, NOW);
  REFUSED(INVALID_ARGUMENT, "tolerance", raw_compare, raw, raw, shape, NAN, NOW);
  REFUSED(INVALID_ARGUMENT, "dynamic", raw_compare, raw, raw, shape_of("f32[<=2]"), 0.1, NOW);
  REFUSED(DATA_LOSS, "the gate failed", raw_compare, raw, raw, shape, 0.1, AFTER(failed_event()));
}

TEST(comparator_tells_neighbouring_integers_apart_at_every_width) {
  const struct {
    const char* shape;
    size_t size;
    uint64_t value;
  } cases[] = {{"s16[]", 2, INT16_MAX},     {"u16[]", 2, UINT16_MAX},
               {"s32[]", 4, (1 << 24) + 1}, {"u32[]", 4, UINT32_MAX},
               {"s64[]", 8, INT64_MAX},     {"s64[]", 8, (uint64_t)INT64_MIN + 1},
               {"u64[]", 8, UINT64_MAX},    {"u64[]", 8, (1ull << 53) + 1}};
  for (size_t i = 0; i < COUNT(cases); i++) {
    const uint64_t a = cases[i].value, b = a - 1;
    CHECK(!match(cases[i].shape, &a, &b, cases[i].size, 0));
    CHECK(!match(cases[i].shape, &a, &b, cases[i].size, 1e-20));
    CHECK(match(cases[i].shape, &a, &b, cases[i].size, 1e-4));
  }
  CHECK(MATCH("s64[]", int64_t, INT64_MIN, INT64_MAX, 2));
  CHECK(!MATCH("s64[]", int64_t, INT64_MIN, INT64_MAX, 1.99));
  CHECK(S8(2, 9, 0.7) && !S8(2, 9, nextafter(0.7, 0)));
}

TEST(comparator_follows_its_formula_at_the_ends_of_the_range) {
  // The difference overflows, but the error is 2.
  CHECK(F32(3e38, -3e38, 2) && !F32(3e38, -3e38, 1.9));
  CHECK(F64(1.7e308, -1.7e308, 2) && !F64(1.7e308, -1.7e308, 1.9));
  CHECK(MATCH("bf16[]", uint16_t, 0x7f7f, 0xff7f, 2));
  CHECK(match("c64[]", FLOATS(1, 3e38), FLOATS(1, -3e38), 8, 2));
  // These errors and tolerances are no f32s.
  CHECK(!F64(1e-300, 0, 0) && !F64(1e-300, 0, 1e-301) && F64(1e-300, 0, 1e-299));
  CHECK(!match("c128[]", (double[]){1, 1e-60}, (double[]){1, 0}, 16, 0));
  CHECK(F32(0, 1, 1e300) && !F32(0, NAN, 1e300) && !F32(1e-45, 0, 1e-300));
}

TEST(sub_byte_types_are_filled_compared_and_read_packed_or_not) {
  enum { LENGTH = 19 };
  const struct {
    const char* name;
    int bits;
  } types[] = {{"s1", 1}, {"u1", 1}, {"s2", 2}, {"u2", 2}, {"s4", 4}, {"u4", 4}, {"f4e2m1fn", 4}};
  for (size_t i = 0; i < COUNT(types); i++) {
    uint8_t values[2][LENGTH];
    for (int unpacked = 0; unpacked < 2; unpacked++) {
      char text[32];
      snprintf(text, sizeof text, "%s[19]{0:E(%d)}", types[i].name, unpacked ? 8 : types[i].bits);
      rawbuf_shape* shape = shape_of(text);
      rawbuf_raw *actual = raw_filled(LENGTH, 0xFF), *expected = raw_filled(LENGTH, 0);
      RUN(raw_initialize, actual, shape, NULL);
      RUN(raw_read_region, actual, shape, DIMS(0), DIMS(LENGTH), &DENSE(values[unpacked]));
      RUN(raw_write_region, expected, shape, DIMS(0), DIMS(LENGTH), &DENSE(values[unpacked]));
      CHECK_EQ(compare(text, actual, expected, RAWBUF_EXACT).mismatch_count, 0);
      RUN(raw_write_region, expected, shape, DIMS(13), DIMS(1), &DENSE(BYTES(values[0][13] ^ 1)));
      rawbuf_comparison_info info = compare(text, actual, expected, 0);
      CHECK(info.value_count == LENGTH && info.mismatch_count == 1 && info.worst.index == 13);
      CHECK(info.worst.actual != info.worst.expected);
    }
    CHECK_BYTES(values[0], values[1], LENGTH);
  }
  // Some producers extend the sign of an unpacked element.
  CHECK(match("s4[2]{0:E(8)}", BYTES(0xFF, 1), BYTES(0x0F, 1), 2, RAWBUF_EXACT));
}
