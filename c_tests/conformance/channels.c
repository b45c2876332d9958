// Send and receive by channel id.

#include "fixture.h"

enum { SEND = 1, RECEIVE = 2 };

// The host's end of both channels.
typedef struct {
  rawbuf_channels* channels;
  rawbuf_writer* writer;
  const void* expected;
  int64_t expected_size;
  const char* failure;
  atomic_int sends;
} Host;

static rawbuf_error* on_send(const void* data, int64_t size, void* user_data) {
  Host* host = user_data;
  host->sends++;
  if (host->failure) return rb->error_create(RAWBUF_INTERNAL, host->failure);
  CHECK_EQ(size, host->expected_size);
  CHECK_BYTES(data, host->expected, size);
  return NULL;
}

static void on_receive(rawbuf_writer* writer, void* host) { ((Host*)host)->writer = KEEP(writer); }

static Host* new_host(void) {
  Host* host = KEEP(calloc(1, sizeof *host));
  host->channels = NEW(channels, channels_create);
  OK(rb->channels_on_send(host->channels, SEND, on_send, host));
  OK(rb->channels_on_receive(host->channels, RECEIVE, on_receive, host));
  return host;
}

static rawbuf_event* receive(Host* host, const rawbuf_raw* dst) {
  return START(channels_receive, host->channels, RECEIVE, dst, NOW);
}

TEST(send_gives_the_whole_buffer_once_even_after_the_channels_are_destroyed) {
  Host* host = new_host();
  host->expected = host_noise(LARGE, 1);
  host->expected_size = LARGE;
  Gate gate = new_gate();
  rawbuf_raw* src = raw_with(host->expected, LARGE);
  rawbuf_event* sent = START(channels_send, host->channels, SEND, src, AFTER(gate.event));
  drop(host->channels);
  SUCCEEDS_AFTER(gate, sent);
  CHECK_EQ(host->sends, 1);
}

TEST(send_takes_the_error_of_its_callback_or_dependency) {
  Host* host = new_host();
  host->failure = "nobody listens";
  rawbuf_raw* src = RAW_OF("abc");
  ENDS_WITH(INTERNAL, "nobody listens", START(channels_send, host->channels, SEND, src, NOW));
  ENDS_AS_GATE_DID(START(channels_send, host->channels, SEND, src, AFTER(failed_event())));
  CHECK_EQ(host->sends, 1);
}

TEST(channel_must_have_exactly_one_callback) {
  Host* host = new_host();
  rawbuf_raw* raw = RAW_OF("abc");
  REFUSED(INVALID_ARGUMENT, "channel 2", channels_send, host->channels, RECEIVE, raw, NOW);
  REFUSED(INVALID_ARGUMENT, "channel 1", channels_receive, host->channels, SEND, raw, NOW);
  FAILS(ALREADY_EXISTS, "channel 1", rb->channels_on_send(host->channels, SEND, on_send, host));
}

TEST(receive_appends_chunks_until_it_is_full) {
  static const float values[] = {5, 6};
  Host* host = new_host();
  rawbuf_raw* dst = raw_filled(8, 0);
  rawbuf_event* received = receive(host, dst);
  SUCCEEDS(START(writer_add_chunk, host->writer, &values[0], 4));
  CHECK_EQ(rb->writer_total_bytes(host->writer), 8);
  CHECK_EQ(rb->writer_current_bytes(host->writer), 4);
  STAYS_PENDING(received);
  START(writer_add_chunk, host->writer, &values[1], 4);
  SUCCEEDS(received);
  CHECK_HOLDS(dst, values);
}

TEST(receive_of_nothing_succeeds_by_itself) { SUCCEEDS(receive(new_host(), raw_filled(0, 0))); }

TEST(receive_writes_only_after_its_dependencies) {
  Host* host = new_host();
  rawbuf_raw* dst = RAW_OF("...");
  Gate gate = new_gate();
  rawbuf_event* received = START(channels_receive, host->channels, RECEIVE, dst, AFTER(gate.event));
  START(writer_add_chunk, host->writer, "abc", 4);
  FAILS_AFTER(gate, received);
  CHECK_HOLDS(dst, "...");
}

TEST(chunk_that_overflows_fails_the_receive) {
  const char* cause = "40 bytes would overflow the buffer of 8 bytes, with 0 transferred";
  Host* host = new_host();
  rawbuf_raw* dst = raw_filled(8, UNTOUCHED);
  rawbuf_event* received = receive(host, dst);
  REFUSED(INVALID_ARGUMENT, cause, writer_add_chunk, host->writer, host_filled(40, 1), 40);
  ENDS_WITH(INVALID_ARGUMENT, cause, received);
  REFUSED(FAILED_PRECONDITION, "ended", writer_add_chunk, host->writer, "a", 1);
  CHECK_HOLDS_ONLY(dst, UNTOUCHED);
}

TEST(chunk_with_bad_arguments_changes_nothing) {
  Host* host = new_host();
  rawbuf_raw* dst = RAW_OF("...");
  rawbuf_event* received = receive(host, dst);
  REFUSED(INVALID_ARGUMENT, "null", writer_add_chunk, host->writer, NULL, 2);
  REFUSED(INVALID_ARGUMENT, "-1", writer_add_chunk, host->writer, "abc", -1);
  CHECK_EQ(rb->writer_current_bytes(host->writer), 0);
  START(writer_add_chunk, host->writer, "abc", 4);
  SUCCEEDS(received);
  CHECK_HOLDS(dst, "abc");
}

TEST(writer_that_is_dropped_short_cancels_the_receive) {
  Host* host = new_host();
  rawbuf_event* received = receive(host, RAW_OF("..."));
  START(writer_add_chunk, host->writer, "a", 1);
  drop(host->writer);
  ENDS_WITH(CANCELLED, "1 of 4", received);
}
