/* The Lua entry point. The engine's modules load into an environment of their own, with a private `require`: scripts
   cannot reach the internals, and nothing depends on a search path. */
#include "api/module.h"

#include <stdlib.h>
#include <string.h>

#include "api/handle.h"
#include "bind/limits.h"
#include "bind/sources.h"
#include "core/isa.h"
#include "exec/device_queue.h"

#define PART(name) void tn_open_##name(lua_State *L, tn_vm *vm);
#define SYSTEM_PART PART
#include "api/parts.def"
#undef PART
#undef SYSTEM_PART

/* Its upvalues are the loaded modules and the environment. */
static int load_embedded(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const tn_source *source = tn_sources;
  while (source->name && strcmp(source->name, name) != 0) source++;
  if (!source->name) return luaL_error(L, "Tenon has no module '%s'", name);
  size_t size = source->size;
  const char *code = tn_sources_are_packed ? tn_push_unpacked(L, source->code, &size) : source->code;
  if (luaL_loadbuffer(L, code, size, source->chunk_name) != LUA_OK) return lua_error(L);
  tn_note_engine_chunk(L);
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
  tn_close_device_queues(&vm->context);
  tn_context_close(&vm->context);
  free(vm->key_words);
  vm->key_words = vm->key_end = NULL;
  free(vm->seen_tables);
  vm->seen_tables = NULL;
  vm->seen_table_capacity = 0;
  return 0;
}

static tn_vm *new_vm(lua_State *L) {
  tn_vm *vm = tn_new_vm(L, close_vm);
  tn_check(L, vm, tn_choose_isa(&vm->context.error));
  tn_check(L, vm, tn_context_open(&vm->context));
  return vm;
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
  lua_newtable(L);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  vm->hooks = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, -2, "hooks");
#define PART(name) tn_open_##name(L, vm);
#define SYSTEM_PART(name) open_system_part(L, vm, tn_open_##name);
#include "api/parts.def"
#undef PART
#undef SYSTEM_PART
}

/* Earlier releases do not say when a finalizer is running, which tn_is_finalizing needs. The headers cannot tell which
   one a host runs. A host that does not export its Lua's name is trusted. */
#pragma weak lua_ident
static void check_lua_release(lua_State *L) {
  enum { OLDEST = 4 };
  static const char series[] = "Lua 5.4.";
  const char *found = lua_ident ? strstr(lua_ident, series) : NULL;
  int release = found ? (int)strtol(found + strlen(series), NULL, 10) : OLDEST;
  if (release < OLDEST) luaL_error(L, "Tenon needs Lua 5.4.%d or later, not 5.4.%d", OLDEST, release);
}

static int open_module(lua_State *L, bool is_sandboxed) {
  static const char opened = 0;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &opened) != LUA_TNIL) return 1;
  luaL_checkversion(L);
  check_lua_release(L);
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
  lua_pushvalue(L, -1);
  vm->require = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, ENVIRONMENT, "require");
  tn_push_module(L, vm, "tenon");
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &opened);
  return 1;
}

int luaopen_tenon(lua_State *L) { return open_module(L, false); }

int tn_open_sandboxed_module(lua_State *L) { return open_module(L, true); }
