// The option `redzone_bytes`, which puts guards around every allocation of a client.

#include "pjrt_fixture.h"
#include "stray_writes.h"

static const char OVERRUN[] = "1 byte written on the right, at byte 0 past the end";

// Work that starts after a byte has been written past the end of `raw` reports that.
#define SEES_OVERRUN(raw, event) \
  (poke(raw, rb->raw_size(raw), 0), ENDS_WITH(DATA_LOSS, OVERRUN, event))

static rawbuf_client* guarded_client(void) { return new_client("redzone_bytes", "256"); }

static rawbuf_report* client_finds(const rawbuf_client* client, size_t count) {
  rawbuf_report* report = NEW(report, client_check_redzones, client);
  CHECK_EQ(rb->report_count(report), count);
  return report;
}

static rawbuf_buffer* guarded_buffer(const char* shape) {
  static const uint8_t values[] = {1, 2, 3, 4};
  return NEW(buffer, buffer_from_literal, space_of(guarded_client(), 0, "device"), shape_of(shape),
             NULL, ARRAYS(DENSE(values)));
}

TEST(guard_mode_fails_a_raw_read_in_every_kind_of_memory) {
  rawbuf_client* client = guarded_client();
  FOR_EACH_KIND(kind) {
    rawbuf_raw* raw = raw_in(space_of(client, 0, kind), "abcd", 5);
    CHECK_HOLDS(raw, "abcd");
    char back[2];
    SEES_OVERRUN(raw, START(raw_read, NEW(raw, raw_slice, raw, 1, 2), 0, back, 2, NOW));
    CHECK_HOLDS(raw, "abcd");
  }
  client_finds(client, 0);
}

TEST(guard_mode_fails_the_read_of_a_literal) {
  FOR_EACH(const char*, shape, "u8[2,2]", "u8[2,2]{0,1}") {
    rawbuf_buffer* buffer = guarded_buffer(shape);
    uint8_t back[4];
    SEES_OVERRUN(bytes_of(buffer), START(buffer_read_literal, buffer, NULL, &DENSE(back), 1, NOW));
    CHECK_READS(buffer, BYTES(1, 2, 3, 4));
  }
}

TEST(guard_mode_fails_reads_through_pjrt) {
  rawbuf_buffer* buffer = guarded_buffer("u8[4]");
  PJRT_Buffer* handle = as_pjrt(buffer);
  uint8_t back[4];
  poke(bytes_of(buffer), 4, 0);
  AWAIT_ERROR(DATA_LOSS, OVERRUN, DOWNLOAD(handle, back, 4));
  poke(bytes_of(buffer), -1, 0);
  AWAIT_ERROR(DATA_LOSS, "on the left",
              CALL(Buffer_CopyRawToHost, .buffer = handle, .dst = back, .transfer_size = 4).event);
  CHECK_DOWNLOADS(handle, BYTES(1, 2, 3, 4));
}

TEST(guard_mode_fails_a_copy_to_any_other_memory) {
  rawbuf_buffer* buffer = guarded_buffer("u8[4]");
  rawbuf_raw* raw = bytes_of(buffer);
  const rawbuf_memory_space* own = rb->raw_memory_space(raw);
  FOR_EACH(const rawbuf_memory_space*, space, own, host_memory(), device_memory()) {
    rawbuf_raw *dst = raw_in(space, "abc", 4), *foreign = beyond(dst, 0, 4);
    SEES_OVERRUN(raw, START(raw_copy, raw, 0, dst, 0, 4, NOW));
    SEES_OVERRUN(raw, START(copy_ranges, raw, DIMS(0, 2), foreign, DIMS(2, 0), NULL, 2, 2, NOW));
    SEES_OVERRUN(raw, ready_event(NEW(buffer, buffer_copy_to_space, buffer, space)));
  }
}

TEST(guard_mode_knows_its_memory_behind_a_pointer) {
  rawbuf_raw* raw = bytes_of(guarded_buffer("u8[4]"));
  void* second_byte = (char*)rb->raw_device_pointer(raw) + 1;
  rawbuf_raw* alias = raw_over(space_of(guarded_client(), 0, "device"), second_byte, 2);
  poke(raw, 4, 0);
  CHECK_HOLDS_ONLY(beyond(raw, 4, 1), 0);
  uint8_t back[2];
  ENDS_WITH(DATA_LOSS, OVERRUN, START(raw_read, alias, 0, back, 2, NOW));
}

TEST(guard_mode_fails_reads_that_are_no_copies) {
  rawbuf_buffer* buffer = guarded_buffer("u8[4]");
  rawbuf_raw *raw = bytes_of(buffer), *same = RAW_OF(BYTES(1, 2, 3, 4));
  rawbuf_shape* shape = shape_of("u8[4]");
  poke(raw, 4, 0);
  REFUSED(DATA_LOSS, OVERRUN, raw_compare, raw, same, shape, 0, NOW);
  poke(raw, 4, 0);
  REFUSED(DATA_LOSS, OVERRUN, raw_compare, same, raw, shape, 0, NOW);
  poke(raw, 4, 0);
  REFUSED(DATA_LOSS, OVERRUN, raw_to_dlpack, raw, shape, true);
}

TEST(guard_mode_fails_a_send_and_an_outfeed) {
  rawbuf_buffer* buffer = guarded_buffer("u8[4]");
  rawbuf_channels* channels = NEW(channels, channels_create);
  OK(rb->channels_on_send(channels, 1, count_send, &(atomic_int){0}));
  rawbuf_raw* raw = bytes_of(buffer);
  SEES_OVERRUN(raw, START(channels_send, channels, 1, raw, NOW));

  poke(raw, 4, 0);
  START(outfeed_push, the_device(), buffer, PATIENCE_MS);
  uint8_t back[4];
  ENDS_WITH(DATA_LOSS, OVERRUN,
            START(outfeed_pop, the_device(), shape_of("u8[4]"), ARRAYS(DENSE(back)), PATIENCE_MS));
}

TEST(guard_mode_checks_one_client_or_all_on_request) {
  rawbuf_client *client = guarded_client(), *other = guarded_client();
  rawbuf_raw* raw = raw_in(space_of(client, 0, "device"), "abcd", 5);
  poke(raw, -256, 0);
  client_finds(other, 0);
  rawbuf_violation violation = violation_in(client_finds(client, 1), 0);
  CHECK(violation.side == RAWBUF_LEFT && violation.first == -256);
  CHECK_CONTAINS(violation.name, "5 bytes");
  poke(raw, 5, 0);
  CHECK_CONTAINS(rb->report_message(client_finds(NULL, 1)), OVERRUN);
  client_finds(client, 0);
}

TEST(guard_mode_reports_what_was_freed_in_the_next_check) {
  rawbuf_client* client = guarded_client();
  const rawbuf_memory_space* space = space_of(client, 0, "device");
  rawbuf_raw* raw = NEW(raw, raw_allocate, space, 5);
  poke(raw, 5, 0);
  drop(raw);
  CHECK_CONTAINS(rb->report_message(client_finds(client, 1)), OVERRUN);
  client_finds(client, 0);
  EVENTUALLY(stats_of(space).bytes_in_use == 0);
}

TEST(guard_mode_outlives_a_client_with_damaged_memory) {
  rawbuf_client* client = guarded_client();
  const rawbuf_memory_space* space = space_of(client, 0, "device");
  rawbuf_raw *freed = raw_in(space, "abcd", 5), *read = raw_in(space, "abcd", 5);
  poke(freed, 5, 0);
  poke(read, 5, 0);
  drop(client);
  drop(freed);
  char back[5];
  ENDS_WITH(DATA_LOSS, OVERRUN, START(raw_read, read, 0, back, 5, NOW));
}

TEST(guard_mode_is_off_unless_asked_for) {
  REFUSED(FAILED_PRECONDITION, "redzone_bytes", client_check_redzones, the_client());
  REFUSED(FAILED_PRECONDITION, "RAWBUF_REDZONE_BYTES", client_check_redzones, NULL);
}
