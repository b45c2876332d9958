// Fork and exit, with work in flight.

#include <stdio.h>

#include "child.h"

static void use_a_new_cpu_client(void) {
  const rawbuf_memory_space* space = space_of(new_client("backend", "cpu"), 0, NULL);
  rawbuf_raw* raw = NEW(raw, raw_allocate, space, LARGE);
  Gate gate = new_gate();
  static atomic_int finished;
  OK(rb->event_on_done(START(raw_fill, raw, 0, LARGE, "c", 1, AFTER(gate.event)), count_success,
                       &finished));
  open_gate(gate);
  EVENTUALLY(finished);
  CHECK_HOLDS_ONLY(raw, 'c');
}

static atomic_bool should_stop;

// Keeps the library's threads, pools and locks busy. It stays clear of the fixture's lock.
static void churn(void* space) {
  while (!should_stop) {
    rawbuf_raw* raw;
    rawbuf_event* filled;
    OK(rb->raw_allocate(space, LARGE, &raw));
    OK(rb->raw_fill(raw, 0, LARGE, "p", 1, NOW, &filled));
    OK(rb->event_on_done(filled, ignore_result, NULL));
    rb->raw_destroy(raw);
    SUCCEEDS(filled);
    rb->event_destroy(filled);
  }
}

TEST(forked_child_can_use_a_new_cpu_client_whatever_the_parent_was_doing) {
  rawbuf_raw* inherited = raw_filled(LARGE, 1);
  Thread* busy = start_thread(churn, (void*)device_memory());
  for (int round = 0; round < 20; round++) in_child(use_a_new_cpu_client);
  should_stop = true;
  join_thread(busy);
  CHECK_HOLDS_ONLY(inherited, 1);
}

static struct {
  rawbuf_raw* raw;
  rawbuf_buffer* buffer;
  rawbuf_hold* hold;
  rawbuf_event* pending;
  rawbuf_redzones* redzones;
  rawbuf_inbox* inbox;
  Placeholder placeholder;
  const rawbuf_memory_space* default_space;
  Upload up;
  Gate gate;
  atomic_int releases;
} parent;

static void with_inherited_handles(void (*child)(void)) {
  parent.raw = NEW(raw, raw_wrap, device_memory(), rb->raw_device_pointer(RAW_OF("old")), 4, 0,
                   count_release, &parent.releases);
  parent.buffer = BUFFER_OF("u8[4]", "abc");
  parent.hold = NEW(hold, buffer_hold, parent.buffer, RAWBUF_HOLD_USAGE);
  parent.redzones = NEW(redzones, redzones_create, device_memory(), NULL);
  parent.up = new_upload("u8[4]");
  parent.placeholder = new_placeholder("u8[4]");
  parent.gate = new_gate();
  parent.pending = START(raw_write, parent.raw, 0, "new", 4, AFTER(parent.gate.event));
  in_child(child);

  open_gate(parent.gate);
  SUCCEEDS(parent.pending);
  CHECK_HOLDS(parent.raw, "new");
  OK(rb->fulfiller_set(parent.placeholder.fulfiller, parent.buffer));
  CHECK_READS(parent.placeholder.buffer, "abc");
}

#define INHERITED(...) REFUSED(FAILED_PRECONDITION, "fork", __VA_ARGS__)

static void try_new_work(void) {
  char found[4];
  rawbuf_raw* own = raw_in(space_of(new_client("backend", "cpu"), 0, NULL), "own", 4);
  rawbuf_buffer* own_buffer = NEW(buffer, buffer_over_raw, own, shape_of("u8[4]"), NOW);
  INHERITED(raw_allocate, device_memory(), 4);
  INHERITED(raw_write, parent.raw, 0, "abc", 4, NOW);
  INHERITED(raw_fill, parent.raw, 0, 4, "a", 1, NOW);
  INHERITED(raw_copy, parent.raw, 0, own, 0, 4, NOW);
  INHERITED(raw_read_region, parent.raw, shape_of("u8[4]"), DIMS(0), DIMS(4), &DENSE(found), NOW);
  INHERITED(raw_logical_shape, parent.raw, shape_of("u8[4]"), PATIENCE_MS);
  INHERITED(buffer_allocate, device_memory(), shape_of("u8[4]"));
  INHERITED(buffer_over_raw, parent.raw, shape_of("u8[4]"), NOW);
  INHERITED(buffer_read_raw, parent.buffer, 0, found, 4, NOW);
  INHERITED(buffer_write_literal, parent.buffer, NULL, ARRAYS(DENSE("abc")), NOW);
  INHERITED(buffer_hold, parent.buffer, RAWBUF_HOLD_DONATION);
  INHERITED(upload_write, parent.up.upload, 0, "abc", 4, true);
  INHERITED(infeed_pop, the_device(), RAWBUF_FOREVER);
  INHERITED(redzones_allocate, parent.redzones, "name", 4);
  INHERITED(redzones_check, parent.redzones, NOW);
  FAILS(FAILED_PRECONDITION, "fork", rb->device_reset(the_device()));
  FAILS(FAILED_PRECONDITION, "fork", rb->fulfiller_set(parent.placeholder.fulfiller, own_buffer));
  FAILS(FAILED_PRECONDITION, "fork", rb->memory_space_trim(device_memory(), NULL));
  FAILS(FAILED_PRECONDITION, "fork", rb->event_wait(parent.pending, RAWBUF_FOREVER));
  FAILS(FAILED_PRECONDITION, "fork", rb->promise_set(give(parent.gate.promise), NULL));
  ENDS_WITH(FAILED_PRECONDITION, "fork", START(raw_write, own, 0, "abc", 4, AFTER(parent.pending)));
}

TEST(forked_child_is_refused_new_work_on_inherited_handles) {
  with_inherited_handles(try_new_work);
}

static void ask_and_release(void) {
  CHECK_EQ(rb->raw_size(parent.raw), 4);
  CHECK(rb->raw_device_pointer(parent.raw));
  CHECK_EQ(rb->buffer_size(parent.buffer), 4);
  CHECK(!rb->buffer_is_deleted(parent.buffer));
  CHECK_STR_EQ(rb->memory_space_kind(rb->buffer_memory_space(parent.buffer)), "device");
  CHECK_GE(rb->client_device_count(the_client()), 2);
  CHECK_EQ(bytes_in_use(), 12);

  drop(parent.gate.promise);
  drop(parent.hold);
  drop(parent.raw);
  drop(the_client());
  CHECK_EQ(parent.releases, 0);
}

TEST(forked_child_may_ask_and_release_inherited_handles) {
  with_inherited_handles(ask_and_release);
}

static void open_the_back_end_again(void) {
  if (on_cuda()) {
    INHERITED(client_create, CONFIG({"backend", "cuda"}));
  } else {
    CHECK_HOLDS(raw_in(space_of(new_client(NULL, NULL), 0, NULL), "abc", 4), "abc");
  }
}

TEST(forked_child_can_open_only_the_cpu_again) { with_inherited_handles(open_the_back_end_again); }

static void alias_and_wait_afresh(void) {
  static char text[] = "old";
  rawbuf_source source = *STRUCT(source, RAWBUF_SOURCE_POINTER, .object = text, .size = 4);
  rawbuf_raw* alias = NEW(raw, raw_alias, &source);
  CHECK_EQ(rb->raw_memory_space(alias), space_of(NEW(client, client_default, "cpu"), 0, NULL));
  CHECK_NE(rb->raw_memory_space(alias), parent.default_space);
  RUN(raw_write, alias, 0, "new", 4);
  CHECK_STR_EQ(text, "new");

  source.space = parent.default_space;
  INHERITED(raw_alias, &source);
  INHERITED(inbox_take, parent.inbox, RAWBUF_FOREVER);
  INHERITED(raw_release_event, parent.raw);
  INHERITED(raw_to_dlpack, parent.raw, NULL, true);
  FAILS(FAILED_PRECONDITION, "fork", rb->inbox_watch(parent.inbox, parent.pending, 1));
  if (on_cuda()) INHERITED(client_default, "cuda");

  // An inherited event has failed, as far as the child can tell.
  rawbuf_inbox* own = NEW(inbox, inbox_create);
  OK(rb->inbox_watch(own, parent.pending, 2));
  CHECK_EQ(GET(uint64_t, inbox_take, own, PATIENCE_MS), 2);
}

TEST(forked_child_gets_its_own_default_client_and_inboxes) {
  NEW(client, client_default, test_backend());
  parent.default_space = space_of(NEW(client, client_default, "cpu"), 0, NULL);
  parent.inbox = NEW(inbox, inbox_create);
  with_inherited_handles(alias_and_wait_afresh);
}

static void block_for_ever(rawbuf_error* error, void* started) {
  count_success(error, started);
  while (true) pause();
}

static void leave_work_behind(void) {
  static atomic_int started;
  Gate gate = new_gate();
  OK(rb->event_on_done(gate.event, block_for_ever, &started));
  open_gate(gate);
  EVENTUALLY(started);
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), 32 * MIB);
  rawbuf_event* last = gate.event;
  for (int i = 0; i < 100; i++) last = START(raw_fill, raw, 0, 32 * MIB, "x", 1, AFTER(last));
  // Nobody destroys these.
  give(raw);
  give(the_client());
}

TEST(exit_waits_for_neither_work_nor_callbacks) { in_child(leave_work_behind); }

static rawbuf_raw* filled_at_exit;

static void fill_at_exit(void) {
  rawbuf_event* event;
  if (rb->raw_fill(filled_at_exit, 0, 4, "x", 1, NOW, &event)) _exit(1);
  if (rb->event_wait(event, PATIENCE_MS)) _exit(1);
}

// By the time of exit handlers, the thread's local storage has been destroyed.
static void log_while_exiting(void) {
  const rawbuf_memory_space* space = space_of(new_client("backend", "cpu"), 0, NULL);
  filled_at_exit = give(NEW(raw, raw_allocate, space, 4));
  RUN(raw_fill, filled_at_exit, 0, 4, "x", 1);
  atexit(fill_at_exit);
}

static void fork_while_logging(void) {
  CHECK(freopen("/dev/null", "w", stderr));
  setenv("RAWBUF_LOG", "debug", true);
  const rawbuf_memory_space* space = space_of(new_client("backend", "cpu"), 0, NULL);
  Thread* busy = start_thread(churn, (void*)space);
  for (int round = 0; round < 20; round++) in_child(log_while_exiting);
  should_stop = true;
  join_thread(busy);
}

TEST(log_works_after_a_fork_and_during_exit) { in_child(fork_while_logging); }
