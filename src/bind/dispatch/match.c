#include "bind/dispatch/match.h"

#include <string.h>

#include "bind/values/tensor.h"
#include "bind/values/values.h"

enum { EMPTY_KEYWORDS = 1, NUMBER_FOR_TENSOR = 2, FLOAT_FOR_INT = 4 };
enum { FIRST_ARGUMENT = 2, MAX_LIST_ITEMS = 1 << 19 };

typedef enum { FITS, TOO_MANY, MISSING, WRONG_TYPE, WRONG_ITEM, UNKNOWN_KEYWORD, GIVEN_TWICE, WRONG_OUT_LIST } verdict;

typedef struct {
  lua_State *L;
  tn_vm *vm;
  int top;
  bool ends_in_keywords; /* or in an empty table, which may be either */
  bool ends_in_empty;
  bool by_name, in_order;

  /* About the last mismatch. */
  int parameter, item;
  const char *keyword;
} call_site;

static bool read_integer(lua_State *L, int index, tn_value *value, tn_match *match) {
  int is_whole = lua_type(L, index) == LUA_TNUMBER;
  if (is_whole) *value = tn_integer(lua_tointegerx(L, index, &is_whole));
  if (is_whole && !lua_isinteger(L, index)) match->looseness |= FLOAT_FOR_INT;
  return is_whole;
}

__attribute__((always_inline)) static inline bool read_single(lua_State *L, tn_vm *vm, tn_type type, int index,
                                                              tn_value *value, tn_match *match) {
  switch (type) {
  case TN_TYPE_TENSOR:
    value->kind = TN_VALUE_TENSOR;
    value->tensor = tn_test_tensor(L, index);
    if (value->tensor) match->tensor_flags |= value->tensor->flags;
    return value->tensor != NULL;
  case TN_TYPE_SCALAR: return tn_to_number(L, index, value);
  case TN_TYPE_INT: return read_integer(L, index, value, match);
  case TN_TYPE_FLOAT: *value = tn_float(lua_tonumber(L, index)); return lua_type(L, index) == LUA_TNUMBER;
  case TN_TYPE_BOOL: return lua_isboolean(L, index) && tn_to_number(L, index, value);
  case TN_TYPE_STRING:
    if (lua_type(L, index) != LUA_TSTRING) return false;
    *value = (tn_value){.kind = TN_VALUE_STRING, .string = lua_tostring(L, index)};
    return true;
  case TN_TYPE_DTYPE:
    *value = (tn_value){.kind = TN_VALUE_DTYPE, .dtype = tn_to_dtype(L, vm, index)};
    return value->dtype != TN_NO_DTYPE;
  case TN_TYPE_GENERATOR:
    *value = (tn_value){.kind = TN_VALUE_GENERATOR, .generator = tn_to_generator(L, index)};
    return value->generator != NULL;
  default: *value = (tn_value){.kind = TN_VALUE_STRING}; return !lua_isnil(L, index) && !tn_is_none_value(L, vm, index);
  }
}

static bool is_empty_table(lua_State *L, int index) {
  lua_pushnil(L);
  if (!lua_next(L, index)) return true;
  lua_pop(L, 2);
  return false;
}

static tn_value list_value(const tn_parameter *parameter, int count) {
  tn_value_kind kind = parameter->type == TN_TYPE_FLOAT ? TN_VALUE_FLOATS : TN_VALUE_INTEGERS;
  return (tn_value){.kind = parameter->type == TN_TYPE_TENSOR ? TN_VALUE_TENSORS : kind, .count = count};
}

static verdict read_list(call_site *site, const tn_parameter *parameter, int index, tn_value *value, tn_match *match) {
  lua_State *L = site->L;
  match->has_lists = true;
  if (!lua_istable(L, index)) {
    bool repeats = parameter->repeat > 0 && parameter->type != TN_TYPE_TENSOR;
    if (!repeats || !read_single(L, site->vm, parameter->type, index, value, match)) return WRONG_TYPE;
    *value = list_value(parameter, parameter->repeat);
    return FITS;
  }
  lua_Unsigned count = lua_rawlen(L, index);
  if (count > MAX_LIST_ITEMS) tn_raise(L, "a list may have at most %d items", MAX_LIST_ITEMS);
  if (count == 0 && !is_empty_table(L, index)) return WRONG_TYPE;
  for (site->item = 1; site->item <= (int)count; site->item++) {
    bool is_none = lua_rawgeti(L, index, site->item) == LUA_TNIL || tn_is_none_value(L, site->vm, -1);
    bool fits = is_none ? parameter->has_optional_items : read_single(L, site->vm, parameter->type, -1, value, match);
    lua_pop(L, 1);
    if (!fits) return WRONG_ITEM;
  }
  *value = list_value(parameter, (int)count);
  return FITS;
}

static verdict read_default(call_site *site, const tn_op *op, int i, tn_match *match) {
  const tn_parameter *parameter = &op->parameters[i];
  match->slots[i] = 0;
  if (parameter->has_simple_default) {
    match->values[i] = parameter->fallback;
    return FITS;
  }
  if (!parameter->has_default) return MISSING;
  lua_State *L = site->L;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_push_op_value(L, op, TN_OP_SCHEMA);
  lua_getfield(L, -1, "defaults");
  lua_rawgeti(L, -1, i + 1);
  lua_replace(L, -3);
  lua_pop(L, 1);
  int slot = lua_gettop(L);
  match->slots[i] = -slot; /* marks a table that a body must not be able to change */
  if (parameter->is_list) return read_list(site, parameter, slot, &match->values[i], match);
  return read_single(L, site->vm, parameter->type, slot, &match->values[i], match) ? FITS : WRONG_TYPE;
}

static verdict read_spread(call_site *site, int i, tn_match *match) {
  for (int k = 0; k < match->spread_count; k++) {
    if (read_integer(site->L, match->slots[i] + k, &match->values[i], match)) continue;
    match->slots[i] += k;
    return WRONG_TYPE;
  }
  match->values[i] = (tn_value){.kind = TN_VALUE_INTEGERS, .count = match->spread_count};
  match->has_lists = true;
  return FITS;
}

static verdict read_other_argument(call_site *site, const tn_op *op, int i, tn_match *match) {
  lua_State *L = site->L;
  const tn_parameter *parameter = &op->parameters[i];
  tn_value *value = &match->values[i];
  int slot = match->slots[i];
  if (!parameter->is_list && parameter->type != TN_TYPE_TENSOR &&
      read_single(L, site->vm, parameter->type, slot, value, match))
    return FITS;
  bool is_nil = lua_isnil(L, slot);
  if (parameter->optional && (is_nil || tn_is_none_value(L, site->vm, slot))) {
    *value = (tn_value){.kind = TN_VALUE_NONE};
    return FITS;
  }
  if (is_nil) return read_default(site, op, i, match);
  if (parameter->is_list) {
    if (i != op->spread || lua_istable(L, slot)) return read_list(site, parameter, slot, value, match);
    if (match->spread_count == 0 && parameter->repeat > 0) return read_list(site, parameter, slot, value, match);
    match->spread_count = (int)tn_max(match->spread_count, 1);
    return read_spread(site, i, match);
  }
  match->looseness |= NUMBER_FOR_TENSOR;
  return parameter->type == TN_TYPE_TENSOR && tn_to_number(L, slot, value) ? FITS : WRONG_TYPE;
}

/* The commonest cases, kept small enough to inline. */
static inline verdict read_argument(call_site *site, const tn_op *op, int i, tn_match *match) {
  lua_State *L = site->L;
  const tn_parameter *parameter = &op->parameters[i];
  tn_value *value = &match->values[i];
  int slot = match->slots[i];
  if (slot == 0 && parameter->has_simple_default) {
    *value = parameter->fallback;
    return FITS;
  }
  if (slot == 0) return read_default(site, op, i, match);
  if (parameter->type == TN_TYPE_TENSOR && !parameter->is_list &&
      read_single(L, site->vm, TN_TYPE_TENSOR, slot, value, match)) {
    return FITS;
  }
  return read_other_argument(site, op, i, match);
}

/* Gives parameter `i` the value on top of the stack, which stays there. */
static verdict give_by_keyword(call_site *site, int i, tn_match *match) {
  site->parameter = i;
  if (match->slots[i] != 0 && !lua_isnil(site->L, match->slots[i])) return GIVEN_TWICE;
  match->slots[i] = lua_gettop(site->L);
  return FITS;
}

/* `out` names all the targets together, whatever their own names. */
static verdict give_targets(call_site *site, const tn_op *op, tn_match *match) {
  lua_State *L = site->L;
  int first = op->count - op->target_count, list = lua_gettop(L);
  if (op->target_count == 1) return give_by_keyword(site, first, match);
  if (!lua_istable(L, list) || (int)lua_rawlen(L, list) != op->target_count) return WRONG_OUT_LIST;
  verdict result = FITS;
  for (int k = 0; k < op->target_count && result == FITS; k++) {
    lua_rawgeti(L, list, k + 1);
    result = give_by_keyword(site, first + k, match);
  }
  return result;
}

static verdict place_keywords(call_site *site, const tn_op *op, tn_match *match) {
  lua_State *L = site->L;
  luaL_checkstack(L, 2 * TN_MAX_ARGUMENTS + LUA_MINSTACK, NULL);
  for (lua_pushnil(L); lua_next(L, site->top);) {
    int key = lua_gettop(L) - 1, i = 0;
    const char *keyword = site->keyword = lua_tostring(L, key);
    for (; i < op->count; i++) {
      const tn_parameter *parameter = &op->parameters[i];
      if (strcmp(parameter->name, keyword) == 0 || (parameter->alias && strcmp(parameter->alias, keyword) == 0)) break;
    }
    verdict result = UNKNOWN_KEYWORD;
    if (i < op->count) result = give_by_keyword(site, i, match);
    else if (strcmp(keyword, "out") == 0 && op->target_count > 0) result = give_targets(site, op, match);
    else if (strcmp(keyword, "out") == 0 && tn_is_none_value(L, site->vm, -1)) result = FITS;
    if (result != FITS) return result;
    lua_pushvalue(L, key);
  }
  return FITS;
}

static inline verdict place_positionals(call_site *site, const tn_op *op, int count, tn_match *match) {
  int room = site->in_order ? op->count : op->positional_count;
  for (int i = 0; i < op->count; i++) match->slots[i] = i < count && i < room ? FIRST_ARGUMENT + i : 0;
  while (count > room && lua_isnil(site->L, FIRST_ARGUMENT + count - 1)) count--;
  if (count <= room) return FITS;
  bool ends_in_targets = site->by_name && op->target_count > 0 && !lua_isnumber(site->L, FIRST_ARGUMENT + count - 1);
  if (ends_in_targets && (count == op->count || count == room + op->target_count)) {
    for (int back = 1; back <= count - room; back++) match->slots[op->count - back] = FIRST_ARGUMENT + count - back;
    return FITS;
  }
  if (op->spread < 0 || lua_type(site->L, FIRST_ARGUMENT + op->spread) != LUA_TNUMBER) return TOO_MANY;
  match->spread_count = count - op->spread;
  return FITS;
}

static inline verdict try_overload(call_site *site, const tn_op *op, tn_match *match) {
  match->op = op;
  match->count = op->count;
  match->spread_count = 0;
  match->tensor_flags = match->looseness = 0;
  match->has_lists = false;
  int count = site->top - 1;
  bool has_keywords = site->ends_in_keywords;
  if (site->ends_in_empty) {
    has_keywords = count > op->positional_count || !op->parameters[count - 1].is_list;
    match->looseness = has_keywords ? EMPTY_KEYWORDS : 0;
  }
  verdict result = place_positionals(site, op, count - has_keywords, match);
  if (result == FITS && has_keywords) result = place_keywords(site, op, match);
  for (int i = 0; i < op->count && result == FITS; i++) {
    site->parameter = i;
    result = read_argument(site, op, i, match);
  }
  return result;
}

static void look_for_keywords(call_site *site) {
  lua_State *L = site->L;
  if (site->top < FIRST_ARGUMENT || !lua_istable(L, site->top)) return;
  if (!lua_getmetatable(L, site->top)) {
    int keys = 0;
    site->ends_in_keywords = true;
    for (lua_pushnil(L); site->ends_in_keywords && lua_next(L, site->top); lua_pop(L, 1), keys++) {
      site->ends_in_keywords = lua_type(L, -2) == LUA_TSTRING;
    }
    site->ends_in_empty = keys == 0;
  }
  lua_settop(L, site->top);
}

static bool asks_for_out(const call_site *site) {
  if (!site->ends_in_keywords) return false;
  lua_pushliteral(site->L, "out");
  bool asks = lua_rawget(site->L, site->top) != LUA_TNIL && !tn_is_none_value(site->L, site->vm, -1);
  lua_pop(site->L, 1);
  return asks;
}

static void push_reason(call_site *site, const tn_op *op) {
  lua_State *L = site->L;
  tn_match match = {0};
  verdict result = try_overload(site, op, &match);
  const tn_parameter *parameter = &op->parameters[site->parameter];
  if (result == TOO_MANY) {
    lua_pushfstring(L, "too many arguments: it takes %d by position", op->positional_count);
  } else if (result == MISSING) {
    lua_pushfstring(L, "the argument '%s' is missing", parameter->text);
  } else if (result == UNKNOWN_KEYWORD) {
    lua_pushfstring(L, "unknown keyword '%s'", site->keyword);
  } else if (result == GIVEN_TWICE) {
    lua_pushfstring(L, "the argument '%s' is given twice", parameter->text);
  } else if (result == WRONG_OUT_LIST) {
    lua_pushfstring(L, "out must be a list of %d tensors", op->target_count);
  } else if (result == WRONG_ITEM) {
    lua_rawgeti(L, (int)tn_abs(match.slots[site->parameter]), site->item);
    lua_pushfstring(L, "item %d of the argument '%s' cannot be %s", site->item, parameter->text,
                    tn_value_text(L, site->vm, -1).text);
  } else {
    tn_text given = tn_value_text(L, site->vm, (int)tn_abs(match.slots[site->parameter]));
    lua_pushfstring(L, "the argument '%s' cannot be %s%s", parameter->text, given.text,
                    parameter->type == TN_TYPE_DTYPE ? ", which is not a dtype" : "");
  }
}

/* Hands the registry each candidate's schema and reason. */
__attribute__((noreturn, cold)) static void raise_mismatch(call_site *site, const tn_op *const *ops, int count) {
  lua_State *L = site->L;
  lua_settop(L, site->top);
  bool wants_out = asks_for_out(site), has_wanted = false;
  for (int i = 0; i < count; i++) has_wanted |= (ops[i]->target_count > 0) == wants_out;
  lua_newtable(L);
  int report = lua_gettop(L), length = 0;
  for (int i = 0; i < count && ops[i]->is_defined; i++) {
    if (has_wanted && (ops[i]->target_count > 0) != wants_out) continue;
    push_reason(site, ops[i]);
    lua_rawseti(L, report, ++length);
    tn_push_op_value(L, ops[i], TN_OP_SCHEMA);
    lua_rawseti(L, report, ++length);
    lua_settop(L, report);
  }
  tn_call_hook(L, site->vm, TN_HOOK_EXPLAIN_MISMATCH, 1, 1);
  tn_raise_top(L);
}

static void check_defined(lua_State *L, const tn_op *op) {
  if (!op->is_defined) tn_raise(L, "this op is no longer defined, because its library was closed");
}

void tn_match_call(lua_State *L, tn_vm *vm, const tn_op *called, tn_match *match) {
  call_site site = {.L = L, .vm = vm, .top = lua_gettop(L)};
  check_defined(L, called);
  look_for_keywords(&site);
  if (!called->is_packet && called->out && asks_for_out(&site)) called = called->out;
  const tn_op *const *ops = called->is_packet ? (const tn_op *const *)called->overloads : &called;
  int count = called->is_packet ? called->count : 1;
  site.by_name = count == 1;
  const tn_op *best = NULL;
  unsigned best_looseness = ~0u;
  for (int i = 0; i < count; i++) {
    if (ops[i]->target_count > 0 && !site.by_name && !site.ends_in_keywords) continue;
    if (try_overload(&site, ops[i], match) == FITS) {
      if (match->looseness == 0 || count == 1) return;
      if (match->looseness < best_looseness) best = ops[i];
      best_looseness = (unsigned)tn_min(best_looseness, match->looseness);
    }
    lua_settop(L, site.top);
  }
  if (!best || try_overload(&site, best, match) != FITS) raise_mismatch(&site, ops, count);
}

void tn_match_in_order(lua_State *L, tn_vm *vm, const tn_op *op, int last, tn_match *match) {
  call_site site = {.L = L, .vm = vm, .top = last, .in_order = true};
  check_defined(L, op);
  luaL_argexpected(L, !op->is_packet, 1, "overload");
  if (try_overload(&site, op, match) != FITS) raise_mismatch(&site, &op, 1);
}

bool tn_result_fits(lua_State *L, tn_vm *vm, const tn_parameter *result, int index) {
  call_site site = {.L = L, .vm = vm};
  tn_match match;
  match.tensor_flags = match.looseness = 0;
  tn_value value;
  bool fits = result->is_list ? lua_istable(L, index) && read_list(&site, result, index, &value, &match) == FITS
                              : read_single(L, vm, result->type, index, &value, &match);
  if (match.tensor_flags & TN_DELETED) tn_raise_deleted(L);
  return fits || (result->optional && (lua_isnil(L, index) || tn_is_none_value(L, vm, index)));
}
