/* Reduces a block of a compute type along its rows or down its columns. */
#ifndef TN_KERNELS_REDUCE_H
#define TN_KERNELS_REDUCE_H

#include <stdbool.h>

#include "kernels/loop.h"

typedef enum { TN_REDUCE_SUM, TN_REDUCE_PRODUCT, TN_REDUCE_MAX, TN_REDUCE_MIN, TN_REDUCTION_COUNT } tn_reduction;

/* The block has at least one element and dense rows, and lies apart from `out`. `row_stride` is in elements. */
typedef void (*tn_reduce_loop)(void *out, const void *block, int64_t rows, int64_t columns, int64_t row_stride);

typedef struct {
  tn_reduce_loop across; /* one result a row, combined pairwise */
  tn_reduce_loop down;   /* one result a column, combined in order: give it few rows */
} tn_reduce_loops;

/* What to take from each element before summing: `estimate` and then `rest`, which hold one value for each result. */
typedef struct {
  const void *estimate, *rest;
  bool squares;
} tn_centring;

typedef void (*tn_deviation_loop)(void *out, const void *block, int64_t rows, int64_t columns, int64_t row_stride,
                                  const tn_centring *centring);

typedef struct {
  tn_deviation_loop of_rows;  /* writes the deviations, or their squares, densely; `out` may be a dense block itself */
  tn_deviation_loop sum_down; /* sums them instead, with one result a column */
} tn_deviation_loops;

typedef struct {
  tn_reduce_loops loops[TN_REDUCTION_COUNT][TN_DTYPE_COUNT]; /* NULL where the reduction is not defined */
  tn_deviation_loops deviations[TN_DTYPE_COUNT];             /* for float32 and float64 */
} tn_reduce_kernels;

TN_DECLARE_BUILDS(tn_reduce_kernels, tn_reduce);

static inline const tn_reduce_loops *tn_reduce_loops_for(tn_reduction reduction, tn_dtype dtype) {
  return &TN_ACTIVE_BUILD(tn_reduce)->loops[reduction][dtype];
}

#endif
