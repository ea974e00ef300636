/* Chooses how to compute a convolution or its transpose. */
#include "prims/conv/conv3d.h"

#include <string.h>

#include "exec/copy.h"

/* Keeps every `step`th element along a dim, from `first`, which is in range. */
static void thin_out(tn_tensor *view, int dim, int64_t first, int64_t step) {
  tn_advance(view, first * view->strides[dim]);
  view->shape[dim] = tn_divide_up(view->shape[dim] - first, step);
  if (view->shape[dim] > 1) view->strides[dim] *= step;
}

static bool sums_in_float32(const tn_conv3d *problem) { return tn_compute_dtype(problem->output.dtype) == TN_FLOAT32; }

/* Whether each output along the dim reads just the input at its own index. */
static bool is_pointwise(const tn_conv3d *problem, int d) {
  return problem->weight.shape[d] == 1 && problem->along[d].origin == 0 && problem->along[d].stride == 1 &&
         problem->input.shape[d] == problem->output.shape[d];
}

/* Along a dim with one tap, drops the input that is skipped. Then makes the rows of pointwise images one long row. */
static void simplify(tn_conv3d *problem) {
  for (int d = TN_DEPTH; d <= TN_WIDTH; d++) {
    if (problem->weight.shape[d] != 1 || problem->along[d].origin != 0) continue;
    thin_out(&problem->input, d, 0, problem->along[d].stride);
    problem->along[d].stride = 1;
  }
  tn_tensor *images[] = {&problem->input, &problem->output, &problem->addend};
  int count = problem->addend.data ? 3 : 2;
  for (int d = TN_HEIGHT; d >= TN_DEPTH && is_pointwise(problem, d) && is_pointwise(problem, TN_WIDTH); d--) {
    for (int i = 0; i < count; i++) {
      if (images[i]->strides[d] != images[i]->strides[TN_WIDTH] * images[i]->shape[TN_WIDTH]) return;
    }
    for (int i = 0; i < count; i++) {
      images[i]->shape[TN_WIDTH] *= images[i]->shape[d];
      images[i]->shape[d] = 1;
    }
  }
}

tn_status tn_convolve(tn_context *context, tn_conv3d problem) {
  simplify(&problem);
  bool done = false;
  if (sums_in_float32(&problem)) TN_TRY(tn_convolve_depthwise(context, &problem, &done));
  if (sums_in_float32(&problem) && !done) TN_TRY(tn_convolve_depthwise_planes(context, &problem, &done));
  if (sums_in_float32(&problem) && !done) TN_TRY(tn_convolve_in_panels(context, &problem, &done));
  return done ? TN_OK : tn_convolve_im2col(context, &problem);
}

tn_status tn_convolve_for_weight(tn_context *context, tn_conv3d problem) {
  simplify(&problem);
  bool done = false;
  if (sums_in_float32(&problem)) TN_TRY(tn_convolve_into_depthwise_weight(context, &problem, &done));
  if (sums_in_float32(&problem) && !done) TN_TRY(tn_convolve_into_panel_weight(context, &problem, &done));
  return done ? TN_OK : tn_convolve_into_weight(context, &problem);
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
  while (b != 0) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

/* In a transposed convolution, taps this far apart write the same outputs. */
static int64_t tap_period(tn_sliding along) {
  return along.stride / greatest_common_divisor(along.stride, along.dilation);
}

/* Along `dim`, the taps first, first + period, ... write every stride-th output, and are a plain convolution when taken
   in reverse. Runs each such phase of this dim and the later ones. */
static tn_status convolve_phases(tn_context *context, const tn_conv3d *problem, int dim) {
  if (dim == TN_CONV3D_DIMS) return tn_convolve(context, *problem);
  tn_sliding along = problem->along[dim];
  int64_t period = tap_period(along), dilation = along.dilation / (along.stride / period);
  for (int64_t first = 0; first < tn_min(period, problem->weight.shape[dim]); first++) {
    TN_TRY(tn_poll(context));
    int64_t reach = along.origin + first * along.dilation;
    int64_t first_output = (reach % along.stride + along.stride) % along.stride;
    if (first_output >= problem->output.shape[dim]) continue;
    tn_conv3d phase = *problem;
    thin_out(&phase.output, dim, first_output, along.stride);
    if (phase.addend.data) thin_out(&phase.addend, dim, first_output, along.stride);
    thin_out(&phase.weight, dim, first, period);
    int64_t last = phase.weight.shape[dim] - 1;
    tn_advance(&phase.weight, last * phase.weight.strides[dim]);
    phase.weight.strides[dim] = -phase.weight.strides[dim];
    phase.along[dim] = (tn_sliding){(first_output - reach) / along.stride - last * dilation, 1, dilation};
    TN_TRY(convolve_phases(context, &phase, dim + 1));
  }
  return TN_OK;
}

static tn_status transpose_by_phases(tn_context *context, tn_conv3d problem) {
  tn_swap_dims(&problem.weight, TN_WEIGHT_OUTPUT, TN_CHANNEL);
  bool reaches_all = true;
  for (int d = TN_DEPTH; d <= TN_WIDTH; d++) {
    reaches_all &= tn_min(tap_period(problem.along[d]), problem.weight.shape[d]) == problem.along[d].stride;
  }
  if (!reaches_all) TN_TRY(tn_finish_convolution(context, &problem, NULL));
  return convolve_phases(context, &problem, TN_DEPTH);
}

static tn_status fold_into(tn_context *context, const tn_conv3d *problem, const tn_tensor *sums) {
  tn_conv3d forward = {.input = *sums, .weight = problem->weight, .output = problem->input};
  memcpy(forward.along, problem->along, sizeof forward.along);
  simplify(&forward);
  TN_TRY(tn_fill(context, sums, &(tn_value){.kind = TN_VALUE_INTEGER}));
  TN_TRY(tn_convolve_into_input(context, &forward));
  return tn_finish_convolution(context, problem, sums);
}

static tn_status transpose_by_folding(tn_context *context, const tn_conv3d *problem) {
  const tn_tensor *output = &problem->output;
  tn_tensor sums;
  tn_status status = tn_empty(context, tn_compute_dtype(output->dtype), output->shape, output->ndim, &sums);
  if (status == TN_OK) status = fold_into(context, problem, &sums);
  tn_release(&sums);
  return status;
}

/* Folding adds up every tap's share of the output, which costs little beside a product over many channels. Phases save
   that, but are only as fast as the tuned paths make them. */
tn_status tn_convolve_transposed(tn_context *context, tn_conv3d problem) {
  enum { MANY_CHANNELS = 8, FEW_OUTPUTS = 4 };
  int64_t channels = problem.input.shape[TN_CHANNEL];
  if (channels == 0) return tn_finish_convolution(context, &problem, NULL);
  bool suits_panels = sums_in_float32(&problem) && problem.output.shape[TN_CHANNEL] >= FEW_OUTPUTS &&
                      tn_pixel_count(&problem.input) >= TN_FEW_PIXELS;
  if (channels >= MANY_CHANNELS && !suits_panels) return transpose_by_folding(context, &problem);
  return transpose_by_phases(context, problem);
}
