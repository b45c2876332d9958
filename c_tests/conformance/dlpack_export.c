// Our memory as DLPack tensors.

#include "sources.h"

static void delete_tensor(void* tensor) { ((DLManagedTensorVersioned*)tensor)->deleter(tensor); }

static DLManagedTensorVersioned* export_as(const rawbuf_raw* raw, const char* shape) {
  return keep(GET(void*, raw_to_dlpack, raw, shape ? shape_of(shape) : NULL, true), delete_tensor);
}

TEST(dlpack_export_describes_the_array_and_keeps_its_memory) {
  rawbuf_raw* whole = raw_filled(128, 7);
  rawbuf_raw* raw = NEW(raw, raw_slice, whole, 4, 100);
  DLManagedTensorVersioned* tensor = export_as(raw, "f32[2,3,4]{1,2,0}");
  const DLTensor* array = &tensor->dl_tensor;
  CHECK_EQ(tensor->version.major, DLPACK_MAJOR_VERSION);
  CHECK_LE(tensor->version.minor, DLPACK_MINOR_VERSION);
  CHECK_EQ(tensor->flags, 0);
  CHECK_EQ((char*)array->data + array->byte_offset, rb->raw_device_pointer(raw));
  CHECK_EQ(array->device.device_type, dlpack_device().device_type);
  CHECK_EQ(array->device.device_id, 0);
  CHECK_EQ(array->ndim, 3);
  drop(whole);
  drop(raw);
  CHECK_BYTES(array->shape, DIMS(2, 3, 4), 3 * sizeof(int64_t));
  CHECK_BYTES(array->strides, DIMS(12, 1, 3), 3 * sizeof(int64_t));
  CHECK_EQ(bytes_in_use(), 128);
  drop(tensor);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(dlpack_export_names_every_element_type_as_dlpack_does) {
  const struct {
    const char* shape;
    uint8_t code, bits;
    bool padded;
  } types[] = {
      {"pred[]", kDLBool, 8, false},
      {"s1[]", kDLInt, 1, false},
      {"s2[]", kDLInt, 2, false},
      {"s4[]", kDLInt, 4, false},
      {"s4[2]{0:E(8)}", kDLInt, 4, true},
      {"s8[]", kDLInt, 8, false},
      {"s16[]", kDLInt, 16, false},
      {"s32[]", kDLInt, 32, false},
      {"s64[]", kDLInt, 64, false},
      {"u1[]", kDLUInt, 1, false},
      {"u2[]", kDLUInt, 2, false},
      {"u4[]", kDLUInt, 4, false},
      {"u8[]", kDLUInt, 8, false},
      {"u16[]", kDLUInt, 16, false},
      {"u32[]", kDLUInt, 32, false},
      {"u64[]", kDLUInt, 64, false},
      {"f16[]", kDLFloat, 16, false},
      {"f32[]", kDLFloat, 32, false},
      {"f64[]", kDLFloat, 64, false},
      {"bf16[]", kDLBfloat, 16, false},
      {"c64[]", kDLComplex, 64, false},
      {"c128[]", kDLComplex, 128, false},
      {"f8e3m4[]", kDLFloat8_e3m4, 8, false},
      {"f8e4m3[]", kDLFloat8_e4m3, 8, false},
      {"f8e4m3b11fnuz[]", kDLFloat8_e4m3b11fnuz, 8, false},
      {"f8e4m3fn[]", kDLFloat8_e4m3fn, 8, false},
      {"f8e4m3fnuz[]", kDLFloat8_e4m3fnuz, 8, false},
      {"f8e5m2[]", kDLFloat8_e5m2, 8, false},
      {"f8e5m2fnuz[]", kDLFloat8_e5m2fnuz, 8, false},
      {"f8e8m0fnu[]", kDLFloat8_e8m0fnu, 8, false},
      {"f6e2m3fn[4]", kDLFloat6_e2m3fn, 6, true},
      {"f6e3m2fn[4]", kDLFloat6_e3m2fn, 6, true},
      {"f4e2m1fn[4]", kDLFloat4_e2m1fn, 4, false},
  };
  rawbuf_raw* raw = raw_filled(16, 0);
  for (size_t i = 0; i < COUNT(types); i++) {
    DLManagedTensorVersioned* tensor = export_as(raw, types[i].shape);
    DLDataType found = tensor->dl_tensor.dtype;
    uint64_t flags = types[i].padded ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0;
    if (found.code != types[i].code || found.bits != types[i].bits || found.lanes != 1 ||
        tensor->flags != flags) {
      FAIL("%s has code %d, %d bits, %d lanes and flags %d", types[i].shape, found.code, found.bits,
           found.lanes, (int)tensor->flags);
    }
  }
}

TEST(dlpack_export_of_any_space_can_be_aliased_again) {
  for (size_t i = 0; i < 2 * SPACE_COUNT; i++) {
    bool versioned = i % 2;
    rawbuf_raw* raw = raw_in(some_space(i / 2), "abc", 4);
    rawbuf_event* released = START(raw_release_event, raw);
    void* tensor = GET(void*, raw_to_dlpack, raw, NULL, versioned);
    rawbuf_raw* alias =
        NEW(raw, raw_alias, versioned ? SOURCE(DLPACK_VERSIONED, tensor) : SOURCE(DLPACK, tensor));
    CHECK_EQ(rb->raw_device_pointer(alias), rb->raw_device_pointer(raw));
    CHECK_EQ(rb->raw_host_pointer(alias), rb->raw_host_pointer(raw));
    drop(raw);
    CHECK_HOLDS(alias, "abc");
    CHECK(!rb->event_is_done(released));
    drop(alias);
    SUCCEEDS(released);
  }
}

TEST(dlpack_export_of_no_elements_has_null_data) {
  rawbuf_raw* raw = raw_filled(8, 0);
  CHECK(!export_as(raw, "f32[2,0]")->dl_tensor.data);
  CHECK(!export_as(NEW(raw, raw_slice, raw, 4, 0), NULL)->dl_tensor.data);
}

TEST(dlpack_export_of_read_only_memory_says_so_or_is_refused) {
  void* data = rb->raw_device_pointer(RAW_OF("abc"));
  rawbuf_raw* raw = NEW(raw, raw_wrap, device_memory(), data, 4, RAWBUF_READ_ONLY, NULL, NULL);
  CHECK_EQ(export_as(raw, NULL)->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  REFUSED(INVALID_ARGUMENT, "versioned", raw_to_dlpack, raw, NULL, false);
}

TEST(dlpack_export_refuses_what_dlpack_cannot_describe) {
  rawbuf_raw* raw = raw_filled(64, 0);
  REFUSED(INVALID_ARGUMENT, "needs 68 bytes", raw_to_dlpack, raw, shape_of("f32[17]"), true);
  REFUSED(INVALID_ARGUMENT, "dynamic", raw_to_dlpack, raw, shape_of("f32[<=2]"), true);
  REFUSED(INVALID_ARGUMENT, "tiled", raw_to_dlpack, raw, shape_of("f32[2,2]{1,0:T(2,2)}"), true);
  REFUSED(INVALID_ARGUMENT, "array", raw_to_dlpack, raw, shape_of("(f32[2])"), true);
  REFUSED(INVALID_ARGUMENT, "versioned", raw_to_dlpack, raw, shape_of("s4[2]{0:E(8)}"), false);
  Delayed late = new_delayed(device_memory(), 4);
  REFUSED(FAILED_PRECONDITION, "not ready", raw_to_dlpack, late.raw, NULL, true);
  rb->delayed_fail(late.delayed, rb->error_create(RAWBUF_DATA_LOSS, "never came"));
  REFUSED(DATA_LOSS, "never came", raw_to_dlpack, late.raw, NULL, true);
  drop(raw);
  EVENTUALLY(bytes_in_use() == 0);
}
