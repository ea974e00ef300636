/* Convolution and the gradient of its weight: their shapes, and their translation into three dims. */
#include <string.h>

#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/conv/conv3d.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };
enum { ADDEND = GROUPS + 1, LOW, HIGH, SCALE, SHIFT, GATE };
enum { MOST_SPATIAL_DIMS = TN_CONV3D_DIMS - TN_DEPTH };

/* A list has a value for each spatial dim, or one for all. */
static int64_t item(const tn_value *list, int i) { return list->integers[list->count == 1 ? 0 : i]; }

static tn_status check_list(const tn_call *call, const tn_value *list, const char *name, int count, int64_t least) {
  if (list->count != 1 && list->count != count) {
    return tn_refuse(call, "%s is %s; it needs one value, or one for each of the %d spatial dims", name,
                     tn_list_text(list->integers, list->count).text, count);
  }
  for (int i = 0; i < list->count; i++) {
    int64_t value = list->integers[i];
    if (value < least) return tn_refuse(call, "%s must be at least %ld, not %ld", name, least, value);
    if (value > TN_MAX_EXTENT) return tn_refuse(call, "a %s of %ld is too large", name, value);
  }
  return TN_OK;
}

static tn_status check_sliding(const tn_call *call, int count) {
  TN_TRY(check_list(call, &call->args[STRIDE], "stride", count, 1));
  TN_TRY(check_list(call, &call->args[PADDING], "padding", count, 0));
  return check_list(call, &call->args[DILATION], "dilation", count, 1);
}

static tn_status check_operands(const tn_call *call, const tn_tensor *input, const tn_tensor *other, const char *name) {
  if (other->ndim < 3 || other->ndim > 2 + MOST_SPATIAL_DIMS) {
    return tn_refuse(call, "the %s is %s; it needs 3, 4 or 5 dims", name, tn_shape_text(other));
  }
  if (input->ndim != other->ndim) {
    return tn_refuse(call, "the input is %s; for the %s %s it needs %d dims: batch, channels, then the spatial ones",
                     tn_shape_text(input), name, tn_shape_text(other), other->ndim);
  }
  if (input->dtype != other->dtype) {
    return tn_refuse(call, "the input is %s but the %s is %s; convert one of them", tn_dtype_name(input->dtype), name,
                     tn_dtype_name(other->dtype));
  }
  return input->dtype == TN_BOOL ? tn_refuse(call, "bool tensors cannot be convolved; convert them first") : TN_OK;
}

static tn_status check_groups(const tn_call *call, int64_t groups, int64_t channels) {
  if (groups < 1) return tn_refuse(call, "groups must be at least 1, not %ld", groups);
  if (channels % groups != 0) return tn_refuse(call, "%ld channels do not split into %ld groups", channels, groups);
  return TN_OK;
}

static tn_status infer_channels(const tn_call *call, int64_t *channels) {
  const tn_tensor *input = call->args[INPUT].tensor, *weight = call->args[WEIGHT].tensor;
  int64_t groups = call->args[GROUPS].integer, across_groups;
  TN_TRY(check_groups(call, groups, weight->shape[0]));
  if (__builtin_mul_overflow(weight->shape[1], groups, &across_groups)) {
    return tn_refuse(call, "%ld groups are too many", groups);
  }
  bool transposed = call->args[TRANSPOSED].integer;
  int64_t wanted = transposed ? weight->shape[0] : across_groups;
  if (input->shape[1] != wanted) {
    return tn_refuse(call, "the input %s has %ld channels, but the weight %s with groups = %ld needs %ld",
                     tn_shape_text(input), input->shape[1], tn_shape_text(weight), groups, wanted);
  }
  *channels = transposed ? across_groups : weight->shape[0];
  return TN_OK;
}

static tn_status infer_length(const tn_call *call, int i, int64_t *length) {
  const tn_value *args = call->args;
  const tn_tensor *input = args[INPUT].tensor, *weight = args[WEIGHT].tensor;
  if (input->shape[2 + i] == 0 || weight->shape[2 + i] == 0) {
    return tn_refuse(call, "a spatial dim of the input %s or the weight %s is empty", tn_shape_text(input),
                     tn_shape_text(weight));
  }
  __int128 size = input->shape[2 + i], stride = item(&args[STRIDE], i), padding = item(&args[PADDING], i);
  __int128 span = (__int128)(weight->shape[2 + i] - 1) * item(&args[DILATION], i) + 1;
  __int128 room = size + 2 * padding - span, extra = item(&args[OUTPUT_PADDING], i);
  bool transposed = args[TRANSPOSED].integer;
  __int128 positions = transposed ? size : (room - (room < 0 ? stride - 1 : 0)) / stride + 1 + extra;
  __int128 result = transposed ? (size - 1) * stride + span - 2 * padding + extra : positions;
  if (span > TN_MAX_EXTENT || (positions - 1) * stride > TN_MAX_EXTENT) {
    return tn_refuse(call, "the stride, padding or dilation is too large along dim %d", 2 + i);
  }
  if (result < 1 && transposed) {
    return tn_refuse(call, "a padding of %ld leaves no output along dim %d; use less", (int64_t)padding, 2 + i);
  }
  if (result < 1) {
    return tn_refuse(call, "the kernel spans %ld along dim %d, but the padded input only %ld; add padding",
                     (int64_t)span, 2 + i, (int64_t)(size + 2 * padding));
  }
  *length = (int64_t)result;
  return TN_OK;
}

static bool has_gate(const tn_value *args, const char *name) {
  return args[GATE].string && strcmp(args[GATE].string, name) == 0;
}

static tn_gate gate_loop(const tn_value *args) {
  if (has_gate(args, "sigmoid")) return TN_ACTIVE_BUILD(tn_gates)->sigmoid;
  return has_gate(args, "ndtr") ? TN_ACTIVE_BUILD(tn_gates)->ndtr : NULL;
}

static tn_status check_per_channel(const tn_call *call, int position, const char *name, const tn_tensor *result) {
  const tn_tensor *values = call->args[position].tensor;
  if (values && (values->ndim != 1 || values->shape[0] != result->shape[1])) {
    return tn_refuse(call, "the %s is %s; it must be [%ld], a value for each output channel", name,
                     tn_shape_text(values), result->shape[1]);
  }
  if (values && values->dtype != result->dtype) {
    return tn_refuse(call, "the input is %s but the %s is %s; convert one of them", tn_dtype_name(result->dtype), name,
                     tn_dtype_name(values->dtype));
  }
  return TN_OK;
}

static tn_status check_epilogue(const tn_call *call, const tn_tensor *result) {
  const tn_value *args = call->args;
  const tn_tensor *addend = args[ADDEND].tensor;
  tn_kind kind = tn_dtype_kind(result->dtype);
  TN_TRY(check_per_channel(call, BIAS, "bias", result));
  TN_TRY(check_per_channel(call, SCALE, "scale", result));
  TN_TRY(check_per_channel(call, SHIFT, "shift", result));
  if ((args[SCALE].tensor || args[SHIFT].tensor || args[GATE].string) && result->dtype != TN_FLOAT32) {
    return tn_refuse(call, "a scale, a shift and a gate are only for float32");
  }
  if (args[GATE].string && !has_gate(args, "hardsigmoid") && !gate_loop(args)) {
    return tn_refuse(call, "the gate must be 'hardsigmoid', 'sigmoid' or 'ndtr'");
  }
  if (addend) {
    tn_tensor view;
    TN_TRY(tn_broadcast_to(addend, result->shape, result->ndim, &view, &call->context->error));
    if (tn_dtype_kind(addend->dtype) > kind) {
      return tn_refuse(call, "%s cannot be added to %s", tn_dtype_name(addend->dtype), tn_dtype_name(result->dtype));
    }
  }
  for (const tn_value *bound = &call->args[LOW]; bound <= &call->args[HIGH]; bound++) {
    if (tn_is_none(bound)) continue;
    if (kind == TN_KIND_COMPLEX || tn_dtype_kind(tn_number_dtype(bound)) > kind) {
      return tn_refuse(call, "%s cannot be clamped by this kind of number", tn_dtype_name(result->dtype));
    }
    TN_TRY(tn_check_number_fits(bound, result->dtype, &call->context->error));
  }
  return TN_OK;
}

/* As in PyTorch, a tensor with one spatial dim never counts as such. */
static bool is_channels_last(const tn_tensor *tensor) {
  if (tensor->ndim < 4 || tensor->shape[1] < 2 || tensor->strides[1] == 0) return false;
  bool has_extent = false;
  for (int d = 2; d < tensor->ndim; d++) {
    if (tensor->shape[d] > 1 && tn_abs(tensor->strides[d]) <= tn_abs(tensor->strides[1])) return false;
    has_extent |= tensor->shape[d] > 1;
  }
  return has_extent;
}

static void put_channels_last(tn_tensor *tensor) {
  int64_t channels = tn_max(tensor->shape[1], 1);
  tensor->strides[1] = 1;
  for (int d = 2; d < tensor->ndim; d++) tensor->strides[d] *= channels;
}

/* Takes the arguments that the enums above list. `output_padding` lengthens the result at its far end, or shortens it
   if negative, whether transposed or not. */
static tn_status infer_convolution(const tn_call *call, tn_tensor *result) {
  const tn_tensor *input = call->args[INPUT].tensor, *weight = call->args[WEIGHT].tensor;
  TN_TRY(check_operands(call, input, weight, "weight"));
  int count = input->ndim - 2;
  TN_TRY(check_sliding(call, count));
  TN_TRY(check_list(call, &call->args[OUTPUT_PADDING], "output_padding", count, -TN_MAX_EXTENT));
  int64_t shape[TN_MAX_DIMS] = {input->shape[0]};
  TN_TRY(infer_channels(call, &shape[1]));
  for (int i = 0; i < count; i++) TN_TRY(infer_length(call, i, &shape[2 + i]));
  TN_TRY(tn_shape(result, input->dtype, shape, input->ndim, &call->context->error));
  if (is_channels_last(input) || is_channels_last(weight)) put_channels_last(result);
  return check_epilogue(call, result);
}

/* A view with `dim` split into groups, and with three spatial dims. It takes no reference. */
static tn_tensor grouped(const tn_tensor *tensor, int dim, int64_t groups) {
  tn_tensor view = *tensor;
  view.ndim = TN_CONV3D_DIMS;
  view.shape[dim] = groups;
  view.shape[dim + 1] = tensor->shape[dim] / groups;
  view.strides[dim] = tensor->strides[dim] * view.shape[dim + 1];
  view.strides[dim + 1] = tensor->strides[dim];
  if (dim == 0) {
    view.shape[TN_CHANNEL] = tensor->shape[1];
    view.strides[TN_CHANNEL] = tensor->strides[1];
  }
  for (int d = TN_DEPTH; d < TN_CONV3D_DIMS; d++) {
    int from = d - TN_CONV3D_DIMS + tensor->ndim;
    view.shape[d] = from >= 2 ? tensor->shape[from] : 1;
    view.strides[d] = from >= 2 ? tensor->strides[from] : 0;
  }
  return view;
}

static tn_conv3d conv3d_of(const tn_value *args, const tn_tensor *weight, const tn_tensor *output, int64_t groups) {
  tn_conv3d problem = {
      .input = grouped(args[INPUT].tensor, 1, groups),
      .weight = grouped(weight, 0, groups),
      .output = grouped(output, 1, groups),
  };
  for (int d = TN_DEPTH; d < TN_CONV3D_DIMS; d++) {
    int i = d - TN_CONV3D_DIMS + output->ndim - 2;
    problem.along[d] = (tn_sliding){0, 1, 1};
    if (i < 0) continue;
    problem.along[d] = (tn_sliding){-item(&args[PADDING], i), item(&args[STRIDE], i), item(&args[DILATION], i)};
  }
  return problem;
}

static tn_matrix column_of(const tn_tensor *values) {
  return values ? (tn_matrix){values->data, values->dtype, values->strides[0], 0} : (tn_matrix){0};
}

static tn_status run_convolution(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  const tn_value *args = call->args;
  const tn_tensor *addend = args[ADDEND].tensor;
  tn_conv3d problem = conv3d_of(args, args[WEIGHT].tensor, result, args[GROUPS].integer);
  problem.bias = column_of(args[BIAS].tensor);
  problem.scale = column_of(args[SCALE].tensor);
  problem.shift = column_of(args[SHIFT].tensor);
  problem.has_hardswish = has_gate(args, "hardsigmoid");
  problem.gate = gate_loop(args);
  if (addend) {
    tn_tensor broadcast;
    TN_TRY(tn_broadcast_to(addend, result->shape, result->ndim, &broadcast, &call->context->error));
    problem.addend = grouped(&broadcast, 1, args[GROUPS].integer);
  }
  if (!tn_is_none(&args[LOW])) problem.low = &args[LOW];
  if (!tn_is_none(&args[HIGH])) problem.high = &args[HIGH];
  return (args[TRANSPOSED].integer ? tn_convolve_transposed : tn_convolve)(call->context, problem);
}

/* convolution_weight(input, output, kernel, stride, padding, dilation, groups): for each weight of the convolution from
   `input` to `output`, the sum of the products of the elements that it joins. */
enum { OUTPUT = WEIGHT, KERNEL = BIAS, WEIGHT_GROUPS = DILATION + 1 };

static tn_status infer_weight(const tn_call *call, tn_tensor *result) {
  const tn_value *args = call->args;
  const tn_tensor *input = args[INPUT].tensor, *output = args[OUTPUT].tensor;
  int64_t groups = args[WEIGHT_GROUPS].integer;
  TN_TRY(check_operands(call, input, output, "gradient"));
  int count = input->ndim - 2;
  TN_TRY(check_sliding(call, count));
  TN_TRY(check_list(call, &args[KERNEL], "kernel size", count, 1));
  TN_TRY(check_groups(call, groups, input->shape[1]));
  TN_TRY(check_groups(call, groups, output->shape[1]));
  if (input->shape[0] != output->shape[0]) {
    return tn_refuse(call, "the batches of %s and %s differ", tn_shape_text(input), tn_shape_text(output));
  }
  int64_t shape[TN_MAX_DIMS] = {output->shape[1], input->shape[1] / groups};
  for (int i = 0; i < count; i++) {
    shape[2 + i] = item(&args[KERNEL], i);
    __int128 span = (__int128)(shape[2 + i] - 1) * item(&args[DILATION], i);
    if (span > TN_MAX_EXTENT || (__int128)(output->shape[2 + i] - 1) * item(&args[STRIDE], i) > TN_MAX_EXTENT) {
      return tn_refuse(call, "the stride or dilation is too large along dim %d", 2 + i);
    }
  }
  return tn_shape(result, input->dtype, shape, input->ndim, &call->context->error);
}

static tn_status run_weight(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0 || tn_numel(call->args[OUTPUT].tensor) == 0) {
    return tn_fill(call->context, result, &(tn_value){.kind = TN_VALUE_INTEGER});
  }
  const tn_value *args = call->args;
  tn_conv3d problem = conv3d_of(args, result, args[OUTPUT].tensor, args[WEIGHT_GROUPS].integer);
  return tn_convolve_for_weight(call->context, problem);
}

const tn_primitive tn_convolution_primitives[] = {
    {"convolution", "TTT?IIIbIiW?s?s?T?T?w?>T", infer_convolution, run_convolution, TN_ANY_TARGET, 0},
    {"convolution_weight", "TTIIIIi>T", infer_weight, run_weight, 0, 0},
    {0},
};
