// Checked FFI handlers.

#include "xla_calls.h"

enum { SIZE = 13, INPUT = 7, OUTPUT = 9 };

static int runs;  // of the inner handler
static bool has_token = true;

// Runs (u8[n], token) -> u8[n], after earlier work in the stream that fills the argument.
static XLA_FFI_Error* execute(XLA_FFI_Handler* handler, rawbuf_raw* from, rawbuf_raw* to) {
  XLA_FFI_Buffer argument = as_buffer(from), result = as_buffer(to);
  XLA_FFI_Buffer token = {.dtype = XLA_FFI_DataType_TOKEN};
  XLA_FFI_Buffer* arguments[] = {&argument, &token};
  if (*argument.dims) store(argument.data, 0, INPUT, *argument.dims);
  int runs_before = runs;
  XLA_FFI_Error* error = call_handler(handler, arguments, 1 + has_token, BUFFERS(&result));
  // A call that was refused has not waited for that work, which must end before the buffers do.
  if (runs == runs_before) finish_stream();
  return error;
}

// ---- The handler ----

// It copies `size` bytes, does any of the rest, and notes what it saw.
static struct {
  size_t size;
  bool strays_from_result, strays_from_argument, reads, fails, gives_future;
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
  if (!saw_alias) copy_bytes(seen_result->data, seen_argument->data, plan.size);
  if (plan.strays_from_result) store(seen_result->data, plan.offset, plan.byte, 1);
  if (plan.strays_from_argument) store(seen_argument->data, plan.offset, plan.byte, 1);
  if (plan.reads) copy_bytes(seen_result->data, (char*)seen_argument->data + plan.offset, 1);
  if (plan.gives_future) frame->future = (XLA_FFI_Future*)&plan;
  return plan.fails ? not_found("its own error") : NULL;
}

// The handler, wrapped with these options; or with `options` and these extras.
#define CHECKED(...)                                                      \
  ((XLA_FFI_Handler*)GET(void*, handler_checked, handler, test_backend(), \
                         STRUCT(check_options, __VA_ARGS__)))
#define CHECKED_WITH(options, ...)                                   \
  GET(void*, handler_checked_with, handler, test_backend(), options, \
      STRUCT(check_extras, __VA_ARGS__))

static XLA_FFI_Error* run(XLA_FFI_Handler* wrapped) {
  return execute(wrapped, raw_filled(SIZE, 0), raw_filled(SIZE, 0));
}

// ---- Cases ----

TEST(checked_handler_follows_the_stream_and_gives_its_result) {
  for (int all = 0; all < 2; all++) {
    rawbuf_raw* result = raw_filled(SIZE, 0);
    CHECK(!execute(CHECKED(.modified_inputs = all, .unwritten_results = all), raw_filled(SIZE, 0), result));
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
  plan.byte = 0x82;  // the pattern of the second buffer, in the first call
  CHECK(!run(CHECKED(.width = 256)));
  REPORTS(DATA_LOSS, "on the right", run(CHECKED(.width = 256)));
}

TEST(checked_handler_keeps_an_alias) {
  plan.strays_from_result = true;
  plan.byte = OUTPUT;
  rawbuf_raw* both = raw_filled(SIZE, 0);
  CHECK(!execute(CHECKED(.width = 256, .modified_inputs = true, .unwritten_results = true), both, both));
  CHECK(saw_alias);
  CHECK_EQ(contents(both)[0], OUTPUT);
  CHECK_FILLED(contents(both) + 1, INPUT, SIZE - 1);
}

TEST(checked_handler_reports_a_modified_input) {
  plan.strays_from_argument = true;
  plan.offset = 5;
  const char* report = "argument 0 (u8[13]): input modified in 1 of 13 values; element 5";
  REPORTS(DATA_LOSS, report, run(CHECKED(.width = 0)));
  REPORTS(DATA_LOSS, report, run(CHECKED(.modified_inputs = true)));
  CHECK(!run(CHECKED(.modified_inputs = RAWBUF_OFF)));
}

TEST(checked_handler_reports_unwritten_bytes) {
  void* pure = CHECKED_WITH(STRUCT(check_options, .unwritten_results = true), .is_pure = true);
  has_token = false;
  plan.size = SIZE - 2;
  CHECK(!run(CHECKED(.width = 256)));
  REPORTS(DATA_LOSS, "result 0 (u8[13]): 2 bytes never written, at bytes 11..12", run(pure));
}

TEST(checked_handler_runs_once_unless_it_is_known_to_be_pure) {
  has_token = false;
  for (int is_pure = 0; is_pure < 2; is_pure++) {
    void* strict = CHECKED_WITH(NULL, .strict = true, .is_pure = is_pure);
    runs = 0;
    CHECK(!run(strict));
    CHECK_EQ(runs, is_pure ? 4 : 1);
    int64_t counted, gaps;
    const char* first_gap;
    OK(rb->handler_coverage(strict, &counted, &gaps, &first_gap));
    CHECK(counted == runs && gaps == 0 && !*first_gap);
  }
}

TEST(checked_handler_finds_a_stray_read_by_repeating_the_call) {
  void* strict = CHECKED_WITH(NULL, .name = "copy", .strict = true, .is_pure = true);
  plan.reads = true;
  plan.offset = SIZE + 2;
  CHECK(!run(strict));
  CHECK_EQ(runs, 1);  // A token stands for side effects.
  has_token = false;
  REPORTS(DATA_LOSS, "copy: argument 0 (u8[13]): read on the right, at byte 2 past", run(strict));
  plan.offset = 2;
  rawbuf_raw* result = raw_filled(SIZE, 0);
  CHECK(!execute(strict, raw_filled(SIZE, 0), result));
  CHECK_HOLDS_ONLY(result, INPUT);
  int64_t calls, failures, partial;
  OK(rb->handler_counts(strict, &calls, &failures, &partial));
  CHECK(calls == 3 && failures == 1 && partial == 1);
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
  void* wrapped = GET(void*, handler_checked, handler, on_cuda() ? "cpu" : "cuda", NULL);
  REPORTS(FAILED_PRECONDITION, "wrapped for the platform", run(wrapped));
  CHECK_EQ(runs, 0);
}

TEST(checked_handler_refuses_a_future_and_keeps_its_memory) {
  rawbuf_client* client = NEW(client, client_default, test_backend());
  plan.gives_future = true;
  REPORTS(UNIMPLEMENTED, "returned a future", run(CHECKED(.width = 256)));
  REPORTS(UNIMPLEMENTED, "returned a future", run(CHECKED(.width = 256)));
  CHECK_EQ(runs, 1);
  CHECK_EQ(seen_result->dims[0], SIZE);
  CHECK_GE(stats_of(space_of(client, 0, "device")).bytes_in_use, 2 * (2 * 256 + SIZE));
}

TEST(checked_handlers_are_reused_and_run_out) {
  XLA_FFI_Handler* first = CHECKED(.width = 1);
  for (int width = 2; width <= 4096; width++) CHECK(CHECKED(.width = width) != first);
  REFUSED(RESOURCE_EXHAUSTED, "all 4096 entry points", handler_checked, handler, "cpu", NULL);
  CHECK(CHECKED(.width = 1) == first);
  CHECK(!run(CHECKED(.width = 256)));
}

TEST(checked_handler_refuses_bad_arguments) {
  rawbuf_check_options negative = {sizeof negative, .width = -1}, unsized = {0};
  REFUSED(INVALID_ARGUMENT, "`handler` is null", handler_checked, NULL, "cpu", NULL);
  REFUSED(INVALID_ARGUMENT, "`platform` is null", handler_checked, handler, NULL, NULL);
  REFUSED(INVALID_ARGUMENT, "tpu", handler_checked, handler, "tpu", NULL);
  REFUSED(INVALID_ARGUMENT, "negative", handler_checked, handler, "cpu", &negative);
  REFUSED(INVALID_ARGUMENT, "struct_size", handler_checked, handler, "cpu", &unsized);
}
