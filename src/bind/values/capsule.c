/* DLPack capsules. As in Python, a capsule is named for the struct that it holds: it is a userdata whose block is one
   pointer, with the metatable registered as "dltensor" or "dltensor_versioned". Whoever consumes it sets the pointer to
   NULL, so any C module can make or take one. */
#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "core/dlpack.h"

static const char *const capsule_names[] = {"dltensor", "dltensor_versioned"};

static void **test_capsule(lua_State *L, bool *versioned) {
  void **pointer = luaL_testudata(L, 1, capsule_names[true]);
  *versioned = pointer != NULL;
  return pointer ? pointer : luaL_testudata(L, 1, capsule_names[false]);
}

static int delete_unconsumed(lua_State *L) {
  tn_managed managed;
  void **pointer = test_capsule(L, &managed.versioned);
  if (!pointer || !*pointer) return 0;
  managed.pointer = *pointer;
  *pointer = NULL;
  tn_dlpack_delete(managed);
  return 0;
}

/* to_dlpack(tensor, versioned, stream) */
static int to_dlpack(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  bool versioned = lua_toboolean(L, 2);
  int64_t stream = luaL_optinteger(L, 3, TN_ANY_STREAM);
  if (vm->traced_thread == L)
    tn_raise(L, "to_dlpack cannot share memory inside a transform; export the result instead");
  const tn_tensor *tensor = tn_check_readable(L, vm, 1, "to_dlpack");
  void **pointer = lua_newuserdatauv(L, sizeof *pointer, 0);
  *pointer = NULL;
  luaL_setmetatable(L, capsule_names[versioned]);
  tn_give_storage(L, vm, 1);
  if (tensor->flags & TN_DELETED) tn_raise_deleted(L);
  tn_managed managed;
  tn_check(L, vm, tn_dlpack_export(tensor, versioned, stream, &managed, &vm->context.error));
  *pointer = managed.pointer;
  return 1;
}

static int from_dlpack(lua_State *L) {
  if (lua_istable(L, 2)) tn_raise(L, "from_dlpack takes no options; for a copy, clone its result");
  tn_vm *vm = tn_vm_of(L);
  tn_managed managed;
  void **pointer = test_capsule(L, &managed.versioned);
  if (!pointer) tn_raise(L, "from_dlpack needs a DLPack capsule, not %s", tn_value_text(L, vm, 1).text);
  tn_pace_collector(L, vm, 0);
  tn_tensor *pushed = tn_push_owner(L, vm);
  managed.pointer = *pointer;
  if (!managed.pointer) tn_raise(L, "a DLPack tensor may be consumed at most once, and this capsule has been");
  tn_tensor imported;
  tn_check(L, vm, tn_dlpack_import(&vm->context, managed, TN_ANY_STREAM, &imported));
  *pointer = NULL;
  tn_assign(pushed, &imported);
  return 1;
}

void tn_open_capsules(lua_State *L, tn_vm *vm) {
  for (int i = 0; i < TN_COUNT_OF(capsule_names); i++) {
    if (luaL_getmetatable(L, capsule_names[i]) == LUA_TNIL) {
      tn_new_metatable(L, vm, capsule_names[i],
                       (luaL_Reg[]){{"__gc", delete_unconsumed}, {"__close", delete_unconsumed}, {0}});
      lua_setfield(L, LUA_REGISTRYINDEX, capsule_names[i]);
    }
    lua_pop(L, 1);
  }
  tn_set_functions(L, vm, (luaL_Reg[]){{"to_dlpack", to_dlpack}, {"from_dlpack", from_dlpack}, {0}});
}
