/* blend_bytes(self, spans, weights): `self` is [planes, lines, length]. Line i of each plane of the result is the sum
   of spans[i][1] lines from line spans[i][0] on, times weights[i]. */
#include "kernels/nn/blend.h"

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "kernels/move.h"

/* Short lines fill no register, so a band of planes is transposed, which puts their lines side by side. */
enum { BAND = 64, LARGEST_BANDED_PLANE = 64 << 10, TASK_BYTES = 64 << 10 };

typedef struct {
  tn_tensor source, spans, weights, result; /* dense */
  int64_t lines_per_task, tasks_per_plane;
  char *scratch;
  int64_t scratch_bytes; /* for each worker */
  tn_stop *stop;
} blending;

static int64_t plane_bytes(const tn_tensor *x) { return x->shape[1] * x->shape[2]; }

static void blend_lines(const blending *job, char *out, const char *plane, int64_t length, int64_t first, int64_t end) {
  tn_meter meter = {job->stop, 0};
  for (int64_t i = first; i < end && !tn_stops_after(&meter, 1); i++) {
    const int64_t *span = (const int64_t *)job->spans.data + 2 * i;
    const int32_t *weights = (const int32_t *)job->weights.data + i * job->weights.shape[1];
    tn_weighted_lines terms = {(const uint8_t *)plane + span[0] * length, weights, span[1], length};
    TN_ACTIVE_BUILD(tn_blend)->blend((uint8_t *)out + i * length, &terms, &meter);
  }
}

static void blend_part_of_plane(void *data, int64_t task, int worker) {
  const blending *job = data;
  int64_t plane = task / job->tasks_per_plane, first = task % job->tasks_per_plane * job->lines_per_task;
  blend_lines(job, job->result.data + plane * plane_bytes(&job->result),
              job->source.data + plane * plane_bytes(&job->source), job->source.shape[2], first,
              tn_min(first + job->lines_per_task, job->result.shape[1]));
}

static void blend_band(void *data, int64_t task, int worker) {
  const blending *job = data;
  int64_t first = task * BAND, planes = tn_min(BAND, job->source.shape[0] - first);
  int64_t before = plane_bytes(&job->source), after = plane_bytes(&job->result);
  char *source = job->scratch + worker * job->scratch_bytes, *result = source + before * BAND;
  tn_move_block((tn_block){source, BAND, 1}, (tn_block){job->source.data + first * before, 1, before}, before, planes,
                1);
  blend_lines(job, result, source, job->source.shape[2] * BAND, 0, job->result.shape[1]);
  tn_move_block((tn_block){job->result.data + first * after, after, 1}, (tn_block){result, 1, BAND}, planes, after, 1);
}

static tn_status check_spans(const tn_call *call, const blending *job) {
  const int64_t *spans = (const int64_t *)job->spans.data, lines = job->source.shape[1];
  TN_FOR_UNTIL_STOPPED(i, 0, job->spans.shape[0], job->stop) {
    int64_t first = spans[2 * i], count = spans[2 * i + 1];
    if (first < 0 || count < 0 || count > job->weights.shape[1] || first > lines - count)
      return tn_refuse(call, "span %lld reaches beyond the lines or its weights", (long long)i);
  }
  return tn_poll(call->context);
}

static tn_status blend_planes(tn_context *context, blending *job) {
  int64_t planes = job->source.shape[0], length = job->source.shape[2];
  int64_t both_planes = plane_bytes(&job->source) + plane_bytes(&job->result);
  if (length < BAND && both_planes <= LARGEST_BANDED_PLANE) {
    int64_t bands = tn_divide_up(planes, BAND);
    int threads = (int)tn_min(context->threads, bands);
    job->scratch_bytes = both_planes * BAND;
    TN_TRY(tn_workspace(context, threads * job->scratch_bytes, &job->scratch));
    return tn_parallel(context, threads, bands, blend_band, job);
  }
  job->lines_per_task = tn_divide_up(TASK_BYTES, length);
  job->tasks_per_plane = tn_divide_up(job->result.shape[1], job->lines_per_task);
  return tn_parallel(context, context->threads, planes * job->tasks_per_plane, blend_part_of_plane, job);
}

static tn_status run_blend(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_context *context = call->context;
  blending job = {.result = *result, .stop = &context->stop};
  tn_status status = tn_contiguous(context, call->args[0].tensor, TN_UINT8, &job.source);
  if (status == TN_OK) status = tn_contiguous(context, call->args[1].tensor, TN_INT64, &job.spans);
  if (status == TN_OK) status = tn_contiguous(context, call->args[2].tensor, TN_INT32, &job.weights);
  if (status == TN_OK) status = check_spans(call, &job);
  if (status == TN_OK) status = blend_planes(context, &job);
  tn_release(&job.source);
  tn_release(&job.spans);
  tn_release(&job.weights);
  return status;
}

static tn_status infer_blend(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor, *spans = call->args[1].tensor, *weights = call->args[2].tensor;
  if (x->dtype != TN_UINT8 || spans->dtype != TN_INT64 || weights->dtype != TN_INT32)
    return tn_refuse(call, "the lines must be uint8, the spans int64 and the weights int32");
  bool has_ranks = x->ndim == 3 && spans->ndim == 2 && weights->ndim == 2;
  if (!has_ranks || x->shape[1] == 0 || spans->shape[1] != 2 || weights->shape[0] != spans->shape[0]) {
    return tn_refuse(call, "the shapes must be [planes, lines, length], [n, 2] and [n, taps], not %s, %s and %s",
                     tn_shape_text(x), tn_shape_text(spans), tn_shape_text(weights));
  }
  return tn_shape(result, TN_UINT8, (int64_t[]){x->shape[0], spans->shape[0], x->shape[2]}, 3, &call->context->error);
}

const tn_primitive tn_blend_primitives[] = {
    {"blend_bytes", "TTT>T", infer_blend, run_blend, 0, 0},
    {0},
};
