// RAWBUF_REGISTER_FACTORY in a program that links the library.

#include "fixture.h"

enum { STRING = RAWBUF_SOURCE_USER, MYSTERY };

static rawbuf_error* wrap_string(const rawbuf_source* source, void* user_data, rawbuf_raw** raw) {
  CHECK(!user_data);
  if (source->kind != STRING || !source->object) return NULL;
  return rb->raw_wrap(host_memory(), source->object, strlen(source->object) + 1, 0, NULL, NULL,
                      raw);
}

static rawbuf_error* refuse_mystery(const rawbuf_source* source, void* user_data UNUSED,
                                    rawbuf_raw** raw UNUSED) {
  return source->kind == MYSTERY ? rb->error_create(RAWBUF_NOT_FOUND, "a mystery") : NULL;
}

static const struct { rawbuf_factory refuse; } factories = {refuse_mystery};

RAWBUF_REGISTER_FACTORY(&wrap_string); RAWBUF_REGISTER_FACTORY(factories.refuse);

#define SOURCE(tag, text) STRUCT(source, .kind = tag, .object = text)

TEST(linked_factories_are_registered_before_main) {
  char text[] = "abc";
  RUN(raw_write, NEW(raw, raw_alias, SOURCE(STRING, text)), 1, "X", 1);
  CHECK_STR_EQ(text, "aXc");
  REFUSED(NOT_FOUND, "a mystery", raw_alias, SOURCE(MYSTERY, text));
  REFUSED(INVALID_ARGUMENT, "null buffer.", raw_alias, SOURCE(STRING, NULL));
}
