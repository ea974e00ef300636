/* The steps of vector.h that depend on the instruction set, for 16-byte registers on any processor. Include vector.h.
 */
#ifndef TN_KERNELS_SIMD_BASELINE_H
#define TN_KERNELS_SIMD_BASELINE_H

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Loads a register's worth of float16 or bfloat16 elements as float32. */
TN_INLINE tn_vector tn_vector_load_halves(tn_dtype dtype, const void *from) {
  tn_vector vector = {0};
  uint16_t halves[TN_REGISTER_BYTES / 4];
  memcpy(halves, from, sizeof halves);
  for (int i = 0; i < TN_REGISTER_BYTES / 4; i++) {
    vector[i] = dtype == TN_FLOAT16 ? tn_widen(halves[i], TN_FORMAT_FLOAT16) : tn_from_bfloat16(halves[i]);
  }
  return vector;
}

/* Reads only the first `bytes`, a multiple of 4, and makes the other lanes zero. */
TN_INLINE tn_vector tn_vector_load_words(const void *from, int64_t bytes) {
  tn_vector vector = {0};
  memcpy(&vector, from, (size_t)bytes);
  return vector;
}

TN_INLINE tn_vector tn_vector_repeat_double(const void *element) {
  return (tn_vector)((tn_int64_vector){0} + *(const int64_t *)element);
}

/* a * b + sum, rounded once where the instruction set can. */
TN_INLINE tn_vector tn_vector_multiply_add_floats(tn_vector a, tn_vector b, tn_vector sum) { return a * b + sum; }

TN_INLINE tn_vector tn_vector_multiply_add_doubles(tn_vector a, tn_vector b, tn_vector sum) {
  return (tn_vector)((tn_double_vector)a * (tn_double_vector)b + (tn_double_vector)sum);
}

/* Adds up the segments of a register of floats or doubles. */
TN_INLINE tn_quad tn_vector_fold(tn_dtype dtype, tn_vector vector) { return vector; }

/* Stores the sum of the lanes of each of four registers of floats. */
TN_INLINE void tn_store_four_totals(float *to, const tn_vector *sums) {
  for (int j = 0; j < 4; j++) to[j] = (sums[j][0] + sums[j][2]) + (sums[j][1] + sums[j][3]);
}

/* a > b ? a : b, for floats. */
TN_INLINE tn_vector tn_vector_larger(tn_vector a, tn_vector b) {
  for (int i = 0; i < TN_REGISTER_BYTES / 4; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
  return a;
}

/* Clamps floats. NaN passes through. */
TN_INLINE tn_vector tn_vector_clamp(tn_vector x, float low, float high) {
  for (int i = 0; i < TN_REGISTER_BYTES / 4; i++) {
    float raised = x[i] < low ? low : x[i];
    x[i] = raised > high ? high : raised;
  }
  return x;
}

/* Multiplies the low 32 bits of each lane by `factor`, into 64 bits. */
TN_INLINE tn_uint64_vector tn_vector_wide_product(tn_uint64_vector a, uint32_t factor) {
#ifdef __SSE2__
  return (tn_uint64_vector)_mm_mul_epu32((__m128i)a, _mm_set1_epi64x(factor));
#else
  return (a & UINT32_MAX) * factor;
#endif
}

/* Multiplies unsigned bytes below 128 by signed bytes, and adds the four products in each word to `sums`, which start
   as zeros. A set may keep them as two sums of 16 bits, so each half of a word's products must add up within that. */
TN_INLINE tn_vector tn_vector_add_byte_products(tn_vector sums, tn_uint32_vector codes, tn_vector factors) {
  tn_int16_vector low = (tn_int16_vector)((tn_uint32_vector)factors << 8) >> 8, high = (tn_int16_vector)factors >> 8;
  tn_int16_vector pairs = ((tn_int16_vector)codes & 0xFF) * low + ((tn_int16_vector)codes >> 8) * high;
  return (tn_vector)((tn_int16_vector)sums + pairs);
}

/* Gives those sums as floats. */
TN_INLINE tn_vector tn_vector_finish_byte_products(tn_vector sums) {
  tn_int32_vector low = (tn_int32_vector)((tn_uint32_vector)sums << 16) >> 16, high = (tn_int32_vector)sums >> 16;
  return __builtin_convertvector(low + high, tn_vector);
}

typedef uint8_t tn_segments __attribute__((vector_size(TN_SEGMENT_BYTES), aligned(1)));

/* Fills the segments of a register from addresses that are `gap` bytes apart. */
TN_INLINE tn_segments tn_load_segments(const char *from, int64_t gap) { return *(const tn_segments *)from; }

#define TN_ZIP(Element, ...) \
  __extension__({ \
    typedef Element elements __attribute__((vector_size(TN_SEGMENT_BYTES))); \
    (tn_segments) __builtin_shufflevector((elements)a, (elements)b, __VA_ARGS__); \
  })

/* Interleaves the elements of the lower or the upper halves of each pair of segments. */
TN_INLINE tn_segments tn_zip(tn_segments a, tn_segments b, int64_t size, bool upper) {
  switch (size) {
  case 1:
    if (upper) return TN_ZIP(uint8_t, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    return TN_ZIP(uint8_t, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  case 2: return upper ? TN_ZIP(uint16_t, 4, 12, 5, 13, 6, 14, 7, 15) : TN_ZIP(uint16_t, 0, 8, 1, 9, 2, 10, 3, 11);
  case 4: return upper ? TN_ZIP(uint32_t, 2, 6, 3, 7) : TN_ZIP(uint32_t, 0, 4, 1, 5);
  default: return upper ? TN_ZIP(uint64_t, 1, 3) : TN_ZIP(uint64_t, 0, 2);
  }
}

/* Copies a cache line to an aligned address, past the cache where the instruction set can. */
TN_INLINE void tn_stream_line(char *to, const char *from) {
#ifdef __SSE2__
  for (int i = 0; i < 4; i++) _mm_stream_si128((__m128i *)to + i, ((const __m128i_u *)from)[i]);
#else
  memcpy(to, from, TN_CACHE_LINE);
#endif
}

#endif
