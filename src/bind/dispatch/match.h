/* Matches the Lua arguments of a call to an overload's parameters. */
#ifndef TN_BIND_DISPATCH_MATCH_H
#define TN_BIND_DISPATCH_MATCH_H

#include "bind/dispatch/op.h"
#include "bind/values/tensor.h"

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

/* A short cut for the commonest call: only tensors, which the first overload takes as they are. `top` is the stack's.
 */
static inline bool tn_match_tensors(lua_State *L, const tn_op *called, int top, tn_match *match) {
  const tn_op *op = called->is_packet ? called->overloads[0] : called;
  if (!called->is_defined || op->tensor_count != top - 1 || top <= 1) return false;
  match->tensor_flags = 0;
  for (int i = 0; i < op->tensor_count; i++) {
    const tn_tensor *tensor = tn_test_tensor(L, 2 + i);
    if (!tensor) return false;
    match->values[i].kind = TN_VALUE_TENSOR;
    match->values[i].tensor = tensor;
    match->slots[i] = 2 + i;
    match->tensor_flags |= tensor->flags;
  }
  for (int i = op->tensor_count; i < op->count; i++) {
    match->values[i] = op->parameters[i].fallback;
    match->slots[i] = 0;
  }
  match->op = op;
  match->count = op->count;
  match->spread_count = 0;
  match->looseness = 0;
  match->has_lists = false;
  return true;
}

/* Takes every argument by position, keyword-only ones too, up to stack slot `last`. */
void tn_match_in_order(lua_State *L, tn_vm *vm, const tn_op *op, int last, tn_match *match);

/* Whether the value at `index` has the type of a result. */
bool tn_result_fits(lua_State *L, tn_vm *vm, const tn_parameter *result, int index);

#endif
