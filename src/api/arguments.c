/* From the host's values to Lua's. */
#include "api/conversion.h"
#include "api/tensors.h"
#include "bind/values/values.h"

enum { MAX_ARGUMENTS = 1 << 16, MAX_VALUES = 1 << 24 };

typedef struct {
  lua_State *L;
  tenon_vm *vm;
  int generators;
  size_t values_left; /* lists may share their items, so depth alone does not bound the work */
} pusher;

static void push_value(pusher *p, const tenon_value *value, int depth);

static void push_item(pusher *p, const tenon_value *item, int depth) {
  if (item->type == TENON_TYPE_NIL) tn_push_reference(p->L, p->vm->state->none);
  else push_value(p, item, depth + 1);
}

static void check_items(pusher *p, const void *items, size_t count) {
  if (count > 0 && !items) tn_raise(p->L, "a value has a count of %zu, but points to NULL", count);
  if (count > p->values_left) tn_raise(p->L, "the arguments hold more than %d values", MAX_VALUES);
  p->values_left -= count;
}

static void push_list(pusher *p, const tenon_value *list, int depth) {
  check_items(p, list->as.items, list->count);
  lua_createtable(p->L, (int)list->count, 0);
  for (size_t i = 0; i < list->count; i++) {
    push_item(p, &list->as.items[i], depth);
    lua_rawseti(p->L, -2, (lua_Integer)i + 1);
  }
}

static const char *name_of(const pusher *p, const tenon_field *field) {
  if (!field->name) tn_raise(p->L, "a field's name is NULL");
  return field->name;
}

static void push_record(pusher *p, const tenon_value *record, int depth) {
  check_items(p, record->as.fields, record->count);
  lua_createtable(p->L, 0, (int)record->count);
  for (size_t i = 0; i < record->count; i++) {
    const tenon_field *field = &record->as.fields[i];
    if (lua_getfield(p->L, -1, name_of(p, field)) != LUA_TNIL) tn_raise(p->L, "'%.60s' is given twice", field->name);
    lua_pop(p->L, 1);
    push_item(p, &field->value, depth);
    lua_setfield(p->L, -2, field->name);
  }
}

static void push_union(pusher *p, const tenon_field *tagged, int depth) {
  check_items(p, tagged, 1);
  lua_createtable(p->L, 0, 2);
  lua_pushstring(p->L, name_of(p, tagged));
  lua_setfield(p->L, -2, "tag");
  push_value(p, &tagged->value, depth + 1);
  lua_setfield(p->L, -2, "value");
}

static void push_random(pusher *p, tenon_random *random) {
  lua_State *L = p->L;
  check_items(p, random, 1);
  if (lua_isnil(L, p->generators)) {
    lua_newtable(L);
    lua_replace(L, p->generators);
  }
  if (lua_rawgetp(L, p->generators, random) != LUA_TNIL) return;
  lua_pop(L, 1);
  tn_push_generator(L, (tn_generator){random->seed, random->draws});
  lua_pushvalue(L, -1);
  lua_rawsetp(L, p->generators, random);
}

static void push_value(pusher *p, const tenon_value *value, int depth) {
  lua_State *L = p->L;
  if (depth > TN_MAX_NESTING) tn_raise(L, "the arguments are nested more than %d deep", TN_MAX_NESTING);
  luaL_checkstack(L, 4, NULL);
  switch (value->type) {
  case TENON_TYPE_NIL: lua_pushnil(L); break;
  case TENON_TYPE_BOOLEAN: lua_pushboolean(L, value->as.boolean); break;
  case TENON_TYPE_INTEGER: lua_pushinteger(L, value->as.integer); break;
  case TENON_TYPE_NUMBER: lua_pushnumber(L, value->as.number); break;
  case TENON_TYPE_COMPLEX:
    tn_push_number(L, p->vm->state,
                   &(tn_value){TN_VALUE_COMPLEX, .real = value->as.parts[0], .imaginary = value->as.parts[1]});
    break;
  case TENON_TYPE_STRING:
    check_items(p, value->as.string, value->count > 0);
    lua_pushlstring(L, value->as.string, value->count);
    break;
  case TENON_TYPE_DTYPE:
    if (!lua_pushstring(L, tenon_dtype_name(value->as.dtype))) {
      tn_raise(L, "unknown dtype: the number %d", (int)value->as.dtype);
    }
    break;
  case TENON_TYPE_TENSOR: tn_push_host_tensor(L, p->vm->state, value->as.tensor); break;
  case TENON_TYPE_LIST:
  case TENON_TYPE_TUPLE: push_list(p, value, depth); break;
  case TENON_TYPE_RECORD: push_record(p, value, depth); break;
  case TENON_TYPE_UNION: push_union(p, value->as.fields, depth); break;
  case TENON_TYPE_RANDOM: push_random(p, value->as.random); break;
  case TENON_TYPE_OBJECT: tn_push_object(L, p->vm, value->as.object); break;
  default: tn_raise(L, "an argument has the unknown type %d", (int)value->type);
  }
}

void tn_push_values(lua_State *L, tenon_vm *vm, const tenon_value *values, size_t count, int generators) {
  if (count > MAX_ARGUMENTS) tn_raise(L, "a call may have at most %d arguments", MAX_ARGUMENTS);
  pusher p = {L, vm, generators, MAX_VALUES};
  check_items(&p, values, count);
  for (size_t i = 0; i < count; i++) push_value(&p, &values[i], 0);
}

void tn_update_random_states(lua_State *L, int generators) {
  if (lua_isnil(L, generators)) return;
  luaL_checkstack(L, 2, NULL);
  for (lua_pushnil(L); lua_next(L, generators); lua_pop(L, 1)) {
    const tn_generator *state = tn_to_generator(L, -1);
    *(tenon_random *)lua_touserdata(L, -2) = (tenon_random){state->seed, state->draws};
  }
}
