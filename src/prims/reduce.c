/* A group of results is reduced a block at a time, and the blocks' partial results are combined pairwise, so the error
   grows with the logarithm of the length along every axis. Where the work is cut does not depend on the thread count,
   and so neither does the result. */
#include "prims/reduce.h"

#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/space.h"
#include "kernels/cast.h"
#include "kernels/elementwise.h"

enum {
  STAGE_BYTES = 8 << 10,
  GROUP_BYTES = 4 << 10,
  DOWN_ROWS = 32,
  ACROSS_ELEMENTS = 16 << 10,
  WIDE_GROUP = 16, /* fewer results side by side than this do not fill the vectors */
  ELEMENTS_PER_TASK = 16 << 10,
  ENOUGH_TASKS = 16,
  LEVELS = 8, /* of the pairwise tree that one task keeps */
  BLOCKS_PER_PART = 1 << (LEVELS - 1),
};

/* Makes a sum one of deviations. The tensors are laid out as the result is, and `rest` may have no data. */
typedef struct {
  tn_tensor estimate, rest;
  bool squares;
} centre;

typedef struct {
  const tn_tensor *input;
  const centre *about;        /* or NULL */
  tn_iteration_space kept;    /* over the input and the partial results; a tile is one row, a group of results */
  tn_iteration_space reduced; /* over the input; a tile is one row, a block's length */
  bool down, direct;
  tn_cast_route route;
  tn_reduce_loop loop;
  tn_loop combine;
  int64_t size; /* of the compute type */
  int64_t groups, groups_per_task, blocks, blocks_per_part, parts;
  char *partials;
  int64_t part_bytes;
} reduction;

static void reduce_block(const reduction *job, char *out, char *data, int64_t results, int64_t length,
                         const tn_centring *centring) {
  int64_t between_results = job->kept.strides[0][0], along = job->reduced.strides[0][0];
  tn_block block = job->down ? (tn_block){data, along, between_results} : (tn_block){data, between_results, along};
  int64_t rows = job->down ? length : results, columns = job->down ? results : length;
  int64_t row_stride = block.row_stride / job->size;
  _Alignas(64) char stages[2][STAGE_BYTES];
  char *last_stage = stages[job->route.count % 2];
  if (!job->direct) {
    int64_t stored = tn_dtype_size(job->input->dtype);
    bool is_dense = block.column_stride == stored && (rows == 1 || tn_rows_adjoin(block, columns));
    if (!is_dense || job->route.count == 0 || !tn_is_aligned(job->input)) {
      tn_move_block((tn_block){stages[0], columns * stored, stored}, block, rows, columns, stored);
      data = stages[0];
    }
    for (int i = 0; i < job->route.count; i++, data = stages[i % 2]) {
      job->route.steps[i].loop(stages[(i + 1) % 2], data, NULL, NULL, NULL, rows * columns);
    }
    data = last_stage;
    row_stride = columns;
  }
  if (job->about) {
    const tn_deviation_loops *loops = &TN_ACTIVE_BUILD(tn_reduce)->deviations[job->about->estimate.dtype];
    if (job->down) return loops->sum_down(out, data, rows, columns, row_stride, centring);
    loops->of_rows(last_stage, data, rows, columns, row_stride, centring);
    data = last_stage;
    row_stride = columns;
  }
  job->loop(out, data, rows, columns, row_stride);
}

/* Copies a group's part of a tensor that is laid out as the result is, or zeros if it has no data. */
static void gather_group(const reduction *job, const tn_tile *group, const tn_tensor *values, char *to) {
  if (values->data) {
    tn_block part = tn_tile_block(&job->kept, group, 1, values->data);
    tn_move_block((tn_block){to, 0, job->size}, part, 1, group->columns, job->size);
  } else {
    memset(to, 0, (size_t)(group->columns * job->size));
  }
}

/* The stack of partial results works like a binary counter: two that cover as many blocks are combined at once. */
static void reduce_part(const reduction *job, const tn_tile *group, int64_t part) {
  _Alignas(64) char stack[LEVELS][GROUP_BYTES], estimate[GROUP_BYTES], rest[GROUP_BYTES];
  tn_centring centring = {estimate, rest, job->about && job->about->squares};
  if (job->about) {
    gather_group(job, group, &job->about->estimate, estimate);
    gather_group(job, group, &job->about->rest, rest);
  }
  int depth = 0;
  char *data = job->input->data + tn_tile_offset(&job->kept, group, 0);
  int64_t first = part * job->blocks_per_part, count = tn_min(job->blocks_per_part, job->blocks - first);
  tn_tile block;
  tn_tile_seek(&job->reduced, first, &block);
  for (int64_t done = 1; done <= count; done++, tn_tile_next(&job->reduced, &block)) {
    reduce_block(job, stack[depth++], data + tn_tile_offset(&job->reduced, &block, 0), group->columns, block.columns,
                 &centring);
    for (int64_t carry = done; depth > 1 && (carry % 2 == 0 || done == count); carry /= 2, depth--) {
      job->combine(stack[depth - 2], stack[depth - 2], stack[depth - 1], NULL, NULL, group->columns);
    }
  }
  tn_block target = tn_tile_block(&job->kept, group, 1, job->partials + part * job->part_bytes);
  tn_move_block(target, (tn_block){stack[0], 0, job->size}, 1, group->columns, job->size);
}

static void reduce_task(void *argument, int64_t task, int worker) {
  const reduction *job = argument;
  int64_t tasks_per_part = tn_divide_up(job->groups, job->groups_per_task);
  int64_t first = task % tasks_per_part * job->groups_per_task, end = tn_min(first + job->groups_per_task, job->groups);
  tn_tile group;
  tn_tile_seek(&job->kept, first, &group);
  for (int64_t number = first; number < end; number++, tn_tile_next(&job->kept, &group)) {
    reduce_part(job, &group, task / tasks_per_part);
  }
}

static void plan(reduction *job) {
  tn_iteration_space *kept = &job->kept, *reduced = &job->reduced;
  int64_t between_results = kept->strides[0][0], along = reduced->strides[0][0];
  bool short_runs = reduced->shape[0] < WIDE_GROUP / 2;
  job->down = kept->shape[0] >= WIDE_GROUP && (short_runs || tn_abs(between_results) < tn_abs(along));
  job->direct =
      job->route.count == 0 && tn_is_aligned(job->input) && (job->down ? between_results : along) == job->size;

  int64_t widest = tn_dtype_size(job->input->dtype);
  for (int i = 0; i < job->route.count; i++) widest = tn_max(widest, tn_dtype_size(job->route.steps[i].result));
  bool is_staged = !job->direct || (job->about && !job->down);
  int64_t room = is_staged ? STAGE_BYTES / widest : job->down ? DOWN_ROWS * GROUP_BYTES : ACROSS_ELEMENTS;
  /* Results that lie closer together than the elements of one are read in the same pass. */
  int64_t side_by_side = !job->down && tn_abs(between_results) < tn_abs(along) ? kept->shape[0] : 1;
  int64_t length = tn_min(reduced->shape[0], job->down ? DOWN_ROWS : room / side_by_side);
  reduced->tile_columns = length;
  kept->tile_columns = tn_min(kept->shape[0], tn_min(room / length, GROUP_BYTES / job->size));

  job->groups = tn_tile_count(kept);
  job->blocks = tn_tile_count(reduced);
  int64_t block_elements = kept->tile_columns * length;
  int64_t blocks_for_balance = tn_divide_up(job->blocks, tn_divide_up(ENOUGH_TASKS, job->groups));
  job->blocks_per_part = tn_max(blocks_for_balance, tn_divide_up(ELEMENTS_PER_TASK, block_elements));
  job->blocks_per_part = tn_min(job->blocks_per_part, tn_min(job->blocks, BLOCKS_PER_PART));
  job->parts = tn_divide_up(job->blocks, job->blocks_per_part);
  job->groups_per_task = tn_divide_up(ELEMENTS_PER_TASK, block_elements * job->blocks_per_part);
}

static tn_status run_tasks(tn_context *context, reduction *job) {
  int64_t tasks = job->parts * tn_divide_up(job->groups, job->groups_per_task);
  return tn_parallel(context, context->threads, tasks, reduce_task, job);
}

/* Reduces `dims` of a tensor that is not empty. The result has size 1 there, and is dense. */
static tn_status reduce(tn_context *context, tn_reduction kind, const tn_tensor *input, unsigned dims,
                        const centre *about, const tn_tensor *result) {
  static const tn_elementwise_op combiners[] = {TN_ELEMENTWISE_add, TN_ELEMENTWISE_mul, TN_ELEMENTWISE_maximum,
                                                TN_ELEMENTWISE_minimum};
  tn_dtype compute = tn_compute_dtype(result->dtype);
  const tn_reduce_loops *loops = tn_reduce_loops_for(kind, compute);
  reduction job;
  job.input = input;
  job.about = about;
  job.size = tn_dtype_size(compute);
  job.route = tn_route_cast(input->dtype, compute);
  job.combine = tn_elementwise_loop(combiners[kind], compute);
  tn_tensor wide = *result;
  wide.dtype = compute;
  tn_space_over(&job.kept, input->shape, input->ndim, ~dims, -1, (const tn_tensor *[]){input, &wide}, 2);
  tn_space_over(&job.reduced, input->shape, input->ndim, dims, -1, &input, 1);
  plan(&job);
  job.loop = job.down ? loops->down : loops->across;
  int64_t count = tn_numel(result);
  job.part_bytes = count * job.size;
  job.partials = result->data;
  if (job.parts == 1 && compute == result->dtype) return run_tasks(context, &job);

  /* Each part fills a row of its own, and then the rows are reduced in turn. */
  _Alignas(64) char few[1024];
  tn_tensor partials;
  TN_TRY(tn_shape(&partials, compute, (int64_t[]){job.parts, count}, 2, &context->error));
  if (job.parts * job.part_bytes <= (int64_t)sizeof few) partials.data = few;
  else TN_TRY(tn_allocate(context, &partials));
  job.partials = partials.data;
  tn_status status = run_tasks(context, &job);
  tn_tensor flat = {
      .data = result->data, .dtype = result->dtype, .ndim = 2, .shape = {1, count}, .strides = {count, 1}};
  if (status == TN_OK) {
    status = job.parts == 1 ? tn_copy(context, &flat, &partials) : reduce(context, kind, &partials, 1, NULL, &flat);
  }
  tn_release(&partials);
  return status;
}

static tn_status infer_as(const tn_call *call, tn_dtype dtype, tn_tensor *result) {
  const tn_tensor *input = call->args[0].tensor;
  tn_reduction kind = call->primitive->variant;
  if (!tn_reduce_loops_for(kind, tn_compute_dtype(dtype))->across) {
    return tn_refuse(call, "this reduction is not defined for %s", tn_dtype_name(dtype));
  }
  unsigned dims;
  TN_TRY(tn_dim_mask(&call->args[1], input->ndim, &dims, &call->context->error));
  int64_t shape[TN_MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    shape[d] = dims >> d & 1 ? 1 : input->shape[d];
    if (shape[d] > input->shape[d] && kind >= TN_REDUCE_MAX) {
      return tn_refuse(call, "dim %d of %s is empty, so it has no extreme", d, tn_shape_text(input));
    }
  }
  return tn_shape(result, dtype, shape, input->ndim, &call->context->error);
}

static tn_status infer(const tn_call *call, tn_tensor *result) { return infer_as(call, call->args[2].dtype, result); }

static tn_status run_about(const tn_call *call, const centre *about, const tn_tensor *result) {
  const tn_tensor *input = call->args[0].tensor;
  tn_reduction kind = call->primitive->variant;
  if (tn_numel(input) == 0) {
    tn_value identity = tn_integer(kind == TN_REDUCE_PRODUCT);
    return tn_fill(call->context, result, &identity);
  }
  unsigned dims;
  TN_TRY(tn_dim_mask(&call->args[1], input->ndim, &dims, &call->context->error));
  return reduce(call->context, kind, input, dims, about, result);
}

static tn_status run(const tn_call *call, const tn_tensor *result) { return run_about(call, NULL, result); }

/* sum_deviations(x, dims, estimate, rest?, squares) sums x - estimate - rest, or its square, without storing it. */
enum { ESTIMATE = 2, REST, SQUARES };

static tn_status infer_deviations(const tn_call *call, tn_tensor *result) {
  tn_dtype dtype = tn_compute_dtype(call->args[0].tensor->dtype);
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return tn_refuse(call, "the input must be real floats");
  TN_TRY(infer_as(call, dtype, result));
  for (int i = ESTIMATE; i <= REST; i++) {
    if (tn_is_none(&call->args[i])) continue;
    if (!tn_same_shape(call->args[i].tensor, result) || call->args[i].tensor->dtype != dtype) {
      return tn_refuse(call, "the centre must have the shape and the dtype of the result");
    }
  }
  return TN_OK;
}

static tn_status run_deviations(const tn_call *call, const tn_tensor *result) {
  centre about = {.squares = call->args[SQUARES].integer};
  tn_status status = tn_contiguous(call->context, call->args[ESTIMATE].tensor, result->dtype, &about.estimate);
  if (status == TN_OK && !tn_is_none(&call->args[REST])) {
    status = tn_contiguous(call->context, call->args[REST].tensor, result->dtype, &about.rest);
  }
  if (status == TN_OK) status = run_about(call, &about, result);
  tn_release(&about.estimate);
  tn_release(&about.rest);
  return status;
}

const tn_primitive tn_reduce_primitives[] = {
    {"reduce_sum", "TId>T", infer, run, 0, TN_REDUCE_SUM},
    {"reduce_product", "TId>T", infer, run, 0, TN_REDUCE_PRODUCT},
    {"reduce_max", "TId>T", infer, run, 0, TN_REDUCE_MAX},
    {"reduce_min", "TId>T", infer, run, 0, TN_REDUCE_MIN},
    {"sum_deviations", "TITT?b>T", infer_deviations, run_deviations, 0, TN_REDUCE_SUM},
    {0},
};
