// Copies between sharded views, and into the results of an XLA custom call.

#include "xla_calls.h"

// The rows of f32[2,4].
static float rows[] = {0, 1, 2, 3, 4, 5, 6, 7};

TEST(views_are_resharded_transposed_and_cast) {
  for (size_t space = 0; space < SPACE_COUNT; space++) {
    rawbuf_raw* top = raw_in(some_space(space), rows, 16);
    rawbuf_raw *left = raw_filled(8, UNTOUCHED), *replica = raw_filled(8, UNTOUCHED);
    double right[4];
    RUN(copy_views,
        VIEWS(VIEW("f32[1,4]", .raw = top),
              VIEW("f32[1,4]", .origin = DIMS(1, 0), .data = rows + 4)),
        VIEWS(VIEW("bf16[2,2]{0,1}", .raw = left), VIEW("bf16[2,2]{0,1}", .raw = replica),
              VIEW("f64[2,2]", .origin = DIMS(0, 2), .data = right + 3,
                   .byte_strides = DIMS(-16, -8))));
    uint16_t columns[] = {0x0000, 0x4080, 0x3F80, 0x40A0};
    CHECK_HOLDS(left, columns);
    CHECK_HOLDS(replica, columns);
    CHECK(right[0] == 7 && right[1] == 6 && right[2] == 3 && right[3] == 2);
  }
}

TEST(views_pair_up_by_the_number_of_their_array) {
  rawbuf_raw *packed = raw_filled(2, UNTOUCHED), *plain = raw_filled(4, UNTOUCHED);
  RUN(copy_views,
      VIEWS(VIEW("u8[1]", .array = 1, .data = BYTES(9)),
            VIEW("u4[3]", .array = 2, .data = BYTES(1, 2, 3), .byte_strides = DIMS(1)),
            VIEW("u8[4]", .array = 7, .data = BYTES(5), .byte_strides = DIMS(0))),
      VIEWS(VIEW("u4[3]", .array = 2, .raw = packed), VIEW("u8[4]", .array = 7, .raw = plain)));
  CHECK_HOLDS(packed, BYTES(0x21, 0x03));
  CHECK_HOLDS_ONLY(plain, 5);
}

TEST(views_larger_than_staging_move_between_device_layouts) {
  enum { ROWS = 1500, COLUMNS = 3001, BYTES = ROWS * COLUMNS };
  uint8_t *values = host_noise(BYTES, 1), *expected = host_filled(BYTES, 0);
  for (int i = 0; i < BYTES; i++) expected[i % COLUMNS * ROWS + i / COLUMNS] = values[i];
  rawbuf_raw* dst = raw_filled(BYTES, UNTOUCHED);
  RUN(copy_views, VIEWS(VIEW("u8[1500,3001]", .raw = raw_with(values, BYTES))),
      VIEWS(VIEW("u8[1500,3001]{0,1}", .raw = dst)));
  CHECK_HOLDS_BYTES(dst, expected, BYTES);
}

TEST(a_plan_runs_many_times_with_new_memory) {
  float other[] = {7, 6, 5, 4, 3, 2, 1, 0};
  rawbuf_raw *first = raw_filled(32, UNTOUCHED), *second = raw_filled(32, UNTOUCHED);
  rawbuf_plan* plan = NEW(plan, plan_create, VIEWS(VIEW("f32[2,4]", .data = rows)),
                          VIEWS(VIEW("f32[2,4]{0,1}", .raw = first)), NULL);
  size_t places[][2] = {{(size_t)rows, (size_t)first}, {(size_t)other, (size_t)second}};
  for (size_t run = 0; run < 2; run++) {
    rawbuf_view_copy* copy;
    RUN(plan_start, plan, places[run], 2, &copy);
    rb->view_copy_destroy(copy);
  }
  float columns[] = {0, 4, 1, 5, 2, 6, 3, 7}, other_columns[] = {7, 3, 6, 2, 5, 1, 4, 0};
  CHECK_HOLDS(first, columns);
  CHECK_HOLDS(second, other_columns);
}

TEST(views_wait_for_their_events) {
  Gate gate = new_gate();
  rawbuf_raw* dst = raw_filled(32, UNTOUCHED);
  rawbuf_event* copied = START(copy_views, VIEWS(VIEW("f32[2,4]", .data = rows)),
                               VIEWS(VIEW("f32[2,4]{0,1}", .raw = dst)), AFTER(gate.event));
  FAILS_AFTER(gate, copied);
  CHECK_HOLDS_ONLY(dst, UNTOUCHED);
}

TEST(views_are_all_checked_before_a_byte_moves) {
  rawbuf_raw *first = raw_filled(4, UNTOUCHED), *dst = raw_filled(32, UNTOUCHED);
  const struct {
    const char *src, *also, *dst, *part;
  } cases[] = {
      {"f32[1,4]", "f32[1,4]", "f32[2,4]", "have only 4 elements"},
      {"f32[2,4]", "f32[1,4]", "f32[2,4]", "two sources overlap"},
      {"f32[8]", "f32[8]", "f32[2,4]", "views of rank 1"},
      {"f32[2,4]", "f32[2,4]", "f32[<=2,4]", "dynamic"},
      {"f32[2,4]", "f32[2,4]", "f64[2,4]", "64"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    rawbuf_event* event = NULL;
    rawbuf_error* error = rb->copy_views(
        VIEWS(VIEW("f32[]", .data = rows), VIEW(cases[i].src, .array = 1, .data = rows),
              VIEW(cases[i].also, .array = 1, .data = rows)),
        VIEWS(VIEW("f32[]", .raw = first), VIEW(cases[i].dst, .array = 1, .raw = dst)), NOW,
        &event);
    CHECK(error && !event);
    CHECK_CONTAINS(rb->error_message(error), "array 1: ");
    check_status(TEST_HERE, cases[i].dst, error, RAWBUF_INVALID_ARGUMENT, cases[i].part);
  }
  REFUSED(INVALID_ARGUMENT, "not in order", copy_views,
          VIEWS(VIEW("f32[]", .array = 1, .data = rows), VIEW("f32[]", .data = rows)), NULL, 0,
          NOW);
  CHECK_HOLDS_ONLY(first, UNTOUCHED);
  CHECK_HOLDS_ONLY(dst, UNTOUCHED);
}

// ---- The results of a call ----

enum { TICKET = 0x07070707 };

typedef struct {
  rawbuf_view_copy* copy;
  rawbuf_event* copied;
} Waiting;

// For a call whose one result will hold `rows` as bf16[2,4]{0,1}.
static Waiting wait_for_call(uint64_t ticket) {
  Waiting waiting;
  rawbuf_client* client = NEW(client, client_default, test_backend());
  waiting.copied = START(view_copy_start, VIEWS(VIEW("f32[2,4]", .data = rows)),
                         VIEWS(VIEW("bf16[2,4]{0,1}", .array = 0)), space_of(client, 0, "device"),
                         ticket, &waiting.copy, NOW);
  KEEP(waiting.copy);
  return waiting;
}

// Earlier work in XLA's stream writes the ticket, and reads the donated result into `before`.
static XLA_FFI_Error* call_with_ticket(rawbuf_raw* donated, rawbuf_raw* before) {
  XLA_FFI_Buffer ticket = as_buffer(raw_filled(8, 0)), result = as_buffer(donated);
  copy_bytes(rb->raw_device_pointer(before), result.data, *result.dims);
  store(ticket.data, 0, TICKET & 0xFF, 4);
  void* handler = GET(void*, results_handler, test_backend());
  return call_handler(handler, BUFFERS(&ticket, &result), BUFFERS(&result));
}

TEST(results_are_filled_after_the_stream_has_read_them) {
  // A ticket serves again once its call has been made.
  for (int round = 0; round < 2; round++) {
    Waiting waiting = wait_for_call(TICKET);
    STAYS_PENDING(waiting.copied);
    CHECK_EQ(rb->view_copy_bytes_done(waiting.copy), 0);
    rawbuf_raw *result = raw_filled(16, UNTOUCHED), *before = raw_filled(16, 0);
    CHECK(!call_with_ticket(result, before));
    CHECK(rb->event_is_done(waiting.copied));
    SUCCEEDS(waiting.copied);
    uint16_t columns[] = {0x0000, 0x4080, 0x3F80, 0x40A0, 0x4000, 0x40C0, 0x4040, 0x40E0};
    CHECK_HOLDS(result, columns);
    CHECK_HOLDS_ONLY(before, UNTOUCHED);
    CHECK_EQ(rb->view_copy_bytes_total(waiting.copy), 16);
    EVENTUALLY(rb->view_copy_bytes_done(waiting.copy) == 16);
  }
}

TEST(results_are_left_alone_without_a_copy_that_fits) {
  rawbuf_raw *result = raw_filled(15, UNTOUCHED), *before = raw_filled(15, 0);
  Waiting other = wait_for_call(TICKET + 1), withdrawn = wait_for_call(TICKET);
  drop(withdrawn.copy);
  ENDS_WITH(CANCELLED, "", withdrawn.copied);
  CHECK(!call_with_ticket(result, before));

  Waiting too_large = wait_for_call(TICKET);
  CHECK(!call_with_ticket(result, before));
  ENDS_WITH(INVALID_ARGUMENT, "do not have the sizes", too_large.copied);
  CHECK_HOLDS_ONLY(result, UNTOUCHED);
  STAYS_PENDING(other.copied);
}

TEST(results_need_a_ticket_of_their_own) {
  Waiting first = wait_for_call(TICKET);
  rawbuf_view_copy* copy = NULL;
  REFUSED(ALREADY_EXISTS, "another copy waits", view_copy_start, NULL, 0, NULL, 0, device_memory(),
          TICKET, &copy, NOW);
  STAYS_PENDING(first.copied);
  void* handler = GET(void*, results_handler, test_backend());
  REPORTS(INVALID_ARGUMENT, "has no argument", call_handler(handler, NULL, 0, NULL, 0));
}
