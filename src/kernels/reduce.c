#include "kernels/reduce.h"

#include <stddef.h>

#include "kernels/scalar.h"

/* A run is combined in independent lanes, four vectors wide. Longer rows are halved until they are runs. */
enum { VECTOR_BYTES = 32, STEPS_IN_RUN = 32 };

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
  static T name##_row_##dtype(const T *row, int64_t count) { \
    enum { WIDTH = VECTOR_BYTES / sizeof(T), LANES = 4 * WIDTH, RUN = LANES * STEPS_IN_RUN }; \
    if (count > RUN) { \
      int64_t half = (count / 2 + LANES - 1) / LANES * LANES; \
      return name##_##dtype(name##_row_##dtype(row, half), name##_row_##dtype(row + half, count - half)); \
    } \
    T result = row[0]; \
    int64_t done = 1; \
    if (count >= WIDTH) { \
      T lanes[4][WIDTH]; \
      done = count >= LANES ? LANES : WIDTH; \
      if (count >= LANES) { \
        _Pragma("GCC unroll 4") for (int64_t k = 0; k < 4; k++) copy_vector(lanes[k], row + k * WIDTH); \
        for (; done + LANES <= count; done += LANES) { \
          for (int64_t k = 0; k < 4; k++) name##_into_##dtype(lanes[k], row + done + k * WIDTH, WIDTH); \
        } \
        name##_into_##dtype(lanes[0], lanes[1], WIDTH); \
        name##_into_##dtype(lanes[2], lanes[3], WIDTH); \
        name##_into_##dtype(lanes[0], lanes[2], WIDTH); \
      } else { \
        copy_vector(lanes[0], row); \
      } \
      for (; done + WIDTH <= count; done += WIDTH) name##_into_##dtype(lanes[0], row + done, WIDTH); \
      _Pragma("GCC unroll 8") for (int width = WIDTH / 2; width > 0; width /= 2) { \
        name##_into_##dtype(lanes[0], lanes[0] + width, width); \
      } \
      result = lanes[0][0]; \
    } \
    for (; done < count; done++) result = name##_##dtype(result, row[done]); \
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
