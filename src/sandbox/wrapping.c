#include "sandbox/sandbox.h"

void tn_guard_library(lua_State *L, const char *library, const luaL_Reg *guards) {
  lua_getglobal(L, library);
  for (const luaL_Reg *guard = guards; guard->name; guard++) {
    lua_getfield(L, -1, guard->name);
    lua_pushcclosure(L, guard->func, 1);
    lua_setfield(L, -2, guard->name);
  }
  lua_pop(L, 1);
}
