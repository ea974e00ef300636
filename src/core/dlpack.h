/* Exchange of tensors by DLPack, in its legacy and its versioned form. */
#ifndef TN_CORE_DLPACK_H
#define TN_CORE_DLPACK_H

#include "core/device.h"
#include "core/tensor.h"

/* A DLManagedTensorVersioned, or else a DLManagedTensor. */
typedef struct {
  void *pointer;
  bool versioned;
} tn_managed;

/* Shares a tensor that has storage. The consumer calls the deleter, on any thread. The legacy form cannot mark a tensor
   as read-only, so it refuses one. For a tensor on a device, `stream` is the consumer's, as Python's protocol numbers
   streams, and is made to wait for the work queued so far. */
tn_status tn_dlpack_export(const tn_tensor *tensor, bool versioned, int64_t stream, tn_managed *managed,
                           tn_error *error);

/* On success `managed` is consumed and the caller releases *tensor. On failure it stays the caller's. For memory on a
   device, `stream` is the producer's. Tenon's waits for it now, and it waits for Tenon's before the memory goes back.
 */
tn_status tn_dlpack_import(tn_context *context, tn_managed managed, int64_t stream, tn_tensor *tensor);

/* Calls the deleter, if there is one. */
void tn_dlpack_delete(tn_managed managed);

#endif
