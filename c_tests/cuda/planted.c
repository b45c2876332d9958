// An FFI handler with a bug, for jobs.py: it clears its f32 result, and one element more.

#include <string.h>

#include "driver.h"
#include "xla/ffi/api/c_api.h"

XLA_FFI_Error* overrun(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
    metadata->api_version.major_version = XLA_FFI_API_MAJOR;
    metadata->api_version.minor_version = XLA_FFI_API_MINOR;
    metadata->traits = 0;
    return NULL;
  }
  XLA_FFI_Buffer* result = frame->rets.rets[0];
  size_t size = (result->dims[0] + 1) * sizeof(float);
  XLA_FFI_Stream_Get_Args asked = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, .ctx = frame->ctx};
  XLA_FFI_Error* no_stream = frame->api->XLA_FFI_Stream_Get(&asked);
  if (no_stream) {
    frame->api->XLA_FFI_Error_Destroy(&(XLA_FFI_Error_Destroy_Args){
        XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, .error = no_stream});
    memset(result->data, 0, size);
  } else {
    CU(cuMemsetD8Async, (CUdeviceptr)result->data, 0, size, asked.stream);
  }
  return NULL;
}
