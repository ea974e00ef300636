/* The one gateway to matrix products. It gives OpenBLAS what that can take and does best, and the rest to Tenon's own
   loops. It runs on the calling thread and cannot fail, so tasks may use it. For whole tensors, see
   prims/linalg/matmul.h. */
#ifndef TN_PRIMS_LINALG_BLAS_H
#define TN_PRIMS_LINALG_BLAS_H

#include "core/context.h"
#include "prims/linalg/matrix.h"

/* OpenBLAS has working memory for only so many callers at once. */
enum { TN_MAX_BLAS_THREADS = 64 };

typedef enum { TN_BY_BLOCKS, TN_BY_PANELS, TN_BY_DOTS, TN_BY_COMBINATIONS, TN_BY_BLAS } tn_gemm_method;

/* Computes a product as kernels/linalg/product.h describes it. Sizes may be 0 or above 2^31, `a` may have any strides,
   and `b` any strides, dtype and alignment. It is fastest where each operand is dense along one of its dims. */
void tn_gemm(const tn_context *context, const tn_product *product);

/* The same, for a product of few rows that may be very wide or deep. It goes in steps, and ends early if it must. */
void tn_gemm_until_stopped(tn_context *context, const tn_product *product);

/* The same in two steps, for many products or one that is cut into parts. Parts that use the method of the whole round
   alike wherever rows and columns are cut, unless that method is BLAS. */
tn_gemm_method tn_choose_gemm(const tn_context *context, const tn_product *product);
void tn_gemm_by(tn_gemm_method method, const tn_product *first, const tn_series *series);

/* Whether OpenBLAS can read the matrix where it lies, as elements of `dtype`. */
bool tn_blas_takes(const tn_matrix *matrix, tn_dtype dtype, int64_t rows, int64_t columns);

/* Whether a product of these sizes is worth OpenBLAS's packing. In real time none is, since it may wait or allocate.
   Nor is any when the system refuses OpenBLAS its working memory. */
bool tn_blas_pays(const tn_context *context, tn_dtype dtype, int64_t rows, int64_t columns, int64_t depth);

#endif
