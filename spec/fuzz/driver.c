/* Gives libFuzzer's inputs to the Lua target that FUZZ_TARGET names, and shows it which lines of Lua they reach. */
#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#include "bind/limits.h"
#include "include/tenon.h"

enum { COUNTERS = 1 << 16 };

__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t counters[COUNTERS];
static lua_State *state;
static unsigned previous_line;

/* Counts steps from line to line. A function is known by where it starts and ends, and by the length of its file's
 * name. */
static void count_line(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  unsigned function = ((unsigned)frame->srclen * 509 + frame->linedefined) * 521 + frame->lastlinedefined;
  unsigned line = (function * 523 + frame->currentline) * 2654435761u >> 16;
  counters[(line ^ previous_line) % COUNTERS]++;
  previous_line = line >> 1;
}

static void check(int status) {
  if (status == LUA_OK) return;
  fprintf(stderr, "%s\n", lua_tostring(state, -1));
  abort();
}

/* set_limits(seconds, bytes), where 0 lifts a limit. Only the engine's C looks at the time, since the hook is taken. */
static int set_limits(lua_State *L) {
  tn_vm *vm = tn_find_vm(L);
  double seconds = luaL_checknumber(L, 1);
  vm->context.stop.deadline = seconds > 0 ? tn_seconds() + seconds : 0;
  vm->context.stop.reason = TN_OK;
  tn_drop_kernel_buffers(&vm->context); /* or kept scratch would look like a leak */
  tn_set_memory_limit(L, vm, luaL_checkinteger(L, 2));
  return 0;
}

/* Whatever is still allocated after this has leaked. */
static void close_state(void) {
  lua_sethook(state, NULL, 0, 0);
  lua_close(state);
}

int LLVMFuzzerInitialize(int *count, char ***words) {
  state = luaL_newstate();
  luaL_openlibs(state);
  luaL_requiref(state, "tenon", luaopen_tenon, false);
  luaL_getsubtable(state, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_pushcfunction(state, set_limits);
  lua_setfield(state, -2, "spec.fuzz.set_limits");
  check(luaL_dostring(state, "return require('spec.fuzz.support').prepare(os.getenv('FUZZ_TARGET'), "
                             "os.getenv('FUZZ_CORPUS'))"));
  atexit(close_state);
  lua_sethook(state, count_line, LUA_MASKLINE, 0);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  previous_line = 0;
  lua_pushvalue(state, -1);
  lua_pushlstring(state, (const char *)data, size);
  check(lua_pcall(state, 1, 0, 0));
  return 0;
}
