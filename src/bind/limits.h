/* How a host's limits on memory and time reach Lua code. */
#ifndef TN_BIND_LIMITS_H
#define TN_BIND_LIMITS_H

#include "bind/vm.h"

/* 0 lifts it. */
void tn_set_memory_limit(lua_State *L, tn_vm *vm, int64_t bytes);
int64_t tn_memory_used(lua_State *L, const tn_vm *vm);

/* Makes a coroutine, and those that it starts, obey the context's stop signal. Safe in a signal handler that has
   interrupted the thread which runs it. */
void tn_watch(lua_State *L);

/* The same, and it looks at the signal before the next instruction. */
void tn_watch_closely(lua_State *L);

/* Call before raising the error for a stop. */
void tn_note_stop(lua_State *L, tn_vm *vm);

/* While this depth is above 0, the engine's code is not stopped, and may pass the memory limit a little. */
void tn_set_uninterruptible(tn_vm *vm, int depth);

/* Replaces the function on top of the stack by one that runs it in an uninterruptible section. */
void tn_make_uninterruptible(lua_State *L, tn_vm *vm);

#endif
