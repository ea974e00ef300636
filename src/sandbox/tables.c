/* The `table` functions for the sandbox. A range or a length can be huge at no cost in memory, and with metamethods
   that are C functions, Lua's own loops would cross it without running one instruction. */
#include <limits.h>
#include <lualib.h>

#include "sandbox/sandbox.h"

enum { ELEMENT_WORK = 8 };

/* The metamethods that a value needs to stand in for a table, for each use. */
static const char *const SOURCE[] = {"__index", NULL};
static const char *const TARGET[] = {"__newindex", NULL};
static const char *const READ_LIST[] = {"__index", "__len", NULL};
static const char *const CHANGED_LIST[] = {"__index", "__newindex", "__len", NULL};

/* Checks that the argument is a table or acts as one, and gives the work of touching one element. A metamethod may do
   anything, this again included, so each call of one is worth a poll. */
static size_t check_list(lua_State *L, int index, const char *const *metamethods) {
  for (; *metamethods && !lua_istable(L, index); metamethods++) {
    if (luaL_getmetafield(L, index, *metamethods) == LUA_TNIL) luaL_typeerror(L, index, "table");
    lua_pop(L, 1);
  }
  if (!lua_getmetatable(L, index)) return ELEMENT_WORK;
  lua_pop(L, 1);
  return TN_WORK_PER_POLL;
}

/* A `__len` may give any integer, so places wrap around and are compared without sign, as in Lua. */
static lua_Unsigned distance(lua_Integer from, lua_Integer to) { return (lua_Unsigned)to - (lua_Unsigned)from; }

typedef struct {
  int source, target; /* stack slots */
  lua_Integer from, to;
  lua_Unsigned count;
  bool is_backwards;
} run;

static void copy_run(lua_State *L, run elements, size_t work) {
  tn_effort effort = {L, 0};
  for (lua_Unsigned done = 0; done < elements.count; done++) {
    lua_Integer i = (lua_Integer)(elements.is_backwards ? elements.count - 1 - done : done);
    tn_add_effort(&effort, work);
    lua_geti(L, elements.source, elements.from + i);
    lua_seti(L, elements.target, elements.to + i);
  }
}

static int move(lua_State *L) {
  lua_Integer first = luaL_checkinteger(L, 2), last = luaL_checkinteger(L, 3), to = luaL_checkinteger(L, 4);
  int target = lua_isnoneornil(L, 5) ? 1 : 5;
  size_t work = check_list(L, 1, SOURCE);
  work += check_list(L, target, TARGET);
  if (first <= last) {
    lua_Unsigned span = distance(first, last);
    luaL_argcheck(L, span < LUA_MAXINTEGER, 3, "too many elements to move");
    luaL_argcheck(L, span <= distance(to, LUA_MAXINTEGER), 4, "destination wrap around");
    bool overlaps = to > first && to <= last && lua_compare(L, 1, target, LUA_OPEQ);
    copy_run(L, (run){1, target, first, to, span + 1, overlaps}, work);
  }
  lua_pushvalue(L, target);
  return 1;
}

static int insert(lua_State *L) {
  if (lua_gettop(L) != 3) return tn_run_guarded(L);
  size_t work = check_list(L, 1, CHANGED_LIST);
  lua_Integer end = luaL_len(L, 1) + 1, place = luaL_checkinteger(L, 2);
  luaL_argcheck(L, distance(1, place) < (lua_Unsigned)end, 2, "position out of bounds");
  if (place < end) copy_run(L, (run){1, 1, place, place + 1, distance(place, end), true}, work);
  lua_seti(L, 1, place);
  return 0;
}

static int remove_element(lua_State *L) {
  if (lua_isnoneornil(L, 2)) return tn_run_guarded(L);
  size_t work = check_list(L, 1, CHANGED_LIST);
  lua_Integer length = luaL_len(L, 1), place = luaL_checkinteger(L, 2);
  luaL_argcheck(L, place == length || distance(1, place) <= (lua_Unsigned)length, 2, "position out of bounds");
  lua_geti(L, 1, place);
  if (place < length) copy_run(L, (run){1, 1, place + 1, place, distance(place, length), false}, work);
  lua_pushnil(L);
  lua_seti(L, 1, place > length ? place : length);
  return 1;
}

static int concat(lua_State *L) {
  size_t work = check_list(L, 1, READ_LIST), separator_length;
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
  lua_Unsigned span = distance(first, last);
  if (span >= INT_MAX - LUA_MINSTACK || !lua_checkstack(L, (int)span + LUA_MINSTACK)) {
    return luaL_error(L, "too many results to unpack");
  }
  for (int i = 0; i <= (int)span; i++) {
    tn_poll_stop(L);
    lua_geti(L, 1, first + i);
  }
  return (int)span + 1;
}

typedef struct {
  tn_effort effort;
  size_t element_work;
} sorting;

/* Its upvalues are the state of the sort, and the script's order or nil. */
static int compare_stoppably(lua_State *L) {
  sorting *state = lua_touserdata(L, lua_upvalueindex(1));
  if (lua_isnil(L, lua_upvalueindex(2))) {
    bool are_numbers = lua_type(L, 1) == LUA_TNUMBER && lua_type(L, 2) == LUA_TNUMBER;
    tn_add_effort(&state->effort, are_numbers ? state->element_work : TN_WORK_PER_POLL);
    lua_pushboolean(L, lua_compare(L, 1, 2, LUA_OPLT));
  } else {
    tn_poll_stop(L);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, 2, 1);
  }
  return 1;
}

/* The hook sees an order that is written in Lua. */
static int sort(lua_State *L) {
  if (!lua_isnoneornil(L, 2) && !lua_iscfunction(L, 2)) return tn_run_guarded(L);
  sorting state = {{L, 0}, check_list(L, 1, CHANGED_LIST)};
  lua_settop(L, 2);
  lua_pushlightuserdata(L, &state);
  lua_insert(L, 2);
  lua_pushcclosure(L, compare_stoppably, 2);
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
