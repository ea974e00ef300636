#include "kernels/nn/embedding_bag.h"

#include "kernels/scalar.h"
#include "kernels/simd/vector.h"

enum { WIDEST_STRIP = 8 }; /* in vectors */

TN_INLINE const char *row_of(const tn_embedding_bag_rows *rows, int64_t i) {
  return (rows->indices[i] < 0 ? rows->end : rows->table) + rows->indices[i] * rows->stride;
}

/* The totals of a strip of columns stay in registers while all the rows go by. */
#define DEFINE_LOOPS(dtype, T, ...) \
  typedef T vector_##dtype __attribute__((vector_size(TN_REGISTER_BYTES), aligned(sizeof(T)))); \
\
  TN_INLINE int64_t add_strips_##dtype(T *totals, const tn_embedding_bag_rows *rows, int64_t column, int64_t width, \
                                       int vectors) { \
    int64_t strip = vectors * (int64_t)(TN_REGISTER_BYTES / sizeof(T)); \
    for (; column + strip <= width; column += strip) { \
      vector_##dtype sums[WIDEST_STRIP], *out = (vector_##dtype *)(totals + column); \
      for (int k = 0; k < vectors; k++) sums[k] = out[k]; \
      for (int64_t i = 0; i < rows->count; i++) { \
        const vector_##dtype *row = (const vector_##dtype *)((const T *)row_of(rows, i) + column); \
        T scale = rows->scales ? ((const T *)rows->scales)[i] : 1; \
        for (int k = 0; k < vectors; k++) sums[k] += scale * row[k]; \
      } \
      for (int k = 0; k < vectors; k++) out[k] = sums[k]; \
    } \
    return column; \
  } \
\
  static void add_##dtype(void *totals, const tn_embedding_bag_rows *rows, int64_t width) { \
    int64_t column = add_strips_##dtype(totals, rows, 0, width, WIDEST_STRIP); \
    column = add_strips_##dtype(totals, rows, column, width, WIDEST_STRIP / 2); \
    column = add_strips_##dtype(totals, rows, column, width, 1); \
    for (int64_t i = 0; column < width && i < rows->count; i++) { \
      T scale = rows->scales ? ((const T *)rows->scales)[i] : 1; \
      for (int64_t c = column; c < width; c++) ((T *)totals)[c] += scale * ((const T *)row_of(rows, i))[c]; \
    } \
  } \
\
  static void compete_##dtype(void *largest, int64_t *winners, const void *row, int64_t index, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      T value = ((const T *)row)[i], so_far = ((T *)largest)[i]; \
      int64_t beats = (winners[i] < 0) | (!(value <= so_far) & (so_far == so_far)); \
      ((T *)largest)[i] = beats ? value : so_far; \
      winners[i] += (index - winners[i]) & -beats; \
    } \
  }

TN_ON_FLOATS(DEFINE_LOOPS, )

#define ENTRY(dtype, ...) [dtype] = {add_##dtype, compete_##dtype},
const tn_embedding_bag_kernels TN_THIS_BUILD(tn_embedding_bag) = {{TN_ON_FLOATS(ENTRY, )}};
