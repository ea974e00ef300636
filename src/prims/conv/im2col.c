/* The general convolution. The im2col matrix, with a row for each channel and tap and a column for each pixel, is made
   a block at a time and multiplied through the BLAS gateway. */
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "kernels/conv/panels.h"
#include "prims/conv/lines.h"
#include "prims/linalg/blas.h"

enum {
  BLOCK_BYTES = 256 << 10, /* of the im2col matrix, and of outputs */
  BLOCK_DEPTH = 288,
  BLOCK_OUTPUTS = 256,
  PARTIAL_BYTES = 4 << 20, /* for the partial sums of a weight, unless it is larger itself */
  MOST_PARTIALS = 256,
};

/* `total` indices in `count` pieces, of which all but the last have `size`. */
typedef struct {
  int64_t total, size, count;
} cut;

static cut cut_evenly(int64_t total, int64_t most) {
  int64_t count = tn_divide_up(total, tn_max(most, 1));
  if (count == 0) return (cut){0};
  int64_t size = tn_divide_up(total, count);
  return (cut){total, size, tn_divide_up(total, size)};
}

static tn_range piece_of(cut whole, int64_t i) {
  return (tn_range){i * whole.size, tn_min(whole.size, whole.total - i * whole.size)};
}

typedef struct {
  const tn_conv3d *problem;
  tn_dtype dtype; /* the compute type */
  int64_t groups;
  cut pixels, outputs;
  cut channels, taps;    /* a block has all the taps, or only one channel */
  cut shares;            /* of the blocks of pixels, each with a partial sum of the weight */
  char *weights;         /* row-major: the weight, or its partial sums */
  const tn_tensor *sums; /* if they are there already, and only need the epilogue */
  char *scratch;
  int64_t window_bytes, output_bytes;
  tn_context *context;
} plan;

/* A block of the windows: its part of the input, its taps, and the rows that those make. */
typedef struct {
  tn_image_block input;
  tn_range taps, rows;
} window_block;

static int64_t window_block_count(const plan *job) { return job->channels.count * job->taps.count; }

static window_block window_block_at(const plan *job, int64_t number, const tn_image_block *output) {
  tn_range channels = piece_of(job->channels, number / job->taps.count);
  tn_range taps = piece_of(job->taps, number % job->taps.count);
  tn_range rows = {channels.first * job->taps.total + taps.first, channels.count * taps.count};
  return (window_block){{output->group, channels, output->pixels}, taps, rows};
}

/* The weights that join two blocks, in one of the weight's partial sums. */
static tn_matrix weights_at(const plan *job, int64_t partial, const tn_image_block *output,
                            const window_block *windows) {
  tn_matrix all = tn_dense_matrix(job->weights, job->dtype, job->channels.total * job->taps.total);
  int64_t row = (partial * job->groups + output->group) * job->outputs.total + output->channels.first;
  return tn_matrix_from(all, row, windows->rows.first);
}

/* Adds a matrix, if there is one, and clamps by the bounds, if there are any. */
static void add_and_clamp(tn_matrix sums, int64_t rows, int64_t columns, const tn_finish *finish) {
  TN_ACTIVE_BUILD(tn_products)->finish[sums.dtype](&sums, rows, columns, finish);
}

/* Gives `element`, holding the bound as it would be in a tensor of `dtype`, but in the compute type. */
static const void *bound_for(const tn_value *bound, tn_dtype dtype, void *element) {
  if (!bound) return NULL;
  tn_store_number(bound, dtype, element);
  tn_value rounded = tn_load_number(element, dtype);
  tn_store_number(&rounded, tn_compute_dtype(dtype), element);
  return element;
}

/* Copies a block's part of one value for each channel to `spare`, and gives it as a column. */
static tn_matrix read_column(const plan *job, const tn_image_block *block, tn_matrix values, tn_matrix spare) {
  tn_matrix column = {spare.data, job->dtype, 1, 0};
  int64_t first = block->group * job->outputs.total + block->channels.first;
  tn_copy_matrix(column, tn_matrix_from(values, first, 0), block->channels.count, 1);
  return column;
}

static void scale_rows(float *sums, const float *factors, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t i = 0; i < columns; i++) sums[row * columns + i] *= factors[row];
  }
}

static void apply_gate(const tn_conv3d *problem, float *sums, int64_t count) {
  if (problem->gate) problem->gate(sums, &(int64_t){0}, 1, count);
  for (int64_t i = 0; problem->has_hardswish && i < count; i++) {
    float line = sums[i] * TN_HARDSWISH_SLOPE + 0.5f;
    sums[i] *= line < 0 ? 0 : line > 1 ? 1 : line;
  }
}

/* All but the gate. */
static void apply_epilogue(const plan *job, const tn_image_block *block, tn_matrix sums, tn_matrix spare) {
  const tn_conv3d *problem = job->problem;
  tn_range outputs = block->channels, pixels = block->pixels;
  if (problem->bias.data) {
    tn_matrix column = read_column(job, block, problem->bias, spare);
    add_and_clamp(sums, outputs.count, pixels.count, &(tn_finish){.addend = &column});
  }
  if (problem->scale.data) {
    tn_matrix column = read_column(job, block, problem->scale, spare);
    scale_rows((float *)sums.data, (const float *)column.data, outputs.count, pixels.count);
  }
  if (problem->shift.data) {
    tn_matrix column = read_column(job, block, problem->shift, spare);
    add_and_clamp(sums, outputs.count, pixels.count, &(tn_finish){.addend = &column});
  }
  if (problem->addend.data) {
    tn_read_block(spare, &problem->addend, block);
    add_and_clamp(sums, outputs.count, pixels.count, &(tn_finish){.addend = &spare});
  }
  if (!problem->low && !problem->high) return;
  tn_dtype dtype = problem->output.dtype;
  if (dtype != job->dtype) {
    /* A narrow integer wraps before it is clamped. */
    spare.dtype = dtype;
    tn_copy_matrix(spare, sums, outputs.count, pixels.count);
    tn_copy_matrix(sums, spare, outputs.count, pixels.count);
  }
  _Alignas(8) char low[TN_LARGEST_ELEMENT], high[TN_LARGEST_ELEMENT];
  tn_finish bounds = {.low = bound_for(problem->low, dtype, low), .high = bound_for(problem->high, dtype, high)};
  add_and_clamp(sums, outputs.count, pixels.count, &bounds);
}

/* A worker's dense matrices. */
typedef struct {
  tn_matrix windows, outputs, spare;
} worker_space;

static worker_space space_of(const plan *job, int worker, int64_t columns) {
  char *own = job->scratch + worker * (job->window_bytes + 2 * job->output_bytes);
  return (worker_space){
      .windows = tn_dense_matrix(own, job->dtype, columns),
      .outputs = tn_dense_matrix(own + job->window_bytes, job->dtype, columns),
      .spare = tn_dense_matrix(own + job->window_bytes + job->output_bytes, job->dtype, columns),
  };
}

/* Tasks are numbered by group, then pixels, then outputs. */
static void compute_outputs(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  tn_image_block output = {
      .group = task / job->outputs.count / job->pixels.count,
      .pixels = piece_of(job->pixels, task / job->outputs.count % job->pixels.count),
      .channels = piece_of(job->outputs, task % job->outputs.count),
  };
  worker_space space = space_of(job, worker, output.pixels.count);
  if (job->sums) tn_read_block(space.outputs, job->sums, &output);
  else if (window_block_count(job) == 0) memset(space.outputs.data, 0, (size_t)job->output_bytes);
  for (int64_t number = 0; number < window_block_count(job); number++) {
    if (number > 0 && tn_must_stop(&job->context->stop)) return;
    window_block windows = window_block_at(job, number, &output);
    tn_gemm(job->context, &(tn_product){
                              .c = space.outputs,
                              .a = weights_at(job, 0, &output, &windows),
                              .b = tn_im2col(job->problem, &windows.input, windows.taps, space.windows),
                              .rows = output.channels.count,
                              .columns = output.pixels.count,
                              .depth = windows.rows.count,
                              .accumulate = number > 0,
                          });
  }
  apply_epilogue(job, &output, space.outputs, space.spare);
  apply_gate(job->problem, (float *)space.outputs.data, output.channels.count * output.pixels.count);
  tn_write_block(&job->problem->output, &output, space.outputs);
}

/* Tasks are numbered by share, then group, then outputs, then block of the windows. */
static void compute_weights(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  int64_t number = task % window_block_count(job), rest = task / window_block_count(job);
  int64_t partial = rest / job->outputs.count / job->groups;
  tn_image_block output = {
      .group = rest / job->outputs.count % job->groups,
      .channels = piece_of(job->outputs, rest % job->outputs.count),
  };
  tn_range share = piece_of(job->shares, partial);
  for (int64_t i = 0; i < share.count && !tn_must_stop(&job->context->stop); i++) {
    output.pixels = piece_of(job->pixels, share.first + i);
    worker_space space = space_of(job, worker, output.pixels.count);
    window_block windows = window_block_at(job, number, &output);
    tn_read_block(space.outputs, &job->problem->output, &output);
    tn_gemm(job->context,
            &(tn_product){
                .c = weights_at(job, partial, &output, &windows),
                .a = space.outputs,
                .b = tn_matrix_transposed(tn_im2col(job->problem, &windows.input, windows.taps, space.windows)),
                .rows = output.channels.count,
                .columns = windows.rows.count,
                .depth = output.pixels.count,
                .accumulate = i > 0,
            });
  }
}

/* Gives the transposed weights times the outputs. With few pixels, the product is quicker the other way round. */
static tn_matrix outputs_to_windows(const plan *job, int worker, tn_image_block output, const window_block *windows) {
  int64_t rows = windows->rows.count, pixels = output.pixels.count;
  worker_space space = space_of(job, worker, pixels);
  tn_matrix flipped = tn_dense_matrix(space.windows.data, job->dtype, rows);
  for (int64_t i = 0; i < job->outputs.count; i++) {
    if (i > 0 && tn_must_stop(&job->context->stop)) break;
    output.channels = piece_of(job->outputs, i);
    tn_read_block(space.outputs, &job->problem->output, &output);
    tn_matrix weights = weights_at(job, 0, &output, windows);
    int64_t depth = output.channels.count;
    if (pixels < TN_FEW_PIXELS) {
      tn_gemm(job->context,
              &(tn_product){flipped, tn_matrix_transposed(space.outputs), weights, pixels, rows, depth, i > 0});
    } else {
      tn_gemm(job->context,
              &(tn_product){space.windows, tn_matrix_transposed(weights), space.outputs, rows, pixels, depth, i > 0});
    }
  }
  return pixels < TN_FEW_PIXELS ? tn_matrix_transposed(flipped) : space.windows;
}

/* Windows overlap, so a task has some channels of a group to itself. */
static void compute_inputs(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  for (int64_t i = 0; i < job->pixels.count; i++) {
    tn_image_block output = {.group = task / job->channels.count, .pixels = piece_of(job->pixels, i)};
    for (int64_t taps = 0; taps < job->taps.count; taps++) {
      if (tn_must_stop(&job->context->stop)) return;
      window_block windows = window_block_at(job, task % job->channels.count * job->taps.count + taps, &output);
      tn_fold(job->problem, &windows.input, windows.taps, outputs_to_windows(job, worker, output, &windows));
    }
  }
}

static plan make_plan(const tn_conv3d *problem) {
  const tn_tensor *weight = &problem->weight, *output = &problem->output;
  plan job = {.problem = problem, .dtype = tn_compute_dtype(output->dtype), .groups = output->shape[TN_GROUP]};
  int64_t size = tn_dtype_size(job.dtype);
  job.outputs = cut_evenly(output->shape[TN_CHANNEL], BLOCK_OUTPUTS);
  job.taps = cut_evenly(tn_spatial_size(weight), BLOCK_DEPTH);
  job.channels = cut_evenly(weight->shape[TN_CHANNEL], BLOCK_DEPTH / tn_max(job.taps.total, 1));
  int64_t depth = job.channels.size * job.taps.size;
  int64_t most_pixels = BLOCK_BYTES / size / tn_max(tn_max(depth, job.outputs.size), 32);
  job.pixels = cut_evenly(tn_pixel_count(output), most_pixels);
  job.window_bytes = tn_round_up(depth * job.pixels.size * size, 64);
  job.output_bytes = tn_round_up(job.outputs.size * job.pixels.size * size, 64);
  return job;
}

/* Runs the tasks. The workspace starts with `weight_bytes` for `job->weights`, unless that is set already. */
static tn_status run_plan(tn_context *context, plan *job, int64_t weight_bytes, int64_t tasks, tn_task task) {
  int threads = tn_conv3d_threads(context, job->problem, tn_min(tasks, TN_MAX_BLAS_THREADS));
  int64_t start = tn_round_up(weight_bytes, 64);
  char *memory;
  TN_TRY(tn_workspace(context, start + threads * (job->window_bytes + 2 * job->output_bytes), &memory));
  if (!job->weights) job->weights = memory;
  job->scratch = memory + start;
  job->context = context;
  return tn_parallel(context, threads, tasks, task, job);
}

static tn_status run_with_weight(tn_context *context, plan *job, int64_t tasks, tn_task task) {
  tn_tensor weight;
  tn_status status = tn_contiguous(context, &job->problem->weight, job->dtype, &weight);
  if (status == TN_OK) {
    job->weights = weight.data;
    status = run_plan(context, job, 0, tasks, task);
  }
  tn_release(&weight);
  return status;
}

tn_status tn_convolve_im2col(tn_context *context, const tn_conv3d *problem) {
  plan job = make_plan(problem);
  return run_with_weight(context, &job, job.groups * job.pixels.count * job.outputs.count, compute_outputs);
}

tn_status tn_finish_convolution(tn_context *context, const tn_conv3d *problem, const tn_tensor *sums) {
  tn_conv3d without_products = *problem;
  without_products.weight.shape[TN_CHANNEL] = 0;
  plan job = make_plan(&without_products);
  job.sums = sums;
  return run_plan(context, &job, 0, job.groups * job.pixels.count * job.outputs.count, compute_outputs);
}

tn_status tn_convolve_into_input(tn_context *context, const tn_conv3d *problem) {
  plan job = make_plan(problem);
  return run_with_weight(context, &job, job.groups * job.channels.count, compute_inputs);
}

tn_status tn_convolve_into_weight(tn_context *context, const tn_conv3d *problem) {
  plan job = make_plan(problem);
  tn_tensor sum = problem->weight;
  int64_t count = tn_numel(&sum), bytes = count * tn_dtype_size(job.dtype);
  /* The shares give tasks to the threads and keep long sums accurate. They depend on the sizes alone. */
  int64_t most_shares = tn_clamp(PARTIAL_BYTES / bytes, 1, MOST_PARTIALS);
  job.shares = cut_evenly(job.pixels.count, tn_divide_up(job.pixels.count, most_shares));
  int64_t tasks = job.shares.count * job.groups * job.outputs.count * window_block_count(&job);
  if (job.shares.count == 1 && sum.dtype == job.dtype) {
    job.weights = sum.data;
    return run_plan(context, &job, 0, tasks, compute_weights);
  }
  TN_TRY(run_plan(context, &job, job.shares.count * bytes, tasks, compute_weights));

  tn_matrix partials = tn_dense_matrix(job.weights, job.dtype, count);
  for (int64_t left = job.shares.count; left > 1; left -= left / 2) {
    tn_matrix upper = tn_matrix_from(partials, left - left / 2, 0);
    add_and_clamp(partials, left / 2, count, &(tn_finish){.addend = &upper});
  }
  tn_copy_matrix(tn_dense_matrix(sum.data, sum.dtype, count), partials, 1, count);
  return TN_OK;
}
