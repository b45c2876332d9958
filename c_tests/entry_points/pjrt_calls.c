// A recipe for each slot of PJRT_Api and of its extensions. A slot that a release has served keeps
// its recipe, because every later library must serve it too.
//
// A recipe sets the fields of `a`. Those that it leaves hold garbage, so it cannot forget one that
// the library reads.

#include "pjrt_scene.h"

static const PJRT_Api* api;
static const PJRT_RawBuffer_Extension* raws;
static const PJRT_Layouts_Extension* layouts;
static const PJRT_MemoryDescriptions_Extension* descriptions;

// A slot that needs a program is refused, without a look at its arguments. Any other checks them.
static bool needs_a_program(void* function) {
  PJRT_Error* (*slot)(void*) = function;
  PJRT_Error* error = slot(NULL);
  if (!error || error->vtable->get_code(error) != PJRT_Error_Code_UNIMPLEMENTED) return false;
  IS_ERROR(UNIMPLEMENTED, "no programs", error);
  IS_ERROR(UNIMPLEMENTED, "no programs", slot(untouchable()));
  return true;
}

TEST(pjrt_takes_bad_input_at_every_slot) {
  is_exempt = needs_a_program;
  api = GetPjrtApi();
  raws = EXTENSION(RawBuffer);
  layouts = EXTENSION(Layouts);
  descriptions = EXTENSION(MemoryDescriptions);
  for (const PJRT_Extension_Base* next = api->extension_start; next; next = next->next) {
    if (next != &raws->base && next != &layouts->base && next != &descriptions->base) {
      FAIL("the extension of type %d has no recipes", next->type);
    }
  }
  SWEEP(api, PJRT_Error_Destroy, api->struct_size);
  SWEEP(raws, PJRT_RawBuffer_CreateRawAliasOfBuffer, raws->base.struct_size);
  SWEEP(layouts, PJRT_Layouts_MemoryLayout_Destroy, layouts->base.struct_size);
  SWEEP(descriptions, PJRT_DeviceDescription_MemoryDescriptions, descriptions->base.struct_size);
  CHECK_EQ(raws->base.struct_size, sizeof *raws);
  CHECK_EQ(layouts->base.struct_size, sizeof *layouts);
  CHECK_EQ(descriptions->base.struct_size, sizeof *descriptions);
}

// ---- The form of a recipe ----

static size_t oldest_size;
static const void* ended;

// The struct that the library gets for `a`, which is null or a copy.
static void* hand_over(void* a, size_t size) { return NEED(sized_output(a, size, oldest_size)); }

// Reads the outputs back into `a`, and judges the call.
static bool take_back(void* a, size_t size, const size_t* given, bool can_fail, void* error) {
  if (given) memcpy(a, given, *given < size ? *given : size);
  bool served = can_fail ? judge(error) : judge_silence();
  if (served && ended) give(ended);
  return served;
}

// Declares `a`, and runs the expressions that fill it.
#define FILL(slot, ...)                           \
  PJRT_##slot##_Args a;                           \
  memset(&a, UNTOUCHED, sizeof a);                \
  a.extension_start = MAYBE(unknown_extension()); \
  oldest_size = PJRT_##slot##_Args_STRUCT_SIZE;   \
  ended = NULL;                                   \
  __VA_ARGS__;                                    \
  void* given = hand_over(&a, PJRT_##slot##_Args_STRUCT_SIZE)

// Makes the call, and says whether it was served.
#define CALLED(table, slot) \
  take_back(&a, PJRT_##slot##_Args_STRUCT_SIZE, given, true, table->PJRT_##slot(given))

#define SLOT(slot, ...) SLOT_IN(api, slot, __VA_ARGS__)
#define SLOT_IN(table, slot, ...) \
  RECIPE(table, PJRT_##slot) {    \
    FILL(slot, __VA_ARGS__);      \
    CALLED(table, slot);          \
  }

// The same with a call that gives back what a served call has taken.
#define SLOT_THEN(table, slot, undo, ...) \
  RECIPE(table, PJRT_##slot) {            \
    FILL(slot, __VA_ARGS__);              \
    if (CALLED(table, slot)) undo;        \
  }

#define VOID_SLOT(slot, ...)                                           \
  RECIPE(api, PJRT_##slot) {                                           \
    FILL(slot, __VA_ARGS__);                                           \
    api->PJRT_##slot(given);                                           \
    take_back(&a, PJRT_##slot##_Args_STRUCT_SIZE, given, false, NULL); \
  }

// A struct from an older header, which ends before this field, is served.
#define OPTIONAL_FROM(field) oldest_size = offsetof(__typeof__(a), field)

// An older header left this last field out of the size, although the struct had it.
#define UNCOUNTED(field) miscounted_size = offsetof(__typeof__(a), field)

// The call fills this field with a handle that the caller owns, or with something borrowed.
#define GIVES(field) expect_output(&a.field, PJRT_DESTRUCTOR(a.field))
#define LENDS(field) expect_output(&a.field, NULL)

// The call destroys the kept handle in this field, which may be null.
#define ENDS(field, handle) ended = a.field = MAYBE(OURS(handle))

// ---- Fields that many calls share ----

#define CLIENT a.client = HANDLE(the_pjrt_client())
#define DEVICE a.device = HANDLE(the_pjrt_device())
#define MEMORY a.memory = HANDLE(the_pjrt_memory())
#define BUFFER a.buffer = HANDLE(the_pjrt_buffer())
#define EVENT a.event = HANDLE(the_pjrt_event())
#define STREAM a.stream = HANDLE(the_stream())
#define MANAGER a.transfer_manager = HANDLE(the_manager())
#define DESCRIPTION a.device_description = HANDLE(the_description())
#define TOPOLOGY a.topology = HANDLE(the_topology())
#define HOST NEED(the_host_bytes())
#define RANGE a.offset = WITHIN(0), a.transfer_size = WITHIN(SIZE)
#define TEXT(field, valid) a.field = NEED(valid), a.field##_size = LENGTH(strlen(valid))

// The memory counts, and the device only in its absence.
#define PLACE a.memory = MAYBE(OURS(the_pjrt_memory())), a.device = MAYBE(the_pjrt_device())

// A message that cannot be read does not lose the code, and an unknown code is UNKNOWN.
#define STATUS(code)                                                              \
  a.code = ANY32(PJRT_Error_Code_ABORTED), a.error_message = MAYBE("on purpose"), \
  a.error_message_size = ANY(10)

#define ARRAY_IN(type, dims, rank, dimension) \
  type = CHOICE(TYPE(U8)), dims = NEED(DIMS(2, dimension)), rank = LENGTH(2)
#define ARRAY_OF(type) ARRAY_IN(a.type, a.dims, a.num_dims, DIMENSION(4))
#define SHAPE_WITH(layout)                                                      \
  ARRAY_IN(a.shape_element_type, a.shape_dims, a.shape_num_dims, DIMENSION(4)), \
      a.shape_layout = MAYBE(layout)

// JAX leaves the sizes of nested structs unset, so the library must not read them.
#define NESTED_SIZE .struct_size = NUMBER(sizeof(PJRT_NamedValue), SERVE(0), SERVE(-1))

static PJRT_Extension_Base* unknown_extension(void) {
  static PJRT_Extension_Base extension = {sizeof extension, (PJRT_Extension_Type)999, NULL};
  return &extension;
}

// Row-major, with one tile that changes nothing.
static PJRT_Buffer_MemoryLayout* tiled(void) {
  static int64_t order[2], tile[1];
  static size_t tile_rank;
  static PJRT_Buffer_MemoryLayout layout;
  order[0] = WITHIN(1);
  tile[0] = NUMBER(1, REFUSE(-1), REFUSE(0), {INT64_MAX, INVALID, "overflow"});
  tile_rank = NUMBER(1, NEGATIVES, REFUSE(0), REFUSE(POWER(61)));
  layout = (PJRT_Buffer_MemoryLayout){
      NESTED_SIZE, .type = CHOICE(PJRT_Buffer_MemoryLayout_Type_Tiled),
      .tiled = {NESTED_SIZE, .minor_to_major = NEED(order), .minor_to_major_size = LENGTH(2),
                .tile_dims = NEED(tile), .tile_dim_sizes = NEED(&tile_rank),
                .num_tiles = LENGTH(1)}};
  return &layout;
}

static int64_t* strides(void) {
  static int64_t list[2] = {4};
  list[1] = NUMBER(1, REFUSE(INT64_MIN), REFUSE(INT64_MAX));
  return list;
}

#define STRIDE_COUNT NUMBER(2, NEGATIVES, REFUSE(1), REFUSE(POWER(61)))

static PJRT_Buffer_MemoryLayout* strided(void) {
  static PJRT_Buffer_MemoryLayout layout;
  layout = (PJRT_Buffer_MemoryLayout){
      NESTED_SIZE, .type = CHOICE(PJRT_Buffer_MemoryLayout_Type_Strides),
      .strides = {NESTED_SIZE, .byte_strides = NEED(strides()), .num_byte_strides = STRIDE_COUNT}};
  return &layout;
}

static PJRT_NamedValue* backend_option(void) {
  static PJRT_NamedValue value;
  value = (PJRT_NamedValue){NESTED_SIZE,
                            .name = NEED("backend"),
                            .name_size = LENGTH(7),
                            .type = CHOICE(PJRT_NamedValue_kString),
                            .string_value = NEED(test_backend()),
                            .value_size = LENGTH(strlen(test_backend()))};
  return &value;
}

#define NAMED_VALUES(list, count) a.list = NEED(backend_option()), a.count = LENGTH(1)

static PJRT_DeviceDescription* the_description(void) {
  return CALL(Device_GetDescription, .device = the_pjrt_device()).device_description;
}

static PJRT_TopologyDescription* the_topology(void) {
  return CALL(Client_TopologyDescription, .client = the_pjrt_client()).topology;
}

// ---- Errors, the plugin and events ----

static void on_ready(PJRT_Error* error, void* user_arg) { on_done((void*)error, user_arg); }

#define ERROR ((PJRT_Error*)new_error())

VOID_SLOT(Error_Destroy, ended = a.error = MAYBE(ERROR))
VOID_SLOT(Error_Message, a.error = MAYBE(ERROR), LENDS(message), LENDS(message_size))
SLOT(Error_GetCode, a.error = NEED(ERROR))
SLOT(Error_ForEachPayload, a.error = NEED(ERROR), a.visitor = NEED(on_payload),
     a.user_arg = USER_DATA)
SLOT(Plugin_Initialize, )
SLOT(Plugin_Attributes, UNCOUNTED(num_attributes), LENDS(attributes))
SLOT(Event_Destroy, ENDS(event, the_unset_event()))
SLOT(Event_IsReady, EVENT)
SLOT(Event_Error, EVENT)
SLOT(Event_Await, EVENT)
SLOT(Event_OnReady, EVENT, a.callback = NEED(on_ready), a.user_arg = USER_DATA)
SLOT(Event_Create, expect_output(&a.event, destroy_pjrt_event))
SLOT(Event_Set, a.event = HANDLE(the_unset_event()), STATUS(error_code))

// ---- Clients ----

// A job of one node uses no store.
SLOT(Client_Create, NAMED_VALUES(create_options, num_options),
     a.kv_get_callback = MAYBE(untouchable()), a.kv_put_callback = MAYBE(untouchable()),
     OPTIONAL_FROM(kv_try_get_callback), GIVES(client))
SLOT(Client_Destroy, ENDS(client, the_pjrt_client()))
SLOT(Client_PlatformName, CLIENT, LENDS(platform_name))
SLOT(Client_ProcessIndex, CLIENT)
SLOT(Client_PlatformVersion, CLIENT, LENDS(platform_version))
SLOT(Client_Devices, CLIENT, LENDS(devices))
SLOT(Client_AddressableDevices, CLIENT, LENDS(addressable_devices))
SLOT(Client_LookupDevice, CLIENT, a.id = CHOICE(0), LENDS(device))
SLOT(Client_LookupAddressableDevice, CLIENT, a.local_hardware_id = CHOICE(0),
     LENDS(addressable_device))
SLOT(Client_AddressableMemories, CLIENT, LENDS(addressable_memories))
SLOT(Client_TopologyDescription, CLIENT, LENDS(topology))
SLOT(Client_DefaultDeviceAssignment, CLIENT, a.num_replicas = CHOICE(1),
     a.num_partitions = CHOICE(1), a.default_assignment_size = NUMBER(1, REFUSE(0), SERVE(-1)),
     a.default_assignment = NEED(output(NULL)))
SLOT_THEN(api, Client_DmaMap, CALL(Client_DmaUnmap, .client = a.client, .data = a.data), CLIENT,
          a.data = ADDRESS(the_host_bytes()),
          a.size = NUMBER(SIZE, NEGATIVES, REFUSE(0), REFUSE(INT64_MAX)))
SLOT(Client_DmaUnmap, CLIENT, a.data = ADDRESS(the_registered_bytes()))
SLOT(Client_UpdateGlobalProcessInfo, CLIENT, a.num_process_infos = LENGTH(1),
     a.process_infos = NEED(&(PJRT_ProcessInfo){NESTED_SIZE, .task_id = ANY32(0),
                                                .incarnation_id = ANY(1), .state = ANY32(0)}))

// ---- Calls that make buffers ----

static PJRT_FulfillAliasBufferCallback* new_fulfiller(void) {
  PJRT_Client_CreateAliasBuffer_Args made =
      CALL(Client_CreateAliasBuffer, .client = the_pjrt_client(), .memory = the_pjrt_memory(),
           SHAPE_IS(U8, 2, 4));
  KEEP_PJRT(made.alias_buffer);
  return KEEP_PJRT(made.fulfill_alias_buffer_cb);
}

SLOT(Client_BufferFromHostBuffer, CLIENT, a.data = HOST, ARRAY_OF(type),
     a.byte_strides = NEED(strides()), a.num_byte_strides = STRIDE_COUNT,
     a.host_buffer_semantics = CHOICE(PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes),
     PLACE, a.device_layout = MAYBE(tiled()), GIVES(buffer), GIVES(done_with_host_buffer))
RECIPE(api, PJRT_Client_CreateViewOfDeviceBuffer) {
  FILL(Client_CreateViewOfDeviceBuffer, CLIENT, a.device_buffer_ptr = NEED(the_device_bytes()),
       ARRAY_OF(element_type), a.layout = MAYBE(tiled()), PLACE,
       a.on_delete_callback = MAYBE(on_release), a.on_delete_callback_arg = USER_DATA,
       a.stream = (intptr_t)MAYBE(LEGACY_STREAM), OPTIONAL_FROM(memory), GIVES(buffer));
  if (!CALLED(api, Client_CreateViewOfDeviceBuffer)) return;
  // The release may come from a callback thread, and must not fall into the next round.
  AWAIT(pjrt_ready_event(a.buffer));
  drop(a.buffer);
  EVENTUALLY(callbacks_run == (a.on_delete_callback != NULL));
}
SLOT(Client_CreateUninitializedBuffer, CLIENT, SHAPE_WITH(tiled()), PLACE, GIVES(buffer))
SLOT(Client_CreateUninitializedBuffer, CLIENT, DEVICE, a.memory = NULL, a.shape_layout = NULL,
     ARRAY_IN(a.shape_element_type, a.shape_dims, a.shape_num_dims, NUMBER(4, TOO_MUCH(POWER(59)))),
     GIVES(buffer))
SLOT(Client_CreateErrorBuffer, CLIENT, STATUS(error_code), SHAPE_WITH(tiled()), MEMORY,
     NAMED_VALUES(payload, num_payload), OPTIONAL_FROM(payload), GIVES(buffer))
SLOT(Client_CreateAliasBuffer, CLIENT, MEMORY, SHAPE_WITH(tiled()), GIVES(alias_buffer),
     GIVES(fulfill_alias_buffer_cb))
SLOT(Client_FulfillAliasBuffer, a.client = MAYBE(the_pjrt_client()),
     a.buffer = MAYBE(untouchable()), STATUS(status_code),
     ended = a.fulfill_alias_buffer_cb = HANDLE(new_fulfiller()))
// The fulfiller is consumed even if the buffer is refused, so this struct is always whole.
RECIPE(api, PJRT_Client_FulfillAliasBuffer) {
  judge(api->PJRT_Client_FulfillAliasBuffer(
      &ARGS(Client_FulfillAliasBuffer, .buffer = HANDLE(the_pjrt_buffer()),
            .fulfill_alias_buffer_cb = give(new_fulfiller()))));
}

// ---- Devices and memories ----

static PJRT_AsyncTrackingEvent* new_tracking_event(void) {
  return KEEP_PJRT(CALL(Device_CreateAsyncTrackingEvent, .device = the_pjrt_device()).event);
}

SLOT(DeviceDescription_Id, DESCRIPTION)
SLOT(DeviceDescription_ProcessIndex, DESCRIPTION)
SLOT(DeviceDescription_Attributes, DESCRIPTION, LENDS(attributes))
SLOT(DeviceDescription_Kind, DESCRIPTION, LENDS(device_kind))
SLOT(DeviceDescription_DebugString, DESCRIPTION, LENDS(debug_string))
SLOT(DeviceDescription_ToString, DESCRIPTION, LENDS(to_string))
SLOT(Device_GetDescription, DEVICE, LENDS(device_description))
SLOT(Device_IsAddressable, DEVICE)
SLOT(Device_LocalHardwareId, DEVICE)
SLOT(Device_AddressableMemories, DEVICE, UNCOUNTED(num_memories), LENDS(memories))
SLOT(Device_DefaultMemory, DEVICE, LENDS(memory))
SLOT(Device_MemoryStats, DEVICE, OPTIONAL_FROM(peak_bytes_in_use), LENDS(bytes_in_use))
SLOT(Device_ClearMemoryStats, DEVICE)
SLOT(Device_GetAttributes, DEVICE, LENDS(attributes), LENDS(attributes_deleter))
SLOT(Device_CreateAsyncTrackingEvent, DEVICE, TEXT(description, "work"), GIVES(event))
SLOT(AsyncTrackingEvent_Destroy, ENDS(event, new_tracking_event()))
SLOT(Memory_Id, MEMORY)
SLOT(Memory_Kind, MEMORY, LENDS(kind))
SLOT(Memory_Kind_Id, MEMORY)
SLOT(Memory_DebugString, MEMORY, LENDS(debug_string))
SLOT(Memory_ToString, MEMORY, LENDS(to_string))
SLOT(Memory_AddressableByDevices, MEMORY, LENDS(devices))

// ---- Buffers ----

static void drop_reference(void* buffer) {
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
}

// The reference is what is kept.
static PJRT_Buffer* referenced_buffer(void) {
  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = the_pjrt_buffer());
  return keep(the_pjrt_buffer(), drop_reference);
}

SLOT(Buffer_Destroy, ENDS(buffer, the_pjrt_buffer()))
SLOT(Buffer_ElementType, BUFFER)
SLOT(Buffer_Dimensions, BUFFER, LENDS(dims))
SLOT(Buffer_UnpaddedDimensions, BUFFER, LENDS(unpadded_dims))
SLOT(Buffer_DynamicDimensionIndices, BUFFER, LENDS(num_dynamic_dims))
SLOT(Buffer_GetMemoryLayout, BUFFER, LENDS(layout.tiled.minor_to_major))
SLOT(Buffer_OnDeviceSizeInBytes, BUFFER, LENDS(on_device_size_in_bytes))
SLOT(Buffer_Device, BUFFER, LENDS(device))
SLOT(Buffer_Memory, BUFFER, LENDS(memory))
SLOT(Buffer_Delete, BUFFER)
SLOT(Buffer_IsDeleted, BUFFER)
SLOT(Buffer_IsOnCpu, BUFFER)
SLOT(Buffer_ReadyEvent, BUFFER, GIVES(event))
SLOT(Buffer_UnsafePointer, BUFFER, LENDS(buffer_pointer))
SLOT(Buffer_OpaqueDeviceMemoryDataPointer, BUFFER, LENDS(device_memory_ptr))
SLOT_THEN(api, Buffer_IncreaseExternalReferenceCount, drop_reference(a.buffer), BUFFER)
SLOT(Buffer_DecreaseExternalReferenceCount, ended = a.buffer = HANDLE(referenced_buffer()))
SLOT(Buffer_CopyToDevice, BUFFER, a.dst_device = HANDLE(the_pjrt_device()), GIVES(dst_buffer))
SLOT(Buffer_CopyToMemory, BUFFER, a.dst_memory = HANDLE(the_pjrt_memory()), GIVES(dst_buffer))
// A null `dst` asks for the size.
SLOT(Buffer_ToHostBuffer, a.src = HANDLE(the_pjrt_buffer()), a.host_layout = MAYBE(strided()),
     a.dst = MAYBE(the_host_bytes()), a.dst_size = NUMBER(SIZE, REFUSE(SIZE - 1), SERVE(-1)),
     GIVES(event))
SLOT(Buffer_CopyRawToHost, BUFFER, a.dst = HOST, RANGE, GIVES(event))
SLOT(Buffer_Bitcast, BUFFER, ARRAY_OF(element_type), a.device_layout = MAYBE(tiled()),
     GIVES(out_buffer))

// Calls a callback of ours with structs that it must ignore, and then with `valid`.
#define CALL_BACK(callback, slot, ...)                                                 \
  PJRT_##slot##_Callback_Args valid = {PJRT_##slot##_Callback_Args_STRUCT_SIZE,        \
                                       .callback_data = a.callback_data, __VA_ARGS__}; \
  callback(NULL);                                                                      \
  callback((void*)host_filled(sizeof(size_t), 0));                                     \
  callback(&(PJRT_##slot##_Callback_Args){.struct_size = valid.struct_size});          \
  callback(&valid)

RECIPE(api, PJRT_Buffer_CopyRawToHostFuture) {
  FILL(Buffer_CopyRawToHostFuture, BUFFER, RANGE, GIVES(event));
  if (!CALLED(api, Buffer_CopyRawToHostFuture)) return;
  CALL_BACK(a.future_ready_callback, Buffer_CopyRawToHostFuture, .dst = the_host_bytes());
}
RECIPE(api, PJRT_Buffer_DonateWithControlDependency) {
  FILL(Buffer_DonateWithControlDependency, BUFFER, GIVES(out_buffer));
  if (!CALLED(api, Buffer_DonateWithControlDependency)) return;
  CALL_BACK(a.dependency_ready_callback, Buffer_DonateWithControlDependency, );
  AWAIT(pjrt_ready_event(a.out_buffer));
}

// ---- Streams and the transfer manager ----

SLOT(CopyToDeviceStream_Destroy, ENDS(stream, the_stream()))
// As upstream says, a chunk that does not fit fails the event, and not the call.
RECIPE(api, PJRT_CopyToDeviceStream_AddChunk) {
  PJRT_Chunk chunk = {.data = MAYBE(the_host_bytes()), .size = ANY(SIZE)};
  FILL(CopyToDeviceStream_AddChunk, STREAM, a.chunk = NEED(&chunk));
  if (!CALLED(api, CopyToDeviceStream_AddChunk)) return;
  if (chunk.data && chunk.size == SIZE) {
    AWAIT(a.transfer_complete);
  } else {
    AWAIT_ERROR(INVALID_ARGUMENT, "", a.transfer_complete);
  }
}
SLOT(CopyToDeviceStream_TotalBytes, STREAM, LENDS(total_bytes))
SLOT(CopyToDeviceStream_GranuleSize, STREAM, LENDS(granule_size_in_bytes))
SLOT(CopyToDeviceStream_CurrentBytes, STREAM, LENDS(current_bytes))

#define MANAGER_SLOT(slot, ...) SLOT(AsyncHostToDeviceTransferManager_##slot, __VA_ARGS__)
#define ONE_BUFFER MANAGER, a.buffer_index = CHOICE(0)

RECIPE(api, PJRT_Client_CreateBuffersForAsyncHostToDevice) {
  PJRT_ShapeSpec spec = {NESTED_SIZE};
  FILL(Client_CreateBuffersForAsyncHostToDevice, CLIENT, MEMORY,
       ARRAY_IN(spec.element_type, spec.dims, spec.num_dims, DIMENSION(4)),
       a.shape_specs = NEED(&spec), a.num_shape_specs = LENGTH(1),
       a.device_layouts = NEED((PJRT_Buffer_MemoryLayout*[]){MAYBE(tiled())}),
       a.num_device_layouts = LENGTH(1), GIVES(transfer_manager));
  CALLED(api, Client_CreateBuffersForAsyncHostToDevice);
}
MANAGER_SLOT(Destroy, ENDS(transfer_manager, the_manager()))
MANAGER_SLOT(TransferData, ONE_BUFFER, a.data = HOST, RANGE, GIVES(done_with_h2d_transfer))
MANAGER_SLOT(TransferLiteral, ONE_BUFFER, a.data = HOST, SHAPE_WITH(strided()),
             GIVES(done_with_h2d_transfer))
MANAGER_SLOT(RetrieveBuffer, ONE_BUFFER, GIVES(buffer_out))
MANAGER_SLOT(Device, MANAGER, LENDS(device_out))
MANAGER_SLOT(BufferCount, MANAGER, LENDS(buffer_count))
MANAGER_SLOT(BufferSize, ONE_BUFFER, LENDS(buffer_size))
MANAGER_SLOT(SetBufferError, ONE_BUFFER, STATUS(error_code))
MANAGER_SLOT(AddMetadata, MANAGER, NAMED_VALUES(transfer_metadata, num_metadata))

// ---- Topologies ----

#define STORED                                                                         \
  "rawbuf-topology\t1\tcpu\nnode\t0\t-\ta\ndevice\tX100\tAcme\t9.0\t132\t1073741824\n" \
  "end\tdc9d3b1719abf6dc\n"

SLOT(TopologyDescription_Create, TEXT(topology_name, "1x1x1"),
     NAMED_VALUES(create_options, num_options), GIVES(topology))
SLOT(TopologyDescription_Destroy,
     ENDS(topology, KEEP_PJRT(CALL(TopologyDescription_Create, ).topology)))
SLOT(TopologyDescription_PlatformName, TOPOLOGY, LENDS(platform_name))
SLOT(TopologyDescription_PlatformVersion, TOPOLOGY, LENDS(platform_version))
SLOT(TopologyDescription_GetDeviceDescriptions, TOPOLOGY, LENDS(descriptions))
SLOT(TopologyDescription_Attributes, TOPOLOGY, LENDS(attributes))
SLOT(TopologyDescription_Fingerprint, TOPOLOGY, LENDS(fingerprint))
SLOT(TopologyDescription_GetMemorySpaceKindIds, TOPOLOGY, LENDS(memory_space_kind_ids))
SLOT(TopologyDescription_Deserialize, TEXT(serialized_topology, STORED), GIVES(topology))
SLOT_THEN(api, TopologyDescription_Serialize, a.serialized_topology_deleter(a.serialized_topology),
          TOPOLOGY)
RECIPE(api, PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace) {
  int kind = CALL(Memory_Kind_Id, .memory = the_pjrt_memory()).kind_id;
  FILL(TopologyDescription_MakeCanonicalShapeForMemorySpace, TOPOLOGY,
       a.memory_space_kind_id = CHOICE(kind), ARRAY_OF(element_type), a.layout = MAYBE(tiled()));
  if (!CALLED(api, TopologyDescription_MakeCanonicalShapeForMemorySpace)) return;
  a.serialized_shape_deleter(a.serialized_shape);
}

// ---- Programs ----

SLOT(Executable_Destroy, a.executable = NULL)
SLOT(LoadedExecutable_Destroy, a.executable = NULL)
SLOT(ExecuteContext_Destroy, a.context = NULL)

// ---- Extensions ----

#define RAW a.buffer = HANDLE(the_pjrt_raw())

// Factories may know another plugin's buffer, so only null is certain to be refused.
SLOT_IN(raws, RawBuffer_CreateRawAliasOfBuffer, a.buffer = NEED(the_pjrt_buffer()),
        GIVES(raw_buffer))
SLOT_IN(raws, RawBuffer_Destroy, ENDS(buffer, the_pjrt_raw()))
SLOT_IN(raws, RawBuffer_GetOnDeviceSizeInBytes, RAW, LENDS(on_device_size_in_bytes))
SLOT_IN(raws, RawBuffer_GetMemorySpace, RAW, LENDS(memory_space))
SLOT_IN(raws, RawBuffer_CopyRawHostToDevice, RAW, a.src = HOST, RANGE, GIVES(event))
SLOT_IN(raws, RawBuffer_CopyRawDeviceToHost, RAW, a.dst = HOST, RANGE, GIVES(event))
SLOT_IN(raws, RawBuffer_GetHostPointer, RAW, LENDS(host_pointer))

static PJRT_Layouts_MemoryLayout* new_layout(void) {
  return KEEP_PJRT(CALL_LAYOUTS(PJRT_Buffer_MemoryLayout, .buffer = the_pjrt_buffer()).layout);
}

SLOT_IN(layouts, Layouts_MemoryLayout_Destroy, ENDS(layout, new_layout()))
SLOT_THEN(layouts, Layouts_MemoryLayout_Serialize, a.serialized_layout_deleter(a.serialized_layout),
          a.layout = HANDLE(new_layout()))
SLOT_IN(layouts, Layouts_PJRT_Client_GetDefaultLayout, CLIENT, ARRAY_OF(type), GIVES(layout))
SLOT_IN(layouts, Layouts_PJRT_Buffer_MemoryLayout, BUFFER, GIVES(layout))
SLOT_IN(layouts, Layouts_PJRT_Topology_GetDefaultLayout,
        a.topology_description = HANDLE(the_topology()), ARRAY_OF(type), GIVES(layout))

static const PJRT_MemoryDescription* memory_description(void) {
  return CALL_IN(descriptions, DeviceDescription_MemoryDescriptions,
                 .device_description = the_description())
      .memory_descriptions[0];
}

SLOT_IN(descriptions, DeviceDescription_MemoryDescriptions, DESCRIPTION,
        OPTIONAL_FROM(default_memory_index), LENDS(memory_descriptions))
SLOT_IN(descriptions, MemoryDescription_Kind, a.memory_description = HANDLE(memory_description()),
        LENDS(kind))
