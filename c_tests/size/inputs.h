// Every way in which the library's bookkeeping grows with what the caller gives it. One program
// runs these under a cap on memory, and another counts what they cost.

#pragma once

#include "pjrt_fixture.h"

typedef struct {
  const char* name;
  // Builds an input of `count` items, and measures one or more calls on it.
  void (*run)(size_t count);
  // Enough items to need several MiB.
  size_t count;
} Input;

extern const Input inputs[];
extern const size_t input_count;

// Repeats `call`, which gives a rawbuf_error, until the program has seen enough.
#define MEASURE(call) \
  for (start_measuring(#call); !measured(call);) continue

// Each program defines these. The second takes the error.
void start_measuring(const char* call);
bool measured(rawbuf_error* error);
