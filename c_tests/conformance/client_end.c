// What becomes of work when its client is destroyed: nothing is left pending.

#include "fixture.h"

#define CANCELLED(event) ENDS_WITH(CANCELLED, "client was destroyed", event)

TEST(buffers_and_work_in_flight_outlive_their_client) {
  uint8_t* data = host_noise(LARGE, 1);
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), LARGE);
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_event* written = START(raw_write, raw, 0, data, LARGE, NOW);
  rawbuf_event* moved = START(raw_copy, raw, 1, raw, 0, LARGE - 1, AFTER(written));
  drop(the_client());
  SUCCEEDS(moved);
  CHECK_BYTES(contents(raw), data + 1, LARGE - 1);
  CHECK_READS(buffer, "abc");
  CHECK_STR_EQ(rb->memory_space_kind(rb->raw_memory_space(raw)), "device");
}

TEST(destroyed_client_cancels_work_behind_an_unset_promise) {
  rawbuf_raw* raw = RAW_OF("old");
  char found[4];
  Gate gate = new_gate(), definition = new_gate();
  rawbuf_event* written = START(raw_write, raw, 0, "new", 4, AFTER(gate.event));
  rawbuf_event* chained = START(raw_fill, raw, 0, 4, "x", 1, AFTER(written));
  rawbuf_buffer* buffer = buffer_after(gate.event, "abc");
  rawbuf_event* read = START(buffer_read_raw, buffer, 0, found, 4, NOW);
  OK(rb->raw_copy_to(raw, raw, AFTER(gate.event), NULL, give(definition.promise), NULL));
  drop(the_client());
  CANCELLED(written);
  CANCELLED(chained);
  CANCELLED(read);
  CANCELLED(ready_event(buffer));
  CANCELLED(definition.event);
  open_gate(gate);
  CHECK_HOLDS(raw, "old");
}

TEST(destroyed_client_cancels_a_copy_between_clients_from_either_end) {
  for (int end = 0; end < 2; end++) {
    rawbuf_client* clients[] = {new_client(NULL, NULL), new_client(NULL, NULL)};
    rawbuf_raw* src = raw_in(space_of(clients[0], 0, NULL), "abc", 4);
    rawbuf_raw* dst = raw_in(space_of(clients[1], 0, NULL), "...", 4);
    rawbuf_event* copied = START(raw_copy, src, 0, dst, 0, 4, AFTER(new_gate().event));
    drop(clients[end]);
    CANCELLED(copied);
  }
}

TEST(destroyed_client_cancels_work_behind_an_open_hold) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "old");
  NEW(hold, buffer_hold, buffer, RAWBUF_HOLD_USAGE);
  rawbuf_event* written = START(buffer_write_literal, buffer, NULL, ARRAYS(DENSE("new")), NOW);
  drop(the_client());
  CANCELLED(written);
}

TEST(destroyed_client_cancels_uploads_delayed_memory_and_feeds) {
  Upload up = new_upload("u8[4]");
  Delayed late = new_delayed(device_memory(), 4);
  rawbuf_event* queued = START(raw_write, late.raw, 0, "abc", 4, NOW);
  rawbuf_event* taken =
      START(infeed_push, the_device(), shape_of("u8[4]"), ARRAYS(DENSE("abc")), 0);
  drop(the_client());
  CANCELLED(ready_event(up.buffer));
  CANCELLED(queued);
  CANCELLED(taken);
  REFUSED(CANCELLED, "destroyed", upload_write, up.upload, 0, "abc", 4, true);
  FAILS(CANCELLED, "destroyed", rb->delayed_allocate(late.delayed, NULL));
}

TEST(destroyed_client_does_not_end_a_chunk_before_its_source_is_free) {
  uint8_t* data = host_noise(LARGE, 1);
  Upload up = new_upload("u8[5242893]");
  rawbuf_raw* raw = NEW(raw, buffer_alias, up.buffer);
  rawbuf_event* chunk = START(upload_write, up.upload, 0, data, LARGE, false);
  drop(the_client());
  SUCCEEDS(chunk);
  CHECK_HOLDS_BYTES(raw, data, LARGE);
}

TEST(destroyed_client_leaves_a_fulfilled_placeholder_to_follow_its_source) {
  Gate gate = new_gate();
  rawbuf_raw* raw = raw_in(space_of(new_client(NULL, NULL), 0, NULL), "abc", 4);
  rawbuf_buffer* source = NEW(buffer, buffer_over_raw, raw, shape_of("u8[4]"), AFTER(gate.event));
  Placeholder direct = new_placeholder("u8[4]"), indirect = new_placeholder("u8[4]");
  OK(rb->fulfiller_set(indirect.fulfiller, direct.buffer));
  OK(rb->fulfiller_set(direct.fulfiller, source));
  drop(the_client());
  open_gate(gate);
  CHECK_READS(direct.buffer, "abc");
  CHECK_READS(indirect.buffer, "abc");
}

TEST(destroyed_client_cancels_placeholders_that_wait_for_the_caller_or_each_other) {
  Placeholder made[4];
  for (int i = 0; i < 4; i++) made[i] = new_placeholder("u8[4]");
  OK(rb->fulfiller_set(made[0].fulfiller, made[1].buffer));
  OK(rb->fulfiller_set(made[1].fulfiller, made[0].buffer));
  OK(rb->fulfiller_set(made[2].fulfiller, buffer_after(new_gate().event, "abc")));
  drop(the_client());
  for (int i = 0; i < 4; i++) CANCELLED(ready_event(made[i].buffer));
  rb->fulfiller_fail(made[3].fulfiller, NULL);
}

typedef struct {
  rawbuf_client* client;
  rawbuf_buffer* buffer;
  rawbuf_event* event;
  atomic_int calls;
} Owned;

static void destroy_everything(rawbuf_error* error, void* user_data) {
  Owned* owned = user_data;
  rb->client_destroy(owned->client);
  rb->buffer_destroy(owned->buffer);
  rb->event_destroy(owned->event);
  count_success(error, &owned->calls);
}

TEST(callback_may_destroy_the_client_and_buffer_of_its_own_copy) {
  uint8_t *data = host_noise(LARGE, 1), *found = host_filled(LARGE, 0);
  Gate gate = new_gate();
  Owned owned = {.buffer = give(buffer_with("u8[5242893]", data, LARGE))};
  OK(rb->buffer_read_raw(owned.buffer, 0, found, LARGE, AFTER(gate.event), &owned.event));
  rawbuf_event* behind = START(buffer_read_raw, owned.buffer, 0, found, 1, AFTER(new_gate().event));
  owned.client = give(the_client());
  OK(rb->event_on_done(owned.event, destroy_everything, &owned));
  open_gate(gate);
  EVENTUALLY(owned.calls);
  CHECK_BYTES(found, data, LARGE);
  CANCELLED(behind);
}

static void destroy_buffer(rawbuf_error* error, void* user_data) {
  Owned* owned = user_data;
  FAILS(CANCELLED, "client was destroyed", error);
  rb->buffer_destroy(owned->buffer);
  owned->calls++;
}

TEST(callback_of_cancelled_work_may_destroy_the_last_buffer_of_its_client) {
  Owned owned = {.buffer = give(buffer_after(new_gate().event, "abc"))};
  OK(rb->event_on_done(ready_event(owned.buffer), destroy_buffer, &owned));
  drop(the_client());
  EVENTUALLY(owned.calls);
}

TEST(destroyed_client_leaves_others_alone) {
  rawbuf_raw* raw = RAW_OF("old");
  Gate gate = new_gate();
  rawbuf_event* written = START(raw_write, raw, 0, "new", 4, AFTER(gate.event));
  drop(new_client(NULL, NULL));
  open_gate(gate);
  SUCCEEDS(written);
  CHECK_HOLDS(raw, "new");
}
