#include "kernels/move.h"

#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

typedef uint8_t element1;
typedef uint16_t element2 __attribute__((aligned(1), may_alias));
typedef uint32_t element4 __attribute__((aligned(1), may_alias));
typedef uint64_t element8 __attribute__((aligned(1), may_alias));
typedef struct __attribute__((packed, may_alias)) {
  uint64_t halves[2];
} element16;

/* Constant steps let the compiler vectorise the common cases: repeating, reversing and taking every other element. */
#define DEFINE_MOVE(size) \
  static inline void gather_row##size(element##size *restrict to, const element##size *restrict from, int64_t step, \
                                      int64_t count) { \
    for (int64_t i = 0; i < count; i++) to[i] = from[i * step]; \
  } \
  static void move##size(tn_block to, tn_block from, int64_t rows, int64_t columns) { \
    int64_t to_step = to.column_stride / (size), from_step = from.column_stride / (size); \
    for (int64_t row = 0; row < rows; row++) { \
      element##size *target = (element##size *)(to.data + row * to.row_stride); \
      const element##size *source = (const element##size *)(from.data + row * from.row_stride); \
      if (to_step != 1) { \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) target[i * to_step] = source[i * from_step]; \
      } else if (from_step == 1) { \
        memcpy(target, source, (size_t)(columns * (size))); \
      } else if (from_step == 0) { \
        gather_row##size(target, source, 0, columns); \
      } else if (from_step == -1) { \
        gather_row##size(target, source, -1, columns); \
      } else if (from_step == 2) { \
        gather_row##size(target, source, 2, columns); \
      } else { \
        gather_row##size(target, source, from_step, columns); \
      } \
    } \
  }

DEFINE_MOVE(1)
DEFINE_MOVE(2)
DEFINE_MOVE(4)
DEFINE_MOVE(8)
DEFINE_MOVE(16)

static tn_block transposed(tn_block block) { return (tn_block){block.data, block.column_stride, block.row_stride}; }

#ifdef __AVX2__
static tn_block part(tn_block block, int64_t row, int64_t column) {
  block.data += row * block.row_stride + column * block.column_stride;
  return block;
}

/* Transposes four rows of eight. Each load pairs two source lines, which leaves only shuffles within halves. */
static inline void transpose_4x8(tn_block to, tn_block from) {
  __m256 lines[4];
  for (int64_t i = 0; i < 4; i++) {
    lines[i] = _mm256_loadu2_m128((const float *)part(from, 0, i + 4).data, (const float *)part(from, 0, i).data);
  }
  __m256 low01 = _mm256_unpacklo_ps(lines[0], lines[1]), high01 = _mm256_unpackhi_ps(lines[0], lines[1]);
  __m256 low23 = _mm256_unpacklo_ps(lines[2], lines[3]), high23 = _mm256_unpackhi_ps(lines[2], lines[3]);
  _mm256_storeu_ps((float *)part(to, 0, 0).data, _mm256_shuffle_ps(low01, low23, 0x44));
  _mm256_storeu_ps((float *)part(to, 1, 0).data, _mm256_shuffle_ps(low01, low23, 0xEE));
  _mm256_storeu_ps((float *)part(to, 2, 0).data, _mm256_shuffle_ps(high01, high23, 0x44));
  _mm256_storeu_ps((float *)part(to, 3, 0).data, _mm256_shuffle_ps(high01, high23, 0xEE));
}

/* `to` is dense along its rows, and `from` down its columns. */
static void transpose4(tn_block to, tn_block from, int64_t rows, int64_t columns) {
  int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 8 * 8;
  for (int64_t column = 0; column < whole_columns; column += 8) {
    for (int64_t row = 0; row < whole_rows; row += 4) transpose_4x8(part(to, row, column), part(from, row, column));
  }
  if (whole_columns < columns) {
    move4(transposed(part(to, 0, whole_columns)), transposed(part(from, 0, whole_columns)), columns - whole_columns,
          whole_rows);
  }
  if (whole_rows < rows) move4(part(to, whole_rows, 0), part(from, whole_rows, 0), rows - whole_rows, columns);
}
#else
#define transpose4 move4
#endif

static void move(const tn_block *target, const tn_block *source, int64_t rows, int64_t columns, int64_t size) {
  enum { SHORT_ROW = 6 };
  tn_block to = *target, from = *source;
  if (size == 4 && rows >= 4 && columns >= 4) {
    if (to.column_stride == 4 && from.row_stride == 4 && from.column_stride > 4) {
      transpose4(to, from, rows, columns);
      return;
    }
    if (to.row_stride == 4 && from.column_stride == 4) {
      transpose4(transposed(to), transposed(from), columns, rows);
      return;
    }
  }
  if (columns < SHORT_ROW && rows > columns) {
    int64_t long_side = rows;
    rows = columns;
    columns = long_side;
    to = transposed(to);
    from = transposed(from);
  }
  switch (size) {
  case 1: move1(to, from, rows, columns); break;
  case 2: move2(to, from, rows, columns); break;
  case 4: move4(to, from, rows, columns); break;
  case 8: move8(to, from, rows, columns); break;
  default: move16(to, from, rows, columns); break;
  }
}

#define INTERLEAVE(size) \
  for (int64_t row = 0; row < rows; row++) { \
    element##size *pairs = (element##size *)(to->data + row * to->row_stride); \
    const element##size *a = (const element##size *)first + row * columns, \
                        *b = (const element##size *)second + row * columns; \
    TN_SIMD \
    for (int64_t i = 0; i < columns; i++) { \
      pairs[2 * i] = a[i]; \
      pairs[2 * i + 1] = b[i]; \
    } \
  }

static void interleave(const tn_block *to, const char *first, const char *second, int64_t rows, int64_t columns,
                       int64_t size) {
  switch (size) {
  case 1: INTERLEAVE(1) break;
  case 2: INTERLEAVE(2) break;
  case 4: INTERLEAVE(4) break;
  case 8: INTERLEAVE(8) break;
  default: INTERLEAVE(16) break;
  }
}

const tn_move_kernels TN_THIS_BUILD(tn_move) = {move, interleave};
