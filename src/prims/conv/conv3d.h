/* A strided, dilated convolution in three dims, which is what every convolution is seen as. */
#ifndef TN_PRIMS_CONV_CONV3D_H
#define TN_PRIMS_CONV_CONV3D_H

#include "exec/value.h"
#include "kernels/conv/gates.h"
#include "prims/linalg/matrix.h"

/* Images are [batch, group, channel, depth, height, width]. Weights are [group, output, channel] and then the same. */
enum { TN_BATCH, TN_GROUP, TN_CHANNEL, TN_DEPTH, TN_HEIGHT, TN_WIDTH, TN_CONV3D_DIMS };
enum { TN_WEIGHT_GROUP, TN_WEIGHT_OUTPUT };

/* With fewer pixels of output, a convolution is over sooner than its weight could be rearranged. */
enum { TN_FEW_PIXELS = 8 };

/* Along a dim, tap k of output i reads input origin + i * stride + k * dilation, or zero if that is outside. */
typedef struct {
  int64_t origin, stride, dilation;
} tn_sliding;

/* The tensors have any dtypes, strides and alignment. Sums are in the compute type of `output`, which is not empty. */
typedef struct {
  tn_tensor input, weight, output;
  tn_sliding along[TN_CONV3D_DIMS]; /* from TN_DEPTH on */

  /* The epilogue, in the order that it applies. Each part may be missing, as a NULL pointer. */
  tn_matrix bias;         /* a column, with a row for each output of each group */
  tn_matrix scale, shift; /* likewise, and only for an output of float32 */
  tn_tensor addend;       /* shaped like `output` */
  const tn_value *low, *high;
  bool has_hardswish; /* this and the gate are only for an output of float32 */
  tn_gate gate;       /* or NULL */
} tn_conv3d;

static inline int64_t tn_spatial_size(const tn_tensor *tensor) {
  return tensor->shape[TN_DEPTH] * tensor->shape[TN_HEIGHT] * tensor->shape[TN_WIDTH];
}

static inline int64_t tn_pixel_count(const tn_tensor *image) { return image->shape[TN_BATCH] * tn_spatial_size(image); }

/* How many pixels of input so many of output read along a dim. */
static inline int64_t tn_input_reach(const tn_conv3d *problem, int dim, int64_t outputs) {
  tn_sliding along = problem->along[dim];
  return (outputs - 1) * along.stride + (problem->weight.shape[dim] - 1) * along.dilation + 1;
}

static inline void tn_swap_dims(tn_tensor *tensor, int a, int b) {
  int64_t size = tensor->shape[a], stride = tensor->strides[a];
  tensor->shape[a] = tensor->shape[b];
  tensor->strides[a] = tensor->strides[b];
  tensor->shape[b] = size;
  tensor->strides[b] = stride;
}

/* Whether there are several groups, each of one channel and one output. */
static inline bool tn_is_depthwise(const tn_conv3d *problem) {
  const int64_t *shape = problem->weight.shape;
  return shape[TN_WEIGHT_GROUP] > 1 && shape[TN_WEIGHT_OUTPUT] == 1 && shape[TN_CHANNEL] == 1;
}

/* Puts the groups of a depthwise convolution in the place of its channels and outputs. */
static inline void tn_groups_as_channels(tn_conv3d *problem) {
  tn_swap_dims(&problem->weight, TN_WEIGHT_GROUP, TN_WEIGHT_OUTPUT);
  tn_swap_dims(&problem->input, TN_GROUP, TN_CHANNEL);
  tn_swap_dims(&problem->output, TN_GROUP, TN_CHANNEL);
  tn_swap_dims(&problem->addend, TN_GROUP, TN_CHANNEL);
}

/* The threads that are worth waking for `tasks` that share a convolution's work. */
static inline int tn_conv3d_threads(const tn_context *context, const tn_conv3d *problem, int64_t tasks) {
  enum { UNSHARED_PRODUCTS = 1 << 18, PRODUCTS_PER_STORE = 16 };
  double depth = (double)problem->weight.shape[TN_CHANNEL] * (double)tn_spatial_size(&problem->weight);
  /* With few pixels, the time is that of reading the weights. */
  double outputs = (double)problem->output.shape[TN_GROUP] * (double)problem->output.shape[TN_CHANNEL];
  double pixels = (double)tn_max(tn_pixel_count(&problem->output), TN_FEW_PIXELS);
  bool is_small = outputs * pixels * (depth + PRODUCTS_PER_STORE) < UNSHARED_PRODUCTS;
  return is_small ? 1 : (int)tn_min(context->threads, tasks);
}

/* Fills `output`. */
tn_status tn_convolve(tn_context *context, tn_conv3d problem);

/* Fills `output` with the transpose. `weight` and `along` describe the convolution from `output` to `input`. */
tn_status tn_convolve_transposed(tn_context *context, tn_conv3d problem);

/* Fills `weight`, which is row-major and not empty, with the sum over all outputs of the output times its window. */
tn_status tn_convolve_for_weight(tn_context *context, tn_conv3d problem);

/* The rest are the methods that those three choose from. */

/* Works for any dtype and geometry, by multiplying blocks of its im2col matrix. */
tn_status tn_convolve_im2col(tn_context *context, const tn_conv3d *problem);

/* Only applies the epilogue, to `sums` that are shaped like the output, or to zeros if that is NULL. */
tn_status tn_finish_convolution(tn_context *context, const tn_conv3d *problem, const tn_tensor *sums);

/* Adds each output times the weight to its window of `input`, which is aligned and of the compute type. */
tn_status tn_convolve_into_input(tn_context *context, const tn_conv3d *problem);

/* The general form of tn_convolve_for_weight. */
tn_status tn_convolve_into_weight(tn_context *context, const tn_conv3d *problem);

/* Tuned forms, for sums in float32. Where they do not suit, they leave *done false. */
tn_status tn_convolve_depthwise(tn_context *context, const tn_conv3d *problem, bool *done);
tn_status tn_convolve_depthwise_planes(tn_context *context, const tn_conv3d *problem, bool *done);
tn_status tn_convolve_in_panels(tn_context *context, const tn_conv3d *problem, bool *done);
tn_status tn_convolve_into_depthwise_weight(tn_context *context, const tn_conv3d *problem, bool *done);
tn_status tn_convolve_into_panel_weight(tn_context *context, const tn_conv3d *problem, bool *done);

#endif
