// Bad ranges, null pointers, unknown types, impossible sizes and the limits. Each is refused at
// once with a message that names the cause, and nothing is written.

#include <stdio.h>

#include "fixture.h"

TEST(bad_range_is_refused_by_every_call_and_never_clamped) {
  const int64_t ranges[][2] = {{1, 8},  {0, 9},         {9, 0},         {-1, 1},
                               {0, -1}, {INT64_MAX, 1}, {1, INT64_MAX}, {INT64_MIN, INT64_MIN}};
  rawbuf_buffer* buffer = buffer_with("u8[8]", host_filled(8, UNTOUCHED), 8);
  rawbuf_raw *raw = bytes_of(buffer), *other = raw_filled(16, 1);
  uint8_t* host = host_filled(16, 1);
  for (size_t i = 0; i < COUNT(ranges); i++) {
    int64_t offset = ranges[i][0], size = ranges[i][1];
    char cause[64];
    snprintf(cause, sizeof cause, "invalid offset %jd or size %jd", (intmax_t)offset,
             (intmax_t)size);
    REFUSED(INVALID_ARGUMENT, cause, raw_read, raw, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, cause, buffer_read_raw, buffer, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, cause, raw_slice, raw, offset, size);
    REFUSED(INVALID_ARGUMENT, cause, raw_fill, raw, offset, size, "x", 1, NOW);
    REFUSED(INVALID_ARGUMENT, cause, raw_copy, raw, offset, other, 0, size, NOW);
    REFUSED(INVALID_ARGUMENT, "invalid", raw_write, raw, offset, host, size, NOW);
    REFUSED(INVALID_ARGUMENT, "invalid", raw_copy, other, 0, raw, offset, size, NOW);
  }
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
  CHECK_HOLDS_ONLY(other, 1);
  CHECK_FILLED(host, 1, 16);
}

TEST(null_data_lists_and_results_are_refused) {
  rawbuf_raw* raw = raw_filled(4, UNTOUCHED);
  REFUSED(INVALID_ARGUMENT, "null", raw_write, raw, 0, NULL, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "null", raw_read, raw, 0, NULL, 4, NOW);
  REFUSED(INVALID_ARGUMENT, "after", raw_write, raw, 0, "abc", 4, NULL, 1);
  REFUSED(INVALID_ARGUMENT, "after", raw_write, raw, 0, "abc", 4, AFTER(NULL));
  REFUSED(INVALID_ARGUMENT, "copies", copy_batch, NULL, 1, NOW);
  REFUSED(INVALID_ARGUMENT, "dst_offsets", copy_ranges, raw, DIMS(0), raw, NULL, NULL, 1, 1, NOW);
  REFUSED(INVALID_ARGUMENT, "dims", shape_array, RAWBUF_F32, NULL, NULL, 1);
  FAILS(INVALID_ARGUMENT, "event", rb->raw_write(raw, 0, "abc", 4, NOW, NULL));
  FAILS(INVALID_ARGUMENT, "event", rb->raw_fill(raw, 0, 4, "a", 1, NOW, NULL));
  FAILS(INVALID_ARGUMENT, "raw", rb->raw_allocate(device_memory(), 4, NULL));
  FAILS(INVALID_ARGUMENT, "callback", rb->event_on_done(new_gate().event, NULL, NULL));
  CHECK_HOLDS_ONLY(raw, UNTOUCHED);
  CHECK_EQ(bytes_in_use(), 4);
}

#define NULL_REFUSED(...) REFUSED(INVALID_ARGUMENT, "null", __VA_ARGS__)
#define NULL_FAILS(call) FAILS(INVALID_ARGUMENT, "null", rb->call)

static rawbuf_error* some_error(void) { return rb->error_create(RAWBUF_INTERNAL, "consumed"); }

TEST(null_handles_of_raw_calls_are_refused) {
  NULL_FAILS(event_wait(NULL, 0));
  NULL_FAILS(promise_set(NULL, some_error()));
  NULL_FAILS(promise_create(NULL, NULL));
  NULL_FAILS(client_create(NULL, NULL));
  NULL_FAILS(device_reset(NULL));
  NULL_FAILS(memory_space_stats(device_memory(), NULL));
  NULL_FAILS(memory_space_trim(NULL, NULL));
  NULL_FAILS(memory_space_set_allocator(device_memory(), NULL));
  NULL_FAILS(delayed_allocate(NULL, NULL));
  NULL_FAILS(raw_copy_to(NULL, NULL, NOW, NULL, NULL, NULL));
  NULL_REFUSED(client_device, NULL, 0);
  NULL_REFUSED(device_memory_space, NULL, NULL);
  NULL_REFUSED(raw_allocate, NULL, 1);
  NULL_REFUSED(raw_allocate_with, device_memory(), 1, NULL);
  NULL_REFUSED(raw_wrap, device_memory(), NULL, 1, 0, NULL, NULL);
  NULL_REFUSED(raw_slice, NULL, 0, 0);
  NULL_REFUSED(raw_allocation_event, NULL);
  NULL_REFUSED(raw_alias, NULL);
  NULL_REFUSED(factory_register, NULL, NULL);
  NULL_REFUSED(raw_write, NULL, 0, NULL, 0, NOW);
  NULL_REFUSED(raw_read, NULL, 0, NULL, 0, NOW);
  NULL_REFUSED(raw_copy, NULL, 0, NULL, 0, 0, NOW);
  NULL_REFUSED(raw_fill, NULL, 0, 0, "a", 1, NOW);
  NULL_REFUSED(redzones_create, NULL, NULL);
  NULL_REFUSED(redzones_allocate, NULL, "name", 1);
  NULL_REFUSED(redzones_check, NULL, NOW);
}

TEST(null_handles_of_shaped_calls_are_refused) {
  NULL_FAILS(fulfiller_set(NULL, NULL));
  NULL_FAILS(hold_commit(NULL, NULL));
  NULL_FAILS(upload_fail(NULL, some_error()));
  NULL_FAILS(channels_on_send(NULL, 1, NULL, NULL));
  NULL_FAILS(channels_on_receive(NULL, 1, NULL, NULL));
  NULL_REFUSED(shape_parse, NULL);
  NULL_REFUSED(shape_tuple, (const rawbuf_shape*[]){NULL}, 1);
  NULL_REFUSED(shape_member, NULL, 0);
  NULL_REFUSED(shape_device_size, NULL);
  NULL_REFUSED(shape_to_device, NULL);
  NULL_REFUSED(buffer_allocate, device_memory(), NULL);
  NULL_REFUSED(buffer_over_raw, NULL, NULL, NOW);
  NULL_REFUSED(buffer_failed, NULL, NULL, some_error());
  NULL_REFUSED(buffer_failed, device_memory(), shape_of("f32[]"), NULL);
  NULL_REFUSED(buffer_ready_event, NULL);
  NULL_REFUSED(buffer_alias, NULL);
  NULL_REFUSED(buffer_copy_to_space, NULL, NULL);
  NULL_REFUSED(buffer_bitcast, NULL, NULL);
  NULL_REFUSED(buffer_donate_after, NULL, NULL);
  NULL_REFUSED(buffer_hold, NULL, RAWBUF_HOLD_USAGE);
  NULL_REFUSED(hold_raw, NULL);
  NULL_REFUSED(buffer_from_literal, device_memory(), shape_of("f32[]"), NULL, NULL, 1);
  NULL_REFUSED(buffer_read_literal, NULL, NULL, NULL, 0, NOW);
  NULL_REFUSED(buffer_write_region, BUFFER_OF("u8[2]", "a"), NULL, NULL, NULL, NOW);
  NULL_REFUSED(buffer_logical_shape, NULL, 0);
  NULL_REFUSED(upload_write, NULL, 0, NULL, 0, true);
  NULL_REFUSED(infeed_push, the_device(), NULL, NULL, 0, 0);
  NULL_REFUSED(outfeed_push, the_device(), NULL, 0);
  NULL_REFUSED(channels_send, NULL, 1, NULL, NOW);
  NULL_REFUSED(writer_add_chunk, NULL, NULL, 0);
}

TEST(getters_answer_nothing_for_null) {
  CHECK(!rb->event_is_done(NULL) && !rb->event_retain(NULL));
  CHECK(!rb->client_platform_name(NULL) && !rb->client_device_count(NULL));
  CHECK(!rb->device_id(NULL) && !rb->device_kind(NULL));
  CHECK(!rb->memory_space_id(NULL) && !rb->memory_space_kind(NULL));
  CHECK(!rb->memory_space_device_id(NULL) && !rb->memory_space_is_host_visible(NULL));
  CHECK(!rb->shape_text(NULL) && !rb->raw_size(NULL) && !rb->raw_memory_space(NULL));
  CHECK(!rb->raw_host_pointer(NULL) && !rb->raw_device_pointer(NULL) && !rb->raw_is_mutable(NULL));
  CHECK(!rb->buffer_is_deleted(NULL) && !rb->buffer_size(NULL) && !rb->buffer_memory_space(NULL));
  CHECK(!rb->writer_total_bytes(NULL) && !rb->writer_current_bytes(NULL));
  CHECK(!rb->report_count(NULL) && !rb->report_message(NULL));
}

TEST(destroying_null_does_nothing) {
  rawbuf_raw* bystander = RAW_OF("alive");
  rb->event_destroy(NULL);
  rb->promise_destroy(NULL);
  rb->client_destroy(NULL);
  rb->shape_destroy(NULL);
  rb->raw_destroy(NULL);
  rb->delayed_fail(NULL, some_error());
  rb->fulfiller_fail(NULL, some_error());
  rb->buffer_destroy(NULL);
  rb->buffer_delete(NULL);
  rb->hold_destroy(NULL);
  rb->upload_destroy(NULL);
  rb->channels_destroy(NULL);
  rb->writer_destroy(NULL);
  rb->redzones_destroy(NULL);
  rb->report_destroy(NULL);
  CHECK_HOLDS(bystander, "alive");
}

TEST(struct_is_never_used_past_its_size) {
  size_t* tiny = KEEP(malloc(sizeof *tiny));
  *tiny = sizeof *tiny;
  REFUSED(INVALID_ARGUMENT, "struct_size", client_create, (void*)tiny);
  REFUSED(INVALID_ARGUMENT, "struct_size", raw_alias, (void*)tiny);
  REFUSED(INVALID_ARGUMENT, "struct_size", raw_allocate_with, device_memory(), 1, (void*)tiny);
  REFUSED(INVALID_ARGUMENT, "struct_size", redzones_create, device_memory(), (void*)tiny);
  FAILS(INVALID_ARGUMENT, "struct_size", rb->memory_space_stats(device_memory(), (void*)tiny));
  FAILS(INVALID_ARGUMENT, "struct_size", rb->shape_describe(shape_of("f32[]"), (void*)tiny));
}

TEST(struct_from_a_later_header_keeps_its_new_fields) {
  struct {
    rawbuf_memory_stats stats;
    int64_t later;
  } longer = {{.struct_size = sizeof longer, .bytes_in_use = -1}, 42};
  OK(rb->memory_space_stats(device_memory(), &longer.stats));
  CHECK_EQ(longer.stats.struct_size, sizeof longer);
  CHECK_EQ(longer.stats.bytes_in_use, 0);
  CHECK_EQ(longer.later, 42);
}

TEST(unknown_type_kind_or_flag_is_refused) {
  REFUSED(INVALID_ARGUMENT, "type", shape_array, 0, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "999", shape_array, 999, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "-1", shape_array, -1, NULL, NULL, 0);
  REFUSED(INVALID_ARGUMENT, "7", buffer_hold, BUFFER_OF("u8[2]", "a"), 7);
  REFUSED(INVALID_ARGUMENT, "flags", raw_wrap, host_memory(), "a", 1, 2, NULL, NULL);
}

TEST(invalid_shape_is_refused_by_its_first_use) {
  const char* invalid[][2] = {
      {"f32[4294967296,4294967296]", "overflow"},
      {"f32[4611686018427387904]", "overflow"},
      {"u8[9223372036854775807]{0:T(2)}", "overflow"},
      {"f32[2,2]{0,0}", "permutation"},
      {"f32[2]{0:T(0)}", "tile"},
      {"f32[?]", "no bound"},
      {"u8[<=2147483648]", "32-bit"},
      {"(s32[], f32[8]{0:E(4)})", "4 bits"},
  };
  for (size_t i = 0; i < COUNT(invalid); i++) {
    rawbuf_shape* shape = shape_of(invalid[i][0]);
    REFUSED(INVALID_ARGUMENT, invalid[i][1], buffer_allocate, device_memory(), shape);
    REFUSED(INVALID_ARGUMENT, invalid[i][1], shape_device_size, shape);
  }
  REFUSED(INVALID_ARGUMENT, "negative", shape_array, RAWBUF_F32, DIMS(-1), NULL, 1);
  REFUSED(INVALID_ARGUMENT, "permutation", shape_array, RAWBUF_F32, DIMS(1, 1), DIMS(0, 2), 2);
  CHECK_EQ(stats_of(device_memory()).allocation_count, 0);
}

TEST(impossible_allocation_is_an_error_and_harms_nothing) {
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    REFUSED(RESOURCE_EXHAUSTED, "bytes", raw_allocate, some_space(i), (int64_t)1 << 60);
    REFUSED(RESOURCE_EXHAUSTED, "bytes", raw_allocate, some_space(i), INT64_MAX);
    REFUSED(INVALID_ARGUMENT, "-1", raw_allocate, some_space(i), -1);
  }
  REFUSED(RESOURCE_EXHAUSTED, "bytes", buffer_allocate, device_memory(),
          shape_of("(u8[8], u8[1073741824,1073741824])"));
  EVENTUALLY(bytes_in_use() == 0);
  CHECK_HOLDS(RAW_OF("fine"), "fine");
}
