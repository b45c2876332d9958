// Aliases of bare pointers, the default clients that hold them, and release events.

#include "sources.h"

TEST(pointer_is_aliased_on_the_host_or_in_the_named_space) {
  char text[] = "old";
  rawbuf_raw* memory = RAW_OF("new");
  rawbuf_raw* on_host = NEW(raw, raw_alias, SOURCE(POINTER, text, .size = 4));
  void* address = rb->raw_device_pointer(memory);
  rawbuf_raw* on_device =
      NEW(raw, raw_alias, SOURCE(POINTER, address, .size = 4, .space = device_memory()));
  CHECK_EQ(rb->raw_memory_space(on_host), default_space("cpu", "device"));
  CHECK_EQ(rb->raw_memory_space(on_device), device_memory());
  RUN(raw_copy, on_device, 0, on_host, 0, 4);
  CHECK_STR_EQ(text, "new");
  SETTLES_AT(releases, 0);
  drop(on_host);
  SETTLES_AT(releases, 1);
  drop(on_device);
  SETTLES_AT(releases, 2);
}

TEST(pointer_may_be_read_only_or_empty) {
  rawbuf_raw* raw = NEW(raw, raw_alias, SOURCE(POINTER, NULL, .flags = RAWBUF_READ_ONLY));
  CHECK_EQ(rb->raw_size(raw), 0);
  CHECK(!rb->raw_is_mutable(raw));
}

TEST(pointer_that_is_refused_is_not_released) {
  char text[] = "abc";
  const uint32_t at_odds = RAWBUF_READ_ONLY | RAWBUF_WRITABLE;
  REFUSED(INVALID_ARGUMENT, "null", raw_alias, SOURCE(POINTER, NULL, .size = 4));
  REFUSED(INVALID_ARGUMENT, "-4", raw_alias, SOURCE(POINTER, text, .size = -4));
  REFUSED(INVALID_ARGUMENT, "address space", raw_alias, SOURCE(POINTER, (void*)-2, .size = 4));
  REFUSED(INVALID_ARGUMENT, "0x3", raw_alias, SOURCE(POINTER, text, .size = 4, .flags = at_odds));
  REFUSED(INVALID_ARGUMENT, "0x8", raw_alias, SOURCE(POINTER, text, .size = 4, .flags = 8));
  SETTLES_AT(releases, 0);
}

TEST(pointer_into_host_memory_ignores_a_stream) {
  char text[] = "abc";
  void* legacy_stream = (void*)1;
  FOR_EACH(const rawbuf_memory_space*, space, NULL, space_of(the_client(), 0, "unpinned_host")) {
    rawbuf_source* source =
        SOURCE(POINTER, text, .size = 4, .space = space, .stream = legacy_stream);
    rawbuf_raw* raw = NEW(raw, raw_alias, source);
    CHECK(rb->event_is_done(START(raw_allocation_event, raw)));
    CHECK_HOLDS(raw, "abc");
  }
}

TEST(alias_of_our_own_buffer_needs_its_handle_no_longer) {
  rawbuf_buffer* buffer = BUFFER_OF("u8[4]", "abc");
  rawbuf_raw* raw = NEW(raw, raw_alias, SOURCE(BUFFER, buffer, .flags = RAWBUF_READ_ONLY));
  SETTLES_AT(releases, 1);
  CHECK(!rb->raw_is_mutable(raw));
  rb->buffer_delete(buffer);
  REFUSED(INVALID_ARGUMENT, "deleted", raw_alias, SOURCE(BUFFER, buffer));
  CHECK_HOLDS(raw, "abc");
  drop(raw);
  SETTLES_AT(releases, 1);
}

static rawbuf_error* refuse_all(const rawbuf_source* source, void* seen, rawbuf_raw** raw UNUSED) {
  *(rawbuf_source*)seen = *source;
  return rb->error_create(RAWBUF_PERMISSION_DENIED, "the user's factory");
}

TEST(registered_factory_is_asked_before_the_built_in_ones) {
  uint64_t id;
  rawbuf_source seen,
      *source = SOURCE(POINTER, &id, .size = 4, .space = host_memory(), .stream = (void*)1,
                       .flags = RAWBUF_WRITABLE | RAWBUF_BORROW);
  OK(rb->factory_register(refuse_all, &seen, &id));
  REFUSED(PERMISSION_DENIED, "the user's factory", raw_alias, source);
  CHECK(seen.size == 4 && seen.space == source->space && seen.stream == source->stream);
  CHECK(seen.flags == source->flags && !seen.release && !seen.user_data);
  SETTLES_AT(releases, 0);
}

static void find_default_space(void* found) {
  *(const rawbuf_memory_space**)found = default_space(test_backend(), "device");
}

TEST(default_client_is_one_for_all_threads) {
  const rawbuf_memory_space* found[4];
  Thread* threads[COUNT(found)];
  for (size_t i = 0; i < COUNT(found); i++)
    threads[i] = start_thread(find_default_space, &found[i]);
  for (size_t i = 0; i < COUNT(found); i++) join_thread(threads[i]);
  for (size_t i = 1; i < COUNT(found); i++) CHECK_EQ(found[i], found[0]);
  CHECK_NE(found[0], device_memory());
  REFUSED(INVALID_ARGUMENT, "tpu", client_default, "tpu");
}

TEST(default_client_reads_a_pasted_name_like_a_clean_one) {
  rawbuf_client* client = NEW(client, client_default, "\xEF\xBB\xBF cpu\r\n");
  CHECK_STR_EQ(rb->client_platform_name(client), "rawbuf");
}

TEST(default_client_outlives_its_handles) {
  rawbuf_client* client = NEW(client, client_default, test_backend());
  CHECK_STR_EQ(rb->client_platform_name(client), rb->client_platform_name(the_client()));
  rawbuf_raw* raw = raw_in(space_of(client, 0, NULL), "old", 4);
  Gate gate = new_gate();
  rawbuf_event* written = START(raw_write, raw, 0, "new", 4, AFTER(gate.event));
  drop(client);
  open_gate(gate);
  SUCCEEDS(written);
  CHECK_HOLDS(raw, "new");
}

TEST(release_event_waits_for_every_user_of_the_memory) {
  rawbuf_raw* raw = RAW_OF("abc");
  rawbuf_raw* slice = NEW(raw, raw_slice, raw, 0, 1);
  rawbuf_event* released = START(raw_release_event, slice);
  rawbuf_buffer* buffer = NEW(buffer, buffer_over_raw, raw, shape_of("u8[4]"), NOW);
  Gate gate = new_gate();
  START(raw_fill, raw, 0, 4, "x", 1, AFTER(gate.event));
  FOR_EACH(const void*, user, slice, raw, buffer) {
    drop(user);
    STAYS_PENDING(released);
  }
  open_gate(gate);
  SUCCEEDS(released);
  CHECK_EQ(bytes_in_use(), 0);
}

TEST(release_event_succeeds_for_memory_that_never_came) {
  Delayed late = new_delayed(device_memory(), 4);
  rawbuf_event* released = START(raw_release_event, late.raw);
  rb->delayed_fail(late.delayed, NULL);
  STAYS_PENDING(released);
  drop(late.raw);
  SUCCEEDS(released);
}
