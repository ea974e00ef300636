#include "kernels/bag.h"

#define DEFINE_LOOPS(dtype, T, ...) \
  static void add_##dtype(void *totals, const void *row, const void *scale, int64_t count) { \
    T factor = *(const T *)scale; \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) ((T *)totals)[i] += factor * ((const T *)row)[i]; \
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
const tn_bag_kernels TN_THIS_BUILD(tn_bag) = {{TN_ON_FLOATS(ENTRY, )}};
