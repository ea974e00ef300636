/* Functions of one element, written without branches where that lets the compiler vectorise the loop around them.
   Signed overflow wraps. Code for devices holds this file's text, on the terms that lane.h gives. */
#ifndef TN_KERNELS_SCALAR_H
#define TN_KERNELS_SCALAR_H

#include "kernels/lane.h"

/* After the vocabulary that it is written in. */
#include "kernels/functions.h"

#ifndef TN_FOR_DEVICE
/* lgamma itself writes the sign to a global. */
TN_INLINE double tn_lgamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}
#endif

/* Its last steps are in float64, so that a power of the base gives a whole number. */
TN_INLINE float tn_log_to_base(float x, double log_of_base) {
  float n, f, curve = tn_split_logarithm(x, &n, &f);
  return tn_finish_logarithm(x, (float)((n * M_LN2 + f + f * f * curve) * (1 / log_of_base)));
}

/* The vector library's log10 of a power of 10 may be one unit in the last place from whole. */
TN_INLINE double tn_snap_to_whole(double x) {
  double whole = nearbyint(x);
  return fabs(x - whole) <= 0x1p-52 * fabs(whole) ? whole : x;
}

/* erfinv(x) / x, which is smooth in w = -log(1 - x^2). The fit reaches as near to 1 as float64 does. */
TN_INLINE float tn_erfinv_ratio(float one_less_square) {
  TN_TABLE float middle[] = {1.50140941f,      0.246640712f,     -0.00417769421f, -0.00125369395f, 0.000218597052f,
                             -4.40051645e-06f, -3.52813959e-06f, 3.44037971e-07f, 2.85029422e-08f};
  TN_TABLE float ends[] = {3.3354857f,       1.00736904f,     0.00327864196f,   -0.00206559408f, 0.00108403352f,
                           -0.000670703885f, 0.000446600723f, -0.000241602975f, 6.91301248e-05f, 8.86140879e-06f,
                           -1.40629372e-05f, 4.18405489e-06f, -4.28786763e-07f};
  float w = -tn_log(one_less_square);
  float ratio = tn_choose(w < 5.0f, tn_polynomial(w - 2.5f, middle, 9), tn_polynomial(sqrtf(w) - 3.5f, ends, 13));
  return tn_choose(w < INFINITY, ratio, w);
}

TN_INLINE float tn_erfinv(float x) { return x * tn_erfinv_ratio((1.0f - x) * (1.0f + x)); }

/* One step of Halley's method triples the digits of the float32 answer. Near 1 only erfc has them. */
TN_INLINE double tn_erfinv_float64(double x) {
  double size = fabs(x), guess = size * tn_erfinv_ratio((float)((1 - size) * (1 + size)));
  double is_small = size < 0.5;
  double excess = is_small * (erf(guess) - size) + (1 - is_small) * ((1 - size) - erfc(guess));
  double step = excess / (M_2_SQRTPI * exp(-guess * guess) + guess * excess);
  return copysign(guess - (size < 1 ? step : 0), x);
}

/* Scales by a power of 2, so that the squares neither overflow nor underflow. An infinity wins over NaN. */
TN_INLINE double tn_hypot(double a, double b) {
  double size = fabs(a) + fabs(b), scale = size > 0x1p500 ? 0x1p-600 : size < 0x1p-500 ? 0x1p600 : 1;
  double x = a * scale, y = b * scale, length = sqrt(x * x + y * y) / scale;
  int has_infinity = (int)(fabs(a) == INFINITY) | (int)(fabs(b) == INFINITY);
  return has_infinity ? INFINITY : length;
}

/* The series below are asymptotic, and as exact as float64 from this argument on. */
#define TN_ASYMPTOTIC 12
#define TN_EVEN_BERNOULLI_NUMBERS \
  { 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510 }

/* Stirling's series from 8 on, which a smaller size reaches in 8 steps; a negative x is reflected. Near the zeros at
   1 and 2 this keeps only as many digits as float32 needs. */
TN_INLINE float tn_lgamma_float32(double x) {
  TN_TABLE double bernoulli[] = TN_EVEN_BERNOULLI_NUMBERS;
  double size = fabs(x), is_small = size < 8, z = size + 8 * is_small, steps = 1, series = 0, inverse = 1 / z;
#pragma GCC unroll 8
  for (int k = 7; k >= 0; k--) {
    steps *= is_small * (size + k) + (1 - is_small);
    series = series * (inverse * inverse) + bernoulli[k] / ((2 * k + 2) * (2 * k + 1));
  }
  double is_negative = x < 0, sine = fabs(size * sin(M_PI * (size - nearbyint(size)))) * M_1_PI;
  double stirling = (z - 0.5) * log(z) - z + 0.91893853320467274 + series * inverse;
  double result = (1 - 2 * is_negative) * (stirling - log(steps / (is_negative * sine + (1 - is_negative))));
  return tn_choose(size == INFINITY, INFINITY, tn_choose((x == 1) | (x == 2), 0, (float)result));
}

static inline double tn_digamma(double x) {
  TN_TABLE double bernoulli[] = TN_EVEN_BERNOULLI_NUMBERS;
  if (x == 0) return copysign((double)INFINITY, -x);
  double shift = 0;
  if (x < 0) {
    double offset = x - nearbyint(x);
    shift = offset == 0 ? NAN : M_PI / tan(M_PI * offset);
    x = 1 - x;
  }
  while (x < TN_ASYMPTOTIC) shift += 1 / x++;
  double inverse_square = 1 / (x * x), series = 0;
#pragma GCC unroll 8
  for (int k = 8; k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) * inverse_square;
  return log(x) - 0.5 / x - series - shift;
}

static inline double tn_trigamma(double x) {
  TN_TABLE double bernoulli[] = TN_EVEN_BERNOULLI_NUMBERS;
  double reflection = x < 0 ? M_PI / sin(M_PI * (x - nearbyint(x))) : 0, z = x < 0 ? 1 - x : x, sum = 0, series = 0;
  while (z < TN_ASYMPTOTIC) {
    sum += 1 / (z * z);
    z++;
  }
  double inverse = 1 / z;
  for (int k = 7; k >= 0; k--) series = (series + bernoulli[k]) * (inverse * inverse);
  sum += (1 + inverse / 2 + series) * inverse;
  return x < 0 ? reflection * reflection - sum : sum;
}

/* n! times the sum of (x + k)^-(n + 1) over all k from 0, by the Euler-Maclaurin formula. x is not negative. */
static inline double tn_scaled_zeta(double n, double x) {
  TN_TABLE double bernoulli[] = TN_EVEN_BERNOULLI_NUMBERS;
  if (x == INFINITY) return 0;
  double log_factorial = tn_lgamma(n + 1), sum = 0;
  for (int k = 0; k < 1000 && x < TN_ASYMPTOTIC + 2 * n; k++) sum += exp(log_factorial - (n + 1) * log(x++));
  double series = x / n + 0.5, factor = (n + 1) / (2 * x);
  for (int k = 1; k <= 8; k++) {
    series += bernoulli[k - 1] * factor;
    factor *= (n + 2 * k) * (n + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  double first_left = exp(log_factorial - (n + 1) * log(x));
  return first_left > 0 && first_left < INFINITY ? sum + first_left * series : sum + first_left;
}

/* For n from 1. Below 0, the terms up to 0 are the difference of two such sums, mirrored. */
static inline double tn_polygamma(double n, double x) {
  if (n == 1) return tn_trigamma(x);
  double sign = fmod(n, 2.0) == 1 ? 1 : -1;
  if (!(x < 0)) return sign * tn_scaled_zeta(n, x);
  if (x == floor(x)) return sign * INFINITY;
  return sign * tn_scaled_zeta(n, x - floor(x)) + tn_scaled_zeta(n, floor(x) + 1 - x) - tn_scaled_zeta(n, 1 - x);
}

/* The larger and the smaller of two real values, NaN winning. A comparison keeps a NaN of `b`, and setting every bit
   keeps one of `a`: with a second ?: the compiler would not vectorise one of these inside another. */
TN_INLINE float tn_nan_if_float32(int condition, float x) { return tn_float_of(tn_bits_of(x) | -(uint32_t)condition); }

TN_INLINE double tn_nan_if_float64(int condition, double x) {
  union {
    double value;
    uint64_t bits;
  } number = {x};
  number.bits |= -(uint64_t)condition;
  return number.value;
}

#ifdef TN_FOR_DEVICE
#define TN_KEEP_NAN(a, x) ((a) != (a) ? (a) : (x))
#else
#define TN_KEEP_NAN(a, x) \
  _Generic((a), float : tn_nan_if_float32((a) != (a), x), double : tn_nan_if_float64((a) != (a), x), default : (x))
#endif
#define TN_LARGER(a, b) TN_KEEP_NAN(a, (a) > (b) ? (a) : (b))
#define TN_SMALLER(a, b) TN_KEEP_NAN(a, (a) < (b) ? (a) : (b))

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
#define TN_SIGNED_FORM(name, a, b) (sizeof(a) == 4 ? name##_int32(a, b) : name##_int64(a, b))

/* fmod, which the C library works out a bit at a time. While the quotient is a whole number that float64 holds, it is
   right or one too large, and either way the fused product leaves an exact rest. */
TN_INLINE double tn_float_fmod(double a, double b) {
  double size = fabs(a), divisor = fabs(b), quotient = size / divisor;
  if (!(quotient < 0x1p52 && divisor < INFINITY)) return fmod(a, b);
  double rest = fma(-trunc(quotient), divisor, size);
  return copysign(rest < 0 ? rest + divisor : rest, a);
}

/* Whether the rest of a truncating division is on the other side of 0 from the divisor. */
TN_INLINE int tn_is_opposite(double rest, double b) { return (rest != 0) & ((rest < 0) != (b < 0)); }

TN_INLINE double tn_float_remainder(double a, double b) {
  double rest = tn_float_fmod(a, b);
  const double choices[] = {rest, rest + b}; /* a branch here would be a coin toss */
  return choices[tn_is_opposite(rest, b)];
}

/* floor(a / b) is wrong where the quotient rounds up to a whole number, so take the exact remainder away first. */
TN_INLINE double tn_float_floored(double a, double b) {
  if (b == 0) return a / b;
  double rest = tn_float_fmod(a, b);
  return copysign(nearbyint((a - rest) / b) - tn_is_opposite(rest, b), a / b);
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

#ifndef TN_FOR_DEVICE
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

#endif
