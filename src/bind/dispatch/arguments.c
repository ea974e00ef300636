#include "bind/dispatch/arguments.h"

#include "bind/values/tensor.h"
#include "bind/values/values.h"

static int slot_of(const tn_match *match, int i) { return (int)tn_abs(match->slots[i]); }

/* Pushes item `k` of a list that was given as a table, as spread numbers, or as one number to repeat. */
static void push_item(lua_State *L, const tn_match *match, int i, int k) {
  int slot = slot_of(match, i);
  if (lua_istable(L, slot)) lua_rawgeti(L, slot, k + 1);
  else lua_pushvalue(L, i == match->op->spread && match->spread_count > 0 ? slot + k : slot);
}

static void normalise_item(lua_State *L, const tn_vm *vm, tn_type type) {
  if (lua_isnil(L, -1) || tn_is_none_value(L, vm, -1)) tn_push_reference(L, vm->none);
  else if (type == TN_TYPE_INT) lua_pushinteger(L, lua_tointeger(L, -1));
  else if (type == TN_TYPE_FLOAT) lua_pushnumber(L, lua_tonumber(L, -1));
  else if (type == TN_TYPE_DTYPE) lua_pushstring(L, tn_dtype_name(tn_check_dtype(L, vm, -1)));
  else return;
  lua_replace(L, -2);
}

static void push_list(lua_State *L, const tn_vm *vm, const tn_match *match, int i) {
  const tn_parameter *parameter = &match->op->parameters[i];
  bool is_plain =
      parameter->type != TN_TYPE_FLOAT && parameter->type != TN_TYPE_DTYPE && !parameter->has_optional_items;
  if (is_plain && match->looseness == 0 && match->slots[i] > 0 && lua_istable(L, match->slots[i])) {
    lua_pushvalue(L, match->slots[i]);
    return;
  }
  lua_createtable(L, match->values[i].count, 0);
  for (int k = 0; k < match->values[i].count; k++) {
    push_item(L, match, i, k);
    normalise_item(L, vm, parameter->type);
    lua_rawseti(L, -2, k + 1);
  }
}

void tn_push_arguments(lua_State *L, tn_vm *vm, const tn_match *match, int count) {
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  for (int i = 0; i < count; i++) {
    const tn_value *value = &match->values[i];
    if (tn_is_none(value)) {
      lua_pushnil(L);
    } else if (tn_is_number(value)) {
      if (match->op->parameters[i].type == TN_TYPE_TENSOR) tn_push_weak(L, vm, value);
      else tn_push_number(L, vm, value);
    } else if (value->kind >= TN_VALUE_INTEGERS) {
      push_list(L, vm, match, i);
    } else if (value->kind == TN_VALUE_DTYPE) {
      lua_pushstring(L, tn_dtype_name(value->dtype));
    } else {
      lua_pushvalue(L, slot_of(match, i));
    }
  }
}

void tn_materialize_arguments(lua_State *L, tn_vm *vm, const tn_op *op, tn_match *match) {
  for (int i = 0; i < op->count; i++) {
    tn_value *value = &match->values[i];
    char letter = op->parameters[i].letter;
    bool is_weak = value->kind == TN_VALUE_TENSOR && value->tensor->flags & TN_WEAK;
    if (!(letter == 'T' && is_weak) && !((letter == 'T' || letter == 'W') && tn_is_number(value))) continue;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (is_weak) lua_pushvalue(L, slot_of(match, i));
    else tn_push_weak(L, vm, value);
    if (letter == 'T') tn_call_hook(L, vm, TN_HOOK_MATERIALIZE, 1, 1);
    match->slots[i] = lua_gettop(L);
    *value = (tn_value){.kind = TN_VALUE_TENSOR, .tensor = tn_check_tensor(L, vm, -1)};
  }
}

static void *take_space(lua_State *L, tn_list_space *space, int count) {
  if (count > TN_COUNT_OF(space->items) - space->used) return lua_newuserdatauv(L, (size_t)count * sizeof(int64_t), 0);
  space->used += count;
  return &space->items[space->used - count];
}

/* A finalizer may have changed a table since it was matched, so nothing here trusts it. */
void tn_gather_lists(lua_State *L, tn_vm *vm, tn_match *match, int count, tn_list_space *space) {
  space->used = 0;
  for (int i = 0; i < count; i++) {
    tn_value *value = &match->values[i];
    if (value->kind < TN_VALUE_INTEGERS) continue;
    luaL_checkstack(L, (value->kind == TN_VALUE_TENSORS ? value->count : 0) + LUA_MINSTACK, NULL);
    void *items = take_space(L, space, value->count);
    value->integers = items;
    for (int k = 0; k < value->count; k++) {
      push_item(L, match, i, k);
      if (value->kind == TN_VALUE_TENSORS) {
        bool is_none = match->op->parameters[i].has_optional_items && !tn_test_tensor(L, -1);
        ((const tn_tensor **)items)[k] = is_none ? NULL : tn_check_tensor(L, vm, -1);
        continue;
      }
      if (value->kind == TN_VALUE_FLOATS) ((double *)items)[k] = lua_tonumber(L, -1);
      else ((int64_t *)items)[k] = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tointeger(L, -1);
      lua_pop(L, 1);
    }
  }
}
