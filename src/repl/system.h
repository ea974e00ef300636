/* What the prompt's Lua modules need from C. lua/tenon/repl/system.lua describes each function. */
#ifndef TN_REPL_SYSTEM_H
#define TN_REPL_SYSTEM_H

#include "bind/vm.h"

/* Pushes the module `tenon.repl`, ready for use. It may raise. */
void tn_push_repl(lua_State *L, tn_vm *vm);

#endif
