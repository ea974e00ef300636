#include "kernels/conv/winograd.h"

#include "kernels/conv/finishing.h"

enum { LANES = TN_FLOAT_LANES, LARGEST_WINDOW = 6 };

typedef tn_vector vector;

TN_INLINE vector multiply_add(vector a, vector b, vector sum) { return tn_vector_multiply_add_floats(a, b, sum); }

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
  vector even_at_1 = multiply_add(tn_splat(-4), x[2], x[4]), odd_at_1 = multiply_add(tn_splat(-4), x[1], x[3]);
  vector even_at_2 = x[4] - x[2], half_odd_at_2 = x[3] - x[1];
  points[0] = multiply_add(tn_splat(4), x[0] - x[2], even_at_2);
  points[1] = even_at_1 + odd_at_1;
  points[2] = even_at_1 - odd_at_1;
  points[3] = multiply_add(tn_splat(2), half_odd_at_2, even_at_2);
  points[4] = multiply_add(tn_splat(-2), half_odd_at_2, even_at_2);
  points[5] = multiply_add(tn_splat(-4), half_odd_at_2, x[5] - x[3]);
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
  y[1] = multiply_add(tn_splat(2), odd_at_2, odd_at_1);
  y[2] = multiply_add(tn_splat(4), even_at_2, even_at_1);
  y[3] = multiply_add(tn_splat(8), odd_at_2, odd_at_1) + points[5];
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
    for (int i = 0; i < from.side; i++)
      line[i] = tn_load_floats(from.data + i * from.row_stride + column * from.column_stride);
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

static void weights_to_points(int tile, const float *taps, int64_t stride, float *points) {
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

TN_INLINE bool points_to_tile_of(int tile, tn_winograd_layout layout, const float *points, float *output,
                                 int64_t channels) {
  vector total = {0};
  for (int64_t i = 0; i < channels; i += LANES) {
    square to = {output + i, tile, layout.row_stride, layout.pixel_stride};
    total += transform_square(transform_points, tile, square_of_points(tile, points + i, layout.point_stride), to);
  }
  return __builtin_isfinite(tn_vector_total(TN_FLOAT32, total));
}

static bool points_to_tile(const tn_winograd_layout *layout, const float *points, float *tile, int64_t channels) {
  return layout->tile == 2 ? points_to_tile_of(2, *layout, points, tile, channels)
                           : points_to_tile_of(4, *layout, points, tile, channels);
}

const tn_winograd_kernels TN_THIS_BUILD(tn_winograd) = {weights_to_points, window_to_points, points_to_tile};
