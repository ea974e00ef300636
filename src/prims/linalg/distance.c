/* Distances between the rows of matrices. Each is summed from differences, so that near points lose no digits. */
#include "kernels/linalg/distance.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/linalg/matrix.h"

enum { TILE_ROWS = 96, TILE_ROW_BYTES = 512, TILE_DEPTH = 256, MOST_WIDTH = TN_STRIP_BYTES / 4, SHARED_WORK = 1 << 17 };

typedef struct {
  const tn_tensor *result, *points, *others; /* `points` is aligned, of the compute dtype */
  bool is_transposed;                        /* the points are the result's columns */
  bool is_condensed;                         /* the result lists only the pairs above the diagonal, row by row */
  double p;
  tn_batch batch;
  int64_t rows, columns, depth, tile_columns, row_tiles, column_tiles;
  tn_stop *stop;
} plan;

static void store_condensed(const plan *p, tn_matrix distances, int64_t row, int64_t column, int64_t rows,
                            int64_t columns) {
  tn_matrix result = tn_dense_matrix(p->result->data, p->result->dtype, 0);
  for (int64_t i = row; i < row + rows; i++) {
    int64_t first = tn_max(column, i + 1), place = i * (2 * p->rows - i - 1) / 2 + first - i - 1;
    if (first >= column + columns) break;
    tn_copy_matrix(tn_matrix_from(result, 0, place), tn_matrix_from(distances, i - row, first - column), 1,
                   column + columns - first);
  }
}

/* The distance from a row to a column, with the powers taken relative to the largest difference so far. */
static double scaled_distance(const plan *p, tn_matrix point, tn_matrix other) {
  double first[TILE_DEPTH], second[TILE_DEPTH], unit = 0, total = 0;
  for (int64_t start = 0; start < p->depth && !tn_has_stopped(p->stop); start += TILE_DEPTH) {
    int64_t depth = tn_min(TILE_DEPTH, p->depth - start);
    tn_copy_matrix(tn_dense_matrix(first, TN_FLOAT64, 0), tn_matrix_from(point, 0, start), 1, depth);
    tn_copy_matrix(tn_dense_matrix(second, TN_FLOAT64, 0), tn_matrix_transposed(tn_matrix_from(other, start, 0)), 1,
                   depth);
    for (int64_t k = 0; k < depth; k++) {
      double size = fabs(first[k] - second[k]);
      if (isinf(size)) return size;
      if (size > unit) total = total * pow(unit / size, p->p) + 1;
      else if (size > 0) total += pow(size / unit, p->p);
      unit = size > unit ? size : unit;
    }
  }
  return unit > 0 ? unit * pow(total, 1 / p->p) : 0;
}

/* Measures a point's distances again where their sums of powers may have overflowed or underflowed. */
static void repair_row(const plan *p, tn_matrix distances, tn_matrix point, tn_matrix others, const double *totals,
                       int64_t columns) {
  bool is_double = point.dtype == TN_FLOAT64;
  for (int64_t j = 0; j < columns; j++) {
    if (!(totals[j] <= TN_LEAST_SAFE_TOTAL(is_double) || totals[j] > (is_double ? DBL_MAX : FLT_MAX))) continue;
    tn_matrix other = tn_matrix_from(others, 0, j);
    if (other.data == point.data && other.row_stride == point.column_stride) continue; /* it is the point itself */
    double distance = scaled_distance(p, point, other);
    tn_copy_matrix(tn_matrix_from(distances, 0, j), tn_dense_matrix(&distance, TN_FLOAT64, 0), 1, 1);
  }
}

/* `others` has a point in each column. */
static void measure_strip(const plan *p, tn_matrix distances, tn_matrix points, tn_matrix others, int64_t rows,
                          int64_t columns) {
  const tn_distance_kernels *kernels = TN_ACTIVE_BUILD(tn_distances);
  const tn_distance_loops *loops = points.dtype == TN_FLOAT64 ? &kernels->of_doubles : &kernels->of_floats;
  int64_t width = TN_STRIP_BYTES / tn_dtype_size(points.dtype);
  _Alignas(64) char strip[TILE_DEPTH * TN_STRIP_BYTES];
  _Alignas(64) double totals[TILE_ROWS * MOST_WIDTH];
  memset(totals, 0, (size_t)(rows * width) * sizeof totals[0]);
  if (columns < width) memset(strip, 0, (size_t)tn_min(TILE_DEPTH, p->depth) * TN_STRIP_BYTES);
  for (int64_t k = 0; k < p->depth; k += TILE_DEPTH) {
    if (k > 0 && tn_must_stop(p->stop)) break;
    int64_t depth = tn_min(TILE_DEPTH, p->depth - k);
    tn_matrix coordinates = tn_matrix_from(points, 0, k);
    tn_copy_matrix(tn_dense_matrix(strip, points.dtype, width), tn_matrix_from(others, k, 0), depth, columns);
    loops->accumulate(totals, &coordinates, strip, rows, depth, p->p);
  }
  bool is_unsafe[TILE_ROWS];
  loops->finish(&distances, is_unsafe, totals, rows, p->p);
  for (int64_t i = 0; i < rows; i++) {
    if (!is_unsafe[i]) continue;
    repair_row(p, tn_matrix_from(distances, i, 0), tn_matrix_from(points, i, 0), others, totals + i * width, columns);
  }
}

static void run_tile(void *job, int64_t task, int worker) {
  const plan *p = job;
  int64_t column = task % p->column_tiles * p->tile_columns, row = task / p->column_tiles % p->row_tiles * TILE_ROWS;
  int64_t rows = tn_min(TILE_ROWS, p->rows - row), columns = tn_min(p->tile_columns, p->columns - column);
  if (p->is_condensed && column + columns <= row + 1) return;
  int64_t number = task / p->column_tiles / p->row_tiles;
  tn_matrix points = tn_matrix_from(tn_matrix_in_batch(p->points, &p->batch, number), row, 0);
  tn_matrix others = tn_matrix_transposed(tn_matrix_in_batch(p->others, &p->batch, number));
  _Alignas(64) char tile[TILE_ROWS * TILE_ROW_BYTES];
  tn_matrix distances = tn_dense_matrix(tile, points.dtype, p->tile_columns);
  for (int64_t j = 0, width = TN_STRIP_BYTES / tn_dtype_size(points.dtype); j < columns; j += width) {
    int64_t height = p->is_condensed ? tn_min(rows, column + j + width - row) : rows;
    if (tn_has_stopped(p->stop)) return;
    if (height <= 0) continue;
    measure_strip(p, tn_matrix_from(distances, 0, j), points, tn_matrix_from(others, 0, column + j), height,
                  tn_min(width, columns - j));
  }
  if (p->is_condensed) {
    store_condensed(p, distances, row, column, rows, columns);
    return;
  }
  tn_matrix result = tn_matrix_in_batch(p->result, &p->batch, number);
  tn_copy_matrix(tn_matrix_from(p->is_transposed ? tn_matrix_transposed(result) : result, row, column), distances, rows,
                 columns);
}

static tn_status measure(tn_context *context, plan *p) {
  p->rows = p->points->shape[p->points->ndim - 2];
  p->columns = p->others->shape[p->others->ndim - 2];
  p->depth = p->points->shape[p->points->ndim - 1];
  if (tn_numel(p->result) == 0 || p->depth == 0)
    return tn_fill(context, p->result, &(tn_value){.kind = TN_VALUE_INTEGER});
  p->row_tiles = tn_divide_up(p->rows, TILE_ROWS);
  p->tile_columns = TILE_ROW_BYTES / tn_dtype_size(tn_compute_dtype(p->points->dtype));
  p->column_tiles = tn_divide_up(p->columns, p->tile_columns);
  tn_tensor points;
  TN_TRY(tn_contiguous(context, p->points, tn_compute_dtype(p->points->dtype), &points));
  p->points = &points;
  bool is_shared = (double)tn_numel(p->result) * (double)(p->depth + 8) >= SHARED_WORK;
  int64_t tiles = p->batch.count * p->row_tiles * p->column_tiles;
  p->stop = &context->stop;
  tn_status status = tn_parallel(context, is_shared ? context->threads : 1, tiles, run_tile, p);
  p->points = NULL;
  tn_release(&points);
  return status;
}

static tn_status check_points(const tn_call *call, const tn_tensor *points, double p) {
  if (!(p >= 0)) return tn_refuse(call, "p must not be negative, but is %g", p);
  if (tn_dtype_kind(points->dtype) == TN_KIND_FLOAT) return TN_OK;
  return tn_refuse(call, "the points must be floats, not %s; convert them with :float()", tn_dtype_name(points->dtype));
}

/* cross_distances(x1, x2, p, ...): between each row of one and each row of the other. */
static tn_status infer_cross(const tn_call *call, tn_tensor *result) {
  const tn_tensor *first = call->args[0].tensor, *second = call->args[1].tensor;
  TN_TRY(check_points(call, first, call->args[2].real));
  if (first->ndim < 2 || second->ndim < 2 || first->shape[first->ndim - 1] != second->shape[second->ndim - 1]) {
    return tn_refuse(call, "the points must be [..., P, D] and [..., R, D], not %s and %s", tn_shape_text(first),
                     tn_shape_text(second));
  }
  if (first->dtype != second->dtype) {
    return tn_refuse(call, "the points are %s and %s; convert one with :to first", tn_dtype_name(first->dtype),
                     tn_dtype_name(second->dtype));
  }
  const tn_value *mode = &call->args[3];
  if (!tn_is_none(mode) && (mode->integer < 0 || mode->integer > 2)) {
    return tn_refuse(call, "compute_mode must be 0, 1 or 2, not %lld", (long long)mode->integer);
  }
  return tn_shape_batched(result, (const tn_tensor *[]){first, second}, 2, first->shape[first->ndim - 2],
                          second->shape[second->ndim - 2], &call->context->error);
}

static tn_status run_cross(const tn_call *call, const tn_tensor *result) {
  int64_t rows = result->shape[result->ndim - 2], columns = result->shape[result->ndim - 1];
  plan p = {.result = result, .p = call->args[2].real, .batch = tn_batch_of(result)};
  p.is_transposed = columns < MOST_WIDTH && rows > columns; /* so that the strips are full */
  p.points = call->args[p.is_transposed].tensor;
  p.others = call->args[!p.is_transposed].tensor;
  return measure(call->context, &p);
}

/* pair_distances(self, p): between each row and each later row. */
static tn_status infer_pairs(const tn_call *call, tn_tensor *result) {
  const tn_tensor *points = call->args[0].tensor;
  TN_TRY(check_points(call, points, call->args[1].real));
  if (points->ndim != 2) return tn_refuse(call, "the points must be [N, D], not %s", tn_shape_text(points));
  int64_t count = points->shape[0];
  if (count > INT32_MAX) return tn_refuse(call, "%lld points have too many pairs", (long long)count);
  return tn_shape(result, points->dtype, (int64_t[]){count * (count - 1) / 2}, 1, &call->context->error);
}

static tn_status run_pairs(const tn_call *call, const tn_tensor *result) {
  const tn_tensor *points = call->args[0].tensor;
  plan p = {result, points, points, .is_condensed = true, .p = call->args[1].real, .batch = tn_batch_of(points)};
  return measure(call->context, &p);
}

const tn_primitive tn_distance_primitives[] = {
    {"cross_distances", "TTfi?>T", infer_cross, run_cross, TN_ANY_TARGET, 0},
    {"pair_distances", "Tf>T", infer_pairs, run_pairs, 0, 0},
    {0},
};
