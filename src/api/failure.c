#include "api/failure.h"

#include <stdarg.h>
#include <string.h>

#include "bind/allocator.h"

_Static_assert((int)TENON_ERROR == TN_INVALID && (int)TENON_NO_MEMORY == TN_NO_MEMORY &&
                   (int)TENON_TIMED_OUT == TN_TIMED_OUT && (int)TENON_CANCELLED == TN_CANCELLED,
               "statuses are converted by casts");

enum { MESSAGE_BYTES = 4096, TRACEBACK_BYTES = 2048, MAX_FRAMES = 20, MAX_LEVELS = 500 };

static _Thread_local struct { char message[MESSAGE_BYTES], traceback[TRACEBACK_BYTES]; } last;

const char *tenon_error(void) { return last.message; }
const char *tenon_traceback(void) { return last.traceback; }

tenon_status tenon_fail(const char *format, ...) {
  char message[MESSAGE_BYTES]; /* the last message may be among the arguments */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format ? format : "it failed", arguments);
  va_end(arguments);
  return tn_failure(TENON_ERROR, message);
}

tenon_status tn_failure(tenon_status status, const char *message) {
  snprintf(last.message, sizeof last.message, "%s", message);
  *last.traceback = '\0';
  return status;
}

tenon_status tn_report(tn_status status, const tn_error *error) {
  return status == TN_OK ? TENON_OK : tn_failure((tenon_status)status, error->message);
}

static int describe_frame(char *line, size_t room, const lua_Debug *frame) {
  const char *file = frame->short_src;
  if (*frame->what == 'm') return snprintf(line, room, "%s:%d: in main chunk\n", file, frame->currentline);
  if (frame->name && *frame->name != '?') {
    return snprintf(line, room, "%s:%d: in function '%.60s'\n", file, frame->currentline, frame->name);
  }
  return snprintf(line, room, "%s:%d: in the function at line %d\n", file, frame->currentline, frame->linedefined);
}

/* Only the script's frames: the engine's would hide them. */
static void write_traceback(lua_State *L, char *traceback) {
  static const char more[] = "...\n";
  size_t length = 0;
  lua_Debug frame;
  for (int level = 0, frames = 0; level < MAX_LEVELS && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sln", &frame);
    if (*frame.what == 'C' || tn_is_engine_frame(&frame)) continue;
    size_t room = TRACEBACK_BYTES - sizeof more - length;
    size_t written = (size_t)describe_frame(traceback + length, room, &frame);
    if (written >= room || ++frames > MAX_FRAMES) {
      memcpy(traceback + length, more, sizeof more);
      return;
    }
    length += written;
  }
  traceback[length] = '\0';
}

/* Whether the error that is being handled comes from a script's own code, or from its call of `error` or `assert`. */
static bool is_raised_by_script(lua_State *L) {
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame) || !lua_getinfo(L, "Sn", &frame)) return false;
  if (*frame.what == 'C') {
    bool is_raiser = frame.name && (strcmp(frame.name, "error") == 0 || strcmp(frame.name, "assert") == 0);
    if (!is_raiser || !lua_getstack(L, 2, &frame) || !lua_getinfo(L, "S", &frame)) return false;
  }
  return *frame.what != 'C' && !tn_is_engine_frame(&frame);
}

static int handle_error(lua_State *L) {
  tn_vm *vm = tn_find_vm(L);
  if (vm && is_raised_by_script(L)) vm->ran_out = false;
  if (!lua_isstring(L, 1) && luaL_getmetafield(L, 1, "__tostring") == LUA_TNIL) {
    lua_pushfstring(L, "the script raised a %s value as its error", luaL_typename(L, 1));
  } else {
    luaL_tolstring(L, 1, NULL);
  }
  write_traceback(L, last.traceback);
  return 1;
}

/* A script can raise the very string that Lua takes for its memory error, so ask the allocator if it is Tenon's. */
static bool has_refused_lua(lua_State *L, const tn_vm *vm, int outcome) {
  if (vm && vm->allocate) return vm->has_refused_lua;
  void *allocator;
  if (lua_getallocf(L, &allocator) == tn_allocate_block) return ((const tn_allocator *)allocator)->has_refused;
  return outcome == LUA_ERRMEM;
}

/* Memory runs out in an allocator or in the core, and each records that. No wording can claim this status without such
   a record. A script may catch the error and fail for another reason, so the record counts only if what reaches the
   host is that error, with any context that coroutines and transforms have added. `ran_out` covers Lua's libraries,
   which report a stack that cannot grow in words of their own. */
static bool is_for_want_of_memory(lua_State *L, int outcome, const char *error) {
  static const char luas_own[] = "not enough memory";
  const tn_vm *vm = tn_find_vm(L);
  if (has_refused_lua(L, vm, outcome) && strstr(error, luas_own)) return true;
  return vm && (vm->ran_out || (*vm->memory_error.message && strstr(error, vm->memory_error.message)));
}

tenon_status tn_protect(lua_State *L, lua_CFunction function, void *data) {
  if (!lua_checkstack(L, 3)) return tn_failure(TENON_NO_MEMORY, "out of memory");
  int top = lua_gettop(L);
  lua_pushcfunction(L, handle_error);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, data);
  int outcome = lua_pcall(L, 1, 0, top + 1);
  tenon_status status = TENON_OK;
  if (outcome != LUA_OK) {
    const char *message = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "the script failed";
    snprintf(last.message, sizeof last.message, "%s", message);
    if (outcome != LUA_ERRRUN) *last.traceback = '\0';
    status = is_for_want_of_memory(L, outcome, message) ? TENON_NO_MEMORY : TENON_ERROR;
  }
  lua_settop(L, top);
  return status;
}

tenon_status tn_read_options(void *options, size_t size, const void *given, const char *type_name) {
  enum { LARGEST = 4096 };
  size_t given_size = *(const size_t *)given;
  if (given_size < sizeof given_size || given_size > LARGEST || given_size % sizeof given_size != 0) {
    return tenon_fail("the `size` of a %s must be its sizeof, not %zu", type_name, given_size);
  }
  for (size_t at = size; at < given_size; at++) {
    if (((const char *)given)[at] != 0) return tenon_fail("this %s needs a Tenon later than " TENON_VERSION, type_name);
  }
  memset(options, 0, size);
  memcpy(options, given, given_size < size ? given_size : size);
  return TENON_OK;
}
