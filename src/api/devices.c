/* Where a tensor is, and the order between Tenon's work on a device and the host's. */
#include "api/failure.h"
#include "api/tensors.h"
#include "core/device.h"

_Static_assert((int)TENON_NO_STREAM == TN_NO_STREAM && (int)TENON_ANY_STREAM == TN_ANY_STREAM &&
                   (int)TENON_OWN_STREAM == TN_OWN_STREAM,
               "streams are passed on as they are");

const char *tenon_tensor_device(const tenon_tensor *tensor) {
  return tenon_tensor_is_meta(tensor) ? "meta" : tn_device_name(tn_device_of(tn_inner(tensor)));
}

uintptr_t tenon_tensor_address(const tenon_tensor *tensor) {
  return tn_is_revoked(tn_inner(tensor)) ? 0 : (uintptr_t)tn_inner(tensor)->data;
}

static tenon_status order(tn_status (*wait)(const tn_device *, int64_t, tn_error *), const char *name, int64_t stream) {
  tn_error error;
  int number;
  const tn_device *device;
  tn_status status = tn_find_device(name, &number, &error);
  if (status == TN_OK && number != TN_CPU)
    status = tn_use_device(number, &device, &error) ?: wait(device, stream, &error);
  return tn_report(status, &error);
}

tenon_status tenon_follow_stream(const char *device, int64_t stream) {
  TN_NEED(device);
  return order(tn_follow_stream, device, stream);
}

tenon_status tenon_lead_stream(const char *device, int64_t stream) {
  TN_NEED(device);
  return order(tn_lead_stream, device, stream);
}
