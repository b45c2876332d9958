// A module that links the library and registers a factory for as long as it is loaded.

#include <stdatomic.h>
#include <unistd.h>

#include "rawbuf.h"

// A context is a counter, which the factory raises before and after it lingers.
static rawbuf_error* module_factory(const rawbuf_source* source, void* user_data,
                                    rawbuf_raw** raw) {
  (void)user_data, (void)raw;
  atomic_int* steps = (atomic_int*)source->context;
  if (steps) {
    ++*steps;
    usleep(200 * 1000);
    ++*steps;
  }
  return rawbuf_get_api(RAWBUF_API_VERSION)->error_create(RAWBUF_NOT_FOUND, "asked the module");
}

RAWBUF_REGISTER_FACTORY(module_factory);
