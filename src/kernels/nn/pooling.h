/* Loops in which each result combines a box of elements, whose side along each axis comes from a table. Pooling,
   resampling and their gradients differ only in those tables. */
#ifndef TN_KERNELS_NN_POOLING_H
#define TN_KERNELS_NN_POOLING_H

#include "core/meter.h"
#include "kernels/loop.h"

enum { TN_POOLING_AXES = 3 };

typedef enum {
  TN_POOLING_COPY, /* for boxes of one element, of which it only moves the bits */
  TN_POOLING_MAX,
  TN_POOLING_ARGMAX, /* also gives the place of the first largest element within its image, or -1 in an empty box */
  TN_POOLING_UNPOOL, /* clears `gradient`, and adds each element of the result to it at that place */
  TN_POOLING_MEAN,
  TN_POOLING_WEIGHTED,
  TN_POOLING_COMBINER_COUNT,
} tn_pooling_combiner;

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
} tn_pooling_axis;

static inline tn_window tn_window_at(const tn_pooling_axis *axis, int64_t index) {
  if (index < axis->regular_first || index >= axis->regular_stop) return axis->windows[index];
  tn_window window = axis->windows[axis->regular_first];
  window.first += (index - axis->regular_first) * axis->stride;
  return window;
}

/* The source and the results are dense and laid out as [image, depth, height, width, channel]. */
typedef struct {
  tn_pooling_axis depth, height, width;
  int64_t channels;
  const void *source;
  void *result;
  int64_t *places;
  void *gradient; /* laid out like the source. A task must then take whole images. */
  tn_stop *stop;
} tn_pooling_plan;

/* Fills a range of the result's rows, counted over all images. `scratch` holds two rows of the source. */
typedef void (*tn_pooling_loop)(const tn_pooling_plan *plan, int64_t first_row, int64_t stop_row, void *scratch);

typedef struct {
  tn_pooling_loop loops[TN_POOLING_COMBINER_COUNT][TN_DTYPE_COUNT]; /* NULL where the combiner is not defined */
} tn_pooling_kernels;

TN_DECLARE_BUILDS(tn_pooling_kernels, tn_pooling);
TN_DECLARE_BUILDS(tn_pooling_kernels, tn_pooling_search);

static inline tn_pooling_loop tn_pooling_loop_for(tn_pooling_combiner combiner, tn_dtype dtype) {
  static const tn_dtype BY_SIZE[] = {[1] = TN_UINT8, [2] = TN_UINT16, [4] = TN_UINT32, [8] = TN_UINT64};
  bool is_real = tn_dtype_kind(dtype) == TN_KIND_INTEGER || tn_dtype_kind(dtype) == TN_KIND_FLOAT;
  if (combiner == TN_POOLING_COPY && is_real) dtype = BY_SIZE[tn_dtype_size(dtype)];
  bool searches = combiner == TN_POOLING_ARGMAX || combiner == TN_POOLING_UNPOOL;
  return (searches ? TN_ACTIVE_BUILD(tn_pooling_search) : TN_ACTIVE_BUILD(tn_pooling))->loops[combiner][dtype];
}

#endif
