/* Two dims of a tensor as a plain matrix, for tasks to work on. Nothing here fails or uses a context. */
#ifndef TN_PRIMS_LINALG_MATRIX_H
#define TN_PRIMS_LINALG_MATRIX_H

#include "core/tensor.h"
#include "kernels/linalg/product.h"

static inline tn_matrix tn_dense_matrix(void *data, tn_dtype dtype, int64_t row_stride) {
  return (tn_matrix){data, dtype, row_stride, 1};
}

/* The last two dims, at index 0 of the others. */
static inline tn_matrix tn_matrix_of(const tn_tensor *tensor) {
  const int64_t *strides = tensor->strides + tensor->ndim - 2;
  return (tn_matrix){tensor->data, tensor->dtype, strides[0], strides[1]};
}

static inline tn_matrix tn_matrix_transposed(tn_matrix matrix) {
  return (tn_matrix){matrix.data, matrix.dtype, matrix.column_stride, matrix.row_stride};
}

/* The part that starts at an element. */
static inline tn_matrix tn_matrix_from(tn_matrix matrix, int64_t row, int64_t column) {
  matrix.data += (row * matrix.row_stride + column * matrix.column_stride) * tn_dtype_size(matrix.dtype);
  return matrix;
}

/* Whether the elements may be read through a pointer to `dtype`. */
static inline bool tn_matrix_is_of(const tn_matrix *matrix, tn_dtype dtype) {
  return matrix->dtype == dtype && (uintptr_t)matrix->data % (uintptr_t)tn_dtype_size(tn_dtypes[dtype].real) == 0;
}

/* Copies and converts between matrices of any dtypes, strides and alignment, which must not overlap. */
void tn_copy_matrix(tn_matrix to, tn_matrix from, int64_t rows, int64_t columns);

/* The dims before the last two of a result, which a stack of matrices is numbered over in row-major order. */
typedef struct {
  int ndim;
  int64_t count, shape[TN_MAX_DIMS];
} tn_batch;

tn_batch tn_batch_of(const tn_tensor *result);

/* Matrix `number` of a tensor that broadcasts to the batch. */
tn_matrix tn_matrix_in_batch(const tn_tensor *tensor, const tn_batch *batch, int64_t number);

/* Shapes *result as rows x columns behind the broadcast batch dims of `operands`, each of which has at least 2 dims. */
tn_status tn_shape_batched(tn_tensor *result, const tn_tensor *const *operands, int count, int64_t rows,
                           int64_t columns, tn_error *error);

#endif
