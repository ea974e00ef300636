/* Depthwise convolution of channels-last float32 images. It does so little with each element that copying them to a
   patch would double its time, so it reads and writes them where they lie, a strip of pixels at a time. */
#include "kernels/conv/depthwise.h"

#include <string.h>

#include "core/pool.h"
#include "prims/conv/box.h"
#include "prims/conv/epilogue.h"
#include "prims/conv/packing.h"

enum { MOST_TAPS = 256, MOST_CHANNELS = 1 << 14, TASK_PRODUCTS = 1 << 17 };

typedef struct {
  tn_conv3d problem;
  tn_depthwise_strip strip; /* all but its pixels */
  tn_finishing finishing;
  const float *zeros; /* a pixel of padding */
  int64_t strips_in_row, strips_in_task, strip_count;
  int64_t inner_end; /* the first column of the output that reads beyond the end of a row */
} plan;

static int64_t position(const tn_conv3d *problem, int dim, int64_t output, int64_t tap) {
  return problem->along[dim].origin + output * problem->along[dim].stride + tap * problem->along[dim].dilation;
}

static bool is_inside(const tn_tensor *image, int dim, int64_t index) {
  return index >= 0 && index < image->shape[dim];
}

/* Lists `count` pixels of a row of the input, `step` apart. The row is NULL if it lies in the padding. */
static void list_line(const plan *job, const float *row, int64_t column, int64_t step, int64_t count,
                      const float **sources) {
  int64_t width = row ? job->problem.input.shape[TN_WIDTH] : 0, stride = job->problem.input.strides[TN_WIDTH];
  if (column >= 0 && column + (count - 1) * step < width) {
    for (int64_t i = 0; i < count; i++) sources[i] = row + (column + i * step) * stride;
    return;
  }
  for (int64_t i = 0; i < count; i++, column += step) {
    sources[i] = (uint64_t)column < (uint64_t)width ? row + column * stride : job->zeros;
  }
}

static void list_sources(const plan *job, tn_extent first, const float **sources) {
  const tn_conv3d *problem = &job->problem;
  const tn_tensor *input = &problem->input;
  const int64_t *shape = problem->weight.shape, *strides = input->strides;
  const float *image = (const float *)input->data + first.at[0] * strides[TN_BATCH];
  int64_t taps = job->strip.line_taps, span = (job->strip.size - 1) * job->strip.step + taps;
  int64_t step = taps > 1 ? 1 : problem->along[TN_WIDTH].stride;
  for (int64_t i = 0; i < shape[TN_DEPTH]; i++) {
    for (int64_t j = 0; j < shape[TN_HEIGHT]; j++) {
      int64_t layer = position(problem, TN_DEPTH, first.at[1], i), row = position(problem, TN_HEIGHT, first.at[2], j);
      bool has_row = is_inside(input, TN_DEPTH, layer) && is_inside(input, TN_HEIGHT, row);
      const float *line = has_row ? image + layer * strides[TN_DEPTH] + row * strides[TN_HEIGHT] : NULL;
      for (int64_t k = 0; k < shape[TN_WIDTH]; k += taps, sources += span) {
        list_line(job, line, position(problem, TN_WIDTH, first.at[3], k), step, span, sources);
      }
    }
  }
}

/* Counts the whole strips from `first` along its row that read no padding, and so differ only by a distance. */
static int64_t count_inner_strips(const plan *job, tn_extent first) {
  const tn_conv3d *problem = &job->problem;
  for (int d = 1; d < TN_BOX_DIMS; d++) {
    int dim = tn_dim_of_box(d);
    int64_t end = position(problem, dim, first.at[d], problem->weight.shape[dim] - 1);
    if (position(problem, dim, first.at[d], 0) < 0 || end >= problem->input.shape[dim]) return 0;
  }
  return (job->inner_end - first.at[3]) / job->strip.size;
}

/* Strips are numbered in row-major order. */
static void run_task(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_tensor *output = &job->problem.output;
  const float *sources[MOST_TAPS * TN_STRIP_PIXELS];
  int64_t pixels[TN_STRIP_PIXELS], number = task * job->strips_in_task;
  tn_depthwise_strip strip = job->strip;
  strip.sources = sources;
  strip.pixels = pixels;
  tn_extent first = {.at[3] = number % job->strips_in_row * strip.size};
  for (int64_t d = 2, rest = number / job->strips_in_row; d >= 0; rest /= output->shape[tn_dim_of_box((int)d--)]) {
    first.at[d] = rest % output->shape[tn_dim_of_box((int)d)];
  }
  for (int64_t left = tn_min(job->strips_in_task, job->strip_count - number); left > 0; left -= strip.repeats) {
    int64_t start = 0;
    for (int d = 0; d < TN_BOX_DIMS; d++) start += first.at[d] * output->strides[tn_dim_of_box(d)];
    strip.count = tn_min(strip.size, output->shape[TN_WIDTH] - first.at[3]);
    for (int64_t i = 0; i < strip.count; i++) pixels[i] = start + i * output->strides[TN_WIDTH];
    strip.repeats = tn_clamp(count_inner_strips(job, first), 1, left);
    list_sources(job, first, sources);
    TN_ACTIVE_BUILD(tn_depthwise)->convolve(&strip);
    first.at[3] += strip.count * strip.repeats;
    for (int d = TN_BOX_DIMS - 1; d > 0 && first.at[d] == output->shape[tn_dim_of_box(d)]; d--) {
      first.at[d] = 0;
      first.at[d - 1]++;
    }
  }
}

static bool has_dense_float_groups(const tn_tensor *image) {
  return image->dtype == TN_FLOAT32 && image->strides[TN_GROUP] == 1 && tn_is_aligned(image) && tn_numel(image) > 0;
}

static bool suits(const tn_conv3d *problem) {
  int64_t taps = tn_spatial_size(&problem->weight);
  if (!tn_is_depthwise(problem) || problem->output.shape[TN_GROUP] > MOST_CHANNELS) return false;
  if (taps == 0 || taps > MOST_TAPS || !tn_can_finish(problem)) return false;
  const tn_tensor *addend = &problem->addend;
  if (addend->data && !(has_dense_float_groups(addend) && tn_same_strides(addend, &problem->output))) return false;
  return has_dense_float_groups(&problem->input) && has_dense_float_groups(&problem->output);
}

static tn_status gather_constants(tn_context *context, plan *job) {
  const tn_conv3d *problem = &job->problem;
  int64_t pixel_bytes = tn_round_up(job->strip.channels, TN_PANEL) * (int64_t)sizeof(float);
  int64_t finishing_bytes = tn_finishing_bytes(problem);
  char *memory;
  TN_TRY(tn_workspace(context, pixel_bytes + finishing_bytes + tn_panels_scratch_bytes(&problem->weight), &memory));
  job->zeros = memset(memory, 0, (size_t)pixel_bytes);
  job->finishing = tn_finishing_of(problem, memory + pixel_bytes);
  job->finishing.addend = (const float *)problem->addend.data;
  job->finishing.output = (float *)problem->output.data;
  tn_panel_layout layout = {&problem->weight, TN_PANEL, 1};
  return tn_get_panels(context, &layout, memory + pixel_bytes + finishing_bytes, &job->strip.weights);
}

tn_status tn_convolve_depthwise(tn_context *context, const tn_conv3d *problem, bool *done) {
  *done = suits(problem);
  if (!*done) return TN_OK;
  plan job = {.problem = *problem};
  tn_groups_as_channels(&job.problem);
  tn_sliding along = problem->along[TN_WIDTH];
  int64_t width = problem->output.shape[TN_WIDTH], taps = tn_spatial_size(&problem->weight);
  bool shares_sources = along.dilation == 1 && tn_has_strip_loop(problem->weight.shape[TN_WIDTH], along.stride);
  job.strips_in_row = tn_divide_up(width, TN_STRIP_PIXELS);
  job.strip = (tn_depthwise_strip){
      .line_taps = shares_sources ? problem->weight.shape[TN_WIDTH] : 1,
      .step = shares_sources ? along.stride : 1,
      .channels = problem->output.shape[TN_GROUP],
      .size = tn_max(tn_divide_up(width, job.strips_in_row), TN_STRIP_PIXELS - 1),
      .finishing = &job.finishing,
  };
  job.strip.lines = taps / job.strip.line_taps;
  int64_t room = problem->input.shape[TN_WIDTH] - position(problem, TN_WIDTH, 0, problem->weight.shape[TN_WIDTH] - 1);
  job.inner_end = tn_min(width, tn_divide_up(tn_max(room, 0), along.stride));
  if (job.inner_end > job.strip.size) {
    job.strip.source_step = job.strip.size * along.stride * problem->input.strides[TN_WIDTH];
    job.strip.pixel_step = job.strip.size * problem->output.strides[TN_WIDTH];
  }
  TN_TRY(gather_constants(context, &job));

  job.strip_count = tn_pixel_count(&problem->output) / width * job.strips_in_row;
  job.strips_in_task = tn_divide_up(TASK_PRODUCTS, job.strip.channels * taps * TN_STRIP_PIXELS);
  int64_t tasks = tn_divide_up(job.strip_count, job.strips_in_task);
  return tn_parallel(context, tn_conv3d_threads(context, problem, tasks), tasks, run_task, &job);
}
