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
    if (width - channel >= LANES) tn_finish_registers(finishing, column, rows, pixels, channel, LANES);
    else tn_finish_registers(finishing, column, rows, pixels, channel, width - channel);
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
    if (finishing.gate) tn_apply_gate(&finishing, pixels, rows, width);
  }
}

/* A few windows, times the rows of weights that belong to some of the runs. */
typedef struct {
  const float *source, *weights;
  const int64_t *windows;
  const tn_run *first_run, *end_run;
  float *sums;
  bool accumulates;
  const char *ahead; /* weights that are needed next, to fetch meanwhile */
  int64_t ahead_step;
} block;

TN_INLINE void multiply_block(const block *part, int rows, int vectors) {
  int64_t stride = tn_round_up(vectors * LANES, TN_PANEL), ahead_step = part->ahead_step;
  tn_vector sums[NARROW_ROWS][BLOCK_VECTORS] = {0};
  const float *weights = part->weights, *windows[NARROW_ROWS];
  const char *ahead = part->ahead;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) windows[row] = part->source + part->windows[row];
  const tn_run *run = part->first_run;
  do {
    int64_t k = run->start, end = k + run->length;
    do {
      __builtin_prefetch(ahead, 0, 2);
      tn_vector line[BLOCK_VECTORS];
      TN_UNROLLED
      for (int v = 0; v < vectors; v++) line[v] = tn_load_floats(weights + v * LANES);
      TN_UNROLLED
      for (int row = 0; row < rows; row++) {
        tn_vector x = tn_splat(windows[row][k]);
        TN_UNROLLED
        for (int v = 0; v < vectors; v++) sums[row][v] = tn_vector_multiply_add_floats(x, line[v], sums[row][v]);
      }
      weights += stride;
      ahead += ahead_step;
    } while (++k < end);
  } while (++run < part->end_run);
  float *target = part->sums;
  bool accumulates = part->accumulates;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++) {
      float *sum = target + row * stride + v * LANES;
      tn_vector_store(sum, accumulates ? tn_load_floats(sum) + sums[row][v] : sums[row][v]);
    }
  }
}

TN_INLINE void multiply_rows(const block *part, int64_t rows, int vectors) {
  if (vectors < BLOCK_VECTORS && rows > BLOCK_ROWS) {
    return rows == 7 ? multiply_block(part, 7, vectors) : multiply_block(part, NARROW_ROWS, vectors);
  }
  switch (rows) {
  case 1: return multiply_block(part, 1, vectors);
  case 2: return multiply_block(part, 2, vectors);
  case 3: return multiply_block(part, 3, vectors);
  case 4: return multiply_block(part, 4, vectors);
  case 5: return multiply_block(part, 5, vectors);
  default: return multiply_block(part, BLOCK_ROWS, vectors);
  }
}

__attribute__((noinline)) static void multiply_vectors(const block *part, int64_t rows, int64_t vectors) {
  if (vectors == 1) multiply_rows(part, rows, 1);
  else if (BLOCK_VECTORS > 2 && vectors == 2) multiply_rows(part, rows, 2);
  else if (BLOCK_VECTORS > 3 && vectors == 3) multiply_rows(part, rows, BLOCK_VECTORS - 1);
  else multiply_rows(part, rows, BLOCK_VECTORS);
}

static void multiply_columns(block *part, int64_t rows, int64_t width) {
  multiply_vectors(part, rows, tn_divide_up(width, LANES));
  if (width <= BLOCK_VECTORS * LANES) return;
  block rest = *part;
  rest.weights += BLOCK_VECTORS * LANES;
  rest.sums += BLOCK_VECTORS * LANES;
  multiply_vectors(&rest, rows, tn_divide_up(width, LANES) - BLOCK_VECTORS);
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
  block part = {.source = product->source, .weights = product->weights, .end_run = product->runs};
  part.accumulates = product->accumulates;
  part.ahead_step = tn_min(tn_divide_up(row_bytes, blocks), TN_CACHE_LINE);
  while (part.end_run < end) {
    int64_t depth = 0;
    for (part.first_run = part.end_run; part.end_run < end; depth += part.end_run++->length) {
      if (depth + part.end_run->length > TN_LONGEST_RUN) break;
    }
    bool finishes = product->finishing && part.end_run == end;
    for (int64_t i = 0, done = 0, rows; i < blocks; i++, done += rows) {
      rows = height + (i < taller);
      part.windows = product->windows + done;
      part.sums = product->sums + (finishes && !part.accumulates ? 0 : done * stride);
      part.ahead = (const char *)part.weights + depth * tn_min(row_bytes + i * part.ahead_step, 2 * row_bytes);
      if (finishes) fetch_pixels(product->finishing, product->pixels + done, rows, width);
      multiply_columns(&part, rows, width);
      if (finishes) finish(product->finishing, part.sums, width, product->pixels + done, rows);
    }
    part.weights += depth * stride;
    part.accumulates = true;
  }
}

const tn_panel_kernels TN_THIS_BUILD(tn_panels) = {LANES, WIDEST_PANEL, multiply, finish};
