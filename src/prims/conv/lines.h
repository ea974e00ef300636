/* Moves blocks of a convolution between its tensors and matrices that have a column for each pixel of the output.
   Pixels are numbered in an order of this file's choosing, and moved a line at a time. */
#ifndef TN_PRIMS_CONV_LINES_H
#define TN_PRIMS_CONV_LINES_H

#include "prims/conv/conv3d.h"

/* The indices from `first` up to `first + count`. */
typedef struct {
  int64_t first, count;
} tn_range;

/* Part of an image, for one group. */
typedef struct {
  int64_t group;
  tn_range channels, pixels;
} tn_image_block;

/* `image` is shaped like the output. `matrix` has a row for each channel. */
void tn_read_block(tn_matrix matrix, const tn_tensor *image, const tn_image_block *block);
void tn_write_block(const tn_tensor *image, const tn_image_block *block, tn_matrix matrix);

/* Gives the input that the pixels read, with a row for each channel and, within that, each tap. That is the input
   itself where it has this form, and else the dense matrix `spare`. */
tn_matrix tn_im2col(const tn_conv3d *problem, const tn_image_block *block, tn_range taps, tn_matrix spare);

/* The transpose of that: adds `windows` to the input. Both are aligned and of one compute type. */
void tn_fold(const tn_conv3d *problem, const tn_image_block *block, tn_range taps, tn_matrix windows);

#endif
