// PJRT's uploads in pieces: the transfer manager and the copy-to-device stream.

#include "pjrt_fixture.h"

typedef PJRT_AsyncHostToDeviceTransferManager Manager;

#define MANAGE_FAILS(code, part, slot, ...)                                                    \
  CALL_FAILS(code, part, AsyncHostToDeviceTransferManager_##slot, .transfer_manager = manager, \
             __VA_ARGS__)

// Manages u8[4], a column-major u8[2,3] and a token, on the second device.
static Manager* new_manager(void) {
  PJRT_ShapeSpec shapes[] = {{.element_type = TYPE(U8), DIMS_ARE(4)},
                             {.element_type = TYPE(U8), DIMS_ARE(2, 3)},
                             {.element_type = TYPE(TOKEN)}};
  PJRT_Buffer_MemoryLayout* layouts[] = {NULL, ORDER(0, 1), NULL};
  return MADE_BY(Client_CreateBuffersForAsyncHostToDevice, transfer_manager,
                 .client = pjrt_client(), .memory = pjrt_memory(1, "device"), .shape_specs = shapes,
                 .num_shape_specs = 3, .device_layouts = layouts, .num_device_layouts = 3);
}

// Starts a transfer, and waits until its source is free.
#define TRANSFER(slot, ...) AWAIT(MANAGE(Transfer##slot, __VA_ARGS__).done_with_h2d_transfer)

static PJRT_Buffer* retrieve(Manager* manager, int index) {
  return KEEP_PJRT(MANAGE(RetrieveBuffer, .buffer_index = index).buffer_out);
}

TEST(pjrt_manager_describes_its_buffers) {
  Manager* manager = new_manager();
  CHECK_EQ(MANAGE(BufferCount, ).buffer_count, 3);
  CHECK_EQ(MANAGE(BufferSize, .buffer_index = 1).buffer_size, 6);
  CHECK_EQ(MANAGE(Device, ).device_out, pjrt_device(1));
  PJRT_NamedValue metadata = named_text("layer", "embedding");
  MANAGE(AddMetadata, .transfer_metadata = &metadata, .num_metadata = 1);
  MANAGE_FAILS(INVALID_ARGUMENT, "is null", AddMetadata, .num_metadata = 1);
  MANAGE_FAILS(INVALID_ARGUMENT, "no buffer 3 among 3", BufferSize, .buffer_index = 3);
  MANAGE_FAILS(INVALID_ARGUMENT, "no buffer -1", RetrieveBuffer, .buffer_index = -1);
  retrieve(manager, 0);
  MANAGE_FAILS(FAILED_PRECONDITION, "retrieved already", RetrieveBuffer, );
}

TEST(pjrt_manager_needs_a_layout_for_each_shape_or_none) {
  PJRT_ShapeSpec shapes[] = {{.element_type = TYPE(U8)}, {.element_type = TYPE(U8)}};
  PJRT_Buffer_MemoryLayout* layout = NULL;
  CALL_FAILS(INVALID_ARGUMENT, "1 device layouts were given for 2",
             Client_CreateBuffersForAsyncHostToDevice, .client = pjrt_client(),
             .memory = pjrt_device_memory(), .shape_specs = shapes, .num_shape_specs = 2,
             .device_layouts = &layout, .num_device_layouts = 1);
}

TEST(pjrt_manager_takes_chunks_in_any_order) {
  Manager* manager = new_manager();
  PJRT_Buffer* buffer = retrieve(manager, 0);
  PJRT_Event* ready = pjrt_ready_event(buffer);
  const uint8_t data[] = {1, 2, 3, 4};
  TRANSFER(Data, .data = data + 2, .offset = 2, .transfer_size = 2);
  MANAGE_FAILS(INVALID_ARGUMENT, "invalid offset 3", TransferData, .data = data, .offset = 3,
               .transfer_size = 2, .is_last_transfer = true);
  IS_PENDING(ready);
  TRANSFER(Data, .data = data, .transfer_size = 2, .is_last_transfer = true);
  AWAIT(ready);
  CHECK_DOWNLOADS(buffer, data);
  MANAGE_FAILS(FAILED_PRECONDITION, "finished", TransferData, .data = data, .transfer_size = 1);
}

TEST(pjrt_manager_takes_literals_in_any_layout) {
  Manager* manager = new_manager();
  const uint8_t data[] = {0, 1, 2, 3, 4, 5};
  MANAGE_FAILS(INVALID_ARGUMENT, "does not match", TransferLiteral, .data = data, SHAPE_IS(S8, 4));
  TRANSFER(Literal, .data = data + 3, SHAPE_IS(U8, 4), .shape_layout = BY_STRIDES(-1));
  TRANSFER(Literal, .buffer_index = 1, .data = data, SHAPE_IS(U8, 2, 3));
  TRANSFER(Literal, .buffer_index = 2, .shape_element_type = TYPE(TOKEN));
  CHECK_DOWNLOADS(retrieve(manager, 0), BYTES(3, 2, 1, 0));
  CHECK_DEVICE_BYTES(retrieve(manager, 1), BYTES(0, 3, 1, 4, 2, 5));
  AWAIT(pjrt_ready_event(retrieve(manager, 2)));
}

TEST(pjrt_manager_fails_what_is_failed_or_abandoned) {
  Manager* manager = new_manager();
  PJRT_Buffer *failed = retrieve(manager, 0), *abandoned = retrieve(manager, 1);
  MANAGE_FAILS(INVALID_ARGUMENT, "not an error", SetBufferError, );
  MANAGE(SetBufferError, .error_code = PJRT_Error_Code_DATA_LOSS, MESSAGE_IS("bad checksum"));
  AWAIT_ERROR(DATA_LOSS, "bad checksum", pjrt_ready_event(failed));
  drop(manager);
  AWAIT_ERROR(CANCELLED, "before its last chunk", pjrt_ready_event(abandoned));
}

// ---- Streams ----

typedef struct {
  PJRT_CopyToDeviceStream* stream;
  rawbuf_raw* dst;
  rawbuf_event* received;
} Receive;

static void take_stream(rawbuf_writer* writer, void* stream) {
  OK(rb->writer_to_pjrt(writer, stream));
}

static Receive receive_two_floats(void) {
  Receive receive = {.dst = raw_filled(8, UNTOUCHED)};
  rawbuf_channels* channels = NEW(channels, channels_create);
  OK(rb->channels_on_receive(channels, 2, take_stream, &receive.stream));
  receive.received = START(channels_receive, channels, 2, receive.dst, NOW);
  return receive;
}

static atomic_int deleted_chunks;

static void delete_chunk(void* data, void* count) {
  free(data);
  ++*(atomic_int*)count;
}

static PJRT_Chunk chunk_of(const void* data, size_t size) {
  return (PJRT_Chunk){memcpy(malloc(size), data, size), size, delete_chunk, &deleted_chunks};
}

static PJRT_Event* add_chunk(Receive receive, PJRT_Chunk chunk) {
  return CALL(CopyToDeviceStream_AddChunk, .stream = receive.stream, .chunk = &chunk)
      .transfer_complete;
}

TEST(pjrt_stream_fills_a_receive_in_chunks) {
  Receive receive = receive_two_floats();
  CHECK_EQ(CALL(CopyToDeviceStream_TotalBytes, .stream = receive.stream).total_bytes, 8);
  CHECK_EQ(CALL(CopyToDeviceStream_GranuleSize, .stream = receive.stream).granule_size_in_bytes, 1);
  AWAIT(add_chunk(receive, chunk_of(FLOATS(5), 4)));
  CHECK_EQ(CALL(CopyToDeviceStream_CurrentBytes, .stream = receive.stream).current_bytes, 4);
  STAYS_PENDING(receive.received);
  AWAIT(add_chunk(receive, chunk_of(FLOATS(6), 4)));
  CALL(CopyToDeviceStream_Destroy, .stream = receive.stream);
  SUCCEEDS(receive.received);
  CHECK_HOLDS(receive.dst, FLOATS(5, 6));
  EVENTUALLY(deleted_chunks == 2);
}

TEST(pjrt_stream_deletes_the_chunks_that_it_refuses) {
  Receive receive = receive_two_floats();
  AWAIT_ERROR(INVALID_ARGUMENT, "40 bytes", add_chunk(receive, chunk_of(host_filled(40, 1), 40)));
  ENDS_WITH(INVALID_ARGUMENT, "8 bytes, with 0 transferred", receive.received);
  CHECK_HOLDS_ONLY(receive.dst, UNTOUCHED);
  PJRT_Chunk chunk = chunk_of(FLOATS(5), 4);
  CALL_FAILS(INVALID_ARGUMENT, "`stream` is null", CopyToDeviceStream_AddChunk, .chunk = &chunk);
  EVENTUALLY(deleted_chunks == 2);
  CALL(CopyToDeviceStream_Destroy, .stream = receive.stream);
}

TEST(pjrt_stream_destroyed_short_fails_the_receive) {
  Receive receive = receive_two_floats();
  CALL(CopyToDeviceStream_Destroy, .stream = receive.stream);
  ENDS_WITH(CANCELLED, "0 of 8 bytes", receive.received);
}
