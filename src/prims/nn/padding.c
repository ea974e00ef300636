/* pad_edges(x, pads, mode) pads with elements of `x` in one pass. `pads` holds (before, after) pairs from the last dim
   back, none negative. A row runs along the innermost padded dim, and its units are whatever lies inside that. */
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "kernels/move.h"

typedef enum { REFLECT, REPLICATE, CIRCULAR, MODE_COUNT } edge_mode;

enum { INPUT, PADS, MODE };
enum { BYTES_PER_TASK = 16 << 10, LONGEST_ROW = 4 << 20 }; /* a task cannot stop within a row */

typedef struct {
  tn_tensor input; /* dense */
  const tn_tensor *result;
  edge_mode mode;
  int row_dim;
  int64_t before[TN_MAX_DIMS];
  int64_t unit, rows, rows_per_task;
} padding;

static int64_t pad_of(const tn_call *call, int dim, int side) {
  int place = 2 * (call->args[INPUT].tensor->ndim - 1 - dim) + side;
  return place < call->args[PADS].count ? call->args[PADS].integers[place] : 0;
}

static int row_dim_of(const tn_call *call) {
  int last = call->args[INPUT].tensor->ndim - 1;
  for (int dim = last; dim >= 0; dim--) {
    if (pad_of(call, dim, 0) > 0 || pad_of(call, dim, 1) > 0) return dim;
  }
  return last;
}

static tn_status infer(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[INPUT].tensor;
  int64_t mode = call->args[MODE].integer, shape[TN_MAX_DIMS];
  if (mode < 0 || mode >= MODE_COUNT) return tn_refuse(call, "there is no mode %ld", mode);
  if (x->ndim == 0 || call->args[PADS].count > 2 * x->ndim) return tn_refuse(call, "there are more pads than dims");
  for (int dim = 0; dim < x->ndim; dim++) {
    int64_t size = x->shape[dim], before = pad_of(call, dim, 0), after = pad_of(call, dim, 1);
    int64_t most = size == 0 ? 0 : mode == REFLECT ? size - 1 : mode == CIRCULAR ? size : TN_MAX_EXTENT;
    if (tn_min(before, after) < 0 || tn_max(before, after) > most) {
      return tn_refuse(call, "a pad of a dim of size %ld must be from 0 to %ld", size, most);
    }
    shape[dim] = size + before + after;
  }
  TN_TRY(tn_shape(result, x->dtype, shape, x->ndim, &call->context->error));
  int row_dim = row_dim_of(call);
  if (tn_numel(result) > 0 && shape[row_dim] * result->strides[row_dim] > LONGEST_ROW / tn_dtype_size(x->dtype)) {
    return tn_refuse(call, "a padded row may take at most %d bytes", LONGEST_ROW);
  }
  return TN_OK;
}

/* The index that stands for one that may lie beyond either end. */
static inline int64_t source_index(edge_mode mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (mode == REFLECT) return index < 0 ? -index : 2 * (size - 1) - index;
  if (mode == CIRCULAR) return index < 0 ? index + size : index - size;
  return index < 0 ? 0 : size - 1;
}

/* The units of one side of a row come from a run of the input's, which goes forwards, backwards or nowhere. */
typedef struct {
  int64_t count, first, step;
} margin;

static margin margin_of(const padding *job, int64_t start, int64_t count) {
  int64_t size = job->input.shape[job->row_dim];
  return (margin){count, source_index(job->mode, start, size), job->mode == REFLECT ? -1 : job->mode == CIRCULAR};
}

static inline __attribute__((always_inline)) char *fill_margin(char *to, const char *from, margin side, int64_t unit) {
  from += side.first * unit;
  for (int64_t i = 0; i < side.count; i++, to += unit, from += side.step * unit) memcpy(to, from, (size_t)unit);
  return to;
}

/* Pads `rows` that follow one another in the input too. Their middles move as one block. */
static inline __attribute__((always_inline)) void pad_run(const padding *job, char *to, const char *from, int64_t rows,
                                                          int64_t unit) {
  int64_t size = job->input.shape[job->row_dim], before = job->before[job->row_dim];
  int64_t length = job->result->shape[job->row_dim];
  margin left = margin_of(job, -before, before), right = margin_of(job, size, length - before - size);
  tn_move_block((tn_block){to + before * unit, length * unit, 1}, (tn_block){(char *)from, size * unit, 1}, rows,
                size * unit, 1);
  for (; rows > 0; rows--, from += size * unit) {
    to = fill_margin(fill_margin(to, from, left, unit) + size * unit, from, right, unit);
  }
}

static void pad_rows(void *argument, int64_t task, int worker) {
  const padding *job = argument;
  const int64_t *shape = job->result->shape, *sizes = job->input.shape;
  int last = job->row_dim - 1;
  int64_t first = task * job->rows_per_task, end = tn_min(first + job->rows_per_task, job->rows), index[TN_MAX_DIMS];
  for (int64_t dim = last, rest = first; dim >= 0; rest /= shape[dim--]) index[dim] = rest % shape[dim];
  for (int64_t row = first, run; row < end; row += run) {
    int64_t source_row = 0, inside = last < 0 ? -1 : index[last] - job->before[last];
    for (int dim = 0; dim <= last; dim++) {
      source_row = source_row * sizes[dim] + source_index(job->mode, index[dim] - job->before[dim], sizes[dim]);
    }
    run = inside < 0 ? 1 : tn_clamp(sizes[last] - inside, 1, end - row);
    char *to = job->result->data + row * shape[job->row_dim] * job->unit;
    const char *from = job->input.data + source_row * sizes[job->row_dim] * job->unit;
    switch (job->unit) {
    case 1: pad_run(job, to, from, run, 1); break;
    case 2: pad_run(job, to, from, run, 2); break;
    case 4: pad_run(job, to, from, run, 4); break;
    default: pad_run(job, to, from, run, job->unit); break;
    }
    if (last >= 0) index[last] += run - 1;
    for (int dim = last; dim >= 0 && ++index[dim] == shape[dim]; dim--) index[dim] = 0;
  }
}

static tn_status run(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  padding job = {.result = result, .mode = (edge_mode)call->args[MODE].integer, .row_dim = row_dim_of(call), .rows = 1};
  job.unit = tn_dtype_size(result->dtype);
  for (int dim = 0; dim < result->ndim; dim++) {
    job.before[dim] = pad_of(call, dim, 0);
    if (dim < job.row_dim) job.rows *= result->shape[dim];
    if (dim > job.row_dim) job.unit *= result->shape[dim];
  }
  job.rows_per_task = tn_divide_up(BYTES_PER_TASK, result->shape[job.row_dim] * job.unit);
  TN_TRY(tn_contiguous(call->context, call->args[INPUT].tensor, result->dtype, &job.input));
  int64_t tasks = tn_divide_up(job.rows, job.rows_per_task);
  tn_status status = tn_parallel(call->context, call->context->threads, tasks, pad_rows, &job);
  tn_release(&job.input);
  return status;
}

const tn_primitive tn_padding_primitives[] = {
    {"pad_edges", "TIi>T", infer, run, 0, 0},
    {0},
};
