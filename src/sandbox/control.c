/* `xpcall`, `load` and coroutines for the sandbox. Lua turns hooks off while one runs, and if the hook raises, only a
   protected call turns them on again. No code of a script's may run between the two. */
#include <lualib.h>
#include <string.h>

#include "sandbox/sandbox.h"

/* Before 5.4.5, Lua counts nested C calls afresh in each coroutine that it closes. */
enum { MAX_NESTED_CLOSES = 4 };

enum { SOURCE_BYTES_PER_POLL = 256 };

static bool has_succeeded(int status) { return status == LUA_OK || status == LUA_YIELD; }

/* The stack holds the handler, and then the results or the error. */
static int finish_xpcall(lua_State *L, int status, lua_KContext context) {
  if (status == LUA_ERRRUN) {
    lua_pushvalue(L, 1);
    lua_insert(L, -2);
    lua_pcall(L, 1, 1, 0);
  }
  luaL_checkstack(L, 1, NULL);
  lua_pushboolean(L, has_succeeded(status));
  lua_replace(L, 1);
  return lua_gettop(L);
}

/* Calls the handler once the stack has unwound. */
static int call_with_handler(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_pushvalue(L, 2);
  lua_remove(L, 2);
  lua_insert(L, 1);
  return finish_xpcall(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, 0, finish_xpcall), 0);
}

static int finish_body(lua_State *L, int status, lua_KContext context) {
  return has_succeeded(status) ? lua_gettop(L) : lua_error(L);
}

/* A protected call closes the body's variables as it fails, so that a dead coroutine has no `__close` left to run. */
static int run_body(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  return finish_body(L, lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, finish_body), 0);
}

static int new_coroutine(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_State *coroutine = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, run_body, 1);
  lua_xmove(L, coroutine, 1);
  return 1;
}

/* Each coroutine counts its own instructions, so the hook misses work that is spread over many, and a stop in one is
   news to the one that ran it. So whatever runs a coroutine looks for a stop on coming back. */
static int resume(lua_State *L) {
  tn_vm *vm = tn_find_vm(L); /* the results may leave no room on the stack to find it */
  int count = tn_run_guarded(L);
  tn_check_stop(L, vm);
  return count;
}

/* Its upvalues are Lua's `resume` and the coroutine. */
static int resume_wrapped(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  int count = resume(L);
  if (lua_toboolean(L, -count)) return count - 1;
  if (lua_type(L, -1) == LUA_TSTRING && lua_status(lua_tothread(L, 1)) != LUA_ERRMEM) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

/* Its upvalue is Lua's `resume`. */
static int wrap(lua_State *L) {
  new_coroutine(L);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, -2);
  lua_pushcclosure(L, resume_wrapped, 2);
  return 1;
}

static int close_coroutine(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, 1);
  /* Only a suspended one has variables to close, and only for the others can Lua's function raise. */
  if (!coroutine || lua_status(coroutine) != LUA_YIELD) return tn_run_guarded(L);
  tn_vm *vm = tn_find_vm(L);
  if (vm->nested_closes == MAX_NESTED_CLOSES) {
    return luaL_error(L, "the sandbox allows coroutine.close to nest %d deep", MAX_NESTED_CLOSES);
  }
  vm->nested_closes++;
  int count = tn_run_guarded(L);
  vm->nested_closes--;
  tn_check_stop(L, vm);
  return count;
}

typedef struct {
  const char *text;
  size_t length;
  int reader, anchor; /* the stack slots of the function that gives more text, or 0, and of what it gave last */
} source;

static void call_reader(lua_State *L, source *from) {
  lua_pushvalue(L, from->reader);
  lua_call(L, 0, 1);
  if (!lua_isnil(L, -1) && !lua_isstring(L, -1)) luaL_error(L, "reader function must return a string");
  lua_replace(L, from->anchor);
  from->text = lua_tolstring(L, from->anchor, &from->length);
}

static const char *read_piece(lua_State *L, void *data, size_t *size) {
  source *from = data;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_poll_stop(L);
  if (from->length == 0 && from->reader) call_reader(L, from);
  *size = from->length < SOURCE_BYTES_PER_POLL ? from->length : SOURCE_BYTES_PER_POLL;
  if (*size == 0) return NULL;
  from->text += *size;
  from->length -= *size;
  return from->text - *size;
}

int tn_load_stoppably(lua_State *L, const char *text, size_t length, const char *name) {
  return lua_load(L, read_piece, &(source){text, length, 0, 0}, name, "t");
}

static int load_text(lua_State *L) {
  enum { CHUNK = 1, NAME, MODE, ENVIRONMENT, ANCHOR };
  bool has_environment = !lua_isnone(L, ENVIRONMENT);
  source from = {.anchor = ANCHOR};
  from.text = lua_tolstring(L, CHUNK, &from.length);
  const char *mode = strchr(luaL_optstring(L, MODE, "t"), 't') ? "t" : "";
  const char *name = luaL_optstring(L, NAME, from.text ? from.text : "=(load)");
  if (!from.text) {
    luaL_checktype(L, CHUNK, LUA_TFUNCTION);
    from.reader = CHUNK;
  }
  lua_settop(L, ANCHOR);
  /* The engine's chunks are known by names that start with '@'. In messages '=' reads the same. */
  if (*name == '@') name = lua_pushfstring(L, "=%s", name + 1);
  if (lua_load(L, read_piece, &from, name, mode) != LUA_OK) {
    luaL_pushfail(L);
    lua_insert(L, -2);
    return 2;
  }
  if (has_environment) {
    lua_pushvalue(L, ENVIRONMENT);
    lua_setupvalue(L, -2, 1);
  }
  return 1;
}

void tn_guard_control(lua_State *L) {
  lua_register(L, "xpcall", call_with_handler);
  lua_register(L, "load", load_text);
  lua_getglobal(L, LUA_COLIBNAME);
  lua_getfield(L, -1, "resume");
  luaL_setfuncs(L, (luaL_Reg[]){{"create", new_coroutine}, {"resume", resume}, {"wrap", wrap}, {0}}, 1);
  lua_pop(L, 1);
  tn_guard_library(L, LUA_COLIBNAME, (luaL_Reg[]){{"close", close_coroutine}, {0}});
}
