// The defaults of the options structs.

#include "stray_writes.h"

// The default guards: 8 MiB of 0xFF.
static void check_default_guards(const rawbuf_raw* raw) {
  CHECK_HOLDS_ONLY(beyond(raw, -8 * MIB, 1), 0xFF);
  CHECK_HOLDS_ONLY(beyond(raw, rb->raw_size(raw) + 8 * MIB - 1, 1), 0xFF);
}

TEST(initialisers_and_zeroed_options_give_what_null_does) {
  const rawbuf_redzone_options* guards[] = {
      NULL, &(rawbuf_redzone_options)RAWBUF_REDZONE_OPTIONS_INIT, STRUCT(redzone_options)};
  const rawbuf_kernel_buffer_options* kernel[] = {
      NULL, &(rawbuf_kernel_buffer_options)RAWBUF_KERNEL_BUFFER_OPTIONS_INIT,
      STRUCT(kernel_buffer_options)};
  rawbuf_raw* inputs[3];
  int64_t sizes[3];
  for (int i = 0; i < 3; i++) {
    const int64_t before = bytes_in_use();
    rawbuf_redzones* redzones = NEW(redzones, redzones_create, device_memory(), guards[i]);
    check_default_guards(NEW(raw, redzones_allocate, redzones, "one", 4));
    rawbuf_kernel_buffers* buffers =
        NEW(kernel_buffers, kernel_buffers_create, device_memory(), shape_of("(f32[9])"),
            shape_of("(u8[1], u8[1])"), kernel[i]);
    CHECK_EQ(rb->kernel_buffers_output_count(buffers), 2);
    OK(rb->kernel_buffers_input(buffers, 0, &inputs[i], NULL));
    check_default_guards(KEEP(inputs[i]));
    sizes[i] = bytes_in_use() - before;
    CHECK_EQ(sizes[i], sizes[0]);
    CHECK_HOLDS_BYTES(inputs[i], contents(inputs[0]), 36);
  }
}

TEST(off_gives_no_guards_and_a_pattern_of_zeros) {
  rawbuf_redzones* redzones = REDZONES_WITH(.width = RAWBUF_OFF, .pattern = RAWBUF_OFF);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "one", 1);
  CHECK_LT(bytes_in_use(), KIB);
  poke(raw, 1, 0xFF);
  CHECK_EQ(violation_in(NEW(report, redzones_check, redzones, NOW), 0).expected, 0);
}
