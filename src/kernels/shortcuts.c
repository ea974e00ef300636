/* Quicker float32 loops for some operations of elementwise.def. Each holds for the usual arguments, and leaves the
   others to the general loop. Which of the two gives an element depends on that element alone. */
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/elementwise.h"
#include "kernels/scalar.h"

#ifdef __FP_FAST_FMA
#define MULTIPLY_ADD(a, b, c) __builtin_fma(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

typedef union {
  double value;
  uint64_t bits;
} double_bits;

TN_INLINE uint64_t bits_of(double value) { return (double_bits){.value = value}.bits; }
TN_INLINE double double_of(uint64_t bits) { return (double_bits){.bits = bits}.value; }

/* The series here are Taylor's, lowest power first, and long enough for their error to be below 2^-30. */
TN_INLINE double series(double x, const double *coefficients, int count) {
  double sum = coefficients[count - 1];
#pragma GCC unroll 16
  for (int i = count - 2; i >= 0; i--) sum = MULTIPLY_ADD(sum, x, coefficients[i]);
  return sum;
}

/* Below this, a multiple of the short part of pi is exact. */
TN_INLINE int is_moderate_angle(float x) { return fabsf(x) < 0x1p20f; }

/* sin(x + offset * pi), where `offset` is 0 or a half. */
TN_INLINE float sine(double x, double offset) {
  static const double odd[] = {1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800};
  const double short_pi = 0x1.921fb544p1, rest_of_pi = 0x1.0b4611a626331p-33;
  double shifted = offset ? MULTIPLY_ADD(x, M_1_PI, offset) + ROUNDER : MULTIPLY_ADD(x, M_1_PI, ROUNDER);
  double turns = shifted - ROUNDER - offset;
  double r = MULTIPLY_ADD(turns, -rest_of_pi, MULTIPLY_ADD(turns, -short_pi, x));
  return (float)double_of(bits_of(r * series(r * r, odd, TN_COUNT_OF(odd))) ^ bits_of(shifted) << 63);
}

TN_INLINE int is_plain_power(float a, float b) { return (a > 0) & (a < INFINITY) & (fabsf(b) < INFINITY); }

TN_INLINE float power(double a, double b) {
  static const double artanh[] = {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13, 1. / 15};
  static const double exponential[] = {1,        1,        1. / 2,    1. / 6,     1. / 24,
                                       1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880};
  const uint64_t root_of_half = 0x3FE6A09E667F3BCD, bias = (uint64_t)1023 << 52;
  uint64_t biased = (bits_of(a) - root_of_half + bias) >> 52;
  double n = double_of(bits_of(ROUNDER) + biased) - (ROUNDER + 1023), m = double_of(bits_of(a) - (biased << 52) + bias);
  double s = (m - 1) / (m + 1), y = b * MULTIPLY_ADD(s * (2 / M_LN2), series(s * s, artanh, TN_COUNT_OF(artanh)), n);
  y = copysign(fabs(y) < 200 ? fabs(y) : 200, y);
  double shifted = y + (ROUNDER + 1023), r = (y - (shifted - (ROUNDER + 1023))) * M_LN2;
  return (float)(series(r, exponential, TN_COUNT_OF(exponential)) * double_of(bits_of(shifted) << 52));
}

/* The product of `b` and the whole quotient is then exact in float64. */
TN_INLINE int has_small_quotient(float a, float b) { return (fabsf(a) < fabsf(b) * 0x1p27f) & (fabsf(b) < INFINITY); }

/* The rest from the nearest quotient is exact, and is mended where that quotient was rounded up. */
TN_INLINE float truncated_rest(float a, float b) {
  double quotient = (double)a / b, whole = quotient + ROUNDER - ROUNDER;
  float rest = (float)(a - whole * b), size = fabsf(rest);
  return copysignf(tn_choose((rest != 0) & ((rest < 0) != (a < 0)), fabsf(b) - size, size), a);
}

TN_INLINE float floored_rest(float a, float b) {
  float rest = truncated_rest(a, b);
  return tn_choose((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest);
}

enum { PIECE = 512 };

#define DEFINE_SHORTCUT(name, inputs, holds, expression) \
  static void name##_quickly(void *out, const void *first, const void *second, const void *third, const void *fourth, \
                             int64_t count) { \
    for (int64_t done = 0; done < count; done += PIECE) { \
      const float *as = (const float *)first + done, *bs = (inputs) > 1 ? (const float *)second + done : as; \
      float *results = (float *)out + done, general[PIECE]; \
      int length = (int)tn_min(PIECE, count - done), usual = 0, is_usual[PIECE]; \
      for (int i = 0; i < length; i++) { \
        __attribute__((unused)) float a = as[i], b = bs[i]; \
        usual += is_usual[i] = (holds); \
      } \
      if (usual < length) \
        TN_THIS_BUILD(tn_elementwise).loops[TN_ELEMENTWISE_##name][TN_FLOAT32](general, as, bs, NULL, NULL, length); \
      TN_SIMD \
      for (int i = 0; i < length; i++) { \
        __attribute__((unused)) float a = as[i], b = bs[i]; \
        results[i] = (expression); \
      } \
      for (int i = 0; usual < length && i < length; i++) results[i] = tn_choose(is_usual[i], results[i], general[i]); \
    } \
  }

#define SHORTCUTS(X) \
  X(sin, 1, is_moderate_angle(a), sine(a, 0)) \
  X(cos, 1, is_moderate_angle(a), sine(a, 0.5)) \
  X(pow, 2, is_plain_power(a, b), power(a, b)) \
  X(fmod, 2, has_small_quotient(a, b), truncated_rest(a, b)) \
  X(remainder, 2, has_small_quotient(a, b), floored_rest(a, b))

SHORTCUTS(DEFINE_SHORTCUT)

#define ENTRY(name, ...) [TN_ELEMENTWISE_##name] = name##_quickly,
const tn_shortcut_kernels TN_THIS_BUILD(tn_shortcuts) = {{SHORTCUTS(ENTRY)}};
