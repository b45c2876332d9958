// What a runtime needs round its programs: destinations, size checks, work, and memory control.

#include <stdio.h>
#include <unistd.h>

#include "pjrt_fixture.h"

static const char* destination(const char* shape, const char* kind) {
  return rb->shape_text(
      NEW(shape, shape_to_destination, shape_of(shape), space_of(the_client(), 0, kind)));
}

TEST(destination_shape_is_packed_and_names_pinned_memory) {
  CHECK_STR_EQ(destination("s4[2,3]{0,1:T(2,2)}", "device"), "s4[2,3]{0,1:E(4)}");
  CHECK_STR_EQ(destination("f32[2]", "pinned_host"), "f32[2]{0:S(5)}");
  REFUSED(INVALID_ARGUMENT, "tuple", shape_to_destination, shape_of("(f32[])"), device_memory());
}

TEST(destination_buffer_has_its_pack_size_and_follows_its_definition) {
  Gate gate = new_gate();
  rawbuf_buffer* packed = NEW(buffer, buffer_allocate_destination, device_memory(),
                              shape_of("u8[4]"), 64, AFTER(gate.event));
  CHECK_EQ(rb->buffer_size(packed), 64);
  STAYS_PENDING(ready_event(packed));
  open_gate(gate);
  RUN(raw_write, bytes_of(packed), 0, "abc", 4);
  CHECK_READS(NEW(buffer, buffer_copy_to_space, packed, host_memory()), "abc");

  CHECK_EQ(rb->buffer_size(NEW(buffer, buffer_allocate_destination, device_memory(),
                               shape_of("u8[<=5]"), 0, NOW)),
           9);
  REFUSED(INVALID_ARGUMENT, "pack_size is 3", buffer_allocate_destination, device_memory(),
          shape_of("u8[4]"), 3, NOW);
}

TEST(memory_kinds_come_from_the_layouts_of_direct_members) {
  const char* kinds[4];
  OK(rb->shape_memory_kinds(shape_of("(f32[], f32[]{:S(5)}, f32[]{:S(1)}, (f32[]{:S(5)}))"), NULL,
                            kinds, 4));
  for (int i = 0; i < 4; i++) CHECK_STR_EQ(kinds[i], i == 1 ? "pinned_host" : "device");
  FAILS(INVALID_ARGUMENT, "memory space 3",
        rb->shape_memory_kinds(shape_of("f32[]{:S(3)}"), NULL, kinds, 1));
  FAILS(INVALID_ARGUMENT, "has 1 memory kinds",
        rb->shape_memory_kinds(shape_of("f32[]"), NULL, kinds, 2));
}

TEST(buffer_sizes_must_match_exactly) {
  const rawbuf_buffer* buffers[] = {BUFFER_OF("u8[4]", "abc"), BUFFER_OF("u8[2]", "a")};
  OK(rb->buffers_check_sizes(buffers, 2, DIMS(4, 2), 2));
  FAILS(INVALID_ARGUMENT, "buffer 1 has 2 bytes, but 3",
        rb->buffers_check_sizes(buffers, 2, DIMS(4, 3), 2));
  FAILS(INVALID_ARGUMENT, "2 buffers were given, but 1",
        rb->buffers_check_sizes(buffers, 2, DIMS(4), 1));
}

static rawbuf_error* run_nested(void* depth) {
  if (!depth) return rb->error_create(RAWBUF_ABORTED, "from the deepest");
  rawbuf_event* inner;
  rawbuf_error* error = rb->work_run(run_nested, (void*)((uintptr_t)depth - 1), &inner);
  if (error) return error;
  error = rb->event_wait(inner, PATIENCE_MS);
  rb->event_destroy(inner);
  return error;
}

TEST(work_may_wait_for_other_work_at_any_depth) {
  ENDS_WITH(ABORTED, "from the deepest", START(work_run, run_nested, (void*)24));
}

TEST(waiting_for_a_stream_ends) { SUCCEEDS(START(event_after_stream, the_device(), NULL)); }

TEST(stream_that_waits_for_an_event_is_told_of_its_failure) {
  OK(rb->stream_wait_event(the_device(), NULL, START(event_join, NOW), PATIENCE_MS));
  Gate gate = new_gate();
  FAILS(DEADLINE_EXCEEDED, "", rb->stream_wait_event(the_device(), NULL, gate.event, 1));
  fail_gate(gate);
  FAILS(DATA_LOSS, "the gate failed", rb->stream_wait_event(the_device(), NULL, gate.event, 1));
}

TEST(hlo_text_gives_the_shapes_of_a_computation_or_an_instruction) {
  const char text[] =
      "HloModule m\n"
      "ENTRY main {\n"
      "  a = f32[2,3]{1,0} parameter(0)\n"
      "  b = s8[5]{0} parameter(1)\n"
      "  call = u8[7]{0} custom-call(b), custom_call_target=\"kernel\"\n"
      "  ROOT negated = f32[2,3]{1,0} negate(a)\n"
      "}\n";
  const char* cases[][3] = {{NULL, "(f32[2,3]{1,0}, s8[5]{0})", "f32[2,3]{1,0}"},
                            {"call", "(s8[5]{0})", "u8[7]{0}"}};
  for (size_t i = 0; i < COUNT(cases); i++) {
    rawbuf_shape *inputs, *result;
    OK(rb->hlo_signature(text, sizeof text - 1, cases[i][0], &inputs, &result));
    CHECK_STR_EQ(rb->shape_text(KEEP(inputs)), cases[i][1]);
    CHECK_STR_EQ(rb->shape_text(KEEP(result)), cases[i][2]);
  }
}

TEST(bound_on_work_in_flight_keeps_it_in_order) {
  enum { COPIES = 6 };
  const rawbuf_memory_space* space =
      space_of(new_client("max_inflight_computations", "1"), 0, NULL);
  rawbuf_raw* raw = NEW(raw, raw_allocate, space, LARGE);
  uint8_t* data = host_noise(LARGE + COPIES, 1);
  // Nothing but the bound keeps these from running at once, and mixing their bytes.
  rawbuf_event* writes[COPIES];
  for (int i = 0; i < COPIES; i++) writes[i] = START(raw_write, raw, 0, data + i, LARGE, NOW);
  SUCCEEDS(START(event_join, writes, COPIES));
  CHECK_HOLDS_BYTES(raw, data + COPIES - 1, LARGE);
}

TEST(canonical_shape_is_xlas_protocol_buffer) {
  PJRT_TopologyDescription* topology =
      CALL(Client_TopologyDescription, .client = pjrt_client()).topology;
  __auto_type made =
      CALL(TopologyDescription_MakeCanonicalShapeForMemorySpace, .topology = topology,
           .memory_space_kind_id = 1756073601, DIMS_ARE(2, 300), .element_type = TYPE(S4));
  // jaxlib's serialisation of s4[2,300]{1,0:E(4)S(5)}.
  const uint8_t expected[] = {16, 21, 26, 3,  2, 172, 2, 42, 11, 10, 2, 1,
                              0,  56, 4,  64, 5, 128, 1, 1,  50, 2,  0, 0};
  CHECK_EQ(made.serialized_shape_size, sizeof expected);
  CHECK_BYTES(made.serialized_shape, expected, sizeof expected);
  made.serialized_shape_deleter(made.serialized_shape);
}

TEST(statistics_and_the_limit_match_known_allocations) {
  const rawbuf_memory_space* space = space_of(new_client("memory_limit_bytes", "8388608"), 0, NULL);
  NEW(raw, raw_allocate, space, 2 * MIB);
  drop(NEW(raw, raw_allocate, space, 4 * MIB));
  rawbuf_memory_stats stats = stats_of(space);
  CHECK(stats.bytes_in_use == 2 * MIB && stats.peak_bytes_in_use == 6 * MIB);
  CHECK(stats.allocation_count == 2 && stats.largest_allocation == 4 * MIB);
  CHECK(stats.pool_bytes == 6 * MIB && stats.pool_free_bytes == 4 * MIB &&
        stats.limit_bytes == 8 * MIB);

  // This fits only once the cache has been given back.
  drop(NEW(raw, raw_allocate, space, 6 * MIB));
  REFUSED(RESOURCE_EXHAUSTED,
          "7340032 bytes in the device memory of device 0, with 2097152 bytes in use and 0 cached",
          raw_allocate, space, 7 * MIB);
}

static int64_t resident_bytes(void) {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(trimming_lowers_the_resident_size) {
  const rawbuf_memory_space* space = space_of(the_client(), 0, "unpinned_host");
  rawbuf_raw* raw = NEW(raw, raw_allocate, space, 32 * MIB);
  RUN(raw_fill, raw, 0, 32 * MIB, "x", 1);
  drop(raw);
  int64_t before = resident_bytes();
  CHECK_EQ(GET(int64_t, memory_space_trim, space), 32 * MIB);
  CHECK_GT(before - resident_bytes(), 24 * MIB);
}
