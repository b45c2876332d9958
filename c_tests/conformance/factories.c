// Raw aliases and the registry of factories.

#include "sources.h"

// A factory's behaviour, and a count of its calls.
typedef struct {
  rawbuf_raw* answer;
  const char* failure;
  rawbuf_event* wait_for;
  bool removes_itself;
  uint64_t id;
  atomic_int calls, returns;
  rawbuf_source seen;
} Mock;

static rawbuf_error* mock_factory(const rawbuf_source* source, void* user_data, rawbuf_raw** raw) {
  Mock* mock = user_data;
  mock->seen = *source;
  mock->calls++;
  if (mock->wait_for) SUCCEEDS(mock->wait_for);
  if (mock->removes_itself) OK(rb->factory_unregister(mock->id));
  if (mock->answer) OK(rb->raw_slice(mock->answer, 0, rb->raw_size(mock->answer), raw));
  mock->returns++;
  return mock->failure ? rb->error_create(RAWBUF_INVALID_ARGUMENT, mock->failure) : NULL;
}

static void add(Mock* mock) { OK(rb->factory_register(mock_factory, mock, &mock->id)); }

static int object, context;
#define FOREIGN STRUCT(source, .kind = RAWBUF_SOURCE_USER, .object = &object, .context = &context)
#define NULL_BUFFER STRUCT(source, .kind = RAWBUF_SOURCE_BUFFER, .object = NULL)

TEST(alias_of_our_own_buffer_shares_its_bytes_and_asks_no_factory) {
  Mock mock = {.failure = "asked"};
  add(&mock);
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of("s32[256]"));
  rawbuf_raw* raw = NEW(raw, raw_alias, STRUCT(source, RAWBUF_SOURCE_BUFFER, .object = buffer));
  CHECK(rb->raw_memory_space(raw) == rb->buffer_memory_space(buffer));
  CHECK_EQ(rb->raw_size(raw), 1024);

  int32_t values[256];
  for (int i = 0; i < 256; i++) values[i] = 47 + i;
  RUN(raw_write, raw, 0, values, 1024);
  CHECK_READS(buffer, values);
  CHECK_EQ(mock.calls, 0);
}

TEST(alias_that_no_factory_answers_is_refused) {
  Mock declining = {0};
  add(&declining);
  REFUSED(INVALID_ARGUMENT, "null buffer.", raw_alias, NULL_BUFFER);
  REFUSED(UNIMPLEMENTED, rb->library_version, raw_alias, FOREIGN);
  CHECK_EQ(declining.calls, 2);
}

TEST(factories_are_asked_in_order_until_one_answers) {
  Mock declining = {0}, first = {.answer = RAW_OF("first")}, second = {.answer = RAW_OF("second")};
  add(&declining);
  add(&first);
  add(&second);
  CHECK_HOLDS(NEW(raw, raw_alias, FOREIGN), "first");
  CHECK_EQ(declining.calls, 1);
  CHECK_EQ(second.calls, 0);
  CHECK_EQ(first.seen.struct_size, sizeof(rawbuf_source));
  CHECK_EQ(first.seen.kind, RAWBUF_SOURCE_USER);
  CHECK(first.seen.object == &object && first.seen.context == &context);

  OK(rb->factory_unregister(first.id));
  CHECK_HOLDS(NEW(raw, raw_alias, FOREIGN), "second");
  FAILS(NOT_FOUND, "factory", rb->factory_unregister(first.id));
}

TEST(factory_error_is_final_and_unchanged) {
  Mock failing = {.failure = "MockFactory"}, later = {.answer = RAW_OF("later")};
  add(&failing);
  add(&later);
  REFUSED(INVALID_ARGUMENT, "MockFactory", raw_alias, NULL_BUFFER);
  CHECK_EQ(later.calls, 0);
}

TEST(factory_that_gives_both_a_handle_and_an_error_leaks_neither) {
  Mock both = {.answer = RAW_OF("both"), .failure = "both"};
  add(&both);
  REFUSED(INVALID_ARGUMENT, "both", raw_alias, FOREIGN);
  drop(both.answer);
  EVENTUALLY(bytes_in_use() == 0);
}

TEST(release_and_read_only_hold_for_a_registered_factory) {
  Delayed late = new_delayed(device_memory(), 4);
  Mock mock = {0};
  add(&mock);
  rawbuf_raw* answers[] = {RAW_OF("abc"), late.raw};
  for (int i = 0; i < 4; i++) {
    releases = 0;
    rawbuf_source* source = SOURCE(USER, &object, .flags = i < 2 ? RAWBUF_READ_ONLY : 0);
    mock.answer = answers[i % 2];
    mock.failure = "not yet";
    REFUSED(INVALID_ARGUMENT, "not yet", raw_alias, source);
    mock.failure = NULL;
    rawbuf_raw* alias = NEW(raw, raw_alias, source);
    CHECK(!mock.seen.release);
    CHECK_EQ(rb->raw_is_mutable(alias), i >= 2);
    if (i == 1) OK(rb->delayed_allocate(late.delayed, NULL));
    RUN(raw_write, mock.answer, 0, "xyz", 4);
    rawbuf_raw* slice = NEW(raw, raw_slice, alias, 1, 3);
    drop(alias);
    CHECK_HOLDS(slice, "yz");
    CHECK_EQ((int)releases, 0);
    drop(slice);
    EVENTUALLY(releases == 1);
  }
}

TEST(factory_may_remove_itself) {
  Mock once = {.answer = RAW_OF("once"), .removes_itself = true};
  add(&once);
  CHECK_HOLDS(NEW(raw, raw_alias, FOREIGN), "once");
  REFUSED(UNIMPLEMENTED, "no factory", raw_alias, FOREIGN);
}

static void ask_in_vain(void* source) { REFUSED(UNIMPLEMENTED, "no factory", raw_alias, source); }

static void remove_and_see_no_call_open(void* user_data) {
  Mock* mock = user_data;
  OK(rb->factory_unregister(mock->id));
  CHECK_EQ(mock->returns, mock->calls);
}

TEST(factory_removal_waits_for_a_call_under_way) {
  Gate gate = new_gate();
  Mock slow = {.wait_for = gate.event}, other = {0};
  add(&slow);
  Thread* asker = start_thread(ask_in_vain, FOREIGN);
  EVENTUALLY(slow.calls == 1);
  Thread* remover = start_thread(remove_and_see_no_call_open, &slow);
  sleep_ms(5 * MOMENT_MS);
  // Neither the call nor the removal holds the registry's lock.
  add(&other);
  open_gate(gate);
  join_thread(remover);
  join_thread(asker);
}

// A factory for one kind, which removes the next of its ring once all of them are being called.
typedef struct RingMember {
  rawbuf_source source;
  uint64_t id;
  struct RingMember* next;
  atomic_bool has_returned;
} RingMember;

static atomic_int ring_absentees, ring_aborts;

static rawbuf_error* remove_next(const rawbuf_source* source, void* data, rawbuf_raw** raw UNUSED) {
  RingMember* member = data;
  if (source->kind != member->source.kind) return NULL;
  ring_absentees--;
  EVENTUALLY(ring_absentees == 0);
  rawbuf_error* error = rb->factory_unregister(member->next->id);
  CHECK_EQ((bool)member->next->has_returned, error == NULL);
  if (error) {
    FAILS(ABORTED, "waits for this thread", error);
    ring_aborts++;
  }
  member->has_returned = true;
  return NULL;
}

TEST(factories_that_remove_each_other_do_not_deadlock) {
  for (int size = 2; size <= 3; size++) {
    RingMember ring[3] = {0};
    Thread* askers[3];
    ring_absentees = size;
    ring_aborts = 0;
    for (int i = 0; i < size; i++) {
      ring[i].source = *STRUCT(source, .kind = RAWBUF_SOURCE_USER + i, .object = &object);
      ring[i].next = &ring[(i + 1) % size];
      OK(rb->factory_register(remove_next, &ring[i], &ring[i].id));
    }
    for (int i = 0; i < size; i++) askers[i] = start_thread(ask_in_vain, &ring[i].source);
    for (int i = 0; i < size; i++) join_thread(askers[i]);
    CHECK_EQ((int)ring_aborts, 1);
    for (int i = 0; i < size; i++) FAILS(NOT_FOUND, "factory", rb->factory_unregister(ring[i].id));
  }
}
