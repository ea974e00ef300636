/* Reads an image at arbitrary points. */
#ifndef TN_KERNELS_NN_GRID_SAMPLE_H
#define TN_KERNELS_NN_GRID_SAMPLE_H

#include "kernels/loop.h"

enum { TN_GRID_POINTS = 128 }; /* the most that one call of a loop takes */

/* Both are numbered as in PyTorch. */
typedef enum { TN_GRID_BILINEAR, TN_GRID_NEAREST, TN_GRID_BICUBIC } tn_grid_interpolation;
typedef enum { TN_GRID_ZEROS, TN_GRID_BORDER, TN_GRID_REFLECTION } tn_grid_padding;

typedef struct {
  tn_grid_interpolation interpolation;
  tn_grid_padding padding;
  bool aligns_corners;
  int64_t channels, height, width; /* of the image, which is dense. Its sides are from 1 to 2^30. */
  int64_t result_stride;           /* between channels */
} tn_grid_settings;

/* `points` are (x, y) pairs, with -1 and 1 at the image's edges. They may hold any values. */
typedef void (*tn_grid_loop)(void *result, const void *image, const void *points, int count,
                             const tn_grid_settings *settings);

typedef struct {
  tn_grid_loop loops[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_grid_kernels;

TN_DECLARE_BUILDS(tn_grid_kernels, tn_grid);

static inline tn_grid_loop tn_grid_loop_for(tn_dtype dtype) { return TN_ACTIVE_BUILD(tn_grid)->loops[dtype]; }

#endif
