/* Picks the method for a product, cuts its result into tiles, and shares those among the threads. */
#ifndef TN_PRIMS_LINALG_MATMUL_TILES_H
#define TN_PRIMS_LINALG_MATMUL_TILES_H

#include "prims/linalg/matmul.h"

static inline tn_dtype tn_product_sum_dtype(tn_dtype dtype) {
  return dtype == TN_BOOL ? TN_INT64 : tn_compute_dtype(dtype);
}

/* As tn_matmul, but each sum is one thread's however long it is. `result` is not empty, and `epilogue` is not NULL. */
tn_status tn_matmul_in_tiles(tn_context *context, const tn_tensor *result, const tn_tensor *a, const tn_tensor *b,
                             const tn_epilogue *epilogue);

#endif
