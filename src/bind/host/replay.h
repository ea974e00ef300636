/* A replay is a plan bound to its tensors, with a context of its own. Running it touches nothing of the Lua state's, so
   any one thread may do so at any time. As a Lua value it keeps its plan alive. */
#ifndef TN_BIND_HOST_REPLAY_H
#define TN_BIND_HOST_REPLAY_H

#include "bind/plan.h"

typedef struct tn_replay tn_replay;

tn_replay *tn_check_replay(lua_State *L, int index);

/* On failure, *error is its context's. */
tn_status tn_replay_run(tn_replay *replay, const tn_error **error);

/* Adds `new_replay` to the table on top of the stack. */
void tn_open_replays(lua_State *L, tn_vm *vm);

#endif
