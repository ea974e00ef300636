#include "kernels/indexing/gather_scatter.h"

#include <string.h>

#include "kernels/loop.h"
#include "kernels/scalar.h"

#define UNALIGNED __attribute__((aligned(1), may_alias))

/* Each loop is inlined twice, because a constant step lets the compiler vectorise it. */
#define DEFINE_INDEX_LOOPS(dtype, T, ...) \
  typedef T index_##dtype UNALIGNED; \
\
  TN_INLINE int64_t find_##dtype(const char *indices, int64_t step, int64_t count, int64_t low, int64_t high) { \
    int64_t suspects = 0; /* negative if any is outside, even where one difference wraps around */ \
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i++) { \
      int64_t index = *(const index_##dtype *)(indices + i * step); \
      suspects |= (index - low) | (high - index); \
    } \
    for (int64_t i = 0; (suspects < 0 || high < low) && i < count; i++) { \
      int64_t index = *(const index_##dtype *)(indices + i * step); \
      if (index < low || index > high) return i; \
    } \
    return count; \
  } \
\
  static int64_t find_outside_##dtype(const char *indices, int64_t step, int64_t count, int64_t low, int64_t high) { \
    if (step == sizeof(T)) return find_##dtype(indices, sizeof(T), count, low, high); \
    return find_##dtype(indices, step, count, low, high); \
  } \
\
  TN_INLINE void add_##dtype(int64_t *offsets, const int64_t *starts, const char *indices, int64_t step, \
                             int64_t count, int64_t size, int64_t stride, int shift) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      int64_t index = *(const index_##dtype *)(indices + i * step); \
      offsets[i] = starts[i] + (int64_t)((uint64_t)(index + (index < 0 ? size : 0)) << shift) * stride; \
    } \
  } \
\
  static void locate_##dtype(int64_t *offsets, const int64_t *starts, const char *indices, int64_t step, \
                             int64_t count, int64_t size, int64_t stride) { \
    if (step != sizeof(T)) return add_##dtype(offsets, starts, indices, step, count, size, stride, 0); \
    if (__builtin_popcountll((uint64_t)stride) == 1) { /* vectors are slow to multiply in 64 bits */ \
      add_##dtype(offsets, starts, indices, sizeof(T), count, size, 1, __builtin_ctzll((uint64_t)stride)); \
    } else { \
      add_##dtype(offsets, starts, indices, sizeof(T), count, size, stride, 0); \
    } \
  }

TN_ON_SIGNED(DEFINE_INDEX_LOOPS, )

/* VISIT(indexed, other) is a statement on two elements, and VISIT_DENSE(VISIT, indexed, other, count) on two rows. */
#define DEFINE_INDEXED_LOOP(name, T, VISIT, VISIT_DENSE) \
  static void name(const tn_indexed_rows *indexed_rows, const tn_block *other_rows, int64_t rows, int64_t columns) { \
    enum { SHORT_ROW = 8 }; \
    typedef T element UNALIGNED; \
    const tn_indexed_rows indexed = *indexed_rows; \
    const tn_block block = *other_rows; \
    if (columns == 1) { \
      _Pragma("GCC unroll 4") for (int64_t r = 0; r < rows; r++) { \
        VISIT(*(element *)(indexed.data + indexed.offsets[r]), *(element *)(block.data + r * block.row_stride)); \
      } \
      return; \
    } \
    bool is_dense = columns >= SHORT_ROW && indexed.column_stride == sizeof(T) && block.column_stride == sizeof(T); \
    for (int64_t r = 0; r < rows; r++) { \
      char *row = indexed.data + indexed.offsets[r], *other = block.data + r * block.row_stride; \
      if (is_dense) { \
        VISIT_DENSE(VISIT, (element *)row, (element *)other, columns); \
        continue; \
      } \
      for (int64_t c = 0; c < columns; c++) { \
        VISIT(*(element *)(row + c * indexed.column_stride), *(element *)(other + c * block.column_stride)); \
      } \
    } \
  }

typedef uint64_t two_words __attribute__((vector_size(16)));

#define READ(indexed, other) (other) = (indexed)
#define WRITE(indexed, other) (indexed) = (other)
#define READ_ROW(VISIT, indexed, other, count) memcpy(other, indexed, (size_t)(count) * sizeof *(indexed))
#define WRITE_ROW(VISIT, indexed, other, count) memcpy(indexed, other, (size_t)(count) * sizeof *(indexed))

#define SIZES(X) X(1, uint8_t) X(2, uint16_t) X(4, uint32_t) X(8, uint64_t) X(16, two_words)
#define DEFINE_MOVES(size, T) \
  DEFINE_INDEXED_LOOP(read##size, T, READ, READ_ROW) \
  DEFINE_INDEXED_LOOP(write##size, T, WRITE, WRITE_ROW)

SIZES(DEFINE_MOVES)

/* NaN is tested apart, so that the comparison that is hard to predict needs no branch. */
#define KEEP_EXTREME(indexed, other, PASSES) \
  do { \
    __auto_type value = (other); \
    __auto_type so_far = (indexed); \
    __auto_type extreme = value PASSES so_far ? value : so_far; \
    (indexed) = value != value ? value : extreme; \
  } while (0)

#define ADD(indexed, other) (indexed) += (other)
#define MULTIPLY(indexed, other) (indexed) *= (other)
#define MULTIPLY_COMPLEX(indexed, other) (indexed) = TN_COMPLEX_PRODUCT(indexed, other)
#define RAISE(indexed, other) KEEP_EXTREME(indexed, other, >)
#define LOWER(indexed, other) KEEP_EXTREME(indexed, other, <)
#define EITHER(indexed, other) (indexed) = ((indexed) | (other)) != 0
#define BOTH(indexed, other) (indexed) = ((indexed) != 0) & ((other) != 0)
#define COMBINE_ROW(VISIT, indexed, other, count) \
  TN_SIMD \
  for (int64_t c = 0; c < (count); c++) VISIT((indexed)[c], (other)[c])

#define COMBINERS(X) \
  TN_ON_NUMBERS(X, TN_REDUCE_SUM, ADD) \
  TN_ON_BOOL(X, TN_REDUCE_SUM, EITHER) \
  TN_ON_REALS(X, TN_REDUCE_PRODUCT, MULTIPLY) \
  TN_ON_COMPLEX(X, TN_REDUCE_PRODUCT, MULTIPLY_COMPLEX) \
  TN_ON_BOOL(X, TN_REDUCE_PRODUCT, BOTH) \
  TN_ON_REALS(X, TN_REDUCE_MAX, RAISE) \
  TN_ON_BOOL(X, TN_REDUCE_MAX, EITHER) \
  TN_ON_REALS(X, TN_REDUCE_MIN, LOWER) \
  TN_ON_BOOL(X, TN_REDUCE_MIN, BOTH)
#define DEFINE_COMBINER(dtype, T, kind, VISIT) DEFINE_INDEXED_LOOP(kind##_##dtype, T, VISIT, COMBINE_ROW)

COMBINERS(DEFINE_COMBINER)

static int64_t count_true(const uint8_t *mask, int64_t count) {
  enum { RUN = 128 }; /* short enough to count in bytes */
  int64_t total = 0, done = 0;
  for (; done + RUN <= count; done += RUN) {
    uint8_t in_run = 0;
    for (int i = 0; i < RUN; i++) in_run += mask[done + i] != 0;
    total += in_run;
  }
  for (; done < count; done++) total += mask[done] != 0;
  return total;
}

/* Every position is written and only the true ones are kept, because a branch on a mask is often mispredicted. */
static int64_t list_true(int64_t *positions, const uint8_t *mask, int64_t start, int64_t end) {
  enum { RUN = 32 };
  int64_t found = 0;
  for (; start < end; start += RUN) {
    static const uint8_t all_false[RUN];
    if (start + RUN <= end && memcmp(mask + start, all_false, RUN) == 0) continue;
    for (int64_t i = start, stop = start + RUN < end ? start + RUN : end; i < stop; i++) {
      positions[found] = i;
      found += mask[i] != 0;
    }
  }
  return found;
}

#define INDEX_ENTRY(dtype, ...) .index[dtype] = {find_outside_##dtype, locate_##dtype},
#define MOVE_ENTRY(size, T) .read[size] = read##size, .write[size] = write##size,
#define COMBINE_ENTRY(dtype, T, kind, VISIT) .combine[kind][dtype] = kind##_##dtype,

const tn_gather_scatter_kernels TN_THIS_BUILD(tn_gather_scatter) = {.count_true = count_true,
                                                                    .list_true = list_true,
                                                                    TN_ON_SIGNED(INDEX_ENTRY, ) SIZES(MOVE_ENTRY)
                                                                        COMBINERS(COMBINE_ENTRY)};
