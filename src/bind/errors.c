/* Errors point at the user's code, however deep in the engine they arise. */
#include <stdarg.h>
#include <string.h>

#include "bind/sources.h"
#include "bind/vm.h"

bool tn_is_engine_frame(const lua_Debug *frame) {
  return strncmp(frame->source, TN_CHUNK_PREFIX, strlen(TN_CHUNK_PREFIX)) == 0;
}

static const char *op_called_in(lua_State *L, lua_Debug *frame) {
  if (!lua_getlocal(L, frame, 1)) return NULL;
  const tn_vm *vm = tn_find_vm(L);
  const char *name = vm && vm->name_of_op ? vm->name_of_op(L, -1) : NULL;
  lua_pop(L, 1);
  return name;
}

/* Pushes "file:line: op: " for the innermost frame that is not the engine's, and the op that it called. With
   `name_enclosing`, a frame that called no op is taken for a body, and its own op is named. */
static void push_place(lua_State *L, bool name_enclosing) {
  const char *op = NULL;
  lua_Debug frame;
  bool found = false;
  for (int level = 0; !(found && (op || !name_enclosing)) && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sl", &frame);
    if (*frame.what == 'C') {
      const char *name = op_called_in(L, &frame);
      op = name ? name : op;
    } else if (!tn_is_engine_frame(&frame)) {
      if (found) break;
      lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
      found = true;
    }
  }
  if (!found) lua_pushliteral(L, "");
  lua_pushfstring(L, op ? "%s: " : "", op);
  lua_concat(L, 2);
}

__attribute__((noreturn)) static void raise_placed(lua_State *L, bool name_enclosing) {
  luaL_checkstack(L, 4, NULL);
  tn_vm *vm = tn_find_vm(L);
  if (vm) vm->ran_out = false;
  push_place(L, name_enclosing);
  lua_insert(L, -2);
  lua_concat(L, 2);
  lua_error(L);
  __builtin_unreachable();
}

void tn_raise_top(lua_State *L) { raise_placed(L, false); }

void tn_raise(lua_State *L, const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  luaL_checkstack(L, 1, NULL);
  lua_pushstring(L, message);
  raise_placed(L, false);
}

int tn_pcall_unyielding(lua_State *L, int argument_count) {
  int status = lua_pcall(L, argument_count, LUA_MULTRET, 0);
  if (status == LUA_ERRRUN && lua_type(L, -1) == LUA_TSTRING &&
      strcmp(lua_tostring(L, -1), "attempt to yield across a C-call boundary") == 0) {
    lua_pop(L, 1);
    push_place(L, false);
    lua_pushliteral(L, "cannot yield across an op body or a transform; yield before or after it");
    lua_concat(L, 2);
  }
  return status;
}

void tn_call_unyielding(lua_State *L, int argument_count) {
  if (!lua_isyieldable(L)) lua_call(L, argument_count, LUA_MULTRET);
  else if (tn_pcall_unyielding(L, argument_count) != LUA_OK) lua_error(L);
}

int tn_refuse_in_sandbox(lua_State *L) {
  tn_raise(L, "the sandbox allows no files, programs, plug-ins or native backend");
}

/* raise(message, name_enclosing) */
static int raise_message(lua_State *L) {
  bool name_enclosing = lua_toboolean(L, 2);
  luaL_checkstring(L, 1);
  lua_settop(L, 1);
  raise_placed(L, name_enclosing);
}

static int place(lua_State *L) {
  push_place(L, false);
  return 1;
}

/* All the functions of a chunk share the string that names it, so its address stands for the chunk. */
void tn_note_engine_chunk(lua_State *L) {
  lua_Debug chunk;
  lua_pushvalue(L, -1);
  lua_getinfo(L, ">S", &chunk);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, chunk.source);
}

/* is_engine_at(level): whether the function that many calls up, counted as `error` does, is the engine's own. */
static int is_engine_at(lua_State *L) {
  lua_Debug frame;
  bool exists = lua_getstack(L, (int)luaL_checkinteger(L, 1), &frame);
  lua_pushboolean(L,
                  exists && lua_getinfo(L, "S", &frame) && lua_rawgetp(L, LUA_REGISTRYINDEX, frame.source) != LUA_TNIL);
  return 1;
}

/* innermost_of(...): which of the functions is running nearest to this call, if any is. */
static int innermost_of(lua_State *L) {
  enum { MAX_LEVELS = 200 };
  int count = lua_gettop(L);
  lua_Debug frame;
  for (int level = 0; level < MAX_LEVELS && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "f", &frame);
    for (int i = 1; i <= count; i++) {
      if (lua_rawequal(L, i, -1)) return 1;
    }
    lua_pop(L, 1);
  }
  return 0;
}

void tn_open_errors(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"raise", raise_message}, {"place", place}, {"is_engine_at", is_engine_at}, {"innermost_of", innermost_of}, {0},
  };
  tn_set_functions(L, vm, functions);
}
