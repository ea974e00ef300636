/* Builds the sandbox. The libraries are made safe before the engine loads, so that it has nothing more dangerous to
   lend a script than the script has itself. Scripts then get copies of them. */
#include "sandbox/sandbox.h"

#include <lualib.h>

/* One string may be passed a million times, so memory alone does not bound the work of a variadic function. */
enum { MAX_ARGUMENT_BYTES = 1 << 28 };

static const luaL_Reg libraries[] = {
    {LUA_COLIBNAME, luaopen_coroutine}, {LUA_TABLIBNAME, luaopen_table}, {LUA_STRLIBNAME, luaopen_string},
    {LUA_MATHLIBNAME, luaopen_math},    {LUA_UTF8LIBNAME, luaopen_utf8},
};

/* For a function whose work grows with its string arguments. */
static int weigh_strings(lua_State *L) {
  size_t bytes = 0;
  int count = lua_gettop(L);
  for (int i = 1; i <= count; i++) bytes += lua_type(L, i) == LUA_TSTRING ? lua_rawlen(L, i) : 0;
  if (count > 1 && bytes > MAX_ARGUMENT_BYTES) {
    return luaL_error(L, "the sandbox allows %d MB of strings in one call", MAX_ARGUMENT_BYTES >> 20);
  }
  tn_add_effort(&(tn_effort){L, 0}, bytes + (size_t)count);
  return tn_run_guarded(L);
}

/* Memory bounds every repetition but that of nothing. */
static int repeat_string(lua_State *L) {
  size_t length, separator_length;
  luaL_checklstring(L, 1, &length);
  luaL_checkinteger(L, 2);
  luaL_optlstring(L, 3, "", &separator_length);
  if (length + separator_length > 0) return weigh_strings(L);
  lua_pushliteral(L, "");
  return 1;
}

/* Finalizers run with hooks off. Lua looks for one only here, so a `__gc` that is added later never runs. */
static int set_metatable(lua_State *L) {
  if (lua_istable(L, 2)) {
    lua_pushliteral(L, "__gc");
    if (lua_rawget(L, 2) != LUA_TNIL) return luaL_error(L, "the sandbox allows no __gc metamethod; use __close");
    lua_pop(L, 1);
  }
  return tn_run_guarded(L);
}

static int require_tenon(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  lua_pushliteral(L, "tenon");
  if (!lua_rawequal(L, 1, -1)) return luaL_error(L, "the sandbox has no module '%s', only 'tenon'", name);
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_getfield(L, -1, "tenon");
  return 1;
}

static void remove_field(lua_State *L, const char *library, const char *name) {
  lua_getglobal(L, library);
  lua_pushnil(L);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

static void weigh(lua_State *L, const char *library, const char *const *names) {
  for (; *names; names++) tn_guard_library(L, library, (luaL_Reg[]){{*names, weigh_strings}, {0}});
}

static void hide_string_metatable(lua_State *L) {
  lua_pushliteral(L, "string");
  lua_getmetatable(L, -1);
  lua_insert(L, -2);
  lua_setfield(L, -2, "__metatable");
  lua_pop(L, 1);
}

static void open_libraries(lua_State *L) {
  luaL_requiref(L, LUA_GNAME, luaopen_base, true);
  for (int i = 0; i < TN_COUNT_OF(libraries); i++) luaL_requiref(L, libraries[i].name, libraries[i].func, true);
  lua_pop(L, 1 + TN_COUNT_OF(libraries));
  remove_field(L, LUA_GNAME, "dofile");
  remove_field(L, LUA_GNAME, "loadfile");
  remove_field(L, LUA_GNAME, "collectgarbage");
  remove_field(L, LUA_STRLIBNAME, "dump");
  lua_register(L, "require", require_tenon);
  hide_string_metatable(L);

  tn_guard_library(L, LUA_GNAME, (luaL_Reg[]){{"setmetatable", set_metatable}, {0}});
  tn_guard_library(L, LUA_STRLIBNAME, (luaL_Reg[]){{"rep", repeat_string}, {0}});
  weigh(L, LUA_GNAME, (const char *[]){"print", "warn", "tonumber", NULL});
  weigh(L, LUA_STRLIBNAME,
        (const char *[]){"char", "format", "lower", "upper", "reverse", "pack", "packsize", "unpack", NULL});
  weigh(L, LUA_UTF8LIBNAME, (const char *[]){"char", "len", "offset", NULL});
  weigh(L, LUA_MATHLIBNAME, (const char *[]){"max", "min", NULL});
  tn_guard_control(L);
  tn_guard_tables(L);
  tn_guard_patterns(L);
}

/* Sets a global to a table that cannot be read without the sandbox's error. */
static void set_refusing_global(lua_State *L, const char *name) {
  lua_newtable(L);
  lua_newtable(L);
  lua_pushcfunction(L, tn_refuse_in_sandbox);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
  lua_setglobal(L, name);
}

static void open_engine(lua_State *L, lua_CFunction open_tenon) {
  set_refusing_global(L, LUA_IOLIBNAME);
  set_refusing_global(L, LUA_OSLIBNAME);
  luaL_requiref(L, "tenon", open_tenon, false);
  /* They would fail anyway, but might complain of their arguments first. */
  luaL_setfuncs(
      L,
      (luaL_Reg[]){
          {"load", tn_refuse_in_sandbox}, {"save", tn_refuse_in_sandbox}, {"load_library", tn_refuse_in_sandbox}, {0}},
      0);
  lua_setglobal(L, "tn");
  remove_field(L, LUA_GNAME, LUA_IOLIBNAME);
}

static void replace_by_copy(lua_State *L, const char *library) {
  lua_newtable(L);
  lua_getglobal(L, library);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
  lua_setglobal(L, library);
}

static void open_clocks(lua_State *L) {
  static const char *const names[] = {"clock", "date", "difftime", "time"};
  lua_newtable(L);
  lua_pushcfunction(L, luaopen_os);
  lua_call(L, 0, 1);
  for (int i = 0; i < TN_COUNT_OF(names); i++) {
    lua_getfield(L, -1, names[i]);
    lua_setfield(L, -3, names[i]);
  }
  lua_pop(L, 1);
  lua_setglobal(L, LUA_OSLIBNAME);
  weigh(L, LUA_OSLIBNAME, (const char *[]){"date", NULL});
}

void tn_open_sandboxed(lua_State *L, lua_CFunction open_tenon) {
  open_libraries(L);
  open_engine(L, open_tenon);
  for (int i = 0; i < TN_COUNT_OF(libraries); i++) replace_by_copy(L, libraries[i].name);
  open_clocks(L);
}
