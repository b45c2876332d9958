#include "xla_calls.h"

#include <dlfcn.h>
#include <stdio.h>

static void* driver_function(const char* name) {
  const char* path = getenv("RAWBUF_CUDA_DRIVER");
  void* function = dlsym(dlopen(path ? path : "libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function;
}

// Calls the driver, without its header: the list in brackets gives the parameters' types.
#define CU(name, types, ...) CHECK_EQ(((int(*) types)driver_function(#name))(__VA_ARGS__), 0)

static void* the_stream(void) {
  static void* stream;
  if (!on_cuda() || stream) return stream;
  void* context;
  CU(cuDevicePrimaryCtxRetain, (void**, int), &context, 0);
  CU(cuCtxPushCurrent_v2, (void*), context);
  CU(cuStreamCreate, (void**, unsigned), &stream, 1);
  return stream;
}

void finish_stream(void) {
  if (on_cuda()) CU(cuStreamSynchronize, (void*), the_stream());
}

void store(void* data, int64_t offset, uint8_t byte, size_t size) {
  void* address = (void*)((uintptr_t)data + offset);
  if (on_cuda()) {
    CU(cuMemsetD8Async, (void*, uint8_t, size_t, void*), address, byte, size, the_stream());
  } else {
    memset(address, byte, size);
  }
}

void copy_bytes(void* to, const void* from, size_t size) {
  if (on_cuda()) {
    CU(cuMemcpyDtoDAsync_v2, (void*, const void*, size_t, void*), to, from, size, the_stream());
  } else {
    memmove(to, from, size);
  }
}

static XLA_FFI_Error* create_error(XLA_FFI_Error_Create_Args* args) {
  XLA_FFI_Error* error = malloc(sizeof *error);
  error->code = args->errc;
  snprintf(error->message, sizeof error->message, "%s", args->message);
  return error;
}

XLA_FFI_Error* not_found(const char* message) {
  return create_error(
      &(XLA_FFI_Error_Create_Args){.message = message, .errc = XLA_FFI_Error_Code_NOT_FOUND});
}

static void destroy_error(XLA_FFI_Error_Destroy_Args* args) { free(args->error); }

static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* args) {
  args->stream = the_stream();
  return on_cuda() ? NULL : not_found("the CPU has no stream");
}

static XLA_FFI_Error* get_ordinal(XLA_FFI_DeviceOrdinal_Get_Args* args) {
  args->device_ordinal = 0;
  return NULL;
}

static const XLA_FFI_Api api = {.struct_size = XLA_FFI_Api_STRUCT_SIZE,
                                .XLA_FFI_Error_Create = create_error,
                                .XLA_FFI_Error_Destroy = destroy_error,
                                .XLA_FFI_Stream_Get = get_stream,
                                .XLA_FFI_DeviceOrdinal_Get = get_ordinal};

XLA_FFI_Buffer as_buffer(const rawbuf_raw* raw) {
  int64_t* size = KEEP(malloc(sizeof *size));
  *size = rb->raw_size(raw);
  void* data = rb->raw_device_pointer(raw);
  return (XLA_FFI_Buffer){XLA_FFI_Buffer_STRUCT_SIZE, NULL, XLA_FFI_DataType_U8, data, 1, size};
}

XLA_FFI_Error* call_handler(XLA_FFI_Handler* handler, XLA_FFI_Buffer** arguments,
                            int argument_count, XLA_FFI_Buffer** results, int result_count) {
  XLA_FFI_ArgType argument_kinds[8];
  XLA_FFI_RetType result_kinds[8];
  for (int i = 0; i < 8; i++) {
    argument_kinds[i] = XLA_FFI_ArgType_BUFFER;
    result_kinds[i] = XLA_FFI_RetType_BUFFER;
  }
  XLA_FFI_CallFrame frame = {
      .struct_size = XLA_FFI_CallFrame_STRUCT_SIZE,
      .api = &api,
      .stage = XLA_FFI_ExecutionStage_EXECUTE,
      .args = {XLA_FFI_Args_STRUCT_SIZE, NULL, argument_count, argument_kinds, (void**)arguments},
      .rets = {XLA_FFI_Rets_STRUCT_SIZE, NULL, result_count, result_kinds, (void**)results}};
  the_stream();  // makes the context current, as XLA does
  XLA_FFI_Error* error = handler(&frame);
  CHECK(frame.args.args == (void**)arguments && frame.rets.rets == (void**)results);
  CHECK(!frame.future);
  return error ? KEEP((void*)error) : NULL;
}

void check_reports(const XLA_FFI_Error* error, int code, const char* part) {
  CHECK(error);
  CHECK_CONTAINS(error->message, part);
  CHECK_EQ(error->code, code);
}
