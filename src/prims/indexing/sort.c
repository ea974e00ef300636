/* Primitives that compare elements, and give positions: of extremes, in sorted order, and within sorted sequences. */
#include "kernels/indexing/sort.h"
#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/axis_slices.h"
#include "prims/indexing/radix_sort.h"

enum { SMALLEST, LARGEST };

static tn_dtype compared_as(tn_dtype dtype) { return dtype == TN_BOOL ? TN_INT32 : tn_compute_dtype(dtype); }
static const tn_sort_loops *loops_for(const tn_tensor *tensor) {
  return &TN_ACTIVE_BUILD(tn_sort)->loops[tensor->dtype];
}

static tn_status check_ordered(const tn_call *call, const tn_tensor *tensor) {
  if (tn_dtype_kind(tensor->dtype) != TN_KIND_COMPLEX) return TN_OK;
  return tn_refuse(call, "complex numbers have no order; compare their abs or real parts");
}

/* Shapes a result like `self`, with `count` positions in each slice along the dim that is the second argument. */
static tn_status infer_positions(const tn_call *call, int64_t count, tn_axis_slices *slices, tn_tensor *result) {
  tn_tensor shaped = *call->args[0].tensor;
  TN_TRY(check_ordered(call, &shaped));
  TN_TRY(tn_slices_along(&shaped, call->args[1].integer, slices, &call->context->error));
  shaped.shape[slices->dim] = count;
  return tn_shape(result, TN_INT64, shaped.shape, shaped.ndim, &call->context->error);
}

typedef struct {
  const tn_call *call;
  tn_axis_slices slices;
  tn_tensor values; /* row-major, as they are compared */
  int64_t *positions;
  tn_stop *stop;

  /* For sorting. */
  tn_sort_item *scratch;
  int64_t capacity, scratch_per_worker;
  int threads_per_slice;
} slice_job;

/* The caller releases job->values. */
static tn_status start_job(const tn_call *call, const tn_tensor *result, slice_job *job) {
  const tn_tensor *self = call->args[0].tensor;
  *job = (slice_job){.call = call, .positions = (int64_t *)result->data, .stop = &call->context->stop};
  TN_TRY(tn_slices_along(self, call->args[1].integer, &job->slices, &call->context->error));
  return tn_contiguous(call->context, self, compared_as(self->dtype), &job->values);
}

static const char *element_of(const slice_job *job, int64_t outer, int64_t position, int64_t inner) {
  int64_t offset = (outer * job->slices.length + position) * job->slices.inner + inner;
  return job->values.data + offset * tn_dtype_size(job->values.dtype);
}

/* argmax(self, dim) and argmin keep the dim, with size 1. */
static tn_status infer_extreme(const tn_call *call, tn_tensor *result) {
  tn_axis_slices slices;
  TN_TRY(infer_positions(call, 1, &slices, result));
  if (slices.length > 0) return TN_OK;
  return tn_refuse(call, "dim %d of %s is empty, so it has no extreme", slices.dim,
                   tn_shape_text(call->args[0].tensor));
}

static void find_extremes(void *argument, int64_t outer, int64_t inner, int64_t width, int worker) {
  const slice_job *job = argument;
  const tn_sort_loops *loops = loops_for(&job->values);
  tn_extreme_loop find = job->call->primitive->variant == LARGEST ? loops->find_largest : loops->find_smallest;
  int64_t stride = job->slices.inner;
  find(job->positions + outer * stride + inner, element_of(job, outer, 0, inner), job->slices.length, width, stride,
       job->stop);
}

static tn_status run_extreme(const tn_call *call, const tn_tensor *result) {
  slice_job job;
  TN_TRY(start_job(call, result, &job));
  tn_context *context = call->context;
  tn_status status = tn_visit_slices(context, &job.slices, context->threads, TN_EXTREME_COLUMNS, find_extremes, &job);
  tn_release(&job.values);
  return status;
}

/* argsort(self, dim, descending, first, count): where a stable sort finds what it puts at `count` places from `first`.
 */
static tn_status infer_argsort(const tn_call *call, tn_tensor *result) {
  int64_t first = call->args[3].integer, count = call->args[4].integer;
  tn_axis_slices slices;
  TN_TRY(infer_positions(call, count, &slices, result));
  if (first >= 0 && count >= 0 && first <= slices.length - count && (result->ndim > 0 || count == 1)) return TN_OK;
  return tn_refuse(call, "%ld places from %ld do not fit a dim of size %ld", count, first, slices.length);
}

/* Lists the items of a slice that can be among its `end` first, and gives their count. Whenever the list is full, it is
   cut back to those, and from then on takes only keys below theirs. */
static int64_t list_candidates(const slice_job *job, int64_t outer, int64_t inner, int64_t end, tn_sort_item *items) {
  enum { CHUNK = 256 };
  uint64_t keys[CHUNK], limit = UINT64_MAX;
  int64_t count = 0, capacity = job->capacity, length = job->slices.length;
  tn_meter meter = {job->stop, 0};
  for (int64_t start = 0; start < length && !tn_stops_after(&meter, CHUNK); start += CHUNK) {
    int64_t chunk = tn_min(CHUNK, length - start);
    const char *values = element_of(job, outer, start, inner);
    loops_for(&job->values)->make_keys(keys, values, chunk, job->slices.inner, job->call->args[2].integer);
    for (int64_t i = 0; i < chunk; i++) {
      if (keys[i] > limit) continue;
      if (count == capacity) {
        tn_radix_sort(items, items + capacity, count, end - 1, end, 1, job->stop);
        if (tn_has_stopped(job->stop) || items[end - 1].key == 0) return end;
        limit = items[end - 1].key - 1;
        count = end;
      }
      items[count++] = (tn_sort_item){keys[i], start + i};
    }
  }
  return count;
}

static void sort_slice(void *argument, int64_t outer, int64_t inner, int64_t width, int worker) {
  const slice_job *job = argument;
  int64_t first = job->call->args[3].integer, count = job->call->args[4].integer, stride = job->slices.inner;
  tn_sort_item *items = job->scratch + job->scratch_per_worker * worker;
  int64_t listed = list_candidates(job, outer, inner, first + count, items);
  tn_radix_sort(items, items + job->capacity, listed, first, first + count, job->threads_per_slice, job->stop);
  if (tn_has_stopped(job->stop)) return;
  int64_t *positions = job->positions + outer * count * stride + inner;
  TN_FOR_UNTIL_STOPPED(i, 0, count, job->stop) positions[i * stride] = items[first + i].position;
}

static tn_status run_argsort(const tn_call *call, const tn_tensor *result) {
  enum { SPARE_CANDIDATES = 16, PAGE_ITEMS = 4096 / sizeof(tn_sort_item), LARGEST_WORKSPACE = 1 << 20 };
  if (tn_numel(result) == 0) return TN_OK;
  tn_context *context = call->context;
  slice_job job;
  TN_TRY(start_job(call, result, &job));
  bool has_few_slices = job.slices.outer * job.slices.inner < context->threads;
  int workers = has_few_slices ? 1 : context->threads;
  job.threads_per_slice = has_few_slices ? context->threads : 1;
  job.capacity = tn_min(job.slices.length, 2 * (call->args[3].integer + call->args[4].integer) + SPARE_CANDIDATES);
  job.scratch_per_worker = tn_round_up(2 * job.capacity, PAGE_ITEMS); /* no worker prefetches another's lines */
  /* Much scratch memory is not worth keeping between calls. */
  int64_t bytes = job.scratch_per_worker * workers * (int64_t)sizeof *job.scratch;
  tn_tensor large = {0};
  tn_status status = bytes > LARGEST_WORKSPACE ? tn_empty(context, TN_UINT8, &bytes, 1, &large)
                                               : tn_workspace(context, bytes, &large.data);
  job.scratch = (tn_sort_item *)large.data;
  if (status == TN_OK) status = tn_visit_slices(context, &job.slices, workers, 1, sort_slice, &job);
  tn_release(&large);
  tn_release(&job.values);
  return status;
}

/* search(sorted, values, right): the dims of `sorted` before its last are the leading dims of `values`. */
static tn_status infer_search(const tn_call *call, tn_tensor *result) {
  const tn_tensor *sorted = call->args[0].tensor, *values = call->args[1].tensor;
  TN_TRY(check_ordered(call, sorted));
  if (sorted->dtype != values->dtype) return tn_refuse(call, "the tensors differ in dtype");
  bool fits = sorted->ndim > 0 && sorted->ndim <= values->ndim + 1;
  for (int d = 0; fits && d < sorted->ndim - 1; d++) fits = sorted->shape[d] == values->shape[d];
  if (!fits) {
    return tn_refuse(call, "cannot search sequences of shape %s for values of shape %s: their leading dims must agree",
                     tn_shape_text(sorted), tn_shape_text(values));
  }
  return tn_shape(result, TN_INT64, values->shape, values->ndim, &call->context->error);
}

enum { SEARCHES_PER_TASK = 2048 };

typedef struct {
  tn_tensor sorted, values;
  int64_t *positions;
  int64_t values_per_sequence;
  bool right;
} search_job;

static void search_task(void *argument, int64_t task, int worker) {
  const search_job *job = argument;
  int64_t length = job->sorted.shape[job->sorted.ndim - 1], size = tn_dtype_size(job->sorted.dtype);
  int64_t at = task * SEARCHES_PER_TASK, end = tn_min(at + SEARCHES_PER_TASK, tn_numel(&job->values));
  for (int64_t sequence = at / job->values_per_sequence; at < end; sequence++) {
    int64_t count = tn_min(end, (sequence + 1) * job->values_per_sequence) - at;
    const char *sorted = job->sorted.data + sequence * length * size, *values = job->values.data + at * size;
    loops_for(&job->sorted)->search(job->positions + at, sorted, length, values, count, job->right);
    at += count;
  }
}

static tn_status run_search(const tn_call *call, const tn_tensor *result) {
  const tn_tensor *sorted = call->args[0].tensor;
  tn_context *context = call->context;
  tn_value zero = tn_integer(0);
  if (tn_numel(sorted) == 0) return tn_fill(context, result, &zero);
  search_job job = {.positions = (int64_t *)result->data, .values_per_sequence = 1, .right = call->args[2].integer};
  for (int d = sorted->ndim - 1; d < result->ndim; d++) job.values_per_sequence *= result->shape[d];
  tn_status status = tn_contiguous(context, sorted, compared_as(sorted->dtype), &job.sorted);
  if (status == TN_OK) status = tn_contiguous(context, call->args[1].tensor, job.sorted.dtype, &job.values);
  if (status == TN_OK) {
    status =
        tn_parallel(context, context->threads, tn_divide_up(tn_numel(result), SEARCHES_PER_TASK), search_task, &job);
  }
  tn_release(&job.sorted);
  tn_release(&job.values);
  return status;
}

const tn_primitive tn_sort_primitives[] = {
    {"argmax", "Ti>T", infer_extreme, run_extreme, 0, LARGEST},
    {"argmin", "Ti>T", infer_extreme, run_extreme, 0, SMALLEST},
    {"argsort", "Tibii>T", infer_argsort, run_argsort, 0, 0},
    {"search", "TTb>T", infer_search, run_search, 0, 0},
    {0},
};
