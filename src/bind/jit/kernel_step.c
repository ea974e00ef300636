/* The step of a plan that runs a compiled kernel. */
#include "bind/jit/kernel.h"
#include "bind/jit/plan.h"
#include "exec/plan_walk.h"

typedef struct {
  const tn_kernel *kernel;
  int tensor_count, written_count;
  tn_kernel_argument arguments[]; /* the tensors are the step's views */
} kernel_call;

/* The kernel itself checks its tensors' dtypes and ranks at each run, and every index. */
static bool fits(tn_context *context, const tn_step *step) {
  const kernel_call *call = step->state;
  return call->tensor_count == step->view_count && call->written_count == step->written_count;
}

static tn_status run(tn_context *context, tn_step *step, tn_run_mode mode) {
  const kernel_call *call = step->state;
  return tn_kernel_run(context, call->kernel, call->arguments);
}

static void walk(tn_step *step, tn_plan_walker *walker) {
  kernel_call *call = step->state;
  tn_walk_structure(walker, call->kernel);
  for (int i = 0; i < tn_kernel_parameter_count(call->kernel); i++) {
    if (tn_kernel_parameter(call->kernel, i)->kind != TN_IR_TENSOR) walker->words(walker, &call->arguments[i], 1);
  }
}

static const tn_step_kind kernel_step = {fits, run, walk};

static tn_kernel_argument read_scalar(lua_State *L, int list, int position, const tn_ir_variable *parameter) {
  tn_kernel_argument argument;
  lua_rawgeti(L, list, position);
  luaL_argcheck(L, tn_to_kernel_scalar(L, -1, parameter, &argument), list, "a scalar does not fit its parameter");
  lua_pop(L, 1);
  return argument;
}

/* add_kernel(plan, kernel, views, scalars). The views of the tensors that the kernel writes come first, and otherwise
   each list is in the order of its parameters. The caller anchors the kernel. */
static int add_kernel(lua_State *L) {
  enum { PLAN = 1, KERNEL, VIEWS, SCALARS };
  tn_vm *vm = tn_vm_of(L);
  tn_plan_box *box = tn_check_plan(L, PLAN);
  const tn_kernel *kernel = tn_test_kernel(L, KERNEL);
  luaL_argexpected(L, kernel, KERNEL, "compiled kernel");
  luaL_checktype(L, SCALARS, LUA_TTABLE);
  int count = tn_kernel_parameter_count(kernel);
  kernel_call *call = tn_charged_allocate(L, box, 1, sizeof *call + (size_t)count * sizeof *call->arguments);
  call->kernel = kernel;
  for (int i = 0; i < count; i++) {
    call->tensor_count += tn_kernel_parameter(kernel, i)->kind == TN_IR_TENSOR;
    call->written_count += tn_kernel_writes(kernel, i);
  }
  tn_step *step = tn_new_step(L, &kernel_step, PLAN, VIEWS, call->written_count);
  step->state = call;
  luaL_argcheck(L, fits(&vm->context, step), VIEWS, "one view for each tensor");

  int written = 0, read = call->written_count, scalars = 0;
  for (int i = 0; i < count; i++) {
    const tn_ir_variable *parameter = tn_kernel_parameter(kernel, i);
    if (parameter->kind != TN_IR_TENSOR) call->arguments[i] = read_scalar(L, SCALARS, ++scalars, parameter);
    else call->arguments[i].tensor = &step->views[tn_kernel_writes(kernel, i) ? written++ : read++].tensor;
  }
  tn_check(L, vm, tn_plan_append(&vm->context, &box->plan, step));
  return 0;
}

void tn_open_kernel_step(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"add_kernel", add_kernel}, {0}});
}
