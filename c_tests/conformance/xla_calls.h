// Plays XLA: calls FFI handlers, with call frames declared by its own header.

#pragma once

#include "fixture.h"
#include "xla/ffi/api/c_api.h"

struct XLA_FFI_Error {
  int code;
  char message[1024];
};

// Kernels. On CUDA they are only queued in XLA's stream, which `finish_stream` waits for.
void store(void* data, int64_t offset, uint8_t byte, size_t size);
void copy_bytes(void* to, const void* from, size_t size);
void finish_stream(void);

// All of a raw buffer, as u8[n].
XLA_FFI_Buffer as_buffer(const rawbuf_raw* raw);

// The two arguments of a list of buffers.
#define BUFFERS(...) (XLA_FFI_Buffer*[]){__VA_ARGS__}, COUNT(((XLA_FFI_Buffer*[]){__VA_ARGS__}))

// Gives the handler's error, kept, or null. There are at most 8 buffers of each kind.
XLA_FFI_Error* call_handler(XLA_FFI_Handler* handler, XLA_FFI_Buffer** arguments,
                            int argument_count, XLA_FFI_Buffer** results, int result_count);

XLA_FFI_Error* not_found(const char* message);

#define REPORTS(code, part, error) check_reports(error, XLA_FFI_Error_Code_##code, part)
void check_reports(const XLA_FFI_Error* error, int code, const char* part);
