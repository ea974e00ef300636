#include "exec/device_forms.h"
#include "core/device.h"

#include <string.h>

tn_status tn_check_devices_allowed(tn_context *context) {
  if (context->device_forms) return TN_OK;
  return tn_fail(&context->error, "devices cannot be used in a sandbox or a prepared call");
}

tn_status tn_place_result(const tn_call *call, const tn_value *device, tn_tensor *result) {
  if (strcmp(device->string, "cpu") == 0) return TN_OK;
  if (strcmp(device->string, "meta") == 0) {
    result->flags |= TN_META;
    return TN_OK;
  }
  int number;
  TN_TRY(tn_check_devices_allowed(call->context));
  TN_TRY(tn_find_device(device->string, &number, &call->context->error));
  tn_set_device(result, number);
  return TN_OK;
}

tn_status tn_run_anywhere(const tn_call *call, const tn_tensor *results) {
  if (tn_device_of(results) == TN_CPU || call->primitive->traits & TN_ANY_DEVICE) {
    return call->primitive->run(call, results);
  }
  TN_TRY(tn_check_devices_allowed(call->context));
  return call->context->device_forms->run_primitive(call, results);
}
