// Infeed, outfeed and the reset of a device.

#include "fixture.h"

static rawbuf_event* push_text(const rawbuf_device* device, const char text[4]) {
  return START(infeed_push, device, shape_of("u8[4]"), &SPAN(text, 4), 1, PATIENCE_MS);
}

static rawbuf_buffer* pop(const rawbuf_device* device) {
  return NEW(buffer, infeed_pop, device, PATIENCE_MS);
}

static const rawbuf_device* device_with_feeds_of_one(void) {
  return device_of(new_client("feed_capacity", "1"), 0);
}

TEST(infeed_gives_copies_in_order) {
  char text[] = "one";
  rawbuf_event* first_taken = push_text(the_device(), text);
  strcpy(text, "two");
  rawbuf_event* second_taken = push_text(the_device(), text);
  strcpy(text, "...");
  REFUSED(DEADLINE_EXCEEDED, "infeed", infeed_pop, device_of(the_client(), 1), 0);

  CHECK_READS(pop(the_device()), "one");
  SUCCEEDS(first_taken);
  STAYS_PENDING(second_taken);
  CHECK_READS(pop(the_device()), "two");
  REFUSED(DEADLINE_EXCEEDED, "infeed", infeed_pop, the_device(), MOMENT_MS);
}

static void push_soon(void* device) {
  sleep_ms(5 * MOMENT_MS);
  push_text(device, "abc");
}

TEST(infeed_pop_waits_for_a_late_producer) {
  Thread* producer = start_thread(push_soon, (void*)the_device());
  CHECK_READS(pop(the_device()), "abc");
  join_thread(producer);
}

TEST(full_infeed_times_out_unchanged_or_waits_for_room) {
  const rawbuf_device* device = device_with_feeds_of_one();
  push_text(device, "one");
  REFUSED(DEADLINE_EXCEEDED, "room", infeed_push, device, shape_of("u8[4]"), ARRAYS(DENSE("two")),
          MOMENT_MS);
  Thread* producer = start_thread(push_soon, (void*)device);
  sleep_ms(10 * MOMENT_MS);
  CHECK_READS(pop(device), "one");
  CHECK_READS(pop(device), "abc");
  join_thread(producer);
}

TEST(pushes_name_their_null_result) {
  FAILS(INVALID_ARGUMENT, "`taken` is null", rb->infeed_push(the_device(), NULL, NULL, 0, 0, NULL));
  FAILS(INVALID_ARGUMENT, "`taken` is null", rb->outfeed_push(the_device(), NULL, 0, NULL));
}

TEST(feeds_carry_nested_packed_and_empty_arrays) {
  rawbuf_shape* shape = shape_of("(u8[0], (s4[3], f32[]))");
  rawbuf_host_array empty = {0};
  START(infeed_push, the_device(), shape, ARRAYS(empty, DENSE(BYTES(1, 2, 3)), DENSE(FLOATS(7))),
        0);
  rawbuf_event* taken = START(outfeed_push, the_device(), pop(the_device()), 0);

  uint8_t nibbles[3];
  float scalar[1];
  SUCCEEDS(
      START(outfeed_pop, the_device(), shape, ARRAYS(empty, DENSE(nibbles), DENSE(scalar)), 0));
  SUCCEEDS(taken);
  CHECK_BYTES(nibbles, BYTES(1, 2, 3), 3);
  CHECK(scalar[0] == 7);
}

TEST(outfeed_queues_a_copy_once_the_buffer_is_defined) {
  Gate definition = new_gate();
  rawbuf_buffer* buffer = buffer_after(definition.event, "old");
  START(outfeed_push, the_device(), buffer, 0);
  START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE("new")), NOW);
  char found[4] = {0};
  rawbuf_event* read = START(outfeed_pop, the_device(), shape_of("u8[4]"), ARRAYS(DENSE(found)), 0);
  SUCCEEDS_AFTER(definition, read);
  CHECK_STR_EQ(found, "old");
}

TEST(outfeed_value_that_does_not_fit_stays_queued) {
  const rawbuf_device* device = device_with_feeds_of_one();
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_event* taken = START(outfeed_push, device, buffer, 0);
  REFUSED(DEADLINE_EXCEEDED, "room", outfeed_push, device, buffer, 0);
  char small[3], found[4] = {0};
  REFUSED(INVALID_ARGUMENT, "u8[3]", outfeed_pop, device, shape_of("u8[3]"), ARRAYS(DENSE(small)),
          0);
  REFUSED(INVALID_ARGUMENT, "3 bytes", outfeed_pop, device, shape_of("u8[4]"), ARRAYS(DENSE(small)),
          0);
  CHECK(!rb->event_is_done(taken));
  SUCCEEDS(START(outfeed_pop, device, shape_of("u8[4]"), ARRAYS(DENSE(found)), 0));
  CHECK_STR_EQ(found, "abc");
}

TEST(outfeed_dynamic_value_that_does_not_fit_stays_queued) {
  START(outfeed_push, the_device(), BUFFER_OF("u8[<=4]", "abc"), 0);
  char small[3], found[4] = {0};
  rawbuf_shape* bounded = shape_of("u8[<=4]");
  REFUSED(INVALID_ARGUMENT, "3 bytes", outfeed_pop, the_device(), bounded, ARRAYS(DENSE(small)),
          PATIENCE_MS);
  SUCCEEDS(START(outfeed_pop, the_device(), bounded, ARRAYS(DENSE(found)), PATIENCE_MS));
  CHECK_STR_EQ(found, "abc");
}

TEST(reset_fails_what_is_queued_and_leaves_the_device_usable) {
  const rawbuf_device* other = device_of(the_client(), 1);
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_event *in = push_text(the_device(), "old"),
               *out = START(outfeed_push, the_device(), buffer, 0);
  push_text(other, "far");
  OK(rb->device_reset(the_device()));
  ENDS_WITH(ABORTED, "infeed", in);
  ENDS_WITH(ABORTED, "outfeed", out);

  push_text(the_device(), "new");
  CHECK_READS(pop(the_device()), "new");
  CHECK_READS(pop(other), "far");
  CHECK_READS(buffer, "abc");
}

static void pop_until_reset(void* done) {
  REFUSED(ABORTED, "reset", infeed_pop, the_device(), PATIENCE_MS);
  *(atomic_bool*)done = true;
}

TEST(reset_wakes_a_waiting_consumer) {
  const rawbuf_device* device = the_device();
  atomic_bool done = false;
  Thread* consumer = start_thread(pop_until_reset, &done);
  // Nothing tells when the consumer has begun to wait.
  while (!done) {
    sleep_ms(1);
    OK(rb->device_reset(device));
  }
  join_thread(consumer);
}
