// rawbuf.hpp. This is built twice: with exceptions, and without.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <vector>

#include "rawbuf.hpp"

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) expect(!rawbuf::Error(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

using namespace rawbuf;

void expect(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, line, text);
  std::exit(1);
}

template <typename... Owners>
constexpr bool are_move_only =
    ((std::is_nothrow_move_constructible_v<Owners> && std::is_nothrow_move_assignable_v<Owners> &&
      !std::is_copy_constructible_v<Owners> && !std::is_copy_assignable_v<Owners> &&
      sizeof(Owners) == sizeof(void*)) &&
     ...);

static_assert(are_move_only<Buffer, Channels, Client, Delayed, Error, Event, Fulfiller, Hold, Inbox,
                            Promise, Raw, Redzones, Report, Shape, Upload, Writer>);
static_assert(std::is_convertible_v<Promise&, const rawbuf_promise*>);
static_assert(!std::is_convertible_v<Promise&, rawbuf_promise*>, "consuming needs release()");

const rawbuf_api& rb = api();
const rawbuf_memory_space* memory;

rawbuf_code outcome(const Event& event) { return Error(rb.event_wait(event, 30000)).code(); }

// A raw buffer that counts its release.
Raw counted(int* releases) {
  static char byte;
  auto count = [](void*, void* counter) { ++*static_cast<int*>(counter); };
  Raw raw;
  OK(rb.raw_wrap(memory, &byte, 1, 0, count, releases, raw.out()));
  return raw;
}

void moves_destroy_each_handle_once() {
  int first = 0, second = 0;
  {
    Raw raw = counted(&first);
    std::vector<Raw> kept;
    kept.push_back(std::move(raw));
    kept.resize(100);
    EXPECT(!raw && kept[0] && first == 0);
    kept[0] = counted(&second);
    EXPECT(first == 1 && second == 0);
    kept[0] = std::move(kept.front());
    EXPECT(rb.raw_size(kept[0]) == 1 && second == 0);
  }
  EXPECT(first == 1 && second == 1);
}

void release_gives_the_handle_up() {
  int releases = 0;
  rawbuf_raw* handle = counted(&releases).release();
  EXPECT(releases == 0);
  Raw(handle).reset();
  EXPECT(releases == 1);
}

void out_replaces_a_handle_only_on_success() {
  int releases = 0;
  Raw raw = counted(&releases);
  EXPECT(Error(rb.raw_slice(raw, 0, 2, raw.out())));
  EXPECT(rb.raw_size(raw) == 1 && releases == 0);
  OK(rb.raw_allocate(memory, 7, raw.out()));
  EXPECT(rb.raw_size(raw) == 7 && releases == 1);
}

void one_event_can_chain_work() {
  Raw raw;
  Promise gate;
  Event event;
  char text[4] = {};
  OK(rb.raw_allocate(memory, 4, raw.out()));
  OK(rb.promise_create(gate.out(), event.out()));
  OK(rb.raw_write(raw, 0, "abc", 4, event.as_list(), 1, event.out()));
  OK(rb.raw_read(raw, 0, text, 4, event.as_list(), 1, event.out()));
  EXPECT(!rb.event_is_done(event));
  OK(rb.promise_set(gate.release(), nullptr));
  EXPECT(outcome(event) == RAWBUF_OK && std::strcmp(text, "abc") == 0);
}

// Each temporary owner below ends with its statement.
void dropped_duties_cancel_what_waits() {
  Shape shape;
  Event event;
  Raw raw;
  Buffer buffer;
  OK(rb.shape_parse("u8[4]", shape.out()));

  OK(rb.promise_create(Promise().out(), event.out()));
  EXPECT(outcome(event) == RAWBUF_CANCELLED);

  OK(rb.raw_delayed(memory, 4, raw.out(), Delayed().out()));
  OK(rb.raw_allocation_event(raw, event.out()));
  EXPECT(outcome(event) == RAWBUF_CANCELLED);

  OK(rb.buffer_placeholder(memory, shape, buffer.out(), Fulfiller().out()));
  OK(rb.buffer_ready_event(buffer, event.out()));
  EXPECT(outcome(event) == RAWBUF_CANCELLED);

  OK(rb.upload_create(memory, shape, buffer.out(), Upload().out()));
  OK(rb.buffer_ready_event(buffer, event.out()));
  EXPECT(outcome(event) == RAWBUF_CANCELLED);

  Channels channels;
  auto drop_writer = [](rawbuf_writer* writer, void*) { Writer owner(writer); };
  OK(rb.channels_create(channels.out()));
  OK(rb.channels_on_receive(channels, 1, drop_writer, nullptr));
  OK(rb.raw_allocate(memory, 4, raw.out()));
  OK(rb.channels_receive(channels, 1, raw, nullptr, 0, event.out()));
  EXPECT(outcome(event) == RAWBUF_CANCELLED);
}

void dropped_donation_gives_the_buffer_back() {
  Shape shape;
  Buffer buffer;
  Hold hold;
  OK(rb.shape_parse("u8[4]", shape.out()));
  OK(rb.buffer_allocate(memory, shape, buffer.out()));
  OK(rb.buffer_hold(buffer, RAWBUF_HOLD_DONATION, hold.out()));
  EXPECT(rb.buffer_is_deleted(buffer));
  hold.reset();
  EXPECT(!rb.buffer_is_deleted(buffer));
}

Error allocate(int64_t size, int* releases) {
  Raw local = counted(releases), raw;
  RAWBUF_TRY(rb.raw_allocate(memory, size, raw.out()));
  return size == 0 ? Error(RAWBUF_NOT_FOUND, "nothing") : Error();
}

rawbuf_error* allocate_for_c(int64_t size, int* releases) {
  RAWBUF_TRY(allocate(size, releases));
  return nullptr;
}

void try_returns_the_first_error() {
  int releases = 0;
  Error error = allocate_for_c(-7, &releases);
  EXPECT(error.code() == RAWBUF_INVALID_ARGUMENT && std::strstr(error.message(), "-7"));
  error = allocate_for_c(0, &releases);
  EXPECT(error.code() == RAWBUF_NOT_FOUND && std::strcmp(error.message(), "nothing") == 0);
  error = allocate_for_c(1, &releases);
  EXPECT(!error && error.code() == RAWBUF_OK && !*error.message());
  EXPECT(releases == 3);
}

#ifdef __cpp_exceptions
void errors_and_exceptions_convert_both_ways() {
  int releases = 0;
  OK(catching([&] { check(allocate(1, &releases)); }));
  Error error = catching([&] { check(allocate(-7, &releases)); });
  EXPECT(error.code() == RAWBUF_INVALID_ARGUMENT && std::strstr(error.message(), "-7"));
  error = catching([] { throw std::logic_error("not ours"); });
  EXPECT(error.code() == RAWBUF_UNKNOWN && std::strcmp(error.message(), "not ours") == 0);
  EXPECT(Error(catching([] { throw std::bad_alloc(); })).code() == RAWBUF_RESOURCE_EXHAUSTED);
  EXPECT(Error(catching([] { throw 1; })).code() == RAWBUF_UNKNOWN);
}
#endif

}  // namespace

int main() {
  Client client;
  const rawbuf_device* device;
  OK(rb.client_default("cpu", client.out()));
  OK(rb.client_device(client, 0, &device));
  OK(rb.device_memory_space(device, nullptr, &memory));

  moves_destroy_each_handle_once();
  release_gives_the_handle_up();
  out_replaces_a_handle_only_on_success();
  one_event_can_chain_work();
  dropped_duties_cancel_what_waits();
  dropped_donation_gives_the_buffer_back();
  try_returns_the_first_error();
#ifdef __cpp_exceptions
  errors_and_exceptions_convert_both_ways();
#endif
}
