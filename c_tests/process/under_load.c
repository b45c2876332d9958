// Fork, exit and the end of a client, while other threads are inside both tables.

#include "child.h"
#include "workload.h"

static void use_a_new_pjrt_client(void) {
  PJRT_NamedValue cpu = named_text("backend", "cpu");
  PJRT_Client* client = MADE_BY(Client_Create, client, .create_options = &cpu, .num_options = 1);
  PJRT_Device* device = CALL(Client_Devices, .client = client).devices[0];
  enum { THREADED = MIB + 13 };
  uint8_t* data = host_noise(THREADED, 1);
  PJRT_Buffer* buffer = UPLOAD(U8, data, DIMS_ARE(THREADED), .client = client, .device = device);
  check_download(TEST_HERE, buffer, data, THREADED);
}

#define INHERITED(...) CALL_FAILS(FAILED_PRECONDITION, "fork", __VA_ARGS__)

static void be_refused_by_pjrt(void) {
  char found[4];
  PJRT_Buffer* buffer = shared.pjrt_buffer;
  PJRT_Memory* memory = CALL(Buffer_Memory, .buffer = buffer).memory;
  INHERITED(Client_BufferFromHostBuffer, .client = pjrt_client(), .memory = memory,
            .type = TYPE(U8), .data = "a");
  INHERITED(Client_DmaMap, .client = pjrt_client(), .data = found, .size = sizeof found);
  INHERITED(Buffer_ToHostBuffer, .src = buffer, .dst = found, .dst_size = 4);
  INHERITED(Buffer_CopyRawToHost, .buffer = buffer, .dst = found, .transfer_size = 4);
  INHERITED(Buffer_CopyRawToHostFuture, .buffer = buffer, .transfer_size = 4);
  INHERITED(Buffer_CopyToMemory, .buffer = buffer, .dst_memory = memory);
  INHERITED(Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  INHERITED(Buffer_DonateWithControlDependency, .buffer = buffer);
  CALL_IN_FAILS(FAILED_PRECONDITION, "fork", EXTENSION(RawBuffer), RawBuffer_CopyRawDeviceToHost,
                .buffer = shared.pjrt_raw, .dst = found, .transfer_size = 4);
  AWAIT_ERROR(FAILED_PRECONDITION, "fork", pjrt_ready_event(buffer));
}

static void ask_pjrt_getters(void) {
  CHECK_EQ(CALL(Buffer_OnDeviceSizeInBytes, .buffer = shared.pjrt_buffer).on_device_size_in_bytes,
           4);
  CHECK(!CALL(Buffer_IsDeleted, .buffer = shared.pjrt_buffer).is_deleted);
  CHECK_EQ(CALL(Buffer_Device, .buffer = shared.pjrt_buffer).device, pjrt_device(0));
  CHECK_GE(pjrt_bytes_in_use(), 4);
}

static void live_as_a_child(void) {
  be_refused_by_pjrt();
  ask_pjrt_getters();
  destroy_shared_handles();
  use_a_new_pjrt_client();
}

// Gives the case's PJRT client as a handle of our table, which shares it.
static rawbuf_client* load_the_pjrt_client(void) {
  rawbuf_client* client = NEW(client, client_from_pjrt, pjrt_client());
  start_workload(client);
  return client;
}

TEST(fork_under_load_harms_neither_process) {
  load_the_pjrt_client();
  for (int round = 0; round < 4; round++) {
    in_child(live_as_a_child);
    watch_workload();
  }
  stop_workload();
}

static void fork_here(rawbuf_error* error, void* calls) {
  in_child(live_as_a_child);
  count_success(error, calls);
}

static void on_a_callback_thread(rawbuf_event_callback callback) {
  atomic_int calls = 0;
  Gate gate = new_gate();
  OK(rb->event_on_done(gate.event, callback, &calls));
  open_gate(gate);
  EVENTUALLY(calls);
}

TEST(callback_may_fork_under_load) {
  load_the_pjrt_client();
  on_a_callback_thread(fork_here);
  stop_workload();
}

// The fixture's exit handler destroys the client, too.
static void return_under_load(void) { load_the_pjrt_client(); }

TEST(exit_under_load_neither_crashes_nor_hangs) { in_child(return_under_load); }

static void exit_here(rawbuf_error* error, void* data UNUSED) {
  OK(error);
  exit(0);
}

static void exit_from_a_callback(void) {
  load_the_pjrt_client();
  on_a_callback_thread(exit_here);
}

TEST(callback_may_exit_under_load) { in_child(exit_from_a_callback); }

static void destroy_under_load(bool pjrt_goes_last) {
  rawbuf_client* client = load_the_pjrt_client();
  drop(pjrt_goes_last ? (void*)client : pjrt_client());
  drop(pjrt_goes_last ? (void*)pjrt_client() : client);
  watch_workload();
  stop_workload();
}

TEST(client_may_be_destroyed_under_load) { destroy_under_load(false); }

TEST(pjrt_client_may_be_destroyed_under_load) { destroy_under_load(true); }
