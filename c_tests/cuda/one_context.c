// Runs cases of the conformance suite in one process, since a GPU's context is slow to start.
//
// usage: one_context MODULE STATUS_FILE CASE...
//
// The suite is loaded anew for each case, which resets its variables and frees what it kept. Each
// name goes to the status file as its case starts. A case that fails or skips ends the process.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

extern char** environ;

static char** copy_of(char** list) {
  size_t count = 0;
  while (list[count]) count++;
  return memcpy(malloc((count + 1) * sizeof *list), list, (count + 1) * sizeof *list);
}

int main(int argc, char** argv) {
  FILE* status = argc > 2 ? fopen(argv[2], "a") : NULL;
  if (!status) FAIL("usage: one_context MODULE STATUS_FILE CASE...");
  CUcontext context;
  CU(cuDevicePrimaryCtxRetain, &context, device_at(0));
  char** environment = copy_of(environ);
  for (int i = 3; i < argc; i++) {
    fprintf(status, "%s\n", argv[i]);
    fflush(status);
    environ = copy_of(environment);
    void* suite = dlopen(argv[1], RTLD_NOW);
    if (!suite) FAIL("%s", dlerror());
    int (*run)(int, char**) = dlsym(suite, "main");
    int result = run(3, (char*[]){argv[1], "cuda", argv[i]});
    if (result) return result;
    dlclose(suite);
    CU(cuCtxSetCurrent, NULL);
  }
  return 0;
}
