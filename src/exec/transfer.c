#include "exec/transfer.h"

#include "core/overlap.h"
#include "exec/device_queue.h"

bool tn_same_bytes_layout(const tn_tensor *a, const tn_tensor *b) {
  if (a->dtype != b->dtype || tn_numel(a) != tn_numel(b)) return false;
  if (tn_is_contiguous(a) && tn_is_contiguous(b)) return true;
  tn_span span = tn_span_of(a);
  return tn_same_shape(a, b) && tn_same_strides(a, b) &&
         span.high - span.low == tn_numel(a) * tn_dtype_size(a->dtype) && !tn_overlaps_itself(a);
}

/* A tensor's span as bytes, which need no alignment. */
static tn_status bytes_of(const tn_tensor *tensor, tn_tensor *bytes, tn_error *error) {
  tn_span span = tn_span_of(tensor);
  *bytes = (tn_tensor){tensor->data + span.low,         tensor->storage, .dtype = TN_UINT8, .ndim = 1,
                       .shape = {span.high - span.low}, .strides = {1}};
  return tn_device_of(tensor) == TN_CPU ? TN_OK : tn_check_on_device(bytes, tn_device_of(tensor), error);
}

tn_status tn_transfer_span(tn_context *context, const tn_tensor *target, const tn_tensor *source) {
  tn_error *error = &context->error;
  int number = tn_device_of(target) ?: tn_device_of(source);
  const tn_device *device;
  TN_TRY(tn_use_device(number, &device, error));
  tn_tensor to, from;
  TN_TRY(bytes_of(target, &to, error));
  TN_TRY(bytes_of(source, &from, error));
  const tn_driver *driver = device->driver;
  int64_t bytes = from.shape[0];
  if (tn_device_of(target) == tn_device_of(source)) return driver->copy(device->self, to.data, from.data, bytes, error);
  /* The driver would wait too, but could not be interrupted. */
  TN_TRY(tn_finish_device_work(context, number));
  if (tn_device_of(source) == TN_CPU) return driver->upload(device->self, to.data, from.data, bytes, error);
  return driver->download(device->self, to.data, from.data, bytes, error);
}
