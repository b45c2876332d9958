#include "sweep.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NOTHING = -1, MOST = 16, LONGEST_WATCHED = 512, TAIL = 16 };

typedef struct {
  const uint8_t* bytes;
  size_t size;
  bool even_if_served;
  uint8_t before[LONGEST_WATCHED];
} WatchedBytes;

typedef struct {
  rawbuf_raw* raw;
  const uint8_t* before;
} WatchedRaw;

typedef struct {
  void** field;
  Destructor destroy;
} Output;

// One run of a recipe.
static struct {
  int chosen;  // the point to spoil
  int points;  // those passed so far
  int code;
  char cause[2][32];  // the message must have one of them
  bool served;
  void* output_values[MOST];
  Output outputs[MOST];
  size_t output_count, struct_count;
} call;

static struct {
  WatchedBytes bytes[2 * MOST];
  WatchedRaw raws[MOST];
  size_t bytes_count, raw_count;
} watched;

static Recipe* recipes;
static char place[512];  // the slot, and what is spoiled
static int calls, refusals, complaints;

size_t miscounted_size;
bool (*is_exempt)(void* function);
int round_number = 1;
atomic_int callbacks_run;

// The sweep goes on, so that one run lists every fault.
#define COMPLAIN(format, ...) \
  (complaints++, (void)fprintf(stderr, "%s: " format "\n", place, ##__VA_ARGS__))

static void describe(const char* format, const char* detail) {
  size_t used = strlen(place);
  snprintf(place + used, sizeof place - used, format, detail);
}

// ---- Watching ----

static void watch(const void* bytes, size_t size, bool even_if_served) {
  CHECK(watched.bytes_count < COUNT(watched.bytes) && size <= LONGEST_WATCHED);
  WatchedBytes* entry = &watched.bytes[watched.bytes_count++];
  entry->bytes = bytes;
  entry->size = size;
  entry->even_if_served = even_if_served;
  memcpy(entry->before, bytes, size);
}

void* watch_bytes(void* bytes, size_t size) {
  watch(bytes, size, false);
  return bytes;
}

rawbuf_raw* watch_raw(rawbuf_raw* raw) {
  CHECK_LT(watched.raw_count, MOST);
  watched.raws[watched.raw_count++] = (WatchedRaw){raw, contents(raw)};
  return raw;
}

static void check_watched(void) {
  for (size_t i = 0; i < watched.bytes_count; i++) {
    const WatchedBytes* entry = &watched.bytes[i];
    if (call.served && !entry->even_if_served) continue;
    if (memcmp(entry->bytes, entry->before, entry->size) != 0) COMPLAIN("wrote to host memory");
  }
  if (call.served) return;
  for (size_t i = 0; i < watched.raw_count; i++) {
    WatchedRaw entry = watched.raws[i];
    if (memcmp(contents(entry.raw), entry.before, rb->raw_size(entry.raw)) != 0) {
      COMPLAIN("wrote to a buffer");
    }
  }
  if (callbacks_run) COMPLAIN("ran a callback");
}

// ---- Markers ----

bool spoils(const char* what, int code, const char* cause) {
  if (call.points++ != call.chosen) return false;
  call.code = code;
  for (size_t i = 0; i < COUNT(call.cause); i++) strcpy(call.cause[i], cause);
  describe(" with %.60s", what);
  return true;
}

int64_t number(const char* what, int64_t valid, const BadNumber* bad, size_t count) {
  for (const BadNumber* end = bad + count; bad < end; bad++) {
    if (!spoils(what, bad->code, bad->cause ? bad->cause : "")) continue;
    char value[32];
    snprintf(value, sizeof value, "%jd", (intmax_t)bad->value);
    describe(" as %s", value);
    if (!bad->cause) {
      strcpy(call.cause[0], value);
      snprintf(call.cause[1], sizeof call.cause[1], "%ju", (uintmax_t)bad->value);
    }
    return bad->value;
  }
  return valid;
}

const char* text(const char* valid, int code) {
  if (spoils("unknown text", code, "nonsense")) return "nonsense";
  if (spoils("text that is not UTF-8", code, "")) return "\xff\xc3";
  return spoils("empty text", code, "") ? "" : valid;
}

// The end of a page that is followed by an inaccessible one.
static uint8_t* fence(size_t index) {
  static uint8_t* fences[MOST];
  CHECK_LT(index, MOST);
  if (!fences[index]) {
    size_t page = sysconf(_SC_PAGESIZE);
    uint8_t* pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages, page, PROT_READ | PROT_WRITE) == 0);
    fences[index] = pages + page;
  }
  return fences[index];
}

void* untouchable(void) { return fence(0); }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static size_t whole_words(size_t size) { return (size + 7) / 8 * 8; }

// Every whole number of words that is too short, one byte too short, and two that are longer.
static size_t claimed_size(size_t size, size_t oldest) {
  for (size_t claim = 0; claim < size + 8; claim += 8) {
    size_t shorter = smaller(claim, size - 1);
    if (miscounted_size && shorter == miscounted_size) continue;
    if (spoils("a shorter struct", shorter >= oldest ? SERVED : INVALID, "struct_size")) {
      return shorter;
    }
  }
  if (spoils("a longer struct", SERVED, "")) return size + TAIL;
  return spoils("a struct_size of SIZE_MAX", SERVED, "") ? SIZE_MAX : size;
}

void* sized(const void* valid, size_t size, size_t oldest) {
  size_t claim = claimed_size(size, oldest);
  size_t known = claim < sizeof claim ? sizeof claim : smaller(claim, size);
  size_t room = whole_words(claim == size + TAIL ? claim : known);
  uint8_t* copy = memset(fence(call.struct_count++) - room, UNTOUCHED, room);
  if (valid) memcpy(copy, valid, known);
  memcpy(copy, &claim, sizeof claim);
  watch(copy, sizeof claim, true);
  watch(copy + known, room - known, true);
  return copy;
}

void* sized_output(const void* valid, size_t size, size_t oldest) {
  size_t* copy = sized(valid, size, oldest);
  return watch_bytes(copy, smaller(*copy, size));
}

void expect_output(void* field, Destructor destroy) {
  CHECK_LT(call.output_count, MOST);
  call.outputs[call.output_count++] = (Output){memset(field, UNTOUCHED, sizeof(void*)), destroy};
}

void* output(Destructor destroy) {
  void** field = &call.output_values[call.output_count];
  expect_output(field, destroy);
  return watch_bytes(field, sizeof *field);
}

// ---- Verdicts ----

static void keep_outputs(void) {
  for (size_t i = 0; i < call.output_count; i++) {
    Output out = call.outputs[i];
    void* untouched;
    memset(&untouched, UNTOUCHED, sizeof untouched);
    if (*out.field == untouched) {
      COMPLAIN("left an output unset");
    } else if (out.destroy) {
      keep(*out.field, out.destroy);
    }
  }
}

static bool conclude(bool served) {
  calls++;
  refusals += !served;
  call.served = served;
  check_watched();
  if (served) keep_outputs();
  return served;
}

bool judge(void* error) {
  int code = rb->error_code(error);
  const char* message = rb->error_message(error);
  bool names_cause = *message && (strstr(message, call.cause[0]) || strstr(message, call.cause[1]));
  if (call.code == EITHER ? code == RAWBUF_INTERNAL : code != call.code) {
    COMPLAIN("gave code %d and \"%s\", expected code %d", code, message, call.code);
  } else if (error && !names_cause) {
    COMPLAIN("gave \"%s\", which lacks \"%s\"", message, call.cause[0]);
  }
  rb->error_destroy(error);
  return conclude(code == RAWBUF_OK);
}

bool judge_silence(void) { return conclude(call.code == SERVED); }

bool judge_answer(bool is_nonzero) {
  if (is_nonzero && call.code != SERVED) COMPLAIN("answered something other than zero");
  return judge_silence();
}

// ---- Rounds ----

static void run(const Recipe* recipe, int chosen) {
  int calls_before = calls;
  memset(&call, 0, sizeof call);
  call.chosen = chosen;
  callbacks_run = 0;
  miscounted_size = 0;
  recipe->call();
  if (calls != calls_before + 1) COMPLAIN("the recipe must judge one call");
}

// Gives the number of points that the recipe passed.
static int play_round(const Recipe* recipe, int chosen) {
  const void* oldest = host_filled(1, 0);
  round_number++;
  watched.bytes_count = watched.raw_count = 0;
  snprintf(place, sizeof place, "%s", recipe->slot);
  run(recipe, chosen);
  int points = call.points;
  if (!call.served && chosen != NOTHING) {
    describe("%s", ", and then as it should be");
    watched.bytes_count = 0;
    run(recipe, NOTHING);
  }
  drop_from(oldest);
  for (int waited_ms = 0; bytes_in_use() != 0; waited_ms++, sleep_ms(1)) {
    if (waited_ms > PATIENCE_MS) FAIL("%s: leaked device memory", place);
  }
  return points;
}

static void name_the_crash(int number) {
  dprintf(STDERR_FILENO, "%s: crashed\n", place);
  signal(number, SIG_DFL);
  raise(number);
}

void add_recipe(Recipe* recipe) {
  recipe->next = recipes;
  recipes = recipe;
}

static void sweep_slot(const char* table, size_t offset, void* function) {
  bool found = false;
  for (const Recipe* recipe = recipes; recipe; recipe = recipe->next) {
    if (recipe->offset != offset || strcmp(recipe->table, table) != 0) continue;
    found = true;
    int points = play_round(recipe, NOTHING);
    for (int chosen = 0; chosen < points; chosen++) play_round(recipe, chosen);
  }
  snprintf(place, sizeof place, "the slot at byte %zu of %s", offset, table);
  if (!found && !(is_exempt && is_exempt(function))) COMPLAIN("has no recipe");
}

void sweep(const char* name, const void* table, size_t from, size_t to) {
  signal(SIGSEGV, name_the_crash);
  signal(SIGABRT, name_the_crash);
  the_client();
  calls = refusals = 0;
  for (size_t offset = from; offset < to; offset += sizeof(void*)) {
    sweep_slot(name, offset, ((void* const*)table)[offset / sizeof(void*)]);
  }
  printf("%s: %zu slots, %d calls, %d refused\n", name, (to - from) / sizeof(void*), calls,
         refusals);
  CHECK_GT(refusals, 0);
  CHECK_EQ(complaints, 0);
}
