/* Loops that fold dense, aligned rows into the totals of their bag. */
#ifndef TN_KERNELS_NN_EMBEDDING_BAG_H
#define TN_KERNELS_NN_EMBEDDING_BAG_H

#include "kernels/loop.h"

/* Row i starts indices[i] * stride bytes from `table`, or from `end` if the index is negative. */
typedef struct {
  const char *table, *end;
  int64_t stride;
  const int64_t *indices;
  const char *scales; /* one for each row, or NULL for 1 */
  int64_t count;
} tn_embedding_bag_rows;

typedef struct {
  /* Adds the scaled rows to `totals`, in order. */
  void (*add)(void *totals, const tn_embedding_bag_rows *rows, int64_t width);

  /* Where the row beats `largest`, or `winners` is still negative, records its value and its `index`. NaN beats all. */
  void (*compete)(void *largest, int64_t *winners, const void *row, int64_t index, int64_t count);
} tn_embedding_bag_loops;

typedef struct {
  tn_embedding_bag_loops loops[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_embedding_bag_kernels;

TN_DECLARE_BUILDS(tn_embedding_bag_kernels, tn_embedding_bag);

#endif
