// Block pools, their tables, and their handler.

#include "xla_calls.h"

enum { KEY = 77, SLOTS = 4, SLOT_BYTES = 64 };

// The cache is u8[2,3,4], with three blocks along its middle axis, in two shards along its last.
typedef struct {
  rawbuf_block_pool* pool;
  rawbuf_block_table* table;
  rawbuf_raw *slots, *left, *right;
} Cache;

#define LEFT "aabbccAABBCC"
#define RIGHT "xxyyzzXXYYZZ"
#define SHARDS(cache) \
  VIEWS(VIEW("u8[2,3,2]", .raw = cache.left), \
        VIEW("u8[2,3,2]", .origin = DIMS(0, 0, 2), .raw = cache.right))

static Cache new_cache(void) {
  Cache cache = {.left = raw_with(LEFT, 12), .right = raw_with(RIGHT, 12)};
  const rawbuf_shape* whole = shape_of("u8[2,3,4]");
  cache.pool = NEW(block_pool, block_pool_create, the_device(), &whole, &(size_t){1}, 1, SLOTS,
                   NULL, KEY);
  cache.table = NEW(block_table, block_table_create, cache.pool, SHARDS(cache));
  cache.slots = NEW(raw, block_pool_buffer, cache.pool);
  CHECK_EQ(rb->block_pool_slot_bytes(cache.pool), SLOT_BYTES);
  RUN(raw_fill, cache.slots, 0, SLOTS * SLOT_BYTES, "-", 1);
  return cache;
}

static void check_slot(Cache cache, int slot, const char* text) {
  SUCCEEDS(START(block_pool_landed, cache.pool));
  CHECK_HOLDS_BYTES(NEW(raw, raw_slice, cache.slots, slot * SLOT_BYTES, 8), text, 8);
}

TEST(blocks_go_to_slots_whole_and_come_back) {
  Cache cache = new_cache();
  RUN(block_table_offload, cache.table, DIMS(2, -1, 0), DIMS(0, 99, 3), 3);
  RUN(block_table_restore, cache.table, DIMS(0, 1), DIMS(0, 0), 2);
  check_slot(cache, 0, "cczzCCZZ");
  check_slot(cache, 1, "--------");
  check_slot(cache, 3, "aaxxAAXX");
  CHECK_HOLDS_BYTES(cache.left, "ccccccCCCCCC", 12);
  CHECK_HOLDS_BYTES(cache.right, "zzzzzzZZZZZZ", 12);
}

TEST(blocks_wait_for_earlier_work_on_their_slots_only) {
  Cache cache = new_cache();
  Gate gate = new_gate();
  rawbuf_event* first =
      START(block_table_offload, cache.table, DIMS(0), DIMS(1), 1, AFTER(gate.event));
  rawbuf_event* back = START(block_table_restore, cache.table, DIMS(2), DIMS(1), 1, NOW);
  RUN(block_table_offload, cache.table, DIMS(1), DIMS(2), 1);
  STAYS_PENDING(back);
  rawbuf_event* landed = START(block_pool_landed, cache.pool);
  fail_gate(gate);
  ENDS_AS_GATE_DID(first);
  ENDS_AS_GATE_DID(back);
  ENDS_AS_GATE_DID(landed);
  SUCCEEDS(START(block_pool_landed, cache.pool));  // A failure is told once.
  CHECK_HOLDS_BYTES(cache.left, LEFT, 12);
}

TEST(blocks_of_a_gpu_are_free_before_they_land) {
  if (!on_cuda()) SKIP("the CPU copies straight to the slots");
  Cache cache = new_cache();
  // A restore that has yet to read the slot holds up the transfer, as a slow bus would.
  Gate gate = new_gate();
  START(block_table_restore, cache.table, DIMS(2), DIMS(1), 1, AFTER(gate.event));
  RUN(block_table_offload, cache.table, DIMS(0), DIMS(1), 1);
  RUN(raw_fill, cache.left, 0, 12, "!", 1);  // the next step
  STAYS_PENDING(START(block_pool_landed, cache.pool));
  open_gate(gate);
  check_slot(cache, 1, "aaxxAAXX");
}

TEST(blocks_that_were_prefetched_come_from_the_gpu_unless_their_slot_changed) {
  Cache cache = new_cache();
  RUN(block_table_offload, cache.table, DIMS(0, 0), DIMS(0, 1), 2);
  RUN(block_pool_prefetch, cache.pool, device_memory(), SHARDS(cache), DIMS(0, 1), 2);
  check_slot(cache, 0, "aaxxAAXX");
  memset(rb->raw_host_pointer(cache.slots), '?', SLOT_BYTES);  // behind the pool's back
  RUN(block_table_offload, cache.table, DIMS(1), DIMS(1), 1);
  RUN(block_table_restore, cache.table, DIMS(1, 2), DIMS(0, 1), 2);
  CHECK_HOLDS_BYTES(cache.left, on_cuda() ? "aaaabbAAAABB" : "aa??bbAA??BB", 12);
}

TEST(blocks_that_were_prefetched_are_dropped_by_a_write_of_a_region) {
  Cache cache = new_cache();
  // The slots as rows of two bytes. One row is a plain copy, and one column is not.
  const rawbuf_shape* rows = shape_of("u8[128,2]");
  RUN(block_pool_prefetch, cache.pool, device_memory(), SHARDS(cache), DIMS(1, 2), 2);
  RUN(raw_write_region, cache.slots, rows, DIMS(32, 0), DIMS(1, 2), &DENSE("12"));
  RUN(block_table_restore, cache.table, DIMS(0), DIMS(1), 1);
  RUN(raw_write_region, cache.slots, rows, DIMS(64, 0), DIMS(3, 1), &DENSE("345"));
  RUN(block_table_restore, cache.table, DIMS(1), DIMS(2), 1);
  CHECK_HOLDS_BYTES(cache.left, "123-cc--5-CC", 12);
}

static bool holds(Cache cache, int64_t slot) {
  return GET(bool, block_pool_holds, cache.pool, NULL, 0, &slot, 1);
}

TEST(slots_hold_a_block_only_once_all_of_it_is_written) {
  Cache cache = new_cache();
  OK(rb->block_pool_discard(cache.pool, DIMS(1, 2), 2));
  rawbuf_block_table* left =
      NEW(block_table, block_table_create, cache.pool, VIEWS(VIEW("u8[2,3,2]", .raw = cache.left)));
  RUN(block_table_offload, left, DIMS(0), DIMS(1), 1);
  RUN(block_table_restore, left, DIMS(1), DIMS(1), 1);
  RUN(raw_fill, cache.slots, 2 * SLOT_BYTES + 1, SLOT_BYTES, "?", 1);
  CHECK(holds(cache, 0) && !holds(cache, 1) && !holds(cache, 2) && holds(cache, 3));
  REFUSED(FAILED_PRECONDITION, "slot 1 holds no", block_table_restore, cache.table, DIMS(0, 1),
          DIMS(0, 1), 2, NOW);
  CHECK_HOLDS_BYTES(cache.right, RIGHT, 12);
}

TEST(slots_are_marked_only_where_a_copy_that_rearranges_writes) {
  const rawbuf_shape* whole = shape_of("u8[2,3,4]");
  const char* path = file_with("", 0);
  Cache ours, theirs;  // The second sees the marks as another process does.
  ours.pool = NEW(block_pool, block_pool_create, the_device(), &whole, &(size_t){1}, 1, 4, path, 1);
  theirs.pool =
      NEW(block_pool, block_pool_create, the_device(), &whole, &(size_t){1}, 1, 4, path, 2);
  ours.slots = NEW(raw, block_pool_buffer, ours.pool);
  RUN(raw_fill, ours.slots, 0, SLOT_BYTES, "-", 1);
  // A column runs across all of slot 1, and a transposed square fills slot 3.
  const uint8_t bytes[SLOT_BYTES] = {0};
  RUN(raw_write_region, ours.slots, shape_of("u8[128,2]"), DIMS(32, 0), DIMS(33, 1), &DENSE(bytes));
  RUN(raw_write_region, ours.slots, shape_of("u8[4,8,8]{1,2,0}"), DIMS(3, 0, 0), DIMS(1, 8, 8),
      &DENSE(bytes));
  CHECK(holds(theirs, 0) && !holds(theirs, 1) && !holds(theirs, 2) && holds(theirs, 3));
}

TEST(slots_that_are_refilled_by_layers_hold_no_block_until_the_last) {
  Cache cache = new_cache();
  for (int64_t layer = 0; layer < 2; layer++) {
    rawbuf_block_table* table =
        NEW(block_table, block_table_create_layer, cache.pool,
            VIEWS(VIEW("u8[1,3,4]", .origin = DIMS(layer, 0, 0), .raw = cache.left)), true);
    RUN(block_table_offload, table, DIMS(0), DIMS(1), 1);
    CHECK(holds(cache, 0) && holds(cache, 1) == (layer == 1));
  }
}

TEST(blocks_and_shards_that_do_not_fit_are_refused) {
  Cache cache = new_cache();
  rawbuf_block_table* table = cache.table;
  int64_t* two = DIMS(0, 1);
  REFUSED(INVALID_ARGUMENT, "block 3 is", block_table_offload, table, DIMS(0, 3), two, 2, NOW);
  REFUSED(INVALID_ARGUMENT, "slot 4 is", block_table_restore, table, two, DIMS(0, 4), 2, NOW);
  REFUSED(INVALID_ARGUMENT, "slot 0 would", block_table_offload, table, two, DIMS(0, 0), 2, NOW);
  REFUSED(INVALID_ARGUMENT, "not a shard", block_table_create, cache.pool,
          VIEWS(VIEW("u8[2,3,2]", .origin = DIMS(0, 0, 3), .raw = cache.left)));
  REFUSED(INVALID_ARGUMENT, "only 1 arrays", block_table_create, cache.pool,
          VIEWS(VIEW("u8[2,3,2]", .array = 1, .raw = cache.left)));
  REFUSED(ALREADY_EXISTS, "key 77", block_pool_create, the_device(), NULL, NULL, 0, 1, NULL, KEY);
  check_slot(cache, 0, "--------");
  CHECK_HOLDS_BYTES(cache.left, LEFT, 12);
}

// Moves one block of the left shard, after a kernel in XLA's stream has set its first byte.
static XLA_FFI_Error* call(Cache cache, rawbuf_raw* status, int flags, int block, int slot) {
  int32_t words[] = {flags, 1, KEY, 0, 1, block, slot, 0, true, 0, 0, 0};
  XLA_FFI_Buffer plan = as_buffer(RAW_OF(words)), first = as_buffer(status);
  XLA_FFI_Buffer shard = as_buffer(cache.left);
  shard.rank = 3;
  shard.dims = DIMS(2, 3, 2);
  store(shard.data, 0, '1', 1);
  return call_handler(GET(void*, blocks_handler, test_backend()), BUFFERS(&plan, &shard),
                      BUFFERS(&first, &shard));
}

TEST(blocks_move_in_a_custom_call) {
  enum { OFFLOADS, RESTORES, DEFERS_ERRORS, ONLY_CHECKS = 4 };
  Cache cache = new_cache();
  rawbuf_raw* status = raw_filled(4, UNTOUCHED);
  CHECK(!call(cache, status, OFFLOADS, 0, 2));
  CHECK(!call(cache, status, RESTORES | DEFERS_ERRORS, 1, 2));
  CHECK_HOLDS(status, INTS(0));
  CHECK_HOLDS_BYTES(cache.left, "1a1accAAAACC", 12);
  check_slot(cache, 2, "1a--AA--");

  CHECK(!call(cache, status, DEFERS_ERRORS, 3, 2));
  CHECK_HOLDS(status, INTS(1));
  REPORTS(INVALID_ARGUMENT, "block 3 is not", call(cache, status, ONLY_CHECKS, 3, 2));
  REPORTS(ABORTED, "1 devices could not", call(cache, status, ONLY_CHECKS, 0, 2));
  drop(cache.pool);
  REPORTS(FAILED_PRECONDITION, "pool is closed", call(cache, status, OFFLOADS, 0, 2));
}
