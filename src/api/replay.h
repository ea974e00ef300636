/* A replay is a plan bound to its tensors, with a context of its own. Running it touches nothing of the Lua state's, so
   any one thread may do so at any time. As a Lua value it keeps its plan alive. */
#ifndef TN_API_REPLAY_H
#define TN_API_REPLAY_H

#include "bind/jit/plan.h"

typedef struct tn_replay tn_replay;

tn_replay *tn_check_replay(lua_State *L, int index);

/* A closing state finalizes values that are still in use. The replay then calls withdraw(user), unless that is NULL,
   before it lets go of anything. */
void tn_replay_set_user(tn_replay *replay, void (*withdraw)(void *user), void *user);

/* Whether the host has taken back one of its tensors, so that it can never run again. */
bool tn_replay_is_revoked(const tn_replay *replay);

/* On failure, *error is its context's. */
tn_status tn_replay_run(tn_replay *replay, const tn_error **error);

/* Adds `new_replay` and `give_streams` to the table on top of the stack. */
void tn_open_replays(lua_State *L, tn_vm *vm);

#endif
