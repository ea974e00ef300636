/* Pooling and resampling over the last 1 to 3 dims, as many as the lists among the arguments have items. Where the dim
   before those lies innermost in memory, as in a channels-last image, it does so in the result too.

   Each linear primitive takes, second, `int[]? adjoint_size`. Given one, it runs backwards: from a tensor shaped like
   its result to one whose last dims have those sizes. */
#include <math.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/nn/pooling_table.h"

enum { MAX_POOL, MAX_POOL_WITH_INDICES, MAX_POOL_BACKWARD, AVERAGE_POOL, ADAPTIVE_POOL, NEAREST, LINEAR };

enum { TASK_ELEMENTS = 16 << 10 };
enum { LONGEST_FLOAT32_SUM = 256 }; /* windows are summed in order, so longer ones take float64 */

#define LONGEST_AXIS ((int64_t)1 << 47)

typedef struct {
  tn_window_rule rules[TN_POOLING_AXES];
  int axes;
  bool adjoint;
  tn_pooling_combiner combiner;
  tn_dtype compute;
} operation;

static tn_status check_list(const tn_call *call, const char *name, const tn_value *list, int axes, int64_t least,
                            int64_t most) {
  if (list->count != axes) return tn_refuse(call, "%s needs %d items, not %d", name, axes, list->count);
  for (int i = 0; i < axes; i++) {
    if (list->integers[i] < least || list->integers[i] > most) {
      return tn_refuse(call, "%s must hold numbers from %lld to %lld, not %s", name, (long long)least, (long long)most,
                       tn_list_text(list->integers, axes).text);
    }
  }
  return TN_OK;
}

/* `lists` are the kernel, the stride and the padding. `dilation` may be NULL. */
static tn_status read_sliding(const tn_call *call, const tn_value *lists, const tn_value *dilation, bool rounds_up,
                              operation *op) {
  TN_TRY(check_list(call, "kernel_size", &lists[0], op->axes, 1, INT32_MAX));
  TN_TRY(check_list(call, "stride", &lists[1], op->axes, 1, INT32_MAX));
  TN_TRY(check_list(call, "padding", &lists[2], op->axes, 0, INT32_MAX));
  if (dilation) TN_TRY(check_list(call, "dilation", dilation, op->axes, 1, INT32_MAX));
  double volume = 1;
  for (int i = 0; i < op->axes; i++) {
    tn_window_rule *rule = &op->rules[i];
    rule->kind = TN_SLIDING;
    rule->kernel = lists[0].integers[i];
    rule->stride = lists[1].integers[i];
    rule->padding = lists[2].integers[i];
    rule->dilation = dilation ? dilation->integers[i] : 1;
    volume *= (double)rule->kernel;
    if (volume > (double)TN_MAX_EXTENT) return tn_refuse(call, "the kernel has too many elements");
    if (rule->padding > rule->kernel / 2) {
      return tn_refuse(call, "a padding of %lld is more than half the kernel size %lld", (long long)rule->padding,
                       (long long)rule->kernel);
    }
    int64_t span = (rule->kernel - 1) * rule->dilation + 1, padded = rule->source_size + 2 * rule->padding;
    int64_t room = padded - span + (rounds_up ? rule->stride - 1 : 0);
    if (room < 0) {
      return tn_refuse(call, "a window that spans %lld does not fit a dim of %lld with its padding", (long long)span,
                       (long long)padded);
    }
    int64_t last = room / rule->stride;
    bool starts_in_padding = last * rule->stride >= rule->source_size + rule->padding;
    rule->result_size = last + !(rounds_up && starts_in_padding);
  }
  return TN_OK;
}

/* average_pool(self, adjoint_size?, kernel, stride, padding, ceil_mode, count_include_pad, divisor?) */
static tn_status read_average(const tn_call *call, operation *op) {
  const tn_value *args = call->args, *divisor = &args[7];
  if (!tn_is_none(divisor) && divisor->integer == 0) return tn_refuse(call, "divisor_override cannot be 0");
  for (int i = 0; i < op->axes; i++) {
    op->rules[i].counts_padding = args[6].integer;
    op->rules[i].divisor = tn_is_none(divisor) ? 0 : i == 0 ? divisor->integer : 1;
  }
  return read_sliding(call, &args[2], NULL, args[5].integer, op);
}

/* adaptive_pool(self, adjoint_size?, size), with `scales` after those for nearest, and `align_corners` for linear. */
static tn_status read_resized(const tn_call *call, tn_window_kind kind, operation *op) {
  const tn_value *args = call->args;
  TN_TRY(check_list(call, "output_size", &args[2], op->axes, kind == TN_ADAPTIVE ? 0 : 1, LONGEST_AXIS));
  if (kind != TN_ADAPTIVE && args[3].count != op->axes) return tn_refuse(call, "each dim needs one scale");
  for (int i = 0; i < op->axes; i++) {
    tn_window_rule *rule = &op->rules[i];
    rule->kind = kind;
    rule->result_size = args[2].integers[i];
    if (kind != TN_ADAPTIVE && args[3].floats[i] > 0) rule->scale = fmax(args[3].floats[i], 1.0 / LONGEST_AXIS);
    rule->aligns_corners = kind == TN_LINEAR && args[4].integer;
  }
  return TN_OK;
}

static tn_status choose_loop(const tn_call *call, operation *op) {
  static const tn_pooling_combiner COMBINERS[] = {[MAX_POOL] = TN_POOLING_MAX,
                                                  [MAX_POOL_WITH_INDICES] = TN_POOLING_ARGMAX,
                                                  [AVERAGE_POOL] = TN_POOLING_MEAN,
                                                  [ADAPTIVE_POOL] = TN_POOLING_MEAN,
                                                  [NEAREST] = TN_POOLING_COPY,
                                                  [LINEAR] = TN_POOLING_WEIGHTED,
                                                  [MAX_POOL_BACKWARD] = TN_POOLING_UNPOOL};
  tn_dtype dtype = call->args[0].tensor->dtype;
  op->combiner = op->adjoint ? TN_POOLING_WEIGHTED : COMBINERS[call->primitive->variant];
  op->compute = op->combiner == TN_POOLING_COPY ? dtype : tn_compute_dtype(dtype);
  if (op->combiner == TN_POOLING_MEAN && op->compute == TN_INT32) op->compute = TN_INT64;
  if (tn_pooling_loop_for(op->combiner, op->compute)) return TN_OK;
  return tn_refuse(call, "this is not defined for %s; convert it with :float() first", tn_dtype_name(dtype));
}

static tn_status read_operation(const tn_call *call, operation *op) {
  const tn_value *args = call->args;
  const tn_tensor *input = args[0].tensor;
  int variant = call->primitive->variant;
  bool is_linear = variant >= AVERAGE_POOL;
  *op = (operation){.axes = args[is_linear ? 2 : 1].count, .adjoint = is_linear && !tn_is_none(&args[1])};
  if (op->axes < 1 || op->axes > TN_POOLING_AXES || op->axes > input->ndim) {
    return tn_refuse(call, "cannot take windows over %d dims of %s", op->axes, tn_shape_text(input));
  }
  if (op->adjoint) TN_TRY(check_list(call, "the input size", &args[1], op->axes, 1, LONGEST_AXIS));
  const int64_t *sizes = op->adjoint ? args[1].integers : input->shape + input->ndim - op->axes;
  for (int i = 0; i < op->axes; i++) {
    if (sizes[i] == 0) return tn_refuse(call, "cannot take windows over an empty dim of %s", tn_shape_text(input));
    if (sizes[i] > LONGEST_AXIS) return tn_refuse(call, "the shape %s is too large", tn_shape_text(input));
    op->rules[i].source_size = sizes[i];
  }
  TN_TRY(choose_loop(call, op));
  switch (variant) {
  case AVERAGE_POOL: return read_average(call, op);
  case ADAPTIVE_POOL: return read_resized(call, TN_ADAPTIVE, op);
  case NEAREST: return read_resized(call, TN_NEAREST, op);
  case LINEAR: return read_resized(call, TN_LINEAR, op);
  default: /* max_pool(self, kernel, stride, padding, dilation, ceil_mode) */
    return read_sliding(call, &args[1], &args[4], args[5].integer, op);
  }
}

static bool is_channels_last(const tn_tensor *input, int axes) {
  int channel = input->ndim - axes - 1;
  return channel >= 0 && input->shape[channel] > 1 && input->strides[channel] == 1 && !tn_is_contiguous(input);
}

static int innermost_dim(const tn_tensor *input, int axes) {
  return input->ndim - 1 - (is_channels_last(input, axes) ? axes : 0);
}

static void move_dim(tn_tensor *tensor, int from, int to) {
  int64_t size = tensor->shape[from], stride = tensor->strides[from];
  for (int d = from, step = from < to ? 1 : -1; d != to; d += step) {
    tensor->shape[d] = tensor->shape[d + step];
    tensor->strides[d] = tensor->strides[d + step];
  }
  tensor->shape[to] = size;
  tensor->strides[to] = stride;
}

static tn_status infer_pooling(const tn_call *call, tn_tensor *results) {
  operation op;
  TN_TRY(read_operation(call, &op));
  const tn_tensor *input = call->args[0].tensor;
  tn_tensor shaped = *input;
  int ndim = input->ndim, channel = ndim - op.axes - 1;
  for (int i = 0; i < op.axes; i++) {
    const tn_window_rule *rule = &op.rules[i];
    if (op.adjoint && input->shape[channel + 1 + i] != rule->result_size) {
      return tn_refuse(call, "the gradient %s does not fit the result, whose dim %d has size %lld",
                       tn_shape_text(input), channel + 1 + i, (long long)rule->result_size);
    }
    shaped.shape[channel + 1 + i] = op.adjoint ? rule->source_size : rule->result_size;
  }
  bool channels_last = is_channels_last(input, op.axes);
  if (channels_last) move_dim(&shaped, channel, ndim - 1);
  for (int i = 0; i < (op.combiner == TN_POOLING_ARGMAX ? 2 : 1); i++) {
    TN_TRY(tn_shape(&results[i], i == 0 ? input->dtype : TN_INT64, shaped.shape, ndim, &call->context->error));
    if (channels_last) move_dim(&results[i], ndim - 1, channel);
  }
  return TN_OK;
}

typedef struct {
  tn_pooling_plan plan;
  tn_pooling_loop loop;
  int64_t rows, rows_per_task;
  char *scratch;
  int64_t scratch_bytes; /* for each worker */
} pooling_job;

static void run_task(void *data, int64_t task, int worker) {
  const pooling_job *job = data;
  int64_t first = task * job->rows_per_task;
  job->loop(&job->plan, first, tn_min(first + job->rows_per_task, job->rows),
            job->scratch + worker * job->scratch_bytes);
}

/* Fills in the job but for its loop and tensors. Axes that the operation lacks become ones of size 1. */
static tn_status prepare(tn_context *context, const operation *op, const tn_tensor *source, const tn_tensor *target,
                         int64_t channels, pooling_job *job, int *threads) {
  static const tn_window_rule UNIT = {.kind = TN_LINEAR, .source_size = 1, .result_size = 1};
  const tn_window_rule *last = &op->rules[op->axes - 1], *rules[TN_POOLING_AXES];
  int64_t table_bytes = 0;
  for (int i = 0; i < TN_POOLING_AXES; i++) {
    rules[i] = i < TN_POOLING_AXES - op->axes ? &UNIT : &op->rules[i - (TN_POOLING_AXES - op->axes)];
    table_bytes += tn_window_table_bytes(rules[i], op->adjoint);
  }
  int64_t source_row = (op->adjoint ? last->result_size : last->source_size) * channels;
  int64_t target_row = (op->adjoint ? last->source_size : last->result_size) * channels;
  if (source_row > LONGEST_AXIS) return tn_fail(&context->error, "the shape %s is too large", tn_shape_text(source));
  job->rows = tn_numel(target) / target_row;
  int64_t row_cost = target_row + tn_numel(source) / job->rows;
  job->rows_per_task = tn_max(tn_divide_up(TASK_ELEMENTS, row_cost), job->rows / (16 * context->threads));
  *threads = (int)tn_min(context->threads, tn_divide_up(job->rows, job->rows_per_task));
  job->scratch_bytes = tn_round_up(2 * source_row * (int64_t)sizeof(double), 64);
  char *memory;
  TN_TRY(tn_workspace(context, table_bytes + *threads * job->scratch_bytes, &memory));
  tn_pooling_axis *axes[] = {&job->plan.depth, &job->plan.height, &job->plan.width};
  for (int i = 0; i < TN_POOLING_AXES; i++) {
    *axes[i] = tn_tabulate_windows(rules[i], op->adjoint, memory, &context->stop);
    memory += tn_window_table_bytes(rules[i], op->adjoint);
  }
  job->plan.channels = channels;
  job->plan.stop = &context->stop;
  job->scratch = memory;
  return tn_poll(context);
}

static int64_t longest_window(const tn_pooling_axis *axis, tn_stop *stop) {
  int64_t longest = 0;
  TN_FOR_UNTIL_STOPPED(i, 0, axis->result_size, stop) longest = tn_max(longest, tn_window_at(axis, i).count);
  return longest;
}

static tn_dtype accurate_dtype(const operation *op, const tn_pooling_plan *plan) {
  bool sums = op->combiner == TN_POOLING_MEAN || op->combiner == TN_POOLING_WEIGHTED;
  if (op->compute != TN_FLOAT32 || !sums) return op->compute;
  int64_t rows = longest_window(&plan->depth, plan->stop) * longest_window(&plan->height, plan->stop);
  return tn_max(rows, longest_window(&plan->width, plan->stop)) > LONGEST_FLOAT32_SUM ? TN_FLOAT64 : TN_FLOAT32;
}

static tn_status run_pooling(const tn_call *call, const tn_tensor *results) {
  if (tn_numel(results) == 0) return TN_OK;
  tn_context *context = call->context;
  operation op;
  TN_TRY(read_operation(call, &op));
  tn_tensor source = *call->args[0].tensor, target = results[0];
  if (tn_numel(&source) == 0) return tn_fill(context, &target, &(tn_value){.kind = TN_VALUE_INTEGER});
  int64_t channels = 1;
  if (is_channels_last(&source, op.axes)) {
    int channel = source.ndim - op.axes - 1;
    channels = source.shape[channel];
    move_dim(&source, channel, source.ndim - 1);
    move_dim(&target, channel, target.ndim - 1);
  }
  pooling_job job;
  int threads;
  TN_TRY(prepare(context, &op, &source, &target, channels, &job, &threads));
  tn_dtype compute = accurate_dtype(&op, &job.plan);
  bool is_staged = compute != target.dtype;
  tn_tensor dense, staged = {0};
  tn_status status = tn_contiguous(context, &source, compute, &dense);
  if (status == TN_OK && is_staged) status = tn_empty(context, compute, target.shape, target.ndim, &staged);
  if (status == TN_OK) {
    job.loop = tn_pooling_loop_for(op.combiner, compute);
    job.plan.source = dense.data;
    job.plan.result = is_staged ? staged.data : target.data;
    job.plan.places = op.combiner == TN_POOLING_ARGMAX ? (int64_t *)results[1].data : NULL;
    status = tn_parallel(context, threads, tn_divide_up(job.rows, job.rows_per_task), run_task, &job);
    if (status == TN_OK && is_staged) status = tn_copy(context, &target, &staged);
  }
  tn_release(&staged);
  tn_release(&dense);
  return status;
}

/* max_pool_backward takes the arguments of max_pool, and then the gradient of its result. */
enum { COTANGENT = 6 };

static tn_status infer_backward(const tn_call *call, tn_tensor *result) {
  const tn_tensor *input = call->args[0].tensor, *cotangent = call->args[COTANGENT].tensor;
  TN_TRY(infer_pooling(call, result));
  if (!tn_same_shape(cotangent, result) || cotangent->dtype != input->dtype) {
    return tn_refuse(call, "the gradient must have the dtype and the shape of the result, %s", tn_shape_text(result));
  }
  int last = input->ndim - 1, channel = innermost_dim(input, call->args[1].count);
  tn_tensor shaped = *input;
  move_dim(&shaped, channel, last);
  TN_TRY(tn_shape(result, input->dtype, shaped.shape, input->ndim, &call->context->error));
  move_dim(result, last, channel);
  return TN_OK;
}

static tn_status run_backward(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_context *context = call->context;
  operation op;
  TN_TRY(read_operation(call, &op));
  tn_tensor source = *call->args[0].tensor, cotangent = *call->args[COTANGENT].tensor, target = *result;
  int last = source.ndim - 1, channel = innermost_dim(&source, op.axes);
  move_dim(&source, channel, last);
  move_dim(&cotangent, channel, last);
  move_dim(&target, channel, last);
  pooling_job job = {.loop = tn_pooling_loop_for(op.combiner, op.compute)};
  int threads;
  TN_TRY(prepare(context, &op, &source, &cotangent, channel == last ? 1 : source.shape[last], &job, &threads));
  job.rows_per_task = tn_round_up(job.rows_per_task, job.plan.depth.result_size * job.plan.height.result_size);
  bool is_staged = op.compute != target.dtype;
  tn_tensor dense, dense_cotangent = {0}, staged = {0};
  tn_status status = tn_contiguous(context, &source, op.compute, &dense);
  if (status == TN_OK) status = tn_contiguous(context, &cotangent, op.compute, &dense_cotangent);
  if (status == TN_OK && is_staged) status = tn_empty(context, op.compute, target.shape, target.ndim, &staged);
  if (status == TN_OK) {
    job.plan.source = dense.data;
    job.plan.result = dense_cotangent.data;
    job.plan.gradient = is_staged ? staged.data : target.data;
    status = tn_parallel(context, threads, tn_divide_up(job.rows, job.rows_per_task), run_task, &job);
  }
  if (status == TN_OK && is_staged) status = tn_copy(context, &target, &staged);
  tn_release(&staged);
  tn_release(&dense_cotangent);
  tn_release(&dense);
  return status;
}

const tn_primitive tn_pooling_primitives[] = {
    {"max_pool", "TIIIIb>T", infer_pooling, run_pooling, 0, MAX_POOL},
    {"max_pool_with_indices", "TIIIIb>TT", infer_pooling, run_pooling, 0, MAX_POOL_WITH_INDICES},
    {"max_pool_backward", "TIIIIbT>T", infer_backward, run_backward, 0, MAX_POOL_BACKWARD},
    {"average_pool", "TI?IIIbbi?>T", infer_pooling, run_pooling, 0, AVERAGE_POOL},
    {"adaptive_pool", "TI?I>T", infer_pooling, run_pooling, 0, ADAPTIVE_POOL},
    {"resample_nearest", "TI?IF>T", infer_pooling, run_pooling, 0, NEAREST},
    {"resample_linear", "TI?IFb>T", infer_pooling, run_pooling, 0, LINEAR},
    {0},
};
