/* Factors as LAPACK packs them. `info` is the first pivot that is 0, counted from 1, or else 0. */
#include <math.h>
#include <stdlib.h>

#include "prims/linalg/lapack_batch.h"

enum { LU, LDL, BLOCK_SIZE = 64 };

static int64_t shorter_side(const tn_tensor *a) { return tn_min(tn_rows_of(a), tn_columns_of(a)); }

static tn_flaw check_pivot(int info, bool refuses_singular) {
  if (info == 0 || !refuses_singular) return TN_NO_FLAW;
  return (tn_flaw){"is singular: elimination finds no pivot in column %d", info - 1};
}

/* lu(A, refuses_singular) and ldl(A, hermitian, refuses_singular): the factors, the pivots and `info`. */
static tn_status infer_factors(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(tn_check_matrices(call, call->primitive->variant == LDL));
  TN_TRY(tn_shape(&results[0], a->dtype, a->shape, a->ndim, &call->context->error));
  TN_TRY(tn_shape_per_matrix(call, TN_INT32, (int64_t[]){shorter_side(a)}, 1, &results[1]));
  return tn_shape_per_matrix(call, TN_INT32, NULL, 0, &results[2]);
}

static tn_flaw factor(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack with_pivots = *lapack;
  with_pivots.integers = (int *)matrices[1].data;
  int *info = (int *)matrices[2].data;
  bool is_lu = call->primitive->variant == LU;
  *info = 0;
  if (matrices[1].rows == 0) return TN_NO_FLAW;
  *info = is_lu ? tn_getrf(&with_pivots, matrices[0]) : tn_sytrf(&with_pivots, matrices[0], call->args[1].integer);
  return *info == TN_TINY_PIVOT ? tn_tiny_pivot : check_pivot(*info, call->args[is_lu ? 1 : 2].integer);
}

static tn_status factor_batch(tn_lapack_batch *batch, const tn_call *call, const tn_tensor *results, bool divides) {
  const tn_tensor *a = call->args[0].tensor;
  int64_t count = shorter_side(a);
  tn_lapack_begin(batch, call);
  tn_lapack_stage(batch, TN_INT32, count, 1, NULL);
  tn_lapack_stage(batch, TN_INT32, 1, 1, NULL);
  if (call->primitive->variant == LDL) batch->work_size += BLOCK_SIZE * count;
  batch->operations = (double)(tn_rows_of(a) * tn_columns_of(a)) * (double)count / 3;
  batch->divides = divides;
  tn_lapack_run(batch, factor);
  for (int i = 0; i < 3; i++) tn_lapack_store(batch, i, &results[i]);
  return tn_lapack_end(batch);
}

static tn_status run_factors(const tn_call *call, const tn_tensor *results) {
  tn_lapack_batch batch;
  tn_status status = factor_batch(&batch, call, results, false);
  return batch.has_tiny_pivot ? factor_batch(&batch, call, results, true) : status;
}

/* lu_solve(LU, B, pivots) and ldl_solve(LD, B, pivots, hermitian), where the pivots of each matrix are a column. */
static tn_status infer_solve(const tn_call *call, tn_tensor *result) {
  const tn_tensor *b = call->args[1].tensor, *pivots = call->args[2].tensor;
  TN_TRY(tn_check_matrices(call, true));
  TN_TRY(tn_check_right_sides(call));
  tn_tensor column;
  TN_TRY(tn_shape_per_matrix(call, TN_INT32, (int64_t[]){tn_rows_of(b), 1}, 2, &column));
  if (pivots->dtype != TN_INT32 || !tn_same_shape(pivots, &column)) {
    return tn_refuse(call, "the pivots must be int32 %s", tn_shape_text(&column));
  }
  return tn_shape(result, b->dtype, b->shape, b->ndim, &call->context->error);
}

/* LAPACK trusts the pivots, so these check that each names a row. A singular matrix gives NaN. */
static tn_flaw lu_solve(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack with_pivots = *lapack;
  with_pivots.integers = (int *)matrices[2].data;
  for (int i = 0; i < matrices[0].rows; i++) {
    int pivot = with_pivots.integers[i];
    if (pivot < 1 || pivot > matrices[0].rows) return (tn_flaw){"has an impossible pivot at index %d", i};
    if (tn_lapack_get(matrices[0], lapack->dtype, i, i) == 0) tn_lapack_set(matrices[0], lapack->dtype, i, i, NAN);
  }
  tn_getrs(&with_pivots, matrices[0], matrices[1]);
  return TN_NO_FLAW;
}

/* Two equal negative ones stand for a block of two rows. */
static tn_flaw ldl_solve(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  const int *pivots = (const int *)matrices[2].data, order = matrices[0].rows;
  for (int i = 0; i < order; i += pivots[i] < 0 ? 2 : 1) {
    bool is_paired = pivots[i] > 0 || (pivots[i] < 0 && i + 1 < order && pivots[i + 1] == pivots[i]);
    if (!is_paired || llabs(pivots[i]) > order) return (tn_flaw){"has an impossible pivot at index %d", i};
  }
  tn_sytrs(lapack, matrices[0], pivots, matrices[1], call->args[3].integer);
  return TN_NO_FLAW;
}

static tn_status run_solve(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  int64_t order = tn_rows_of(result);
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, result->dtype, order, tn_columns_of(result), call->args[1].tensor);
  tn_lapack_stage(&batch, TN_INT32, order, 1, call->args[2].tensor);
  batch.operations = 2 * (double)(order * order) * (double)tn_columns_of(result);
  tn_lapack_run(&batch, call->primitive->variant == LU ? lu_solve : ldl_solve);
  tn_lapack_store(&batch, 1, result);
  return tn_lapack_end(&batch);
}

/* reflectors(A): R with the vectors of Q's reflections below it, and their scales. */
static tn_status infer_reflectors(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(tn_check_matrices(call, false));
  TN_TRY(tn_shape(&results[0], a->dtype, a->shape, a->ndim, &call->context->error));
  return tn_shape_per_matrix(call, a->dtype, (int64_t[]){shorter_side(a)}, 1, &results[1]);
}

static tn_flaw reflectors(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_geqrf(lapack, matrices[0], matrices[1].data);
  return TN_NO_FLAW;
}

static tn_status run_reflectors(const tn_call *call, const tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, a->dtype, shorter_side(a), 1, NULL);
  batch.work_size += BLOCK_SIZE * tn_columns_of(a);
  batch.operations = (double)(tn_rows_of(a) * tn_columns_of(a)) * (double)shorter_side(a);
  tn_lapack_run(&batch, reflectors);
  for (int i = 0; i < 2; i++) tn_lapack_store(&batch, i, &results[i]);
  return tn_lapack_end(&batch);
}

const tn_primitive tn_packed_factor_primitives[] = {
    {"lu", "Tb>TTT", infer_factors, run_factors, TN_ANY_TARGET, LU},
    {"ldl", "Tbb>TTT", infer_factors, run_factors, TN_ANY_TARGET, LDL},
    {"lu_solve", "TTT>T", infer_solve, run_solve, TN_ANY_TARGET, LU},
    {"ldl_solve", "TTTb>T", infer_solve, run_solve, TN_ANY_TARGET, LDL},
    {"reflectors", "T>TT", infer_reflectors, run_reflectors, TN_ANY_TARGET, 0},
    {0},
};
