// A program written for release 0.2. Do not edit: every later library must pass.
//
// It uses what table version 2 added: views with a cast, block pools, files and checkpoints.

#include <rawbuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const rawbuf_api* rb;

#define CHECK(condition) check(__LINE__, condition, #condition)
#define OK(call) expect(__LINE__, rb->call, RAWBUF_OK)
#define ONE(number) ((int64_t[]){number})

// Runs work that has no dependencies to its end.
#define RUN(function, ...)                    \
  do {                                        \
    rawbuf_event* ran;                        \
    OK(function(__VA_ARGS__, NULL, 0, &ran)); \
    OK(event_wait(ran, RAWBUF_FOREVER));      \
    rb->event_destroy(ran);                   \
  } while (0)

static void check(int line, bool holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n", __FILE__, line, text);
  exit(1);
}

static void expect(int line, rawbuf_error* error, int code) {
  check(line, rb->error_code(error) == code, error ? rb->error_message(error) : "it succeeded");
  rb->error_destroy(error);
}

static const rawbuf_shape* shape_of(const char* text) {
  rawbuf_shape* shape;
  OK(shape_parse(text, &shape));
  return shape;
}

// A safetensors file, written through the table, with the u8[2,2] {{1, 2}, {3, 4}}.
static void write_model(const char* path, const rawbuf_memory_space* space) {
  static const char bytes[] =
      "\x38\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"U8\",\"shape\":[2,2],\"data_offsets\":[0,4]}} \1\2\3\4";
  int64_t size = sizeof bytes - 1;
  rawbuf_medium* file;
  rawbuf_raw* raw;
  OK(file_open(path, "w", -1, 0, &file));
  OK(raw_allocate(space, size, &raw));
  RUN(raw_write, raw, 0, bytes, size);
  RUN(medium_write, raw, ONE(0), file, ONE(0), NULL, size, 1);
  RUN(medium_sync, file);
  CHECK(rb->medium_size(file) == size);
  rb->medium_destroy(file);
  rb->raw_destroy(raw);
}

static void load_model(const char* path, const rawbuf_view* weights) {
  rawbuf_checkpoint* checkpoint;
  rawbuf_view stored;
  const char* name;
  OK(checkpoint_open(path, 0, &checkpoint));
  OK(checkpoint_name(checkpoint, 0, &name, NULL));
  CHECK(rb->checkpoint_count(checkpoint) == 1 && !strcmp(name, "w"));
  OK(checkpoint_view(checkpoint, 0, &stored));
  RUN(copy_views, &stored, 1, weights, 1);
  rb->checkpoint_destroy(checkpoint);
}

static void move_second_row_to_first(const rawbuf_device* device, const rawbuf_view* cache) {
  rawbuf_block_pool* pool;
  rawbuf_block_table* table;
  OK(block_pool_create(device, &cache->shape, (size_t[]){0}, 1, 4, NULL, 0, &pool));
  OK(block_table_create(pool, cache, 1, &table));
  RUN(block_table_offload, table, ONE(1), ONE(3), 1);
  RUN(block_table_restore, table, ONE(0), ONE(3), 1);
  rb->block_table_destroy(table);
  rb->block_pool_destroy(pool);
}

int main(void) {
  CHECK((rb = rawbuf_get_api(2)) && rb->version >= 2);
  rawbuf_client* client;
  const rawbuf_device* device;
  const rawbuf_memory_space* space;
  rawbuf_raw* raw;
  OK(client_create(NULL, &client));
  OK(client_device(client, 0, &device));
  OK(device_memory_space(device, "device", &space));
  OK(raw_allocate(space, 16, &raw));

  char path[] = "/tmp/rawbuf-0.2-XXXXXX";
  CHECK(close(mkstemp(path)) == 0);
  rawbuf_view by_columns = {.shape = shape_of("f32[2,2]{0,1}"), .raw = raw};
  write_model(path, space);
  load_model(path, &by_columns);
  unlink(path);
  move_second_row_to_first(device, &by_columns);

  float found[4];
  RUN(raw_read, raw, 0, found, sizeof found);
  CHECK(!memcmp(found, (float[]){3, 3, 4, 4}, sizeof found));
  rawbuf_agent* agent;
  expect(__LINE__, rb->agent_create("lo", "/absent.so", 1000, &agent), RAWBUF_UNAVAILABLE);
  return 0;
}
