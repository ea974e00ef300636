#include "prims/linalg/lapack_batch.h"

#include <complex.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "prims/linalg/blas.h"
#include "prims/linalg/blas_library.h"

enum { LONGEST_SIDE = 1 << 25, ELEMENTS_PER_TASK = 1024 };

const tn_flaw tn_tiny_pivot = {"has a subnormal pivot", 0};

tn_status tn_check_lapack_size(const tn_call *call, int64_t rows, int64_t columns, int64_t limit) {
  if (rows <= LONGEST_SIDE && columns <= LONGEST_SIDE && rows * columns <= limit) return TN_OK;
  return tn_refuse(call, "a matrix of %lld by %lld is too large for LAPACK: the limits are %d a side and %lld in all",
                   (long long)rows, (long long)columns, LONGEST_SIDE, (long long)limit);
}

tn_status tn_check_matrices(const tn_call *call, bool square) {
  const tn_tensor *a = call->args[0].tensor;
  if (a->ndim < 2 || (square && tn_rows_of(a) != tn_columns_of(a))) {
    return tn_refuse(call, "the last two dims must form a %smatrix, but the shape is %s", square ? "square " : "",
                     tn_shape_text(a));
  }
  if (tn_dtype_kind(a->dtype) < TN_KIND_FLOAT || tn_is_narrow_float(a->dtype)) {
    return tn_refuse(call, "the dtype must be float or complex, not %s; convert it with :float()",
                     tn_dtype_name(a->dtype));
  }
  return tn_check_lapack_size(call, tn_rows_of(a), tn_columns_of(a), INT_MAX);
}

tn_status tn_check_right_sides(const tn_call *call) {
  const tn_tensor *a = call->args[0].tensor, *b = call->args[1].tensor;
  bool fits = a->ndim == b->ndim && a->dtype == b->dtype;
  for (int d = 0; fits && d < a->ndim - 1; d++) fits = a->shape[d] == b->shape[d];
  if (fits) return tn_check_lapack_size(call, tn_rows_of(b), tn_columns_of(b), INT_MAX);
  return tn_refuse(call, "the right-hand side, %s %s, does not fit the matrix, %s %s", tn_dtype_name(b->dtype),
                   tn_shape_text(b), tn_dtype_name(a->dtype), tn_shape_text(a));
}

tn_status tn_shape_per_matrix(const tn_call *call, tn_dtype dtype, const int64_t *sizes, int count, tn_tensor *result) {
  tn_tensor shaped = *call->args[0].tensor;
  for (int i = 0; i < count; i++) shaped.shape[shaped.ndim - 2 + i] = sizes[i];
  return tn_shape(result, dtype, shaped.shape, shaped.ndim - 2 + count, &call->context->error);
}

static tn_tensor top_left(const tn_tensor *staged, const tn_tensor *like) {
  tn_tensor view = *staged;
  view.ndim = like->ndim;
  memcpy(view.shape, like->shape, sizeof *view.shape * like->ndim);
  return view;
}

static tn_status stage(const tn_call *call, tn_tensor *staged, const tn_tensor *source) {
  staged->strides[staged->ndim - 2] = 1;
  staged->strides[staged->ndim - 1] = tn_rows_of(staged);
  TN_TRY(tn_allocate(call->context, staged));
  if (!source) return TN_OK;
  if (!tn_same_shape(staged, source)) TN_TRY(tn_fill(call->context, staged, &(tn_value){.kind = TN_VALUE_INTEGER}));
  tn_tensor corner = top_left(staged, source);
  return tn_copy(call->context, &corner, source);
}

void tn_lapack_stage(tn_lapack_batch *batch, tn_dtype dtype, int64_t rows, int64_t columns, const tn_tensor *source) {
  if (batch->status != TN_OK) return;
  tn_tensor *staged = &batch->staged[batch->staged_count++];
  staged->storage = NULL;
  batch->status = tn_shape_per_matrix(batch->call, dtype, (int64_t[]){rows, columns}, 2, staged);
  if (batch->status == TN_OK) batch->status = stage(batch->call, staged, source);
}

void tn_lapack_begin(tn_lapack_batch *batch, const tn_call *call) {
  const tn_tensor *a = call->args[0].tensor;
  *batch = (tn_lapack_batch){.call = call, .work_size = 1, .real_size = 1, .integer_size = 1};
  tn_lapack_stage(batch, a->dtype, tn_rows_of(a), tn_columns_of(a), a);
}

static tn_flaw run_on(const tn_lapack_batch *batch, tn_lapack_routine routine, const tn_lapack *lapack, int64_t index) {
  tn_lapack_matrix matrices[TN_MAX_STAGED];
  for (int i = 0; i < batch->staged_count; i++) {
    const tn_tensor *staged = &batch->staged[i];
    int64_t rows = tn_rows_of(staged), columns = tn_columns_of(staged);
    matrices[i] = (tn_lapack_matrix){staged->data + index * rows * columns * tn_dtype_size(staged->dtype), (int)rows,
                                     (int)columns};
  }
  return routine(lapack, matrices, batch->call);
}

/* LAPACK gives sizes in its own dtype, and float32 may have rounded them down. */
static int64_t size_in(const void *answer, tn_dtype dtype) {
  return (int64_t)(tn_load_number(answer, tn_dtypes[dtype].real).real * (1 + 0x1p-22)) + 1;
}

void tn_lapack_query(tn_lapack_batch *batch, tn_lapack_routine routine) {
  if (batch->status != TN_OK || tn_numel(&batch->staged[0]) == 0) return;
  batch->status = tn_require_lapack(&batch->call->context->error);
  if (batch->status != TN_OK) return;
  double work[2] = {0}, reals = 0;
  int integers = 0;
  tn_lapack query = {batch->staged[0].dtype, work, &reals, &integers, TN_LAPACK_QUERY, TN_LAPACK_QUERY,
                     TN_LAPACK_QUERY,        false};
  run_on(batch, routine, &query, 0);
  batch->work_size = tn_max(batch->work_size, size_in(work, query.dtype));
  batch->real_size = tn_max(batch->real_size, size_in(&reals, query.dtype));
  batch->integer_size = tn_max(batch->integer_size, integers);
}

typedef struct {
  tn_lapack_batch *batch;
  tn_lapack_routine routine;
  int64_t count, per_task;
  char *scratch;
  int64_t reals_offset, integers_offset, scratch_bytes; /* of each worker's part */
  struct {
    tn_flaw flaw;
    int64_t index;
  } first_found[TN_MAX_BLAS_THREADS];
} batch_job;

static void run_matrices(void *shared, int64_t task, int worker) {
  batch_job *job = shared;
  const tn_lapack_batch *batch = job->batch;
  char *scratch = job->scratch + worker * job->scratch_bytes;
  tn_lapack lapack = {
      .dtype = batch->staged[0].dtype,
      .work = scratch,
      .reals = scratch + job->reals_offset,
      .integers = (int *)(scratch + job->integers_offset),
      .work_size = (int)tn_min(batch->work_size, INT_MAX),
      .real_size = (int)tn_min(batch->real_size, INT_MAX),
      .integer_size = (int)batch->integer_size,
      .divides = batch->divides,
  };
  for (int64_t i = task * job->per_task; i < tn_min((task + 1) * job->per_task, job->first_found[worker].index); i++) {
    tn_flaw flaw = run_on(batch, job->routine, &lapack, i);
    if (!flaw.words) continue;
    job->first_found[worker].flaw = flaw;
    job->first_found[worker].index = i;
  }
}

static tn_status report_first_flaw(const batch_job *job, int threads) {
  int finder = 0;
  for (int i = 1; i < threads; i++) finder = job->first_found[i].index < job->first_found[finder].index ? i : finder;
  long long index = job->first_found[finder].index;
  if (index == job->count) return TN_OK;
  job->batch->has_tiny_pivot = job->first_found[finder].flaw.words == tn_tiny_pivot.words;
  tn_text words;
  snprintf(words.text, sizeof words.text, job->first_found[finder].flaw.words, job->first_found[finder].flaw.number);
  if (job->batch->staged[0].ndim == 2) return tn_refuse(job->batch->call, "the matrix %s", words.text);
  return tn_refuse(job->batch->call, "the matrix at batch element %lld %s", index, words.text);
}

static tn_status check_time(const tn_lapack_batch *batch) {
  const double most_bytes_per_second = 800e9; /* of real results: 100 GFLOPS in float64 */
  tn_context *context = batch->call->context;
  if (context->stop.deadline == 0 || context->stop.uninterruptible > 0) return TN_OK;
  tn_dtype dtype = batch->staged[0].dtype;
  double bytes = batch->operations * (double)tn_dtype_size(dtype) * (tn_dtype_kind(dtype) == TN_KIND_COMPLEX ? 2 : 1);
  if (tn_seconds() + bytes / most_bytes_per_second > context->stop.deadline) context->stop.reason = TN_TIMED_OUT;
  return tn_poll(context);
}

static tn_status run_batch(tn_lapack_batch *batch, tn_lapack_routine routine) {
  const tn_tensor *a = &batch->staged[0];
  tn_context *context = batch->call->context;
  int64_t elements = 0, size = tn_dtype_size(a->dtype), real_size = tn_dtype_size(tn_dtypes[a->dtype].real);
  for (int i = 0; i < batch->staged_count; i++) elements += tn_numel(&batch->staged[i]);
  if (elements == 0) return TN_OK;
  TN_TRY(check_time(batch));
  if (!batch->is_small) TN_TRY(tn_require_lapack(&context->error));
  batch_job job = {.batch = batch, .routine = routine, .count = 1};
  for (int d = 0; d < a->ndim - 2; d++) job.count *= a->shape[d];
  job.per_task = tn_divide_up(ELEMENTS_PER_TASK, elements / job.count);
  job.reals_offset = tn_round_up(batch->work_size * size, TN_CACHE_LINE);
  job.integers_offset = job.reals_offset + tn_round_up(batch->real_size * real_size, TN_CACHE_LINE);
  job.scratch_bytes = job.integers_offset + tn_round_up(batch->integer_size * (int64_t)sizeof(int), TN_CACHE_LINE);
  int64_t tasks = tn_divide_up(job.count, job.per_task);
  int threads = (int)tn_min(tn_min(context->threads, TN_MAX_BLAS_THREADS), tasks);
  for (int i = 0; i < threads; i++) job.first_found[i].index = job.count;
  TN_TRY(tn_workspace(context, threads * job.scratch_bytes, &job.scratch));
  TN_TRY(tn_parallel(context, threads, tasks, run_matrices, &job));
  return report_first_flaw(&job, threads);
}

void tn_lapack_run(tn_lapack_batch *batch, tn_lapack_routine routine) {
  if (batch->status == TN_OK) batch->status = run_batch(batch, routine);
}

void tn_lapack_store(tn_lapack_batch *batch, int staged, const tn_tensor *result) {
  if (batch->status != TN_OK) return;
  tn_tensor corner = top_left(&batch->staged[staged], result);
  batch->status = tn_copy(batch->call->context, result, &corner);
}

tn_status tn_lapack_end(tn_lapack_batch *batch) {
  for (int i = 0; i < batch->staged_count; i++) tn_release(&batch->staged[i]);
  return batch->status;
}

double _Complex tn_lapack_get(tn_lapack_matrix matrix, tn_dtype dtype, int64_t row, int64_t column) {
  int64_t index = column * matrix.rows + row;
  switch (dtype) {
  case TN_FLOAT32: return ((const float *)matrix.data)[index];
  case TN_FLOAT64: return ((const double *)matrix.data)[index];
  case TN_COMPLEX64: return ((const float _Complex *)matrix.data)[index];
  default: return ((const double _Complex *)matrix.data)[index];
  }
}

void tn_lapack_set(tn_lapack_matrix matrix, tn_dtype dtype, int64_t row, int64_t column, double _Complex value) {
  int64_t index = column * matrix.rows + row;
  switch (dtype) {
  case TN_FLOAT32: ((float *)matrix.data)[index] = (float)creal(value); break;
  case TN_FLOAT64: ((double *)matrix.data)[index] = creal(value); break;
  case TN_COMPLEX64: ((float _Complex *)matrix.data)[index] = (float _Complex)value; break;
  default: ((double _Complex *)matrix.data)[index] = value; break;
  }
}

void tn_lapack_set_diagonal(tn_lapack_matrix matrix, tn_dtype dtype, double _Complex value) {
  int64_t length = tn_min(matrix.rows, matrix.columns);
  if (length > 0) memset(matrix.data, 0, tn_dtype_size(dtype) * matrix.rows * matrix.columns);
  for (int64_t i = 0; i < length; i++) tn_lapack_set(matrix, dtype, i, i, value);
}
