// Sizes and counts past 32 bits, and inputs at the largest limits. A case touches up to 9 GiB.

#include <stdio.h>

#include "huge.h"
#include "stray_writes.h"

enum { CHUNK = 64 * MIB };

// Fresh pages are slow on a busy machine, so these waits have no limit but the test's own.
#define FINISH(...) OK(rb->event_wait(START(__VA_ARGS__, NOW), RAWBUF_FOREVER))

// The fake driver interprets kernels, and would take hours.
static void need_fast_kernels(void) {
  if (on_cuda() && getenv("FAKE_CUDA_SCHEDULE")) {
    SKIP("the fake driver's kernels are too slow for 4 GiB");
  }
}

// ---- Noise that can be checked without a second copy ----

static uint8_t noise_at(uint64_t index) { return index * 0x9E3779B97F4A7C15 >> 56; }

static uint8_t* fill_with_noise(uint8_t* bytes, int64_t size) {
  for (int64_t i = 0; i < size; i++) bytes[i] = noise_at(i);
  return bytes;
}

static void check_noise(const uint8_t* bytes, int64_t size, int64_t first, uint8_t mask) {
  for (int64_t i = 0; i < size; i++) {
    if (bytes[i] != (noise_at(first + i) & mask)) FAIL("byte %jd is wrong", (intmax_t)(first + i));
  }
}

// Calls `visit` for each chunk of `raw` from `start`, with its offset from there.
static void each_chunk(const rawbuf_raw* raw, int64_t start, int64_t size,
                       void (*visit)(const uint8_t* bytes, int64_t size, int64_t offset)) {
  uint8_t* chunk = host_filled(CHUNK, 0);
  for (int64_t done = 0; done < size; done += CHUNK) {
    int64_t part = size - done < CHUNK ? size - done : CHUNK;
    RUN(raw_read, beyond(raw, start + done, part), 0, chunk, part);
    visit(chunk, part, done);
  }
  drop(chunk);
}

static void is_noise(const uint8_t* bytes, int64_t size, int64_t offset) {
  check_noise(bytes, size, offset, 0xFF);
}

static uint8_t* huge_noise(void) { return fill_with_noise(host_pages(HUGE_SIZE), HUGE_SIZE); }

static void clear(uint8_t* pages) { CHECK_EQ(madvise(pages, HUGE_SIZE, MADV_DONTNEED), 0); }

static rawbuf_raw* huge_raw(void) { return NEW(raw, raw_allocate, device_memory(), HUGE_SIZE); }

// ---- Copies and fills ----

TEST(huge_copies_go_in_across_and_out) {
  uint8_t* host = huge_noise();
  rawbuf_raw *first = huge_raw(), *second = huge_raw();
  FINISH(raw_write, first, 0, host, HUGE_SIZE);
  clear(host);
  FINISH(copy_ranges, first, DIMS(0, 7), second, DIMS(0, 7), DIMS(7, HUGE_SIZE - 7), 0, 2);
  drop(first);
  EVENTUALLY(bytes_in_use() == HUGE_SIZE);
  FINISH(raw_read, second, 0, host, HUGE_SIZE);
  is_noise(host, HUGE_SIZE, 0);
}

TEST(huge_copies_overlap_in_both_directions) {
  uint8_t* host = huge_noise();
  rawbuf_raw* raw = huge_raw();
  FINISH(raw_write, raw, 0, host, HUGE_SIZE);
  clear(host);
  FINISH(raw_copy, raw, 0, raw, 77, HUGE_SIZE - 77);
  each_chunk(raw, 77, HUGE_SIZE - 77, is_noise);
  FINISH(raw_copy, raw, 77, raw, 1, HUGE_SIZE - 77);
  each_chunk(raw, 1, HUGE_SIZE - 77, is_noise);
}

static const char* pattern;

static void is_pattern(const uint8_t* bytes, int64_t size, int64_t offset) {
  int64_t period = strlen(pattern);
  CHECK_EQ(offset % period, 0);
  CHECK_BYTES(bytes, pattern, period);
  CHECK_BYTES(bytes + period, bytes, size - period);
}

static void fill_with(const char* text) {
  rawbuf_raw* raw = huge_raw();
  pattern = text;
  RUN(raw_write, raw, 0, "-", 1);
  FINISH(raw_fill, raw, 1, HUGE_SIZE - 1, pattern, strlen(pattern));
  each_chunk(raw, 1, HUGE_SIZE - 1, is_pattern);
  CHECK_EQ(byte_at(raw, 0), '-');
}

TEST(huge_fill_repeats_a_byte) { fill_with("x"); }

TEST(huge_fill_repeats_a_pattern) {
  need_fast_kernels();
  fill_with("0123456789abcdef");
}

TEST(huge_chunk_is_uploaded_and_copied_to_another_space) {
  uint8_t* host = huge_noise();
  Upload up = new_upload("u8[" FLAT "]");
  START(upload_write, up.upload, 9, host + 9, HUGE_SIZE - 9, false);
  START(upload_write, up.upload, 0, host, 9, true);
  OK(rb->event_wait(ready_event(up.buffer), RAWBUF_FOREVER));
  clear(host);
  rawbuf_buffer* copy = NEW(buffer, buffer_copy_to_space, up.buffer, host_memory());
  OK(rb->event_wait(ready_event(copy), RAWBUF_FOREVER));
  is_noise(rb->raw_host_pointer(bytes_of(copy)), HUGE_SIZE, 0);
}

// ---- Literals ----

// Moves row-major noise into `shape` and back, and gives the device's bytes.
static rawbuf_raw* round_trip(const char* shape, uint8_t mask) {
  rawbuf_host_array host = {.data = huge_noise(), .size = HUGE_SIZE};
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of(shape));
  FINISH(buffer_write_literal, buffer, NULL, &host, 1);
  clear(host.data);
  FINISH(buffer_read_literal, buffer, NULL, &host, 1);
  check_noise(host.data, HUGE_SIZE, 0, mask);
  return bytes_of(buffer);
}

// A round trip hides a fault that both directions share, so a grid of elements is looked up too.
#define EACH_SAMPLE(row, column)                           \
  for (int64_t row = SIDE - 1; row >= 0; row -= 1640)      \
    for (int64_t column = SIDE - 1; column >= 0; column -= 1640)

TEST(huge_literal_is_transposed) {
  rawbuf_raw* raw = round_trip("u8[" SQUARE "]{0,1}", 0xFF);
  EACH_SAMPLE(row, column) {
    CHECK_EQ(byte_at(raw, column * SIDE + row), noise_at(row * SIDE + column));
  }
}

TEST(huge_literal_is_tiled_and_padded) {
  rawbuf_raw* raw = round_trip("u8[" SQUARE "]{1,0:T(8,128)}", 0xFF);
  EACH_SAMPLE(row, column) {
    int64_t offset = (row / 8 * 513 + column / 128) * 1024 + row % 8 * 128 + column % 128;
    CHECK_EQ(byte_at(raw, offset), noise_at(row * SIDE + column));
  }
  CHECK_EQ(byte_at(raw, rb->raw_size(raw) - 1), 0);
}

TEST(huge_literal_is_packed_and_transposed) {
  rawbuf_raw* raw = round_trip("u4[" SQUARE "]{0,1}", 0x0F);
  EACH_SAMPLE(row, column) {
    int64_t index = column * SIDE + row;
    CHECK_EQ(byte_at(raw, index / 2) >> index % 2 * 4 & 0x0F, noise_at(row * SIDE + column) & 0x0F);
  }
}

TEST(huge_dimension_is_packed) {
  rawbuf_raw* raw = round_trip("u2[" FLAT "]", 0x03);
  CHECK_EQ(byte_at(raw, HUGE_SIZE / 4), noise_at(HUGE_SIZE - 1) & 0x03);
}

TEST(huge_packed_array_is_broadcast_from_one_element) {
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of("u4[2," FLAT "]"));
  FINISH(buffer_write_literal, buffer, NULL, ARRAYS(STRIDED(BYTES(7), 0, 0, 0)));
  pattern = "\x77";
  each_chunk(bytes_of(buffer), 0, HUGE_SIZE, is_pattern);
}

TEST(huge_region_is_written_backwards_and_read) {
  uint8_t* host = huge_noise();
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of("u8[" FLAT "]"));
  rawbuf_host_array backwards = {host, HUGE_SIZE, HUGE_SIZE - 4, DIMS(-1)};
  FINISH(buffer_write_region, buffer, DIMS(3), DIMS(HUGE_SIZE - 3), &backwards);
  rawbuf_raw* raw = bytes_of(buffer);
  for (int64_t at = HUGE_SIZE - 1; at >= 3; at -= SIDE * 40 + 1) {
    CHECK_EQ(byte_at(raw, at), noise_at(HUGE_SIZE - 1 - at));
  }
  clear(host);
  FINISH(buffer_read_region, buffer, DIMS(3), DIMS(HUGE_SIZE - 3), &backwards);
  is_noise(host, HUGE_SIZE - 3, 0);
}

TEST(huge_pjrt_buffer_goes_in_across_and_out) {
  uint8_t* host = huge_noise();
  PJRT_Buffer* first = UPLOAD(U8, host, DIMS_ARE(HUGE_SIZE));
  clear(host);
  PJRT_Buffer* second = copy_to_second_device(first);
  drop(first);
  AWAIT(pjrt_ready_event(second));
  EVENTUALLY(pjrt_bytes_in_use() == 0);
  AWAIT(DOWNLOAD(second, host, HUGE_SIZE));
  is_noise(host, HUGE_SIZE, 0);
}

// ---- Kernel checks ----

static rawbuf_comparison_info compare(const rawbuf_raw* a, const rawbuf_raw* b, double tolerance) {
  rawbuf_comparison_info info = {.struct_size = sizeof info};
  OK(rb->comparison_describe(
      NEW(comparison, raw_compare, a, b, shape_of("u8[" FLAT "]"), tolerance, NOW), &info));
  CHECK_EQ(info.value_count, HUGE_SIZE);
  return info;
}

TEST(huge_comparison_counts_and_finds_past_32_bits) {
  need_fast_kernels();
  rawbuf_raw *a = huge_raw(), *b = huge_raw();
  FINISH(raw_fill, a, 0, HUGE_SIZE, "\1", 1);
  FINISH(raw_fill, b, 0, HUGE_SIZE, "\1", 1);
  poke(b, FOUR_GIB + 1, 2);
  poke(b, HUGE_SIZE - 1, 200);
  rawbuf_comparison_info info = compare(a, b, 0.1);
  CHECK_EQ(info.mismatch_count, 2);
  CHECK_EQ(info.samples[0].index, FOUR_GIB + 1);
  CHECK_EQ(info.samples[1].index, HUGE_SIZE - 1);
  CHECK_EQ(info.worst.index, HUGE_SIZE - 1);
  FINISH(raw_fill, a, 0, HUGE_SIZE, "\3", 1);
  CHECK_EQ(compare(a, b, RAWBUF_EXACT).mismatch_count, HUGE_SIZE);
}

enum { PERIOD = 10069 };

static const uint8_t* two_periods;

static void is_initial(const uint8_t* bytes, int64_t size, int64_t offset) {
  CHECK_BYTES(bytes, two_periods + offset % PERIOD, PERIOD);
  CHECK_BYTES(bytes + PERIOD, bytes, size - PERIOD);
}

TEST(huge_buffer_gets_initial_values) {
  need_fast_kernels();
  rawbuf_raw *small = raw_filled(2 * PERIOD, 0), *raw = huge_raw();
  RUN(raw_initialize, small, shape_of("u8[20138]"), NULL);
  two_periods = contents(small);
  int64_t cursor = 0;
  FINISH(raw_initialize, raw, shape_of("u8[" FLAT "]"), &cursor);
  CHECK_EQ(cursor, HUGE_SIZE % PERIOD);
  each_chunk(raw, 0, HUGE_SIZE, is_initial);
}

TEST(huge_guards_report_offsets_and_counts_past_32_bits) {
  need_fast_kernels();
  rawbuf_redzones* redzones = REDZONES_WITH(.width = HUGE_SIZE, .pattern = 0x7E);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "small", 4);
  poke(raw, -HUGE_SIZE, 0);
  FINISH(raw_fill, beyond(raw, 4, HUGE_SIZE), 0, HUGE_SIZE, "x", 1);
  rawbuf_report* report = NEW(report, redzones_check, redzones, NOW);
  CHECK_EQ(violation_in(report, 0).first, -HUGE_SIZE);
  CHECK_EQ(violation_in(report, 0).count, 1);
  CHECK_EQ(violation_in(report, 1).last, HUGE_SIZE - 1);
  CHECK_EQ(violation_in(report, 1).count, HUGE_SIZE);
  CHECK_EQ(rb->report_count(NEW(report, redzones_check, redzones, NOW)), 0);
}

// ---- The largest limits ----

TEST(batch_at_its_limit_is_copied) {
  need_fast_kernels();
  enum { ENTRIES = 1 << 24 };
  int64_t *from = (int64_t*)host_pages(8 * ENTRIES), *to = (int64_t*)host_pages(8 * ENTRIES);
  for (int64_t i = 0; i < ENTRIES; i++) from[i] = i, to[i] = ENTRIES - 1 - i;
  rawbuf_raw* src = raw_with(fill_with_noise(host_pages(ENTRIES), ENTRIES), ENTRIES);
  rawbuf_raw* dst = raw_filled(ENTRIES, 0);
  FINISH(copy_ranges, src, from, dst, to, NULL, 1, ENTRIES);
  const uint8_t* found = contents(dst);
  for (int64_t i = 0; i < ENTRIES; i++) CHECK_EQ(found[to[i]], noise_at(i));
}

TEST(hlo_text_at_its_limit_is_read) {
  enum { LIMIT = 256 * MIB };
  char *text = memset(host_pages(LIMIT), ' ', LIMIT), *end = text;
  end = stpcpy(end, "ENTRY e {\np = u8[] parameter(0)\n");
  for (int i = 0; end < text + LIMIT - 100; i++) end += sprintf(end, "i%d = u8[] copy(p)\n", i);
  *stpcpy(end, "last = f32[7] broadcast(p)\n}") = ' ';
  rawbuf_shape *inputs, *result;
  OK(rb->hlo_signature(text, LIMIT, NULL, &inputs, &result));
  CHECK_STR_EQ(rb->shape_text(KEEP(inputs)), "(u8[])");
  CHECK_STR_EQ(rb->shape_text(KEEP(result)), "f32[7]{0}");
}
