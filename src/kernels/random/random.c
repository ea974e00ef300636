/* Nothing here fuses a multiply with an add or calls the math library, since either would make the builds differ. */
#include "kernels/random/random.h"

#include "kernels/simd/vector.h"

/* A 32-bit word in the low half of each lane. The high halves may hold anything. */
typedef tn_uint64_vector words;

enum { LANES = TN_REGISTER_BYTES / 8, CHAINS = 2 }; /* one chain's multiplications hide the latency of another's */

TN_INLINE void philox_round(words *state, uint64_t low_key, uint64_t high_key) {
  words first = tn_vector_wide_product(state[0], 0xD2511F53), second = tn_vector_wide_product(state[2], 0xCD9E8D57);
  state[0] = second >> 32 ^ (state[1] ^ low_key);
  state[1] = second;
  state[2] = first >> 32 ^ (state[3] ^ high_key);
  state[3] = first;
}

/* Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). The seed is the cipher's key,
   and the counter holds the block's number and the draw's. */
static void blocks(uint64_t *bits, tn_generator key, uint64_t first, int64_t count) {
  words number, draw = (words){0} + key.draws;
  for (int lane = 0; lane < LANES; lane++) number[lane] = first + lane;
  for (int64_t done = 0; done < count; done += CHAINS * LANES) {
    words states[CHAINS][4];
    TN_UNROLLED
    for (int chain = 0; chain < CHAINS; chain++, number += LANES) {
      memcpy(states[chain], (words[]){number, number >> 32, draw, draw >> 32}, sizeof states[chain]);
    }
    TN_UNROLLED
    for (uint64_t round = 0; round < 10; round++) {
      for (int chain = 0; chain < CHAINS; chain++) {
        philox_round(states[chain], key.seed + round * 0x9E3779B9, (key.seed >> 32) + round * 0xBB67AE85);
      }
    }
    TN_UNROLLED
    for (int chain = 0; chain < CHAINS; chain++) {
      const words *state = states[chain];
      words low = (state[0] & UINT32_MAX) | state[1] << 32, high = (state[2] & UINT32_MAX) | state[3] << 32;
      for (int lane = 0; lane < LANES; lane++) {
        *bits++ = low[lane];
        *bits++ = high[lane];
      }
    }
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
    TN_UNROLLED \
    for (int k = LOG_TERMS; k-- > 0;) series = series * (ratio * ratio) + (T)2 / (2 * k + 1); \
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
      TN_UNROLLED \
      for (int k = CIRCLE_TERMS; k > 0; k--) { \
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
