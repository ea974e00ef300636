/* Conversion between dtypes, as a route of at most three loops that together round once. */
#ifndef TN_KERNELS_CAST_H
#define TN_KERNELS_CAST_H

#include "kernels/loop.h"

typedef struct {
  tn_loop widen[TN_DTYPE_COUNT];                   /* to the compute type, exactly; NULL for the compute types */
  tn_loop convert[TN_DTYPE_COUNT][TN_DTYPE_COUNT]; /* from a compute type to any but a narrow float */
  tn_loop round_to_odd[TN_DTYPE_COUNT];            /* from a compute type to float32, on the way to a narrow float */
  tn_loop narrow[TN_DTYPE_COUNT];                  /* from float32 to a narrow float */
} tn_cast_kernels;

TN_DECLARE_BUILDS(tn_cast_kernels, tn_cast);

typedef struct {
  int count;
  struct {
    tn_loop loop;
    tn_dtype result;
  } steps[3];
} tn_cast_route;

static inline void tn_add_cast_step(tn_cast_route *route, tn_loop loop, tn_dtype result) {
  route->steps[route->count].loop = loop;
  route->steps[route->count++].result = result;
}

/* The route from a dtype to itself has no steps. */
static inline tn_cast_route tn_route_cast(tn_dtype from, tn_dtype to) {
  const tn_cast_kernels *casts = TN_ACTIVE_BUILD(tn_cast);
  tn_cast_route route = {0};
  if (from == to) return route;
  tn_dtype wide = tn_compute_dtype(from);
  if (wide != from) tn_add_cast_step(&route, casts->widen[from], wide);
  if (tn_is_narrow_float(to)) {
    if (wide != TN_FLOAT32) tn_add_cast_step(&route, casts->round_to_odd[wide], TN_FLOAT32);
    tn_add_cast_step(&route, casts->narrow[to], to);
  } else if (wide != to) {
    tn_add_cast_step(&route, casts->convert[wide][to], to);
  }
  return route;
}

#endif
