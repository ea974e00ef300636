/* Running chunks, loading libraries, and calling what they define. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "api/conversion.h"
#include "api/failure.h"
#include "bind/limits.h"
#include "sandbox/sandbox.h"

typedef struct {
  const char *name, *source;
  const tenon_object *callable;
  const tenon_value *args;
  size_t count;
  tenon_value *result;
} request;

static tenon_status enter_for_result(tenon_vm *vm, tn_request run, request *call) {
  tenon_value result = tenon_nil(), *destination = call->result; /* which may be among the arguments */
  if (destination) call->result = &result;
  tenon_status status = tn_enter(vm, run, call);
  if (status != TENON_OK) tenon_value_free(&result);
  if (destination) *destination = result;
  return status;
}

static void need(lua_State *L, const char *text, const char *what) {
  if (!text) tn_raise(L, "the %s is NULL", what);
}

/* Calls the function in stack slot 2, with the rest of the stack as its arguments. */
static void finish_call(lua_State *L, tenon_vm *vm, const request *call) {
  enum { GENERATORS = 1, FUNCTION };
  tn_call_script(L, vm, lua_gettop(L) - FUNCTION);
  /* A script that has caught the error for a stop may return before the hook sees it again. */
  if (vm->state->context.stop.reason != TN_OK) {
    lua_settop(L, 0);
    tn_raise(L, "%s", tn_stop_text(vm->state->context.stop.reason));
  }
  tn_update_random_states(L, GENERATORS);
  if (call->result) tn_read_result(L, vm, FUNCTION, call->result);
}

/* A chunk of up to this many bytes is compiled in the engine's headroom, so that a full VM can be told to let go. */
enum { SHORT_CHUNK = 4096 };

static void push_chunk(lua_State *L, const char *name, const char *source) {
  need(L, source, "source");
  lua_pushfstring(L, "=%s", name);
  tn_vm *state = tn_find_vm(L);
  int depth = state->context.stop.uninterruptible;
  size_t length = strlen(source);
  if (length > SHORT_CHUNK) tn_set_uninterruptible(state, depth - 1);
  int status = tn_load_stoppably(L, source, length, lua_tostring(L, -1));
  tn_set_uninterruptible(state, depth);
  if (status != LUA_OK) lua_error(L);
  lua_remove(L, -2);
}

static void run_chunk(lua_State *L, tenon_vm *vm, void *data) {
  const request *call = data;
  lua_pushnil(L);
  push_chunk(L, call->name ? call->name : "(host)", call->source);
  finish_call(L, vm, call);
}

tenon_status tenon_run(tenon_vm *vm, const char *name, const char *source, tenon_value *result) {
  return enter_for_result(vm, run_chunk, &(request){.name = name, .source = source, .result = result});
}

/* Its upvalues are the VM and the request. The result is read before the library is kept, since that may fail too. */
static int take_result(lua_State *L) {
  const request *call = lua_touserdata(L, lua_upvalueindex(2));
  if (call->result) tn_read_result(L, lua_touserdata(L, lua_upvalueindex(1)), 1, call->result);
  return 0;
}

/* With a function of tenon.loading on the stack, and its arguments but the last. */
static void finish_loading(lua_State *L, tenon_vm *vm, void *call) {
  lua_pushlightuserdata(L, vm);
  lua_pushlightuserdata(L, call);
  lua_pushcclosure(L, take_result, 2);
  tn_call_script(L, vm, lua_gettop(L) - 1);
}

static void load_source(lua_State *L, tenon_vm *vm, void *data) {
  const request *call = data;
  need(L, call->name, "library's name");
  tn_push_engine_function(L, vm, "tenon.registry.loading", "load");
  lua_pushstring(L, call->name);
  push_chunk(L, call->name, call->source);
  finish_loading(L, vm, data);
}

tenon_status tenon_load(tenon_vm *vm, const char *name, const char *source, tenon_value *result) {
  return enter_for_result(vm, load_source, &(request){.name = name, .source = source, .result = result});
}

void tn_push_file_name(lua_State *L, const char *path) {
  char resolved[PATH_MAX];
  lua_pushstring(L, realpath(path, resolved) ? resolved : path);
}

static void load_file(lua_State *L, tenon_vm *vm, void *data) {
  const char *path = ((const request *)data)->name;
  need(L, path, "path");
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
    tn_raise(L, "cannot load %s: it is not a regular file", path);
  tn_push_engine_function(L, vm, "tenon.registry.loading", "load");
  tn_push_file_name(L, path);
  if (luaL_loadfilex(L, path, "t") != LUA_OK) lua_error(L);
  finish_loading(L, vm, data);
}

tenon_status tenon_load_file(tenon_vm *vm, const char *path, tenon_value *result) {
  return enter_for_result(vm, load_file, &(request){.name = path, .result = result});
}

static void unload(lua_State *L, tenon_vm *vm, void *data) {
  const char *name = ((const request *)data)->name;
  need(L, name, "library's name");
  tn_push_engine_function(L, vm, "tenon.registry.loading", "unload");
  lua_pushstring(L, name);
  tn_push_file_name(L, name);
  tn_call_script(L, vm, 2);
}

tenon_status tenon_unload(tenon_vm *vm, const char *name) { return tn_enter(vm, unload, &(request){.name = name}); }

static void list_ops(lua_State *L, tenon_vm *vm, void *data) {
  const request *call = data;
  lua_pushnil(L);
  tn_push_engine_function(L, vm, "tenon.host", "list_ops");
  lua_pushstring(L, call->name);
  finish_call(L, vm, call);
}

tenon_status tenon_list_ops(tenon_vm *vm, const char *op_namespace, tenon_value *result) {
  TN_NEED(result);
  return enter_for_result(vm, list_ops, &(request){.name = op_namespace, .result = result});
}

static void count_changes(lua_State *L, tenon_vm *vm, void *count) {
  tn_push_module(L, vm->state, "tenon.registry.namespaces");
  lua_getfield(L, -1, "changes");
  *(uint64_t *)count = (uint64_t)lua_tointeger(L, -1);
}

tenon_status tenon_registry_changes(tenon_vm *vm, uint64_t *count) {
  TN_NEED(count);
  *count = 0;
  return tn_enter(vm, count_changes, count);
}

static void push_named(lua_State *L, tenon_vm *vm, const char *name) {
  need(L, name, "function to call");
  tn_push_engine_function(L, vm, "tenon.host", "find");
  lua_pushstring(L, name);
  tn_call_script(L, vm, 1);
}

static void call_function(lua_State *L, tenon_vm *vm, void *data) {
  const request *call = data;
  lua_pushnil(L);
  if (call->callable) tn_push_object(L, vm, call->callable);
  else push_named(L, vm, call->name);
  tn_push_values(L, vm, call->args, call->count, 1);
  finish_call(L, vm, call);
}

tenon_status tenon_call(tenon_vm *vm, const char *name, const tenon_value *args, size_t count, tenon_value *result) {
  return enter_for_result(vm, call_function, &(request){.name = name, .args = args, .count = count, .result = result});
}

tenon_status tenon_call_object(tenon_vm *vm, const tenon_object *callable, const tenon_value *args, size_t count,
                               tenon_value *result) {
  request call = {.callable = callable, .args = args, .count = count, .result = result};
  return enter_for_result(vm, call_function, &call);
}

typedef struct {
  const char *name;
  tenon_object **object;
} search;

static void find(lua_State *L, tenon_vm *vm, void *data) {
  const search *wanted = data;
  push_named(L, vm, wanted->name);
  *wanted->object = tn_new_object(L, vm, -1);
}

tenon_status tenon_find(tenon_vm *vm, const char *name, tenon_object **object) {
  TN_NEED(object);
  *object = NULL;
  return tn_enter(vm, find, &(search){name, object});
}
