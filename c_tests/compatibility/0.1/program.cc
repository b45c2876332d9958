// What a user of release 0.1 of rawbuf.hpp could write. Never edit it.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <rawbuf.hpp>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

using std::is_same_v;

template <typename Type, typename Handle>
constexpr bool pin_owner() {
  using Base = rawbuf::Owner<Handle>;
  Type* owner = nullptr;
  static_assert(is_same_v<Type, Base> || is_same_v<Type, rawbuf::Error>);
  static_assert(std::is_base_of_v<Base, Type> && sizeof(Type) == sizeof(Handle*));
  static_assert(std::is_nothrow_default_constructible_v<Type>);
  static_assert(std::is_nothrow_constructible_v<Type, Handle*>);
  static_assert(std::is_nothrow_move_constructible_v<Type>);
  static_assert(std::is_nothrow_move_assignable_v<Type>);
  static_assert(std::is_nothrow_constructible_v<bool, const Type&>);
  static_assert(std::is_convertible_v<const Type&, const Handle*>);
  static_assert(std::is_convertible_v<typename Type::Out, Handle**>);
  static_assert(is_same_v<decltype(std::as_const(*owner).get()), Handle*>);
  static_assert(is_same_v<decltype(std::as_const(*owner).as_list()), Handle* const*>);
  static_assert(is_same_v<decltype(owner->out()), typename Type::Out>);
  static_assert(is_same_v<decltype(owner->release()), Handle*>);
  static_assert(noexcept(owner->reset()) && noexcept(owner->reset(owner->release())));
  return !owner;
}

// Destroying an owner makes the compiler find how its handle ends.
#define PIN_OWNER(Type, handle)                     \
  static_assert(pin_owner<rawbuf::Type, handle>()); \
  rawbuf::Type empty_##handle

PIN_OWNER(Buffer, rawbuf_buffer);
PIN_OWNER(Channels, rawbuf_channels);
PIN_OWNER(Client, rawbuf_client);
PIN_OWNER(Comparison, rawbuf_comparison);
PIN_OWNER(Delayed, rawbuf_delayed);
PIN_OWNER(Error, rawbuf_error);
PIN_OWNER(Event, rawbuf_event);
PIN_OWNER(Fulfiller, rawbuf_fulfiller);
PIN_OWNER(Hold, rawbuf_hold);
PIN_OWNER(Inbox, rawbuf_inbox);
PIN_OWNER(KernelBuffers, rawbuf_kernel_buffers);
PIN_OWNER(Promise, rawbuf_promise);
PIN_OWNER(Raw, rawbuf_raw);
PIN_OWNER(Redzones, rawbuf_redzones);
PIN_OWNER(Report, rawbuf_report);
PIN_OWNER(Shape, rawbuf_shape);
PIN_OWNER(Upload, rawbuf_upload);
PIN_OWNER(Writer, rawbuf_writer);

static_assert(is_same_v<decltype(rawbuf::api()), const rawbuf_api&> && noexcept(rawbuf::api()));
static_assert(std::is_base_of_v<std::runtime_error, rawbuf::Exception>);

const rawbuf_api& rb = rawbuf::api();

void expect(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, line, text);
  std::exit(1);
}

rawbuf_code outcome(const rawbuf::Event& event) {
  return rawbuf::Error(rb.event_wait(event, 30000)).code();
}

rawbuf::Error copy_text(const rawbuf_memory_space* memory, int64_t size, char* text) {
  rawbuf::Raw raw;
  rawbuf::Event event;
  RAWBUF_TRY(rb.raw_allocate(memory, size, raw.out()));
  RAWBUF_TRY(rb.raw_write(raw, 0, "abc", 4, nullptr, 0, event.out()));
  RAWBUF_TRY(rb.raw_read(raw, 0, text, 4, event.as_list(), 1, event.out()));
  return rb.event_wait(event, 30000);
}

void errors_travel(const rawbuf_memory_space* memory) {
  char text[4] = {};
  rawbuf::check(copy_text(memory, 4, text));
  EXPECT(std::strcmp(text, "abc") == 0);
  try {
    rawbuf::check(copy_text(memory, -1, text));
    EXPECT(false);
  } catch (const rawbuf::Exception& failure) {
    EXPECT(failure.code() == RAWBUF_INVALID_ARGUMENT);
  }
  rawbuf::Error error = rawbuf::catching([] { throw rawbuf::Exception(RAWBUF_NOT_FOUND, "no"); });
  EXPECT(error.code() == RAWBUF_NOT_FOUND && std::strcmp(error.message(), "no") == 0);
  EXPECT(rawbuf::Error(RAWBUF_ABORTED, "stop").code() == RAWBUF_ABORTED);
  EXPECT(!rawbuf::catching([] {}));
}

void owners_end_their_handles(const rawbuf_memory_space* memory) {
  char byte = 0;
  int releases = 0;
  auto count = [](void*, void* counter) { ++*static_cast<int*>(counter); };
  rawbuf::Raw first;
  rawbuf::check(rb.raw_wrap(memory, &byte, 1, 0, count, &releases, first.out()));
  rawbuf::Raw second = std::move(first);
  EXPECT(!first && second && releases == 0);
  second.reset();
  EXPECT(releases == 1);

  rawbuf::Promise promise;
  rawbuf::Event event;
  rawbuf::check(rb.promise_create(promise.out(), event.out()));
  rawbuf::check(rb.promise_set(promise.release(), nullptr));
  EXPECT(outcome(event) == RAWBUF_OK);
  rawbuf::check(rb.promise_create(promise.out(), event.out()));
  promise.reset();
  EXPECT(outcome(event) == RAWBUF_CANCELLED);
}

}  // namespace

int main() {
  rawbuf::Client client;
  const rawbuf_device* device;
  const rawbuf_memory_space* memory;
  rawbuf::check(rb.client_default("cpu", client.out()));
  rawbuf::check(rb.client_device(client, 0, &device));
  rawbuf::check(rb.device_memory_space(device, nullptr, &memory));
  errors_travel(memory);
  owners_end_their_handles(memory);
}
