/* The functions of baseline.h for AArch64's NEON. Include vector.h. */
#ifndef TN_KERNELS_SIMD_NEON_H
#define TN_KERNELS_SIMD_NEON_H

#include <arm_neon.h>

TN_INLINE tn_vector tn_vector_load_halves(tn_dtype dtype, const void *from) {
  uint8x8_t halves = vld1_u8(from);
  if (dtype == TN_FLOAT16) return (tn_vector)vcvt_f32_f16((float16x4_t)halves);
  return (tn_vector)vshll_n_u16((uint16x4_t)halves, 16);
}

/* NEON has no masked load, so this goes lane by lane. */
TN_INLINE tn_vector tn_vector_load_words(const void *from, int64_t bytes) {
  tn_uint32_vector words = {0};
  TN_UNROLLED
  for (int64_t lane = 0; lane < 4; lane++) {
    uint32_t word = 0;
    if (4 * lane < bytes) memcpy(&word, (const char *)from + 4 * lane, sizeof word);
    words[lane] = word;
  }
  return (tn_vector)words;
}

TN_INLINE tn_vector tn_vector_repeat_double(const void *element) { return (tn_vector)vld1q_dup_f64(element); }

TN_INLINE tn_vector tn_vector_multiply_add_floats(tn_vector a, tn_vector b, tn_vector sum) {
  return (tn_vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}

TN_INLINE tn_vector tn_vector_multiply_add_doubles(tn_vector a, tn_vector b, tn_vector sum) {
  return (tn_vector)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
}

TN_INLINE tn_quad tn_vector_fold(tn_dtype dtype, tn_vector vector) { return vector; }

TN_INLINE void tn_store_four_totals(float *to, const tn_vector *sums) {
  float32x4_t first = vpaddq_f32((float32x4_t)sums[0], (float32x4_t)sums[1]);
  vst1q_f32(to, vpaddq_f32(first, vpaddq_f32((float32x4_t)sums[2], (float32x4_t)sums[3])));
}

TN_INLINE tn_vector tn_vector_larger(tn_vector a, tn_vector b) {
  return (tn_vector)vbslq_f32(vcgtq_f32((float32x4_t)a, (float32x4_t)b), (float32x4_t)a, (float32x4_t)b);
}

/* FMAX and FMIN would change the sign of a zero that lies at a bound. */
TN_INLINE tn_vector tn_vector_clamp(tn_vector x, float low, float high) {
  float32x4_t lows = vdupq_n_f32(low), highs = vdupq_n_f32(high);
  float32x4_t raised = vbslq_f32(vcltq_f32((float32x4_t)x, lows), lows, (float32x4_t)x);
  return (tn_vector)vbslq_f32(vcgtq_f32(raised, highs), highs, raised);
}

TN_INLINE tn_uint64_vector tn_vector_wide_product(tn_uint64_vector a, uint32_t factor) {
  return (tn_uint64_vector)vmull_n_u32(vmovn_u64((uint64x2_t)a), factor);
}

/* The sums have 32 bits. The instruction for dot products would do all this, but came only with Armv8.2. */
TN_INLINE tn_vector tn_vector_add_byte_products(tn_vector sums, tn_uint32_vector codes, tn_vector factors) {
  int8x16_t a = (int8x16_t)codes, b = (int8x16_t)factors;
  int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  return (tn_vector)vpadalq_s16((int32x4_t)sums, pairs);
}

TN_INLINE tn_vector tn_vector_finish_byte_products(tn_vector sums) { return (tn_vector)vcvtq_f32_s32((int32x4_t)sums); }

typedef uint8x16_t tn_segments;

TN_INLINE tn_segments tn_load_segments(const char *from, int64_t gap) { return vld1q_u8((const uint8_t *)from); }

#define TN_ZIP(suffix, Type) \
  (tn_segments)(upper ? vzip2q_##suffix((Type)a, (Type)b) : vzip1q_##suffix((Type)a, (Type)b))

TN_INLINE tn_segments tn_zip(tn_segments a, tn_segments b, int64_t size, bool upper) {
  switch (size) {
  case 1: return TN_ZIP(u8, uint8x16_t);
  case 2: return TN_ZIP(u16, uint16x8_t);
  case 4: return TN_ZIP(u32, uint32x4_t);
  default: return TN_ZIP(u64, uint64x2_t);
  }
}

/* These processors notice a run of whole lines by themselves, and then write past the cache. */
TN_INLINE void tn_stream_line(char *to, const char *from) { memcpy(to, from, TN_CACHE_LINE); }

#endif
