/* Functions of one element, written without branches where that lets the compiler vectorise the loop around them.
   This file includes nothing of Tenon's, because generated kernels start with its text. Signed overflow wraps.
   Code for devices starts with it too, so it must be valid CUDA C++ and OpenCL C but where TN_FOR_DEVICE leaves it out.
   Their preludes define what they lack. */
#ifndef TN_KERNELS_SCALAR_H
#define TN_KERNELS_SCALAR_H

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

/* lgamma itself writes the sign to a global. */
TN_INLINE double tn_lgamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}
#endif

/* The polynomials are minimax fits, lowest power first. spec/ops/accuracy_spec.lua bounds each function's error. */
TN_INLINE float tn_polynomial(float x, const float *coefficients, int count) {
  float sum = coefficients[count - 1];
#pragma GCC unroll 16
  for (int i = count - 2; i >= 0; i--) sum = TN_FMA(sum, x, coefficients[i]);
  return sum;
}

#define TN_LN2_HIGH 0.693359375f /* short, so that its small multiples are exact */
#define TN_LN2_LOW (-2.12194440e-4f)
#define TN_BIAS 127
#define TN_ROUNDER 0x1.8p23f /* adding it leaves the nearest integer in the low bits */

/* Takes the low bits of `exponent`, which has float32's bias. */
TN_INLINE float tn_power_of_two(uint32_t exponent) { return tn_float_of(exponent << 23); }

/* For low < 0 < high, keeping NaN. On the bits each bound is one integer minimum; on floats the compiler makes a chain
   of comparisons and blends of it. */
TN_INLINE float tn_bounded(float x, float low, float high) {
  int32_t below =
      (int32_t)tn_bits_of(x) < (int32_t)tn_bits_of(high) ? (int32_t)tn_bits_of(x) : (int32_t)tn_bits_of(high);
  uint32_t between = (uint32_t)below < tn_bits_of(low) ? (uint32_t)below : tn_bits_of(low);
  return tn_float_of(between | -(uint32_t)(x != x));
}

/* For a size without a sign. NaN becomes `limit`. */
TN_INLINE float tn_size_at_most(float size, float limit) {
  int32_t bits = (int32_t)tn_bits_of(size), most = (int32_t)tn_bits_of(limit);
  return tn_float_of((uint32_t)(bits < most ? bits : most));
}

/* copysign, for a size without a sign. */
TN_INLINE float tn_with_sign_of(float x, float size) {
  return tn_float_of(tn_bits_of(size) | (tn_bits_of(x) & 0x80000000));
}

/* Gives r such that x = n ln(2) + r and |r| <= ln(2) / 2. The low bits of `exponent` are n + bias. */
TN_INLINE float tn_split_exponent(float x, float bias, uint32_t *exponent) {
  float shifted = TN_FMA(x, 1.44269504f, TN_ROUNDER + bias);
  float n = shifted - (TN_ROUNDER + bias);
  *exponent = tn_bits_of(shifted);
  return TN_FMA(n, -TN_LN2_LOW, TN_FMA(n, -TN_LN2_HIGH, x));
}

/* exp(r), with |r| <= ln(2) / 2. */
TN_INLINE float tn_small_exp(float r) {
  TN_TABLE float tail[] = {0.49999994f, 0.166665211f, 0.041668389f, 0.00836871564f, 0.00138146023f};
  return TN_FMA(r * r, tn_polynomial(r, tail, 5), r) + 1.0f;
}

/* Scaling in two halves reaches subnormal and infinite results. `exponent` has the bias twice. */
TN_INLINE float tn_scaled_exp(float r, uint32_t exponent) {
  return tn_small_exp(r) * tn_power_of_two(exponent >> 1) * tn_power_of_two(exponent - (exponent >> 1));
}

TN_INLINE float tn_exp(float x) {
  uint32_t exponent;
  float r = tn_split_exponent(tn_bounded(x, -104.0f, 89.0f), 2 * TN_BIAS, &exponent);
  return tn_scaled_exp(r, exponent);
}

/* exp(x) for a NaN or |x| < 87, where nothing can overflow. */
TN_INLINE float tn_moderate_exp(float x) {
  uint32_t exponent;
  float r = tn_split_exponent(x, TN_BIAS, &exponent);
  return tn_small_exp(r) * tn_power_of_two(exponent);
}

/* exp(x) where x is not positive, which needs only one bound and one of the two scalings. */
TN_INLINE float tn_decay(float x) {
  uint32_t exponent, lowest = tn_bits_of(-104.0f), bounded = tn_bits_of(x) < lowest ? tn_bits_of(x) : lowest;
  float r = tn_split_exponent(tn_float_of(bounded | -(uint32_t)(x != x)), TN_BIAS + 64, &exponent);
  return tn_small_exp(r) * tn_power_of_two(exponent) * 0x1p-64f;
}

TN_INLINE float tn_exp2(float x) {
  const float rounder = TN_ROUNDER + 2 * TN_BIAS;
  x = tn_bounded(x, -151.0f, 129.0f);
  float shifted = x + rounder;
  return tn_scaled_exp((x - (shifted - rounder)) * (float)M_LN2, tn_bits_of(shifted));
}

/* Sets n and f such that x = 2^n (1 + f), with 1 + f between the roots of 1/2 and 2. Gives (log(1 + f) - f) / f^2. */
TN_INLINE float tn_split_logarithm(float x, float *n, float *f) {
  TN_TABLE float tail[] = {-0.5f,        0.333333313f, -0.250008225f, 0.200012207f,  -0.166233271f,
                           0.142018825f, -0.13160637f, 0.127608627f,  -0.0763227642f};
  const uint32_t root_of_half = 0x3F3504F3;
  int subnormal = x < 0x1p-126f;
  uint32_t bits = tn_bits_of(x * (subnormal ? 0x1p23f : 1.0f)) - root_of_half;
  *n = (float)((int32_t)bits >> 23) - (subnormal ? 23.0f : 0.0f);
  *f = tn_float_of((bits & 0x7FFFFF) + root_of_half) - 1.0f;
  return tn_polynomial(*f, tail, 9);
}

/* `result` is the logarithm of x only where x is positive and finite. */
TN_INLINE float tn_finish_logarithm(float x, float result) {
  result = x < INFINITY ? result : x;
  result = x == 0.0f ? -INFINITY : result;
  return x < 0.0f ? NAN : result;
}

TN_INLINE float tn_log(float x) {
  float n, f, curve = tn_split_logarithm(x, &n, &f);
  return tn_finish_logarithm(x, TN_FMA(n, TN_LN2_HIGH, f + TN_FMA(f * f, curve, n * TN_LN2_LOW)));
}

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

/* Picks by bits. With ?: the compiler would move each side's work under a branch, and then fail to vectorise it. */
TN_INLINE float tn_choose(int condition, float if_true, float if_false) {
  uint32_t mask = -(uint32_t)condition;
  return tn_float_of((tn_bits_of(if_true) & mask) | (tn_bits_of(if_false) & ~mask));
}

/* 2^n (expm1(r) + 1) - 1. It is worked out at half its size, because n may be 128. */
TN_INLINE float tn_expm1(float x) {
  TN_TABLE float tail[] = {0.5f, 0.166665435f, 0.0416664258f, 0.0083665587f, 0.00139386614f};
  uint32_t exponent;
  float r = tn_split_exponent(tn_bounded(x, -20.0f, 89.0f), TN_BIAS - 1, &exponent);
  float half_scale = tn_power_of_two(exponent);
  float result = 2.0f * TN_FMA(half_scale, TN_FMA(r * r, tn_polynomial(r, tail, 5), r), half_scale - 0.5f);
  return tn_choose(fabsf(x) < 0x1p-25f, x, result);
}

/* Adds back, to first order, what rounding 1 + x lost. */
TN_INLINE float tn_log1p(float x) {
  float sum = 1.0f + x, logarithm = tn_log(sum);
  float corrected = copysignf(logarithm + (x - (sum - 1.0f)) / sum, x);
  return tn_choose(fabsf(logarithm) < INFINITY, corrected, logarithm);
}

/* The exponential is kept from overflowing, so that subnormal results are reached. */
TN_INLINE float tn_sigmoid(float x) {
  float small = tn_decay(-fabsf(x));
  return tn_choose(x < 0.0f, small, 1.0f) / (1.0f + small);
}

/* Away from 0 it is 1 - 2 / (exp(2 size) + 1), which damps the exponential's error, so a rougher reduction will do. */
TN_INLINE float tn_tanh(float x) {
  TN_TABLE float tail[] = {-0.333332837f, 0.133314908f, -0.0537434965f, 0.0206505843f, -0.00571704237f};
  TN_TABLE float exp_of_twice[] = {1.0f, 2.0f, 1.99999976f, 1.33332157f, 0.666694283f, 0.267800987f, 0.0884125903f};
  float size = fabsf(x), square = x * x;
  float near_zero = TN_FMA(size * square, tn_polynomial(square, tail, 5), size);
  float bounded = tn_size_at_most(size, 10.0f), shifted = TN_FMA(bounded, 2.88539008f, TN_ROUNDER + TN_BIAS);
  float r = TN_FMA(shifted - (TN_ROUNDER + TN_BIAS), -(float)M_LN2 / 2, bounded);
  float far = 1.0f - 2.0f / TN_FMA(tn_polynomial(r, exp_of_twice, 7), tn_power_of_two(tn_bits_of(shifted)), 1.0f);
  return tn_with_sign_of(x, tn_choose(size >= 0.625f, far, near_zero));
}

TN_INLINE float tn_erf(float x) {
  TN_TABLE float tail[] = {0.128379166f,   -0.37612626f,     0.112835996f,   -0.026854435f,
                           0.00518951844f, -0.000802070601f, 7.88870166e-05f};
  TN_TABLE float log_erfc[] = {-1.84960556f,  -2.63896751f,    -0.843107104f,   -0.0415634811f,
                               0.0100464523f, -0.00201196643f, 0.000289527961f, -2.16867611e-05f};
  float size = fabsf(x);
  float near_zero = TN_FMA(size, tn_polynomial(x * x, tail, 7), size);
  float far = 1.0f - tn_moderate_exp(tn_polynomial(tn_size_at_most(size, 4.0f) - 1.0f, log_erfc, 8));
  return tn_with_sign_of(x, tn_choose(size >= 1.0f, far, near_zero));
}

/* The normal distribution function. Its tail beyond t is exp(-t^2 / 2) times a smooth function of 4 / (t + 4). */
TN_INLINE float tn_ndtr(float x) {
  TN_TABLE float smooth[] = {0.5f,         -1.09576583f,   1.30835319f,    -0.796842098f, 0.0672202036f,
                             0.197256759f, -0.0532488897f, -0.0527820028f, 0.025603123f};
  float u = 4.0f / (fabsf(x) + 4.0f);
  float tail = tn_decay(-0.5f * x * x) * (u * tn_polynomial(1.0f - u, smooth, 9));
  return tn_choose(x < 0.0f, tail, 1.0f - tail);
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
  return ((fabs(a) == INFINITY) | (fabs(b) == INFINITY)) ? INFINITY : length;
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
