// FFI handlers for test_checked.py, written with jaxlib's C++ binding and unaware of rawbuf.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using FloatResult = ffi::Result<Floats>;

#define HANDLER(name, function, binding) XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, binding)

// Doubles the elements from `first` up to `end`. Any outside the array get a 1.
static ffi::Error Double(Floats x, FloatResult y, int64_t first, int64_t end) {
  if (first > end) return ffi::Error::InvalidArgument("the range runs backwards");
  int64_t count = x.element_count();
  for (int64_t i = first; i < end; i++) {
    y->typed_data()[i] = i >= 0 && i < count ? 2 * x.typed_data()[i] : 1;
  }
  return ffi::Error::Success();
}
HANDLER(double_range, Double,
        ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attr<int64_t>("first").Attr<int64_t>("end"));

// Adds one to the result, which holds the argument only if the two are aliased.
static ffi::Error Increment(Floats x, FloatResult y, int64_t end) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("not aliased");
  for (int64_t i = 0; i < end; i++) y->typed_data()[i] += 1;
  return ffi::Error::Success();
}
HANDLER(increment, Increment, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attr<int64_t>("end"));

// Copies `size` bytes, then stores `byte` at `offset` from the start of the argument, unless
// that is 0.
static ffi::Error Copy(ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y, int64_t size,
                       int64_t offset, int64_t byte) {
  auto* from = static_cast<uint8_t*>(x.untyped_data());
  std::copy_n(from, size, static_cast<uint8_t*>(y->untyped_data()));
  if (offset != 0) from[offset] = byte;
  return ffi::Error::Success();
}
HANDLER(copy_bytes, Copy,
        ffi::Ffi::Bind()
            .Arg<ffi::AnyBuffer>()
            .Ret<ffi::AnyBuffer>()
            .Attr<int64_t>("size")
            .Attr<int64_t>("offset")
            .Attr<int64_t>("byte"));

// Counts the calls of one compiled program.
struct Counter {
  static ffi::TypeId id;
  int calls = 0;
};
ffi::TypeId Counter::id = {};

extern "C" const void* counter_type_id() { return &Counter::id; }
extern "C" const void* counter_type_info() {
  static auto info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

static ffi::ErrorOr<std::unique_ptr<Counter>> NewCounter() { return std::make_unique<Counter>(); }
HANDLER(new_counter, NewCounter, ffi::Ffi::BindInstantiate());

static ffi::Error Count(Counter* counter, FloatResult y) {
  *y->typed_data() = ++counter->calls;
  return ffi::Error::Success();
}
HANDLER(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Floats>());

// Starts work that ends only in finish_later().
static std::optional<ffi::Promise> promise;
static std::optional<FloatResult> late_result;

static ffi::Future Start(FloatResult y) {
  late_result = y;
  return ffi::Future(promise.emplace());
}
HANDLER(start, Start, ffi::Ffi::Bind().Ret<Floats>());

extern "C" int finish_later() {
  int count = (*late_result)->element_count();
  std::fill_n((*late_result)->typed_data(), count, 1.0f);
  promise->SetAvailable();
  return count;
}
