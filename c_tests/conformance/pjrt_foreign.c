#include "pjrt_foreign.h"

#include <sys/prctl.h>

// ---- Events ----

static pthread_mutex_t event_lock = PTHREAD_MUTEX_INITIALIZER;

static void event_inc_ref(void* event) { ((ForeignEvent*)event)->references++; }
static void event_dec_ref(void* event) { CHECK_GE(--((ForeignEvent*)event)->references, 0); }
static PJRT_DeviceEvent_State event_state(void* event) { return ((ForeignEvent*)event)->state; }

static void event_and_then(void* object, PJRT_DeviceEvent_AndThen callback, void* user_arg) {
  ForeignEvent* event = object;
  pthread_mutex_lock(&event_lock);
  bool settled = event->state != PJRT_DeviceEvent_State_Unavailable;
  event->callback = callback;
  event->user_arg = user_arg;
  pthread_mutex_unlock(&event_lock);
  if (settled) callback(user_arg);
}

void settle_event(ForeignEvent* event, PJRT_DeviceEvent_State state) {
  pthread_mutex_lock(&event_lock);
  event->state = state;
  PJRT_DeviceEvent_AndThen callback = event->callback;
  pthread_mutex_unlock(&event_lock);
  if (callback) callback(event->user_arg);
}

static int event_error(void* event, PJRT_Error_Code* code, const char** message, size_t* size) {
  if (event_state(event) != PJRT_DeviceEvent_State_Error) return 0;
  *code = PJRT_Error_Code_UNAVAILABLE;
  *message = "the link is down";
  *size = strlen(*message);
  return 1;
}

PJRT_DeviceEvent share_event(ForeignEvent* event) {
  static const PJRT_DeviceEvent_FunctionTable vtable = {
      .struct_size = sizeof vtable,
      .inc_ref = event_inc_ref,
      .dec_ref = event_dec_ref,
      .and_then = event_and_then,
      .get_error_if_present = event_error,
      .get_state = event_state,
  };
  event_inc_ref(event);
  return (PJRT_DeviceEvent){&vtable, event};
}

static void free_events(PJRT_DeviceEvent* events) { free(events); }

PJRT_DeviceEventVector vector_of(PJRT_DeviceEvent event) {
  return (PJRT_DeviceEventVector){memcpy(malloc(sizeof event), &event, sizeof event), 1, 1,
                                  free_events};
}

// ---- Promises ----

static void promise_inc_ref(PJRT_DeviceEventPromise* promise) {
  ((ForeignPromise*)promise)->references++;
}

static void promise_dec_ref(PJRT_DeviceEventPromise* promise) {
  CHECK_GE(--((ForeignPromise*)promise)->references, 0);
}

static void promise_set_error(PJRT_DeviceEventPromise* base, PJRT_Error* error) {
  ForeignPromise* promise = (ForeignPromise*)base;
  promise->error = error;
  prctl(PR_GET_NAME, promise->thread_name);
  CHECK_EQ(++promise->settlements, 1);
}

static void promise_set_ready(PJRT_DeviceEventPromise* promise) {
  promise_set_error(promise, NULL);
}

PJRT_DeviceEventPromise* start_promise(ForeignPromise* promise) {
  static const struct PJRT_DeviceEventPromise_FunctionTable vtable = {
      .struct_size = sizeof vtable,
      .instance_size = sizeof(PJRT_DeviceEventPromise),
      .inc_ref = promise_inc_ref,
      .dec_ref = promise_dec_ref,
      .set_error = promise_set_error,
      .set_ready = promise_set_ready,
  };
  *promise = (ForeignPromise){.base = {&vtable}, .references = 1};
  return &promise->base;
}

// ---- Errors ----

static void error_destroy(PJRT_Error* error) { free(error); }

static void error_message(const PJRT_Error* error UNUSED, const char** message, size_t* size) {
  *message = "too large";
  *size = strlen(*message);
}

static PJRT_Error_Code error_code(const PJRT_Error* error UNUSED) {
  return PJRT_Error_Code_OUT_OF_RANGE;
}

static void error_payloads(const PJRT_Error* error UNUSED, PJRT_Error_PayloadVisitor visit,
                           void* user_arg) {
  visit("limit", 5, "4", 1, user_arg);
}

static PJRT_Error* too_large(void) {
  static const struct PJRT_Error_FunctionTable vtable = {
      .struct_size = sizeof vtable,
      .instance_size = sizeof(PJRT_Error),
      .destroy = error_destroy,
      .message = error_message,
      .get_code = error_code,
      .for_each_payload = error_payloads,
  };
  PJRT_Error* error = malloc(sizeof *error);
  error->vtable = &vtable;
  return error;
}

// ---- Raw buffers ----

static void raw_inc_ref(PJRT_RawBuffer* raw) { ((ForeignRaw*)raw)->references++; }
static void raw_dec_ref(PJRT_RawBuffer* raw) { CHECK_GE(--((ForeignRaw*)raw)->references, 0); }

static PJRT_Error* raw_write(PJRT_RawBuffer* base, const void* src, int64_t offset, int64_t size,
                             PJRT_DeviceEventVector* dependencies, PJRT_DeviceEvent* event) {
  ForeignRaw* raw = (ForeignRaw*)base;
  CHECK(!dependencies || dependencies->size == 0);
  if (offset + size > (int64_t)sizeof raw->bytes) return too_large();
  memcpy(raw->bytes + offset, src, size);
  *event = share_event(&raw->written);
  raw->writes++;
  return NULL;
}

PJRT_RawBuffer* start_raw(ForeignRaw* raw) {
  *raw = (ForeignRaw){
      .base = {&raw->vtable},
      .vtable = {.struct_size = sizeof raw->vtable,
                 .instance_size = sizeof(PJRT_RawBuffer),
                 .inc_ref = raw_inc_ref,
                 .dec_ref = raw_dec_ref,
                 .copy_raw_host_to_device_and_return_event = raw_write},
      .references = 1,
  };
  return &raw->base;
}
