// The harness of the C tests. It supplies main():
//
//   PROGRAM BACKEND CASE   runs one case
//   PROGRAM BACKEND        runs every case, each in a process of its own
//   PROGRAM BACKEND 1/4    likewise for every fourth case, from the second
//   PROGRAM --list         names the cases
//
// A check that fails prints its place and values and ends the case. Checks work on any thread and
// evaluate each argument once.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Defines and registers a case: TEST(name) { ... }
#define TEST(name)                                                  \
  static void test_case_##name(void);                               \
  __attribute__((constructor)) static void test_add_##name(void) { \
    static TestCase entry = {#name, test_case_##name, NULL};        \
    test_register(&entry);                                          \
  }                                                                 \
  static void test_case_##name(void)

// Marks a parameter that a callback does not need.
#define UNUSED __attribute__((unused))

// The name of the back end under test, such as "cpu".
const char* test_backend(void);

// Ends the case as failed, with a message in printf's format.
#define FAIL(...) test_fail(TEST_HERE, __VA_ARGS__)

// Ends the case as skipped, and says why.
#define SKIP(reason) test_skip(reason)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("expected %s", #condition))

// Compare integers or pointers by their true values, whatever their signs and widths.
#define CHECK_EQ(a, b) TEST_COMPARE(a, ==, b, #a " == " #b)
#define CHECK_NE(a, b) TEST_COMPARE(a, !=, b, #a " != " #b)
#define CHECK_LT(a, b) TEST_COMPARE(a, <, b, #a " < " #b)
#define CHECK_LE(a, b) TEST_COMPARE(a, <=, b, #a " <= " #b)
#define CHECK_GT(a, b) TEST_COMPARE(a, >, b, #a " > " #b)
#define CHECK_GE(a, b) TEST_COMPARE(a, >=, b, #a " >= " #b)

// Compare strings that end in a zero byte.
#define CHECK_STR_EQ(actual, expected) test_check_string(TEST_HERE, #actual, actual, expected)
#define CHECK_CONTAINS(text, part) test_check_contains(TEST_HERE, #text, text, part)

// Compare `size` bytes with other bytes, or with one value.
#define CHECK_BYTES(actual, expected, size) \
  test_check_bytes(TEST_HERE, #actual, actual, expected, size)
#define CHECK_FILLED(actual, byte, size) test_check_filled(TEST_HERE, #actual, actual, byte, size)

// The rest serves the macros above.

typedef struct TestCase {
  const char* name;
  void (*run)(void);
  struct TestCase* next;
} TestCase;

typedef struct {
  const char* file;
  int line;
} TestPlace;

// Wide enough for every signed and unsigned 64-bit value.
__extension__ typedef __int128 TestInt;

#define TEST_HERE ((TestPlace){__FILE__, __LINE__})

#define TEST_INT(x)                                  \
  _Generic((x),                                      \
      unsigned long: (TestInt)(uintptr_t)(x),        \
      unsigned long long: (TestInt)(uintptr_t)(x),   \
      default: (TestInt)(intptr_t)(x))

#define TEST_IS_FLOAT(x) _Generic((x), float: 1, double: 1, long double: 1, default: 0)

#define TEST_COMPARE(a, op, b, text)                                                 \
  do {                                                                               \
    _Static_assert(!TEST_IS_FLOAT(a) && !TEST_IS_FLOAT(b), "use CHECK for floats");  \
    TestInt test_a = TEST_INT(a);                                                    \
    TestInt test_b = TEST_INT(b);                                                    \
    if (!(test_a op test_b)) test_fail_comparison(TEST_HERE, text, test_a, test_b);  \
  } while (0)

void test_register(TestCase* entry);
_Noreturn void test_skip(const char* reason);
_Noreturn void test_fail(TestPlace place, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
_Noreturn void test_fail_comparison(TestPlace place, const char* text, TestInt a, TestInt b);
void test_check_string(TestPlace place, const char* name, const char* actual, const char* expected);
void test_check_contains(TestPlace place, const char* name, const char* text, const char* part);
void test_check_bytes(TestPlace place, const char* name, const void* actual, const void* expected,
                      size_t size);
void test_check_filled(TestPlace place, const char* name, const void* actual, uint8_t byte,
                       size_t size);
