/* Loops that move or combine rows picked by index. Elements may be unaligned, and steps and strides are in bytes. */
#ifndef TN_KERNELS_INDEXING_GATHER_SCATTER_H
#define TN_KERNELS_INDEXING_GATHER_SCATTER_H

#include "core/dtype.h"
#include "kernels/move.h"
#include "kernels/reduce.h"

/* Row r starts at data + offsets[r]. Rows may repeat. */
typedef struct {
  char *data;
  const int64_t *offsets;
  int64_t column_stride;
} tn_indexed_rows;

/* Visits the elements in row-major order. */
typedef void (*tn_gather_scatter_loop)(const tn_indexed_rows *indexed, const tn_block *block, int64_t rows,
                                       int64_t columns);

typedef struct {
  /* Gives the position of the first index that is not from `low` to `high`, or else `count`. */
  int64_t (*find_outside)(const char *indices, int64_t step, int64_t count, int64_t low, int64_t high);

  /* Adds index * stride to each of `starts`, which may be `offsets`. A negative index counts back from `size`. */
  void (*locate)(int64_t *offsets, const int64_t *starts, const char *indices, int64_t step, int64_t count,
                 int64_t size, int64_t stride);
} tn_index_loops;

typedef struct {
  tn_index_loops index[TN_DTYPE_COUNT];                 /* for int32 and int64 */
  tn_gather_scatter_loop read[TN_LARGEST_ELEMENT + 1];  /* into the block, by element size */
  tn_gather_scatter_loop write[TN_LARGEST_ELEMENT + 1]; /* from the block, by element size */
  tn_gather_scatter_loop combine[TN_REDUCE_MIN + 1]
                                [TN_DTYPE_COUNT]; /* from the block, by compute type; NULL where undefined */

  int64_t (*count_true)(const uint8_t *mask, int64_t count);

  /* Lists the true positions from `start` up to `end`, and gives their count. There must be room for them all true. */
  int64_t (*list_true)(int64_t *positions, const uint8_t *mask, int64_t start, int64_t end);
} tn_gather_scatter_kernels;

TN_DECLARE_BUILDS(tn_gather_scatter_kernels, tn_gather_scatter);

#endif
