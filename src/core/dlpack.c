#include "core/dlpack.h"

#include <stdlib.h>

#include "core/dlpack_abi.h"

static const uint8_t type_codes[TN_DTYPE_COUNT] = {
    [TN_BOOL] = TN_DL_BOOL,
    [TN_INT8] = kDLInt,
    [TN_INT16] = kDLInt,
    [TN_INT32] = kDLInt,
    [TN_INT64] = kDLInt,
    [TN_UINT8] = kDLUInt,
    [TN_UINT16] = kDLUInt,
    [TN_UINT32] = kDLUInt,
    [TN_UINT64] = kDLUInt,
    [TN_FLOAT8_E4M3FN] = TN_DL_E4M3FN,
    [TN_FLOAT8_E5M2] = TN_DL_E5M2,
    [TN_FLOAT8_E4M3FNUZ] = TN_DL_E4M3FNUZ,
    [TN_FLOAT8_E5M2FNUZ] = TN_DL_E5M2FNUZ,
    [TN_FLOAT16] = kDLFloat,
    [TN_BFLOAT16] = kDLBfloat,
    [TN_FLOAT32] = kDLFloat,
    [TN_FLOAT64] = kDLFloat,
    [TN_COMPLEX64] = kDLComplex,
    [TN_COMPLEX128] = kDLComplex,
};

static const char *const device_names[] = {
    [7] = "Vulkan", [8] = "Metal", [9] = "VPI", [10] = "ROCm", [12] = "external", [14] = "oneAPI", [15] = "WebGPU",
};

typedef struct {
  union {
    DLManagedTensor legacy;
    DLManagedTensorVersioned versioned;
  };
  tn_tensor tensor;
} exported;

static void delete_exported(exported *export) {
  tn_release(&export->tensor);
  free(export);
}

static void delete_exported_legacy(DLManagedTensor *self) { delete_exported(self->manager_ctx); }
static void delete_exported_versioned(DLManagedTensorVersioned *self) { delete_exported(self->manager_ctx); }

static tn_status hand_to_stream(const tn_tensor *tensor, int64_t stream, DLTensor *view, tn_error *error) {
  const tn_device *device;
  TN_TRY(tn_use_device(tn_device_of(tensor), &device, error));
  const tn_driver *driver = device->driver;
  TN_TRY(tn_lead_stream(device, stream, error));
  if (stream != TN_OWN_STREAM) tensor->storage->is_lent = true;
  tn_location location = tn_numel(tensor) > 0 ? driver->locate(device->self, tensor->data) : (tn_location){0};
  view->data = location.buffer;
  view->byte_offset = (uint64_t)location.offset;
  view->device = (DLDevice){driver->dlpack_type, device->ordinal};
  return TN_OK;
}

tn_status tn_dlpack_export(const tn_tensor *tensor, bool versioned, int64_t stream, tn_managed *managed,
                           tn_error *error) {
  bool read_only = tensor->flags & TN_READ_ONLY;
  if (read_only && !versioned) {
    return tn_fail(error, "legacy DLPack cannot mark a tensor as read-only; use the versioned form, or export a clone");
  }
  if (tensor->storage->revocable) {
    return tn_fail(error, "the host may revoke this tensor's memory, so it cannot be exported; export a clone");
  }
  DLTensor view = {
      .data = tensor->data,
      .device = {kDLCPU, 0},
      .ndim = tensor->ndim,
      .dtype = {type_codes[tensor->dtype], (uint8_t)(8 * tn_dtype_size(tensor->dtype)), 1},
  };
  if (tn_device_of(tensor) != TN_CPU) TN_TRY(hand_to_stream(tensor, stream, &view, error));
  exported *export = malloc(sizeof *export);
  if (!export) return tn_out_of_memory(error);
  tn_assign(&export->tensor, tensor);
  tn_storage_retain(tensor->storage);
  view.shape = export->tensor.shape;
  view.strides = export->tensor.strides;
  if (versioned) {
    export->versioned = (DLManagedTensorVersioned){
        {TN_DL_MAJOR, TN_DL_MINOR}, export, delete_exported_versioned, read_only ? TN_DL_READ_ONLY : 0, view};
  } else {
    export->legacy = (DLManagedTensor){view, export, delete_exported_legacy};
  }
  *managed = (tn_managed){export, versioned};
  return TN_OK;
}

static void delete_legacy(void *pointer) {
  DLManagedTensor *legacy = pointer;
  if (legacy->deleter) legacy->deleter(legacy);
}

static void delete_versioned(void *pointer) {
  DLManagedTensorVersioned *versioned = pointer;
  if (versioned->deleter) versioned->deleter(versioned);
}

void tn_dlpack_delete(tn_managed managed) { (managed.versioned ? delete_versioned : delete_legacy)(managed.pointer); }

static bool is_four_bit(DLDataType type) { return type.bits == 4 && (type.code == kDLInt || type.code == kDLUInt); }

static tn_status find_dtype(DLDataType type, tn_dtype *dtype, tn_error *error) {
  int bits = is_four_bit(type) ? 8 : type.bits;
  for (*dtype = 0; type.lanes == 1 && *dtype < TN_DTYPE_COUNT; ++*dtype) {
    if (type_codes[*dtype] == type.code && 8 * tn_dtype_size(*dtype) == bits) return TN_OK;
  }
  return tn_fail(error, "no dtype matches the DLPack type with code %d, %d bits and %d lanes", type.code, type.bits,
                 type.lanes);
}

static tn_status find_device(const DLTensor *source, int *number, tn_error *error) {
  DLDevice device = source->device;
  int type = (int)device.device_type;
  *number = TN_CPU;
  if (type == kDLCPU || type == TN_DL_CUDA_HOST || type == TN_DL_ROCM_HOST) return TN_OK;
  for (int i = 0; tn_driver_at(i); i++) {
    const tn_driver *driver = tn_driver_at(i);
    if (driver->dlpack_type != (type == TN_DL_CUDA_MANAGED ? kDLCUDA : type)) continue;
    if (device.device_id == -1 && driver->ordinal_of)
      TN_TRY(driver->ordinal_of(source->data, &device.device_id, error));
    tn_error cause;
    tn_status status = tn_open_device(driver, device.device_id, number, &cause);
    if (status != TN_OK) tn_describe(error, "%s; copy the tensor to the CPU first", cause.message);
    return status;
  }
  const char *name = type > 0 && type < TN_COUNT_OF(device_names) ? device_names[type] : NULL;
  return tn_fail(error, "the tensor is on %s device %d (DLPack device type %d); copy it to the CPU first",
                 name ? name : "unknown", device.device_id, type);
}

/* Checks everything, and describes the memory in *tensor without taking it. */
static tn_status describe(const DLTensor *source, tn_tensor *tensor, tn_error *error) {
  int device;
  TN_TRY(find_device(source, &device, error));
  if (device != TN_CPU && is_four_bit(source->dtype)) {
    return tn_fail(error, "4-bit integers are widened on the CPU, but these are on %s", tn_device_name(device));
  }
  if (source->ndim < 0 || (source->ndim > 0 && !source->shape)) return tn_fail(error, "the DLPack tensor has no shape");
  tn_dtype dtype;
  TN_TRY(find_dtype(source->dtype, &dtype, error));
  TN_TRY(tn_shape(tensor, dtype, source->shape, source->ndim, error));
  tn_set_device(tensor, device);
  if (tn_numel(tensor) == 0) return TN_OK;
  if (source->strides) TN_TRY(tn_set_strides(tensor, source->strides, source->ndim, error));
  if (!source->data) return tn_fail(error, "the DLPack tensor has elements but its data pointer is NULL");
  tensor->data = (char *)source->data + source->byte_offset;
  return TN_OK;
}

/* Replaces a described tensor of 4-bit integers, low bits first unless each is padded, by a copy with one in a byte. */
static tn_status widen_four_bit(tn_context *context, tn_tensor *tensor, bool padded) {
  tn_tensor packed = *tensor;
  TN_TRY(tn_empty(context, packed.dtype, packed.shape, packed.ndim, tensor));
  int sign_bit = packed.dtype == TN_INT8 ? 8 : 0;
  for (int64_t i = 0, count = tn_numel(tensor); i < count; i++) {
    int64_t at = 0;
    for (int d = 0; d < packed.ndim; d++) at += i / tensor->strides[d] % packed.shape[d] * packed.strides[d];
    int nibble = (padded ? (uint8_t)packed.data[at] : (uint8_t)packed.data[at >> 1] >> 4 * (at & 1)) & 15;
    tensor->data[i] = (char)((nibble ^ sign_bit) - sign_bit);
  }
  return TN_OK;
}

typedef struct {
  tn_managed managed;
  int device;
  int64_t stream;
  char *address;
} borrowed;

/* The producer may reuse the memory at once. */
static void give_back(void *owner) {
  borrowed *loan = owner;
  const tn_device *device = tn_usable_device(loan->device);
  if (device) {
    tn_lead_stream(device, loan->stream, &(tn_error){0});
    device->driver->disown(device->self, loan->address);
    tn_dlpack_delete(loan->managed);
  }
  free(loan);
}

static tn_status borrow_from_device(tn_context *context, tn_managed managed, const DLTensor *source, int64_t stream,
                                    tn_tensor *tensor) {
  const tn_device *device;
  TN_TRY(tn_use_device(tn_device_of(tensor), &device, &context->error));
  TN_TRY(tn_follow_stream(device, stream, &context->error));
  tn_location location = {source->data, (int64_t)source->byte_offset};
  TN_TRY(device->driver->adopt(device->self, location, &tensor->data, &context->error));
  tn_span span = tn_span_of(tensor);
  tensor->offset = -span.low;
  borrowed *loan = malloc(sizeof *loan);
  tn_status status = loan ? tn_storage_wrap(context->heap, tensor->data + span.low, span.high - span.low, give_back,
                                            loan, &tensor->storage, &context->error)
                          : tn_out_of_memory(&context->error);
  if (status != TN_OK) {
    device->driver->disown(device->self, tensor->data);
    free(loan);
    return status;
  }
  *loan = (borrowed){managed, tn_device_of(tensor), stream, tensor->data};
  tn_storage_set_device(tensor->storage, loan->device);
  return TN_OK;
}

tn_status tn_dlpack_import(tn_context *context, tn_managed managed, int64_t stream, tn_tensor *tensor) {
  const DLTensor *source = managed.pointer;
  uint64_t flags = 0;
  if (managed.versioned) {
    const DLManagedTensorVersioned *versioned = managed.pointer;
    if (versioned->version.major != TN_DL_MAJOR) {
      return tn_fail(&context->error, "DLPack version %u.%u is not supported; its major version must be %d",
                     versioned->version.major, versioned->version.minor, TN_DL_MAJOR);
    }
    source = &versioned->dl_tensor;
    flags = versioned->flags;
  }
  TN_TRY(describe(source, tensor, &context->error));
  if (tn_numel(tensor) == 0) {
    TN_TRY(tn_allocate(context, tensor));
    tn_dlpack_delete(managed);
  } else if (is_four_bit(source->dtype)) {
    TN_TRY(widen_four_bit(context, tensor, flags & TN_DL_SUB_BYTE_PADDED));
    tn_dlpack_delete(managed);
  } else if (tn_device_of(tensor) != TN_CPU) {
    TN_TRY(borrow_from_device(context, managed, source, stream, tensor));
  } else {
    tn_span span = tn_span_of(tensor);
    tensor->offset = -span.low;
    TN_TRY(tn_storage_wrap(context->heap, tensor->data + span.low, span.high - span.low,
                           managed.versioned ? delete_versioned : delete_legacy, managed.pointer, &tensor->storage,
                           &context->error));
  }
  if (flags & TN_DL_READ_ONLY) tensor->flags |= TN_READ_ONLY;
  return TN_OK;
}
