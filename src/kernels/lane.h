/* The vocabulary that functions.h is written in, on one float32. The kernel compiler has the same words for vectors,
   in compiler/lowering/packed_vocabulary.h, so a change of meaning here needs one there.

   Code for devices starts with this file, so it must be valid CUDA C++ and OpenCL C but where TN_FOR_DEVICE leaves it
   out. Their preludes define what they lack. */
#ifndef TN_KERNELS_LANE_H
#define TN_KERNELS_LANE_H

#ifndef TN_FOR_DEVICE
#include <stdint.h>
#include <tgmath.h>

#define TN_INLINE static inline __attribute__((always_inline))
#define TN_TABLE static const

#if defined(__FMA__) || defined(__aarch64__)
#define TN_FMA(a, b, c) __builtin_fmaf(a, b, c)
#else
#define TN_FMA(a, b, c) ((a) * (b) + (c))
#endif

typedef union {
  float value;
  uint32_t bits;
} tn_float_bits;

TN_INLINE uint32_t tn_bits_of(float value) { return (tn_float_bits){.value = value}.bits; }
TN_INLINE float tn_float_of(uint32_t bits) { return (tn_float_bits){.bits = bits}.value; }
#endif

typedef float tn_real;
typedef uint32_t tn_bits;
typedef int tn_truth;

TN_INLINE float tn_plus(float a, float b) { return a + b; }
TN_INLINE float tn_minus(float a, float b) { return a - b; }
TN_INLINE float tn_times(float a, float b) { return a * b; }
TN_INLINE float tn_over(float a, float b) { return a / b; }
TN_INLINE float tn_magnitude(float x) { return fabsf(x); }

TN_INLINE int tn_is_less(float a, float b) { return a < b; }
TN_INLINE int tn_is_at_most(float a, float b) { return a <= b; }
TN_INLINE int tn_is_equal(float a, float b) { return a == b; }
TN_INLINE float tn_pick(int condition, float if_true, float if_false) { return condition ? if_true : if_false; }

/* Picks by bits. With ?: the compiler would move each side's work under a branch, and then fail to vectorise it. */
TN_INLINE float tn_choose(int condition, float if_true, float if_false) {
  uint32_t mask = -(uint32_t)condition;
  return tn_float_of((tn_bits_of(if_true) & mask) | (tn_bits_of(if_false) & ~mask));
}

TN_INLINE uint32_t tn_pick_bits(int condition, uint32_t a, uint32_t b) { return condition ? a : b; }
TN_INLINE uint32_t tn_and(uint32_t a, uint32_t b) { return a & b; }
TN_INLINE uint32_t tn_or(uint32_t a, uint32_t b) { return a | b; }
TN_INLINE uint32_t tn_add_bits(uint32_t a, uint32_t b) { return a + b; }
TN_INLINE uint32_t tn_subtract_bits(uint32_t a, uint32_t b) { return a - b; }
TN_INLINE uint32_t tn_shift_left(uint32_t bits, int count) { return bits << count; }
TN_INLINE uint32_t tn_shift_right(uint32_t bits, int count) { return bits >> count; }

/* The signed number above the low `count` bits. */
TN_INLINE float tn_high_part(uint32_t bits, int count) { return (float)((int32_t)bits >> count); }

/* For a size without a sign. NaN becomes `limit`. On the bits a bound is one integer minimum; on floats the compiler
   makes a chain of comparisons and blends of it. */
TN_INLINE float tn_size_at_most(float size, float limit) {
  int32_t bits = (int32_t)tn_bits_of(size), most = (int32_t)tn_bits_of(limit);
  return tn_float_of((uint32_t)(bits < most ? bits : most));
}

/* These two are for low < 0 < high, and keep a NaN as it is. */
TN_INLINE float tn_at_least(float x, float low) { return tn_choose(x < low, low, x); }

TN_INLINE float tn_bounded(float x, float low, float high) {
  uint32_t below = tn_bits_of(tn_size_at_most(x, high));
  return tn_choose(x != x, x, tn_float_of(below < tn_bits_of(low) ? below : tn_bits_of(low)));
}

/* Some vectors have an instruction for x * 2^n, which a C compiler would not find. */
#define tn_can_scale(x) 0
#define tn_scale(x, n) (x)

#endif
