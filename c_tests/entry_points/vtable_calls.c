// A recipe for each function in the vtables of our raw buffers, device events, errors and memories.

#include "pjrt_foreign.h"
#include "pjrt_scene.h"

static const PJRT_RawBuffer_FunctionTable* raw_vtable;
static const PJRT_DeviceEvent_FunctionTable* event_vtable;
static const PJRT_Error_FunctionTable* error_vtable;
static const PJRT_Memory_FunctionTable* memory_vtable;

static PJRT_Error* new_pjrt_error(void) { return (PJRT_Error*)new_error(); }

static void find_vtables(void) {
  the_client();
  const void* oldest = host_filled(1, 0);
  PJRT_DeviceEvent lent;
  raw_vtable = the_pjrt_raw()->vtable;
  NO_ERROR(raw_vtable->get_raw_buffer_async_value(the_pjrt_raw(), &lent));
  event_vtable = lent.vtable;
  error_vtable = new_pjrt_error()->vtable;
  memory_vtable = the_pjrt_memory()->vtable;
  drop_from(oldest);
}

TEST(vtables_take_bad_input_at_every_slot) {
  find_vtables();
  SWEEP(raw_vtable, inc_ref, raw_vtable->struct_size);
  SWEEP(event_vtable, inc_ref, event_vtable->struct_size);
  SWEEP(error_vtable, destroy, error_vtable->struct_size);
  SWEEP(memory_vtable, get_user_data, memory_vtable->struct_size);
}

// ---- Raw buffers ----

#define RAW HANDLE(the_pjrt_raw())
#define RAW_GETTER(slot) GETTER_IN(raw_vtable, slot, OURS(the_pjrt_raw()))

// A call takes over the vector and its event, even if it fails.
static PJRT_DeviceEventVector* dependencies(void) {
  static ForeignEvent event = {.state = PJRT_DeviceEvent_State_Ready};
  static PJRT_DeviceEventVector vector;
  CHECK_EQ((int)event.references, 0);
  vector = vector_of(share_event(&event));
  return &vector;
}

// The same with a spoiled list, from which nothing can be taken.
static PJRT_DeviceEventVector* spoiled_dependencies(void) {
  static PJRT_DeviceEvent succeeded;
  static PJRT_DeviceEventVector vector;
  vector = (PJRT_DeviceEventVector){NEED(&succeeded), LENGTH(1), ANY(1), NULL};
  return &vector;
}

// The recipe of a function whose last argument gets an event, which is `owned` or lent.
#define GIVES_EVENT(slot, owned, ...)                                                           \
  RECIPE(raw_vtable, slot) {                                                                    \
    PJRT_DeviceEvent event = {0};                                                               \
    PJRT_Error* error = raw_vtable->slot(__VA_ARGS__, NEED(watch_bytes(&event, sizeof event))); \
    if (judge(error) && owned) AWAIT_DEVICE(event);                                             \
  }

#define HOST_RANGE NEED(the_host_bytes()), WITHIN(0), WITHIN(SIZE)

RECIPE(raw_vtable, inc_ref) {
  PJRT_RawBuffer* raw = RAW;
  raw_vtable->inc_ref(raw);
  if (judge_silence()) raw_vtable->dec_ref(raw);
}
ACTION_IN(raw_vtable, dec_ref, HANDLE(CONSUMED(the_pjrt_raw())))
RAW_GETTER(get_on_device_size_in_bytes)
RAW_GETTER(get_memory_space)
RAW_GETTER(get_host_pointer)
RAW_GETTER(opaque_device_memory_data_pointer)
RAW_GETTER(is_mutable)
GIVES_EVENT(copy_raw_host_to_device_and_return_event, true, RAW, HOST_RANGE, MAYBE(dependencies()))
GIVES_EVENT(copy_raw_device_to_host_and_return_event, true, RAW, HOST_RANGE, MAYBE(dependencies()))
GIVES_EVENT(copy_raw_host_to_device_and_return_event, true, the_pjrt_raw(), the_host_bytes(), 0,
            SIZE, spoiled_dependencies())
GIVES_EVENT(make_allocation_ready_event, true, RAW)
GIVES_EVENT(get_raw_buffer_async_value, false, RAW)
ENTRY_IN(raw_vtable, slice, RAW, WITHIN(0), WITHIN(SIZE), NEED(output(destroy_pjrt_raw)))

static void on_allocation(PJRT_Error* error, void* data) { ignore_result((void*)error, data); }

// It returns nothing, so its verdict is what the definition gets.
RECIPE(raw_vtable, schedule_copy_to) {
  static ForeignPromise definition, usage;
  PJRT_DeviceEventPromise* usage_promise = MAYBE(start_promise(&usage));
  raw_vtable->schedule_copy_to(RAW, MAYBE(spoiled_dependencies()),
                               NEED(pjrt_alias(the_pjrt_buffer())), start_promise(&definition),
                               usage_promise, MAYBE(on_allocation), USER_DATA);
  EVENTUALLY(definition.references == 0 && usage.references == 0);
  if (usage_promise) on_allocation(usage.error, NULL);
  judge(definition.error);
}

// ---- Device events. A null one has succeeded. ----

static void release_event(void* event) { event_vtable->dec_ref(event); }

// It has failed.
static void* new_device_event(void) {
  Delayed memory = new_delayed(device_memory(), SIZE);
  rb->delayed_fail(memory.delayed, NULL);
  PJRT_DeviceEvent event;
  NO_ERROR(raw_vtable->make_allocation_ready_event(raw_as_pjrt(memory.raw), &event));
  return keep(event.device_event, release_event);
}

static void on_settled(void* user_arg) { on_release(NULL, user_arg); }

RECIPE(event_vtable, inc_ref) {
  void* event = NEED(new_device_event());
  event_vtable->inc_ref(event);
  if (judge_silence()) event_vtable->dec_ref(event);
}
ACTION_IN(event_vtable, dec_ref, MAYBE(CONSUMED(new_device_event())))
ACTION_IN(event_vtable, and_then, MAYBE(new_device_event()), MAYBE(on_settled), USER_DATA)
RECIPE(event_vtable, get_error_if_present) {
  PJRT_Error_Code code;
  const char* message;
  size_t size;
  judge_answer(event_vtable->get_error_if_present(NEED(new_device_event()), MAYBE(&code),
                                                  MAYBE(&message), MAYBE(&size)));
}
// It lies among the functions, but is a link to another vtable.
RECIPE(event_vtable, parent) { CHECK(!event_vtable->parent && judge_silence()); }
RECIPE(event_vtable, get_state) {
  judge_answer(event_vtable->get_state(NEED(new_device_event())) != PJRT_DeviceEvent_State_Ready);
}
RECIPE(event_vtable, get_definition_stream) {
  judge_answer(event_vtable->get_definition_stream(MAYBE(new_device_event()), MAYBE(output(NULL))));
}

// ---- Errors and memories ----

ACTION_IN(error_vtable, destroy, MAYBE(CONSUMED(new_pjrt_error())))
ACTION_IN(error_vtable, message, MAYBE(new_pjrt_error()), NEED(output(NULL)), NEED(output(NULL)))
GETTER_IN(error_vtable, get_code, new_pjrt_error())
ACTION_IN(error_vtable, for_each_payload, MAYBE(new_pjrt_error()), MAYBE(on_payload), USER_DATA)

RECIPE(memory_vtable, get_user_data) {
  memory_vtable->set_user_data(the_pjrt_memory(), untouchable(), untouchable(), NULL);
  judge_answer(memory_vtable->get_user_data(HANDLE(the_pjrt_memory()), MAYBE(untouchable())));
}
ACTION_IN(memory_vtable, set_user_data, HANDLE(the_pjrt_memory()), MAYBE(untouchable()), USER_DATA,
          NULL)
