/* The functions of a float32 that eager loops, devices and fused passes share. They are written in the vocabulary of
   lane.h, or of another file that defines the same words, which must be included first. */
#ifndef TN_KERNELS_FUNCTIONS_H
#define TN_KERNELS_FUNCTIONS_H

/* The polynomials are minimax fits, lowest power first. spec/ops/accuracy_spec.lua bounds each function's error. */
TN_INLINE tn_real tn_polynomial(tn_real x, const float *coefficients, int count) {
  tn_real sum = TN_FMA(x, coefficients[count - 1], coefficients[count - 2]);
#pragma GCC unroll 16
  for (int i = count - 3; i >= 0; i--) sum = TN_FMA(sum, x, coefficients[i]);
  return sum;
}

#define TN_LN2_HIGH 0.693359375f /* short, so that its small multiples are exact */
#define TN_LN2_LOW (-2.12194440e-4f)
#define TN_BIAS 127
#define TN_ROUNDER 0x1.8p23f /* adding it leaves the nearest integer in the low bits */
#define TN_SIGN_BIT 0x80000000u

/* Takes the low bits of `exponent`, which has float32's bias. */
TN_INLINE tn_real tn_power_of_two(tn_bits exponent) { return tn_float_of(tn_shift_left(exponent, 23)); }

/* copysign, for a size without a sign. */
TN_INLINE tn_real tn_with_sign_of(tn_real x, tn_real size) {
  return tn_float_of(tn_or(tn_bits_of(size), tn_and(tn_bits_of(x), TN_SIGN_BIT)));
}

/* x = n ln(2) + r, where |r| <= ln(2) / 2. The low bits of `exponent` are n plus a bias. */
typedef struct {
  tn_real n, r;
  tn_bits exponent;
} tn_reduced;

TN_INLINE tn_reduced tn_split_exponent(tn_real x, float bias) {
  tn_real shifted = TN_FMA(x, 1.44269504f, TN_ROUNDER + bias), n = tn_minus(shifted, TN_ROUNDER + bias);
  tn_reduced parts = {n, TN_FMA(n, -TN_LN2_LOW, TN_FMA(n, -TN_LN2_HIGH, x)), tn_bits_of(shifted)};
  return parts;
}

/* exp(r), with |r| <= ln(2) / 2. */
TN_INLINE tn_real tn_small_exp(tn_real r) {
  TN_TABLE float tail[] = {0.49999994f, 0.166665211f, 0.041668389f, 0.00836871564f, 0.00138146023f};
  return tn_plus(TN_FMA(tn_times(r, r), tn_polynomial(r, tail, 5), r), 1.0f);
}

/* Scaling in two halves reaches subnormal and infinite results. The exponent has the bias twice. */
TN_INLINE tn_real tn_scaled_exp(tn_reduced x) {
  tn_real small = tn_small_exp(x.r);
  if (tn_can_scale(small)) return tn_scale(small, x.n);
  tn_bits first = tn_shift_right(x.exponent, 1);
  return tn_times(tn_times(small, tn_power_of_two(first)), tn_power_of_two(tn_subtract_bits(x.exponent, first)));
}

TN_INLINE tn_real tn_exp(tn_real x) {
  return tn_scaled_exp(tn_split_exponent(tn_bounded(x, -104.0f, 89.0f), 2 * TN_BIAS));
}

/* exp(x) for a NaN or |x| < 87, where nothing can overflow. */
TN_INLINE tn_real tn_moderate_exp(tn_real x) {
  tn_reduced parts = tn_split_exponent(x, TN_BIAS);
  return tn_times(tn_small_exp(parts.r), tn_power_of_two(parts.exponent));
}

/* exp(x) where x is not positive, which needs only one bound and one of the two scalings. */
TN_INLINE tn_real tn_decay(tn_real x) {
  tn_reduced parts = tn_split_exponent(tn_at_least(x, -104.0f), TN_BIAS + 64);
  tn_real small = tn_small_exp(parts.r);
  if (tn_can_scale(small)) return tn_scale(small, parts.n);
  return tn_times(tn_times(small, tn_power_of_two(parts.exponent)), 0x1p-64f);
}

TN_INLINE tn_real tn_exp2(tn_real x) {
  const float rounder = TN_ROUNDER + 2 * TN_BIAS;
  x = tn_bounded(x, -151.0f, 129.0f);
  tn_real shifted = tn_plus(x, rounder), n = tn_minus(shifted, rounder);
  tn_reduced parts = {n, tn_times(tn_minus(x, n), (float)M_LN2), tn_bits_of(shifted)};
  return tn_scaled_exp(parts);
}

/* Sets n and f such that x = 2^n (1 + f), with 1 + f between the roots of 1/2 and 2. Gives (log(1 + f) - f) / f^2. */
TN_INLINE tn_real tn_split_logarithm(tn_real x, tn_real *n, tn_real *f) {
  TN_TABLE float tail[] = {-0.5f,        0.333333313f, -0.250008225f, 0.200012207f,  -0.166233271f,
                           0.142018825f, -0.13160637f, 0.127608627f,  -0.0763227642f};
  const uint32_t root_of_half = 0x3F3504F3;
  tn_truth subnormal = tn_is_less(x, 0x1p-126f);
  tn_bits bits = tn_subtract_bits(tn_bits_of(tn_times(x, tn_pick(subnormal, 0x1p23f, 1.0f))), root_of_half);
  *n = tn_minus(tn_high_part(bits, 23), tn_pick(subnormal, 23.0f, 0.0f));
  *f = tn_minus(tn_float_of(tn_add_bits(tn_and(bits, 0x7FFFFF), root_of_half)), 1.0f);
  return tn_polynomial(*f, tail, 9);
}

/* `result` is the logarithm of x only where x is positive and finite. */
TN_INLINE tn_real tn_finish_logarithm(tn_real x, tn_real result) {
  result = tn_pick(tn_is_less(x, INFINITY), result, x);
  result = tn_pick(tn_is_equal(x, 0.0f), -INFINITY, result);
  return tn_pick(tn_is_less(x, 0.0f), NAN, result);
}

TN_INLINE tn_real tn_log(tn_real x) {
  tn_real n, f, curve = tn_split_logarithm(x, &n, &f);
  tn_real low = TN_FMA(tn_times(f, f), curve, tn_times(n, TN_LN2_LOW));
  return tn_finish_logarithm(x, TN_FMA(n, TN_LN2_HIGH, tn_plus(f, low)));
}

/* 2^n (expm1(r) + 1) - 1. It is worked out at half its size, because n may be 128. */
TN_INLINE tn_real tn_expm1(tn_real x) {
  TN_TABLE float tail[] = {0.5f, 0.166665435f, 0.0416664258f, 0.0083665587f, 0.00139386614f};
  tn_reduced parts = tn_split_exponent(tn_bounded(x, -20.0f, 89.0f), TN_BIAS - 1);
  tn_real r = parts.r, small = TN_FMA(tn_times(r, r), tn_polynomial(r, tail, 5), r);
  tn_real half_scale = tn_power_of_two(parts.exponent);
  tn_real result = tn_times(2.0f, TN_FMA(half_scale, small, tn_minus(half_scale, 0.5f)));
  return tn_choose(tn_is_less(tn_magnitude(x), 0x1p-25f), x, result);
}

/* Adds back, to first order, what rounding 1 + x lost. */
TN_INLINE tn_real tn_log1p(tn_real x) {
  tn_real sum = tn_plus(1.0f, x), logarithm = tn_log(sum), lost = tn_minus(x, tn_minus(sum, 1.0f));
  tn_real corrected = tn_with_sign_of(x, tn_magnitude(tn_plus(logarithm, tn_over(lost, sum))));
  return tn_choose(tn_is_less(tn_magnitude(logarithm), INFINITY), corrected, logarithm);
}

/* The exponential is kept from overflowing, so that subnormal results are reached. */
TN_INLINE tn_real tn_sigmoid(tn_real x) {
  tn_real small = tn_decay(tn_float_of(tn_or(tn_bits_of(x), TN_SIGN_BIT)));
  return tn_over(tn_choose(tn_is_less(x, 0.0f), small, 1.0f), tn_plus(1.0f, small));
}

/* Away from 0 it is 1 - 2 / (exp(2 size) + 1), which damps the exponential's error, so a rougher reduction will do. */
TN_INLINE tn_real tn_tanh(tn_real x) {
  TN_TABLE float tail[] = {-0.333332837f, 0.133314908f, -0.0537434965f, 0.0206505843f, -0.00571704237f};
  TN_TABLE float exp_of_twice[] = {1.0f, 2.0f, 1.99999976f, 1.33332157f, 0.666694283f, 0.267800987f, 0.0884125903f};
  tn_real size = tn_magnitude(x), square = tn_times(x, x);
  tn_real near_zero = TN_FMA(tn_times(size, square), tn_polynomial(square, tail, 5), size);
  tn_real bounded = tn_size_at_most(size, 10.0f), shifted = TN_FMA(bounded, 2.88539008f, TN_ROUNDER + TN_BIAS);
  tn_real r = TN_FMA(tn_minus(shifted, TN_ROUNDER + TN_BIAS), -(float)M_LN2 / 2, bounded);
  tn_real divisor = TN_FMA(tn_polynomial(r, exp_of_twice, 7), tn_power_of_two(tn_bits_of(shifted)), 1.0f);
  tn_real far = tn_minus(1.0f, tn_over(2.0f, divisor));
  return tn_with_sign_of(x, tn_choose(tn_is_at_most(0.625f, size), far, near_zero));
}

TN_INLINE tn_real tn_erf(tn_real x) {
  TN_TABLE float tail[] = {0.128379166f,   -0.37612626f,     0.112835996f,   -0.026854435f,
                           0.00518951844f, -0.000802070601f, 7.88870166e-05f};
  TN_TABLE float log_erfc[] = {-1.84960556f,  -2.63896751f,    -0.843107104f,   -0.0415634811f,
                               0.0100464523f, -0.00201196643f, 0.000289527961f, -2.16867611e-05f};
  tn_real size = tn_magnitude(x);
  tn_real near_zero = TN_FMA(size, tn_polynomial(tn_times(x, x), tail, 7), size);
  tn_real far =
      tn_minus(1.0f, tn_moderate_exp(tn_polynomial(tn_minus(tn_size_at_most(size, 4.0f), 1.0f), log_erfc, 8)));
  return tn_with_sign_of(x, tn_choose(tn_is_at_most(1.0f, size), far, near_zero));
}

/* The normal distribution function. Its tail beyond t is exp(-t^2 / 2) times a smooth function of 4 / (t + 4). */
TN_INLINE tn_real tn_ndtr(tn_real x) {
  TN_TABLE float smooth[] = {0.5f,         -1.09576583f,   1.30835319f,    -0.796842098f, 0.0672202036f,
                             0.197256759f, -0.0532488897f, -0.0527820028f, 0.025603123f};
  tn_real u = tn_over(4.0f, tn_plus(tn_magnitude(x), 4.0f));
  tn_real factor = tn_times(u, tn_polynomial(tn_minus(1.0f, u), smooth, 9));
  tn_real tail = tn_times(tn_decay(tn_times(tn_times(-0.5f, x), x)), factor);
  return tn_choose(tn_is_less(x, 0.0f), tail, tn_minus(1.0f, tail));
}

/* The nearest bfloat16, in the low half of the bits. */
TN_INLINE tn_bits tn_bfloat16_bits(tn_real value) {
  tn_bits bits = tn_bits_of(value),
          rounded = tn_add_bits(tn_add_bits(bits, 0x7FFF), tn_and(tn_shift_right(bits, 16), 1));
  return tn_shift_right(tn_pick_bits(tn_is_equal(value, value), rounded, tn_or(bits, 0x400000)), 16);
}

#endif
