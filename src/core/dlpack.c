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
    [2] = "CUDA",  [4] = "OpenCL",    [7] = "Vulkan",        [8] = "Metal",   [9] = "VPI",
    [10] = "ROCm", [12] = "external", [13] = "CUDA managed", [14] = "oneAPI", [15] = "WebGPU",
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

tn_status tn_dlpack_export(const tn_tensor *tensor, bool versioned, tn_managed *managed, tn_error *error) {
  bool read_only = tensor->flags & TN_READ_ONLY;
  if (read_only && !versioned) {
    return tn_fail(error, "legacy DLPack cannot mark a tensor as read-only; use the versioned form, or export a clone");
  }
  if (tensor->storage->revocable) {
    return tn_fail(error, "the host may revoke this tensor's memory, so it cannot be exported; export a clone");
  }
  exported *export = malloc(sizeof *export);
  if (!export) return tn_out_of_memory(error);
  tn_assign(&export->tensor, tensor);
  tn_storage_retain(tensor->storage);
  DLTensor view = {
      .data = tensor->data,
      .device = {kDLCPU, 0},
      .ndim = tensor->ndim,
      .dtype = {type_codes[tensor->dtype], (uint8_t)(8 * tn_dtype_size(tensor->dtype)), 1},
      .shape = export->tensor.shape,
      .strides = export->tensor.strides,
  };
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

/* Checks everything, and describes the memory in *tensor without taking it. */
static tn_status describe(const DLTensor *source, tn_tensor *tensor, tn_error *error) {
  int device = (int)source->device.device_type;
  if (device != kDLCPU && device != TN_DL_CUDA_HOST && device != TN_DL_ROCM_HOST) {
    const char *name = device > 0 && device < TN_COUNT_OF(device_names) ? device_names[device] : NULL;
    return tn_fail(error, "the tensor is on %s device %d (DLPack device type %d); copy it to the CPU first",
                   name ? name : "unknown", source->device.device_id, device);
  }
  if (source->ndim < 0 || (source->ndim > 0 && !source->shape)) return tn_fail(error, "the DLPack tensor has no shape");
  tn_dtype dtype;
  TN_TRY(find_dtype(source->dtype, &dtype, error));
  TN_TRY(tn_shape(tensor, dtype, source->shape, source->ndim, error));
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

tn_status tn_dlpack_import(tn_context *context, tn_managed managed, tn_tensor *tensor) {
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
  if (is_four_bit(source->dtype) || tn_numel(tensor) == 0) {
    TN_TRY(widen_four_bit(context, tensor, flags & TN_DL_SUB_BYTE_PADDED)); /* with no elements, it only allocates */
    tn_dlpack_delete(managed);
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
