/* The float32 loops of convolution. Channels lie innermost, and output channels come in panels of TN_PANEL. */
#ifndef TN_KERNELS_CONV_CONVOLUTION_H
#define TN_KERNELS_CONV_CONVOLUTION_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/build.h"

enum {
  TN_PANEL = 16,
  TN_LONGEST_RUN = 256, /* so many rows of a panel stay in the first-level cache */
};

/* Consecutive floats, counted from the start of a window. */
typedef struct {
  int32_t start, length;
} tn_run;

/* Multiplies windows of `source` by a panel of weights, which has a row for each float of the runs. */
typedef struct {
  const float *source;
  const int32_t *windows; /* where each starts in `source` */
  int64_t window_count;
  const tn_run *runs;
  int64_t run_count;
  const float *weights;
  int64_t width; /* the columns that matter; the others of `sums` may be left as they are */
  float *sums;   /* a row for each window */
} tn_panel_product;

/* Lane by lane, sums[i] is the sum over j of source[windows[i] + taps[j]] * weights[j]. Each is a panel wide. */
typedef struct {
  const float *source, *weights;
  const int32_t *windows, *taps;
  int64_t window_count, tap_count;
  float *sums;
} tn_depthwise_product;

/* Winograd's F(tile x tile, 3x3), for a tile of 2 or 4, turns a window into (tile + 2)^2 points.
   Strides count floats. */
typedef struct {
  int tile;
  int64_t point_stride, row_stride, pixel_stride;
} tn_winograd_layout;

/* Writes clamp(sums + bias + addend) for a line of pixels, a whole panel each. NaN passes the clamp. */
typedef struct {
  float bias[TN_PANEL], low, high;
  const float *sums, *addend; /* `addend` may be NULL */
  float *output;              /* may be `sums` */
  int64_t count, addend_stride, output_stride;
} tn_panel_finish;

/* What one tap reads for a line of pixels. */
typedef struct {
  const float *first;
  int64_t step;
} tn_tap_line;

/* A depthwise convolution and its epilogue for a line of pixels, whose channels are dense in every array. */
typedef struct {
  const tn_tap_line *taps;
  const float *weights;       /* [panel, tap, TN_PANEL] */
  const float *bias, *addend; /* `addend` may be NULL */
  float *output;
  float low, high;
  int64_t tap_count, count, addend_stride, output_stride;
  int64_t channels; /* a multiple of half a panel */
} tn_depthwise_line;

typedef struct {
  void (*multiply)(const tn_panel_product *product);
  void (*multiply_depthwise)(const tn_depthwise_product *product);
  void (*convolve_depthwise)(const tn_depthwise_line *line);

  /* From a panel's 9 taps of `channels` rows each to its points. */
  void (*weights_to_points)(int tile, const float *taps, int64_t channels, float *points);

  /* May read and write as far as `channels` rounded up to a whole panel. */
  void (*window_to_points)(const tn_winograd_layout *layout, const float *window, int64_t channels, float *points);

  /* Makes a tile of a panel, and tells whether all of it is finite. */
  bool (*points_to_tile)(const tn_winograd_layout *layout, const float *points, float *tile);

  void (*finish)(const tn_panel_finish *line);
} tn_convolution_kernels;

TN_DECLARE_BUILDS(tn_convolution_kernels, tn_convolution);

#endif
