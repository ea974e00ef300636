#include "kernels/conv/convolution.h"

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

enum { LANES = TN_REGISTER_BYTES / sizeof(float), PANEL_BYTES = TN_PANEL * sizeof(float), LARGEST_WINDOW = 6 };

/* Six rows of two vectors fill twelve of the sixteen registers, and leave the rest for the operands. */
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = 2, DEPTHWISE_SUMS = 8 };

typedef tn_vector vector;

TN_INLINE vector load(const float *from) { return tn_vector_load(TN_FLOAT32, from); }
TN_INLINE vector splat(float value) { return value - (vector){0}; }
TN_INLINE vector multiply_add(vector a, vector b, vector sum) { return tn_vector_multiply_add(TN_FLOAT32, a, b, sum); }

/* A few windows, times the rows of weights that belong to some of the runs. */
typedef struct {
  const float *source, *weights;
  const int32_t *windows;
  const tn_run *first_run, *end_run;
  float *sums;
  bool accumulates;
  const char *ahead; /* weights that are needed next, to fetch meanwhile */
  int64_t ahead_step;
} block;

TN_INLINE void multiply_block(const block *part, int rows, int vectors) {
  vector sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
  const float *weights = part->weights;
  const char *ahead = part->ahead;
  const float *windows[BLOCK_ROWS];
  TN_UNROLLED
  for (int row = 0; row < rows; row++) windows[row] = part->source + part->windows[row];
  for (const tn_run *run = part->first_run; run < part->end_run; run++) {
#pragma GCC unroll 2
    for (int64_t k = run->start, end = k + run->length; k < end; k++, weights += TN_PANEL, ahead += part->ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      TN_UNROLLED
      for (int row = 0; row < rows; row++) {
        vector x = splat(windows[row][k]);
        TN_UNROLLED
        for (int v = 0; v < vectors; v++) sums[row][v] = multiply_add(x, load(weights + v * LANES), sums[row][v]);
      }
    }
  }
  float *target = part->sums;
  bool accumulates = part->accumulates;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++) {
      float *sum = target + row * TN_PANEL + v * LANES;
      tn_vector_store(sum, accumulates ? load(sum) + sums[row][v] : sums[row][v]);
    }
  }
}

TN_INLINE void multiply_rows(const block *part, int64_t rows, int vectors) {
  switch (rows) {
  case 1: multiply_block(part, 1, vectors); break;
  case 2: multiply_block(part, 2, vectors); break;
  case 3: multiply_block(part, 3, vectors); break;
  case 4: multiply_block(part, 4, vectors); break;
  case 5: multiply_block(part, 5, vectors); break;
  default: multiply_block(part, BLOCK_ROWS, vectors); break;
  }
}

static void multiply_columns(block part, int64_t rows, int64_t width) {
  for (; width > 0; width -= BLOCK_VECTORS * LANES) {
    if ((int)LANES < (int)TN_PANEL && width > LANES) multiply_rows(&part, rows, BLOCK_VECTORS);
    else multiply_rows(&part, rows, 1);
    part.weights += BLOCK_VECTORS * LANES;
    part.sums += BLOCK_VECTORS * LANES;
  }
}

/* Takes the weights a cacheful at a time past all the windows. Blocks are of even heights, since low ones are slow. */
static void multiply(const tn_panel_product *product) {
  const tn_run *end = product->runs + product->run_count;
  int64_t blocks = tn_divide_up(product->window_count, BLOCK_ROWS);
  int64_t height = product->window_count / blocks, taller = product->window_count % blocks;
  block part = {.source = product->source, .weights = product->weights, .end_run = product->runs};
  part.ahead_step = tn_divide_up(PANEL_BYTES, blocks);
  while (part.end_run < end) {
    int64_t depth = 0;
    for (part.first_run = part.end_run; part.end_run < end; depth += part.end_run++->length) {
      if (depth + part.end_run->length > TN_LONGEST_RUN) break;
    }
    part.windows = product->windows;
    part.sums = product->sums;
    for (int64_t i = 0; i < blocks; i++) {
      int64_t rows = height + (i < taller);
      part.ahead = (const char *)part.weights + depth * tn_min(PANEL_BYTES + i * part.ahead_step, 2 * PANEL_BYTES);
      multiply_columns(part, rows, product->width);
      part.windows += rows;
      part.sums += rows * TN_PANEL;
    }
    part.weights += depth * TN_PANEL;
    part.accumulates = true;
  }
}

TN_INLINE void multiply_depthwise_block(const tn_depthwise_product *product, int64_t first, int rows) {
  enum { VECTORS = TN_PANEL / LANES };
  vector sums[DEPTHWISE_SUMS / VECTORS][VECTORS] = {0};
  for (int64_t tap = 0; tap < product->tap_count; tap++) {
    const float *source = product->source + product->taps[tap], *weights = product->weights + tap * TN_PANEL;
    TN_UNROLLED
    for (int row = 0; row < rows; row++) {
      const float *pixel = source + product->windows[first + row];
      TN_UNROLLED
      for (int v = 0; v < VECTORS; v++) {
        sums[row][v] = multiply_add(load(pixel + v * LANES), load(weights + v * LANES), sums[row][v]);
      }
    }
  }
  float *target = product->sums + first * TN_PANEL;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) {
    TN_UNROLLED
    for (int v = 0; v < VECTORS; v++) tn_vector_store(target + row * TN_PANEL + v * LANES, sums[row][v]);
  }
}

static void multiply_depthwise(const tn_depthwise_product *product) {
  enum { ROWS = DEPTHWISE_SUMS * LANES / TN_PANEL };
  int64_t done = 0;
  for (; done + ROWS <= product->window_count; done += ROWS) multiply_depthwise_block(product, done, ROWS);
  for (; done < product->window_count; done++) multiply_depthwise_block(product, done, 1);
}

TN_INLINE vector load_some(const float *from, int64_t count) {
  return count == LANES ? load(from) : tn_vector_load_first(TN_FLOAT32, from, count);
}

/* Each vector holds `count` channels, which is less than LANES only if there is one. */
TN_INLINE void convolve_depthwise_block(const tn_depthwise_line *line, int64_t pixel, int64_t channel, int pixels,
                                        int vectors, int64_t count) {
  vector sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
  const float *weights = line->weights + (channel & -TN_PANEL) * line->tap_count + (channel & (TN_PANEL - 1));
  int64_t apart = (int)LANES < (int)TN_PANEL ? LANES : TN_PANEL * line->tap_count; /* the vectors' weights */
  const tn_tap_line *tap = line->taps, *end = tap + line->tap_count;
  do {
    const float *source = tap->first + pixel * tap->step + channel;
    TN_UNROLLED
    for (int i = 0; i < pixels; i++, source += tap->step) {
      TN_UNROLLED
      for (int v = 0; v < vectors; v++)
        sums[i][v] = multiply_add(load_some(source + v * LANES, count), load(weights + v * apart), sums[i][v]);
    }
    weights += TN_PANEL;
  } while (++tap < end);
  /* Read only now, so that they take no registers from the loop above. */
  const float *bias = line->bias + channel, *addend = line->addend;
  float low = line->low, high = line->high, *output = line->output + pixel * line->output_stride + channel;
  int64_t output_stride = line->output_stride;
  TN_UNROLLED
  for (int n = 0; n < pixels * vectors; n++) sums[n / vectors][n % vectors] += load(bias + n % vectors * LANES);
  if (addend) {
    TN_UNROLLED
    for (int n = 0; n < pixels * vectors; n++) {
      int64_t at = (pixel + n / vectors) * line->addend_stride + channel + n % vectors * LANES;
      sums[n / vectors][n % vectors] += load_some(addend + at, count);
    }
  }
  TN_UNROLLED
  for (int i = 0; i < pixels; i++, output += output_stride) {
    TN_UNROLLED
    for (int v = 0; v < vectors; v++) {
      vector result = tn_vector_clamp(sums[i][v], low, high);
      if (count == LANES) tn_vector_store(output + v * LANES, result);
      else tn_vector_store_first(TN_FLOAT32, output, result, count);
    }
  }
}

TN_INLINE void convolve_depthwise_pixels(const tn_depthwise_line *line, int64_t pixel, int pixels) {
  int64_t channel = 0;
  for (; channel + BLOCK_VECTORS * LANES <= line->channels; channel += BLOCK_VECTORS * LANES)
    convolve_depthwise_block(line, pixel, channel, pixels, BLOCK_VECTORS, LANES);
  for (; channel + LANES <= line->channels; channel += LANES)
    convolve_depthwise_block(line, pixel, channel, pixels, 1, LANES);
  if (LANES > TN_PANEL / 2 && channel < line->channels)
    convolve_depthwise_block(line, pixel, channel, pixels, 1, TN_PANEL / 2);
}

static void convolve_depthwise(const tn_depthwise_line *line) {
  for (int64_t pixel = 0, left; (left = line->count - pixel) > 0;) {
    int pixels = left >= 6 && left != 8 ? 6 : left == 5 ? 5 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    switch (pixels) {
    case 6: convolve_depthwise_pixels(line, pixel, 6); break;
    case 5: convolve_depthwise_pixels(line, pixel, 5); break;
    case 4: convolve_depthwise_pixels(line, pixel, 4); break;
    case 2: convolve_depthwise_pixels(line, pixel, 2); break;
    default: convolve_depthwise_pixels(line, pixel, 1); break;
    }
    pixel += pixels;
  }
}

/* The three transforms along one dim. They evaluate at 0, 1, -1, then 2 and -2 for the larger tile, and infinity. */
TN_INLINE void transform_weights(int tile, const vector *taps, vector *points) {
  vector ends = taps[0] + taps[2];
  points[tile + 1] = taps[2];
  if (tile == 2) {
    points[0] = taps[0];
    points[1] = (ends + taps[1]) / 2;
    points[2] = (ends - taps[1]) / 2;
    return;
  }
  vector even = taps[0] + 4 * taps[2];
  points[0] = taps[0] / 4;
  points[1] = (ends + taps[1]) / -6;
  points[2] = (ends - taps[1]) / -6;
  points[3] = (even + 2 * taps[1]) / 24;
  points[4] = (even - 2 * taps[1]) / 24;
}

TN_INLINE void transform_window(int tile, const vector *x, vector *points) {
  if (tile == 2) {
    points[0] = x[0] - x[2];
    points[1] = x[1] + x[2];
    points[2] = x[2] - x[1];
    points[3] = x[3] - x[1];
    return;
  }
  vector even_at_1 = multiply_add(splat(-4), x[2], x[4]), odd_at_1 = multiply_add(splat(-4), x[1], x[3]);
  vector even_at_2 = x[4] - x[2], half_odd_at_2 = x[3] - x[1];
  points[0] = multiply_add(splat(4), x[0] - x[2], even_at_2);
  points[1] = even_at_1 + odd_at_1;
  points[2] = even_at_1 - odd_at_1;
  points[3] = multiply_add(splat(2), half_odd_at_2, even_at_2);
  points[4] = multiply_add(splat(-2), half_odd_at_2, even_at_2);
  points[5] = multiply_add(splat(-4), half_odd_at_2, x[5] - x[3]);
}

TN_INLINE void transform_points(int tile, const vector *points, vector *y) {
  vector even_at_1 = points[1] + points[2], odd_at_1 = points[1] - points[2];
  if (tile == 2) {
    y[0] = points[0] + even_at_1;
    y[1] = odd_at_1 + points[3];
    return;
  }
  vector even_at_2 = points[3] + points[4], odd_at_2 = points[3] - points[4];
  y[0] = points[0] + even_at_1 + even_at_2;
  y[1] = multiply_add(splat(2), odd_at_2, odd_at_1);
  y[2] = multiply_add(splat(4), even_at_2, even_at_1);
  y[3] = multiply_add(splat(8), odd_at_2, odd_at_1) + points[5];
}

typedef void (*transform)(int tile, const vector *from, vector *to);

/* A square of vectors in memory. */
typedef struct {
  float *data;
  int side;
  int64_t row_stride, column_stride;
} square;

/* Applies a transform down the columns and along the rows. Gives the sum of the results. */
TN_INLINE vector transform_square(transform along, int tile, square from, square to) {
  vector columns[LARGEST_WINDOW][LARGEST_WINDOW], line[LARGEST_WINDOW], total = {0};
  TN_UNROLLED
  for (int column = 0; column < from.side; column++) {
    TN_UNROLLED
    for (int i = 0; i < from.side; i++) line[i] = load(from.data + i * from.row_stride + column * from.column_stride);
    along(tile, line, columns[column]);
  }
  TN_UNROLLED
  for (int row = 0; row < to.side; row++) {
    vector results[LARGEST_WINDOW];
    TN_UNROLLED
    for (int i = 0; i < from.side; i++) line[i] = columns[i][row];
    along(tile, line, results);
    TN_UNROLLED
    for (int i = 0; i < to.side; i++) {
      tn_vector_store(to.data + row * to.row_stride + i * to.column_stride, results[i]);
      total += results[i];
    }
  }
  return total;
}

static inline square square_of_points(int tile, const float *points, int64_t stride) {
  return (square){(float *)points, tile + 2, (tile + 2) * stride, stride};
}

static void weights_to_points(int tile, const float *taps, int64_t channels, float *points) {
  int64_t stride = channels * TN_PANEL;
  for (int64_t i = 0; i < stride; i += LANES) {
    square from = {(float *)taps + i, 3, 3 * stride, stride};
    if (tile == 2) transform_square(transform_weights, 2, from, square_of_points(2, points + i, stride));
    else transform_square(transform_weights, 4, from, square_of_points(4, points + i, stride));
  }
}

TN_INLINE void window_to_points_of(int tile, tn_winograd_layout layout, const float *window, int64_t channels,
                                   float *points) {
  for (int64_t i = 0; i < channels; i += LANES) {
    square from = {(float *)window + i, tile + 2, layout.row_stride, layout.pixel_stride};
    transform_square(transform_window, tile, from, square_of_points(tile, points + i, layout.point_stride));
  }
}

static void window_to_points(const tn_winograd_layout *layout, const float *window, int64_t channels, float *points) {
  if (layout->tile == 2) window_to_points_of(2, *layout, window, channels, points);
  else window_to_points_of(4, *layout, window, channels, points);
}

TN_INLINE bool points_to_tile_of(int tile, tn_winograd_layout layout, const float *points, float *output) {
  vector total = {0};
  for (int i = 0; i < TN_PANEL; i += LANES) {
    square to = {output + i, tile, layout.row_stride, layout.pixel_stride};
    total += transform_square(transform_points, tile, square_of_points(tile, points + i, layout.point_stride), to);
  }
  return __builtin_isfinite(tn_vector_total(TN_FLOAT32, total));
}

static bool points_to_tile(const tn_winograd_layout *layout, const float *points, float *tile) {
  return layout->tile == 2 ? points_to_tile_of(2, *layout, points, tile) : points_to_tile_of(4, *layout, points, tile);
}

static void finish(const tn_panel_finish *given) {
  tn_panel_finish line = *given;
  for (int64_t pixel = 0; pixel < line.count; pixel++) {
    TN_UNROLLED
    for (int i = 0; i < TN_PANEL; i += LANES) {
      vector value = load(line.sums + pixel * TN_PANEL + i) + load(line.bias + i);
      if (line.addend) value += load(line.addend + pixel * line.addend_stride + i);
      tn_vector_store(line.output + pixel * line.output_stride + i, tn_vector_clamp(value, line.low, line.high));
    }
  }
}

const tn_convolution_kernels TN_THIS_BUILD(tn_convolution) = {
    multiply, multiply_depthwise, convolve_depthwise, weights_to_points, window_to_points, points_to_tile, finish,
};
