/* Depthwise convolution of float32 images whose rows are dense. Transposing them to put channels side by side would
   take longer than the arithmetic, so it runs along the rows of one channel, from a band of them that is copied and
   padded. */
#include <string.h>

#include "core/pool.h"
#include "kernels/conv/depthwise.h"
#include "prims/conv/conv3d.h"

enum { MOST_TAPS = 256, LONGEST_SIDE = 1 << 12, CACHED_PIXELS = 4096, MOST_PIXELS = 1 << 17, TASK_PRODUCTS = 1 << 17 };

typedef struct {
  const tn_conv3d *problem;
  int64_t taps[MOST_TAPS];
  int64_t band_rows, bands_in_plane, band_count, bands_in_task;
  int64_t padded_width, padded_pixels;
  float *scratch;
} plan;

static float *plane_of(const tn_tensor *image, int64_t sample, int64_t group) {
  return (float *)image->data + sample * image->strides[TN_BATCH] + group * image->strides[TN_GROUP];
}

/* The columns of padding are zeros already. */
static void fill_band(const plan *job, float *padded, const float *plane, int64_t first_row, int64_t rows) {
  const tn_conv3d *problem = job->problem;
  const tn_tensor *input = &problem->input;
  int64_t top = problem->along[TN_HEIGHT].origin + first_row * problem->along[TN_HEIGHT].stride;
  int64_t left = problem->along[TN_WIDTH].origin, width = job->padded_width,
          height = tn_input_reach(problem, TN_HEIGHT, rows);
  int64_t above = tn_clamp(-top, 0, height), below = tn_clamp(input->shape[TN_HEIGHT] - top, above, height);
  int64_t before = tn_clamp(-left, 0, width), after = tn_clamp(input->shape[TN_WIDTH] - left, before, width);
  memset(padded, 0, (size_t)(above * width) * sizeof *padded);
  memset(padded + below * width, 0, (size_t)((height - below) * width) * sizeof *padded);
  if (above == below || before == after) return;
  const float *first = plane + (top + above) * input->strides[TN_HEIGHT] + left + before;
  tn_copy_matrix(tn_dense_matrix(padded + above * width + before, TN_FLOAT32, width),
                 tn_dense_matrix((float *)first, TN_FLOAT32, input->strides[TN_HEIGHT]), below - above, after - before);
}

static void read_weights(const tn_tensor *weight, int64_t group, float *weights) {
  const int64_t *strides = weight->strides;
  tn_matrix kernel = {weight->data + group * strides[TN_WEIGHT_GROUP] * tn_dtype_size(weight->dtype), weight->dtype,
                      strides[TN_HEIGHT], strides[TN_WIDTH]};
  int64_t rows = weight->shape[TN_HEIGHT], columns = weight->shape[TN_WIDTH];
  tn_copy_matrix(tn_dense_matrix(weights, TN_FLOAT32, columns), kernel, rows, columns);
}

static void run_task(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  const tn_conv3d *problem = job->problem;
  const tn_tensor *output = &problem->output;
  float weights[MOST_TAPS], *padded = job->scratch + worker * job->padded_pixels;
  memset(padded, 0, (size_t)job->padded_pixels * sizeof *padded);
  tn_depthwise_band band = {
      .source = padded,
      .weights = weights,
      .taps = job->taps,
      .tap_count = tn_spatial_size(&problem->weight),
      .columns = output->shape[TN_WIDTH],
      .source_step = job->padded_width * problem->along[TN_HEIGHT].stride,
      .output_step = output->strides[TN_HEIGHT],
  };
  int64_t first = task * job->bands_in_task, end = tn_min(first + job->bands_in_task, job->band_count);
  for (int64_t number = first; number < end; number++) {
    int64_t plane = number / job->bands_in_plane, part = number % job->bands_in_plane, row = part * job->band_rows;
    int64_t sample = plane / output->shape[TN_GROUP], group = plane % output->shape[TN_GROUP];
    band.rows = part < job->bands_in_plane - 1 ? job->band_rows : output->shape[TN_HEIGHT] - row;
    band.output = plane_of(output, sample, group) + row * band.output_step;
    read_weights(&problem->weight, group, weights);
    if (problem->bias.data) {
      tn_copy_matrix(tn_dense_matrix(&band.bias, TN_FLOAT32, 1), tn_matrix_from(problem->bias, group, 0), 1, 1);
    }
    fill_band(job, padded, plane_of(&problem->input, sample, group), row, band.rows);
    TN_ACTIVE_BUILD(tn_depthwise)->convolve_band(&band);
  }
}

static bool has_dense_float_rows(const tn_tensor *image) {
  bool is_dense = image->shape[TN_DEPTH] == 1 && image->strides[TN_WIDTH] == 1;
  return is_dense && image->dtype == TN_FLOAT32 && tn_is_aligned(image) && tn_numel(image) > 0;
}

static bool suits(const tn_conv3d *problem) {
  bool has_only_bias = !(problem->scale.data || problem->shift.data || problem->addend.data || problem->low ||
                         problem->high || problem->has_hardswish || problem->gate);
  if (!tn_is_depthwise(problem) || !has_only_bias || problem->along[TN_WIDTH].stride != 1) return false;
  if (!has_dense_float_rows(&problem->input) || !has_dense_float_rows(&problem->output)) return false;
  if (problem->weight.shape[TN_DEPTH] != 1 || problem->along[TN_DEPTH].origin != 0) return false;
  for (int d = TN_HEIGHT; d <= TN_WIDTH; d++) {
    tn_sliding along = problem->along[d];
    if (tn_min(along.stride, along.dilation) < 1 || tn_max(along.stride, along.dilation) > LONGEST_SIDE) return false;
  }
  int64_t taps = tn_spatial_size(&problem->weight), columns = problem->output.shape[TN_WIDTH];
  bool fills_band = problem->output.shape[TN_HEIGHT] >= TN_BAND_ROWS && columns >= TN_BAND_COLUMNS;
  return fills_band && taps > 0 && taps <= MOST_TAPS && columns <= LONGEST_SIDE &&
         tn_input_reach(problem, TN_HEIGHT, 2 * TN_BAND_ROWS) * tn_input_reach(problem, TN_WIDTH, columns) <=
             MOST_PIXELS;
}

tn_status tn_convolve_depthwise_planes(tn_context *context, const tn_conv3d *problem, bool *done) {
  *done = suits(problem);
  if (!*done) return TN_OK;
  const int64_t *shape = problem->output.shape, *kernel = problem->weight.shape;
  const tn_sliding *along = problem->along;
  plan job = {.problem = problem, .padded_width = tn_input_reach(problem, TN_WIDTH, shape[TN_WIDTH])};
  for (int64_t i = 0, *tap = job.taps; i < kernel[TN_HEIGHT]; i++) {
    for (int64_t j = 0; j < kernel[TN_WIDTH]; j++)
      *tap++ = i * along[TN_HEIGHT].dilation * job.padded_width + j * along[TN_WIDTH].dilation;
  }
  /* The last band of a plane also takes the rows that are too few for another. */
  job.band_rows = tn_max(CACHED_PIXELS / (job.padded_width * along[TN_HEIGHT].stride) / TN_BAND_ROWS, 1) * TN_BAND_ROWS;
  job.bands_in_plane = (shape[TN_HEIGHT] - TN_BAND_ROWS) / job.band_rows + 1;
  int64_t most_rows = tn_min(job.band_rows + TN_BAND_ROWS, shape[TN_HEIGHT]);
  job.padded_pixels = tn_round_up(tn_input_reach(problem, TN_HEIGHT, most_rows) * job.padded_width, TN_CACHE_LINE);
  job.band_count = shape[TN_BATCH] * shape[TN_GROUP] * job.bands_in_plane;
  job.bands_in_task = tn_divide_up(TASK_PRODUCTS, most_rows * shape[TN_WIDTH] * tn_spatial_size(&problem->weight));
  int64_t tasks = tn_divide_up(job.band_count, job.bands_in_task);
  int threads = tn_conv3d_threads(context, problem, tasks);
  TN_TRY(tn_workspace(context, threads * job.padded_pixels * (int64_t)sizeof(float), (char **)&job.scratch));
  return tn_parallel(context, threads, tasks, run_task, &job);
}
