/* A gather of rows and a scatter of them in one pass, which never holds the gathered rows. Row indices[i] of `table`
   goes into bag bags[i], and the result has a row for each of `count` bags.

   bag_sum(table, indices, bags, count, scales?) adds the rows, each times its scale, in the table's compute type.
   bag_argmax(table, indices, bags, count) gives the row that is first to be largest in each column, or -1. */
#include "kernels/nn/embedding_bag.h"
#include "core/pool.h"
#include "exec/copy.h"
#include "kernels/cast.h"
#include "prims/indexing/selection.h"

enum { SUM, ARGMAX };
enum { STAGE_COLUMNS = 512, ELEMENTS_PER_TASK = 32 << 10, LONGEST_RUN = 32 };

static const tn_tensor *scales_of(const tn_call *call) {
  return call->primitive->variant == SUM ? call->args[4].tensor : NULL;
}

static tn_status infer(const tn_call *call, tn_tensor *result) {
  const tn_tensor *table = call->args[0].tensor, *indices = call->args[1].tensor, *bags = call->args[2].tensor;
  if (table->ndim != 2 || tn_dtype_kind(table->dtype) != TN_KIND_FLOAT) {
    return tn_refuse(call, "the table must be a matrix of floats, not %s of %s", tn_shape_text(table),
                     tn_dtype_name(table->dtype));
  }
  bool same_lengths = tn_same_shape(indices, bags) && (!scales_of(call) || tn_same_shape(indices, scales_of(call)));
  if (indices->ndim != 1 || !same_lengths) return tn_refuse(call, "each index needs one bag, and one scale if any");
  if (tn_dtype_kind(indices->dtype) != TN_KIND_INTEGER || tn_dtype_kind(bags->dtype) != TN_KIND_INTEGER) {
    return tn_refuse(call, "indices must be integers; convert them with :long()");
  }
  tn_dtype dtype = call->primitive->variant == SUM ? tn_compute_dtype(table->dtype) : TN_INT64;
  return tn_shape(result, dtype, (int64_t[]){call->args[3].integer, table->shape[1]}, 2, &call->context->error);
}

typedef struct {
  const tn_tensor *table;
  tn_tensor indices, bags, scales, totals; /* row-major */
  int64_t *winners;                        /* NULL for a sum */
  int64_t tasks;
  tn_stop *stop;
} bag_job;

static int64_t wrapped_item(const tn_tensor *list, int64_t i, int64_t size) {
  int64_t index = ((const int64_t *)list->data)[i];
  return index < 0 ? index + size : index;
}

static const char *scale_of(const bag_job *job, int64_t i) {
  return job->scales.data ? job->scales.data + i * tn_dtype_size(job->scales.dtype) : NULL;
}

/* Takes a table of any layout and float dtype. */
static void fold_row(const bag_job *job, int64_t i, int64_t bag) {
  const tn_tensor *table = job->table;
  const tn_embedding_bag_loops *loops = &TN_ACTIVE_BUILD(tn_embedding_bag)->loops[job->totals.dtype];
  int64_t stored = tn_dtype_size(table->dtype), size = tn_dtype_size(job->totals.dtype);
  int64_t index = wrapped_item(&job->indices, i, table->shape[0]), step = table->strides[1] * stored;
  _Alignas(64) char dense[STAGE_COLUMNS * sizeof(double)], wide[STAGE_COLUMNS * sizeof(float)];
  for (int64_t column = 0, width = table->shape[1]; column < width; column += STAGE_COLUMNS) {
    int64_t count = tn_min(STAGE_COLUMNS, width - column), at = bag * width + column;
    char *row = table->data + index * table->strides[0] * stored + column * step;
    if (step != stored || !tn_is_aligned(table)) {
      tn_move_block((tn_block){dense, 0, stored}, (tn_block){row, 0, step}, 1, count, stored);
      row = dense;
    }
    if (stored != size) {
      TN_ACTIVE_BUILD(tn_cast)->widen[table->dtype](wide, row, NULL, NULL, NULL, count);
      row = wide;
    }
    char *totals = job->totals.data + at * size;
    if (job->winners) loops->compete(totals, job->winners + at, row, index, count);
    else loops->add(totals, &(tn_embedding_bag_rows){row, row, 0, &index, scale_of(job, i), 1}, count);
  }
}

/* Folds the rows from `first` up to `end`, which all go into one bag. */
static void fold_run(const bag_job *job, int64_t first, int64_t end, int64_t bag) {
  const tn_tensor *table = job->table;
  if (job->winners || table->dtype != job->totals.dtype || table->strides[1] != 1 || !tn_is_aligned(table)) {
    for (int64_t i = first; i < end; i++) fold_row(job, i, bag);
    return;
  }
  int64_t size = tn_dtype_size(table->dtype), stride = table->strides[0] * size, width = table->shape[1];
  const int64_t *indices = (const int64_t *)job->indices.data + first;
  tn_embedding_bag_rows rows = {
      table->data, table->data + table->shape[0] * stride, stride, indices, scale_of(job, first), end - first};
  TN_ACTIVE_BUILD(tn_embedding_bag)->loops[table->dtype].add(job->totals.data + bag * width * size, &rows, width);
}

/* Each task owns a range of the bags, so rows meet in their own order whatever the thread count. */
static void fill_bags(void *argument, int64_t task, int worker) {
  const bag_job *job = argument;
  const int64_t *bags = (const int64_t *)job->bags.data;
  int64_t bag_count = job->totals.shape[0], share = tn_divide_up(bag_count, job->tasks), length = job->bags.shape[0];
  tn_meter meter = {job->stop, 0};
  for (int64_t first = 0, end = 0; first < length; first = end) {
    for (int64_t limit = tn_min(first + LONGEST_RUN, length); end < limit && bags[end] == bags[first];) end++;
    int64_t bag = wrapped_item(&job->bags, first, bag_count);
    if (bag >= task * share && bag < (task + 1) * share) fold_run(job, first, end, bag);
    if (tn_stops_after(&meter, (end - first) * job->totals.shape[1])) return;
  }
}

/* Gives the indices as dense int64, if all fit `size`. The caller releases *checked. */
static tn_status check_indices(tn_context *context, const tn_tensor *indices, int64_t size, tn_tensor *checked) {
  TN_TRY(tn_contiguous(context, indices, TN_INT64, checked));
  return tn_check_index(context, checked, size, 0);
}

static tn_status run_job(const tn_call *call, bag_job *job, const tn_tensor *result) {
  tn_context *context = call->context;
  tn_dtype compute = tn_compute_dtype(job->table->dtype);
  TN_TRY(check_indices(context, call->args[1].tensor, job->table->shape[0], &job->indices));
  TN_TRY(check_indices(context, call->args[2].tensor, result->shape[0], &job->bags));
  if (tn_numel(result) == 0) return TN_OK;
  if (scales_of(call)) TN_TRY(tn_contiguous(context, scales_of(call), compute, &job->scales));
  tn_value zero = tn_integer(0), none = tn_integer(-1);
  if (call->primitive->variant == SUM) {
    TN_TRY(tn_contiguous(context, result, compute, &job->totals));
  } else {
    TN_TRY(tn_empty(context, compute, result->shape, 2, &job->totals));
    TN_TRY(tn_fill(context, result, &none));
    job->winners = (int64_t *)result->data;
  }
  TN_TRY(tn_fill(context, &job->totals, &zero));
  job->tasks = tn_clamp(job->indices.shape[0] / tn_divide_up(ELEMENTS_PER_TASK, result->shape[1]), 1, context->threads);
  return tn_parallel(context, context->threads, job->tasks, fill_bags, job);
}

static tn_status run(const tn_call *call, const tn_tensor *result) {
  bag_job job = {.table = call->args[0].tensor, .stop = &call->context->stop};
  tn_status status = run_job(call, &job, result);
  tn_release(&job.indices);
  tn_release(&job.bags);
  tn_release(&job.scales);
  tn_release(&job.totals);
  return status;
}

const tn_primitive tn_embedding_bag_primitives[] = {
    {"bag_sum", "TTTiT?>T", infer, run, 0, SUM},
    {"bag_argmax", "TTTi>T", infer, run, 0, ARGMAX},
    {0},
};
