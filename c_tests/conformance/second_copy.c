#define _GNU_SOURCE
#include "second_copy.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "fixture.h"

void* open_second_copy(void) {
  Dl_info first;
  CHECK(dladdr(rb, &first));
  // The loader knows files by name and inode, so the copy stays open to keep its name its own.
  int from = open(first.dli_fname, O_RDONLY), to = memfd_create("second copy", MFD_CLOEXEC);
  CHECK(from >= 0 && to >= 0);
  while (sendfile(to, from, NULL, MIB) > 0) continue;
  close(from);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", to);
  void* library = dlopen(path, RTLD_NOW);
  if (!library) FAIL("%s", dlerror());
  return library;
}
