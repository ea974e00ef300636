#include "kernels/conv/finishing.h"

enum { LANES = TN_FLOAT_LANES };

/* The sums of a block fill three quarters of the registers, and leave the rest for the operands. */
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = TN_REGISTER_COUNT / 8, NARROW_ROWS = 8 };
enum { WIDEST_PANEL = BLOCK_VECTORS * LANES > TN_PANEL ? BLOCK_VECTORS *LANES : TN_PANEL };

TN_INLINE void finish_rows(const tn_finishing *finishing, const float *sums, int64_t width, const int64_t *pixels,
                           int rows) {
  int64_t stride = tn_round_up(width, TN_PANEL);
  for (int64_t channel = 0; channel < width; channel += LANES) {
    tn_vector column[NARROW_ROWS];
    TN_UNROLLED
    for (int i = 0; i < rows; i++) column[i] = tn_load_floats(sums + i * stride + channel);
    if (width - channel >= LANES) tn_finish_registers(finishing, column, rows, 1, pixels, channel, LANES);
    else tn_finish_registers(finishing, column, rows, 1, pixels, channel, width - channel);
  }
}

static void finish(const tn_finishing *given, const float *sums, int64_t width, const int64_t *pixels, int64_t count) {
  tn_finishing finishing = *given; /* which no store can then change */
  for (int64_t rows; count > 0; count -= rows, pixels += rows, sums += rows * tn_round_up(width, TN_PANEL)) {
    rows = count >= 8 ? 8 : count >= 6 ? 6 : count >= 4 ? 4 : 1;
    if (rows == 8) finish_rows(&finishing, sums, width, pixels, 8);
    else if (rows == 6) finish_rows(&finishing, sums, width, pixels, 6);
    else if (rows == 4) finish_rows(&finishing, sums, width, pixels, 4);
    else finish_rows(&finishing, sums, width, pixels, 1);
    if (finishing.gate) finishing.gate(finishing.output, pixels, rows, width);
  }
}

/* A few windows, times the rows of weights that belong to some of the runs. */
typedef struct {
  const float *source, *weights;
  const int64_t *windows, *pixels;
  const tn_run *first_run, *end_run;
  int64_t step; /* within a run */
  float *sums;
  bool accumulates;
  const tn_finishing *finishing; /* or NULL, to leave the results in `sums` */
  int64_t width;
  const char *ahead; /* weights that are needed next, to fetch meanwhile */
  int64_t ahead_step;
} block;

TN_INLINE void deliver(const block *part, int64_t channel, tn_vector *sums, int rows, int vectors) {
  int64_t stride = tn_round_up(vectors * LANES, TN_PANEL);
  float *partial = part->sums + channel;
  if (part->accumulates) TN_FOR_EACH_SUM(at) sums[at] += tn_load_floats(partial + i * stride + v * LANES);
  if (part->finishing) {
    int64_t last = part->width - channel - (vectors - 1) * LANES;
    tn_finish_registers(part->finishing, sums, rows, vectors, part->pixels, channel, last);
  } else {
    TN_FOR_EACH_SUM(at) tn_vector_store(partial + i * stride + v * LANES, sums[at]);
  }
}

TN_INLINE void multiply_block(const block *part, int64_t channel, int rows, int vectors) {
  int64_t stride = tn_round_up(vectors * LANES, TN_PANEL), ahead_step = part->ahead_step, step = part->step;
  tn_vector sums[NARROW_ROWS * BLOCK_VECTORS];
  TN_FOR_EACH_SUM(at) sums[at] = (tn_vector){0};
  const float *weights = part->weights + channel, *windows[NARROW_ROWS];
  const char *ahead = part->ahead;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) windows[row] = part->source + part->windows[row];
  const tn_run *run = part->first_run;
  do {
    int64_t k = run->start, end = k + run->length * step;
    do {
      __builtin_prefetch(ahead, 0, 2);
      tn_vector line[BLOCK_VECTORS];
      TN_UNROLLED
      for (int v = 0; v < vectors; v++) line[v] = tn_load_floats(weights + v * LANES);
      TN_FOR_EACH_SUM(at) sums[at] = tn_vector_multiply_add_floats(tn_splat(windows[i][k]), line[v], sums[at]);
      weights += stride;
      ahead += ahead_step;
    } while ((k += step) != end);
  } while (++run < part->end_run);
  deliver(tn_hidden_address(part), channel, sums, rows, vectors);
}

typedef void (*block_loop)(const block *part, int64_t channel);

#define DEFINE_BLOCK(rows, vectors) \
  static void block_##rows##_##vectors(const block *part, int64_t channel) { \
    if ((vectors) < BLOCK_VECTORS || ((vectors) == BLOCK_VECTORS && (rows) <= BLOCK_ROWS)) \
      multiply_block(part, channel, rows, vectors); \
  }
#define BLOCK_ENTRY(rows, vectors) [(vectors)-1][(rows)-1] = block_##rows##_##vectors,
#define ON_HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define ON_SHAPES(X) ON_HEIGHTS(X, 1) ON_HEIGHTS(X, 2) ON_HEIGHTS(X, 3) ON_HEIGHTS(X, 4)

ON_SHAPES(DEFINE_BLOCK)
static const block_loop block_loops[4][NARROW_ROWS] = {ON_SHAPES(BLOCK_ENTRY)};

static void multiply_columns(const block *part, int64_t rows) {
  for (int64_t channel = 0; channel < part->width; channel += (int64_t)BLOCK_VECTORS * LANES) {
    block_loops[tn_min(tn_divide_up(part->width - channel, LANES), BLOCK_VECTORS) - 1][rows - 1](part, channel);
  }
}

/* Starts fetching what the epilogue will need for some pixels. */
static void fetch_pixels(const tn_finishing *finishing, const int64_t *pixels, int64_t count, int64_t width) {
  for (int64_t i = 0; i < count; i++) {
    for (int64_t channel = 0; channel < width; channel += TN_CACHE_LINE / sizeof(float)) {
      __builtin_prefetch(finishing->output + pixels[i] + channel, 0, 2);
      if (finishing->addend) __builtin_prefetch(finishing->addend + pixels[i] + channel, 0, 2);
    }
  }
}

/* Takes the weights a part at a time past all the windows. Blocks are of even heights, since low ones are slow. */
static void multiply(const tn_panel_product *product) {
  const tn_run *end = product->runs + product->run_count;
  int64_t width = product->width, stride = tn_round_up(width, TN_PANEL), row_bytes = stride * (int64_t)sizeof(float);
  int64_t blocks = tn_divide_up(product->window_count, width <= (BLOCK_VECTORS - 1) * LANES ? NARROW_ROWS : BLOCK_ROWS);
  int64_t height = product->window_count / blocks, taller = product->window_count % blocks;
  block part = {.source = product->source, .weights = product->weights, .width = width, .end_run = product->runs};
  part.accumulates = product->accumulates;
  part.step = product->gap + 1;
  part.ahead_step = tn_min(tn_divide_up(row_bytes, blocks), TN_CACHE_LINE);
  while (part.end_run < end) {
    int64_t depth = 0;
    for (part.first_run = part.end_run; part.end_run < end; depth += part.end_run++->length) {
      if (depth + part.end_run->length > TN_LONGEST_RUN) break;
    }
    const tn_finishing *finishing = part.finishing = part.end_run == end ? product->finishing : NULL;
    for (int64_t i = 0, done = 0, rows; i < blocks; i++, done += rows) {
      rows = height + (i < taller);
      part.windows = product->windows + done;
      part.sums = product->sums + done * stride;
      part.ahead = (const char *)part.weights + depth * tn_min(row_bytes + i * part.ahead_step, 2 * row_bytes);
      part.pixels = finishing ? product->pixels + done : NULL;
      if (finishing) fetch_pixels(finishing, part.pixels, rows, width);
      multiply_columns(&part, rows);
      if (finishing && finishing->gate) finishing->gate(finishing->output, part.pixels, rows, width);
    }
    part.weights += depth * stride;
    part.accumulates = true;
  }
}

const tn_panel_kernels TN_THIS_BUILD(tn_panels) = {LANES, WIDEST_PANEL, multiply, finish};
