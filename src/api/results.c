/* From Lua's values to the host's. A script's tables are read raw, and may change under a finalizer meanwhile. */
#include <stdlib.h>
#include <string.h>

#include "api/conversion.h"
#include "api/tensors.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

/* A small table that holds one value many times can stand for a huge result. */
enum { MEGABYTE = 1 << 20, MAX_EXPANSION = 256 * MEGABYTE, BLOCK_OVERHEAD = 32 };

typedef struct {
  lua_State *L;
  tenon_vm *vm;
  int64_t bytes;
} reader;

static void spend(reader *r, size_t bytes) {
  r->bytes += (int64_t)bytes + BLOCK_OVERHEAD;
  if (r->bytes < MEGABYTE) return;
  int64_t limit = r->vm->state->memory_limit > 0 ? tn_min(r->vm->state->memory_limit, MAX_EXPANSION) : MAX_EXPANSION;
  if (r->bytes - (int64_t)lua_gc(r->L, LUA_GCCOUNT) * 1024 > limit) {
    tn_raise(r->L, "the result is too large to give to the host; return its data as tensors");
  }
}

static void *allocate(reader *r, size_t count, size_t size) {
  spend(r, count * size);
  void *memory = calloc(count + (count == 0), size);
  if (!memory) tn_raise_out_of_memory(r->L);
  return memory;
}

static char *copy_string(reader *r, int index) {
  size_t length;
  const char *text = lua_tolstring(r->L, index, &length);
  return memcpy(allocate(r, length + 1, 1), text, length);
}

static void read_value(reader *r, int index, tenon_value *value, int depth);

static bool is_name(lua_State *L, int index) {
  return lua_type(L, index) == LUA_TSTRING && strlen(lua_tostring(L, index)) == lua_rawlen(L, index);
}

static int push_raw_field(lua_State *L, int table, const char *name) {
  lua_pushstring(L, name);
  return lua_rawget(L, table);
}

static tenon_type type_of_table(lua_State *L, int table, size_t *count) {
  if (lua_getmetatable(L, table)) return TENON_TYPE_OBJECT;
  size_t names = 0, places = 0, length = lua_rawlen(L, table);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), ++*count) {
    names += is_name(L, -2);
    places += lua_isinteger(L, -2) && (lua_Unsigned)lua_tointeger(L, -2) - 1 < length;
  }
  if (places == *count && length == *count) return TENON_TYPE_LIST;
  if (names < *count) return TENON_TYPE_OBJECT;
  size_t with_value = push_raw_field(L, table, "value") != LUA_TNIL;
  push_raw_field(L, table, "tag");
  return is_name(L, -1) && *count == 1 + with_value ? TENON_TYPE_UNION : TENON_TYPE_RECORD;
}

static void read_list(reader *r, int table, size_t count, tenon_value *list, int depth) {
  tenon_value *items = allocate(r, count, sizeof *items);
  *list = (tenon_value){TENON_TYPE_LIST, count, .as.items = items};
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(r->L, table, (lua_Integer)i + 1);
    read_value(r, lua_gettop(r->L), &items[i], depth);
    lua_pop(r->L, 1);
  }
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const tenon_field *)a)->name, ((const tenon_field *)b)->name);
}

static void read_record(reader *r, int table, size_t count, tenon_value *record, int depth) {
  lua_State *L = r->L;
  tenon_field *fields = allocate(r, count, sizeof *fields);
  *record = (tenon_value){TENON_TYPE_RECORD, 0, .as.fields = fields};
  for (lua_pushnil(L); record->count < count && lua_next(L, table); lua_pop(L, 1)) {
    if (!is_name(L, -2)) continue;
    tenon_field *field = &fields[record->count++];
    field->name = copy_string(r, -2);
    read_value(r, lua_gettop(L), &field->value, depth);
  }
  qsort(fields, record->count, sizeof *fields, by_name);
}

/* The value and then the tag are on top of the stack. */
static void read_union(reader *r, tenon_value *value, int depth) {
  tenon_field *tagged = allocate(r, 1, sizeof *tagged);
  *value = (tenon_value){TENON_TYPE_UNION, 1, .as.fields = tagged};
  tagged->name = copy_string(r, -1);
  read_value(r, lua_gettop(r->L) - 1, &tagged->value, depth);
}

static void read_object(reader *r, int index, tenon_value *value) {
  spend(r, sizeof(tenon_object));
  *value = tenon_object_value(tn_new_object(r->L, r->vm, index));
}

static void read_table(reader *r, int table, tenon_value *value, int depth) {
  if (depth > TN_MAX_NESTING) {
    tn_raise(r->L, "the result's tables are nested more than %d deep, or contain themselves", TN_MAX_NESTING);
  }
  int top = lua_gettop(r->L);
  size_t count = 0;
  tenon_type type = type_of_table(r->L, table, &count);
  if (type == TENON_TYPE_LIST) read_list(r, table, count, value, depth);
  else if (type == TENON_TYPE_RECORD) read_record(r, table, count, value, depth);
  else if (type == TENON_TYPE_UNION) read_union(r, value, depth);
  else read_object(r, table, value);
  if (type == TENON_TYPE_OBJECT) spend(r, count * sizeof *value); /* for the time that it took to walk */
  lua_settop(r->L, top);
}

static void read_tensor(reader *r, int index, tenon_value *value) {
  spend(r, sizeof(tn_tensor));
  tenon_tensor *shared;
  const tenon_tensor *tensor = tn_to_host_tensor(r->L, r->vm->state, index);
  if (tenon_tensor_share(tensor, 0, &shared) != TENON_OK) tn_raise_out_of_memory(r->L);
  *value = tenon_tensor_value(shared);
}

static void read_random(reader *r, const tn_generator *state, tenon_value *value) {
  *value = (tenon_value){TENON_TYPE_RANDOM, .as.random = allocate(r, 1, sizeof(tenon_random))};
  *value->as.random = (tenon_random){state->seed, state->draws};
}

tenon_value tn_number_value(const tn_value *number) {
  if (number->kind == TN_VALUE_BOOL) return tenon_boolean(number->integer != 0);
  if (number->kind == TN_VALUE_INTEGER) return tenon_integer(number->integer);
  return number->kind == TN_VALUE_FLOAT ? tenon_number(number->real) : tenon_complex(number->real, number->imaginary);
}

static void read_value(reader *r, int index, tenon_value *value, int depth) {
  lua_State *L = r->L;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_value number;
  int type = lua_type(L, index);
  if (type == LUA_TNIL || tn_is_none_value(L, r->vm->state, index)) return;
  if (tn_test_tensor(L, index)) {
    read_tensor(r, index, value);
  } else if (tn_to_number(L, index, &number)) {
    *value = tn_number_value(&number);
  } else if (type == LUA_TSTRING) {
    *value = (tenon_value){TENON_TYPE_STRING, lua_rawlen(L, index), .as.string = copy_string(r, index)};
  } else if (type == LUA_TTABLE) {
    read_table(r, index, value, depth + 1);
  } else if (tn_to_generator(L, index)) {
    read_random(r, tn_to_generator(L, index), value);
  } else {
    read_object(r, index, value);
  }
}

void tn_read_result(lua_State *L, tenon_vm *vm, int first, tenon_value *result) {
  reader r = {L, vm, 0};
  int count = lua_gettop(L) - first + 1;
  if (count == 1) read_value(&r, first, result, 0);
  if (count <= 1) return;
  tenon_value *items = allocate(&r, (size_t)count, sizeof *items);
  *result = (tenon_value){TENON_TYPE_TUPLE, (size_t)count, .as.items = items};
  for (int i = 0; i < count; i++) read_value(&r, first + i, &items[i], 0);
}
