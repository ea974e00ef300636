/* The `table` functions for the sandbox. A range or a length can be huge at no cost in memory, and with metamethods
   that are C functions, Lua's own loops would cross it without running one instruction. */
#include <limits.h>
#include <lualib.h>

#include "bind/host/sandbox.h"

enum { ELEMENT_WORK = 8 };

/* Checks that the argument is a table or acts as one, and gives the work of touching one element. A metamethod may do
   anything, this again included, so each call of one is worth a poll. */
static size_t check_list(lua_State *L, int index, const char *metamethod) {
  if (!lua_getmetatable(L, index)) {
    luaL_checktype(L, index, LUA_TTABLE);
    return ELEMENT_WORK;
  }
  lua_pushstring(L, metamethod);
  if (lua_rawget(L, -2) == LUA_TNIL || lua_type(L, index) == LUA_TSTRING) luaL_checktype(L, index, LUA_TTABLE);
  lua_pop(L, 2);
  return TN_WORK_PER_POLL;
}

typedef struct {
  int source, target; /* stack slots */
  lua_Integer from, to, count;
  bool is_backwards;
} run;

static void copy_run(lua_State *L, run elements, size_t work) {
  tn_effort effort = {L, 0};
  for (lua_Integer done = 0; done < elements.count; done++) {
    lua_Integer i = elements.is_backwards ? elements.count - 1 - done : done;
    tn_add_effort(&effort, work);
    lua_geti(L, elements.source, elements.from + i);
    lua_seti(L, elements.target, elements.to + i);
  }
}

static int move(lua_State *L) {
  lua_Integer first = luaL_checkinteger(L, 2), last = luaL_checkinteger(L, 3), to = luaL_checkinteger(L, 4);
  int target = lua_isnoneornil(L, 5) ? 1 : 5;
  size_t work = check_list(L, 1, "__index");
  work += check_list(L, target, "__newindex");
  if (first <= last) {
    lua_Integer count, end;
    bool is_too_long = __builtin_sub_overflow(last, first, &count) || __builtin_add_overflow(count, 1, &count);
    luaL_argcheck(L, !is_too_long, 3, "too many elements to move");
    luaL_argcheck(L, !__builtin_add_overflow(to, count - 1, &end), 4, "destination wrap around");
    bool overlaps = to > first && to <= last && lua_compare(L, 1, target, LUA_OPEQ);
    copy_run(L, (run){1, target, first, to, count, overlaps}, work);
  }
  lua_pushvalue(L, target);
  return 1;
}

static int insert(lua_State *L) {
  if (lua_gettop(L) != 3) return tn_run_guarded(L);
  size_t work = check_list(L, 1, "__newindex");
  lua_Integer length = luaL_len(L, 1), place = luaL_checkinteger(L, 2);
  luaL_argcheck(L, place >= 1 && place - 1 <= length, 2, "position out of bounds");
  copy_run(L, (run){1, 1, place, place + 1, length - place + 1, true}, work);
  lua_seti(L, 1, place);
  return 0;
}

static int remove_element(lua_State *L) {
  if (lua_isnoneornil(L, 2)) return tn_run_guarded(L);
  size_t work = check_list(L, 1, "__newindex");
  lua_Integer length = luaL_len(L, 1), place = luaL_checkinteger(L, 2);
  luaL_argcheck(L, place == length || (place >= 1 && place - 1 <= length), 2, "position out of bounds");
  lua_geti(L, 1, place);
  copy_run(L, (run){1, 1, place + 1, place, length - place, false}, work);
  lua_pushnil(L);
  lua_seti(L, 1, place > length ? place : length);
  return 1;
}

static int concat(lua_State *L) {
  size_t work = check_list(L, 1, "__index"), separator_length;
  lua_Integer length = luaL_len(L, 1);
  const char *separator = luaL_optlstring(L, 2, "", &separator_length);
  lua_Integer first = luaL_optinteger(L, 3, 1), last = luaL_optinteger(L, 4, length);
  tn_effort effort = {L, 0};
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (lua_Integer i = first; i <= last; i++) {
    tn_add_effort(&effort, work + separator_length);
    lua_geti(L, 1, i);
    if (!lua_isstring(L, -1)) {
      return luaL_error(L, "invalid value (%s) at index %I in table for 'concat'", luaL_typename(L, -1), i);
    }
    luaL_addvalue(&text);
    if (i == last) break;
    luaL_addlstring(&text, separator, separator_length);
  }
  luaL_pushresult(&text);
  return 1;
}

static int unpack(lua_State *L) {
  /* The size of the stack bounds the work for a plain table. */
  if (!lua_getmetatable(L, 1)) return tn_run_guarded(L);
  lua_pop(L, 1);
  lua_Integer first = luaL_optinteger(L, 2, 1);
  lua_Integer last = lua_isnoneornil(L, 3) ? luaL_len(L, 1) : luaL_checkinteger(L, 3);
  if (first > last) return 0;
  lua_Unsigned span = (lua_Unsigned)last - (lua_Unsigned)first;
  if (span >= INT_MAX - LUA_MINSTACK || !lua_checkstack(L, (int)span + LUA_MINSTACK)) {
    return luaL_error(L, "too many results to unpack");
  }
  for (int i = 0; i <= (int)span; i++) {
    tn_poll_stop(L);
    lua_geti(L, 1, first + i);
  }
  return (int)span + 1;
}

/* Its upvalue is the script's order, or nil. */
static int compare_stoppably(lua_State *L) {
  tn_poll_stop(L);
  if (lua_isnil(L, lua_upvalueindex(1))) {
    lua_pushboolean(L, lua_compare(L, 1, 2, LUA_OPLT));
  } else {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_call(L, 2, 1);
  }
  return 1;
}

static int sort(lua_State *L) {
  if (lua_gettop(L) > 0 && (lua_isnoneornil(L, 2) || lua_isfunction(L, 2))) {
    lua_settop(L, 2);
    lua_pushcclosure(L, compare_stoppably, 1);
  }
  return tn_run_guarded(L);
}

void tn_guard_tables(lua_State *L) {
  static const luaL_Reg guards[] = {
      {"move", move},
      {"insert", insert},
      {"remove", remove_element},
      {"concat", concat},
      {"unpack", unpack},
      {"sort", sort},
      {0},
  };
  tn_guard_library(L, LUA_TABLIBNAME, guards);
}
