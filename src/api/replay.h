/* A replay is a prepared call's plans, bound to its tensors, with a context of its own. Running it touches nothing of
   the Lua state's, so any one thread may do so at any time. As a Lua value it keeps its plans alive.

   A call that takes blocks of any length has a plan for each. Those of one structure share a variant, which is one of
   them, and keep only their words: see exec/plan_walk.h. */
#ifndef TN_API_REPLAY_H
#define TN_API_REPLAY_H

#include "bind/jit/plan.h"

#define TN_REPLAY_METATABLE "tenon.Replay"

typedef struct {
  tn_tensor own;   /* the prepared tensor, at its full length. It holds a reference to its storage. */
  tn_tensor given; /* what the current run uses */
  char *wanted;    /* the buffer that the host gave for the current run, or NULL */
  bool is_result;  /* the call only writes it */
} tn_replay_input;

typedef struct {
  tn_plan *plan;
  const char *words; /* those that the plan has now */
  tn_replay_input *inputs;
  int *input_of_slot; /* for each of the host's arguments and results: an index into `inputs`, or one of these */
} tn_variant;

enum { TN_UNUSED_SLOT = -1, TN_NO_TENSOR_SLOT = -2 };

typedef struct {
  tn_variant *variant;
  const char *words;
} tn_replay_length;

typedef struct {
  tn_context context;
  int64_t charged; /* the memory of its context, which counts against the VM's limit */
  void (*withdraw)(void *user);
  void *user;
  bool takes_blocks;
  int slot_count, variant_count;
  tn_variant *variants;
  int64_t longest;
  tn_replay_length lengths[]; /* from 1 to `longest` */
} tn_replay;

static inline tn_replay *tn_check_replay(lua_State *L, int index) {
  return luaL_checkudata(L, index, TN_REPLAY_METATABLE);
}

/* A closing state finalizes values that are still in use. The replay then calls withdraw(user), unless that is NULL,
   before it lets go of anything. */
void tn_replay_set_user(tn_replay *replay, void (*withdraw)(void *user), void *user);

/* Whether the host has taken back one of its tensors, so that it can never run again. */
bool tn_replay_is_revoked(const tn_replay *replay);

/* Returns the variant for a length, with its plan set to that length. */
tn_variant *tn_replay_select(tn_replay *replay, int64_t length);

/* As tenon_prepared_run_on. On failure, the error is in its context. */
tn_status tn_replay_run(tn_replay *replay, void *const *buffers, size_t count, int64_t length);

#endif
