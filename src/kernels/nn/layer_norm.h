/* The loop of layer, group and RMS normalisation. */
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
  bool is_centred; /* or else the mean counts as 0, as in RMS normalisation */
  tn_stop *stop;
} tn_layer_norm_group;

enum { TN_LAYER_NORM_GROUPS = 8 };

/* Takes up to that many groups, which follow one another in memory and have the same weight and bias. */
typedef void (*tn_layer_norm_loop)(const tn_layer_norm_group *first, int count);

typedef struct {
  tn_layer_norm_loop loops[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_layer_norm_kernels;

TN_DECLARE_BUILDS(tn_layer_norm_kernels, tn_layer_norm);

#endif
