/* Boxes of pixels: how an output is cut into them, and how they are copied between layouts. */
#ifndef TN_PRIMS_CORRELATION_BOX_H
#define TN_PRIMS_CORRELATION_BOX_H

#include "prims/correlation.h"

/* Images, then depth, height and width. */
enum { TN_BOX_DIMS = 4 };

typedef struct {
  int64_t at[TN_BOX_DIMS];
} tn_extent;

/* Where the pixels of a box lie. Strides count elements. */
typedef struct {
  char *data;
  tn_dtype dtype;
  int64_t strides[TN_BOX_DIMS], channel_stride;
} tn_pixels;

typedef struct {
  tn_extent unit;       /* a box is a whole number of these */
  int64_t fewest, most; /* pixels, unless the output has fewer */
  int64_t patch_pixels; /* how much input a box should read at most */
} tn_box_limits;

static inline int tn_dim_of_box(int d) { return d == 0 ? TN_BATCH : TN_DEPTH - 1 + d; }

/* Saturates at TN_MAX_EXTENT. */
int64_t tn_volume(tn_extent extent);

/* The input that a box of outputs reads, padding included. */
tn_extent tn_patch_extent(const tn_correlation *problem, tn_extent box);

tn_extent tn_choose_box(const tn_correlation *problem, const tn_box_limits *limits);

tn_pixels tn_dense_pixels(float *data, tn_extent extent, int64_t channels);
tn_pixels tn_pixels_of(const tn_tensor *image, tn_extent corner, int64_t group, int64_t channel);

/* Pixels by channels, for one row of a box. */
tn_matrix tn_line_of(const tn_pixels *pixels, int64_t image, int64_t layer, int64_t row);

void tn_copy_pixels(tn_pixels to, tn_pixels from, tn_extent extent, int64_t channels);

/* Copies to the dense `patch` what a box of outputs reads of some channels. */
void tn_fill_patch(const tn_correlation *problem, tn_extent corner, tn_extent box, int64_t group, int64_t channel,
                   int64_t channels, tn_pixels patch);

#endif
