// Checksums of tensors, and checkpoints whose bytes the caller serves.

#include <stdio.h>

#include "fixture.h"

// The published check value of CRC-32 is that of these nine digits.
#define DIGITS "123456789"
#define CRC 3421780262u
#define HEADER                                                       \
  "{\"w\":{\"dtype\":\"U8\",\"shape\":[3,3],\"data_offsets\":[0,9]," \
  "\"crc32\":3421780262,\"kind\":\"weak\"}}"

// Reads the tensor transposed, and gives the copy's error.
static rawbuf_error* load(const rawbuf_checkpoint* checkpoint, const char* expected) {
  rawbuf_view tensor = GET(rawbuf_view, checkpoint_view, checkpoint, 0);
  rawbuf_raw* raw = raw_filled(9, UNTOUCHED);
  rawbuf_event* loaded = START(copy_views, &tensor, 1, VIEWS(VIEW("u8[3,3]{0,1}", .raw = raw)), NOW);
  rawbuf_error* error = rb->event_wait(loaded, PATIENCE_MS);
  if (!error) CHECK_HOLDS_BYTES(raw, expected, 9);
  return error;
}

TEST(checksums_of_a_tensor_are_checked_unless_that_is_turned_off) {
  const char* whole = safetensors_with(HEADER, DIGITS, 9);
  rawbuf_checkpoint* checkpoint = NEW(checkpoint, checkpoint_open, whole, 0);
  CHECK(strstr(rb->checkpoint_contents(checkpoint), ",3421780262,\"weak\"]]"));
  OK(load(checkpoint, "147258369"));
  const char* damaged = safetensors_with(HEADER, "123456788", 9);
  FAILS(DATA_LOSS, "\"w\" is damaged", load(NEW(checkpoint, checkpoint_open, damaged, 0), ""));
  OK(load(NEW(checkpoint, checkpoint_open, damaged, RAWBUF_UNCHECKED), "147258368"));
}

TEST(checksums_of_writers_combine_in_any_order) {
  rawbuf_raw* digits = raw_with(DIGITS, 9);
  rawbuf_medium* odd = NEW(medium, medium_summing, NULL, DIMS(0, 9), 1);
  rawbuf_medium* even = NEW(medium, medium_summing, NULL, DIMS(0, 9), 1);
  RUN(medium_write, digits, DIMS(6, 0, 1), odd, DIMS(6, 0, 1), NULL, 3, 3);
  RUN(medium_write, digits, DIMS(4), even, DIMS(4), NULL, 2, 1);
  uint32_t terms[2];
  OK(rb->medium_checksums(odd, &terms[0], 1));
  OK(rb->medium_checksums(even, &terms[1], 1));
  CHECK_EQ(terms[0] ^ terms[1], CRC);
}

typedef struct {
  rawbuf_server* server;
  char file[8 + sizeof HEADER + 9];
  _Atomic(const char*) description;
} Bucket;

static rawbuf_error* answer(Bucket* bucket, const rawbuf_request* request) {
  const char *data = bucket->description, *folder = "notes.txt\0w.safetensors";
  size_t size = strlen(data);
  if (request->kind == RAWBUF_REQUEST_LIST) {
    data = folder, size = 24;
  } else if (strcmp(request->path, "bucket://run/w.safetensors")) {
    return rb->server_answer(bucket->server, request->id, NULL, 0,
                             rb->error_create(RAWBUF_NOT_FOUND, "no such key"));
  } else if (request->kind == RAWBUF_REQUEST_READ) {
    data = bucket->file + request->offset, size = request->size;
  }
  return rb->server_answer(bucket->server, request->id, data, size, NULL);
}

// It ends when the checkpoint is freed.
static void serve(void* argument) {
  Bucket* bucket = argument;
  rawbuf_request request = {.struct_size = sizeof request};
  rawbuf_error* end;
  while (!(end = rb->server_take(bucket->server, PATIENCE_MS, &request))) {
    OK(answer(bucket, &request));
  }
  FAILS(CANCELLED, "is closed", end);
}

TEST(a_server_gives_the_bytes_of_a_checkpoint) {
  char first[32], second[32];
  Bucket bucket = {NEW(server, server_create), {sizeof HEADER - 1}, first};
  memcpy(bucket.file + 8, HEADER DIGITS, sizeof HEADER + 9);
  snprintf(first, sizeof first, "%zu first", sizeof bucket.file - 1);
  snprintf(second, sizeof second, "%zu second", sizeof bucket.file - 1);
  Thread* thread = start_thread(serve, &bucket);
  rawbuf_checkpoint* checkpoint =
      NEW(checkpoint, checkpoint_open_served, bucket.server, "bucket://run", 0);
  OK(load(checkpoint, "147258369"));
  bucket.description = second;
  FAILS(DATA_LOSS, "bucket://run/w.safetensors: it was replaced", load(checkpoint, ""));
  drop(checkpoint);
  join_thread(thread);
}
