/* What a tensor answers without touching its elements: properties, geometry, lifetime, and its metatable. */
#include <string.h>

#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "core/device.h"
#include "core/overlap.h"
#include "exec/elementwise.h"
#include "prims/view.h"

enum { SHAPE, DTYPE, NDIM, DEVICE };
static const char *const properties[] = {[SHAPE] = "shape", [DTYPE] = "dtype", [NDIM] = "ndim", [DEVICE] = "device"};

static const tn_tensor *self(lua_State *L) { return tn_check_tensor(L, tn_vm_of(L), 1); }

static int push_boolean(lua_State *L, bool value) {
  lua_pushboolean(L, value);
  return 1;
}

static int push_integer(lua_State *L, int64_t value) {
  lua_pushinteger(L, value);
  return 1;
}

/* Its second upvalue is the table of methods, where a property stands as its number. */
/* ipairs has no metamethod, and would skip row 0 unseen. It shows as a loop's iterator in C that asks for index 1. */
static void refuse_ipairs(lua_State *L) {
  lua_Debug caller;
  if (!lua_isinteger(L, 2) || lua_tointeger(L, 2) != 1 || !lua_getstack(L, 1, &caller)) return;
  lua_getinfo(L, "S", &caller);
  if (*caller.what != 'C' || !lua_getinfo(L, "n", &caller) || strcmp(caller.namewhat, "for iterator") != 0) return;
  tn_raise(L, "ipairs cannot walk a tensor, whose rows count from 0; use x:iter(dim) or x:totable()");
}

static int index_tensor(lua_State *L) {
  lua_pushvalue(L, 2);
  int type = lua_rawget(L, lua_upvalueindex(2));
  if (type != LUA_TNIL && type != LUA_TNUMBER) return 1;
  const tn_tensor *tensor = self(L);
  if (type == LUA_TNIL) {
    lua_settop(L, 2);
    refuse_ipairs(L);
    tn_call_hook(L, tn_vm_of(L), TN_HOOK_INDEX, 2, 1);
    return 1;
  }
  switch (lua_tointeger(L, -1)) {
  case SHAPE: tn_push_integers(L, tensor->shape, tensor->ndim); break;
  case DTYPE: lua_pushstring(L, tn_dtype_name(tn_visible_dtype(tn_vm_of(L), tensor))); break;
  case NDIM: lua_pushinteger(L, tensor->ndim); break;
  default: lua_pushstring(L, tensor->flags & TN_META ? "meta" : tn_device_name(tn_device_of(tensor))); break;
  }
  return 1;
}

static int assign_index(lua_State *L) {
  tn_call_hook(L, tn_vm_of(L), TN_HOOK_ASSIGN_INDEX, lua_gettop(L), 0);
  return 0;
}

/* Whether the running function works for `print`, which a sandbox may have wrapped in another C function. */
static bool serves_print(lua_State *L) {
  lua_pushglobaltable(L);
  lua_pushliteral(L, "print");
  lua_rawget(L, -2);
  lua_Debug frame;
  bool is_found = false;
  for (int level = 1; !is_found && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sf", &frame);
    is_found = lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
    if (*frame.what != 'C') break;
  }
  lua_pop(L, 2);
  return is_found;
}

static int to_string(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, !serves_print(L));
  tn_call_hook(L, tn_vm_of(L), TN_HOOK_FORMAT, 2, 1);
  return 1;
}

static int compare(lua_State *L) {
  tn_raise(L, "Lua makes a boolean of < <= > and >=, so they cannot compare tensors; "
              "use x:lt(y), x:le(y), x:gt(y) or x:ge(y)");
}

static int refuse_pairs(lua_State *L) { tn_raise(L, "pairs cannot walk a tensor; use x:iter(dim) or x:totable()"); }

static int length(lua_State *L) {
  const tn_tensor *tensor = self(L);
  if (tensor->ndim == 0) tn_raise(L, "a 0-d tensor has no length");
  return push_integer(L, tensor->shape[0]);
}

static int one_or_all(lua_State *L, const int64_t *values, int ndim) {
  if (lua_isnoneornil(L, 2)) {
    tn_push_integers(L, values, ndim);
    return 1;
  }
  tn_vm *vm = tn_vm_of(L);
  int dim;
  if (ndim == 0) tn_raise(L, "a 0-d tensor has no dims");
  tn_check(L, vm, tn_wrap_dim(tn_check_integer(L, 2, "a dim"), ndim, &dim, &vm->context.error));
  return push_integer(L, values[dim]);
}

static int size(lua_State *L) {
  const tn_tensor *tensor = self(L);
  return one_or_all(L, tensor->shape, tensor->ndim);
}

static int stride(lua_State *L) {
  const tn_tensor *tensor = self(L);
  return one_or_all(L, tensor->strides, tensor->ndim);
}

static int dim_count(lua_State *L) { return push_integer(L, self(L)->ndim); }
static int numel(lua_State *L) { return push_integer(L, tn_numel(self(L))); }

static int is_contiguous(lua_State *L) {
  if (!lua_isnoneornil(L, 2)) tn_raise(L, "is_contiguous takes no options; for another memory format, permute first");
  return push_boolean(L, tn_is_contiguous(self(L)));
}

static int is_read_only(lua_State *L) { return push_boolean(L, self(L)->flags & TN_READ_ONLY); }

static tn_dtype own_dtype(lua_State *L) { return tn_visible_dtype(tn_vm_of(L), self(L)); }
static int element_size(lua_State *L) { return push_integer(L, tn_dtype_size(own_dtype(L))); }
static int is_floating_point(lua_State *L) { return push_boolean(L, tn_dtype_kind(own_dtype(L)) == TN_KIND_FLOAT); }
static int is_complex(lua_State *L) { return push_boolean(L, tn_dtype_kind(own_dtype(L)) == TN_KIND_COMPLEX); }

static int storage_offset(lua_State *L) {
  const tn_tensor *tensor = self(L);
  return push_integer(L, tensor->offset / tn_dtype_size(tensor->dtype));
}

static int is_deleted(lua_State *L) {
  const tn_tensor *tensor = tn_test_tensor(L, 1);
  return push_boolean(L, (tensor ? tensor : self(L))->flags & TN_DELETED);
}

static int finalize(lua_State *L) {
  if (tn_test_tensor(L, 1)) tn_delete(L, tn_vm_of(L), 1);
  return 0;
}

/* Inside a transform the tensor may be needed later, for a gradient or a replay, so the collector decides. */
static int free_now(lua_State *L) {
  if (!tn_test_tensor(L, 1)) self(L);
  bool is_traced = tn_test_tensor(L, 1)->flags & TN_TRACED;
  if (is_traced || tn_vm_of(L)->traced_thread != L) tn_delete(L, tn_vm_of(L), 1);
  return 0;
}

static int is_tensor(lua_State *L) { return push_boolean(L, tn_test_tensor(L, 1) != NULL); }
static int is_weak(lua_State *L) { return push_boolean(L, self(L)->flags & TN_WEAK); }
static int is_frozen(lua_State *L) { return push_boolean(L, tn_is_frozen(self(L))); }
static int overlaps_itself(lua_State *L) { return push_boolean(L, tn_overlaps_itself(self(L))); }

static int may_overlap(lua_State *L) {
  return push_boolean(L, tn_may_overlap(self(L), tn_check_tensor(L, tn_vm_of(L), 2)));
}

/* can_view(x, shape): whether reshaping needs no copy. */
static int can_view(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  int64_t sizes[TN_MAX_DIMS];
  tn_value shape = {.kind = TN_VALUE_INTEGERS, .count = tn_check_sizes(L, 2, sizes), .integers = sizes};
  tn_tensor view;
  bool possible;
  tn_check(L, vm, tn_try_view(self(L), &shape, &view, &possible, &vm->context.error));
  return push_boolean(L, possible);
}

static tn_value check_operand(lua_State *L, const tn_vm *vm, int index) {
  tn_value value;
  if (tn_to_number(L, index, &value)) return value;
  return (tn_value){.kind = TN_VALUE_TENSOR, .tensor = tn_check_tensor(L, vm, index)};
}

/* result_type(...): the dtype that tensors and numbers are promoted to. */
static int result_type(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_value values[TN_MAX_ARGUMENTS];
  tn_term terms[TN_MAX_ARGUMENTS];
  int count = lua_gettop(L);
  if (count < 1 || count > TN_MAX_ARGUMENTS) tn_raise(L, "result_type takes 1 to %d operands", TN_MAX_ARGUMENTS);
  for (int i = 0; i < count; i++) {
    values[i] = check_operand(L, vm, i + 1);
    terms[i] = tn_term_of(&values[i]);
  }
  tn_dtype dtype;
  tn_check(L, vm, tn_common_dtype(&vm->context, terms, count, &dtype));
  lua_pushstring(L, tn_dtype_name(dtype));
  return 1;
}

static int promote_types(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, 2);
  tn_term terms[] = {{.dtype = tn_check_dtype(L, vm, 1), .rank = TN_RANK_DIMENSIONED},
                     {.dtype = tn_check_dtype(L, vm, 2), .rank = TN_RANK_DIMENSIONED}};
  tn_dtype dtype;
  tn_check(L, vm, tn_common_dtype(&vm->context, terms, 2, &dtype));
  lua_pushstring(L, tn_dtype_name(dtype));
  return 1;
}

/* weak(number) */
static int new_weak(lua_State *L) {
  tn_value number;
  luaL_argexpected(L, tn_to_number(L, 1, &number), 1, "number");
  tn_push_weak(L, tn_vm_of(L), &number);
  return 1;
}

static int new_metatable(lua_State *L, tn_vm *vm, bool with_finalizer) {
  static const luaL_Reg metamethods[] = {
      {"__newindex", assign_index},
      {"__tostring", to_string},
      {"__len", length},
      {"__pairs", refuse_pairs},
      {"__lt", compare},
      {"__le", compare},
      {"__close", free_now},
      {0},
  };
  tn_new_metatable(L, vm, "tenon.Tensor", metamethods);
  if (with_finalizer) tn_set_functions(L, vm, (luaL_Reg[]){{"__gc", finalize}, {0}});
  lua_pushlightuserdata(L, vm);
  lua_pushvalue(L, -3);
  lua_pushcclosure(L, index_tensor, 2);
  lua_setfield(L, -2, "__index");
  return luaL_ref(L, LUA_REGISTRYINDEX);
}

void tn_open_tensors(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"is_tensor", is_tensor},
      {"is_weak", is_weak},
      {"weak", new_weak},
      {"can_view", can_view},
      {"may_overlap", may_overlap},
      {"is_frozen", is_frozen},
      {"overlaps_itself", overlaps_itself},
      {"result_type", result_type},
      {"promote_types", promote_types},
      {0},
  };
  static const luaL_Reg methods[] = {
      {"size", size},
      {"stride", stride},
      {"storage_offset", storage_offset},
      {"dim", dim_count},
      {"numel", numel},
      {"element_size", element_size},
      {"is_floating_point", is_floating_point},
      {"is_complex", is_complex},
      {"is_contiguous", is_contiguous},
      {"is_read_only", is_read_only},
      {"is_deleted", is_deleted},
      {"free", free_now},
      {0},
  };
  tn_set_functions(L, vm, functions);
  lua_newtable(L);
  tn_set_functions(L, vm, methods);
  for (int i = 0; i < TN_COUNT_OF(properties); i++) {
    lua_pushinteger(L, i);
    lua_setfield(L, -2, properties[i]);
  }
  vm->owning_metatable = new_metatable(L, vm, true);
  vm->plain_metatable = new_metatable(L, vm, false);
  lua_setfield(L, -2, "methods");
}
