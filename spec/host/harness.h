/* The C tests of the embedding API. They use only tenon.h, as a host does. */
#ifndef SPEC_HOST_HARNESS_H
#define SPEC_HOST_HARNESS_H

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "include/tenon.h"

void add_test(const char *file, const char *name, void (*test)(void));
__attribute__((noreturn)) void fail_test(const char *file, int line, const char *what);

#define TEST(name) \
  static void name(void); \
  __attribute__((constructor)) static void add_##name(void) { add_test(__FILE__, #name, name); } \
  static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == TENON_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(tenon_error(), text))
#define REFUSED(call, text) FAILS(call, TENON_ERROR, text)

/* The last two arguments of a call, and a list's. */
#define VALUES(...) (tenon_value[]){__VA_ARGS__}, sizeof((tenon_value[]){__VA_ARGS__}) / sizeof(tenon_value)

tenon_vm *open_vm(void);
tenon_tensor *wrap_floats(float *data, int64_t count, uint64_t flags);
const float *floats_of(const tenon_value *value);

/* Runs a chunk that must succeed, and gives its result as a number. */
double evaluate(tenon_vm *vm, const char *source);

/* The linker sends the whole program's calls of the allocator, of locks and of pthread_create through counters. */
extern atomic_long allocator_calls, threads_started, live_blocks;
extern _Thread_local atomic_long lock_calls; /* by thread: a worker of the pool takes one whenever it dozes off */

/* If set, it is asked at each allocation whether that should fail. */
extern bool (*allocation_fails)(void);

/* If set, it is asked at each reading of the clock whether an hour has gone by. */
extern bool (*hour_passes)(void);

#endif
