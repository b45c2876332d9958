// The guarded inputs and outputs of a kernel: XLA's RedzoneBuffers.

#include "stray_writes.h"

enum { PADDING = 256 };
static const char INPUTS[] = "(f32[2,2], f32[4,4], f32[6,6])";

static rawbuf_kernel_buffer_options options_for(int32_t create) {
  return *STRUCT(kernel_buffer_options, create, true, true, 0xFF, PADDING);
}

static rawbuf_kernel_buffers* buffers_for(const char* inputs, const char* result,
                                          rawbuf_kernel_buffer_options options) {
  return NEW(kernel_buffers, kernel_buffers_create, device_memory(), shape_of(inputs),
             shape_of(result), &options);
}

static rawbuf_raw* input(const rawbuf_kernel_buffers* buffers, size_t index) {
  rawbuf_raw* raw;
  OK(rb->kernel_buffers_input(buffers, index, &raw, NULL));
  return KEEP(raw);
}

static rawbuf_raw* output(const rawbuf_kernel_buffers* buffers, size_t index) {
  rawbuf_raw* raw;
  OK(rb->kernel_buffers_output(buffers, index, &raw, NULL));
  return KEEP(raw);
}

static const char* damage(const rawbuf_kernel_buffers* buffers) {
  return rb->report_message(NEW(report, kernel_buffers_check, buffers, NOW));
}

static void check_shape(const rawbuf_shape* shape, const char* text) {
  CHECK_STR_EQ(rb->shape_text(shape), rb->shape_text(NEW(shape, shape_to_device, shape_of(text))));
}

static void check_outputs(const char* result, int32_t create, size_t count, const char* shape) {
  rawbuf_kernel_buffers* buffers = buffers_for(INPUTS, result, options_for(create));
  CHECK_EQ(rb->kernel_buffers_input_count(buffers), 3);
  CHECK_EQ(rb->kernel_buffers_output_count(buffers), count);
  if (shape) {
    check_shape(NEW(shape, kernel_buffers_output_shape, buffers), shape);
  } else {
    REFUSED(FAILED_PRECONDITION, "only inputs", kernel_buffers_output_shape, buffers);
  }
}

TEST(kernel_buffers_follow_xlas_three_modes) {
  const char *array = "f32[1,2,3]", *single = "(f32[1,2,3])", *pair = "(f32[1,2,3], u8[1,2])";
  FOR_EACH(const char*, result, array, single, pair) check_outputs(result, RAWBUF_INPUTS, 0, NULL);
  check_outputs(array, RAWBUF_INPUTS_AND_OUTPUTS, 1, array);
  check_outputs(array, RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH, 1, array);
  check_outputs(single, RAWBUF_INPUTS_AND_OUTPUTS, 1, array);
  check_outputs(single, RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH, 0, "()");
  check_outputs(pair, RAWBUF_INPUTS_AND_OUTPUTS, 2, pair);
  check_outputs(pair, RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH, 1, array);
  check_outputs("()", RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH, 0, "()");
}

TEST(kernel_buffers_have_their_shapes_and_one_run_of_initial_values) {
  rawbuf_kernel_buffers* buffers =
      buffers_for(INPUTS, "f32[5]", options_for(RAWBUF_INPUTS_AND_OUTPUTS));
  rawbuf_raw* run = raw_filled(4 * 61, 0);
  RUN(raw_initialize, run, shape_of("f32[61]"), NULL);
  const uint8_t* values = contents(run);
  const char* shapes[] = {"f32[2,2]", "f32[4,4]", "f32[6,6]"};
  for (size_t i = 0; i < 3; i++) {
    rawbuf_raw* raw;
    check_shape(NEW(shape, kernel_buffers_input, buffers, i, &raw), shapes[i]);
    CHECK_HOLDS_BYTES(KEEP(raw), values, 16 * (i + 1) * (i + 1));
    values += rb->raw_size(raw);
  }
  CHECK_HOLDS_BYTES(output(buffers, 0), values, 20);
  CHECK_STR_EQ(damage(buffers), "");
}

TEST(kernel_buffers_name_the_damaged_result) {
  rawbuf_kernel_buffers* buffers =
      buffers_for(INPUTS, "f32[13]", options_for(RAWBUF_INPUTS_AND_OUTPUTS));
  RUN(raw_write, beyond(output(buffers, 0), 52, 4), 0, FLOATS(1), 4);
  CHECK_STR_EQ(
      damage(buffers),
      "result 0 (f32[13]): 4 bytes written on the right, at bytes 0..3 past the end (element 13)");
  poke(input(buffers, 1), -PADDING, 0);
  CHECK_CONTAINS(damage(buffers), "input 1 (f32[4,4]): 1 byte written on the left, at byte 256");
  CHECK_STR_EQ(damage(buffers), "");
}

TEST(kernel_buffers_need_no_initial_values) {
  rawbuf_kernel_buffer_options options = options_for(RAWBUF_INPUTS);
  options.should_init_buffers = RAWBUF_OFF;
  // The pool hands the same block out again, with what was left in it.
  rawbuf_kernel_buffers* first = buffers_for("(u8[1048576])", "()", options);
  rawbuf_raw* raw = input(first, 0);
  void* address = rb->raw_device_pointer(raw);
  RUN(raw_fill, raw, 0, MIB, "x", 1);
  drop(raw);
  drop(first);
  EVENTUALLY(bytes_in_use() == 0);
  raw = input(buffers_for("(u8[1048576])", "()", options), 0);
  if (rb->raw_device_pointer(raw) != address) SKIP("the allocator did not reuse the block");
  CHECK_HOLDS_ONLY(raw, 'x');
}

TEST(unchecked_kernel_buffers_guard_only_the_rest_of_a_word) {
  rawbuf_kernel_buffer_options options = options_for(RAWBUF_INPUTS);
  options.should_check_correctness = RAWBUF_OFF;
  options.padding_bytes = MIB;
  rawbuf_kernel_buffers* buffers = buffers_for("(u8[5], f32[2], f32[0])", "()", options);
  CHECK_LT(bytes_in_use(), MIB);
  CHECK_STR_EQ(damage(buffers), "");
  poke(input(buffers, 0), 7, 0);
  CHECK_CONTAINS(damage(buffers), "input 0 (u8[5]): 1 byte written on the right, at byte 2");
}

TEST(kernel_buffers_default_to_all_outputs_and_wide_guards) {
  rawbuf_kernel_buffers* buffers = NEW(kernel_buffers, kernel_buffers_create, device_memory(),
                                       shape_of("(u8[0])"), shape_of("(u8[4])"), NULL);
  CHECK_HOLDS(output(buffers, 0), BYTES(1, 0, 1, 1));
  CHECK_HOLDS_ONLY(beyond(input(buffers, 0), -8 * MIB, 16), 0xFF);
  CHECK_HOLDS_ONLY(beyond(output(buffers, 0), -8 * MIB, 16), 0xA5);
}

TEST(kernel_buffers_may_be_dynamic_packed_or_tokens) {
  rawbuf_kernel_buffers* buffers =
      buffers_for("(s32[<=2], s4[3], token[])", "()", options_for(RAWBUF_INPUTS));
  CHECK_HOLDS(input(buffers, 0), INTS(1, 0, 2));
  CHECK_HOLDS(input(buffers, 1), BYTES(0x11, 0x00));
  CHECK_EQ(rb->raw_size(input(buffers, 2)), 0);
  CHECK_STR_EQ(damage(buffers), "");
}

TEST(kernel_buffers_refuse_nested_tuples_and_bad_arguments) {
  rawbuf_shape *flat = shape_of("(u8[1])"), *nested = shape_of("(u8[1], (u8[1]))");
  const rawbuf_memory_space* space = device_memory();
  rawbuf_kernel_buffer_options unknown = options_for(4);
  REFUSED(UNIMPLEMENTED, "tuple", kernel_buffers_create, space, nested, flat, NULL);
  REFUSED(UNIMPLEMENTED, "tuple", kernel_buffers_create, space, flat, nested, NULL);
  REFUSED(INVALID_ARGUMENT, "tuple", kernel_buffers_create, space, shape_of("u8[1]"), flat, NULL);
  REFUSED(INVALID_ARGUMENT, "unknown", kernel_buffers_create, space, flat, flat, &unknown);
  CHECK_EQ(bytes_in_use(), 0);

  rawbuf_kernel_buffers* buffers =
      buffers_for("()", "(u8[1], (u8[1]))", options_for(RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH));
  rawbuf_raw* raw;
  REFUSED(INVALID_ARGUMENT, "no buffer 1", kernel_buffers_output, buffers, 1, &raw);
}
