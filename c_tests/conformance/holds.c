// Holds, donation and bitcasts.

#include "fixture.h"

static rawbuf_hold* hold(const rawbuf_buffer* buffer, rawbuf_hold_kind kind) {
  return NEW(hold, buffer_hold, buffer, kind);
}

TEST(every_hold_gives_the_memory_and_waits_for_the_definition) {
  for (int kind = RAWBUF_HOLD_USAGE; kind <= RAWBUF_HOLD_DONATION; kind++) {
    Gate definition = new_gate();
    rawbuf_hold* held = hold(buffer_after(definition.event, "abc"), kind);
    rawbuf_event* ready = START(hold_ready_event, held);
    CHECK_HOLDS(NEW(raw, hold_raw, held), "abc");
    FAILS_AFTER(definition, ready);
  }
}

TEST(every_hold_keeps_the_memory_of_a_destroyed_buffer) {
  for (int kind = RAWBUF_HOLD_USAGE; kind <= RAWBUF_HOLD_DONATION; kind++) {
    rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
    rawbuf_hold* held = hold(buffer, kind);
    drop(buffer);
    CHECK_EQ(bytes_in_use(), 4);
    drop(held);
    EVENTUALLY(bytes_in_use() == 0);
  }
}

TEST(usage_hold_delays_a_write_until_it_ends) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "old");
  rawbuf_hold* usage = hold(buffer, RAWBUF_HOLD_USAGE);
  CHECK_READS(buffer, "old");
  rawbuf_event* written = START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE("new")), NOW);
  STAYS_PENDING(written);
  drop(usage);
  CHECK_READS(buffer, "new");
}

TEST(committed_usage_hold_lasts_as_long_as_its_work) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  OK(rb->hold_commit(give(hold(buffer, RAWBUF_HOLD_USAGE)), NULL));
  SUCCEEDS(START(buffer_idle_event, buffer));

  Gate work = new_gate();
  OK(rb->hold_commit(give(hold(buffer, RAWBUF_HOLD_USAGE)), work.event));
  rawbuf_event* idle = START(buffer_idle_event, buffer);
  rb->buffer_delete(buffer);
  STAYS_PENDING(idle);
  CHECK_EQ(bytes_in_use(), 4);
  open_gate(work);
  SUCCEEDS(idle);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(external_reference_refuses_donation_but_an_alias_does_not) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "old");
  rawbuf_raw* alias = bytes_of(buffer);
  rawbuf_hold* reference = hold(buffer, RAWBUF_HOLD_EXTERNAL_REFERENCE);
  REFUSED(INVALID_ARGUMENT, "external reference", buffer_hold, buffer, RAWBUF_HOLD_DONATION);
  REFUSED(INVALID_ARGUMENT, "external reference", buffer_bitcast, buffer, shape_of("s32[]"));
  CHECK_READS(buffer, "old");
  drop(reference);
  RUN(raw_write, NEW(raw, hold_raw, hold(buffer, RAWBUF_HOLD_DONATION)), 0, "new", 4);
  CHECK_HOLDS(alias, "new");
}

TEST(donation_hold_hides_the_buffer_until_it_is_dropped) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_hold* donation = hold(buffer, RAWBUF_HOLD_DONATION);
  CHECK(rb->buffer_is_deleted(buffer));
  for (int kind = RAWBUF_HOLD_USAGE; kind <= RAWBUF_HOLD_DONATION; kind++) {
    REFUSED(INVALID_ARGUMENT, "donated", buffer_hold, buffer, kind);
  }
  drop(donation);
  CHECK(!rb->buffer_is_deleted(buffer));
  CHECK_READS(buffer, "abc");
}

TEST(donation_hold_does_not_block_on_a_usage_hold) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_hold* usage = hold(buffer, RAWBUF_HOLD_USAGE);
  rawbuf_event* writable = START(hold_ready_event, hold(buffer, RAWBUF_HOLD_DONATION));
  STAYS_PENDING(writable);
  drop(usage);
  SUCCEEDS(writable);
}

TEST(committed_donation_is_final_even_if_its_work_fails) {
  rawbuf_buffer* buffer = BUFFER_OF("f32[2,2]", FLOATS(1, 2, 3, 4));
  Gate work = new_gate();
  OK(rb->hold_commit(give(hold(buffer, RAWBUF_HOLD_DONATION)), work.event));
  fail_gate(work);
  REFUSED(INVALID_ARGUMENT, "deleted or donated", buffer_alias, buffer);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(delete_during_a_donation_hold_is_not_undone) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_hold* donation = hold(buffer, RAWBUF_HOLD_DONATION);
  rb->buffer_delete(buffer);
  drop(donation);
  CHECK(rb->buffer_is_deleted(buffer));
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(donation_with_a_control_dependency_delays_the_heir) {
  const int32_t values[] = {1, 2, 3, 4, 5, 6};
  int32_t found[6] = {0};
  rawbuf_buffer* buffer = BUFFER_OF("s32[2,3]", values);
  Gate gate = new_gate();
  rawbuf_buffer* heir = NEW(buffer, buffer_donate_after, buffer, gate.event);
  CHECK(rb->buffer_is_deleted(buffer));
  rawbuf_event* read = START(buffer_read_literal, heir, NULL, ARRAYS(DENSE(found)), NOW);
  drop(heir);
  SUCCEEDS_AFTER(gate, read);
  CHECK_BYTES(found, values, sizeof values);
}

TEST(heir_waits_for_the_uses_of_its_donor) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_hold* usage = hold(buffer, RAWBUF_HOLD_USAGE);
  rawbuf_buffer* heir = NEW(buffer, buffer_donate_after, buffer, START(event_join, NOW));
  STAYS_PENDING(ready_event(heir));
  drop(usage);
  CHECK_READS(heir, "abc");
}

TEST(bitcast_donates_the_same_bytes_under_another_shape) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[2]", BYTES(0x21, 0x43));
  void* address = rb->raw_device_pointer(bytes_of(buffer));
  REFUSED(INVALID_ARGUMENT, "2 bytes", buffer_bitcast, buffer, shape_of("u8[3]"));
  CHECK(!rb->buffer_is_deleted(buffer));

  rawbuf_buffer* heir = NEW(buffer, buffer_bitcast, buffer, shape_of("u4[2,2]{0,1}"));
  CHECK(rb->buffer_is_deleted(buffer));
  CHECK(rb->raw_device_pointer(bytes_of(heir)) == address);
  CHECK_READS(heir, BYTES(1, 3, 2, 4));
}
