#include "prims/conv/lines.h"

#include <string.h>

/* Pixels that follow each other along one dim. */
typedef struct {
  int dim;
  int64_t index[TN_CONV3D_DIMS]; /* of the first */
  int64_t count, column;         /* `column` is its place in the block */
} line;

static const int pixel_dims[] = {TN_WIDTH, TN_HEIGHT, TN_DEPTH, TN_BATCH};

/* Lines run along the width, unless that is too short to repay starting them. */
static line before_first_line(const tn_tensor *output, const tn_image_block *block) {
  enum { SHORT_LINE = 6 };
  line at = {.dim = TN_WIDTH, .index = {[TN_GROUP] = block->group, [TN_CHANNEL] = block->channels.first}};
  for (int i = 1; i < TN_COUNT_OF(pixel_dims); i++) {
    int64_t length = output->shape[at.dim];
    if (length < SHORT_LINE && output->shape[pixel_dims[i]] > length) at.dim = pixel_dims[i];
  }
  return at;
}

/* Gives false after the last. */
static bool next_line(const tn_tensor *output, tn_range pixels, line *at) {
  at->column += at->count;
  if (at->column == pixels.count) return false;
  int64_t length = output->shape[at->dim], pixel = pixels.first + at->column, rest = pixel / length;
  at->index[at->dim] = pixel % length;
  at->count = tn_min(pixels.count - at->column, length - pixel % length);
  for (int i = 0; i < TN_COUNT_OF(pixel_dims); i++) {
    int d = pixel_dims[i];
    if (d == at->dim) continue;
    at->index[d] = rest % output->shape[d];
    rest /= output->shape[d];
  }
  return true;
}

/* Channels by pixels along `dim`, from an element on. */
static tn_matrix matrix_at(const tn_tensor *image, const int64_t *index, int dim) {
  int64_t offset = 0;
  for (int d = 0; d < TN_CONV3D_DIMS; d++) offset += index[d] * image->strides[d];
  char *data = image->data + offset * tn_dtype_size(image->dtype);
  return (tn_matrix){data, image->dtype, image->strides[TN_CHANNEL], image->strides[dim]};
}

void tn_read_block(tn_matrix matrix, const tn_tensor *image, const tn_image_block *block) {
  for (line at = before_first_line(image, block); next_line(image, block->pixels, &at);) {
    tn_matrix source = matrix_at(image, at.index, at.dim);
    tn_copy_matrix(tn_matrix_from(matrix, 0, at.column), source, block->channels.count, at.count);
  }
}

void tn_write_block(const tn_tensor *image, const tn_image_block *block, tn_matrix matrix) {
  for (line at = before_first_line(image, block); next_line(image, block->pixels, &at);) {
    tn_matrix target = matrix_at(image, at.index, at.dim);
    tn_copy_matrix(target, tn_matrix_from(matrix, 0, at.column), block->channels.count, at.count);
  }
}

/* The part of a line for which a tap lies inside the input, and what it reads there. */
typedef struct {
  int64_t skipped, count;
  tn_matrix input;
} reach;

static reach reach_of(const tn_conv3d *problem, const line *at, const int64_t *tap) {
  const tn_tensor *input = &problem->input;
  int64_t index[TN_CONV3D_DIMS];
  memcpy(index, at->index, sizeof index);
  for (int d = TN_DEPTH; d <= TN_WIDTH; d++) {
    tn_sliding along = problem->along[d];
    index[d] = along.origin + index[d] * along.stride + tap[d] * along.dilation;
    if (index[d] >= input->shape[d] || (index[d] < 0 && d != at->dim)) return (reach){0};
  }
  int64_t stride = at->dim == TN_BATCH ? 1 : problem->along[at->dim].stride;
  int64_t start = index[at->dim], room = input->shape[at->dim] - start;
  reach inside = {.skipped = start < 0 ? tn_divide_up(-start, stride) : 0};
  inside.count = (room > (at->count - 1) * stride ? at->count : tn_divide_up(room, stride)) - inside.skipped;
  if (inside.count <= 0) return (reach){0};
  index[at->dim] += inside.skipped * stride;
  inside.input = matrix_at(input, index, at->dim);
  if (inside.count > 1) inside.input.column_stride *= stride;
  return inside;
}

typedef void (*transfer)(tn_matrix windows, tn_matrix input, int64_t rows, int64_t columns);

static void transfer_windows(transfer move, const tn_conv3d *problem, const tn_image_block *block, tn_range taps,
                             tn_matrix windows) {
  const int64_t *kernel = problem->weight.shape;
  int64_t first_tap[TN_CONV3D_DIMS] = {0}, tap[TN_CONV3D_DIMS];
  for (int64_t d = TN_WIDTH, rest = taps.first; d >= TN_DEPTH; rest /= kernel[d--]) first_tap[d] = rest % kernel[d];
  for (line at = before_first_line(&problem->output, block); next_line(&problem->output, block->pixels, &at);) {
    memcpy(tap, first_tap, sizeof tap);
    for (int64_t i = 0; i < taps.count; i++) {
      reach inside = reach_of(problem, &at, tap);
      tn_matrix rows_of_tap = tn_matrix_from(windows, i, at.column + inside.skipped);
      rows_of_tap.row_stride *= taps.count;
      if (inside.count > 0) move(rows_of_tap, inside.input, block->channels.count, inside.count);
      for (int d = TN_WIDTH; d >= TN_DEPTH && ++tap[d] == kernel[d]; d--) tap[d] = 0;
    }
  }
}

tn_matrix tn_im2col(const tn_conv3d *problem, const tn_image_block *block, tn_range taps, tn_matrix spare) {
  line at = before_first_line(&problem->output, block);
  if (tn_spatial_size(&problem->weight) == 1 && next_line(&problem->output, block->pixels, &at)) {
    reach inside = reach_of(problem, &at, (const int64_t[TN_CONV3D_DIMS]){0});
    if (inside.count == block->pixels.count && tn_matrix_is_of(&inside.input, spare.dtype)) return inside.input;
  }
  memset(spare.data, 0, (size_t)(block->channels.count * taps.count * spare.row_stride * tn_dtype_size(spare.dtype)));
  transfer_windows(tn_copy_matrix, problem, block, taps, spare);
  return spare;
}

#define DEFINE_ADD(dtype, T, ...) \
  static void add_##dtype(tn_matrix windows, tn_matrix input, int64_t rows, int64_t columns) { \
    for (int64_t i = 0; i < rows; i++) { \
      const T *terms = (const T *)windows.data + i * windows.row_stride; \
      T *sums = (T *)input.data + i * input.row_stride; \
      for (int64_t j = 0; j < columns; j++) sums[j * input.column_stride] += terms[j * windows.column_stride]; \
    } \
  }
#define ADD_ENTRY(dtype, ...) [dtype] = add_##dtype,

TN_ON_NUMBERS(DEFINE_ADD, )

void tn_fold(const tn_conv3d *problem, const tn_image_block *block, tn_range taps, tn_matrix windows) {
  static const transfer adders[TN_DTYPE_COUNT] = {TN_ON_NUMBERS(ADD_ENTRY, )};
  transfer_windows(adders[windows.dtype], problem, block, taps, windows);
}
