// The slots for agents: a recipe for each, and both jobs between two agents on loopback.

#include "scene.h"

TEST(peer_slots_take_bad_input) {
  SWEEP(rb, agent_create, SLOT_OFFSET(rb, raw_allocate_zeroed));
  SWEEP(rb, agent_create_trusted, SLOT_OFFSET(rb, plan_create));
}

#define BYTES_OF(card) rb->card_data(card), rb->card_size(card)

static rawbuf_agent* new_agent(void) { return NEW(agent, agent_create, "lo", NIXL, PATIENCE_MS); }

static rawbuf_agent* the_agent(void) { ONCE_A_ROUND(new_agent()); }

static rawbuf_card* new_card(void) {
  return NEW(card, agent_share_arrays, the_agent(), (const char*[]){"a"},
             (const rawbuf_shape*[]){shape_of(ARRAY)}, 1);
}

static rawbuf_card* the_card(void) { ONCE_A_ROUND(new_card()); }

static rawbuf_card* the_raw_card(void) {
  ONCE_A_ROUND(NEW(card, agent_share, the_agent(), the_raw()));
}

#define AGENT NEED(the_agent())
#define CARD(card)                                                                      \
  NEED(rb->card_data(card)), NUMBER(rb->card_size(card), NEGATIVES, {0, INVALID, "card"}, \
                                    {20, RAWBUF_DATA_LOSS, "cut short"})

ENTRY(agent_create, NEED(WORD("lo")), NIXL, NUMBER(PATIENCE_MS, SERVE(-1), REFUSE(0)), OUT(agent))
ENTRY(agent_create_trusted, NEED(WORD("lo")), NIXL, NUMBER(PATIENCE_MS, SERVE(-1), REFUSE(0)),
      OUT(agent))
ACTION(agent_close, MAYBE(new_agent()))
DESTROYS(agent_destroy, new_agent())
ENTRY(agent_share, AGENT, NEED(the_raw()), OUT(card))
ENTRY(agent_share_arrays, AGENT, LIST(const char*, NEED(PROSE("a"))),
      LIST(const rawbuf_shape*, NEED(shape_of(ARRAY))), LENGTH(1), OUT(card))
ENTRY(agent_refresh, AGENT, CARD(the_card()),
      NEED(&VIEW(ARRAY, .array = NUMBER(0, {1, INVALID, "array 0"}), .raw = the_raw())), LENGTH(1),
      DEPENDENCIES, OUT_DONE)
ENTRY(agent_attach, AGENT, CARD(the_raw_card()), NUMBER(PATIENCE_MS, SERVE(-1), SERVE(INT64_MAX)),
      OUT(medium), MAYBE(&(rawbuf_checkpoint*){0}))
ENTRY(agent_attach_all, AGENT, LIST(const void*, NEED(rb->card_data(the_raw_card()))),
      LIST(size_t, rb->card_size(the_raw_card())), LENGTH(1), NUMBER(0, NEGATIVES), PATIENCE_MS,
      MAYBE(new_gate().event), OUT(medium), MAYBE(&(rawbuf_checkpoint*){0}))
ENTRY(agent_version, AGENT, CARD(the_card()), OUT_VALUE)
ENTRY(agent_cancel_refresh, AGENT, CARD(the_card()))
ENTRY(agent_unshare, AGENT, CARD(the_card()))
GETTER(card_data, new_card())
GETTER(card_size, new_card())
DESTROYS(card_destroy, new_card())

// Its agents are destroyed by an exit handler that runs after NIXL's own destructors.
TEST(peer_reads_and_writes_a_buffer) {
  REFUSED(INVALID_ARGUMENT, "whole process", agent_create, "absent0", NIXL, PATIENCE_MS);
  rawbuf_raw *shared = raw_filled(4, 'a'), *own = raw_filled(4, 'b');
  rawbuf_card* card = NEW(card, agent_share, new_agent(), shared);
  rawbuf_medium* remote;
  OK(rb->agent_attach(new_agent(), BYTES_OF(card), PATIENCE_MS, &remote, NULL));
  rawbuf_event* read = START(medium_read, KEEP(remote), DIMS(0), own, DIMS(1), NULL, 2, 1, NOW);
  SUCCEEDS(START(medium_write, own, DIMS(0), remote, DIMS(2), NULL, 2, 1, AFTER(read)));
  CHECK_HOLDS_BYTES(own, "baab", 4);
  CHECK_HOLDS_BYTES(shared, "aaba", 4);
}

TEST(peer_sees_only_complete_versions_of_a_snapshot) {
  rawbuf_agent* reader = new_agent();
  rawbuf_card* card = new_card();
  rawbuf_view ours = {.shape = shape_of(ARRAY), .raw = raw_filled(SIZE, 0)}, theirs,
              first = {.shape = ours.shape, .raw = raw_filled(SIZE, '1')};
  rawbuf_medium* memory;
  rawbuf_checkpoint* arrays;
  FAILS(DEADLINE_EXCEEDED, "", rb->agent_attach(reader, BYTES_OF(card), 20, &memory, &arrays));
  SUCCEEDS(START(agent_refresh, the_agent(), BYTES_OF(card), &first, 1, NOW));

  // A refresh that never starts leaves the last version as it was.
  Gate gate = new_gate();
  rawbuf_event* late = START(agent_refresh, the_agent(), BYTES_OF(card), &ours, 1, AFTER(gate.event));
  REFUSED(FAILED_PRECONDITION, "has not ended", agent_refresh, the_agent(), BYTES_OF(card), &ours, 1, NOW);
  fail_gate(gate);
  ENDS_AS_GATE_DID(late);
  OK(rb->agent_attach(reader, BYTES_OF(card), PATIENCE_MS, &memory, &arrays));
  KEEP(memory);
  CHECK(!strcmp(rb->checkpoint_metadata(KEEP(arrays)), "{\"version\":\"1\"}"));
  OK(rb->checkpoint_view(arrays, 0, &theirs));
  SUCCEEDS(START(copy_views, &theirs, 1, &ours, 1, NOW));
  CHECK_HOLDS_ONLY(ours.raw, '1');

  // The version stays while it is held.
  rawbuf_view later = {.shape = ours.shape, .raw = raw_filled(SIZE, '2')};
  for (int i = 0; i < 3; i++) SUCCEEDS(START(agent_refresh, the_agent(), BYTES_OF(card), &later, 1, NOW));
  CHECK_EQ(GET(int64_t, agent_version, the_agent(), BYTES_OF(card)), 4);
  SUCCEEDS(START(copy_views, &theirs, 1, &later, 1, NOW));
  CHECK_HOLDS_ONLY(later.raw, '1');

  OK(rb->agent_unshare(the_agent(), BYTES_OF(card)));
  ENDS_WITH(UNAVAILABLE, "no longer shares",
            START(medium_read, memory, DIMS(0), ours.raw, DIMS(0), NULL, 1, 1, NOW));
}

TEST(peer_sees_zeros_between_arrays) {
  rb->raw_destroy(give(raw_filled(65 + 8192, 'x')));
  const rawbuf_shape* byte = shape_of("u8[1]");
  rawbuf_card* card = NEW(card, agent_share_arrays, the_agent(), (const char*[]){"a", "b"},
                          (const rawbuf_shape*[]){byte, byte}, 2);
  rawbuf_raw *zero = raw_filled(1, 0), *seen = raw_filled(65, 'y');
  rawbuf_view views[] = {{.shape = byte, .raw = zero}, {.array = 1, .shape = byte, .raw = zero}};
  SUCCEEDS(START(agent_refresh, the_agent(), BYTES_OF(card), views, 2, NOW));
  rawbuf_medium* memory;
  OK(rb->agent_attach(the_agent(), BYTES_OF(card), PATIENCE_MS, &memory, NULL));
  SUCCEEDS(START(medium_read, KEEP(memory), DIMS(0), seen, DIMS(0), NULL, 65, 1, NOW));
  CHECK_HOLDS_ONLY(seen, 0);
}
