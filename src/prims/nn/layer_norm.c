/* layer_norm(x, weight?, bias?, eps, centred) -> result, mean, rstd. `x` is [samples, groups, channels, positions], and
   the parameters are [groups, channels, 1]. */
#include "kernels/nn/layer_norm.h"

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"

enum { INPUT, WEIGHT, BIAS, EPS, CENTRED, OPERANDS = EPS };
enum { ELEMENTS_PER_TASK = 8 << 10, CACHED_ELEMENTS = 2 << 10 };

static tn_status infer(const tn_call *call, tn_tensor *results) {
  const tn_tensor *x = call->args[INPUT].tensor;
  if (x->ndim != 4 || (x->dtype != TN_FLOAT32 && x->dtype != TN_FLOAT64)) {
    return tn_refuse(call, "the input must have 4 dims and be float32 or float64");
  }
  for (int i = WEIGHT; i <= BIAS; i++) {
    if (tn_is_none(&call->args[i])) continue;
    const tn_tensor *parameter = call->args[i].tensor;
    const int64_t *shape = parameter->shape;
    if (parameter->ndim != 3 || shape[0] != x->shape[1] || shape[1] != x->shape[2] || shape[2] != 1) {
      return tn_refuse(call, "the weight and the bias must have one value for each channel");
    }
  }
  tn_error *error = &call->context->error;
  const int64_t per_group[] = {x->shape[0], x->shape[1], 1, 1};
  TN_TRY(tn_shape(&results[0], x->dtype, x->shape, 4, error));
  TN_TRY(tn_shape(&results[1], x->dtype, per_group, 4, error));
  return tn_shape(&results[2], x->dtype, per_group, 4, error);
}

typedef struct {
  tn_tensor operands[OPERANDS]; /* dense; an absent one has no data */
  const tn_tensor *results;
  double eps;
  bool is_centred;
  int64_t groups, groups_per_task;
  tn_stop *stop;
} layer_norm_job;

static void run_groups(void *argument, int64_t task, int worker) {
  const layer_norm_job *job = argument;
  const tn_tensor *x = &job->operands[INPUT];
  const char *weight = job->operands[WEIGHT].data, *bias = job->operands[BIAS].data;
  tn_layer_norm_loop loop = TN_ACTIVE_BUILD(tn_layer_norm)->loops[x->dtype];
  int64_t size = tn_dtype_size(x->dtype), channels = x->shape[2], positions = x->shape[3];
  int64_t first = task * job->groups_per_task, end = tn_min(first + job->groups_per_task, job->groups);
  int64_t most = x->shape[1] > 1 ? 1 : tn_max(CACHED_ELEMENTS / tn_max(channels * positions, 1), 1);
  most = tn_min(most, TN_LAYER_NORM_GROUPS);
  for (int64_t group = first; group < end; group += most) {
    int64_t elements = group * channels * positions * size, parameters = group % x->shape[1] * channels * size;
    tn_layer_norm_group own = {
        .out = job->results[0].data + elements,
        .mean = job->results[1].data + group * size,
        .rstd = job->results[2].data + group * size,
        .in = x->data + elements,
        .weight = weight ? weight + parameters : NULL,
        .bias = bias ? bias + parameters : NULL,
        .channels = channels,
        .positions = positions,
        .eps = job->eps,
        .is_centred = job->is_centred,
        .stop = job->stop,
    };
    loop(&own, (int)tn_min(most, end - group));
  }
}

static tn_status run(const tn_call *call, const tn_tensor *results) {
  layer_norm_job job = {.results = results, .eps = call->args[EPS].real, .groups = tn_numel(&results[1])};
  if (job.groups == 0) return TN_OK;
  job.is_centred = call->args[CENTRED].integer;
  job.stop = &call->context->stop;
  job.groups_per_task = tn_divide_up(ELEMENTS_PER_TASK, tn_max(tn_numel(&results[0]) / job.groups, 1));
  tn_status status = TN_OK;
  for (int i = 0; i < OPERANDS && status == TN_OK; i++) {
    if (tn_is_none(&call->args[i])) continue;
    status = tn_contiguous(call->context, call->args[i].tensor, results[0].dtype, &job.operands[i]);
  }
  int64_t tasks = tn_divide_up(job.groups, job.groups_per_task);
  if (status == TN_OK) status = tn_parallel(call->context, call->context->threads, tasks, run_groups, &job);
  for (int i = 0; i < OPERANDS; i++) tn_release(&job.operands[i]);
  return status;
}

const tn_primitive tn_layer_norm_primitives[] = {
    {"layer_norm", "TT?T?fb>TTT", infer, run, 0, 0},
    {0},
};
