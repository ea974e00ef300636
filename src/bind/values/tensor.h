/* Tensors as Lua values.

   A small tensor keeps its elements inside its userdata and has no finalizer, which makes it several times cheaper.
   When it comes to need storage, because it is viewed, exported or rebound, a hidden tensor in its user value holds the
   reference for it. A traced tensor's user value is what its transform knows about it.

   Any allocation may run a finalizer, and a script's finalizer may free any tensor. So code that uses a tensor's
   elements checks it again after its last allocation. */
#ifndef TN_BIND_VALUES_TENSOR_H
#define TN_BIND_VALUES_TENSOR_H

#include "bind/vm.h"

#define TN_TENSOR_MAGIC TN_MAGIC(1)

enum { TN_INLINE_BYTES = 64 };

typedef struct {
  tn_magic magic;
  bool has_finalizer;
  int place_in_walk; /* among the captured tensors of the signature walk that last met it */
  uint64_t walk;
  int64_t borrowed; /* its share of the state's count */
  _Alignas(8) char elements[TN_INLINE_BYTES];
  tn_tensor tensor;
} tn_tensor_box;

/* Gives NULL unless the value is a tensor, which may be deleted. One that the host has revoked is deleted here. */
static inline tn_tensor *tn_test_tensor(lua_State *L, int index) {
  tn_tensor_box *box = tn_test_userdata(L, index, TN_TENSOR_MAGIC, sizeof *box);
  if (!box) return NULL;
  if (__builtin_expect(tn_is_revoked(&box->tensor), false)) {
    box->tensor.flags |= TN_DELETED;
    box->tensor.data = NULL;
  }
  return &box->tensor;
}

__attribute__((noreturn)) void tn_raise_deleted(lua_State *L);
__attribute__((noreturn)) void tn_raise_escaped(lua_State *L);

/* Raises unless the value is a tensor that is not deleted. */
tn_tensor *tn_check_tensor(lua_State *L, const tn_vm *vm, int index);

/* Replaces the tensor at `index` by one whose elements `reader` can read, or raises. They may be on a device. */
const tn_tensor *tn_check_readable(lua_State *L, tn_vm *vm, int index, const char *reader);

/* Raises if the tensor is read-only or overlaps itself. */
void tn_check_writable(lua_State *L, const tn_tensor *target);

__attribute__((noreturn)) void tn_raise_mixed_devices(lua_State *L, int device, int other);

/* A weak tensor shows the dtype that its number would give a tensor. */
static inline tn_dtype tn_visible_dtype(const tn_vm *vm, const tn_tensor *tensor) {
  return tensor->flags & TN_WEAK ? tn_default_dtype_for(&vm->context, tn_dtype_kind(tensor->dtype)) : tensor->dtype;
}

/* Pushes a tensor shaped like `shaped`, with uninitialised elements unless that is flagged as having none. */
tn_tensor *tn_push_fresh(lua_State *L, tn_vm *vm, const tn_tensor *shaped);

/* Pushes a deleted tensor, for the caller to fill in and give a reference to storage. */
tn_tensor *tn_push_owner(lua_State *L, const tn_vm *vm);

/* Pushes another view of storage that the host holds. */
void tn_push_borrowed(lua_State *L, tn_vm *vm, const tn_tensor *tensor);

tn_tensor *tn_push_weak(lua_State *L, tn_vm *vm, const tn_value *number);

/* Moves the elements of the tensor at `index` into storage, if it holds them itself. */
void tn_give_storage(lua_State *L, tn_vm *vm, int index);

/* Makes the tensor at `index` another view of what the tensor at `source` shows. */
void tn_rebind(lua_State *L, tn_vm *vm, int index, int source);

void tn_delete(lua_State *L, tn_vm *vm, int index);

/* Call before allocating a buffer: the collector does not see their bytes, and would let dead tensors pile up. */
void tn_pace_collector(lua_State *L, tn_vm *vm, int64_t request);

#endif
