/* Reduces a block of a compute type along its rows or down its columns. */
#ifndef TN_KERNELS_REDUCE_H
#define TN_KERNELS_REDUCE_H

#include "kernels/loop.h"

typedef enum { TN_REDUCE_SUM, TN_REDUCE_PRODUCT, TN_REDUCE_MAX, TN_REDUCE_MIN, TN_REDUCTION_COUNT } tn_reduction;

/* The block has at least one element, its rows are dense, and `row_stride` is in elements. */
typedef void (*tn_reduce_loop)(void *out, const void *block, int64_t rows, int64_t columns, int64_t row_stride);

typedef struct {
  tn_reduce_loop across; /* one result a row, combined pairwise */
  tn_reduce_loop down;   /* one result a column, combined in order: give it few rows */
} tn_reduce_loops;

typedef struct {
  tn_reduce_loops loops[TN_REDUCTION_COUNT][TN_DTYPE_COUNT]; /* NULL where the reduction is not defined */
} tn_reduce_kernels;

TN_DECLARE_BUILDS(tn_reduce_kernels, tn_reduce);

static inline const tn_reduce_loops *tn_reduce_loops_for(tn_reduction reduction, tn_dtype dtype) {
  return &TN_ACTIVE_BUILD(tn_reduce)->loops[reduction][dtype];
}

#endif
