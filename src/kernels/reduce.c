#include "kernels/reduce.h"

#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/scalar.h"

/* A run is combined in independent lanes, four vectors wide. Longer rows are halved until they are runs, and the first
   half gets a statement of its own, since a compiler may work out arguments backwards. The quarters of a row of four
   pages or more are read side by side, because the processor fetches ahead in each page by itself. */
enum { VECTOR_BYTES = 32, STEPS_IN_RUN = 32, PAGE_BYTES = 4096 };

#define WIDTH_OF(T) ((int)(VECTOR_BYTES / sizeof(T)))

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
  /* Leaves in `lanes[0]` the combination of `steps` vectors, `step` apart, from each of four places `spacing` apart. \
   */ \
  TN_INLINE void name##_run_##dtype(T lanes[4][WIDTH_OF(T)], const T *first, int64_t spacing, int64_t steps, \
                                    int64_t step) { \
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < 4; k++) copy_vector(lanes[k], first + k * spacing); \
    for (int64_t i = 1; i < steps; i++) { \
      for (int64_t k = 0; k < 4; k++) name##_into_##dtype(lanes[k], first + i * step + k * spacing, WIDTH_OF(T)); \
    } \
    name##_into_##dtype(lanes[0], lanes[1], WIDTH_OF(T)); \
    name##_into_##dtype(lanes[2], lanes[3], WIDTH_OF(T)); \
    name##_into_##dtype(lanes[0], lanes[2], WIDTH_OF(T)); \
  } \
\
  TN_INLINE T name##_fold_##dtype(T *lanes) { \
    _Pragma("GCC unroll 8") for (int width = WIDTH_OF(T) / 2; width > 0; width /= 2) { \
      name##_into_##dtype(lanes, lanes + width, width); \
    } \
    return lanes[0]; \
  } \
\
  static T name##_streams_##dtype(const T *first, int64_t spacing, int64_t steps) { \
    if (steps > STEPS_IN_RUN) { \
      T head = name##_streams_##dtype(first, spacing, steps / 2); \
      return name##_##dtype(head, \
                            name##_streams_##dtype(first + steps / 2 * WIDTH_OF(T), spacing, steps - steps / 2)); \
    } \
    T lanes[4][WIDTH_OF(T)]; \
    name##_run_##dtype(lanes, first, spacing, steps, WIDTH_OF(T)); \
    return name##_fold_##dtype(lanes[0]); \
  } \
\
  static T name##_row_##dtype(const T *row, int64_t count) { \
    enum { WIDTH = WIDTH_OF(T), LANES = 4 * WIDTH, RUN = LANES * STEPS_IN_RUN }; \
    int64_t steps = count / LANES, rest = count % LANES; \
    if (steps >= PAGE_BYTES / VECTOR_BYTES) { \
      T most = name##_streams_##dtype(row, steps * WIDTH, steps); \
      return rest == 0 ? most : name##_##dtype(most, name##_row_##dtype(row + count - rest, rest)); \
    } \
    if (count > RUN) { \
      int64_t half = (count / 2 + LANES - 1) / LANES * LANES; \
      T head = name##_row_##dtype(row, half); \
      return name##_##dtype(head, name##_row_##dtype(row + half, count - half)); \
    } \
    T result = row[0], lanes[4][WIDTH]; \
    int64_t vectors = count / WIDTH; \
    if (vectors > 0) { \
      if (steps > 0) name##_run_##dtype(lanes, row, WIDTH, steps, LANES); \
      else copy_vector(lanes[0], row); \
      for (int64_t i = tn_max(4 * steps, 1); i < vectors; i++) name##_into_##dtype(lanes[0], row + i * WIDTH, WIDTH); \
      result = name##_fold_##dtype(lanes[0]); \
    } \
    for (int64_t i = tn_max(vectors * WIDTH, 1); i < count; i++) result = name##_##dtype(result, row[i]); \
    return result; \
  } \
\
  static void name##_across_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride) { \
    for (int64_t r = 0; r < rows; r++) ((T *)out)[r] = name##_row_##dtype((const T *)block + r * stride, columns); \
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
  TN_INLINE void deviate_row_##dtype(T *out, const T *row, int64_t count, const T *estimate, const T *rest, \
                                     int64_t step, bool squares) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      T deviation = row[i] - estimate[i * step] - rest[i * step]; \
      out[i] = squares ? deviation * deviation : deviation; \
    } \
  } \
  static void deviations_##dtype(void *out, const void *block, int64_t rows, int64_t columns, int64_t stride, \
                                 const tn_centring *centring) { \
    const T *estimate = centring->estimate, *rest = centring->rest; \
    for (int64_t r = 0; r < rows; r++) { \
      T *to = (T *)out + r * columns; \
      const T *row = (const T *)block + r * stride; \
      if (centring->down) deviate_row_##dtype(to, row, columns, estimate, rest, 1, centring->squares); \
      else deviate_row_##dtype(to, row, columns, &(T){estimate[r]}, &(T){rest[r]}, 0, centring->squares); \
    } \
  }

TN_ON_FLOATS(DEFINE_DEVIATIONS, )

#define ENTRY(dtype, T, name, COMBINE) [name][dtype] = {name##_across_##dtype, name##_down_##dtype},
const tn_reduce_kernels TN_THIS_BUILD(tn_reduce) = {
    {REDUCTIONS(ENTRY)}, {[TN_FLOAT32] = deviations_TN_FLOAT32, [TN_FLOAT64] = deviations_TN_FLOAT64}};
