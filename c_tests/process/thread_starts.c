// A process that may not start threads, or only some. This program's pthread_create stands in
// front of the C library's.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>

#include "child.h"
#include "pjrt_fixture.h"

static atomic_int starts_left = INT_MAX, refusals;

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) {
  if (starts_left-- <= 0) {
    refusals++;
    return EAGAIN;
  }
  __typeof__(pthread_create)* real = dlsym(RTLD_NEXT, "pthread_create");
  return real(thread, attributes, run, argument);
}

static void allow_threads(int count) { starts_left = count; }

// Whether a call was refused for want of a thread. It may fail in no other way.
static bool lacked_a_thread(rawbuf_error* error) {
  if (error) FAILS(RESOURCE_EXHAUSTED, "cannot start the thread", error);
  return error;
}

// ---- Every kind of work, with each number of threads ----

static void copy_and_release(rawbuf_raw* raw) {
  atomic_int releases = 0;
  uint8_t* data = host_noise(LARGE, 1);
  rawbuf_raw* src = NEW(raw, raw_wrap, host_memory(), data, LARGE, 0, count_release, &releases);
  Gate gate = new_gate();
  rawbuf_event* copied = START(raw_copy, src, 0, raw, 0, LARGE, AFTER(gate.event));
  drop(src);
  open_gate(gate);
  SUCCEEDS(copied);
  EVENTUALLY(releases == 1);
  CHECK_HOLDS_BYTES(raw, data, LARGE);
}

static void transpose(void) {
  enum { SIZE = 1100 * 1000 };
  uint8_t* data = host_noise(SIZE, 2);
  check_reads(TEST_HERE, "the array", buffer_with("u8[1100,1000]{0,1}", data, SIZE), data, SIZE);
}

static rawbuf_error* count_work(void* calls) { return count_send(NULL, 0, calls); }

static void count_pjrt_success(PJRT_Error* error, void* calls) {
  NO_ERROR(error);
  count_call(calls);
}

// Runs `callback` through the vtable of a device event, once `memory` has been allocated.
static void when_allocated(const rawbuf_raw* memory, void (*callback)(void*), void* argument) {
  PJRT_RawBuffer* raw = raw_as_pjrt(memory);
  PJRT_DeviceEvent event;
  NO_ERROR(raw->vtable->get_raw_buffer_async_value(raw, &event));
  event.vtable->and_then(event.device_event, callback, argument);
}

// Each kind of callback is either refused or runs once. Gives the number of refusals.
static int call_back(void) {
  atomic_int calls = 0;
  Delayed late = new_delayed(host_memory(), 4);
  rawbuf_event *allocated = START(raw_allocation_event, late.raw), *worked = NULL, *sent = NULL;
  int refused = lacked_a_thread(rb->event_on_done(allocated, count_success, &calls));
  refused += lacked_a_thread(rb->work_run(count_work, &calls, &worked));

  rawbuf_channels* channels = NEW(channels, channels_create);
  OK(rb->channels_on_send(channels, 1, count_send, &calls));
  refused += lacked_a_thread(rb->channels_send(channels, 1, late.raw, NOW, &sent));

  PJRT_Event* event = GET(PJRT_Event*, event_to_pjrt, allocated);
  refused += lacked_a_thread((rawbuf_error*)GetPjrtApi()->PJRT_Event_OnReady(
      &ARGS(Event_OnReady, .event = event, .callback = count_pjrt_success, .user_arg = &calls)));

  // This one has no way to refuse.
  when_allocated(late.raw, count_call, &calls);

  OK(rb->delayed_allocate(late.delayed, NULL));
  AWAIT(event);
  if (worked) SUCCEEDS(KEEP(worked));
  if (sent) SUCCEEDS(KEEP(sent));
  EVENTUALLY(calls == 5 - refused);
  return refused;
}

// Gives whether nothing was refused. A GPU cannot work without its threads, but the CPU can.
static bool do_everything(void) {
  rawbuf_raw* raw;
  bool has_device = !lacked_a_thread(rb->raw_allocate(device_memory(), LARGE, &raw));
  CHECK(has_device || on_cuda());
  if (has_device) {
    copy_and_release(KEEP(raw));
    transpose();
  }
  return call_back() == 0 && has_device;
}

static int thread_budget;

static void work_within_the_budget(void) {
  setenv("RAWBUF_THREADS", "2", true);
  allow_threads(thread_budget);
  do_everything();
  CHECK_GT(refusals, 0);
  allow_threads(INT_MAX);
  CHECK(do_everything());
}

TEST(work_ends_or_is_refused_whichever_thread_fails_to_start) {
  // Two for copies and two for callbacks, and four for a GPU.
  int wanted = on_cuda() ? 8 : 4;
  for (thread_budget = 0; thread_budget < wanted; thread_budget++) {
    in_child(work_within_the_budget);
  }
}

// ---- Callbacks that block, with no thread to replace theirs ----

typedef struct {
  rawbuf_event* event;
  atomic_int started, calls;
} Waiter;

static void wait_for_event(rawbuf_error* error, void* waiter) {
  ((Waiter*)waiter)->started++;
  SUCCEEDS(((Waiter*)waiter)->event);
  count_success(error, &((Waiter*)waiter)->calls);
}

// Starts `count` callbacks that wait for what a later one does.
static void queue_waiters(Waiter* waiter, int count) {
  Gate gate = new_gate(), last = new_gate();
  waiter->event = last.event;
  for (int i = 0; i < count; i++) OK(rb->event_on_done(gate.event, wait_for_event, waiter));
  OK(rb->event_on_done(gate.event, set_promise, give(last.promise)));
  open_gate(gate);
}

TEST(only_callback_thread_runs_later_callbacks_while_it_waits) {
  allow_threads(1);
  Waiter waiter = {0};
  queue_waiters(&waiter, 4);
  EVENTUALLY(waiter.calls == 4);
  CHECK_GT(refusals, 0);
}

TEST(waiting_callbacks_do_not_overflow_one_stack_and_go_on_when_threads_return) {
  allow_threads(1);
  Waiter waiter = {0};
  enum { MOST_ON_ONE_STACK = 8 };
  queue_waiters(&waiter, 40);
  EVENTUALLY(waiter.started >= MOST_ON_ONE_STACK);
  int before = refusals;
  EVENTUALLY(refusals > before + 1);
  CHECK_EQ(waiter.started, MOST_ON_ONE_STACK);
  allow_threads(INT_MAX);
  EVENTUALLY(waiter.calls == 40);
}

static void take_from_inbox(rawbuf_error* error, void* inbox) {
  count_success(error, (void*)GET(uint64_t, inbox_take, inbox, PATIENCE_MS));
}

TEST(only_callback_thread_runs_later_callbacks_while_it_waits_at_an_inbox) {
  allow_threads(1);
  atomic_int calls = 0;
  Gate gate = new_gate(), last = new_gate();
  rawbuf_inbox* inbox = NEW(inbox, inbox_create);
  OK(rb->inbox_watch(inbox, last.event, (uintptr_t)&calls));
  OK(rb->event_on_done(gate.event, take_from_inbox, inbox));
  OK(rb->event_on_done(gate.event, set_promise, give(last.promise)));
  open_gate(gate);
  EVENTUALLY(calls == 1);
}

static void spin_until_another_has_run(rawbuf_error* error, void* calls) {
  count_success(error, calls);
  EVENTUALLY(*(atomic_int*)calls >= 2);
  count_call(calls);
}

TEST(next_callback_starts_the_thread_that_a_blocked_one_lacked) {
  allow_threads(1);
  atomic_int calls = 0;
  Gate first = new_gate(), second = new_gate();
  OK(rb->event_on_done(first.event, spin_until_another_has_run, &calls));
  OK(rb->event_on_done(second.event, count_success, &calls));
  open_gate(first);
  EVENTUALLY(calls == 1);
  allow_threads(INT_MAX);
  open_gate(second);
  EVENTUALLY(calls == 3);
}

static void copy_behind_a_gate(void* calls) {
  rawbuf_raw* raw = raw_in(host_memory(), "old", 4);
  Gate gate = new_gate();
  rawbuf_event* written = START(raw_write, raw, 0, "new", 4, AFTER(gate.event));
  open_gate(gate);
  SUCCEEDS(written);
  CHECK_HOLDS(raw, "new");
  count_call(calls);
}

TEST(callback_that_has_no_thread_at_all_may_still_wait_for_work) {
  allow_threads(0);
  atomic_int calls = 0;
  Delayed late = new_delayed(host_memory(), 4);
  when_allocated(late.raw, copy_behind_a_gate, &calls);
  OK(rb->delayed_allocate(late.delayed, NULL));
  CHECK_EQ(calls, 1);
}
