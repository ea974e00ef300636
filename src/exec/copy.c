#include "exec/copy.h"

#include <string.h>

#include "core/overlap.h"
#include "exec/device_forms.h"
#include "exec/transfer.h"

enum { UNSHARED_BYTES = 64 << 10 }; /* a plain copy of less is not worth a second thread */

static tn_status run_conversion(tn_context *context, const tn_tensor *target, const tn_tensor *source) {
  tn_program program;
  tn_program_begin(&program, false);
  int loaded = tn_program_load(&program, source->dtype, tn_numel(source) == 1 ? TN_UNIFORM : TN_PER_ELEMENT);
  tn_program_store(&program, tn_program_cast(&program, loaded, target->dtype), false);
  TN_TRY(tn_program_finish(&program, &context->error));
  return tn_program_run(context, &program, target->shape, target->ndim, (const tn_tensor *[]){target, source});
}

/* Moves the bytes of `source` to a temporary on `device` that lies as it does, and copies from there. */
static tn_status copy_through(tn_context *context, int device, const tn_tensor *target, const tn_tensor *source) {
  tn_tensor moved = *source;
  moved.flags = 0;
  tn_set_device(&moved, device);
  TN_TRY(tn_allocate(context, &moved));
  tn_status status = tn_transfer_span(context, &moved, source) ?: tn_copy(context, target, &moved);
  tn_release(&moved);
  return status;
}

/* Gathers `source` into a dense temporary beside it, and copies from there. */
static tn_status copy_gathered(tn_context *context, const tn_tensor *target, const tn_tensor *source, tn_dtype dtype) {
  tn_tensor dense;
  TN_TRY(tn_shape(&dense, dtype, source->shape, source->ndim, &context->error));
  if (source->ndim == target->ndim) tn_order_like(&dense, target);
  tn_set_device(&dense, tn_device_of(source));
  TN_TRY(tn_allocate(context, &dense));
  tn_status status = tn_copy(context, &dense, source) ?: tn_copy(context, target, &dense);
  tn_release(&dense);
  return status;
}

/* A complex tensor as real numbers, with a last dim for the two parts. */
static tn_tensor parts_of(const tn_tensor *tensor) {
  tn_tensor parts = *tensor;
  parts.dtype = tn_dtypes[tensor->dtype].real;
  for (int d = 0; d < parts.ndim; d++) parts.strides[d] *= 2;
  parts.shape[parts.ndim] = 2;
  parts.strides[parts.ndim++] = 1;
  return parts;
}

static tn_status copy_on_devices(tn_context *context, const tn_tensor *target, const tn_tensor *source) {
  int to = tn_device_of(target), from = tn_device_of(source);
  if (target->dtype == source->dtype && tn_same_elements(target, source)) return TN_OK;
  tn_span span = tn_span_of(source);
  int64_t size = tn_dtype_size(source->dtype), spanned = (span.high - span.low) / size;
  bool is_number = from == TN_CPU && spanned == 1; /* a kernel takes it as an argument, so nothing waits */
  bool is_direct = to == from || to == TN_CPU || from == TN_CPU;
  if (is_direct && !is_number && tn_same_bytes_layout(target, source)) return tn_transfer_span(context, target, source);
  if (to == from || is_number) {
    bool is_complex = target->dtype == source->dtype && tn_dtype_kind(target->dtype) == TN_KIND_COMPLEX;
    if (!is_complex || target->ndim == TN_MAX_DIMS) return run_conversion(context, target, source);
    tn_tensor target_parts = parts_of(target), source_parts = parts_of(source);
    return tn_copy(context, &target_parts, &source_parts);
  }
  if (from == TN_CPU && target->dtype != source->dtype) return copy_gathered(context, target, source, target->dtype);
  bool can_gather = from == TN_CPU || context->device_forms;
  if (can_gather && spanned > 2 * tn_numel(source)) return copy_gathered(context, target, source, source->dtype);
  return copy_through(context, from == TN_CPU ? to : TN_CPU, target, source);
}

tn_status tn_copy(tn_context *context, const tn_tensor *target, const tn_tensor *source) {
  int64_t count = tn_numel(target), bytes = count * tn_dtype_size(target->dtype);
  if (count == 0) return TN_OK;
  if ((target->flags | source->flags) & TN_ON_DEVICE) return copy_on_devices(context, target, source);
  if (target->dtype == source->dtype) {
    if (tn_same_elements(target, source)) return TN_OK;
    if (bytes <= UNSHARED_BYTES && tn_numel(source) == count && tn_is_contiguous(target) && tn_is_contiguous(source)) {
      memcpy(target->data, source->data, (size_t)bytes);
      return TN_OK;
    }
  }
  return run_conversion(context, target, source);
}

static tn_status clone_as(tn_context *context, const tn_tensor *source, tn_dtype dtype, int device, tn_tensor *result) {
  TN_TRY(tn_shape(result, dtype, source->shape, source->ndim, &context->error));
  tn_set_device(result, device);
  TN_TRY(tn_allocate(context, result));
  tn_status status = tn_copy(context, result, source);
  if (status != TN_OK) tn_release(result);
  return status;
}

tn_status tn_copy_overlapping(tn_context *context, const tn_tensor *target, const tn_tensor *source) {
  bool in_step = target->dtype == source->dtype && tn_same_elements(target, source);
  if (in_step || !tn_may_overlap(target, source)) return tn_copy(context, target, source);
  tn_tensor snapshot;
  TN_TRY(clone_as(context, source, source->dtype, tn_device_of(source), &snapshot));
  tn_status status = tn_copy(context, target, &snapshot);
  tn_release(&snapshot);
  return status;
}

tn_status tn_fill(tn_context *context, const tn_tensor *target, const tn_value *number) {
  char element[TN_LARGEST_ELEMENT];
  tn_store_number(number, target->dtype, element);
  tn_tensor source = {.data = element, .dtype = target->dtype};
  return tn_copy(context, target, &source);
}

tn_status tn_contiguous(tn_context *context, const tn_tensor *source, tn_dtype dtype, tn_tensor *result) {
  if (source->dtype != dtype || !tn_is_contiguous(source) || !tn_is_aligned(source) || source->flags & TN_ON_DEVICE) {
    return clone_as(context, source, dtype, TN_CPU, result);
  }
  TN_TRY(tn_shape(result, dtype, source->shape, source->ndim, &context->error));
  result->data = source->data;
  result->offset = source->offset;
  result->storage = source->storage;
  tn_storage_retain(result->storage);
  return TN_OK;
}

/* convert(self, dtype, keep_order): a fresh copy, in the memory order of `self` or else row-major. */
static tn_status infer_convert(const tn_call *call, tn_tensor *result) {
  const tn_tensor *source = call->args[0].tensor;
  TN_TRY(tn_shape(result, call->args[1].dtype, source->shape, source->ndim, &call->context->error));
  if (call->args[2].integer) tn_order_like(result, source);
  return TN_OK;
}

/* transfer(self, device): a fresh copy on that device, in the memory order of `self`. */
static tn_status infer_transfer(const tn_call *call, tn_tensor *result) {
  const tn_tensor *source = call->args[0].tensor;
  TN_TRY(tn_shape(result, source->dtype, source->shape, source->ndim, &call->context->error));
  tn_order_like(result, source);
  return tn_place_result(call, &call->args[1], result);
}

/* freeze(self): a fresh result that is read-only from the start can never change. */
static tn_status infer_freeze(const tn_call *call, tn_tensor *result) {
  const tn_tensor *source = call->args[0].tensor;
  TN_TRY(tn_shape(result, source->dtype, source->shape, source->ndim, &call->context->error));
  tn_order_like(result, source);
  result->flags = TN_READ_ONLY;
  return TN_OK;
}

static tn_status run_copy(const tn_call *call, const tn_tensor *result) {
  return tn_copy(call->context, result, call->args[0].tensor);
}

/* concatenate(tensors, dim), all of one dtype. */
static tn_status infer_concatenate(const tn_call *call, tn_tensor *result) {
  const tn_value *parts = &call->args[0];
  if (parts->count == 0) return tn_refuse(call, "there are no tensors to join");
  const tn_tensor *first = parts->tensors[0];
  if (first->ndim == 0) return tn_refuse(call, "0-d tensors cannot be joined along a dim; use stack");
  int dim;
  TN_TRY(tn_wrap_dim(call->args[1].integer, first->ndim, &dim, &call->context->error));
  tn_tensor expected = *first;
  int64_t length = 0;
  for (int i = 0; i < parts->count; i++) {
    const tn_tensor *part = parts->tensors[i];
    if (part->ndim == first->ndim) expected.shape[dim] = part->shape[dim];
    if (!tn_same_shape(part, &expected)) {
      return tn_refuse(call, "cannot join %s and %s along dim %d: their other dims differ", tn_shape_text(first),
                       tn_shape_text(part), dim);
    }
    if (part->dtype != first->dtype) return tn_refuse(call, "the tensors differ in dtype");
    length = tn_min(length + part->shape[dim], TN_MAX_EXTENT);
  }
  expected.shape[dim] = length;
  return tn_shape(result, first->dtype, expected.shape, expected.ndim, &call->context->error);
}

static tn_status run_concatenate(const tn_call *call, const tn_tensor *result) {
  const tn_value *parts = &call->args[0];
  int dim;
  TN_TRY(tn_wrap_dim(call->args[1].integer, result->ndim, &dim, &call->context->error));
  tn_tensor target = *result;
  for (int i = 0; i < parts->count; i++) {
    target.shape[dim] = parts->tensors[i]->shape[dim];
    TN_TRY(tn_copy(call->context, &target, parts->tensors[i]));
    tn_advance(&target, target.shape[dim] * target.strides[dim]);
  }
  return TN_OK;
}

enum { TRAITS = TN_ANY_TARGET | TN_ANY_DEVICE };

const tn_primitive tn_copy_primitives[] = {
    {"convert", "Wdb>T", infer_convert, run_copy, TRAITS, 0},
    {"transfer", "Tw>T", infer_transfer, run_copy, TRAITS | TN_PLACES_RESULT, 0},
    {"freeze", "T>T", infer_freeze, run_copy, TRAITS, 0},
    {"concatenate", "Li>T", infer_concatenate, run_concatenate, TRAITS, 0},
    {0},
};
