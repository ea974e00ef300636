/* Matches the Lua arguments of a call to an overload's parameters. */
#ifndef TN_BIND_MATCH_H
#define TN_BIND_MATCH_H

#include "bind/op.h"

typedef struct {
  const tn_op *op;
  int count;                         /* of its parameters when it was matched */
  tn_value values[TN_MAX_ARGUMENTS]; /* a list has only its kind and length so far */
  int slots[TN_MAX_ARGUMENTS];       /* where each stands on the Lua stack; 0 for a default that is not there */
  int spread_count;                  /* of the numbers that stand for the spread list, from its slot on */
  unsigned tensor_flags;             /* of all the tensors together */
  unsigned looseness;                /* 0 for an exact fit; among overloads, the lowest wins */
  bool has_lists;
} tn_match;

/* The op that was called is in stack slot 1, and its arguments follow. Both raise if nothing fits. */
void tn_match_call(lua_State *L, tn_vm *vm, const tn_op *called, tn_match *match);

/* Takes every argument by position, keyword-only ones too, up to stack slot `last`. */
void tn_match_in_order(lua_State *L, tn_vm *vm, const tn_op *op, int last, tn_match *match);

/* Whether the value at `index` has the type of a result. */
bool tn_result_fits(lua_State *L, tn_vm *vm, const tn_parameter *result, int index);

#endif
