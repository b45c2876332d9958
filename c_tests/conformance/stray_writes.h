// Plays a faulty kernel, and reads the reports that follow.

#pragma once

#include "fixture.h"

// Bytes at any offset from the start of `raw`, as a faulty kernel reaches them.
static inline rawbuf_raw* beyond(const rawbuf_raw* raw, int64_t offset, int64_t size) {
  void* address = (void*)((uintptr_t)rb->raw_device_pointer(raw) + offset);
  return raw_over(rb->raw_memory_space(raw), address, size);
}

static inline void poke(const rawbuf_raw* raw, int64_t offset, uint8_t byte) {
  RUN(raw_write, beyond(raw, offset, 1), 0, &byte, 1);
}

static inline rawbuf_violation violation_in(const rawbuf_report* report, size_t index) {
  rawbuf_violation violation = {.struct_size = sizeof violation};
  OK(rb->report_violation(report, index, &violation));
  return violation;
}
