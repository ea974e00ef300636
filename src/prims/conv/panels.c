/* The tuned float32 convolution. A task makes one panel of output channels for one box of pixels. Its worker first
   copies the input that the box reads to a patch, and keeps that for the following panels. */
#include <math.h>

#include "core/pool.h"
#include "kernels/conv/convolution.h"
#include "prims/conv/box.h"
#include "prims/conv/packing.h"

enum {
  DEEPEST_SUM = 1 << 16,    /* products for one output, beyond which the order of summing would cost accuracy */
  DEPTHWISE_CHANNELS = 128, /* the most in a patch */
  WINOGRAD_CHANNELS = 16,   /* with fewer, the transforms cost more than they save */
  WINOGRAD_TILES = 12,      /* with fewer large tiles, reading their weights takes longer than using them */
};

typedef struct {
  tn_conv3d problem;
  const tn_convolution_kernels *kernels;
  bool is_depthwise;
  int tile; /* Winograd's, or 1 */
  tn_extent unit;
  tn_boxes boxes;
  int64_t patch_channels, groups, panels;
  int64_t input_point_stride, output_point_stride;
  const float *weights;
  int32_t *taps;
  tn_run *runs;
  int64_t run_count;
  float low, high;
  char *scratch;
  int64_t scratch_bytes; /* for each worker */
  atomic_bool met_non_finite;
} plan;

/* Heads a worker's scratch memory. */
typedef struct {
  int64_t held; /* which patch it holds */
  int64_t window_count;
  int32_t *windows;
  float *patch, *sums, *addend, *input_points, *output_points;
} worker_state;

/* A task's part of the output. */
typedef struct {
  tn_box box;
  tn_extent padded; /* to whole tiles */
  int64_t group, channel, width;
  int64_t first_input; /* the channel that its patch starts with */
} part;

static void stage(const plan *job, const part *own, worker_state *state) {
  const tn_conv3d *problem = &job->problem;
  tn_pixels patch = tn_dense_pixels(state->patch, job->boxes.patch, job->patch_channels);
  int64_t channels = tn_min(job->patch_channels, problem->input.shape[TN_CHANNEL] - own->first_input);
  tn_fill_patch(problem, (tn_box){own->box.corner, own->padded}, own->group, own->first_input, channels, patch);
  state->window_count = tn_list_windows(problem, patch, own->padded, job->unit, state->windows);
  if (job->tile == 1) return;

  /* From here on a window is a tile's channels at one point. */
  tn_winograd_layout layout = {job->tile, job->input_point_stride, patch.strides[2], patch.strides[3]};
  for (int64_t i = 0; i < state->window_count; i++) {
    int64_t start = i * tn_round_up(channels, TN_PANEL);
    job->kernels->window_to_points(&layout, state->patch + state->windows[i], channels, state->input_points + start);
    state->windows[i] = (int32_t)start;
  }
}

static void multiply_by_winograd(plan *job, const part *own, const worker_state *state, tn_panel_product product) {
  product.width = TN_PANEL;
  for (int point = 0; point < tn_winograd_points(job->tile); point++) {
    product.source = state->input_points + point * job->input_point_stride;
    product.sums = state->output_points + point * job->output_point_stride;
    job->kernels->multiply(&product);
    product.weights += job->patch_channels * TN_PANEL;
  }
  int64_t width = own->padded.at[3], rows = tn_volume(own->padded) / width;
  tn_winograd_layout layout = {job->tile, job->output_point_stride, width * TN_PANEL, TN_PANEL};
  const float *points = state->output_points;
  for (int64_t row = 0; row < rows; row += job->tile) {
    for (int64_t column = 0; column < width; column += job->tile, points += TN_PANEL) {
      float *tile = state->sums + (row * width + column) * TN_PANEL;
      if (!job->kernels->points_to_tile(&layout, points, tile)) job->met_non_finite = true;
    }
  }
}

static bool has_whole_panels(const tn_pixels *pixels, int64_t width) {
  tn_matrix first = tn_line_of(pixels, 0, 0, 0);
  return width == TN_PANEL && pixels->channel_stride == 1 && tn_matrix_is_of(&first, TN_FLOAT32);
}

/* Applies the epilogue. Where the output or the addend does not have whole dense panels, it goes through scratch. */
static void finish(const plan *job, const part *own, const worker_state *state) {
  const tn_conv3d *problem = &job->problem;
  tn_pixels sums = tn_dense_pixels(state->sums, own->padded, TN_PANEL), addend = {0};
  tn_pixels output = tn_pixels_of(&problem->output, own->box.corner, own->group, own->channel);
  if (problem->addend.data) addend = tn_pixels_of(&problem->addend, own->box.corner, own->group, own->channel);
  if (addend.data && !has_whole_panels(&addend, own->width)) {
    tn_pixels staged = tn_dense_pixels(state->addend, own->padded, TN_PANEL);
    tn_copy_pixels(staged, addend, own->box.extent, own->width);
    addend = staged;
  }
  bool is_direct = has_whole_panels(&output, own->width);
  tn_pixels target = is_direct ? output : sums;

  tn_panel_finish line = {.low = job->low, .high = job->high, .count = own->box.extent.at[3]};
  line.addend_stride = addend.strides[3];
  line.output_stride = target.strides[3];
  if (problem->bias.data) {
    int64_t first = own->group * problem->output.shape[TN_CHANNEL] + own->channel;
    tn_copy_matrix(tn_dense_matrix(line.bias, TN_FLOAT32, 1), tn_matrix_from(problem->bias, first, 0), own->width, 1);
  }
  for (int64_t image = 0; image < own->box.extent.at[0]; image++) {
    for (int64_t layer = 0; layer < own->box.extent.at[1]; layer++) {
      for (int64_t row = 0; row < own->box.extent.at[2]; row++) {
        line.sums = (float *)tn_line_of(&sums, image, layer, row).data;
        line.addend = addend.data ? (float *)tn_line_of(&addend, image, layer, row).data : NULL;
        line.output = (float *)tn_line_of(&target, image, layer, row).data;
        job->kernels->finish(&line);
      }
    }
  }
  if (!is_direct) tn_copy_pixels(output, sums, own->box.extent, own->width);
}

static void multiply(plan *job, const part *own, const worker_state *state, const float *weights) {
  if (job->is_depthwise) {
    job->kernels->multiply_depthwise(&(tn_depthwise_product){
        .source = state->patch + own->channel - own->first_input,
        .weights = weights,
        .windows = state->windows,
        .window_count = state->window_count,
        .taps = job->taps,
        .tap_count = tn_spatial_size(&job->problem.weight),
        .sums = state->sums,
    });
    return;
  }
  tn_panel_product product = {
      .source = state->patch,
      .windows = state->windows,
      .window_count = state->window_count,
      .runs = job->runs,
      .run_count = job->run_count,
      .weights = weights,
      .width = own->width,
      .sums = state->sums,
  };
  if (job->tile > 1) multiply_by_winograd(job, own, state, product);
  else job->kernels->multiply(&product);
}

/* Tasks are numbered by box, then group, then panel. */
static void run_task(void *shared, int64_t task, int worker) {
  plan *job = shared;
  const tn_conv3d *problem = &job->problem;
  int64_t panel = task % (job->groups * job->panels);
  part own = {.group = panel / job->panels, .channel = panel % job->panels * TN_PANEL};
  own.width = tn_min(TN_PANEL, problem->output.shape[TN_CHANNEL] - own.channel);
  own.first_input = job->is_depthwise ? own.channel - own.channel % job->patch_channels : 0;
  own.box = tn_box_at(problem, &job->boxes, task / (job->groups * job->panels));
  for (int d = 0; d < TN_BOX_DIMS; d++) own.padded.at[d] = tn_round_up(own.box.extent.at[d], job->unit.at[d]);

  worker_state *state = (worker_state *)(job->scratch + worker * job->scratch_bytes);
  int64_t first_task_of_patch = task - (own.channel - own.first_input) / TN_PANEL;
  if (state->held != first_task_of_patch) stage(job, &own, state);
  state->held = first_task_of_patch;
  multiply(job, &own, state, job->weights + panel * tn_panel_depth(&problem->weight, job->tile) * TN_PANEL);
  finish(job, &own, state);
}

/* Appends `length` floats at `start`, to the last run where they continue it. */
static void add_runs(plan *job, int64_t start, int64_t length) {
  while (length > 0) {
    tn_run *run = &job->runs[job->run_count];
    bool continues = job->run_count > 0 && run[-1].start + run[-1].length == start && run[-1].length < TN_LONGEST_RUN;
    if (continues) run--;
    else job->runs[job->run_count++] = (tn_run){(int32_t)start, 0};
    int64_t added = tn_min(length, TN_LONGEST_RUN - run->length);
    run->length += (int32_t)added;
    start += added;
    length -= added;
  }
}

/* Hands out the next `bytes` of `memory`, which is NULL while sizes are only being added up. */
static void *carve(char *memory, int64_t *used, int64_t bytes) {
  void *piece = memory ? memory + *used : NULL;
  *used += tn_round_up(bytes, 64);
  return piece;
}

/* Gives the bytes that a worker needs. */
static int64_t lay_out_worker(const plan *job, char *memory) {
  int64_t used = 0, size = sizeof(float), pixels = tn_volume(job->boxes.size);
  int64_t points = job->tile > 1 ? tn_winograd_points(job->tile) : 0;
  worker_state *head = carve(memory, &used, sizeof(worker_state)), state = {.held = -1};
  state.windows = carve(memory, &used, pixels * (int64_t)sizeof(int32_t));
  state.patch = carve(memory, &used, (tn_volume(job->boxes.patch) * job->patch_channels + TN_PANEL) * size);
  state.sums = carve(memory, &used, pixels * TN_PANEL * size);
  state.addend = carve(memory, &used, pixels * TN_PANEL * size);
  state.input_points = carve(memory, &used, points * job->input_point_stride * size);
  state.output_points = carve(memory, &used, points * job->output_point_stride * size);
  if (head) *head = state;
  return used;
}

/* Gives the bytes that the whole job needs. */
static int64_t lay_out(plan *job, int threads, char *memory) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t used = 0, taps = tn_spatial_size(weight);
  job->taps = carve(memory, &used, taps * (int64_t)sizeof(int32_t));
  job->runs = carve(memory, &used, taps * (job->patch_channels / TN_LONGEST_RUN + 2) * (int64_t)sizeof(tn_run));
  job->weights = carve(memory, &used, tn_can_keep_panels(weight) ? 0 : tn_panels_bytes(weight, 1));
  job->scratch_bytes = lay_out_worker(job, NULL);
  job->scratch = carve(memory, &used, threads * job->scratch_bytes);
  for (int worker = 0; memory && worker < threads; worker++) {
    lay_out_worker(job, job->scratch + worker * job->scratch_bytes);
  }
  return used;
}

static tn_status run_plan(tn_context *context, plan *job) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t tasks = tn_volume(job->boxes.counts) * job->groups * job->panels;
  int threads = tn_conv3d_threads(context, &job->problem, tasks);
  char *memory;
  TN_TRY(tn_workspace(context, lay_out(job, threads, NULL), &memory));
  lay_out(job, threads, memory);
  if (tn_can_keep_panels(weight)) TN_TRY(tn_kept_panels(context, weight, job->tile, &job->weights));
  else TN_TRY(tn_pack_panels(context, weight, (float *)job->weights));
  tn_list_taps(&job->problem, tn_dense_pixels(NULL, job->boxes.patch, job->patch_channels), job->taps);
  for (int64_t tap = 0; tap < (job->tile > 1 ? 1 : tn_spatial_size(weight)); tap++) {
    add_runs(job, job->taps[tap], job->patch_channels);
  }
  return tn_parallel(context, threads, tasks, run_task, job);
}

/* A depthwise patch needs only one panel's channels, but takes more where they lie together. */
static int64_t patch_channels_for(const plan *job) {
  const tn_tensor *input = &job->problem.input;
  if (!job->is_depthwise) return input->shape[TN_CHANNEL];
  return input->strides[TN_CHANNEL] == 1 ? tn_min(job->panels * TN_PANEL, DEPTHWISE_CHANNELS) : TN_PANEL;
}

/* A box needs enough pixels to repay reading the weights, and few enough for its sums to stay near. */
static tn_box_limits limits_for(const plan *job) {
  int64_t area = tn_volume(job->unit);
  if (job->tile > 1) return (tn_box_limits){job->unit, 16 * area, 36 * area, job->patch_channels};
  return (tn_box_limits){job->unit, 48, job->is_depthwise ? 1024 : 512, job->patch_channels};
}

/* Whether packing the weights or the input would take longer than a plain product of the two where they lie. */
static bool is_better_unpacked(const tn_conv3d *problem) {
  const tn_tensor *weight = &problem->weight;
  if (tn_is_depthwise(problem)) return false;
  if (tn_pixel_count(&problem->output) < TN_FEW_PIXELS) return !tn_can_keep_panels(weight);
  return tn_spatial_size(weight) == 1 && weight->shape[TN_WEIGHT_OUTPUT] < TN_PANEL / 4;
}

/* Gives false if the problem does not suit. */
static bool make_plan(const tn_conv3d *given, int tile, plan *job) {
  *job = (plan){
      .problem = *given,
      .kernels = TN_ACTIVE_BUILD(tn_convolution),
      .is_depthwise = tn_is_depthwise(given),
      .tile = tile,
      .unit = {{1, 1, tile, tile}},
      .low = tn_bound_or(given->low, -INFINITY),
      .high = tn_bound_or(given->high, INFINITY),
  };
  int64_t depth = tn_panel_depth(&given->weight, 1);
  if (depth == 0 || depth > DEEPEST_SUM || isnan(job->low) || isnan(job->high)) return false;
  if (job->is_depthwise) tn_groups_as_channels(&job->problem);
  job->groups = job->problem.output.shape[TN_GROUP];
  job->panels = tn_divide_up(job->problem.output.shape[TN_CHANNEL], TN_PANEL);
  job->patch_channels = patch_channels_for(job);
  tn_box_limits limits = limits_for(job);
  if (!tn_cut_boxes(&job->problem, &limits, &job->boxes)) return false;

  /* The spare panel keeps the points from falling into the same cache sets. */
  int64_t tiles = tn_volume(job->boxes.size) / tn_volume(job->unit);
  job->input_point_stride = tiles * tn_round_up(job->patch_channels, TN_PANEL) + TN_PANEL;
  job->output_point_stride = tiles * TN_PANEL + TN_PANEL;
  return true;
}

/* Gives 1 where Winograd's method does not apply or pay. Transforming weights pays only if they can be kept. */
static int winograd_tile(const tn_conv3d *problem) {
  const int64_t *weight = problem->weight.shape, *output = problem->output.shape;
  if (!tn_can_keep_panels(&problem->weight) || weight[TN_DEPTH] != 1) return 1;
  if (weight[TN_WEIGHT_OUTPUT] < WINOGRAD_CHANNELS || weight[TN_CHANNEL] < WINOGRAD_CHANNELS) return 1;
  int64_t large_tiles = output[TN_BATCH] * output[TN_DEPTH];
  for (int dim = TN_HEIGHT; dim <= TN_WIDTH; dim++) {
    if (weight[dim] != 3 || output[dim] < 3 || problem->along[dim].stride != 1) return 1;
    if (problem->along[dim].dilation != 1) return 1;
    large_tiles *= tn_divide_up(output[dim], 4);
  }
  return large_tiles >= WINOGRAD_TILES ? 4 : 2;
}

tn_status tn_convolve_in_panels(tn_context *context, const tn_conv3d *problem, bool *done) {
  if (is_better_unpacked(problem)) return TN_OK;
  plan job;
  int tile = winograd_tile(problem);
  if (tile > 1 && make_plan(problem, tile, &job)) {
    TN_TRY(run_plan(context, &job));
    /* The transforms spread an infinity or a NaN over its whole tile, so the direct method then starts afresh. */
    *done = !job.met_non_finite;
    if (*done) return TN_OK;
  }
  *done = make_plan(problem, 1, &job);
  return *done ? run_plan(context, &job) : TN_OK;
}
