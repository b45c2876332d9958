// Sizes past 32 bits, and memory that costs nothing until it is written.

#pragma once

#include <sys/mman.h>

#include "pjrt_fixture.h"

#define FOUR_GIB ((int64_t)1 << 32)

// A square array of bytes with this side is a little larger than 4 GiB.
#define SIDE ((int64_t)65601)
#define SQUARE "65601,65601"
#define HUGE_SIZE (SIDE * SIDE)
#define FLAT "4303491201"

// Zeros in host memory, which last until the process ends.
static inline uint8_t* host_pages(size_t size) {
  void* pages =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(pages != MAP_FAILED);
  madvise(pages, size, MADV_HUGEPAGE);
  return pages;
}

static inline uint8_t byte_at(const rawbuf_raw* raw, int64_t offset) {
  uint8_t byte;
  RUN(raw_read, raw, offset, &byte, 1);
  return byte;
}
