// Guard bands and their reports.

#include "stray_writes.h"

enum { WIDTH = 512, PATTERN = 0x7E };

static rawbuf_redzones* redzones_in(const rawbuf_memory_space* space, int64_t width) {
  return NEW(redzones, redzones_create, space, STRUCT(redzone_options, width, PATTERN));
}

static rawbuf_report* check_finds(const rawbuf_redzones* redzones, size_t count) {
  rawbuf_report* report = NEW(report, redzones_check, redzones, NOW);
  CHECK_EQ(rb->report_count(report), count);
  return report;
}

// Writes the byte at `offset` from one end of `raw`, and sees that a check finds just that.
static void check_catches(const rawbuf_redzones* redzones, const rawbuf_raw* raw, int side,
                          int64_t offset) {
  poke(raw, side == RAWBUF_RIGHT ? rb->raw_size(raw) + offset : offset, 0);
  rawbuf_violation violation = violation_in(check_finds(redzones, 1), 0);
  CHECK_EQ(violation.side, side);
  CHECK_EQ(violation.first, offset);
  CHECK_EQ(violation.last, offset);
  CHECK_EQ(violation.count, 1);
}

TEST(redzones_raise_no_false_alarm) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  check_finds(redzones, 0);
  FOR_EACH(int64_t, size, 0, 1, 13, 4097) {
    rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "exact", size);
    CHECK_EQ(rb->raw_size(raw), size);
    CHECK_EQ((uintptr_t)rb->raw_device_pointer(raw) % 64, 0);
    RUN(raw_fill, raw, 0, size, "x", 1);
    REFUSED(INVALID_ARGUMENT, "invalid offset", raw_write, raw, size, "x", 1, NOW);
  }
  rawbuf_report* report = check_finds(redzones, 0);
  CHECK_STR_EQ(rb->report_message(report), "");
  FAILS(INVALID_ARGUMENT, "no violation 0", rb->report_violation(report, 0, STRUCT(violation)));
}

TEST(redzones_catch_one_byte_on_either_side_in_every_space) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    rawbuf_redzones* redzones = redzones_in(some_space(i), WIDTH);
    rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "thirteen", 13);
    check_catches(redzones, raw, RAWBUF_RIGHT, 0);
    check_catches(redzones, raw, RAWBUF_LEFT, -1);
    check_finds(redzones, 0);
  }
}

TEST(redzones_catch_the_far_ends_of_wide_guards) {
  enum { WIDE = 2 * MIB, SIZE = MIB + 1 };
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDE);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "wide", SIZE);
  CHECK_HOLDS_ONLY(beyond(raw, -WIDE, WIDE), PATTERN);
  CHECK_HOLDS_ONLY(beyond(raw, SIZE, WIDE), PATTERN);
  check_catches(redzones, raw, RAWBUF_LEFT, -WIDE);
  check_catches(redzones, raw, RAWBUF_RIGHT, WIDE - 1);
  check_catches(redzones, raw, RAWBUF_LEFT, -1);
  check_catches(redzones, raw, RAWBUF_RIGHT, 0);
  check_finds(redzones, 0);
}

TEST(very_wide_guards_around_one_byte_are_intact) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), 4095 * KIB + 1);
  NEW(raw, redzones_allocate, redzones, "one", 1);
  check_finds(redzones, 0);
}

enum { SIZE_COUNT = 4098, NARROW = 256 };

// The right guard also holds the bytes that round a buffer up to 4.
static int64_t right_width(int64_t size) { return NARROW + (-size & 3); }

// Writes the nearest or the farthest byte of both guards of buffers whose sizes are their indices.
static void check_guard_ends(const rawbuf_redzones* redzones, rawbuf_raw** spans, bool far) {
  static rawbuf_copy pokes[2 * SIZE_COUNT];
  for (int64_t i = 0; i < 2 * SIZE_COUNT; i++) {
    int64_t size = i / 2, left = far ? -NARROW : -1, right = far ? right_width(size) - 1 : 0;
    int64_t at = NARROW + (i % 2 ? size + right : left);
    pokes[i] = (rawbuf_copy){.src_host = "x", .dst = spans[size], .dst_offset = at, .size = 1};
  }
  RUN(copy_batch, pokes, COUNT(pokes));
  rawbuf_report* report = check_finds(redzones, COUNT(pokes));
  for (int64_t i = 0; i < 2 * SIZE_COUNT; i++) {
    rawbuf_violation violation = violation_in(report, i);
    CHECK_EQ(violation.index, i / 2);
    CHECK_EQ(violation.side, i % 2 ? RAWBUF_RIGHT : RAWBUF_LEFT);
    CHECK_EQ(violation.first, pokes[i].dst_offset - NARROW - (i % 2 ? i / 2 : 0));
    CHECK(violation.last == violation.first && violation.count == 1 && violation.found[0] == 'x');
  }
}

TEST(guards_are_exact_for_every_size_up_to_4097) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), NARROW);
  static rawbuf_raw* spans[SIZE_COUNT];
  static rawbuf_copy fills[SIZE_COUNT];
  const uint8_t* data = host_filled(SIZE_COUNT, 'x');
  for (int64_t size = 0; size < SIZE_COUNT; size++) {
    rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "sized", size);
    spans[size] = beyond(raw, -NARROW, NARROW + size + right_width(size));
    fills[size] = (rawbuf_copy){.src_host = data, .dst = raw, .size = size};
  }
  RUN(copy_batch, fills, SIZE_COUNT);
  check_finds(redzones, 0);
  check_guard_ends(redzones, spans, false);
  check_guard_ends(redzones, spans, true);
}

TEST(redzone_limit_is_cumulative_and_spares_the_guards) {
  rawbuf_redzones* redzones = REDZONES_WITH(.width = WIDTH, .pattern = PATTERN, .limit_bytes = 100);
  drop(NEW(raw, redzones_allocate, redzones, "first", 60));
  REFUSED(RESOURCE_EXHAUSTED, "limit of 100, with 60", redzones_allocate, redzones, "more", 41);
  NEW(raw, redzones_allocate_shape, redzones, "the rest", shape_of("f32[10]"));
  NEW(raw, redzones_allocate, redzones, "empty", 0);
  REFUSED(RESOURCE_EXHAUSTED, "limit of 100, with 100", redzones_allocate, redzones, "one", 1);
  check_finds(redzones, 0);
}

TEST(report_of_a_shaped_buffer_counts_in_elements) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  rawbuf_raw* wide = NEW(raw, redzones_allocate_shape, redzones, "x", shape_of("f64[2,3]"));
  rawbuf_raw* packed = NEW(raw, redzones_allocate_shape, redzones, "y", shape_of("s4[5]"));
  CHECK(rb->raw_size(wide) == 48 && rb->raw_size(packed) == 3);
  poke(wide, -9, 0);
  poke(packed, 4, 0);
  rawbuf_report* report = check_finds(redzones, 2);
  CHECK_STR_EQ(rb->report_message(report),
               "x (f64[2,3]): 1 byte written on the left, at byte 9 before the start (element -2)\n"
               "y (s4[5]): 1 byte written on the right, at byte 1 past the end (element 8)");
  CHECK(violation_in(report, 0).has_element && violation_in(report, 0).element == -2);
  REFUSED(INVALID_ARGUMENT, "tuple", redzones_allocate_shape, redzones, "z", shape_of("(u8[1])"));
}

TEST(redzones_default_to_eight_mebibytes_of_ones) {
  rawbuf_redzones* redzones = NEW(redzones, redzones_create, device_memory(), NULL);
  poke(NEW(raw, redzones_allocate, redzones, "default", 1), -8 * MIB, 0);
  rawbuf_violation violation = violation_in(check_finds(redzones, 1), 0);
  CHECK_EQ(violation.first, -8 * MIB);
  CHECK_EQ(violation.expected, 0xFF);
}

TEST(redzone_width_is_rounded_up) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), 257);
  check_catches(redzones, NEW(raw, redzones_allocate, redzones, "rounded", 1), RAWBUF_LEFT, -512);
}

TEST(report_names_only_the_damaged_buffer) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  char name[] = "culprit";
  NEW(raw, redzones_allocate, redzones, "innocent", 64);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, name, 64);
  name[0] = 'X';
  poke(raw, 64 + 2, 1);
  poke(raw, 64 + 4, 2);

  rawbuf_report* report = check_finds(redzones, 1);
  rawbuf_violation violation = violation_in(report, 0);
  CHECK_STR_EQ(violation.name, "culprit");
  CHECK_EQ(violation.index, 1);
  CHECK_EQ(violation.expected, PATTERN);
  CHECK(violation.first == 2 && violation.last == 4 && violation.count == 2);
  CHECK_EQ(violation.found_size, 3);
  CHECK_BYTES(violation.found, BYTES(1, PATTERN, 2), 3);
  CHECK_CONTAINS(rb->report_message(report), "culprit");
  CHECK(!strstr(rb->report_message(report), "innocent"));
}

TEST(report_has_every_damaged_side_and_repair_spares_the_contents) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  rawbuf_raw* raws[2];
  for (size_t i = 0; i < 2; i++) {
    raws[i] = NEW(raw, redzones_allocate, redzones, "both", 10);
    RUN(raw_fill, beyond(raws[i], -40, 90), 0, 90, "x", 1);
  }
  rawbuf_report* report = check_finds(redzones, 4);
  for (size_t i = 0; i < 4; i++) {
    rawbuf_violation violation = violation_in(report, i);
    CHECK_EQ(violation.index, i / 2);
    CHECK_EQ(violation.side, i % 2 ? RAWBUF_RIGHT : RAWBUF_LEFT);
    CHECK_EQ(violation.count, 40);
    CHECK_EQ(violation.found_size, 16);
    CHECK_HOLDS_ONLY(raws[i / 2], 'x');
  }
  check_finds(redzones, 0);
}

static void open_soon(void* gate) {
  sleep_ms(MOMENT_MS);
  open_gate(*(Gate*)gate);
}

TEST(redzone_check_waits_for_its_dependencies) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  rawbuf_raw* guard = beyond(NEW(raw, redzones_allocate, redzones, "late", 8), 8, 1);
  REFUSED(DATA_LOSS, "the gate failed", redzones_check, redzones, AFTER(failed_event()));

  Gate gate = new_gate();
  rawbuf_event* kernel = START(raw_write, guard, 0, "x", 1, AFTER(gate.event));
  Thread* opener = start_thread(open_soon, &gate);
  CHECK_EQ(rb->report_count(NEW(report, redzones_check, redzones, AFTER(kernel))), 1);
  join_thread(opener);
}

TEST(guarded_buffer_outlives_its_allocator) {
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "last", 4);
  drop(redzones);
  RUN(raw_write, raw, 0, "abc", 4);
  CHECK_HOLDS(raw, "abc");
  drop(raw);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(redzones_refuse_bad_options_and_sizes) {
  rawbuf_redzone_options negative = {sizeof negative, -1, 0, 0}, wide = {sizeof wide, 256, 256, 0};
  REFUSED(INVALID_ARGUMENT, "width", redzones_create, device_memory(), &negative);
  REFUSED(INVALID_ARGUMENT, "pattern 256", redzones_create, device_memory(), &wide);
  rawbuf_redzones* redzones = redzones_in(device_memory(), WIDTH);
  REFUSED(INVALID_ARGUMENT, "-1", redzones_allocate, redzones, "negative", -1);
  REFUSED(RESOURCE_EXHAUSTED, "", redzones_allocate, redzones, "huge", (int64_t)1 << 60);
  REFUSED(INVALID_ARGUMENT, "overflow", redzones_allocate, redzones_in(device_memory(), INT64_MAX),
          "overflowing", 1);
  check_finds(redzones, 0);
}
