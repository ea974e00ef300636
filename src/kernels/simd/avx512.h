/* The functions of baseline.h and avx2.h for AVX-512. Include vector.h. */
#ifndef TN_KERNELS_SIMD_AVX512_H
#define TN_KERNELS_SIMD_AVX512_H

#include <immintrin.h>

TN_INLINE tn_vector tn_vector_load_halves(tn_dtype dtype, const void *from) {
  __m256i halves = _mm256_loadu_si256(from);
  if (dtype == TN_FLOAT16) return _mm512_cvtph_ps(halves);
  return (tn_vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

TN_INLINE __mmask16 tn_first_words(int64_t bytes) { return (__mmask16)((1u << ((uint64_t)bytes / 4)) - 1); }

TN_INLINE tn_vector tn_vector_load_words(const void *from, int64_t bytes) {
  return _mm512_maskz_loadu_ps(tn_first_words(bytes), from);
}

#define TN_HAS_MASKED_STORE

TN_INLINE void tn_vector_store_words(void *to, tn_vector vector, int64_t bytes) {
  _mm512_mask_storeu_ps(to, tn_first_words(bytes), vector);
}

TN_INLINE tn_vector tn_vector_repeat_double(const void *element) {
  return (tn_vector)_mm512_set1_pd(*(const double *)element);
}

TN_INLINE tn_vector tn_vector_multiply_add_floats(tn_vector a, tn_vector b, tn_vector sum) {
  return _mm512_fmadd_ps(a, b, sum);
}

TN_INLINE tn_vector tn_vector_multiply_add_doubles(tn_vector a, tn_vector b, tn_vector sum) {
  return (tn_vector)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)sum);
}

TN_INLINE __m256 tn_add_halves(tn_dtype dtype, tn_vector vector) {
  __m256 low = _mm512_castps512_ps256(vector), high = _mm512_extractf32x8_ps(vector, 1);
  if (dtype == TN_FLOAT64) return (__m256)((__m256d)low + (__m256d)high);
  return low + high;
}

TN_INLINE tn_quad tn_vector_fold(tn_dtype dtype, tn_vector vector) {
  __m256 half = tn_add_halves(dtype, vector);
  tn_quad low = _mm256_castps256_ps128(half), high = _mm256_extractf128_ps(half, 1);
  return dtype == TN_FLOAT64 ? (tn_quad)((tn_pair)low + (tn_pair)high) : low + high;
}

TN_INLINE void tn_store_four_totals(float *to, const tn_vector *sums) {
  tn_vector first = _mm512_unpacklo_ps(sums[0], sums[1]) + _mm512_unpackhi_ps(sums[0], sums[1]);
  tn_vector second = _mm512_unpacklo_ps(sums[2], sums[3]) + _mm512_unpackhi_ps(sums[2], sums[3]);
  tn_vector segments = _mm512_shuffle_ps(first, second, 0x44) + _mm512_shuffle_ps(first, second, 0xEE);
  _mm_storeu_ps(to, tn_vector_fold(TN_FLOAT32, segments));
}

TN_INLINE tn_vector tn_vector_larger(tn_vector a, tn_vector b) { return _mm512_max_ps(a, b); }

/* Both instructions give their second operand where one is NaN. */
TN_INLINE tn_vector tn_vector_clamp(tn_vector x, float low, float high) {
  return _mm512_min_ps(_mm512_set1_ps(high), _mm512_max_ps(_mm512_set1_ps(low), x));
}

TN_INLINE tn_uint64_vector tn_vector_wide_product(tn_uint64_vector a, uint32_t factor) {
  return (tn_uint64_vector)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(factor));
}

TN_INLINE tn_vector tn_vector_add_byte_products(tn_vector sums, tn_uint32_vector codes, tn_vector factors) {
#ifdef TN_EMULATES_AVX512
  return (tn_vector)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)factors);
#else
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(factors)); /* GCC copies `sums` around the intrinsic */
  return sums;
#endif
}

TN_INLINE tn_vector tn_vector_finish_byte_products(tn_vector sums) { return _mm512_cvtepi32_ps((__m512i)sums); }

typedef __m512i tn_segments;

/* A masked broadcast from memory leaves the shuffle unit free. */
TN_INLINE tn_segments tn_load_segments(const char *from, int64_t gap) {
  __m512i segments = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)from));
  TN_UNROLLED
  for (int i = 1; i < 4; i++)
    segments = _mm512_mask_broadcast_i32x4(segments, 0xF << 4 * i, _mm_loadu_si128((const void *)(from + i * gap)));
  return segments;
}

TN_INLINE tn_segments tn_zip(tn_segments a, tn_segments b, int64_t size, bool upper) {
  switch (size) {
  case 1: return upper ? _mm512_unpackhi_epi8(a, b) : _mm512_unpacklo_epi8(a, b);
  case 2: return upper ? _mm512_unpackhi_epi16(a, b) : _mm512_unpacklo_epi16(a, b);
  case 4: return upper ? _mm512_unpackhi_epi32(a, b) : _mm512_unpacklo_epi32(a, b);
  default: return upper ? _mm512_unpackhi_epi64(a, b) : _mm512_unpacklo_epi64(a, b);
  }
}

TN_INLINE void tn_stream_line(char *to, const char *from) { _mm512_stream_si512((void *)to, _mm512_loadu_si512(from)); }

#define TN_HAS_TRANSPOSES

TN_INLINE void tn_load_transposed(tn_vector *words, const char *first, int64_t stride) {
  tn_vector lines[4];
  TN_UNROLLED
  for (int i = 0; i < 4; i++) lines[i] = (tn_vector)tn_load_segments(first + i * stride, 4 * stride);
  tn_vector low01 = _mm512_unpacklo_ps(lines[0], lines[1]), high01 = _mm512_unpackhi_ps(lines[0], lines[1]);
  tn_vector low23 = _mm512_unpacklo_ps(lines[2], lines[3]), high23 = _mm512_unpackhi_ps(lines[2], lines[3]);
  words[0] = _mm512_shuffle_ps(low01, low23, 0x44);
  words[1] = _mm512_shuffle_ps(low01, low23, 0xEE);
  words[2] = _mm512_shuffle_ps(high01, high23, 0x44);
  words[3] = _mm512_shuffle_ps(high01, high23, 0xEE);
}

TN_INLINE void tn_transpose_segments(tn_vector *registers) {
  tn_vector low01 = _mm512_shuffle_f32x4(registers[0], registers[1], 0x44);
  tn_vector high01 = _mm512_shuffle_f32x4(registers[0], registers[1], 0xEE);
  tn_vector low23 = _mm512_shuffle_f32x4(registers[2], registers[3], 0x44);
  tn_vector high23 = _mm512_shuffle_f32x4(registers[2], registers[3], 0xEE);
  registers[0] = _mm512_shuffle_f32x4(low01, low23, 0x88);
  registers[1] = _mm512_shuffle_f32x4(low01, low23, 0xDD);
  registers[2] = _mm512_shuffle_f32x4(high01, high23, 0x88);
  registers[3] = _mm512_shuffle_f32x4(high01, high23, 0xDD);
}

TN_INLINE tn_vector tn_vector_add_byte_sums(tn_vector a, tn_vector b) {
  return (tn_vector)((tn_int32_vector)a + (tn_int32_vector)b);
}

TN_INLINE void tn_widen_halves(tn_dtype dtype, tn_vector words, tn_vector *low, tn_vector *high) {
  __m512i bits = (__m512i)words;
  if (dtype == TN_BFLOAT16) {
    *low = (tn_vector)_mm512_slli_epi32(bits, 16);
    *high = (tn_vector)((tn_int32_vector)bits & ~0xFFFF);
    return;
  }
  *low = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(bits));
  *high = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(_mm512_srli_epi32(bits, 16)));
}

#endif
