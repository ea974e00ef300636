/* The functions of baseline.h for AVX2, and a few more for transposing. Include vector.h. */
#ifndef TN_KERNELS_SIMD_AVX2_H
#define TN_KERNELS_SIMD_AVX2_H

#include <immintrin.h>

TN_INLINE tn_vector tn_vector_load_halves(tn_dtype dtype, const void *from) {
  __m128i halves = _mm_loadu_si128(from);
  if (dtype == TN_FLOAT16) return _mm256_cvtph_ps(halves);
  return (tn_vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

TN_INLINE tn_vector tn_vector_load_words(const void *from, int64_t bytes) {
  return _mm256_maskload_ps(from, (__m256i)((tn_int32_vector){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes));
}

TN_INLINE tn_vector tn_vector_repeat_double(const void *element) { return (tn_vector)_mm256_broadcast_sd(element); }

TN_INLINE tn_vector tn_vector_multiply_add_floats(tn_vector a, tn_vector b, tn_vector sum) {
  return _mm256_fmadd_ps(a, b, sum);
}

TN_INLINE tn_vector tn_vector_multiply_add_doubles(tn_vector a, tn_vector b, tn_vector sum) {
  return (tn_vector)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)sum);
}

TN_INLINE tn_quad tn_vector_fold(tn_dtype dtype, tn_vector vector) {
  tn_quad low = _mm256_castps256_ps128(vector), high = _mm256_extractf128_ps(vector, 1);
  return dtype == TN_FLOAT64 ? (tn_quad)((tn_pair)low + (tn_pair)high) : low + high;
}

TN_INLINE void tn_store_four_totals(float *to, const tn_vector *sums) {
  __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  _mm_storeu_ps(to, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

TN_INLINE tn_vector tn_vector_larger(tn_vector a, tn_vector b) { return _mm256_max_ps(a, b); }

/* Both instructions give their second operand where one is NaN. */
TN_INLINE tn_vector tn_vector_clamp(tn_vector x, float low, float high) {
  return _mm256_min_ps(high - (tn_vector){0}, _mm256_max_ps(low - (tn_vector){0}, x));
}

TN_INLINE tn_uint64_vector tn_vector_wide_product(tn_uint64_vector a, uint32_t factor) {
  return (tn_uint64_vector)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(factor));
}

TN_INLINE tn_vector tn_vector_add_byte_products(tn_vector sums, tn_uint32_vector codes, tn_vector factors) {
  return (tn_vector)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16((__m256i)codes, (__m256i)factors));
}

TN_INLINE tn_vector tn_vector_finish_byte_products(tn_vector sums) {
  return _mm256_cvtepi32_ps(_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1)));
}

typedef __m256i tn_segments;

TN_INLINE tn_segments tn_load_segments(const char *from, int64_t gap) {
  return _mm256_loadu2_m128i((const void *)(from + gap), (const void *)from);
}

TN_INLINE tn_segments tn_zip(tn_segments a, tn_segments b, int64_t size, bool upper) {
  switch (size) {
  case 1: return upper ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
  case 2: return upper ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
  case 4: return upper ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b);
  default: return upper ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b);
  }
}

TN_INLINE void tn_stream_line(char *to, const char *from) {
  for (int i = 0; i < 2; i++) _mm256_stream_si256((__m256i *)to + i, ((const __m256i_u *)from)[i]);
}

#define TN_HAS_TRANSPOSES

/* Gives four 32-bit words from each of as many lines as there are lanes, as a register for each word. */
TN_INLINE void tn_load_transposed(tn_vector *words, const char *first, int64_t stride) {
  tn_vector lines[4];
  TN_UNROLLED
  for (int i = 0; i < 4; i++)
    lines[i] = _mm256_loadu2_m128((const float *)(first + (i + 4) * stride), (const float *)(first + i * stride));
  tn_vector low01 = _mm256_unpacklo_ps(lines[0], lines[1]), high01 = _mm256_unpackhi_ps(lines[0], lines[1]);
  tn_vector low23 = _mm256_unpacklo_ps(lines[2], lines[3]), high23 = _mm256_unpackhi_ps(lines[2], lines[3]);
  words[0] = _mm256_shuffle_ps(low01, low23, 0x44);
  words[1] = _mm256_shuffle_ps(low01, low23, 0xEE);
  words[2] = _mm256_shuffle_ps(high01, high23, 0x44);
  words[3] = _mm256_shuffle_ps(high01, high23, 0xEE);
}

/* Segment j of register i becomes segment i of register j. */
TN_INLINE void tn_transpose_segments(tn_vector *registers) {
  tn_vector first = registers[0], second = registers[1];
  registers[0] = _mm256_permute2f128_ps(first, second, 0x20);
  registers[1] = _mm256_permute2f128_ps(first, second, 0x31);
}

/* Adds two results of tn_vector_add_byte_products. */
TN_INLINE tn_vector tn_vector_add_byte_sums(tn_vector a, tn_vector b) {
  return (tn_vector)((tn_int16_vector)a + (tn_int16_vector)b);
}

/* Widens the float16 or bfloat16 elements in the low and in the high half of each word. */
TN_INLINE void tn_widen_halves(tn_dtype dtype, tn_vector words, tn_vector *low, tn_vector *high) {
  __m256i bits = (__m256i)words;
  if (dtype == TN_BFLOAT16) {
    *low = (tn_vector)_mm256_slli_epi32(bits, 16);
    *high = (tn_vector)((tn_int32_vector)bits & ~0xFFFF);
    return;
  }
  __m128i evens_first = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  bits = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(bits, _mm256_set_m128i(evens_first, evens_first)), 0xD8);
  *low = _mm256_cvtph_ps(_mm256_castsi256_si128(bits));
  *high = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1));
}

#endif
