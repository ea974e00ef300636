/* A sum of powers overflows or underflows long before the norm or the spread that comes of it. These primitives take
   the results of the plain, quick sums, and compute afresh, with scaling, those few that may have left the range. */
#include <float.h>
#include <math.h>

#include "exec/copy.h"
#include "exec/primitive.h"
#include "kernels/reduce.h"

enum { INPUT, DIMS, ESTIMATE };
enum { ORDER = ESTIMATE + 1 };
enum { MEAN = ESTIMATE + 1, FREEDOM, ROOT };

/* Dense float32 or float64 values. */
typedef struct {
  char *data;
  tn_dtype dtype;
  int64_t count;
} array;

static array array_of(const tn_tensor *dense) { return (array){dense->data, dense->dtype, tn_numel(dense)}; }

static double get(array values, int64_t i) {
  return values.dtype == TN_FLOAT32 ? ((const float *)values.data)[i] : ((const double *)values.data)[i];
}

static void set(array values, int64_t i, double value) {
  if (values.dtype == TN_FLOAT32) ((float *)values.data)[i] = (float)value;
  else ((double *)values.data)[i] = value;
}

static double extreme(tn_reduction kind, array values) {
  _Alignas(double) char result[sizeof(double)];
  tn_reduce_loops_for(kind, values.dtype)->across(result, values.data, 1, values.count, 0);
  return get((array){result, values.dtype, 1}, 0);
}

/* Adds with Kahan's compensation, since the slices may be long. */
typedef struct {
  double total, lost;
} careful_sum;

static void add(careful_sum *sum, double term) {
  double corrected = term - sum->lost, total = sum->total + corrected;
  *sum = (careful_sum){total, total - sum->total - corrected};
}

static void repair_norm(const tn_call *call, array values, const tn_tensor *results, int64_t place) {
  double order = call->args[ORDER].real;
  double unit = fmax(extreme(TN_REDUCE_MAX, values), -extreme(TN_REDUCE_MIN, values));
  for (int64_t i = 0; order < 0 && !isnan(unit) && i < values.count; i++) unit = fmin(unit, fabs(get(values, i)));
  if (unit == 0 || !isfinite(unit)) return;
  careful_sum sum = {0};
  for (int64_t i = 0; i < values.count; i++) {
    double share = fabs(get(values, i)) / unit;
    add(&sum, order == 2 ? share * share : pow(share, order));
  }
  set(array_of(results), place, unit * pow(sum.total, 1 / order));
}

static void repair_spread(const tn_call *call, array values, const tn_tensor *results, int64_t place) {
  double top = extreme(TN_REDUCE_MAX, values), bottom = extreme(TN_REDUCE_MIN, values);
  if (!isfinite(top) || !isfinite(bottom)) return;
  int exponent = 0;
  frexp(fmax(top, -bottom), &exponent);
  double mean = ldexp(top, -exponent), rest = 0, count = (double)values.count;
  careful_sum sum = {0}, deviations = {0}, squares = {0};
  if (top != bottom) {
    for (int64_t i = 0; i < values.count; i++) add(&sum, ldexp(get(values, i), -exponent));
    mean = sum.total / count;
    for (int64_t i = 0; i < values.count; i++) add(&deviations, ldexp(get(values, i), -exponent) - mean);
    rest = deviations.total / count;
    for (int64_t i = 0; i < values.count; i++) {
      double deviation = ldexp(get(values, i), -exponent) - mean - rest;
      add(&squares, deviation * deviation);
    }
  }
  double variance = squares.total / call->args[FREEDOM].real;
  double spread = call->args[ROOT].integer ? ldexp(sqrt(variance), exponent) : ldexp(variance, 2 * exponent);
  set(array_of(&results[0]), place, spread);
  set(array_of(&results[1]), place, ldexp(mean + rest, exponent));
}

static void repair_mean(const tn_call *call, array values, const tn_tensor *results, int64_t place) {
  double top = extreme(TN_REDUCE_MAX, values), bottom = extreme(TN_REDUCE_MIN, values);
  if (!isfinite(top) || !isfinite(bottom)) {
    set(array_of(results), place, top + bottom);
    return;
  }
  int exponent = 0;
  frexp((double)values.count, &exponent);
  careful_sum sum = {0};
  for (int64_t i = 0; i < values.count; i++) add(&sum, ldexp(get(values, i), -exponent));
  set(array_of(results), place, sum.total / ldexp((double)values.count, -exponent));
}

/* The elements that are reduced to the result at `place`. */
static tn_tensor slice_for(const tn_tensor *input, const tn_tensor *result, int64_t place) {
  tn_tensor slice;
  tn_assign(&slice, input);
  for (int d = input->ndim - 1; d >= 0; d--) {
    if (result->shape[d] == 1) continue;
    tn_advance(&slice, place % result->shape[d] * input->strides[d]);
    place /= result->shape[d];
    slice.shape[d] = 1;
  }
  return slice;
}

typedef void (*repairer)(const tn_call *call, array values, const tn_tensor *results, int64_t place);

/* The results are a sum to the power of `1 / order`, or for an order of 0 a sum of terms of either sign. */
static tn_status repair_all(const tn_call *call, const tn_tensor *results, double order, repairer repair) {
  const tn_tensor *input = call->args[INPUT].tensor;
  array estimates = array_of(results);
  if (tn_numel(input) == 0) return TN_OK;
  bool is_single = estimates.dtype == TN_FLOAT32;
  /* In a sum above this, the terms that underflowed are too small to count. */
  double edge = pow(is_single ? 0x1p-96 : 0x1p-960, 1 / order), largest = is_single ? FLT_MAX : DBL_MAX;
  double low = order > 0 ? edge : 0, high = order > 0 ? largest : fmin(edge, largest);
  if (order == 0) {
    low = -INFINITY;
    high = largest;
  }
  if (extreme(TN_REDUCE_MIN, estimates) > low && extreme(TN_REDUCE_MAX, estimates) <= high) return TN_OK;
  for (int64_t place = 0; place < estimates.count; place++) {
    if (get(estimates, place) > low && get(estimates, place) <= high) continue;
    TN_TRY(tn_poll(call->context));
    tn_tensor slice = slice_for(input, results, place), dense;
    tn_status status = tn_contiguous(call->context, &slice, estimates.dtype, &dense);
    if (status == TN_OK) repair(call, array_of(&dense), results, place);
    tn_release(&dense);
    TN_TRY(status);
  }
  return TN_OK;
}

/* The primitive's variant is its number of results, each of which has an estimate among the arguments. */
static tn_status infer(const tn_call *call, tn_tensor *results) {
  const tn_tensor *input = call->args[INPUT].tensor;
  tn_dtype dtype = tn_compute_dtype(input->dtype);
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return tn_refuse(call, "the input must be real floats");
  unsigned dims;
  TN_TRY(tn_dim_mask(&call->args[DIMS], input->ndim, &dims, &call->context->error));
  int64_t shape[TN_MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) shape[d] = dims >> d & 1 ? 1 : input->shape[d];
  for (int i = 0; i < call->primitive->variant; i++) {
    const tn_tensor *estimate = call->args[ESTIMATE + i].tensor;
    TN_TRY(tn_shape(&results[i], dtype, shape, input->ndim, &call->context->error));
    if (!tn_same_shape(estimate, &results[i])) return tn_refuse(call, "an estimate must have its result's shape");
  }
  return TN_OK;
}

/* repair_norm(x, dims, norm, order) */
static tn_status run_norm(const tn_call *call, const tn_tensor *result) {
  TN_TRY(tn_copy(call->context, result, call->args[ESTIMATE].tensor));
  return repair_all(call, result, call->args[ORDER].real, repair_norm);
}

/* repair_mean(x, dims, mean) */
static tn_status run_mean(const tn_call *call, const tn_tensor *result) {
  TN_TRY(tn_copy(call->context, result, call->args[ESTIMATE].tensor));
  return repair_all(call, result, 0, repair_mean);
}

/* repair_spread(x, dims, spread, mean, freedom, root): the variance, or with `root` its root, and the mean. */
static tn_status run_spread(const tn_call *call, const tn_tensor *results) {
  TN_TRY(tn_copy(call->context, &results[0], call->args[ESTIMATE].tensor));
  TN_TRY(tn_copy(call->context, &results[1], call->args[MEAN].tensor));
  return repair_all(call, results, call->args[ROOT].integer ? 2 : 1, repair_spread);
}

const tn_primitive tn_repair_primitives[] = {
    {"repair_mean", "TIT>T", infer, run_mean, 0, 1},
    {"repair_norm", "TITf>T", infer, run_norm, 0, 1},
    {"repair_spread", "TITTfb>TT", infer, run_spread, 0, 2},
    {0},
};
