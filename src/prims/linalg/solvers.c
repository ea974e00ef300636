/* Linear algebra by elimination: LU, Cholesky and triangular systems. Values that are not finite pass through. */
#include <complex.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "prims/linalg/lapack_batch.h"

/* From ADJUGATE on, the result is a second matrix. From SOLVE on, that starts as the second argument. */
enum { CHOLESKY, PIVOTS, ADJUGATE, INVERSE, SOLVE, SOLVE_TRIANGULAR };

/* Gives the order of the first leading minor that is not positive, or 0. */
static int factor_definite(const tn_lapack *lapack, tn_lapack_matrix a) {
  int64_t size = tn_dtype_size(lapack->dtype);
  int bad_order = tn_potrf(lapack, a);
  for (int i = 0; i < a.rows; i++) {
    if (bad_order == 0 && !isfinite(creal(tn_lapack_get(a, lapack->dtype, i, i)))) bad_order = i + 1;
    memset(a.data + size * i * a.rows, 0, size * i);
  }
  return bad_order;
}

/* cholesky(A): L, where A = L L^H, from the lower triangle of A. */
static tn_flaw cholesky(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  int bad_order = factor_definite(lapack, matrices[0]);
  return bad_order ? (tn_flaw){"is not positive definite: its leading minor of order %d is not positive", bad_order}
                   : TN_NO_FLAW;
}

static double _Complex signed_pivot(const tn_lapack *lapack, tn_lapack_matrix lu, int i) {
  double _Complex pivot = tn_lapack_get(lu, lapack->dtype, i, i);
  return lapack->integers[i] == i + 1 ? pivot : -pivot;
}

/* pivots(A): numbers whose product is the determinant. */
static tn_flaw pivots(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_matrix a = matrices[0];
  if (tn_getrf(lapack, a) == TN_TINY_PIVOT) return tn_tiny_pivot;
  for (int i = 0; i < a.rows; i++) tn_lapack_set(a, lapack->dtype, i, 0, signed_pivot(lapack, a, i));
  return TN_NO_FLAW;
}

static void replace_zero_pivots(tn_dtype dtype, tn_lapack_matrix lu) {
  double smallest = 1;
  for (int i = 0; i < lu.rows; i++) {
    double size = cabs(tn_lapack_get(lu, dtype, i, i));
    if (size > 0) smallest = fmin(smallest, size);
  }
  double negligible = smallest * (tn_dtypes[dtype].real == TN_FLOAT32 ? FLT_EPSILON : DBL_EPSILON);
  for (int i = 0; i < lu.rows; i++) {
    if (tn_lapack_get(lu, dtype, i, i) == 0) tn_lapack_set(lu, dtype, i, i, negligible);
  }
}

/* adjugate(A): det(A) A^-1. It is a polynomial in A, so for a singular matrix a very near regular one serves. */
static tn_flaw adjugate(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_matrix a = matrices[0], result = matrices[1];
  int bad_column = tn_getrf(lapack, a);
  if (bad_column == TN_TINY_PIVOT) return tn_tiny_pivot;
  if (bad_column) replace_zero_pivots(lapack->dtype, a);
  double _Complex determinant = 1;
  for (int i = 0; i < a.rows; i++) determinant *= signed_pivot(lapack, a, i);
  tn_lapack_set_diagonal(result, lapack->dtype, determinant);
  tn_getrs(lapack, a, result);
  return TN_NO_FLAW;
}

/* solve(A, B): X, where A X = B. */
static tn_flaw solve(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  int bad_column = tn_getrf(lapack, matrices[0]);
  if (bad_column == TN_TINY_PIVOT) return tn_tiny_pivot;
  if (bad_column) return (tn_flaw){"is singular: elimination finds no pivot in column %d", bad_column - 1};
  tn_getrs(lapack, matrices[0], matrices[1]);
  return TN_NO_FLAW;
}

/* inverse(A) */
static tn_flaw inverse(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_set_diagonal(matrices[1], lapack->dtype, 1);
  return solve(lapack, matrices, call);
}

/* solve_triangular(A, B, upper, unit_diagonal) */
static tn_flaw solve_triangular(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  bool upper = call->args[2].integer, unit_diagonal = call->args[3].integer;
  for (int i = 0; !unit_diagonal && i < matrices[0].rows; i++) {
    if (tn_lapack_get(matrices[0], lapack->dtype, i, i) == 0)
      return (tn_flaw){"is singular: its diagonal is 0 at index %d", i};
  }
  tn_trsm(lapack, matrices[0], matrices[1], upper, unit_diagonal);
  return TN_NO_FLAW;
}

static bool has_right_sides(const tn_call *call) { return call->primitive->variant >= SOLVE; }

static tn_status infer_solver(const tn_call *call, tn_tensor *result) {
  TN_TRY(tn_check_matrices(call, true));
  if (has_right_sides(call)) TN_TRY(tn_check_right_sides(call));
  const tn_tensor *model = call->args[has_right_sides(call) ? 1 : 0].tensor;
  return tn_shape(result, model->dtype, model->shape, model->ndim - (call->primitive->variant == PIVOTS),
                  &call->context->error);
}

static double count_operations(const tn_call *call, const tn_tensor *result) {
  int variant = call->primitive->variant;
  double order = (double)tn_rows_of(call->args[0].tensor);
  double substitution = variant >= ADJUGATE ? order * order * (double)tn_columns_of(result) : 0;
  if (variant == SOLVE_TRIANGULAR) return substitution;
  return (variant == CHOLESKY ? 1 : 2) * order * order * order / 3 + 2 * substitution;
}

static tn_status run_batch(tn_lapack_batch *batch, const tn_call *call, const tn_tensor *result, bool divides) {
  static const tn_lapack_routine routines[] = {cholesky, pivots, adjugate, inverse, solve, solve_triangular};
  int variant = call->primitive->variant;
  int64_t order = tn_rows_of(call->args[0].tensor), columns = variant >= ADJUGATE ? tn_columns_of(result) : order;
  tn_lapack_begin(batch, call);
  if (variant >= ADJUGATE) {
    tn_lapack_stage(batch, result->dtype, order, columns, has_right_sides(call) ? call->args[1].tensor : NULL);
  }
  batch->operations = count_operations(call, result);
  batch->integer_size = order;
  batch->is_small = variant != SOLVE_TRIANGULAR && tn_lapack_is_small(result->dtype, order, columns);
  batch->divides = divides;
  tn_lapack_run(batch, routines[variant]);
  tn_lapack_store(batch, batch->staged_count - 1, result);
  return tn_lapack_end(batch);
}

static tn_status run_solver(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_lapack_batch batch;
  tn_status status = run_batch(&batch, call, result, false);
  return batch.has_tiny_pivot ? run_batch(&batch, call, result, true) : status;
}

/* cholesky_with_info(A): L as far as it goes, and what factor_definite gives. */
static tn_status infer_with_info(const tn_call *call, tn_tensor *results) {
  TN_TRY(infer_solver(call, &results[0]));
  return tn_shape_per_matrix(call, TN_INT32, NULL, 0, &results[1]);
}

static tn_flaw cholesky_with_info(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  *(int *)matrices[1].data = matrices[0].rows > 0 ? factor_definite(lapack, matrices[0]) : 0;
  return TN_NO_FLAW;
}

static tn_status run_with_info(const tn_call *call, const tn_tensor *results) {
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, TN_INT32, 1, 1, NULL);
  batch.operations = count_operations(call, &results[0]);
  tn_lapack_run(&batch, cholesky_with_info);
  for (int i = 0; i < 2; i++) tn_lapack_store(&batch, i, &results[i]);
  return tn_lapack_end(&batch);
}

const tn_primitive tn_solver_primitives[] = {
    {"cholesky_with_info", "T>TT", infer_with_info, run_with_info, TN_ANY_TARGET, CHOLESKY},
    {"cholesky", "T>T", infer_solver, run_solver, TN_ANY_TARGET, CHOLESKY},
    {"adjugate", "T>T", infer_solver, run_solver, TN_ANY_TARGET, ADJUGATE},
    {"pivots", "T>T", infer_solver, run_solver, TN_ANY_TARGET, PIVOTS},
    {"inverse", "T>T", infer_solver, run_solver, TN_ANY_TARGET, INVERSE},
    {"solve", "TT>T", infer_solver, run_solver, TN_ANY_TARGET, SOLVE},
    {"solve_triangular", "TTbb>T", infer_solver, run_solver, TN_ANY_TARGET, SOLVE_TRIANGULAR},
    {0},
};
