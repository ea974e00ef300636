/* Products of whole tensors, cut into tiles over the pool. */
#ifndef TN_PRIMS_LINALG_MATMUL_H
#define TN_PRIMS_LINALG_MATMUL_H

#include "exec/value.h"

/* What happens to each tile of a product before it is rounded and stored. Any of these may be NULL. */
typedef struct {
  const tn_tensor *addend;    /* broadcasts to the result */
  const tn_value *low, *high; /* real numbers that clamp the sum, keeping NaN */
} tn_epilogue;

/* result = a b over the last two dims. The other dims of `a` and `b` broadcast to those of `result`, which overlaps no
   operand. All may have any strides, alignment and dtypes; sums are in the compute dtype of `a`. `epilogue` may be
   NULL. This uses the workspace, so a caller that holds it calls tn_gemm from tasks of its own instead. */
tn_status tn_matmul(tn_context *context, const tn_tensor *result, const tn_tensor *a, const tn_tensor *b,
                    const tn_epilogue *epilogue);

#endif
