/* A call's status comes from where its error arose, whatever the error says. */
#include <lauxlib.h>
#include <lualib.h>

#include "harness.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static const char *const IMPOSTORS[] = {
    "error('out of memory')",
    "error('not enough memory')",
    "error('not enough memory', 0)",
    "error('the time limit was reached', 0)",
    "tn.load('out of memory.csv')",
    "tn.ones(1, { dtype = 'not enough memory' })",
    "coroutine.wrap(function() tn.check(false, 'out of memory') end)()",
};

TEST(no_wording_gives_the_status_of_a_limit) {
  for (size_t limit = 0; limit <= 1 << 30; limit += 1 << 30) {
    tenon_vm *vm = open_vm();
    OK(tenon_set_memory_limit(vm, limit));
    for (size_t i = 0; i < COUNT_OF(IMPOSTORS); i++) CHECK(tenon_run(vm, NULL, IMPOSTORS[i], NULL) == TENON_ERROR);
    tenon_close(vm);
  }
}

TEST(running_out_of_memory_keeps_its_status_on_any_way_out) {
  static const char *const causes[] = {
      "function exhaust() return tn.zeros(1 << 30) end",
      "function exhaust() return ('x'):rep(1 << 30) end",
      "function exhaust() return io.tmpfile():read(1 << 62) end",
      "function exhaust() local t = {} for i = 1, 1 << 30 do t[i] = i end end",
  };
  static const char *const passing_on[] = {
      "exhaust()",
      "coroutine.wrap(function() coroutine.wrap(exhaust)() end)()",
      "tn.grad(function(x) exhaust() end)(tn.ones(1))",
      "local _, problem = pcall(exhaust) error('while training: ' .. problem)",
  };
  static const char *const going_on[] = {
      "pcall(exhaust) error('another cause')",
      "pcall(exhaust) return nil + 1",
      "pcall(exhaust) tn.ones(2):matmul(tn.ones(3))",
      "error('not enough memory, or out of memory')",
  };
  tenon_vm *vm = open_vm();
  OK(tenon_set_memory_limit(vm, 8 << 20));
  for (size_t i = 0; i < COUNT_OF(causes); i++) {
    OK(tenon_run(vm, NULL, causes[i], NULL));
    for (size_t j = 0; j < COUNT_OF(passing_on); j++)
      CHECK(tenon_run(vm, NULL, passing_on[j], NULL) == TENON_NO_MEMORY);
    for (size_t j = 0; j < COUNT_OF(going_on); j++) CHECK(tenon_run(vm, NULL, going_on[j], NULL) == TENON_ERROR);
  }
  tenon_close(vm);
}

static tenon_status fail_with(const tenon_kernel_call *call) {
  tenon_status status = *(const tenon_status *)call->data;
  tenon_fail(status == TENON_ERROR ? "out of memory" : "the card is full");
  return status;
}

TEST(a_kernel_chooses_its_status) {
  static tenon_status status;
  tenon_vm *vm = open_vm();
  OK(tenon_register_kernel(
      vm, &(tenon_kernel){sizeof(tenon_kernel), "c::fail(Tensor x) -> Tensor", .run = fail_with, .data = &status}));
  status = TENON_ERROR;
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.fail(tn.ones(1))", NULL), "out of memory");
  status = TENON_NO_MEMORY;
  FAILS(tenon_run(vm, NULL, "tn.ops.c.fail(tn.ones(1))", NULL), TENON_NO_MEMORY, "the card is full");
  tenon_close(vm);
}

static bool always(void) { return true; }

static int run_out(lua_State *L) {
  allocation_fails = always;
  return 0;
}

TEST(the_system_running_out_is_seen_in_an_own_state_and_in_a_hosts) {
  lua_State *hosts = luaL_newstate();
  luaL_openlibs(hosts);
  tenon_vm *vms[] = {open_vm(), NULL};
  OK(tenon_attach(hosts, &vms[1]));
  for (size_t i = 0; i < 2; i++) {
    lua_register(tenon_lua_state(vms[i]), "run_out", run_out);
    tenon_status status = tenon_run(vms[i], NULL, "run_out() return ('x'):rep(1 << 20)", NULL);
    allocation_fails = NULL;
    CHECK(status == TENON_NO_MEMORY);
    REFUSED(tenon_run(vms[i], NULL, "error('not enough memory')", NULL), "memory");
    tenon_close(vms[i]);
  }
  lua_close(hosts);
}
