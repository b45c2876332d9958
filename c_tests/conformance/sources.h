// Other libraries' objects to alias. The tensors are declared by DLPack's own header.

#pragma once

#include "dlpack/dlpack.h"
#include "fixture.h"
#include "xla/pjrt/c/pjrt_c_api.h"

// A source of RAWBUF_SOURCE_<type>, with any further fields. Its release raises `releases`.
#define SOURCE(type, pointer, ...) \
  counting_releases(STRUCT(source, .kind = RAWBUF_SOURCE_##type, .object = pointer, __VA_ARGS__))

extern atomic_int releases;
rawbuf_source* counting_releases(rawbuf_source* source);

// That release, whose user data must be the object.
void release_object(void* object, void* user_data);

// The counter gets to `expected`, and stays there.
#define SETTLES_AT(counter, expected)    \
  do {                                   \
    EVENTUALLY((counter) >= (expected)); \
    sleep_ms(MOMENT_MS);                 \
    CHECK_EQ((int)(counter), expected);  \
  } while (0)

// The space of this kind of the first device of a default client.
const rawbuf_memory_space* default_space(const char* backend, const char* kind);

// ---- DLPack ----

// What DLPack calls device_memory().
DLDevice dlpack_device(void);

// One array in both forms. Either deleter raises `deletions`.
typedef struct {
  DLManagedTensorVersioned versioned;
  DLManagedTensor legacy;
} Tensor;

extern atomic_int deletions;
Tensor* new_tensor(DLTensor array);

// A u8 vector over all of `raw`.
DLTensor bytes_in(const rawbuf_raw* raw, DLDevice device);

// ---- Another plugin: a second copy of the library ----

// Evaluates an expression with `rb` as that copy's table.
#define THEIRS(...)                                                                     \
  ({                                                                                    \
    const rawbuf_api* ours __attribute__((cleanup(restore_table))) = use_their_table(); \
    __VA_ARGS__;                                                                        \
  })

const rawbuf_api* use_their_table(void);
void restore_table(const rawbuf_api** ours);

const PJRT_Api* their_plugin(void);

// The space of this kind of their client's first device.
const rawbuf_memory_space* their_space(const char* kind);

// The PJRT handle of one of their buffers, kept.
PJRT_Buffer* their_pjrt(const rawbuf_buffer* buffer);
