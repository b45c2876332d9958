// Speed beside the plain driver call, and sizes that only a GPU has room for. Each case prints rows
// for run.sh: a verdict, a name and a result, with tabs between. A missed target fails nothing.
//
// With GPU_CHECK_REHEARSAL set, sizes are small and no speed is printed.

#include <stdio.h>
#include <time.h>

#include "driver.h"
#include "stray_writes.h"

enum { ROUNDS = 15, TRANSFER = 256 * MIB, BATCH = 4096, GUARD = 8 * MIB, GUARDED = 64 };

static bool is_rehearsal(void) { return getenv("GPU_CHECK_REHEARSAL"); }

static size_t scaled(size_t full) { return is_rehearsal() ? full / 128 : full; }

static CUdeviceptr address_of(const rawbuf_raw* raw) {
  return (CUdeviceptr)rb->raw_device_pointer(raw);
}

// ---- Timing ----

typedef void (*Contender)(const void* job);

typedef struct {
  Contender ours, plain;
  const char* plain_name;
  double target;  // how many times as fast as `plain` we aim to be, or 0
} Race;

static double seconds_for(Contender run, const void* job) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  run(job);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) / 1e9;
}

static int ascending(const void* a, const void* b) {
  return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b);
}

static double median(double* values, size_t count) {
  qsort(values, count, sizeof *values, ascending);
  return values[count / 2];
}

// Gives our speed.
static double report(const char* name, Race race, const void* job, size_t bytes) {
  double ours[ROUNDS], plain[ROUNDS];
  size_t rounds = is_rehearsal() ? 1 : ROUNDS;
  for (size_t i = 0; i < rounds; i++) {
    ours[i] = bytes / 1e9 / seconds_for(race.ours, job);
    plain[i] = bytes / 1e9 / seconds_for(race.plain, job);
  }
  double speed = median(ours, rounds), reference = median(plain, rounds), ratio = speed / reference;
  if (is_rehearsal()) {
    printf("ok\t%s\tright result; no GPU, so no speed\n", name);
    return speed;
  }
  printf("%s\t%s\t%.1f GB/s; %s %.1f; %.2f times", ratio < race.target ? "MISS" : "ok", name, speed,
         race.plain_name, reference, ratio);
  printf(race.target ? " (target %g)\n" : "\n", race.target);
  return speed;
}

// ---- Copies ----

typedef enum { UPLOAD, DOWNLOAD } Direction;
typedef enum { PINNED, PAGEABLE } HostMemory;

// Equal ranges, in order on the host and shuffled on the device.
typedef struct {
  HostMemory memory;
  size_t count, size;
  // The rest is set up by measure_copies.
  Direction direction;
  uint8_t* host;
  rawbuf_raw* raw;
  rawbuf_copy* copies;
  CUstream stream;
} Copies;

// A permutation, since the count is a power of two.
static size_t device_offset(const Copies* job, size_t index) {
  return index * 2654435761 % job->count * job->size;
}

static void list_copies(const Copies* job) {
  for (size_t i = 0; i < job->count; i++) {
    int64_t device = device_offset(job, i), host = i * job->size, size = job->size;
    rawbuf_copy up = {NULL, job->host, host, job->raw, NULL, device, size};
    rawbuf_copy down = {job->raw, NULL, device, NULL, job->host, host, size};
    job->copies[i] = job->direction == UPLOAD ? up : down;
  }
}

static void copy_with_rawbuf(const void* argument) {
  const Copies* job = argument;
  RUN(copy_batch, job->copies, job->count);
}

static void copy_with_driver(const void* argument) {
  const Copies* job = argument;
  for (size_t i = 0; i < job->count; i++) {
    CUdeviceptr device = address_of(job->raw) + device_offset(job, i);
    uint8_t* host = job->host + i * job->size;
    if (job->direction == UPLOAD) {
      CU(cuMemcpyHtoDAsync, device, host, job->size, job->stream);
    } else {
      CU(cuMemcpyDtoHAsync, host, device, job->size, job->stream);
    }
  }
  CU(cuStreamSynchronize, job->stream);
}

// Takes the noise on the host to a cleared device and back, by the driver in the other direction.
static void check_round_trip(Copies job) {
  size_t bytes = job.count * job.size;
  Direction ours = job.direction;
  RUN(raw_fill, job.raw, 0, bytes, BYTES(0), 1);
  job.direction = UPLOAD;
  (ours == UPLOAD ? copy_with_rawbuf : copy_with_driver)(&job);
  memset(job.host, 0, bytes);
  job.direction = DOWNLOAD;
  (ours == DOWNLOAD ? copy_with_rawbuf : copy_with_driver)(&job);
  check_noise(job.host, bytes);
}

// Prints a row for each direction, on a client with this option unless it is null. Gives the
// sum of our two speeds.
static double measure_copies(Copies job, double target, const char* option, const char* value) {
  enter_device(0);
  size_t bytes = job.count * job.size;
  rawbuf_client* client = new_client(option, value);
  job.raw = NEW(raw, raw_allocate, space_of(client, 0, NULL), bytes);
  job.host = job.memory == PINNED ? new_pinned(bytes) : malloc(bytes);
  job.copies = KEEP(calloc(job.count, sizeof *job.copies));
  job.stream = new_stream();
  write_noise(job.host, bytes);

  double speeds = 0;
  Race race = {copy_with_rawbuf, copy_with_driver, job.count > 1 ? "a loop" : "the driver", target};
  for (job.direction = UPLOAD; job.direction <= DOWNLOAD; job.direction++) {
    char name[128];
    int used = snprintf(name, sizeof name, "%s %s, %zu x %zu KiB",
                        job.memory == PINNED ? "pinned" : "pageable",
                        job.direction == UPLOAD ? "upload" : "download", job.count, job.size / KIB);
    if (option) snprintf(name + used, sizeof name - used, ", %s=%s", option, value);
    list_copies(&job);
    check_round_trip(job);
    speeds += report(name, race, &job, bytes);
  }
  job.memory == PINNED ? CU(cuMemFreeHost, job.host) : free(job.host);
  drop(job.raw);
  drop(client);
  return speeds;
}

static Copies one_range(HostMemory memory) {
  return (Copies){.memory = memory, .count = 1, .size = scaled(TRANSFER)};
}

static Copies batch_of(size_t size) {
  return (Copies){.memory = PINNED, .count = scaled(BATCH), .size = size};
}

TEST(target_pinned_copies) { measure_copies(one_range(PINNED), 0.95, NULL, NULL); }

TEST(target_pageable_copies) { measure_copies(one_range(PAGEABLE), 3, NULL, NULL); }

TEST(target_small_ranges) { measure_copies(batch_of(4 * KIB), 5, NULL, NULL); }

TEST(sweep_staging_bytes) {
  FOR_EACH(const char*, value, "1048576", "4194304", "16777216", "67108864") {
    measure_copies(one_range(PAGEABLE), 0, "cuda_staging_bytes", value);
  }
}

// With the kernel off and on, to show where it stops paying.
TEST(sweep_kernel_threshold) {
  size_t crossover = 0;
  for (size_t size = 4 * KIB; size <= 128 * KIB; size *= 2) {
    double dma = measure_copies(batch_of(size), 0, "cuda_kernel_threshold", "0");
    double kernel = measure_copies(batch_of(size), 0, "cuda_kernel_threshold", "1048576");
    if (!crossover && dma >= kernel) crossover = size;
  }
  printf("ok\tthe least range at which DMA beats the kernel\t");
  if (is_rehearsal()) {
    printf("no GPU, so no speed\n");
  } else {
    crossover ? printf("%zu KiB\n", crossover / KIB) : printf("over 128 KiB\n");
  }
}

typedef struct {
  Copies job;
  rawbuf_raw* source;
} Gather;

static void gather_with_driver(const void* argument) {
  const Copies* job = argument;
  CUdeviceptr source = address_of(((const Gather*)argument)->source);
  for (size_t i = 0; i < job->count; i++) {
    CU(cuMemcpyDtoDAsync, address_of(job->raw) + i * job->size, source + device_offset(job, i),
       job->size, job->stream);
  }
  CU(cuStreamSynchronize, job->stream);
}

// The same within a device, where the kernel takes ranges of 16 times the threshold.
TEST(sweep_kernel_threshold_on_device) {
  enter_device(0);
  const char* thresholds[] = {"0", "1048576"};
  for (size_t i = 0; i < 6; i++) {
    size_t count = 64, size = scaled(64 * KIB << 2 * (i / 2));
    rawbuf_client* client = new_client("cuda_kernel_threshold", thresholds[i % 2]);
    rawbuf_raw* from = NEW(raw, raw_allocate, space_of(client, 0, NULL), count * size);
    rawbuf_raw* to = NEW(raw, raw_allocate, space_of(client, 0, NULL), count * size);
    rawbuf_copy copies[64];
    Gather gather = {{.count = count, .size = size, .raw = to, .copies = copies}, from};
    gather.job.stream = new_stream();
    for (size_t n = 0; n < count; n++) {
      copies[n] = (rawbuf_copy){from, NULL, device_offset(&gather.job, n), to, NULL, n * size, size};
    }
    char name[128];
    snprintf(name, sizeof name, "gather on the device, 64 x %zu KiB, cuda_kernel_threshold=%s",
             size / KIB, thresholds[i % 2]);
    report(name, (Race){copy_with_rawbuf, gather_with_driver, "a loop", 0}, &gather, count * size);
    drop(from), drop(to), drop(client);
  }
}

TEST(sweep_staging_stores_and_threads) {
  measure_copies(one_range(PAGEABLE), 0, "cuda_streaming_stores", "true");
  measure_copies(one_range(PAGEABLE), 0, "cuda_staging_threads", "8");
}

TEST(sweep_batch_limit) {
  FOR_EACH(const char*, value, "0", "64", "512") {
    measure_copies(batch_of(64 * KIB), 0, "cuda_batch_limit", value);
  }
}

// ---- Latency ----

static void report_time(const char* name, double seconds, const char* reference_name,
                        double reference) {
  printf("ok\t%s\t", name);
  is_rehearsal() ? printf("no GPU, so no time\n")
                 : printf("%.1f us; %s %.1f\n", seconds * 1e6, reference_name, reference * 1e6);
}

static void start_context(const void* unused) { (void)unused, enter_device(0); }

static void copy_first_byte(const void* unused) { (void)unused, raw_filled(1, 0); }

TEST(latency_of_starting) {
  double context = seconds_for(start_context, NULL);
  report_time("our first copy in a process", seconds_for(copy_first_byte, NULL),
              "the context before it", context);
}

// A copy of a few microseconds, and one of about 80: back to back, and once all threads sleep.
TEST(latency_of_waking) {
  enter_device(0);
  for (size_t size = 64; size <= 4 * MIB; size <<= 16) {
    Copies job = {PINNED, 1, size, UPLOAD, new_pinned(size), raw_filled(size, 0),
                  &(rawbuf_copy){0}, new_stream()};
    list_copies(&job);
    for (int idle_ms = 0; idle_ms <= 20; idle_ms += 20) {
      double ours[ROUNDS], plain[ROUNDS];
      for (int i = 0; i < ROUNDS; i++) {
        sleep_ms(idle_ms), ours[i] = seconds_for(copy_with_rawbuf, &job);
        sleep_ms(idle_ms), plain[i] = seconds_for(copy_with_driver, &job);
      }
      char name[64];
      snprintf(name, sizeof name, "%zu bytes and a wait, after %d ms idle", size, idle_ms);
      report_time(name, median(ours, ROUNDS), "the driver", median(plain, ROUNDS));
    }
  }
}

// ---- Guard bands ----

typedef struct {
  rawbuf_redzones* redzones;
  CUdeviceptr scratch;
  size_t bytes;
  CUstream stream;
} Scan;

static void scan_with_rawbuf(const void* argument) {
  rawbuf_report* found = NEW(report, redzones_check, ((const Scan*)argument)->redzones, NOW);
  CHECK_EQ(rb->report_count(found), 0);
  drop(found);
}

// Reads half as many bytes as the scan and writes them again, which is the same traffic.
static void copy_on_device(const void* argument) {
  const Scan* job = argument;
  CU(cuMemcpyDtoDAsync, job->scratch, job->scratch + job->bytes / 2, job->bytes / 2, job->stream);
  CU(cuStreamSynchronize, job->stream);
}

static void check_finds_an_overrun(rawbuf_redzones* redzones, const rawbuf_raw* raw) {
  CUstream stream = new_stream();
  CU(cuMemsetD8Async, address_of(raw) + rb->raw_size(raw) + 1000, 0, 3, stream);
  CU(cuStreamSynchronize, stream);
  rawbuf_report* found = NEW(report, redzones_check, redzones, NOW);
  CHECK_EQ(rb->report_count(found), 1);
  rawbuf_violation violation = violation_in(found, 0);
  CHECK(violation.first == 1000 && violation.last == 1002 && violation.count == 3);
}

TEST(target_redzone_scan) {
  enter_device(0);
  rawbuf_redzone_options options = RAWBUF_REDZONE_OPTIONS_INIT;
  options.width = scaled(GUARD);
  size_t bytes = 2 * GUARDED * options.width;
  Scan job = {NEW(redzones, redzones_create, device_memory(), &options), new_device_memory(bytes),
              bytes, new_stream()};
  rawbuf_raw* last = NULL;
  for (int i = 0; i < GUARDED; i++) last = NEW(raw, redzones_allocate, job.redzones, "x", 4099);
  check_finds_an_overrun(job.redzones, last);
  CU(cuMemsetD8Async, job.scratch, 0, bytes, job.stream);
  Race race = {scan_with_rawbuf, copy_on_device, "a device copy's traffic", 0.8};
  report("redzone scan of 64 buffers", race, &job, bytes);
}

// ---- Past 4 GiB ----

// Moves the last bytes to the start in ranges small enough for the kernel.
static void check_gathers_the_tail(const rawbuf_raw* raw, const uint8_t* contents, size_t size) {
  enum { PIECES = 64, PIECE = 100 };
  int64_t from[PIECES], to[PIECES];
  for (int i = 0; i < PIECES; i++) from[i] = size - (i + 1) * PIECE, to[i] = i * PIECE;
  uint8_t gathered[PIECES][PIECE];
  RUN(copy_ranges, raw, from, raw, to, NULL, PIECE, PIECES);
  RUN(raw_read, raw, 0, gathered, sizeof gathered);
  for (int i = 0; i < PIECES; i++) CHECK_BYTES(gathered[i], contents + from[i], PIECE);
}

TEST(large_buffer) {
  enter_device(0);
  size_t size = scaled((size_t)4100 * MIB) + 14;
  rawbuf_redzones* redzones = NEW(redzones, redzones_create, device_memory(), NULL);
  rawbuf_raw* raw = NEW(raw, redzones_allocate, redzones, "large", size);
  uint8_t* host = KEEP(malloc(size));
  write_noise(host, size);
  RUN(raw_write, raw, 0, host, size);
  memset(host, 0, size);
  RUN(raw_read, raw, 0, host, size);
  check_noise(host, size);
  check_gathers_the_tail(raw, host, size);

  RUN(raw_fill, raw, 0, size, BYTES(1, 2), 2);
  RUN(raw_read, raw, 0, host, size);
  CHECK_BYTES(host, BYTES(1, 2), 2);
  CHECK_BYTES(host + 2, host, size - 2);
  check_finds_an_overrun(redzones, raw);
  printf("ok\tone buffer of %zu MiB\tcopied both ways, gathered, filled and guarded\n", size / MIB);
}

// Prints a line for the head of the table.
TEST(describe) {
  char name[256];
  int version, count;
  CU(cuDeviceGetName, name, sizeof name, device_at(0));
  CU(cuDeviceGetCount, &count);
  CU(cuDriverGetVersion, &version);
  printf("%s (1 of %d), driver for CUDA %d.%d\n", name, count, version / 1000, version % 1000 / 10);
}
