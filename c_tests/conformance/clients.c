// Clients, their options, devices and memory spaces.

#include <ctype.h>
#include <stdio.h>

#include "fixture.h"

static const char* platform_name(void) { return on_cuda() ? "rawbuf_cuda" : "rawbuf"; }

TEST(client_names_its_platform) {
  CHECK_STR_EQ(rb->client_platform_name(the_client()), platform_name());
}

TEST(client_defaults_to_one_cpu_device) {
  unsetenv("RAWBUF_BACKEND");
  unsetenv("RAWBUF_DEVICE_COUNT");
  rawbuf_client* client = NEW(client, client_create, NULL);
  CHECK_STR_EQ(rb->client_platform_name(client), "rawbuf");
  CHECK_EQ(rb->client_device_count(client), 1);
}

TEST(client_reads_options_from_the_environment) {
  setenv("RAWBUF_BACKEND", test_backend(), 1);
  CHECK_STR_EQ(rb->client_platform_name(NEW(client, client_create, NULL)), platform_name());
  setenv("RAWBUF_DEVICE_COUNT", "3", 1);
  CHECK_EQ(rb->client_device_count(NEW(client, client_create, CONFIG({"backend", "cpu"}))), 3);
}

TEST(client_option_overrides_the_environment) {
  setenv("RAWBUF_BACKEND", "nonsense", 1);
  setenv("RAWBUF_DEVICE_COUNT", "3", 1);
  rawbuf_client* client =
      NEW(client, client_create, CONFIG({"backend", "cpu"}, {"device_count", "5"}));
  CHECK_EQ(rb->client_device_count(client), 5);
}

TEST(client_reads_pasted_options_like_clean_ones) {
  setenv("RAWBUF_DEVICE_COUNT", "\xEF\xBB\xBF 4\r\n", 1);
  CHECK_EQ(rb->client_device_count(NEW(client, client_create, CONFIG({"backend", " cpu\n"}))), 4);
}

TEST(client_refuses_a_bad_option_by_name_and_value) {
  REFUSED(INVALID_ARGUMENT, "backend is \"tpu\"", client_create, CONFIG({"backend", "tpu"}));
  FOR_EACH(const char*, count, "0", "-1", "two", "1.5", "99999999999999999999") {
    REFUSED(INVALID_ARGUMENT, count, client_create, CONFIG({"device_count", count}));
  }
  REFUSED(INVALID_ARGUMENT, "null", client_create, CONFIG({"backend", NULL}));
  REFUSED(INVALID_ARGUMENT, "null", client_create, CONFIG({NULL, "cpu"}));
  setenv("RAWBUF_DEVICE_COUNT", "many", 1);
  REFUSED(INVALID_ARGUMENT, "RAWBUF_DEVICE_COUNT", client_create, NULL);
}

TEST(client_knows_each_option_and_its_variable) {
  const char* valid[][2] = {
      {"allocator", "default"},           {"allocator", "platform"},
      {"allocator", "bfc"},               {"allocator", "cuda_async"},
      {"backend", "cpu"},                 {"collective_memory_size", "0"},
      {"cuda_batch_limit", "16"},         {"cuda_kernel_threshold", "0"},
      {"cuda_staging_bytes", "4096"},     {"device_count", "2"},
      {"distributed", "false"},           {"feed_capacity", "1"},
      {"global_topology_timeout_ms", "10"},
      {"local_topology_timeout_ms", "10"},
      {"max_inflight_computations", "1"}, {"memory_fraction", "0.5"},
      {"memory_limit_bytes", "4096"},     {"mock_topology", "auto"},
      {"mock_topology", "1x1x1"},         {"node_id", "0"},
      {"num_nodes", "1"},                 {"partition_index", "0"},
      {"pool_cache_bytes", "0"},          {"preallocate", "0"},
      {"redzone_bytes", "256"},
  };
  unsetenv("RAWBUF_BACKEND");
  unsetenv("RAWBUF_DEVICE_COUNT");
  for (size_t i = 0; i < COUNT(valid); i++) {
    const char *name = valid[i][0], *value = valid[i][1];
    char variable[64];
    snprintf(variable, sizeof variable, "RAWBUF_%s", name);
    for (char* letter = variable; *letter; letter++) *letter = toupper(*letter);
    REFUSED(INVALID_ARGUMENT, name, client_create, CONFIG({name, "?"}));
    setenv(variable, "?", 1);
    REFUSED(INVALID_ARGUMENT, variable, client_create, NULL);
    drop(NEW(client, client_create, CONFIG({name, value})));
    unsetenv(variable);
  }
}

TEST(client_refuses_an_unknown_option_and_names_the_nearest) {
#define UNKNOWN(name, part) REFUSED(INVALID_ARGUMENT, part, client_create, CONFIG({name, "1"}))
  UNKNOWN("redzone_byte", "one is \"redzone_bytes\"");
  UNKNOWN("memory_limit", "one is \"memory_limit_bytes\"");
  UNKNOWN("DeviceCount", "one is \"device_count\"");
  UNKNOWN("odd", "\"odd\" is unknown");
}

TEST(client_refuses_a_bad_thread_count) {
  setenv("RAWBUF_THREADS", "0", 1);
  REFUSED(INVALID_ARGUMENT, "RAWBUF_THREADS", client_create, NULL);
}

TEST(client_refuses_an_unknown_instruction_set) {
  setenv("RAWBUF_SIMD", "mmx", 1);
  REFUSED(INVALID_ARGUMENT, "RAWBUF_SIMD", client_create, NULL);
}

TEST(client_works_with_one_thread_and_no_vectors) {
  setenv("RAWBUF_THREADS", "1", 1);
  setenv("RAWBUF_SIMD", "scalar", 1);
  uint8_t* data = host_noise(LARGE, 1);
  CHECK_HOLDS_BYTES(raw_with(data, LARGE), data, LARGE);
}

TEST(client_on_the_cpu_needs_no_driver) {
  setenv("RAWBUF_CUDA_DRIVER", "/no/such/driver.so", 1);
  rawbuf_client* client = NULL;
  rawbuf_error* error = rb->client_create(CONFIG({"backend", "cuda"}), &client);
  CHECK(error && !client);
  rb->error_destroy(error);

  client = NEW(client, client_create, CONFIG({"backend", "cpu"}));
  CHECK_HOLDS(raw_in(space_of(client, 0, NULL), "abc", 4), "abc");
}

TEST(devices_have_ids_in_order_and_a_kind) {
  size_t count = rb->client_device_count(the_client());
  need_second_device(count);
  for (size_t i = 0; i < count; i++) {
    CHECK_EQ(rb->device_id(device_of(the_client(), i)), i);
    CHECK_GT(strlen(rb->device_kind(device_of(the_client(), i))), 0);
  }
  REFUSED(INVALID_ARGUMENT, "device", client_device, the_client(), count);
  REFUSED(INVALID_ARGUMENT, "device", client_device, the_client(), (size_t)1 << 32);
}

TEST(spaces_have_a_kind_a_device_and_a_unique_id) {
  const char* kinds[] = {"device", "pinned_host", "unpinned_host"};
  int32_t ids[2 * COUNT(kinds)];
  for (size_t i = 0; i < COUNT(ids); i++) {
    const rawbuf_memory_space* space = space_of(the_client(), i % 2, kinds[i / 2]);
    CHECK_STR_EQ(rb->memory_space_kind(space), kinds[i / 2]);
    CHECK_EQ(rb->memory_space_device_id(space), i % 2);
    ids[i] = rb->memory_space_id(space);
    for (size_t earlier = 0; earlier < i; earlier++) CHECK_NE(ids[earlier], ids[i]);
  }
  CHECK(space_of(the_client(), 0, NULL) == device_memory());
  REFUSED(INVALID_ARGUMENT, "attic", device_memory_space, the_device(), "attic");
}

TEST(spaces_on_the_host_are_visible_to_it) {
  CHECK(rb->memory_space_is_host_visible(space_of(the_client(), 0, "pinned_host")));
  CHECK(rb->memory_space_is_host_visible(host_memory()));
  CHECK_EQ(rb->memory_space_is_host_visible(device_memory()), !on_cuda());
}

TEST(stats_follow_allocations) {
  rawbuf_raw* first = NEW(raw, raw_allocate, device_memory(), 4096);
  NEW(raw, raw_allocate, device_memory(), 1024);
  drop(first);
  rawbuf_memory_stats stats = stats_of(device_memory());
  CHECK_EQ(stats.bytes_in_use, 1024);
  CHECK_EQ(stats.peak_bytes_in_use, 5120);
  CHECK_EQ(stats.allocation_count, 2);
  CHECK_EQ(stats.largest_allocation, 4096);
  CHECK_EQ(stats_of(host_memory()).bytes_in_use, 0);
}

TEST(trim_gives_cached_memory_back) {
  drop(NEW(raw, raw_allocate, device_memory(), LARGE));
  EVENTUALLY(stats_of(device_memory()).pool_free_bytes >= LARGE);
  CHECK_GE(GET(int64_t, memory_space_trim, device_memory()), LARGE);
  CHECK_EQ(stats_of(device_memory()).pool_bytes, 0);
  OK(rb->memory_space_trim(device_memory(), NULL));
}

TEST(pinned_size_is_not_rounded_to_a_power_of_two) {
  const rawbuf_memory_space* pinned = space_of(the_client(), 0, "pinned_host");
  NEW(raw, raw_allocate, pinned, 65 * MIB);
  CHECK_EQ(stats_of(pinned).bytes_in_use, 65 * MIB);
  CHECK_GE(stats_of(pinned).pool_bytes, 65 * MIB);
  CHECK_LE(stats_of(pinned).pool_bytes, 68 * MIB);
}

TEST(registered_ranges_may_touch_and_a_copy_may_cross_the_seam) {
  uint8_t* host = KEEP(aligned_alloc(2 * MIB, 4 * MIB));
  uint8_t* seam = host + 2 * MIB;
  uint8_t* data = host_noise(8 * KIB, 1);
  OK(rb->client_register_host_memory(the_client(), host, 2 * MIB));
  OK(rb->client_register_host_memory(the_client(), seam, 2 * MIB));

  RUN(raw_read, raw_with(data, 8 * KIB), 0, seam - 4 * KIB, 8 * KIB);
  CHECK_BYTES(seam - 4 * KIB, data, 8 * KIB);
  CHECK_HOLDS_BYTES(raw_with(seam - 4 * KIB, 8 * KIB), data, 8 * KIB);

  OK(rb->client_unregister_host_memory(the_client(), host));
  OK(rb->client_unregister_host_memory(the_client(), seam));
}

TEST(registration_refuses_overlap_and_unknown_ranges) {
  uint8_t* host = KEEP(aligned_alloc(4 * KIB, 12 * KIB));
  OK(rb->client_register_host_memory(the_client(), host, 8 * KIB));
  FAILS(ALREADY_EXISTS, "overlap",
        rb->client_register_host_memory(the_client(), host + 4 * KIB, 8 * KIB));
  FAILS(INVALID_ARGUMENT, "-1", rb->client_register_host_memory(the_client(), host, -1));
  FAILS(INVALID_ARGUMENT, "0x0", rb->client_register_host_memory(the_client(), NULL, 8));
  FAILS(INVALID_ARGUMENT, "no registered",
        rb->client_unregister_host_memory(the_client(), host + 1));
  OK(rb->client_unregister_host_memory(the_client(), host));
  FAILS(INVALID_ARGUMENT, "no registered", rb->client_unregister_host_memory(the_client(), host));
}
