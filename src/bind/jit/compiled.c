#include "bind/jit/compiled.h"

#include <string.h>

#include "bind/jit/cache_key.h"
#include "bind/jit/plan.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

#define METATABLE "tenon.Compiled"

enum { ENTRY_BYTES = 1, ENTRY_RUN, ENTRY_ANCHORS, ENTRY_SIZE = ENTRY_ANCHORS };

static tn_compiled *check_compiled(lua_State *L) {
  luaL_argexpected(L, tn_is_compiled(L, 1), 1, "compiled function");
  return lua_touserdata(L, 1);
}

/* The function is at `index`, with its arguments after it up to `last`. */
static void walk(lua_State *L, tn_vm *vm, int index, int last, tn_cache_key *key) {
  const tn_compiled *compiled = lua_touserdata(L, index);
  key->first_argument = index + 1;
  key->argument_count = last - index;
  key->with_overlaps = compiled->with_overlaps;
  key->with_offsets = compiled->with_offsets;
  lua_getiuservalue(L, index, TN_COMPILED_GUARDS);
  key->guards = lua_gettop(L);
  tn_build_cache_key(L, vm, key);
}

/* Puts what the entry runs in the guards' stack slot, just under the tensors. */
static bool find_entry(lua_State *L, const tn_vm *vm, int index, const tn_cache_key *key) {
  const tn_compiled *compiled = lua_touserdata(L, index);
  for (int i = 0; i < compiled->count; i++) {
    if (compiled->hashes[i] != key->hash) continue;
    lua_getiuservalue(L, index, TN_COMPILED_ENTRIES);
    lua_rawgeti(L, -1, i * ENTRY_SIZE + ENTRY_BYTES);
    size_t length;
    const char *bytes = lua_tolstring(L, -1, &length);
    bool matches = length == key->length && memcmp(bytes, vm->key_bytes, length) == 0;
    if (matches) {
      lua_rawgeti(L, -2, i * ENTRY_SIZE + ENTRY_RUN);
      lua_replace(L, key->guards);
    }
    lua_pop(L, 2);
    if (matches) return true;
  }
  return false;
}

/* Calls a hook with the function's state, the value on top of the stack, and the function's arguments. */
static void hand_over(lua_State *L, const tn_vm *vm, tn_hook hook, int index) {
  tn_push_hook(L, vm, hook);
  lua_getiuservalue(L, index, TN_COMPILED_STATE);
  lua_rotate(L, -3, -1);
  lua_rotate(L, index + 1, 3);
  tn_call_unyielding(L, lua_gettop(L) - index - 1);
  lua_remove(L, index);
}

/* Like lua_call with all results, for the compiled function at `index`. It may write its results straight to the
   tensors in the stack slots `targets`, and give those. */
static void call_compiled(lua_State *L, tn_vm *vm, int index, const int *targets, int target_count) {
  int last = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_cache_key key = {0};
  if (vm->traced_thread != L) walk(L, vm, index, last, &key);
  if (key.tensor_flags & TN_DELETED) tn_raise_deleted(L);
  if (key.tensor_flags & TN_TRACED) tn_raise_escaped(L);
  bool runs_plainly = vm->traced_thread == L || key.tensor_flags & TN_META;
  if (runs_plainly || !find_entry(L, vm, index, &key)) {
    lua_settop(L, last);
    tn_push_integers(L, (int64_t[]){key.largest, (int64_t)key.hash}, 2);
    hand_over(L, vm, runs_plainly ? TN_HOOK_CALL_PLAINLY : TN_HOOK_MISS, index);
    return;
  }
  const tn_plan_box *box = tn_test_plan(L, key.guards);
  int first_result = key.guards;
  if (box) {
    first_result = lua_gettop(L) + 1;
    tn_call_plan(L, vm, key.guards, key.guards + 1, box->plan.output_count == target_count ? targets : NULL);
  } else {
    tn_call_unyielding(L, key.tensors);
  }
  int count = lua_gettop(L) - first_result + 1;
  for (int i = 0; i < count; i++) lua_copy(L, first_result + i, index + i);
  lua_settop(L, index + count - 1);
}

static bool call_if_compiled(lua_State *L, tn_vm *vm, int index, const int *targets, int target_count) {
  if (!tn_is_compiled(L, index)) return false;
  call_compiled(L, vm, index, targets, target_count);
  return true;
}

static int call(lua_State *L) {
  check_compiled(L);
  call_compiled(L, tn_vm_of(L), 1, NULL, 0);
  return lua_gettop(L);
}

/* new_compiled(state, guards) */
static int new_compiled(lua_State *L) {
  luaL_checktype(L, 2, LUA_TTABLE);
  tn_compiled *compiled = lua_newuserdatauv(L, sizeof *compiled, TN_COMPILED_ENTRIES);
  *compiled = (tn_compiled){.magic = TN_COMPILED_MAGIC};
  luaL_setmetatable(L, METATABLE);
  for (int which = TN_COMPILED_STATE; which <= TN_COMPILED_ENTRIES; which++) {
    if (which == TN_COMPILED_ENTRIES) lua_newtable(L);
    else lua_pushvalue(L, which);
    lua_setiuservalue(L, -2, which);
  }
  return 1;
}

/* cache_key(compiled, ...) gives {bytes, hash, anchors, tensors, captured}. */
static int describe_call(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  check_compiled(L);
  int last = lua_gettop(L), description = last + 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (int i = 0; i < 3; i++) lua_newtable(L);
  tn_cache_key key = {.anchors = description + 1, .captured = description + 2};
  walk(L, vm, 1, last, &key);
  lua_pushlstring(L, vm->key_bytes, key.length);
  lua_setfield(L, description, "bytes");
  lua_pushinteger(L, (lua_Integer)key.hash);
  lua_setfield(L, description, "hash");
  lua_createtable(L, key.tensors, 0);
  lua_replace(L, key.guards);
  for (int i = key.tensors; i > 0; i--) lua_rawseti(L, key.guards, i);
  lua_setfield(L, description, "tensors");
  lua_setfield(L, description, "captured");
  lua_setfield(L, description, "anchors");
  return 1;
}

/* add_entry(compiled, bytes, run, anchors, hash). A full cache replaces its oldest entry. */
static int add_entry(lua_State *L) {
  tn_compiled *compiled = check_compiled(L);
  luaL_checktype(L, 2, LUA_TSTRING);
  int place = compiled->next_to_replace;
  lua_getiuservalue(L, 1, TN_COMPILED_ENTRIES);
  for (int field = 1; field <= ENTRY_SIZE; field++) {
    lua_pushvalue(L, 1 + field);
    lua_rawseti(L, -2, place * ENTRY_SIZE + field);
  }
  compiled->hashes[place] = (uint64_t)luaL_checkinteger(L, 5);
  compiled->count = (int)tn_max(compiled->count, place + 1);
  compiled->next_to_replace = (place + 1) % TN_MAX_ENTRIES;
  return 0;
}

/* widen_cache_key(compiled, with_overlaps, with_offsets), for a function that turns out to depend on those. */
static int widen_cache_key(lua_State *L) {
  tn_compiled *compiled = check_compiled(L);
  bool overlaps = compiled->with_overlaps || lua_toboolean(L, 2),
       offsets = compiled->with_offsets || lua_toboolean(L, 3);
  if (overlaps != compiled->with_overlaps || offsets != compiled->with_offsets)
    compiled->count = compiled->next_to_replace = 0;
  compiled->with_overlaps = overlaps;
  compiled->with_offsets = offsets;
  return 0;
}

static int invalidate_compiled(lua_State *L) {
  tn_vm_of(L)->registry_version++;
  return 0;
}

void tn_open_compiled(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"new_compiled", new_compiled},
      {"cache_key", describe_call},
      {"add_entry", add_entry},
      {"widen_cache_key", widen_cache_key},
      {"invalidate_compiled", invalidate_compiled},
      {0},
  };
  vm->call_if_compiled = call_if_compiled;
  tn_set_functions(L, vm, functions);
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{"__call", call}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  vm->innermost_scopes = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_setfield(L, -2, "innermost_scopes");
}
