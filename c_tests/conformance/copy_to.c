// raw_copy_to and its three promises.

#include "fixture.h"

typedef struct {
  rawbuf_error* refusal;
  rawbuf_event *allocation, *definition, *usage;
} Outcome;

static Outcome copy_to(const rawbuf_raw* src, const rawbuf_raw* dst, rawbuf_event* const* after,
                       size_t after_count) {
  Gate allocation = new_gate(), definition = new_gate(), usage = new_gate();
  rawbuf_error* refusal = rb->raw_copy_to(src, dst, after, after_count, give(allocation.promise),
                                          give(definition.promise), give(usage.promise));
  return (Outcome){refusal, allocation.event, definition.event, usage.event};
}

static void check_all_promises(Outcome copy, int code, const char* part) {
  check_event(TEST_HERE, "allocation", copy.allocation, code, part);
  check_event(TEST_HERE, "definition", copy.definition, code, part);
  check_event(TEST_HERE, "usage", copy.usage, code, part);
}

TEST(copy_to_keeps_its_promises_between_any_two_spaces) {
  for (size_t from = 0; from < SPACE_COUNT; from++) {
    for (size_t to = 0; to < SPACE_COUNT; to++) {
      rawbuf_raw* larger = raw_in(some_space(to), ".....", 6);
      Outcome copy = copy_to(raw_in(some_space(from), "abc", 3), larger, NOW);
      OK(copy.refusal);
      check_all_promises(copy, RAWBUF_OK, "");
      CHECK_HOLDS(larger, "abc..");
    }
  }
}

TEST(copy_to_signals_when_to_allocate_a_delayed_destination) {
  uint8_t* data = host_noise(LARGE, 1);
  Delayed dst = new_delayed(some_space(SPACE_COUNT - 1), LARGE);
  Gate gate = new_gate();
  Outcome copy = copy_to(raw_with(data, LARGE), dst.raw, AFTER(gate.event));
  OK(copy.refusal);
  STAYS_PENDING(copy.allocation);
  open_gate(gate);
  SUCCEEDS(copy.allocation);
  STAYS_PENDING(copy.definition);
  STAYS_PENDING(copy.usage);
  OK(rb->delayed_allocate(dst.delayed, NULL));
  check_all_promises(copy, RAWBUF_OK, "");
  CHECK_HOLDS_BYTES(dst.raw, data, LARGE);
}

TEST(copy_to_gives_the_first_failed_dependency_to_all_promises) {
  rawbuf_raw* dst = RAW_OF("...");
  Gate first = new_gate(), second = new_gate();
  Outcome copy = copy_to(RAW_OF("abc"), dst, AFTER(first.event, second.event));
  OK(copy.refusal);
  drop(second.promise);
  STAYS_PENDING(copy.allocation);
  fail_gate(first);
  check_all_promises(copy, RAWBUF_DATA_LOSS, "the gate failed");
  CHECK_HOLDS(dst, "...");
}

TEST(copy_to_that_fails_late_fails_definition_and_usage) {
  Delayed dst = new_delayed(device_memory(), 4);
  Outcome copy = copy_to(RAW_OF("abc"), dst.raw, NOW);
  OK(copy.refusal);
  SUCCEEDS(copy.allocation);
  rb->delayed_fail(dst.delayed, rb->error_create(RAWBUF_RESOURCE_EXHAUSTED, "full"));
  ENDS_WITH(RESOURCE_EXHAUSTED, "full", copy.definition);
  ENDS_WITH(RESOURCE_EXHAUSTED, "full", copy.usage);
}

TEST(copy_to_that_is_refused_fails_all_promises_at_once) {
  rawbuf_raw* smaller = RAW_OF("..");
  Outcome copy = copy_to(RAW_OF("abc"), smaller, AFTER(new_gate().event));
  FAILS(INVALID_ARGUMENT, "3 bytes", copy.refusal);
  CHECK(rb->event_is_done(copy.allocation));
  check_all_promises(copy, RAWBUF_INVALID_ARGUMENT, "3 bytes");
  CHECK_HOLDS(smaller, "..");

  copy = copy_to(smaller, NULL, NOW);
  FAILS(INVALID_ARGUMENT, "dst", copy.refusal);
  check_all_promises(copy, RAWBUF_INVALID_ARGUMENT, "dst");
}

TEST(copy_to_needs_only_the_promises_that_the_caller_wants) {
  rawbuf_raw* dst = RAW_OF("...");
  Gate definition = new_gate();
  OK(rb->raw_copy_to(RAW_OF("abc"), dst, NOW, NULL, give(definition.promise), NULL));
  SUCCEEDS(definition.event);
  CHECK_HOLDS(dst, "abc");
}
