#include "kernels/linalg/distance.h"

#include "kernels/simd/vector_library.h" /* before tgmath.h makes macros of its names */

#include "kernels/simd/vector.h"

enum { REGISTERS = TN_STRIP_BYTES / TN_REGISTER_BYTES, BLOCK_ROWS = 8 / REGISTERS };

typedef enum { COUNT, MANHATTAN, EUCLIDEAN, LARGEST, GENERAL } norm;

TN_INLINE tn_vector magnitude(tn_dtype dtype, tn_vector x) {
  return dtype == TN_FLOAT64 ? (tn_vector)((tn_int64_vector)x & INT64_MAX)
                             : (tn_vector)((tn_int32_vector)x & INT32_MAX);
}

TN_INLINE tn_vector one_unless_zero(tn_dtype dtype, tn_vector x) {
  if (dtype == TN_FLOAT64)
    return (tn_vector)(((tn_double_vector)x != 0) & (tn_int64_vector)((tn_double_vector){0} + 1));
  return (tn_vector)((x != 0) & (tn_int32_vector)((tn_vector){0} + 1));
}

/* Magnitudes are in the order of their bits, with NaN above all. */
TN_INLINE tn_vector larger_magnitude(tn_dtype dtype, tn_vector a, tn_vector b) {
  tn_int32_vector first = (tn_int32_vector)a, second = (tn_int32_vector)b;
  tn_int32_vector wins =
      dtype == TN_FLOAT64 ? (tn_int32_vector)((tn_int64_vector)a > (tn_int64_vector)b) : first > second;
  return (tn_vector)((first & wins) | (second & ~wins));
}

TN_INLINE tn_vector join(tn_dtype dtype, norm kind, tn_vector sum, tn_vector difference) {
  switch (kind) {
  case COUNT: return tn_vector_add(dtype, sum, one_unless_zero(dtype, difference));
  case MANHATTAN: return tn_vector_add(dtype, sum, magnitude(dtype, difference));
  case EUCLIDEAN: return tn_vector_multiply_add(dtype, difference, difference, sum);
  default: return larger_magnitude(dtype, sum, magnitude(dtype, difference));
  }
}

TN_INLINE void accumulate_block(tn_dtype dtype, norm kind, double *totals, const tn_matrix *points, const char *strip,
                                int64_t row, int height, int64_t depth) {
  int64_t size = tn_lane_source_size(dtype), width = TN_STRIP_BYTES / size;
  const char *point = points->data + row * points->row_stride * size;
  tn_vector sums[BLOCK_ROWS][REGISTERS] = {0};
  for (int64_t k = 0; k < depth; k++, strip += TN_STRIP_BYTES, point += points->column_stride * size) {
    TN_UNROLLED
    for (int i = 0; i < height; i++) {
      tn_vector coordinate = tn_vector_repeat(dtype, point + i * points->row_stride * size);
      TN_UNROLLED
      for (int j = 0; j < REGISTERS; j++) {
        tn_vector others = tn_vector_load(dtype, strip + j * TN_REGISTER_BYTES);
        sums[i][j] = join(dtype, kind, sums[i][j], tn_vector_subtract(dtype, coordinate, others));
      }
    }
  }
  union {
    float floats[BLOCK_ROWS * TN_STRIP_BYTES / 4];
    double doubles[BLOCK_ROWS * TN_STRIP_BYTES / 8];
  } parts;
  memcpy(&parts, sums, sizeof sums);
  totals += row * width;
  TN_SIMD
  for (int64_t i = 0; i < height * width; i++) {
    double part = dtype == TN_FLOAT64 ? parts.doubles[i] : parts.floats[i];
    totals[i] = kind == LARGEST ? TN_LARGER(totals[i], part) : totals[i] + part;
  }
}

TN_INLINE void accumulate_rows(tn_dtype dtype, norm kind, double *totals, const tn_matrix *points, const void *strip,
                               int64_t rows, int64_t depth) {
  int64_t row = 0;
  for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS)
    accumulate_block(dtype, kind, totals, points, strip, row, BLOCK_ROWS, depth);
  for (; row < rows; row++) accumulate_block(dtype, kind, totals, points, strip, row, 1, depth);
}

static norm norm_of(double p) {
  return p == 0 ? COUNT : p == 1 ? MANHATTAN : p == 2 ? EUCLIDEAN : isinf(p) ? LARGEST : GENERAL;
}

/* Whether any of a strip's distances is at most `least`, or infinite. */
TN_INLINE bool any_outside(tn_dtype dtype, const void *distances, double least) {
  tn_int64_vector outside = {0};
  TN_UNROLLED
  for (int j = 0; j < REGISTERS; j++) {
    tn_vector singles = tn_vector_load(dtype, (const char *)distances + j * TN_REGISTER_BYTES);
    tn_double_vector doubles = (tn_double_vector)singles;
    outside |= dtype == TN_FLOAT64 ? (doubles <= least) | (doubles == INFINITY)
                                   : (tn_int64_vector)((singles <= (float)least) | (singles == INFINITY));
  }
  int64_t any = 0;
  TN_UNROLLED
  for (int j = 0; j < TN_REGISTER_BYTES / 8; j++) any |= outside[j];
  return any != 0;
}

#define FLOAT_POWER(x, p) tn_exp((float)(p)*tn_log(x))

#define DEFINE_LOOPS(dtype, T, POWER) \
  static void accumulate_powers_##T(double *totals, const tn_matrix *points, const T *strip, int64_t rows, \
                                    int64_t depth, double p) { \
    enum { WIDTH = TN_STRIP_BYTES / sizeof(T) }; \
    for (int64_t i = 0; i < rows; i++) { \
      for (int64_t k = 0; k < depth; k++) { \
        T coordinate = ((const T *)points->data)[i * points->row_stride + k * points->column_stride]; \
        TN_SIMD \
        for (int j = 0; j < WIDTH; j++) totals[i * WIDTH + j] += POWER(fabs(coordinate - strip[k * WIDTH + j]), p); \
      } \
    } \
  } \
\
  static void accumulate_##T(double *totals, const tn_matrix *points, const void *strip, int64_t rows, int64_t depth, \
                             double p) { \
    switch (norm_of(p)) { \
    case COUNT: accumulate_rows(dtype, COUNT, totals, points, strip, rows, depth); break; \
    case MANHATTAN: accumulate_rows(dtype, MANHATTAN, totals, points, strip, rows, depth); break; \
    case EUCLIDEAN: accumulate_rows(dtype, EUCLIDEAN, totals, points, strip, rows, depth); break; \
    case LARGEST: accumulate_rows(dtype, LARGEST, totals, points, strip, rows, depth); break; \
    case GENERAL: accumulate_powers_##T(totals, points, strip, rows, depth, p); break; \
    } \
  } \
\
  static void finish_##T(const tn_matrix *distances, bool *is_unsafe, const double *totals, int64_t rows, double p) { \
    enum { WIDTH = TN_STRIP_BYTES / sizeof(T) }; \
    norm kind = norm_of(p); \
    T least = (T)pow(TN_LEAST_SAFE_TOTAL(dtype == TN_FLOAT64), 1 / p); \
    bool has_powers = kind == EUCLIDEAN || kind == GENERAL; \
    for (int64_t i = 0; i < rows; i++, totals += WIDTH) { \
      T *restrict out = (T *)distances->data + i * distances->row_stride; \
      if (kind == GENERAL) { \
        TN_SIMD \
        for (int j = 0; j < WIDTH; j++) out[j] = (T)pow(totals[j], 1 / p); \
      } else { \
        TN_SIMD \
        for (int j = 0; j < WIDTH; j++) out[j] = kind == EUCLIDEAN ? sqrt((T)totals[j]) : (T)totals[j]; \
      } \
      is_unsafe[i] = has_powers && any_outside(dtype, out, least); \
    } \
  }

DEFINE_LOOPS(TN_FLOAT32, float, FLOAT_POWER)
DEFINE_LOOPS(TN_FLOAT64, double, pow)

const tn_distance_kernels TN_THIS_BUILD(tn_distances) = {{accumulate_float, finish_float},
                                                         {accumulate_double, finish_double}};
