#include "pjrt_scene.h"

PJRT_Client* the_pjrt_client(void) { ONCE_A_ROUND(client_as_pjrt(the_client())); }

PJRT_Device* the_pjrt_device(void) {
  return CALL(Client_Devices, .client = the_pjrt_client()).devices[0];
}

PJRT_Memory* the_pjrt_memory(void) {
  return CALL(Device_DefaultMemory, .device = the_pjrt_device()).memory;
}

PJRT_Buffer* the_pjrt_buffer(void) { ONCE_A_ROUND(as_pjrt(the_buffer())); }

PJRT_RawBuffer* the_pjrt_raw(void) { ONCE_A_ROUND(raw_as_pjrt(the_raw())); }

PJRT_Event* the_pjrt_event(void) {
  ONCE_A_ROUND(KEEP_PJRT(GET(PJRT_Event*, event_to_pjrt, the_event())));
}

PJRT_CopyToDeviceStream* the_stream(void) {
  ONCE_A_ROUND(KEEP_PJRT(GET(PJRT_CopyToDeviceStream*, writer_to_pjrt, give(new_writer()))));
}

PJRT_Event* the_unset_event(void) {
  ONCE_A_ROUND(keep(CALL(Event_Create, ).event, destroy_pjrt_event));
}

PJRT_AsyncHostToDeviceTransferManager* the_manager(void) {
  PJRT_ShapeSpec spec = {PJRT_ShapeSpec_STRUCT_SIZE, DIMS_ARE(2, 4), .element_type = TYPE(U8)};
  ONCE_A_ROUND(MADE_BY(Client_CreateBuffersForAsyncHostToDevice, transfer_manager,
                       .client = the_pjrt_client(), .shape_specs = &spec, .num_shape_specs = 1,
                       .memory = the_pjrt_memory()));
}

void* stranger(void) { return host_filled(sizeof(void*), 0); }

void on_payload(const char* key UNUSED, size_t key_size UNUSED, const char* value,
                size_t value_size, void* user_arg) {
  on_send(value, value_size, user_arg);
}
