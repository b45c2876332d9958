// The built-in factories for another plugin's buffers and raw buffers.

#include "pjrt_foreign.h"
#include "sources.h"

// Defines two cases: for the other plugin as it is, and with its RawBuffer extension hidden.
#define TEST_BOTH_WAYS(name)                                  \
  static void name(const PJRT_Api* plugin);                   \
  TEST(name##_through_the_extension) { name(counted(true)); } \
  TEST(name##_through_a_reference) { name(counted(false)); }  \
  static void name(const PJRT_Api* plugin)

#define BUFFER_SOURCE(buffer, ...) SOURCE(PJRT_BUFFER, buffer, .context = plugin, __VA_ARGS__)

static atomic_int references;

static PJRT_Error* add_reference(PJRT_Buffer_IncreaseExternalReferenceCount_Args* args) {
  PJRT_Error* error = their_plugin()->PJRT_Buffer_IncreaseExternalReferenceCount(args);
  references += !error;
  return error;
}

static PJRT_Error* drop_reference(PJRT_Buffer_DecreaseExternalReferenceCount_Args* args) {
  CHECK_EQ((int)releases, 0);  // After `release` the handle may be gone.
  CHECK_GE(--references, 0);
  return their_plugin()->PJRT_Buffer_DecreaseExternalReferenceCount(args);
}

// A copy of their table that counts external references.
static PJRT_Api* counted(bool has_extensions) {
  static PJRT_Api table;
  table = *their_plugin();
  if (!has_extensions) table.extension_start = NULL;
  table.PJRT_Buffer_IncreaseExternalReferenceCount = add_reference;
  table.PJRT_Buffer_DecreaseExternalReferenceCount = drop_reference;
  return &table;
}

// One of their buffers that holds "abc", and is defined by their `definition` unless that is null.
static rawbuf_buffer* their_buffer(const char* kind, rawbuf_event* definition) {
  rawbuf_raw* raw = THEIRS(raw_in(their_space(kind), "abc", 4));
  rawbuf_buffer* buffer =
      THEIRS(NEW(buffer, buffer_over_raw, raw, shape_of("u8[4]"), &definition, definition != NULL));
  drop(raw);
  return buffer;
}

static int64_t their_bytes_in_use(void) {
  return THEIRS(stats_of(their_space("device"))).bytes_in_use;
}

static void drop_and_see_it_let_go(rawbuf_raw* alias) {
  drop(alias);
  SETTLES_AT(releases, 1);
  CHECK_EQ((int)references, 0);
  releases = 0;
}

TEST_BOTH_WAYS(other_plugins_buffer_is_aliased_in_any_memory) {
  FOR_EACH_KIND(kind) {
    rawbuf_buffer* buffer = their_buffer(kind, NULL);
    PJRT_Buffer* handle = their_pjrt(buffer);
    rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(handle));
    CHECK_EQ((int)references, plugin->extension_start ? 0 : 1);
    CHECK_EQ(rb->raw_host_pointer(alias) != NULL,
             THEIRS(rb->memory_space_is_host_visible(their_space(kind))));
    CHECK_HOLDS(alias, "abc");
    RUN(raw_write, alias, 1, "x", 1);
    THEIRS(CHECK_READS(buffer, "axc"));
    drop_and_see_it_let_go(alias);
  }
}

TEST_BOTH_WAYS(other_plugins_buffer_is_aliased_in_guard_mode) {
  CHECK_EQ(setenv("RAWBUF_REDZONE_BYTES", "256", true), 0);
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(their_pjrt(their_buffer("device", NULL))));
  CHECK_GT(their_bytes_in_use(), 2 * 256);
  CHECK_HOLDS(alias, "abc");
  drop_and_see_it_let_go(alias);
}

TEST_BOTH_WAYS(other_plugins_buffer_takes_a_space_and_flags) {
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", NULL));
  rawbuf_raw* alias = NEW(
      raw, raw_alias, BUFFER_SOURCE(handle, .space = device_memory(), .flags = RAWBUF_READ_ONLY));
  CHECK_EQ(rb->raw_memory_space(alias), device_memory());
  REFUSED(INVALID_ARGUMENT, "read-only", raw_write, alias, 0, "x", 1, NOW);
  drop_and_see_it_let_go(alias);
}

TEST_BOTH_WAYS(other_plugins_buffer_is_kept_past_delete) {
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", NULL));
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(handle));
  CALL_IN(plugin, Buffer_Delete, .buffer = handle);
  REFUSED(INVALID_ARGUMENT, "deleted", raw_alias, BUFFER_SOURCE(handle));
  CHECK_EQ(their_bytes_in_use(), 4);
  CHECK_HOLDS(alias, "abc");
  drop_and_see_it_let_go(alias);
  EVENTUALLY(their_bytes_in_use() == 0);
}

TEST_BOTH_WAYS(other_plugins_pending_buffer_queues_copies) {
  Gate gate = THEIRS(new_gate());
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", gate.event));
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(handle));
  char found[4];
  rawbuf_event* read = START(raw_read, alias, 0, found, 4, NOW);
  CHECK_EQ(rb->raw_size(alias), 4);
  CALL_IN(plugin, Buffer_Delete, .buffer = handle);
  STAYS_PENDING(read);
  THEIRS(open_gate(gate));
  SUCCEEDS(read);
  CHECK_STR_EQ(found, "abc");
  drop_and_see_it_let_go(alias);
  EVENTUALLY(their_bytes_in_use() == 0);
}

TEST_BOTH_WAYS(other_plugins_buffer_may_get_its_memory_later) {
  rawbuf_buffer* placeholder;
  rawbuf_fulfiller* fulfiller;
  THEIRS(OK(
      rb->buffer_placeholder(their_space("device"), shape_of("u8[4]"), &placeholder, &fulfiller)));
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(their_pjrt(THEIRS(KEEP(placeholder)))));
  CHECK(!rb->raw_device_pointer(alias));
  THEIRS(OK(rb->fulfiller_set(fulfiller, their_buffer("device", NULL))));
  CHECK_HOLDS(alias, "abc");
  drop_and_see_it_let_go(alias);
}

TEST_BOTH_WAYS(other_plugins_pending_buffer_may_lose_its_alias_first) {
  Gate gate = THEIRS(new_gate());
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", gate.event));
  drop(NEW(raw, raw_alias, BUFFER_SOURCE(handle)));
  THEIRS(open_gate(gate));
  SETTLES_AT(releases, 1);
  CHECK_EQ((int)references, 0);
}

TEST_BOTH_WAYS(other_plugins_failure_reaches_the_alias) {
  Gate gate = THEIRS(new_gate());
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", gate.event));
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(handle));
  rawbuf_event* written = START(raw_write, alias, 0, "x", 1, NOW);
  THEIRS(fail_gate(gate));
  ENDS_AS_GATE_DID(written);
  drop_and_see_it_let_go(alias);

  REFUSED(DATA_LOSS, "the gate failed", raw_alias, BUFFER_SOURCE(handle));
  handle = their_pjrt(THEIRS(NEW(buffer, buffer_failed, their_space("device"), shape_of("u8[4]"),
                                 rb->error_create(RAWBUF_ABORTED, "never computed"))));
  REFUSED(ABORTED, "never computed", raw_alias, BUFFER_SOURCE(handle));
  SETTLES_AT(releases + references, 0);
}

TEST(other_plugin_that_is_older_is_never_asked_for_a_vtable) {
  PJRT_Api* plugin = counted(true);
  plugin->pjrt_api_version.minor_version = 81;
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", NULL));
  rawbuf_raw* alias = NEW(raw, raw_alias, BUFFER_SOURCE(handle));
  CHECK_EQ((int)references, 1);
  CHECK_HOLDS(alias, "abc");
  drop_and_see_it_let_go(alias);
}

TEST(other_plugin_that_cannot_be_used_is_refused) {
  PJRT_Api* plugin = counted(false);
  PJRT_Buffer* handle = their_pjrt(their_buffer("device", NULL));
  REFUSED(UNIMPLEMENTED, "no factory", raw_alias, SOURCE(PJRT_BUFFER, handle));
  plugin->struct_size = offsetof(PJRT_Api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer);
  REFUSED(UNIMPLEMENTED, "OpaqueDeviceMemoryDataPointer", raw_alias, BUFFER_SOURCE(handle));
  plugin->pjrt_api_version.major_version = 1;
  REFUSED(UNIMPLEMENTED, "major version 1", raw_alias, BUFFER_SOURCE(handle));
  plugin->struct_size = sizeof(size_t);
  REFUSED(INVALID_ARGUMENT, "too short", raw_alias, BUFFER_SOURCE(handle));
  SETTLES_AT(releases + references, 0);
}

// ---- Threads ----

// XLA keeps a buffer's external references in a list with no lock. These stand-ins hold the first
// change to `contested` open for as long as `lingers`, and count the changes that have begun.
static PJRT_Buffer* contested;
static atomic_int changes_begun;
static atomic_bool lingers;

static void begin_change(const PJRT_Buffer* buffer) {
  if (buffer == contested && changes_begun++ == 0) EVENTUALLY(!lingers);
}

static PJRT_Error* add_slowly(PJRT_Buffer_IncreaseExternalReferenceCount_Args* args) {
  begin_change(args->buffer);
  return their_plugin()->PJRT_Buffer_IncreaseExternalReferenceCount(args);
}

static PJRT_Error* drop_slowly(PJRT_Buffer_DecreaseExternalReferenceCount_Args* args) {
  begin_change(args->buffer);
  return their_plugin()->PJRT_Buffer_DecreaseExternalReferenceCount(args);
}

typedef struct {
  const PJRT_Api* plugin;
  PJRT_Buffer* buffer;
  rawbuf_raw* alias;
} Aliaser;

// Makes the alias if there is none, and otherwise releases it.
static void toggle_alias(void* user_data) {
  Aliaser* aliaser = user_data;
  const PJRT_Api* plugin = aliaser->plugin;
  if (aliaser->alias) {
    rb->raw_destroy(aliaser->alias);
    aliaser->alias = NULL;
  } else {
    OK(rb->raw_alias(BUFFER_SOURCE(aliaser->buffer), &aliaser->alias));
  }
}

static void see_second_wait_for_first(Aliaser* first, Aliaser* second, Aliaser* bystander) {
  changes_begun = 0;
  lingers = true;
  Thread* holder = start_thread(toggle_alias, first);
  EVENTUALLY(changes_begun == 1);
  Thread* rival = start_thread(toggle_alias, second);
  toggle_alias(bystander);
  sleep_ms(5 * MOMENT_MS);
  CHECK_EQ((int)changes_begun, 1);
  lingers = false;
  join_thread(holder);
  join_thread(rival);
  CHECK_EQ((int)changes_begun, 2);
}

TEST(other_plugins_references_to_one_buffer_change_one_at_a_time) {
  PJRT_Api* plugin = counted(false);
  plugin->PJRT_Buffer_IncreaseExternalReferenceCount = add_slowly;
  plugin->PJRT_Buffer_DecreaseExternalReferenceCount = drop_slowly;
  contested = their_pjrt(their_buffer("device", NULL));
  Aliaser a = {plugin, contested, NULL}, b = a, c = a;
  Aliaser bystander = {plugin, their_pjrt(their_buffer("device", NULL)), NULL};
  see_second_wait_for_first(&a, &b, &bystander);  // add, add
  see_second_wait_for_first(&a, &c, &bystander);  // drop, add
  see_second_wait_for_first(&a, &b, &bystander);  // add, drop
  see_second_wait_for_first(&a, &c, &bystander);  // drop, drop
  SETTLES_AT(releases, 6);
}

// ---- Raw buffers ----

// Aliases one of their raw buffers, and gives up every other reference to it.
static rawbuf_raw* take_over(rawbuf_raw* theirs, const rawbuf_memory_space* space) {
  PJRT_RawBuffer* handle = THEIRS(GET(PJRT_RawBuffer*, raw_to_pjrt, theirs));
  drop(theirs);
  rawbuf_raw* alias = NEW(raw, raw_alias, SOURCE(PJRT_RAW_BUFFER, handle, .space = space));
  handle->vtable->dec_ref(handle);
  return alias;
}

TEST(other_raw_buffer_is_kept_by_its_alias) {
  rawbuf_raw* alias = take_over(THEIRS(raw_in(their_space("device"), "abc", 4)), NULL);
  CHECK_EQ(rb->raw_memory_space(alias), default_space(test_backend(), "device"));
  CHECK_EQ(their_bytes_in_use(), 4);
  RUN(raw_write, alias, 1, "x", 1);
  CHECK_HOLDS(alias, "axc");
  drop_and_see_it_let_go(alias);
  EVENTUALLY(their_bytes_in_use() == 0);
}

TEST(other_raw_buffer_may_be_empty_or_read_only) {
  FOR_EACH(const rawbuf_memory_space*, space, NULL, device_memory()) {
    rawbuf_raw* empty = THEIRS(NEW(raw, raw_allocate, their_space("device"), 0));
    CHECK_EQ(rb->raw_size(take_over(empty, space)), 0);
  }
  rawbuf_raw* constant = THEIRS(
      NEW(raw, raw_wrap, their_space("unpinned_host"), "abc", 4, RAWBUF_READ_ONLY, NULL, NULL));
  rawbuf_raw* alias = take_over(constant, NULL);
  CHECK(!rb->raw_is_mutable(alias));
  CHECK_HOLDS(alias, "abc");
}

TEST(other_raw_buffer_without_memory_needs_a_space_and_queues_copies) {
  Delayed late = THEIRS(new_delayed(their_space("device"), 4));
  PJRT_RawBuffer* handle = THEIRS(GET(PJRT_RawBuffer*, raw_to_pjrt, late.raw));
  REFUSED(FAILED_PRECONDITION, "name its space", raw_alias, SOURCE(PJRT_RAW_BUFFER, handle));
  handle->vtable->dec_ref(handle);

  rawbuf_raw* alias = take_over(late.raw, device_memory());
  rawbuf_event* written = START(raw_write, alias, 0, "abc", 4, NOW);
  STAYS_PENDING(written);
  THEIRS(OK(rb->delayed_allocate(late.delayed, NULL)));
  SUCCEEDS(written);
  CHECK_HOLDS(alias, "abc");
  drop_and_see_it_let_go(alias);
  EVENTUALLY(their_bytes_in_use() == 0);
}

TEST(other_raw_buffer_that_arrives_in_another_place_fails_its_copies) {
  if (!on_cuda()) SKIP("all memory of the CPU is in one place");
  const char* kinds[] = {"device", "pinned_host"};
  for (size_t i = 0; i < COUNT(kinds); i++) {
    Delayed late = THEIRS(new_delayed(their_space(kinds[i]), 4));
    rawbuf_raw* alias = take_over(late.raw, space_of(the_client(), 0, kinds[1 - i]));
    rawbuf_event* written = START(raw_write, alias, 0, "abc", 4, NOW);
    THEIRS(OK(rb->delayed_allocate(late.delayed, NULL)));
    ENDS_WITH(INVALID_ARGUMENT, "is in", written);
    drop_and_see_it_let_go(alias);
  }
}

TEST(other_raw_buffer_with_a_short_or_partial_vtable_is_refused) {
  ForeignRaw raw;
  rawbuf_source* source = SOURCE(PJRT_RAW_BUFFER, &raw.base);
  start_raw(&raw);
  REFUSED(INVALID_ARGUMENT, "get_raw_buffer_async_value", raw_alias, source);
  CHECK_EQ((int)raw.references, 1);

  // JAX 0.10 has a table of this size, with its functions in another order.
  size_t* older = (size_t*)host_filled(88, UNTOUCHED);
  older[0] = 88;
  raw.base.vtable = (void*)older;
  REFUSED(INVALID_ARGUMENT, "is 88", raw_alias, source);
  raw.base.vtable = NULL;
  REFUSED(INVALID_ARGUMENT, "null", raw_alias, source);
  SETTLES_AT(releases, 0);
}
