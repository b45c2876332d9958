// Files as ends of copies, and the tensors of a checkpoint as views.

#include <unistd.h>

#include "fixture.h"

// The arguments of one range.
#define RANGE(src, from, dst, to, size) src, DIMS(from), dst, DIMS(to), NULL, size, 1

static rawbuf_medium* open_with(const void* data, size_t size, const char* mode) {
  return NEW(medium, file_open, file_with(data, size), mode, -1, 0);
}

TEST(files_move_ranges_to_and_from_every_space) {
  uint8_t* noise = host_noise(LARGE, 1);
  rawbuf_medium* original = open_with(noise, LARGE, "r");
  for (size_t space = 0; space < SPACE_COUNT; space++) {
    rawbuf_medium *first = open_with("", 0, "w"), *second = open_with("", 0, "w");
    rawbuf_raw* raw = NEW(raw, raw_allocate, some_space(space), LARGE);
    // Each step swaps the two parts, or swaps them back.
    int64_t *sizes = DIMS(7, LARGE - 7), *apart = DIMS(0, 7), *swapped = DIMS(LARGE - 7, 0);
    rawbuf_event* step = START(medium_read, original, apart, raw, swapped, sizes, 0, 2, NOW);
    step = START(medium_write, raw, swapped, first, apart, sizes, 0, 2, AFTER(step));
    step = START(medium_copy, first, apart, second, swapped, sizes, 0, 2, AFTER(step));
    step = START(medium_sync, second, AFTER(step));
    SUCCEEDS(START(medium_read, second, swapped, raw, apart, sizes, 0, 2, AFTER(step)));
    CHECK(rb->medium_size(second) == LARGE);
    CHECK_HOLDS_BYTES(raw, noise, LARGE);
  }
}

TEST(files_wait_for_events_and_memory_and_outlive_their_handles) {
  rawbuf_medium* file = open_with("abcd", 4, "r+");
  Gate gate = new_gate();
  rawbuf_raw* other = raw_filled(4, 'x');
  rawbuf_event* refused = START(medium_write, RANGE(other, 0, file, 0, 4), AFTER(gate.event));
  Delayed late = new_delayed(device_memory(), 4);
  rawbuf_event* read = START(medium_read, RANGE(file, 0, late.raw, 0, 4), NOW);
  drop(file);
  STAYS_PENDING(read);
  fail_gate(gate);
  ENDS_AS_GATE_DID(refused);
  OK(rb->delayed_allocate(late.delayed, NULL));
  SUCCEEDS(read);
  CHECK_HOLDS_BYTES(late.raw, "abcd", 4);
}

TEST(files_refuse_bad_ranges_and_tell_when_they_shrink) {
  const char* path = file_with("abcdefgh", 8);
  rawbuf_medium *reader = NEW(medium, file_open, path, "rb", -1, 0),
                *writer = NEW(medium, file_open, path, "r+", -1, 0);
  rawbuf_raw* raw = raw_filled(8, UNTOUCHED);
  REFUSED(INVALID_ARGUMENT, "is read-only", medium_write, RANGE(raw, 0, reader, 0, 1), NOW);
  REFUSED(INVALID_ARGUMENT, "for the 8 bytes", medium_write, RANGE(raw, 0, writer, 1, 8), NOW);
  REFUSED(INVALID_ARGUMENT, "overlap", medium_copy, RANGE(reader, 0, writer, 2, 4), NOW);
  REFUSED(ALREADY_EXISTS, path, file_open, path, "x", -1, 0);
  CHECK(truncate(path, 5) == 0);
  ENDS_WITH(DATA_LOSS, "now has only 5", START(medium_read, RANGE(reader, 0, raw, 0, 8), NOW));
}

static const char HEADER[] =
    "{\"odd\":{\"dtype\":\"F3\",\"shape\":[8],\"data_offsets\":[32,35]},"
    "\"w\":{\"dtype\":\"F32\",\"shape\":[2,4],\"data_offsets\":[0,32]},"
    "\"__metadata__\":{\"step\":\"7\"}}";

TEST(files_give_tensors_that_are_sharded_transposed_and_cast) {
  const char* path = safetensors_with(HEADER, FLOATS(0, 1, 2, 3, 4, 5, 6, 7, 0), 35);
  rawbuf_checkpoint* checkpoint = NEW(checkpoint, checkpoint_open, path, 0);
  const char* name;
  rawbuf_view tensor;
  OK(rb->checkpoint_name(checkpoint, 0, &name, NULL));
  CHECK(rb->checkpoint_count(checkpoint) == 2 && !strcmp(name, "w"));
  CHECK(!strcmp(rb->checkpoint_metadata(checkpoint), "{\"step\":\"7\"}"));
  size_t index = GET(size_t, checkpoint_find, checkpoint, "odd");
  FAILS(NOT_FOUND, "no tensor \"W\"", rb->checkpoint_find(checkpoint, "W", &index));
  CHECK_EQ(index, 1);
  FAILS(UNIMPLEMENTED, "\"odd\": the type F3", rb->checkpoint_view(checkpoint, 1, &tensor));
  OK(rb->checkpoint_view(checkpoint, 0, &tensor));

  rawbuf_raw *left = raw_filled(8, UNTOUCHED), *replica = raw_filled(8, UNTOUCHED);
  float right[4];
  RUN(copy_views, &tensor, 1,
      VIEWS(VIEW("bf16[2,2]{0,1}", .raw = left), VIEW("bf16[2,2]{0,1}", .raw = replica),
            VIEW("f32[2,2]", .origin = DIMS(0, 2), .data = right)));
  uint16_t columns[] = {0x0000, 0x4080, 0x3F80, 0x40A0};
  CHECK_HOLDS(left, columns);
  CHECK_HOLDS(replica, columns);
  CHECK(!memcmp(right, FLOATS(2, 3, 6, 7), sizeof right));
}

TEST(files_take_and_give_views_larger_than_staging) {
  enum { ROWS = 1500, COLUMNS = 3001, BYTES = ROWS * COLUMNS };
  uint8_t *values = host_noise(BYTES, 1), *expected = host_filled(BYTES, 0);
  for (int i = 0; i < BYTES; i++) expected[i % COLUMNS * ROWS + i / COLUMNS] = values[i];
  rawbuf_medium* file = open_with("", 0, "w");
  rawbuf_view stored = VIEW("u8[1500,3001]{0,1}", .medium = file, .medium_offset = 3);
  rawbuf_raw* raw = raw_with(values, BYTES);
  RUN(copy_views, VIEWS(VIEW("u8[1500,3001]", .raw = raw)), &stored, 1);
  RUN(medium_read, RANGE(file, 3, raw, 0, BYTES));
  CHECK_HOLDS_BYTES(raw, expected, BYTES);
  RUN(copy_views, &stored, 1, VIEWS(VIEW("u8[1500,3001]", .raw = raw)));
  CHECK_HOLDS_BYTES(raw, values, BYTES);
  stored.medium_offset = 4;
  REFUSED(INVALID_ARGUMENT, "invalid offset 4", copy_views, &stored, 1,
          VIEWS(VIEW("u8[1500,3001]", .raw = raw)), NOW);
}

TEST(files_fill_packed_and_tiled_views_with_their_padding) {
  rawbuf_medium* file = open_with(BYTES(1, 2, 3), 3, "r");
  rawbuf_raw *packed = raw_filled(2, UNTOUCHED), *tiled = raw_filled(4, UNTOUCHED);
  RUN(copy_views,
      VIEWS(VIEW("u4[3]", .medium = file),
            VIEW("u8[3]", .array = 1, .medium = file, .medium_offset = 2, .byte_strides = DIMS(-1))),
      VIEWS(VIEW("u4[3]", .raw = packed), VIEW("u8[3]{0:T(2)}", .array = 1, .raw = tiled)));
  CHECK_HOLDS(packed, BYTES(0x21, 0x03));
  CHECK_HOLDS(tiled, BYTES(3, 2, 1, 0));
}
