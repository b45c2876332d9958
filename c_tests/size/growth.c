// Runs each call of inputs.c on inputs of two sizes, and prints the bytes that it allocated.
// growth.py runs this under Callgrind, which counts the instructions.

#include <errno.h>
#include <stdio.h>

#include "inputs.h"

// ---- Counting bytes, in front of the C library's allocator ----

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

static atomic_size_t allocated;
static _Thread_local void* newest_block;
static _Thread_local size_t newest_size;

void* malloc(size_t size) {
  allocated += newest_size = size;
  return newest_block = __libc_malloc(size);
}

// The library asks for a large block and frees it at once, to learn whether memory is left.
void free(void* block) {
  if (block && block == newest_block && newest_size >= MIB) allocated -= newest_size;
  newest_block = NULL;
  __libc_free(block);
}

void* calloc(size_t count, size_t size) {
  allocated += count * size;
  return __libc_calloc(count, size);
}

void* realloc(void* block, size_t size) {
  allocated += size;
  return __libc_realloc(block, size);
}

int posix_memalign(void** block, size_t alignment, size_t size) {
  allocated += size;
  return (*block = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

// ---- Measuring ----

static const char *subject, *measuring;
static size_t items;

// Callgrind starts a count at this function, and ends it at the next.
__attribute__((noinline)) void start_measuring(const char* call) {
  measuring = call;
  allocated = 0;
}

__attribute__((noinline)) bool measured(rawbuf_error* error) {
  size_t bytes = allocated;
  OK(error);
  printf("%s: %s\t%zu\t%zu\n", subject, measuring, items, bytes);
  return true;
}

TEST(inputs_of_two_sizes) {
  for (const Input* input = inputs; input < inputs + input_count; input++) {
    subject = input->name;
    input->run(items = input->count / 128);
    input->run(items = input->count / 16);
  }
}

#define REFUSAL(part, call)            \
  start_measuring(#call);              \
  FAILS(INVALID_ARGUMENT, part, call); \
  measured(NULL)

// Each list is far shorter than its count says, so to read it would also crash.
TEST(limits_passed_by_far) {
  subject = "refusal";
  items = 1 << 30;
  rawbuf_raw* raw = RAW_OF("abc");
  void *list = host_filled(64, 0), *out;
  const rawbuf_shape* shape = shape_of("u8[]");
  PJRT_Client* client = pjrt_client();
  PJRT_Memory* memory = pjrt_device_memory();
  REFUSAL("limit of 64", rb->shape_array(RAWBUF_U8, list, NULL, items, (void*)&out));
  REFUSAL("limit of 64", rb->buffer_alias_member(NULL, list, items, (void*)&out));
  REFUSAL("65536 leaves", rb->shape_tuple(&shape, items, (void*)&out));
  REFUSAL("256 MiB", rb->hlo_signature(list, items, NULL, (void*)&out, (void*)&out));
  REFUSAL("16777216", rb->copy_batch(list, items, NOW, (void*)&out));
  REFUSAL("16777216", rb->copy_ranges(raw, list, raw, list, NULL, 1, items, NOW, (void*)&out));
  REFUSAL("limit of 64", (rawbuf_error*)GetPjrtApi()->PJRT_Client_CreateUninitializedBuffer(
                             &ARGS(Client_CreateUninitializedBuffer, .client = client,
                                   .memory = memory, .shape_dims = list, .shape_num_dims = items)));
}
