/* A slice is the elements along one dim. In a row-major tensor, `inner` slices lie interleaved, `outer` times over. */
#ifndef TN_PRIMS_AXIS_SLICES_H
#define TN_PRIMS_AXIS_SLICES_H

#include "core/tensor.h"

typedef struct {
  int dim;
  int64_t outer, length, inner;
} tn_axis_slices;

/* A 0-d tensor is one slice of one element. */
tn_status tn_slices_along(const tn_tensor *tensor, int64_t dim, tn_axis_slices *slices, tn_error *error);

/* Visits `width` neighbouring slices, starting with slice `inner` of those that lie interleaved at `outer`. */
typedef void (*tn_slice_visitor)(void *job, int64_t outer, int64_t inner, int64_t width, int worker);

/* Visits every slice once, at most `widest` at a time, on up to `threads` threads. It stops as tn_parallel does. */
tn_status tn_visit_slices(tn_context *context, const tn_axis_slices *slices, int threads, int64_t widest,
                          tn_slice_visitor visit, void *job);

#endif
