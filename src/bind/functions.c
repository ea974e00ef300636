/* What functions and other Lua values are made of. The engine cannot use string.dump or the debug library for this,
   since a sandbox has neither. Scripts cannot reach these functions. */
#include "bind/vm.h"

typedef struct {
  bool is_started; /* lua_dump needs the function on top of the stack when it begins, so the buffer starts late */
  luaL_Buffer buffer;
} dump_state;

static int append(lua_State *L, const void *bytes, size_t size, void *argument) {
  dump_state *state = argument;
  if (!state->is_started) luaL_buffinit(L, &state->buffer);
  state->is_started = true;
  luaL_addlstring(&state->buffer, bytes, size);
  return 0;
}

/* dump_function(f): its bytecode, and its source's name as errors give it. A C function gives nothing. */
static int dump_function(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  if (lua_iscfunction(L, 1)) return 0;
  dump_state state = {.is_started = false};
  lua_dump(L, append, &state, false);
  luaL_pushresult(&state.buffer);
  lua_Debug info;
  lua_pushvalue(L, 1);
  lua_getinfo(L, ">S", &info);
  lua_pushstring(L, info.short_src);
  return 2;
}

static int check_upvalue(lua_State *L) {
  luaL_argexpected(L, lua_isfunction(L, 1) && !lua_iscfunction(L, 1), 1, "Lua function");
  lua_Integer index = luaL_checkinteger(L, 2);
  luaL_argcheck(L, index >= 1 && index <= UINT8_MAX && lua_upvalueid(L, 1, (int)index), 2, "no such upvalue");
  return (int)index;
}

/* upvalue(f, index): the value and the name of a Lua function's upvalue, counted from 1. */
static int upvalue(lua_State *L) {
  lua_pushstring(L, lua_getupvalue(L, 1, check_upvalue(L)));
  return 2;
}

/* set_upvalue(f, index, value) */
static int set_upvalue(lua_State *L) {
  lua_settop(L, 3);
  lua_setupvalue(L, 1, check_upvalue(L));
  return 0;
}

/* upvalue_count(f) gives nil for a C function. */
static int upvalue_count(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  bool is_c_function = lua_iscfunction(L, 1);
  lua_Debug info;
  lua_getinfo(L, ">u", &info);
  if (is_c_function) lua_pushnil(L);
  else lua_pushinteger(L, info.nups);
  return 1;
}

/* code_address(f): a light userdata that is the same for all the closures of one C function. */
static int code_address(lua_State *L) {
  lua_pushlightuserdata(L, (void *)lua_tocfunction(L, 1));
  return 1;
}

/* raw_metatable(value) ignores `__metatable`. */
static int raw_metatable(lua_State *L) {
  lua_settop(L, 1);
  if (!lua_getmetatable(L, 1)) lua_pushnil(L);
  return 1;
}

/* loaded_modules() gives what is `package.loaded` outside a sandbox. */
static int loaded_modules(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  return 1;
}

/* upvalue_id(f, index): a light userdata that is the same for all the closures that share the variable. */
static int upvalue_id(lua_State *L) {
  lua_pushlightuserdata(L, lua_upvalueid(L, 1, check_upvalue(L)));
  return 1;
}

void tn_open_functions(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"dump_function", dump_function},
      {"upvalue", upvalue},
      {"set_upvalue", set_upvalue},
      {"upvalue_count", upvalue_count},
      {"upvalue_id", upvalue_id},
      {"code_address", code_address},
      {"raw_metatable", raw_metatable},
      {"loaded_modules", loaded_modules},
      {0},
  };
  tn_set_functions(L, vm, functions);
}
