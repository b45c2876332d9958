// Events, promises and joins.

#include "fixture.h"

TEST(event_is_pending_until_its_promise_is_set) {
  Gate gate = new_gate();
  CHECK(!rb->event_is_done(gate.event));
  FAILS(DEADLINE_EXCEEDED, "", rb->event_wait(gate.event, 0));
  FAILS(DEADLINE_EXCEEDED, "", rb->event_wait(gate.event, 5));
  open_gate(gate);
  CHECK(rb->event_is_done(gate.event));
  OK(rb->event_wait(gate.event, 0));
  OK(rb->event_wait(gate.event, RAWBUF_FOREVER));
}

TEST(event_gives_its_error_to_every_wait) {
  rawbuf_event* failed = failed_event();
  CHECK(rb->event_is_done(failed));
  ENDS_AS_GATE_DID(failed);
  ENDS_AS_GATE_DID(failed);
}

static void wait_for_ever(void* event) { OK(rb->event_wait(event, RAWBUF_FOREVER)); }

static void wait_for_ages(void* event) { OK(rb->event_wait(event, INT64_MAX)); }

TEST(event_wakes_every_waiting_thread) {
  Gate gate = new_gate();
  Thread* first = start_thread(wait_for_ever, gate.event);
  Thread* second = start_thread(wait_for_ages, gate.event);
  sleep_ms(MOMENT_MS);
  open_gate(gate);
  join_thread(first);
  join_thread(second);
}

TEST(event_handles_are_independent) {
  Gate gate = new_gate();
  rawbuf_event* other = KEEP(rb->event_retain(gate.event));
  drop(gate.event);
  fail_gate(gate);
  ENDS_AS_GATE_DID(other);
}

TEST(promise_that_is_dropped_cancels_its_event) {
  Gate gate = new_gate();
  drop(gate.promise);
  ENDS_WITH(CANCELLED, "promise", gate.event);
}

TEST(join_of_nothing_has_succeeded) { OK(rb->event_wait(START(event_join, NOW), 0)); }

TEST(join_waits_for_all_even_after_a_failure) {
  Gate first = new_gate(), second = new_gate();
  rawbuf_event* both = START(event_join, AFTER(first.event, second.event, first.event));
  fail_gate(first);
  STAYS_PENDING(both);
  open_gate(second);
  ENDS_AS_GATE_DID(both);
}

TEST(join_takes_the_first_error_in_list_order) {
  Gate fine = new_gate(), first = new_gate(), second = new_gate();
  rawbuf_event* all = START(event_join, AFTER(fine.event, first.event, second.event));
  drop(second.promise);
  fail_gate(first);
  open_gate(fine);
  ENDS_AS_GATE_DID(all);
}

TEST(long_chain_of_joins_does_not_grow_the_stack) {
  Gate gate = new_gate();
  rawbuf_event* last = rb->event_retain(gate.event);
  for (int i = 0; i < 50000; i++) {
    rawbuf_event* earlier = last;
    OK(rb->event_join(AFTER(earlier, gate.event), &last));
    rb->event_destroy(earlier);
  }
  fail_gate(gate);
  ENDS_AS_GATE_DID(KEEP(last));
}

// Each copy moves the same byte one place on, and writes its event over the one that it waits for.
TEST(long_chain_of_copies_runs_in_order) {
  enum { LINKS = 5000 };
  rawbuf_raw* raw = raw_filled(LINKS + 1, 0);
  Gate gate = new_gate();
  rawbuf_event* last = GET(rawbuf_event*, raw_write, raw, 0, "x", 1, AFTER(gate.event));
  for (int i = 0; i < LINKS; i++) {
    rawbuf_event* earlier = last;
    OK(rb->raw_copy(raw, i, raw, i + 1, 1, &last, 1, &last));
    rb->event_destroy(earlier);
  }
  open_gate(gate);
  SUCCEEDS(KEEP(last));
  CHECK_HOLDS_ONLY(raw, 'x');
}
