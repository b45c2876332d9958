// PJRT events.

#include <pthread.h>

#include "pjrt_fixture.h"

typedef struct {
  atomic_int calls;
  PJRT_Error* error;
  pthread_t thread;
  PJRT_Event* to_destroy;
} Heard;

static void hear(PJRT_Error* error, void* user_arg) {
  Heard* heard = user_arg;
  heard->error = error;
  heard->thread = pthread_self();
  CALL(Event_Destroy, .event = heard->to_destroy);
  heard->calls++;
}

TEST(pjrt_event_is_pending_until_it_is_set_once) {
  PJRT_Event* event = CALL(Event_Create, ).event;
  IS_PENDING(event);
  CALL_FAILS(FAILED_PRECONDITION, "pending", Event_Error, .event = event);
  CALL(Event_Set, .event = event);
  CALL_FAILS(FAILED_PRECONDITION, "set already", Event_Set, .event = event,
             .error_code = PJRT_Error_Code_INTERNAL);
  CHECK(CALL(Event_IsReady, .event = event).is_ready);
  CALL(Event_Error, .event = event);
  AWAIT(event);
}

TEST(pjrt_event_gives_its_error_each_time) {
  PJRT_Event* event = CALL(Event_Create, ).event;
  CALL(Event_Set, .event = event, .error_code = PJRT_Error_Code_DATA_LOSS, MESSAGE_IS("bit rot"));
  CALL_FAILS(DATA_LOSS, "bit rot", Event_Error, .event = event);
  CALL_FAILS(DATA_LOSS, "bit rot", Event_Error, .event = event);
  AWAIT_ERROR(DATA_LOSS, "bit rot", event);
}

TEST(pjrt_event_of_the_library_cannot_be_set) {
  PJRT_Event* event = pjrt_ready_event(UPLOAD_BYTES(BYTES(1)));
  CALL_FAILS(FAILED_PRECONDITION, "PJRT_Event_Create", Event_Set, .event = event);
  AWAIT(event);
}

TEST(pjrt_ready_events_share_one_handle) {
  PJRT_Event* first = pjrt_ready_event(UPLOAD_BYTES(BYTES(1)));
  PJRT_Event* second = pjrt_ready_event(UPLOAD_BYTES(BYTES(2)));
  CHECK_EQ(first, second);
  AWAIT(first);
  AWAIT(second);
}

TEST(pjrt_callback_runs_after_its_event_was_destroyed) {
  static Heard heard;
  Gate gate = new_gate();
  PJRT_Event* event = GET(PJRT_Event*, event_to_pjrt, gate.event);
  CALL(Event_OnReady, .event = event, .callback = hear, .user_arg = &heard);
  CALL(Event_Destroy, .event = event);
  CHECK_EQ(heard.calls, 0);
  open_gate(gate);
  EVENTUALLY(heard.calls == 1);
  NO_ERROR(heard.error);
  CHECK(!pthread_equal(heard.thread, pthread_self()));
}

TEST(pjrt_callback_may_destroy_its_event) {
  static Heard later, at_once;
  later.to_destroy = CALL(Event_Create, ).event;
  CALL(Event_OnReady, .event = later.to_destroy, .callback = hear, .user_arg = &later);
  CALL(Event_Set, .event = later.to_destroy);
  EVENTUALLY(later.calls == 1);

  at_once.to_destroy = CALL(Event_Create, ).event;
  CALL(Event_Set, .event = at_once.to_destroy, .error_code = PJRT_Error_Code_ABORTED);
  CALL(Event_OnReady, .event = at_once.to_destroy, .callback = hear, .user_arg = &at_once);
  CHECK_EQ(at_once.calls, 1);
  IS_ERROR(ABORTED, "", at_once.error);
}

TEST(pjrt_event_destroyed_unset_cancels_its_callback) {
  static Heard heard;
  PJRT_Event* event = CALL(Event_Create, ).event;
  CALL(Event_OnReady, .event = event, .callback = hear, .user_arg = &heard);
  CALL(Event_Destroy, .event = event);
  EVENTUALLY(heard.calls == 1);
  IS_ERROR(CANCELLED, "dropped", heard.error);
}

static pthread_mutex_t callers_lock = PTHREAD_MUTEX_INITIALIZER;

static void hear_under_lock(PJRT_Error* error, void* heard) {
  pthread_mutex_lock(&callers_lock);
  hear(error, heard);
  pthread_mutex_unlock(&callers_lock);
}

TEST(pjrt_callback_that_waits_for_the_callers_lock_holds_nothing_up) {
  static Heard heard;
  PJRT_Event* event = CALL(Event_Create, ).event;
  CALL(Event_OnReady, .event = event, .callback = hear_under_lock, .user_arg = &heard);
  pthread_mutex_lock(&callers_lock);
  CALL(Event_Set, .event = event);
  uint8_t* data = host_noise(LARGE, 1);
  check_download(TEST_HERE, UPLOAD(U8, data, DIMS_ARE(LARGE)), data, LARGE);
  pthread_mutex_unlock(&callers_lock);
  EVENTUALLY(heard.calls == 1);
  AWAIT(event);
}
