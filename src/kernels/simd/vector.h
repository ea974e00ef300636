/* One register of elements, for kernels that keep their sums in registers. A register has no type of its own: each
   function is told the dtype, which must be a constant where it is inlined, so that only one branch is left. */
#ifndef TN_KERNELS_SIMD_VECTOR_H
#define TN_KERNELS_SIMD_VECTOR_H

#include <string.h>

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "kernels/narrow_float.h"

#ifdef __AVX2__
#include <immintrin.h>
enum { TN_REGISTER_BYTES = 32 };
#else
enum { TN_REGISTER_BYTES = 16 };
#endif

typedef float tn_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef double tn_double_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef int32_t tn_int32_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef int64_t tn_int64_vector __attribute__((vector_size(TN_REGISTER_BYTES)));

/* Stands before a loop over registers, which stay out of memory only if it is unrolled whole. */
#define TN_UNROLLED _Pragma("GCC unroll 16")

enum {
  TN_BYTES_AHEAD = 512, /* how far to fetch in each of a few streams, which the processor loses at every page */
};

/* Starts reading `bytes` that lie `offset` after `base`. They need not exist. */
TN_INLINE void tn_fetch(const void *base, int64_t offset, int64_t bytes) {
  TN_UNROLLED
  for (int64_t at = 0; at < bytes; at += TN_CACHE_LINE) __builtin_prefetch((const char *)base + offset + at);
}

/* tn_dtype_size as a constant, for the dtypes that can be loaded here. */
TN_INLINE int64_t tn_lane_source_size(tn_dtype dtype) {
  if (dtype == TN_FLOAT16 || dtype == TN_BFLOAT16) return 2;
  return dtype == TN_FLOAT32 || dtype == TN_INT32 ? 4 : 8;
}

TN_INLINE int64_t tn_lane_count(tn_dtype dtype) { return TN_REGISTER_BYTES / (tn_lane_source_size(dtype) > 4 ? 8 : 4); }

/* 16-bit floats widen to float32. */
TN_INLINE tn_vector tn_vector_load(tn_dtype dtype, const void *from) {
  tn_vector vector = {0};
  if (tn_lane_source_size(dtype) > 2) {
    memcpy(&vector, from, sizeof vector);
    return vector;
  }
#ifdef __AVX2__
  __m128i halves = _mm_loadu_si128(from);
  if (dtype == TN_FLOAT16) return _mm256_cvtph_ps(halves);
  return (tn_vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
#else
  uint16_t halves[TN_REGISTER_BYTES / 4];
  memcpy(halves, from, sizeof halves);
  for (int i = 0; i < TN_REGISTER_BYTES / 4; i++) {
    vector[i] = dtype == TN_FLOAT16 ? tn_widen(halves[i], TN_FORMAT_FLOAT16) : tn_from_bfloat16(halves[i]);
  }
  return vector;
#endif
}

TN_INLINE void tn_vector_store(void *to, tn_vector vector) { memcpy(to, &vector, sizeof vector); }

/* Reads only `count` elements, and makes the other lanes zero. */
TN_INLINE tn_vector tn_vector_load_first(tn_dtype dtype, const void *from, int64_t count) {
  int64_t bytes = count * tn_lane_source_size(dtype);
#ifdef __AVX2__
  if (tn_lane_source_size(dtype) > 2) {
    return _mm256_maskload_ps(from, (__m256i)((tn_int32_vector){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes));
  }
#endif
  char padded[TN_REGISTER_BYTES] = {0};
  memcpy(padded, from, (size_t)bytes);
  return tn_vector_load(dtype, padded);
}

/* Goes by halves, because masked stores are slow on many processors. */
TN_INLINE void tn_vector_store_first(tn_dtype dtype, void *to, tn_vector vector, int64_t count) {
  int64_t bytes = count * tn_lane_source_size(dtype), done = 0;
  TN_UNROLLED
  for (int piece = TN_REGISTER_BYTES; piece >= 4; piece /= 2) {
    if (!(bytes & piece)) continue;
    memcpy((char *)to + done, (const char *)&vector + done, (size_t)piece);
    done += piece;
  }
}

/* One element in every lane. */
TN_INLINE tn_vector tn_vector_repeat(tn_dtype dtype, const void *element) {
#ifdef __AVX2__
  if (dtype == TN_FLOAT64) return (tn_vector)_mm256_broadcast_sd(element);
#endif
  if (tn_lane_source_size(dtype) == 4) return (tn_vector)((tn_int32_vector){0} + *(const int32_t *)element);
  return (tn_vector)((tn_int64_vector){0} + *(const int64_t *)element);
}

/* Hides where a value came from. GCC otherwise carries a sum through a loop in both its types, and runs out of
   registers. */
TN_INLINE tn_vector tn_vector_retyped(tn_vector vector) {
#ifdef __x86_64__
  __asm__("" : "+x"(vector));
#endif
  return vector;
}

TN_INLINE tn_vector tn_vector_add(tn_dtype dtype, tn_vector a, tn_vector b) {
  switch (dtype) {
  case TN_INT32: return (tn_vector)((tn_int32_vector)a + (tn_int32_vector)b);
  case TN_INT64: return (tn_vector)((tn_int64_vector)a + (tn_int64_vector)b);
  case TN_FLOAT64: return tn_vector_retyped((tn_vector)((tn_double_vector)a + (tn_double_vector)b));
  default: return a + b;
  }
}

TN_INLINE tn_vector tn_vector_subtract(tn_dtype dtype, tn_vector a, tn_vector b) {
  return dtype == TN_FLOAT64 ? (tn_vector)((tn_double_vector)a - (tn_double_vector)b) : a - b;
}

/* a * b + sum */
TN_INLINE tn_vector tn_vector_multiply_add(tn_dtype dtype, tn_vector a, tn_vector b, tn_vector sum) {
  switch (dtype) {
  case TN_INT32: return tn_vector_retyped((tn_vector)((tn_int32_vector)a * (tn_int32_vector)b + (tn_int32_vector)sum));
  case TN_INT64: return tn_vector_retyped((tn_vector)((tn_int64_vector)a * (tn_int64_vector)b + (tn_int64_vector)sum));
#ifdef __AVX2__
  case TN_FLOAT64: return tn_vector_retyped((tn_vector)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)sum));
  default: return _mm256_fmadd_ps(a, b, sum);
#else
  case TN_FLOAT64:
    return tn_vector_retyped((tn_vector)((tn_double_vector)a * (tn_double_vector)b + (tn_double_vector)sum));
  default: return a * b + sum;
#endif
  }
}

/* The sum of the lanes of floats or doubles. */
TN_INLINE double tn_vector_total(tn_dtype dtype, tn_vector vector) {
  typedef float quad __attribute__((vector_size(16)));
  typedef double pair __attribute__((vector_size(16)));
#ifdef __AVX2__
  quad low = _mm256_castps256_ps128(vector), high = _mm256_extractf128_ps(vector, 1);
  quad half = dtype == TN_FLOAT64 ? (quad)((pair)low + (pair)high) : low + high;
#else
  quad half = vector;
#endif
  if (dtype == TN_FLOAT64) return ((pair)half)[0] + ((pair)half)[1];
  half += __builtin_shufflevector(half, half, 2, 3, 2, 3);
  return half[0] + half[1];
}

#endif
