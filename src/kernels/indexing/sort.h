/* Loops that compare real values, with NaN above all others and -0 equal to 0. Arrays are aligned, and strides count
   elements. */
#ifndef TN_KERNELS_INDEXING_SORT_H
#define TN_KERNELS_INDEXING_SORT_H

#include "core/meter.h"
#include "kernels/loop.h"

enum { TN_EXTREME_COLUMNS = 512 };

/* Gives for each column the row of its first extreme, which is its first NaN if it has any. There is at least one row,
   and at most TN_EXTREME_COLUMNS columns. */
typedef void (*tn_extreme_loop)(int64_t *out, const void *block, int64_t rows, int64_t columns, int64_t stride,
                                tn_stop *stop);

typedef struct {
  tn_extreme_loop find_largest, find_smallest;

  /* Gives integers that are ordered as the values are, or the other way round. */
  void (*make_keys)(uint64_t *keys, const void *values, int64_t count, int64_t stride, bool descending);

  /* Counts for each value the sorted elements below it, or with `right` those not above it. */
  void (*search)(int64_t *out, const void *sorted, int64_t length, const void *values, int64_t count, bool right);
} tn_sort_loops;

typedef struct {
  tn_sort_loops loops[TN_DTYPE_COUNT]; /* for the real compute types but bool */
} tn_sort_kernels;

TN_DECLARE_BUILDS(tn_sort_kernels, tn_sort);

#endif
