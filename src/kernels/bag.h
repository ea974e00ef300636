/* Loops that fold one dense, aligned row into the totals of its bag. */
#ifndef TN_KERNELS_BAG_H
#define TN_KERNELS_BAG_H

#include "kernels/loop.h"

typedef struct {
  /* totals += *scale * row */
  void (*add)(void *totals, const void *row, const void *scale, int64_t count);

  /* Where the row beats `largest`, or `winners` is still negative, records its value and its `index`. NaN beats all. */
  void (*compete)(void *largest, int64_t *winners, const void *row, int64_t index, int64_t count);
} tn_bag_loops;

typedef struct {
  tn_bag_loops loops[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_bag_kernels;

TN_DECLARE_BUILDS(tn_bag_kernels, tn_bag);

#endif
