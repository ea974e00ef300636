#include "kernels/reduce.h"

#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/scalar.h"

/* A run is combined in four lanes, each a vector wide. Longer rows are halved until they are runs.

   The processor fetches ahead in each page by itself, so memory is read fastest in several pages at once. A long row
   gives a quarter to each lane. Shorter rows go two at a time, which changes no result. */
enum { VECTOR_BYTES = 32, STEPS_IN_RUN = 32, LONG_ROW_BYTES = 4 * 4096 };

/* Distances are in elements. */
typedef struct {
  int64_t steps, between_steps, between_lanes, between_rows;
} run_layout;

#define WIDTH_OF(T) ((int)(VECTOR_BYTES / sizeof(T)))
#define FOR_EACH_LANE(r, k, rows) \
  _Pragma("GCC unroll 2") for (int r = 0; r < (rows); r++) _Pragma("GCC unroll 4") for (int k = 0; k < 4; k++)

typedef char vector __attribute__((vector_size(VECTOR_BYTES), aligned(1)));

/* memcpy would store halves, and a load of the whole must then wait for both to reach the cache. */
TN_INLINE void copy_vector(void *to, const void *from) { *(vector *)to = *(const vector *)from; }

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#define EITHER(a, b) (((a) | (b)) != 0)
#define BOTH(a, b) (((a) != 0) & ((b) != 0))

#define DEFINE_REDUCTION(dtype, T, name, COMBINE) \
  TN_INLINE T name##_##dtype(T a, T b) { return (T)COMBINE(a, b); } \
\
  TN_INLINE void name##_into_##dtype(T *restrict lanes, const T *restrict values, int count) { \
    TN_SIMD \
    for (int i = 0; i < count; i++) lanes[i] = name##_##dtype(lanes[i], values[i]); \
  } \
\
  TN_INLINE void name##_run_##dtype(T lanes[][4][WIDTH_OF(T)], const T *first, int rows, run_layout run) { \
    FOR_EACH_LANE(r, k, rows) copy_vector(lanes[r][k], first + r * run.between_rows + k * run.between_lanes); \
    for (int64_t i = 1; i < run.steps; i++) { \
      FOR_EACH_LANE(r, k, rows) { \
        const T *values = first + r * run.between_rows + k * run.between_lanes + i * run.between_steps; \
        name##_into_##dtype(lanes[r][k], values, WIDTH_OF(T)); \
      } \
    } \
    for (int r = 0; r < rows; r++) { \
      name##_into_##dtype(lanes[r][0], lanes[r][1], WIDTH_OF(T)); \
      name##_into_##dtype(lanes[r][2], lanes[r][3], WIDTH_OF(T)); \
      name##_into_##dtype(lanes[r][0], lanes[r][2], WIDTH_OF(T)); \
    } \
  } \
\
  TN_INLINE T name##_fold_##dtype(T *lane) { \
    _Pragma("GCC unroll 8") for (int width = WIDTH_OF(T) / 2; width > 0; width /= 2) { \
      name##_into_##dtype(lane, lane + width, width); \
    } \
    return lane[0]; \
  } \
\
  TN_INLINE void name##_short_##dtype(T *results, const T *first, int rows, int64_t stride, int64_t count) { \
    enum { WIDTH = WIDTH_OF(T), LANES = 4 * WIDTH }; \
    T lanes[2][4][WIDTH]; \
    int64_t vectors = count / WIDTH, steps = count / LANES; \
    if (steps != 0) name##_run_##dtype(lanes, first, rows, (run_layout){steps, LANES, WIDTH, stride}); \
    for (int r = 0; r < rows; r++) { \
      const T *row = first + r * stride; \
      T *lane = lanes[r][0]; \
      if (steps == 0 && vectors > 0) copy_vector(lane, row); \
      for (int64_t i = tn_max(4 * steps, 1); i < vectors; i++) name##_into_##dtype(lane, row + i * WIDTH, WIDTH); \
      T result = vectors > 0 ? name##_fold_##dtype(lane) : row[0]; \
      for (int64_t i = tn_max(vectors * WIDTH, 1); i < count; i++) result = name##_##dtype(result, row[i]); \
      results[r] = result; \
    } \
  } \
\
  /* Takes one row or two. */ \
  static void name##_rows_##dtype(T *results, const T *first, int rows, int64_t stride, int64_t count) { \
    enum { LANES = 4 * WIDTH_OF(T) }; \
    if (count > (int64_t)LANES * STEPS_IN_RUN) { \
      int64_t half = tn_round_up(count / 2, LANES); \
      T later[2]; \
      name##_rows_##dtype(results, first, rows, stride, half); \
      name##_rows_##dtype(later, first + half, rows, stride, count - half); \
      for (int r = 0; r < rows; r++) results[r] = name##_##dtype(results[r], later[r]); \
    } else if (rows == 1) { \
      name##_short_##dtype(results, first, 1, 0, count); \
    } else { \
      name##_short_##dtype(results, first, 2, stride, count); \
    } \
  } \
\
  /* The first half has a statement of its own, since a compiler may work out arguments backwards. */ \
  static T name##_quarters_##dtype(const T *first, int64_t quarter, int64_t steps) { \
    if (steps > STEPS_IN_RUN) { \
      int64_t half = steps / 2; \
      T earlier = name##_quarters_##dtype(first, quarter, half); \
      return name##_##dtype(earlier, name##_quarters_##dtype(first + half * WIDTH_OF(T), quarter, steps - half)); \
    } \
    T lanes[1][4][WIDTH_OF(T)]; \
    name##_run_##dtype(lanes, first, 1, (run_layout){steps, WIDTH_OF(T), quarter, 0}); \
    return name##_fold_##dtype(lanes[0][0]); \
  } \
\
  static T name##_long_##dtype(const T *row, int64_t count) { \
    int64_t steps = count / 4 / WIDTH_OF(T), quarter = steps * WIDTH_OF(T); \
    T most = name##_quarters_##dtype(row, quarter, steps), rest; \
    if (count == 4 * quarter) return most; \
    name##_rows_##dtype(&rest, row + 4 * quarter, 1, 0, count - 4 * quarter); \
    return name##_##dtype(most, rest); \
  } \
\
  static void name##_across_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride) { \
    const T *first = block; \
    T *results = out, two[2]; \
    if (columns >= LONG_ROW_BYTES / (int64_t)sizeof(T)) { \
      for (int64_t r = 0; r < rows; r++) results[r] = name##_long_##dtype(first + r * stride, columns); \
      return; \
    } \
    int64_t half = rows / 2, last = rows - 1; \
    for (int64_t r = 0; r < half; r++) { \
      name##_rows_##dtype(two, first + r * stride, 2, half * stride, columns); \
      results[r] = two[0]; \
      results[half + r] = two[1]; \
    } \
    if (rows % 2 == 1) name##_rows_##dtype(results + last, first + last * stride, 1, 0, columns); \
  } \
\
  static void name##_down_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride) { \
    T *results = out; \
    __builtin_memcpy(results, block, (size_t)columns * sizeof(T)); \
    int64_t r = 1; \
    for (; r + 4 <= rows; r += 4) { \
      const T *a = (const T *)block + r * stride, *b = a + stride, *c = b + stride, *d = c + stride; \
      TN_SIMD \
      for (int64_t i = 0; i < columns; i++) { \
        T four = name##_##dtype(name##_##dtype(a[i], b[i]), name##_##dtype(c[i], d[i])); \
        results[i] = name##_##dtype(results[i], four); \
      } \
    } \
    for (; r < rows; r++) name##_into_##dtype(results, (const T *)block + r * stride, (int)columns); \
  }

#define REDUCTIONS(X) \
  TN_ON_NUMBERS(X, TN_REDUCE_SUM, PLUS) \
  TN_ON_BOOL(X, TN_REDUCE_SUM, EITHER) \
  TN_ON_REALS(X, TN_REDUCE_PRODUCT, TIMES) \
  TN_ON_COMPLEX(X, TN_REDUCE_PRODUCT, TN_COMPLEX_PRODUCT) \
  TN_ON_BOOL(X, TN_REDUCE_PRODUCT, BOTH) \
  TN_ON_REALS(X, TN_REDUCE_MAX, TN_LARGER) \
  TN_ON_BOOL(X, TN_REDUCE_MAX, EITHER) \
  TN_ON_REALS(X, TN_REDUCE_MIN, TN_SMALLER) \
  TN_ON_BOOL(X, TN_REDUCE_MIN, BOTH)

REDUCTIONS(DEFINE_REDUCTION)

#define DEFINE_DEVIATIONS(dtype, T, ...) \
  TN_INLINE T deviation_##dtype(T value, T estimate, T rest, bool squares) { \
    T deviation = value - estimate - rest; \
    return squares ? deviation * deviation : deviation; \
  } \
\
  static void deviate_rows_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride, \
                                   const tn_centring *centring) { \
    for (int64_t r = 0; r < rows; r++) { \
      T *to = (T *)out + r * columns, estimate = ((const T *)centring->estimate)[r]; \
      const T *row = (const T *)block + r * stride, rest = ((const T *)centring->rest)[r]; \
      bool squares = centring->squares; \
      TN_SIMD \
      for (int64_t i = 0; i < columns; i++) to[i] = deviation_##dtype(row[i], estimate, rest, squares); \
    } \
  } \
\
  /* Adds `count` rows, which are 1 or 4. */ \
  TN_INLINE void add_deviations_##dtype(T *sums, const T *first, int count, int64_t columns, int64_t stride, \
                                        tn_centring centring, bool squares) { \
    const T *estimate = centring.estimate, *rest = centring.rest; \
    TN_SIMD \
    for (int64_t i = 0; i < columns; i++) { \
      T terms = deviation_##dtype(first[i], estimate[i], rest[i], squares); \
      if (count == 4) { \
        terms += deviation_##dtype(first[stride + i], estimate[i], rest[i], squares); \
        terms += deviation_##dtype(first[2 * stride + i], estimate[i], rest[i], squares) + \
                 deviation_##dtype(first[3 * stride + i], estimate[i], rest[i], squares); \
      } \
      sums[i] += terms; \
    } \
  } \
\
  static void sum_deviations_down_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride, \
                                          const tn_centring *given) { \
    const tn_centring centring = *given; \
    const T *row = block; \
    __builtin_memset(out, 0, (size_t)columns * sizeof(T)); \
    for (; rows >= 4; rows -= 4, row += 4 * stride) { \
      if (centring.squares) add_deviations_##dtype(out, row, 4, columns, stride, centring, true); \
      else add_deviations_##dtype(out, row, 4, columns, stride, centring, false); \
    } \
    for (; rows > 0; rows--, row += stride) \
      add_deviations_##dtype(out, row, 1, columns, 0, centring, centring.squares); \
  }

TN_ON_FLOATS(DEFINE_DEVIATIONS, )

#define ENTRY(dtype, T, name, COMBINE) [name][dtype] = {name##_across_##dtype, name##_down_##dtype},
#define DEVIATIONS_ENTRY(dtype, ...) [dtype] = {deviate_rows_##dtype, sum_deviations_down_##dtype},
const tn_reduce_kernels TN_THIS_BUILD(tn_reduce) = {{REDUCTIONS(ENTRY)}, {TN_ON_FLOATS(DEVIATIONS_ENTRY, )}};
