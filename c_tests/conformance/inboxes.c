// Inboxes, with which one thread waits for any of many events.

#include "fixture.h"

static uint64_t take(const rawbuf_inbox* inbox, int64_t timeout_ms) {
  return GET(uint64_t, inbox_take, inbox, timeout_ms);
}

TEST(inbox_gives_tokens_in_the_order_that_events_settle) {
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  Gate failing = new_gate(), opening = new_gate();
  OK(rb->inbox_watch(inbox, opening.event, 0));
  OK(rb->inbox_watch(inbox, failing.event, UINT64_MAX));
  REFUSED(DEADLINE_EXCEEDED, "empty", inbox_take, inbox, 0);
  REFUSED(DEADLINE_EXCEEDED, "empty", inbox_take, inbox, MOMENT_MS);
  fail_gate(failing);
  open_gate(opening);
  OK(rb->inbox_watch(inbox, opening.event, 7));
  CHECK_EQ(take(inbox, 0), UINT64_MAX);
  CHECK_EQ(take(inbox, 0), 0);
  CHECK_EQ(take(inbox, 0), 7);
  REFUSED(DEADLINE_EXCEEDED, "empty", inbox_take, inbox, 0);
}

enum { TAKERS = 4, TOKENS = 64 };
static atomic_int times_taken[TOKENS];

static void take_a_share(void* inbox) {
  for (int i = 0; i < TOKENS / TAKERS; i++) times_taken[take(inbox, RAWBUF_FOREVER)]++;
}

TEST(inbox_gives_each_token_of_device_work_to_one_taker) {
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  rawbuf_raw* raw = raw_filled(TOKENS, 0);
  Gate gate = new_gate();
  Thread* takers[TAKERS];
  for (int i = 0; i < TAKERS; i++) takers[i] = start_thread(take_a_share, inbox);
  for (int i = 0; i < TOKENS; i++) {
    rawbuf_event* filled = START(raw_fill, raw, i, 1, "x", 1, AFTER(gate.event));
    OK(rb->inbox_watch(inbox, filled, i));
    drop(filled);
  }
  open_gate(gate);
  for (int i = 0; i < TAKERS; i++) join_thread(takers[i]);
  for (int i = 0; i < TOKENS; i++) CHECK_EQ((int)times_taken[i], 1);
  CHECK_HOLDS_ONLY(raw, 'x');
}

TEST(inbox_may_be_destroyed_while_it_watches) {
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  Gate gate = new_gate();
  OK(rb->inbox_watch(inbox, gate.event, 1));
  drop(inbox);
  open_gate(gate);
  SUCCEEDS(gate.event);
}

TEST(inbox_loses_no_token_to_a_bad_call) {
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  OK(rb->inbox_watch(inbox, START(event_join, NOW), 5));
  FAILS(INVALID_ARGUMENT, "token", rb->inbox_take(inbox, 0, NULL));
  FAILS(INVALID_ARGUMENT, "event", rb->inbox_watch(inbox, NULL, 6));
  REFUSED(INVALID_ARGUMENT, "inbox", inbox_take, NULL, 0);
  CHECK_EQ(take(inbox, 0), 5);
}
