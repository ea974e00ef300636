/* Functions of one element, written without branches where that lets the compiler vectorise the loop around them.
   This file includes nothing of Tenon's, because generated kernels start with its text. Signed overflow wraps. */
#ifndef TN_KERNELS_SCALAR_H
#define TN_KERNELS_SCALAR_H

#include <stdint.h>
#include <tgmath.h>

#define TN_INLINE static inline __attribute__((always_inline))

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

/* The polynomials are minimax fits, lowest power first. spec/accuracy_spec.lua bounds each function's error. */
TN_INLINE float tn_polynomial(float x, const float *coefficients, int count) {
  float sum = coefficients[count - 1];
#pragma GCC unroll 16
  for (int i = count - 2; i >= 0; i--) sum = TN_FMA(sum, x, coefficients[i]);
  return sum;
}

#define TN_LN2_HIGH 0.693359375f /* short, so that its small multiples are exact */
#define TN_LN2_LOW (-2.12194440e-4f)

/* exp(x) = 2^n exp(r), with |r| <= ln(2) / 2. */
TN_INLINE float tn_exp(float x) {
  static const float tail[] = {0.49999994f, 0.166665211f, 0.041668389f, 0.00836871564f, 0.00138146023f};
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  x = 89.0f < x ? 89.0f : x;
  x = -104.0f > x ? -104.0f : x;
  float shifted = TN_FMA(x, 1.44269504f, rounder);
  float n = shifted - rounder;
  float r = TN_FMA(n, -TN_LN2_LOW, TN_FMA(n, -TN_LN2_HIGH, x));
  float fraction = TN_FMA(r * r, tn_polynomial(r, tail, 5), r) + 1.0f;
  /* Scaling in two halves reaches subnormal and infinite results. */
  int32_t power = (int32_t)(tn_bits_of(shifted) - tn_bits_of(rounder)), half = power >> 1;
  return fraction * tn_float_of((uint32_t)(half + 127) << 23) * tn_float_of((uint32_t)(power - half + 127) << 23);
}

/* log(x) = n ln(2) + log(1 + f), with 1 + f between the roots of 1/2 and 2. */
TN_INLINE float tn_log(float x) {
  static const float tail[] = {0.333333313f, -0.250008225f, 0.200012207f, -0.166233271f,
                               0.142018825f, -0.13160637f,  0.127608627f, -0.0763227642f};
  const uint32_t root_of_half = 0x3F3504F3;
  int subnormal = x < 0x1p-126f;
  uint32_t bits = tn_bits_of(x * (subnormal ? 0x1p23f : 1.0f)) - root_of_half;
  float n = (float)((int32_t)bits >> 23) - (subnormal ? 23.0f : 0.0f);
  float f = tn_float_of((bits & 0x7FFFFF) + root_of_half) - 1.0f;
  float small = TN_FMA(f * f, TN_FMA(f, tn_polynomial(f, tail, 8), -0.5f), n * TN_LN2_LOW);
  float result = TN_FMA(n, TN_LN2_HIGH, f + small);
  result = x < INFINITY ? result : x;
  result = x == 0.0f ? -INFINITY : result;
  return x < 0.0f ? NAN : result;
}

/* Picks by bits. With ?: the compiler would move each side's work under a branch, and then fail to vectorise it. */
TN_INLINE float tn_choose(int condition, float if_true, float if_false) {
  uint32_t mask = -(uint32_t)condition;
  return tn_float_of((tn_bits_of(if_true) & mask) | (tn_bits_of(if_false) & ~mask));
}

TN_INLINE float tn_tanh(float x) {
  static const float tail[] = {-0.333332837f, 0.133314908f, -0.0537434965f, 0.0206505843f, -0.00571704237f};
  float size = fabsf(x), square = x * x;
  float near_zero = TN_FMA(size * square, tn_polynomial(square, tail, 5), size);
  float far = 1.0f - 2.0f / (tn_exp(size + size) + 1.0f);
  return copysignf(tn_choose(size < 0.625f, near_zero, far), x);
}

TN_INLINE float tn_erf(float x) {
  static const float tail[] = {0.128379166f,   -0.37612626f,     0.112835996f,   -0.026854435f,
                               0.00518951844f, -0.000802070601f, 7.88870166e-05f};
  static const float log_erfc[] = {-1.84960556f,  -2.63896751f,    -0.843107104f,   -0.0415634811f,
                                   0.0100464523f, -0.00201196643f, 0.000289527961f, -2.16867611e-05f};
  float size = fabsf(x);
  float near_zero = TN_FMA(size, tn_polynomial(x * x, tail, 7), size);
  float far = 1.0f - tn_exp(tn_polynomial((4.0f < size ? 4.0f : size) - 1.0f, log_erfc, 8));
  return copysignf(tn_choose(size < 1.0f, near_zero, far), x);
}

/* The larger and the smaller of two real values, NaN winning. */
#define TN_LARGER(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define TN_SMALLER(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

/* Floor division and its remainder. Divisors are not 0, and -1 is kept from the instruction that would trap on it. */
#define TN_DEFINE_INTEGER_DIVISION(T, suffix) \
  TN_INLINE T tn_truncated_##suffix(T a, T b) { return b == -1 ? -a : a / b; } \
  TN_INLINE T tn_fmod_##suffix(T a, T b) { return b == -1 ? 0 : a % b; } \
  TN_INLINE T tn_remainder_##suffix(T a, T b) { \
    T rest = tn_fmod_##suffix(a, b); \
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; \
  } \
  TN_INLINE T tn_floored_##suffix(T a, T b) { \
    return tn_truncated_##suffix(a, b) - (tn_fmod_##suffix(a, b) != 0 && (a < 0) != (b < 0)); \
  }
TN_DEFINE_INTEGER_DIVISION(int32_t, int32)
TN_DEFINE_INTEGER_DIVISION(int64_t, int64)
#define TN_SIGNED_FORM(name, a, b) _Generic((a), int32_t : name##_int32, default : name##_int64)(a, b)

TN_INLINE double tn_float_remainder(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* floor(a / b) is wrong where the quotient rounds up to a whole number, so take the exact remainder away first. */
TN_INLINE double tn_float_floored(double a, double b) {
  if (b == 0) return a / b;
  double rest = fmod(a, b);
  double quotient = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? copysign(0.0, a / b) : quotient;
}

TN_INLINE uint64_t tn_unsigned_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

/* A negative power truncates to 0, unless the base is 1 or -1. */
TN_INLINE int64_t tn_signed_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return (int64_t)tn_unsigned_power((uint64_t)base, (uint64_t)exponent);
}

/* The plain formula, which vectorises; C's own operator calls a library to recover infinities. */
#define TN_COMPLEX_PRODUCT(a, b) \
  __builtin_complex(__real__(a) * __real__(b) - __imag__(a) * __imag__(b), \
                    __real__(a) * __imag__(b) + __imag__(a) * __real__(b))

TN_INLINE double _Complex tn_complex_expm1(double _Complex z) {
  double x = creal(z), y = cimag(z), half_sine = sin(y / 2);
  return __builtin_complex(expm1(x) * cos(y) - 2 * half_sine * half_sine, y == 0 ? y : exp(x) * sin(y));
}

TN_INLINE double _Complex tn_complex_log1p(double _Complex z) {
  double x = creal(z), y = cimag(z);
  if (!(fabs(z) < 0.5)) return log(1 + z);
  return __builtin_complex(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
}

#endif
