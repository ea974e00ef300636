/* A host's tensor is a plain tn_tensor. One that it owns lies on the heap and holds a reference to its storage. One
   that it borrows is any that the engine has at hand, and may have no storage. */
#ifndef TN_API_TENSORS_H
#define TN_API_TENSORS_H

#include "bind/vm.h"
#include "include/tenon.h"

static inline const tn_tensor *tn_inner(const tenon_tensor *tensor) { return (const tn_tensor *)tensor; }
static inline const tenon_tensor *tn_lend(const tn_tensor *tensor) { return (const tenon_tensor *)tensor; }

/* tn_shape, for what a host gives. */
tn_status tn_host_shape(tn_tensor *tensor, tenon_dtype dtype, int ndim, const int64_t *shape, tn_error *error);

/* These raise. The second replaces the value at `index` by a tensor that has storage or is meta, and lends that. */
void tn_push_host_tensor(lua_State *L, tn_vm *vm, const tenon_tensor *tensor);
const tenon_tensor *tn_to_host_tensor(lua_State *L, tn_vm *vm, int index);

#endif
