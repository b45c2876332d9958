// The limits: what is at one works, and what is past one is refused by name.

#include "fixture.h"

// `open` so many times, then `middle`, then `close` as often.
static char* nest(const char* open, const char* middle, const char* close, size_t times) {
  char* text = KEEP(malloc(times * (strlen(open) + strlen(close)) + strlen(middle) + 1));
  char* end = text;
  for (size_t i = 0; i < times; i++) end = stpcpy(end, open);
  end = stpcpy(end, middle);
  for (size_t i = 0; i < times; i++) end = stpcpy(end, close);
  return text;
}

TEST(rank_is_limited_to_64) {
  int64_t dims[65];
  for (size_t i = 0; i < COUNT(dims); i++) dims[i] = i % 63 ? 1 : 2;
  rawbuf_shape* highest = NEW(shape, shape_array, RAWBUF_U8, dims, NULL, 64);
  CHECK_READS(BUFFER_OF(rb->shape_text(highest), "abc"), "abc");
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_array, RAWBUF_U8, dims, NULL, 65);
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_array, RAWBUF_U8, dims, NULL, SIZE_MAX);
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_parse,
          nest("u8[", nest("1,", "1", "", 64), "]", 1));
}

TEST(tuple_depth_is_limited_to_64) {
  const rawbuf_shape* deepest = shape_of(nest("(", "u8[4]", ")", 64));
  CHECK_READS(BUFFER_OF(rb->shape_text(deepest), "abc"), "abc");
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_tuple, &deepest, 1);
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_parse, nest("(", "u8[4]", ")", 65));
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_parse, nest("(", "", "", 100000));
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_parse, nest("b(", "", "", 100000));
  REFUSED(INVALID_ARGUMENT, "limit of 64", shape_parse, nest("u8[]{:P(", "", "", 100000));
}

TEST(leaves_are_limited_to_65536) {
  const rawbuf_shape* widest = shape_of(nest("(", nest("(),", "()", "", 65535), ")", 1));
  const rawbuf_shape* one_more[] = {widest, shape_of("u8[]")};
  REFUSED(INVALID_ARGUMENT, "65536 leaves", shape_tuple, one_more, 2);
  REFUSED(INVALID_ARGUMENT, "65536 leaves", shape_parse,
          nest("(", nest("(),", "()", "", 65536), ")", 1));
}

TEST(shape_text_is_limited_to_a_mebibyte) {
  char* text = nest(" ", "u8[]", "", MIB - 3);
  CHECK_STR_EQ(rb->shape_text(shape_of(text + 1)), "u8[]");
  REFUSED(INVALID_ARGUMENT, "limit of 1048576", shape_parse, text);
}

TEST(batch_past_its_limit_is_refused_before_the_list_is_read) {
  rawbuf_raw* raw = raw_filled(1, 0);
  const rawbuf_copy* one_entry = (void*)host_filled(sizeof(rawbuf_copy), 0);
  size_t count = (1 << 24) + 1;
  REFUSED(INVALID_ARGUMENT, "limit of 16777216", copy_batch, one_entry, count, NOW);
  REFUSED(INVALID_ARGUMENT, "limit of 16777216", copy_ranges, raw, DIMS(0), raw, DIMS(0), NULL, 0,
          count, NOW);
}
