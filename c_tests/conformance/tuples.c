// Tuples, their index tables, and tokens.

#include "fixture.h"

#define PATH(...) (size_t[]){__VA_ARGS__}, COUNT(((size_t[]){__VA_ARGS__}))

static const char nested[] = "(f32[], (f32[2,2]{0,1}, token[], s4[3]), (), c64[2])";

typedef struct {
  float scalar[1], matrix[4];
  uint8_t nibbles[3];
  float complex[4];
} Nested;

static const Nested values = {{123}, {1, 2, 4, 5}, {1, 2, 3}, {1, 2, 42, -123.4}};

#define LITERAL(n) ARRAYS(DENSE(n.scalar), DENSE(n.matrix), DENSE(n.nibbles), DENSE(n.complex))

static rawbuf_buffer* nested_in(const rawbuf_memory_space* space) {
  return NEW(buffer, buffer_from_literal, space, shape_of(nested), NULL, LITERAL(values));
}

static void check_has_the_values(const rawbuf_buffer* buffer) {
  Nested found;
  memset(&found, 0, sizeof found);
  RUN(buffer_read_literal, buffer, NULL, LITERAL(found));
  CHECK_BYTES(&found, &values, sizeof found);
}

static void* address_of(const rawbuf_buffer* buffer, const size_t* path, size_t depth) {
  return rb->raw_device_pointer(NEW(raw, buffer_alias_member, buffer, path, depth));
}

static void check_index_tables(const rawbuf_buffer* buffer) {
  void *outer[4], *inner[3];
  for (size_t i = 0; i < COUNT(outer); i++) outer[i] = address_of(buffer, PATH(i));
  for (size_t i = 0; i < COUNT(inner); i++) inner[i] = address_of(buffer, PATH(1, i));
  CHECK_HOLDS(bytes_of(buffer), outer);
  CHECK_HOLDS(NEW(raw, buffer_alias_member, buffer, PATH(1)), inner);
}

TEST(nested_tuple_comes_back) { check_has_the_values(nested_in(device_memory())); }

TEST(tuple_members_are_laid_out_and_packed) {
  rawbuf_buffer* buffer = nested_in(device_memory());
  SUCCEEDS(ready_event(buffer));
  CHECK_HOLDS(NEW(raw, buffer_alias_member, buffer, PATH(1, 0)), FLOATS(1, 4, 2, 5));
  CHECK_HOLDS(NEW(raw, buffer_alias_member, buffer, PATH(1, 2)), BYTES(0x21, 0x03));
  REFUSED(INVALID_ARGUMENT, "no member 4", buffer_alias_member, buffer, PATH(4));
  REFUSED(INVALID_ARGUMENT, "no member 0", buffer_alias_member, buffer, PATH(0, 0));
}

TEST(index_table_holds_the_addresses_of_the_members) {
  rawbuf_buffer* buffer = NEW(buffer, buffer_allocate, device_memory(), shape_of(nested));
  CHECK_EQ(rb->buffer_size(buffer), 4 * sizeof(void*));
  check_index_tables(buffer);
}

TEST(copy_of_a_tuple_has_index_tables_of_its_own) {
  rawbuf_buffer* original = nested_in(device_memory());
  for (size_t i = 0; i < SPACE_COUNT; i++) {
    rawbuf_buffer* copy = NEW(buffer, buffer_copy_to_space, original, some_space(i));
    check_index_tables(copy);
    check_has_the_values(copy);
  }
}

TEST(tuple_with_one_bad_member_writes_none) {
  rawbuf_buffer* buffer = nested_in(device_memory());
  Nested zeros = {0};
  REFUSED(INVALID_ARGUMENT, "c64[2]", buffer_write_literal, buffer, NULL,
          ARRAYS(DENSE(zeros.scalar), DENSE(zeros.matrix), DENSE(zeros.nibbles), DENSE("short")),
          NOW);
  check_has_the_values(buffer);
}

TEST(token_and_empty_tuple_have_no_bytes_but_keep_their_order) {
  FOR_EACH(const char*, text, "token[]", "()") {
    rawbuf_shape* shape = shape_of(text);
    rawbuf_buffer* buffer = NEW(buffer, buffer_from_literal, device_memory(), shape, NULL, NULL, 0);
    CHECK_EQ(rb->buffer_size(buffer), 0);
    RUN(buffer_read_literal, buffer, shape, NULL, 0);

    Gate gate = new_gate();
    FAILS_AFTER(gate, START(buffer_read_literal, buffer, shape, NULL, 0, AFTER(gate.event)));
  }
}

TEST(buffer_shape_cannot_be_allocated) {
  REFUSED(UNIMPLEMENTED, "b(", buffer_allocate, device_memory(), shape_of("b(u8[4])"));
}

static void write_and_read_often(void* buffer) {
  for (int round = 0; round < 250; round++) {
    RUN(buffer_write_literal, buffer, NULL, LITERAL(values));
    check_has_the_values(buffer);
  }
}

TEST(tuples_make_round_trips_on_several_threads) {
  rawbuf_buffer *shared = nested_in(device_memory()), *own = nested_in(device_memory());
  Thread* threads[] = {start_thread(write_and_read_often, shared),
                       start_thread(write_and_read_often, shared),
                       start_thread(write_and_read_often, own)};
  for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
}
