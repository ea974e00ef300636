/* The conversions of avx2_casts.h that gain from AVX-512, by the same steps. Include that file. */
#ifndef TN_KERNELS_SIMD_AVX512_CASTS_H
#define TN_KERNELS_SIMD_AVX512_CASTS_H

TN_INLINE __m512i tn_scaled_codes(__m512i bits, tn_float_format format) {
  __m512i power = _mm512_max_epi32(bits & _mm512_set1_epi32(0x7F800000), _mm512_set1_epi32((128 - format.bias) << 23));
  __m512 scale = _mm512_set1_ps((float)(1 << (23 - format.fraction_bits)));
  __m512 sum = _mm512_fmadd_ps((__m512)power, scale, _mm512_abs_ps((__m512)bits));
  return _mm512_madd_epi16((__m512i)sum, _mm512_set1_epi32(1 << 16 | 1 << (7 - format.fraction_bits)));
}

TN_INLINE bool tn_batch_to_float8(uint8_t *out, const float *in, tn_float_format format) {
  typedef uint16_t halves __attribute__((vector_size(64)));
  const uint16_t offset = (uint16_t)((128 - format.bias + 23 - format.fraction_bits) << format.fraction_bits);
  tn_prefetch_later_batch(in);
  __m512i first = _mm512_loadu_si512(in), second = _mm512_loadu_si512(in + TN_CAST_BATCH / 2);
  if (_mm512_cmp_ps_mask((__m512)first, (__m512)second, _CMP_UNORD_Q)) return false;
  halves code = (halves)_mm512_packs_epi32(tn_scaled_codes(first, format), tn_scaled_codes(second, format));
  code = (code >> (7 - format.fraction_bits)) - offset;
  code = (halves)_mm512_min_epu16((__m512i)code, _mm512_set1_epi16((short)format.overflow));
  halves sign = (halves)_mm512_packs_epi32(first, second) >> 8 & 0x80;
  if (format.unsigned_zero) sign &= (halves)(code != 0);
  tn_batch_words packed = (tn_batch_words)_mm512_cvtepi16_epi8((__m512i)(code | sign));
  *(tn_batch_words *)out = __builtin_shufflevector(packed, packed, 0, 2, 4, 6, 1, 3, 5, 7);
  return true;
}

TN_INLINE bool tn_batch_to_bfloat16(uint16_t *out, const float *in) {
  typedef uint32_t words __attribute__((vector_size(64), aligned(1)));
  typedef uint16_t halves __attribute__((vector_size(64), aligned(1)));
  tn_prefetch_later_batch(in);
  words first = ((const words *)in)[0], second = ((const words *)in)[1];
  if (_mm512_cmp_ps_mask((__m512)first, (__m512)second, _CMP_UNORD_Q)) return false;
  first += 0x7FFF + (first >> 16 & 1);
  second += 0x7FFF + (second >> 16 & 1);
  *(halves *)out = __builtin_shufflevector((halves)first, (halves)second, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25,
                                           27, 29, 31, 33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63);
  return true;
}

TN_INLINE void tn_array_from_float16(float *to, const uint16_t *from, int64_t count) {
  for (; count >= 16; count -= 16, to += 16, from += 16)
    _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)));
  __mmask16 rest = (__mmask16)((1u << count) - 1);
  if (rest) _mm512_mask_storeu_ps(to, rest, _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(rest, from)));
}

TN_INLINE void tn_array_to_float16(uint16_t *to, const float *from, int64_t count) {
  for (; count >= 16; count -= 16, to += 16, from += 16)
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  __mmask16 rest = (__mmask16)((1u << count) - 1);
  if (rest)
    _mm256_mask_storeu_epi16(to, rest, _mm512_cvtps_ph(_mm512_maskz_loadu_ps(rest, from), _MM_FROUND_TO_NEAREST_INT));
}

#endif
