#include "bind/jit/plan.h"

#include "bind/dispatch/write.h"
#include "bind/values/tensor.h"
#include "core/device.h"
#include "core/overlap.h"

#define METATABLE "tenon.Plan"

tn_plan_box *tn_check_plan(lua_State *L, int index) {
  tn_plan_box *box = tn_test_plan(L, index);
  if (!box || !box->plan.buffers) tn_raise(L, "the compiled function was deleted");
  return box;
}

static void bind_input(lua_State *L, const tn_vm *vm, tn_plan *plan, int input, int slot) {
  tn_buffer *buffer = &plan->buffers[input];
  const tn_tensor *tensor = buffer->bound = tn_check_tensor(L, vm, slot), *declared = &buffer->declared;
  if (tensor->flags & TN_TRACED) tn_raise_escaped(L);
  if (buffer->first_writer) tn_check_writable(L, tensor);
  if (tn_device_of(tensor) != tn_device_of(declared)) {
    tn_raise(L, "input %d is on %s, but the graph was compiled for one on %s", input,
             tn_device_name(tn_device_of(tensor)), tn_device_name(tn_device_of(declared)));
  }
  if (tensor->flags & TN_META || tensor->dtype != declared->dtype || !tn_same_shape(tensor, declared) ||
      (!tn_same_strides(tensor, declared) && tn_numel(tensor) > 0)) {
    tn_raise(L, "input %d is not the %s %s that the graph was compiled for", input, tn_dtype_name(declared->dtype),
             tn_shape_text(declared));
  }
}

/* `folded_from` has false for each input that no constant comes from. For the others it has, weakly, the frozen tensor
   that they were last computed from, if there was one. */
static bool is_folded_from(lua_State *L, int folded_from, int first, int given) {
  bool is_same = true;
  for (int i = 0; is_same && i < given; i++) {
    is_same =
        lua_rawgeti(L, folded_from, i + 1) == LUA_TBOOLEAN ? !lua_toboolean(L, -1) : lua_rawequal(L, -1, first + i);
    lua_pop(L, 1);
  }
  return is_same;
}

/* Brings the folded constants up to date. No finalizer, which might run the same plan, can come after the hook. */
static void fold_constants(lua_State *L, const tn_vm *vm, int index, int first, int given, int count) {
  int description = lua_gettop(L) + 1, folded_from = description + 1, constants = description + 2;
  luaL_checkstack(L, given + count + LUA_MINSTACK, NULL);
  lua_getiuservalue(L, index, 1);
  lua_getfield(L, description, "folded_from");
  if (!is_folded_from(L, folded_from, first, given)) {
    lua_getfield(L, description, "constants");
    lua_getfield(L, description, "folding");
    for (int i = 0; i < given; i++) lua_pushvalue(L, first + i);
    tn_call_hook(L, vm, TN_HOOK_FOLD, 1 + given, count);
    for (int i = count; i > 0; i--) lua_rawseti(L, constants, i);
    for (int i = 0; i < given; i++) {
      bool is_source = lua_rawgeti(L, folded_from, i + 1) != LUA_TBOOLEAN || lua_toboolean(L, -1);
      lua_pop(L, 1);
      if (is_source && tn_is_frozen(tn_check_tensor(L, vm, first + i))) lua_pushvalue(L, first + i);
      else lua_pushboolean(L, is_source);
      lua_rawseti(L, folded_from, i + 1);
    }
  }
  lua_settop(L, description - 1);
}

void tn_bind_inputs(lua_State *L, const tn_vm *vm, int index, int first) {
  tn_plan_box *box = tn_check_plan(L, index);
  int given = box->plan.input_count - box->constant_count;
  if (box->folded_count > 0) {
    fold_constants(L, vm, index, first, given, box->folded_count);
    tn_check_plan(L, index);
  }
  for (int i = 0; i < given; i++) bind_input(L, vm, &box->plan, 1 + i, first + i);
  if (box->constant_count == 0) return;
  lua_getiuservalue(L, index, 1);
  lua_getfield(L, -1, "constants");
  for (int i = 1; i <= box->constant_count; i++) {
    lua_rawgeti(L, -1, i);
    bind_input(L, vm, &box->plan, given + i, lua_gettop(L));
    lua_pop(L, 1);
  }
  lua_pop(L, 2);
}

static bool can_fill_targets(lua_State *L, tn_plan *plan, const int *targets) {
  for (int i = 0; i < plan->output_count; i++) {
    const tn_tensor *target = tn_test_tensor(L, targets[i]);
    if (!target || !tn_accepts_as_is(target, &tn_plan_output(plan, i)->declared)) return false;
    if (!tn_plan_can_fill(plan, i, target)) return false;
    for (int other = 0; other < i; other++) {
      if (tn_may_overlap(target, tn_test_tensor(L, targets[other]))) return false;
    }
  }
  return true;
}

static void report_times(lua_State *L, const tn_vm *vm, int index) {
  lua_getiuservalue(L, index, 1);
  lua_newtable(L);
  lua_newtable(L);
  int count = 0;
  for (const tn_step *step = tn_check_plan(L, index)->plan.first; step; step = step->following) {
    lua_pushnumber(L, step->seconds);
    lua_rawseti(L, -3, ++count);
    lua_pushinteger(L, step->runs);
    lua_rawseti(L, -2, count);
  }
  tn_call_hook(L, vm, TN_HOOK_PROFILE_PLAN, 3, 0);
}

void tn_call_plan(lua_State *L, tn_vm *vm, int index, int first, const int *targets) {
  tn_plan *plan = &tn_check_plan(L, index)->plan;
  int count = plan->output_count, first_output = lua_gettop(L) + 1;
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  if (targets) tn_bind_inputs(L, vm, index, first);
  if (targets && can_fill_targets(L, plan, targets)) {
    for (int i = 0; i < count; i++) lua_pushvalue(L, targets[i]);
  } else {
    /* A finalizer may run this same plan, or free an input, so nothing is bound until the allocations are over. */
    for (int i = 0; i < count; i++) {
      tn_tensor declared;
      tn_assign(&declared, &tn_plan_output(&tn_check_plan(L, index)->plan, i)->declared);
      tn_push_fresh(L, vm, &declared);
    }
    tn_bind_inputs(L, vm, index, first);
  }
  for (int i = 0; i < count; i++) tn_plan_output(plan, i)->bound = tn_test_tensor(L, first_output + i);
  tn_check(L, vm, tn_plan_run(&vm->context, plan, vm->is_profiling ? TN_RUN_TIMED : TN_RUN));
  if (vm->is_profiling) report_times(L, vm, index);
}

static int call(lua_State *L) {
  const tn_plan_box *box = tn_check_plan(L, 1);
  int needed = box->plan.input_count - box->constant_count, count = box->plan.output_count;
  if (lua_gettop(L) - 1 != needed) tn_raise(L, "the graph takes %d inputs, not %d", needed, lua_gettop(L) - 1);
  tn_call_plan(L, tn_vm_of(L), 1, 2, NULL);
  return count;
}

static int finalize(lua_State *L) {
  tn_plan_box *box = tn_test_plan(L, 1);
  if (!box) return 0;
  tn_plan_close(&box->plan);
  tn_charge(L, tn_vm_of(L), -box->charged);
  box->charged = 0;
  return 0;
}

static void declare(lua_State *L, const tn_vm *vm, int list, tn_buffer *buffers, unsigned kept_flags) {
  for (int i = 0; i < (int)lua_rawlen(L, list); i++) {
    lua_rawgeti(L, list, i + 1);
    tn_tensor *declared = &buffers[i].declared;
    tn_assign(declared, tn_check_tensor(L, vm, -1));
    declared->flags &= kept_flags;
    declared->data = NULL;
    declared->storage = NULL;
    lua_pop(L, 1);
  }
}

/* new_plan{inputs, constants, outputs, arena_bytes, buffer_of, device}. The lists hold tensors, and `buffer_of` gives
   the buffer of each meta tensor that stands for a view, whose offset is the view's. With constant folding there
   are also `folding`, `folded_count` and `folded_from`. */
static int new_plan(lua_State *L) {
  enum { DESCRIPTION = 1, INPUTS, CONSTANTS, OUTPUTS, ARENA_BYTES };
  tn_vm *vm = tn_vm_of(L);
  lua_settop(L, DESCRIPTION);
  lua_getfield(L, DESCRIPTION, "inputs");
  lua_getfield(L, DESCRIPTION, "constants");
  lua_getfield(L, DESCRIPTION, "outputs");
  lua_getfield(L, DESCRIPTION, "arena_bytes");
  int given = (int)luaL_len(L, INPUTS);
  tn_plan_box *box = lua_newuserdatauv(L, sizeof *box, 1);
  *box = (tn_plan_box){.magic = TN_PLAN_MAGIC, .constant_count = (int)luaL_len(L, CONSTANTS)};
  luaL_setmetatable(L, METATABLE);
  lua_getfield(L, DESCRIPTION, "folded_count");
  box->folded_count = (int)tn_clamp(lua_tointeger(L, -1), 0, box->constant_count);
  lua_pop(L, 1);
  lua_pushvalue(L, DESCRIPTION);
  lua_setiuservalue(L, -2, 1);
  tn_plan *plan = &box->plan;
  tn_check(L, vm,
           tn_plan_open(plan, given + box->constant_count, (int)luaL_len(L, OUTPUTS), luaL_checkinteger(L, ARENA_BYTES),
                        &vm->context.error));
  declare(L, vm, INPUTS, &plan->buffers[1], TN_ON_DEVICE);
  declare(L, vm, CONSTANTS, &plan->buffers[1 + given], TN_ON_DEVICE);
  declare(L, vm, OUTPUTS, tn_plan_output(plan, 0), TN_READ_ONLY);
  int device;
  lua_getfield(L, DESCRIPTION, "device");
  tn_check(L, vm, tn_find_device(luaL_optstring(L, -1, "cpu"), &device, &vm->context.error));
  lua_pop(L, 1);
  tn_set_device(&plan->buffers[TN_ARENA_BUFFER].declared, device);
  for (int i = 0; i < plan->output_count; i++) tn_set_device(&tn_plan_output(plan, i)->declared, device);
  return 1;
}

static int set_profiling(lua_State *L) {
  tn_vm_of(L)->is_profiling = lua_toboolean(L, 1);
  return 0;
}

void tn_open_plans(lua_State *L, tn_vm *vm) {
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{"__call", call}, {"__gc", finalize}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  tn_set_functions(L, vm, (luaL_Reg[]){{"new_plan", new_plan}, {"set_profiling", set_profiling}, {0}});
}
