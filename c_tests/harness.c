#include "harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Exit statuses. CTest is told the one for a skip in add_cases.cmake.
enum { PASSED = 0, FAILED = 1, MISUSED = 2, SKIPPED = 77 };

static TestCase* cases;  // sorted by name
static const char* backend;

const char* test_backend(void) { return backend; }

void test_register(TestCase* entry) {
  TestCase** link = &cases;
  while (*link && strcmp((*link)->name, entry->name) < 0) link = &(*link)->next;
  if (*link && strcmp((*link)->name, entry->name) == 0) {
    fprintf(stderr, "two cases are named %s\n", entry->name);
    exit(MISUSED);
  }
  entry->next = *link;
  *link = entry;
}

// Leaves out exit handlers, which could wait for the very callback that is failing.
_Noreturn static void end_case(int status) {
  fflush(NULL);
  _exit(status);
}

void test_skip(const char* reason) {
  fprintf(stderr, "skipped: %s\n", reason);
  end_case(SKIPPED);
}

void test_fail(TestPlace place, const char* format, ...) {
  va_list values;
  va_start(values, format);
  flockfile(stderr);
  fprintf(stderr, "%s:%d: ", place.file, place.line);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  funlockfile(stderr);
  va_end(values);
  end_case(FAILED);
}

static const char* sign(TestInt value) { return value < 0 ? "-" : ""; }

static uintmax_t magnitude(TestInt value) { return (uintmax_t)(value < 0 ? -value : value); }

void test_fail_comparison(TestPlace place, const char* text, TestInt a, TestInt b) {
  test_fail(place, "expected %s, found %s%ju and %s%ju (%#jx and %#jx)", text, sign(a),
            magnitude(a), sign(b), magnitude(b), (uintmax_t)a, (uintmax_t)b);
}

void test_check_string(TestPlace place, const char* name, const char* actual,
                       const char* expected) {
  if (!actual) test_fail(place, "%s is null, expected \"%s\"", name, expected);
  if (strcmp(actual, expected) != 0) {
    test_fail(place, "%s is \"%s\", expected \"%s\"", name, actual, expected);
  }
}

void test_check_contains(TestPlace place, const char* name, const char* text, const char* part) {
  if (!text) test_fail(place, "%s is null, expected it to contain \"%s\"", name, part);
  if (!strstr(text, part)) test_fail(place, "%s is \"%s\", which lacks \"%s\"", name, text, part);
}

// Compares actual[i] with expected[i * step].
static void check_each_byte(TestPlace place, const char* name, const uint8_t* actual,
                            const uint8_t* expected, size_t step, size_t size) {
  if (!actual && size) test_fail(place, "%s is null, expected %zu bytes", name, size);
  size_t first = 0, count = 0;
  for (size_t i = 0; i < size; i++) {
    if (actual[i] != expected[i * step] && count++ == 0) first = i;
  }
  if (count) {
    test_fail(place, "%s differs in %zu of %zu bytes: byte %zu is 0x%02x, expected 0x%02x", name,
              count, size, first, actual[first], expected[first * step]);
  }
}

void test_check_bytes(TestPlace place, const char* name, const void* actual, const void* expected,
                      size_t size) {
  if (actual && size && memcmp(actual, expected, size) == 0) return;
  check_each_byte(place, name, actual, expected, 1, size);
}

void test_check_filled(TestPlace place, const char* name, const void* actual, uint8_t byte,
                       size_t size) {
  check_each_byte(place, name, actual, &byte, 0, size);
}

static int list_cases(void) {
  for (const TestCase* entry = cases; entry; entry = entry->next) puts(entry->name);
  return PASSED;
}

static int run_one(const char* name) {
  for (const TestCase* entry = cases; entry; entry = entry->next) {
    if (strcmp(entry->name, name) == 0) {
      entry->run();
      return PASSED;
    }
  }
  fprintf(stderr, "there is no case %s: --list names them\n", name);
  return MISUSED;
}

// A process for each case keeps them apart, and lets Valgrind blame a leak on the right one.
static int run_in_child(const TestCase* entry) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    entry->run();
    exit(PASSED);
  }
  int status;
  if (child < 0 || waitpid(child, &status, 0) < 0) {
    perror(entry->name);
    return FAILED;
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  fprintf(stderr, "%s: %s\n", entry->name, strsignal(WTERMSIG(status)));
  return FAILED;
}

// Runs every `shards`th case, from number `shard`.
static int run_all(unsigned shard, unsigned shards) {
  int passed = 0, skipped = 0, failed = 0;
  unsigned number = 0;
  for (const TestCase* entry = cases; entry; entry = entry->next) {
    if (number++ % shards != shard) continue;
    int status = run_in_child(entry);
    const char* verdict = status == PASSED ? "ok" : status == SKIPPED ? "skipped" : "FAILED";
    printf("%-7s %s.%s\n", verdict, backend, entry->name);
    passed += status == PASSED;
    skipped += status == SKIPPED;
    failed += status != PASSED && status != SKIPPED;
  }
  printf("%d passed, %d skipped, %d failed\n", passed, skipped, failed);
  return failed ? FAILED : PASSED;
}

int main(int argc, char** argv) {
  if (!cases) {
    fprintf(stderr, "%s has no cases\n", argv[0]);
    return MISUSED;
  }
  if (argc == 2 && strcmp(argv[1], "--list") == 0) return list_cases();
  if (argc < 2 || argc > 3 || argv[1][0] == '-') {
    fprintf(stderr, "usage: %s BACKEND [CASE | SHARD/SHARDS] | --list\n", argv[0]);
    return MISUSED;
  }
  backend = argv[1];
  if (argc == 2) return run_all(0, 1);
  unsigned shard, shards;
  if (sscanf(argv[2], "%u/%u", &shard, &shards) == 2 && shard < shards) {
    return run_all(shard, shards);
  }
  return run_one(argv[2]);
}
