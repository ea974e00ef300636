/* The Lua that untrusted scripts get. docs/limits.md says what it promises. */
#ifndef TN_SANDBOX_SANDBOX_H
#define TN_SANDBOX_SANDBOX_H

#include "bind/vm.h"

/* Opens the safe libraries and Tenon in a new state, and leaves the globals ready for scripts. It may raise. */
void tn_open_sandboxed(lua_State *L, lua_CFunction open_tenon);

/* luaL_loadbufferx for text, which looks for a stop as it goes: some sources take quadratic time to compile. */
int tn_load_stoppably(lua_State *L, const char *text, size_t length, const char *name);

/* The rest is for the sandbox's own files.

   The count hook sees only Lua instructions, so the library functions that can run long look for a stop themselves.
   They do so only after some work, because the engine calls them too, while it cleans up after a stop. */

enum { TN_WORK_PER_POLL = 1 << 14 };

typedef struct {
  lua_State *L;
  size_t work; /* since the last poll, in bytes or elements */
} tn_effort;

static inline void tn_poll_stop(lua_State *L) { tn_check_stop(L, tn_find_vm(L)); }

static inline void tn_add_effort(tn_effort *effort, size_t work) {
  effort->work += work;
  if (effort->work < TN_WORK_PER_POLL) return;
  effort->work = 0;
  tn_poll_stop(effort->L);
}

/* Puts each guard in the place of a function of the global table `library`, with that function as its upvalue. */
void tn_guard_library(lua_State *L, const char *library, const luaL_Reg *guards);

/* Runs the guarded function in the guard's own frame, so that its errors read as they always do. */
static inline int tn_run_guarded(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(1))(L); }

void tn_guard_control(lua_State *L);
void tn_guard_tables(lua_State *L);
void tn_guard_patterns(lua_State *L);

#endif
