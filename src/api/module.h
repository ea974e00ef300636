#ifndef TN_API_MODULE_H
#define TN_API_MODULE_H

#include <lua.h>

/* Like luaopen_tenon, but each function that would reach files, programs or libraries raises instead. */
int tn_open_sandboxed_module(lua_State *L);

#endif
