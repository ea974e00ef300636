#include "kernels/int4.h"

#include "core/arithmetic.h"
#include "kernels/lanes.h"

enum { LANES = TN_REGISTER_BYTES / 4, REGISTERS = 4, GROUPS_AHEAD = 6, WORDS_AHEAD = 512, CACHE_LINE = 64 };

typedef uint32_t word_lanes __attribute__((vector_size(TN_REGISTER_BYTES)));

/* Of two neighbours, the first is in the high half of their byte. */
TN_INLINE int shift_of(int code) { return 4 * (code ^ 1); }

/* Masking a code where it lies saves a shift, and leaves it multiplied by a power of 16 that the other factor undoes.
   The topmost is shifted instead, because it holds the sign bit. */
TN_INLINE tn_lanes magnified_code(word_lanes words, int code) {
  word_lanes bits = shift_of(code) == 28 ? words >> 28 : words & (0xFu << shift_of(code));
  return __builtin_convertvector((tn_int32_lanes)bits, tn_lanes);
}

TN_INLINE float shrinkage(int code) { return shift_of(code) == 28 ? 1.0f : 1.0f / (float)(1 << shift_of(code)); }

TN_INLINE tn_lanes repeated(float value) { return tn_lanes_repeat(TN_FLOAT32, &value); }
TN_INLINE tn_lanes multiply_add(tn_lanes a, tn_lanes b, tn_lanes sum) {
  return tn_lanes_multiply_add(TN_FLOAT32, a, b, sum);
}

static void prepare(float *factors, float *sums, const float *vector, int64_t group_size, int64_t groups) {
  float shrinkages[TN_CODES_IN_WORD];
  for (int code = 0; code < TN_CODES_IN_WORD; code++) shrinkages[code] = shrinkage(code);
  for (int64_t group = 0, k = 0; group < groups; group++) {
    double sum = 0;
    for (; k < (group + 1) * group_size; k += LANES) {
      tn_lanes values = tn_lanes_load(TN_FLOAT32, vector + k);
      tn_lanes_store(factors + k, values * tn_lanes_load(TN_FLOAT32, shrinkages + k % TN_CODES_IN_WORD));
      sum += tn_lanes_total(TN_FLOAT32, values);
    }
    sums[group] = (float)sum;
  }
}

typedef struct {
  tn_lanes scales, offsets;
} group_lanes;

TN_INLINE const char *pairs_at(tn_dtype dtype, const tn_int4_panel *panel, int64_t group, int64_t row) {
  return panel->pairs.data + (group * panel->pairs.row_stride + 2 * row) * tn_lane_source_size(dtype);
}

TN_INLINE group_lanes load_group(tn_dtype dtype, const tn_int4_panel *panel, int64_t group, int64_t row) {
  const char *pairs = pairs_at(dtype, panel, group, row);
  if (dtype == TN_BFLOAT16) {
    word_lanes both = (word_lanes)tn_lanes_load(TN_INT32, pairs);
    return (group_lanes){(tn_lanes)(both << 16), (tn_lanes)(both & 0xFFFF0000)};
  }
  tn_lanes low = tn_lanes_load(dtype, pairs), high = tn_lanes_load(dtype, pairs + LANES * tn_lane_source_size(dtype));
#ifdef __AVX2__
  return (group_lanes){__builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14),
                       __builtin_shufflevector(low, high, 1, 3, 5, 7, 9, 11, 13, 15)};
#else
  return (group_lanes){__builtin_shufflevector(low, high, 0, 2, 4, 6), __builtin_shufflevector(low, high, 1, 3, 5, 7)};
#endif
}

/* A panel's pairs lie far apart from group to group, where the processor does not foresee them. */
TN_INLINE void fetch_pairs_ahead(tn_dtype dtype, const tn_int4_panel *panel, int64_t group) {
  const char *pairs = pairs_at(dtype, panel, tn_min(group + GROUPS_AHEAD, panel->groups - 1), 0);
  TN_UNROLLED
  for (int at = 0; at < 2 * TN_INT4_PANEL_ROWS * tn_lane_source_size(dtype); at += CACHE_LINE)
    __builtin_prefetch(pairs + at);
}

/* Within a group, sum(x * weight) = scale * (sum(x * code) - 8 * sum(x)) + offset * sum(x). */
TN_INLINE void multiply_rows(tn_dtype dtype, float *out, const tn_int4_panel *panel, int64_t row, const float *factors,
                             const float *sums) {
  const uint32_t *words = panel->words + row;
  tn_lanes totals[REGISTERS] = {0};
  for (int64_t group = 0; group < panel->groups; group++) {
    fetch_pairs_ahead(dtype, panel, group);
    tn_lanes products[2][REGISTERS] = {0};
    for (const float *end = factors + panel->group_size; factors < end; factors += TN_CODES_IN_WORD) {
      word_lanes codes[REGISTERS];
      TN_UNROLLED
      for (int j = 0; j < REGISTERS; j++) codes[j] = (word_lanes)tn_lanes_load(TN_INT32, words + j * LANES);
      TN_UNROLLED
      for (int code = 0; code < TN_CODES_IN_WORD; code++) {
        tn_lanes factor = repeated(factors[code]), *product = products[code % 2];
        TN_UNROLLED
        for (int j = 0; j < REGISTERS; j++)
          product[j] = multiply_add(magnified_code(codes[j], code), factor, product[j]);
      }
      words += TN_INT4_PANEL_ROWS;
    }
    tn_lanes sum = repeated(sums[group]);
    TN_UNROLLED
    for (int j = 0; j < REGISTERS; j++) {
      group_lanes pairs = load_group(dtype, panel, group, row + j * LANES);
      tn_lanes centred = products[0][j] + products[1][j] - 8 * sum;
      totals[j] = multiply_add(pairs.scales, centred, multiply_add(pairs.offsets, sum, totals[j]));
    }
  }
  memcpy(out + row, totals, sizeof totals);
}

static void multiply(float *out, const tn_int4_panel *panel, const float *factors, const float *sums) {
  for (int row = 0; row < TN_INT4_PANEL_ROWS; row += REGISTERS * LANES) {
    switch (panel->pairs.dtype) {
    case TN_FLOAT16: multiply_rows(TN_FLOAT16, out, panel, row, factors, sums); break;
    case TN_BFLOAT16: multiply_rows(TN_BFLOAT16, out, panel, row, factors, sums); break;
    default: multiply_rows(TN_FLOAT32, out, panel, row, factors, sums); break;
    }
  }
}

TN_INLINE void expand_rows(tn_dtype dtype, float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth) {
  for (int64_t k = start, group = start / panel->group_size; k < start + depth; group++) {
    fetch_pairs_ahead(dtype, panel, group);
    int64_t end = tn_min(start + depth, (group + 1) * panel->group_size);
    for (int row = 0; row < TN_INT4_PANEL_ROWS; row += LANES) {
      group_lanes pairs = load_group(dtype, panel, group, row);
      tn_lanes base = pairs.offsets - 8 * pairs.scales;
      float *out =
          strips + (row / TN_INT4_STRIP_ROWS * depth + k - start) * TN_INT4_STRIP_ROWS + row % TN_INT4_STRIP_ROWS;
      for (int64_t word = k / TN_CODES_IN_WORD; word < end / TN_CODES_IN_WORD; word++) {
        word_lanes codes = (word_lanes)tn_lanes_load(TN_INT32, panel->words + word * TN_INT4_PANEL_ROWS + row);
        TN_UNROLLED
        for (int code = 0; code < TN_CODES_IN_WORD; code++, out += TN_INT4_STRIP_ROWS) {
          tn_lanes value = __builtin_convertvector((tn_int32_lanes)(codes >> shift_of(code) & 0xF), tn_lanes);
          tn_lanes_store(out, multiply_add(value, pairs.scales, base));
        }
      }
    }
    k = end;
  }
}

static void expand(float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth) {
  switch (panel->pairs.dtype) {
  case TN_FLOAT16: expand_rows(TN_FLOAT16, strips, panel, start, depth); break;
  case TN_BFLOAT16: expand_rows(TN_BFLOAT16, strips, panel, start, depth); break;
  default: expand_rows(TN_FLOAT32, strips, panel, start, depth); break;
  }
}

const tn_int4_kernels TN_THIS_BUILD(tn_int4) = {prepare, multiply, expand};
