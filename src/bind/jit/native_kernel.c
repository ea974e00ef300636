/* What the native target needs: a kernel's C, and a way to load what the system's compiler makes of it. */
#include "bind/jit/kernel.h"

static tn_kernel *check_native(lua_State *L) {
  tn_kernel *kernel = tn_test_kernel(L, 1);
  luaL_argexpected(L, kernel && tn_kernel_target_of(kernel) == TN_TARGET_NATIVE, 1, "native kernel");
  return kernel;
}

/* kernel_source(kernel) */
static int kernel_source(lua_State *L) {
  lua_pushstring(L, tn_kernel_source(check_native(L)));
  return 1;
}

/* load_kernel(kernel, path) gives true, or nil and why not. */
static int load_kernel(lua_State *L) {
  const char *path = luaL_checkstring(L, 2);
  tn_error error;
  if (tn_kernel_load(check_native(L), path, &error) == TN_OK) {
    lua_pushboolean(L, true);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, error.message);
  return 2;
}

void tn_open_native_kernels(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"kernel_source", kernel_source}, {"load_kernel", load_kernel}, {0}});
}
