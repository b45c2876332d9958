// What the back end assumes of the driver's memory. Every case is legal on hardware.

#define _GNU_SOURCE

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum {
  SIZE = 1 << 20,
  REGISTER_FLAGS = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP,
};

typedef struct {
  unsigned type;
  CUdeviceptr mapped;
  CUdeviceptr start;
  size_t size;
} Attributes;

static Attributes attributes_of(const void* address) {
  CUpointer_attribute names[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  Attributes found = {0};
  void* values[] = {&found.type, &found.mapped, &found.start, &found.size};
  CU(cuPointerGetAttributes, 4, names, values, (CUdeviceptr)address);
  return found;
}

static CUdeviceptr mapped_address(void* host) {
  CUdeviceptr mapped;
  CU(cuMemHostGetDevicePointer, &mapped, host, 0);
  return mapped;
}

// A copy that is cut to the reported range must stay within the pinned one.
static void check_reported_as_pinned(uint8_t* start, size_t size) {
  Attributes found = attributes_of(start + 100);
  CHECK_EQ(found.type, CU_MEMORYTYPE_HOST);
  CHECK_EQ(found.mapped, mapped_address(start) + 100);
  CHECK(found.start == (CUdeviceptr)start || found.start == mapped_address(start));
  CHECK_EQ(found.size, size);
}

static void check_uploads_noise(const void* from, size_t size) {
  CUstream stream = new_stream();
  CUdeviceptr device = new_device_memory(size);
  uint8_t* back = new_pinned(size);
  upload(stream, device, from, size);
  download(stream, back, device, size);
  check_noise(back, size);
}

TEST(pinned_memory_reports_its_range_and_has_one_address) {
  enter_device(0);
  uint8_t* pinned = new_pinned(SIZE);
  check_reported_as_pinned(pinned, SIZE);
  CHECK_EQ(mapped_address(pinned), pinned);
  CU(cuMemFreeHost, pinned);
}

TEST(registered_memory_reports_its_range_until_it_is_unregistered) {
  enter_device(0);
  uint8_t* host = (uint8_t*)aligned_alloc(4096, 2 * SIZE) + 13;
  CU(cuMemHostRegister, host, SIZE + 5, REGISTER_FLAGS);
  check_reported_as_pinned(host, SIZE + 5);
  CU(cuMemHostUnregister, host);
  CHECK_EQ(attributes_of(host + 100).type, 0);
}

TEST(pageable_memory_has_no_type_and_asking_is_no_error) {
  enter_device(0);
  CHECK_EQ(attributes_of(calloc(SIZE, 1)).type, 0);
}

TEST(device_memory_is_aligned_and_not_taken_for_the_hosts) {
  enter_device(0);
  for (size_t size = 1; size < SIZE; size = size * 7 + 1) {
    CUdeviceptr address = new_device_memory(size);
    CHECK_EQ(address % 256, 0);
    CHECK_EQ(attributes_of((void*)address).type, CU_MEMORYTYPE_DEVICE);
    CU(cuMemFree, address);
  }
}

TEST(registrations_may_share_a_page_but_not_a_byte) {
  enter_device(0);
  uint8_t* host = aligned_alloc(4096, SIZE);
  write_noise(host + 100, SIZE - 100);
  CU(cuMemHostRegister, host, 100, REGISTER_FLAGS);
  CU(cuMemHostRegister, host + 100, SIZE - 100, REGISTER_FLAGS);
  CHECK_EQ(TRY(cuMemHostRegister, host + 8192, 4096, REGISTER_FLAGS),
           CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CU(cuMemHostUnregister, host);
  check_uploads_noise(host + 100, SIZE - 100);
  CU(cuMemHostUnregister, host + 100);
}

// Registers a shared map of noise in the file, as read-only if it must.
static void register_map(int file, int access) {
  enter_device(0);
  void* noise = malloc(SIZE);
  write_noise(noise, SIZE);
  CHECK_EQ(write(file, noise, SIZE), SIZE);
  void* mapping = mmap(NULL, SIZE, access, MAP_SHARED, file, 0);
  CHECK_NE(mapping, MAP_FAILED);
  CUresult result = TRY(cuMemHostRegister, mapping, SIZE, REGISTER_FLAGS);
  bool is_read_only = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_OPERATING_SYSTEM;
  if (is_read_only) {
    result = TRY(cuMemHostRegister, mapping, SIZE, REGISTER_FLAGS | CU_MEMHOSTREGISTER_READ_ONLY);
    if (result == CUDA_ERROR_NOT_SUPPORTED) SKIP("this device cannot register read-only memory");
  }
  CHECK_EQ(result, CUDA_SUCCESS);
  unsigned flags = 0;
  CU(cuPointerGetAttribute, &flags, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, (CUdeviceptr)mapping);
  CHECK_EQ(flags == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ, is_read_only);
  check_uploads_noise(mapping, SIZE);
  CU(cuMemHostUnregister, mapping);
}

TEST(read_only_mapping_registers_at_the_second_try_at_the_latest) {
  register_map(memfd_create("weights", 0), PROT_READ);
}

TEST(writable_map_of_a_file_registers_at_least_for_reading_and_says_which) {
  register_map(open(".", O_TMPFILE | O_RDWR, 0600), PROT_READ | PROT_WRITE);
}

TEST(running_out_of_memory_leaves_the_context_usable) {
  enter_device(0);
  size_t total;
  CUdeviceptr address;
  CU(cuDeviceTotalMem, &total, device_at(0));
  CHECK_EQ(TRY(cuMemAlloc, &address, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
  uint8_t* host = new_pinned(SIZE);
  write_noise(host, SIZE);
  check_uploads_noise(host, SIZE);
}

static uint64_t reserved_bytes(CUmemoryPool pool) {
  cuuint64_t bytes;
  CU(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
  return bytes;
}

TEST(pool_memory_serves_any_stream_and_is_cached_until_trimmed) {
  enter_device(0);
  CUstream allocating = new_stream(), copying = new_stream();
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
  CUmemoryPool pool;
  CU(cuMemPoolCreate, &pool, &properties);
  CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){1 << 30});

  CUdeviceptr address;
  CU(cuMemAllocFromPoolAsync, &address, SIZE, pool, allocating);
  CU(cuStreamSynchronize, allocating);
  CHECK_EQ(address % 256, 0);
  uint8_t* host = new_pinned(SIZE);
  CU(cuMemsetD8Async, address, 7, SIZE, copying);
  download(copying, host, address, SIZE);
  CHECK_FILLED(host, 7, SIZE);

  CU(cuMemFreeAsync, address, allocating);
  CU(cuStreamSynchronize, allocating);
  CHECK_GE(reserved_bytes(pool), SIZE);
  CU(cuMemPoolTrimTo, pool, 0);
  CHECK_EQ(reserved_bytes(pool), 0);
  CU(cuMemPoolDestroy, pool);
}
