/* The state's settings and statistics. */
#include "bind/values/values.h"
#include "core/clock.h"
#include "core/isa.h"
#include "core/pool.h"
#include "include/tenon.h"
#include "prims/linalg/blas_library.h"

static int memory(lua_State *L) {
  const tn_context *context = &tn_vm_of(L)->context;
  tn_memory counts = context->heap ? tn_heap_memory(context->heap) : (tn_memory){0};
  int64_t scratch = tn_scratch_bytes(context);
  counts.live -= scratch;
  counts.cached += scratch;
  lua_createtable(L, 0, 4);
  tn_set_integer(L, "live", counts.live);
  tn_set_integer(L, "peak", counts.peak);
  tn_set_integer(L, "cached", counts.cached);
  tn_set_integer(L, "allocations", counts.allocations);
  return 1;
}

static int info(lua_State *L) {
  lua_newtable(L);
  tn_set_string(L, "version", TENON_VERSION);
  tn_set_string(L, "isa", tn_isa_name(tn_active_isa));
  tn_set_integer(L, "threads", tn_vm_of(L)->context.threads);
  tn_set_string(L, "blas", tn_blas_version());
  tn_set_string(L, "blas_kernel", tn_blas_kernel());
  lua_pushboolean(L, tn_blas_fell_back());
  lua_setfield(L, -2, "blas_fell_back");
  return 1;
}

static int get_num_threads(lua_State *L) {
  lua_pushinteger(L, tn_vm_of(L)->context.threads);
  return 1;
}

static int set_num_threads(lua_State *L) {
  lua_Integer count = tn_check_integer(L, 1, "the number of threads");
  tn_vm *vm = tn_vm_of(L);
  if (!vm->most_threads) vm->most_threads = vm->is_sandboxed ? vm->context.threads : TN_MAX_THREADS;
  if (count < 1 || count > vm->most_threads) {
    tn_raise(L, "the number of threads must be from 1 to %d, not %lld", vm->most_threads, count);
  }
  vm->context.threads = (int)count;
  return 0;
}

static int get_default_dtype(lua_State *L) {
  lua_pushstring(L, tn_dtype_name(tn_vm_of(L)->context.default_dtype));
  return 1;
}

static int set_default_dtype(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, 1);
  tn_dtype dtype = tn_check_dtype(L, vm, 1);
  if (dtype < TN_FLOAT16 || dtype > TN_FLOAT64) {
    tn_raise(L, "the default dtype must be float16, bfloat16, float32 or float64, not %s", tn_dtype_name(dtype));
  }
  vm->context.default_dtype = dtype;
  return 0;
}

/* Seconds on the wall clock. os.clock adds up the time of all threads. */
static int wall_clock(lua_State *L) {
  lua_pushnumber(L, tn_seconds());
  return 1;
}

static int globals(lua_State *L) {
  lua_pushglobaltable(L);
  return 1;
}

void tn_open_settings(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"memory", memory},
      {"info", info},
      {"get_num_threads", get_num_threads},
      {"set_num_threads", set_num_threads},
      {"get_default_dtype", get_default_dtype},
      {"set_default_dtype", set_default_dtype},
      {"clock", wall_clock},
      {"globals", globals},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
