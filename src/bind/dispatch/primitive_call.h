/* Calls an op's native primitive. */
#ifndef TN_BIND_DISPATCH_PRIMITIVE_CALL_H
#define TN_BIND_DISPATCH_PRIMITIVE_CALL_H

#include "bind/dispatch/match.h"

/* Pushes the results of `op`. Where it can, it writes them straight to the tensors in the stack slots `targets`, and
   pushes those. `targets` may be NULL. If the match's flags say that there are no elements, only shapes are made. */
void tn_call_primitive(lua_State *L, tn_vm *vm, const tn_op *op, tn_match *match, const int *targets);

#endif
