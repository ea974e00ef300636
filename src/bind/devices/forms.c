/* Lets C that is in the middle of an op or a plan run the Lua code of its form for a device. That runs on a coroutine
   of its own, in a protected call, so its errors come back as a status. */
#include <string.h>

#include "bind/devices/devices.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "exec/copy.h"

typedef struct {
  tn_device_forms functions;
  tn_vm *vm;
  lua_State *thread;
  int kernels; /* a reference to the tile programs' kernels, by key */
} forms;

/* The caller holds pointers into tensors that a finalizer could free, so the collector waits. */
static tn_status run_protected(tn_context *context, lua_CFunction function, void *argument) {
  const forms *self = (const forms *)context->device_forms;
  lua_State *L = self->thread, *main = self->vm->main_thread;
  if (!lua_checkstack(L, LUA_MINSTACK)) return tn_out_of_memory(&context->error);
  bool was_collecting = lua_gc(L, LUA_GCISRUNNING) == 1, was_inside = context->is_in_device_form;
  if (was_collecting) lua_gc(L, LUA_GCSTOP);
  context->is_in_device_form = true;
  if (!was_inside) lua_sethook(L, lua_gethook(main), lua_gethookmask(main), lua_gethookcount(main));
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, self->vm);
  lua_pushlightuserdata(L, argument);
  tn_push_reference(L, self->kernels);
  int outcome = lua_pcall(L, 3, 0, 0);
  context->is_in_device_form = was_inside;
  if (was_collecting) lua_gc(L, LUA_GCRESTART);
  if (outcome == LUA_OK) return TN_OK;
  tn_describe(&context->error, "%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "the device's form failed");
  lua_pop(L, 1);
  if (context->stop.reason != TN_OK) return context->stop.reason;
  const char *memory_error = self->vm->memory_error.message;
  bool ran_out = outcome == LUA_ERRMEM || (*memory_error && strstr(context->error.message, memory_error));
  return ran_out ? TN_NO_MEMORY : TN_INVALID;
}

static tn_status run_program(tn_context *context, const tn_program *program, const int64_t *shape, int ndim,
                             const tn_tensor *const *operands) {
  return run_protected(context, tn_launch_program, &(tn_program_call){program, shape, ndim, operands});
}

/* A form sees only tensors on its device. Those of the CPU that reach it are numbers, which may have been broadcast. */
static void push_tensor(lua_State *L, tn_vm *vm, const tn_tensor *tensor, int device) {
  if (tn_device_of(tensor) == device) {
    tn_tensor *view = tn_push_owner(L, vm);
    tn_assign(view, tensor);
    view->flags &= TN_ON_DEVICE;
    tn_storage_retain(view->storage);
    return;
  }
  tn_tensor dense;
  tn_check(L, vm, tn_shape(&dense, tensor->dtype, tensor->shape, tensor->ndim, &vm->context.error));
  tn_set_device(&dense, device);
  tn_check(L, vm, tn_copy(&vm->context, tn_push_fresh(L, vm, &dense), tensor));
}

static void push_value(lua_State *L, tn_vm *vm, const tn_value *value, int device) {
  if (tn_is_number(value)) return tn_push_number(L, vm, value);
  switch (value->kind) {
  case TN_VALUE_TENSOR: return push_tensor(L, vm, value->tensor, device);
  case TN_VALUE_STRING: lua_pushstring(L, value->string); return;
  case TN_VALUE_DTYPE: lua_pushstring(L, tn_dtype_name(value->dtype)); return;
  case TN_VALUE_INTEGERS: return tn_push_integers(L, value->integers, value->count);
  case TN_VALUE_FLOATS:
  case TN_VALUE_TENSORS:
    lua_createtable(L, value->count, 0);
    for (int i = 0; i < value->count; i++) {
      if (value->kind == TN_VALUE_FLOATS) lua_pushnumber(L, value->floats[i]);
      else if (value->tensors[i]) push_tensor(L, vm, value->tensors[i], device);
      else tn_push_reference(L, vm->none);
      lua_rawseti(L, -2, i + 1);
    }
    return;
  default: lua_pushnil(L);
  }
}

typedef struct {
  const tn_call *call;
  const tn_tensor *results;
} primitive_call;

static int call_form(lua_State *L) {
  tn_vm *vm = lua_touserdata(L, 1);
  const primitive_call *job = lua_touserdata(L, 2);
  const tn_primitive *primitive = job->call->primitive;
  const char *arrow = strchr(primitive->signature, '>');
  int device = tn_device_of(job->results), first = lua_gettop(L);
  luaL_checkstack(L, TN_MAX_ARGUMENTS + TN_MAX_RESULTS + LUA_MINSTACK, NULL);
  lua_pushstring(L, primitive->name);
  for (int i = 0; arrow[1 + i]; i++) push_tensor(L, vm, &job->results[i], device);
  const tn_value *argument = job->call->args;
  for (const char *letter = primitive->signature; letter < arrow; letter++) {
    if (*letter != '?') push_value(L, vm, argument++, device);
  }
  tn_call_hook(L, vm, TN_HOOK_RUN_DEVICE_FORM, lua_gettop(L) - first, 0);
  return 0;
}

static tn_status run_primitive(const tn_call *call, const tn_tensor *results) {
  return run_protected(call->context, call_form, &(primitive_call){call, results});
}

static void set_report_layout(lua_State *L) {
  lua_newtable(L);
  tn_set_integer(L, "stop", TN_REPORT_STOP);
  tn_set_integer(L, "count", TN_REPORT_COUNT);
  tn_set_integer(L, "earliest", TN_REPORT_EARLIEST);
  tn_set_integer(L, "records", TN_REPORT_RECORDS);
  tn_set_integer(L, "max_records", TN_MAX_RECORDS);
  tn_set_integer(L, "record_words", TN_RECORD_WORDS);
  tn_set_integer(L, "iteration", TN_RECORD_ITERATION);
  tn_set_integer(L, "site", TN_RECORD_SITE);
  tn_set_integer(L, "values", TN_RECORD_VALUES);
  tn_set_integer(L, "largest_group", TN_LARGEST_GROUP);
  lua_setfield(L, -2, "device_report");
}

void tn_open_device_forms(lua_State *L, tn_vm *vm) {
  if (vm->is_sandboxed) return;
  set_report_layout(L);
  forms *self = lua_newuserdatauv(L, sizeof *self, 1);
  *self = (forms){{run_program, run_primitive}, vm, lua_newthread(L), LUA_NOREF};
  lua_setiuservalue(L, -2, 1);
  luaL_ref(L, LUA_REGISTRYINDEX);
  lua_newtable(L);
  self->kernels = luaL_ref(L, LUA_REGISTRYINDEX);
  vm->context.device_forms = &self->functions;
}
