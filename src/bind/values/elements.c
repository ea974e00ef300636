/* Elements between tensors and Lua: one at a time, as nested tables, and as bytes. */
#include <string.h>

#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "core/meter.h"
#include "exec/copy.h"

/* Tables can share parts and tensors can repeat elements, so a small value can stand for more than could be walked. */
#define MAX_TABLE_ITEMS ((int64_t)1 << 28)

static void check_table_size(lua_State *L, const int64_t *shape, int ndim) {
  int64_t items = 1;
  for (int d = 0; d < ndim; d++) {
    if (shape[d] > MAX_TABLE_ITEMS || (items *= shape[d]) > MAX_TABLE_ITEMS) {
      tn_raise(L, "the shape %s is too large for Lua tables, which may hold 2^28 items",
               tn_list_text(shape, ndim).text);
    }
  }
}

static void count_item(lua_State *L, tn_vm *vm, tn_meter *meter) {
  if (tn_stops_after(meter, 1)) tn_check(L, vm, tn_poll(&vm->context));
}

static tn_tensor element_of(const tn_tensor *tensor, int64_t at) {
  tn_tensor element = *tensor;
  element.ndim = 0;
  tn_advance(&element, at);
  return element;
}

__attribute__((noinline)) static tn_value download_element(lua_State *L, tn_vm *vm, const tn_tensor *tensor,
                                                           int64_t at) {
  _Alignas(TN_LARGEST_ELEMENT) char bytes[TN_LARGEST_ELEMENT];
  tn_tensor element = element_of(tensor, at);
  tn_check(L, vm, tn_copy(&vm->context, &(tn_tensor){.data = bytes, .dtype = tensor->dtype}, &element));
  return tn_load_number(bytes, tensor->dtype);
}

__attribute__((noinline)) static void upload_element(lua_State *L, tn_vm *vm, const tn_tensor *tensor, int64_t at,
                                                     const tn_value *number) {
  tn_tensor element = element_of(tensor, at);
  tn_check(L, vm, tn_fill(&vm->context, &element, number));
}

static void push_element(lua_State *L, tn_vm *vm, const tn_tensor *tensor, int64_t at) {
  if (tensor->flags & TN_DELETED) tn_raise_deleted(L);
  tn_value number = tensor->flags & TN_ON_DEVICE
                        ? download_element(L, vm, tensor, at)
                        : tn_load_number(tensor->data + at * tn_dtype_size(tensor->dtype), tensor->dtype);
  tn_push_number(L, vm, &number);
}

/* The place of the element whose indices start at stack slot 2. */
static int64_t locate(lua_State *L, tn_vm *vm, const tn_tensor *tensor, int count, const char *method) {
  if (count != tensor->ndim) {
    tn_raise(L, "%s needs one index for each of the %d dims, not %d", method, tensor->ndim, count);
  }
  int64_t at = 0;
  for (int d = 0; d < count; d++) {
    int64_t index;
    tn_check(L, vm,
             tn_wrap_index(tn_check_integer(L, 2 + d, "an index"), tensor->shape[d], d, &index, &vm->context.error));
    at += index * tensor->strides[d];
  }
  return at;
}

static int get(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 1, "get()");
  push_element(L, vm, tensor, locate(L, vm, tensor, lua_gettop(L) - 1, "get"));
  return 1;
}

static int set(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_tensor(L, vm, 1);
  tn_value number;
  if (lua_gettop(L) < 2 || !tn_to_number(L, -1, &number)) tn_raise(L, "set needs a number as its last argument");
  int64_t at = locate(L, vm, tensor, lua_gettop(L) - 2, "set");
  tn_check(L, vm, tn_check_number_fits(&number, tensor->dtype, &vm->context.error));
  if (vm->traced_thread == L) {
    tn_call_hook(L, vm, TN_HOOK_SET, lua_gettop(L), 0);
    return 0;
  }
  if (tensor->flags & TN_TRACED) tn_raise_escaped(L);
  tn_check_writable(L, tensor);
  if (!tensor->data) return 0;
  if (tensor->flags & TN_ON_DEVICE) upload_element(L, vm, tensor, at, &number);
  else tn_store_number(&number, tensor->dtype, tensor->data + at * tn_dtype_size(tensor->dtype));
  return 0;
}

static int item(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 1, "item()");
  if (tn_numel(tensor) != 1) tn_raise(L, "item() needs a tensor of one element, not %s", tn_shape_text(tensor));
  push_element(L, vm, tensor, 0);
  return 1;
}

static void push_nested(lua_State *L, tn_vm *vm, const tn_tensor *tensor, int dim, int64_t at, tn_meter *meter) {
  count_item(L, vm, meter);
  if (dim == tensor->ndim) {
    push_element(L, vm, tensor, at);
    return;
  }
  lua_createtable(L, (int)tensor->shape[dim], 0);
  for (int64_t i = 0; i < tensor->shape[dim]; i++) {
    push_nested(L, vm, tensor, dim + 1, at + i * tensor->strides[dim], meter);
    lua_rawseti(L, -2, i + 1);
  }
}

static int to_table(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 1, "totable()");
  check_table_size(L, tensor->shape, tensor->ndim);
  luaL_checkstack(L, TN_MAX_DIMS + LUA_MINSTACK, NULL);
  if (tensor->flags & TN_ON_DEVICE) {
    tn_tensor dense;
    tn_check(L, vm, tn_shape(&dense, tensor->dtype, tensor->shape, tensor->ndim, &vm->context.error));
    tensor = tn_push_fresh(L, vm, &dense);
    tn_check(L, vm, tn_copy(&vm->context, tensor, tn_check_tensor(L, vm, 1)));
  }
  push_nested(L, vm, tensor, 0, 0, &(tn_meter){&vm->context.stop, 0});
  return 1;
}

static int to_bytes(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_readable(L, vm, 1, "tobytes()");
  tn_tensor dense;
  tn_check(L, vm, tn_shape(&dense, tn_visible_dtype(vm, tensor), tensor->shape, tensor->ndim, &vm->context.error));
  size_t size = (size_t)(tn_numel(&dense) * tn_dtype_size(dense.dtype));
  luaL_Buffer buffer;
  dense.data = luaL_buffinitsize(L, &buffer, size);
  if (tensor->flags & TN_DELETED) tn_raise_deleted(L);
  tn_check(L, vm, tn_copy(&vm->context, &dense, tensor));
  luaL_pushresultsize(&buffer, size);
  return 1;
}

/* frombytes(string, dtype, shape) */
static int from_bytes(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, 3);
  if (lua_type(L, 1) != LUA_TSTRING) tn_raise(L, "frombytes needs a string, not %s", tn_value_text(L, vm, 1).text);
  size_t size;
  const char *bytes = lua_tolstring(L, 1, &size);
  tn_dtype dtype = tn_check_dtype(L, vm, 2);
  int64_t shape[TN_MAX_DIMS] = {(int64_t)size / tn_dtype_size(dtype)};
  int ndim = lua_isnil(L, 3) ? 1 : tn_check_sizes(L, 3, shape);
  tn_tensor shaped;
  tn_check(L, vm, tn_shape(&shaped, dtype, shape, ndim, &vm->context.error));
  int64_t needed = tn_numel(&shaped) * tn_dtype_size(dtype);
  if (needed != (int64_t)size) {
    tn_raise(L, "frombytes: %s %s takes %ld bytes, not %zu", tn_dtype_name(dtype), tn_shape_text(&shaped), needed,
             size);
  }
  memcpy(tn_push_fresh(L, vm, &shaped)->data, bytes, size);
  return 1;
}

typedef struct {
  tn_vm *vm;
  int ndim;
  int64_t shape[TN_MAX_DIMS];
  tn_kind kind; /* the highest seen */
  tn_dtype dtype;
  char *next; /* where the next element goes; NULL while only looking */
  tn_meter meter;
} nested_walk;

static void measure_nested(lua_State *L, nested_walk *walk) {
  lua_pushvalue(L, 1);
  while (lua_istable(L, -1)) {
    if (walk->ndim == TN_MAX_DIMS) tn_raise(L, "tensor: the tables are nested more than %d deep", TN_MAX_DIMS);
    walk->shape[walk->ndim++] = (int64_t)lua_rawlen(L, -1);
    lua_pushnil(L);
    if (walk->shape[walk->ndim - 1] == 0 && lua_next(L, -2)) tn_raise(L, "tensor: a list must start at index 1");
    lua_settop(L, 3);
    lua_rawgeti(L, -1, 1);
    lua_replace(L, -2);
  }
  lua_pop(L, 1);
}

/* Visits the value on top of the stack. */
static void walk_nested(lua_State *L, nested_walk *walk, int dim) {
  tn_vm *vm = walk->vm;
  count_item(L, vm, &walk->meter);
  if (dim < walk->ndim) {
    if (!lua_istable(L, -1) || (int64_t)lua_rawlen(L, -1) != walk->shape[dim]) {
      tn_raise(L, "tensor: the tables are ragged: every item at depth %d must be a list of %ld", dim, walk->shape[dim]);
    }
    for (int64_t i = 1; i <= walk->shape[dim]; i++) {
      lua_rawgeti(L, -1, i);
      walk_nested(L, walk, dim + 1);
      lua_pop(L, 1);
    }
    return;
  }
  tn_value number;
  if (!tn_to_number(L, -1, &number)) {
    const char *hint = tn_test_tensor(L, -1) ? "; join tensors with tn.stack" : "";
    tn_raise(L, "tensor: an element must be a number or a boolean, not %s%s", tn_value_text(L, vm, -1).text,
             lua_istable(L, -1) ? "; the tables are ragged" : hint);
  }
  walk->kind = (tn_kind)tn_max(walk->kind, tn_dtype_kind(tn_number_dtype(&number)));
  if (!walk->next) return;
  tn_check(L, vm, tn_check_number_fits(&number, walk->dtype, &vm->context.error));
  tn_store_number(&number, walk->dtype, walk->next);
  walk->next += tn_dtype_size(walk->dtype);
}

/* tensor(nested, dtype?) */
static int from_nested(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, 2);
  luaL_checkstack(L, TN_MAX_DIMS + 8, NULL);
  nested_walk walk = {.vm = vm, .meter.stop = &vm->context.stop};
  measure_nested(L, &walk);
  check_table_size(L, walk.shape, walk.ndim);
  lua_pushvalue(L, 1);
  if (lua_isnil(L, 2)) {
    walk_nested(L, &walk, 0);
    bool is_empty = walk.ndim > 0 && walk.shape[walk.ndim - 1] == 0;
    walk.dtype = tn_default_dtype_for(&vm->context, is_empty ? TN_KIND_FLOAT : walk.kind);
  } else {
    walk.dtype = tn_check_dtype(L, vm, 2);
  }
  tn_tensor shaped;
  tn_check(L, vm, tn_shape(&shaped, walk.dtype, walk.shape, walk.ndim, &vm->context.error));
  walk.next = tn_push_fresh(L, vm, &shaped)->data;
  lua_insert(L, -2);
  walk_nested(L, &walk, 0);
  lua_pop(L, 1);
  return 1;
}

void tn_open_elements(lua_State *L, tn_vm *vm) {
  static const luaL_Reg methods[] = {
      {"get", get}, {"set", set}, {"item", item}, {"totable", to_table}, {"tobytes", to_bytes}, {0},
  };
  tn_set_functions(L, vm, (luaL_Reg[]){{"tensor", from_nested}, {"frombytes", from_bytes}, {0}});
  lua_getfield(L, -1, "methods");
  tn_set_functions(L, vm, methods);
  lua_pop(L, 1);
}
