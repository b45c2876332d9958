// Checked FFI handlers. The cases play XLA, with call frames declared by its own header.

#include <dlfcn.h>
#include <stdio.h>

#include "fixture.h"
#include "xla/ffi/api/c_api.h"

enum { SIZE = 13, INPUT = 7, OUTPUT = 9 };

// ---- XLA's side ----

struct XLA_FFI_Error {
  int code;
  char message[1024];
};

static void* stream;
static int runs;  // of the inner handler

static bool on_cuda(void) { return strcmp(test_backend(), "cpu") != 0; }

static void* driver_function(const char* name) {
  const char* path = getenv("RAWBUF_CUDA_DRIVER");
  void* function = dlsym(dlopen(path ? path : "libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function;
}

// Calls the driver, without its header: the list in brackets gives the parameters' types.
#define CU(name, types, ...) CHECK_EQ(((int(*) types)driver_function(#name))(__VA_ARGS__), 0)

static void start_stream(void) {
  if (!on_cuda() || stream) return;
  void* context;
  CU(cuDevicePrimaryCtxRetain, (void**, int), &context, 0);
  CU(cuCtxPushCurrent_v2, (void*), context);
  CU(cuStreamCreate, (void**, unsigned), &stream, 1);
}

// A kernel. On CUDA it is only queued in the call's stream.
static void store(void* data, int64_t offset, uint8_t byte, size_t size) {
  void* address = (void*)((uintptr_t)data + offset);
  if (on_cuda()) {
    CU(cuMemsetD8Async, (void*, uint8_t, size_t, void*), address, byte, size, stream);
  } else {
    memset(address, byte, size);
  }
}

static void copy(void* to, const void* from, size_t size) {
  if (on_cuda()) {
    CU(cuMemcpyDtoDAsync_v2, (void*, const void*, size_t, void*), to, from, size, stream);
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

static XLA_FFI_Error* not_found(const char* message) {
  return create_error(
      &(XLA_FFI_Error_Create_Args){.message = message, .errc = XLA_FFI_Error_Code_NOT_FOUND});
}

static void destroy_error(XLA_FFI_Error_Destroy_Args* args) { free(args->error); }

static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* args) {
  args->stream = stream;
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

// Runs (u8[n], token) -> u8[n], after earlier work in the stream that fills the argument.
static XLA_FFI_Error* execute(XLA_FFI_Handler* handler, rawbuf_raw* from, rawbuf_raw* to) {
  XLA_FFI_Buffer argument = {XLA_FFI_Buffer_STRUCT_SIZE,   NULL, XLA_FFI_DataType_U8,
                             rb->raw_device_pointer(from), 1,    DIMS(rb->raw_size(from))};
  XLA_FFI_Buffer result = argument, token = {.dtype = XLA_FFI_DataType_TOKEN};
  result.data = rb->raw_device_pointer(to);
  XLA_FFI_ArgType kinds[] = {XLA_FFI_ArgType_BUFFER, XLA_FFI_ArgType_BUFFER};
  XLA_FFI_RetType result_kind = XLA_FFI_RetType_BUFFER;
  void *arguments[] = {&argument, &token}, *results[] = {&result};
  XLA_FFI_CallFrame frame = {.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE,
                             .api = &api,
                             .stage = XLA_FFI_ExecutionStage_EXECUTE,
                             .args = {XLA_FFI_Args_STRUCT_SIZE, NULL, 2, kinds, arguments},
                             .rets = {XLA_FFI_Rets_STRUCT_SIZE, NULL, 1, &result_kind, results}};
  start_stream();
  if (*argument.dims) store(argument.data, 0, INPUT, *argument.dims);
  int runs_before = runs;
  XLA_FFI_Error* error = handler(&frame);
  // A call that was refused has not waited for that work, which must end before the buffers do.
  if (on_cuda() && runs == runs_before) CU(cuStreamSynchronize, (void*), stream);
  CHECK(frame.args.args == arguments && frame.rets.rets == results && !frame.future);
  return error ? KEEP((void*)error) : NULL;
}

// ---- The handler ----

// It copies `size` bytes, does any of the rest, and notes what it saw.
static struct {
  size_t size;
  bool strays_from_result, strays_from_argument, fails, gives_future;
  int64_t offset;
  uint8_t byte;
} plan = {.size = SIZE};
static XLA_FFI_Buffer* seen_result;
static bool saw_alias;

static XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  runs++;
  if (frame->extension_start) {
    ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata->traits = 3;
    return NULL;
  }
  if (frame->stage != XLA_FFI_ExecutionStage_EXECUTE) return not_found("another stage");
  XLA_FFI_Buffer* seen_argument = frame->args.args[0];
  seen_result = frame->rets.rets[0];
  saw_alias = seen_argument->data == seen_result->data;
  if (!saw_alias) copy(seen_result->data, seen_argument->data, plan.size);
  if (plan.strays_from_result) store(seen_result->data, plan.offset, plan.byte, 1);
  if (plan.strays_from_argument) store(seen_argument->data, plan.offset, plan.byte, 1);
  if (plan.gives_future) frame->future = (XLA_FFI_Future*)&plan;
  return plan.fails ? not_found("its own error") : NULL;
}

#define CHECKED(...) checked((rawbuf_check_options){sizeof(rawbuf_check_options), __VA_ARGS__})

static XLA_FFI_Handler* checked(rawbuf_check_options options) {
  void* wrapped;
  OK(rb->handler_checked(handler, on_cuda() ? "cuda" : "cpu", &options, &wrapped));
  return wrapped;
}

static XLA_FFI_Error* run(XLA_FFI_Handler* wrapped) {
  return execute(wrapped, raw_filled(SIZE, 0), raw_filled(SIZE, 0));
}

static void check_reports(const XLA_FFI_Error* error, int code, const char* part) {
  CHECK(error);
  CHECK_CONTAINS(error->message, part);
  CHECK_EQ(error->code, code);
}

#define REPORTS(code, part, error) check_reports(error, XLA_FFI_Error_Code_##code, part)

// ---- Cases ----

TEST(checked_handler_follows_the_stream_and_gives_its_result) {
  for (int strict = 0; strict < 2; strict++) {
    rawbuf_raw* result = raw_filled(SIZE, 0);
    CHECK(!execute(CHECKED(0, strict, strict), raw_filled(SIZE, 0), result));
    CHECK_HOLDS_ONLY(result, INPUT);
  }
  CHECK_EQ(runs, 2);
}

TEST(checked_handler_names_the_buffer_and_the_side) {
  plan.strays_from_result = true;
  plan.offset = SIZE;
  REPORTS(DATA_LOSS, "result 0 (u8[13]): 1 byte written on the right", run(CHECKED(.width = 0)));
  plan.strays_from_argument = true;
  plan.offset = -512;
  XLA_FFI_Error* error = run(CHECKED(.width = 512));
  REPORTS(DATA_LOSS, "argument 0 (u8[13]): 1 byte written on the left, at byte 512", error);
  REPORTS(DATA_LOSS, "result 0 (u8[13]): 1 byte written on the left, at byte 512", error);
}

TEST(checked_handler_guards_a_call_whose_buffers_are_all_empty) {
  rawbuf_raw* empty = NEW(raw, raw_slice, raw_filled(SIZE, 0), 0, 0);
  plan.size = 0;
  CHECK(!execute(CHECKED(.width = 256), empty, empty));
  plan.strays_from_result = true;
  REPORTS(DATA_LOSS, "result 0 (u8[0]): 1 byte written on the right",
          execute(CHECKED(.width = 256), empty, empty));
}

TEST(checked_handler_finds_a_byte_that_equals_one_pattern) {
  plan.strays_from_result = true;
  plan.offset = SIZE;
  plan.byte = 0xA0;  // the pattern of the second buffer, in the first call
  CHECK(!run(CHECKED(.width = 256)));
  REPORTS(DATA_LOSS, "on the right", run(CHECKED(.width = 256)));
}

TEST(checked_handler_keeps_an_alias) {
  plan.strays_from_result = true;
  plan.byte = OUTPUT;
  rawbuf_raw* both = raw_filled(SIZE, 0);
  CHECK(!execute(CHECKED(256, true, true), both, both));
  CHECK(saw_alias);
  CHECK_EQ(contents(both)[0], OUTPUT);
  CHECK_FILLED(contents(both) + 1, INPUT, SIZE - 1);
}

TEST(checked_handler_reports_a_modified_input) {
  plan.strays_from_argument = true;
  plan.offset = 5;
  CHECK(!run(CHECKED(.width = 256)));
  REPORTS(DATA_LOSS, "argument 0 (u8[13]): input modified in 1 of 13 values; element 5",
          run(CHECKED(.width = 256, .modified_inputs = true)));
}

TEST(checked_handler_reports_unwritten_bytes) {
  plan.size = SIZE - 2;
  CHECK(!run(CHECKED(.width = 256)));
  REPORTS(DATA_LOSS, "result 0 (u8[13]): 2 bytes never written, at bytes 11..12",
          run(CHECKED(.width = 256, .unwritten_results = true)));
}

TEST(checked_handler_passes_on_an_error) {
  plan.fails = true;
  XLA_FFI_Error* error = run(CHECKED(.width = 256));
  REPORTS(NOT_FOUND, "", error);
  CHECK_STR_EQ(error->message, "its own error");
}

TEST(checked_handler_forwards_metadata_and_other_stages) {
  XLA_FFI_Metadata metadata = {.struct_size = XLA_FFI_Metadata_STRUCT_SIZE};
  XLA_FFI_Metadata_Extension query = {{sizeof query, XLA_FFI_Extension_Metadata, NULL}, &metadata};
  XLA_FFI_CallFrame frame = {.extension_start = &query.extension_base,
                             .stage = XLA_FFI_ExecutionStage_EXECUTE};
  CHECK(!CHECKED(.width = 0)(&frame));
  CHECK_EQ(metadata.traits, on_cuda() ? 2 : 3);
  frame = (XLA_FFI_CallFrame){.stage = XLA_FFI_ExecutionStage_PREPARE};
  REPORTS(NOT_FOUND, "another stage", KEEP((void*)CHECKED(.width = 0)(&frame)));
}

TEST(checked_handler_refuses_the_wrong_platform) {
  void* wrapped;
  OK(rb->handler_checked(handler, on_cuda() ? "cpu" : "cuda", NULL, &wrapped));
  REPORTS(FAILED_PRECONDITION, "wrapped for the platform", run(wrapped));
  CHECK_EQ(runs, 0);
}

TEST(checked_handler_refuses_a_future_and_keeps_its_memory) {
  rawbuf_client* client = NEW(client, client_default, on_cuda() ? "cuda" : "cpu");
  plan.gives_future = true;
  REPORTS(UNIMPLEMENTED, "returned a future", run(CHECKED(.width = 256)));
  REPORTS(UNIMPLEMENTED, "returned a future", run(CHECKED(.width = 256)));
  CHECK_EQ(runs, 1);
  CHECK_EQ(seen_result->dims[0], SIZE);
  CHECK_GE(stats_of(space_of(client, 0, "device")).bytes_in_use, 2 * (2 * 256 + SIZE));
}

TEST(checked_handlers_are_reused_and_run_out) {
  XLA_FFI_Handler* first = CHECKED(.width = 1);
  for (int width = 2; width <= 256; width++) CHECK(CHECKED(.width = width) != first);
  REFUSED(RESOURCE_EXHAUSTED, "all 256 entry points", handler_checked, handler, "cpu", NULL);
  CHECK(CHECKED(.width = 1) == first);
  CHECK(!run(CHECKED(.width = 256)));
}

TEST(checked_handler_refuses_bad_arguments) {
  rawbuf_check_options negative = {sizeof negative, -1, 0, 0}, unsized = {0};
  REFUSED(INVALID_ARGUMENT, "`handler` is null", handler_checked, NULL, "cpu", NULL);
  REFUSED(INVALID_ARGUMENT, "`platform` is null", handler_checked, handler, NULL, NULL);
  REFUSED(INVALID_ARGUMENT, "tpu", handler_checked, handler, "tpu", NULL);
  REFUSED(INVALID_ARGUMENT, "negative", handler_checked, handler, "cpu", &negative);
  REFUSED(INVALID_ARGUMENT, "struct_size", handler_checked, handler, "cpu", &unsized);
}
