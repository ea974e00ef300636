/* Depthwise convolution of channels-last float32 images. It does so little with each element that copying them to a
   patch would double its time, so it reads and writes them where they lie. */
#include <math.h>
#include <string.h>

#include "core/pool.h"
#include "kernels/conv/convolution.h"
#include "prims/conv/box.h"
#include "prims/conv/packing.h"

enum { MOST_TAPS = 256, MOST_CHANNELS = 1 << 14, TASK_PRODUCTS = 1 << 17 };

typedef struct {
  tn_conv3d problem;
  tn_depthwise_line line; /* all but its pixels */
  const float *zeros;     /* a pixel of padding */
  int64_t pixels_in_task;
} plan;

static int64_t position(const tn_conv3d *problem, int dim, int64_t output, int64_t tap) {
  return problem->along[dim].origin + output * problem->along[dim].stride + tap * problem->along[dim].dilation;
}

static bool is_inside(const tn_tensor *image, int dim, int64_t index) {
  return index >= 0 && index < image->shape[dim];
}

/* How many outputs along the width, from `first` and at most `count`, have the same taps in the padding. */
static int64_t alike_outputs(const tn_conv3d *problem, int64_t first, int64_t count) {
  int64_t width = problem->input.shape[TN_WIDTH], stride = problem->along[TN_WIDTH].stride;
  for (int64_t tap = 0; tap < problem->weight.shape[TN_WIDTH] && count > 1; tap++) {
    int64_t index = position(problem, TN_WIDTH, first, tap), edge = index < 0 ? 0 : width;
    if (index < edge && index + (count - 1) * stride >= edge) count = tn_divide_up(edge - index, stride);
  }
  return count;
}

static void list_taps(const plan *job, tn_extent first, int64_t count, tn_tap_line *taps) {
  const tn_conv3d *problem = &job->problem;
  const tn_tensor *input = &problem->input;
  const int64_t *shape = problem->weight.shape, *strides = input->strides;
  const float *image = (const float *)input->data + first.at[0] * strides[TN_BATCH];
  for (int64_t i = 0; i < shape[TN_DEPTH]; i++) {
    for (int64_t j = 0; j < shape[TN_HEIGHT]; j++) {
      int64_t layer = position(problem, TN_DEPTH, first.at[1], i), row = position(problem, TN_HEIGHT, first.at[2], j);
      bool has_row = is_inside(input, TN_DEPTH, layer) && is_inside(input, TN_HEIGHT, row);
      for (int64_t k = 0; k < shape[TN_WIDTH]; k++, taps++) {
        int64_t column = position(problem, TN_WIDTH, first.at[3], k);
        *taps = (tn_tap_line){job->zeros, 0};
        if (!has_row || !is_inside(input, TN_WIDTH, column)) continue;
        taps->first = image + layer * strides[TN_DEPTH] + row * strides[TN_HEIGHT] + column * strides[TN_WIDTH];
        if (count > 1) taps->step = problem->along[TN_WIDTH].stride * strides[TN_WIDTH];
      }
    }
  }
}

/* Pixels are numbered in row-major order. */
static void run_task(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_conv3d *problem = &job->problem;
  const int64_t *shape = problem->output.shape;
  tn_tap_line taps[MOST_TAPS];
  tn_depthwise_line line = job->line;
  line.taps = taps;
  int64_t number = task * job->pixels_in_task;
  int64_t left = tn_min(job->pixels_in_task, tn_pixel_count(&problem->output) - number);
  tn_extent pixel;
  for (int d = TN_BOX_DIMS - 1; d >= 0; number /= shape[tn_dim_of_box(d--)])
    pixel.at[d] = number % shape[tn_dim_of_box(d)];
  for (; left > 0; left -= line.count) {
    line.count = alike_outputs(problem, pixel.at[3], tn_min(left, shape[TN_WIDTH] - pixel.at[3]));
    list_taps(job, pixel, line.count, taps);
    line.output = (float *)tn_pixels_of(&problem->output, pixel, 0, 0).data;
    if (problem->addend.data) line.addend = (const float *)tn_pixels_of(&problem->addend, pixel, 0, 0).data;
    TN_ACTIVE_BUILD(tn_convolution)->convolve_depthwise(&line);
    pixel.at[3] += line.count;
    for (int d = TN_BOX_DIMS - 1; d > 0 && pixel.at[d] == shape[tn_dim_of_box(d)]; d--) {
      pixel.at[d] = 0;
      pixel.at[d - 1]++;
    }
  }
}

static bool has_dense_float_groups(const tn_tensor *image) {
  return image->dtype == TN_FLOAT32 && image->strides[TN_GROUP] == 1 && tn_is_aligned(image) && tn_numel(image) > 0;
}

static bool suits(const tn_conv3d *problem) {
  int64_t channels = problem->output.shape[TN_GROUP], taps = tn_spatial_size(&problem->weight);
  if (!tn_is_depthwise(problem) || channels % (TN_PANEL / 2) != 0 || channels > MOST_CHANNELS) return false;
  if (taps == 0 || taps > MOST_TAPS) return false;
  if (isnan(tn_bound_or(problem->low, 0)) || isnan(tn_bound_or(problem->high, 0))) return false;
  if (problem->addend.data && !has_dense_float_groups(&problem->addend)) return false;
  return has_dense_float_groups(&problem->input) && has_dense_float_groups(&problem->output);
}

static tn_status gather_constants(tn_context *context, plan *job) {
  const tn_tensor *weight = &job->problem.weight;
  int64_t channels = job->line.channels, pixel_bytes = tn_round_up(channels, TN_PANEL) * (int64_t)sizeof(float);
  char *zeros;
  TN_TRY(
      tn_workspace(context, 2 * pixel_bytes + (tn_can_keep_panels(weight) ? 0 : tn_panels_bytes(weight, 1)), &zeros));
  char *bias = zeros + pixel_bytes, *panels = bias + pixel_bytes;
  memset(zeros, 0, (size_t)pixel_bytes);
  job->zeros = job->line.bias = (const float *)zeros;
  if (job->problem.bias.data) {
    tn_copy_matrix(tn_dense_matrix(bias, TN_FLOAT32, channels), tn_matrix_transposed(job->problem.bias), 1, channels);
    job->line.bias = (const float *)bias;
  }
  if (tn_can_keep_panels(weight)) return tn_kept_panels(context, weight, 1, &job->line.weights);
  job->line.weights = (const float *)panels;
  return tn_pack_panels(context, weight, (float *)panels);
}

tn_status tn_convolve_depthwise(tn_context *context, const tn_conv3d *problem, bool *done) {
  *done = suits(problem);
  if (!*done) return TN_OK;
  plan job = {.problem = *problem};
  tn_groups_as_channels(&job.problem);
  job.line = (tn_depthwise_line){
      .low = tn_bound_or(problem->low, -INFINITY),
      .high = tn_bound_or(problem->high, INFINITY),
      .tap_count = tn_spatial_size(&problem->weight),
      .addend_stride = problem->addend.strides[TN_WIDTH],
      .output_stride = problem->output.strides[TN_WIDTH],
      .channels = problem->output.shape[TN_GROUP],
  };
  TN_TRY(gather_constants(context, &job));

  enum { SHORT_ROW = 24 };
  int64_t width = problem->output.shape[TN_WIDTH];
  int64_t pixels = tn_divide_up(TASK_PRODUCTS, job.line.channels * job.line.tap_count);
  job.pixels_in_task = tn_round_up(pixels, width <= tn_max(2 * pixels, SHORT_ROW) ? width : 6);
  int64_t tasks = tn_divide_up(tn_pixel_count(&problem->output), job.pixels_in_task);
  return tn_parallel(context, tn_conv3d_threads(context, problem, tasks), tasks, run_task, &job);
}
