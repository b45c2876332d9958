// Where and when the callbacks of events run, and what they may do.

#include <pthread.h>

#include "fixture.h"

// What a callback saw, and what it was given to work with.
typedef struct {
  atomic_int started, calls;
  int32_t code;
  pthread_t thread;
  rawbuf_event* event;
  rawbuf_raw* raw;
} Call;

static void record(rawbuf_error* error, void* user_data) {
  Call* call = user_data;
  call->code = rb->error_code(error);
  call->thread = pthread_self();
  rb->error_destroy(error);
  call->calls++;
}

static void check_runs_once(Call* call, int32_t code) {
  EVENTUALLY(call->calls > 0);
  sleep_ms(MOMENT_MS);
  CHECK_EQ(call->calls, 1);
  CHECK_EQ(call->code, code);
}

TEST(callback_on_a_settled_event_runs_inline) {
  Call call = {0};
  OK(rb->event_on_done(failed_event(), record, &call));
  CHECK_EQ(call.calls, 1);
  CHECK_EQ(call.code, RAWBUF_DATA_LOSS);
  CHECK(pthread_equal(call.thread, pthread_self()));
}

TEST(callbacks_on_a_pending_event_run_once_on_another_thread) {
  Gate gate = new_gate();
  Call calls[3] = {0};
  for (size_t i = 0; i < COUNT(calls); i++) OK(rb->event_on_done(gate.event, record, &calls[i]));
  STAYS_PENDING(gate.event);
  CHECK_EQ(calls[0].calls, 0);
  fail_gate(gate);
  for (size_t i = 0; i < COUNT(calls); i++) {
    check_runs_once(&calls[i], RAWBUF_DATA_LOSS);
    CHECK(!pthread_equal(calls[i].thread, pthread_self()));
  }
}

TEST(callback_outlives_the_handle_of_its_event) {
  Gate gate = new_gate();
  Call call = {0};
  OK(rb->event_on_done(gate.event, record, &call));
  drop(gate.event);
  open_gate(gate);
  check_runs_once(&call, RAWBUF_OK);
}

static void destroy_event(rawbuf_error* error, void* call) {
  rb->event_destroy(((Call*)call)->event);
  record(error, call);
}

TEST(callback_may_destroy_its_event) {
  Gate pending = new_gate(), settled = new_gate();
  open_gate(settled);
  Call later = {.event = give(pending.event)}, at_once = {.event = give(settled.event)};
  OK(rb->event_on_done(later.event, destroy_event, &later));
  OK(rb->event_on_done(at_once.event, destroy_event, &at_once));
  open_gate(pending);
  check_runs_once(&later, RAWBUF_OK);
  check_runs_once(&at_once, RAWBUF_OK);
}

static void fill_and_listen_again(rawbuf_error* error, void* user_data) {
  Call* call = user_data;
  OK(error);
  RUN(raw_fill, call->raw, 0, rb->raw_size(call->raw), "z", 1);
  OK(rb->event_on_done(call->event, record, call));
}

TEST(callback_may_use_the_library) {
  Gate gate = new_gate();
  Call call = {.event = gate.event, .raw = NEW(raw, raw_allocate, device_memory(), 2 * MIB)};
  OK(rb->event_on_done(gate.event, fill_and_listen_again, &call));
  open_gate(gate);
  check_runs_once(&call, RAWBUF_OK);
  CHECK_HOLDS_ONLY(call.raw, 'z');
}

static void wait_for_event(rawbuf_error* error, void* call) {
  SUCCEEDS(((Call*)call)->event);
  record(error, call);
}

TEST(callbacks_may_wait_for_what_a_later_callback_does) {
  Gate gate = new_gate(), last = new_gate();
  Call waiters[8] = {0};
  for (size_t i = 0; i < COUNT(waiters); i++) {
    waiters[i].event = last.event;
    OK(rb->event_on_done(gate.event, wait_for_event, &waiters[i]));
  }
  OK(rb->event_on_done(gate.event, set_promise, give(last.promise)));
  open_gate(gate);
  for (size_t i = 0; i < COUNT(waiters); i++) EVENTUALLY(waiters[i].calls == 1);
}

static pthread_mutex_t callers_lock = PTHREAD_MUTEX_INITIALIZER;

static void take_callers_lock(rawbuf_error* error, void* call) {
  ((Call*)call)->started++;
  pthread_mutex_lock(&callers_lock);
  pthread_mutex_unlock(&callers_lock);
  record(error, call);
}

TEST(callback_that_blocks_holds_up_neither_work_nor_other_callbacks) {
  uint8_t *data = host_noise(LARGE, 1), *found = host_filled(LARGE, 0);
  rawbuf_raw* raw = NEW(raw, raw_allocate, device_memory(), LARGE);
  Gate gate = new_gate();
  Call blocked = {0}, other = {0};
  rawbuf_event* written = START(raw_write, raw, 0, data, LARGE, AFTER(gate.event));
  OK(rb->event_on_done(written, take_callers_lock, &blocked));
  rawbuf_event* read = START(raw_read, raw, 0, found, LARGE, AFTER(written));
  OK(rb->event_on_done(read, record, &other));

  pthread_mutex_lock(&callers_lock);
  open_gate(gate);
  EVENTUALLY(blocked.started && other.calls);
  CHECK_BYTES(found, data, LARGE);
  RUN(raw_write, raw, 0, data, LARGE);
  CHECK_EQ(blocked.calls, 0);
  pthread_mutex_unlock(&callers_lock);
  check_runs_once(&blocked, RAWBUF_OK);
}

// Unlike the chains of a million, this is short enough for Valgrind and ThreadSanitizer.
TEST(long_chain_of_callbacks_does_not_grow_the_stack) {
  Gate gate = new_gate();
  rawbuf_event* last = rb->event_retain(gate.event);
  for (int i = 0; i < 20000; i++) {
    rawbuf_event* earlier = last;
    rawbuf_promise* promise;
    OK(rb->promise_create(&promise, &last));
    OK(rb->event_on_done(earlier, set_promise, promise));
    rb->event_destroy(earlier);
  }
  fail_gate(gate);
  ENDS_AS_GATE_DID(KEEP(last));
}

enum { RACES = 500 };

static void set_all(void* promises) {
  for (int i = 0; i < RACES; i++) OK(rb->promise_set(((rawbuf_promise**)promises)[i], NULL));
}

TEST(callback_added_while_the_event_settles_runs_once) {
  static rawbuf_promise* promises[RACES];
  static Call calls[RACES];
  for (int i = 0; i < RACES; i++) OK(rb->promise_create(&promises[i], &calls[i].event));
  Thread* setter = start_thread(set_all, promises);
  for (int i = 0; i < RACES; i++) OK(rb->event_on_done(calls[i].event, destroy_event, &calls[i]));
  join_thread(setter);
  for (int i = 0; i < RACES; i++) EVENTUALLY(calls[i].calls == 1);
}
