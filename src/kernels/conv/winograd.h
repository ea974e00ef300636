/* The transforms of Winograd's F(tile x tile, 3x3), for a tile of 2 or 4. A window becomes (tile + 2)^2 points. */
#ifndef TN_KERNELS_CONV_WINOGRAD_H
#define TN_KERNELS_CONV_WINOGRAD_H

#include "kernels/conv/panels.h"

/* Strides count floats. */
typedef struct {
  int tile;
  int64_t point_stride, row_stride, pixel_stride;
} tn_winograd_layout;

typedef struct {
  /* From a panel's 9 taps to its points. Each has `count` floats. */
  void (*weights_to_points)(int tile, const float *taps, int64_t count, float *points);

  /* May read and write as far as `channels` rounded up to a multiple of TN_PANEL. */
  void (*window_to_points)(const tn_winograd_layout *layout, const float *window, int64_t channels, float *points);

  /* Makes a tile of a panel's channels, and tells whether all of it is finite. */
  bool (*points_to_tile)(const tn_winograd_layout *layout, const float *points, float *tile, int64_t channels);
} tn_winograd_kernels;

TN_DECLARE_BUILDS(tn_winograd_kernels, tn_winograd);

#endif
