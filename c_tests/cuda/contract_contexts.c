// What the back end assumes of contexts and peers. Every case is legal on hardware.

#include <string.h>

#include "driver.h"

enum { SIZE = 1 << 20 };

static bool is_active(CUdevice device) {
  unsigned flags;
  int active;
  CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
  return active;
}

static CUcontext pop(void) {
  CUcontext context;
  CU(cuCtxPopCurrent, &context);
  return context;
}

static void need_two_devices(void) {
  int count;
  CU(cuInit, 0);
  CU(cuDeviceGetCount, &count);
  if (count < 2) SKIP("needs a second device");
}

TEST(describing_a_device_starts_no_context) {
  CUdevice device = device_at(0);
  char name[256];
  size_t total;
  int unified;
  CU(cuDeviceGetName, name, sizeof name, device);
  CU(cuDeviceTotalMem, &total, device);
  CU(cuDeviceGetAttribute, &unified, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, device);
  CHECK(*name && total && unified);
  CHECK(!is_active(device));
}

TEST(primary_context_is_shared_and_lasts_until_the_last_release) {
  CUdevice device = device_at(0);
  CUcontext first, second;
  CU(cuDevicePrimaryCtxRetain, &first, device);
  CU(cuDevicePrimaryCtxRetain, &second, device);
  CHECK_EQ(first, second);
  CU(cuDevicePrimaryCtxRelease, device);
  CHECK(is_active(device));
  CU(cuDevicePrimaryCtxRelease, device);
  CHECK(!is_active(device));
}

TEST(context_may_be_pushed_on_top_of_itself) {
  CUcontext context = enter_device(0);
  CU(cuCtxPushCurrent, context);
  CHECK_EQ(pop(), context);
  CU(cuMemFree, new_device_memory(1));
  CHECK_EQ(pop(), context);
}

TEST(pop_restores_the_context_of_another_device) {
  need_two_devices();
  CUcontext ours = enter_device(1), callers = enter_device(0);
  CU(cuCtxPushCurrent, ours);
  CHECK_EQ(pop(), ours);
  CHECK_EQ(pop(), callers);
}

TEST(pinned_memory_and_events_serve_other_devices) {
  need_two_devices();
  enter_device(1);
  CUstream there = new_stream();
  CUevent staged = new_event();
  CUdeviceptr source = new_device_memory(SIZE);
  uint8_t *staging = new_pinned(SIZE), *result = new_pinned(SIZE);
  CU(cuMemsetD8Async, source, 7, SIZE, there);
  CU(cuMemcpyDtoHAsync, staging, source, SIZE, there);
  CU(cuEventRecord, staged, there);

  enter_device(0);
  CUstream here = new_stream();
  CUdeviceptr destination = new_device_memory(SIZE);
  CU(cuStreamWaitEvent, here, staged, 0);
  CU(cuMemcpyHtoDAsync, destination, staging, SIZE, here);
  download(here, result, destination, SIZE);
  CHECK_FILLED(result, 7, SIZE);
}

TEST(enabling_a_peer_twice_says_so_and_leaves_it_enabled) {
  need_two_devices();
  int reachable;
  CU(cuDeviceCanAccessPeer, &reachable, device_at(0), device_at(1));
  if (!reachable) SKIP("the first two devices are not peers");
  CUcontext peer = enter_device(1);
  CUdeviceptr source = new_device_memory(SIZE);
  uint8_t* host = new_pinned(SIZE);
  write_noise(host, SIZE);
  upload(new_stream(), source, host, SIZE);
  memset(host, 0, SIZE);

  CUcontext here = enter_device(0);
  CU(cuCtxEnablePeerAccess, peer, 0);
  CHECK_EQ(TRY(cuCtxEnablePeerAccess, peer, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  CUstream stream = new_stream();
  CUdeviceptr destination = new_device_memory(SIZE);
  CU(cuMemcpyPeerAsync, destination, here, source, peer, SIZE, stream);
  download(stream, host, destination, SIZE);
  check_noise(host, SIZE);
}
