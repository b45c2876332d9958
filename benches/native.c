// What only C can time: raw copies of every size, the small path, many threads, guard checks, and
// how time and memory grow. Prints Markdown tables. Usage: native [TABLE...]
//
// Contenders take turns, and each figure is a median. Every result is checked.

#define _GNU_SOURCE
#include <pthread.h>
#include <rawbuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, ROUNDS = 15 };

static const rawbuf_api* rb;
static const rawbuf_memory_space* memory;

static void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", what);
  exit(1);
}

static void ok(rawbuf_error* error) { require(!error, error ? rb->error_message(error) : ""); }

static void finish(rawbuf_event* event) {
  ok(rb->event_wait(event, RAWBUF_FOREVER));
  rb->event_destroy(event);
}

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static uint8_t* noise(size_t size) {
  uint64_t *words = malloc(size + 8), state = size | 1;
  require(words, "out of memory");
  for (size_t i = 0; i <= size / 8; i++) {
    words[i] = state = state * 6364136223846793005u + 1442695040888963407u;
  }
  return (uint8_t*)words;
}

static rawbuf_raw* allocate(size_t size) {
  rawbuf_raw* raw;
  ok(rb->raw_allocate(memory, size, &raw));
  return raw;
}

// ---- Timing ----

// One piece of work on `size` bytes or items.
typedef struct Work {
  void (*run)(const struct Work*);
  size_t size;
  const uint8_t* src;
  uint8_t* dst;
  void* handle;
} Work;

// The median seconds, and half the interquartile range as a percentage.
typedef struct {
  double median, spread;
} Time;

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

// Times two pieces of work in turn, each `repeats` times in a round.
static void race(const Work work[2], size_t repeats, Time times[2]) {
  double taken[2][ROUNDS];
  for (int round = -2; round < ROUNDS; round++) {
    for (int turn = 0; turn < 2; turn++) {
      int which = (turn + round) & 1;
      double start = seconds_on(CLOCK_MONOTONIC);
      for (size_t i = 0; i < repeats; i++) work[which].run(&work[which]);
      if (round >= 0) taken[which][round] = (seconds_on(CLOCK_MONOTONIC) - start) / repeats;
    }
  }
  for (int which = 0; which < 2; which++) {
    double* sorted = taken[which];
    qsort(sorted, ROUNDS, sizeof *sorted, ascending);
    double median = sorted[ROUNDS / 2];
    times[which] = (Time){median, 50 * (sorted[3 * ROUNDS / 4] - sorted[ROUNDS / 4]) / median};
  }
}

static void print_speeds(size_t bytes, const Time times[2], double target) {
  for (int which = 0; which < 2; which++) {
    printf(" | %.1f ±%.0f%%", bytes / times[which].median / 1e9, times[which].spread);
  }
  double ratio = times[1].median / times[0].median;
  printf(" | %.2f", ratio);
  if (target > 0) printf(" (%g%s)", target, ratio >= target ? "" : ", MISS");
}

// ---- Raw copies of every size ----

static void run_memcpy(const Work* work) {
  memcpy(work->dst, work->src, work->size);
  __asm__ volatile("" ::: "memory");
}

static void run_write(const Work* work) {
  rawbuf_event* event;
  ok(rb->raw_write(work->handle, 0, work->src, work->size, NULL, 0, &event));
  finish(event);
}

static void run_read(const Work* work) {
  rawbuf_event* event;
  ok(rb->raw_read(work->handle, 0, work->dst, work->size, NULL, 0, &event));
  finish(event);
}

// memcpy gets the very same addresses, so that pages and alignment favour neither.
static void sizes(void) {
  puts("| Size | write, GB/s | memcpy | x memcpy | read, GB/s | memcpy | x memcpy |");
  puts("|---|---|---|---|---|---|---|");
  for (size_t size = 64; size <= 1024 * (size_t)MIB; size *= size < 64 * KIB ? 4 : 2) {
    rawbuf_raw* raw = allocate(size);
    uint8_t *src = noise(size), *back = noise(size + 1), *device = rb->raw_host_pointer(raw);
    Work writes[2] = {{run_write, size, src, NULL, raw}, {run_memcpy, size, src, device, NULL}};
    Work reads[2] = {{run_read, size, NULL, back, raw}, {run_memcpy, size, device, back, NULL}};
    run_write(writes);
    run_read(reads);
    require(!memcmp(src, back, size), "a raw copy gave wrong bytes");

    int unit = size >= MIB ? 20 : size >= KIB ? 10 : 0;
    printf("| %zu %s", size >> unit, unit == 20 ? "MiB" : unit == 10 ? "KiB" : "B");
    for (int direction = 0; direction < 2; direction++) {
      Time times[2];
      race(direction ? reads : writes, 1 + 32 * MIB / (size + 1024), times);
      print_speeds(size, times, size >= 64 * KIB ? 0.9 : 0);
    }
    puts(" |");
    rb->raw_destroy(raw);
    free(src);
    free(back);
  }
}

// ---- The small path, from one thread and from many ----

enum { SMALL = 64, SMALL_REPEATS = 200000, MAX_THREADS = 16 };

static void run_allocate(const Work* work) { rb->raw_destroy(allocate(work->size)); }

static void run_promise(const Work* work) {
  (void)work;
  rawbuf_promise* promise;
  rawbuf_event* event;
  ok(rb->promise_create(&promise, &event));
  ok(rb->promise_set(promise, NULL));
  finish(event);
}

// native.py counts this function's instructions and calls under Callgrind.
__attribute__((noinline)) void small_copies(const Work* work) {
  for (int i = 0; i < SMALL_REPEATS; i++) work->run(work);
}

static void* small_thread(void* run) {
  uint8_t* src = noise(SMALL);
  Work work = {*(void (**)(const Work*))run, SMALL, src, NULL, allocate(SMALL)};
  run_write(&work);
  small_copies(&work);
  require(!memcmp(rb->raw_host_pointer(work.handle), src, SMALL), "a small copy gave wrong bytes");
  rb->raw_destroy(work.handle);
  free(src);
  return NULL;
}

static void run_threads(const Work* work) {
  pthread_t threads[MAX_THREADS];
  for (size_t i = 0; i < work->size; i++) {
    require(!pthread_create(&threads[i], NULL, small_thread, work->handle), "no thread");
  }
  for (size_t i = 0; i < work->size; i++) pthread_join(threads[i], NULL);
}

static void small(void) {
  const char* names[] = {"64-byte write, wait and release", "allocate and free 64 bytes",
                         "create, set and wait for a promise"};
  void (*runs[])(const Work*) = {run_write, run_allocate, run_promise};
  printf("| Small work | ns, one thread | ns, over %d threads | speed-up on %ld cores |\n",
         MAX_THREADS, sysconf(_SC_NPROCESSORS_ONLN));
  puts("|---|---|---|---|");
  for (int row = 0; row < 3; row++) {
    Time times[2];
    race((Work[]){{run_threads, 1, .handle = &runs[row]},
                  {run_threads, MAX_THREADS, .handle = &runs[row]}},
         1, times);
    double one = times[0].median / SMALL_REPEATS * 1e9;
    double many = times[1].median / SMALL_REPEATS / MAX_THREADS * 1e9;
    printf("| %s | %.1f ±%.0f%% | %.1f ±%.0f%% | %.2f |\n", names[row], one, times[0].spread, many,
           times[1].spread, one / many);
  }
}

static void counted(void) {
  void (*run)(const Work*) = run_write;
  small_thread(&run);
  printf("%d\n", SMALL_REPEATS);
}

// ---- Guard checks ----

static void run_check(const Work* work) {
  rawbuf_report* report;
  ok(rb->redzones_check(work->handle, NULL, 0, &report));
  require(rb->report_count(report) == 0, "a clean guard was reported");
  rb->report_destroy(report);
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static uint64_t and_of_words(const uint64_t* words, size_t count) {
  uint64_t all[32];
  memset(all, 0xFF, sizeof all);
  for (size_t at = 0; at < count; at += 32) {
    for (int lane = 0; lane < 32; lane++) all[lane] &= words[at + lane];
  }
  for (int lane = 1; lane < 32; lane++) all[0] &= all[lane];
  return all[0];
}

static void run_vector_read(const Work* work) {
  require(~and_of_words((const uint64_t*)work->src, work->size / 8) == 0, "the guards differ");
}

static void guards(void) {
  rawbuf_redzones* redzones;
  rawbuf_raw* raw;
  ok(rb->redzones_create(memory, NULL, &redzones));
  // With no bytes between them, the two guards are one range for the reference to read.
  ok(rb->redzones_allocate(redzones, "empty", 0, &raw));
  const uint8_t* start = (const uint8_t*)rb->raw_host_pointer(raw) - 8 * MIB;
  Time times[2];
  race((Work[]){{run_check, .handle = redzones}, {run_vector_read, 16 * MIB, .src = start}}, 20,
       times);
  puts("| Work | rawbuf, GB/s | vector read | x read |\n|---|---|---|---|");
  printf("| redzone check, 8 MiB a side");
  print_speeds(16 * MIB, times, 0.9);
  puts(" |");
  rb->raw_destroy(raw);
  rb->redzones_destroy(redzones);
}

// ---- Growth ----

// Copies ranges of 64 bytes, backwards so that they do not merge.
static void run_batch(const Work* work) {
  rawbuf_copy* copies = (rawbuf_copy*)work->dst;
  rawbuf_event* event;
  ok(rb->copy_batch(copies, work->size, NULL, 0, &event));
  finish(event);
}

static Work batch_of(size_t count, rawbuf_raw* raw, const uint8_t* src) {
  rawbuf_copy* copies = calloc(count, sizeof *copies);
  require(copies, "out of memory");
  for (size_t i = 0; i < count; i++) {
    int64_t at = (count - 1 - i) * SMALL;
    copies[i] = (rawbuf_copy){NULL, src, at, raw, NULL, at, SMALL};
  }
  return (Work){run_batch, count, .dst = (uint8_t*)copies};
}

static void run_chain(const Work* work) {
  rawbuf_promise* promise;
  rawbuf_event *last, *next;
  ok(rb->promise_create(&promise, &last));
  for (size_t i = 0; i < work->size; i++, last = next) {
    ok(rb->raw_write(work->handle, 0, work->src, SMALL, &last, 1, &next));
    rb->event_destroy(last);
  }
  ok(rb->promise_set(promise, NULL));
  finish(last);
}

static void run_buffers(const Work* work) {
  rawbuf_raw** raws = calloc(work->size, sizeof *raws);
  require(raws, "out of memory");
  for (size_t i = 0; i < work->size; i++) raws[i] = allocate(SMALL);
  for (size_t i = 0; i < work->size; i++) rb->raw_destroy(raws[i]);
  free(raws);
}

static void print_growth(const char* name, Work small_work, Work large_work) {
  Time times[2];
  race((Work[]){small_work, large_work}, 1, times);
  double ratio = times[1].median / times[0].median;
  printf("| %zu %s | %.1f ±%.0f%% | %.1f ±%.0f%% | %.1f (12%s) |\n", small_work.size, name,
         times[0].median * 1e3, times[0].spread, times[1].median * 1e3, times[1].spread, ratio,
         ratio <= 12 ? "" : ", MISS");
}

static void growth(void) {
  enum { BYTES = 100000000, RANGES = 1000000, ITEMS = 100000 };
  rawbuf_raw* raw = allocate(10 * (size_t)BYTES);
  uint8_t* src = noise(10 * (size_t)BYTES);
  puts("| Work | ms | ms for ten times as many | x time |\n|---|---|---|---|");
  Work batches[2] = {batch_of(RANGES, raw, src), batch_of(10 * RANGES, raw, src)};
  print_growth("ranges", batches[0], batches[1]);
  require(!memcmp(rb->raw_host_pointer(raw), src, 10 * (size_t)RANGES * SMALL), "a wrong batch");
  print_growth("bytes", (Work){run_write, BYTES, src, NULL, raw},
               (Work){run_write, 10 * (size_t)BYTES, src, NULL, raw});
  print_growth("chained events", (Work){run_chain, ITEMS, src, NULL, raw},
               (Work){run_chain, 10 * ITEMS, src, NULL, raw});
  print_growth("buffers", (Work){run_buffers, .size = ITEMS},
               (Work){run_buffers, .size = 10 * ITEMS});
  rb->raw_destroy(raw);
  free(batches[0].dst);
  free(batches[1].dst);
  free(src);
}

// ---- What the library costs besides ----

// Not getrusage's figure, which starts at the peak of the program that started this one.
static double peak_resident_mib(void) {
  char line[256];
  double kib = 0;
  FILE* status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lf", &kib);
  require(kib > 0, "/proc/self/status gives no peak of resident memory");
  fclose(status);
  return kib / 1024;
}

// The peak only rises, so this needs a process that has run no other table.
static void footprint(void) {
  enum { SIZE = 256 * MIB };
  const char* shapes[] = {"s4[16384,16384]{0,1}", "f32[8191,8193]{0,1}", "u8[89478485,3]{0,1}",
                          "bf16[512,512,512]{0,2,1:T(8,128)}"};
  rawbuf_raw* raw = allocate(SIZE);
  rawbuf_host_array host = {noise(SIZE), SIZE, 0, NULL};
  memset(rb->raw_host_pointer(raw), 1, SIZE);
  double before = peak_resident_mib();
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    rawbuf_shape* shape;
    rawbuf_buffer* buffer;
    rawbuf_event *written, *read;
    ok(rb->shape_parse(shapes[i], &shape));
    ok(rb->buffer_over_raw(raw, shape, NULL, 0, &buffer));
    ok(rb->buffer_write_literal(buffer, NULL, &host, 1, NULL, 0, &written));
    ok(rb->buffer_read_literal(buffer, NULL, &host, 1, NULL, 0, &read));
    finish(written);
    finish(read);
    rb->buffer_destroy(buffer);
    rb->shape_destroy(shape);
  }
  double extra = peak_resident_mib() - before, busy = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  sleep(1);
  double idle = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - busy;
  puts("| Cost | Measured | Target |\n|---|---|---|");
  printf("| extra memory of relayouts of 256 MiB | %.1f MiB | under 16%s |\n", extra,
         extra < 16 ? "" : ", MISS");
  printf("| CPU time in one idle second after them | %.2f ms | none |\n", idle * 1e3);
  rb->raw_destroy(raw);
  free(host.data);
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*print)(void);
  } tables[] = {{"footprint", footprint}, {"sizes", sizes},   {"small", small},
                {"guards", guards},       {"growth", growth}, {"counted", counted}};
  rawbuf_client* client;
  const rawbuf_device* device;
  rb = rawbuf_get_api(RAWBUF_API_VERSION);
  rawbuf_option cpu = {"backend", "cpu"};
  ok(rb->client_create(
      &(rawbuf_client_config){.struct_size = sizeof(rawbuf_client_config), &cpu, 1}, &client));
  ok(rb->client_device(client, 0, &device));
  ok(rb->device_memory_space(device, NULL, &memory));
  for (int arg = 1; arg < argc; arg++) {
    size_t found = 0, count = sizeof tables / sizeof *tables;
    while (found < count && strcmp(tables[found].name, argv[arg])) found++;
    require(found < count, "the tables are footprint, sizes, small, guards and growth");
    tables[found].print();
  }
  rb->client_destroy(client);
}
