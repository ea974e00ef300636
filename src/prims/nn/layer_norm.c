/* layer_norm(x, weight?, bias?, eps, centred) -> result, mean, rstd. `x` is [samples, groups, channels, positions], and
   the parameters are [groups, channels, 1]. The statistics have the compute type. */
#include "kernels/nn/layer_norm.h"

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/linalg/matrix.h"

enum { INPUT, WEIGHT, BIAS, EPS, CENTRED };
enum { ELEMENTS_PER_TASK = 8 << 10, CACHED_ELEMENTS = 2 << 10 };

static tn_status infer(const tn_call *call, tn_tensor *results) {
  const tn_tensor *x = call->args[INPUT].tensor;
  if (x->ndim != 4 || tn_dtype_kind(x->dtype) != TN_KIND_FLOAT) {
    return tn_refuse(call, "the input must have 4 dims and a float dtype");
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
  TN_TRY(tn_shape(&results[1], tn_compute_dtype(x->dtype), per_group, 4, error));
  return tn_shape(&results[2], tn_compute_dtype(x->dtype), per_group, 4, error);
}

typedef struct {
  const char *input;      /* dense */
  tn_tensor weight, bias; /* likewise; an absent one has no data */
  const tn_tensor *results;
  double eps;
  bool is_centred;
  int64_t groups, groups_per_task, groups_at_once;
  char *scratch; /* where each worker widens narrow floats, or NULL */
  int64_t scratch_bytes;
  tn_stop *stop;
} layer_norm_job;

/* It goes in pieces, since one group may be too long to wait for. */
static void convert(char *to, tn_dtype to_dtype, const char *from, tn_dtype from_dtype, int64_t count, tn_stop *stop) {
  tn_matrix target = tn_dense_matrix(to, to_dtype, count), source = tn_dense_matrix((char *)from, from_dtype, count);
  for (int64_t done = 0; done < count && (done == 0 || !tn_must_stop(stop)); done += TN_STEPS_BETWEEN_POLLS) {
    int64_t length = tn_min(TN_STEPS_BETWEEN_POLLS, count - done);
    tn_copy_matrix(tn_matrix_from(target, 0, done), tn_matrix_from(source, 0, done), 1, length);
  }
}

static void run_groups(void *argument, int64_t task, int worker) {
  const layer_norm_job *job = argument;
  const tn_tensor *result = &job->results[0];
  tn_dtype compute = job->results[1].dtype;
  int64_t size = tn_dtype_size(compute), channels = result->shape[2], positions = result->shape[3];
  int64_t first = task * job->groups_per_task, end = tn_min(first + job->groups_per_task, job->groups);
  char *wide = job->scratch ? job->scratch + worker * job->scratch_bytes : NULL;
  for (int64_t group = first; group < end; group += job->groups_at_once) {
    int64_t count = tn_min(job->groups_at_once, end - group), elements = count * channels * positions;
    int64_t start = group * channels * positions * tn_dtype_size(result->dtype);
    int64_t parameters = group % result->shape[1] * channels * size;
    tn_layer_norm_group own = {
        .out = wide ?: result->data + start,
        .mean = job->results[1].data + group * size,
        .rstd = job->results[2].data + group * size,
        .in = wide ?: job->input + start,
        .weight = job->weight.data ? job->weight.data + parameters : NULL,
        .bias = job->bias.data ? job->bias.data + parameters : NULL,
        .channels = channels,
        .positions = positions,
        .eps = job->eps,
        .is_centred = job->is_centred,
        .stop = job->stop,
    };
    if (wide) convert(wide, compute, job->input + start, result->dtype, elements, job->stop);
    TN_ACTIVE_BUILD(tn_layer_norm)->loops[compute](&own, (int)count);
    if (wide) convert(result->data + start, result->dtype, wide, compute, elements, job->stop);
  }
}

static tn_status normalise(const tn_call *call, layer_norm_job *job) {
  tn_context *context = call->context;
  const tn_tensor *x = call->args[INPUT].tensor, *result = &job->results[0];
  tn_dtype compute = job->results[1].dtype;
  if (!tn_is_none(&call->args[WEIGHT]))
    TN_TRY(tn_contiguous(context, call->args[WEIGHT].tensor, compute, &job->weight));
  if (!tn_is_none(&call->args[BIAS])) TN_TRY(tn_contiguous(context, call->args[BIAS].tensor, compute, &job->bias));
  /* An input that needs reordering is put where its result goes. */
  bool is_ready = tn_is_contiguous(x) && tn_is_aligned(x);
  if (!is_ready) TN_TRY(tn_copy(context, result, x));
  job->input = is_ready ? x->data : result->data;

  int64_t group_size = tn_max(tn_numel(x) / job->groups, 1);
  job->groups_per_task = tn_divide_up(ELEMENTS_PER_TASK, group_size);
  job->groups_at_once = x->shape[1] > 1 ? 1 : tn_clamp(CACHED_ELEMENTS / group_size, 1, TN_LAYER_NORM_GROUPS);
  int64_t tasks = tn_divide_up(job->groups, job->groups_per_task);
  int threads = (int)tn_min(context->threads, tasks);
  if (x->dtype != compute) {
    job->scratch_bytes = tn_round_up(job->groups_at_once * group_size * tn_dtype_size(compute), TN_CACHE_LINE);
    TN_TRY(tn_workspace(context, threads * job->scratch_bytes, &job->scratch));
  }
  return tn_parallel(context, threads, tasks, run_groups, job);
}

static tn_status run(const tn_call *call, const tn_tensor *results) {
  layer_norm_job job = {.results = results, .eps = call->args[EPS].real, .groups = tn_numel(&results[1])};
  if (job.groups == 0) return TN_OK;
  job.is_centred = call->args[CENTRED].integer;
  job.stop = &call->context->stop;
  tn_status status = normalise(call, &job);
  tn_release(&job.weight);
  tn_release(&job.bias);
  return status;
}

const tn_primitive tn_layer_norm_primitives[] = {
    {"layer_norm", "TT?T?fb>TTT", infer, run, 0, 0},
    {0},
};
