/* A kernel in a plug-in. It needs only the header: whatever holds Tenon supplies the functions.

   cc -shared -fPIC plugin.c $(pkg-config --cflags tenon) -o plugin.so && tenon plugin.lua ./plugin.so */
#include <math.h>
#include <tenon.h>

static tenon_status soft_clip(const tenon_kernel_call *call) {
  const float *x = tenon_tensor_data(call->args[0].as.tensor);
  float drive = (float)call->args[1].as.number;
  float *y = tenon_tensor_data(call->results[0]);
  int64_t count = tenon_tensor_numel(call->results[0]);
  for (int64_t i = 0; i < count; i++) y[i] = drive * x[i] / (1 + fabsf(drive * x[i]));
  return TENON_OK;
}

tenon_status tenon_plugin_open(tenon_vm *vm) {
  tenon_kernel kernel = {.size = sizeof kernel, .schema = "dsp::soft_clip", .run = soft_clip};
  return tenon_register_kernel(vm, &kernel);
}
