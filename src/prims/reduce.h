/* Sums, products and extremes over any dims. */
#ifndef TN_PRIMS_REDUCE_H
#define TN_PRIMS_REDUCE_H

#include "exec/primitive.h"
#include "kernels/reduce.h"

/* One for each tn_reduction, in its order: (self, dims, dtype) gives a result that keeps `dims` with size 1. */
extern const tn_primitive tn_reduce_primitives[];

#endif
