// rawbuf.hpp on a library that is older than it, and on one from dlopen.

#undef NDEBUG

#include <dlfcn.h>

#include <cassert>
#include <cstring>

#include "rawbuf.h"

#ifdef LATER_HEADER
#undef RAWBUF_API_VERSION
#define RAWBUF_API_VERSION 1000
#endif

#include "rawbuf.hpp"

#ifdef LATER_HEADER

// A library whose table ends before `raw_allocate`.
static const rawbuf_api* get_short_api(uint32_t version) {
  static rawbuf_api table = *rawbuf_get_api(1);
  table.struct_size = offsetof(rawbuf_api, raw_allocate);
  return version == 1 ? &table : nullptr;
}

static bool says_too_old(rawbuf::Error error) {
  return error.code() == RAWBUF_FAILED_PRECONDITION && std::strstr(error.message(), "for 1000");
}

int main() {
  rawbuf::Client client;
  assert(says_too_old(rawbuf::api().client_create(nullptr, client.out())));
  assert(says_too_old(rawbuf::api().client_default("cpu", client.out())));
  assert(!rawbuf::use(get_short_api));
  assert(says_too_old(rawbuf::api().raw_allocate(nullptr, 1, nullptr)));
}

#else

int main() {
  assert(!rawbuf::use(nullptr));
  void* library = dlopen(LIBRARY_PATH, RTLD_NOW);
  assert(rawbuf::use(reinterpret_cast<rawbuf::GetApi>(dlsym(library, "rawbuf_get_api"))));
  const rawbuf_client_config config = RAWBUF_CLIENT_CONFIG_INIT;
  rawbuf::Client client;
  rawbuf::check(rawbuf::api().client_create(&config, client.out()));
  assert(client);
}

#endif
