#include "kernels/linalg/product.h"

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

/* Long sums go in runs, each starting from zero, so that small terms are not lost against a large total. */
enum { STEPS_IN_RUN = 64 };

#ifdef TN_HAS_MASKED_STORE
enum { HAS_QUICK_MASKS = true };
#else
enum { HAS_QUICK_MASKS = false };
#endif

TN_INLINE char *element(const tn_matrix *matrix, tn_dtype dtype, int64_t row, int64_t column) {
  return matrix->data + (row * matrix->row_stride + column * matrix->column_stride) * tn_lane_source_size(dtype);
}

TN_INLINE tn_vector load_up_to(tn_dtype dtype, const char *from, int64_t count) {
  return count >= tn_lane_count(dtype) ? tn_vector_load(dtype, from) : tn_vector_load_first(dtype, from, count);
}

/* Writes or adds up to `count` lanes to a row of `c`. */
TN_INLINE void deliver(tn_dtype dtype, char *to, tn_vector sums, int64_t count, bool accumulate) {
  if (accumulate) sums = tn_vector_add(dtype, sums, load_up_to(dtype, to, count));
  if (count >= tn_lane_count(dtype)) tn_vector_store(to, sums);
  else tn_vector_store_first(dtype, to, sums, count);
}

/* Where a block starts in each matrix, and the matrices' strides in bytes. */
typedef struct {
  char *c;
  const char *a, *b;
  int64_t c_row, a_row, a_column, b_row, depth;
  int64_t overlap; /* by which the last register of a row steps back over the one before it */
  bool accumulate;
} cursor;

TN_INLINE int64_t register_offset(const cursor *at, int j, int width) {
  return j * TN_REGISTER_BYTES - (j == width - 1 && !HAS_QUICK_MASKS ? at->overlap : 0);
}

/* Computes `height` rows of `width` registers, and moves down. The last register of a row has only `last` columns. */
TN_INLINE void block(tn_dtype dtype, cursor *at, int height, int width, int64_t last, bool is_ragged) {
  const char *a = at->a, *b = at->b;
  tn_vector sums[6][3] = {0};
  if (at->depth < 1) __builtin_unreachable();
#pragma GCC unroll 2
  for (int64_t left = at->depth; left > 0; left--) {
    tn_vector line[3];
    TN_UNROLLED
    for (int j = 0; j < width; j++) {
      const char *from = b + register_offset(at, j, width);
      line[j] = is_ragged && j == width - 1 ? tn_vector_load_first(dtype, from, last) : tn_vector_load(dtype, from);
    }
    TN_UNROLLED
    for (int i = 0; i < height; i++) {
      tn_vector factor = tn_vector_repeat(dtype, a + i * at->a_row);
      TN_UNROLLED
      for (int j = 0; j < width; j++) sums[i][j] = tn_vector_multiply_add(dtype, factor, line[j], sums[i][j]);
    }
    a += at->a_column;
    b += at->b_row;
  }
  TN_UNROLLED
  for (int i = 0; i < height; i++, at->c += at->c_row) {
    TN_UNROLLED
    for (int j = 0; j < width; j++) {
      int64_t count = j == width - 1 ? last : tn_lane_count(dtype);
      deliver(dtype, at->c + register_offset(at, j, width), sums[i][j], count, at->accumulate);
    }
  }
  at->a += height * at->a_row;
}

TN_INLINE cursor *back(cursor *at, int64_t rows) {
  at->a -= rows * at->a_row;
  at->c -= rows * at->c_row;
  return at;
}

TN_INLINE void strip(tn_dtype dtype, cursor at, int64_t rows, int width, int64_t last, bool is_ragged) {
  /* A lone last row takes as long as four, so the last block starts a row early instead. */
  int64_t repeated = rows > 6 && !at.accumulate ? rows % 2 : 0;
  rows += repeated;
  /* In a shallow product, blocks of one height gain more from foreseeable branches than taller ones save in loads. */
  bool prefers_fours = rows % 4 == 0 && at.depth <= 32;
  if ((!is_ragged || HAS_QUICK_MASKS) && !prefers_fours && width < 3 && (dtype == TN_FLOAT32 || dtype == TN_FLOAT64)) {
    /* Two blocks of four keep the processor busier than six rows and two. */
    for (; rows >= 6 && rows != 8; rows -= 6)
      block(dtype, back(&at, rows == 6 ? repeated : 0), 6, width, last, is_ragged);
  }
  for (; rows >= 4; rows -= 4) block(dtype, back(&at, rows == 4 ? repeated : 0), 4, width, last, is_ragged);
  if (rows & 2) block(dtype, back(&at, repeated), 2, width, last, is_ragged);
  if (rows & 1) block(dtype, &at, 1, width, last, is_ragged);
}

/* Matrices that follow one another are read in no order that the processor could foresee. */
TN_INLINE void fetch_next(const char *matrix, int64_t step) {
  enum { LARGEST_FETCHED = 4 << 10 };
  for (int64_t at = 0; step <= LARGEST_FETCHED && at < step; at += TN_CACHE_LINE)
    __builtin_prefetch(matrix + step + at, 0, 2);
}

enum { MOST_HELD_ROWS = TN_REGISTER_COUNT / 2 };

/* For a `b` of `depth` rows that each fit a register, where they stay while the rows of `a` pass. */
TN_INLINE void multiply_by_held(const tn_product *given, const tn_series *series, int depth) {
  const tn_product p = *given;
  for (int64_t n = 0; n < series->count; n++) {
    const float *a = (const float *)(p.a.data + n * series->a_step),
                *b = (const float *)(p.b.data + n * series->b_step);
    float *c = (float *)(p.c.data + n * series->c_step);
    tn_vector held[MOST_HELD_ROWS];
    TN_UNROLLED
    for (int k = 0; k < depth; k++, b += p.b.row_stride) held[k] = tn_vector_load_first(TN_FLOAT32, b, p.columns);
    for (int64_t i = 0; i < p.rows; i++, a += p.a.row_stride, c += p.c.row_stride) {
      tn_vector sum = {0};
      TN_UNROLLED
      for (int k = 0; k < depth; k++) sum = tn_vector_multiply_add_floats(a[k] - (tn_vector){0}, held[k], sum);
      tn_store_floats_up_to(c, sum, p.columns);
    }
  }
}

/* Gives false if the product does not suit. */
static bool try_holding(const tn_product *p, const tn_series *series) {
  if (p->columns > tn_lane_count(TN_FLOAT32) || p->a.column_stride != 1 || p->accumulate) return false;
#define DEPTH(depth) \
  case depth: \
    if ((depth) <= MOST_HELD_ROWS) multiply_by_held(p, series, depth); \
    return (depth) <= MOST_HELD_ROWS;
#define FOUR_DEPTHS(first) DEPTH(first) DEPTH((first) + 1) DEPTH((first) + 2) DEPTH((first) + 3)
  switch (p->depth) { FOUR_DEPTHS(1) FOUR_DEPTHS(5) FOUR_DEPTHS(9) FOUR_DEPTHS(13) default : return false; }
}

TN_INLINE void blocks(tn_dtype dtype, const tn_product *p, const tn_series *series) {
  if (dtype == TN_FLOAT32 && TN_REGISTER_BYTES > 16 && try_holding(p, series)) return;
  int64_t lanes = tn_lane_count(dtype), size = tn_lane_source_size(dtype), rows = p->rows;
  cursor at = {.c_row = p->c.row_stride * size,
               .a_row = p->a.row_stride * size,
               .a_column = p->a.column_stride * size,
               .b_row = p->b.row_stride * size,
               .depth = p->depth,
               .accumulate = p->accumulate};
  /* Where masks are slow, the last columns are computed twice instead, which adding to `c` does not allow. */
  bool may_overlap = !HAS_QUICK_MASKS && !p->accumulate && p->columns >= lanes;
  for (int64_t n = 0; n < series->count; n++) {
    at.c = p->c.data + n * series->c_step;
    at.a = p->a.data + n * series->a_step;
    at.b = p->b.data + n * series->b_step;
    if (HAS_QUICK_MASKS && n + 1 < series->count) {
      fetch_next(at.a, series->a_step);
      fetch_next(at.b, series->b_step);
    }
    for (int64_t left = p->columns, width; left > 0; left -= width, at.b += width * size, at.c += width * size) {
      width = left >= 2 * lanes || HAS_QUICK_MASKS || may_overlap ? tn_min(left, 2 * lanes) : tn_min(left, lanes);
      if (dtype == TN_FLOAT32 && may_overlap && left <= 3 * lanes) width = left; /* a lone register would be slow */
      int64_t covered = may_overlap ? tn_round_up(width, lanes) : width;
      at.overlap = (covered - width) * size;
      if (dtype == TN_FLOAT32 && !HAS_QUICK_MASKS && covered == 3 * lanes) strip(dtype, at, rows, 3, lanes, false);
      else if (covered == 2 * lanes) strip(dtype, at, rows, 2, lanes, false);
      else if (HAS_QUICK_MASKS && width > lanes) strip(dtype, at, rows, 2, width - lanes, true);
      else if (covered == lanes) strip(dtype, at, rows, 1, lanes, false);
      else strip(dtype, at, rows, 1, width, true);
    }
  }
}

#define DEFINE_COMPLEX_BLOCKS(dtype, T, ...) \
  static void blocks_##dtype(const tn_product *p, const tn_series *series) { \
    for (int64_t n = 0; n < series->count; n++) { \
      for (int64_t i = 0; i < p->rows; i++) { \
        const T *a = (const T *)(p->a.data + n * series->a_step) + i * p->a.row_stride; \
        const T *b = (const T *)(p->b.data + n * series->b_step); \
        T *c = (T *)(p->c.data + n * series->c_step) + i * p->c.row_stride; \
        for (int64_t j = 0; j < p->columns; j++) { \
          T sum = 0; \
          for (int64_t k = 0; k < p->depth; k++) { \
            sum += TN_COMPLEX_PRODUCT(a[k * p->a.column_stride], b[k * p->b.row_stride + j]); \
          } \
          c[j] = p->accumulate ? c[j] + sum : sum; \
        } \
      } \
    } \
  }

TN_INLINE tn_dtype compute_dtype(tn_dtype stored) { return stored == TN_FLOAT64 ? TN_FLOAT64 : TN_FLOAT32; }

static void pack_doubles(char *strips, const tn_matrix *b, int64_t depth, int64_t count) {
  enum { ROWS_AHEAD = 8 };
  int64_t b_row = b->row_stride * (int64_t)sizeof(double);
  for (int64_t k = 0; k < depth; k++) {
    const char *from = b->data + k * b_row;
    int64_t ahead = k + ROWS_AHEAD < depth ? ROWS_AHEAD * b_row : 0;
    for (int64_t n = 0; n < count; n++) {
      __builtin_prefetch(from + ahead);
      char *to = strips + (n * depth + k) * TN_STRIP_BYTES;
      TN_UNROLLED
      for (int at = 0; at < TN_STRIP_BYTES; at += TN_REGISTER_BYTES, from += TN_REGISTER_BYTES)
        tn_vector_store(to + at, tn_vector_load(TN_FLOAT64, from));
    }
    __builtin_prefetch(from - 1 + ahead);
  }
}

#ifdef TN_HAS_TRANSPOSES
/* Writes the one or two elements in each word to as many rows. */
TN_INLINE void store_widened(tn_dtype stored, float *to, int64_t stride, tn_vector words) {
  if (stored == TN_FLOAT32) {
    tn_vector_store(to, words);
    return;
  }
  tn_vector low, high;
  tn_widen_halves(stored, words, &low, &high);
  tn_vector_store(to, low);
  tn_vector_store(to + stride, high);
}

TN_INLINE void pack_transposed(tn_dtype stored, tn_matrix target, const tn_matrix *b, int64_t depth, int64_t columns) {
  enum { LINES = TN_REGISTER_BYTES / 4, STEP = 16 };
  int64_t size = tn_lane_source_size(stored), stride = b->column_stride * size, in_word = 4 / size;
  for (int64_t column = 0; column < columns; column += LINES) {
    const char *from = b->data + column * stride;
    float *to = (float *)target.data + column;
    for (int64_t at = 0; at < depth * size; at += STEP) {
      tn_vector words[4];
      tn_load_transposed(words, from + at, stride);
      TN_UNROLLED
      for (int i = 0; i < 4; i++, to += in_word * target.row_stride)
        store_widened(stored, to, target.row_stride, words[i]);
    }
  }
}

#define DEFINE_PACK_TRANSPOSED(dtype) \
  static void pack_transposed_##dtype(const tn_matrix *to, const tn_matrix *b, int64_t depth, int64_t columns) { \
    pack_transposed(dtype, *to, b, depth, columns); \
  }
#define PACK_TRANSPOSED_ENTRY(dtype) .pack_transposed[dtype] = pack_transposed_##dtype,
#define ON_TRANSPOSED_FLOATS(X) X(TN_FLOAT16) X(TN_BFLOAT16) X(TN_FLOAT32)
#else
#define ON_TRANSPOSED_FLOATS(X)
#endif

ON_TRANSPOSED_FLOATS(DEFINE_PACK_TRANSPOSED)

enum { MOST_DOTS = 12, MOST_DOT_ROWS = 3, DOT_BYTES_AHEAD = 4 << 10 };

/* Where the lines of a block of dot products start, and the bytes between them. */
typedef struct {
  const char *a, *b;
  int64_t a_row, b_column;
} dot_lines;

TN_INLINE void add_dot_step(tn_dtype stored, tn_vector *sums, dot_lines at, int64_t k, int height, int width) {
  tn_dtype dtype = compute_dtype(stored);
  tn_vector factors[MOST_DOT_ROWS];
  TN_UNROLLED
  for (int i = 0; i < height; i++)
    factors[i] = tn_vector_load(dtype, at.a + i * at.a_row + k * tn_lane_source_size(dtype));
  TN_UNROLLED
  for (int j = 0; j < width; j++) {
    tn_vector line =
        tn_vector_retyped(tn_vector_load(stored, at.b + j * at.b_column + k * tn_lane_source_size(stored)));
    TN_UNROLLED
    for (int i = 0; i < height; i++)
      sums[i * width + j] = tn_vector_multiply_add(dtype, factors[i], line, sums[i * width + j]);
  }
}

/* The dot products of `height` rows of `a` with `width` columns of `b` that are `spread` apart. */
TN_INLINE void dot_block(tn_dtype stored, const tn_product *p, int64_t row, int64_t column, int64_t spread, int height,
                         int width) {
  tn_dtype dtype = compute_dtype(stored);
  int64_t lanes = tn_lane_count(dtype), size = tn_lane_source_size(dtype), b_size = tn_lane_source_size(stored);
  int64_t whole = p->depth / lanes * lanes, line = TN_CACHE_LINE / b_size;
  dot_lines at = {element(&p->a, dtype, row, 0), element(&p->b, stored, 0, column), p->a.row_stride * size,
                  spread * p->b.column_stride * b_size};
  tn_vector totals[MOST_DOTS] = {0};
  for (int64_t k = 0; k < whole;) {
    tn_vector sums[MOST_DOTS] = {0};
    int64_t end = tn_min(whole, k + STEPS_IN_RUN * lanes);
    for (; k + line <= end; k += line) {
      TN_UNROLLED
      for (int j = 0; j < width; j++) tn_fetch(at.b + j * at.b_column, k * b_size + DOT_BYTES_AHEAD, 1);
      TN_UNROLLED
      for (int64_t step = 0; step < line; step += lanes) add_dot_step(stored, sums, at, k + step, height, width);
    }
    for (; k < end; k += lanes) add_dot_step(stored, sums, at, k, height, width);
    TN_UNROLLED
    for (int n = 0; n < height * width; n++) totals[n] = tn_vector_add(dtype, totals[n], sums[n]);
  }
  for (int j = 0; j < width; j++) {
    for (int i = 0; i < height; i++) {
      tn_vector sums = totals[i * width + j];
      if (whole < p->depth) {
        tn_vector factor = tn_vector_load_first(dtype, at.a + i * at.a_row + whole * size, p->depth - whole);
        tn_vector rest = tn_vector_load_first(stored, at.b + j * at.b_column + whole * b_size, p->depth - whole);
        sums = tn_vector_multiply_add(dtype, factor, rest, sums);
      }
      double total = tn_vector_total(dtype, sums);
      char *c = p->c.data + ((row + i) * p->c.row_stride + column + j * spread) * size;
      if (dtype == TN_FLOAT64) *(double *)c = p->accumulate ? *(double *)c + total : total;
      else *(float *)c = p->accumulate ? *(float *)c + (float)total : (float)total;
    }
  }
}

/* A block takes one column from each part of `b`. Each part is then read as one long stream, and memory serves several
   of those faster than one, or than many short ones. */
TN_INLINE void dots(tn_dtype stored, const tn_product *p) {
  int64_t spread = p->columns / 4;
  for (int64_t column = 0; column < spread; column++) {
    int64_t row = 0;
    for (; row + 3 <= p->rows && row + 4 != p->rows; row += 3) dot_block(stored, p, row, column, spread, 3, 4);
    for (; row + 2 <= p->rows; row += 2) dot_block(stored, p, row, column, spread, 2, 4);
    if (row < p->rows) dot_block(stored, p, row, column, spread, 1, 4);
  }
  for (int64_t column = 4 * spread; column < p->columns; column++) {
    for (int64_t row = 0; row < p->rows; row++) dot_block(stored, p, row, column, 0, 1, 1);
  }
}

/* Adds `count` rows of `b` from row `k`, each times its element of `a`, to `sums`. */
TN_INLINE void add_multiples(tn_dtype stored, const tn_product *p, tn_vector *sums, int64_t row, int64_t column,
                             int64_t columns, int64_t k, int count) {
  tn_dtype dtype = compute_dtype(stored);
  int64_t lanes = tn_lane_count(dtype), size = tn_lane_source_size(stored), b_row = p->b.row_stride * size;
  const char *b = p->b.data + k * b_row + column * size;
  tn_vector factors[8];
  TN_UNROLLED
  for (int i = 0; i < count; i++) factors[i] = tn_vector_repeat(dtype, element(&p->a, dtype, row, k + i));
  for (; columns >= lanes; columns -= lanes, b += lanes * size, sums++) {
    tn_vector sum = *sums;
    TN_UNROLLED
    for (int i = 0; i < count; i++)
      sum = tn_vector_multiply_add(dtype, factors[i], tn_vector_load(stored, b + i * b_row), sum);
    *sums = sum;
  }
  for (int i = 0; columns > 0 && i < count; i++) {
    *sums = tn_vector_multiply_add(dtype, factors[i], tn_vector_load_first(stored, b + i * b_row, columns), *sums);
  }
}

TN_INLINE void combinations(tn_dtype stored, const tn_product *p) {
  enum { REGISTERS = 256, RUN = 2 * STEPS_IN_RUN };
  tn_dtype dtype = compute_dtype(stored);
  int64_t lanes = tn_lane_count(dtype);
  tn_vector sums[REGISTERS];
  for (int64_t column = 0; column < p->columns; column += REGISTERS * lanes) {
    int64_t columns = tn_min(REGISTERS * lanes, p->columns - column), registers = tn_divide_up(columns, lanes);
    for (int64_t start = 0; start < p->depth; start += RUN) {
      for (int64_t row = 0; row < p->rows; row++) {
        memset(sums, 0, (size_t)registers * sizeof sums[0]);
        int64_t k = start, end = tn_min(p->depth, start + RUN);
        for (; k + 8 <= end; k += 8) add_multiples(stored, p, sums, row, column, columns, k, 8);
        for (; k < end; k++) add_multiples(stored, p, sums, row, column, columns, k, 1);
        char *c = p->c.data + (row * p->c.row_stride + column) * tn_lane_source_size(dtype);
        for (int64_t j = 0; j < registers; j++) {
          deliver(dtype, c + j * TN_REGISTER_BYTES, sums[j], columns - j * lanes, p->accumulate || start > 0);
        }
      }
    }
  }
}

#define DEFINE_BLOCKS(dtype) \
  static void blocks_##dtype(const tn_product *p, const tn_series *series) { blocks(dtype, p, series); }

#define DEFINE_FLOAT_LOOPS(dtype) \
  static void dots_##dtype(const tn_product *p) { dots(dtype, p); } \
  static void combinations_##dtype(const tn_product *p) { combinations(dtype, p); }

#define ON_STORED_FLOATS(X) X(TN_FLOAT16) X(TN_BFLOAT16) X(TN_FLOAT32) X(TN_FLOAT64)
#define ON_LANE_TYPES(X) X(TN_INT32) X(TN_INT64) X(TN_FLOAT32) X(TN_FLOAT64)

ON_LANE_TYPES(DEFINE_BLOCKS)
TN_ON_COMPLEX(DEFINE_COMPLEX_BLOCKS, )
ON_STORED_FLOATS(DEFINE_FLOAT_LOOPS)

#define UNCLAMPED(value, bound) (value)

#define DEFINE_FINISH(dtype, T, AT_LEAST, AT_MOST) \
  static void finish_##dtype(const tn_matrix *c, int64_t rows, int64_t columns, const tn_finish *finish) { \
    const tn_matrix *addend = finish->addend; \
    for (int64_t i = 0; i < rows; i++) { \
      T *restrict row = (T *)c->data + i * c->row_stride; \
      const T *terms = addend ? (const T *)addend->data + i * addend->row_stride : NULL; \
      if (terms && addend->column_stride == 0) { \
        for (int64_t j = 0; j < columns; j++) row[j] += *terms; \
      } else if (terms) { \
        for (int64_t j = 0; j < columns; j++) row[j] += terms[j]; \
      } \
      const T *low = finish->low, *high = finish->high; \
      for (int64_t j = 0; low && j < columns; j++) row[j] = AT_LEAST(row[j], *low); \
      for (int64_t j = 0; high && j < columns; j++) row[j] = AT_MOST(row[j], *high); \
    } \
  }

TN_ON_REALS(DEFINE_FINISH, TN_LARGER, TN_SMALLER)
TN_ON_COMPLEX(DEFINE_FINISH, UNCLAMPED, UNCLAMPED)

/* Products wrap, so they have the same bits with or without a sign. */
#define blocks_TN_UINT64 blocks_TN_INT64

#define ENTRIES(dtype, ...) .blocks[dtype] = blocks_##dtype, .finish[dtype] = finish_##dtype,
#define FLOAT_ENTRIES(dtype) .dots[dtype] = dots_##dtype, .combinations[dtype] = combinations_##dtype,

const tn_product_kernels TN_THIS_BUILD(tn_products) = {.pack[TN_FLOAT64] = pack_doubles,
                                                       TN_ON_NUMBERS(ENTRIES, ) ON_STORED_FLOATS(FLOAT_ENTRIES)
                                                           ON_TRANSPOSED_FLOATS(PACK_TRANSPOSED_ENTRY)};
