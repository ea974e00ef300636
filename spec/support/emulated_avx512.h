/* Included before each kernel, this builds its AVX-512 form for a processor that has only AVX2. SIMDe stands in for
   most intrinsics, and the rest are written here from their descriptions. */
#ifndef TN_SPEC_EMULATED_AVX512_H
#define TN_SPEC_EMULATED_AVX512_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#include <simde/x86/avx512.h>
#include <string.h>

#define __AVX512F__ 1 /* NOLINT(bugprone-reserved-identifier) */
#define TN_EMULATES_AVX512

typedef int32_t emulated_words __attribute__((vector_size(64)));
typedef uint16_t emulated_halves __attribute__((vector_size(32)));

typedef union {
  __m512 whole;
  __m256 halves[2];
  __m128 quarters[4];
} emulated_parts;

/* Touches only the elements whose bits are set, as the masked instructions do. */
static inline void emulated_masked_copy(void *to, const void *from, unsigned mask, size_t size) {
  for (size_t i = 0; i < 16; i++) {
    if (mask >> i & 1) memcpy((char *)to + i * size, (const char *)from + i * size, size);
  }
}

#define EMULATED_MASKED_LOAD(T, mask, from) \
  ({ \
    T loaded = {0}; \
    emulated_masked_copy(&loaded, from, mask, sizeof loaded / 16); \
    loaded; \
  })

#define EMULATED_MASKED_STORE(T, to, mask, value) emulated_masked_copy(to, (T[]){value}, mask, sizeof(T) / 16)

static inline __m512 emulated_from_halves(__m256i halves) {
  __m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
  return (emulated_parts){.halves = {low, _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))}}.whole;
}

static inline __m256i emulated_to_nearest_halves(__m512 floats) {
  emulated_parts parts = {floats};
  return _mm256_set_m128i(_mm256_cvtps_ph(parts.halves[1], _MM_FROUND_TO_NEAREST_INT),
                          _mm256_cvtps_ph(parts.halves[0], _MM_FROUND_TO_NEAREST_INT));
}

static inline __m512 emulated_shuffle_quarters(__m512 a, __m512 b, int choices) {
  emulated_parts sources[] = {{a}, {b}}, result;
  for (int i = 0; i < 4; i++) result.quarters[i] = sources[i / 2].quarters[choices >> 2 * i & 3];
  return result.whole;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm512_cvtps_ph
#undef _mm512_extractf32x8_ps
#undef _mm512_shuffle_f32x4
#undef _mm512_madd_epi16 /* SIMDe 0.7 gives its alias four arguments */
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)
#define _mm256_mask_storeu_epi16(to, mask, value) EMULATED_MASKED_STORE(__m256i, to, mask, value)
#define _mm256_maskz_loadu_epi16(mask, from) EMULATED_MASKED_LOAD(__m256i, mask, from)
#define _mm512_mask_storeu_ps(to, mask, value) EMULATED_MASKED_STORE(__m512, to, mask, value)
#define _mm512_maskz_loadu_ps(mask, from) EMULATED_MASKED_LOAD(__m512, mask, from)
#define _mm512_cvtepi32_epi16(a) ((__m256i) __builtin_convertvector((emulated_words)(a), emulated_halves))
#define _mm512_cvtepi32_ps(a) __builtin_convertvector((emulated_words)(a), __m512)
#define _mm512_cvtepu16_epi32(a) ((__m512i) __builtin_convertvector((emulated_halves)(a), emulated_words))
#define _mm512_cvtph_ps(a) emulated_from_halves(a)
#define _mm512_cvtps_ph(a, nearest) emulated_to_nearest_halves(a)
#define _mm512_extractf32x8_ps(a, half) ((emulated_parts){a}.halves[half])
#define _mm512_shuffle_f32x4(a, b, choices) emulated_shuffle_quarters(a, b, choices)
#define _mm512_stream_si512(to, value) memcpy(to, (__m512i[]){value}, sizeof(__m512i))
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
