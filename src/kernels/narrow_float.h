/* The float formats of 16 and 8 bits, to and from float32. Narrowing rounds to nearest even and keeps subnormals. */
#ifndef TN_KERNELS_NARROW_FLOAT_H
#define TN_KERNELS_NARROW_FLOAT_H

#include "kernels/scalar.h"

/* Codes are magnitudes, without the sign bit. */
typedef struct {
  int width, fraction_bits, bias;
  int32_t largest;  /* the code of the largest finite value */
  int32_t overflow; /* what a larger value becomes */
  int32_t nan;
  int unsigned_zero; /* the "fnuz" formats, where the pattern of -0 is the only NaN */
} tn_float_format;

/* Code for devices includes this file, and CUDA is C++. */
#ifdef __cplusplus
#define TN_FORMAT(a, b, c, d, e, f, g) (tn_float_format{a, b, c, d, e, f, g})
#else
#define TN_FORMAT(a, b, c, d, e, f, g) ((tn_float_format){a, b, c, d, e, f, g})
#endif

#define TN_FORMAT_FLOAT16 TN_FORMAT(16, 10, 15, 0x7BFF, 0x7C00, 0x7E00, 0)
#define TN_FORMAT_E4M3FN TN_FORMAT(8, 3, 7, 0x7E, 0x7E, 0x7F, 0)
#define TN_FORMAT_E5M2 TN_FORMAT(8, 2, 15, 0x7B, 0x7C, 0x7F, 0)
#define TN_FORMAT_E4M3FNUZ TN_FORMAT(8, 3, 8, 0x7F, 0x80, 0x80, 1)
#define TN_FORMAT_E5M2FNUZ TN_FORMAT(8, 2, 16, 0x7F, 0x80, 0x80, 1)

TN_INLINE uint32_t tn_narrow(float value, tn_float_format format) {
  int dropped = 23 - format.fraction_bits;
  int32_t size = (int32_t)(tn_bits_of(value) & 0x7FFFFFFF);
  int32_t rebias = (127 - format.bias) << 23;
  int32_t normal = (size - rebias + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  /* Adding a number whose last place is the smallest subnormal makes the processor do the rounding. */
  int32_t rounder = rebias + ((dropped + 1) << 23);
  int32_t subnormal = (int32_t)tn_bits_of(fabsf(value) + tn_float_of((uint32_t)rounder)) - rounder;
  int32_t is_subnormal = -(size < rebias + (1 << 23));
  int32_t code = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  code = code < format.overflow ? code : format.overflow;
  code = size > 0x7F800000 ? format.nan : code;
  uint32_t sign = tn_bits_of(value) >> 31 << (format.width - 1);
  return (uint32_t)code | (format.unsigned_zero && code == 0 ? 0 : sign);
}

TN_INLINE float tn_widen(uint32_t pattern, tn_float_format format) {
  uint32_t sign_bit = 1u << (format.width - 1);
  int32_t code = (int32_t)(pattern & (sign_bit - 1));
  float normal = tn_float_of((uint32_t)((code << (23 - format.fraction_bits)) + ((127 - format.bias) << 23)));
  float subnormal = (float)code * tn_float_of((uint32_t)(128 - format.bias - format.fraction_bits) << 23);
  float size = tn_choose(code < 1 << format.fraction_bits, subnormal, normal);
  if (format.unsigned_zero) size = tn_choose(pattern == sign_bit, NAN, size);
  else size = tn_choose(code > format.largest, tn_choose(code == format.overflow, INFINITY, NAN), size);
  return tn_float_of(tn_bits_of(size) | (pattern & sign_bit) << (32 - format.width));
}

TN_INLINE uint16_t tn_to_bfloat16(float value) { return (uint16_t)tn_bfloat16_bits(value); }

TN_INLINE float tn_from_bfloat16(uint16_t pattern) { return tn_float_of((uint32_t)pattern << 16); }

/* Rounds towards zero, and sets the last bit if that lost anything. Narrowing the result further then gives what
   narrowing `value` directly would, where rounding to nearest twice might not. */
TN_INLINE float tn_round_to_odd(double value) {
  float nearest = (float)value;
  uint32_t bits = tn_bits_of(nearest) - (fabs((double)nearest) > fabs(value));
  return tn_float_of(bits | ((double)nearest != value));
}

/* The same for 64-bit integers, which do not all fit a double. */
TN_INLINE float tn_round_unsigned_to_odd(uint64_t value) {
  const uint64_t low = 0x7FF;
  return tn_round_to_odd((double)(value >> 53 ? (value | ((value & low) + low)) & ~low : value));
}

TN_INLINE float tn_round_signed_to_odd(int64_t value) {
  return value < 0 ? -tn_round_unsigned_to_odd(-(uint64_t)value) : tn_round_unsigned_to_odd((uint64_t)value);
}

#endif
