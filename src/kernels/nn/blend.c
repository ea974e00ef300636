#include "kernels/nn/blend.h"

#include "kernels/simd/vector.h"

enum { HALF = 1 << (TN_BLEND_PLACES - 1), BYTES_IN_WORD = 4 };

/* Each byte of a word has sums of its own, so no lane changes its place. */
TN_INLINE void blend_register(uint8_t *out, const tn_weighted_lines *terms, int64_t first, tn_stop *stop) {
  tn_uint32_vector sums[BYTES_IN_WORD] = {0}, bytes = {0};
  TN_FOR_UNTIL_STOPPED(k, 0, terms->count, stop) {
    tn_uint32_vector words = (tn_uint32_vector)tn_vector_load(TN_INT32, terms->lines + k * terms->length + first);
    TN_UNROLLED
    for (int i = 0; i < BYTES_IN_WORD; i++) sums[i] += (words >> 8 * i & UINT8_MAX) * (uint32_t)terms->weights[k];
  }
  TN_UNROLLED
  for (int i = 0; i < BYTES_IN_WORD; i++) {
    tn_int32_vector level = (tn_int32_vector)(sums[i] + HALF) >> TN_BLEND_PLACES;
    tn_int32_vector is_negative = level >> 31, is_too_large = (UINT8_MAX - level) >> 31;
    bytes |= (tn_uint32_vector)((level | is_too_large) & ~is_negative & UINT8_MAX) << 8 * i;
  }
  tn_vector_store(out + first, (tn_vector)bytes);
}

TN_INLINE uint8_t blend_one(const tn_weighted_lines *terms, int64_t at, tn_stop *stop) {
  uint32_t sum = HALF;
  TN_FOR_UNTIL_STOPPED(k, 0, terms->count, stop) {
    sum += terms->lines[k * terms->length + at] * (uint32_t)terms->weights[k];
  }
  return (uint8_t)tn_clamp((int32_t)sum >> TN_BLEND_PLACES, 0, UINT8_MAX);
}

/* The last register steps back over the one before it. */
static void blend(uint8_t *out, const tn_weighted_lines *given, tn_meter *meter) {
  const tn_weighted_lines terms = *given;
  if (terms.length < TN_REGISTER_BYTES) {
    for (int64_t i = 0; i < terms.length && !tn_stops_after(meter, terms.count + 1); i++)
      out[i] = blend_one(&terms, i, meter->stop);
    return;
  }
  for (int64_t i = 0; i < terms.length && !tn_stops_after(meter, terms.count + 1); i += TN_REGISTER_BYTES)
    blend_register(out, &terms, tn_min(i, terms.length - TN_REGISTER_BYTES), meter->stop);
}

const tn_blend_kernels TN_THIS_BUILD(tn_blend) = {blend};
