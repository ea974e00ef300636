/* Fills op descriptors from the registry's tables. */
#include "bind/dispatch/op.h"

#include <string.h>

#include "bind/values/values.h"
#include "prims/table.h"

#define METATABLE "tenon.Op"
#define REGISTERED_PRIMITIVES "tenon.primitives"

/* These read a field of the table on top of the stack. */
static bool flag_field(lua_State *L, const char *key) {
  lua_getfield(L, -1, key);
  bool flag = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return flag;
}

static int integer_field(lua_State *L, const char *key) {
  lua_getfield(L, -1, key);
  int integer = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return integer;
}

static const char *string_field(lua_State *L, const char *key) {
  const char *string = lua_getfield(L, -1, key) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
  lua_pop(L, 1);
  return string;
}

static int option_field(lua_State *L, const char *key, const char *const *options) {
  lua_getfield(L, -1, key);
  int option = luaL_checkoption(L, lua_gettop(L), options[0], options);
  lua_pop(L, 1);
  return option;
}

static tn_op *op_field(lua_State *L, const char *key) {
  lua_getfield(L, -1, key);
  tn_op *op = tn_test_op(L, -1);
  lua_pop(L, 1);
  return op;
}

static void read_parameter(lua_State *L, const tn_vm *vm, tn_parameter *parameter) {
  static const char *const types[] = {"tensor", "scalar", "int",       "float", "bool",
                                      "string", "dtype",  "generator", "any",   NULL};
  *parameter = (tn_parameter){
      .name = string_field(L, "name"),
      .alias = string_field(L, "keyword_alias"),
      .text = string_field(L, "text"),
      .type = (uint8_t)option_field(L, "kind", types),
      .repeat = (uint8_t)integer_field(L, "size"),
      .optional = flag_field(L, "optional"),
      .is_list = flag_field(L, "list"),
      .has_optional_items = flag_field(L, "optional_items"),
      .is_aliased = flag_field(L, "alias"),
  };
  parameter->has_default = lua_getfield(L, -1, "default") != LUA_TNIL;
  parameter->has_simple_default = tn_is_none_value(L, vm, -1) || tn_to_number(L, -1, &parameter->fallback);
  lua_pop(L, 1);
}

static int read_parameters(lua_State *L, const tn_vm *vm, const char *key, tn_parameter *parameters, int limit) {
  lua_getfield(L, -1, key);
  int count = (int)luaL_len(L, -1);
  if (count > limit) tn_raise(L, "an op may have at most %d %s", limit, key);
  for (int i = 0; i < count; i++) {
    lua_geti(L, -1, i + 1);
    read_parameter(L, vm, &parameters[i]);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return count;
}

static int count_leading_tensors(const tn_op *op) {
  int count = 0;
  for (int i = 0; i < op->count; i++) {
    const tn_parameter *parameter = &op->parameters[i];
    if (parameter->has_simple_default) continue;
    if (i > count || i >= op->positional_count || parameter->type != TN_TYPE_TENSOR || parameter->is_list) return 0;
    count++;
  }
  return count;
}

/* new_op(name, record, is_permanent) */
static int new_op(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  bool is_permanent = lua_toboolean(L, 3);
  tn_op *op = lua_newuserdatauv(L, sizeof *op, TN_OP_USER_VALUES);
  memset(op, 0, sizeof *op);
  op->magic = TN_OP_MAGIC;
  op->reference = LUA_NOREF;
  snprintf(op->name, sizeof op->name, "%s", name);
  luaL_setmetatable(L, METATABLE);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, -2, TN_OP_RECORD);
  if (is_permanent) {
    lua_pushvalue(L, -1);
    op->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  return 1;
}

/* set_overloads(packet, list). An empty list takes the name back. */
static int set_overloads(lua_State *L) {
  tn_op *packet = tn_check_op(L, 1);
  int count = (int)luaL_len(L, 2);
  if (count > TN_MAX_OVERLOADS) tn_raise(L, "an op may have at most %d overloads", TN_MAX_OVERLOADS);
  for (int i = 0; i < count; i++) {
    lua_geti(L, 2, i + 1);
    packet->overloads[i] = tn_check_op(L, -1);
    lua_pop(L, 1);
  }
  packet->count = count;
  packet->is_packet = true;
  packet->is_defined = count > 0;
  return 0;
}

/* set_schema(overload, schema, {variant, base, out, written}). With no schema, it takes the overload back. */
static int set_schema(lua_State *L) {
  static const char *const variants[] = {"functional", "inplace", "replace", "out", NULL};
  tn_op *op = tn_check_op(L, 1);
  op->is_defined = false;
  if (lua_isnoneornil(L, 2)) return 0;
  lua_settop(L, 3);
  op->variant = (tn_variant)option_field(L, "variant", variants);
  op->base = op_field(L, "base");
  op->out = op_field(L, "out");
  op->written = integer_field(L, "written") - 1;
  op->primitive = NULL;
  lua_getiuservalue(L, 1, TN_OP_SCHEMA);
  op->version += !lua_rawequal(L, 2, -1);
  lua_settop(L, 2);
  op->count = read_parameters(L, tn_vm_of(L), "arguments", op->parameters, TN_MAX_ARGUMENTS);
  op->result_count = read_parameters(L, tn_vm_of(L), "results", op->results, TN_MAX_SCHEMA_RESULTS);
  op->positional_count = integer_field(L, "positional_count");
  op->target_count = integer_field(L, "target_count");
  op->tensor_count = count_leading_tensors(op);
  op->spread = integer_field(L, "spread") - 1;
  lua_setiuservalue(L, 1, TN_OP_SCHEMA);
  op->is_defined = true;
  return 0;
}

static bool takes(char letter, const tn_parameter *parameter) {
  static const char *const single[] = {"TWN", "sN", "isN", "fsN", "bsN", "w", "d", "g", ""}; /* by tn_type */
  if (!parameter->is_list) return strchr(single[parameter->type], letter) != NULL;
  if (parameter->type == TN_TYPE_TENSOR) return letter == 'M' || (letter == 'L' && !parameter->has_optional_items);
  if (parameter->has_optional_items) return false;
  if (parameter->type == TN_TYPE_FLOAT) return letter == 'F';
  return letter == 'I' && (parameter->type == TN_TYPE_INT || parameter->type == TN_TYPE_BOOL);
}

static bool fit_signature(tn_op *op, const char *signature) {
  for (int i = 0; i < op->count; i++) {
    tn_parameter *parameter = &op->parameters[i];
    parameter->letter = *signature++;
    bool admits_none = *signature == '?';
    if (!takes(parameter->letter, parameter) || (parameter->optional && !admits_none)) return false;
    signature += admits_none;
  }
  return *signature == '>' && (int)strlen(signature + 1) == op->result_count;
}

void tn_register_primitive(lua_State *L, const char *name, const tn_primitive *primitive) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, REGISTERED_PRIMITIVES);
  lua_pushlightuserdata(L, (void *)primitive);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

const tn_primitive *tn_primitive_named(lua_State *L, const char *name) {
  const tn_primitive *primitive = tn_find_primitive(name);
  if (primitive) return primitive;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, REGISTERED_PRIMITIVES);
  lua_getfield(L, -1, name);
  primitive = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return primitive;
}

/* set_impl(overload, primitive_name or body or nil, reads_elements) */
static int set_impl(lua_State *L) {
  tn_op *op = tn_check_op(L, 1);
  op->primitive = NULL;
  op->reads_elements = lua_toboolean(L, 3);
  lua_settop(L, 2);
  if (lua_type(L, 2) == LUA_TSTRING) {
    const tn_primitive *primitive = tn_primitive_named(L, lua_tostring(L, 2));
    if (!primitive) tn_raise(L, "%s: there is no primitive '%s'", op->name, lua_tostring(L, 2));
    if (!fit_signature(op, primitive->signature)) {
      tn_raise(L, "%s: the schema does not fit the primitive '%s' (%s)", op->name, primitive->name,
               primitive->signature);
    }
    op->primitive = primitive;
    lua_pushnil(L);
  }
  lua_setiuservalue(L, 1, TN_OP_BODY);
  return 0;
}

/* primitive_traits(name) */
static int primitive_traits(lua_State *L) {
  static const char *const names[] = {"view",          "any_target",      "elementwise",
                                      "updates_first", "value_dependent", "uses_generator"};
  const tn_primitive *primitive = tn_primitive_named(L, luaL_checkstring(L, 1));
  if (!primitive) tn_raise(L, "there is no primitive '%s'", lua_tostring(L, 1));
  lua_newtable(L);
  for (int bit = 0; bit < TN_COUNT_OF(names); bit++) {
    lua_pushboolean(L, (int)(primitive->traits >> bit & 1));
    lua_setfield(L, -2, names[bit]);
  }
  return 1;
}

/* record_of(value): the registry's record, if the value is an op. */
static int record_of(lua_State *L) {
  if (tn_test_op(L, 1)) lua_getiuservalue(L, 1, TN_OP_RECORD);
  else lua_pushnil(L);
  return 1;
}

/* A packet's record lists its overloads by name. Anything else is the registry's to answer. */
static int index_op(lua_State *L) {
  tn_check_op(L, 1);
  lua_settop(L, 2);
  lua_getiuservalue(L, 1, TN_OP_RECORD);
  if (lua_getfield(L, -1, "by_overload") == LUA_TTABLE) {
    lua_pushvalue(L, 2);
    if (lua_rawget(L, -2) != LUA_TNIL) return 1;
  }
  lua_settop(L, 2);
  tn_call_hook(L, tn_vm_of(L), TN_HOOK_INDEX_OP, 2, 1);
  return 1;
}

static int op_text(lua_State *L) {
  tn_check_op(L, 1);
  lua_settop(L, 1);
  tn_call_hook(L, tn_vm_of(L), TN_HOOK_FORMAT_OP, 1, 1);
  return 1;
}

static const char *name_of_op(lua_State *L, int index) {
  const tn_op *op = tn_test_op(L, index);
  return op ? op->name : NULL;
}

void tn_open_ops(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"new_op", new_op},
      {"set_overloads", set_overloads},
      {"set_schema", set_schema},
      {"set_impl", set_impl},
      {"primitive_traits", primitive_traits},
      {"record_of", record_of},
      {0},
  };
  static const luaL_Reg metamethods[] = {{"__call", tn_call_op}, {"__index", index_op}, {"__tostring", op_text}, {0}};
  vm->name_of_op = name_of_op;
  tn_set_functions(L, vm, functions);
  tn_new_metatable(L, vm, METATABLE, metamethods);
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
}
