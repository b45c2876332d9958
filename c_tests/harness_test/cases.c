// Cases with known outcomes, most of them failures. check.sh holds what each must print.

#include <signal.h>

#include "harness.h"

TEST(true_checks) {
  int calls = 0;
  CHECK_EQ(++calls, 1);
  CHECK(calls == 1);
  CHECK_NE(&calls, NULL);
  CHECK_LT(-1, sizeof calls);
  CHECK_LE(1, 1);
  CHECK_GT(SIZE_MAX, 0);
  CHECK_GE(1, 1);
  CHECK_STR_EQ(test_backend(), "any");
  CHECK_CONTAINS("haystack", "st");
  CHECK_BYTES("abc", "abd", 2);
  CHECK_BYTES(NULL, NULL, 0);
  CHECK_FILLED("aab", 'a', 2);
}

TEST(false_condition) { CHECK(1 > 2); }
TEST(unequal_numbers) { CHECK_EQ(SIZE_MAX, -1); }
TEST(unequal_strings) { CHECK_STR_EQ(test_backend(), "an"); }
TEST(missing_text) { CHECK_CONTAINS(test_backend(), "needle"); }
TEST(unequal_bytes) { CHECK_BYTES("abcd", "abxy", 4); }
TEST(broken_fill) { CHECK_FILLED("aab", 'a', 3); }
TEST(killed) { raise(SIGKILL); }
TEST(skipped) { SKIP("a reason"); }
