/* The two libraries beside the CUDA driver. Each is loaded when it is first needed. */
#ifndef TN_DEVICES_CUDA_LIBRARIES_H
#define TN_DEVICES_CUDA_LIBRARIES_H

#include "core/device.h"
#include "devices/cuda/abi.h"

/* Compiles CUDA C++ for a compute capability, such as 90. The caller frees *image, whether or not this succeeds. */
tn_status tn_nvrtc_compile(const char *source, int capability, char **image, tn_error *error);

/* Queues a product on the legacy stream of the current context. *handle starts as NULL, and belongs to that context. */
tn_status tn_cublas_matmul(cublasHandle_t *handle, const tn_device_matmul *matmul, tn_error *error);

#endif
