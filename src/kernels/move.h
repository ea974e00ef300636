/* Copies a block of elements between any two layouts. */
#ifndef TN_KERNELS_MOVE_H
#define TN_KERNELS_MOVE_H

#include <stdint.h>

#include "kernels/build.h"

/* Rows and columns of elements, which may be unaligned. Strides are in bytes. */
typedef struct {
  char *data;
  int64_t row_stride, column_stride;
} tn_block;

typedef struct {
  void (*move)(const tn_block *to, const tn_block *from, int64_t rows, int64_t columns, int64_t element_size);

  /* Writes two dense blocks to one in which their elements alternate. `to` is where the first one's go. */
  void (*interleave)(const tn_block *to, const char *first, const char *second, int64_t rows, int64_t columns,
                     int64_t element_size);
} tn_move_kernels;

TN_DECLARE_BUILDS(tn_move_kernels, tn_move);

/* The blocks must not overlap. */
static inline void tn_move_block(tn_block to, tn_block from, int64_t rows, int64_t columns, int64_t element_size) {
  TN_ACTIVE_BUILD(tn_move)->move(&to, &from, rows, columns, element_size);
}

#endif
