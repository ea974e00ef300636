#include "kernels/nn/blend.h"

#include "kernels/simd/vector.h"

enum { HALF = 1 << (TN_BLEND_PLACES - 1), BYTES_IN_WORD = 4 };

enum { LARGEST_SUM = ((UINT8_MAX + 1) << TN_BLEND_PLACES) - 1, FEW_TERMS = 64 };

/* Each byte of a word has sums of its own, so no lane changes its place. */
TN_INLINE void add_term(tn_uint32_vector *sums, const tn_weighted_lines *terms, int64_t k, int64_t first) {
  tn_uint32_vector words = (tn_uint32_vector)tn_vector_load(TN_INT32, terms->lines + k * terms->length + first);
  TN_UNROLLED
  for (int i = 0; i < BYTES_IN_WORD; i++) sums[i] += (words >> 8 * i & UINT8_MAX) * (uint32_t)terms->weights[k];
}

TN_INLINE tn_uint32_vector nearest_levels(tn_int32_vector sums) {
  tn_int32_vector levels;
  for (int i = 0; i < TN_REGISTER_BYTES / BYTES_IN_WORD; i++) {
    int32_t positive = sums[i] > 0 ? sums[i] : 0;
    levels[i] = positive < LARGEST_SUM ? positive : LARGEST_SUM;
  }
  return (tn_uint32_vector)levels >> TN_BLEND_PLACES;
}

/* `stop` is NULL for few terms, so that the sums stay in registers. */
TN_INLINE void blend_register(uint8_t *out, const tn_weighted_lines *terms, int64_t first, tn_stop *stop) {
  tn_uint32_vector bytes = {0}, sums[BYTES_IN_WORD] = {bytes + HALF, bytes + HALF, bytes + HALF, bytes + HALF};
  if (stop) {
    TN_FOR_UNTIL_STOPPED(k, 0, terms->count, stop) add_term(sums, terms, k, first);
  } else {
    for (int64_t k = 0; k < terms->count; k++) add_term(sums, terms, k, first);
  }
  TN_UNROLLED
  for (int i = 0; i < BYTES_IN_WORD; i++) bytes |= nearest_levels((tn_int32_vector)sums[i]) << 8 * i;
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
  if (terms.count <= FEW_TERMS && terms.length <= TN_STEPS_BETWEEN_POLLS) {
    for (int64_t i = 0; i < terms.length; i += TN_REGISTER_BYTES)
      blend_register(out, &terms, tn_min(i, terms.length - TN_REGISTER_BYTES), NULL);
    meter->steps += terms.count * terms.length / TN_REGISTER_BYTES;
    return;
  }
  for (int64_t i = 0; i < terms.length && !tn_stops_after(meter, terms.count + 1); i += TN_REGISTER_BYTES)
    blend_register(out, &terms, tn_min(i, terms.length - TN_REGISTER_BYTES), meter->stop);
}

const tn_blend_kernels TN_THIS_BUILD(tn_blend) = {blend};
