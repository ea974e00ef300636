#include "bind/dispatch/primitive_call.h"

#include "bind/dispatch/arguments.h"
#include "bind/dispatch/write.h"
#include "bind/values/tensor.h"
#include "core/overlap.h"
#include "exec/device_forms.h"

static inline void check_still_alive(lua_State *L, const tn_value *args, int count) {
  for (int i = 0; i < count; i++) {
    const tn_tensor *const *tensors;
    for (int k = tn_tensors_of(&args[i], &tensors); k-- > 0;) {
      if (tensors[k] && (tensors[k]->flags & TN_DELETED || tn_is_revoked(tensors[k]))) tn_raise_deleted(L);
    }
  }
}

/* A 0-d tensor on the CPU may meet any device. So may a meta tensor that a rule has made, which stands for none. */
static int common_device(lua_State *L, const tn_value *args, int count, bool is_recording) {
  int device = TN_CPU;
  bool needs_cpu = false;
  for (int i = 0; i < count; i++) {
    const tn_tensor *const *tensors;
    for (int k = tn_tensors_of(&args[i], &tensors); k-- > 0;) {
      if (!tensors[k]) continue;
      int own = tn_device_of(tensors[k]);
      if (own == TN_CPU) needs_cpu |= tensors[k]->ndim > 0 && (is_recording || !(tensors[k]->flags & TN_META));
      else if (device == TN_CPU) device = own;
      else if (device != own) tn_raise_mixed_devices(L, own, device);
    }
  }
  if (needs_cpu && device != TN_CPU) tn_raise_mixed_devices(L, device, TN_CPU);
  return device;
}

__attribute__((noinline)) static void place_results(lua_State *L, const tn_op *op, const tn_call *call,
                                                    tn_tensor *results, bool is_recording) {
  if (call->primitive->traits & TN_PLACES_RESULT) return;
  int device = common_device(L, call->args, op->count, is_recording);
  for (int i = 0; i < op->result_count; i++) tn_set_device(&results[i], device);
}

static bool can_fill(const tn_call *call, int count, const tn_tensor *target, const tn_tensor *result) {
  unsigned traits = call->primitive->traits;
  if (!tn_accepts_as_is(target, result)) return false;
  if (!(traits & TN_ANY_TARGET) && !(tn_same_strides(target, result) && tn_is_aligned(target))) return false;
  for (int i = 0; i < count; i++) {
    bool may_be_same = traits & TN_ELEMENTWISE || (i == 0 && traits & TN_UPDATES_FIRST);
    const tn_tensor *const *tensors;
    for (int k = tn_tensors_of(&call->args[i], &tensors); k-- > 0;) {
      if (!tensors[k] || (may_be_same && tn_same_elements(target, tensors[k]))) continue;
      if (tn_may_overlap(target, tensors[k])) return false;
    }
  }
  return true;
}

static bool aim_at_targets(lua_State *L, const tn_call *call, const tn_op *op, const int *targets, tn_tensor *results) {
  const tn_tensor *tensors[TN_MAX_RESULTS];
  for (int i = 0; i < op->result_count; i++) {
    tensors[i] = tn_test_tensor(L, targets[i]);
    if (!tensors[i] || !can_fill(call, op->count, tensors[i], &results[i])) return false;
    for (int other = 0; other < i; other++) {
      if (tn_may_overlap(tensors[i], tensors[other])) return false;
    }
  }
  for (int i = 0; i < op->result_count; i++) {
    tn_assign(&results[i], tensors[i]);
    lua_pushvalue(L, targets[i]);
  }
  return true;
}

static void push_view(lua_State *L, tn_vm *vm, const tn_call *call, int base_slot) {
  tn_give_storage(L, vm, base_slot);
  tn_tensor *pushed = tn_push_owner(L, vm);
  check_still_alive(L, call->args, 1);
  tn_tensor view;
  tn_check(L, vm, call->primitive->infer(call, &view));
  tn_assign(pushed, &view);
  tn_storage_retain(view.storage);
}

static void push_shapes(lua_State *L, tn_vm *vm, const tn_op *op, const tn_call *call, unsigned tensor_flags) {
  if (call->primitive->traits & TN_VALUE_DEPENDENT) {
    tn_raise(L, "the result's shape depends on values, which are not known for meta tensors or while a graph is "
                "recorded; keep the shape fixed, for example with tn.where and a mask");
  }
  tn_tensor results[TN_MAX_RESULTS];
  tn_check(L, vm, call->primitive->infer(call, results));
  if (tensor_flags & TN_ON_DEVICE) place_results(L, op, call, results, tensor_flags & TN_TRACED);
  for (int i = 0; i < op->result_count; i++) {
    results[i].flags = (results[i].flags & (TN_READ_ONLY | TN_ON_DEVICE)) | TN_META;
    tn_push_fresh(L, vm, &results[i]);
  }
}

void tn_call_primitive(lua_State *L, tn_vm *vm, const tn_op *op, tn_match *match, const int *targets) {
  const tn_primitive *primitive = op->primitive; /* before any allocation, at which a finalizer may override it */
  if (!primitive) tn_raise(L, "the op was overridden while it ran");
  tn_list_space space;
  if (match->has_lists) {
    tn_gather_lists(L, vm, match, op->count, &space);
    check_still_alive(L, match->values, op->count);
  }
  bool is_simple = false;
  tn_call call = {&vm->context, primitive, match->values, &is_simple};
  if (match->tensor_flags & TN_META) {
    push_shapes(L, vm, op, &call, match->tensor_flags);
    return;
  }
  if (primitive->traits & TN_VIEW) {
    push_view(L, vm, &call, match->slots[0]);
    return;
  }
  tn_tensor results[TN_MAX_RESULTS];
  tn_check(L, vm, primitive->infer(&call, results));
  if (match->tensor_flags & TN_ON_DEVICE) place_results(L, op, &call, results, false);
  if (!targets || !aim_at_targets(L, &call, op, targets, results)) {
    for (int i = 0; i < op->result_count; i++) {
      const tn_tensor *fresh = tn_push_fresh(L, vm, &results[i]);
      results[i].data = fresh->data;
      results[i].storage = fresh->storage;
      results[i].offset = fresh->offset;
    }
    if (results[0].flags & TN_META) return;
    check_still_alive(L, match->values, op->count);
  }
  tn_check(L, vm, results->flags & TN_ON_DEVICE ? tn_run_anywhere(&call, results) : primitive->run(&call, results));
}
