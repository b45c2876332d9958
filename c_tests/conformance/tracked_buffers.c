// Tracked buffers: definition, uses, deletion and placeholders.

#include "fixture.h"

TEST(buffer_knows_its_shape_size_and_space) {
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, host_memory(), shape_of("s4[3,5]{0,1}"));
  CHECK_STR_EQ(rb->shape_text(NEW(shape, buffer_shape, buffer)), "s4[3,5]{0,1:E(4)}");
  CHECK_EQ(rb->buffer_size(buffer), 8);
  CHECK(rb->buffer_memory_space(buffer) == host_memory());
  CHECK(!rb->buffer_is_deleted(buffer));
  SUCCEEDS(ready_event(buffer));
}

TEST(buffer_over_raw_takes_the_start_of_enough_bytes) {
  rawbuf_raw* raw = RAW_OF("abcdefg");
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape_of("u8[2]"), NOW);
  CHECK_HOLDS(bytes_of(buffer), BYTES('a', 'b'));
  REFUSED(INVALID_ARGUMENT, "needs 9 bytes", buffer_over_raw, raw, shape_of("u8[9]"), NOW);
  REFUSED(INVALID_ARGUMENT, "tuple", buffer_over_raw, raw, shape_of("(u8[1])"), NOW);
}

TEST(reads_of_a_buffer_wait_for_its_definition_and_aliases_do_not) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = buffer_after(definition.event, "old");
  char whole[4] = {0}, part[2] = {0};
  rawbuf_event* literal = START(buffer_read_literal, buffer, NULL, ARRAYS(DENSE(whole)), NOW);
  rawbuf_event* range = START(buffer_read_raw, buffer, 1, part, 1, NOW);
  rawbuf_buffer* copy = NEW(buffer, buffer_copy_to_space, buffer, host_memory());
  STAYS_PENDING(ready_event(buffer));

  RUN(raw_write, NEW(raw, buffer_alias, buffer), 0, "new", 4);
  open_gate(definition);
  SUCCEEDS(START(event_join, AFTER(literal, range)));
  CHECK_STR_EQ(whole, "new");
  CHECK_STR_EQ(part, "e");
  CHECK_READS(copy, "new");
}

static void check_every_use_fails_as_the_gate_did(const rawbuf_buffer* buffer) {
  char found[] = "...";
  ENDS_AS_GATE_DID(ready_event(buffer));
  ENDS_AS_GATE_DID(START(buffer_idle_event, buffer));
  ENDS_AS_GATE_DID(START(buffer_read_raw, buffer, 0, found, 4, NOW));
  ENDS_AS_GATE_DID(START(buffer_read_literal, buffer, NULL, ARRAYS(DENSE(found)), NOW));
  ENDS_AS_GATE_DID(START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE(found)), NOW));
  ENDS_AS_GATE_DID(ready_event(NEW(buffer, buffer_copy_to_space, buffer, host_memory())));
  REFUSED(DATA_LOSS, "the gate failed", buffer_logical_shape, buffer, PATIENCE_MS);
  CHECK_STR_EQ(found, "...");
}

TEST(failed_definition_reaches_every_use_with_its_code) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = buffer_after(definition.event, "abc");
  fail_gate(definition);
  check_every_use_fails_as_the_gate_did(buffer);
}

TEST(error_buffer_has_no_memory_and_fails_every_use) {
  rawbuf_error* error = rb->error_create(RAWBUF_DATA_LOSS, "the gate failed");
  rawbuf_buffer* buffer = NEW(buffer, buffer_failed, device_memory(), shape_of("u8[4]"), error);
  CHECK_EQ(bytes_in_use(), 0);
  check_every_use_fails_as_the_gate_did(buffer);
  ENDS_AS_GATE_DID(START(raw_write, NEW(raw, buffer_alias, buffer), 0, "abc", 4, NOW));
}

TEST(write_waits_for_earlier_reads_and_becomes_the_definition) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "old");
  char before[4] = {0}, after[4] = {0};
  Gate gate = new_gate();
  START(buffer_read_raw, buffer, 0, before, 4, AFTER(gate.event));
  rawbuf_event* written = START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE("new")), NOW);
  rawbuf_event* read = START(buffer_read_raw, buffer, 0, after, 4, NOW);
  STAYS_PENDING(written);
  STAYS_PENDING(ready_event(buffer));
  open_gate(gate);
  SUCCEEDS(read);
  CHECK_STR_EQ(before, "old");
  CHECK_STR_EQ(after, "new");
}

TEST(write_that_fails_leaves_the_buffer_failed) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "old");
  rawbuf_raw* raw = bytes_of(buffer);
  Gate gate = new_gate();
  START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE("new")), AFTER(gate.event));
  fail_gate(gate);
  ENDS_AS_GATE_DID(ready_event(buffer));
  CHECK_HOLDS(raw, "old");
}

TEST(idle_event_waits_for_uses_and_ignores_their_errors) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  char found[4];
  Gate gate = new_gate();
  START(buffer_read_raw, buffer, 0, found, 4, AFTER(gate.event));
  rawbuf_event* idle = START(buffer_idle_event, buffer);
  SUCCEEDS(ready_event(buffer));
  STAYS_PENDING(idle);
  fail_gate(gate);
  SUCCEEDS(idle);
}

TEST(pruning_of_finished_uses_keeps_a_pending_one) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  char slow[4], quick[4];
  Gate gate = new_gate();
  START(buffer_read_raw, buffer, 0, slow, 4, AFTER(gate.event));
  for (int i = 0; i < 2100; i++) RUN(buffer_read_raw, buffer, 0, quick, 4);
  SUCCEEDS_AFTER(gate, START(buffer_idle_event, buffer));
}

TEST(delete_does_not_block_and_frees_after_the_work) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = buffer_after(definition.event, "abc");
  char found[4] = {0};
  rawbuf_event* read = START(buffer_read_raw, buffer, 0, found, 4, NOW);
  rb->buffer_delete(buffer);
  rb->buffer_delete(buffer);
  CHECK(rb->buffer_is_deleted(buffer));
  CHECK_EQ(bytes_in_use(), 4);
  open_gate(definition);
  SUCCEEDS(read);
  CHECK_STR_EQ(found, "abc");
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(deleted_buffer_refuses_work_but_still_describes_itself) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  char found[4];
  rb->buffer_delete(buffer);
  ENDS_WITH(INVALID_ARGUMENT, "deleted", ready_event(buffer));
  REFUSED(INVALID_ARGUMENT, "deleted", buffer_alias, buffer);
  REFUSED(INVALID_ARGUMENT, "deleted", buffer_read_raw, buffer, 0, found, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "deleted", buffer_write_literal, buffer, NULL, ARRAYS(DENSE("abc")),
          NOW);
  REFUSED(INVALID_ARGUMENT, "deleted", buffer_copy_to_space, buffer, host_memory());
  for (int kind = RAWBUF_HOLD_USAGE; kind <= RAWBUF_HOLD_DONATION; kind++) {
    REFUSED(INVALID_ARGUMENT, "deleted", buffer_hold, buffer, kind);
  }
  CHECK_STR_EQ(rb->shape_text(NEW(shape, buffer_shape, buffer)), "u8[4]{0}");
}

TEST(alias_outlives_deletion) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_raw* raw = bytes_of(buffer);
  drop(buffer);
  CHECK_HOLDS(raw, "abc");
  CHECK_EQ(bytes_in_use(), 4);
  drop(raw);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(placeholder_shares_the_memory_and_definition_of_its_source) {
  Placeholder placeholder = new_placeholder("u8[4]");
  char found[4] = {0};
  rawbuf_event* read = START(buffer_read_raw, placeholder.buffer, 0, found, 4, NOW);
  Gate definition = new_gate();
  rawbuf_buffer* source = buffer_after(definition.event, "abc");
  void* address = rb->raw_device_pointer(NEW(raw, buffer_alias, source));
  OK(rb->fulfiller_set(placeholder.fulfiller, source));
  drop(source);
  SUCCEEDS_AFTER(definition, read);
  CHECK_STR_EQ(found, "abc");
  CHECK(rb->raw_device_pointer(bytes_of(placeholder.buffer)) == address);
}

TEST(placeholder_fails_with_the_error_that_it_is_given) {
  Placeholder failed = new_placeholder("u8[4]"), abandoned = new_placeholder("u8[4]");
  rb->fulfiller_fail(failed.fulfiller, rb->error_create(RAWBUF_NOT_FOUND, "no source"));
  rb->fulfiller_fail(abandoned.fulfiller, NULL);
  ENDS_WITH(NOT_FOUND, "no source", ready_event(failed.buffer));
  ENDS_WITH(CANCELLED, "", ready_event(abandoned.buffer));
}

static void check_source_is_refused(Placeholder placeholder, const rawbuf_buffer* source,
                                    const char* cause) {
  FAILS(INVALID_ARGUMENT, cause, rb->fulfiller_set(placeholder.fulfiller, source));
  ENDS_WITH(INVALID_ARGUMENT, cause, ready_event(placeholder.buffer));
}

TEST(placeholder_fails_with_a_source_that_does_not_fit) {
  rawbuf_buffer* deleted = BUFFER_OF("u8[4]", "abc");
  rb->buffer_delete(deleted);
  check_source_is_refused(new_placeholder("u8[4]"), deleted, "deleted");
  check_source_is_refused(new_placeholder("u8[4]"), BUFFER_OF("s8[4]", "abc"), "s8[4]");
  check_source_is_refused(new_placeholder("u8[4]"), NULL, "null");
  Placeholder circular = new_placeholder("u8[4]");
  check_source_is_refused(circular, circular.buffer, "itself");
}
