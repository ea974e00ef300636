/* How the loops of pooling.h walk over the rows of a result. Only their two files include it. */
#ifndef TN_KERNELS_NN_POOLING_ROWS_H
#define TN_KERNELS_NN_POOLING_ROWS_H

#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/nn/pooling.h"
#include "kernels/scalar.h"

/* Up to this stride it is quicker to fill vectors with the windows at every position and keep some. */
enum { LONGEST_DENSE_STRIDE = 4 };

/* What one result combines, with steps in elements. */
typedef struct {
  tn_window outer, inner;
  int64_t outer_step, inner_step;
  int64_t divisor;
} box;

/* A position among the result's rows. */
typedef struct {
  int64_t image, depth, height;
} row_cursor;

TN_INLINE row_cursor seek_row(const tn_pooling_plan *plan, int64_t row) {
  int64_t slice = row / plan->height.result_size;
  return (row_cursor){slice / plan->depth.result_size, slice % plan->depth.result_size, row % plan->height.result_size};
}

TN_INLINE void next_row(const tn_pooling_plan *plan, row_cursor *at) {
  if (++at->height < plan->height.result_size) return;
  at->height = 0;
  if (++at->depth < plan->depth.result_size) return;
  at->depth = 0;
  at->image++;
}

/* The source rows that a result row combines, where each is `length` elements long. */
TN_INLINE box rows_of(const tn_pooling_plan *plan, row_cursor at, int64_t length) {
  return (box){tn_window_at(&plan->depth, at.depth), tn_window_at(&plan->height, at.height),
               plan->depth.dilation * plan->height.source_size * length, plan->height.dilation * length, 1};
}

TN_INLINE int64_t first_row_in_image(const tn_pooling_plan *plan, box rows) {
  return rows.outer.first * plan->height.source_size + rows.inner.first;
}

TN_INLINE int64_t area_of(box taps) { return taps.outer.count * taps.inner.count; }

#define LOWEST(T) _Generic((T)0, int32_t : INT32_MIN, int64_t : INT64_MIN, uint64_t : 0, default : -INFINITY)

#endif
