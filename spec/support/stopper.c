/* A host for the specs. It runs chunks in a VM of its own, and stops them by the time limit or from another thread.
   Its Lua is unwatched, so only the engine's C code can notice. Load Tenon with package.loadlib(path, "*") first. */
#include <lauxlib.h>
#include <lua.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "include/tenon.h"

#define METATABLE "stopper.vm"

static tenon_vm **check_vm(lua_State *L) { return luaL_checkudata(L, 1, METATABLE); }

/* Gives "ok" and the chunk's string, if any, or else the kind of failure and its message. */
static int run_chunk(lua_State *L, tenon_vm *vm, const char *source) {
  static const char *const names[] = {[TENON_OK] = "ok",
                                      [TENON_ERROR] = "error",
                                      [TENON_NO_MEMORY] = "no memory",
                                      [TENON_TIMED_OUT] = "timed out",
                                      [TENON_CANCELLED] = "cancelled",
                                      [TENON_BUSY] = "busy"};
  tenon_value result;
  tenon_status status = tenon_run(vm, "chunk", source, &result);
  lua_pushstring(L, names[status]);
  if (status != TENON_OK) lua_pushstring(L, tenon_error());
  else lua_pushstring(L, result.type == TENON_TYPE_STRING ? result.as.string : NULL);
  tenon_value_free(&result);
  return 2;
}

/* vm:run(source, time_limit?) */
static int run(lua_State *L) {
  tenon_vm *vm = *check_vm(L);
  const char *source = luaL_checkstring(L, 2);
  if (tenon_set_time_limit(vm, luaL_optnumber(L, 3, 0)) != TENON_OK) return luaL_error(L, "%s", tenon_error());
  return run_chunk(L, vm, source);
}

typedef struct {
  tenon_vm *vm;
  useconds_t delay;
  atomic_bool is_over;
} cancelling;

/* It repeats, since a cancellation that comes before the call is lost. */
static void *cancel_until_over(void *argument) {
  cancelling *job = argument;
  for (usleep(job->delay); !job->is_over; usleep(1000)) tenon_cancel(job->vm);
  return NULL;
}

/* vm:cancel(source, delay) */
static int cancel(lua_State *L) {
  cancelling job = {*check_vm(L), (useconds_t)(luaL_checknumber(L, 3) * 1e6), false};
  const char *source = luaL_checkstring(L, 2);
  if (tenon_set_time_limit(job.vm, 0) != TENON_OK) return luaL_error(L, "%s", tenon_error());
  pthread_t thread;
  if (pthread_create(&thread, NULL, cancel_until_over, &job) != 0) return luaL_error(L, "cannot start a thread");
  int count = run_chunk(L, job.vm, source);
  job.is_over = true;
  pthread_join(thread, NULL);
  return count;
}

static int close_vm(lua_State *L) {
  tenon_vm **vm = check_vm(L);
  tenon_close(*vm);
  *vm = NULL;
  return 0;
}

/* open(threads), for a to-be-closed variable. */
static int open_vm(lua_State *L) {
  tenon_options options = {sizeof options, TENON_UNWATCHED, .threads = (size_t)luaL_checkinteger(L, 1)};
  tenon_vm **vm = lua_newuserdatauv(L, sizeof(tenon_vm *), 0);
  if (tenon_open(&options, vm) != TENON_OK) return luaL_error(L, "%s", tenon_error());
  luaL_setmetatable(L, METATABLE);
  return 1;
}

int luaopen_stopper(lua_State *L) {
  luaL_newmetatable(L, METATABLE);
  luaL_setfuncs(L, (luaL_Reg[]){{"run", run}, {"cancel", cancel}, {"__close", close_vm}, {0}}, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_newtable(L);
  luaL_setfuncs(L, (luaL_Reg[]){{"open", open_vm}, {0}}, 0);
  return 1;
}
