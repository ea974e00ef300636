#include "bind/values/tensor.h"

#include <limits.h>
#include <string.h>

#include "bind/allocator.h"
#include "bind/values/values.h"
#include "core/device.h"
#include "core/overlap.h"

enum { MEGABYTE = 1 << 20 };

static tn_tensor_box *box_of(tn_tensor *tensor) {
  return (tn_tensor_box *)((char *)tensor - offsetof(tn_tensor_box, tensor));
}

void tn_raise_deleted(lua_State *L) {
  tn_raise(L, "the tensor was deleted: it was freed, closed, given away with take_ownership, or revoked by the host");
}

void tn_raise_escaped(lua_State *L) {
  tn_raise(L, "this tensor escaped from the transform that traced it, or is used in another coroutine; "
              "return it from the transformed function instead of storing it");
}

void tn_raise_mixed_devices(lua_State *L, int device, int other) {
  tn_raise(L, "the tensors are on different devices, %s and %s; move one with :to(device)", tn_device_name(device),
           tn_device_name(other));
}

tn_tensor *tn_check_tensor(lua_State *L, const tn_vm *vm, int index) {
  tn_tensor *tensor = tn_test_tensor(L, index);
  if (!tensor) {
    tn_raise(L, "a tensor is needed, not %s%s", tn_value_text(L, vm, index).text,
             index == 1 ? " (methods are called with a colon, as in x:size())" : "");
  }
  if (tensor->flags & TN_DELETED) tn_raise_deleted(L);
  return tensor;
}

const tn_tensor *tn_check_readable(lua_State *L, tn_vm *vm, int index, const char *reader) {
  const tn_tensor *tensor = tn_check_tensor(L, vm, index);
  if (vm->traced_thread == L) {
    lua_pushvalue(L, index);
    lua_pushstring(L, reader);
    tn_call_hook(L, vm, TN_HOOK_READ, 2, 1);
    lua_replace(L, index);
    tensor = tn_check_tensor(L, vm, index);
  }
  if (tensor->flags & TN_TRACED) tn_raise_escaped(L);
  if (tensor->flags & TN_META) tn_raise(L, "%s needs values, but a meta tensor has none", reader);
  return tensor;
}

void tn_check_writable(lua_State *L, const tn_tensor *target) {
  if (target->flags & TN_READ_ONLY) {
    tn_raise(L, target->flags & TN_WEAK ? "cannot write to a number"
                                        : "cannot write to a read-only tensor; clone it first");
  }
  if (tn_overlaps_itself(target)) {
    tn_raise(L, "cannot write to a tensor that overlaps itself (shape %s, strides %s); clone it first",
             tn_shape_text(target), tn_list_text(target->strides, target->ndim).text);
  }
  tn_announce_write(target);
}

/* A device fills its memory many times as quickly, so without a limit its bytes weigh less. Otherwise collecting would
   take longer than the ops. */
static int64_t held_bytes(const tn_vm *vm) {
  enum { DEVICE_BYTES_PER_BYTE = 128 };
  int64_t on_devices = vm->memory_limit > 0 ? 0 : tn_heap_live_on_devices(vm->context.heap);
  return tn_heap_live(vm->context.heap) + vm->borrowed - on_devices + on_devices / DEVICE_BYTES_PER_BYTE;
}

/* Whether the request would take half of the room that the last full cycle left under the limit. Lua's own emergency
   collection runs no finalizer, so it cannot free a buffer. */
static bool nears_limit(const tn_vm *vm, int64_t request) {
  const tn_heap *heap = vm->context.heap;
  int64_t growth = held_bytes(vm) - vm->live_after_cycle;
  return vm->memory_limit > 0 && growth > 0 && growth + request > vm->memory_limit - tn_heap_used(heap);
}

/* Whether a request would take new memory while old results may be garbage, and is so large that clearing its pages
   takes longer than a full cycle. A program that holds far more, as a model's weights, can afford a cycle for each. */
static bool may_reuse_old_result(const tn_vm *vm, int64_t request, int64_t lua_bytes) {
  if (request < (int64_t)2 * MEGABYTE + 2 * lua_bytes) return false;
  int64_t suspects = request > vm->live_after_cycle / 8 ? 2 : 1;
  return held_bytes(vm) - vm->live_after_cycle >= suspects * request &&
         tn_heap_memory(vm->context.heap).cached < request;
}

/* A step as temporaries pile up frees the young ones while their memory is still warm. It comes before the allocation,
   so that the tensor being made does not age by it. Collecting more often would make temporaries old, and only a full
   cycle frees those; one runs when the buffers have outgrown what it costs. */
void tn_pace_collector(lua_State *L, tn_vm *vm, int64_t request) {
  if (!vm->context.heap) return;
  int64_t live = held_bytes(vm);
  vm->live_after_step = tn_min(vm->live_after_step, live);
  vm->live_after_cycle = tn_min(vm->live_after_cycle, live);
  int64_t growth = live - vm->live_after_step;
  /* Past the upper bound, temporaries waiting to be freed would push one another out of the last-level cache. */
  int64_t allowance = tn_clamp(4 * request, MEGABYTE, (int64_t)8 * MEGABYTE);
  if ((growth < allowance && !nears_limit(vm, request)) || lua_gc(L, LUA_GCISRUNNING) != 1) return;
  lua_gc(L, LUA_GCSTEP, (int)tn_min(growth >> 10, INT_MAX));
  int64_t lua_bytes = (int64_t)lua_gc(L, LUA_GCCOUNT) << 10;
  bool has_doubled = held_bytes(vm) > 2 * vm->live_after_cycle + (int64_t)8 * MEGABYTE + 4 * lua_bytes;
  if (has_doubled || may_reuse_old_result(vm, request, lua_bytes) || nears_limit(vm, request)) {
    lua_gc(L, LUA_GCCOLLECT);
    vm->live_after_cycle = held_bytes(vm);
  }
  vm->live_after_step = held_bytes(vm);
}

static inline tn_tensor_box *push_box(lua_State *L, const tn_vm *vm, bool has_finalizer) {
  tn_tensor_box *box = lua_newuserdatauv(L, sizeof *box, 1);
  box->magic = TN_TENSOR_MAGIC;
  box->has_finalizer = has_finalizer;
  box->walk = 0;
  box->borrowed = 0;
  box->tensor.data = NULL;
  box->tensor.storage = NULL;
  box->tensor.dtype = TN_BOOL;
  box->tensor.flags = TN_DELETED;
  box->tensor.ndim = 0;
  tn_push_reference(L, has_finalizer ? vm->owning_metatable : vm->plain_metatable);
  lua_setmetatable(L, -2);
  return box;
}

tn_tensor *tn_push_owner(lua_State *L, const tn_vm *vm) { return &push_box(L, vm, true)->tensor; }

void tn_push_borrowed(lua_State *L, tn_vm *vm, const tn_tensor *tensor) {
  tn_tensor_box *box = push_box(L, vm, true);
  tn_assign(&box->tensor, tensor);
  tn_storage_retain(tensor->storage);
  box->borrowed = tensor->storage && tensor->storage->heap != vm->context.heap ? tensor->storage->bytes : 0;
  vm->borrowed += box->borrowed;
}

static void allocate(lua_State *L, tn_vm *vm, tn_tensor *tensor) {
  tn_status status = tn_allocate(&vm->context, tensor);
  if (status == TN_NO_MEMORY && !vm->context.is_in_device_form) {
    lua_gc(L, LUA_GCCOLLECT);
    status = tn_allocate(&vm->context, tensor);
  }
  tn_check(L, vm, status);
}

tn_tensor *tn_push_fresh(lua_State *L, tn_vm *vm, const tn_tensor *shaped) {
  bool has_elements = tn_has_elements(shaped);
  tn_span span = has_elements ? tn_span_of(shaped) : (tn_span){0, 0};
  bool fits_inside = span.high - span.low <= TN_INLINE_BYTES && !(has_elements && shaped->flags & TN_ON_DEVICE);
  if (!fits_inside) tn_pace_collector(L, vm, span.high - span.low);
  tn_tensor_box *box = push_box(L, vm, !fits_inside);
  tn_tensor *tensor = &box->tensor;
  tn_assign(tensor, shaped);
  tensor->storage = NULL;
  tensor->data = NULL;
  if (!fits_inside) {
    allocate(L, vm, tensor);
    tensor->storage->frozen = tensor->flags & TN_READ_ONLY;
  } else if (has_elements) {
    if (vm->is_sandboxed) memset(box->elements, 0, TN_INLINE_BYTES);
    tensor->offset = -span.low;
    tensor->data = box->elements + tensor->offset;
  }
  return tensor;
}

tn_tensor *tn_push_weak(lua_State *L, tn_vm *vm, const tn_value *number) {
  tn_tensor_box *box = push_box(L, vm, false);
  tn_tensor *tensor = &box->tensor;
  tensor->data = box->elements;
  tensor->offset = 0;
  tensor->dtype = tn_number_dtype(number);
  tensor->flags = TN_WEAK | TN_READ_ONLY;
  if (tensor->dtype == TN_BOOL) *tensor->data = (char)(number->integer != 0);
  else memcpy(tensor->data, &number->integer, (size_t)tn_dtype_size(tensor->dtype));
  return tensor;
}

/* Gives the tensor that holds the storage reference of the one at `index`: itself, or the hidden one, made on demand.
 */
static tn_tensor *holder_of(lua_State *L, const tn_vm *vm, int index) {
  tn_tensor *tensor = tn_test_tensor(L, index);
  if (box_of(tensor)->has_finalizer) return tensor;
  luaL_checkstack(L, 3, NULL);
  lua_getiuservalue(L, index, 1);
  tn_tensor *holder = tn_test_tensor(L, -1);
  if (!holder) {
    tn_push_owner(L, vm);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, 1);
    /* A finalizer may have given it one meanwhile. */
    if (!tensor->storage) lua_setiuservalue(L, index, 1);
    else lua_pop(L, 1);
    lua_getiuservalue(L, index, 1);
    lua_replace(L, -2);
    holder = tn_test_tensor(L, -1);
  }
  lua_pop(L, 1);
  return holder;
}

static void hold(tn_tensor *holder, tn_tensor *tensor, tn_storage *storage) {
  tn_storage *previous = holder->storage;
  holder->storage = tensor->storage = storage;
  tn_storage_release(previous);
}

void tn_give_storage(lua_State *L, tn_vm *vm, int index) {
  index = lua_absindex(L, index);
  tn_tensor *tensor = tn_test_tensor(L, index);
  if (tensor->storage || !tensor->data) return;
  tn_tensor *holder = holder_of(L, vm, index);
  if (tensor->flags & TN_DELETED) tn_raise_deleted(L);
  if (tensor->storage) return;
  tn_span span = tn_span_of(tensor);
  tn_storage *storage;
  tn_check(L, vm, tn_storage_allocate(vm->context.heap, span.high - span.low, &storage, &vm->context.error));
  memcpy(storage->data, box_of(tensor)->elements, (size_t)storage->bytes);
  storage->frozen = tn_is_frozen(tensor);
  tensor->data = storage->data + tensor->offset;
  hold(holder, tensor, storage);
}

void tn_rebind(lua_State *L, tn_vm *vm, int index, int source) {
  /* The op that the finalizer interrupted may already have checked the tensor's shape. */
  if (tn_is_finalizing(L)) tn_raise(L, "a tensor cannot be resized or replaced inside a finalizer");
  index = lua_absindex(L, index);
  source = lua_absindex(L, source);
  tn_tensor *tensor = tn_test_tensor(L, index), *shown = tn_test_tensor(L, source);
  if (shown->flags & TN_TRACED) {
    if (!(tensor->flags & TN_TRACED)) tn_raise_escaped(L);
    lua_getiuservalue(L, source, 1);
    lua_setiuservalue(L, index, 1);
    tn_assign(tensor, shown);
    return;
  }
  tn_give_storage(L, vm, source);
  tn_tensor *holder = holder_of(L, vm, index);
  if ((tensor->flags | shown->flags) & TN_DELETED) tn_raise_deleted(L);
  tn_storage_retain(shown->storage);
  hold(holder, tensor, shown->storage);
  tn_assign(tensor, shown);
}

void tn_delete(lua_State *L, tn_vm *vm, int index) {
  tn_tensor *tensor = tn_test_tensor(L, index);
  vm->borrowed -= box_of(tensor)->borrowed;
  box_of(tensor)->borrowed = 0;
  tensor->flags |= TN_DELETED;
  tensor->data = NULL;
  if (!tensor->storage) return;
  lua_getiuservalue(L, index, 1);
  tn_tensor *other = tn_test_tensor(L, -1);
  if (box_of(tensor)->has_finalizer) {
    tn_release(tensor);
    /* A hidden holder is being finalized, and the tensor that it serves may be resurrected. */
    if (other) {
      other->flags |= TN_DELETED;
      other->storage = NULL;
      other->data = NULL;
    }
  } else {
    tensor->storage = NULL;
    tn_release(other);
  }
  lua_pop(L, 1);
}
