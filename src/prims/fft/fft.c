/* Fourier transforms along one dim, for lengths with small prime factors. ops/prims/fourier.lua builds the rest on
 * these. */
#include "kernels/fft/fft.h"

#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "exec/space.h"
#include "prims/fft/roots_of_unity.h"

enum { WIDEST_ROW = 128, SHORT_LINE = 32, PANEL_BYTES = 16 << 10, ELEMENTS_PER_TASK = 8192 };
enum { SOURCE, TARGET, LINE_NUMBER };

typedef struct {
  tn_context *context;
  bool inverse;
  double scale;
  const tn_tensor *chirp, *response; /* dense, for a convolution, or else NULL */
} settings;

static const tn_fft_loops *loops_for(tn_dtype dtype) {
  const tn_fft_kernels *kernels = TN_ACTIVE_BUILD(tn_fft);
  return dtype == TN_COMPLEX64 ? &kernels->complex64 : &kernels->complex128;
}

/* Tells whether the radices make up the whole length. */
static bool choose_radices(tn_fft_plan *plan) {
  int64_t rest = plan->length;
  plan->stages = 0;
  if (rest == 1) plan->radices[plan->stages++] = 1;
  while (rest % 2 == 0) {
    int radix = rest % 8 == 0 && rest % 32 != 16 ? 8 : rest % 4 == 0 ? 4 : 2;
    plan->radices[plan->stages++] = radix;
    rest /= radix;
  }
  for (int radix = 3; radix <= TN_FFT_LARGEST_PRIME && rest > 1; radix += 2) {
    for (; rest % radix == 0; rest /= radix) plan->radices[plan->stages++] = radix;
  }
  return rest == 1;
}

/* One pass over a tensor, which takes its lines through panels a tile at a time. */
typedef struct {
  tn_fft_plan plan;
  tn_iteration_space space;
  const tn_tensor *source, *target;
  int64_t row_bytes, panel_bytes, tiles, tiles_per_task;
  char *scratch; /* three panels' worth for each worker */
  tn_roots roots;
  char *lane_roots;             /* NULL unless the pass twists its results */
  const char *chirp, *response; /* NULL unless it convolves */
} pass;

static tn_block transposed(tn_block block) { return (tn_block){block.data, block.column_stride, block.row_stride}; }

static void move_lines(const pass *p, const tn_tile *tile, int operand, char *panel) {
  const tn_tensor *tensor = operand == SOURCE ? p->source : p->target;
  int64_t size = tn_dtype_size(tensor->dtype);
  tn_block outside = tn_tile_block(&p->space, tile, operand, tensor->data), inside = {panel, size, p->row_bytes};
  tn_block to = operand == SOURCE ? inside : outside, from = operand == SOURCE ? outside : inside;
  if (outside.row_stride == size) tn_move_block(transposed(to), transposed(from), tile->columns, tile->rows, size);
  else tn_move_block(to, from, tile->rows, tile->columns, size);
}

/* A second forward transform does for the inverse, since it gives the same terms from the last to the first. */
static char *convolve(const pass *p, char *panel, char *spare) {
  const tn_fft_loops *loops = loops_for(p->target->dtype);
  int64_t length = p->space.shape[0], padded = p->plan.length, row = p->row_bytes;
  loops->scale_rows(panel, p->chirp, length, row);
  memset(panel + length * row, 0, (size_t)((padded - length) * row));
  char *spectrum = loops->transform(&p->plan, panel, spare, row);
  loops->scale_rows(spectrum, p->response, padded, row);
  char *backwards = loops->transform(&p->plan, spectrum, spectrum == panel ? spare : panel, row);
  tn_move_block((tn_block){backwards + row, row, 1}, (tn_block){backwards + (padded - 1) * row, -row, 1}, length - 1,
                row, 1);
  loops->scale_rows(backwards, p->chirp, length, row);
  return backwards;
}

static void transform_tiles(void *shared, int64_t task, int worker) {
  const pass *p = shared;
  const tn_fft_loops *loops = loops_for(p->target->dtype);
  char *panel = p->scratch + worker * 3 * p->panel_bytes, *spare = panel + p->panel_bytes,
       *factors = spare + p->panel_bytes;
  tn_tile tile;
  tn_tile_seek(&p->space, task * p->tiles_per_task, &tile);
  for (int64_t left = tn_min(p->tiles_per_task, p->tiles - task * p->tiles_per_task); left > 0; left--) {
    /* Leftovers in unused lanes could be subnormal, and slow. */
    if (tile.rows * tn_dtype_size(p->target->dtype) < p->row_bytes) memset(panel, 0, p->panel_bytes);
    move_lines(p, &tile, SOURCE, panel);
    char *result = p->chirp ? convolve(p, panel, spare) : loops->transform(&p->plan, panel, spare, p->row_bytes);
    if (p->lane_roots) {
      tn_write_roots(&p->roots, 0, tn_tile_offset(&p->space, &tile, LINE_NUMBER), p->plan.length, factors, 1);
      loops->twist(result, factors, p->lane_roots, p->plan.length, p->row_bytes);
    }
    move_lines(p, &tile, TARGET, result);
    tn_tile_next(&p->space, &tile);
  }
}

/* Lines that are neighbours in memory are taken many at a time, so that whole cache lines are used. */
static void cut_into_panels(pass *p) {
  int64_t size = tn_dtype_size(p->target->dtype), length = p->plan.length;
  int64_t wanted = p->space.strides[1][SOURCE] == size ? WIDEST_ROW : tn_clamp(PANEL_BYTES / length, 1, WIDEST_ROW);
  if (length <= SHORT_LINE) wanted = 4 * WIDEST_ROW; /* or a panel would not repay starting it */
  p->row_bytes = tn_round_up(tn_min(wanted, p->space.shape[1] * size), TN_ACTIVE_BUILD(tn_fft)->row_unit);
  p->panel_bytes = length * p->row_bytes;
  tn_space_cut(&p->space, p->space.shape[0] * p->row_bytes / size, length);
  p->tiles = tn_tile_count(&p->space);
  p->tiles_per_task = tn_divide_up(ELEMENTS_PER_TASK, p->panel_bytes / size);
}

static void write_lane_roots(const pass *p) {
  int64_t size = tn_dtype_size(p->target->dtype), lanes = p->row_bytes / size;
  for (int64_t lane = 0; lane < lanes; lane++) {
    int64_t step = lane < p->space.tile_rows ? lane * p->space.strides[1][LINE_NUMBER] : 0;
    tn_write_roots(&p->roots, 0, step, p->plan.length, p->lane_roots + lane * size, lanes);
  }
}

/* Transforms each line along `dim`. `parts` is 1, or else the size of the next dim: term k of the line at index j of
   that dim is then twisted, which multiplies it by root j * k of the two dims' joint length. */
static tn_status run_pass(settings how, const tn_tensor *target, const tn_tensor *source, int dim, int64_t parts) {
  int64_t length = how.response ? how.response->shape[0] : target->shape[dim];
  pass p = {.plan = {.length = length, .inverse = how.inverse, .scale = how.scale}, .source = source, .target = target};
  if (how.response) {
    p.chirp = how.chirp->data;
    p.response = how.response->data;
  }
  choose_radices(&p.plan);
  tn_tensor line_number = *target; /* has no elements: its offsets are the index j */
  line_number.dtype = TN_UINT8;
  for (int d = 0; d < target->ndim; d++) line_number.strides[d] = parts > 1 && d == dim + 1;
  const tn_tensor *operands[] = {[SOURCE] = source, [TARGET] = target, [LINE_NUMBER] = &line_number};
  tn_space_over(&p.space, target->shape, target->ndim, TN_ALL_DIMS, dim, operands, TN_COUNT_OF(operands));
  cut_into_panels(&p);

  int64_t tasks = tn_divide_up(p.tiles, p.tiles_per_task), threads = tn_min(how.context->threads, tasks);
  TN_TRY(tn_workspace(how.context, (3 * threads + 2) * p.panel_bytes + tn_roots_bytes(length * parts), &p.scratch));
  char *tables = p.scratch + 3 * threads * p.panel_bytes;
  p.roots = tn_make_roots(length * parts, how.inverse, target->dtype, tables + 2 * p.panel_bytes);
  tn_write_roots(&p.roots, 0, parts, length, tables, 1);
  p.plan.roots = tables;
  if (parts > 1) {
    p.lane_roots = tables + p.panel_bytes;
    write_lane_roots(&p);
  }
  return tn_parallel(how.context, (int)threads, tasks, transform_tiles, &p);
}

/* A view in which `dim` is two dims, with strides in units of its own. */
static tn_tensor split(const tn_tensor *tensor, int dim, int64_t first_size, int64_t first_step, int64_t second_step) {
  tn_tensor view = *tensor;
  for (int d = view.ndim++; d > dim; d--) {
    view.shape[d] = view.shape[d - 1];
    view.strides[d] = view.strides[d - 1];
  }
  view.shape[dim] = first_size;
  view.shape[dim + 1] /= first_size;
  view.strides[dim] *= first_step;
  view.strides[dim + 1] *= second_step;
  return view;
}

static bool takes_one_pass(const tn_tensor *tensor, int dim) {
  return tensor->shape[dim] <= TN_FFT_LONGEST_PANEL || tensor->ndim == TN_MAX_DIMS;
}

/* A long line is treated as a matrix, whose columns and then rows are transformed. That keeps panels in the cache, and
   gives even a single line to many lanes and threads. `target` may be `source` only if it takes one pass. */
static tn_status transform(settings how, const tn_tensor *target, const tn_tensor *source, int dim) {
  if (takes_one_pass(target, dim)) return run_pass(how, target, source, dim, 1);
  int64_t length = target->shape[dim], rows = 1;
  for (int64_t divisor = 2; divisor * divisor <= length; divisor++) rows = length % divisor ? rows : divisor;
  int64_t columns = length / rows;
  tn_tensor matrix = split(source, dim, rows, columns, 1), transpose = split(target, dim, rows, 1, rows);
  TN_TRY(run_pass((settings){how.context, how.inverse, .scale = 1}, &transpose, &matrix, dim, columns));
  return run_pass(how, &transpose, &transpose, dim + 1, 1);
}

static tn_status check_line(const tn_call *call, const tn_tensor *x, tn_dtype narrow, tn_dtype wide, int64_t length) {
  if (x->dtype != narrow && x->dtype != wide) {
    return tn_refuse(call, "the dtype must be %s or %s, not %s", tn_dtype_name(narrow), tn_dtype_name(wide),
                     tn_dtype_name(x->dtype));
  }
  if (length > 0 && choose_radices(&(tn_fft_plan){.length = length})) return TN_OK;
  return tn_refuse(call, "%s has no dim of a length that this primitive takes", tn_shape_text(x));
}

static int64_t last_size(const tn_tensor *x) { return x->ndim > 0 ? x->shape[x->ndim - 1] : 0; }

static tn_status shape_with_last(const tn_call *call, tn_dtype dtype, int64_t size, tn_tensor *result) {
  tn_tensor shaped = *call->args[0].tensor;
  shaped.shape[shaped.ndim - 1] = size;
  return tn_shape(result, dtype, shaped.shape, shaped.ndim, &call->context->error);
}

/* fft(self, dim, inverse, scale) */
static tn_status infer_fft(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor;
  int64_t dim = call->args[1].integer;
  TN_TRY(check_line(call, x, TN_COMPLEX64, TN_COMPLEX128, dim >= 0 && dim < x->ndim ? x->shape[dim] : 0));
  TN_TRY(tn_shape(result, x->dtype, x->shape, x->ndim, &call->context->error));
  tn_order_like(result, x);
  return TN_OK;
}

static tn_status run_fft(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  settings how = {call->context, call->args[2].integer, .scale = call->args[3].real};
  return transform(how, result, call->args[0].tensor, (int)call->args[1].integer);
}

/* chirp_convolution(self, chirp, response): multiplies each line of the last dim by `chirp`, pads it to the length of
   `response`, multiplies its spectrum by that, goes back, and multiplies its start by `chirp` again. */
static tn_status infer_chirp_convolution(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor, *chirp = call->args[1].tensor, *response = call->args[2].tensor;
  int64_t length = last_size(x), padded = last_size(response);
  TN_TRY(check_line(call, x, TN_COMPLEX64, TN_COMPLEX128, padded));
  bool are_vectors = chirp->ndim == 1 && response->ndim == 1 && chirp->dtype == x->dtype && response->dtype == x->dtype;
  if (!are_vectors || length < 1 || last_size(chirp) != length || padded < 2 * length - 1 ||
      padded > TN_FFT_LONGEST_PANEL)
    return tn_refuse(call, "the chirp and the response do not fit %s", tn_shape_text(x));
  return tn_shape(result, x->dtype, x->shape, x->ndim, &call->context->error);
}

static tn_status run_chirp_convolution(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_tensor chirp, response = {0};
  TN_TRY(tn_contiguous(call->context, call->args[1].tensor, result->dtype, &chirp));
  tn_status status = tn_contiguous(call->context, call->args[2].tensor, result->dtype, &response);
  settings how = {call->context, false, 1, &chirp, &response};
  if (status == TN_OK) status = run_pass(how, result, call->args[0].tensor, result->ndim - 1, 1);
  tn_release(&chirp);
  tn_release(&response);
  return status;
}

/* Contiguous real numbers as half as many complex ones. */
static tn_tensor paired(const tn_tensor *reals) {
  tn_tensor view = *reals;
  view.dtype = tn_complex_dtype(reals->dtype);
  view.shape[view.ndim - 1] /= 2;
  for (int d = 0; d < view.ndim - 1; d++) view.strides[d] /= 2;
  return view;
}

typedef struct {
  const tn_tensor *to, *from; /* contiguous */
  int64_t half, lines, lines_per_task;
  char *roots;
  bool inverse;
  tn_stop *stop;
} untangling;

static void untangle_lines(void *shared, int64_t task, int worker) {
  const untangling *job = shared;
  int64_t size = tn_dtype_size(job->to->dtype);
  for (int64_t line = task * job->lines_per_task; line < tn_min((task + 1) * job->lines_per_task, job->lines); line++) {
    char *to = job->to->data + line * last_size(job->to) * size;
    const char *from = job->from->data + line * last_size(job->from) * size;
    loops_for(job->to->dtype)->untangle(to, from, job->half, job->roots, job->inverse, job->stop);
  }
}

static tn_status untangle(tn_context *context, const tn_tensor *to, const tn_tensor *from, bool inverse) {
  int64_t half = last_size(from) - 1, table_bytes = tn_roots_bytes(2 * half);
  untangling job = {to, from, half, 1, tn_divide_up(ELEMENTS_PER_TASK, half), NULL, inverse, &context->stop};
  for (int d = 0; d < from->ndim - 1; d++) job.lines *= from->shape[d];
  char *tables;
  TN_TRY(tn_workspace(context, table_bytes + (half / 2 + 1) * tn_dtype_size(to->dtype), &tables));
  job.roots = tables + table_bytes;
  tn_roots roots = tn_make_roots(2 * half, inverse, to->dtype, tables);
  for (int64_t k = 0, count = half / 2 + 1; k < count; k += ELEMENTS_PER_TASK) {
    TN_TRY(tn_poll(context));
    tn_write_roots(&roots, k, 1, tn_min(ELEMENTS_PER_TASK, count - k), job.roots + k * tn_dtype_size(to->dtype), 1);
  }
  return tn_parallel(context, context->threads, tn_divide_up(job.lines, job.lines_per_task), untangle_lines, &job);
}

/* real_fft(self, scale): the first n / 2 + 1 terms along the last dim, whose length n is even. */
static tn_status infer_real_fft(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor;
  TN_TRY(check_line(call, x, TN_FLOAT32, TN_FLOAT64, last_size(x) % 2 ? 0 : last_size(x)));
  return shape_with_last(call, tn_complex_dtype(x->dtype), last_size(x) / 2 + 1, result);
}

static tn_status run_real_fft(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_tensor reals, all_but_last = *result;
  all_but_last.shape[result->ndim - 1]--;
  tn_status status = tn_contiguous(call->context, call->args[0].tensor, call->args[0].tensor->dtype, &reals);
  if (status == TN_OK) {
    tn_tensor pairs = paired(&reals);
    status = transform((settings){call->context, false, .scale = call->args[1].real / 2}, &all_but_last, &pairs,
                       pairs.ndim - 1);
  }
  tn_release(&reals);
  return status == TN_OK ? untangle(call->context, result, result, false) : status;
}

/* inverse_real_fft(self, scale): n real numbers from n / 2 + 1 terms along the last dim. */
static tn_status infer_inverse_real_fft(const tn_call *call, tn_tensor *result) {
  const tn_tensor *x = call->args[0].tensor;
  TN_TRY(check_line(call, x, TN_COMPLEX64, TN_COMPLEX128, last_size(x) - 1));
  return shape_with_last(call, tn_dtypes[x->dtype].real, 2 * (last_size(x) - 1), result);
}

static tn_status run_inverse_real_fft(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  tn_context *context = call->context;
  int last = result->ndim - 1;
  tn_tensor pairs = paired(result), terms, spectrum = pairs;
  spectrum.storage = NULL;
  tn_status status = tn_contiguous(context, call->args[0].tensor, pairs.dtype, &terms);
  if (status == TN_OK && !takes_one_pass(&pairs, last)) {
    status = tn_empty(context, pairs.dtype, pairs.shape, pairs.ndim, &spectrum);
  }
  if (status == TN_OK) status = untangle(context, &spectrum, &terms, true);
  if (status == TN_OK)
    status = transform((settings){context, true, .scale = call->args[1].real}, &pairs, &spectrum, last);
  tn_release(&terms);
  tn_release(&spectrum);
  return status;
}

const tn_primitive tn_fft_primitives[] = {
    {"fft", "Tibf>T", infer_fft, run_fft, 0, 0},
    {"chirp_convolution", "TTT>T", infer_chirp_convolution, run_chirp_convolution, 0, 0},
    {"real_fft", "Tf>T", infer_real_fft, run_real_fft, 0, 0},
    {"inverse_real_fft", "Tf>T", infer_inverse_real_fft, run_inverse_real_fft, 0, 0},
    {0},
};
