/* Distances under a p-norm between some points and a strip of others. */
#ifndef TN_KERNELS_LINALG_DISTANCE_H
#define TN_KERNELS_LINALG_DISTANCE_H

#include "kernels/linalg/product.h"

/* In a total above this, the terms that underflowed are too small to count. */
#define TN_LEAST_SAFE_TOTAL(is_double) ((is_double) ? 0x1p-960 : 0x1p-96)

typedef struct {
  /* `strip` is [depth][width], with a point in each column and rows of TN_STRIP_BYTES.
     For each of `rows` points and each column, joins the norm's terms over `depth` coordinates to `totals`, which is
     [rows][width] and starts at zero. `points` is aligned. Terms are summed in order, so keep the depth short. */
  void (*accumulate)(double *totals, const tn_matrix *points, const void *strip, int64_t rows, int64_t depth, double p);

  /* Turns totals into dense rows of distances. Flags each row in which a total is so large or small that its terms may
     have overflowed or underflowed. */
  void (*finish)(const tn_matrix *distances, bool *is_unsafe, const double *totals, int64_t rows, double p);
} tn_distance_loops;

typedef struct {
  tn_distance_loops of_floats, of_doubles;
} tn_distance_kernels;

TN_DECLARE_BUILDS(tn_distance_kernels, tn_distances);

#endif
