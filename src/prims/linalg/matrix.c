#include "prims/linalg/matrix.h"

#include "kernels/cast.h"
#include "kernels/move.h"

enum { PIECE = 512 }; /* elements converted at a time */

static tn_block block_of(tn_matrix matrix) {
  int64_t size = tn_dtype_size(matrix.dtype);
  return (tn_block){matrix.data, matrix.row_stride * size, matrix.column_stride * size};
}

static void move(tn_matrix to, tn_matrix from, int64_t rows, int64_t columns) {
  tn_move_block(block_of(to), block_of(from), rows, columns, tn_dtype_size(to.dtype));
}

static bool has_plain_rows(const tn_matrix *matrix) {
  return matrix->column_stride == 1 && tn_matrix_is_of(matrix, matrix->dtype);
}

static void convert_piece(const tn_cast_route *route, tn_matrix to, tn_matrix from, int64_t rows, int64_t columns) {
  _Alignas(64) char buffers[2][PIECE * TN_LARGEST_ELEMENT];
  int64_t count = rows * columns;
  if (has_plain_rows(&from)) {
    for (int64_t i = 0; i < rows; i++) {
      char *row = buffers[0] + i * columns * tn_dtype_size(route->steps[0].result);
      route->steps[0].loop(row, tn_matrix_from(from, i, 0).data, NULL, NULL, NULL, columns);
    }
  } else {
    move(tn_dense_matrix(buffers[1], from.dtype, columns), from, rows, columns);
    route->steps[0].loop(buffers[0], buffers[1], NULL, NULL, NULL, count);
  }
  for (int step = 1; step < route->count; step++) {
    route->steps[step].loop(buffers[step % 2], buffers[(step - 1) % 2], NULL, NULL, NULL, count);
  }
  move(to, tn_dense_matrix(buffers[(route->count - 1) % 2], to.dtype, columns), rows, columns);
}

void tn_copy_matrix(tn_matrix to, tn_matrix from, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  if (to.dtype == from.dtype) {
    move(to, from, rows, columns);
    return;
  }
  if (columns == 1 ? rows > 1 : from.row_stride == 1 && from.column_stride != 1 && rows > 1) {
    tn_copy_matrix(tn_matrix_transposed(to), tn_matrix_transposed(from), columns, rows);
    return;
  }
  tn_cast_route route = tn_route_cast(from.dtype, to.dtype);
  if (route.count == 1 && has_plain_rows(&to) && has_plain_rows(&from)) {
    for (int64_t i = 0; i < rows; i++) {
      route.steps[0].loop(tn_matrix_from(to, i, 0).data, tn_matrix_from(from, i, 0).data, NULL, NULL, NULL, columns);
    }
    return;
  }
  /* A piece that is transposed on its way out needs several rows. */
  int64_t width = tn_min(columns, to.row_stride == 1 && rows > 1 ? PIECE / 8 : PIECE), height = PIECE / width;
  for (int64_t i = 0; i < rows; i += height) {
    for (int64_t j = 0; j < columns; j += width) {
      convert_piece(&route, tn_matrix_from(to, i, j), tn_matrix_from(from, i, j), tn_min(height, rows - i),
                    tn_min(width, columns - j));
    }
  }
}

tn_batch tn_batch_of(const tn_tensor *result) {
  tn_batch batch = {.ndim = result->ndim - 2, .count = 1};
  for (int d = 0; d < batch.ndim; d++) {
    batch.shape[d] = result->shape[d];
    batch.count *= result->shape[d];
  }
  return batch;
}

tn_matrix tn_matrix_in_batch(const tn_tensor *tensor, const tn_batch *batch, int64_t number) {
  tn_matrix matrix = tn_matrix_of(tensor);
  for (int own = tensor->ndim - 3, d = batch->ndim - 1; own >= 0; own--, d--) {
    int64_t index = number % batch->shape[d];
    number /= batch->shape[d];
    if (tensor->shape[own] > 1) matrix.data += index * tensor->strides[own] * tn_dtype_size(tensor->dtype);
  }
  return matrix;
}

tn_status tn_shape_batched(tn_tensor *result, const tn_tensor *const *operands, int count, int64_t rows,
                           int64_t columns, tn_error *error) {
  tn_tensor batch, leading;
  batch.ndim = 0;
  for (int i = 0; i < count; i++) {
    if (operands[i]->ndim == 2) continue;
    tn_assign(&leading, operands[i]);
    leading.ndim -= 2;
    if (tn_broadcast_shape(&batch, &leading, error) == TN_OK) continue;
    return tn_fail(error, "the batch dims of %s and %s do not broadcast", tn_shape_text(operands[0]),
                   tn_shape_text(operands[i]));
  }
  batch.shape[batch.ndim] = rows;
  batch.shape[batch.ndim + 1] = columns;
  return tn_shape(result, operands[0]->dtype, batch.shape, batch.ndim + 2, error);
}
