/* Linear algebra by orthogonal transformations: QR, eigenvalues, singular values and least squares. */
#include <complex.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "prims/linalg/lapack_batch.h"

/* Scratch sizes reach 7 times a matrix's elements, and must fit in 32 bits. */
enum { MOST_ELEMENTS = 1 << 28 };
enum { VALUES_ONLY, WITH_VECTORS };

static tn_status check_matrices(const tn_call *call, bool square) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(tn_check_matrices(call, square));
  return tn_check_lapack_size(call, tn_rows_of(a), tn_columns_of(a), MOST_ELEMENTS);
}

static tn_status shape_matrices(const tn_call *call, int64_t rows, int64_t columns, tn_tensor *result) {
  TN_TRY(tn_check_lapack_size(call, rows, columns, INT32_MAX));
  return tn_shape_per_matrix(call, call->args[0].tensor->dtype, (int64_t[]){rows, columns}, 2, result);
}

static tn_status shape_values(const tn_call *call, int64_t count, tn_tensor *result) {
  return tn_shape_per_matrix(call, tn_dtypes[call->args[0].tensor->dtype].real, &count, 1, result);
}

static int64_t shorter_side(const tn_tensor *a) { return tn_min(tn_rows_of(a), tn_columns_of(a)); }
/* The operations that make a triangle of a matrix. */
static double triangulation(const tn_tensor *a) {
  double side = (double)shorter_side(a);
  return 2 * side * ((double)(tn_rows_of(a) * tn_columns_of(a)) - side * side / 3);
}

/* Those that go on to its eigenvalues or singular values. Half of them are in products with vectors, which run far
   below the processor's peak, and so count several times. */
static double diagonalization(const tn_tensor *a) {
  double side = (double)shorter_side(a);
  return triangulation(a) + 4 * side * side * side;
}

static bool is_empty(tn_lapack_matrix a) { return a.rows == 0 || a.columns == 0; }

/* LAPACK's iterations may never end on infinity or NaN, or may stop the process. A modulus can overflow too. */
static tn_flaw check_finite(const tn_lapack *lapack, tn_lapack_matrix a, bool lower_only) {
  if (lapack->work_size == TN_LAPACK_QUERY) return TN_NO_FLAW;
  double largest = tn_dtypes[lapack->dtype].real == TN_FLOAT32 ? FLT_MAX : DBL_MAX;
  for (int column = 0; column < a.columns; column++) {
    for (int row = lower_only ? column : 0; row < a.rows; row++) {
      double _Complex value = tn_lapack_get(a, lapack->dtype, row, column);
      double size = cimag(value) == 0 ? fabs(creal(value)) : cabs(value);
      if (!(size <= largest)) return (tn_flaw){"has infinity or NaN in row %d", row};
    }
  }
  return TN_NO_FLAW;
}

static tn_flaw check_converged(int info) {
  return info == 0 ? TN_NO_FLAW : (tn_flaw){"is too ill-conditioned for LAPACK to converge (code %d)", info};
}

/* qr(A, columns): that many columns of Q, and as many rows of R. 0 asks for the reduced R alone. */
static tn_status infer_qr(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(tn_check_matrices(call, false));
  int64_t columns = call->args[1].integer;
  if (columns != 0 && (columns < shorter_side(a) || columns > tn_rows_of(a))) {
    return tn_refuse(call, "Q cannot have %lld columns for %s", (long long)columns, tn_shape_text(a));
  }
  TN_TRY(shape_matrices(call, tn_rows_of(a), columns, &results[0]));
  return shape_matrices(call, tn_max(columns, shorter_side(a)), tn_columns_of(a), &results[1]);
}

static tn_flaw qr(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_matrix a = matrices[0], q = matrices[1], scales = matrices[2];
  if (is_empty(a)) {
    tn_lapack_set_diagonal(q, lapack->dtype, 1);
    return TN_NO_FLAW;
  }
  int64_t size = tn_dtype_size(lapack->dtype);
  tn_geqrf(lapack, a, scales.data);
  if (q.columns > 0) {
    memcpy(q.data, a.data, size * a.rows * scales.rows);
    tn_orgqr(lapack, q, scales.rows, scales.data);
  }
  for (int64_t i = 0; i < scales.rows; i++) memset(a.data + size * (i * a.rows + i + 1), 0, size * (a.rows - i - 1));
  return TN_NO_FLAW;
}

static tn_status run_qr(const tn_call *call, const tn_tensor *results) {
  enum { BLOCK_SIZE = 32 };
  const tn_tensor *a = call->args[0].tensor, *q = &results[0];
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, a->dtype, tn_rows_of(q), tn_columns_of(q), NULL);
  tn_lapack_stage(&batch, a->dtype, shorter_side(a), 1, NULL);
  batch.work_size += BLOCK_SIZE * tn_max(tn_columns_of(a), tn_columns_of(q));
  batch.operations = triangulation(a) + (double)(tn_rows_of(q) * tn_columns_of(q)) * (double)shorter_side(a);
  tn_lapack_run(&batch, qr);
  tn_lapack_store(&batch, 1, q);
  tn_lapack_store(&batch, 0, &results[1]);
  return tn_lapack_end(&batch);
}

/* eigenvalues(A) and eigenvectors(A), which gives both, from the lower triangle of a Hermitian matrix. */
static tn_status infer_eigen(const tn_call *call, tn_tensor *results) {
  TN_TRY(check_matrices(call, true));
  int64_t order = tn_rows_of(call->args[0].tensor);
  TN_TRY(shape_values(call, order, &results[0]));
  return call->primitive->variant == WITH_VECTORS ? shape_matrices(call, order, order, &results[1]) : TN_OK;
}

static tn_flaw eigen(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_flaw flaw = check_finite(lapack, matrices[0], true);
  if (flaw.words) return flaw;
  return check_converged(tn_syevd(lapack, matrices[0], matrices[1].data, call->primitive->variant == WITH_VECTORS));
}

static tn_status run_eigen(const tn_call *call, const tn_tensor *results) {
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, results[0].dtype, tn_rows_of(call->args[0].tensor), 1, NULL);
  tn_lapack_query(&batch, eigen);
  batch.operations = diagonalization(call->args[0].tensor);
  tn_lapack_run(&batch, eigen);
  tn_lapack_store(&batch, 1, &results[0]);
  if (call->primitive->variant == WITH_VECTORS) tn_lapack_store(&batch, 0, &results[1]);
  return tn_lapack_end(&batch);
}

/* general_eigen(A, with_vectors): the eigenvalues of any matrix and its eigenvectors, or none, as tn_geev packs them.
 */
static tn_status infer_general_eigen(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(check_matrices(call, true));
  TN_TRY(shape_matrices(call, tn_rows_of(a), tn_dtype_kind(a->dtype) == TN_KIND_COMPLEX ? 1 : 2, &results[0]));
  return shape_matrices(call, tn_rows_of(a), call->args[1].integer ? tn_rows_of(a) : 0, &results[1]);
}

static tn_flaw general_eigen(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_flaw flaw = check_finite(lapack, matrices[0], false);
  return flaw.words ? flaw : check_converged(tn_geev(lapack, matrices[0], matrices[1].data, matrices[2]));
}

static tn_status run_general_eigen(const tn_call *call, const tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  for (int i = 0; i < 2; i++) tn_lapack_stage(&batch, a->dtype, tn_rows_of(a), tn_columns_of(&results[i]), NULL);
  batch.real_size += 2 * tn_rows_of(a);
  tn_lapack_query(&batch, general_eigen);
  batch.operations = 2 * diagonalization(a);
  tn_lapack_run(&batch, general_eigen);
  for (int i = 0; i < 2; i++) tn_lapack_store(&batch, i + 1, &results[i]);
  return tn_lapack_end(&batch);
}

/* singular_values(A), and singular_vectors(A, full), which gives the values, U and V^H. */
static tn_status infer_svd(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  TN_TRY(check_matrices(call, false));
  TN_TRY(shape_values(call, shorter_side(a), &results[0]));
  if (call->primitive->variant == VALUES_ONLY) return TN_OK;
  bool full = call->args[1].integer;
  TN_TRY(shape_matrices(call, tn_rows_of(a), full ? tn_rows_of(a) : shorter_side(a), &results[1]));
  return shape_matrices(call, full ? tn_columns_of(a) : shorter_side(a), tn_columns_of(a), &results[2]);
}

static tn_flaw svd(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_matrix a = matrices[0], values = matrices[1], u = matrices[2], vh = matrices[3];
  if (is_empty(a)) {
    tn_lapack_set_diagonal(u, lapack->dtype, 1);
    tn_lapack_set_diagonal(vh, lapack->dtype, 1);
    return TN_NO_FLAW;
  }
  tn_flaw flaw = check_finite(lapack, a, false);
  return flaw.words ? flaw : check_converged(tn_gesdd(lapack, a, values.data, u, vh));
}

static tn_status run_svd(const tn_call *call, const tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor;
  bool with_vectors = call->primitive->variant == WITH_VECTORS;
  int64_t rows = tn_rows_of(a), columns = tn_columns_of(a), count = shorter_side(a);
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, results[0].dtype, count, 1, NULL);
  tn_lapack_stage(&batch, a->dtype, rows, with_vectors ? tn_columns_of(&results[1]) : 0, NULL);
  tn_lapack_stage(&batch, a->dtype, with_vectors ? tn_rows_of(&results[2]) : 0, columns, NULL);
  batch.integer_size += 8 * count;
  if (tn_dtype_kind(a->dtype) == TN_KIND_COMPLEX) {
    batch.real_size += 7 * count + (with_vectors ? tn_max(5 * count * count, 2 * (rows * columns + count * count)) : 0);
  }
  tn_lapack_query(&batch, svd);
  int64_t vectors = with_vectors ? rows * tn_columns_of(&results[1]) + tn_rows_of(&results[2]) * columns : 0;
  batch.operations = diagonalization(a) + 2 * (double)count * (double)vectors;
  tn_lapack_run(&batch, svd);
  for (int i = 0; i < (with_vectors ? 3 : 1); i++) tn_lapack_store(&batch, i + 1, &results[i]);
  return tn_lapack_end(&batch);
}

/* least_squares(A, B, cutoff, by_svd): the shortest X that minimises |A X - B|, and the rank of A. Singular values
   below `cutoff` times the largest count as 0; pivoted QR only estimates them. */
static tn_status infer_least_squares(const tn_call *call, tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor, *b = call->args[1].tensor;
  TN_TRY(check_matrices(call, false));
  TN_TRY(tn_check_right_sides(call));
  TN_TRY(tn_check_lapack_size(call, tn_columns_of(a), tn_columns_of(b), MOST_ELEMENTS));
  TN_TRY(shape_matrices(call, tn_columns_of(a), tn_columns_of(b), &results[0]));
  return tn_shape_per_matrix(call, TN_INT64, NULL, 0, &results[1]);
}

static tn_flaw least_squares(const tn_lapack *lapack, const tn_lapack_matrix *matrices, const tn_call *call) {
  tn_lapack_matrix a = matrices[0], b = matrices[1];
  int *rank = (int *)matrices[2].data;
  *rank = 0;
  if (is_empty(a)) return TN_NO_FLAW;
  tn_flaw flaw = check_finite(lapack, a, false);
  if (flaw.words) return flaw;
  flaw = check_finite(lapack, b, false);
  if (flaw.words) return (tn_flaw){"has infinity or NaN in row %d of its right-hand side", flaw.number};
  double cutoff = call->args[2].real;
  bool by_svd = call->args[3].integer;
  return check_converged(by_svd ? tn_gelsd(lapack, a, b, cutoff, rank, matrices[3].data)
                                : tn_gelsy(lapack, a, b, cutoff, rank));
}

static tn_status run_least_squares(const tn_call *call, const tn_tensor *results) {
  const tn_tensor *a = call->args[0].tensor, *b = call->args[1].tensor;
  int64_t columns = tn_columns_of(a);
  tn_lapack_batch batch;
  tn_lapack_begin(&batch, call);
  tn_lapack_stage(&batch, a->dtype, tn_max(tn_rows_of(a), columns), tn_max(tn_columns_of(b), 1), b);
  tn_lapack_stage(&batch, TN_INT32, 1, 1, NULL);
  tn_lapack_stage(&batch, tn_dtypes[a->dtype].real, shorter_side(a), 1, NULL);
  batch.integer_size += columns;
  batch.real_size += 2 * columns;
  tn_lapack_query(&batch, least_squares);
  batch.operations = call->args[3].integer ? diagonalization(a) : triangulation(a);
  batch.operations += 2 * (double)(tn_rows_of(a) * columns) * (double)tn_columns_of(b);
  tn_lapack_run(&batch, least_squares);
  tn_lapack_store(&batch, 1, &results[0]);
  tn_lapack_store(&batch, 2, &results[1]);
  return tn_lapack_end(&batch);
}

const tn_primitive tn_factorization_primitives[] = {
    {"qr", "Ti>TT", infer_qr, run_qr, TN_ANY_TARGET, 0},
    {"eigenvalues", "T>T", infer_eigen, run_eigen, TN_ANY_TARGET, VALUES_ONLY},
    {"eigenvectors", "T>TT", infer_eigen, run_eigen, TN_ANY_TARGET, WITH_VECTORS},
    {"general_eigen", "Tb>TT", infer_general_eigen, run_general_eigen, TN_ANY_TARGET, 0},
    {"singular_values", "T>T", infer_svd, run_svd, TN_ANY_TARGET, VALUES_ONLY},
    {"singular_vectors", "Tb>TTT", infer_svd, run_svd, TN_ANY_TARGET, WITH_VECTORS},
    {"least_squares", "TTfb>TT", infer_least_squares, run_least_squares, TN_ANY_TARGET, 0},
    {0},
};
