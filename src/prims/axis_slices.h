/* A lane is the elements along one dim. In a row-major tensor, `inner` lanes lie interleaved, `outer` times over. */
#ifndef TN_PRIMS_AXIS_SLICES_H
#define TN_PRIMS_AXIS_SLICES_H

#include "core/tensor.h"

typedef struct {
  int dim;
  int64_t outer, length, inner;
} tn_lanes;

/* A 0-d tensor is one lane of one element. */
tn_status tn_lanes_along(const tn_tensor *tensor, int64_t dim, tn_lanes *lanes, tn_error *error);

/* Visits `width` neighbouring lanes, starting with lane `inner` of those that lie interleaved at `outer`. */
typedef void (*tn_lane_visitor)(void *job, int64_t outer, int64_t inner, int64_t width, int worker);

/* Visits every lane once, at most `widest` at a time, on up to `threads` threads. It stops as tn_parallel does. */
tn_status tn_visit_lanes(tn_context *context, const tn_lanes *lanes, int threads, int64_t widest, tn_lane_visitor visit,
                         void *job);

#endif
