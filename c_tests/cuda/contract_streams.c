// What the back end assumes of the order of work. Every case is legal on hardware.

#include <cudaTypedefs.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { SIZE = 8 << 20, REPEATS = 32, RANGE = 1024, RANGES = SIZE / RANGE };

// Device memory that a busy stream fills with noise only as its last step.
typedef struct {
  CUstream stream;
  CUdeviceptr device;
  uint8_t* result;  // pinned, and zero
  // Made beforehand, because making them may wait for the busy stream.
  CUstream idle[2];
  CUevent event;
} Slow;

static Slow start_slow_upload(void) {
  enter_device(0);
  Slow slow = {new_stream(), new_device_memory(SIZE), memset(new_pinned(SIZE), 0, SIZE),
               {new_stream(), new_stream()}, new_event()};
  uint8_t *zeros = memset(new_pinned(SIZE), 0, SIZE), *noise = new_pinned(SIZE);
  write_noise(noise, SIZE);
  for (int i = 0; i < REPEATS; i++) CU(cuMemcpyHtoDAsync, slow.device, zeros, SIZE, slow.stream);
  CU(cuMemcpyHtoDAsync, slow.device, noise, SIZE, slow.stream);
  return slow;
}

static void check_sees_the_upload(Slow slow, CUstream stream) {
  download(stream, slow.result, slow.device, SIZE);
  check_noise(slow.result, SIZE);
}

TEST(wait_keeps_its_record_when_the_event_is_recorded_again) {
  Slow slow = start_slow_upload();
  CU(cuEventRecord, slow.event, slow.stream);
  CU(cuStreamWaitEvent, slow.idle[0], slow.event, 0);
  CU(cuEventRecord, slow.event, slow.idle[1]);
  check_sees_the_upload(slow, slow.idle[0]);
}

TEST(wait_outlives_its_event_and_that_events_stream) {
  Slow slow = start_slow_upload();
  CU(cuEventRecord, slow.event, slow.stream);
  CU(cuStreamWaitEvent, slow.idle[0], slow.event, 0);
  CU(cuEventDestroy, slow.event);
  CU(cuStreamDestroy, slow.stream);
  check_sees_the_upload(slow, slow.idle[0]);
}

TEST(order_passes_through_an_empty_stream_to_the_default_stream) {
  Slow slow = start_slow_upload();
  CU(cuEventRecord, slow.event, slow.stream);
  CU(cuStreamWaitEvent, slow.idle[0], slow.event, 0);
  CU(cuEventRecord, slow.event, slow.idle[0]);
  CU(cuStreamWaitEvent, NULL, slow.event, 0);
  check_sees_the_upload(slow, NULL);
}

TEST(polling_alone_makes_progress_and_shows_the_bytes) {
  Slow slow = start_slow_upload();
  CU(cuMemcpyDtoHAsync, slow.result, slow.device, SIZE, slow.stream);
  CU(cuEventRecord, slow.event, slow.stream);
  CUresult result;
  while ((result = TRY(cuEventQuery, slow.event)) == CUDA_ERROR_NOT_READY) continue;
  CHECK_EQ(result, CUDA_SUCCESS);
  check_noise(slow.result, SIZE);
}

TEST(event_that_was_never_recorded_holds_nothing_up) {
  enter_device(0);
  CUstream stream = new_stream();
  CUevent event = new_event();
  CU(cuEventQuery, event);
  CU(cuStreamWaitEvent, stream, event, 0);
  CU(cuStreamSynchronize, stream);
}

// As many ranges as the back end puts in one call by default.
// Copies the device's bytes to the host memory that devices see at `mapped`, in shuffled ranges.
static void download_in_a_batch(Slow slow, CUdeviceptr mapped) {
  PFN_cuMemcpyBatchAsync_v13000 newer = optional_symbol("cuMemcpyBatchAsync_v2");
  PFN_cuMemcpyBatchAsync_v12080 older = optional_symbol("cuMemcpyBatchAsync");
  if (!newer && !older) SKIP("drivers before 12.8 have no batch copy");
  static CUdeviceptr to[RANGES], from[RANGES];
  static size_t sizes[RANGES];
  for (size_t i = 0; i < RANGES; i++) {
    size_t offset = i * 5 % RANGES * RANGE;
    to[i] = mapped + offset;
    from[i] = slow.device + offset;
    sizes[i] = RANGE;
  }
  CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  size_t first = 0, failed = 0;
  CHECK_EQ(newer ? newer(to, from, sizes, RANGES, &order, &first, 1, slow.stream)
                 : older(to, from, sizes, RANGES, &order, &first, 1, &failed, slow.stream),
           CUDA_SUCCESS);
  memset(sizes, 0, sizeof sizes);
  CU(cuStreamSynchronize, slow.stream);
}

TEST(batch_copy_reads_its_sources_in_stream_order_and_its_lists_at_once) {
  Slow slow = start_slow_upload();
  download_in_a_batch(slow, (CUdeviceptr)slow.result);
  check_noise(slow.result, SIZE);
}

TEST(batch_copy_reaches_registered_memory_at_its_device_address) {
  Slow slow = start_slow_upload();
  void* host = calloc(SIZE, 1);
  CUdeviceptr mapped;
  CU(cuMemHostRegister, host, SIZE, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  CU(cuMemHostGetDevicePointer, &mapped, host, 0);
  download_in_a_batch(slow, mapped);
  check_noise(host, SIZE);
}

// A consumer's per-thread stream cannot be named from another thread, so its release relies on this.
TEST(legacy_stream_waits_for_a_per_thread_stream) {
  Slow slow = start_slow_upload();
  CUevent uploaded = new_event(), downloaded = new_event();
  CU(cuEventRecord, uploaded, slow.stream);
  CU(cuStreamWaitEvent, CU_STREAM_PER_THREAD, uploaded, 0);
  CU(cuMemcpyDtoHAsync, slow.result, slow.device, SIZE, CU_STREAM_PER_THREAD);
  CU(cuEventRecord, downloaded, CU_STREAM_LEGACY);
  CU(cuEventSynchronize, downloaded);
  check_noise(slow.result, SIZE);
}

TEST(relaxed_thread_may_allocate_and_wait_beside_a_capture) {
  Slow slow = start_slow_upload();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUstreamCaptureStatus status;
  CUgraph graph;
  CU(cuStreamBeginCapture, slow.idle[0], CU_STREAM_CAPTURE_MODE_GLOBAL);
  CU(cuThreadExchangeStreamCaptureMode, &mode);
  CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  CU(cuMemFree, new_device_memory(1));
  CU(cuMemFreeHost, new_pinned(1));
  CU(cuEventRecord, slow.event, slow.stream);
  CU(cuEventSynchronize, slow.event);
  CU(cuEventQuery, slow.event);
  check_sees_the_upload(slow, slow.stream);
  CU(cuThreadExchangeStreamCaptureMode, &mode);
  CU(cuStreamIsCapturing, slow.idle[0], &status);
  CHECK_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  CU(cuStreamEndCapture, slow.idle[0], &graph);
}

TEST(query_tells_that_an_event_was_recorded_in_a_capture) {
  enter_device(0);
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUgraph graph;
  CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  CU(cuEventRecord, event, stream);
  CHECK_EQ(TRY(cuEventQuery, event), CUDA_ERROR_CAPTURED_EVENT);
  // The header does not say whether the query has invalidated the capture.
  TRY(cuStreamEndCapture, stream, &graph);
}
