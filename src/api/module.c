/* The Lua entry point. The engine's modules load into an environment of their own, with a private `require`: scripts
   cannot reach the internals, and nothing depends on a search path. */
#include <stdlib.h>
#include <string.h>

#include "api/handle.h"
#include "bind/limits.h"
#include "bind/sources.h"
#include "core/isa.h"

static const char vm_key = 0; /* in the registry */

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

void tn_call_hook(lua_State *L, const tn_vm *vm, const char *name, int argument_count, int result_count) {
  luaL_checkstack(L, 2, NULL);
  tn_push_reference(L, vm->hooks);
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
  lua_insert(L, -argument_count - 1);
  lua_call(L, argument_count, result_count);
}

void tn_push_module(lua_State *L, const tn_vm *vm, const char *name) {
  lua_pushstring(L, name);
  tn_call_hook(L, vm, "require", 1, 1);
}

/* Its upvalues are the loaded modules and the environment. */
static int load_embedded(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const tn_source *source = tn_sources;
  while (source->name && strcmp(source->name, name) != 0) source++;
  if (!source->name) return luaL_error(L, "Tenon has no module '%s'", name);
  if (luaL_loadbufferx(L, source->bytecode, source->size, name, "b") != LUA_OK) return lua_error(L);
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_setupvalue(L, -2, 1);
  lua_call(L, 0, 1);
  if (lua_isnil(L, -1)) lua_pushboolean(L, true);
  lua_pushvalue(L, -1);
  lua_setfield(L, lua_upvalueindex(1), name);
  return 1;
}

/* Its upvalues are the loaded modules and their loader. */
static int require_embedded(lua_State *L) {
  if (lua_getfield(L, lua_upvalueindex(1), luaL_checkstring(L, 1)) != LUA_TNIL) return 1;
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

/* Takes the globals as they are now, so that a script which later replaces one does not break the engine. */
static void push_environment(lua_State *L) {
  lua_newtable(L);
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
}

static int close_vm(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  if (vm->host) tn_orphan_handle(vm->host);
  vm->host = NULL;
  tn_set_memory_limit(L, vm, 0);
  tn_context_close(&vm->context);
  free(vm->key_bytes);
  vm->key_bytes = NULL;
  vm->key_capacity = 0;
  return 0;
}

static tn_vm *new_vm(lua_State *L) {
  tn_vm *vm = lua_newuserdatauv(L, sizeof *vm, 0);
  memset(vm, 0, sizeof *vm);
  tn_new_metatable(L, vm, "tenon.vm", (luaL_Reg[]){{"__gc", close_vm}, {NULL, NULL}});
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  luaL_ref(L, LUA_REGISTRYINDEX); /* for good: values may point to it even if opening fails and is tried again */
  lua_rawsetp(L, LUA_REGISTRYINDEX, &vm_key);
  tn_check(L, vm, tn_choose_isa(&vm->context.error));
  tn_check(L, vm, tn_context_open(&vm->context));
  return vm;
}

int tn_refuse_in_sandbox(lua_State *L) {
  tn_raise(L, "the sandbox allows no files, programs, plug-ins or native backend");
}

/* For a part whose functions reach outside the VM. */
static void open_system_part(lua_State *L, tn_vm *vm, void (*part)(lua_State *, tn_vm *)) {
  if (!vm->is_sandboxed) return part(L, vm);
  lua_newtable(L);
  part(L, vm);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_copy(L, -2, -1);
    lua_pushcfunction(L, tn_refuse_in_sandbox);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
}

static void push_core(lua_State *L, tn_vm *vm) {
  static void (*const parts[])(lua_State *, tn_vm *) = {
      tn_open_errors,       tn_open_values,         tn_open_generators, tn_open_tensors,  tn_open_elements,
      tn_open_ops,          tn_open_calls,          tn_open_writes,     tn_open_capsules, tn_open_settings,
      tn_open_tracing,      tn_open_plans,          tn_open_compiled,   tn_open_terminal, tn_open_limits,
      tn_open_host_kernels, tn_open_prepared_calls,
  };
  lua_newtable(L);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  vm->hooks = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, -2, "hooks");
  for (int i = 0; i < TN_COUNT_OF(parts); i++) parts[i](L, vm);
  open_system_part(L, vm, tn_open_files);
  open_system_part(L, vm, tn_open_toolchain);
  open_system_part(L, vm, tn_open_plugins);
}

int luaopen_tenon(lua_State *L) { return tn_open_module(L, false); }

int tn_open_module(lua_State *L, bool is_sandboxed) {
  static const char opened = 0;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &opened) != LUA_TNIL) return 1;
  luaL_checkversion(L);
  enum { LOADED = 1, ENVIRONMENT };
  lua_settop(L, 0);
  lua_newtable(L);
  push_environment(L);
  tn_vm *vm = new_vm(L);
  vm->is_sandboxed = vm->context.stop.deferral_expires = is_sandboxed;
  push_core(L, vm);
  lua_getfield(L, ENVIRONMENT, "require");
  lua_setfield(L, -2, "host_require");
  lua_setfield(L, LOADED, "tenon.core");

  lua_pushvalue(L, LOADED);
  lua_pushvalue(L, LOADED);
  lua_pushvalue(L, ENVIRONMENT);
  lua_pushcclosure(L, load_embedded, 2);
  tn_make_uninterruptible(L, vm);
  lua_pushcclosure(L, require_embedded, 2);
  lua_setfield(L, ENVIRONMENT, "require");
  tn_push_reference(L, vm->hooks);
  lua_getfield(L, ENVIRONMENT, "require");
  lua_setfield(L, -2, "require");
  tn_push_module(L, vm, "tenon");
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &opened);
  return 1;
}
