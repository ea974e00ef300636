/* The tuned float32 convolution. A task makes one panel of output channels for one box of pixels. Unless the input can
   be read where it lies, its worker first copies what the box reads to a patch, and keeps that for the following
   panels.
 */
#include "core/pool.h"
#include "kernels/conv/depthwise.h"
#include "kernels/conv/winograd.h"
#include "prims/conv/box.h"
#include "prims/conv/epilogue.h"
#include "prims/conv/packing.h"

enum {
  DEEPEST_SUM = 1 << 16,    /* products for one output, beyond which the order of summing would cost accuracy */
  DEPTHWISE_CHANNELS = 128, /* the most in a patch */
  FEWEST_PIXELS = 48,       /* in a box, to repay reading the weights */
  WINOGRAD_CHANNELS = 16,   /* with fewer, the transforms cost more than they save */
};

typedef struct {
  tn_conv3d problem;
  const tn_panel_kernels *kernels;
  bool is_depthwise, reads_in_place, writes_in_place;
  tn_panel_layout layout;
  tn_extent unit;
  tn_boxes boxes;
  int64_t patch_channels, groups, panels;
  int64_t input_point_stride, output_point_stride;
  const float *weights;
  int64_t *taps;
  tn_run *runs;
  int64_t run_count;
  tn_finishing finishing;
  char *finishing_memory, *packing_memory, *scratch;
  int64_t scratch_bytes; /* for each worker */
  atomic_bool met_non_finite;
} plan;

/* Heads a worker's scratch memory. */
typedef struct {
  int64_t held; /* which patch it holds */
  const float *source;
  int64_t window_count, *windows, *pixels;
  float *patch, *sums, *results, *input_points, *output_points;
} worker_state;

/* A task's part of the output. */
typedef struct {
  tn_box box;
  tn_extent padded; /* to whole tiles */
  int64_t group, channel, width;
  int64_t first_input; /* the channel that its patch starts with */
} part;

/* Where the windows lie: in the input, or else in a patch. */
static tn_pixels source_of(const plan *job, tn_extent corner, int64_t group, float *patch) {
  if (!job->reads_in_place) return tn_dense_pixels(patch, job->boxes.patch, job->patch_channels);
  for (int d = 1; d < TN_BOX_DIMS; d++) corner.at[d] *= job->problem.along[tn_dim_of_box(d)].stride;
  return tn_pixels_of(&job->problem.input, corner, group, 0);
}

/* Where the results go: to the output, or else to scratch. */
static tn_pixels target_of(const plan *job, const part *own, const worker_state *state) {
  if (!job->writes_in_place) return tn_dense_pixels(state->results, own->box.extent, job->layout.width);
  return tn_pixels_of(&job->problem.output, own->box.corner, own->group, own->channel);
}

static void stage(const plan *job, const part *own, worker_state *state) {
  const tn_conv3d *problem = &job->problem;
  tn_pixels source = source_of(job, own->box.corner, own->group, state->patch);
  int64_t channels = tn_min(job->patch_channels, problem->input.shape[TN_CHANNEL] - own->first_input);
  if (!job->reads_in_place) {
    tn_fill_patch(problem, (tn_box){own->box.corner, own->padded}, own->group, own->first_input, channels, source);
  }
  state->source = (const float *)source.data;
  state->window_count = tn_list_windows(problem, source, own->padded, job->unit, state->windows);
  tn_list_pixels(target_of(job, own, state), own->box.extent, state->pixels);
  if (job->layout.tile == 1) return;

  /* From here on a window is a tile's channels at one point. */
  tn_winograd_layout layout = {job->layout.tile, job->input_point_stride, source.strides[2], source.strides[3]};
  for (int64_t i = 0; i < state->window_count; i++) {
    int64_t start = i * tn_round_up(channels, TN_PANEL);
    const float *window = state->patch + state->windows[i];
    TN_ACTIVE_BUILD(tn_winograd)->window_to_points(&layout, window, channels, state->input_points + start);
    state->windows[i] = start;
  }
}

/* Finishes the sums of a box that is padded to whole tiles. */
static void finish_tiles(const plan *job, const part *own, const worker_state *state, const tn_finishing *finishing) {
  const int64_t *pixels = state->pixels, *extent = own->box.extent.at;
  int64_t row_floats = own->padded.at[3] * tn_round_up(own->width, TN_PANEL);
  for (int64_t plane = 0; plane < extent[0] * extent[1]; plane++) {
    for (int64_t row = 0; row < extent[2]; row++, pixels += extent[3]) {
      const float *sums = state->sums + (plane * own->padded.at[2] + row) * row_floats;
      job->kernels->finish(finishing, sums, own->width, pixels, extent[3]);
    }
  }
}

static void multiply_by_winograd(plan *job, const part *own, const worker_state *state, tn_panel_product product) {
  const tn_finishing *finishing = product.finishing;
  int tile = job->layout.tile;
  int64_t stride = tn_round_up(own->width, TN_PANEL);
  product.finishing = NULL;
  for (int point = 0; point < tn_winograd_points(tile); point++) {
    product.source = state->input_points + point * job->input_point_stride;
    product.sums = state->output_points + point * job->output_point_stride;
    job->kernels->multiply(&product);
    product.weights += job->patch_channels * stride;
  }
  int64_t width = own->padded.at[3], rows = tn_volume(own->padded) / width;
  tn_winograd_layout layout = {tile, job->output_point_stride, width * stride, stride};
  const float *points = state->output_points;
  for (int64_t row = 0; row < rows; row += tile) {
    for (int64_t column = 0; column < width; column += tile, points += stride) {
      float *sums = state->sums + (row * width + column) * stride;
      if (!TN_ACTIVE_BUILD(tn_winograd)->points_to_tile(&layout, points, sums, own->width)) job->met_non_finite = true;
    }
  }
  finish_tiles(job, own, state, finishing);
}

static void multiply(plan *job, const part *own, const worker_state *state, const tn_finishing *finishing) {
  const float *weights = job->weights + tn_panel_start(&job->layout, own->group, own->channel);
  if (job->is_depthwise) {
    TN_ACTIVE_BUILD(tn_depthwise)
        ->multiply(&(tn_depthwise_product){
            .source = state->source + own->channel - own->first_input,
            .weights = weights,
            .windows = state->windows,
            .window_count = state->window_count,
            .taps = job->taps,
            .tap_count = tn_spatial_size(&job->problem.weight),
            .sums = state->sums,
        });
    job->kernels->finish(finishing, state->sums, own->width, state->pixels, state->window_count);
    return;
  }
  tn_panel_product product = {
      .source = state->source,
      .windows = state->windows,
      .window_count = state->window_count,
      .runs = job->runs,
      .run_count = job->run_count,
      .weights = weights,
      .width = own->width,
      .sums = state->sums,
      .finishing = finishing,
      .pixels = state->pixels,
  };
  if (job->layout.tile > 1) multiply_by_winograd(job, own, state, product);
  else job->kernels->multiply(&product);
}

static bool has_dense_floats(const tn_tensor *image) {
  return image->dtype == TN_FLOAT32 && image->strides[TN_CHANNEL] == 1 && tn_is_aligned(image);
}

/* An addend that is not laid out like the target is copied there first. */
static const float *addend_for(const plan *job, const part *own, tn_pixels target) {
  const tn_tensor *whole = &job->problem.addend;
  if (!whole->data) return NULL;
  tn_pixels addend = tn_pixels_of(whole, own->box.corner, own->group, own->channel);
  if (job->writes_in_place && has_dense_floats(whole) && tn_same_strides(whole, &job->problem.output)) {
    return (const float *)addend.data;
  }
  tn_copy_pixels(target, addend, own->box.extent, own->width);
  return (const float *)target.data;
}

/* Tasks are numbered by box, then group, then panel. */
static void run_task(void *shared, int64_t task, int worker) {
  plan *job = shared;
  const tn_conv3d *problem = &job->problem;
  int64_t panel = task % (job->groups * job->panels), outputs = problem->output.shape[TN_CHANNEL];
  part own = {.group = panel / job->panels, .channel = panel % job->panels * job->layout.width};
  own.width = tn_min(job->layout.width, outputs - own.channel);
  own.first_input = job->is_depthwise ? own.channel - own.channel % job->patch_channels : 0;
  own.box = tn_box_at(problem, &job->boxes, task / (job->groups * job->panels));
  for (int d = 0; d < TN_BOX_DIMS; d++) own.padded.at[d] = tn_round_up(own.box.extent.at[d], job->unit.at[d]);

  worker_state *state = (worker_state *)(job->scratch + worker * job->scratch_bytes);
  int64_t first_task_of_patch = task - (own.channel - own.first_input) / job->layout.width;
  if (state->held != first_task_of_patch) stage(job, &own, state);
  state->held = first_task_of_patch;

  tn_pixels target = target_of(job, &own, state);
  tn_finishing finishing = tn_finishing_from(job->finishing, own.group * outputs + own.channel);
  finishing.output = (float *)target.data;
  finishing.addend = addend_for(job, &own, target);
  multiply(job, &own, state, &finishing);
  if (job->writes_in_place) return;
  tn_copy_pixels(tn_pixels_of(&problem->output, own.box.corner, own.group, own.channel), target, own.box.extent,
                 own.width);
}

/* Appends `length` floats at `start`, to the last run where they continue it. */
static void add_runs(plan *job, int64_t start, int64_t length) {
  while (length > 0) {
    tn_run *run = &job->runs[job->run_count];
    bool continues = job->run_count > 0 && run[-1].start + run[-1].length == start && run[-1].length < TN_LONGEST_RUN;
    if (continues) run--;
    else job->runs[job->run_count++] = (tn_run){start, 0};
    int64_t added = tn_min(length, TN_LONGEST_RUN - run->length);
    run->length += added;
    start += added;
    length -= added;
  }
}

/* Hands out the next `bytes` of `memory`, which is NULL while sizes are only being added up. */
static void *carve(char *memory, int64_t *used, int64_t bytes) {
  void *piece = memory ? memory + *used : NULL;
  *used += tn_round_up(bytes, TN_CACHE_LINE);
  return piece;
}

/* Gives the bytes that a worker needs. */
static int64_t lay_out_worker(const plan *job, char *memory) {
  int64_t used = 0, size = sizeof(float), pixels = tn_volume(job->boxes.size);
  int64_t points = job->layout.tile > 1 ? tn_winograd_points(job->layout.tile) : 0;
  int64_t patch_floats = job->reads_in_place ? 0 : tn_volume(job->boxes.patch) * job->patch_channels + TN_PANEL;
  worker_state *head = carve(memory, &used, sizeof(worker_state)), state = {.held = -1};
  state.windows = carve(memory, &used, pixels * (int64_t)sizeof(int64_t));
  state.pixels = carve(memory, &used, pixels * (int64_t)sizeof(int64_t));
  state.patch = carve(memory, &used, patch_floats * size);
  state.sums = carve(memory, &used, pixels * job->layout.width * size);
  state.results = carve(memory, &used, job->writes_in_place ? 0 : pixels * job->layout.width * size);
  state.input_points = carve(memory, &used, points * job->input_point_stride * size);
  state.output_points = carve(memory, &used, points * job->output_point_stride * size);
  if (head) *head = state;
  return used;
}

/* Gives the bytes that the whole job needs. */
static int64_t lay_out(plan *job, int threads, char *memory) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t used = 0, taps = tn_spatial_size(weight);
  job->taps = carve(memory, &used, taps * (int64_t)sizeof(int64_t));
  job->runs = carve(memory, &used, taps * (job->patch_channels / TN_LONGEST_RUN + 2) * (int64_t)sizeof(tn_run));
  job->finishing_memory = carve(memory, &used, tn_finishing_bytes(&job->problem));
  job->packing_memory = carve(memory, &used, tn_panels_scratch_bytes(weight));
  job->scratch_bytes = lay_out_worker(job, NULL);
  job->scratch = carve(memory, &used, threads * job->scratch_bytes);
  for (int worker = 0; memory && worker < threads; worker++) {
    lay_out_worker(job, job->scratch + worker * job->scratch_bytes);
  }
  return used;
}

static tn_status run_plan(tn_context *context, plan *job) {
  int64_t tasks = tn_volume(job->boxes.counts) * job->groups * job->panels;
  int threads = tn_conv3d_threads(context, &job->problem, tasks);
  char *memory;
  TN_TRY(tn_workspace(context, lay_out(job, threads, NULL), &memory));
  lay_out(job, threads, memory);
  TN_TRY(tn_get_panels(context, &job->layout, job->packing_memory, &job->weights));
  job->finishing = tn_finishing_of(&job->problem, job->finishing_memory);
  tn_list_taps(&job->problem, source_of(job, (tn_extent){0}, 0, NULL), job->taps);
  for (int64_t tap = 0; tap < (job->layout.tile > 1 ? 1 : tn_spatial_size(&job->problem.weight)); tap++) {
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

/* Threads share out the pixels where there are enough, so that from one layer to the next each keeps to the same part
   of the image, which is in its own cache. They also do so where there are too few panels to share evenly. */
static int64_t most_pixels(const plan *job, int threads) {
  int64_t most = job->is_depthwise ? 1024 : 512, share = tn_divide_up(tn_pixel_count(&job->problem.output), threads);
  bool has_few_panels = job->groups * job->panels < 3 * threads;
  if (threads == 1 || share < (has_few_panels ? FEWEST_PIXELS / 4 : FEWEST_PIXELS)) return most;
  return tn_divide_up(share, tn_divide_up(share, most));
}

/* A box needs enough pixels to repay reading the weights, and few enough for its sums or points to stay near. */
static tn_box_limits limits_for(const plan *job, int threads) {
  enum { FEWEST_TILES = 16, MOST_TILES = 64, POINT_BYTES = 1 << 20 };
  int tile = job->layout.tile;
  if (tile == 1) return (tn_box_limits){job->unit, FEWEST_PIXELS, most_pixels(job, threads), job->patch_channels};
  int64_t tile_bytes = tn_winograd_points(tile) * (job->patch_channels + job->layout.width) * (int64_t)sizeof(float);
  int64_t most = tn_clamp(POINT_BYTES / tile_bytes, FEWEST_TILES, MOST_TILES);
  return (tn_box_limits){job->unit, most * tile * tile * 2 / 3, most * tile * tile, job->patch_channels};
}

/* Whether packing the weights or the input would take longer than a plain product of the two where they lie. */
static bool is_better_unpacked(const tn_conv3d *problem) {
  const tn_tensor *weight = &problem->weight;
  if (tn_is_depthwise(problem)) return false;
  if (tn_pixel_count(&problem->output) < TN_FEW_PIXELS) return !tn_can_keep_panels(weight);
  return tn_spatial_size(weight) == 1 && weight->shape[TN_WEIGHT_OUTPUT] < TN_PANEL / 4;
}

/* Whether each window is a single pixel of the input. Runs would otherwise depend on its strides, and so would the
   rounding. */
static bool has_one_inner_tap(const tn_conv3d *problem) {
  for (int d = TN_DEPTH; d <= TN_WIDTH; d++) {
    int64_t last = (problem->output.shape[d] - 1) * problem->along[d].stride;
    if (problem->weight.shape[d] > 1 || problem->along[d].origin != 0 || last >= problem->input.shape[d]) return false;
  }
  return true;
}

/* Gives false if the problem does not suit. */
static bool make_plan(const tn_context *context, const tn_conv3d *given, int tile, plan *job) {
  *job = (plan){
      .problem = *given,
      .kernels = TN_ACTIVE_BUILD(tn_panels),
      .is_depthwise = tn_is_depthwise(given),
      .unit = {{1, 1, tile, tile}},
  };
  int64_t depth = tn_panel_depth(&given->weight, 1);
  if (depth == 0 || depth > DEEPEST_SUM || !tn_can_finish(given)) return false;
  if (job->is_depthwise) tn_groups_as_channels(&job->problem);
  job->layout =
      (tn_panel_layout){&job->problem.weight, job->is_depthwise ? TN_PANEL : job->kernels->widest_panel, tile};
  job->reads_in_place = !job->is_depthwise && has_one_inner_tap(given) && has_dense_floats(&given->input);
  job->writes_in_place = has_dense_floats(&job->problem.output);
  job->groups = job->problem.output.shape[TN_GROUP];
  job->panels = tn_divide_up(job->problem.output.shape[TN_CHANNEL], job->layout.width);
  job->patch_channels = patch_channels_for(job);
  tn_box_limits limits = limits_for(job, tn_conv3d_threads(context, given, TN_MAX_THREADS));
  if (!tn_cut_boxes(&job->problem, &limits, &job->boxes)) return false;

  /* The spare panel keeps the points from falling into the same cache sets. */
  int64_t tiles = tn_volume(job->boxes.size) / tn_volume(job->unit);
  job->input_point_stride = tiles * tn_round_up(job->patch_channels, TN_PANEL) + TN_PANEL;
  job->output_point_stride = tiles * job->layout.width + TN_PANEL;
  return true;
}

/* Estimates the time for each pair of an input and an output channel. With few tiles, it is that of fetching the
   weights from memory. */
static double cost_of(const tn_tensor *output, int tile) {
  double tiles = (double)(output->shape[TN_BATCH] * output->shape[TN_DEPTH]);
  for (int dim = TN_HEIGHT; dim <= TN_WIDTH; dim++) tiles *= (double)tn_divide_up(output->shape[dim], tile);
  double least_tiles = (double)(2 * TN_ACTIVE_BUILD(tn_panels)->lanes);
  return tn_winograd_points(tile) * (tiles > least_tiles ? tiles : least_tiles);
}

/* Gives 1 where Winograd's method does not apply or pay. Transforming weights pays only if they can be kept. */
static int winograd_tile(const tn_conv3d *problem) {
  const int64_t *weight = problem->weight.shape;
  if (!tn_can_keep_panels(&problem->weight) || weight[TN_DEPTH] != 1) return 1;
  if (weight[TN_WEIGHT_OUTPUT] < WINOGRAD_CHANNELS || weight[TN_CHANNEL] < WINOGRAD_CHANNELS) return 1;
  for (int dim = TN_HEIGHT; dim <= TN_WIDTH; dim++) {
    if (weight[dim] != 3 || problem->along[dim].stride != 1 || problem->along[dim].dilation != 1) return 1;
  }
  int best = cost_of(&problem->output, 2) < cost_of(&problem->output, 1) ? 2 : 1;
  return cost_of(&problem->output, 4) < cost_of(&problem->output, best) ? 4 : best;
}

tn_status tn_convolve_in_panels(tn_context *context, const tn_conv3d *problem, bool *done) {
  if (is_better_unpacked(problem)) return TN_OK;
  plan job;
  int tile = winograd_tile(problem);
  if (tile > 1 && make_plan(context, problem, tile, &job)) {
    TN_TRY(run_plan(context, &job));
    /* The transforms carry an infinity or a NaN over its whole tile, so the direct method then starts afresh. */
    *done = !job.met_non_finite;
    if (*done) return TN_OK;
  }
  *done = make_plan(context, problem, 1, &job);
  return *done ? run_plan(context, &job) : TN_OK;
}
