#include "driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void* optional_symbol(const char* name) {
  static void* library;
  const char* path = getenv("RAWBUF_CUDA_DRIVER");
  if (!library) library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) FAIL("cannot open the CUDA driver: %s", dlerror());
  return dlsym(library, name);
}

void* required_symbol(const char* name) {
  void* symbol = optional_symbol(name);
  if (!symbol) FAIL("the CUDA driver lacks %s", name);
  return symbol;
}

void check_result(TestPlace place, const char* name, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* error = NULL;
  TRY(cuGetErrorName, result, &error);
  test_fail(place, "%s gave %s (%d)", name, error ? error : "an unknown error", result);
}

CUdevice device_at(int ordinal) {
  CUdevice device;
  CU(cuInit, 0);
  CU(cuDeviceGet, &device, ordinal);
  return device;
}

CUcontext enter_device(int ordinal) {
  CUcontext context;
  CU(cuDevicePrimaryCtxRetain, &context, device_at(ordinal));
  CU(cuCtxSetCurrent, context);
  return context;
}

CUstream new_stream(void) {
  CUstream stream;
  CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

CUevent new_event(void) {
  CUevent event;
  CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
  return event;
}

uint8_t* new_pinned(size_t size) {
  void* data;
  CU(cuMemHostAlloc, &data, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  return data;
}

CUdeviceptr new_device_memory(size_t size) {
  CUdeviceptr address;
  CU(cuMemAlloc, &address, size);
  return address;
}

void upload(CUstream stream, CUdeviceptr to, const void* from, size_t size) {
  CU(cuMemcpyHtoDAsync, to, from, size, stream);
  CU(cuStreamSynchronize, stream);
}

void download(CUstream stream, void* to, CUdeviceptr from, size_t size) {
  CU(cuMemcpyDtoHAsync, to, from, size, stream);
  CU(cuStreamSynchronize, stream);
}

static uint8_t noise_at(size_t offset) {
  uint64_t mixed = (offset + 1) * 0x9E3779B97F4A7C15;
  return (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 >> 56;
}

void write_noise(void* to, size_t size) {
  for (size_t i = 0; i < size; i++) ((uint8_t*)to)[i] = noise_at(i);
}

void check_noise(const void* data, size_t size) {
  for (size_t i = 0; i < size; i++) {
    if (((const uint8_t*)data)[i] != noise_at(i)) FAIL("byte %zu of %zu is wrong", i, size);
  }
}
