// The initialisers of the options.

#include "stray_writes.h"

// The default guards: 8 MiB of 0xFF.
static void check_default_guards(const rawbuf_raw* raw) {
  CHECK_HOLDS_ONLY(beyond(raw, -8 * MIB, 1), 0xFF);
  CHECK_HOLDS_ONLY(beyond(raw, rb->raw_size(raw) + 8 * MIB - 1, 1), 0xFF);
}

TEST(initialisers_give_what_null_options_do) {
  rawbuf_redzone_options guards = RAWBUF_REDZONE_OPTIONS_INIT;
  rawbuf_kernel_buffer_options kernel = RAWBUF_KERNEL_BUFFER_OPTIONS_INIT;
  rawbuf_raw* inputs[2];
  int64_t sizes[2];
  for (int given = 0; given < 2; given++) {
    const int64_t before = bytes_in_use();
    rawbuf_redzones* redzones =
        NEW(redzones, redzones_create, device_memory(), given ? &guards : NULL);
    check_default_guards(NEW(raw, redzones_allocate, redzones, "one", 4));
    rawbuf_kernel_buffers* buffers =
        NEW(kernel_buffers, kernel_buffers_create, device_memory(), shape_of("(f32[9])"),
            shape_of("(u8[1], u8[1])"), given ? &kernel : NULL);
    CHECK_EQ(rb->kernel_buffers_output_count(buffers), 2);
    OK(rb->kernel_buffers_input(buffers, 0, &inputs[given], NULL));
    check_default_guards(KEEP(inputs[given]));
    sizes[given] = bytes_in_use() - before;
  }
  CHECK_EQ(sizes[0], sizes[1]);
  CHECK_HOLDS_BYTES(inputs[0], contents(inputs[1]), 36);
}
