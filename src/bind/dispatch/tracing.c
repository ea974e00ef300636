/* What the transforms, which are written in Lua, need from the binding. */
#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "core/device.h"

static int is_traced(lua_State *L) {
  lua_pushboolean(L, tn_vm_of(L)->traced_thread == L);
  return 1;
}

/* set_traced(flag): whether this coroutine's ops go to the dispatch hook. */
static int set_traced(lua_State *L) {
  tn_vm_of(L)->traced_thread = lua_toboolean(L, 1) ? L : NULL;
  return 0;
}

/* protect(f, ...) is a pcall that cannot be yielded across, and that leaves the same coroutine traced as before. */
static int protect(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  lua_State *traced_thread = vm->traced_thread;
  int status = tn_pcall_unyielding(L, lua_gettop(L) - 1);
  vm->traced_thread = traced_thread;
  luaL_checkstack(L, 1, NULL);
  lua_pushboolean(L, status == LUA_OK);
  lua_insert(L, 1);
  return lua_gettop(L);
}

static tn_tensor *push_without_elements(lua_State *L, tn_vm *vm, const tn_tensor *layout, unsigned flags) {
  tn_tensor shaped;
  tn_assign(&shaped, layout);
  shaped.flags = (layout->flags & (TN_READ_ONLY | TN_WEAK | TN_ON_DEVICE)) | flags;
  return tn_push_fresh(L, vm, &shaped);
}

/* tracer(layout, trace, read_only): a traced tensor that is laid out like `layout`. */
static int new_tracer(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  push_without_elements(L, vm, tn_check_tensor(L, vm, 1), TN_TRACED | (lua_toboolean(L, 3) ? TN_READ_ONLY : 0));
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

/* trace_of(tensor) gives nil unless it is traced. */
static int trace_of(lua_State *L) {
  if (tn_check_tensor(L, tn_vm_of(L), 1)->flags & TN_TRACED) lua_getiuservalue(L, 1, 1);
  else lua_pushnil(L);
  return 1;
}

/* meta_like(tensor, beside?). It remembers the device of `beside`, or else that of `tensor`. */
static int meta_like(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  int device = tn_device_of(tn_check_tensor(L, vm, lua_isnoneornil(L, 2) ? 1 : 2));
  tn_set_device(push_without_elements(L, vm, tn_check_tensor(L, vm, 1), TN_META), device);
  return 1;
}

/* device_of(tensor) differs from its `device` for a meta tensor: it is that of the tensor which this one stands for. */
static int device_of(lua_State *L) {
  lua_pushstring(L, tn_device_name(tn_device_of(tn_check_tensor(L, tn_vm_of(L), 1))));
  return 1;
}

/* meta(dtype, shape, strides?, offset?, is_weak) */
static int new_meta(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_error *error = &vm->context.error;
  lua_settop(L, 5);
  int64_t sizes[TN_MAX_DIMS];
  tn_tensor shaped;
  tn_dtype dtype = tn_check_dtype(L, vm, 1);
  tn_check(L, vm, tn_shape(&shaped, dtype, sizes, tn_check_sizes(L, 2, sizes), error));
  if (!lua_isnil(L, 3)) tn_check(L, vm, tn_set_strides(&shaped, sizes, tn_check_sizes(L, 3, sizes), error));
  shaped.offset = tn_clamp(luaL_optinteger(L, 4, 0), -TN_MAX_EXTENT, TN_MAX_EXTENT);
  shaped.flags = lua_toboolean(L, 5) ? TN_WEAK | TN_READ_ONLY : 0;
  push_without_elements(L, vm, &shaped, TN_META);
  return 1;
}

/* dense_like(tensor, first_dim): a meta tensor with no gaps, whose dims are those from `first_dim` on, in their order.
 */
static int dense_like(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_tensor(L, vm, 1);
  int first = (int)tn_clamp(luaL_optinteger(L, 2, 0), 0, tensor->ndim);
  tn_tensor layout = {.ndim = tensor->ndim - first}, shaped;
  for (int d = 0; d < layout.ndim; d++) {
    layout.shape[d] = tensor->shape[first + d];
    layout.strides[d] = tensor->strides[first + d];
  }
  tn_check(L, vm, tn_shape(&shaped, tensor->dtype, layout.shape, layout.ndim, &vm->context.error));
  tn_order_like(&shaped, &layout);
  tn_set_device(&shaped, tn_device_of(tensor));
  push_without_elements(L, vm, &shaped, TN_META);
  return 1;
}

/* locate(tensor) gives its offset in its storage, the ends of its span around that, and its address, all in bytes. */
static int locate(lua_State *L) {
  const tn_tensor *tensor = tn_check_tensor(L, tn_vm_of(L), 1);
  tn_span span = tn_span_of(tensor);
  lua_pushinteger(L, tensor->offset);
  lua_pushinteger(L, span.low);
  lua_pushinteger(L, span.high);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)tensor->data);
  return 4;
}

/* storage_of(tensor) gives a value that is the same for tensors that share storage. */
static int storage_of(lua_State *L) {
  tn_tensor *tensor = tn_check_tensor(L, tn_vm_of(L), 1);
  lua_pushlightuserdata(L, tensor->storage ? (void *)tensor->storage : tensor);
  return 1;
}

/* version_of(tensor) gives a number that changes when a script writes to its storage, or nil if it has no elements. */
static int version_of(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *tensor = tn_check_tensor(L, vm, 1);
  tn_give_storage(L, vm, 1);
  if (!tensor->storage) return 0;
  lua_pushinteger(L, atomic_load_explicit(&tensor->storage->version, memory_order_relaxed));
  return 1;
}

/* stored_dtype(tensor) differs from its `dtype` where it is weak. */
static int stored_dtype(lua_State *L) {
  lua_pushstring(L, tn_dtype_name(tn_check_tensor(L, tn_vm_of(L), 1)->dtype));
  return 1;
}

static int escaped(lua_State *L) { tn_raise_escaped(L); }

void tn_open_tracing(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"is_traced", is_traced},   {"set_traced", set_traced}, {"protect", protect},
      {"tracer", new_tracer},     {"trace_of", trace_of},     {"meta", new_meta},
      {"meta_like", meta_like},   {"dense_like", dense_like}, {"device_of", device_of},
      {"locate", locate},         {"storage_of", storage_of}, {"stored_dtype", stored_dtype},
      {"raise_escaped", escaped}, {"version_of", version_of}, {0},
  };
  tn_set_functions(L, vm, functions);
}
