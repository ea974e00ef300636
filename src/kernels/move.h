/* Copies a block of elements between any two layouts. */
#ifndef TN_KERNELS_MOVE_H
#define TN_KERNELS_MOVE_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/build.h"
#include "kernels/simd/fence.h"

/* Rows and columns of elements, which may be unaligned. Strides are in bytes. */
typedef struct {
  char *data;
  int64_t row_stride, column_stride;
} tn_block;

/* Whether each row starts where the one before it ends. */
static inline bool tn_rows_adjoin(tn_block block, int64_t columns) {
  return block.row_stride == columns * block.column_stride;
}

typedef struct {
  void (*move)(const tn_block *to, const tn_block *from, int64_t rows, int64_t columns, int64_t element_size);

  /* Copies dense rows of `bytes` each past the cache, so that what they replace is not fetched first. Other threads
     are sure to see them only after tn_finish_streams. */
  void (*stream)(const tn_block *to, const tn_block *from, int64_t rows, int64_t bytes);
} tn_move_kernels;

TN_DECLARE_BUILDS(tn_move_kernels, tn_move);

/* The blocks must not overlap. */
static inline void tn_move_block(tn_block to, tn_block from, int64_t rows, int64_t columns, int64_t element_size) {
  TN_ACTIVE_BUILD(tn_move)->move(&to, &from, rows, columns, element_size);
}

#endif
