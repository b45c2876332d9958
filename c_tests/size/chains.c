// Chains of a million links, which no stack could hold.

#include "fixture.h"

enum { LINKS = 1000 * 1000 };

// Makes an event that follows `earlier`.
typedef rawbuf_event* Link(rawbuf_event* earlier);

static rawbuf_event* chain(Link* link, rawbuf_event* first) {
  rawbuf_event* last = rb->event_retain(first);
  for (int i = 0; i < LINKS; i++) {
    rawbuf_event* earlier = last;
    last = link(earlier);
    rb->event_destroy(earlier);
  }
  CHECK(!rb->event_is_done(last));
  return KEEP(last);
}

static void check_each_ending(Link* link) {
  Gate gate = new_gate();
  rawbuf_event* last = chain(link, gate.event);
  open_gate(gate);
  SUCCEEDS(last);

  gate = new_gate();
  last = chain(link, gate.event);
  fail_gate(gate);
  ENDS_AS_GATE_DID(last);

  gate = new_gate();
  last = chain(link, gate.event);
  drop(gate.promise);
  ENDS_WITH(CANCELLED, "promise was dropped", last);
}

// A join of one event is that event, so it is named twice.
static rawbuf_event* join(rawbuf_event* earlier) {
  return GET(rawbuf_event*, event_join, AFTER(earlier, earlier));
}

TEST(million_joins_succeed_fail_and_are_dropped) { check_each_ending(join); }

static rawbuf_event* call_back(rawbuf_event* earlier) {
  rawbuf_promise* promise;
  rawbuf_event* next = GET(rawbuf_event*, promise_create, &promise);
  OK(rb->event_on_done(earlier, set_promise, promise));
  return next;
}

TEST(million_callbacks_succeed_fail_and_are_dropped) { check_each_ending(call_back); }

static rawbuf_raw* tape;

// Moves the first byte one place on, so it reaches the end only if the links run in order.
static rawbuf_event* copy(rawbuf_event* earlier) {
  static int links;
  int from = links++ % LINKS;
  return GET(rawbuf_event*, raw_copy, tape, from, tape, from + 1, 1, AFTER(earlier));
}

static void start_tape(void) {
  tape = raw_filled(LINKS + 1, 0);
  RUN(raw_write, tape, 0, "x", 1);
}

TEST(million_copies_succeed_fail_and_are_dropped) {
  start_tape();
  check_each_ending(copy);
  CHECK_HOLDS_ONLY(tape, 'x');
}

static rawbuf_event* fill(rawbuf_event* earlier) {
  return GET(rawbuf_event*, raw_fill, tape, 0, 1, "y", 1, AFTER(earlier));
}

TEST(million_fills_are_cancelled_by_the_end_of_their_client) {
  start_tape();
  rawbuf_event* last = chain(fill, new_gate().event);
  drop(the_client());
  ENDS_WITH(CANCELLED, "client was destroyed", last);
  CHECK_EQ(contents(tape)[0], 'x');
}

static void destroy_wrapped(void* data UNUSED, void* raw) { rb->raw_destroy(raw); }

// Handing an array back and forth between libraries builds such a chain.
TEST(million_wrappers_are_released_one_by_another) {
  const rawbuf_memory_space* space = device_memory();
  rawbuf_raw* last = give(RAW_OF("abc"));
  void* address = rb->raw_device_pointer(last);
  for (int i = 0; i < LINKS; i++) {
    OK(rb->raw_wrap(space, address, 4, 0, destroy_wrapped, last, &last));
  }
  CHECK_HOLDS(last, "abc");
  rb->raw_destroy(last);
  EVENTUALLY(bytes_in_use() == 0);
}
