// The library as a guest: this program does not link it, but loads and unloads it.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "workload.h"

static void* open_library(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (!library) FAIL("%s", dlerror());
  return library;
}

static const rawbuf_api* table_of(void* library) {
  __typeof__(rawbuf_get_api)* get_api = dlsym(library, "rawbuf_get_api");
  CHECK(get_api);
  return get_api(RAWBUF_API_VERSION);
}

static const PJRT_Api* pjrt_table;

// The fixtures call this.
const PJRT_Api* GetPjrtApi(void) { return pjrt_table; }

static void* load(void) {
  void* library = open_library(LIBRARY_PATH);
  rb = table_of(library);
  pjrt_table = ((__typeof__(GetPjrtApi)*)dlsym(library, "GetPjrtApi"))();
  return library;
}

static int entries_in(const char* path) {
  DIR* directory = opendir(path);
  CHECK(directory);
  int count = 0;
  for (struct dirent* entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
  closedir(directory);
  return count;
}

static int is_driver(struct dl_phdr_info* object, size_t size UNUSED, void* data UNUSED) {
  return strstr(object->dlpi_name, "libcuda") || strstr(object->dlpi_name, "fake_cuda");
}

TEST(loading_starts_no_thread_and_opens_no_file_or_driver) {
  CHECK(!dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_NOLOAD));
  int files = entries_in("/proc/self/fd");
  load();
  CHECK_EQ(entries_in("/proc/self/task"), 1);
  CHECK_EQ(entries_in("/proc/self/fd"), files);
  CHECK(!dl_iterate_phdr(is_driver, NULL));
}

static void load_work_and_fail(void) {
  load();
  CHECK_HOLDS_ONLY(raw_filled(LARGE, 1), 1);
  REFUSED(INVALID_ARGUMENT, "-1", raw_allocate, device_memory(), -1);
}

TEST(library_prints_nothing) {
  unsetenv("RAWBUF_LOG");
  FILE* output = tmpfile();
  int real_stderr = dup(STDERR_FILENO);
  CHECK(output && dup2(fileno(output), STDOUT_FILENO) >= 0 &&
        dup2(STDOUT_FILENO, STDERR_FILENO) >= 0);
  load_work_and_fail();
  fflush(NULL);
  dup2(real_stderr, STDERR_FILENO);
  char printed[256] = {0};
  CHECK_GE(pread(fileno(output), printed, sizeof printed - 1, 0), 0);
  CHECK_STR_EQ(printed, "");
}

TEST(library_installs_no_signal_handler) {
  enum { STANDARD_SIGNALS = 32 };
  struct sigaction before[STANDARD_SIGNALS], after;
  for (int i = 1; i < STANDARD_SIGNALS; i++) CHECK_EQ(sigaction(i, NULL, &before[i]), 0);
  load_work_and_fail();
  for (int i = 1; i < STANDARD_SIGNALS; i++) {
    CHECK_EQ(sigaction(i, NULL, &after), 0);
    if (after.sa_handler != before[i].sa_handler) FAIL("the handler of signal %d changed", i);
  }
}

TEST(library_may_be_closed_with_work_in_flight_and_loaded_again) {
  atomic_int finished = 0;
  for (int round = 1; round <= 3; round++) {
    void* library = load();
    rawbuf_raw* raw = NEW(raw, raw_allocate, space_of(new_client(NULL, NULL), 0, NULL), 32 * MIB);
    OK(rb->event_on_done(START(raw_fill, raw, 0, 32 * MIB, "x", 1, NOW), count_success, &finished));
    CHECK_EQ(dlclose(library), 0);
    EVENTUALLY(finished == round);
  }
}

TEST(library_may_be_closed_while_idle_and_loaded_again) {
  for (int round = 0; round < 3; round++) {
    void* library = load();
    PJRT_Client* client = new_pjrt_client();
    PJRT_Device* device = CALL(Client_Devices, .client = client).devices[0];
    PJRT_Buffer* buffer = UPLOAD(U8, "abc", DIMS_ARE(4), .client = client, .device = device);
    CHECK_DOWNLOADS(buffer, "abc");
    drop(buffer);
    drop(client);
    CHECK_EQ(dlclose(library), 0);
  }
}

TEST(library_may_be_closed_and_loaded_while_threads_are_inside_both_tables) {
  void* library = load();
  start_workload(the_client());
  for (int round = 0; round < 3; round++) {
    CHECK_EQ(dlclose(library), 0);
    watch_workload();
    library = open_library(LIBRARY_PATH);
    CHECK_EQ(table_of(library), rb);
  }
  stop_workload();
}

static const rawbuf_source user_source = {
    .struct_size = sizeof user_source, .kind = RAWBUF_SOURCE_USER, .object = "object"};

TEST(factory_of_a_module_comes_and_goes_with_it) {
  load();
  for (int round = 0; round < 2; round++) {
    REFUSED(UNIMPLEMENTED, "no factory", raw_alias, &user_source);
    void* module = open_library(MODULE_PATH);
    REFUSED(NOT_FOUND, "asked the module", raw_alias, &user_source);
    CHECK_EQ(dlclose(module), 0);
    CHECK(!dlopen(MODULE_PATH, RTLD_NOW | RTLD_NOLOAD));
  }
  REFUSED(UNIMPLEMENTED, "no factory", raw_alias, &user_source);
}

static void ask_slowly(void* calls) {
  rawbuf_source source = user_source;
  source.context = calls;
  REFUSED(NOT_FOUND, "asked the module", raw_alias, &source);
}

TEST(module_is_not_unloaded_under_a_call_to_its_factory) {
  load();
  void* module = open_library(MODULE_PATH);
  atomic_int steps = 0;
  Thread* asker = start_thread(ask_slowly, &steps);
  EVENTUALLY(steps > 0);
  CHECK_EQ(dlclose(module), 0);
  CHECK_EQ(steps, 2);
  join_thread(asker);
}

TEST(each_copy_of_the_library_has_its_own_factories) {
  load();
  open_library(MODULE_PATH);
  const rawbuf_api *first = rb, *second = table_of(open_second_copy());
  CHECK(second != first);
  REFUSED(NOT_FOUND, "asked the module", raw_alias, &user_source);
  rb = second;
  REFUSED(UNIMPLEMENTED, "no factory", raw_alias, &user_source);
}
