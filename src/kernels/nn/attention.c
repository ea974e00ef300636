#include "kernels/nn/attention.h"

#include "kernels/simd/vector_library.h" /* before tgmath.h makes macros of its names */

#include "kernels/scalar.h"
#include "kernels/simd/vector.h"

/* Subnormal weights count for nothing beside the weight of 1, and would slow the product that follows. */
TN_INLINE float float_weight(float score) { return tn_choose(score < -87.0f, 0, tn_exp(score < -87.0f ? 0 : score)); }

#define DEFINE_LOOPS(T, WEIGHT) \
  static void scale_##T(void *values, int64_t count, double factor) { \
    for (int64_t i = 0; i < count; i++) ((T *)values)[i] *= (T)factor; \
  } \
\
  static void hide_##T(void *scores, const uint8_t *visible, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      T score = ((T *)scores)[i]; \
      ((T *)scores)[i] = visible[i] ? score : (T)-INFINITY; \
    } \
  } \
\
  static void add_##T(void *scores, const void *terms, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) ((T *)scores)[i] += ((const T *)terms)[i]; \
  } \
\
  static double weigh_##T(void *row, int64_t count, tn_running_softmax *softmax) { \
    T *scores = row, top = (T)softmax->top, total = 0; \
    _Pragma("omp simd reduction(max : top)") for (int64_t i = 0; i < count; i++) top = \
        scores[i] > top ? scores[i] : top; \
    T shift = top == -INFINITY ? 0 : top; \
    _Pragma("omp simd reduction(+ : total)") for (int64_t i = 0; i < count; i++) { \
      scores[i] = WEIGHT(scores[i] - shift); \
      total += scores[i]; \
    } \
    double shrinkage = softmax->top == top || softmax->top == -INFINITY ? 1 : (T)exp(softmax->top - top); \
    *softmax = (tn_running_softmax){top, softmax->total * shrinkage + total}; \
    return shrinkage; \
  }

DEFINE_LOOPS(float, float_weight)
DEFINE_LOOPS(double, exp)

static int64_t trim(const uint8_t *visible, int64_t count) {
  for (uint64_t words[8]; count >= (int64_t)sizeof words; count -= sizeof words) {
    memcpy(words, visible + count - sizeof words, sizeof words);
    if (words[0] | words[1] | words[2] | words[3] | words[4] | words[5] | words[6] | words[7]) break;
  }
  for (uint64_t word; count >= (int64_t)sizeof word; count -= sizeof word) {
    memcpy(&word, visible + count - sizeof word, sizeof word);
    if (word) break;
  }
  while (count > 0 && !visible[count - 1]) count--;
  return count;
}

/* Keys and values come from memory, since a model's weights have passed through the caches since their last use. */
enum { LANES = TN_REGISTER_BYTES / sizeof(float), MOST_ROWS = 3, REGISTERS = 4, KEYS_AHEAD = 16 };

/* float_weight, for differences that are not positive. */
TN_INLINE tn_vector weights_of(tn_vector x) {
  static const float series[] = {0.00138146023f, 0.00836871564f, 0.041668389f, 0.166665211f, 0.49999994f, 1, 1};
  const tn_vector zero = {0}, rounder = 0x1.8p23f + 127 - zero; /* leaves the biased exponent in the low bits */
  tn_vector shifted = tn_vector_multiply_add_floats(x, 1.44269504f - zero, rounder), n = shifted - rounder;
  tn_vector r = tn_vector_multiply_add_floats(n, -0.693359375f - zero, x), power = series[0] - zero;
  r = tn_vector_multiply_add_floats(n, 2.12194440e-4f - zero, r);
  TN_UNROLLED
  for (int i = 1; i < TN_COUNT_OF(series); i++) power = tn_vector_multiply_add_floats(power, r, series[i] - zero);
  return (tn_vector)((tn_int32_vector)(power * (tn_vector)((tn_uint32_vector)shifted << 23)) & ~(x < -87.0f));
}

/* The `vectors` registers of columns from `column` on. */
TN_INLINE void weigh_registers(float *scores, int64_t keys, int64_t stride, tn_column_softmaxes *softmaxes, float *sums,
                               int64_t rows, int64_t column, int vectors) {
  tn_vector tops[REGISTERS], shrinkages[REGISTERS], totals[REGISTERS] = {0};
  float *earlier_tops[REGISTERS];
  TN_UNROLLED
  for (int v = 0; v < vectors; v++) {
    earlier_tops[v] = softmaxes[(column + v * LANES) / TN_PACKED_UNIT].tops + (column + v * LANES) % TN_PACKED_UNIT;
    tops[v] = tn_vector_load(TN_FLOAT32, earlier_tops[v]);
  }
  float *first = scores + column, *end = first + keys * stride;
  for (const float *row = first; row < end; row += stride) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++) tops[v] = tn_vector_larger(tn_vector_load(TN_FLOAT32, row + v * LANES), tops[v]);
  }
  TN_UNROLLED
  for (int v = 0; v < vectors; v++) {
    tn_vector earlier = tn_vector_load(TN_FLOAT32, earlier_tops[v]);
    tn_vector_store(earlier_tops[v], tops[v]);
    tops[v] = (tn_vector)((tn_int32_vector)tops[v] & (tops[v] != -INFINITY));
    shrinkages[v] = weights_of(earlier - tops[v]);
  }
  for (float *row = first; row < end; row += stride) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++) {
      tn_vector weights = weights_of(tn_vector_load(TN_FLOAT32, row + v * LANES) - tops[v]);
      tn_vector_store(row + v * LANES, weights);
      totals[v] += weights;
    }
  }
  for (float *row = sums + column; rows > 0; rows--, row += stride) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++)
      tn_vector_store(row + v * LANES, tn_vector_load(TN_FLOAT32, row + v * LANES) * shrinkages[v]);
  }
  for (int v = 0; v < vectors; v++) {
    double *running = softmaxes[(column + v * LANES) / TN_PACKED_UNIT].totals + (column + v * LANES) % TN_PACKED_UNIT;
    for (int i = 0; i < LANES; i++) running[i] = running[i] * shrinkages[v][i] + totals[v][i];
  }
}

static void weigh_columns(float *scores, int64_t keys, int64_t columns, tn_column_softmaxes *softmaxes, float *sums,
                          int64_t rows) {
  int64_t column = 0;
  for (; column + REGISTERS * LANES <= columns; column += REGISTERS * LANES)
    weigh_registers(scores, keys, columns, softmaxes, sums, rows, column, REGISTERS);
  for (; column < columns; column += TN_PACKED_UNIT)
    weigh_registers(scores, keys, columns, softmaxes, sums, rows, column, TN_PACKED_UNIT / LANES);
}

static void divide_columns(float *sums, int64_t rows, int64_t columns, const tn_column_softmaxes *softmaxes) {
  for (int64_t column = 0; column < columns; column += TN_PACKED_UNIT, softmaxes++) {
    float factors[TN_PACKED_UNIT];
    for (int i = 0; i < TN_PACKED_UNIT; i++) factors[i] = (float)(1 / softmaxes->totals[i]);
    for (int64_t row = 0; row < rows; row++) {
      TN_SIMD
      for (int i = 0; i < TN_PACKED_UNIT; i++) sums[row * columns + column + i] *= factors[i];
    }
  }
}

/* Scores `count` keys from `first` for `height` queries from `row`. */
TN_INLINE void score_block(tn_dtype stored, const tn_product *p, int64_t row, int64_t first, int height, int count) {
  int64_t size = tn_lane_source_size(stored), key_step = p->b.column_stride * size;
  const float *queries = (const float *)p->a.data + row * p->a.row_stride;
  const char *keys = p->b.data + first * key_step;
  for (int64_t at = 0; at < p->depth * size; at += TN_CACHE_LINE) {
    TN_UNROLLED
    for (int j = 0; j < count; j++) __builtin_prefetch(keys + (KEYS_AHEAD + j) * key_step + at);
  }
  tn_vector sums[MOST_ROWS][REGISTERS] = {0};
  for (int64_t k = 0; k < p->depth; k += LANES) {
    tn_vector factors[MOST_ROWS];
    TN_UNROLLED
    for (int i = 0; i < height; i++) factors[i] = tn_vector_load(TN_FLOAT32, queries + i * p->a.row_stride + k);
    TN_UNROLLED
    for (int j = 0; j < count; j++) {
      tn_vector key = tn_vector_load(stored, keys + j * key_step + k * size);
      TN_UNROLLED
      for (int i = 0; i < height; i++) sums[i][j] = tn_vector_multiply_add(TN_FLOAT32, factors[i], key, sums[i][j]);
    }
  }
  TN_UNROLLED
  for (int i = 0; i < height; i++) {
    float *scores = (float *)p->c.data + (row + i) * p->c.row_stride + first;
    if (count == REGISTERS) tn_store_four_totals(scores, sums[i]);
    else *scores = (float)tn_vector_total(TN_FLOAT32, sums[i][0]);
  }
}

TN_INLINE void score_rows(tn_dtype stored, const tn_product *p, int64_t row, int height) {
  int64_t first = 0;
  for (; first + REGISTERS <= p->columns; first += REGISTERS) score_block(stored, p, row, first, height, REGISTERS);
  for (; first < p->columns; first++) score_block(stored, p, row, first, height, 1);
}

/* Mixes the columns from `column` on, `width` registers at a time, and gives the first that is left. */
TN_INLINE int64_t mix_columns(tn_dtype stored, const tn_product *p, int64_t row, int height, int64_t column,
                              int width) {
  int64_t size = tn_lane_source_size(stored), value_step = p->b.row_stride * size;
  const float *weights = (const float *)p->a.data + row * p->a.row_stride;
  for (; column + width * LANES <= p->columns; column += width * LANES) {
    const char *value = p->b.data + column * size;
    tn_vector sums[MOST_ROWS][REGISTERS] = {0};
    for (int64_t k = 0; k < p->depth; k++, value += value_step) {
      tn_fetch(value, KEYS_AHEAD * value_step, tn_max(width * LANES * size, 2 * TN_CACHE_LINE));
      tn_vector factors[MOST_ROWS];
      TN_UNROLLED
      for (int i = 0; i < height; i++) factors[i] = tn_vector_repeat(TN_FLOAT32, weights + i * p->a.row_stride + k);
      TN_UNROLLED
      for (int j = 0; j < width; j++) {
        tn_vector part = tn_vector_load(stored, value + j * LANES * size);
        TN_UNROLLED
        for (int i = 0; i < height; i++) sums[i][j] = tn_vector_multiply_add(TN_FLOAT32, factors[i], part, sums[i][j]);
      }
    }
    TN_UNROLLED
    for (int n = 0; n < height * width; n++) {
      float *to = (float *)p->c.data + (row + n / width) * p->c.row_stride + column + n % width * LANES;
      tn_vector_store(to, tn_vector_load(TN_FLOAT32, to) + sums[n / width][n % width]);
    }
  }
  return column;
}

TN_INLINE void mix_rows(tn_dtype stored, const tn_product *p, int64_t row, int height) {
  int64_t done = mix_columns(stored, p, row, height, 0, REGISTERS);
  if (REGISTERS * LANES > TN_HEAD_MULTIPLE) mix_columns(stored, p, row, height, done, TN_HEAD_MULTIPLE / LANES);
}

/* Four rows go as two and two, which keep the processor busier than three and one. */
#define DEFINE_PRODUCT(name, stored) \
  static void name##_##stored(const tn_product *p) { \
    int64_t row = 0; \
    for (; row + 3 <= p->rows && row + 4 != p->rows; row += 3) name##_rows(stored, p, row, 3); \
    for (; row + 2 <= p->rows; row += 2) name##_rows(stored, p, row, 2); \
    if (row < p->rows) name##_rows(stored, p, row, 1); \
  }

#define ON_STORED_FLOATS(X) X(TN_FLOAT16) X(TN_BFLOAT16) X(TN_FLOAT32)
#define DEFINE_PRODUCTS(stored) DEFINE_PRODUCT(score, stored) DEFINE_PRODUCT(mix, stored)
#define ENTRIES(stored) .score[stored] = score_##stored, .mix[stored] = mix_##stored,

ON_STORED_FLOATS(DEFINE_PRODUCTS)

const tn_attention_kernels TN_THIS_BUILD(tn_attention) = {{scale_float, hide_float, add_float, weigh_float},
                                                          {scale_double, hide_double, add_double, weigh_double},
                                                          trim,
                                                          .weigh_columns = weigh_columns,
                                                          .divide_columns = divide_columns,
                                                          ON_STORED_FLOATS(ENTRIES)};
