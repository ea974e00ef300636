#include "bind/dispatch/write.h"

#include "bind/values/tensor.h"
#include "core/overlap.h"
#include "exec/copy.h"

bool tn_accepts_as_is(const tn_tensor *target, const tn_tensor *result) {
  bool are_plain = target->flags == result->flags && (target->flags & ~(unsigned)TN_ON_DEVICE) == 0;
  bool accepts =
      are_plain && target->dtype == result->dtype && tn_same_shape(target, result) && !tn_overlaps_itself(target);
  if (accepts) tn_announce_write(target);
  return accepts;
}

/* Gives whether the target must be resized. */
static bool check_write(lua_State *L, tn_variant variant, const tn_tensor *target, const tn_tensor *result) {
  if (variant == TN_REPLACING && !(target->flags & TN_READ_ONLY)) return false;
  tn_check_writable(L, target);
  bool may_stay = (tn_device_of(result) == TN_CPU && result->ndim == 0) || (target->flags | result->flags) & TN_META;
  if (tn_device_of(result) != tn_device_of(target) && !may_stay) {
    tn_raise_mixed_devices(L, tn_device_of(target), tn_device_of(result));
  }
  if (tn_dtype_kind(result->dtype) > tn_dtype_kind(target->dtype)) {
    tn_raise(L, "cannot write a %s result to a tensor of %s; convert it with :to first", tn_dtype_name(result->dtype),
             tn_dtype_name(target->dtype));
  }
  if (result->flags & TN_META && tn_has_elements(target))
    tn_raise(L, "cannot write a meta result to a tensor with elements");
  if (tn_same_shape(target, result)) return false;
  if (variant == TN_OUT && tn_numel(target) == 0) return true;
  tn_raise(L, "cannot write a result of shape %s to a tensor of shape %s", tn_shape_text(result),
           tn_shape_text(target));
}

/* Replaces the result at `slot` by a tensor that can take its target's place. */
static void convert_for_resize(lua_State *L, tn_vm *vm, const tn_tensor *target, int slot) {
  const tn_tensor *result = tn_test_tensor(L, slot);
  tn_tensor shaped;
  tn_check(L, vm, tn_shape(&shaped, target->dtype, result->shape, result->ndim, &vm->context.error));
  shaped.flags = target->flags & (TN_META | TN_ON_DEVICE);
  const tn_tensor *fresh = tn_push_fresh(L, vm, &shaped);
  if (fresh->data) tn_check(L, vm, tn_copy(&vm->context, fresh, tn_check_tensor(L, vm, slot)));
  lua_replace(L, slot);
}

static void copy_into(lua_State *L, tn_vm *vm, const tn_tensor *target, const tn_tensor *source) {
  if ((target->flags | source->flags) & TN_TRACED) tn_raise_escaped(L);
  if (target->data) tn_check(L, vm, tn_copy_overlapping(&vm->context, target, source));
}

void tn_deliver(lua_State *L, tn_vm *vm, tn_variant variant, const int *targets, int count) {
  int first = lua_gettop(L) - count + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (int i = 0; i < count; i++) {
    if (lua_isnil(L, first + i)) continue;
    const tn_tensor *target = tn_check_tensor(L, vm, targets[i]);
    check_write(L, variant, target, tn_check_tensor(L, vm, first + i));
    for (int other = 0; other < i; other++) {
      if (lua_rawequal(L, targets[i], targets[other]) ||
          tn_may_overlap(target, tn_check_tensor(L, vm, targets[other]))) {
        tn_raise(L, "the out tensors overlap each other");
      }
    }
  }
  for (int i = 0; i < count; i++) {
    int slot = first + i;
    if (!lua_isnil(L, slot) && !lua_rawequal(L, slot, targets[i])) {
      const tn_tensor *target = tn_check_tensor(L, vm, targets[i]);
      bool resizes = variant == TN_OUT && !tn_same_shape(target, tn_test_tensor(L, slot));
      if (vm->traced_thread == L) {
        lua_pushvalue(L, targets[i]);
        lua_pushvalue(L, slot);
        tn_call_hook(L, vm, resizes ? TN_HOOK_RESIZE : variant == TN_REPLACING ? TN_HOOK_REPLACE : TN_HOOK_WRITE, 2, 0);
      } else if (resizes || variant == TN_REPLACING) {
        if (resizes) convert_for_resize(L, vm, target, slot);
        tn_rebind(L, vm, targets[i], slot);
      } else {
        copy_into(L, vm, target, tn_check_tensor(L, vm, slot));
      }
    }
    lua_copy(L, targets[i], slot);
  }
}

/* assign(target, source): broadcasts and converts as asked, so any kind may go into any other. Gives the target. */
static int assign(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *target = tn_check_tensor(L, vm, 1), *source = tn_check_tensor(L, vm, 2);
  tn_check_writable(L, target);
  tn_tensor broadcast;
  tn_check(L, vm, tn_broadcast_to(source, target->shape, target->ndim, &broadcast, &vm->context.error));
  if (source->flags & TN_WEAK && source->data) {
    tn_value number = tn_load_number(source->data, source->dtype);
    tn_check(L, vm, tn_check_number_fits(&number, target->dtype, &vm->context.error));
  }
  if (vm->traced_thread == L) {
    lua_pushvalue(L, 1);
    lua_pushvalue(L, 2);
    tn_call_hook(L, vm, TN_HOOK_ASSIGN, 2, 0);
  } else {
    if (source->flags & TN_META && target->data) tn_raise(L, "cannot copy from a meta tensor, which has no elements");
    copy_into(L, vm, target, source);
  }
  lua_settop(L, 1);
  return 1;
}

/* rebind(target, source) */
static int rebind(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_check_tensor(L, vm, 1);
  tn_check_tensor(L, vm, 2);
  tn_rebind(L, vm, 1, 2);
  return 0;
}

void tn_open_writes(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"assign", assign}, {"rebind", rebind}, {0}});
}
