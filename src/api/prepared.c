/* A prepared call points to its current replay. The VM's thread builds another beside it and swaps the pointer, so the
   thread that runs it never waits. */
#include <sched.h>
#include <stdlib.h>

#include "api/conversion.h"
#include "api/failure.h"
#include "api/replay.h"
#include "api/tensors.h"

#define METATABLE "tenon.Prepared"

enum { MAX_RESULTS = 64 };

struct tenon_prepared {
  atomic_int references; /* the host's, and that of its slot in Lua */
  atomic_bool is_freed;
  atomic_uint phase; /* odd during a run */
  _Atomic(tn_replay *) replay;
  tenon_object *anchor; /* of what Lua keeps in order to rebuild it */
  size_t result_count;
  tenon_tensor *results[MAX_RESULTS];
};

static void release(tenon_prepared *prepared) {
  if (atomic_fetch_sub(&prepared->references, 1) > 1) return;
  for (size_t i = 0; i < prepared->result_count; i++) tenon_tensor_free(prepared->results[i]);
  free(prepared);
}

static void withdraw(void *prepared);

/* Afterwards no run is using the replay that there was. */
static void swap_replay(tenon_prepared *prepared, tn_replay *replay) {
  if (replay) tn_replay_set_user(replay, withdraw, prepared);
  tn_replay *old = atomic_exchange(&prepared->replay, replay);
  if (old) tn_replay_set_user(old, NULL, NULL);
  unsigned phase = prepared->phase;
  while (phase % 2 == 1 && prepared->phase == phase) sched_yield();
}

static void withdraw(void *prepared) { swap_replay(prepared, NULL); }

/* Without `length`, it runs at the full one. */
static tenon_status run(tenon_prepared *prepared, void *const *buffers, size_t count, const int64_t *length) {
  if (atomic_fetch_or(&prepared->phase, 1) % 2 == 1) {
    return tn_failure(TENON_BUSY, "another thread is running this prepared call");
  }
  tn_replay *replay = prepared->replay;
  tenon_status status;
  if (replay) {
    tn_status outcome = tn_replay_run(replay, buffers, count, length ? *length : replay->longest);
    status = tn_report(outcome, &replay->context.error);
  } else {
    status = tenon_fail("the prepared call's VM is closed");
  }
  prepared->phase++;
  return status;
}

tenon_status tenon_prepared_run(tenon_prepared *prepared) {
  TN_NEED(prepared);
  return run(prepared, NULL, 0, NULL);
}

tenon_status tenon_prepared_run_on(tenon_prepared *prepared, void *const *buffers, size_t count, int64_t length) {
  TN_NEED(prepared);
  if (count > 0) TN_NEED(buffers);
  return run(prepared, buffers, count, &length);
}

const tenon_tensor *tenon_prepared_result(const tenon_prepared *prepared, size_t result) {
  return prepared && result < prepared->result_count ? prepared->results[result] : NULL;
}

void tenon_prepared_free(tenon_prepared *prepared) {
  if (!prepared) return;
  prepared->is_freed = true;
  tenon_object_free(prepared->anchor);
  release(prepared);
}

static tenon_prepared **check_slot(lua_State *L) { return luaL_checkudata(L, 1, METATABLE); }

/* publish(slot, replay) */
static int publish(lua_State *L) {
  tenon_prepared *prepared = *check_slot(L);
  if (prepared) swap_replay(prepared, tn_check_replay(L, 2));
  lua_settop(L, 2);
  lua_setiuservalue(L, 1, 1);
  return 0;
}

/* is_wanted(slot): whether it may ever run again. */
static int is_wanted(lua_State *L) {
  const tenon_prepared *prepared = *check_slot(L);
  lua_pushboolean(L, prepared && !prepared->is_freed && prepared->replay && !tn_replay_is_revoked(prepared->replay));
  return 1;
}

static int finalize(lua_State *L) {
  tenon_prepared **slot = check_slot(L);
  if (!*slot) return 0;
  withdraw(*slot);
  release(*slot);
  *slot = NULL;
  return 0;
}

typedef struct {
  const char *name;
  const tenon_value *args;
  size_t count;
  const int *dims;
  tenon_prepared *prepared;
} request;

static void prepare(lua_State *L, tenon_vm *vm, void *data) {
  enum { GENERATORS = 1, FUNCTION, ENTRY = FUNCTION, FIRST_RESULT };
  const request *call = data;
  tenon_prepared *prepared = call->prepared;
  lua_pushnil(L);
  tn_push_engine_function(L, vm, "tenon.host.preparing", "prepare");
  tenon_prepared **slot = lua_newuserdatauv(L, sizeof(void *), 1);
  *slot = prepared;
  luaL_setmetatable(L, METATABLE);
  prepared->references++;
  lua_pushstring(L, call->name);
  if (call->dims) lua_newtable(L);
  else lua_pushboolean(L, false);
  for (size_t i = 0; call->dims && i < call->count; i++) {
    if (call->dims[i] == TENON_FIXED) continue;
    lua_pushinteger(L, call->dims[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  tn_push_values(L, vm, call->args, call->count, GENERATORS);
  tn_call_script(L, vm, lua_gettop(L) - FUNCTION);
  if (lua_gettop(L) - ENTRY > MAX_RESULTS) tn_raise(L, "a prepared call may have at most %d results", MAX_RESULTS);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (int index = FIRST_RESULT; index <= lua_gettop(L); index++) {
    const tenon_tensor *result = tn_to_host_tensor(L, vm->state, index);
    if (tenon_tensor_share(result, 0, &prepared->results[prepared->result_count++]) != TENON_OK) {
      tn_raise_out_of_memory(L);
    }
  }
  prepared->anchor = tn_new_object(L, vm, ENTRY);
}

tenon_status tenon_prepare(tenon_vm *vm, const char *name, const tenon_value *args, size_t count,
                           tenon_prepared **prepared) {
  return tenon_prepare_blocks(vm, name, args, count, NULL, prepared);
}

tenon_status tenon_prepare_blocks(tenon_vm *vm, const char *name, const tenon_value *args, size_t count,
                                  const int *dims, tenon_prepared **prepared) {
  TN_NEED(prepared);
  *prepared = NULL;
  TN_NEED(name);
  tenon_prepared *made = calloc(1, sizeof *made);
  if (!made) return tn_failure(TENON_NO_MEMORY, "out of memory");
  made->references = 1;
  tenon_status status = tn_enter(vm, prepare, &(request){name, args, count, dims, made});
  if (status == TENON_OK) *prepared = made;
  else tenon_prepared_free(made);
  return status;
}

void tn_open_prepared_calls(lua_State *L, tn_vm *vm) {
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{"__gc", finalize}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  tn_set_functions(L, vm, (luaL_Reg[]){{"publish", publish}, {"is_wanted", is_wanted}, {0}});
}
