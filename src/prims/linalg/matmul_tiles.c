#include "prims/linalg/matmul_tiles.h"

#include <math.h>

#include "core/pool.h"
#include "prims/linalg/blas.h"
#include "prims/linalg/panels.h"

enum { C, A, B, ADDEND, OPERANDS };

enum {
  STAGED_DEPTH = 256,  /* of the operands' copies for BLAS */
  BLAS_AREA = 1 << 19, /* of a tile */
  BLAS_GRAIN = 16,
  BLAS_STEP = 1 << 29, /* multiplications in float32 that take some milliseconds */
  LOOP_STEP = 1 << 26,
  TASK_WORK = 1 << 19,  /* multiplications that are worth a task */
  STREAMING_WEIGHT = 8, /* what one costs, in those, where an operand is read from memory for it */
};

typedef struct {
  tn_dtype dtype; /* of the sums */
  int64_t rows, columns, depth;
  tn_matrix matrices[OPERANDS];                                           /* the first of each stack */
  int batch_ndim;                                                         /* counted from the innermost */
  int64_t batch_shape[TN_MAX_DIMS], batch_strides[TN_MAX_DIMS][OPERANDS]; /* in bytes */
  int64_t batch_count;

  bool has_addend;
  const void *low, *high;
  _Alignas(TN_LARGEST_ELEMENT) char bounds[2][TN_LARGEST_ELEMENT];

  bool is_transposed; /* `a` and `b` have changed places */
  tn_gemm_method method;
  const float *kept; /* the panels of a frozen `b`, or NULL */
  bool backwards;    /* the way in which a lone row takes those */
  bool staged[OPERANDS];
  int64_t tile_rows, tile_columns, tile_depth, row_tiles, column_tiles, matrices_per_task;
  char *scratch;
  int64_t scratch_offsets[OPERANDS], scratch_bytes; /* for one worker */
  tn_context *context;
} plan;

static bool has_epilogue(const plan *p) { return p->has_addend || p->low || p->high; }

static int64_t broadcast_stride(const tn_tensor *tensor, int from_end) {
  int dim = tensor ? tensor->ndim - 1 - from_end : -1;
  return dim >= 0 && tensor->shape[dim] != 1 ? tensor->strides[dim] : 0;
}

/* Matrices that share `b` and lie evenly apart are the rows of one. */
static bool fold_into_rows(plan *p, int64_t size, const int64_t *strides) {
  if (strides[B] != 0) return false;
  for (int i = 0; i < OPERANDS && p->rows > 1; i++) {
    if (i != B && strides[i] != p->rows * p->matrices[i].row_stride) return false;
  }
  for (int i = 0; i < OPERANDS && p->rows == 1; i++) {
    if (i != B) p->matrices[i].row_stride = strides[i];
  }
  p->rows *= size;
  return true;
}

static void transpose(plan *p) {
  for (int i = 0; i < OPERANDS; i++) p->matrices[i] = tn_matrix_transposed(p->matrices[i]);
  tn_matrix a = p->matrices[A];
  p->matrices[A] = p->matrices[B];
  p->matrices[B] = a;
  for (int d = 0; d < p->batch_ndim; d++) {
    int64_t stride = p->batch_strides[d][A];
    p->batch_strides[d][A] = p->batch_strides[d][B];
    p->batch_strides[d][B] = stride;
  }
  int64_t rows = p->rows;
  p->rows = p->columns;
  p->columns = rows;
  p->is_transposed = true;
}

static void describe(plan *p, const tn_tensor *const *tensors) {
  const tn_tensor *result = tensors[C];
  p->rows = result->shape[result->ndim - 2];
  p->columns = result->shape[result->ndim - 1];
  p->depth = tensors[A]->shape[tensors[A]->ndim - 1];
  for (int i = 0; i < OPERANDS; i++) {
    const tn_tensor *tensor = tensors[i]; /* one that is absent or empty is never read, but still needs an address */
    p->matrices[i] =
        (tn_matrix){tensor && tensor->data ? tensor->data : result->data, tensor ? tensor->dtype : p->dtype,
                    broadcast_stride(tensor, 1), broadcast_stride(tensor, 0)};
  }
  p->is_transposed = false;
  p->batch_ndim = 0;
  p->batch_count = p->batch_shape[0] = 1;
  for (int i = 0; i < OPERANDS; i++) p->batch_strides[0][i] = 0;
  for (int from_end = 2; from_end < result->ndim; from_end++) {
    int64_t size = result->shape[result->ndim - 1 - from_end], *strides = p->batch_strides[p->batch_ndim];
    for (int i = 0; i < OPERANDS; i++) strides[i] = broadcast_stride(tensors[i], from_end);
    if (size == 1 || fold_into_rows(p, size, strides)) continue;
    for (int i = 0; i < OPERANDS; i++) strides[i] *= tn_dtype_size(p->matrices[i].dtype);
    p->batch_shape[p->batch_ndim++] = size;
    p->batch_count *= size;
  }
  /* The loops want a lone vector on the left, and the result's rows dense. */
  const tn_matrix *c = &p->matrices[C];
  bool has_short_rows = p->depth < 16 && p->matrices[A].column_stride == 1;
  if (p->rows > 1 && (p->columns == 1 ? !has_short_rows : c->row_stride == 1 && c->column_stride != 1)) transpose(p);
  if (p->columns == 1) p->matrices[C].column_stride = 1;
}

/* An operand as the loops will see it. Copies for BLAS keep the operand's order, so that making them is cheap. */
static tn_matrix as_staged(const plan *p, int operand, char *scratch, int64_t rows, int64_t columns) {
  const tn_matrix *matrix = &p->matrices[operand];
  bool by_columns = operand != C && operand != ADDEND && p->method == TN_BY_BLAS && matrix->row_stride == 1;
  return by_columns ? (tn_matrix){scratch, p->dtype, 1, rows} : tn_dense_matrix(scratch, p->dtype, columns);
}

/* Whether `b` is one frozen float32 matrix that is large enough to keep its panels. */
static bool wants_kept_panels(const plan *p, const tn_tensor *b) {
  enum { FEWEST_ELEMENTS = 1024 };
  if (p->dtype != TN_FLOAT32 || b->dtype != TN_FLOAT32 || !b->storage || !b->storage->frozen) return false;
  for (int d = 0; d < p->batch_ndim; d++) {
    if (p->batch_strides[d][B] != 0) return false;
  }
  return !p->is_transposed && p->columns >= TN_PACKED_UNIT && p->depth * p->columns >= FEWEST_ELEMENTS;
}

/* A block of `a` is read once for each panel. It is worth a copy if it would not stay in the cache where it lies: its
   rows are not dense, or are such a round number of bytes apart that they share a few of the cache's sets. */
static bool repays_copying_a(const plan *p) {
  enum { MANY_COLUMNS = 256, CACHE_WAY_BYTES = 64 << 10, WAYS = 8 };
  const tn_matrix *a = &p->matrices[A];
  if (a->column_stride != 1) return p->columns > TN_WIDEST_PACKED && p->rows > 1;
  int64_t row_bytes = a->row_stride * (int64_t)sizeof(float),
          roundness = tn_min(row_bytes & -row_bytes, CACHE_WAY_BYTES);
  return p->columns >= MANY_COLUMNS && roundness > TN_PACKED_RUN * 4 && p->rows > CACHE_WAY_BYTES * WAYS / roundness;
}

static void choose_method(plan *p, bool is_frozen) {
  const tn_matrix *c = &p->matrices[C], *a = &p->matrices[A], *b = &p->matrices[B], *addend = &p->matrices[ADDEND];
  bool blas_pays = !is_frozen && tn_blas_pays(p->context, p->dtype, p->rows, p->columns, p->depth);
  p->staged[C] = c->column_stride != 1 || !tn_matrix_is_of(c, p->dtype);
  p->staged[ADDEND] = p->has_addend && ((uint64_t)addend->column_stride > 1 || !tn_matrix_is_of(addend, p->dtype));
  if (blas_pays) {
    p->staged[C] |= !tn_blas_takes(c, p->dtype, p->rows, p->columns);
    p->staged[A] = !tn_blas_takes(a, p->dtype, p->rows, p->depth);
    p->staged[B] = !tn_blas_takes(b, p->dtype, p->depth, p->columns);
    p->method = TN_BY_BLAS;
    return;
  }
  bool wants_dots = p->rows == 1 && b->row_stride == 1 && p->depth > 1;
  p->staged[A] = !tn_matrix_is_of(a, p->dtype) || (wants_dots && a->column_stride != 1);
  p->staged[B] = false;
  tn_product whole = {tn_dense_matrix(NULL, p->dtype, p->columns), *a, *b, p->rows, p->columns, p->depth, false};
  if (p->staged[A]) whole.a = tn_dense_matrix(NULL, p->dtype, p->depth);
  p->method = is_frozen ? TN_BY_PANELS : tn_choose_gemm(p->context, &whole);
  if (p->method == TN_BY_PANELS) p->staged[A] |= repays_copying_a(p);
}

/* The host can stop a tile only between steps of its depth, so a step has about `work` multiplications at most. Both
   OpenBLAS and Tenon's loops go down the depth in runs anyway. */
static void limit_step(plan *p, int64_t work) {
  enum { RUN = 256, LEAST_AREA = 1024 };
  if (p->tile_depth <= RUN) return;
  int64_t runs = work / RUN / tn_max(p->tile_rows * p->tile_columns, LEAST_AREA);
  p->tile_depth = tn_min(p->tile_depth, tn_max(runs, 1) * RUN);
}

/* The size of `parts` near-equal parts, in whole grains. */
static int64_t part_size(int64_t size, int64_t parts, int64_t grain) {
  return tn_min(size, tn_round_up(tn_divide_up(size, parts), grain));
}

/* OpenBLAS's rounding depends on where a matrix is cut, so these cuts must not depend on the thread count. Every tile
   packs its operands anew, which is why they are large. */
static void cut_for_blas(plan *p, double work) {
  bool is_staged = p->staged[C] || p->staged[A] || p->staged[B] || p->staged[ADDEND];
  int64_t area = is_staged ? BLAS_AREA / 2 : BLAS_AREA, down = 1, across = 1;
  if (has_epilogue(p)) area = tn_clamp(2048 * p->depth, area / 16, area);
  for (;;) {
    int64_t height = tn_divide_up(p->rows, down), width = tn_divide_up(p->columns, across), tiles = down * across;
    bool is_scarce = p->batch_count * tiles < 4 && work / (double)(tiles * tiles * tiles) > 4 * TASK_WORK;
    if (height * width <= area && !(is_scarce && tn_max(height, width) > 4 * BLAS_GRAIN)) break;
    if (height >= width) down *= 2;
    else across *= 2;
  }
  p->tile_rows = part_size(p->rows, down, BLAS_GRAIN);
  p->tile_columns = part_size(p->columns, across, BLAS_GRAIN);
  p->tile_depth = p->staged[A] || p->staged[B] ? tn_min(p->depth, STAGED_DEPTH) : p->depth;
  limit_step(p, BLAS_STEP / (tn_dtype_kind(p->dtype) == TN_KIND_COMPLEX ? 4 : tn_dtype_size(p->dtype) / 4));
}

/* Tenon's own loops round alike wherever rows and columns are cut. */
static void cut_for_loops(plan *p, int threads, double work) {
  enum { MOST_ROWS = 264, MOST_COLUMNS = 4096, MOST_ELEMENTS = 1 << 16, GRAIN = 16 };
  p->tile_rows = part_size(p->rows, tn_divide_up(p->rows, p->depth <= 32 && p->columns > 256 ? 48 : MOST_ROWS), 6);
  p->tile_columns = tn_min(p->columns, tn_min(MOST_COLUMNS, MOST_ELEMENTS / p->tile_rows / GRAIN * GRAIN));
  p->tile_depth = p->staged[A] ? tn_min(p->depth, MOST_ELEMENTS * 4 / p->tile_rows / 256 * 256) : p->depth;
  limit_step(p, tn_dtype_kind(p->dtype) == TN_KIND_FLOAT ? LOOP_STEP : LOOP_STEP / 4);
  if (work < 2 * TASK_WORK || p->batch_count >= 2 * threads) return;
  int64_t most = p->method == TN_BY_COMBINATIONS ? threads : 4 * threads; /* those stream best along long rows */
  int64_t parts = work < (double)(most * TASK_WORK) ? (int64_t)(work / TASK_WORK) : most;
  if (p->rows > p->columns) p->tile_rows = tn_min(p->tile_rows, part_size(p->rows, parts, 6));
  else p->tile_columns = tn_min(p->tile_columns, part_size(p->columns, parts, GRAIN));
}

/* A block of `a` stays in the second-level cache while panels pass. Each tile copies what it needs of a staged `a`, and
   packs what it needs of a `b` that keeps no panels, so it is cut along the other where possible. */
static void cut_for_panels(plan *p, int threads, double work) {
  enum { ROWS = 264, NEAR_ELEMENTS = 96 << 10, TASKS_PER_THREAD = 4, BLOCK = 6, GRAIN = TN_WIDEST_PACKED };
  const tn_packed_kernels *kernels = TN_ACTIVE_BUILD(tn_packed);
  int64_t down = tn_divide_up(p->rows, kernels->width == TN_WIDEST_PACKED ? 2 * ROWS : ROWS);
  int64_t height = tn_divide_up(p->rows, down), most_columns = 128 * kernels->lanes;
  if (p->staged[C] || p->staged[ADDEND] || (!p->staged[A] && height <= ROWS))
    most_columns = tn_min(most_columns, NEAR_ELEMENTS / height);
  int64_t across = tn_divide_up(p->columns, most_columns);
  int64_t tasks = threads == 1 ? 1 : (int64_t)fmin(work / TASK_WORK, TASKS_PER_THREAD * threads);
  tasks = tn_divide_up(tasks, p->batch_count);
  across = tn_max(across, tn_min(tn_divide_up(tasks, down), p->columns / (p->staged[A] ? 8 * GRAIN : GRAIN)));
  if (down * across < tasks) {
    int64_t least_height = p->kept || down * across < threads ? 8 * BLOCK : ROWS;
    down = tn_max(down, tn_min(tn_divide_up(p->kept ? tasks : threads, across), p->rows / least_height));
  }
  if (down * across < tn_min(tasks, threads))
    across = tn_clamp(p->columns / GRAIN, across, tn_divide_up(threads, down));
  p->tile_rows = part_size(p->rows, down, BLOCK);
  p->tile_columns = part_size(p->columns, across, GRAIN);
  p->tile_depth = p->staged[A] ? tn_min(p->depth, TN_PACKED_RUN) : p->depth;
  limit_step(p, LOOP_STEP);
}

static void cut(plan *p, int threads) {
  double work = (double)tn_max(p->rows, STREAMING_WEIGHT) * (double)tn_max(p->columns, STREAMING_WEIGHT) *
                (double)tn_max(p->depth, STREAMING_WEIGHT);
  if (tn_dtype_kind(p->dtype) == TN_KIND_COMPLEX) work *= 8;
  if (p->method == TN_BY_BLAS) cut_for_blas(p, work);
  else if (p->method == TN_BY_PANELS) cut_for_panels(p, threads, work);
  else cut_for_loops(p, threads, work);
  p->row_tiles = tn_divide_up(p->rows, p->tile_rows);
  p->column_tiles = tn_divide_up(p->columns, p->tile_columns);
  p->matrices_per_task = work < TASK_WORK ? (int64_t)(TASK_WORK / work) : 1;

  int64_t area = p->tile_rows * p->tile_columns;
  int64_t elements[OPERANDS] = {area, p->tile_rows * p->tile_depth, p->tile_depth * p->tile_columns, area};
  p->scratch_bytes = 0;
  for (int i = 0; i < OPERANDS; i++) {
    p->scratch_offsets[i] = p->scratch_bytes;
    if (p->staged[i]) p->scratch_bytes += tn_round_up(elements[i] * tn_dtype_size(p->dtype), 64);
  }
}

static tn_matrix stage(const plan *p, int operand, char *scratch, tn_matrix source, int64_t rows, int64_t columns) {
  if (!p->staged[operand]) return source;
  tn_matrix copy = as_staged(p, operand, scratch + p->scratch_offsets[operand], rows, columns);
  if (operand == ADDEND && source.row_stride == 0) {
    rows = 1;
    copy.row_stride = 0;
  }
  tn_copy_matrix(copy, source, rows, columns);
  return copy;
}

/* Whether the product of panels can apply the epilogue to sums that are still in registers. */
static bool finishes_in_panels(const plan *p, const tn_finish *finish) {
  if (p->method != TN_BY_PANELS || p->depth == 0 || (finish->addend && finish->addend->column_stride != 1))
    return false;
  return !(p->low && isnan(*(const float *)p->low)) && !(p->high && isnan(*(const float *)p->high));
}

/* `corners` are the operands from the tile's first row and column on. That column is `column`. */
static void compute_tile(const plan *p, const tn_matrix *corners, int64_t rows, int64_t columns, int64_t column,
                         char *scratch) {
  static const tn_series once = {.count = 1};
  tn_product product = {.c = corners[C], .rows = rows, .columns = columns};
  if (p->staged[C]) product.c = as_staged(p, C, scratch + p->scratch_offsets[C], rows, columns);
  tn_matrix addend = stage(p, ADDEND, scratch, corners[ADDEND], rows, columns);
  tn_finish finish = {p->has_addend ? &addend : NULL, p->low, p->high};
  bool is_finished = finishes_in_panels(p, &finish);
  if (p->depth == 0) tn_gemm_by(p->method, &product, &once);
  for (int64_t k = 0; k < p->depth; k += p->tile_depth) {
    if (k > 0 && tn_must_stop(&p->context->stop)) return;
    product.depth = tn_min(p->tile_depth, p->depth - k);
    product.a = stage(p, A, scratch, tn_matrix_from(corners[A], 0, k), rows, product.depth);
    product.b = stage(p, B, scratch, tn_matrix_from(corners[B], k, 0), product.depth, columns);
    product.accumulate = k > 0;
    if (p->method == TN_BY_PANELS) {
      tn_packed_side packed = {p->kept ? p->kept + column * p->depth : NULL, p->depth, k};
      const tn_finish *own = is_finished && k + product.depth == p->depth ? &finish : NULL;
      if (p->kept && p->rows == 1) tn_multiply_row_by_panels(&product, packed, own, p->backwards);
      else tn_multiply_by_panels(&product, packed, own);
    } else {
      tn_gemm_by(p->method, &product, &once);
    }
  }
  if (has_epilogue(p) && !is_finished)
    TN_ACTIVE_BUILD(tn_products)->finish[p->dtype](&product.c, rows, columns, &finish);
  if (p->staged[C]) tn_copy_matrix(corners[C], product.c, rows, columns);
}

/* The same tile of `count` matrices along the innermost batch dim. */
static void compute_tiles(const plan *p, tn_matrix *corners, int64_t rows, int64_t columns, int64_t column,
                          int64_t count, char *scratch) {
  const int64_t *steps = p->batch_strides[0];
  if (!scratch && !has_epilogue(p) && p->method != TN_BY_PANELS && p->tile_depth == p->depth) {
    tn_product first = {corners[C], corners[A], corners[B], rows, columns, p->depth, false};
    tn_gemm_by(p->method, &first, &(tn_series){count, steps[C], steps[A], steps[B]});
    return;
  }
  for (; count > 0; count--) {
    compute_tile(p, corners, rows, columns, column, scratch);
    for (int i = 0; i < OPERANDS && count > 1; i++) corners[i].data += steps[i];
  }
}

static void run_task(void *job, int64_t task, int worker) {
  const plan *p = job;
  int64_t column = task % p->column_tiles * p->tile_columns, row = task / p->column_tiles % p->row_tiles * p->tile_rows;
  int64_t number = task / p->column_tiles / p->row_tiles * p->matrices_per_task;
  int64_t rows = tn_min(p->tile_rows, p->rows - row), columns = tn_min(p->tile_columns, p->columns - column);
  for (int64_t end = tn_min(number + p->matrices_per_task, p->batch_count), count; number < end; number += count) {
    tn_matrix corners[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
      corners[i] = tn_matrix_from(p->matrices[i], i == B ? 0 : row, i == A ? 0 : column);
    for (int64_t d = 0, rest = number; rest > 0; rest /= p->batch_shape[d++]) {
      for (int i = 0; i < OPERANDS; i++) corners[i].data += rest % p->batch_shape[d] * p->batch_strides[d][i];
    }
    count = tn_min(end - number, p->batch_shape[0] - number % p->batch_shape[0]);
    compute_tiles(p, corners, rows, columns, column, count, p->scratch ? p->scratch + worker * p->scratch_bytes : NULL);
  }
}

/* A bound as the clamp of a stored result would see it: rounded to the result's dtype. */
static const void *hold_bound(const tn_value *bound, tn_dtype stored, tn_dtype dtype, char *element) {
  if (!bound) return NULL;
  tn_store_number(bound, stored, element);
  tn_value rounded = tn_load_number(element, stored);
  tn_store_number(&rounded, dtype, element);
  return element;
}

tn_status tn_matmul_in_tiles(tn_context *context, const tn_tensor *result, const tn_tensor *a, const tn_tensor *b,
                             const tn_epilogue *epilogue) {
  plan p;
  p.context = context;
  p.dtype = tn_product_sum_dtype(a->dtype);
  p.has_addend = epilogue->addend != NULL;
  p.low = hold_bound(epilogue->low, result->dtype, p.dtype, p.bounds[0]);
  p.high = hold_bound(epilogue->high, result->dtype, p.dtype, p.bounds[1]);
  describe(&p, (const tn_tensor *[]){result, a, b, epilogue->addend});
  bool is_frozen = wants_kept_panels(&p, b);
  p.kept = NULL;
  if (is_frozen) TN_TRY(tn_kept_columns(context, b, &p.kept));
  p.backwards = p.kept && p.rows == 1 && tn_turn_around(p.kept, p.depth, p.columns);
  choose_method(&p, is_frozen);
  int threads = (int)tn_min(context->threads, TN_MAX_BLAS_THREADS);
  cut(&p, threads);
  int64_t tasks = tn_divide_up(p.batch_count, p.matrices_per_task) * p.row_tiles * p.column_tiles;
  /* Each call of OpenBLAS borrows a buffer, which tiny products would spend their time passing around. */
  bool is_tiny = p.method == TN_BY_BLAS && (double)p.rows * (double)p.columns * (double)p.depth < 2048;
  threads = is_tiny ? 1 : (int)tn_min(threads, tasks);
  p.scratch = NULL;
  if (p.scratch_bytes > 0) TN_TRY(tn_workspace(context, threads * p.scratch_bytes, &p.scratch));
  return tn_parallel(context, threads, tasks, run_task, &p);
}
