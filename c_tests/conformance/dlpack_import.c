// The built-in factory for DLPack tensors.

#include "sources.h"

// A source over one form of a Tensor, with any further fields.
#define VERSIONED(tensor, ...) SOURCE(DLPACK_VERSIONED, &(tensor)->versioned, __VA_ARGS__)
#define LEGACY(tensor, ...) SOURCE(DLPACK, &(tensor)->legacy, __VA_ARGS__)

static Tensor* tensor_over(const rawbuf_raw* raw) {
  return new_tensor(bytes_in(raw, dlpack_device()));
}

// The alias is the same four bytes as `memory`, and holds its tensor until it is dropped.
static void check_alias(const rawbuf_source* source, const rawbuf_raw* memory,
                        const rawbuf_memory_space* space) {
  releases = deletions = 0;
  RUN(raw_write, memory, 0, "old", 4);
  rawbuf_raw* alias = NEW(raw, raw_alias, source);
  CHECK_EQ(rb->raw_memory_space(alias), space);
  CHECK_HOLDS(alias, "old");
  RUN(raw_write, alias, 1, "n", 1);
  CHECK_HOLDS(memory, "ond");
  CHECK_EQ(deletions + releases, 0);
  drop(alias);
  EVENTUALLY(releases == 1);
  SETTLES_AT(deletions, 1);
}

static void check_both_forms(const rawbuf_memory_space* space, DLDevice device,
                             const rawbuf_memory_space* expected) {
  rawbuf_raw* memory = NEW(raw, raw_allocate, space, 4);
  Tensor* tensor = new_tensor(bytes_in(memory, device));
  check_alias(VERSIONED(tensor), memory, expected);
  check_alias(LEGACY(tensor), memory, expected);
}

TEST(dlpack_tensor_of_either_form_is_aliased_in_a_default_space) {
  check_both_forms(device_memory(), dlpack_device(), default_space(test_backend(), "device"));
  check_both_forms(host_memory(), (DLDevice){kDLCPU, 0}, default_space("cpu", "device"));
  check_both_forms(space_of(the_client(), 0, "pinned_host"), (DLDevice){kDLCUDAHost, 0},
                   default_space("cpu", "pinned_host"));
}

TEST(dlpack_tensor_goes_in_the_named_space_if_it_is_there) {
  rawbuf_raw *memory = RAW_OF("abc"), *pinned = raw_in(host_memory(), "abc", 4);
  Tensor* on_host = new_tensor(bytes_in(pinned, (DLDevice){kDLCUDAHost, 0}));
  check_alias(VERSIONED(tensor_over(memory), .space = device_memory()), memory, device_memory());
  check_alias(VERSIONED(on_host, .space = host_memory()), pinned, host_memory());
  Tensor* on_gpu = new_tensor(bytes_in(memory, (DLDevice){kDLCUDA, 0}));
  REFUSED(INVALID_ARGUMENT, "the object is in", raw_alias,
          VERSIONED(on_gpu, .space = host_memory()));
}

TEST(dlpack_tensor_on_a_second_gpu_goes_in_its_space) {
  if (dlpack_device().device_type != kDLCUDA) SKIP("only CUDA numbers its devices");
  rawbuf_raw* memory = NEW(raw, raw_allocate, space_of(the_client(), 1, NULL), 4);
  const rawbuf_memory_space* expected = space_of(NEW(client, client_default, "cuda"), 1, NULL);
  check_alias(VERSIONED(new_tensor(bytes_in(memory, (DLDevice){kDLCUDA, 1}))), memory, expected);
  check_alias(LEGACY(new_tensor(bytes_in(memory, (DLDevice){kDLCUDAManaged, 1}))), memory,
              expected);
}

TEST(dlpack_deleter_waits_for_slices_and_work) {
  rawbuf_raw* memory = RAW_OF("old");
  Tensor* tensor = tensor_over(memory);
  rawbuf_raw* alias = NEW(raw, raw_alias, VERSIONED(tensor));
  rawbuf_raw* slice = NEW(raw, raw_slice, alias, 0, 3);
  drop(alias);
  Gate gate = new_gate();
  rawbuf_event* written = START(raw_write, slice, 0, "new", 3, AFTER(gate.event));
  drop(slice);
  SETTLES_AT(deletions + releases, 0);
  open_gate(gate);
  SUCCEEDS(written);
  SETTLES_AT(deletions + releases, 2);
  CHECK_HOLDS(memory, "new");
}

TEST(dlpack_tensor_may_be_borrowed_or_have_no_deleter) {
  Tensor* tensor = tensor_over(RAW_OF("abc"));
  drop(NEW(raw, raw_alias, VERSIONED(tensor, .flags = RAWBUF_BORROW)));
  drop(NEW(raw, raw_alias, LEGACY(tensor, .flags = RAWBUF_BORROW | RAWBUF_READ_ONLY)));
  tensor->versioned.deleter = NULL;
  drop(NEW(raw, raw_alias, VERSIONED(tensor)));
  SETTLES_AT(releases, 3);
  CHECK_EQ((int)deletions, 0);
}

TEST(dlpack_read_only_flag_holds_unless_the_source_overrides_it) {
  rawbuf_raw* memory = RAW_OF("old");
  Tensor* tensor = tensor_over(memory);
  CHECK(!rb->raw_is_mutable(NEW(raw, raw_alias, VERSIONED(tensor, .flags = RAWBUF_READ_ONLY))));
  tensor->versioned.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  rawbuf_raw* read_only = NEW(raw, raw_alias, VERSIONED(tensor));
  REFUSED(INVALID_ARGUMENT, "read-only", raw_write, read_only, 0, "new", 4, NOW);
  CHECK_HOLDS(read_only, "old");
  rawbuf_raw* writable = NEW(raw, raw_alias, VERSIONED(tensor, .flags = RAWBUF_WRITABLE));
  RUN(raw_write, writable, 0, "new", 4);
  CHECK_HOLDS(memory, "new");
}

TEST(dlpack_size_follows_the_type_for_any_dense_order) {
  const uint64_t padded = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
  const struct {
    DLDataType dtype;
    int32_t ndim;
    int64_t *shape, *strides;
    uint64_t flags;
    int64_t size;
  } arrays[] = {
      {{kDLFloat, 32, 1}, 0, NULL, NULL, 0, 4},
      {{kDLBfloat, 16, 1}, 2, DIMS(2, 3), NULL, 0, 12},
      {{kDLFloat, 32, 1}, 2, DIMS(2, 3), DIMS(1, 2), 0, 24},
      {{kDLInt, 8, 1}, 3, DIMS(2, 3, 4), DIMS(4, 8, 1), 0, 24},
      {{kDLInt, 8, 1}, 3, DIMS(1, 5, 1), DIMS(-9, 1, 0), 0, 5},
      {{kDLInt, 8, 1}, 2, DIMS(0, 3), DIMS(7, 7), 0, 0},
      {{kDLFloat, 32, 4}, 1, DIMS(2), NULL, 0, 32},
      {{kDLFloat4_e2m1fn, 4, 1}, 1, DIMS(5), NULL, 0, 3},
      {{kDLFloat4_e2m1fn, 4, 1}, 1, DIMS(5), NULL, padded, 5},
      {{kDLFloat4_e2m1fn, 4, 2}, 1, DIMS(5), NULL, 0, 5},
  };
  uint8_t* noise = host_noise(64, 1);
  void* data = rb->raw_device_pointer(raw_with(noise, 64));
  for (size_t i = 0; i < COUNT(arrays); i++) {
    Tensor* tensor = new_tensor((DLTensor){data, dlpack_device(), arrays[i].ndim, arrays[i].dtype,
                                           arrays[i].shape, arrays[i].strides, .byte_offset = i});
    tensor->versioned.flags = arrays[i].flags;
    rawbuf_source* source = VERSIONED(tensor, .flags = RAWBUF_BORROW);
    CHECK_HOLDS_BYTES(NEW(raw, raw_alias, source), noise + i, arrays[i].size);
  }
  Tensor* empty =
      new_tensor((DLTensor){NULL, dlpack_device(), 1, {kDLInt, 8, 1}, DIMS(0), NULL, 0});
  CHECK_EQ(rb->raw_size(NEW(raw, raw_alias, LEGACY(empty))), 0);
}

// Both forms of `good` are refused once the statements have changed its copy, `bad`.
#define REFUSED_WITH(code, part, ...)                  \
  do {                                                 \
    DLTensor bad = good;                               \
    __VA_ARGS__;                                       \
    Tensor* tensor = new_tensor(bad);                  \
    REFUSED(code, part, raw_alias, VERSIONED(tensor)); \
    REFUSED(code, part, raw_alias, LEGACY(tensor));    \
  } while (0)

TEST(dlpack_tensor_that_is_refused_stays_the_callers) {
  DLTensor good = bytes_in(raw_filled(6, 0), dlpack_device());
  good.ndim = 2;
  good.shape = DIMS(2, 3);
  REFUSED_WITH(INVALID_ARGUMENT, "not contiguous", bad.strides = DIMS(4, 1));
  REFUSED_WITH(INVALID_ARGUMENT, "not contiguous", bad.strides = DIMS(6, 2));
  REFUSED_WITH(INVALID_ARGUMENT, "not contiguous", bad.strides = DIMS(0, 1));
  REFUSED_WITH(INVALID_ARGUMENT, "not contiguous", bad.strides = DIMS(1, 1));
  REFUSED_WITH(INVALID_ARGUMENT, "[-3, 1]", bad.strides = DIMS(-3, 1));
  REFUSED_WITH(INVALID_ARGUMENT, "ndim is -1", bad.ndim = -1);
  REFUSED_WITH(INVALID_ARGUMENT, "64", bad.ndim = 65);
  REFUSED_WITH(INVALID_ARGUMENT, "shape is null", bad.shape = NULL);
  REFUSED_WITH(INVALID_ARGUMENT, "-3", bad.shape = DIMS(2, -3));
  REFUSED_WITH(INVALID_ARGUMENT, "overflow", bad.shape = DIMS(INT64_MAX, 3));
  REFUSED_WITH(INVALID_ARGUMENT, "overflow", bad.shape = DIMS(INT64_MAX / 2, 1),
               bad.dtype.bits = 64);
  REFUSED_WITH(INVALID_ARGUMENT, "have 8 bits", bad.dtype.code = kDLFloat4_e2m1fn);
  REFUSED_WITH(INVALID_ARGUMENT, "have 8 bits", bad.dtype.code = kDLFloat6_e2m3fn);
  REFUSED_WITH(INVALID_ARGUMENT, "have 8 bits", bad.dtype.code = kDLFloat6_e3m2fn);
  REFUSED_WITH(INVALID_ARGUMENT, "have 0 bits", bad.dtype.bits = 0);
  REFUSED_WITH(INVALID_ARGUMENT, "0 lanes", bad.dtype.lanes = 0);
  REFUSED_WITH(INVALID_ARGUMENT, "byte_offset", bad.byte_offset = UINT64_MAX);
  REFUSED_WITH(INVALID_ARGUMENT, "null", bad.data = NULL, bad.byte_offset = 64);
  REFUSED_WITH(UNIMPLEMENTED, "neither the CPU nor", bad.device.device_type = kDLROCM);
  REFUSED(INVALID_ARGUMENT, "null", raw_alias, SOURCE(DLPACK, NULL));
  REFUSED(INVALID_ARGUMENT, "null", raw_alias, SOURCE(DLPACK_VERSIONED, NULL));
  SETTLES_AT(deletions + releases, 0);
}

TEST(dlpack_tensor_of_another_major_version_is_read_no_further) {
  DLPackVersion* only_a_version = KEEP(malloc(sizeof *only_a_version));
  *only_a_version = (DLPackVersion){2, 0};
  REFUSED(UNIMPLEMENTED, "DLPack 2.0", raw_alias, SOURCE(DLPACK_VERSIONED, only_a_version));
  SETTLES_AT(releases, 0);
}
