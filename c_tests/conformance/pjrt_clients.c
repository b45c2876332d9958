// PJRT clients, devices and memories.

#include "pjrt_fixture.h"

TEST(pjrt_client_names_its_platform) {
  CHECK_STR_EQ(TEXT_FROM(Client_PlatformName, platform_name, .client = pjrt_client()),
               rb->client_platform_name(the_client()));
  CHECK_CONTAINS(TEXT_FROM(Client_PlatformVersion, platform_version, .client = pjrt_client()),
                 rb->library_version);
  CHECK_EQ(CALL(Plugin_Attributes, .num_attributes = 9).num_attributes, 0);
}

TEST(pjrt_client_takes_numbers_as_text) {
  PJRT_NamedValue options[] = {named_text("backend", test_backend()),
                               named_text("device_count", " 2\r\n"), named_integer("node_id", 0)};
  PJRT_Client* client = MADE_BY(Client_Create, client, .create_options = options, .num_options = 3);
  CHECK_EQ(CALL(Client_Devices, .client = client).num_devices,
           rb->client_device_count(the_client()));
}

static void check_is_refused(PJRT_NamedValue option, const char* part) {
  CALL_FAILS(INVALID_ARGUMENT, part, Client_Create, .create_options = &option, .num_options = 1);
}

TEST(pjrt_client_refuses_bad_options) {
  PJRT_NamedValue option = named_text("backend", "abacus");
  check_is_refused(option, "abacus");
  option.type = (PJRT_NamedValue_Type)9;
  check_is_refused(option, "unknown type 9");
  check_is_refused(named_integer("redzone_byte", 256), "one is \"redzone_bytes\"");
  check_is_refused(named_text("odd", "1"), "\"odd\" is unknown");
  CALL_FAILS(INVALID_ARGUMENT, "`create_options` is null", Client_Create, .num_options = 1);
}

TEST(pjrt_devices_are_found_by_both_ids) {
  PJRT_Client* client = pjrt_client();
  PJRT_Client_AddressableDevices_Args all = CALL(Client_AddressableDevices, .client = client);
  need_second_device(all.num_addressable_devices);
  for (size_t i = 0; i < all.num_addressable_devices; i++) {
    PJRT_Device* device = all.addressable_devices[i];
    PJRT_DeviceDescription* about =
        CALL(Device_GetDescription, .device = device).device_description;
    int id = CALL(Device_LocalHardwareId, .device = device).local_hardware_id;
    CHECK_EQ(CALL(DeviceDescription_Id, .device_description = about).id, i);
    CHECK_EQ(CALL(Client_LookupDevice, .client = client, .id = i).device, device);
    __auto_type found =
        CALL(Client_LookupAddressableDevice, .client = client, .local_hardware_id = id);
    CHECK_EQ(found.addressable_device, device);
    CHECK(CALL(Device_IsAddressable, .device = device).is_addressable);
    CHECK_STR_EQ(TEXT_FROM(DeviceDescription_Kind, device_kind, .device_description = about),
                 rb->device_kind(device_of(the_client(), i)));
  }
  CALL_FAILS(INVALID_ARGUMENT, "id -1", Client_LookupDevice, .client = client, .id = -1);
}

TEST(pjrt_memories_have_unique_ids_and_know_their_device) {
  __auto_type all = CALL(Client_AddressableMemories, .client = pjrt_client());
  CHECK_EQ(all.num_addressable_memories, 3 * rb->client_device_count(the_client()));
  for (size_t i = 0; i < all.num_addressable_memories; i++) {
    CHECK_EQ(CALL(Memory_Id, .memory = all.addressable_memories[i]).id, i);
  }
  PJRT_Memory* pinned = pjrt_memory(1, "pinned_host");
  PJRT_Memory_AddressableByDevices_Args users = CALL(Memory_AddressableByDevices, .memory = pinned);
  CHECK_EQ(users.num_devices, 1);
  CHECK_EQ(users.devices[0], pjrt_device(1));
  CHECK_EQ(CALL(Device_DefaultMemory, .device = pjrt_device(1)).memory, pjrt_memory(1, "device"));
  int kind_id = CALL(Memory_Kind_Id, .memory = pinned).kind_id;
  CHECK_EQ(CALL(Memory_Kind_Id, .memory = pjrt_memory(0, "pinned_host")).kind_id, kind_id);
  CHECK_NE(CALL(Memory_Kind_Id, .memory = pjrt_device_memory()).kind_id, kind_id);
  CHECK_CONTAINS(TEXT_FROM(Memory_ToString, to_string, .memory = pinned), "pinned_host");
}

TEST(pjrt_memory_keeps_user_data_as_long_as_a_buffer_lives) {
  static atomic_int first, second, other;
  PJRT_Buffer* buffer = UPLOAD_BYTES(BYTES(1, 2));
  PJRT_Memory* memory = pjrt_device_memory();
  CHECK_EQ(memory->vtable->get_user_data(memory, &first), NULL);
  memory->vtable->set_user_data(memory, &first, &first, count_call);
  memory->vtable->set_user_data(memory, &other, &other, NULL);
  memory->vtable->set_user_data(memory, &first, &second, count_call);
  CHECK_EQ(first, 1);
  CHECK_EQ(memory->vtable->get_user_data(memory, &other), &other);

  drop(pjrt_client());
  CHECK_EQ(CALL(Buffer_Memory, .buffer = buffer).memory, memory);
  CHECK_EQ(memory->vtable->get_user_data(memory, &first), &second);
  CHECK_DOWNLOADS(buffer, BYTES(1, 2));
  CHECK_EQ(second, 0);
  drop(buffer);
  EVENTUALLY(second == 1);
}

TEST(pjrt_memory_of_another_client_is_refused) {
  CALL_FAILS(INVALID_ARGUMENT, "another client", Client_CreateUninitializedBuffer,
             .client = new_pjrt_client(), .memory = pjrt_device_memory(), SHAPE_IS(U8, 1));
}

TEST(pjrt_memory_stats_follow_allocations_and_clear) {
  PJRT_Device* device = pjrt_device(0);
  drop(UPLOAD(U8, host_filled(KIB, 1), DIMS_ARE(KIB)));
  EVENTUALLY(pjrt_bytes_in_use() == 0);
  UPLOAD_BYTES(BYTES(1, 2, 3));
  PJRT_Device_MemoryStats_Args stats = CALL(Device_MemoryStats, .device = device);
  CHECK(stats.peak_bytes_in_use_is_set && stats.num_allocs_is_set && stats.bytes_limit_is_set);
  CHECK_EQ(stats.bytes_in_use, 3);
  CHECK_EQ(stats.peak_bytes_in_use, KIB);
  CHECK_EQ(stats.num_allocs, 2);
  CHECK_GT(stats.bytes_limit, KIB);
  CALL(Device_ClearMemoryStats, .device = device);
  CHECK_EQ(CALL(Device_MemoryStats, .device = device).peak_bytes_in_use, 3);
}

TEST(pjrt_default_assignment_lists_devices_in_order) {
  need_second_device(CALL(Client_Devices, .client = pjrt_client()).num_devices);
  int ids[3] = {-1, -1, -1};
#define ASSIGN(replicas, partitions, room)                                         \
  .client = pjrt_client(), .num_replicas = replicas, .num_partitions = partitions, \
  .default_assignment = ids, .default_assignment_size = room
  CALL_FAILS(INVALID_ARGUMENT, "needs 2 entries", Client_DefaultDeviceAssignment, ASSIGN(2, 1, 1));
  CALL_FAILS(INVALID_ARGUMENT, "-1 replicas", Client_DefaultDeviceAssignment, ASSIGN(-1, -2, 3));
  CALL_FAILS(INVALID_ARGUMENT, "65536 replicas", Client_DefaultDeviceAssignment,
             ASSIGN(65536, 65536, 3));
  CHECK_BYTES(ids, INTS(-1, -1, -1), sizeof ids);
  CALL(Client_DefaultDeviceAssignment, ASSIGN(1, 2, 3));
  CHECK_BYTES(ids, INTS(0, 1, -1), sizeof ids);
}

TEST(pjrt_copy_crosses_the_seam_of_two_mapped_regions) {
  PJRT_Client* client = pjrt_client();
  uint8_t* host = KEEP(aligned_alloc(2 * MIB, 4 * MIB));
  uint8_t* seam = host + 2 * MIB;
  memcpy(seam - 4 * KIB, host_noise(8 * KIB, 1), 8 * KIB);
  CALL(Client_DmaMap, .client = client, .data = host, .size = 2 * MIB);
  CALL(Client_DmaMap, .client = client, .data = seam, .size = 2 * MIB);
  CALL_FAILS(ALREADY_EXISTS, "overlap", Client_DmaMap, .client = client, .data = host + 1,
             .size = 1);
  check_download(TEST_HERE, UPLOAD(U8, seam - 4 * KIB, DIMS_ARE(8 * KIB)), seam - 4 * KIB, 8 * KIB);
  CALL(Client_DmaUnmap, .client = client, .data = host);
  CALL(Client_DmaUnmap, .client = client, .data = seam);
  CALL_FAILS(INVALID_ARGUMENT, "no registered range", Client_DmaUnmap, .client = client,
             .data = host);
}
