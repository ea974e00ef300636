#include "bind/jit/guards.h"

int64_t tn_identity_of(lua_State *L, tn_vm *vm, int index) {
  index = lua_absindex(L, index);
  tn_push_reference(L, vm->identities);
  lua_pushvalue(L, index);
  int64_t identity = lua_rawget(L, -2) == LUA_TNIL ? ++vm->last_identity : lua_tointeger(L, -1);
  lua_pushvalue(L, index);
  lua_pushinteger(L, identity);
  lua_rawset(L, -4);
  lua_pop(L, 2);
  return identity;
}

/* identity(object) */
static int identity(lua_State *L) {
  lua_pushinteger(L, tn_identity_of(L, tn_vm_of(L), 1));
  return 1;
}

static lua_Integer integer_field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  lua_Integer value = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

/* Reads the guard on top of the stack, which is to fill `slot`. */
static tn_guard read_guard(lua_State *L, int slot) {
  static const char *const kinds[] = {
      [TN_GUARD_FIELD] = "field",       [TN_GUARD_METATABLE] = "metatable",
      [TN_GUARD_LENGTH] = "length",     [TN_GUARD_CONTENTS] = "contents",
      [TN_GUARD_UPVALUE] = "upvalue",   [TN_GUARD_CONSTANT] = "constant",
      [TN_GUARD_IDENTITY] = "identity", NULL,
  };
  int table = lua_gettop(L);
  lua_getfield(L, table, "kind");
  tn_guard guard = {(tn_guard_kind)luaL_checkoption(L, table + 1, NULL, kinds), (int)integer_field(L, table, "holder"),
                    (int)integer_field(L, table, "key")};
  bool has_holder = guard.kind == TN_GUARD_CONSTANT || (guard.holder >= 1 && guard.holder < slot);
  bool has_key = guard.kind != TN_GUARD_FIELD || (guard.key != 0 && guard.key > -slot);
  luaL_argcheck(L, has_holder && has_key, 1, "a guard may use only earlier slots");
  lua_pop(L, 1);
  return guard;
}

/* new_guards(list, constants, {argument_count, with_overlaps, with_layouts, with_threads}) */
static int new_guards(lua_State *L) {
  enum { LIST = 1, CONSTANTS, SETTINGS, GUARDS };
  lua_settop(L, SETTINGS);
  luaL_checktype(L, CONSTANTS, LUA_TTABLE);
  lua_Integer count = luaL_len(L, LIST);
  if (count > TN_MAX_GUARDS) tn_raise(L, "a compiled function may read at most %d fields and upvalues", TN_MAX_GUARDS);
  tn_guards *guards = lua_newuserdatauv(L, sizeof *guards + (size_t)count * sizeof *guards->list, TN_GUARDS_CONSTANTS);
  *guards = (tn_guards){
      .identity = ++tn_vm_of(L)->last_identity,
      .argument_count = (int)integer_field(L, SETTINGS, "argument_count"),
      .count = (int)count,
      .with_overlaps = integer_field(L, SETTINGS, "with_overlaps"),
      .with_layouts = integer_field(L, SETTINGS, "with_layouts"),
      .with_threads = integer_field(L, SETTINGS, "with_threads"),
  };
  for (int i = 0; i < count; i++) {
    lua_geti(L, LIST, i + 1);
    guards->list[i] = read_guard(L, guards->argument_count + 1 + i);
    lua_pop(L, 1);
  }
  lua_pushvalue(L, CONSTANTS);
  lua_setiuservalue(L, GUARDS, TN_GUARDS_CONSTANTS);
  luaL_setmetatable(L, TN_GUARDS_METATABLE);
  return 1;
}

void tn_open_guards(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"new_guards", new_guards}, {"identity", identity}, {0}});
  tn_new_metatable(L, vm, TN_GUARDS_METATABLE, (luaL_Reg[]){{0}});
  lua_setfield(L, LUA_REGISTRYINDEX, TN_GUARDS_METATABLE);
  lua_newtable(L);
  lua_newtable(L);
  tn_set_string(L, "__mode", "k");
  lua_setmetatable(L, -2);
  vm->identities = luaL_ref(L, LUA_REGISTRYINDEX);
}
