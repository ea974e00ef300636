#include "kernels/move.h"

#include <stdbool.h>
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

enum { LONGEST_INLINE_COPY = 512, SHORT_ROW = 6, MOST_WAYS = 4 };

/* A tile is gathered in a burst, too short for the processor to see it coming. So each strip fetches a later one. */
enum { STRIP = 128, PAGE = 4096 };

typedef uint8_t element1;
typedef uint16_t element2 __attribute__((aligned(1), may_alias));
typedef uint32_t element4 __attribute__((aligned(1), may_alias));
typedef uint64_t element8 __attribute__((aligned(1), may_alias));
typedef struct __attribute__((packed, may_alias)) {
  uint64_t halves[2];
} element16;

/* Short runs do not repay a call, and the string instruction in memcpy can be several times slower than a loop where
   the two sides lie differently in their cache lines. The last register may overlap the one before. */
TN_INLINE void copy_run(char *to, const char *from, int64_t bytes) {
  bool lie_alike = ((uintptr_t)to - (uintptr_t)from) % TN_CACHE_LINE == 0;
#ifdef TN_HAS_MASKED_STORE
  if (bytes < TN_REGISTER_BYTES && bytes % 4 == 0) {
    tn_vector_store_words(to, tn_vector_load_words(from, bytes), bytes);
    return;
  }
#endif
  if (bytes < TN_REGISTER_BYTES || (bytes > LONGEST_INLINE_COPY && lie_alike)) {
    memcpy(to, from, (size_t)bytes);
    return;
  }
  int64_t last = bytes - TN_REGISTER_BYTES;
  for (int64_t at = 0; at < last; at += TN_REGISTER_BYTES) {
    tn_vector_store(to + at, tn_vector_retyped(tn_vector_load(TN_FLOAT32, from + at)));
  }
  tn_vector_store(to + last, tn_vector_load(TN_FLOAT32, from + last));
}

/* Constant steps let the compiler vectorise the common cases: repeating, reversing and taking every other element. */
#define DEFINE_MOVE(size) \
  static inline void gather_row##size(element##size *restrict to, const element##size *restrict from, int64_t step, \
                                      int64_t count) { \
    for (int64_t i = 0; i < count; i++) to[i] = from[i * step]; \
  } \
  static void move_rows##size(tn_block to, tn_block from, int64_t rows, int64_t columns) { \
    int64_t to_step = to.column_stride / (size), from_step = from.column_stride / (size); \
    for (int64_t row = 0; row < rows; row++) { \
      element##size *target = (element##size *)(to.data + row * to.row_stride); \
      const element##size *source = (const element##size *)(from.data + row * from.row_stride); \
      if (to_step != 1) { \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++) target[i * to_step] = source[i * from_step]; \
      } else if (from_step == 1) { \
        copy_run((char *)target, (const char *)source, columns *(size)); \
      } else if (from_step == 0) { \
        gather_row##size(target, source, 0, columns); \
      } else if (from_step == -1) { \
        gather_row##size(target, source, -1, columns); \
      } else if (from_step == 2) { \
        int64_t done = 0; \
        for (; done + STRIP / (size) < columns; done += STRIP / (size)) { \
          tn_fetch(source + 2 * done, PAGE, 2 * STRIP); \
          gather_row##size(target + done, source + 2 * done, 2, STRIP / (size)); \
        } \
        gather_row##size(target + done, source + 2 * done, 2, columns - done); \
      } else { \
        gather_row##size(target, source, from_step, columns); \
      } \
    } \
  }

/* Between a few dense lines, `gap` bytes apart, and one in which their elements take turns, as a pixel's colours do. */
#define DEFINE_WEAVE(size) \
  TN_INLINE void weave_ways##size(element##size *woven, char *lines, int64_t gap, int64_t count, int ways, \
                                  bool unweaves) { \
    element##size *a = (element##size *)lines, *b = (element##size *)(lines + gap); \
    element##size *c = ways > 2 ? (element##size *)(lines + 2 * gap) : a; \
    element##size *d = ways > 3 ? (element##size *)(lines + 3 * gap) : a; \
    if (unweaves) { \
      TN_SIMD \
      for (int64_t i = 0; i < count; i++) { \
        a[i] = woven[ways * i]; \
        b[i] = woven[ways * i + 1]; \
        if (ways > 2) c[i] = woven[ways * i + 2]; \
        if (ways > 3) d[i] = woven[ways * i + 3]; \
      } \
    } else { \
      TN_SIMD \
      for (int64_t i = 0; i < count; i++) { \
        woven[ways * i] = a[i]; \
        woven[ways * i + 1] = b[i]; \
        if (ways > 2) woven[ways * i + 2] = c[i]; \
        if (ways > 3) woven[ways * i + 3] = d[i]; \
      } \
    } \
  } \
  static void weave##size(char *woven, char *lines, int64_t gap, int64_t count, int64_t ways, bool unweaves) { \
    if (ways == 2) weave_ways##size((element##size *)woven, lines, gap, count, 2, unweaves); \
    else if (ways == 3) weave_ways##size((element##size *)woven, lines, gap, count, 3, unweaves); \
    else weave_ways##size((element##size *)woven, lines, gap, count, 4, unweaves); \
  }

static inline tn_block transposed(tn_block block) {
  return (tn_block){block.data, block.column_stride, block.row_stride};
}

static inline tn_block part(tn_block block, int64_t row, int64_t column) {
  block.data += row * block.row_stride + column * block.column_stride;
  return block;
}

/* A register holds segments of different lines. */
enum { SEGMENT = TN_SEGMENT_BYTES, SEGMENTS = TN_REGISTER_BYTES / SEGMENT };

/* Transposes a square in each segment, by zipping its first lines with its last until every element is in place.
   `squares` is SEGMENTS or 1. */
TN_INLINE void transpose_squares(tn_block to, tn_block from, int64_t size, int squares) {
  const int64_t side = SEGMENT / size, gap = squares > 1 ? side * from.column_stride : 0;
  tn_segments lines[SEGMENT], zipped[SEGMENT];
  TN_UNROLLED
  for (int64_t i = 0; i < side; i++) lines[i] = tn_load_segments(part(from, 0, i).data, gap);
  TN_UNROLLED
  for (int round = 0; round < __builtin_ctzll((uint64_t)side); round++) {
    TN_UNROLLED
    for (int64_t i = 0; i < side; i++) zipped[i] = tn_zip(lines[i / 2], lines[(i + side) / 2], size, i % 2);
    TN_UNROLLED
    for (int64_t i = 0; i < side; i++) lines[i] = zipped[i];
  }
  TN_UNROLLED
  for (int64_t i = 0; i < side; i++) memcpy(part(to, i, 0).data, &lines[i], (size_t)squares * SEGMENT);
}

/* Whether `to` is dense along its rows, `from` down its columns, and both are large enough for squares. */
TN_INLINE bool is_transposition(tn_block to, tn_block from, int64_t rows, int64_t columns, int64_t size) {
  return to.column_stride == size && from.row_stride == size && from.column_stride != size && from.column_stride != 0 &&
         rows * size >= SEGMENT && columns * size >= SEGMENT;
}

/* The last squares along each side overlap those before. The processor foresees no reads that hop between lines. */
TN_INLINE void transpose(tn_block to, tn_block from, int64_t rows, int64_t columns, int64_t size, int squares) {
  const int64_t height = SEGMENT / size, width = squares * height, ahead = tn_max(width, 16);
  to.column_stride = from.row_stride = size;
  for (int64_t next_column = 0; next_column < columns; next_column += width) {
    int64_t column = tn_min(next_column, columns - width);
    for (int64_t next_row = 0; next_row < rows; next_row += height) {
      int64_t row = tn_min(next_row, rows - height);
      if (next_row * size % TN_CACHE_LINE == 0) {
        for (int64_t i = 0; i < width; i++) __builtin_prefetch(part(from, row, column + ahead + i).data, 0, 2);
      }
      transpose_squares(part(to, row, column), part(from, row, column), size, squares);
    }
  }
}

/* Whether the rows of `woven` are short and follow one another, while `lines` is dense down its columns. */
TN_INLINE bool is_weave(tn_block woven, tn_block lines, int64_t columns, int64_t size) {
  bool fills_squares = columns == MOST_WAYS && size > 4; /* which are quicker to transpose */
  return columns > 1 && columns <= MOST_WAYS && !fills_squares && woven.column_stride == size &&
         woven.row_stride == columns * size && lines.row_stride == size;
}

/* There are no more columns than rows. Gives false if the layouts are not each other's transposes. */
#define DEFINE_TURN(size) \
  __attribute__((noinline)) static void transpose##size(tn_block to, tn_block from, int64_t rows, int64_t columns) { \
    if (SEGMENTS == 1 || columns * (size) >= TN_REGISTER_BYTES) transpose(to, from, rows, columns, size, SEGMENTS); \
    else transpose(to, from, rows, columns, size, 1); \
  } \
  static inline bool turn##size(tn_block to, tn_block from, int64_t rows, int64_t columns) { \
    if (is_weave(to, from, columns, size)) { \
      weave##size(to.data, from.data, from.column_stride, rows, columns, false); \
    } else if (is_weave(from, to, columns, size)) { \
      weave##size(from.data, to.data, to.column_stride, rows, columns, true); \
    } else if (is_transposition(to, from, rows, columns, size)) { \
      transpose##size(to, from, rows, columns); \
    } else if (is_transposition(transposed(to), transposed(from), columns, rows, size)) { \
      transpose##size(transposed(to), transposed(from), columns, rows); \
    } else { \
      return false; \
    } \
    return true; \
  }

#define DEFINE_SIZE(size) \
  DEFINE_MOVE(size) \
  DEFINE_WEAVE(size) \
  DEFINE_TURN(size) \
  static void move##size(tn_block to, tn_block from, int64_t rows, int64_t columns) { \
    if (rows > columns ? turn##size(to, from, rows, columns) \
                       : rows > 1 && turn##size(transposed(to), transposed(from), columns, rows)) { \
      return; \
    } \
    if (columns < SHORT_ROW && rows > columns) move_rows##size(transposed(to), transposed(from), columns, rows); \
    else move_rows##size(to, from, rows, columns); \
  }

DEFINE_SIZE(1)
DEFINE_SIZE(2)
DEFINE_SIZE(4)
DEFINE_SIZE(8)
DEFINE_SIZE(16)

static void move(const tn_block *to, const tn_block *from, int64_t rows, int64_t columns, int64_t size) {
  if (tn_rows_adjoin(*to, columns) && tn_rows_adjoin(*from, columns)) {
    columns *= rows;
    rows = 1;
  }
  switch (size) {
  case 1: move1(*to, *from, rows, columns); break;
  case 2: move2(*to, *from, rows, columns); break;
  case 4: move4(*to, *from, rows, columns); break;
  case 8: move8(*to, *from, rows, columns); break;
  default: move16(*to, *from, rows, columns); break;
  }
}

TN_INLINE void stream_line(char *to, const char *from) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  memcpy(to, from, TN_CACHE_LINE); /* the sanitizers do not see the other stores */
#else
  tn_stream_line(to, from);
#endif
}

/* Only whole cache lines can go past the cache cheaply. */
static void stream(const tn_block *to, const tn_block *from, int64_t rows, int64_t bytes) {
  if (to->row_stride == bytes && from->row_stride == bytes) {
    bytes *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; row++) {
    char *target = to->data + row * to->row_stride;
    const char *source = from->data + row * from->row_stride;
    int64_t done = tn_min((int64_t)(-(uintptr_t)target % TN_CACHE_LINE), bytes);
    if (done > 0) memcpy(target, source, (size_t)done);
    for (; done + TN_CACHE_LINE <= bytes; done += TN_CACHE_LINE) stream_line(target + done, source + done);
    if (done < bytes) memcpy(target + done, source + done, (size_t)(bytes - done));
  }
}

const tn_move_kernels TN_THIS_BUILD(tn_move) = {move, stream};
