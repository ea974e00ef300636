/* Nothing here fuses a multiply with an add or calls the math library, since either would make the builds differ. */
#include "kernels/random.h"

#include "kernels/scalar.h"

/* Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). The seed is the cipher's key,
   and the counter holds the block's number and the draw's. */
static void blocks(void *bits, tn_generator key, uint64_t first, int count) {
  uint32_t *words = bits;
  TN_SIMD
  for (int i = 0; i < count; i++) {
    uint32_t a = (uint32_t)first + (uint32_t)i, b = (uint32_t)(first >> 32) + (a < (uint32_t)first);
    uint32_t c = (uint32_t)key.draws, d = (uint32_t)(key.draws >> 32);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; round++) {
      uint32_t from_a = (uint32_t)((uint64_t)a * 0xD2511F53 >> 32) ^ d;
      uint32_t from_c = (uint32_t)((uint64_t)c * 0xCD9E8D57 >> 32) ^ b;
      b = c * 0xCD9E8D57;
      d = a * 0xD2511F53;
      a = from_c ^ ((uint32_t)key.seed + round * 0x9E3779B9);
      c = from_a ^ ((uint32_t)(key.seed >> 32) + round * 0xBB67AE85);
    }
    words[4 * i] = a;
    words[4 * i + 1] = b;
    words[4 * i + 2] = c;
    words[4 * i + 3] = d;
  }
}

typedef union {
  double value;
  uint64_t bits;
} double_bits;

TN_INLINE double double_of(uint64_t bits) { return (double_bits){.bits = bits}.value; }

/* In [0, 1), from the high bits. */
TN_INLINE float fraction_float(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24f; }
TN_INLINE double fraction_double(uint64_t bits) { return double_of(bits >> 12 | 0x3FF0000000000000) - 1; }

/* In (0, 1], and as fine near 0 as the bits allow, since that end makes the normal distribution's tails. */
TN_INLINE float positive_float(uint32_t bits) { return ((float)(int32_t)(bits >> 1) + 0.5f) * 0x1p-31f; }
TN_INLINE double positive_double(uint64_t bits) { return fraction_double(bits) + 0x1p-53; }

/* Gives m between the roots of 1/2 and 2, where x = m 2^power. */
TN_INLINE float mantissa_float(float x, float *power) {
  const uint32_t root_of_half = 0x3F3504F3, bits = tn_bits_of(x) - root_of_half;
  *power = (float)((int32_t)bits >> 23);
  return tn_float_of((bits & 0x7FFFFF) + root_of_half);
}

TN_INLINE double mantissa_double(double x, double *power) {
  const uint64_t root_of_half = 0x3FE6A09E667F3BCD, one = 0x3FF0000000000000, two_to_52 = 0x4330000000000000;
  uint64_t bits = (double_bits){.value = x}.bits - root_of_half + one;
  *power = double_of(bits >> 52 | two_to_52) - (0x1p52 + 1023);
  return double_of((bits & 0xFFFFFFFFFFFFF) + root_of_half);
}

#define UNROLLED _Pragma("GCC unroll 16")

/* Normal values come in pairs, by the Box-Muller transform. The angle lies within pi/4 of 0, where short power series
   suffice, and two spare bits reflect it into the other quarters of the circle. */
#define DEFINE_DISTRIBUTIONS(T, Bits, LOG_TERMS, CIRCLE_TERMS) \
  static void uniform_##T(void *values, int64_t count, const tn_spread *spread) { \
    const T offset = (T)spread->offset, scale = (T)spread->scale, largest = (T)spread->largest; \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      T value = offset + scale * fraction_##T(((Bits *)values)[i]); \
      ((T *)values)[i] = value < largest ? value : largest; \
    } \
  } \
\
  TN_INLINE T log_##T(T x) { \
    T power, mantissa = mantissa_##T(x, &power), ratio = (mantissa - 1) / (mantissa + 1), series = 0; \
    UNROLLED for (int k = LOG_TERMS; k-- > 0;) series = series * (ratio * ratio) + (T)2 / (2 * k + 1); \
    return power * (T)M_LN2 + ratio * series; \
  } \
\
  static void normal_##T(void *values, int64_t count, const tn_spread *spread) { \
    const T offset = (T)spread->offset, scale = (T)spread->scale; \
    TN_SIMD \
    for (int64_t i = 0; i < count / 2; i++) { \
      Bits for_radius = ((Bits *)values)[2 * i], for_angle = ((Bits *)values)[2 * i + 1]; \
      T radius = sqrt(-2 * log_##T(positive_##T(for_radius))) * (for_angle & 1 ? -scale : scale); \
      T angle = (fraction_##T(for_angle) - (T)0.5) * (T)M_PI_2, cosine = 1, sine = 1; \
      UNROLLED for (int k = CIRCLE_TERMS; k > 0; k--) { \
        cosine = 1 - cosine * (angle * angle * ((T)1 / (2 * k * (2 * k - 1)))); \
        sine = 1 - sine * (angle * angle * ((T)1 / (2 * k * (2 * k + 1)))); \
      } \
      sine *= angle; \
      ((T *)values)[2 * i] = offset + radius * (for_angle & 2 ? sine : cosine); \
      ((T *)values)[2 * i + 1] = offset + radius * (for_angle & 2 ? cosine : sine); \
    } \
  }

DEFINE_DISTRIBUTIONS(float, uint32_t, 5, 4)
DEFINE_DISTRIBUTIONS(double, uint64_t, 10, 8)

const tn_random_kernels TN_THIS_BUILD(tn_random) = {
    .blocks = blocks,
    .uniform = {[TN_FLOAT32] = uniform_float, [TN_FLOAT64] = uniform_double},
    .normal = {[TN_FLOAT32] = normal_float, [TN_FLOAT64] = normal_double},
};
