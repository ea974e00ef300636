/* The general correlation. Windows are unfolded a block at a time into a matrix, with a row for each channel and tap
   and a column for each pixel, and multiplied through the BLAS gateway. */
#include <string.h>

#include "core/pool.h"
#include "prims/blas.h"
#include "prims/copy.h"
#include "prims/correlation.h"

enum {
  BLOCK_BYTES = 256 << 10, /* of unfolded windows, and of outputs */
  BLOCK_DEPTH = 288,
  BLOCK_OUTPUTS = 256,
  PARTIAL_BYTES = 4 << 20, /* for the partial sums of a weight, unless it is larger itself */
  MOST_PARTIALS = 256,
};

/* The indices from `first` up to `first + count`. */
typedef struct {
  int64_t first, count;
} range;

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

static range piece_of(cut whole, int64_t i) {
  return (range){i * whole.size, tn_min(whole.size, whole.total - i * whole.size)};
}

typedef struct {
  const tn_correlation *problem;
  tn_dtype dtype; /* the compute type */
  int64_t groups;
  cut pixels, outputs;
  cut channels, taps; /* a block has all the taps, or only one channel */
  cut shares;         /* of the blocks of pixels, each with a partial sum of the weight */
  char *weights;      /* row-major: the weight, or its partial sums */
  char *scratch;
  int64_t window_bytes, output_bytes;
} plan;

/* Pixels that follow each other along the width. */
typedef struct {
  int64_t index[TN_CORRELATION_DIMS]; /* of the first */
  int64_t count, column;              /* `column` is its place in the block */
} line;

/* Moves on to the next line of a block of pixels, starting from a line of zeros. Gives false after the last. */
static bool next_line(const tn_tensor *output, range pixels, line *at) {
  at->column += at->count;
  if (at->column == pixels.count) return false;
  int64_t rest = pixels.first + at->column;
  for (int d = TN_WIDTH; d >= TN_DEPTH; rest /= output->shape[d--]) at->index[d] = rest % output->shape[d];
  at->index[TN_BATCH] = rest;
  at->count = tn_min(pixels.count - at->column, output->shape[TN_WIDTH] - at->index[TN_WIDTH]);
  return true;
}

/* Channels by pixels, from an element on. */
static tn_matrix matrix_at(const tn_tensor *image, const int64_t *index) {
  int64_t offset = 0;
  for (int d = 0; d < TN_CORRELATION_DIMS; d++) offset += index[d] * image->strides[d];
  char *data = image->data + offset * tn_dtype_size(image->dtype);
  return (tn_matrix){data, image->dtype, image->strides[TN_CHANNEL], image->strides[TN_WIDTH]};
}

typedef enum { FROM_IMAGE, TO_IMAGE } direction;

/* Copies between a block of outputs by pixels and its place in a tensor shaped like the output. */
static void copy_block(tn_matrix block, direction way, const tn_tensor *image, int64_t group, range outputs,
                       range pixels) {
  for (line at = {.index = {[TN_GROUP] = group, [TN_CHANNEL] = outputs.first}}; next_line(image, pixels, &at);) {
    tn_matrix inner = tn_matrix_from(block, 0, at.column), outer = matrix_at(image, at.index);
    tn_copy_matrix(way == TO_IMAGE ? outer : inner, way == TO_IMAGE ? inner : outer, outputs.count, at.count);
  }
}

/* Copies what one tap reads for a line of pixels, and leaves the rest of `target` alone. */
static void unfold_tap(const tn_correlation *problem, const line *at, const int64_t *tap, int64_t channels,
                       tn_matrix target) {
  int64_t index[TN_CORRELATION_DIMS];
  memcpy(index, at->index, sizeof index);
  for (int d = TN_DEPTH; d <= TN_WIDTH; d++) {
    tn_sliding along = problem->along[d];
    index[d] = along.origin + index[d] * along.stride + tap[d] * along.dilation;
    if (index[d] >= problem->input.shape[d] || (index[d] < 0 && d != TN_WIDTH)) return;
  }
  int64_t stride = problem->along[TN_WIDTH].stride, room = problem->input.shape[TN_WIDTH] - index[TN_WIDTH];
  int64_t skipped = index[TN_WIDTH] < 0 ? tn_divide_up(-index[TN_WIDTH], stride) : 0;
  int64_t count = (room > (at->count - 1) * stride ? at->count : tn_divide_up(room, stride)) - skipped;
  if (count <= 0) return;
  index[TN_WIDTH] += skipped * stride;
  tn_matrix source = matrix_at(&problem->input, index);
  if (count > 1) source.column_stride *= stride;
  tn_copy_matrix(tn_matrix_from(target, 0, at->column + skipped), source, channels, count);
}

/* Fills `windows` with block `number` of the rows, and gives those rows. */
static range unfold(const plan *job, int64_t group, int64_t number, range pixels, tn_matrix windows) {
  const tn_correlation *problem = job->problem;
  const int64_t *kernel = problem->weight.shape;
  range channels = piece_of(job->channels, number / job->taps.count);
  range taps = piece_of(job->taps, number % job->taps.count);
  memset(windows.data, 0, (size_t)(channels.count * taps.count * windows.row_stride * tn_dtype_size(job->dtype)));
  line at = {.index = {[TN_GROUP] = group, [TN_CHANNEL] = channels.first}};
  int64_t first_tap[TN_CORRELATION_DIMS] = {0}, tap[TN_CORRELATION_DIMS];
  for (int64_t d = TN_WIDTH, rest = taps.first; d >= TN_DEPTH; rest /= kernel[d--]) first_tap[d] = rest % kernel[d];
  while (next_line(&problem->output, pixels, &at)) {
    memcpy(tap, first_tap, sizeof tap);
    for (int64_t i = 0; i < taps.count; i++) {
      tn_matrix target = tn_matrix_from(windows, i, 0);
      target.row_stride *= taps.count;
      unfold_tap(problem, &at, tap, channels.count, target);
      for (int d = TN_WIDTH; d >= TN_DEPTH && ++tap[d] == kernel[d]; d--) tap[d] = 0;
    }
  }
  return (range){channels.first * job->taps.total + taps.first, channels.count * taps.count};
}

/* The part of copy `copy` of the weight that starts at an output and a row of the windows. */
static tn_matrix weights_at(const plan *job, int64_t copy, int64_t group, int64_t output, int64_t row) {
  tn_matrix all = tn_dense_matrix(job->weights, job->dtype, job->channels.total * job->taps.total);
  return tn_matrix_from(all, (copy * job->groups + group) * job->outputs.total + output, row);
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

static void apply_epilogue(const plan *job, tn_matrix sums, tn_matrix spare, int64_t group, range outputs,
                           range pixels) {
  const tn_correlation *problem = job->problem;
  if (problem->bias.data) {
    tn_matrix column = {spare.data, job->dtype, 1, 0};
    int64_t first = group * job->outputs.total + outputs.first;
    tn_copy_matrix(column, tn_matrix_from(problem->bias, first, 0), outputs.count, 1);
    add_and_clamp(sums, outputs.count, pixels.count, &(tn_finish){.addend = &column});
  }
  if (problem->addend.data) {
    copy_block(spare, FROM_IMAGE, &problem->addend, group, outputs, pixels);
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

/* A worker's scratch: windows, then two blocks of outputs. */
static tn_matrix scratch_matrix(const plan *job, int worker, int which, int64_t columns) {
  char *own = job->scratch + worker * (job->window_bytes + 2 * job->output_bytes);
  return tn_dense_matrix(which == 0 ? own : own + job->window_bytes + (which - 1) * job->output_bytes, job->dtype,
                         columns);
}

static void compute_outputs(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  range outputs = piece_of(job->outputs, task % job->outputs.count);
  range pixels = piece_of(job->pixels, task / job->outputs.count % job->pixels.count);
  int64_t group = task / job->outputs.count / job->pixels.count;
  tn_product product = {.rows = outputs.count, .columns = pixels.count};
  product.b = scratch_matrix(job, worker, 0, pixels.count);
  product.c = scratch_matrix(job, worker, 1, pixels.count);
  if (job->channels.count == 0) memset(product.c.data, 0, (size_t)job->output_bytes);
  for (int64_t block = 0; block < job->channels.count * job->taps.count; block++) {
    range rows = unfold(job, group, block, pixels, product.b);
    product.a = weights_at(job, 0, group, outputs.first, rows.first);
    product.depth = rows.count;
    product.accumulate = block > 0;
    tn_gemm(&product);
  }
  apply_epilogue(job, product.c, scratch_matrix(job, worker, 2, pixels.count), group, outputs, pixels);
  copy_block(product.c, TO_IMAGE, &job->problem->output, group, outputs, pixels);
}

static void compute_weights(void *shared, int64_t task, int worker) {
  const plan *job = shared;
  int64_t blocks = job->channels.count * job->taps.count, block = task % blocks;
  range outputs = piece_of(job->outputs, task / blocks % job->outputs.count);
  int64_t rest = task / blocks / job->outputs.count, group = rest % job->groups, copy = rest / job->groups;
  range share = piece_of(job->shares, copy);
  for (int64_t i = 0; i < share.count; i++) {
    range pixels = piece_of(job->pixels, share.first + i);
    tn_matrix windows = scratch_matrix(job, worker, 0, pixels.count);
    range rows = unfold(job, group, block, pixels, windows);
    tn_product product = {
        .c = weights_at(job, copy, group, outputs.first, rows.first),
        .a = scratch_matrix(job, worker, 1, pixels.count),
        .b = tn_matrix_transposed(windows),
        .rows = outputs.count,
        .columns = rows.count,
        .depth = pixels.count,
        .accumulate = i > 0,
    };
    copy_block(product.a, FROM_IMAGE, &job->problem->output, group, outputs, pixels);
    tn_gemm(&product);
  }
}

static plan make_plan(const tn_correlation *problem) {
  const tn_tensor *weight = &problem->weight, *output = &problem->output;
  plan job = {.problem = problem, .dtype = tn_compute_dtype(output->dtype), .groups = output->shape[TN_GROUP]};
  int64_t size = tn_dtype_size(job.dtype);
  job.outputs = cut_evenly(output->shape[TN_CHANNEL], BLOCK_OUTPUTS);
  job.taps = cut_evenly(tn_spatial_size(weight), BLOCK_DEPTH);
  job.channels = cut_evenly(weight->shape[TN_CHANNEL], BLOCK_DEPTH / job.taps.total);
  int64_t depth = job.channels.size * job.taps.size;
  int64_t most_pixels = BLOCK_BYTES / size / tn_max(tn_max(depth, job.outputs.size), 32);
  job.pixels = cut_evenly(output->shape[TN_BATCH] * tn_spatial_size(output), most_pixels);
  job.window_bytes = tn_round_up(depth * job.pixels.size * size, 64);
  job.output_bytes = tn_round_up(job.outputs.size * job.pixels.size * size, 64);
  return job;
}

/* Runs the tasks. The workspace starts with `weight_bytes` for `job->weights`, unless that is set already. */
static tn_status run_plan(tn_context *context, plan *job, int64_t weight_bytes, int64_t tasks, tn_task task) {
  int threads = tn_correlation_threads(context, job->problem, tn_min(tasks, TN_MAX_BLAS_THREADS));
  int64_t start = tn_round_up(weight_bytes, 64);
  char *memory;
  TN_TRY(tn_workspace(context, start + threads * (job->window_bytes + 2 * job->output_bytes), &memory));
  if (!job->weights) job->weights = memory;
  job->scratch = memory + start;
  tn_parallel(threads, tasks, task, job);
  return TN_OK;
}

tn_status tn_correlate_unfolded(tn_context *context, const tn_correlation *problem) {
  plan job = make_plan(problem);
  tn_tensor weight;
  tn_status status = tn_contiguous(context, &problem->weight, job.dtype, &weight);
  if (status == TN_OK) {
    job.weights = weight.data;
    status = run_plan(context, &job, 0, job.groups * job.pixels.count * job.outputs.count, compute_outputs);
  }
  tn_release(&weight);
  return status;
}

tn_status tn_correlate_into_weight(tn_context *context, const tn_correlation *problem) {
  plan job = make_plan(problem);
  tn_tensor sum = problem->weight;
  int64_t count = tn_numel(&sum), bytes = count * tn_dtype_size(job.dtype);
  /* The shares give tasks to the threads and keep long sums accurate. They depend on the sizes alone. */
  int64_t copies = tn_clamp(PARTIAL_BYTES / bytes, 1, MOST_PARTIALS);
  job.shares = cut_evenly(job.pixels.count, tn_divide_up(job.pixels.count, copies));
  int64_t tasks = job.shares.count * job.groups * job.outputs.count * job.channels.count * job.taps.count;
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
