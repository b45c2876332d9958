// Offsets, strides and indices past 32 bits. Little of each buffer is touched, so this is cheap;
// whole_buffers.c has the sizes and counts.

#include "huge.h"
#include "sources.h"
#include "stray_writes.h"

#define FAR (FOUR_GIB + 5)

enum { NEAR_SIZE = 8 * MIB };

// An offset that is cut to 32 bits lands near the start, so that is marked.
static void mark_the_start(const rawbuf_raw* raw) {
  RUN(raw_fill, raw, 0, NEAR_SIZE, BYTES(UNTOUCHED), 1);
}

static void check_the_start(const rawbuf_raw* raw) {
  CHECK_HOLDS_BYTES(NEW(raw, raw_slice, raw, 0, NEAR_SIZE), host_filled(NEAR_SIZE, UNTOUCHED),
                    NEAR_SIZE);
}

static rawbuf_raw* huge_raw(void) {
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), HUGE_SIZE);
  mark_the_start(raw);
  return raw;
}

// Reads by address, which shares no arithmetic with the call under test.
#define CHECK_AT(raw, offset, data, size) CHECK_HOLDS_BYTES(beyond(raw, offset, size), data, size)

TEST(copies_and_slices_reach_far_offsets) {
  rawbuf_raw* raw = huge_raw();
  CHECK_EQ(rb->raw_size(raw), HUGE_SIZE);
  CHECK_EQ(bytes_in_use(), HUGE_SIZE);
  const int64_t sizes[] = {13, 2 * MIB + 13};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    int64_t size = sizes[i];
    uint8_t *data = host_noise(size, i), *found = host_filled(size, 0);
    RUN(raw_write, raw, FAR, data, size);
    CHECK_AT(raw, FAR, data, size);
    RUN(raw_copy, raw, FAR, raw, HUGE_SIZE - size, size);
    RUN(raw_read, raw, HUGE_SIZE - size, found, size);
    CHECK_BYTES(found, data, size);
    rawbuf_raw* tail = NEW(raw, raw_slice, raw, 3, HUGE_SIZE - 3);
    CHECK_HOLDS_BYTES(NEW(raw, raw_slice, tail, FAR - 3, size), data, size);
  }
  check_the_start(raw);
  REFUSED(INVALID_ARGUMENT, "offset " FLAT, raw_write, raw, HUGE_SIZE, "x", 1, NOW);
  REFUSED(INVALID_ARGUMENT, "offset 4294967296", raw_write, RAW_OF("abc"), FOUR_GIB, "x", 1, NOW);
  REFUSED(INVALID_ARGUMENT, "size 4294967297", raw_slice, RAW_OF("abc"), 0, FOUR_GIB + 1);
}

TEST(overlapping_copies_and_fills_cross_4_gib) {
  rawbuf_raw* raw = huge_raw();
  uint8_t* data = host_noise(LARGE, 1);
  int64_t start = FOUR_GIB - MIB;
  RUN(raw_write, raw, start, data, LARGE);
  RUN(raw_copy, raw, start, raw, FAR, LARGE);
  CHECK_AT(raw, FAR, data, LARGE);
  RUN(raw_copy, raw, FAR, raw, start, LARGE);
  CHECK_AT(raw, start, data, LARGE);

  RUN(raw_fill, raw, FOUR_GIB - 6, 12, "abcd", 4);
  RUN(raw_fill, raw, FOUR_GIB + 6, 2 * MIB, "e", 1);
  CHECK_AT(raw, FOUR_GIB - 6, "abcdabcdabcde", 13);
  CHECK_EQ(byte_at(raw, FOUR_GIB + 5 + 2 * MIB), 'e');
  check_the_start(raw);
}

TEST(batches_reach_far_offsets_on_both_sides) {
  enum { RANGES = 40, SIZE = 33 };
  rawbuf_raw* raw = huge_raw();
  uint8_t *host = host_pages(HUGE_SIZE), *data = host_noise(RANGES * 100, 1);
  memcpy(host + FAR, data, RANGES * 100);
  rawbuf_copy copies[RANGES];
  int64_t from[RANGES], to[RANGES];
  for (int i = 0; i < RANGES; i++) {
    from[i] = FAR + 101 * i, to[i] = FAR + MIB + 77 * i;
    copies[i] = (rawbuf_copy){NULL, host, FAR + 100 * i, raw, NULL, from[i], SIZE};
  }
  RUN(copy_batch, copies, RANGES);
  RUN(copy_ranges, raw, from, raw, to, NULL, SIZE, RANGES);
  for (int i = 0; i < RANGES; i++) CHECK_AT(raw, to[i], data + 100 * i, SIZE);
  check_the_start(raw);
}

// Writes and reads the 2 by 2 box at (row, column), and gives the buffer's bytes.
static rawbuf_raw* write_box(const char* shape, int64_t row, int64_t column) {
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of(shape));
  rawbuf_raw* raw = bytes_of(buffer);
  mark_the_start(raw);
  uint8_t box[] = {1, 2, 3, 4}, found[4] = {0};
  RUN(buffer_write_region, buffer, DIMS(row, column), DIMS(2, 2), &DENSE(box));
  RUN(buffer_read_region, buffer, DIMS(row, column), DIMS(2, 2), &DENSE(found));
  CHECK_BYTES(found, box, 4);
  drop(buffer);
  return raw;
}

TEST(regions_reach_the_far_corner_in_every_layout) {
  rawbuf_raw* raw = write_box("u8[" SQUARE "]{0,1}", SIDE - 2, SIDE - 2);
  CHECK_AT(raw, HUGE_SIZE - SIDE - 2, BYTES(1, 3), 2);
  CHECK_AT(raw, HUGE_SIZE - 2, BYTES(2, 4), 2);

  // The box is the start of tile (8199, 512), with 513 tiles in a row.
  raw = write_box("u8[" SQUARE "]{1,0:T(8,128)}", 8199 * 8, 512 * 128);
  int64_t tile = (8199 * (int64_t)513 + 512) * 8 * 128;
  CHECK_AT(raw, tile, BYTES(1, 2), 2);
  CHECK_AT(raw, tile + 128, BYTES(3, 4), 2);
  check_the_start(raw);
}

TEST(regions_take_an_index_and_a_device_stride_past_32_bits) {
  rawbuf_raw* raw = write_box("u4[2,4303491200]", 0, FOUR_GIB + 2);
  CHECK_EQ(byte_at(raw, FOUR_GIB / 2 + 1), 0x21);
  CHECK_EQ(byte_at(raw, (HUGE_SIZE - 1) / 2 + FOUR_GIB / 2 + 1), 0x43);
  check_the_start(raw);

  raw = write_box("u8[2," FLAT "]", 0, FAR);
  CHECK_AT(raw, FAR, BYTES(1, 2), 2);
  CHECK_AT(raw, HUGE_SIZE + FAR, BYTES(3, 4), 2);
  check_the_start(raw);
}

TEST(literals_take_host_strides_and_offsets_past_32_bits) {
  // Long enough rows for the vector kernels, in a layout that transposes them.
  enum { ROW = 3000 };
  uint8_t *host = host_pages(HUGE_SIZE), *data = host_noise(2 * ROW, 1);
  memcpy(host, data, ROW);
  memcpy(host + FAR, data + ROW, ROW);
  rawbuf_host_array forwards = {host, HUGE_SIZE, 0, DIMS(FAR, 1)};
  rawbuf_host_array backwards = {host, HUGE_SIZE, FAR, DIMS(-FAR, 1)};
  rawbuf_buffer* buffer = NEW(buffer, buffer_from_literal, device_memory(),
                              shape_of("u8[2,3000]{0,1}"), NULL, &forwards, 1);
  check_reads(TEST_HERE, "the array", buffer, data, 2 * ROW);
  RUN(buffer_read_literal, buffer, NULL, &backwards, 1);
  CHECK_BYTES(host, data + ROW, ROW);
  CHECK_BYTES(host + FAR, data, ROW);
}

TEST(dynamic_sizes_lie_past_4_gib) {
  rawbuf_buffer* buffer = buffer_from("u8[<=65601,<=65601]", "u8[1,4]", DENSE("abc"));
  CHECK_AT(bytes_of(buffer), HUGE_SIZE, INTS(1, 4), 8);
  CHECK_STR_EQ(rb->shape_text(NEW(shape, buffer_logical_shape, buffer, PATIENCE_MS)),
               "u8[1,4]{1,0}");
  REFUSED(INVALID_ARGUMENT, "32-bit size slot", buffer_allocate, device_memory(),
          shape_of("u8[<=" FLAT "]"));
}

TEST(upload_takes_a_chunk_at_a_far_offset) {
  Upload up = new_upload("u8[" FLAT "]");
  CHECK_EQ(rb->buffer_size(up.buffer), HUGE_SIZE);
  SUCCEEDS(START(upload_write, up.upload, FAR, "abc", 4, true));
  CHECK_AT(bytes_of(up.buffer), FAR, "abc", 4);
  char found[4];
  RUN(buffer_read_raw, up.buffer, FAR, found, 4);
  CHECK_STR_EQ(found, "abc");
}

TEST(guard_of_a_huge_buffer_names_the_element) {
  rawbuf_redzones* redzones = REDZONES_WITH(.width = 256, .pattern = 0x7E);
  rawbuf_raw* raw = NEW(raw, redzones_allocate_shape, redzones, "huge", shape_of("u8[" FLAT "]"));
  poke(raw, HUGE_SIZE - 1, 0);
  poke(raw, HUGE_SIZE + 2, 0);
  rawbuf_report* report = NEW(report, redzones_check, redzones, NOW);
  CHECK_EQ(rb->report_count(report), 1);
  CHECK_EQ(violation_in(report, 0).first, 2);
  CHECK_EQ(violation_in(report, 0).count, 1);
  CHECK_EQ(violation_in(report, 0).element, HUGE_SIZE + 2);
}

TEST(dlpack_carries_huge_sizes_strides_and_offsets) {
  rawbuf_raw* raw = huge_raw();
  RUN(raw_write, raw, FAR, "abc", 4);
  DLManagedTensorVersioned* tensor =
      GET(void*, raw_to_dlpack, raw, shape_of("u8[1," FLAT "]"), true);
  CHECK_BYTES(tensor->dl_tensor.shape, DIMS(1, HUGE_SIZE), 16);
  CHECK_BYTES(tensor->dl_tensor.strides, DIMS(HUGE_SIZE, 1), 16);
  rawbuf_source source =
      *STRUCT(source, RAWBUF_SOURCE_DLPACK_VERSIONED, .object = tensor, .flags = RAWBUF_BORROW);
  rawbuf_raw* whole = NEW(raw, raw_alias, &source);
  CHECK_EQ(rb->raw_size(whole), HUGE_SIZE);
  CHECK_EQ(byte_at(whole, FAR), 'a');

  tensor->dl_tensor.shape[1] = 4;
  tensor->dl_tensor.byte_offset = FAR;
  CHECK_HOLDS(NEW(raw, raw_alias, &source), "abc");
  tensor->deleter(tensor);
}

TEST(pjrt_raw_copies_reach_far_offsets) {
  PJRT_Buffer* buffer = MADE_BY(Client_CreateUninitializedBuffer, buffer, .client = pjrt_client(),
                                .memory = pjrt_device_memory(), SHAPE_IS(U8, HUGE_SIZE));
  CHECK_EQ(CALL(Buffer_Dimensions, .buffer = buffer).dims[0], HUGE_SIZE);
  CHECK_EQ(CALL(Buffer_ToHostBuffer, .src = buffer).dst_size, HUGE_SIZE);
  CHECK_EQ(pjrt_bytes_in_use(), HUGE_SIZE);
  PJRT_RawBuffer *alias = pjrt_alias(buffer), *slice;
  CHECK_EQ(alias->vtable->get_on_device_size_in_bytes(alias), HUGE_SIZE);
  rawbuf_raw* raw = NEW(raw, raw_from_pjrt, alias);
  mark_the_start(raw);

  PJRT_DeviceEvent event;
#define AT_FAR(size) .offset = FAR, .transfer_size = size
  AWAIT(CALL_RAW(CopyRawHostToDevice, .buffer = alias, .src = "ab", AT_FAR(2)).event);
  NO_ERROR(WRITE(alias, "c", FAR + 2, 2, NULL, &event));
  AWAIT_DEVICE(event);
  CHECK_AT(raw, FAR, "abc", 4);
  check_the_start(raw);

  char found[3][4];
  AWAIT(CALL(Buffer_CopyRawToHost, .buffer = buffer, .dst = found[0], AT_FAR(4)).event);
  AWAIT(CALL_RAW(CopyRawDeviceToHost, .buffer = alias, .dst = found[1], AT_FAR(4)).event);
  NO_ERROR(READ(alias, found[2], FAR, 4, NULL, &event));
  AWAIT_DEVICE(event);
  CHECK_BYTES(found, "abc\0abc\0abc", sizeof found);
  NO_ERROR(alias->vtable->slice(alias, FAR, 4, &slice));
  CHECK_HOLDS(NEW(raw, raw_from_pjrt, KEEP_PJRT(slice)), "abc");
}

TEST(pjrt_uploads_take_far_offsets_and_strides) {
  PJRT_ShapeSpec shape = {.element_type = TYPE(U8), DIMS_ARE(HUGE_SIZE)};
  PJRT_AsyncHostToDeviceTransferManager* manager =
      CALL(Client_CreateBuffersForAsyncHostToDevice, .client = pjrt_client(),
           .memory = pjrt_device_memory(), .shape_specs = &shape, .num_shape_specs = 1)
          .transfer_manager;
  CHECK_EQ(MANAGE(BufferSize, ).buffer_size, HUGE_SIZE);
  AWAIT(MANAGE(TransferData, .data = "abc", AT_FAR(4), .is_last_transfer = true)
            .done_with_h2d_transfer);
  PJRT_Buffer* buffer = KEEP_PJRT(MANAGE(RetrieveBuffer, ).buffer_out);
  MANAGE(Destroy, );
  CHECK_AT(bytes_of(NEW(buffer, buffer_from_pjrt, buffer)), FAR, "abc", 4);

  uint8_t* host = host_pages(HUGE_SIZE);
  host[0] = 1, host[FAR] = 2;
  PJRT_Buffer* pair = UPLOAD(U8, host, DIMS_ARE(2), STRIDES_ARE(FAR));
  CHECK_DOWNLOADS(pair, BYTES(1, 2));
  AWAIT(DOWNLOAD(pair, host + FAR, FAR + 1, .host_layout = BY_STRIDES(-FAR)));
  CHECK(host[0] == 2 && host[FAR] == 1);
}
