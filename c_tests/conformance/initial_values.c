// XLA's seeded initial values. The expected numbers are those of libstdc++'s draws.

#include "fixture.h"

enum { PERIOD = 10069 };

static uint8_t* initial(const char* shape, int64_t size, int64_t* cursor) {
  rawbuf_raw* raw = raw_filled(size + 3, UNTOUCHED);
  RUN(raw_initialize, raw, shape_of(shape), cursor);
  uint8_t* bytes = contents(raw);
  CHECK_FILLED(bytes + size, UNTOUCHED, 3);
  return bytes;
}

#define CHECK_INITIAL(shape, type, ...)                         \
  do {                                                          \
    const type values[] = {__VA_ARGS__};                        \
    const uint8_t* found = initial(shape, sizeof values, NULL); \
    CHECK_BYTES(found, values, sizeof values);                  \
  } while (0)

TEST(initial_values_are_xlas) {
  CHECK_INITIAL("f32[4]", uint32_t, 0x3f5091bb, 0x3e0aba7c, 0x3f67e1fb, 0x3f55c31f);
  CHECK_INITIAL("c64[2]", uint32_t, 0x3f5091bb, 0x3e0aba7c, 0x3f67e1fb, 0x3f55c31f);
  CHECK_INITIAL("f64[]", double, 0.1354770042967805);
  CHECK_INITIAL("bf16[4]", uint16_t, 0x3f51, 0x3e0b, 0x3f68, 0x3f56);
  CHECK_INITIAL("f8e8m0fnu[2]", uint8_t, 127, 124);
  // These round the f32 draws 0x3da6dafc and 0x3c5df72d, which lie below 0.1.
  CHECK_INITIAL("f16[2]", uint16_t, 0x2d37, 0x22f0);
  CHECK_INITIAL("f8e5m2[2]", uint8_t, 0x2d, 0x23);
  CHECK_INITIAL("f8e4m3fn[2]", uint8_t, 0x1a, 0x07);
  CHECK_INITIAL("f4e2m1fn[4]", uint8_t, 0, 0);
  CHECK_INITIAL("pred[8]", uint8_t, 1, 0, 1, 1, 0, 1, 1, 0);
  CHECK_INITIAL("s64[2,4]", int64_t, 1, 0, 1, 1, 0, 1, 1, 0);

  CHECK_EQ(((uint32_t*)initial("f32[10069]", 4 * PERIOD, NULL))[PERIOD - 1], 0x3d9c22b2);
  const uint8_t* integers = initial("u8[10069]", PERIOD, NULL);
  int ones = 0;
  for (size_t i = 0; i < PERIOD; i++) ones += integers[i];
  CHECK_EQ(ones, 5093);
}

TEST(packed_initial_values_take_one_draw_for_each_element) {
  CHECK_INITIAL("s4[8]", uint8_t, 0x01, 0x11, 0x10, 0x01);
  CHECK_INITIAL("u4[3]", uint8_t, 0x01, 0x01);
  CHECK_INITIAL("u1[8]", uint8_t, 0x6d);

  enum { LONG = 700001 };
  const uint8_t* table = initial("u8[10069]", PERIOD, NULL);
  const uint8_t* packed = initial("u4[700001]", LONG / 2 + 1, NULL);
  for (size_t i = 0; i <= LONG; i++) {
    CHECK_EQ(packed[i / 2] >> i % 2 * 4 & 15, i < LONG ? table[i % PERIOD] : 0);
  }
}

TEST(initial_values_repeat_from_the_cursor_and_advance_it) {
  enum { LONG = 100003, FROM = 10000 };
  const uint32_t* table = (uint32_t*)initial("f32[10069]", 4 * PERIOD, NULL);
  int64_t cursor = FROM;
  const uint32_t* values = (uint32_t*)initial("f32[100003]", 4 * LONG, &cursor);
  for (size_t i = 0; i < LONG; i++) CHECK_EQ(values[i], table[(FROM + i) % PERIOD]);
  CHECK_EQ(cursor, (FROM + LONG) % PERIOD);

  cursor = 0;
  initial("c128[3]", 48, &cursor);
  initial("f32[0]", 0, &cursor);
  CHECK_EQ(cursor, 6);
}

TEST(initial_values_wait_for_their_dependencies) {
  rawbuf_raw* raw = raw_filled(4, UNTOUCHED);
  Gate gate = new_gate();
  FAILS_AFTER(gate, START(raw_initialize, raw, shape_of("u8[4]"), NULL, AFTER(gate.event)));
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
}

TEST(initial_values_refuse_what_does_not_fit) {
  rawbuf_raw* raw = raw_filled(8, UNTOUCHED);
  int64_t cursor = 7, negative = -1;
  REFUSED(INVALID_ARGUMENT, "f32[3]", raw_initialize, raw, shape_of("f32[3]"), &cursor, NOW);
  REFUSED(INVALID_ARGUMENT, "(u8[1]", raw_initialize, raw, shape_of("(u8[1])"), &cursor, NOW);
  REFUSED(INVALID_ARGUMENT, "cursor", raw_initialize, raw, shape_of("u8[1]"), &negative, NOW);
  CHECK_EQ(cursor, 7);
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
}
