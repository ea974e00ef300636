#include "api/handle.h"

#include <pthread.h>
#include <stdlib.h>

#include "api/failure.h"
#include "bind/limits.h"
#include "bind/values/tensor.h"

enum { MAX_DEPTH = 8 };

tenon_vm *tn_new_handle(void) {
  tenon_vm *vm = calloc(1, sizeof *vm);
  if (vm) vm->references = 1;
  return vm;
}

static void free_dropped(tenon_vm *vm, lua_State *L) {
  for (tenon_object *object = atomic_exchange(&vm->dropped, NULL), *next; object; object = next) {
    next = object->next;
    if (L) luaL_unref(L, LUA_REGISTRYINDEX, object->reference);
    free(object);
  }
}

void tn_release_handle(tenon_vm *vm) {
  if (atomic_fetch_sub(&vm->references, 1) > 1) return;
  free_dropped(vm, NULL);
  free(vm);
}

void tn_adopt_handle(lua_State *L, tenon_vm *vm) {
  vm->state = tn_find_vm(L);
  vm->L = vm->state->main_thread;
  vm->state->host = vm;
  vm->references++;
}

tenon_vm *tn_handle_of(lua_State *L) {
  const tn_vm *state = tn_find_vm(L);
  if (!state || !state->context.heap) tn_raise(L, "Tenon is not open in this Lua state; call tenon_attach first");
  if (state->host) return state->host;
  tenon_vm *vm = tn_new_handle();
  if (!vm) tn_raise_out_of_memory(L);
  tn_adopt_handle(L, vm);
  vm->references--;
  return vm;
}

void tn_orphan_handle(tenon_vm *vm) {
  vm->L = NULL;
  vm->state = NULL;
  tn_release_handle(vm);
}

tenon_object *tn_new_object(lua_State *L, tenon_vm *vm, int index) {
  lua_pushvalue(L, index);
  int reference = luaL_ref(L, LUA_REGISTRYINDEX);
  tenon_object *object = malloc(sizeof *object);
  if (!object) {
    luaL_unref(L, LUA_REGISTRYINDEX, reference);
    tn_raise_out_of_memory(L);
  }
  *object = (tenon_object){.references = 1, .vm = vm, .reference = reference};
  vm->references++;
  return object;
}

void tn_push_object(lua_State *L, const tenon_vm *vm, const tenon_object *object) {
  if (!object) tn_raise(L, "an object is NULL");
  if (object->vm != vm) tn_raise(L, "an object from one VM was given to another");
  tn_push_reference(L, object->reference);
}

tenon_object *tenon_object_share(const tenon_object *object) {
  tenon_object *shared = (tenon_object *)object;
  if (shared) shared->references++;
  return shared;
}

/* Another thread may be in the state, so the value is let go of at the next call. */
void tenon_object_free(tenon_object *object) {
  if (!object || atomic_fetch_sub(&object->references, 1) > 1) return;
  tenon_vm *vm = object->vm;
  tenon_object *first = vm->dropped;
  do {
    object->next = first;
  } while (!atomic_compare_exchange_weak(&vm->dropped, &first, object));
  tn_release_handle(vm);
}

void tenon_cancel(tenon_vm *vm) {
  if (!vm) return;
  vm->cancellers++;
  if (vm->is_cancellable) vm->state->context.stop.reason = TN_CANCELLED;
  vm->cancellers--;
}

static void start_clock(tenon_vm *vm) {
  vm->state->context.stop.deadline = vm->options.time_limit > 0 ? tn_seconds() + vm->options.time_limit : 0;
  vm->state->overdue = 0;
  vm->state->ran_out = vm->state->has_refused_lua = vm->allocator.has_refused = false;
  *vm->state->memory_error.message = '\0';
  atomic_store_explicit(&vm->state->context.stop.deferral_end, 0, memory_order_relaxed);
  vm->is_cancellable = true;
}

/* A cancel that comes late must not strike the next call. */
static void stop_clock(tenon_vm *vm) {
  vm->is_cancellable = false;
  while (vm->cancellers > 0) sched_yield();
  vm->state->context.stop.deadline = 0;
  atomic_store_explicit(&vm->state->context.stop.reason, TN_OK, memory_order_relaxed);
}

void tn_call_script(lua_State *L, const tenon_vm *vm, int argument_count) {
  int depth = vm->state->context.stop.uninterruptible;
  tn_set_uninterruptible(vm->state, depth - 1);
  lua_call(L, argument_count, LUA_MULTRET);
  tn_set_uninterruptible(vm->state, depth);
}

void tn_push_engine_function(lua_State *L, const tenon_vm *vm, const char *module, const char *name) {
  tn_push_module(L, vm->state, module);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

typedef struct {
  tenon_vm *vm;
  tn_request request;
  void *data;
} entry;

static int run_request(lua_State *L) {
  const entry *call = lua_touserdata(L, 1);
  lua_pop(L, 1);
  if (call->vm->dropped) free_dropped(call->vm, L);
  tn_pace_collector(L, call->vm->state, 0); /* before the arguments are pushed, so that they do not age by it */
  call->request(L, call->vm, call->data);
  return 0;
}

/* A stop can strike after tn.metadata has opened a scope and before Lua has marked it to be closed. So this goes back
   to the scope on top of the stack. It only replaces an entry, which allocates nothing. */
static void leave_open_scopes(lua_State *L, const tn_vm *state) {
  int outer = lua_gettop(L);
  if (tn_push_scope(L, state) == LUA_TNIL) return;
  tn_push_reference(L, state->innermost_scopes);
  lua_pushthread(L);
  lua_pushvalue(L, outer);
  lua_rawset(L, -3);
}

static tenon_status run_protected(tenon_vm *vm, entry *call) {
  lua_State *L = vm->L;
  tn_vm *state = vm->state;
  if (!lua_checkstack(L, 5)) return tn_failure(TENON_NO_MEMORY, "out of memory");
  int top = lua_gettop(L);
  tn_push_scope(L, state);
  int depth = state->context.stop.uninterruptible;
  lua_State *traced_thread = state->traced_thread;
  tn_set_uninterruptible(state, depth + 1);
  tenon_status status = tn_protect(L, run_request, call);
  state->traced_thread = traced_thread;
  if (status != TENON_OK) leave_open_scopes(L, state);
  lua_settop(L, top);
  tn_status stop = state->context.stop.reason;
  /* A sandbox refuses memory to work that must stop, and Lua words that in its own way. */
  if (status == TENON_NO_MEMORY && stop != TN_OK) tn_failure((tenon_status)stop, tn_stop_text(stop));
  if (status != TENON_OK && stop != TN_OK) status = (tenon_status)stop;
  if (status == TENON_NO_MEMORY) lua_gc(L, LUA_GCCOLLECT);
  tn_set_uninterruptible(state, depth);
  return status;
}

/* A host with its own state gets its hook back. */
static tenon_status run_outermost(tenon_vm *vm, entry *call) {
  lua_State *L = vm->L;
  lua_Hook hook = lua_gethook(L);
  int mask = lua_gethookmask(L), count = lua_gethookcount(L);
  if (!(vm->options.flags & TENON_UNWATCHED)) tn_watch(L);
  start_clock(vm);
  tenon_status status = run_protected(vm, call);
  stop_clock(vm);
  lua_sethook(L, hook, mask, count);
  return status;
}

static tenon_status run_as_user(tenon_vm *vm, entry *call) {
  if (!vm->L) return tenon_fail("the VM's Lua state is closed");
  if (vm->state->context.is_in_host_kernel) return tenon_fail("a kernel cannot call into its own VM");
  if (vm->depth > MAX_DEPTH) return tenon_fail("calls into the VM are nested more than %d deep", MAX_DEPTH);
  return vm->depth == 1 ? run_outermost(vm, call) : run_protected(vm, call);
}

tenon_status tn_enter(tenon_vm *vm, tn_request request, void *data) {
  if (!vm) return tenon_fail("the VM is NULL");
  uintptr_t self = (uintptr_t)pthread_self(), user = 0;
  if (!atomic_compare_exchange_strong(&vm->user, &user, self) && user != self) {
    return tn_failure(TENON_BUSY, "another thread is running a call in this VM; give each thread a VM of its own");
  }
  vm->depth++;
  tenon_status status = run_as_user(vm, &(entry){vm, request, data});
  if (--vm->depth == 0) atomic_store_explicit(&vm->user, 0, memory_order_release);
  return status;
}
