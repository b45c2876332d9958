#include "pjrt_scene.h"

// Converts a handle with `function` of our own table, and keeps the result.
#define CONVERTED(type, function, handle) \
  ({                                      \
    type* converted;                      \
    OK(rb->function(handle, &converted)); \
    KEEP_PJRT(converted);                 \
  })

PJRT_Client* the_pjrt_client(void) {
  ONCE_A_ROUND(CONVERTED(PJRT_Client, client_to_pjrt, the_client()));
}

PJRT_Device* the_pjrt_device(void) {
  return CALL(Client_Devices, .client = the_pjrt_client()).devices[0];
}

PJRT_Memory* the_pjrt_memory(void) {
  return CALL(Device_DefaultMemory, .device = the_pjrt_device()).memory;
}

PJRT_Buffer* the_pjrt_buffer(void) { ONCE_A_ROUND(as_pjrt(the_buffer())); }

PJRT_RawBuffer* the_pjrt_raw(void) {
  ONCE_A_ROUND(CONVERTED(PJRT_RawBuffer, raw_to_pjrt, the_raw()));
}

PJRT_Event* the_pjrt_event(void) {
  ONCE_A_ROUND(CONVERTED(PJRT_Event, event_to_pjrt, the_event()));
}

PJRT_CopyToDeviceStream* the_stream(void) {
  ONCE_A_ROUND(CONVERTED(PJRT_CopyToDeviceStream, writer_to_pjrt, give(new_writer())));
}

PJRT_Event* the_unset_event(void) {
  ONCE_A_ROUND(keep(CALL(Event_Create, ).event, destroy_pjrt_event));
}

PJRT_AsyncHostToDeviceTransferManager* the_manager(void) {
  PJRT_ShapeSpec spec = {PJRT_ShapeSpec_STRUCT_SIZE, DIMS_ARE(2, 4), .element_type = TYPE(U8)};
  ONCE_A_ROUND(keep(CALL(Client_CreateBuffersForAsyncHostToDevice, .client = the_pjrt_client(),
                         .shape_specs = &spec, .num_shape_specs = 1, .memory = the_pjrt_memory())
                        .transfer_manager,
                    destroy_manager));
}

void* stranger(void) { return host_filled(sizeof(void*), 0); }

void destroy_layout(void* layout) {
  CALL_IN(layouts_extension(), Layouts_MemoryLayout_Destroy, .layout = layout);
}

void destroy_manager(void* manager) {
  CALL(AsyncHostToDeviceTransferManager_Destroy, .transfer_manager = manager);
}

void destroy_pjrt_buffer(void* buffer) { CALL(Buffer_Destroy, .buffer = buffer); }

void destroy_pjrt_client(void* client) { CALL(Client_Destroy, .client = client); }

void destroy_pjrt_event(void* event) { CALL(Event_Destroy, .event = event); }

void destroy_pjrt_raw(void* raw) { CALL_IN(raw_extension(), RawBuffer_Destroy, .buffer = raw); }

void destroy_stream(void* stream) { CALL(CopyToDeviceStream_Destroy, .stream = stream); }

void destroy_topology(void* topology) { CALL(TopologyDescription_Destroy, .topology = topology); }

void destroy_tracking_event(void* event) { CALL(AsyncTrackingEvent_Destroy, .event = event); }

void fail_alias(void* fulfiller) {
  CALL(Client_FulfillAliasBuffer, .fulfill_alias_buffer_cb = fulfiller,
       .status_code = PJRT_Error_Code_CANCELLED);
}

void finish_pjrt_event(void* event) { AWAIT(event); }

void on_payload(const char* key, size_t key_size, const char* value, size_t value_size,
                void* user_arg) {
  (void)key, (void)key_size;
  on_send(value, value_size, user_arg);
}
