/* A tile program as a Lua table, for the code that translates it. */
#ifndef TN_BIND_JIT_LISTING_H
#define TN_BIND_JIT_LISTING_H

#include "bind/vm.h"
#include "exec/program.h"

/* Pushes a table of the instructions by register, from 0, with their `count`, `by_rows` and the `outputs`' registers.
 */
void tn_push_program(lua_State *L, const tn_program *program);

#endif
