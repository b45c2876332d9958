// Buffers that are filled in chunks.

#include "fixture.h"

TEST(upload_takes_chunks_in_any_order) {
  uint8_t* data = host_noise(LARGE, 1);
  Upload up = new_upload("u8[5242893]");
  SUCCEEDS(START(upload_write, up.upload, LARGE - 5, data + LARGE - 5, 5, false));
  STAYS_PENDING(ready_event(up.buffer));
  // The small last chunk ends first, and the buffer must still wait for the large one.
  START(upload_write, up.upload, 3, data + 3, LARGE - 8, false);
  START(upload_write, up.upload, 0, data, 3, true);
  drop(up.upload);
  CHECK_HOLDS_BYTES(bytes_of(up.buffer), data, LARGE);
}

TEST(upload_stays_open_after_a_refused_chunk) {
  Upload up = new_upload("u8[4]");
  REFUSED(INVALID_ARGUMENT, "invalid offset 1", upload_write, up.upload, 1, "xyz", 4, true);
  REFUSED(INVALID_ARGUMENT, "null", upload_write, up.upload, 0, NULL, 4, true);
  REFUSED(INVALID_ARGUMENT, "not match", upload_write_literal, up.upload, shape_of("u8[3]"),
          ARRAYS(DENSE("xyz")));
  START(upload_write, up.upload, 0, "abc", 4, true);
  CHECK_READS(up.buffer, "abc");
}

TEST(upload_takes_a_literal_and_is_then_finished) {
  static const uint8_t values[] = {1, 2, 3, 4};
  Upload up = new_upload("s4[2,2]{0,1}");
  SUCCEEDS(START(upload_write_literal, up.upload, NULL, ARRAYS(DENSE(values))));
  REFUSED(FAILED_PRECONDITION, "finished", upload_write, up.upload, 0, "x", 1, true);
  FAILS(FAILED_PRECONDITION, "finished",
        rb->upload_fail(up.upload, rb->error_create(RAWBUF_INTERNAL, "too late")));
  CHECK_HOLDS(bytes_of(up.buffer), BYTES(0x31, 0x42));
}

TEST(upload_passes_its_error_to_readers) {
  Upload up = new_upload("u8[4]");
  char found[4];
  rawbuf_event* read = START(buffer_read_raw, up.buffer, 0, found, 4, NOW);
  OK(rb->upload_fail(up.upload, rb->error_create(RAWBUF_UNAVAILABLE, "the link broke")));
  ENDS_WITH(UNAVAILABLE, "the link broke", read);
}

TEST(upload_that_is_abandoned_cancels_its_buffer) {
  Upload up = new_upload("u8[4]");
  SUCCEEDS(START(upload_write, up.upload, 0, "ab", 2, false));
  drop(up.upload);
  ENDS_WITH(CANCELLED, "upload", ready_event(up.buffer));
}

TEST(upload_outlives_its_buffer) {
  Upload up = new_upload("u8[4]");
  drop(up.buffer);
  SUCCEEDS(START(upload_write, up.upload, 0, "abc", 4, true));
  EVENTUALLY(bytes_in_use() == 0);
}
