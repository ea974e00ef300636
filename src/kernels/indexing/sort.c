#include "kernels/indexing/sort.h"

#include "kernels/reduce.h"
#include "kernels/scalar.h"

TN_INLINE uint64_t key_of_int32_t(int32_t value) { return (uint32_t)value ^ 1u << 31; }
TN_INLINE uint64_t key_of_int64_t(int64_t value) { return (uint64_t)value ^ (uint64_t)1 << 63; }
TN_INLINE uint64_t key_of_uint64_t(uint64_t value) { return value; }

/* Adding 0 turns -0 into 0. Flipping the sign bit, and the rest too where it is set, puts the bits in order. */
TN_INLINE uint64_t key_of_float(float value) {
  uint32_t bits = tn_bits_of(value + 0.0f);
  return (bits ^ (-(bits >> 31) | 1u << 31)) | -(uint32_t)(value != value);
}

TN_INLINE uint64_t key_of_double(double value) {
  union {
    double value;
    uint64_t bits;
  } number = {value + 0.0};
  return (number.bits ^ (-(number.bits >> 63) | (uint64_t)1 << 63)) | -(uint64_t)(value != value);
}

/* Whether `a` is on the side of `b` that the operator names, or is the only NaN. */
#define BEATS(a, PASSES, b) ((((a)PASSES(b)) | ((a) != (a))) & ((b) == (b)))
#define ABOVE(a, b) (!((a) <= (b)) & ((b) == (b)))

/* A long dense slice is reduced a run at a time, with vectors, and only the best run is searched. */
#define DEFINE_EXTREME(dtype, T, name, reduction, PASSES) \
  TN_INLINE int64_t name##_in_short_slice_##dtype(const T *slice, int64_t length) { \
    T best = slice[0]; \
    int64_t at = 0; \
    for (int64_t i = 0; i < length; i++) { \
      if (slice[i] != slice[i]) return i; \
      at += (i - at) & -(int64_t)(slice[i] PASSES best); \
      best = slice[i] PASSES best ? slice[i] : best; \
    } \
    return at; \
  } \
\
  static int64_t name##_in_slice_##dtype(const T *slice, int64_t length, tn_stop *stop) { \
    enum { RUN = 512, SHORT_SLICE = 24 }; \
    if (length <= SHORT_SLICE) return name##_in_short_slice_##dtype(slice, length); \
    tn_reduce_loop reduce = tn_reduce_loops_for(reduction, dtype)->across; \
    T best = slice[0], extreme; \
    int64_t at = 0; \
    tn_meter meter = {stop, 0}; \
    for (int64_t start = 0; start < length && !tn_stops_after(&meter, RUN); start += RUN) { \
      reduce(&extreme, slice + start, 1, length - start < RUN ? length - start : RUN, 0); \
      if (!BEATS(extreme, PASSES, best)) continue; \
      best = extreme; \
      at = start; \
    } \
    while (at < length - 1 && slice[at] != best && slice[at] == slice[at]) at++; \
    return at; \
  } \
\
  static void name##_##dtype(int64_t *restrict out, const void *block, int64_t rows, int64_t columns, int64_t stride, \
                             tn_stop *stop) { \
    if (stride == 1) { \
      *out = name##_in_slice_##dtype(block, rows, stop); \
      return; \
    } \
    T best[TN_EXTREME_COLUMNS]; \
    for (int64_t c = 0; c < columns; c++) best[c] = ((const T *)block)[c]; \
    for (int64_t c = 0; c < columns; c++) out[c] = 0; \
    tn_meter meter = {stop, 0}; \
    for (int64_t r = 1; r < rows && !tn_stops_after(&meter, columns); r++) { \
      const T *row = (const T *)block + r * stride; \
      TN_SIMD \
      for (int64_t c = 0; c < columns; c++) { \
        T value = row[c], so_far = best[c]; \
        int64_t beats = BEATS(value, PASSES, so_far); \
        best[c] = beats ? value : so_far; \
        out[c] += (r - out[c]) & -beats; \
      } \
    } \
  }

/* The searches of a batch halve their ranges in step, without branches, so that their loads overlap. */
#define DEFINE_SEARCH(dtype, T) \
  TN_INLINE void search_batch_##dtype(int64_t *restrict out, const T *sorted, int64_t length, const T *values, \
                                      int64_t count, bool right) { \
    for (int64_t i = 0; i < count; i++) out[i] = 0; \
    for (; length > 0; length /= 2) { \
      int64_t step = length - length / 2; \
      for (int64_t i = 0; i < count; i++) { \
        T middle = sorted[out[i] + step - 1]; \
        int64_t goes_before = right ? !ABOVE(middle, values[i]) : ABOVE(values[i], middle); \
        out[i] += step & -goes_before; \
      } \
    } \
  } \
\
  static void search_##dtype(int64_t *out, const void *sorted, int64_t length, const void *values, int64_t count, \
                             bool right) { \
    enum { BATCH = 64 }; \
    for (int64_t done = 0; done < count; done += BATCH) { \
      int64_t batch = count - done < BATCH ? count - done : BATCH; \
      if (right) search_batch_##dtype(out + done, sorted, length, (const T *)values + done, batch, true); \
      else search_batch_##dtype(out + done, sorted, length, (const T *)values + done, batch, false); \
    } \
  }

#define DEFINE_LOOPS(dtype, T, ...) \
  DEFINE_EXTREME(dtype, T, largest, TN_REDUCE_MAX, >) \
  DEFINE_EXTREME(dtype, T, smallest, TN_REDUCE_MIN, <) \
  DEFINE_SEARCH(dtype, T) \
\
  static void make_keys_##dtype(uint64_t *restrict keys, const void *values, int64_t count, int64_t stride, \
                                bool descending) { \
    uint64_t flip = -(uint64_t)descending; \
    for (int64_t i = 0; i < count; i++) keys[i] = key_of_##T(((const T *)values)[i * stride]) ^ flip; \
  }

TN_ON_REALS(DEFINE_LOOPS, )

#define ENTRY(dtype, ...) [dtype] = {largest_##dtype, smallest_##dtype, make_keys_##dtype, search_##dtype},
const tn_sort_kernels TN_THIS_BUILD(tn_sort) = {{TN_ON_REALS(ENTRY, )}};
