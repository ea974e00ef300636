#include <pthread.h>
#include <unistd.h>

#include "harness.h"

enum { MEGABYTE = 1 << 20 };

static void check_usable(tenon_vm *vm) {
  OK(tenon_set_time_limit(vm, 0));
  CHECK(evaluate(vm, "return tn.jit(tn.grad(function(x) return (x * x):sum() end))(tn.ones(3)):sum():item()") == 6);
}

static size_t used_by(tenon_vm *vm) {
  size_t bytes;
  OK(tenon_memory_used(vm, &bytes));
  return bytes;
}

TEST(the_memory_limit_covers_lua_and_tensors_together) {
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .memory_limit = (size_t)32 * MEGABYTE}, &vm));
  OK(tenon_run(vm, NULL, "x = tn.zeros(5 << 20)", NULL));
  FAILS(tenon_run(vm, NULL, "s = ('s'):rep(7 << 20)", NULL), TENON_NO_MEMORY, "memory");
  OK(tenon_run(vm, NULL, "x:free() s = ('s'):rep(14 << 20)", NULL));
  FAILS(tenon_run(vm, NULL, "x = tn.zeros(5 << 20)", NULL), TENON_NO_MEMORY, "memory limit");
  OK(tenon_run(vm, NULL, "s = nil x = tn.zeros(5 << 20) x = nil", NULL));
  check_usable(vm);
  tenon_close(vm);
}

TEST(a_full_vm_can_still_be_emptied) {
  static const char *const fillers[] = {
      "while true do hoard = { hoard } end",
      "while true do hoard = { hoard, tn.zeros(20) } end",
      "local x = tn.ones(2) while true do hoard = { hoard, tn.jit(function(y) return y:exp() end) } hoard[2](x) end",
  };
  tenon_vm *vm = open_vm();
  OK(tenon_set_memory_limit(vm, (size_t)8 * MEGABYTE));
  for (size_t i = 0; i < sizeof fillers / sizeof *fillers; i++) {
    FAILS(tenon_run(vm, NULL, fillers[i], NULL), TENON_NO_MEMORY, "memory");
    CHECK(used_by(vm) > (size_t)6 * MEGABYTE && used_by(vm) <= (size_t)8 * MEGABYTE);
    OK(tenon_run(vm, NULL, "hoard = nil", NULL));
    check_usable(vm);
  }
  tenon_close(vm);
}

TEST(garbage_does_not_count_against_the_limit) {
  tenon_vm *vm = open_vm();
  OK(tenon_set_memory_limit(vm, (size_t)12 * MEGABYTE));
  CHECK(evaluate(vm, "local x = tn.ones(512, 512)\n"
                     "for _ = 1, 100 do x = (x.T:sort(-1) * 2 - 1):cumsum(0):clamp(1, 1) end\n"
                     "return x:sum():item()") == 512 * 512);
  tenon_close(vm);
}

TEST(no_script_can_swallow_the_time_limit) {
  static const char *const scripts[] = {
      "while true do end",
      "while true do pcall(function() while true do end end) end",
      "pcall(function() while true do end end) return 'swallowed'",
      "return coroutine.resume(coroutine.create(function() while true do end end))",
      "while true do coroutine.resume(coroutine.create(function() while true do pcall(error) end end)) end",
      "local _ <close> = setmetatable({}, { __close = function() while true do end end }) while true do end",
      "while true do pcall(tn.sum, tn.ones(1):expand(1 << 50)) end",
      "tn.grad(function(x) while true do x = x:sin() end end)(tn.tensor(1.))",
      "tn.while_loop(function(x) return x:ge(0) end, tn.abs, tn.tensor(1))",
      "tn.jit(function(x) return tn.while_loop(function(y) return y:ge(0) end, tn.abs, x) end)(tn.tensor(1))",
  };
  tenon_vm *vm = open_vm();
  for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++) {
    OK(tenon_set_time_limit(vm, 0.03));
    FAILS(tenon_run(vm, NULL, scripts[i], NULL), TENON_TIMED_OUT, "the time limit was reached");
    check_usable(vm);
  }
  tenon_close(vm);
}

TEST(an_unwatched_vm_stops_at_its_ops) {
  tenon_vm *vm;
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .flags = TENON_UNWATCHED, .time_limit = 0.02}, &vm));
  FAILS(tenon_run(vm, NULL, "while true do tn.ones(1) end", NULL), TENON_TIMED_OUT, "time limit");
  check_usable(vm);
  tenon_close(vm);
}

typedef struct {
  tenon_vm *vm;
  atomic_bool has_started;
} victim;

static void note_start(void *data, const char *text, size_t length) { ((victim *)data)->has_started = true; }

static void *cancel_once_started(void *data) {
  victim *v = data;
  while (!atomic_exchange(&v->has_started, false)) usleep(1000);
  usleep(10000);
  FAILS(tenon_run(v->vm, NULL, "", NULL), TENON_BUSY, "another thread");
  tenon_cancel(v->vm);
  return NULL;
}

TEST(another_thread_cancels_a_loop_and_a_kernel) {
  static const char *const scripts[] = {"print() while true do pcall(error) end",
                                        "print() tn.ones(1):expand(1 << 50):sum()"};
  victim v = {0};
  OK(tenon_open(&(tenon_options){sizeof(tenon_options), .print = note_start, .data = &v}, &v.vm));
  for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++) {
    pthread_t canceller;
    CHECK(pthread_create(&canceller, NULL, cancel_once_started, &v) == 0);
    FAILS(tenon_run(v.vm, NULL, scripts[i], NULL), TENON_CANCELLED, "interrupted");
    pthread_join(canceller, NULL);
    tenon_cancel(v.vm);
    check_usable(v.vm);
  }
  tenon_close(v.vm);
}
