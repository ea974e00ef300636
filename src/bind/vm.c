#include "bind/vm.h"

#include <string.h>

static const char vm_key = 0; /* in the registry */

tn_vm *tn_new_vm(lua_State *L, lua_CFunction finalizer) {
  tn_vm *vm = lua_newuserdatauv(L, sizeof *vm, 0);
  memset(vm, 0, sizeof *vm);
  tn_new_metatable(L, vm, "tenon.vm", (luaL_Reg[]){{"__gc", finalizer}, {0}});
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  luaL_ref(L, LUA_REGISTRYINDEX); /* for good: values may point to it even if opening fails and is tried again */
  lua_rawsetp(L, LUA_REGISTRYINDEX, &vm_key);
  return vm;
}

tn_vm *tn_find_vm(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &vm_key);
  tn_vm *vm = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return vm;
}

void tn_set_functions(lua_State *L, tn_vm *vm, const luaL_Reg *functions) {
  lua_pushlightuserdata(L, vm);
  luaL_setfuncs(L, functions, 1);
}

void tn_new_metatable(lua_State *L, tn_vm *vm, const char *name, const luaL_Reg *metamethods) {
  lua_newtable(L);
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__name");
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__metatable");
  tn_set_functions(L, vm, metamethods);
}

void tn_push_hook(lua_State *L, const tn_vm *vm, tn_hook hook) {
  static const char *const names[] = {
#define HOOK(constant, name) #name,
#include "bind/hooks.def"
#undef HOOK
  };
  luaL_checkstack(L, 2, NULL);
  tn_push_reference(L, vm->hooks);
  lua_getfield(L, -1, names[hook]);
  lua_replace(L, -2);
}

void tn_call_hook(lua_State *L, const tn_vm *vm, tn_hook hook, int argument_count, int result_count) {
  tn_push_hook(L, vm, hook);
  lua_insert(L, -argument_count - 1);
  lua_call(L, argument_count, result_count);
}

void tn_push_module(lua_State *L, const tn_vm *vm, const char *name) {
  luaL_checkstack(L, 2, NULL);
  tn_push_reference(L, vm->require);
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}
