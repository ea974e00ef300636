/* Random generators as Lua values. */
#include "bind/values/values.h"

#define GENERATOR_MAGIC TN_MAGIC(3)
#define METATABLE "tenon.Generator"

typedef struct {
  tn_magic magic;
  tn_generator *state; /* its own, or the context's */
  tn_generator own;
} generator_box;

tn_generator *tn_to_generator(lua_State *L, int index) {
  generator_box *box = tn_test_userdata(L, index, GENERATOR_MAGIC, sizeof *box);
  return box ? box->state : NULL;
}

static tn_generator *check_generator(lua_State *L) {
  tn_generator *generator = tn_to_generator(L, 1);
  luaL_argexpected(L, generator, 1, "Generator");
  return generator;
}

static generator_box *push_generator(lua_State *L, uint64_t seed) {
  generator_box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (generator_box){GENERATOR_MAGIC, &box->own, {seed, 0}};
  luaL_setmetatable(L, METATABLE);
  return box;
}

void tn_push_generator(lua_State *L, tn_generator state) { push_generator(L, 0)->own = state; }

/* Under a transform, the interpreter decides when the generator at `index` takes the state. */
static void seed(lua_State *L, int index, tn_generator state) {
  const tn_vm *vm = tn_vm_of(L);
  if (vm->traced_thread != L) {
    *tn_to_generator(L, index) = state;
    return;
  }
  lua_pushvalue(L, index);
  tn_push_integers(L, (int64_t[]){(int64_t)state.seed, (int64_t)state.draws}, 2);
  tn_call_hook(L, vm, TN_HOOK_SEED, 2, 0);
}

static int new_generator(lua_State *L) {
  if (lua_istable(L, 2)) tn_raise(L, "a generator takes a seed, and no options");
  const generator_box *box = push_generator(L, lua_isnoneornil(L, 1) ? 0 : (uint64_t)tn_check_integer(L, 1, "a seed"));
  seed(L, lua_gettop(L), box->own);
  return 1;
}

static int is_generator(lua_State *L) {
  lua_pushboolean(L, tn_to_generator(L, 1) != NULL);
  return 1;
}

static int manual_seed(lua_State *L) {
  check_generator(L);
  seed(L, 1, (tn_generator){(uint64_t)tn_check_integer(L, 2, "a seed"), 0});
  lua_settop(L, 1);
  return 1;
}

static int get_state(lua_State *L) {
  const tn_generator *generator = check_generator(L);
  if (tn_vm_of(L)->traced_thread == L) tn_call_hook(L, tn_vm_of(L), TN_HOOK_READ_GENERATOR, 0, 0);
  tn_push_integers(L, (int64_t[]){(int64_t)generator->seed, (int64_t)generator->draws}, 2);
  return 1;
}

static int set_state(lua_State *L) {
  check_generator(L);
  bool valid = lua_istable(L, 2) && lua_rawlen(L, 2) == 2;
  for (int i = 1; valid && i <= 2; i++) valid = lua_rawgeti(L, 2, i) == LUA_TNUMBER && lua_isinteger(L, -1);
  if (!valid) tn_raise(L, "a generator's state is a list of two integers, as get_state gives it");
  seed(L, 1, (tn_generator){(uint64_t)lua_tointeger(L, -2), (uint64_t)lua_tointeger(L, -1)});
  lua_settop(L, 1);
  return 1;
}

void tn_open_generators(lua_State *L, tn_vm *vm) {
  static const luaL_Reg methods[] = {
      {"manual_seed", manual_seed}, {"get_state", get_state}, {"set_state", set_state}, {0}};
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{0}});
  lua_newtable(L);
  tn_set_functions(L, vm, methods);
  lua_setfield(L, -2, "__index");
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  tn_set_functions(L, vm, (luaL_Reg[]){{"Generator", new_generator}, {"is_generator", is_generator}, {0}});
  push_generator(L, 0)->state = &vm->context.generator;
  lua_setfield(L, -2, "default_generator");
}
