// Jobs of several nodes through both tables: the store's callbacks, remote devices and topologies.

#include <pthread.h>

#include "pjrt_fixture.h"

// ---- A store in this process ----

static struct {
  char *key, *value;
} stored[8];
static size_t stored_count;
static pthread_mutex_t store_lock = PTHREAD_MUTEX_INITIALIZER;

static char* look_up(const char* key, size_t size) {
  char* found = NULL;
  pthread_mutex_lock(&store_lock);
  for (size_t i = 0; i < stored_count; i++) {
    if (strlen(stored[i].key) == size && !memcmp(stored[i].key, key, size)) found = stored[i].value;
  }
  pthread_mutex_unlock(&store_lock);
  return found;
}

static PJRT_Error* store_put(PJRT_KeyValuePutCallback_Args* args) {
  if (look_up(args->key, args->key_size)) {
    return (*args->callback_error)(PJRT_Error_Code_ALREADY_EXISTS, "taken", 5);
  }
  pthread_mutex_lock(&store_lock);
  stored[stored_count].key = strndup(args->key, args->key_size);
  stored[stored_count++].value = strndup(args->value, args->value_size);
  pthread_mutex_unlock(&store_lock);
  return NULL;
}

static void free_value(char* value) { free(value); }

static PJRT_Error* store_get(PJRT_KeyValueGetCallback_Args* args) {
  for (int waited = 0; waited < args->timeout_in_ms; waited++, sleep_ms(1)) {
    char* value = look_up(args->key, args->key_size);
    if (!value) continue;
    args->value = strdup(value);
    args->value_size = strlen(value);
    args->value_deleter_callback = free_value;
    return NULL;
  }
  return (*args->callback_error)(PJRT_Error_Code_DEADLINE_EXCEEDED, "late", 4);
}

// ---- Clients ----

// Takes up to three more options, as names and values.
#define NODE(id, ...) config_of((const char* [8]){"node_id", id, __VA_ARGS__})

static rawbuf_client_config* config_of(const char* more[8]) {
  static _Thread_local rawbuf_option options[8];
  static _Thread_local rawbuf_client_config config;
  options[0] = (rawbuf_option){"backend", test_backend()};
  options[1] = (rawbuf_option){"device_count", "2"};
  options[2] = (rawbuf_option){"num_nodes", "2"};
  size_t count = 3;
  for (size_t i = 0; i < 8 && more[i]; i += 2)
    options[count++] = (rawbuf_option){more[i], more[i + 1]};
  config = (rawbuf_client_config){sizeof config, options, count, store_get, NULL, store_put, NULL};
  return &config;
}

static void create_node_0(void* client) { OK(rb->client_create(NODE("0", NULL), client)); }

static rawbuf_device_info describe(const rawbuf_client* client, int32_t id) {
  rawbuf_device_info info = {.struct_size = sizeof info};
  OK(rb->client_describe_device(client, id, &info));
  return info;
}

// Node 1 of a mock job of two.
static rawbuf_client* second_of_two(void) {
  return NEW(client, client_create, NODE("1", "mock_topology", "auto"));
}

static PJRT_NamedValue attribute(const PJRT_NamedValue* list, size_t count, const char* name) {
  for (size_t i = 0; i < count; i++) {
    if (!strcmp(terminated(list[i].name, list[i].name_size), name)) return list[i];
  }
  FAIL("there is no attribute %s", name);
}

static PJRT_NamedValue topology_attribute(PJRT_TopologyDescription* topology, const char* name) {
  __auto_type all = CALL(TopologyDescription_Attributes, .topology = topology);
  return attribute(all.attributes, all.num_attributes, name);
}

// ---- Cases ----

TEST(nodes_exchange_their_devices_through_the_callbacks) {
  rawbuf_client* first = NULL;
  Thread* thread = start_thread(create_node_0, &first);
  rawbuf_client* second = NEW(client, client_create, NODE("1", NULL));
  join_thread(thread);
  KEEP(first);

  int local = rb->client_device_count(second);
  CHECK_EQ(rb->client_global_device_count(first), 2 * local);
  CHECK_EQ(rb->client_process_index(second), 1);
  for (int id = 0; id < 2 * local; id++) {
    CHECK_EQ(describe(first, id).process_index, id / local);
    CHECK_EQ(describe(second, id).is_addressable, id >= local);
    CHECK_EQ(describe(second, id).ordinal, id % local);
  }
  CHECK_EQ(rb->device_id(device_of(second, 0)), local);
  CHECK_HOLDS(raw_in(space_of(second, 0, NULL), "abc", 4), "abc");
  // Node 0 restarts.
  CHECK_EQ(rb->client_global_device_count(NEW(client, client_create, NODE("0", NULL))),
           2 * local);
}

TEST(node_that_never_arrives_is_named) {
  REFUSED(DEADLINE_EXCEEDED, "node 1 of 2", client_create,
          NODE("0", "local_topology_timeout_ms", "1"));
}

TEST(job_options_that_cannot_work_are_refused) {
  rawbuf_client_config* storeless = NODE("0", NULL);
  storeless->kv_get = NULL;
  REFUSED(INVALID_ARGUMENT, "no key-value store", client_create, storeless);
  REFUSED(INVALID_ARGUMENT, "node_id is 2, but num_nodes is 2", client_create, NODE("2", NULL));
  REFUSED(INVALID_ARGUMENT, "valid values are auto, or <partitions>x", client_create,
          NODE("0", "mock_topology", "2x2"));
  REFUSED(INVALID_ARGUMENT, "2x1x99 does not fit", client_create,
          NODE("0", "mock_topology", "2x1x99"));
}

TEST(client_that_is_not_distributed_stays_local) {
  rawbuf_client* client = NEW(client, client_create, NODE("1", "distributed", "false"));
  CHECK_EQ(rb->client_global_device_count(client), rb->client_device_count(client));
  CHECK_EQ(stored_count, 0);
}

TEST(remote_devices_are_listed_but_not_addressable) {
  rawbuf_client* node = second_of_two();
  PJRT_Client* client = client_as_pjrt(node);
  int local = rb->client_device_count(node);
  CHECK_EQ(CALL(Client_Devices, .client = client).num_devices, 2 * local);
  CHECK_EQ(CALL(Client_AddressableDevices, .client = client).num_addressable_devices, local);
  CHECK_EQ(CALL(Client_ProcessIndex, .client = client).process_index, 1);
  PJRT_Device* remote = CALL(Client_LookupDevice, .client = client, .id = 0).device;
  CHECK(!CALL(Device_IsAddressable, .device = remote).is_addressable);
  CHECK_EQ(CALL(Device_LocalHardwareId, .device = remote).local_hardware_id, -1);
  CHECK_EQ(CALL(Device_AddressableMemories, .device = remote).num_memories, 0);
  CALL_FAILS(INVALID_ARGUMENT, "belongs to process 0", Client_CreateUninitializedBuffer,
             .client = client, SHAPE_IS(U8, 1), .device = remote);

  PJRT_Device* own = CALL(Client_LookupAddressableDevice, .client = client).addressable_device;
  CHECK(own == CALL(Client_LookupDevice, .client = client, .id = local).device);
  __auto_type all = CALL(Device_GetAttributes, .device = own);
  CHECK_EQ(attribute(all.attributes, all.num_attributes, "partition_index").int64_value, 1);
  CHECK_GT(attribute(all.attributes, all.num_attributes, "core_count").int64_value, 0);
  all.attributes_deleter(all.device_attributes);

  int assignment[2] = {-1, -1};
  CALL(Client_DefaultDeviceAssignment, .client = client, .num_replicas = 2, .num_partitions = 1,
       .default_assignment_size = 2, .default_assignment = assignment);
  CHECK(assignment[0] == 0 && assignment[1] == 1);
}

TEST(memory_spaces_and_kinds_are_numbered_as_in_xla) {
  const int kind_ids[] = {42097224, 1756073601, -272058569};
  rawbuf_client* node = second_of_two();
  PJRT_Client* client = client_as_pjrt(node);
  int local = rb->client_device_count(node);
  __auto_type all = CALL(Client_AddressableMemories, .client = client);
  CHECK_EQ(all.num_addressable_memories, 3 * local);
  for (int i = 0; i < 3 * local; i++) {
    PJRT_Memory* memory = all.addressable_memories[i];
    CHECK_EQ(CALL(Memory_Id, .memory = memory).id, i / local * 2 * local + local + i % local);
    CHECK_EQ(CALL(Memory_Kind_Id, .memory = memory).kind_id, kind_ids[i / local]);
  }

  PJRT_TopologyDescription* topology = CALL(Client_TopologyDescription, .client = client).topology;
  __auto_type ids = CALL(TopologyDescription_GetMemorySpaceKindIds, .topology = topology);
  CHECK_EQ(ids.num_memory_space_kind_ids, 3);
  CHECK_BYTES(ids.memory_space_kind_ids, kind_ids, sizeof kind_ids);

  const PJRT_MemoryDescriptions_Extension* extension = EXTENSION(MemoryDescriptions);
  __auto_type devices = CALL(TopologyDescription_GetDeviceDescriptions, .topology = topology);
  __auto_type kinds = CALL_IN(extension, DeviceDescription_MemoryDescriptions,
                              .device_description = devices.descriptions[0]);
  CHECK(kinds.num_memory_descriptions == 3 && kinds.default_memory_index == 0);
  __auto_type pinned = CALL_IN(extension, MemoryDescription_Kind,
                               .memory_description = kinds.memory_descriptions[1]);
  CHECK_STR_EQ(terminated(pinned.kind, pinned.kind_size), "pinned_host");
  CHECK_EQ(pinned.kind_id, kind_ids[1]);
}

TEST(incarnations_follow_each_devices_process) {
  rawbuf_client* client = second_of_two();
  PJRT_Client* pjrt = client_as_pjrt(client);
  int local = rb->client_device_count(client);
  PJRT_ProcessInfo second = {.struct_size = sizeof second, .task_id = 1, .incarnation_id = 77};
  CALL(Client_UpdateGlobalProcessInfo, .client = pjrt, .process_infos = &second,
       .num_process_infos = 1);
  CHECK(!describe(client, 0).has_incarnation);
  CHECK_EQ(describe(client, local).incarnation, 77);
  OK(rb->client_set_incarnations(client, (uint64_t[]){5}, 1));
  CHECK(describe(client, 0).incarnation == 5 && !describe(client, local).has_incarnation);
}

TEST(topology_is_described_serialised_and_read_back) {
  PJRT_NamedValue backend = named_text("backend", test_backend());
  PJRT_TopologyDescription* made =
      MADE_BY(TopologyDescription_Create, topology, .topology_name = "2x3x4",
              .topology_name_size = 5, .create_options = &backend, .num_options = 1);
  __auto_type text = CALL(TopologyDescription_Serialize, .topology = made);
  PJRT_TopologyDescription* read = MADE_BY(TopologyDescription_Deserialize, topology,
                                           .serialized_topology = text.serialized_bytes,
                                           .serialized_topology_size = text.serialized_bytes_size);
  CALL_FAILS(DATA_LOSS, "cut short", TopologyDescription_Deserialize,
             .serialized_topology = text.serialized_bytes,
             .serialized_topology_size = text.serialized_bytes_size - 9);
  text.serialized_topology_deleter(text.serialized_topology);

  CHECK_EQ(CALL(TopologyDescription_GetDeviceDescriptions, .topology = read).num_descriptions, 24);
  CHECK_EQ(topology_attribute(read, "num_partitions").int64_value, 2);
  CHECK_EQ(topology_attribute(read, "num_hosts_per_partition").int64_value, 3);
  CHECK_EQ(topology_attribute(read, "num_devices_per_host").int64_value, 4);
  PJRT_NamedValue target = topology_attribute(read, "target_config");
  CHECK_CONTAINS(terminated(target.string_value, target.value_size), rb->device_kind(the_device()));
  CHECK_STR_EQ(TEXT_FROM(TopologyDescription_PlatformName, platform_name, .topology = read),
               rb->client_platform_name(the_client()));

  uint64_t fingerprint = CALL(TopologyDescription_Fingerprint, .topology = made).fingerprint;
  PJRT_TopologyDescription* local =
      CALL(Client_TopologyDescription, .client = pjrt_client()).topology;
  CHECK(CALL(TopologyDescription_Fingerprint, .topology = read).fingerprint == fingerprint);
  CHECK(CALL(TopologyDescription_Fingerprint, .topology = local).fingerprint != fingerprint);
}
