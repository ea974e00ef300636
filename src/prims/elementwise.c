/* The rows of elementwise.def as eager primitives. */
#include "exec/elementwise.h"

#include <string.h>

#include "exec/copy.h"

/* Up to these sizes, dense operands go straight to the loop: there is nothing to stage, and too little to share out. */
enum { DIRECT_ELEMENTS = 4096, DIRECT_NUMBER_BYTES = 256 };

static int argument_count(tn_elementwise_op op) { return tn_elementwise_ops[op].inputs + tn_takes_scale(op); }

/* The commonest call: dense tensors of one shape and one float compute type, which these promotions leave alone. */
static inline bool is_simple(const tn_call *call) {
  tn_elementwise_op op = call->primitive->variant;
  const tn_value *args = call->args;
  if (tn_elementwise_ops[op].promotion > TN_PROMOTE_DIVIDE || args[0].kind != TN_VALUE_TENSOR) return false;
  const tn_tensor *first = args[0].tensor;
  if (first->dtype != TN_FLOAT32 && first->dtype != TN_FLOAT64) return false;
  if (first->flags & TN_WEAK || !tn_is_contiguous(first) || !tn_elementwise_loop(op, first->dtype)) return false;
  uintptr_t addresses = (uintptr_t)first->data;
  for (int i = 1; i < tn_elementwise_ops[op].inputs; i++) {
    if (args[i].kind == TN_VALUE_COMPLEX) return false;
    if (args[i].kind != TN_VALUE_TENSOR) continue;
    const tn_tensor *other = args[i].tensor;
    if (other->dtype != first->dtype || !tn_same_shape(first, other) || !tn_same_strides(first, other)) return false;
    addresses |= (uintptr_t)other->data;
  }
  bool is_aligned = (addresses & (uintptr_t)(tn_dtype_size(first->dtype) - 1)) == 0;
  return is_aligned && (!tn_takes_scale(op) || tn_is_unit_scale(&args[2]));
}

static tn_status type_call(const tn_call *call, tn_term *terms, tn_elementwise_typing *typing) {
  tn_elementwise_op op = call->primitive->variant;
  for (int i = 0; i < argument_count(op); i++) terms[i] = tn_term_of(&call->args[i]);
  return tn_type_elementwise(call->context, op, terms, typing);
}

__attribute__((noinline)) static tn_status infer_by_promotion(const tn_call *call, tn_tensor *result) {
  tn_error *error = &call->context->error;
  tn_term terms[TN_MAX_LOOP_INPUTS] = {0};
  tn_elementwise_typing typing;
  TN_TRY(type_call(call, terms, &typing));
  int count = tn_elementwise_ops[call->primitive->variant].inputs;
  result->ndim = 0;
  for (int i = 0; i < count; i++) {
    if (!terms[i].number) TN_TRY(tn_broadcast_shape(result, call->args[i].tensor, error));
  }
  TN_TRY(tn_shape(result, typing.result, result->shape, result->ndim, error));
  for (int i = 0; i < count; i++) {
    if (terms[i].number || !tn_same_shape(result, call->args[i].tensor)) continue;
    tn_order_like(result, call->args[i].tensor);
    break;
  }
  return TN_OK;
}

static tn_status infer(const tn_call *call, tn_tensor *result) {
  if (!is_simple(call)) return infer_by_promotion(call, result);
  if (call->is_simple) *call->is_simple = true;
  const tn_tensor *first = call->args[0].tensor;
  return tn_shape(result, first->dtype, first->shape, first->ndim, &call->context->error);
}

static tn_status check_divisor(const tn_call *call, const tn_value *divisor) {
  bool has_zero = divisor->kind != TN_VALUE_TENSOR && divisor->integer == 0;
  if (divisor->kind == TN_VALUE_TENSOR) {
    tn_tensor nonzero;
    TN_TRY(tn_contiguous(call->context, divisor->tensor, TN_BOOL, &nonzero));
    has_zero = memchr(nonzero.data, 0, (size_t)tn_numel(&nonzero)) != NULL;
    tn_release(&nonzero);
  }
  return has_zero ? tn_refuse(call, "integer division by zero") : TN_OK;
}

static inline bool run_directly(const tn_call *call, const tn_tensor *result) {
  int64_t count = tn_numel(result), size = tn_dtype_size(result->dtype);
  if (count > DIRECT_ELEMENTS || !tn_is_contiguous(result) || !tn_is_aligned(result)) return false;
  if (result->flags & TN_ON_DEVICE) return false;
  tn_elementwise_op op = call->primitive->variant;
  _Alignas(8) char numbers[TN_MAX_LOOP_INPUTS][DIRECT_NUMBER_BYTES];
  const void *inputs[TN_MAX_LOOP_INPUTS] = {0};
  for (int i = 0; i < tn_elementwise_ops[op].inputs; i++) {
    const tn_value *argument = &call->args[i];
    if (argument->kind == TN_VALUE_TENSOR) {
      inputs[i] = argument->tensor->data;
    } else {
      if (count * size > DIRECT_NUMBER_BYTES) return false;
      char element[TN_LARGEST_ELEMENT];
      tn_store_number(argument, result->dtype, element);
      tn_move_block((tn_block){numbers[i], 0, size}, (tn_block){element, 0, 0}, 1, count, size);
      inputs[i] = numbers[i];
    }
  }
  tn_elementwise_loop(op, result->dtype)(result->data, inputs[0], inputs[1], inputs[2], inputs[3], count);
  return true;
}

__attribute__((noinline)) static tn_status run_as_program(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_elementwise_op op = call->primitive->variant;
  tn_term terms[TN_MAX_LOOP_INPUTS] = {0};
  tn_elementwise_typing typing;
  TN_TRY(type_call(call, terms, &typing));
  if (tn_elementwise_ops[op].promotion == TN_PROMOTE_DIVIDE && tn_dtype_kind(typing.common) == TN_KIND_INTEGER) {
    TN_TRY(check_divisor(call, &call->args[1]));
  }
  tn_program program;
  tn_program_begin(&program, false);
  const tn_tensor *operands[1 + TN_MAX_LOOP_INPUTS] = {result};
  for (int i = 0; i < tn_elementwise_ops[op].inputs; i++) {
    if (terms[i].number) continue;
    const tn_tensor *input = operands[1 + program.input_count] = call->args[i].tensor;
    terms[i].in_register = tn_program_load(&program, input->dtype, tn_numel(input) == 1 ? TN_UNIFORM : TN_PER_ELEMENT);
  }
  tn_program_store(&program, tn_emit_elementwise(&program, op, terms, &typing), false);
  TN_TRY(tn_program_finish(&program, &call->context->error));
  return tn_program_run(call->context, &program, result->shape, result->ndim, operands);
}

static tn_status run(const tn_call *call, const tn_tensor *result) {
  return call->is_simple && *call->is_simple && run_directly(call, result) ? TN_OK : run_as_program(call, result);
}

#define LOOP(...)
#define LIBRARY(...)
#define SCALAR(...)

#define SIGNATURE(op, inputs) \
  ((op) == TN_ELEMENTWISE_add || (op) == TN_ELEMENTWISE_sub ? "NNs>T" : &"NNNN>T"[4 - (inputs)])

const tn_primitive tn_elementwise_primitives[] = {
#define OP(name, inputs, promotion) \
  {#name, SIGNATURE(TN_ELEMENTWISE_##name, inputs),       infer, \
   run,   TN_ANY_TARGET | TN_ELEMENTWISE | TN_ANY_DEVICE, TN_ELEMENTWISE_##name},
#include "kernels/elementwise.def"
    {0},
};
