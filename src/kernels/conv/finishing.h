/* The epilogue of a convolution, on registers. Only this folder's kernels include it. */
#ifndef TN_KERNELS_CONV_FINISHING_H
#define TN_KERNELS_CONV_FINISHING_H

#include "kernels/conv/panels.h"
#include "kernels/simd/vector.h"

enum { TN_FLOAT_LANES = TN_REGISTER_BYTES / sizeof(float) };

TN_INLINE tn_vector tn_load_floats(const float *from) { return tn_vector_load(TN_FLOAT32, from); }
TN_INLINE tn_vector tn_splat(float value) { return value - (tn_vector){0}; }

/* Reads at most `count` floats. */
TN_INLINE tn_vector tn_load_some_floats(const float *from, int64_t count) {
  return count >= TN_FLOAT_LANES ? tn_load_floats(from) : tn_vector_load_first(TN_FLOAT32, from, count);
}

/* Finishes one register of channels for each of `rows` pixels, and stores `count` channels of each. */
TN_INLINE void tn_finish_registers(const tn_finishing *finishing, tn_vector *sums, int rows, const int64_t *pixels,
                                   int64_t channel, int64_t count) {
  if (finishing->bias) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] += tn_load_floats(finishing->bias + channel);
  }
  if (finishing->scale) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] *= tn_load_floats(finishing->scale + channel);
  }
  if (finishing->shift) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] += tn_load_floats(finishing->shift + channel);
  }
  if (finishing->addend) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] += tn_load_some_floats(finishing->addend + pixels[i] + channel, count);
  }
  if (finishing->clamps) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] = tn_vector_clamp(sums[i], finishing->low, finishing->high);
  }
  if (finishing->has_hardswish) {
    TN_UNROLLED
    for (int i = 0; i < rows; i++) sums[i] *= tn_vector_clamp(sums[i] * TN_HARDSWISH_SLOPE + 0.5f, 0, 1);
  }
  float *output = finishing->output + channel;
  TN_UNROLLED
  for (int i = 0; i < rows; i++) {
    if (count >= TN_FLOAT_LANES) tn_vector_store(output + pixels[i], sums[i]);
    else tn_vector_store_first(TN_FLOAT32, output + pixels[i], sums[i], count);
  }
}

#endif
