/* The loop of layer and group normalisation. */
#ifndef TN_KERNELS_NN_LAYER_NORM_H
#define TN_KERNELS_NN_LAYER_NORM_H

#include "core/meter.h"
#include "kernels/loop.h"

/* A dense group of `channels` runs, each of `positions` elements that share a weight and a bias. */
typedef struct {
  void *out, *mean, *rstd;
  const void *in, *weight, *bias; /* the last two may be NULL */
  int64_t channels, positions;
  double eps;
  tn_stop *stop;
} tn_standardization;

typedef void (*tn_standardize_loop)(const tn_standardization *group);

typedef struct {
  tn_standardize_loop loops[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_standardize_kernels;

TN_DECLARE_BUILDS(tn_standardize_kernels, tn_standardize);

#endif
