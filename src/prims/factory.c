/* Primitives that make tensors from nothing. Each starts with (size, dtype, meta). */
#include "prims/copy.h"
#include "prims/primitive.h"

static tn_status infer_sized(const tn_call *call, tn_tensor *result) {
  const tn_value *args = call->args;
  TN_TRY(tn_shape(result, args[1].dtype, args[0].integers, args[0].count, &call->context->error));
  if (args[2].integer) result->flags = TN_META;
  return TN_OK;
}

/* empty(size, dtype, meta, stride?) */
static tn_status infer_empty(const tn_call *call, tn_tensor *result) {
  TN_TRY(infer_sized(call, result));
  const tn_value *strides = &call->args[3];
  return tn_is_none(strides) ? TN_OK : tn_set_strides(result, strides->integers, strides->count, &call->context->error);
}

static tn_status run_empty(const tn_call *call, const tn_tensor *result) { return TN_OK; }

/* full(size, dtype, meta, value) */
static tn_status infer_full(const tn_call *call, tn_tensor *result) {
  TN_TRY(tn_check_number_fits(&call->args[3], call->args[1].dtype, &call->context->error));
  return infer_sized(call, result);
}

static tn_status run_full(const tn_call *call, const tn_tensor *result) {
  return tn_fill(call->context, result, &call->args[3]);
}

/* iota(size, dtype, meta, start, step): start + i * step in row-major order, computed in 64 bits. */
static tn_status infer_iota(const tn_call *call, tn_tensor *result) {
  if (call->args[3].kind == TN_VALUE_COMPLEX || call->args[4].kind == TN_VALUE_COMPLEX) {
    return tn_refuse(call, "a range cannot be complex");
  }
  return infer_sized(call, result);
}

static tn_status run_iota(const tn_call *call, const tn_tensor *result) {
  enum { CHUNK = 2048 };
  const tn_value *start = &call->args[3], *step = &call->args[4];
  bool whole = start->kind != TN_VALUE_FLOAT && step->kind != TN_VALUE_FLOAT;
  double first, stride;
  tn_store_number(start, TN_FLOAT64, &first);
  tn_store_number(step, TN_FLOAT64, &stride);
  union {
    int64_t integers[CHUNK];
    double floats[CHUNK];
  } chunk;
  tn_tensor source = {.data = (char *)&chunk, .dtype = whole ? TN_INT64 : TN_FLOAT64, .ndim = 1, .strides = {1}};
  tn_tensor target = {.data = result->data, .dtype = result->dtype, .ndim = 1, .strides = {1}};
  for (int64_t done = 0, count = tn_numel(result); done < count; done += CHUNK) {
    int length = (int)tn_min(CHUNK, count - done);
    for (int i = 0; whole && i < length; i++) chunk.integers[i] = start->integer + (done + i) * step->integer;
    for (int i = 0; !whole && i < length; i++) chunk.floats[i] = first + ((double)done + i) * stride;
    source.shape[0] = target.shape[0] = length;
    TN_TRY(tn_copy(call->context, &target, &source));
    tn_advance(&target, length);
  }
  return TN_OK;
}

const tn_primitive tn_factory_primitives[] = {
    {"empty", "IdbI?>T", infer_empty, run_empty, 0, 0},
    {"full", "Idbs>T", infer_full, run_full, TN_ANY_TARGET, 0},
    {"iota", "Idbss>T", infer_iota, run_iota, 0, 0},
    {0},
};
