/* A limit strikes as a Lua error, and must not leave the engine's own state half changed. So the engine's code is
   stopped only where it calls an op, which may always fail, or once it has run for long; and what changes the registry
   or loads a module is uninterruptible. */
#include "bind/limits.h"

#include "bind/allocator.h"

enum { WATCH_PERIOD = 100, ENGINE_GRACE = 100000 }; /* in instructions */
enum { UNINTERRUPTIBLE_HEADROOM = 4 << 20, LARGE_GROWTH = 64 << 10 };

static int64_t lua_bytes(lua_State *L) { return (int64_t)lua_gc(L, LUA_GCCOUNT) * 1024 + lua_gc(L, LUA_GCCOUNTB); }

static bool charge_lua(tn_vm *vm, int64_t bytes) {
  if (tn_heap_charge(vm->context.heap, bytes)) return true;
  if (!tn_is_finalizing(vm->main_thread)) return false;
  int depth = vm->context.stop.uninterruptible;
  tn_set_uninterruptible(vm, depth + 1);
  bool is_charged = tn_heap_charge(vm->context.heap, bytes);
  tn_set_uninterruptible(vm, depth);
  return is_charged;
}

static void *refuse(tn_vm *vm) {
  vm->has_refused_lua = true;
  return NULL;
}

static void *allocate_metered(void *state, void *block, size_t old_size, size_t new_size) {
  tn_vm *vm = state;
  if (new_size > TN_MAX_EXTENT) return refuse(vm);
  int64_t change = (int64_t)new_size - (block ? (int64_t)old_size : 0);
  /* Some of Lua's own loops run no instruction, but do grow a buffer or the stack. */
  if (vm->is_sandboxed && change >= LARGE_GROWTH && tn_must_stop(&vm->context.stop)) return refuse(vm);
  if (charge_lua(vm, change)) {
    void *moved = vm->allocate(vm->allocator, block, old_size, new_size);
    if (moved || new_size == 0) {
      vm->metered += change;
      if (change > 0) vm->was_refused = false;
      return moved;
    }
    tn_heap_charge(vm->context.heap, -change);
  }
  vm->ran_out |= vm->was_refused; /* Lua asks once more, after collecting */
  vm->was_refused = true;
  return refuse(vm);
}

void tn_set_uninterruptible(tn_vm *vm, int depth) {
  vm->context.stop.uninterruptible = depth;
  int64_t headroom = vm->memory_limit > 0 && depth > 0 ? UNINTERRUPTIBLE_HEADROOM : 0;
  if (vm->context.heap) tn_heap_set_limit(vm->context.heap, vm->memory_limit + headroom);
}

void tn_set_memory_limit(lua_State *L, tn_vm *vm, int64_t bytes) {
  if (!vm->context.heap) return;
  tn_heap_set_limit(vm->context.heap, 0);
  if (bytes > 0 && !vm->allocate) {
    vm->metered = lua_bytes(L);
    tn_heap_charge(vm->context.heap, vm->metered);
    vm->allocate = lua_getallocf(L, &vm->allocator);
    lua_setallocf(L, allocate_metered, vm);
  } else if (bytes == 0 && vm->allocate) {
    lua_setallocf(L, vm->allocate, vm->allocator);
    vm->allocate = NULL;
    tn_heap_charge(vm->context.heap, -vm->metered);
  }
  vm->memory_limit = bytes;
  tn_set_uninterruptible(vm, vm->context.stop.uninterruptible);
}

int64_t tn_memory_used(lua_State *L, const tn_vm *vm) {
  return tn_heap_used(vm->context.heap) + (vm->allocate ? 0 : lua_bytes(L));
}

void tn_charge(lua_State *L, tn_vm *vm, int64_t bytes) {
  if (!vm->context.heap || tn_heap_charge(vm->context.heap, bytes)) return;
  lua_gc(L, LUA_GCCOLLECT);
  if (!tn_heap_charge(vm->context.heap, bytes)) tn_check(L, vm, tn_over_limit(&vm->context.error, bytes));
}

static void watch(lua_State *L, lua_Debug *frame);

static void set_period(lua_State *L, int instructions) {
  if (lua_gethookcount(L) != instructions) lua_sethook(L, watch, LUA_MASKCOUNT, instructions);
}

static void watch(lua_State *L, lua_Debug *frame) {
  tn_vm *vm = tn_find_vm(L);
  tn_stop *stop = &vm->context.stop;
  tn_must_stop(stop);
  if (stop->reason == TN_OK) {
    if (vm->stops_once) lua_sethook(L, NULL, 0, 0);
    else set_period(L, WATCH_PERIOD);
    return;
  }
  set_period(L, 1);
  lua_getinfo(L, "S", frame);
  if (tn_is_engine_frame(frame) && (tn_is_uninterruptible(stop) || ++vm->overdue < ENGINE_GRACE)) return;
  if (tn_is_engine_frame(frame)) vm->overdue = 0;
  const char *text = tn_stop_text(stop->reason);
  tn_note_stop(L, vm);
  tn_raise(L, "%s", text);
}

void tn_watch(lua_State *L) { lua_sethook(L, watch, LUA_MASKCOUNT, WATCH_PERIOD); }

void tn_watch_closely(lua_State *L) { lua_sethook(L, watch, LUA_MASKCOUNT, 1); }

/* From now on the hook raises at every instruction, so a script that catches the error gets no further. */
void tn_note_stop(lua_State *L, tn_vm *vm) {
  if (vm->stops_once) vm->context.stop.reason = TN_OK;
  else if (lua_gethook(L) == watch) set_period(L, 1);
}

void tn_raise_status(lua_State *L, tn_vm *vm, tn_status status) {
  if (status == TN_TIMED_OUT || status == TN_CANCELLED) tn_note_stop(L, vm);
  if (status == TN_NO_MEMORY) vm->memory_error = vm->context.error;
  tn_raise(L, "%s", vm->context.error.message);
}

void tn_raise_out_of_memory(lua_State *L) {
  luaL_checkstack(L, 1, NULL);
  tn_vm *vm = tn_find_vm(L);
  tn_raise_status(L, vm, tn_out_of_memory(&vm->context.error));
}

/* Its second upvalue is the function. */
static int call_uninterruptible(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  int depth = vm->context.stop.uninterruptible;
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  tn_set_uninterruptible(vm, depth + 1);
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  tn_set_uninterruptible(vm, depth);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

void tn_make_uninterruptible(lua_State *L, tn_vm *vm) {
  lua_pushlightuserdata(L, vm);
  lua_insert(L, -2);
  lua_pushcclosure(L, call_uninterruptible, 2);
}

/* uninterruptible(f) */
static int uninterruptible(lua_State *L) {
  lua_settop(L, 1);
  tn_make_uninterruptible(L, tn_vm_of(L));
  return 1;
}

static int check_stop(lua_State *L) {
  tn_check_stop(L, tn_vm_of(L));
  return 0;
}

void tn_open_limits(lua_State *L, tn_vm *vm) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  vm->main_thread = lua_tothread(L, -1);
  lua_pop(L, 1);
  tn_set_functions(L, vm, (luaL_Reg[]){{"uninterruptible", uninterruptible}, {"check_stop", check_stop}, {0}});
}
