/* Plug-ins: shared libraries that register kernels. None is ever unloaded, because tensors may hold its callbacks. */
#include <dlfcn.h>
#include <string.h>

#include "api/handle.h"

/* A plug-in is linked against nothing, so it must find the API here even if this library was loaded privately. */
static void export_api(void) {
  static const char here = 0;
  Dl_info own;
  void *library = dladdr(&here, &own) ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL) : NULL;
  if (library) dlclose(library);
}

/* open_plugin(path) */
static int open_plugin(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  tenon_vm *vm = tn_handle_of(L);
  if (!strchr(path, '/')) path = lua_pushfstring(L, "./%s", path); /* or the system's folders would be searched */
  export_api();
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) tn_raise(L, "cannot load the plug-in %s", dlerror());
  tenon_status (*open)(tenon_vm *) = dlsym(library, "tenon_plugin_open");
  dlclose(library);
  if (!open) tn_raise(L, "%s is not a plug-in: it has no function tenon_plugin_open", path);
  tenon_fail("it gave no reason");
  tenon_status status = open(vm);
  if (status == TENON_OK) return 0;
  tn_describe(&vm->state->context.error, "the plug-in %s failed: %s", path, tenon_error());
  tn_raise_status(L, vm->state, status == TENON_NO_MEMORY ? TN_NO_MEMORY : TN_INVALID);
}

void tn_open_plugins(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"open_plugin", open_plugin}, {0}});
}
