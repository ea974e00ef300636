/* Loops in which each result combines a box of elements, whose side along each axis comes from a table. Pooling,
   resampling and their gradients differ only in those tables. */
#ifndef TN_KERNELS_NN_POOLING_H
#define TN_KERNELS_NN_POOLING_H

#include "core/meter.h"
#include "kernels/loop.h"

enum { TN_WINDOW_AXES = 3 };

typedef enum {
  TN_WINDOW_PICK, /* for boxes of one element */
  TN_WINDOW_MAX,
  TN_WINDOW_ARGMAX, /* also gives the place of the first largest element within its image, or -1 in an empty box */
  TN_WINDOW_MEAN,
  TN_WINDOW_WEIGHTED,
  TN_WINDOW_COMBINER_COUNT,
} tn_window_combiner;

/* The elements that one result index takes from one axis. All lie within the source. */
typedef struct {
  int64_t first, count;
  int64_t divisor;       /* for a mean: this axis's factor of it */
  const double *weights; /* for a weighted sum: one for each element */
} tn_window;

typedef struct {
  const tn_window *windows; /* read them with tn_window_at */
  int64_t source_size, result_size;
  int64_t dilation; /* between the elements of a window */

  /* The windows in this range, which may be empty, are alike and `stride` apart. The table holds only their first. */
  int64_t regular_first, regular_stop, stride;
} tn_window_axis;

static inline tn_window tn_window_at(const tn_window_axis *axis, int64_t index) {
  if (index < axis->regular_first || index >= axis->regular_stop) return axis->windows[index];
  tn_window window = axis->windows[axis->regular_first];
  window.first += (index - axis->regular_first) * axis->stride;
  return window;
}

/* The source and the results are dense and laid out as [image, depth, height, width, channel]. */
typedef struct {
  tn_window_axis depth, height, width;
  int64_t channels;
  const void *source;
  void *result;
  int64_t *places;
  tn_stop *stop;
} tn_window_plan;

/* Fills a range of the result's rows, counted over all images. `scratch` holds two rows of the source. */
typedef void (*tn_window_loop)(const tn_window_plan *plan, int64_t first_row, int64_t stop_row, void *scratch);

typedef struct {
  tn_window_loop loops[TN_WINDOW_COMBINER_COUNT][TN_DTYPE_COUNT]; /* NULL where the combiner is not defined */
} tn_window_kernels;

TN_DECLARE_BUILDS(tn_window_kernels, tn_window);

static inline tn_window_loop tn_window_loop_for(tn_window_combiner combiner, tn_dtype dtype) {
  return TN_ACTIVE_BUILD(tn_window)->loops[combiner][dtype];
}

#endif
