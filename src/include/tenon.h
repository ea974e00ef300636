/* Tenon, a tensor op engine scripted in Lua 5.4. This is its one public header. */
#ifndef TENON_H
#define TENON_H

#define TENON_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;

/* The Lua entry point: pushes the `tenon` module. Pass it to luaL_requiref, or let `require` find it. */
__attribute__((visibility("default"))) int luaopen_tenon(struct lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
