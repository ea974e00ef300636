/* A compiled function finds the entry for a call's cache key and runs it. Its `miss` hook makes the entries. */
#include <string.h>

#include "bind/jit/cache_key.h"
#include "bind/jit/guards.h"
#include "bind/jit/plan.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

#define METATABLE "tenon.Compiled"
#define COMPILED_MAGIC TN_MAGIC(6)

/* A compiled function's user values. CANDIDATES gives, by the hash of the arguments alone, the lists of guards that
   are worth trying. ENTRIES gives an entry by the hash of a whole key. The Lua side fills both. */
enum { STATE = 1, CANDIDATES, ENTRIES };

/* Its user value is a plan or a function, which is called with the values of some slots. */
typedef struct {
  size_t key_length;
  int input_count;
  int inputs[]; /* the slots. The key's bytes follow. */
} entry;

static bool is_compiled(lua_State *L, int index) {
  return tn_test_userdata(L, index, COMPILED_MAGIC, sizeof(tn_magic)) != NULL;
}

/* Pushes the entry for a whole key, if there is one. */
static const entry *push_entry(lua_State *L, const tn_vm *vm, int compiled, const tn_cache_key *key) {
  lua_getiuservalue(L, compiled, ENTRIES);
  lua_rawgeti(L, -1, (lua_Integer)key->hash);
  const entry *found = lua_touserdata(L, -1);
  if (!found || found->key_length != key->length) return NULL;
  return memcmp(found->inputs + found->input_count, vm->key_words, key->length) == 0 ? found : NULL;
}

static void swap_with_first(lua_State *L, int list, int position) {
  lua_rawgeti(L, list, 1);
  lua_rawgeti(L, list, position);
  lua_rawseti(L, list, 1);
  lua_rawseti(L, list, position);
}

/* Mixes the shapes of the tensors in the stack slots from `first` to `last` into a hash. */
static uint64_t hash_shapes(lua_State *L, int first, int last, uint64_t hash) {
  for (int index = first; index <= last; index++) {
    const tn_tensor *tensor = tn_test_tensor(L, index);
    for (int d = 0; tensor && d < tensor->ndim; d++) hash = (hash + (uint64_t)tensor->shape[d]) * 0x9E3779B97F4A7C15u;
  }
  return hash;
}

/* The key has the arguments so far. Leaves the entry on top of the stack, and the slots under it. If there is none,
 *shapes is a hash of the shapes that the guards have read. */
static const entry *find_entry(lua_State *L, tn_vm *vm, int compiled, tn_cache_key *key, uint64_t *shapes) {
  lua_getiuservalue(L, compiled, CANDIDATES);
  if (lua_rawgeti(L, -1, (lua_Integer)key->hash) != LUA_TTABLE) return NULL;
  int candidates = lua_gettop(L);
  for (int i = 1; lua_rawgeti(L, candidates, i) != LUA_TNIL; i++) {
    bool is_read = tn_key_guards(L, vm, key);
    const entry *found = is_read ? push_entry(L, vm, compiled, key) : NULL;
    if (found && i > 1) swap_with_first(L, candidates, i);
    if (found) return found;
    if (is_read && *shapes == 0) *shapes = hash_shapes(L, key->first_read, lua_gettop(L), 0);
    lua_settop(L, candidates);
    tn_key_arguments(L, vm, key);
  }
  return NULL;
}

/* Calls a hook with the function's state, the value on top of the stack, and the function's arguments. */
static void hand_over(lua_State *L, const tn_vm *vm, tn_hook hook, int index) {
  tn_push_hook(L, vm, hook);
  lua_getiuservalue(L, index, STATE);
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
  tn_cache_key key = {.first_argument = index + 1, .argument_count = last - index};
  /* A recording must see what the function reads, so it runs the function itself. */
  bool runs_plainly = vm->traced_thread == L || vm->is_observing;
  if (!runs_plainly) tn_key_arguments(L, vm, &key);
  if (key.tensor_flags & TN_DELETED) tn_raise_deleted(L);
  if (key.tensor_flags & TN_TRACED) tn_raise_escaped(L);
  runs_plainly |= (key.tensor_flags & TN_META) != 0;
  uint64_t shapes = 0;
  const entry *found = runs_plainly ? NULL : find_entry(L, vm, index, &key, &shapes);
  if (!found) {
    lua_settop(L, last);
    shapes = hash_shapes(L, index + 1, last, shapes);
    tn_push_integers(L, (int64_t[]){key.largest, (int64_t)key.hash, (int64_t)shapes}, 3);
    hand_over(L, vm, runs_plainly ? TN_HOOK_CALL_PLAINLY : TN_HOOK_MISS, index);
    return;
  }
  luaL_checkstack(L, found->input_count + LUA_MINSTACK, NULL);
  lua_getiuservalue(L, -1, 1);
  int run = lua_gettop(L), first_result = run;
  for (int i = 0; i < found->input_count; i++) lua_pushvalue(L, tn_index_of_slot(&key, found->inputs[i]));
  const tn_plan_box *box = tn_test_plan(L, run);
  if (box) {
    first_result = lua_gettop(L) + 1;
    tn_call_plan(L, vm, run, run + 1, box->plan.output_count == target_count ? targets : NULL);
  } else {
    tn_call_unyielding(L, found->input_count);
  }
  int count = lua_gettop(L) - first_result + 1;
  for (int i = 0; i < count; i++) lua_copy(L, first_result + i, index + i);
  lua_settop(L, index + count - 1);
}

static bool call_if_compiled(lua_State *L, tn_vm *vm, int index, const int *targets, int target_count) {
  if (!is_compiled(L, index)) return false;
  call_compiled(L, vm, index, targets, target_count);
  return true;
}

static int call(lua_State *L) {
  luaL_argexpected(L, is_compiled(L, 1), 1, "compiled function");
  call_compiled(L, tn_vm_of(L), 1, NULL, 0);
  return lua_gettop(L);
}

/* new_compiled(state, candidates, entries) */
static int new_compiled(lua_State *L) {
  luaL_checktype(L, CANDIDATES, LUA_TTABLE);
  luaL_checktype(L, ENTRIES, LUA_TTABLE);
  *(tn_magic *)lua_newuserdatauv(L, sizeof(tn_magic), ENTRIES) = COMPILED_MAGIC;
  luaL_setmetatable(L, METATABLE);
  for (int which = STATE; which <= ENTRIES; which++) {
    lua_pushvalue(L, which);
    lua_setiuservalue(L, -2, which);
  }
  return 1;
}

/* cache_key(guards, ...) gives {bytes, hash, argument_hash, slots}, or nothing if the guards cannot read the state. */
static int describe_call(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_guards *guards = luaL_checkudata(L, 1, TN_GUARDS_METATABLE);
  tn_cache_key key = {.first_argument = 2, .argument_count = lua_gettop(L) - 1, .gives_identities = true};
  int slot_count = key.argument_count + guards->count;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_key_arguments(L, vm, &key);
  int64_t argument_hash = (int64_t)key.hash;
  lua_pushvalue(L, 1);
  if (!tn_key_guards(L, vm, &key)) return 0;
  lua_pushlstring(L, (const char *)vm->key_words, key.length); /* before a finalizer can run and begin another key */
  lua_createtable(L, 0, 4);
  lua_insert(L, -2);
  lua_setfield(L, -2, "bytes");
  tn_set_integer(L, "hash", (int64_t)key.hash);
  tn_set_integer(L, "argument_hash", argument_hash);
  lua_createtable(L, slot_count, 0);
  for (int slot = 1; slot <= slot_count; slot++) {
    lua_pushvalue(L, tn_index_of_slot(&key, slot));
    lua_rawseti(L, -2, slot);
  }
  lua_setfield(L, -2, "slots");
  return 1;
}

/* new_entry(bytes, run, slots) */
static int new_entry(lua_State *L) {
  size_t length;
  const char *bytes = luaL_checklstring(L, 1, &length);
  int count = (int)luaL_len(L, 3);
  entry *made = lua_newuserdatauv(L, sizeof *made + (size_t)count * sizeof *made->inputs + length, 1);
  *made = (entry){length, count};
  for (int i = 0; i < count; i++) {
    lua_geti(L, 3, i + 1);
    made->inputs[i] = (int)luaL_checkinteger(L, -1);
    lua_pop(L, 1);
  }
  memcpy(made->inputs + count, bytes, length);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

static int invalidate_compiled(lua_State *L) {
  tn_vm_of(L)->registry_version++;
  return 0;
}

static int registry_version(lua_State *L) {
  lua_pushinteger(L, tn_vm_of(L)->registry_version);
  return 1;
}

void tn_open_compiled(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"new_compiled", new_compiled},
      {"cache_key", describe_call},
      {"new_entry", new_entry},
      {"invalidate_compiled", invalidate_compiled},
      {"registry_version", registry_version},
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
