#include "harness.h"

static tenon_status gain(const tenon_kernel_call *call) {
  const tenon_tensor *x = call->args[0].as.tensor;
  const float *in = tenon_tensor_data(x);
  float *out = tenon_tensor_data(call->results[0]);
  float by = call->count > 1 ? (float)call->args[1].as.number : *(float *)call->data;
  for (int64_t i = 0; i < tenon_tensor_numel(x); i++) out[i] = in[i] * by;
  return TENON_OK;
}

static tenon_status add_kernel(tenon_vm *vm, const char *schema, tenon_status (*run)(const tenon_kernel_call *),
                               void *data) {
  return tenon_register_kernel(vm, &(tenon_kernel){sizeof(tenon_kernel), schema, run, .data = data});
}

TEST(a_kernel_gets_every_variant_and_transform) {
  tenon_vm *vm = open_vm();
  OK(add_kernel(vm, "c::gain(Tensor x, float by=2) -> Tensor", gain, NULL));
  OK(tenon_run(vm, NULL,
               "local c, x = tn.ops.c, tn.arange(6.):view(2, 3)\n"
               "assert(c.gain(x.T, { by = 3 }):equal(x.T * 3))\n"
               "assert(c.gain_(x:clone().T):equal(x.T * 2))\n"
               "assert(c.gain(x, { out = tn.zeros(2, 3, { dtype = 'float64' }) }):equal(x:double() * 2))\n"
               "assert(tn.eval_shape(c.gain, x).device == 'meta')\n"
               "assert(tn.vmap(c.gain)(x):equal(x * 2))\n"
               "assert(tn.jit(function(y) return c.gain(y.T + 1) + 1 end)(x):equal(x.T * 2 + 3))\n"
               "tn.opcheck(c.gain, x)",
               NULL));
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.gain(tn.arange(3))", NULL),
          "(host):1: c::gain: its kernel does not take int64");
  tenon_close(vm);
}

TEST(a_kernel_takes_on_the_rules_of_the_op_that_it_implements) {
  tenon_vm *vm = open_vm();
  float three = 3, five = 5;
  OK(tenon_load(vm, "rules",
                "tn.Library('c'):define('triple(Tensor x) -> Tensor', { vjp = function(g) return g * 3 end })", NULL));
  OK(add_kernel(vm, "c::triple", gain, &three));
  CHECK(evaluate(vm, "return tn.grad(tn.ops.c.triple)(tn.tensor(2.)):item()") == 3);
  OK(add_kernel(vm, "aten::relu", gain, &three));
  OK(add_kernel(vm, "aten::relu", gain, &five));
  CHECK(evaluate(vm, "return tn.jit(function(x) return x.T:relu():sum() end)(-tn.ones(2, 3)):item()") == -30);
  tenon_close(vm);
}

static tenon_status shape_of_totals(const tenon_kernel_call *call) {
  int64_t count = (int64_t)call->args[0].count;
  tenon_status status = tenon_kernel_shape(call, 0, call->args[2].as.dtype, 1, &count);
  return status == TENON_OK ? tenon_kernel_shape(call, 1, TENON_INT64, 0, NULL) : status;
}

static tenon_status totals(const tenon_kernel_call *call) {
  const tenon_value *tensors = &call->args[0], *weights = &call->args[1];
  for (size_t i = 0; i < tensors->count; i++) {
    double first = *(float *)tenon_tensor_data(tensors->as.items[i].as.tensor);
    ((double *)tenon_tensor_data(call->results[0]))[i] = first * (double)weights->as.items[i].as.integer;
  }
  *(int64_t *)tenon_tensor_data(call->results[1]) =
      call->args[3].type == TENON_TYPE_NIL ? -1 : (int64_t)call->args[3].count;
  return TENON_OK;
}

TEST(a_kernel_may_take_lists_and_shape_several_results) {
  tenon_vm *vm = open_vm();
  const char *schema = "c::totals(Tensor[] xs, int[] weights, ScalarType dtype=7, str? label=None) -> (Tensor, Tensor)";
  OK(tenon_register_kernel(vm, &(tenon_kernel){sizeof(tenon_kernel), schema, totals, .shape = shape_of_totals}));
  CHECK(evaluate(vm,
                 "local a, b = tn.ops.c.totals({ tn.ones(2), tn.full({ 1 }, 2.) }, { 10, 100 }, { label = 'abc' })\n"
                 "return a:sum():item() + b:item()") == 213);
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.totals(tn.ones(65):unbind(), {})", NULL), "at most 64 items");
  tenon_close(vm);
}

static tenon_status spin(const tenon_kernel_call *call) {
  tenon_status status = TENON_OK;
  while (status == TENON_OK) status = tenon_kernel_poll(call);
  return status;
}

static tenon_status reenter(const tenon_kernel_call *call) { return tenon_run(call->data, NULL, "", NULL); }

TEST(kernels_are_held_to_their_contract) {
  tenon_vm *vm = open_vm();
  REFUSED(add_kernel(vm, "gain(Tensor x) -> Tensor", gain, NULL), "namespace");
  REFUSED(add_kernel(vm, "c::gain(Tensor(a!) x) -> Tensor(a!)", gain, NULL), "cannot take");
  REFUSED(add_kernel(vm, "c::gain(Tensor x) -> int", gain, NULL), "fresh tensors");
  REFUSED(add_kernel(vm, "c::gain", gain, NULL), "no op");
  OK(add_kernel(vm, "c::source(int n) -> Tensor", gain, NULL));
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.source(1)", NULL), "needs a `shape`");
  const char *pair = "c::pair(Tensor x, Tensor[] ys) -> Tensor";
  OK(tenon_register_kernel(vm, &(tenon_kernel){sizeof(tenon_kernel), pair, reenter, .dtypes = 1 << TENON_INT64}));
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.pair(tn.ones(2), {})", NULL), "does not take float32");
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.pair(tn.arange(2), { tn.arange(1) })", NULL), "not int64 [2] and int64 [1]");
  OK(add_kernel(vm, "c::reenter(Tensor x) -> Tensor", reenter, vm));
  REFUSED(tenon_run(vm, NULL, "tn.ops.c.reenter(1.0)", NULL), "its own VM");
  REFUSED(tenon_run(vm, NULL, "tn.load_library('missing.so')", NULL), "missing.so");
  OK(add_kernel(vm, "c::spin(Tensor x) -> Tensor", spin, NULL));
  OK(tenon_set_time_limit(vm, 0.02));
  FAILS(tenon_run(vm, NULL, "tn.ops.c.spin(1.0)", NULL), TENON_TIMED_OUT, "time limit");
  tenon_close(vm);
}
