// Arrays into and out of PJRT buffers: types, strides, layouts and host-buffer semantics.

#include "pjrt_fixture.h"

#define FROM_HOST(element, array) \
  .client = pjrt_client(), .memory = pjrt_device_memory(), .type = TYPE(element), .data = array

static const char* text_of(PJRT_Layouts_MemoryLayout* layout) {
  __auto_type text = CALL_LAYOUTS(MemoryLayout_Serialize, .layout = layout);
  destroy_layout(layout);
  const char* copy = terminated(text.serialized_bytes, text.serialized_bytes_size);
  text.serialized_layout_deleter(text.serialized_layout);
  return copy;
}

static const char* layout_of(PJRT_Buffer* buffer) {
  return text_of(CALL_LAYOUTS(PJRT_Buffer_MemoryLayout, .buffer = buffer).layout);
}

TEST(pjrt_int4_is_packed_without_strides) {
  PJRT_Buffer* buffer = UPLOAD(S4, BYTES(1, 2, 3, 4), DIMS_ARE(4), .device = pjrt_device(1));
  CHECK_EQ(CALL(Buffer_Memory, .buffer = buffer).memory, pjrt_memory(1, "device"));
  CHECK_DEVICE_BYTES(buffer, BYTES(0x21, 0x43));
  CHECK_DOWNLOADS(buffer, BYTES(1, 2, 3, 4));
  CHECK_STR_EQ(layout_of(buffer), "{0:E(4)}");
}

// As in XLA, only the low bits of a host byte count, and they come back alone.
TEST(pjrt_negative_int4_keeps_its_bits) {
  PJRT_Buffer* buffer = UPLOAD(S4, ((int8_t[]){-8, -1, 0, 7, 3}), DIMS_ARE(5));
  CHECK_DEVICE_BYTES(buffer, BYTES(0xf8, 0x70, 0x03));
  CHECK_DOWNLOADS(buffer, BYTES(0x8, 0xf, 0, 7, 3));
}

TEST(pjrt_int4_stays_packed_in_every_memory) {
  const uint8_t values[] = {0, 1, 2, 3, 4, 5, 6, 7, 1};
  PJRT_Buffer* buffer = UPLOAD(S4, values, DIMS_ARE(3, 3));
  FOR_EACH(PJRT_Memory*, memory, pjrt_memory(0, "pinned_host"), pjrt_memory(1, "unpinned_host"),
           pjrt_device_memory(), pjrt_device_memory()) {
    buffer = MADE_BY(Buffer_CopyToMemory, dst_buffer, .buffer = buffer, .dst_memory = memory);
    CHECK_EQ(CALL(Buffer_Memory, .buffer = buffer).memory, memory);
    CHECK_DEVICE_BYTES(buffer, BYTES(0x10, 0x32, 0x54, 0x76, 0x01));
    CHECK_DOWNLOADS(buffer, values);
  }
}

TEST(pjrt_upload_takes_negative_transposed_and_zero_strides) {
  const float ramp[] = {0, 1, 2, 3, 4, 5, 6, 7};
  CHECK_DOWNLOADS(UPLOAD(F32, ramp + 7, DIMS_ARE(8), STRIDES_ARE(-4)),
                  FLOATS(7, 6, 5, 4, 3, 2, 1, 0));
  CHECK_DOWNLOADS(UPLOAD(F32, ramp, DIMS_ARE(3, 2), STRIDES_ARE(4, 12)), FLOATS(0, 3, 1, 4, 2, 5));
  CHECK_DOWNLOADS(UPLOAD(F32, ramp + 1, DIMS_ARE(2, 3), STRIDES_ARE(0, 4)),
                  FLOATS(1, 2, 3, 1, 2, 3));
}

TEST(pjrt_download_follows_the_host_layout) {
  PJRT_Buffer* buffer = UPLOAD(U8, BYTES(0, 1, 2, 3, 4, 5), DIMS_ARE(2, 3));
  uint8_t* host = host_filled(11, UNTOUCHED);
  AWAIT(DOWNLOAD(buffer, host, 6, .host_layout = ORDER(0, 1)));
  CHECK_BYTES(host, BYTES(0, 3, 1, 4, 2, 5, UNTOUCHED), 7);

  memset(host, 9, 11);
  PJRT_Buffer_MemoryLayout* upwards = BY_STRIDES(-6, 2);
  CHECK_EQ(CALL(Buffer_ToHostBuffer, .src = buffer, .host_layout = upwards).dst_size, 11);
  AWAIT(DOWNLOAD(buffer, host + 6, 11, .host_layout = upwards));
  CHECK_BYTES(host, BYTES(3, 9, 4, 9, 5, 9, 0, 9, 1, 9, 2), 11);
}

TEST(pjrt_download_without_a_layout_follows_the_buffers) {
  PJRT_Buffer* buffer =
      UPLOAD(U8, BYTES(0, 1, 2, 3, 4, 5), DIMS_ARE(2, 3), .device_layout = ORDER(0, 1));
  uint8_t host[6];
  AWAIT(DOWNLOAD(buffer, host, 6));
  CHECK_BYTES(host, BYTES(0, 3, 1, 4, 2, 5), 6);
  CHECK_DEVICE_BYTES(buffer, host);
  CHECK_DOWNLOADS(buffer, BYTES(0, 1, 2, 3, 4, 5));
}

TEST(pjrt_device_layout_may_have_tiles_and_a_host_layout_not) {
  PJRT_Buffer_MemoryLayout* tiled = ORDER(1, 0);
  tiled->tiled.tile_dims = DIMS(2, 2);
  tiled->tiled.tile_dim_sizes = (size_t[]){2};
  tiled->tiled.num_tiles = 1;
  PJRT_Buffer* buffer = UPLOAD(U8, BYTES(1, 2, 3, 4, 5, 6), DIMS_ARE(2, 3), .device_layout = tiled);
  CHECK_DEVICE_BYTES(buffer, BYTES(1, 2, 4, 5, 3, 0, 6, 0));
  CHECK_DOWNLOADS(buffer, BYTES(1, 2, 3, 4, 5, 6));
  CHECK_STR_EQ(layout_of(buffer), "{1,0:T(2,2)}");
  PJRT_Buffer_MemoryLayout_Tiled found =
      CALL(Buffer_GetMemoryLayout, .buffer = buffer).layout.tiled;
  CHECK(found.minor_to_major_size == 2 && found.num_tiles == 1 && found.tile_dim_sizes[0] == 2);
  CHECK_BYTES(found.minor_to_major, DIMS(1, 0), 2 * sizeof(int64_t));
  CHECK_BYTES(found.tile_dims, DIMS(2, 2), 2 * sizeof(int64_t));
  CALL_FAILS(UNIMPLEMENTED, "tiles", Buffer_ToHostBuffer, .src = buffer, .host_layout = tiled);
}

TEST(pjrt_default_layout_is_row_major_and_packed) {
#define DEFAULT_LAYOUT(element, ...)                                          \
  text_of(CALL_LAYOUTS(PJRT_Client_GetDefaultLayout, .client = pjrt_client(), \
                       .type = TYPE(element), __VA_ARGS__)                    \
              .layout)
  CHECK_STR_EQ(DEFAULT_LAYOUT(F32, DIMS_ARE(2, 3)), "{1,0}");
  CHECK_STR_EQ(DEFAULT_LAYOUT(U2, DIMS_ARE(2, 3)), "{1,0:E(2)}");
  CHECK_STR_EQ(DEFAULT_LAYOUT(F32, ), "{}");
  CHECK_STR_EQ(DEFAULT_LAYOUT(TOKEN, ), "{}");
}

TEST(pjrt_empty_arrays_and_tokens_hold_nothing) {
  PJRT_Buffer* token = UPLOAD(TOKEN, NULL, );
  CHECK_EQ(CALL(Buffer_ElementType, .buffer = token).type, TYPE(TOKEN));
  FOR_EACH(PJRT_Buffer*, buffer, UPLOAD(U8, NULL, DIMS_ARE(3, 4, 9, 0)), token) {
    uint8_t host = UNTOUCHED;
    CHECK_EQ(CALL(Buffer_OnDeviceSizeInBytes, .buffer = buffer).on_device_size_in_bytes, 0);
    AWAIT(DOWNLOAD(buffer, NULL, 0));
    AWAIT(DOWNLOAD(buffer, &host, 0));
    CHECK_EQ(host, UNTOUCHED);
    AWAIT(pjrt_ready_event(copy_to_second_device(buffer)));
  }
}

TEST(pjrt_bad_uploads_are_refused) {
#define BAD_UPLOAD(part, ...) \
  CALL_FAILS(INVALID_ARGUMENT, part, Client_BufferFromHostBuffer, __VA_ARGS__)
  const float data[6] = {0};
  BAD_UPLOAD("unknown element type 0", FROM_HOST(INVALID, data));
  BAD_UPLOAD("is null", FROM_HOST(F32, NULL), DIMS_ARE(2));
  BAD_UPLOAD("negative", FROM_HOST(F32, data), DIMS_ARE(-2));
  BAD_UPLOAD("overflows", FROM_HOST(F32, data), DIMS_ARE(INT64_MAX, 2));
  BAD_UPLOAD("limit of 64", FROM_HOST(F32, data), .dims = DIMS(1), .num_dims = 65);
  BAD_UPLOAD("1 byte strides", FROM_HOST(F32, data), DIMS_ARE(2, 3), STRIDES_ARE(4));
  BAD_UPLOAD("permutation", FROM_HOST(F32, data), DIMS_ARE(2, 3), .device_layout = ORDER(1, 1));
  BAD_UPLOAD("not byte strides", FROM_HOST(F32, data), DIMS_ARE(2), .device_layout = BY_STRIDES(4));
  BAD_UPLOAD("semantics 4", FROM_HOST(F32, data), .host_buffer_semantics = 4);
  BAD_UPLOAD("token", FROM_HOST(TOKEN, data), DIMS_ARE(2));
  BAD_UPLOAD("`device` is null", .client = pjrt_client(), .type = TYPE(F32), .data = data);
  CALL_FAILS(RESOURCE_EXHAUSTED, "", Client_CreateUninitializedBuffer, .client = pjrt_client(),
             .device = pjrt_device(0), SHAPE_IS(U8, INT64_C(1) << 60));
  CHECK_EQ(pjrt_bytes_in_use(), 0);
}

TEST(pjrt_bad_downloads_write_nothing) {
  uint8_t* host = host_filled(8, UNTOUCHED);
  PJRT_Buffer* buffer = UPLOAD(F32, FLOATS(1, 2), DIMS_ARE(2));
#define BAD_DOWNLOAD(part, ...) \
  CALL_FAILS(INVALID_ARGUMENT, part, Buffer_ToHostBuffer, .src = buffer, .dst = host, __VA_ARGS__)
  BAD_DOWNLOAD("7 bytes", .dst_size = 7);
  BAD_DOWNLOAD("8 bytes", .dst_size = 8, .host_layout = BY_STRIDES(8));
  BAD_DOWNLOAD("stride of 0", .dst_size = 8, .host_layout = BY_STRIDES(0));
  BAD_DOWNLOAD("permutation", .dst_size = 8, .host_layout = ORDER(3));
  CHECK_FILLED(host, UNTOUCHED, 8);
}

TEST(pjrt_source_may_be_reused_once_it_is_released) {
  const uint8_t* original = host_noise(LARGE, 1);
  // Off a 64-byte boundary, so that even a zero-copy request copies.
  uint8_t* source = (uint8_t*)KEEP(aligned_alloc(64, 6 * MIB)) + 4;
  for (int semantics = 0; semantics <= PJRT_HostBufferSemantics_kMutableZeroCopy; semantics++) {
    memcpy(source, original, LARGE);
    PJRT_Client_BufferFromHostBuffer_Args made =
        CALL(Client_BufferFromHostBuffer, FROM_HOST(U8, source), DIMS_ARE(LARGE),
             .host_buffer_semantics = semantics);
    if (semantics != PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes) {
      memset(source, 0, LARGE);
    }
    AWAIT(made.done_with_host_buffer);
    memset(source, 0, LARGE);
    check_download(TEST_HERE, KEEP_PJRT(made.buffer), original, LARGE);
  }
}

TEST(pjrt_mutable_zero_copy_shares_host_memory_until_the_buffer_goes) {
  _Alignas(64) uint8_t source[] = {1, 2, 3, 4};
  PJRT_Client_BufferFromHostBuffer_Args made =
      CALL(Client_BufferFromHostBuffer, .client = pjrt_client(),
           .memory = pjrt_memory(0, "unpinned_host"), .type = TYPE(U8), .data = source, DIMS_ARE(4),
           .host_buffer_semantics = PJRT_HostBufferSemantics_kMutableZeroCopy);
  CHECK_EQ(CALL(Buffer_UnsafePointer, .buffer = made.buffer).buffer_pointer, source);
  IS_PENDING(made.done_with_host_buffer);
  CALL(Buffer_Destroy, .buffer = made.buffer);
  AWAIT(made.done_with_host_buffer);
}

// A buffer of f32[<=10] that holds 0 to 9, and `size` in its size slot.
static PJRT_Buffer* dynamic_buffer(int32_t size) {
  struct {
    float data[10];
    int32_t size;
  } bytes = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, size};
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of("f32[<=10]"));
  RUN(raw_write, bytes_of(buffer), 0, &bytes, sizeof bytes);
  return as_pjrt(buffer);
}

TEST(pjrt_dynamic_buffer_gives_its_run_time_size) {
  PJRT_Buffer* buffer = dynamic_buffer(3);
  CHECK_EQ(CALL(Buffer_Dimensions, .buffer = buffer).dims[0], 10);
  CHECK_EQ(CALL(Buffer_UnpaddedDimensions, .buffer = buffer).unpadded_dims[0], 3);
  __auto_type dynamic = CALL(Buffer_DynamicDimensionIndices, .buffer = buffer);
  CHECK(dynamic.num_dynamic_dims == 1 && dynamic.dynamic_dim_indices[0] == 0);
  CHECK_DOWNLOADS(buffer, FLOATS(0, 1, 2));
}

TEST(pjrt_garbage_dynamic_size_is_refused_before_any_write) {
  FOR_EACH(int32_t, size, 11, -1) {
    PJRT_Buffer* buffer = dynamic_buffer(size);
    uint8_t* host = host_filled(64, UNTOUCHED);
    CALL_FAILS(INVALID_ARGUMENT, "bounds", Buffer_UnpaddedDimensions, .buffer = buffer);
    AWAIT_ERROR(INVALID_ARGUMENT, "bounds", DOWNLOAD(buffer, host, 64));
    CHECK_FILLED(host, UNTOUCHED, 64);
  }
}
