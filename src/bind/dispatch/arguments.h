/* Turns matched arguments into what a body or a primitive takes. */
#ifndef TN_BIND_DISPATCH_ARGUMENTS_H
#define TN_BIND_DISPATCH_ARGUMENTS_H

#include "bind/dispatch/match.h"

/* Room for the items of short lists. Longer ones go into userdata on the Lua stack. */
typedef struct {
  int used;
  int64_t items[6 * TN_MAX_DIMS];
} tn_list_space;

/* Pushes the first `count` arguments as a body gets them: defaults filled in, lists whole, None as nil, and numbers for
   tensors as weak tensors. */
void tn_push_arguments(lua_State *L, tn_vm *vm, const tn_match *match, int count);

/* Replaces weak tensors and numbers by ordinary tensors, wherever the primitive of `op` takes only those. */
void tn_materialize_arguments(lua_State *L, tn_vm *vm, const tn_op *op, tn_match *match);

/* Gives the lists among the first `count` arguments their items. What they point to stays on the stack. */
void tn_gather_lists(lua_State *L, tn_vm *vm, tn_match *match, int count, tn_list_space *space);

/* The tensors of an argument: none, one, or a gathered list's, where an item may be NULL. */
static inline int tn_tensors_of(const tn_value *value, const tn_tensor *const **tensors) {
  *tensors = value->kind == TN_VALUE_TENSORS ? value->tensors : &value->tensor;
  return value->kind == TN_VALUE_TENSORS ? value->count : value->kind == TN_VALUE_TENSOR;
}

#endif
