/* The conversions of narrow_float.h for a batch of elements at once, with AVX2. Each gives the same bits, or else
   writes nothing and gives false. */
#ifndef TN_KERNELS_SIMD_AVX2_CASTS_H
#define TN_KERNELS_SIMD_AVX2_CASTS_H

#include <immintrin.h>
#include <stdbool.h>

#include "kernels/narrow_float.h"
#include "kernels/simd/vector.h"

#define TN_HAS_BATCHED_CASTS

enum { TN_CAST_BATCH = 32 };

typedef uint8_t tn_batch_bytes __attribute__((vector_size(TN_CAST_BATCH), aligned(1)));
typedef uint32_t tn_batch_words __attribute__((vector_size(TN_CAST_BATCH), aligned(1)));

/* The processor's own prefetching does not run far enough ahead of these loops. */
TN_INLINE void tn_prefetch_later_batch(const float *in) {
  enum { AHEAD = 1024 };
  __builtin_prefetch(in + AHEAD, 0, 2);
  __builtin_prefetch(in + AHEAD + TN_CAST_BATCH / 2, 0, 2);
}

TN_INLINE void tn_prefetch_later_halves(const uint16_t *in) {
  enum { AHEAD = 2048 };
  __builtin_prefetch(in + AHEAD);
}

/* Works out the two upper bytes of each result; the lower ones are 0. The subnormal codes and the largest, which are
   neighbours if codes wrap around, are looked up. */
TN_INLINE bool tn_batch_from_float8(float *out, const uint8_t *in, tn_float_format format) {
  enum { LISTED = 16, LARGEST_LISTED = 4 };
  tn_batch_bytes listed_high = {0}, listed_low = {0};
#pragma GCC unroll 32
  for (int i = 0; i < TN_CAST_BATCH; i++) {
    uint32_t bits = tn_bits_of(tn_widen((uint32_t)(i % LISTED - LARGEST_LISTED) & 0x7F, format));
    listed_high[i] = (uint8_t)(bits >> 24);
    listed_low[i] = (uint8_t)(bits >> 16);
  }
  tn_batch_words words = *(const tn_batch_words *)in;
  tn_batch_bytes pattern = (tn_batch_bytes)__builtin_shufflevector(words, words, 0, 2, 4, 6, 1, 3, 5, 7);
  uint8_t rebias = (uint8_t)(127 - format.bias);
  tn_batch_bytes code = (pattern & 0x7F) + (uint8_t)(rebias % 2 << format.fraction_bits);
  __m256i high = (__m256i)((code >> (format.fraction_bits + 1)) + (uint8_t)(rebias / 2));
  __m256i low =
      _mm256_slli_epi16((__m256i)(code & (uint8_t)((2 << format.fraction_bits) - 1)), 7 - format.fraction_bits);
  __m256i place = (__m256i)((pattern + LARGEST_LISTED) & 0x7F);
  __m256i is_listed = _mm256_cmpgt_epi8(_mm256_set1_epi8(LISTED), place);
  high =
      _mm256_blendv_epi8(high, _mm256_shuffle_epi8((__m256i)listed_high, place), is_listed) | (__m256i)(pattern & 0x80);
  low = _mm256_blendv_epi8(low, _mm256_shuffle_epi8((__m256i)listed_low, place), is_listed);
  if (format.unsigned_zero) {
    tn_batch_bytes is_nan = (tn_batch_bytes)(pattern == 0x80);
    high |= (__m256i)is_nan;
    low |= (__m256i)(is_nan & 0xC0);
  }
  __m256i halves[] = {_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)};
  for (int64_t half = 0; half < 2; half++) {
    ((__m256i_u *)out)[2 * half] = _mm256_unpacklo_epi16(_mm256_setzero_si256(), halves[half]);
    ((__m256i_u *)out)[2 * half + 1] = _mm256_unpackhi_epi16(_mm256_setzero_si256(), halves[half]);
  }
  return true;
}

TN_INLINE bool tn_batch_from_bfloat16(float *out, const uint16_t *in) {
  tn_prefetch_later_halves(in);
#pragma GCC unroll 4
  for (int i = 0; i < TN_CAST_BATCH; i += TN_REGISTER_BYTES / sizeof *out) {
    tn_vector_store(out + i, tn_vector_load(TN_BFLOAT16, in + i));
  }
  return true;
}

#ifdef __AVX512F__
#include "kernels/simd/avx512_casts.h"
#else
TN_INLINE bool tn_batch_has_nan(const float *in) {
  const __m256_u *values = (const __m256_u *)in;
  return _mm256_movemask_ps(_mm256_or_ps(_mm256_cmp_ps(values[0], values[1], _CMP_UNORD_Q),
                                         _mm256_cmp_ps(values[2], values[3], _CMP_UNORD_Q)));
}

/* Adds to each size a number whose last place is the result's. That leaves the rounded significand in the low half of
   the sum and the exponent in the high half, from which one multiply-add makes the code, scaled and offset. */
TN_INLINE __m256i tn_scaled_codes(tn_batch_words bits, tn_float_format format) {
  __m256i power = _mm256_max_epi32((__m256i)(bits & 0x7F800000), _mm256_set1_epi32((128 - format.bias) << 23));
  __m256 scale = _mm256_set1_ps((float)(1 << (23 - format.fraction_bits)));
  __m256 sum = _mm256_fmadd_ps((__m256)power, scale, (__m256)(bits & 0x7FFFFFFF));
  return _mm256_madd_epi16((__m256i)sum, _mm256_set1_epi32(1 << 16 | 1 << (7 - format.fraction_bits)));
}

TN_INLINE bool tn_batch_to_float8(uint8_t *out, const float *in, tn_float_format format) {
  const tn_batch_words *bits = (const tn_batch_words *)in;
  const __m256i offset =
      _mm256_set1_epi16((short)((128 - format.bias + 23 - format.fraction_bits) << format.fraction_bits));
  tn_prefetch_later_batch(in);
  if (tn_batch_has_nan(in)) return false;
  __m256i codes[2], signs[2];
  for (int64_t half = 0; half < 2; half++) {
    tn_batch_words first = bits[2 * half], second = bits[2 * half + 1];
    __m256i scaled = _mm256_packs_epi32(tn_scaled_codes(first, format), tn_scaled_codes(second, format));
    codes[half] = _mm256_sub_epi16(_mm256_srli_epi16(scaled, 7 - format.fraction_bits), offset);
    signs[half] = _mm256_packs_epi32((__m256i)first, (__m256i)second);
  }
  __m256i overflow = _mm256_set1_epi8((char)format.overflow);
  tn_batch_bytes code = (tn_batch_bytes)_mm256_min_epu8(_mm256_packus_epi16(codes[0], codes[1]), overflow);
  tn_batch_bytes sign = (tn_batch_bytes)_mm256_packs_epi16(signs[0], signs[1]) & 0x80;
  if (format.unsigned_zero) sign &= (tn_batch_bytes)(code != 0);
  tn_batch_words packed = (tn_batch_words)(code | sign);
  *(tn_batch_words *)out = __builtin_shufflevector(packed, packed, 0, 4, 1, 5, 2, 6, 3, 7);
  return true;
}

TN_INLINE bool tn_batch_to_bfloat16(uint16_t *out, const float *in) {
  tn_prefetch_later_batch(in);
  if (tn_batch_has_nan(in)) return false;
  __m256i rounded[4];
  for (int i = 0; i < 4; i++) {
    tn_batch_words bits = ((const tn_batch_words *)in)[i];
    rounded[i] = (__m256i)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
  for (int64_t half = 0; half < 2; half++) {
    __m256i packed = _mm256_packus_epi32(rounded[2 * half], rounded[2 * half + 1]);
    ((__m256i_u *)out)[half] = _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
  }
  return true;
}

/* The processor converts float16 itself, so these take any count. */
TN_INLINE void tn_array_from_float16(float *to, const uint16_t *from, int64_t count) {
  int64_t i = 0;
  for (; i + TN_CAST_BATCH <= count; i += TN_CAST_BATCH) {
    tn_prefetch_later_halves(from + i);
    for (int64_t k = i; k < i + TN_CAST_BATCH; k += 8) tn_vector_store(to + k, tn_vector_load(TN_FLOAT16, from + k));
  }
  for (; i + 8 <= count; i += 8) tn_vector_store(to + i, tn_vector_load(TN_FLOAT16, from + i));
  for (; i < count; i++) to[i] = _cvtsh_ss(from[i]);
}

TN_INLINE void tn_eight_to_float16(uint16_t *to, const float *from) {
  _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

TN_INLINE void tn_array_to_float16(uint16_t *to, const float *from, int64_t count) {
  int64_t i = 0;
  for (; i + TN_CAST_BATCH <= count; i += TN_CAST_BATCH) {
    tn_prefetch_later_batch(from + i);
    tn_prefetch_later_halves(to + i);
    for (int64_t k = 0; k < TN_CAST_BATCH; k += 8) tn_eight_to_float16(to + i + k, from + i + k);
  }
  for (; i + 8 <= count; i += 8) tn_eight_to_float16(to + i, from + i);
  for (; i < count; i++) to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}
#endif

#endif
