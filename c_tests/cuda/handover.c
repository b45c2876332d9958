// Aliases of memory that another library's stream is still writing. The fake driver ends the
// process if a copy is not ordered after that write.

#include "driver.h"
#include "sources.h"

enum { SIZE = 4 * KIB };

static CUstream stream;

// Queues a fill of some device memory in a new stream.
static void start_filling(void* data) {
  enter_device(0);
  stream = new_stream();
  CU(cuMemsetD8Async, (CUdeviceptr)data, 7, SIZE, stream);
}

static Tensor* tensor_being_filled(void) {
  DLTensor array = bytes_in(raw_filled(SIZE, 0), dlpack_device());
  start_filling(array.data);
  return new_tensor(array);
}

TEST(reads_of_a_tensor_wait_for_its_stream) {
  Tensor* tensor = tensor_being_filled();
  rawbuf_raw* alias = NEW(raw, raw_alias, SOURCE(DLPACK_VERSIONED, tensor, .stream = stream));
  CHECK_FILLED(contents(alias), 7, SIZE);
}

TEST(every_kind_of_work_on_a_tensor_waits_for_its_stream) {
  uint8_t* ones = host_filled(SIZE, 1);
  rawbuf_raw *other = raw_filled(SIZE, 1), *pinned = raw_in(host_memory(), ones, SIZE);
  for (int kind = 0; kind < 6; kind++) {
    Tensor* tensor = tensor_being_filled();
    rawbuf_source* source =
        SOURCE(DLPACK, &tensor->legacy, .stream = stream, .flags = RAWBUF_BORROW);
    rawbuf_raw* alias = NEW(raw, raw_alias, source);
    if (kind == 0) RUN(raw_write, alias, 0, ones, SIZE);
    if (kind == 1) RUN(raw_fill, alias, 0, SIZE, ones, 4);
    if (kind == 2) RUN(raw_copy, other, 0, alias, 0, SIZE);
    if (kind == 3) RUN(raw_copy, pinned, 0, alias, 0, SIZE);
    if (kind == 4) RUN(copy_ranges, other, DIMS(0, 0), alias, DIMS(0, SIZE / 2), NULL, SIZE / 2, 2);
    if (kind == 5) {
      RUN(raw_write_region, alias, shape_of("u8[4096]"), DIMS(0), DIMS(SIZE), &SPAN(ones, SIZE));
    }
    CHECK_FILLED(contents(alias), 1, SIZE);
  }
}

TEST(pending_buffer_of_another_plugin_also_waits_for_the_stream) {
  Gate gate = THEIRS(new_gate());
  rawbuf_raw* raw = THEIRS(raw_in(their_space("device"), host_filled(SIZE, 0), SIZE));
  PJRT_Buffer* handle = their_pjrt(
      THEIRS(NEW(buffer, buffer_over_raw, raw, shape_of("u8[4096]"), AFTER(gate.event))));
  start_filling(THEIRS(rb->raw_device_pointer(raw)));
  rawbuf_source* source = SOURCE(PJRT_BUFFER, handle, .context = their_plugin(), .stream = stream);
  rawbuf_raw* alias = NEW(raw, raw_alias, source);
  THEIRS(open_gate(gate));
  CHECK_FILLED(contents(alias), 7, SIZE);
  drop(alias);
  SETTLES_AT(releases, 1);
}

// Shows that the cases above can fail.
TEST(read_of_a_tensor_without_its_stream_is_a_race) {
  void (*collect_violations)(bool) = optional_symbol("fake_cuda_collect_violations");
  if (!collect_violations) SKIP("only the fake driver sees races");
  const char* (*take_violation)(void) = required_symbol("fake_cuda_take_violation");
  Tensor* tensor = tensor_being_filled();
  collect_violations(true);
  contents(NEW(raw, raw_alias, SOURCE(DLPACK_VERSIONED, tensor)));
  CU(cuStreamSynchronize, stream);
  CHECK(take_violation());
}
