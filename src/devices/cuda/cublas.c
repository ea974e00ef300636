#include <pthread.h>

#include "core/optional.h"
#include "devices/cuda/libraries.h"

#define FUNCTIONS(X) X(cublasGetStatusString) X(cublasCreate_v2) X(cublasSetMathMode) X(cublasGemmStridedBatchedEx)
TN_OPTIONAL_LIBRARY(cublas, FUNCTIONS, "libcublas.so.12 libcublas.so.13", "libcublas, of CUDA 12 or 13");

static const unsigned data_types[TN_DTYPE_COUNT] = {[TN_FLOAT16] = TN_CUDA_R_16F,
                                                    [TN_BFLOAT16] = TN_CUDA_R_16BF,
                                                    [TN_FLOAT32] = TN_CUDA_R_32F,
                                                    [TN_FLOAT64] = TN_CUDA_R_64F};

/* Sums stay in float32 even where a 16-bit product is split along its depth. */
static unsigned create(cublasHandle_t *handle) {
  return cublas.cublasCreate_v2(handle)
             ?: cublas.cublasSetMathMode(*handle, TN_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

static unsigned operation(const tn_device_matrix *matrix) {
  return matrix->is_transposed ? TN_CUBLAS_OP_T : TN_CUBLAS_OP_N;
}

/* cuBLAS is column-major, so it is given the transposed product, whose factors change places. */
static unsigned multiply(cublasHandle_t handle, const tn_device_matmul *matmul) {
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  bool is_double = matmul->dtype == TN_FLOAT64;
  const void *zero = is_double ? (const void *)&doubles[0] : &floats[0];
  const void *one = is_double ? (const void *)&doubles[1] : &floats[1];
  const tn_device_matrix *a = &matmul->right, *b = &matmul->left, *c = &matmul->product;
  unsigned type = data_types[matmul->dtype];
  return cublas.cublasGemmStridedBatchedEx(
      handle, operation(a), operation(b), (int)matmul->columns, (int)matmul->rows, (int)matmul->depth, one, a->data,
      type, (int)a->row_stride, a->batch_stride, b->data, type, (int)b->row_stride, b->batch_stride, zero, c->data,
      type, (int)c->row_stride, c->batch_stride, (int)matmul->batch,
      is_double ? TN_CUBLAS_COMPUTE_64F : TN_CUBLAS_COMPUTE_32F, TN_CUBLAS_GEMM_DEFAULT);
}

tn_status tn_cublas_matmul(cublasHandle_t *handle, const tn_device_matmul *matmul, tn_error *error) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* a handle has one workspace */
  TN_TRY(tn_load_optional(&cublas.library, error));
  pthread_mutex_lock(&lock);
  unsigned result = (*handle ? 0 : create(handle)) ?: multiply(*handle, matmul);
  pthread_mutex_unlock(&lock);
  if (result == 0) return TN_OK;
  tn_describe(error, "cuBLAS failed: %s", cublas.cublasGetStatusString(result));
  return result == TN_CUBLAS_STATUS_ALLOC_FAILED ? TN_NO_MEMORY : TN_INVALID;
}
