/* The one path by which results reach existing tensors. */
#ifndef TN_BIND_DISPATCH_WRITE_H
#define TN_BIND_DISPATCH_WRITE_H

#include "bind/dispatch/op.h"

/* Whether `result` could go into `target` exactly as it is: nothing to refuse, resize or convert. */
bool tn_accepts_as_is(const tn_tensor *target, const tn_tensor *result);

/* Writes the tensors in the top `count` stack slots to those in the slots `targets`, and leaves the targets in their
   place. A result that already is its target is left alone. If any write is refused, none is made. */
void tn_deliver(lua_State *L, tn_vm *vm, tn_variant variant, const int *targets, int count);

#endif
