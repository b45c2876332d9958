// The table itself, and errors.

#include "fixture.h"

TEST(table_starts_with_its_size_and_version) {
  CHECK_EQ(rb->struct_size, sizeof *rb);
  CHECK_EQ(rb->version, RAWBUF_API_VERSION);
  CHECK_CONTAINS(rb->library_version, ".");
  CHECK(rawbuf_get_api(RAWBUF_API_VERSION) == rb);
}

TEST(table_of_an_unknown_version_is_null) {
  CHECK(!rawbuf_get_api(0));
  CHECK(!rawbuf_get_api(RAWBUF_API_VERSION + 1));
  CHECK(!rawbuf_get_api(UINT32_MAX));
}

TEST(error_keeps_its_code_and_a_copy_of_its_message) {
  for (int code = RAWBUF_CANCELLED; code <= RAWBUF_UNAUTHENTICATED; code++) {
    char message[] = "größer";
    rawbuf_error* error = rb->error_create(code, message);
    message[0] = 'X';
    CHECK_EQ(rb->error_code(error), code);
    CHECK_STR_EQ(rb->error_message(error), "größer");
    rb->error_destroy(error);
  }
}

TEST(error_that_is_null_means_success) {
  CHECK(!rb->error_create(RAWBUF_OK, "fine"));
  CHECK_EQ(rb->error_code(NULL), RAWBUF_OK);
  CHECK_STR_EQ(rb->error_message(NULL), "");
  rb->error_destroy(NULL);
}

TEST(error_with_an_unknown_code_is_unknown) {
  FAILS(UNKNOWN, "odd", rb->error_create(17, "odd"));
  FAILS(UNKNOWN, "odd", rb->error_create(-1, "odd"));
}

TEST(error_takes_a_null_or_malformed_message) {
  FAILS(INTERNAL, "", rb->error_create(RAWBUF_INTERNAL, NULL));
  FAILS(INTERNAL, "after", rb->error_create(RAWBUF_INTERNAL, "\xff\xfe after"));
}
