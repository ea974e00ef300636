#include "kernels/linalg/packed.h"

#include "kernels/simd/vector.h"

/* The sums of a block fill three quarters of the registers, and leave the rest for the operands. */
enum {
  LANES = TN_REGISTER_BYTES / sizeof(float),
  MOST_SUMS = TN_REGISTER_COUNT * 3 / 4,
  USUAL_ROWS = 6,
  MOST_ROWS = MOST_SUMS > 12 ? 8 : USUAL_ROWS, /* in a narrow block; each row also takes a register for its address */
  MOST_VECTORS = MOST_SUMS / USUAL_ROWS,
  WIDTH = MOST_VECTORS * LANES > TN_PACKED_UNIT ? MOST_VECTORS *LANES : TN_PACKED_UNIT,
  FRACTION_BITS = 16,
  LONE_ROW_VECTORS = 8, /* enough sums to hide the latency of adding to one */
};

/* Some columns of a product. */
typedef struct {
  const tn_product *product;
  const tn_finish *finish;
  const float *weights; /* where the product starts in those columns */
  int64_t panel_size, column;
  int64_t last;      /* the lanes that count in the last register of a row */
  const char *ahead; /* each step fetches one of the lines from here on, and moves on by a fraction of a line */
  int64_t between_lines, lines_per_step;
} strip;

#define FOR_EACH_SUM(i, v) \
  TN_UNROLLED \
  for (int i = 0; i < rows; i++) TN_UNROLLED \
  for (int v = 0; v < vectors; v++)

TN_INLINE float *element(const tn_matrix *matrix, int64_t row, int64_t column) {
  return (float *)matrix->data + row * matrix->row_stride + column;
}

TN_INLINE void add_block(tn_vector *sums, const float *terms, int64_t stride, int rows, int vectors, int64_t last) {
  FOR_EACH_SUM(i, v)
  sums[i * vectors + v] += tn_load_floats_up_to(terms + i * stride + v * LANES, v < vectors - 1 ? LANES : last);
}

TN_INLINE void deliver(const strip *at, int64_t row, tn_vector *sums, int rows, int vectors) {
  const tn_finish *finish = at->finish;
  float *c = element(&at->product->c, row, at->column);
  int64_t stride = at->product->c.row_stride, last = at->last;
  if (at->product->accumulate) add_block(sums, c, stride, rows, vectors, last);
  if (finish && finish->addend)
    add_block(sums, element(finish->addend, row, at->column), finish->addend->row_stride, rows, vectors, last);
  if (finish && (finish->low || finish->high)) {
    float low = finish->low ? *(const float *)finish->low : -INFINITY;
    float high = finish->high ? *(const float *)finish->high : INFINITY;
    FOR_EACH_SUM(i, v) sums[i * vectors + v] = tn_vector_clamp(sums[i * vectors + v], low, high);
  }
  FOR_EACH_SUM(i, v)
  tn_store_floats_up_to(c + i * stride + v * LANES, sums[i * vectors + v], v < vectors - 1 ? LANES : last);
}

TN_INLINE void multiply_block(const strip *at, int64_t row, int rows, int vectors) {
  const tn_product *p = at->product;
  const int64_t row_length = tn_min(WIDTH, tn_round_up((int64_t)vectors * LANES, TN_PACKED_UNIT));
  const float *weights = at->weights, *end = weights + p->depth * row_length, *a[MOST_ROWS];
  int64_t k = 0, step = p->a.column_stride, fetched = 0, panel_size = at->panel_size;
  TN_UNROLLED
  for (int i = 0; i < rows; i++) a[i] = tn_hidden_address(element(&p->a, row + i, 0));
  tn_vector sums[MOST_SUMS];
  FOR_EACH_SUM(i, v) sums[i * vectors + v] = (tn_vector){0};
  do {
    __builtin_prefetch(at->ahead + (fetched >> FRACTION_BITS) * at->between_lines, 0, 2);
    tn_vector line[LONE_ROW_VECTORS];
    TN_UNROLLED
    for (int v = 0; v < vectors; v++)
      line[v] = tn_vector_load(TN_FLOAT32, weights + v * LANES / WIDTH * panel_size + v * LANES % WIDTH);
    FOR_EACH_SUM(i, v) {
      sums[i * vectors + v] = tn_vector_multiply_add_floats(a[i][k] - (tn_vector){0}, line[v], sums[i * vectors + v]);
    }
    k += step;
    fetched += at->lines_per_step;
    weights += row_length;
  } while (weights != end);
  deliver(tn_hidden_address(at), row, sums, rows, vectors);
}

typedef void (*block_loop)(const strip *at, int64_t row);

#define DEFINE_BLOCK(rows, vectors) \
  static void block_##rows##_##vectors(const strip *at, int64_t row) { \
    if ((rows) <= MOST_ROWS && (vectors) <= MOST_VECTORS && (rows) * (vectors) <= MOST_SUMS) \
      multiply_block(at, row, rows, vectors); \
  }
#define BLOCK_ENTRY(rows, vectors) [(vectors)-1][(rows)-1] = block_##rows##_##vectors,
#define ON_HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define ON_SHAPES(X) ON_HEIGHTS(X, 1) ON_HEIGHTS(X, 2) ON_HEIGHTS(X, 3) ON_HEIGHTS(X, 4)

ON_SHAPES(DEFINE_BLOCK)
static const block_loop blocks[4][8] = {ON_SHAPES(BLOCK_ENTRY)};

TN_INLINE void fetch_rows(const tn_matrix *matrix, int64_t row, int64_t count, int64_t column) {
  for (int64_t i = row; i < row + count; i++)
    tn_fetch(element(matrix, i, column), 0, (int64_t)MOST_VECTORS * TN_REGISTER_BYTES);
}

/* Blocks are of even heights, since low ones are slow. Each fetches its share of `ahead`. */
static void multiply_strip(strip *at, int64_t vectors, tn_region ahead) {
  const tn_product *p = at->product;
  const tn_matrix *addend = at->finish ? at->finish->addend : NULL;
  int64_t count =
      vectors * MOST_ROWS <= MOST_SUMS ? tn_divide_up(p->rows, MOST_ROWS) : tn_divide_up(p->rows, USUAL_ROWS);
  int64_t height = p->rows / count, taller = p->rows % count;
  /* One piece is fetched along its lines. Several are fetched across, a line of each, in as many passes. */
  bool is_one = ahead.count <= 1;
  int64_t lines = tn_divide_up(ahead.bytes, TN_CACHE_LINE), passes = is_one ? 1 : tn_min(lines, count);
  int64_t blocks_in_pass = count / passes, in_block = tn_divide_up(is_one ? lines : ahead.count, blocks_in_pass);
  at->between_lines = is_one ? TN_CACHE_LINE : ahead.stride;
  at->lines_per_step = (in_block << FRACTION_BITS) / p->depth;
  const char *first = ahead.count > 0 ? ahead.first : (const char *)at->weights;
  for (int64_t i = 0, row = 0, pass = 0, part = 0; i < count; i++) {
    int64_t rows = height + (i < taller);
    at->ahead = first + pass * (lines / passes) * TN_CACHE_LINE + part * in_block * at->between_lines;
    if (++part == blocks_in_pass) part = 0, pass++;
    fetch_rows(&p->c, row, rows, at->column);
    if (addend && addend->row_stride != 0) fetch_rows(addend, row, rows, at->column);
    blocks[vectors - 1][rows - 1](at, row);
    row += rows;
  }
}

/* Takes several panels at once, and gives the first column that is left. */
static int64_t multiply_lone_row(strip at, const tn_packed_side *packed) {
  enum { COLUMNS = LONE_ROW_VECTORS * LANES };
  for (at.last = LANES; at.column + COLUMNS <= at.product->columns; at.column += COLUMNS) {
    at.weights = packed->data + at.column * packed->depth + packed->first_step * WIDTH;
    at.ahead = (const char *)at.weights;
    multiply_block(&at, 0, 1, LONE_ROW_VECTORS);
  }
  return at.column;
}

/* What to fetch during the panel at a column: a share of the pieces, or else whatever comes next. */
static tn_region ahead_at(const tn_product *p, const float *weights, int64_t panel_size, int64_t column,
                          tn_region ahead) {
  if (ahead.count <= 1) {
    tn_region next_panel = {(const char *)(weights + panel_size), p->depth * WIDTH * (int64_t)sizeof(float), 1, 0};
    return column + WIDTH < p->columns ? next_panel : ahead;
  }
  int64_t share = tn_divide_up(ahead.count, tn_divide_up(p->columns, WIDTH)), done = column / WIDTH * share;
  return (tn_region){ahead.first + done * ahead.stride, ahead.bytes, tn_min(share, ahead.count - done), ahead.stride};
}

static void multiply(const tn_product *p, const tn_packed_side *packed, const tn_finish *finish, tn_region ahead) {
  enum { COLUMNS = MOST_VECTORS * LANES };
  strip at = {p, finish, .panel_size = packed->depth * WIDTH};
  for (int64_t first = p->rows == 1 ? multiply_lone_row(at, packed) : 0; first < p->columns; first += WIDTH) {
    int64_t end = tn_min(first + WIDTH, p->columns);
    at.weights = packed->data + first * packed->depth + packed->first_step * tn_round_up(end - first, TN_PACKED_UNIT);
    tn_region own = ahead_at(p, at.weights, at.panel_size, first, ahead);
    for (at.column = first; at.column < end; at.column += COLUMNS, at.weights += COLUMNS) {
      int64_t columns = tn_min(COLUMNS, end - at.column), vectors = tn_divide_up(columns, LANES);
      at.last = columns - (vectors - 1) * LANES;
      multiply_strip(&at, vectors, own);
    }
  }
}

const tn_packed_kernels TN_THIS_BUILD(tn_packed) = {WIDTH, LANES, multiply};
