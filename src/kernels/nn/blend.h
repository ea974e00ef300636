/* Weighted sums of lines of bytes, in the fixed point that Pillow and PyTorch resize images in. */
#ifndef TN_KERNELS_NN_BLEND_H
#define TN_KERNELS_NN_BLEND_H

#include "core/meter.h"
#include "kernels/build.h"

enum { TN_BLEND_PLACES = 22 }; /* the binary places of a weight */

typedef struct {
  const uint8_t *lines; /* one after another */
  const int32_t *weights;
  int64_t count, length;
} tn_weighted_lines;

typedef struct {
  /* Rounds each sum to the nearest byte. */
  void (*blend)(uint8_t *out, const tn_weighted_lines *terms, tn_meter *meter);
} tn_blend_kernels;

TN_DECLARE_BUILDS(tn_blend_kernels, tn_blend);

#endif
