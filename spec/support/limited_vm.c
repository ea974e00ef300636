/* Lets specs open VMs with limits, through the public API alone. A script that prints cancels its own call. */
#include <lauxlib.h>
#include <unistd.h>

#include "include/tenon.h"

#define METATABLE "limited_vm"

/* A script that cannot be stopped ends the process, so that the specs fail and do not hang. */
enum { PATIENCE_SECONDS = 120 };

static tenon_vm *check_vm(lua_State *L) { return *(tenon_vm **)luaL_checkudata(L, 1, METATABLE); }

static void check(lua_State *L, tenon_status status) {
  if (status != TENON_OK) luaL_error(L, "%s", tenon_error());
}

static void cancel(void *vm, const char *text, size_t length) { tenon_cancel(*(tenon_vm **)vm); }

/* open(is_sandboxed, threads) */
static int open_vm(lua_State *L) {
  tenon_options options = {.size = sizeof options, .print = cancel};
  options.flags = lua_toboolean(L, 1) ? TENON_SANDBOX : 0;
  options.threads = (size_t)luaL_optinteger(L, 2, 1);
  tenon_vm **vm = options.data = lua_newuserdatauv(L, sizeof(tenon_vm *), 0);
  check(L, tenon_open(&options, vm));
  luaL_setmetatable(L, METATABLE);
  return 1;
}

static int close_vm(lua_State *L) {
  tenon_vm **vm = luaL_checkudata(L, 1, METATABLE);
  tenon_close(*vm);
  *vm = NULL;
  return 0;
}

/* vm:run(source, seconds, bytes) gives the status, and the message or the string that the script returned. */
static int run(lua_State *L) {
  static const char *const names[] = {"ok", "error", "no memory", "timed out", "cancelled", "busy"};
  tenon_vm *vm = check_vm(L);
  const char *source = luaL_checkstring(L, 2);
  check(L, tenon_set_time_limit(vm, luaL_optnumber(L, 3, 0)));
  check(L, tenon_set_memory_limit(vm, (size_t)luaL_optinteger(L, 4, 0)));
  tenon_value result;
  alarm(PATIENCE_SECONDS);
  tenon_status status = tenon_run(vm, "script", source, &result);
  alarm(0);
  lua_pushstring(L, names[status]);
  if (status != TENON_OK) lua_pushstring(L, tenon_error());
  else if (result.type == TENON_TYPE_STRING) lua_pushlstring(L, result.as.string, result.count);
  else lua_pushnil(L);
  tenon_value_free(&result);
  return 2;
}

/* The bytes in use once the garbage is gone. */
static int used(lua_State *L) {
  size_t bytes;
  check(L, tenon_collect(check_vm(L)));
  check(L, tenon_memory_used(check_vm(L), &bytes));
  lua_pushinteger(L, (lua_Integer)bytes);
  return 1;
}

int luaopen_limited_vm(lua_State *L) {
  luaL_newmetatable(L, METATABLE);
  luaL_setfuncs(L, (luaL_Reg[]){{"run", run}, {"used", used}, {"__close", close_vm}, {"__gc", close_vm}, {0}}, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pushcfunction(L, open_vm);
  return 1;
}
