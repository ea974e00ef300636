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

TN_INLINE void tn_store_some_floats(float *to, tn_vector values, int64_t count) {
  if (count >= TN_FLOAT_LANES) tn_vector_store(to, values);
  else tn_vector_store_first(TN_FLOAT32, to, values, count);
}

/* Loops over a block of sums that has `vectors` registers for each of `rows` pixels. */
#define TN_FOR_EACH_SUM(sum) \
  TN_UNROLLED \
  for (int i = 0; i < rows; i++) TN_UNROLLED \
  for (int v = 0, sum = i * vectors; v < vectors; v++, sum++)

/* Finishes and stores a block of sums, of whose last register in each row `last` channels count. The gate is left to
   the caller. */
TN_INLINE void tn_finish_registers(const tn_finishing *finishing, tn_vector *sums, int rows, int vectors,
                                   const int64_t *pixels, int64_t channel, int64_t last) {
  enum { LANES = TN_FLOAT_LANES };
  if (finishing->bias) TN_FOR_EACH_SUM(at) sums[at] += tn_load_floats(finishing->bias + channel + v * LANES);
  if (finishing->scale) TN_FOR_EACH_SUM(at) sums[at] *= tn_load_floats(finishing->scale + channel + v * LANES);
  if (finishing->shift) TN_FOR_EACH_SUM(at) sums[at] += tn_load_floats(finishing->shift + channel + v * LANES);
  if (finishing->addend) {
    const float *addend = finishing->addend + channel;
    TN_FOR_EACH_SUM(at) sums[at] += tn_load_some_floats(addend + pixels[i] + v * LANES, v < vectors - 1 ? LANES : last);
  }
  if (finishing->clamps) TN_FOR_EACH_SUM(at) sums[at] = tn_vector_clamp(sums[at], finishing->low, finishing->high);
  if (finishing->has_hardswish) {
    TN_FOR_EACH_SUM(at) sums[at] *= tn_vector_clamp(sums[at] * TN_HARDSWISH_SLOPE + 0.5f, 0, 1);
  }
  float *output = finishing->output + channel;
  TN_UNROLLED
  for (int i = 0; i < rows; i++) {
    float *pixel = output + pixels[i];
    TN_UNROLLED
    for (int v = 0; v < vectors; v++)
      tn_store_some_floats(pixel + v * LANES, sums[i * vectors + v], v < vectors - 1 ? LANES : last);
  }
}

#endif
