#include "bind/values/values.h"

#include <string.h>

#include "bind/values/tensor.h"

#define COMPLEX_MAGIC TN_MAGIC(2)

typedef struct {
  tn_magic magic;
  double real, imaginary;
} complex_box;

static const complex_box *test_complex(lua_State *L, int index) {
  return tn_test_userdata(L, index, COMPLEX_MAGIC, sizeof(complex_box));
}

bool tn_to_number(lua_State *L, int index, tn_value *number) {
  int type = lua_type(L, index);
  const complex_box *box;
  if (type == LUA_TNUMBER) {
    *number = lua_isinteger(L, index) ? tn_integer(lua_tointeger(L, index)) : tn_float(lua_tonumber(L, index));
  } else if (type == LUA_TBOOLEAN) {
    *number = (tn_value){.kind = TN_VALUE_BOOL, .integer = lua_toboolean(L, index)};
  } else if (type == LUA_TUSERDATA && (box = test_complex(L, index))) {
    *number = (tn_value){.kind = TN_VALUE_COMPLEX, .real = box->real, .imaginary = box->imaginary};
  } else {
    return false;
  }
  return true;
}

void tn_push_number(lua_State *L, const tn_vm *vm, const tn_value *number) {
  if (number->kind == TN_VALUE_FLOAT) {
    lua_pushnumber(L, number->real);
  } else if (number->kind == TN_VALUE_INTEGER) {
    lua_pushinteger(L, number->integer);
  } else if (number->kind == TN_VALUE_BOOL) {
    lua_pushboolean(L, number->integer != 0);
  } else {
    complex_box *box = lua_newuserdatauv(L, sizeof *box, 0);
    *box = (complex_box){COMPLEX_MAGIC, number->real, number->imaginary};
    tn_push_reference(L, vm->complex_metatable);
    lua_setmetatable(L, -2);
  }
}

tn_dtype tn_to_dtype(lua_State *L, const tn_vm *vm, int index) {
  index = lua_absindex(L, index);
  tn_push_reference(L, vm->dtype_by_name);
  lua_pushvalue(L, index);
  tn_dtype dtype = lua_rawget(L, -2) == LUA_TNUMBER ? (tn_dtype)lua_tointeger(L, -1) : TN_NO_DTYPE;
  lua_pop(L, 2);
  return dtype;
}

tn_dtype tn_check_dtype(lua_State *L, const tn_vm *vm, int index) {
  tn_dtype dtype = tn_to_dtype(L, vm, index);
  if (dtype == TN_NO_DTYPE) tn_raise(L, "unknown dtype: %s", tn_value_text(L, vm, index).text);
  return dtype;
}

int64_t tn_check_integer(lua_State *L, int index, const char *what) {
  int is_whole = lua_type(L, index) == LUA_TNUMBER;
  int64_t integer = is_whole ? lua_tointegerx(L, index, &is_whole) : 0;
  if (!is_whole) tn_raise(L, "%s must be an integer, not %s", what, tn_value_text(L, tn_vm_of(L), index).text);
  return integer;
}

int tn_check_sizes(lua_State *L, int index, int64_t *sizes) {
  if (!lua_istable(L, index)) tn_raise(L, "a shape must be a list of integers, not %s", luaL_typename(L, index));
  lua_Unsigned count = lua_rawlen(L, index);
  if (count > TN_MAX_DIMS) tn_raise(L, "a tensor may have at most %d dims, not %llu", TN_MAX_DIMS, count);
  for (int d = 0; d < (int)count; d++) {
    int is_integer = lua_rawgeti(L, index, d + 1) == LUA_TNUMBER;
    if (is_integer) sizes[d] = lua_tointegerx(L, -1, &is_integer);
    if (!is_integer) tn_raise(L, "item %d of the shape is not an integer", d + 1);
    lua_pop(L, 1);
  }
  return (int)count;
}

void tn_push_integers(lua_State *L, const int64_t *integers, int count) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, integers[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

tn_text tn_value_text(lua_State *L, const tn_vm *vm, int index) {
  tn_text out;
  const tn_tensor *tensor = tn_test_tensor(L, index);
  int type = lua_type(L, index);
  if (tensor) {
    snprintf(out.text, sizeof out.text, "a tensor (%s %.150s)", tn_dtype_name(tn_visible_dtype(vm, tensor)),
             tn_shape_text(tensor));
  } else if (type == LUA_TSTRING) {
    snprintf(out.text, sizeof out.text, "the string '%.60s'", lua_tostring(L, index));
  } else if (type == LUA_TNUMBER || type == LUA_TBOOLEAN) {
    snprintf(out.text, sizeof out.text, "the %s %s", lua_typename(L, type), luaL_tolstring(L, index, NULL));
    lua_pop(L, 1);
  } else if (type <= LUA_TNIL || tn_is_none_value(L, vm, index)) {
    strcpy(out.text, type <= LUA_TNIL ? "nil" : "None");
  } else {
    snprintf(out.text, sizeof out.text, "a %s", test_complex(L, index) ? "complex number" : lua_typename(L, type));
  }
  return out;
}

static int describe(lua_State *L) {
  lua_pushstring(L, tn_value_text(L, tn_vm_of(L), 1).text);
  return 1;
}

static int new_complex(lua_State *L) {
  tn_value number = {.kind = TN_VALUE_COMPLEX, .real = luaL_checknumber(L, 1), .imaginary = luaL_optnumber(L, 2, 0)};
  tn_push_number(L, tn_vm_of(L), &number);
  return 1;
}

static int is_complex(lua_State *L) {
  lua_pushboolean(L, test_complex(L, 1) != NULL);
  return 1;
}

static const complex_box *check_complex(lua_State *L) {
  const complex_box *box = test_complex(L, 1);
  luaL_argexpected(L, box, 1, "complex number");
  return box;
}

static int complex_part(lua_State *L) {
  const complex_box *box = check_complex(L);
  const char *key = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  if (strcmp(key, "re") != 0 && strcmp(key, "im") != 0) return 0;
  lua_pushnumber(L, *key == 'r' ? box->real : box->imaginary);
  return 1;
}

static int complex_equal(lua_State *L) {
  const complex_box *a = test_complex(L, 1), *b = test_complex(L, 2);
  lua_pushboolean(L, a && b && a->real == b->real && a->imaginary == b->imaginary);
  return 1;
}

static int complex_text(lua_State *L) {
  const complex_box *box = check_complex(L);
  char text[64];
  snprintf(text, sizeof text, "%.14g%+.14gi", box->real, box->imaginary);
  lua_pushstring(L, text);
  return 1;
}

static int none_text(lua_State *L) {
  lua_pushliteral(L, "None");
  return 1;
}

/* dtype(name) gives the full name, or raises. */
static int canonical_dtype(lua_State *L) {
  lua_settop(L, 1);
  lua_pushstring(L, tn_dtype_name(tn_check_dtype(L, tn_vm_of(L), 1)));
  return 1;
}

static void push_traits(lua_State *L, tn_dtype dtype) {
  static const char *const kinds[] = {"bool", "integer", "float", "complex"};
  const tn_dtype_traits *traits = &tn_dtypes[dtype];
  const char *const names[][2] = {{"name", traits->name},
                                  {"kind", kinds[traits->kind]},
                                  {"compute", tn_dtype_name(traits->compute)},
                                  {"real", tn_dtype_name(traits->real)}};
  lua_createtable(L, 0, 6);
  for (int i = 0; i < TN_COUNT_OF(names); i++) {
    lua_pushstring(L, names[i][1]);
    lua_setfield(L, -2, names[i][0]);
  }
  lua_pushinteger(L, traits->size);
  lua_setfield(L, -2, "size");
  lua_pushboolean(L, traits->is_signed);
  lua_setfield(L, -2, "signed");
}

/* With the table of traits by name on top of the stack, and the table of numbers by name under it. */
static void name_dtype(lua_State *L, const char *name, tn_dtype dtype) {
  push_traits(L, dtype);
  lua_setfield(L, -2, name);
  lua_pushinteger(L, dtype);
  lua_setfield(L, -3, name);
}

static void open_dtypes(lua_State *L, tn_vm *vm) {
  lua_newtable(L);
  lua_newtable(L);
  for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) name_dtype(L, tn_dtype_name(dtype), dtype);
  name_dtype(L, "half", TN_FLOAT16);
  name_dtype(L, "float", TN_FLOAT32);
  name_dtype(L, "double", TN_FLOAT64);
  name_dtype(L, "int", TN_INT32);
  name_dtype(L, "long", TN_INT64);
  lua_setfield(L, -3, "dtypes");
  vm->dtype_by_name = luaL_ref(L, LUA_REGISTRYINDEX);
}

void tn_open_values(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"cnumber", new_complex}, {"is_cnumber", is_complex}, {"describe", describe}, {"dtype", canonical_dtype}, {0},
  };
  static const luaL_Reg complex_metamethods[] = {
      {"__index", complex_part},
      {"__eq", complex_equal},
      {"__tostring", complex_text},
      {0},
  };
  tn_set_functions(L, vm, functions);
  open_dtypes(L, vm);
  tn_new_metatable(L, vm, "tenon.cnumber", complex_metamethods);
  vm->complex_metatable = luaL_ref(L, LUA_REGISTRYINDEX);

  vm->none_address = lua_newuserdatauv(L, 1, 0);
  tn_new_metatable(L, vm, "tenon.none", (luaL_Reg[]){{"__tostring", none_text}, {0}});
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  vm->none = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, -2, "none");
}
