// Spoils each argument of each entry point in turn.
//
// A recipe makes one valid call, and wraps each argument in a marker that knows its bad values. The
// sweep runs the recipe as it is, and then in one round for each bad value of each marker. A call
// that is refused must name the cause and change nothing, and the valid call must then succeed on
// the same objects. No round may leave device memory behind, and no slot may lack a recipe.

#pragma once

#include "fixture.h"

// ---- Recipes ----

// Defines a recipe for `table->slot`: RECIPE(table, slot) { ... }. A slot may have several.
#define RECIPE(table, slot) RECIPE_NAMED(table, slot, JOIN(slot##_, __LINE__))

// Runs the recipes of a table, whose slots lie from `first_slot` to `size` bytes.
#define SWEEP(table, first_slot, size) sweep(#table, table, SLOT_OFFSET(table, first_slot), size)

// If it is set, a slot needs no recipe if this accepts it.
extern bool (*is_exempt)(void* function);

// The recipe of a call that gives an error, of one that gives nothing, and of a getter.
#define ENTRY_IN(table, slot, ...) \
  RECIPE(table, slot) { judge(table->slot(__VA_ARGS__)); }
#define ACTION_IN(table, slot, ...) \
  RECIPE(table, slot) { table->slot(__VA_ARGS__), judge_silence(); }
#define GETTER_IN(table, slot, handle) \
  RECIPE(table, slot) { judge_answer(table->slot(NEED(handle))); }

// Each recipe ends its call with one of these. They say whether the call was served.
bool judge(void* error);
bool judge_silence(void);
bool judge_answer(bool is_nonzero);

// ---- Markers ----

enum {
  SERVED = RAWBUF_OK,
  INVALID = RAWBUF_INVALID_ARGUMENT,
  EITHER = -1,  // served or refused, but never as INTERNAL
};

// Whether this round spoils this point. If so the call must give `code`, and mention `cause`.
bool spoils(const char* what, int code, const char* cause);

// A pointer that must not be null, and one that may be.
#define NEED(...) (spoils(#__VA_ARGS__ " as null", INVALID, "null") ? NULL : (__VA_ARGS__))
#define MAYBE(...) (spoils(#__VA_ARGS__ " as null", SERVED, "") ? NULL : (__VA_ARGS__))

// A pointer that must not be null, and that an error names by its value.
#define ADDRESS(pointer) (spoils(#pointer " as null", INVALID, "0x0") ? NULL : (pointer))

// A kept handle that the call consumes even if it fails.
#define CONSUMED(handle) ((__typeof__(handle))give(handle))

// A number, then each {bad value, code, cause}. The cause is by default the value itself.
typedef struct {
  int64_t value;
  int code;
  const char* cause;
} BadNumber;

#define NUMBER(valid, ...) \
  number(#valid, valid, (BadNumber[]){__VA_ARGS__}, COUNT(((BadNumber[]){__VA_ARGS__})))
int64_t number(const char* what, int64_t valid, const BadNumber* bad, size_t count);

#define POWER(bits) ((int64_t)1 << (bits))
#define REFUSE(value) {value, INVALID, NULL}
#define SERVE(value) {value, SERVED, NULL}
#define NEGATIVES REFUSE(-1), REFUSE(INT64_MIN)
#define TOO_MUCH(value) {value, RAWBUF_RESOURCE_EXHAUSTED, "bytes"}

// An offset, a size or an index within something small. 2^32 would pass if it were cut to 32 bits.
#define WITHIN(n) NUMBER(n, NEGATIVES, REFUSE(1000), REFUSE(POWER(32)), REFUSE(INT64_MAX))
// The length of a list or a text. The size of 2^61 words wraps to 0.
#define LENGTH(n) NUMBER(n, NEGATIVES, REFUSE(POWER(61)), REFUSE(INT64_MAX))
// The size of the caller's own memory, which the library must take on trust.
#define TRUSTED(n) NUMBER(n, NEGATIVES)
// Bytes to allocate.
#define AMOUNT(n) NUMBER(n, NEGATIVES, TOO_MUCH(POWER(60)), TOO_MUCH(INT64_MAX))
// A 32-bit enum value or id.
#define CHOICE(n) NUMBER(n, REFUSE(-1), REFUSE(999), REFUSE(INT32_MIN), REFUSE(INT32_MAX))
// A number of which every value has a meaning, such as a timeout or a token.
#define ANY(n) NUMBER(n, SERVE(-1), SERVE(INT64_MIN), SERVE(INT64_MAX))
#define ANY32(n) NUMBER(n, SERVE(-1), SERVE(999), SERVE(INT32_MIN), SERVE(INT32_MAX))

// Text that must be one of a few, or follow a grammar; and text that may be anything.
#define WORD(valid) text(valid, INVALID)
#define PROSE(valid) text(valid, SERVED)
const char* text(const char* valid, int code);

// A copy of a struct that starts with its size, against a page that cannot be touched. It is tried
// at every shorter size, of which those from `oldest` are served, and at longer ones.
#define SIZED(type, ...) \
  ((type*)sized(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type), sizeof(type)))
void* sized(const void* valid, size_t size, size_t oldest);

// If it is not 0, a shorter size that stands for the recipe's whole struct, so is not tried.
extern size_t miscounted_size;

// The same for a struct that the call fills, and that starts as garbage if `valid` is null.
#define SIZED_OUTPUT(type) ((type*)sized_output(NULL, sizeof(type), sizeof(type)))
void* sized_output(const void* valid, size_t size, size_t oldest);

// An address that can be neither read nor written.
void* untouchable(void);

// Where a call puts a handle, which is then kept, or a value, for which `destroy` is null.
void* output(Destructor destroy);

// Makes such a place of a field. A call that is served must fill it.
void expect_output(void* field, Destructor destroy);

// ---- What a refused call must leave as it is, until the round ends ----

void* watch_bytes(void* bytes, size_t size);
rawbuf_raw* watch_raw(rawbuf_raw* raw);

// Every callback that a recipe passes raises this.
extern atomic_int callbacks_run;

// The body of a function that gives the same object throughout a round.
#define ONCE_A_ROUND(...)              \
  static __typeof__(__VA_ARGS__) made; \
  static int made_in;                  \
  if (made_in != round_number) {       \
    made_in = round_number;            \
    made = (__VA_ARGS__);              \
  }                                    \
  return made

extern int round_number;

// ---- The rest serves the macros above ----

typedef struct Recipe {
  const char* table;
  const char* slot;
  size_t offset;
  void (*call)(void);
  struct Recipe* next;
} Recipe;

#define JOIN(a, b) JOIN_NOW(a, b)
#define JOIN_NOW(a, b) a##b
#define SLOT_OFFSET(table, slot) offsetof(__typeof__(*table), slot)

#define RECIPE_NAMED(table, slot, name)                                           \
  static void name(void);                                                         \
  __attribute__((constructor)) static void JOIN(add_, name)(void) {               \
    static Recipe recipe = {#table, #slot, SLOT_OFFSET(table, slot), name, NULL}; \
    add_recipe(&recipe);                                                          \
  }                                                                               \
  static void name(void)

void add_recipe(Recipe* recipe);
void sweep(const char* name, const void* table, size_t from, size_t to);
