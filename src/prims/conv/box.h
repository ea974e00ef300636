/* Boxes of pixels: how an output is cut into them, and how the input that one reads is copied to a patch, which is
   dense float32, channels-last and padded. */
#ifndef TN_PRIMS_CONV_BOX_H
#define TN_PRIMS_CONV_BOX_H

#include "prims/conv/conv3d.h"

/* Images, then depth, height and width. */
enum { TN_BOX_DIMS = 4 };

typedef struct {
  int64_t at[TN_BOX_DIMS];
} tn_extent;

#define TN_ONE_PIXEL ((tn_extent){{1, 1, 1, 1}})

/* Where the pixels of a box lie. Strides count elements. */
typedef struct {
  char *data;
  tn_dtype dtype;
  int64_t strides[TN_BOX_DIMS], channel_stride;
} tn_pixels;

typedef struct {
  tn_extent unit;       /* a box is a whole number of these */
  int64_t fewest, most; /* pixels, unless the output has fewer */
  int64_t channels;     /* of a patch */
} tn_box_limits;

/* An output, cut into boxes. */
typedef struct {
  tn_extent size, counts;
  tn_extent patch; /* the input that a whole box reads, padding included */
} tn_boxes;

typedef struct {
  tn_extent corner, extent;
} tn_box;

static inline int tn_dim_of_box(int d) { return d == 0 ? TN_BATCH : TN_DEPTH - 1 + d; }

/* Saturates at TN_MAX_EXTENT. */
int64_t tn_volume(tn_extent extent);

/* Gives false if the windows are so far-flung that a patch of so many channels would be too large. */
bool tn_cut_boxes(const tn_conv3d *problem, const tn_box_limits *limits, tn_boxes *boxes);

tn_box tn_box_at(const tn_conv3d *problem, const tn_boxes *boxes, int64_t number);

tn_pixels tn_dense_pixels(float *data, tn_extent extent, int64_t channels);
tn_pixels tn_pixels_of(const tn_tensor *image, tn_extent corner, int64_t group, int64_t channel);

/* Pixels by channels, for one row of a box. */
tn_matrix tn_line_of(const tn_pixels *pixels, int64_t image, int64_t layer, int64_t row);

void tn_copy_pixels(tn_pixels to, tn_pixels from, tn_extent extent, int64_t channels);

/* Copies to `patch` what a box of outputs reads of some channels. */
void tn_fill_patch(const tn_conv3d *problem, tn_box box, int64_t group, int64_t channel, int64_t channels,
                   tn_pixels patch);

/* Lists where in the patch the window of each `unit` of a box starts, and gives their number. */
int64_t tn_list_windows(const tn_conv3d *problem, tn_pixels patch, tn_extent box, tn_extent unit, int64_t *starts);

/* Lists where each pixel of a box lies. */
void tn_list_pixels(tn_pixels pixels, tn_extent box, int64_t *starts);

/* Lists where in a window each tap lies. */
void tn_list_taps(const tn_conv3d *problem, tn_pixels patch, int64_t *starts);

#endif
