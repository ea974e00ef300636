/* The gradient of a depthwise weight. It is the depthwise product again, with pixels and taps changing roles. */
#include <string.h>

#include "core/pool.h"
#include "kernels/conv/depthwise.h"
#include "prims/conv/box.h"

enum { MOST_PIXELS = 512, MOST_TAPS = 4096, ENOUGH_TASKS = 64 };

typedef struct {
  tn_conv3d problem;
  tn_boxes boxes;
  int64_t tap_count, panels;
  int64_t shares; /* each takes some of the boxes, and they depend on the sizes alone */
  tn_stop *stop;
  const int64_t *taps;
  double *totals; /* [share, panel, tap, TN_PANEL] */
  char *scratch;
  int64_t scratch_bytes; /* for each worker, which has a patch after its `worker_space` */
} plan;

typedef struct {
  int64_t pixels[MOST_PIXELS];
  float outputs[MOST_PIXELS * TN_PANEL], sums[MOST_TAPS * TN_PANEL];
} worker_space;

static void sum_share(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_conv3d *problem = &job->problem;
  worker_space *space = (worker_space *)(job->scratch + worker * job->scratch_bytes);
  tn_pixels patch = tn_dense_pixels((float *)(space + 1), job->boxes.patch, TN_PANEL);
  int64_t channel = task % job->panels * TN_PANEL, count = job->tap_count * TN_PANEL;
  int64_t width = tn_min(TN_PANEL, problem->output.shape[TN_CHANNEL] - channel);
  double *totals = job->totals + task * count;
  memset(totals, 0, (size_t)count * sizeof(double));
  memset(space->outputs, 0, sizeof space->outputs);
  for (int64_t number = task / job->panels; number < tn_volume(job->boxes.counts); number += job->shares) {
    if (tn_must_stop(job->stop)) return;
    tn_box box = tn_box_at(problem, &job->boxes, number);
    tn_fill_patch(problem, box, 0, channel, width, patch);
    tn_copy_pixels(tn_dense_pixels(space->outputs, box.extent, TN_PANEL),
                   tn_pixels_of(&problem->output, box.corner, 0, channel), box.extent, width);
    tn_depthwise_product product = {
        .source = (const float *)patch.data,
        .weights = space->outputs,
        .windows = job->taps,
        .window_count = job->tap_count,
        .taps = space->pixels,
        .tap_count = tn_list_windows(problem, patch, box.extent, TN_ONE_PIXEL, space->pixels),
        .sums = space->sums,
    };
    TN_ACTIVE_BUILD(tn_depthwise)->multiply(&product);
    for (int64_t i = 0; i < count; i++) totals[i] += space->sums[i];
  }
}

static void write_weight(const plan *job) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t count = job->panels * job->tap_count * TN_PANEL;
  for (int64_t share = 1; share < job->shares; share++) {
    for (int64_t i = 0; i < count; i++) job->totals[i] += job->totals[share * count + i];
  }
  tn_matrix channels_by_taps = tn_dense_matrix(weight->data, weight->dtype, job->tap_count);
  for (int64_t channel = 0; channel < weight->shape[TN_WEIGHT_OUTPUT]; channel += TN_PANEL) {
    tn_matrix panel = tn_dense_matrix(job->totals + channel * job->tap_count, TN_FLOAT64, TN_PANEL);
    tn_copy_matrix(tn_matrix_from(channels_by_taps, channel, 0), tn_matrix_transposed(panel),
                   tn_min(TN_PANEL, weight->shape[TN_WEIGHT_OUTPUT] - channel), job->tap_count);
  }
}

tn_status tn_convolve_into_depthwise_weight(tn_context *context, const tn_conv3d *problem, bool *done) {
  plan job = {.problem = *problem, .tap_count = tn_spatial_size(&problem->weight), .stop = &context->stop};
  tn_box_limits limits = {TN_ONE_PIXEL, 48, MOST_PIXELS, TN_PANEL};
  *done = tn_is_depthwise(problem) && job.tap_count <= MOST_TAPS && tn_cut_boxes(problem, &limits, &job.boxes);
  if (!*done) return TN_OK;
  tn_groups_as_channels(&job.problem);
  job.panels = tn_divide_up(problem->weight.shape[TN_WEIGHT_GROUP], TN_PANEL);
  job.shares = tn_min(tn_volume(job.boxes.counts), tn_divide_up(ENOUGH_TASKS, job.panels));
  int64_t tasks = job.shares * job.panels;
  int threads = tn_conv3d_threads(context, problem, tasks);

  int64_t tap_bytes = MOST_TAPS * sizeof(int64_t), total_bytes = tasks * job.tap_count * TN_PANEL * sizeof(double);
  job.scratch_bytes = (int64_t)(sizeof(worker_space) + tn_volume(job.boxes.patch) * TN_PANEL * sizeof(float));
  char *memory;
  TN_TRY(tn_workspace(context, tap_bytes + total_bytes + threads * job.scratch_bytes, &memory));
  tn_list_taps(problem, tn_dense_pixels(NULL, job.boxes.patch, TN_PANEL), (int64_t *)memory);
  job.taps = (const int64_t *)memory;
  job.totals = (double *)(memory + tap_bytes);
  job.scratch = memory + tap_bytes + total_bytes;
  TN_TRY(tn_parallel(context, threads, tasks, sum_share, &job));
  write_weight(&job);
  return TN_OK;
}
