#include "exec/space.h"

static void swap_dims(tn_iteration_space *space, int a, int b) {
  int64_t size = space->shape[a];
  space->shape[a] = space->shape[b];
  space->shape[b] = size;
  for (int i = 0; i < space->operand_count; i++) {
    int64_t stride = space->strides[a][i];
    space->strides[a][i] = space->strides[b][i];
    space->strides[b][i] = stride;
  }
}

/* The first operand that moves along both dims decides. */
static bool lies_inside(const tn_iteration_space *space, int a, int b) {
  for (int i = 0; i < space->operand_count; i++) {
    int64_t first = tn_abs(space->strides[a][i]), second = tn_abs(space->strides[b][i]);
    if (first != 0 && second != 0 && first != second) return first < second;
  }
  return false;
}

static bool continues(const tn_iteration_space *space, int inner, int outer) {
  for (int i = 0; i < space->operand_count; i++) {
    if (space->strides[outer][i] != space->strides[inner][i] * space->shape[inner]) return false;
  }
  return true;
}

/* `back` counts dims from the last, which is 1. */
static void append_dim(tn_iteration_space *space, int64_t size, int back, const tn_tensor *const *operands) {
  int place = space->ndim++;
  space->shape[place] = size;
  for (int i = 0; i < space->operand_count; i++) {
    const tn_tensor *operand = operands[i];
    int d = operand->ndim - back;
    bool moves = size > 1 && d >= 0 && operand->shape[d] > 1;
    space->strides[place][i] = moves ? operand->strides[d] * tn_dtype_size(operand->dtype) : 0;
  }
}

void tn_space_over(tn_iteration_space *space, const int64_t *shape, int ndim, unsigned dims, int row_dim,
                   const tn_tensor *const *operands, int operand_count) {
  space->ndim = 0;
  space->operand_count = operand_count;
  space->tile_rows = space->tile_columns = 1;
  if (row_dim >= 0) append_dim(space, shape[row_dim], ndim - row_dim, operands);
  int first_free = space->ndim;
  for (int d = ndim - 1; d >= 0; d--) {
    if (shape[d] == 1 || d == row_dim || !(dims >> d & 1)) continue;
    append_dim(space, shape[d], ndim - d, operands);
    for (int place = space->ndim - 1; place > first_free && lies_inside(space, place, place - 1); place--) {
      swap_dims(space, place, place - 1);
    }
  }
  int last = first_free;
  for (int d = first_free + 1; d < space->ndim; d++) {
    if (continues(space, last, d)) space->shape[last] *= space->shape[d];
    else swap_dims(space, ++last, d);
  }
  space->ndim = (int)tn_min(space->ndim, last + 1);
  while (space->ndim < 2) append_dim(space, 1, 1, operands);
}

void tn_space_use_as_rows(tn_iteration_space *space, int dim) {
  for (; dim > 1; dim--) swap_dims(space, dim, dim - 1);
}

void tn_space_cut(tn_iteration_space *space, int64_t elements, int64_t columns) {
  space->tile_columns = tn_clamp(space->shape[0], 1, tn_min(columns, elements));
  space->tile_rows = tn_clamp(space->shape[1], 1, elements / space->tile_columns);
}

int64_t tn_space_size(const tn_iteration_space *space) {
  int64_t size = 1;
  for (int d = 0; d < space->ndim; d++) size *= space->shape[d];
  return size;
}

static int64_t tile_extent(const tn_iteration_space *space, int dim) {
  return dim == 0 ? space->tile_columns : dim == 1 ? space->tile_rows : 1;
}

int64_t tn_tile_count(const tn_iteration_space *space) {
  int64_t count = 1;
  for (int d = 0; d < space->ndim; d++) count *= tn_divide_up(space->shape[d], tile_extent(space, d));
  return count;
}

void tn_tile_seek(const tn_iteration_space *space, int64_t number, tn_tile *tile) {
  tile->index[0] = tile->index[1] = 0;
  for (int d = 0; d < space->ndim; d++) {
    int64_t extent = tile_extent(space, d);
    int64_t count = number == 0 ? 1 : tn_divide_up(space->shape[d], extent);
    tile->index[d] = number % count * extent;
    number /= count;
  }
  tn_tile_measure(space, tile);
}
