/* The tuned float32 correlation. A task makes one panel of output channels for one box of pixels. Its worker first
   copies the input that the box reads to a padded, channels-last patch, and keeps that for the following panels. */
#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "kernels/convolution.h"
#include "prims/copy.h"
#include "prims/correlation_box.h"

enum {
  PATCH_FLOATS = 48 << 10, /* a patch should leave room in the second-level cache */
  LARGEST_PATCH = 2 << 20, /* floats. Far-flung windows are better unfolded. */
  DEEPEST_SUM = 1 << 16,   /* products for one output, beyond which the order of summing would cost accuracy */
  WINOGRAD_CHANNELS = 16,  /* with fewer, the transforms cost more than they save */
  WINOGRAD_TILES = 12,     /* with fewer, reading the weights takes longer than using them */
};

typedef struct {
  tn_correlation problem;
  const tn_convolution_kernels *kernels;
  bool is_depthwise; /* the groups then stand in the place of the channels */
  int tile;          /* Winograd's, or 1 */
  tn_extent box, box_counts, patch;
  int64_t patch_channels, groups, panels;
  int64_t depth; /* the rows of a panel of weights */
  int64_t input_point_stride, output_point_stride;
  const float *weights;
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
  int32_t *windows;
  float *patch, *sums, *addend, *input_points, *output_points;
} worker_state;

/* A task's part of the output. */
typedef struct {
  tn_extent corner, extent;
  tn_extent padded; /* to whole tiles */
  int64_t window_count, group, channel, width;
} part;

static int point_count(int tile) { return (tile + 2) * (tile + 2); }
static int64_t tiles_in(const plan *job, tn_extent box) { return tn_volume(box) / (job->tile * job->tile); }

/* Lists where each pixel's window starts, or each tile's first pixel, in a layout of these strides. */
static void list_windows(tn_extent counts, const int64_t *steps, int32_t *windows) {
  for (int64_t image = 0; image < counts.at[0]; image++) {
    for (int64_t layer = 0; layer < counts.at[1]; layer++) {
      for (int64_t row = 0; row < counts.at[2]; row++) {
        int64_t start = image * steps[0] + layer * steps[1] + row * steps[2];
        for (int64_t column = 0; column < counts.at[3]; column++) *windows++ = (int32_t)(start + column * steps[3]);
      }
    }
  }
}

static void stage(const plan *job, const part *own, worker_state *state) {
  const tn_correlation *problem = &job->problem;
  tn_pixels patch = tn_dense_pixels(state->patch, job->patch, job->patch_channels);
  int64_t channels = job->is_depthwise ? own->width : job->patch_channels;
  tn_fill_patch(problem, own->corner, own->padded, own->group, job->is_depthwise ? own->channel : 0, channels, patch);

  tn_extent counts = own->padded;
  int64_t steps[TN_BOX_DIMS] = {patch.strides[0]};
  for (int d = 1; d < TN_BOX_DIMS; d++) {
    int tile = tn_dim_of_box(d) == TN_DEPTH ? 1 : job->tile;
    counts.at[d] /= tile;
    steps[d] = patch.strides[d] * problem->along[tn_dim_of_box(d)].stride * tile;
  }
  list_windows(counts, steps, state->windows);
  if (job->tile == 1) return;

  /* From here on a window is a tile's channels at one point. */
  tn_winograd_layout layout = {job->tile, job->input_point_stride, patch.strides[2], patch.strides[3]};
  for (int64_t i = 0; i < own->window_count; i++) {
    int64_t start = i * tn_round_up(channels, TN_PANEL);
    job->kernels->window_to_points(&layout, state->patch + state->windows[i], channels, state->input_points + start);
    state->windows[i] = (int32_t)start;
  }
}

static void multiply_by_winograd(plan *job, const part *own, const worker_state *state, tn_panel_product product) {
  product.width = TN_PANEL;
  for (int point = 0; point < point_count(job->tile); point++) {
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
  const tn_correlation *problem = &job->problem;
  tn_pixels sums = tn_dense_pixels(state->sums, own->padded, TN_PANEL), addend = {0};
  tn_pixels output = tn_pixels_of(&problem->output, own->corner, own->group, own->channel);
  if (problem->addend.data) addend = tn_pixels_of(&problem->addend, own->corner, own->group, own->channel);
  if (addend.data && !has_whole_panels(&addend, own->width)) {
    tn_pixels staged = tn_dense_pixels(state->addend, own->padded, TN_PANEL);
    tn_copy_pixels(staged, addend, own->extent, own->width);
    addend = staged;
  }
  bool is_direct = has_whole_panels(&output, own->width);
  tn_pixels target = is_direct ? output : sums;

  tn_panel_finish line = {.low = job->low, .high = job->high, .count = own->extent.at[3]};
  line.addend_stride = addend.strides[3];
  line.output_stride = target.strides[3];
  if (problem->bias.data) {
    int64_t first = own->group * problem->output.shape[TN_CHANNEL] + own->channel;
    tn_copy_matrix(tn_dense_matrix(line.bias, TN_FLOAT32, 1), tn_matrix_from(problem->bias, first, 0), own->width, 1);
  }
  for (int64_t image = 0; image < own->extent.at[0]; image++) {
    for (int64_t layer = 0; layer < own->extent.at[1]; layer++) {
      for (int64_t row = 0; row < own->extent.at[2]; row++) {
        line.sums = (float *)tn_line_of(&sums, image, layer, row).data;
        line.addend = addend.data ? (float *)tn_line_of(&addend, image, layer, row).data : NULL;
        line.output = (float *)tn_line_of(&target, image, layer, row).data;
        job->kernels->finish(&line);
      }
    }
  }
  if (!is_direct) tn_copy_pixels(output, sums, own->extent, own->width);
}

static part part_of(const plan *job, int64_t task) {
  const tn_tensor *output = &job->problem.output;
  part own = {.channel = task % job->panels * TN_PANEL, .group = task / job->panels % job->groups};
  own.width = tn_min(TN_PANEL, output->shape[TN_CHANNEL] - own.channel);
  int64_t box = task / job->panels / job->groups;
  for (int d = TN_BOX_DIMS - 1; d >= 0; box /= job->box_counts.at[d--]) {
    int dim = tn_dim_of_box(d);
    own.corner.at[d] = box % job->box_counts.at[d] * job->box.at[d];
    own.extent.at[d] = tn_min(job->box.at[d], output->shape[dim] - own.corner.at[d]);
    own.padded.at[d] = tn_round_up(own.extent.at[d], dim >= TN_HEIGHT ? job->tile : 1);
  }
  own.window_count = tiles_in(job, own.padded);
  return own;
}

static void run_task(void *shared, int64_t task, int worker) {
  plan *job = shared;
  worker_state *state = (worker_state *)(job->scratch + worker * job->scratch_bytes);
  part own = part_of(job, task);
  int64_t patch = job->is_depthwise ? task : task / job->panels;
  if (state->held != patch) stage(job, &own, state);
  state->held = patch;
  tn_panel_product product = {
      .source = state->patch,
      .windows = state->windows,
      .window_count = own.window_count,
      .runs = job->runs,
      .run_count = job->run_count,
      .weights = job->weights + task % (job->groups * job->panels) * job->depth * TN_PANEL,
      .width = own.width,
      .sums = state->sums,
  };
  if (job->tile > 1) multiply_by_winograd(job, &own, state, product);
  else if (job->is_depthwise) job->kernels->multiply_depthwise(&product);
  else job->kernels->multiply(&product);
  finish(job, &own, state);
}

/* Appends `length` floats at `start`, to the last run where they continue it. */
static void add_runs(plan *job, int64_t start, int64_t length) {
  while (length > 0) {
    tn_run *run = &job->runs[job->run_count];
    bool continues = job->run_count > 0 && !job->is_depthwise && run[-1].start + run[-1].length == start &&
                     run[-1].length < TN_LONGEST_RUN;
    if (continues) run--;
    else job->runs[job->run_count++] = (tn_run){(int32_t)start, 0};
    int64_t added = tn_min(length, TN_LONGEST_RUN - run->length);
    run->length += (int32_t)added;
    start += added;
    length -= added;
  }
}

static void list_runs(plan *job) {
  const int64_t *taps = job->problem.weight.shape;
  const tn_sliding *along = job->problem.along;
  tn_pixels patch = tn_dense_pixels(NULL, job->patch, job->patch_channels);
  for (int64_t tap = 0; tap < (job->tile > 1 ? 1 : tn_spatial_size(&job->problem.weight)); tap++) {
    int64_t start = 0, rest = tap;
    for (int d = TN_BOX_DIMS - 1; d > 0; d--) {
      int dim = tn_dim_of_box(d);
      start += rest % taps[dim] * along[dim].dilation * patch.strides[d];
      rest /= taps[dim];
    }
    add_runs(job, start, job->patch_channels);
  }
}

static int64_t packed_bytes(const plan *job, int64_t depth) {
  return job->groups * job->panels * depth * TN_PANEL * (int64_t)sizeof(float);
}

/* Lays the weights out as [group, panel, tap, channel, TN_PANEL], with zeros to fill the last panel. */
static tn_status pack_taps(tn_context *context, const plan *job, float *packed) {
  const tn_tensor *weight = &job->problem.weight;
  const int64_t *shape = weight->shape, *strides = weight->strides;
  int64_t outputs = shape[TN_WEIGHT_OUTPUT], depth = shape[TN_CHANNEL] * tn_spatial_size(weight);
  tn_tensor source = {
      .data = weight->data,
      .dtype = weight->dtype,
      .ndim = 7,
      .shape = {job->groups, job->panels, shape[3], shape[4], shape[5], shape[TN_CHANNEL], TN_PANEL},
      .strides = {strides[0], strides[1] * TN_PANEL, strides[3], strides[4], strides[5], strides[2], strides[1]},
  };
  tn_tensor target;
  TN_TRY(tn_shape(&target, TN_FLOAT32, source.shape, source.ndim, &context->error));
  target.data = (char *)packed;
  if (outputs % TN_PANEL != 0) memset(packed, 0, (size_t)packed_bytes(job, depth));
  source.shape[1] = target.shape[1] = outputs / TN_PANEL;
  TN_TRY(tn_copy(context, &target, &source));
  if (outputs % TN_PANEL == 0) return TN_OK;

  tn_advance(&source, source.shape[1] * source.strides[1]);
  tn_advance(&target, target.shape[1] * target.strides[1]);
  source.shape[1] = target.shape[1] = 1;
  source.shape[6] = target.shape[6] = outputs % TN_PANEL;
  return tn_copy(context, &target, &source);
}

/* Lays them out as [group, panel, point, channel, TN_PANEL]. */
static tn_status pack_points(tn_context *context, const plan *job, float *packed) {
  int64_t channels = job->patch_channels;
  tn_storage *taps;
  TN_TRY(tn_storage_allocate(context->heap, packed_bytes(job, 9 * channels), &taps, &context->error));
  tn_status status = pack_taps(context, job, (float *)taps->data);
  for (int64_t panel = 0; status == TN_OK && panel < job->groups * job->panels; panel++) {
    const float *from = (const float *)taps->data + panel * 9 * channels * TN_PANEL;
    job->kernels->weights_to_points(job->tile, from, channels, packed + panel * job->depth * TN_PANEL);
  }
  tn_storage_release(taps);
  return status;
}

static bool is_frozen(const tn_tensor *tensor) { return tensor->storage && tensor->storage->frozen; }

static tn_status use_kept_weights(tn_context *context, plan *job) {
  static const char packer;
  const tn_tensor *weight = &job->problem.weight;
  tn_packing packing = tn_packing_of(weight, &packer, (uint64_t)job->tile);
  const tn_storage *kept = tn_storage_find_packed(weight->storage, packing);
  if (!kept) {
    tn_storage *packed;
    TN_TRY(tn_storage_allocate(context->heap, packed_bytes(job, job->depth), &packed, &context->error));
    tn_status status = (job->tile > 1 ? pack_points : pack_taps)(context, job, (float *)packed->data);
    if (status != TN_OK) {
      tn_storage_release(packed);
      return status;
    }
    tn_storage_keep_packed(weight->storage, packing, packed);
    kept = packed;
  }
  job->weights = (const float *)kept->data;
  return TN_OK;
}

/* Hands out the next `bytes` of `memory`, which is NULL while sizes are only being added up. */
static void *carve(char *memory, int64_t *used, int64_t bytes) {
  void *piece = memory ? memory + *used : NULL;
  *used += tn_round_up(bytes, 64);
  return piece;
}

/* Gives the bytes that a worker needs. */
static int64_t lay_out_worker(const plan *job, char *memory) {
  int64_t used = 0, size = sizeof(float), pixels = tn_volume(job->box);
  int64_t points = job->tile > 1 ? point_count(job->tile) : 0;
  worker_state *head = carve(memory, &used, sizeof(worker_state)), state = {.held = -1};
  state.windows = carve(memory, &used, pixels * (int64_t)sizeof(int32_t));
  state.patch = carve(memory, &used, (tn_volume(job->patch) * job->patch_channels + TN_PANEL) * size);
  state.sums = carve(memory, &used, pixels * TN_PANEL * size);
  state.addend = carve(memory, &used, pixels * TN_PANEL * size);
  state.input_points = carve(memory, &used, points * job->input_point_stride * size);
  state.output_points = carve(memory, &used, points * job->output_point_stride * size);
  if (head) *head = state;
  return used;
}

static tn_status run_plan(tn_context *context, plan *job) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t tasks = tn_volume(job->box_counts) * job->groups * job->panels;
  int threads = tn_correlation_threads(context, &job->problem, tasks);
  int64_t most_runs = tn_spatial_size(weight) * (job->patch_channels / TN_LONGEST_RUN + 2);
  int64_t run_bytes = tn_round_up(most_runs * (int64_t)sizeof(tn_run), 64);
  int64_t weight_bytes = is_frozen(weight) ? 0 : packed_bytes(job, job->depth);
  job->scratch_bytes = lay_out_worker(job, NULL);
  char *memory;
  TN_TRY(tn_workspace(context, run_bytes + weight_bytes + threads * job->scratch_bytes, &memory));

  job->runs = (tn_run *)memory;
  job->weights = (float *)(memory + run_bytes);
  job->scratch = memory + run_bytes + weight_bytes;
  TN_TRY(is_frozen(weight) ? use_kept_weights(context, job) : pack_taps(context, job, (float *)job->weights));
  list_runs(job);
  for (int worker = 0; worker < threads; worker++) lay_out_worker(job, job->scratch + worker * job->scratch_bytes);
  tn_parallel(threads, tasks, run_task, job);
  return TN_OK;
}

static float bound_or(const tn_value *bound, float otherwise) {
  if (bound) tn_store_number(bound, TN_FLOAT32, &otherwise);
  return otherwise;
}

static tn_box_limits limits_for(const plan *job) {
  int64_t tile = job->tile, patch_pixels = PATCH_FLOATS / job->patch_channels;
  if (tile > 1) return (tn_box_limits){{{1, 1, tile, tile}}, 16 * tile * tile, 36 * tile * tile, patch_pixels};
  return (tn_box_limits){{{1, 1, 1, 1}}, 48, job->is_depthwise ? 1024 : 512, patch_pixels};
}

/* Gives false if the problem does not suit. */
static bool make_plan(const tn_correlation *given, int tile, plan *job) {
  *job = (plan){.problem = *given, .kernels = TN_ACTIVE_BUILD(tn_convolution), .tile = tile};
  tn_correlation *problem = &job->problem;
  const int64_t *shape = problem->weight.shape;
  job->is_depthwise = shape[TN_WEIGHT_GROUP] > 1 && shape[TN_WEIGHT_OUTPUT] == 1 && shape[TN_CHANNEL] == 1;
  if (job->is_depthwise) {
    tn_swap_dims(&problem->weight, TN_WEIGHT_GROUP, TN_WEIGHT_OUTPUT);
    tn_swap_dims(&problem->input, TN_GROUP, TN_CHANNEL);
    tn_swap_dims(&problem->output, TN_GROUP, TN_CHANNEL);
    tn_swap_dims(&problem->addend, TN_GROUP, TN_CHANNEL);
  }
  job->groups = shape[TN_WEIGHT_GROUP];
  job->panels = tn_divide_up(shape[TN_WEIGHT_OUTPUT], TN_PANEL);
  job->patch_channels = job->is_depthwise ? TN_PANEL : shape[TN_CHANNEL];
  job->depth = shape[TN_CHANNEL] * (tile > 1 ? point_count(tile) : tn_spatial_size(&problem->weight));
  job->low = bound_or(problem->low, -INFINITY);
  job->high = bound_or(problem->high, INFINITY);
  if (job->depth == 0 || job->depth > DEEPEST_SUM || isnan(job->low) || isnan(job->high)) return false;

  tn_box_limits limits = limits_for(job);
  job->box = tn_choose_box(problem, &limits);
  job->patch = tn_patch_extent(problem, job->box);
  if (tn_volume(job->patch) > LARGEST_PATCH / job->patch_channels) return false;
  for (int d = 0; d < TN_BOX_DIMS; d++) {
    job->box_counts.at[d] = tn_divide_up(problem->output.shape[tn_dim_of_box(d)], job->box.at[d]);
  }
  /* The spare panel keeps the points from falling into the same cache sets. */
  job->input_point_stride = tiles_in(job, job->box) * tn_round_up(job->patch_channels, TN_PANEL) + TN_PANEL;
  job->output_point_stride = (tiles_in(job, job->box) + 1) * TN_PANEL;
  return true;
}

/* Gives 1 where Winograd's method does not apply or pay. Transforming weights pays only if they can be kept. */
static int winograd_tile(const tn_correlation *problem) {
  const int64_t *weight = problem->weight.shape, *output = problem->output.shape;
  if (!is_frozen(&problem->weight) || weight[TN_DEPTH] != 1) return 1;
  if (weight[TN_WEIGHT_OUTPUT] < WINOGRAD_CHANNELS || weight[TN_CHANNEL] < WINOGRAD_CHANNELS) return 1;
  int64_t large_tiles = output[TN_BATCH] * output[TN_DEPTH];
  for (int dim = TN_HEIGHT; dim <= TN_WIDTH; dim++) {
    if (weight[dim] != 3 || output[dim] < 3 || problem->along[dim].stride != 1) return 1;
    if (problem->along[dim].dilation != 1) return 1;
    large_tiles *= tn_divide_up(output[dim], 4);
  }
  return large_tiles >= WINOGRAD_TILES ? 4 : 2;
}

tn_status tn_correlate_in_panels(tn_context *context, const tn_correlation *problem, bool *done) {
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
