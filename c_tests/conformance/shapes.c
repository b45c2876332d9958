// Shapes: their text, their parts and their sizes.

#include "fixture.h"

static rawbuf_shape_info describe(const rawbuf_shape* shape) {
  rawbuf_shape_info info = {.struct_size = sizeof info};
  OK(rb->shape_describe(shape, &info));
  return info;
}

TEST(shape_text_prints_as_xla_does) {
  const char* texts[][2] = {
      {"f32[]", "f32[]"},
      {"s4[3]", "s4[3]{0}"},
      {"(f32[2,<=3]{0,1},s4[5])", "(f32[2,<=3]{0,1}, s4[5]{0})"},
      {"((), token[], opaque[], b(u8[?]))", "((), token[], opaque[], b(u8[?]{0}))"},
      {"bf16[8,128]{1,0:T(8,128)(2,1)L(1)S(1)}", "bf16[8,128]{1,0:T(8,128)(2,1)S(1)}"},
      {"((),(),(),(),(),())", "((), (), (), (), (), /*index=5*/())"},
      {"\xEF\xBB\xBF ( f32 [ 2 , 3 ] , /* pasted */\r\n\tu8[] )\r\n", "(f32[2,3]{1,0}, u8[])"},
  };
  for (size_t i = 0; i < COUNT(texts); i++) {
    CHECK_STR_EQ(rb->shape_text(shape_of(texts[i][0])), texts[i][1]);
  }
}

TEST(bad_shape_text_gives_the_column_and_the_cause) {
  const char* texts[][2] = {
      {"", "column 1: expected an element type"},
      {"F32[2]", "column 1: expected an element type"},
      {"(f32[2], f33[2])", "column 10: expected an element type"},
      {"f32[2,]", "column 7: expected a number"},
      {"f32[-1]", "column 5: expected a number"},
      {"f32[2", "column 6: expected ']'"},
      {"f32[2] x", "column 8: expected the end"},
      {"f32[99999999999999999999]", "column 5: the number overflows"},
      {"f32[2,3]{0}", "column 11: the layout orders 1 of 2"},
      {"s4[2]{0:S(1)E(4)}", "column 13: expected '}' (attributes go in the order"},
      {"(u8[],\r\n u8[x])", "line 2, column 5: expected a number"},
      {"f32[\xff]", "column 5: expected a number"},
  };
  for (size_t i = 0; i < COUNT(texts); i++) {
    REFUSED(INVALID_ARGUMENT, texts[i][1], shape_parse, texts[i][0]);
  }
}

TEST(array_shape_describes_itself) {
  rawbuf_shape_info info = describe(shape_of("s4[2,<=3]{0,1:E(4)}"));
  CHECK_EQ(info.kind, RAWBUF_SHAPE_ARRAY);
  CHECK_EQ(info.element_type, RAWBUF_S4);
  CHECK_EQ(info.rank, 2);
  CHECK_BYTES(info.dims, DIMS(2, 3), 16);
  CHECK_BYTES(info.minor_to_major, DIMS(0, 1), 16);
  CHECK_EQ(info.dynamic_mask, 2);
  CHECK_EQ(info.element_bits, 4);
  CHECK_EQ(info.array_count, 1);
}

TEST(tuple_shape_is_built_from_members_and_gives_them_back) {
  const rawbuf_shape* members[] = {NEW(shape, shape_array, RAWBUF_BF16, DIMS(2, 3), NULL, 2),
                                   shape_of("(u8[], s8[])"), shape_of("token[]")};
  rawbuf_shape* tuple = NEW(shape, shape_tuple, members, 3);
  drop(members[1]);
  CHECK_STR_EQ(rb->shape_text(tuple), "(bf16[2,3]{1,0}, (u8[], s8[]), token[])");
  CHECK_EQ(describe(tuple).kind, RAWBUF_SHAPE_TUPLE);
  CHECK_EQ(describe(tuple).member_count, 3);
  CHECK_EQ(describe(tuple).array_count, 3);
  CHECK_EQ(describe(NEW(shape, shape_member, tuple, 2)).kind, RAWBUF_SHAPE_TOKEN);
  REFUSED(INVALID_ARGUMENT, "no member 3", shape_member, tuple, 3);
}

TEST(device_size_counts_packing_tiles_slots_and_tables) {
  const struct {
    const char* text;
    int64_t size;
  } shapes[] = {
      {"c128[]", 16},
      {"f32[2,0]", 0},
      {"s4[3]", 3},
      {"s4[3]{0:E(4)}", 2},
      {"u8[<=5]", 9},
      {"f32[2,<=3]", 32},
      {"token[]", 0},
      {"()", 0},
      {"f32[3,5]{1,0:T(2,2)}", 96},
      {"opaque[]", sizeof(void*)},
      {"(f32[100], (u8[], u8[]), token[])", 3 * sizeof(void*)},
  };
  for (size_t i = 0; i < COUNT(shapes); i++) {
    int64_t size = GET(int64_t, shape_device_size, shape_of(shapes[i].text));
    if (size != shapes[i].size) FAIL("%s takes %jd bytes", shapes[i].text, (intmax_t)size);
  }
}

TEST(host_size_is_dense_and_unpacked) {
  CHECK_EQ(GET(int64_t, shape_host_size, shape_of("s4[3,<=5]{1,0:T(2,2)E(4)}")), 15);
  REFUSED(INVALID_ARGUMENT, "array", shape_host_size, shape_of("(u8[])"));
}

TEST(device_shape_keeps_the_order_and_packs_inside_tuples) {
  rawbuf_shape* host = shape_of("(f32[2,3]{0,1:T(2,2)S(1)}, (s4[2,2]{0,1}))");
  CHECK_STR_EQ(rb->shape_text(NEW(shape, shape_to_device, host)),
               "(f32[2,3]{0,1}, (s4[2,2]{0,1:E(4)}))");
}

TEST(compact_shape_is_row_major_and_packed) {
  rawbuf_shape* host = shape_of("(f32[2,3]{0,1}, s4[2,2]{0,1})");
  CHECK_STR_EQ(rb->shape_text(NEW(shape, shape_to_compact, host)),
               "(f32[2,3]{1,0}, s4[2,2]{1,0:E(4)})");
}
