// Calls RAWBUF_CUDA_DRIVER, or else libcuda.so.1, with the names and types of NVIDIA's header.

#pragma once

#include <cuda.h>

#include "harness.h"

// Gives the result of a call. The header's macros pick the version of `name`.
#define TRY(name, ...)                                           \
  ({                                                             \
    static __typeof__(name)* cu_symbol;                          \
    if (!cu_symbol) cu_symbol = required_symbol(QUOTED(name));   \
    cu_symbol(__VA_ARGS__);                                      \
  })
#define QUOTED(name) #name

// The call succeeds.
#define CU(name, ...) check_result(TEST_HERE, #name, TRY(name, __VA_ARGS__))

// Null if the driver lacks it.
void* optional_symbol(const char* name);
void* required_symbol(const char* name);
void check_result(TestPlace place, const char* name, CUresult result);

// Initialises the driver too.
CUdevice device_at(int ordinal);

// Retains a device's primary context, and makes it current.
CUcontext enter_device(int ordinal);

// These are made with the flags that the back end uses, in the current context.
CUstream new_stream(void);
CUevent new_event(void);
uint8_t* new_pinned(size_t size);
CUdeviceptr new_device_memory(size_t size);

// Copies that have ended when they return.
void upload(CUstream stream, CUdeviceptr to, const void* from, size_t size);
void download(CUstream stream, void* to, CUdeviceptr from, size_t size);

// Bytes with no period, and a check that they are still the same.
void write_noise(void* to, size_t size);
void check_noise(const void* data, size_t size);
