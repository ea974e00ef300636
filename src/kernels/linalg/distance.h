/* Distances under a p-norm between some points and a strip of others. */
#ifndef TN_KERNELS_LINALG_DISTANCE_H
#define TN_KERNELS_LINALG_DISTANCE_H

#include "kernels/linalg/product.h"

typedef struct {
  /* `strip` is [depth][width], with a point in each column and rows of TN_STRIP_BYTES.
     For each of `rows` points and each column, joins the norm's terms over `depth` coordinates to `totals`, which is
     [rows][width] and starts at zero. `points` is aligned. Terms are summed in order, so keep the depth short. */
  void (*accumulate)(double *totals, const tn_matrix *points, const void *strip, int64_t rows, int64_t depth, double p);

  /* Turns totals into dense rows of distances. */
  void (*finish)(const tn_matrix *distances, const double *totals, int64_t rows, double p);
} tn_distance_loops;

typedef struct {
  tn_distance_loops of_floats, of_doubles;
} tn_distance_kernels;

TN_DECLARE_BUILDS(tn_distance_kernels, tn_distances);

#endif
