/* Opening and closing VMs, and their settings. */
#include <lualib.h>

#include "api/failure.h"
#include "api/handle.h"
#include "api/module.h"
#include "bind/limits.h"
#include "core/pool.h"
#include "sandbox/sandbox.h"

const char *tenon_version(void) { return TENON_VERSION; }

/* Its upvalue is the handle. */
static int print_to_host(lua_State *L) {
  const tenon_options *options = &((tenon_vm *)lua_touserdata(L, lua_upvalueindex(1)))->options;
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  luaL_pushresult(&line);
  options->print(options->data, lua_tostring(L, -1), lua_rawlen(L, -1));
  return 0;
}

/* Warnings are on from the start, and "@off" and "@on" switch them. */
static void collect_warning(void *handle, const char *piece, int continues) {
  tenon_vm *vm = handle;
  tn_warning *warning = &vm->warning;
  if (warning->length == 0 && !continues && *piece == '@') {
    if (piece[1] == 'o') warning->is_off = piece[2] == 'f';
    return;
  }
  size_t room = sizeof warning->text - warning->length;
  size_t length = (size_t)snprintf(warning->text + warning->length, room, "%s", piece);
  warning->length += length < room ? length : room - 1;
  if (continues) return;
  length = warning->length;
  warning->length = 0;
  if (warning->is_off) return;
  if (vm->options.warn) vm->options.warn(vm->options.data, warning->text, length);
  else fprintf(stderr, "warning: %s\n", warning->text);
}

static int open_libraries(lua_State *L) {
  tenon_vm *vm = lua_touserdata(L, 1);
  if (vm->options.flags & TENON_SANDBOX) {
    tn_open_sandboxed(L, tn_open_sandboxed_module);
  } else {
    luaL_openlibs(L);
    luaL_requiref(L, "tenon", luaopen_tenon, 0);
    lua_setglobal(L, "tn");
  }
  tn_adopt_handle(L, vm);
  if (vm->options.threads > 0) vm->state->context.threads = (int)vm->options.threads;
  if (vm->options.print) {
    vm->state->host_takes_print = true;
    lua_pushlightuserdata(L, vm);
    lua_pushcclosure(L, print_to_host, 1);
    lua_setglobal(L, "print");
  }
  return 0;
}

static tenon_status check_options(const tenon_options *options) {
  if (options->flags & ~(uint64_t)(TENON_SANDBOX | TENON_UNWATCHED)) return tenon_fail("unknown flags for a VM");
  if (options->flags & TENON_SANDBOX && options->flags & TENON_UNWATCHED) {
    return tenon_fail("a sandbox cannot be unwatched: nothing could stop its scripts");
  }
  if (options->threads > TN_MAX_THREADS) return tenon_fail("a VM may use at most %d threads", TN_MAX_THREADS);
  return TENON_OK;
}

/* What a script allocates before the first collection. It is mostly the engine's modules, which stay. */
enum { FIRST_KILOBYTES = 512 };

static tenon_status open_state(tenon_vm *vm, const tenon_options *options) {
  if (options) TENON_TRY(tn_read_options(&vm->options, sizeof vm->options, options, "tenon_options"));
  TENON_TRY(check_options(&vm->options));
  lua_State *L = vm->own_state = vm->allocator.L = lua_newstate(tn_allocate_block, &vm->allocator);
  if (!L) return tn_failure(TENON_NO_MEMORY, "out of memory");
  lua_setwarnf(L, collect_warning, vm);
  lua_gc(L, LUA_GCGEN, 0, 0);
  lua_gc(L, LUA_GCSTOP); /* setting up makes no garbage worth looking for */
  TENON_TRY(tn_protect(L, open_libraries, vm));
  lua_gc(L, LUA_GCRESTART);
  lua_gc(L, LUA_GCSTEP, -FIRST_KILOBYTES); /* a negative step is a credit */
  double seconds = vm->options.time_limit;
  vm->options.time_limit = 0;
  TENON_TRY(tenon_set_memory_limit(vm, vm->options.memory_limit));
  return tenon_set_time_limit(vm, seconds);
}

tenon_status tenon_open(const tenon_options *options, tenon_vm **vm) {
  TN_NEED(vm);
  *vm = tn_new_handle();
  if (!*vm) return tn_failure(TENON_NO_MEMORY, "out of memory");
  tenon_status status = open_state(*vm, options);
  if (status == TENON_OK) return TENON_OK;
  tenon_close(*vm);
  *vm = NULL;
  return status;
}

static int attach(lua_State *L) {
  tenon_vm **vm = lua_touserdata(L, 1);
  if (!tn_find_vm(L)) {
    static const char *const needed[] = {"pcall", "string", "table", "math", "coroutine"};
    for (int i = 0; i < TN_COUNT_OF(needed); i++) {
      if (lua_getglobal(L, needed[i]) == LUA_TNIL) {
        return luaL_error(L, "Tenon needs Lua's standard libraries, but there is no `%s`", needed[i]);
      }
    }
  }
  luaL_requiref(L, "tenon", luaopen_tenon, 0);
  *vm = tn_handle_of(L);
  (*vm)->references++;
  (*vm)->attachments++;
  return 0;
}

tenon_status tenon_attach(lua_State *L, tenon_vm **vm) {
  TN_NEED(vm);
  *vm = NULL;
  TN_NEED(L);
  return tn_protect(L, attach, vm);
}

/* A state has one handle, so closing it undoes an attachment first. */
void tenon_close(tenon_vm *vm) {
  if (!vm) return;
  if (vm->attachments > 0) {
    vm->attachments--;
  } else {
    if (vm->state) tn_set_uninterruptible(vm->state, 1); /* finalizers may need memory */
    if (vm->own_state) lua_close(vm->own_state);
    tn_allocator_close(&vm->allocator);
  }
  tn_release_handle(vm);
}

lua_State *tenon_lua_state(tenon_vm *vm) { return vm ? vm->L : NULL; }

static void set_memory_limit(lua_State *L, tenon_vm *vm, void *bytes) {
  size_t limit = *(size_t *)bytes;
  if (tn_is_finalizing(L)) tn_raise(L, "the memory limit cannot be set from a finalizer");
  vm->allocator.is_frugal = limit > 0;
  if (limit > 0) tn_allocator_close(&vm->allocator);
  tn_set_memory_limit(L, vm->state, limit < TN_MAX_EXTENT ? (int64_t)limit : TN_MAX_EXTENT);
}

tenon_status tenon_set_memory_limit(tenon_vm *vm, size_t bytes) { return tn_enter(vm, set_memory_limit, &bytes); }

static void set_time_limit(lua_State *L, tenon_vm *vm, void *seconds) { vm->options.time_limit = *(double *)seconds; }

tenon_status tenon_set_time_limit(tenon_vm *vm, double seconds) {
  if (!(seconds >= 0)) return tenon_fail("a time limit must be a number of seconds, or 0 for none, not %g", seconds);
  return tn_enter(vm, set_time_limit, &seconds);
}

static void measure(lua_State *L, tenon_vm *vm, void *bytes) {
  *(size_t *)bytes = (size_t)tn_memory_used(L, vm->state);
}

tenon_status tenon_memory_used(tenon_vm *vm, size_t *bytes) {
  TN_NEED(bytes);
  *bytes = 0;
  return tn_enter(vm, measure, bytes);
}

/* What a finalizer lets go of is found by the second cycle. */
static void collect(lua_State *L, tenon_vm *vm, void *unused) {
  lua_gc(L, LUA_GCCOLLECT);
  lua_gc(L, LUA_GCCOLLECT);
}

tenon_status tenon_collect(tenon_vm *vm) { return tn_enter(vm, collect, NULL); }
