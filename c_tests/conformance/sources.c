#include "sources.h"

#include <dlfcn.h>

atomic_int releases, deletions;

void release_object(void* object, void* user_data) {
  CHECK_EQ(object, user_data);
  releases++;
}

rawbuf_source* counting_releases(rawbuf_source* source) {
  source->release = release_object;
  source->user_data = source->object;
  return source;
}

const rawbuf_memory_space* default_space(const char* backend, const char* kind) {
  return space_of(NEW(client, client_default, backend), 0, kind);
}

// ---- DLPack ----

DLDevice dlpack_device(void) { return (DLDevice){on_cuda() ? kDLCUDA : kDLCPU, 0}; }

static void delete_versioned(DLManagedTensorVersioned* tensor) {
  CHECK_EQ(tensor, &((Tensor*)tensor->manager_ctx)->versioned);
  deletions++;
}

static void delete_legacy(DLManagedTensor* tensor) {
  CHECK_EQ(tensor, &((Tensor*)tensor->manager_ctx)->legacy);
  deletions++;
}

Tensor* new_tensor(DLTensor array) {
  Tensor* tensor = KEEP(malloc(sizeof *tensor));
  *tensor = (Tensor){
      .versioned = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                    .manager_ctx = tensor,
                    .deleter = delete_versioned,
                    .dl_tensor = array},
      .legacy = {.dl_tensor = array, .manager_ctx = tensor, .deleter = delete_legacy},
  };
  return tensor;
}

DLTensor bytes_in(const rawbuf_raw* raw, DLDevice device) {
  int64_t* size = KEEP(malloc(sizeof *size));
  *size = rb->raw_size(raw);
  return (DLTensor){.data = rb->raw_device_pointer(raw),
                    .device = device,
                    .ndim = 1,
                    .dtype = {kDLUInt, 8, 1},
                    .shape = size};
}

// ---- Another plugin ----

static void* their_symbol(const char* name) {
  static void* library;
  if (!library) library = open_second_copy();
  void* symbol = dlsym(library, name);
  CHECK(symbol);
  return symbol;
}

const rawbuf_api* use_their_table(void) {
  const rawbuf_api* before = rb;
  __typeof__(rawbuf_get_api)* get_api = their_symbol("rawbuf_get_api");
  rb = get_api(RAWBUF_API_VERSION);
  CHECK(rb != rawbuf_get_api(RAWBUF_API_VERSION));
  return before;
}

void restore_table(const rawbuf_api** ours) { rb = *ours; }

const PJRT_Api* their_plugin(void) {
  const PJRT_Api* (*get_api)(void) = their_symbol("GetPjrtApi");
  return get_api();
}

const rawbuf_memory_space* their_space(const char* kind) {
  static rawbuf_client* client;
  if (!client) client = THEIRS(new_client(NULL, NULL));
  return THEIRS(space_of(client, 0, kind));
}

static void destroy_their_buffer(void* buffer) {
  PJRT_Buffer_Destroy_Args args = {.struct_size = sizeof args, .buffer = buffer};
  CHECK(!their_plugin()->PJRT_Buffer_Destroy(&args));
}

PJRT_Buffer* their_pjrt(const rawbuf_buffer* buffer) {
  return keep(THEIRS(GET(PJRT_Buffer*, buffer_to_pjrt, buffer)), destroy_their_buffer);
}
