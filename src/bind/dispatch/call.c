/* The path of every op call: match the arguments, run the interpreter, primitive or body, then write to any targets. */
#include <string.h>

#include "bind/dispatch/arguments.h"
#include "bind/dispatch/primitive_call.h"
#include "bind/dispatch/write.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "core/device.h"
#include "core/overlap.h"

static bool shares_storage(const tn_tensor *a, const tn_tensor *b) {
  return a == b || (b && a->storage && a->storage == b->storage);
}

static bool aliases_argument(lua_State *L, const tn_match *match, const tn_tensor *result) {
  for (int i = 0; i < match->count; i++) {
    const tn_value *value = &match->values[i];
    if (value->kind == TN_VALUE_TENSOR && shares_storage(result, value->tensor)) return true;
    for (int k = 1; value->kind == TN_VALUE_TENSORS && k <= value->count; k++) {
      lua_rawgeti(L, (int)tn_abs(match->slots[i]), k);
      bool shares = shares_storage(result, tn_test_tensor(L, -1));
      lua_pop(L, 1);
      if (shares) return true;
    }
  }
  return false;
}

static bool overlaps_earlier_result(lua_State *L, int first, int slot) {
  const tn_tensor *result = tn_test_tensor(L, slot);
  for (int other = first; other < slot; other++) {
    const tn_tensor *earlier = tn_test_tensor(L, other);
    if (earlier && (earlier == result || tn_may_overlap(earlier, result))) return true;
  }
  return false;
}

/* A schema promises fresh results, so a body that hands back its argument, a view of it, or one of the results from
   slot `first` on for a second time, gives a copy. */
static void make_fresh(lua_State *L, tn_vm *vm, const tn_match *match, int first, int slot) {
  const tn_tensor *result = tn_test_tensor(L, slot);
  if (!result) return;
  if (!(result->flags & TN_WEAK || aliases_argument(L, match, result) || overlaps_earlier_result(L, first, slot)))
    return;
  lua_pushvalue(L, slot);
  tn_call_hook(L, vm, TN_HOOK_MATERIALIZE, 1, 1);
  lua_replace(L, slot);
}

static void make_list_fresh(lua_State *L, tn_vm *vm, const tn_match *match, int slot) {
  int count = (int)lua_rawlen(L, slot);
  lua_createtable(L, count, 0);
  for (int k = 1; k <= count; k++) {
    lua_rawgeti(L, slot, k);
    make_fresh(L, vm, match, lua_gettop(L), lua_gettop(L));
    lua_rawseti(L, -2, k);
  }
  lua_replace(L, slot);
}

/* Gives a result that fits its type the one form that callers expect of that type. */
static void normalise_result(lua_State *L, const tn_vm *vm, const tn_parameter *result, int slot) {
  bool is_number = lua_type(L, slot) == LUA_TNUMBER;
  if (tn_is_none_value(L, vm, slot)) lua_pushnil(L);
  else if (is_number && result->type == TN_TYPE_INT) lua_pushinteger(L, lua_tointeger(L, slot));
  else if (is_number && result->type == TN_TYPE_FLOAT) lua_pushnumber(L, lua_tonumber(L, slot));
  else return;
  lua_replace(L, slot);
}

static void check_version(lua_State *L, const tn_op *op, unsigned version) {
  if (op->version != version) tn_raise(L, "the op was redefined while it ran");
}

/* Checks what a body or an interpreter, started at that `version` of the op, left on the stack above `base`. */
static void check_results(lua_State *L, tn_vm *vm, const tn_op *op, unsigned version, const tn_match *match, int base,
                          const int *targets) {
  check_version(L, op, version);
  int given = lua_gettop(L) - base;
  if (given > op->result_count) {
    tn_raise(L, "the body returned %d values, but the schema has %d", given, op->result_count);
  }
  luaL_checkstack(L, op->result_count + LUA_MINSTACK, NULL);
  lua_settop(L, base + op->result_count);
  for (int i = 0; i < op->result_count; i++) {
    const tn_parameter *result = &op->results[i];
    int slot = base + 1 + i;
    if (!tn_result_fits(L, vm, result, slot)) {
      tn_raise(L, "result %d must be %s, but the body returned %s", i + 1, result->text,
               tn_value_text(L, vm, slot).text);
    }
    if (result->optional || result->type != TN_TYPE_TENSOR) normalise_result(L, vm, result, slot);
    if (result->type != TN_TYPE_TENSOR || result->is_aliased || (targets && lua_rawequal(L, slot, targets[i])))
      continue;
    if (lua_istable(L, slot)) make_list_fresh(L, vm, match, slot);
    else make_fresh(L, vm, match, base + 1, slot);
    check_version(L, op, version);
  }
}

static bool has_double_tensor(const tn_op *op, const tn_match *match) {
  for (int i = 0; i < op->count; i++) {
    const tn_value *value = &match->values[i];
    if (value->kind != TN_VALUE_TENSOR || value->tensor->flags & TN_WEAK) continue;
    if (tn_dtypes[value->tensor->dtype].real == TN_FLOAT64) return true;
  }
  return false;
}

/* A body may do arithmetic on a number alone, as in `x * (1 - weight)`, which would round it to the default dtype. So
   beside a float64 tensor, a script's op gets it as an ordinary float64. The arguments are on top of the stack. */
static void keep_numbers_wide(lua_State *L, const tn_op *op, const tn_match *match, int count) {
  if (!match->looseness || !has_double_tensor(op, match)) return;
  int first = lua_gettop(L) - count + 1;
  tn_push_op_value(L, op, TN_OP_RECORD);
  lua_getfield(L, -1, "is_bundled");
  bool is_bundled = lua_toboolean(L, -1);
  lua_pop(L, 2);
  for (int i = 0; i < count && !is_bundled; i++) {
    bool is_inexact = match->values[i].kind == TN_VALUE_FLOAT || match->values[i].kind == TN_VALUE_COMPLEX;
    tn_tensor *number = is_inexact ? tn_test_tensor(L, first + i) : NULL;
    if (number) number->flags &= ~(unsigned)TN_WEAK;
  }
}

static void call_hook(lua_State *L, tn_vm *vm, tn_hook hook, const tn_op *op, const tn_match *match) {
  int base = lua_gettop(L), count = op->count;
  unsigned version = op->version;
  tn_push_hook(L, vm, hook);
  tn_push_op_value(L, op, TN_OP_RECORD);
  tn_push_arguments(L, vm, match, count);
  keep_numbers_wide(L, op, match, count);
  tn_call_unyielding(L, count + 1);
  check_results(L, vm, op, version, match, base, NULL);
}

/* Replaces the value on top of the stack, if it is a tensor that could be written, by a read-only view. */
static void protect_top(lua_State *L, tn_vm *vm) {
  const tn_tensor *tensor = tn_test_tensor(L, -1);
  if (!tensor || tensor->flags & ~(unsigned)TN_ON_DEVICE) return;
  tn_tensor *view = tn_push_owner(L, vm);
  tn_give_storage(L, vm, -2);
  tn_assign(view, tn_check_tensor(L, vm, -2));
  tn_storage_retain(view->storage);
  view->flags |= TN_READ_ONLY;
  lua_replace(L, -2);
}

/* Transforms cannot see into a body that reads elements, and take its schema's word for what it writes. */
static void protect_arguments(lua_State *L, tn_vm *vm, const tn_op *op, unsigned version, int first, int count) {
  for (int i = 0; i < count; i++) {
    check_version(L, op, version);
    if (op->parameters[i].type != TN_TYPE_TENSOR || op->parameters[i].is_aliased) continue;
    if (lua_istable(L, first + i)) {
      int length = (int)lua_rawlen(L, first + i);
      lua_createtable(L, length, 0);
      for (int k = 1; k <= length; k++) {
        lua_rawgeti(L, first + i, k);
        protect_top(L, vm);
        lua_rawseti(L, -2, k);
      }
    } else {
      lua_pushvalue(L, first + i);
      protect_top(L, vm);
    }
    lua_replace(L, first + i);
  }
}

static void call_body(lua_State *L, tn_vm *vm, const tn_op *op, const tn_match *match, const int *targets) {
  int base = lua_gettop(L), count = op->count;
  unsigned version = op->version;
  if (tn_push_op_value(L, op, TN_OP_BODY) == LUA_TNIL)
    tn_raise(L, "it is defined but has no impl; give it one with lib:impl");
  tn_push_arguments(L, vm, match, count);
  keep_numbers_wide(L, op, match, count);
  if (op->reads_elements) protect_arguments(L, vm, op, version, base + 2, count);
  check_version(L, op, version);
  if (lua_isfunction(L, base + 1) || !vm->call_if_compiled(L, vm, base + 1, targets, targets ? op->result_count : 0)) {
    tn_call_unyielding(L, count);
  }
  check_results(L, vm, op, version, match, base, targets);
}

static inline void compute(lua_State *L, tn_vm *vm, const tn_op *op, tn_match *match, const int *targets) {
  bool is_traced = vm->traced_thread == L;
  tn_check_stop(L, vm);
  if (match->tensor_flags | match->looseness) {
    if (match->tensor_flags & TN_DELETED) tn_raise_deleted(L);
    if (match->tensor_flags & TN_TRACED && !is_traced) tn_raise_escaped(L);
    if (op->primitive) tn_materialize_arguments(L, vm, op, match);
  }
  if (is_traced) call_hook(L, vm, TN_HOOK_DISPATCH, op, match);
  else if (op->primitive) tn_call_primitive(L, vm, op, match, targets);
  else if (match->tensor_flags & TN_META && op->reads_elements) call_hook(L, vm, TN_HOOK_ABSTRACT, op, match);
  else call_body(L, vm, op, match, targets);
}

/* The op's one result is a list, and so is its target. */
static void deliver_list(lua_State *L, tn_vm *vm, tn_variant variant, int target_list) {
  int result_list = lua_gettop(L), count = (int)lua_rawlen(L, result_list);
  if ((int)lua_rawlen(L, target_list) != count) tn_raise(L, "out must be a list of %d tensors", count);
  luaL_checkstack(L, 2 * count + LUA_MINSTACK, NULL);
  int *targets = lua_newuserdatauv(L, (size_t)count * sizeof *targets, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, target_list, i + 1);
    targets[i] = lua_gettop(L);
  }
  for (int i = 0; i < count; i++) lua_rawgeti(L, result_list, i + 1);
  tn_deliver(L, vm, variant, targets, count);
  lua_pushvalue(L, target_list);
}

/* NOLINTBEGIN(clang-analyzer-core.*): it cannot know that a variant has all the parameters of its base */

/* A factory makes its result in the dtype of `out`. Any other op with a `dtype` computes in that of `out` where it is
   the wider float, so that no digits are lost on the way. */
static void take_dtype_from_out(const tn_op *op, tn_match *match) {
  int place = -1;
  bool is_factory = true, has_layout = false;
  for (int i = 0; i < op->count; i++) {
    const tn_parameter *parameter = &op->parameters[i];
    if (parameter->type == TN_TYPE_DTYPE && !parameter->is_list && strcmp(parameter->name, "dtype") == 0) place = i;
    is_factory &= parameter->type != TN_TYPE_TENSOR;
    has_layout |= place >= 0 && strcmp(parameter->name, "layout") == 0;
  }
  if (place < 0 || !op->parameters[place].optional) return;
  if (match->slots[place] > 0 && !tn_is_none(&match->values[place])) return;
  tn_dtype dtype = match->values[op->count].tensor->dtype;
  if (!is_factory && !has_layout) {
    const tn_value *input = &match->values[0];
    bool is_inexact = tn_dtype_kind(dtype) >= TN_KIND_FLOAT;
    if (!is_inexact || input->kind != TN_VALUE_TENSOR || tn_promote(input->tensor->dtype, dtype) != dtype) return;
  }
  match->values[place] = (tn_value){.kind = TN_VALUE_DTYPE, .dtype = dtype};
}

static void take_device_from_out(const tn_op *op, tn_match *match) {
  int device = tn_device_of(match->values[op->count].tensor);
  for (int i = 0; device != TN_CPU && i < op->count; i++) {
    if (strcmp(op->parameters[i].name, "device") != 0 || !op->parameters[i].optional) continue;
    if (match->slots[i] > 0 && !tn_is_none(&match->values[i])) continue;
    match->values[i] = (tn_value){.kind = TN_VALUE_STRING, .string = tn_device_name(device)};
  }
}

/* NOLINTEND(clang-analyzer-core.*) */

static int call_variant(lua_State *L, tn_vm *vm, const tn_op *variant, tn_match *match) {
  const tn_op *op = variant->base;
  tn_variant kind = variant->variant;
  int count = op->result_count, first = kind == TN_OUT ? op->count : variant->written;
  bool is_list = op->results[0].is_list;
  int targets[TN_MAX_SCHEMA_RESULTS] = {0};
  for (int i = 0; i < count; i++) {
    if (tn_is_number(&match->values[first + i])) tn_raise(L, "cannot write to a number");
    targets[i] = match->slots[first + i];
  }
  if (kind == TN_OUT && count == 1 && !is_list) {
    take_dtype_from_out(op, match);
    take_device_from_out(op, match);
  }
  compute(L, vm, op, match, kind == TN_REPLACING || is_list ? NULL : targets);
  if (is_list) deliver_list(L, vm, kind, targets[0]);
  else if (count > 1 || !lua_rawequal(L, -1, targets[0])) tn_deliver(L, vm, kind, targets, count);
  return count;
}

static inline int call_matched(lua_State *L, tn_vm *vm, tn_match *match) {
  const tn_op *op = match->op;
  if (op->variant != TN_FUNCTIONAL) return call_variant(L, vm, op, match);
  compute(L, vm, op, match, NULL);
  return op->result_count;
}

int tn_call_op(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_op *op = tn_check_op(L, 1);
  tn_match match;
  if (!tn_match_tensors(L, op, lua_gettop(L), &match)) tn_match_call(L, vm, op, &match);
  return call_matched(L, vm, &match);
}

/* invoke(overload, ...) takes every argument by position. */
static int invoke(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_match match;
  tn_match_in_order(L, vm, tn_check_op(L, 1), lua_gettop(L), &match);
  return call_matched(L, vm, &match);
}

/* infer(overload, ...) is the same for an op with a primitive, but gives meta tensors, whatever its arguments are. */
static int infer(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_op *op = tn_check_op(L, 1);
  tn_match match;
  tn_match_in_order(L, vm, op, lua_gettop(L), &match);
  luaL_argexpected(L, op->primitive, 1, "op with a primitive");
  tn_materialize_arguments(L, vm, op, &match);
  match.tensor_flags |= TN_META | TN_TRACED; /* each argument stands for a real tensor, on its device */
  tn_call_primitive(L, vm, op, &match, NULL);
  return op->result_count;
}

static const struct {
  const char *metamethod, *op;
} operators[] = {
    {"__add", "add"},
    {"__sub", "sub"},
    {"__mul", "mul"},
    {"__div", "div"},
    {"__idiv", "floor_divide"},
    {"__mod", "remainder"},
    {"__pow", "pow"},
    {"__band", "bitwise_and"},
    {"__bor", "bitwise_or"},
    {"__bxor", "bitwise_xor"},
    {"__shl", "bitwise_left_shift"},
    {"__shr", "bitwise_right_shift"},
    {"__unm", "neg"},
    {"__bnot", "bitwise_not"},
};

/* Its upvalues after the state are its place in `operators` and, once it has been used, its op. */
static int apply_operator(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_op *op = lua_touserdata(L, lua_upvalueindex(3));
  if (!op) {
    lua_pushstring(L, operators[lua_tointeger(L, lua_upvalueindex(2))].op);
    tn_call_hook(L, vm, TN_HOOK_OPERATOR, 1, 1);
    op = tn_check_op(L, -1);
    lua_replace(L, lua_upvalueindex(3));
  }
  if (op->overloads[0]->count == 1) lua_settop(L, 1); /* Lua passes a unary operand twice */
  lua_pushvalue(L, lua_upvalueindex(3));
  lua_insert(L, 1);
  tn_match match;
  if (!tn_match_tensors(L, op, lua_gettop(L), &match)) {
    /* The matcher would take it for keywords. */
    if (lua_istable(L, 2) || lua_istable(L, 3))
      tn_raise(L, "an operand cannot be a table; make it a tensor with tn.tensor");
    tn_match_call(L, vm, op, &match);
  }
  return call_matched(L, vm, &match);
}

static void set_operators(lua_State *L, tn_vm *vm, int metatable) {
  tn_push_reference(L, metatable);
  for (int i = 0; i < TN_COUNT_OF(operators); i++) {
    lua_pushlightuserdata(L, vm);
    lua_pushinteger(L, i);
    lua_pushnil(L);
    lua_pushcclosure(L, apply_operator, 3);
    lua_setfield(L, -2, operators[i].metamethod);
  }
  lua_pop(L, 1);
}

void tn_open_calls(lua_State *L, tn_vm *vm) {
  set_operators(L, vm, vm->owning_metatable);
  set_operators(L, vm, vm->plain_metatable);
  tn_set_functions(L, vm, (luaL_Reg[]){{"invoke", invoke}, {"infer", infer}, {0}});
}
