/* One register of elements, for kernels that keep their sums in registers. A register has no type of its own: each
   function is told the dtype, which must be a constant where it is inlined, so that only one branch is left. */
#ifndef TN_KERNELS_SIMD_VECTOR_H
#define TN_KERNELS_SIMD_VECTOR_H

#include <string.h>

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "kernels/narrow_float.h"

/* Each instruction set has a header that defines the same functions, which baseline.h describes. */
#if defined(__AVX512F__)
#define TN_SET_HEADER "kernels/simd/avx512.h"
enum { TN_REGISTER_BYTES = 64, TN_REGISTER_COUNT = 32 };
#elif defined(__AVX2__)
#define TN_SET_HEADER "kernels/simd/avx2.h"
enum { TN_REGISTER_BYTES = 32, TN_REGISTER_COUNT = 16 };
#elif defined(TN_WITH_NEON)
#define TN_SET_HEADER "kernels/simd/neon.h"
enum { TN_REGISTER_BYTES = 16, TN_REGISTER_COUNT = 32 };
#else
#define TN_SET_HEADER "kernels/simd/baseline.h"
enum { TN_REGISTER_BYTES = 16, TN_REGISTER_COUNT = 16 };
#endif

typedef float tn_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef double tn_double_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef int16_t tn_int16_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef uint32_t tn_uint32_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef uint64_t tn_uint64_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef int32_t tn_int32_vector __attribute__((vector_size(TN_REGISTER_BYTES)));
typedef int64_t tn_int64_vector __attribute__((vector_size(TN_REGISTER_BYTES)));

typedef float tn_quad __attribute__((vector_size(16)));
typedef double tn_pair __attribute__((vector_size(16)));

/* Shuffles are cheap only within a segment of a register. */
enum { TN_SEGMENT_BYTES = 16 };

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

#include TN_SET_HEADER

/* tn_dtype_size as a constant, for the dtypes that can be loaded here. */
TN_INLINE int64_t tn_lane_source_size(tn_dtype dtype) {
  if (dtype == TN_FLOAT16 || dtype == TN_BFLOAT16) return 2;
  return dtype == TN_FLOAT32 || dtype == TN_INT32 ? 4 : 8;
}

TN_INLINE int64_t tn_lane_count(tn_dtype dtype) { return TN_REGISTER_BYTES / (tn_lane_source_size(dtype) > 4 ? 8 : 4); }

/* 16-bit floats widen to float32. */
TN_INLINE tn_vector tn_vector_load(tn_dtype dtype, const void *from) {
  if (tn_lane_source_size(dtype) == 2) return tn_vector_load_halves(dtype, from);
  tn_vector vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

TN_INLINE void tn_vector_store(void *to, tn_vector vector) { memcpy(to, &vector, sizeof vector); }

/* Reads only `count` elements, and makes the other lanes zero. */
TN_INLINE tn_vector tn_vector_load_first(tn_dtype dtype, const void *from, int64_t count) {
  int64_t bytes = count * tn_lane_source_size(dtype);
  if (tn_lane_source_size(dtype) > 2) return tn_vector_load_words(from, bytes);
  char padded[TN_REGISTER_BYTES] = {0};
  memcpy(padded, from, (size_t)bytes);
  return tn_vector_load(dtype, padded);
}

/* Before AVX-512 it goes by halves, because masked stores are slow on many processors. */
TN_INLINE void tn_vector_store_first(tn_dtype dtype, void *to, tn_vector vector, int64_t count) {
#ifdef TN_HAS_MASKED_STORE
  tn_vector_store_words(to, vector, count * tn_lane_source_size(dtype));
#else
  int64_t bytes = count * tn_lane_source_size(dtype), done = 0;
  TN_UNROLLED
  for (int piece = TN_REGISTER_BYTES; piece >= 4; piece /= 2) {
    if (!(bytes & piece)) continue;
    memcpy((char *)to + done, (const char *)&vector + done, (size_t)piece);
    done += piece;
  }
#endif
}

/* For `count` floats, which are at most a register's worth. */
TN_INLINE tn_vector tn_load_floats_up_to(const float *from, int64_t count) {
  return count * 4 == TN_REGISTER_BYTES ? tn_vector_load(TN_FLOAT32, from)
                                        : tn_vector_load_first(TN_FLOAT32, from, count);
}

TN_INLINE void tn_store_floats_up_to(float *to, tn_vector values, int64_t count) {
  if (count * 4 == TN_REGISTER_BYTES) tn_vector_store(to, values);
  else tn_vector_store_first(TN_FLOAT32, to, values, count);
}

/* One element in every lane. */
TN_INLINE tn_vector tn_vector_repeat(tn_dtype dtype, const void *element) {
  if (dtype == TN_FLOAT64) return tn_vector_repeat_double(element);
  if (tn_lane_source_size(dtype) == 4) return (tn_vector)((tn_int32_vector){0} + *(const int32_t *)element);
  return (tn_vector)((tn_int64_vector){0} + *(const int64_t *)element);
}

/* Hides where a value came from. GCC otherwise carries a sum through a loop in both its types, and runs out of
   registers. */
TN_INLINE tn_vector tn_vector_retyped(tn_vector vector) {
#if defined(__x86_64__) && !defined(TN_EMULATES_AVX512)
  __asm__("" : "+v"(vector));
#elif defined(TN_WITH_NEON)
  __asm__("" : "+w"(vector));
#endif
  return vector;
}

/* The same for an address. GCC otherwise derives every address from one pointer, or reads through it early, and runs
   out of registers. */
TN_INLINE const void *tn_hidden_address(const void *address) {
  __asm__ volatile("" : "+r"(address));
  return address;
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
  case TN_FLOAT64: return tn_vector_retyped(tn_vector_multiply_add_doubles(a, b, sum));
  default: return tn_vector_multiply_add_floats(a, b, sum);
  }
}

/* The sum of the lanes of floats or doubles. */
TN_INLINE double tn_vector_total(tn_dtype dtype, tn_vector vector) {
  tn_quad half = tn_vector_fold(dtype, vector);
  if (dtype == TN_FLOAT64) return ((tn_pair)half)[0] + ((tn_pair)half)[1];
  half += __builtin_shufflevector(half, half, 2, 3, 2, 3);
  return half[0] + half[1];
}

#endif
