#include "prims/linalg/matmul.h"

#include "prims/linalg/matmul_tiles.h"
#include "prims/linalg/matrix.h"
#include "prims/reduce.h"

enum { LONG_DEPTH = 16384 }; /* longer sums are cut into parts, which are then added pairwise */

/* `count` parts of `length` along a dim counted from the end, from `start`, as a new first dim of `ndim`. */
static tn_tensor parts_along(const tn_tensor *tensor, int from_end, int64_t start, int64_t count, int64_t length,
                             int ndim) {
  tn_tensor parts = *tensor;
  parts.ndim = ndim;
  for (int d = 0, own = tensor->ndim - ndim; d < ndim; d++, own++) {
    parts.shape[d] = own >= 0 ? tensor->shape[own] : 1;
    parts.strides[d] = own >= 0 ? tensor->strides[own] : 0;
  }
  int dim = ndim - 1 - from_end;
  tn_advance(&parts, start * parts.strides[dim]);
  parts.shape[dim] = length;
  parts.shape[0] = count;
  parts.strides[0] = length * parts.strides[dim];
  return parts;
}

/* Fills `partials` with the products over parts of the depth, and `sums` with their sum. */
static tn_status sum_parts(tn_context *context, const tn_tensor *sums, const tn_tensor *partials, const tn_tensor *a,
                           const tn_tensor *b, int64_t length) {
  int64_t depth = a->shape[a->ndim - 1];
  tn_tensor target = *partials;
  for (int64_t start = 0; start < depth; length = depth - start) {
    int64_t count = target.shape[0] = (depth - start) / length;
    tn_tensor left = parts_along(a, 0, start, count, length, target.ndim);
    tn_tensor right = parts_along(b, 1, start, count, length, target.ndim);
    TN_TRY(tn_matmul_in_tiles(context, &target, &left, &right, &(tn_epilogue){0}));
    tn_advance(&target, count * target.strides[0]);
    start += count * length;
  }
  tn_value args[] = {{.kind = TN_VALUE_TENSOR, .tensor = partials},
                     {.kind = TN_VALUE_INTEGERS, .count = 1, .integers = (int64_t[]){0}},
                     {.kind = TN_VALUE_DTYPE, .dtype = partials->dtype}};
  const tn_primitive *sum = &tn_reduce_primitives[TN_REDUCE_SUM];
  return sum->run(&(tn_call){context, sum, args, NULL}, sums);
}

/* Each element of the last dim as a row of its own. */
static tn_tensor as_column(const tn_tensor *tensor) {
  tn_tensor column = *tensor;
  column.shape[column.ndim] = column.strides[column.ndim] = 1;
  column.ndim++;
  return column;
}

/* Multiplying by one leaves just the epilogue and the store, which are little beside so long a product. */
static tn_status store_sums(tn_context *context, const tn_tensor *result, const tn_tensor *sums, tn_epilogue epilogue) {
  tn_tensor one = {.data = (char *)&(int64_t){1}, .dtype = TN_INT64, .ndim = 2, .shape = {1, 1}}, shaped, addend;
  TN_TRY(tn_shape(&shaped, sums->dtype, result->shape, result->ndim, &context->error));
  shaped.data = sums->data;
  if (epilogue.addend) {
    addend = as_column(epilogue.addend);
    epilogue.addend = &addend;
  }
  tn_tensor target = as_column(result), source = as_column(&shaped);
  return tn_matmul_in_tiles(context, &target, &source, &one, &epilogue);
}

/* Cutting the depth keeps long sums accurate, and gives the threads work where the result is small. */
static tn_status multiply_in_parts(tn_context *context, const tn_tensor *result, const tn_tensor *a, const tn_tensor *b,
                                   const tn_epilogue *epilogue) {
  int64_t rows = result->shape[result->ndim - 2], columns = result->shape[result->ndim - 1];
  int64_t length = tn_max(LONG_DEPTH / 2, 16 * tn_min(rows, columns)), shape[TN_MAX_DIMS];
  if (length >= a->shape[a->ndim - 1]) return tn_matmul_in_tiles(context, result, a, b, epilogue);
  shape[0] = tn_divide_up(a->shape[a->ndim - 1], length);
  for (int d = 0; d < result->ndim; d++) shape[d + 1] = result->shape[d];
  tn_tensor partials, sums = {0};
  tn_status status = tn_empty(context, tn_product_sum_dtype(a->dtype), shape, result->ndim + 1, &partials);
  shape[0] = 1;
  if (status == TN_OK) status = tn_empty(context, partials.dtype, shape, partials.ndim, &sums);
  if (status == TN_OK) status = sum_parts(context, &sums, &partials, a, b, length);
  if (status == TN_OK) status = store_sums(context, result, &sums, *epilogue);
  tn_release(&partials);
  tn_release(&sums);
  return status;
}

tn_status tn_matmul(tn_context *context, const tn_tensor *result, const tn_tensor *a, const tn_tensor *b,
                    const tn_epilogue *epilogue) {
  static const tn_epilogue none;
  if (tn_numel(result) == 0) return TN_OK;
  bool is_long = a->shape[a->ndim - 1] > LONG_DEPTH && result->ndim < TN_MAX_DIMS;
  return (is_long ? multiply_in_parts : tn_matmul_in_tiles)(context, result, a, b, epilogue ? epilogue : &none);
}

static const tn_value *optional(const tn_value *value) { return tn_is_none(value) ? NULL : value; }

/* matmul(a, b, addend?, low?, high?) */
static tn_status infer_matmul(const tn_call *call, tn_tensor *result) {
  const tn_tensor *a = call->args[0].tensor, *b = call->args[1].tensor, *addend = call->args[2].tensor;
  tn_error *error = &call->context->error;
  if (a->ndim < 2 || b->ndim < 2) {
    return tn_refuse(call, "cannot multiply %s by %s: each needs at least 2 dims", tn_shape_text(a), tn_shape_text(b));
  }
  int64_t depth = a->shape[a->ndim - 1], other_depth = b->shape[b->ndim - 2];
  if (depth != other_depth) {
    return tn_refuse(call, "cannot multiply %s by %s: the inner sizes %lld and %lld differ", tn_shape_text(a),
                     tn_shape_text(b), (long long)depth, (long long)other_depth);
  }
  if (a->dtype != b->dtype) {
    return tn_refuse(call, "cannot multiply %s by %s; convert one with :to first", tn_dtype_name(a->dtype),
                     tn_dtype_name(b->dtype));
  }
  TN_TRY(tn_shape_batched(result, (const tn_tensor *[]){a, b}, 2, a->shape[a->ndim - 2], b->shape[b->ndim - 1], error));
  if (addend && addend->dtype != a->dtype) {
    return tn_refuse(call, "cannot add %s to a product of %s; convert it with :to first", tn_dtype_name(addend->dtype),
                     tn_dtype_name(a->dtype));
  }
  tn_tensor broadcast;
  if (addend) TN_TRY(tn_broadcast_to(addend, result->shape, result->ndim, &broadcast, error));
  const tn_value *low = &call->args[3], *high = &call->args[4];
  bool is_complex =
      tn_dtype_kind(a->dtype) == TN_KIND_COMPLEX || low->kind == TN_VALUE_COMPLEX || high->kind == TN_VALUE_COMPLEX;
  if (is_complex && !(tn_is_none(low) && tn_is_none(high))) return tn_refuse(call, "complex numbers cannot be clamped");
  return TN_OK;
}

static tn_status run_matmul(const tn_call *call, const tn_tensor *result) {
  const tn_value *args = call->args;
  tn_epilogue epilogue = {args[2].tensor, optional(&args[3]), optional(&args[4])};
  return tn_matmul(call->context, result, args[0].tensor, args[1].tensor, &epilogue);
}

const tn_primitive tn_matmul_primitives[] = {
    {"matmul", "TTT?s?s?>T", infer_matmul, run_matmul, TN_ANY_TARGET, 0},
    {0},
};
