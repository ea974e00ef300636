/* The gradient of a float32 weight. It is the product in panels again, with pixels and taps changing roles: each tap of
   each channel is a window, each line of pixels is a run, and the outputs take the place of the weights. */
#include <string.h>

#include "core/pool.h"
#include "kernels/conv/panels.h"
#include "prims/conv/box.h"

enum {
  FEWEST_PIXELS = 48,
  MOST_PIXELS = 128,  /* so that a panel of outputs stays in the first-level cache */
  MOST_WINDOWS = 640, /* and their sums in the second */
  WIDEST_PANEL = 64,
  ENOUGH_TASKS = 16,
  LEAST_BOXES_PER_SHARE = 8,
  BOXES_PER_SUM = 64, /* longer sums are made in parts, which keeps them accurate */
};

typedef struct {
  const tn_conv3d *problem;
  tn_boxes boxes;
  int64_t tap_count;
  int64_t panel_width, panels, block_channels, blocks;
  int64_t parts;  /* one for each group, panel and block of channels */
  int64_t shares; /* each takes some of the boxes, and they depend on the sizes alone */
  tn_stop *stop;
  float *sums; /* [share, part, tap, channel, output] */
  int64_t part_floats;
  char *scratch;
  int64_t scratch_bytes; /* for each worker, which has a patch after its `worker_space` */
} plan;

typedef struct {
  _Alignas(TN_CACHE_LINE) float outputs[MOST_PIXELS * WIDEST_PANEL], sums[MOST_WINDOWS * WIDEST_PANEL];
  int64_t taps[MOST_WINDOWS], windows[MOST_WINDOWS], pixels[MOST_PIXELS];
  tn_run runs[MOST_PIXELS];
} worker_space;

typedef struct {
  int64_t group, first_output, outputs, first_channel, channels;
} weight_part;

static weight_part part_at(const plan *job, int64_t number) {
  const int64_t *shape = job->problem->weight.shape;
  int64_t output = number / job->blocks % job->panels * job->panel_width;
  int64_t channel = number % job->blocks * job->block_channels;
  return (weight_part){number / job->blocks / job->panels, output,
                       tn_min(job->panel_width, shape[TN_WEIGHT_OUTPUT] - output), channel,
                       tn_min(job->block_channels, shape[TN_CHANNEL] - channel)};
}

static void add_floats(float *restrict sums, const float *restrict more, int64_t count) {
  TN_SIMD
  for (int64_t i = 0; i < count; i++) sums[i] += more[i];
}

/* Makes a run of each line of pixels. */
static void join_runs(tn_panel_product *product, worker_space *space, int64_t count) {
  const int64_t *pixels = space->pixels, step = count > 1 ? tn_max(pixels[1] - pixels[0], 1) : 1;
  product->gap = step - 1;
  product->run_count = 0;
  for (int64_t i = 0; i < count; i++) {
    if (i > 0 && pixels[i] - pixels[i - 1] == step) space->runs[product->run_count - 1].length++;
    else space->runs[product->run_count++] = (tn_run){pixels[i], 1};
  }
}

static void sum_share(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_conv3d *problem = job->problem;
  worker_space *space = (worker_space *)(job->scratch + worker * job->scratch_bytes);
  weight_part part = part_at(job, task % job->parts);
  tn_pixels patch = tn_dense_pixels((float *)(space + 1), job->boxes.patch, part.channels);
  tn_panel_product product = {
      .source = (const float *)patch.data,
      .windows = space->windows,
      .window_count = job->tap_count * part.channels,
      .runs = space->runs,
      .weights = space->outputs,
      .width = part.outputs,
  };
  tn_list_taps(problem, patch, space->taps);
  for (int64_t i = 0; i < product.window_count; i++)
    space->windows[i] = space->taps[i / part.channels] + i % part.channels;
  int64_t padded = tn_round_up(part.outputs, TN_PANEL);
  if (padded > part.outputs) memset(space->outputs, 0, sizeof space->outputs);
  int64_t box_count = tn_volume(job->boxes.counts), share = task / job->parts;
  int64_t first = box_count * share / job->shares, count = box_count * (share + 1) / job->shares - first;
  float *totals = job->sums + task * job->part_floats;
  for (int64_t done = 0; done < count && !tn_must_stop(job->stop); done++) {
    tn_box box = tn_box_at(problem, &job->boxes, first + done);
    tn_fill_patch(problem, box, part.group, part.first_channel, part.channels, patch);
    tn_copy_pixels(tn_dense_pixels(space->outputs, box.extent, padded),
                   tn_pixels_of(&problem->output, box.corner, part.group, part.first_output), box.extent, part.outputs);
    join_runs(&product, space, tn_list_windows(problem, patch, box.extent, TN_ONE_PIXEL, space->pixels));
    product.sums = done < BOXES_PER_SUM ? totals : space->sums;
    product.accumulates = done % BOXES_PER_SUM > 0;
    TN_ACTIVE_BUILD(tn_panels)->multiply(&product);
    bool ends_sum = (done + 1) % BOXES_PER_SUM == 0 || done + 1 == count;
    if (ends_sum && product.sums != totals) add_floats(totals, space->sums, product.window_count * padded);
  }
}

static void write_part(void *shared, int64_t number, int worker) {
  const plan *job = shared;
  const tn_tensor *weight = &job->problem->weight;
  weight_part part = part_at(job, number);
  int64_t padded = tn_round_up(part.outputs, TN_PANEL), tap_floats = part.channels * padded;
  float *sums = job->sums + number * job->part_floats;
  for (int64_t share = 1; share < job->shares; share++) {
    add_floats(sums, sums + share * job->parts * job->part_floats, job->tap_count * tap_floats);
  }
  int64_t output = part.group * weight->shape[TN_WEIGHT_OUTPUT] + part.first_output;
  tn_matrix rows = tn_dense_matrix(weight->data, weight->dtype, weight->shape[TN_CHANNEL] * job->tap_count);
  for (int64_t channel = 0; channel < part.channels; channel++) {
    tn_matrix by_tap = tn_dense_matrix(sums + channel * padded, TN_FLOAT32, tap_floats);
    tn_copy_matrix(tn_matrix_from(rows, output, (part.first_channel + channel) * job->tap_count),
                   tn_matrix_transposed(by_tap), part.outputs, job->tap_count);
  }
}

tn_status tn_convolve_into_panel_weight(tn_context *context, const tn_conv3d *problem, bool *done) {
  const int64_t *shape = problem->weight.shape;
  plan job = {.problem = problem, .tap_count = tn_spatial_size(&problem->weight), .stop = &context->stop};
  /* With one tap it is a plain matrix product. */
  *done = job.tap_count > 1 && job.tap_count <= MOST_WINDOWS && shape[TN_WEIGHT_OUTPUT] >= TN_PANEL / 2 &&
          tn_pixel_count(&problem->output) >= MOST_PIXELS;
  if (!*done) return TN_OK;
  job.blocks = tn_divide_up(shape[TN_CHANNEL], MOST_WINDOWS / job.tap_count);
  job.block_channels = tn_divide_up(shape[TN_CHANNEL], job.blocks);
  job.blocks = tn_divide_up(shape[TN_CHANNEL], job.block_channels);
  *done =
      tn_cut_boxes(problem, &(tn_box_limits){TN_ONE_PIXEL, FEWEST_PIXELS, MOST_PIXELS, job.block_channels}, &job.boxes);
  if (!*done) return TN_OK;

  job.panel_width = tn_min(TN_ACTIVE_BUILD(tn_panels)->widest_panel, WIDEST_PANEL);
  job.panels = tn_divide_up(shape[TN_WEIGHT_OUTPUT], job.panel_width);
  job.parts = shape[TN_WEIGHT_GROUP] * job.panels * job.blocks;
  job.shares = tn_clamp(tn_volume(job.boxes.counts) / LEAST_BOXES_PER_SHARE, 1, tn_divide_up(ENOUGH_TASKS, job.parts));
  job.part_floats =
      job.tap_count * job.block_channels * tn_round_up(tn_min(job.panel_width, shape[TN_WEIGHT_OUTPUT]), TN_PANEL);
  int64_t tasks = job.shares * job.parts, sum_bytes = tasks * job.part_floats * (int64_t)sizeof(float);
  int64_t patch_bytes = tn_volume(job.boxes.patch) * job.block_channels * (int64_t)sizeof(float);
  job.scratch_bytes = (int64_t)sizeof(worker_space) + tn_round_up(patch_bytes, TN_CACHE_LINE);
  int threads = tn_conv3d_threads(context, problem, tasks);
  char *memory;
  TN_TRY(tn_workspace(context, sum_bytes + threads * job.scratch_bytes, &memory));
  job.sums = (float *)memory;
  job.scratch = memory + sum_bytes;
  TN_TRY(tn_parallel(context, threads, tasks, sum_share, &job));
  return tn_parallel(context, (int)tn_min(threads, job.parts), job.parts, write_part, &job);
}
