/* CUDA, through its driver API. Tenon works in a device's primary context and on its legacy default stream, as PyTorch
   and CuPy do unless told otherwise, so that sharing memory with them needs no waiting. */
#include <stdlib.h>

#include "core/dlpack_abi.h"
#include "core/optional.h"
#include "devices/cuda/libraries.h"

// clang-format off
#define FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxSynchronize) X(cuMemAlloc_v2) X(cuMemHostAlloc) X(cuMemFree_v2) \
  X(cuMemcpyHtoD_v2) X(cuMemcpyDtoH_v2) X(cuMemcpyDtoDAsync_v2) X(cuPointerGetAttribute) X(cuModuleLoadData) \
  X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncGetModule) X(cuLaunchKernel) X(cuEventCreate) \
  X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy_v2) X(cuStreamSynchronize) X(cuStreamWaitEvent)
// clang-format on
TN_OPTIONAL_LIBRARY(cuda, FUNCTIONS, "libcuda.so.1", "libcuda1, of NVIDIA's driver");

enum { CHECKED_CAPABILITY = 80 };

typedef struct {
  CUcontext context;
  int capability;
  cublasHandle_t cublas;
} device;

/* DLPack numbers the two default streams as the driver does. */
static CUstream stream_of(int64_t number) { return (CUstream)(intptr_t)number; } // NOLINT(performance-no-int-to-ptr)
#define STREAM stream_of(TN_OWN_STREAM)

static tn_status checked(unsigned result, const char *call, tn_error *error) {
  if (result == 0) return TN_OK;
  const char *text = NULL;
  cuda.cuGetErrorString(result, &text);
  tn_describe(error, "CUDA's %s failed: %s", call, text ? text : "unknown error");
  return result == TN_CUDA_ERROR_OUT_OF_MEMORY ? TN_NO_MEMORY : TN_INVALID;
}

#define CALL(name, ...) checked(cuda.name(__VA_ARGS__), #name, error)

static unsigned enter(const device *self) { return cuda.cuCtxPushCurrent_v2(self->context); }

static unsigned leave(unsigned result) {
  CUcontext context;
  cuda.cuCtxPopCurrent_v2(&context);
  return result;
}

/* Calls the driver in the device's context, and leaves the thread's own context as the host set it. */
#define RESULT_OF(name, ...) (enter(self) ?: leave(cuda.name(__VA_ARGS__)))
#define CALL_INSIDE(name, ...) checked(RESULT_OF(name, __VA_ARGS__), #name, error)

static tn_status count_devices(int *count, tn_error *error) {
  TN_TRY(tn_load_optional(&cuda.library, error));
  TN_TRY(CALL(cuInit, 0));
  return CALL(cuDeviceGetCount, count);
}

static tn_status open_device(int ordinal, void **self, tn_error *error) {
  int handle, major, minor;
  CUcontext context;
  TN_TRY(CALL(cuDeviceGet, &handle, ordinal));
  TN_TRY(CALL(cuDeviceGetAttribute, &major, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
  TN_TRY(CALL(cuDeviceGetAttribute, &minor, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
  TN_TRY(CALL(cuDevicePrimaryCtxRetain, &context, handle));
  device *opened = *self = malloc(sizeof *opened);
  if (!opened) return tn_out_of_memory(error);
  *opened = (device){context, 10 * major + minor, NULL};
  return TN_OK;
}

static tn_status allocate(void *self, int64_t bytes, char **address, tn_error *error) {
  return CALL_INSIDE(cuMemAlloc_v2, (CUdeviceptr *)address, (size_t)bytes);
}

/* With unified addressing, which every 64-bit process has, mapped memory has one address for both sides. */
static tn_status allocate_shared(void *self, int64_t bytes, char **address, char **host, tn_error *error) {
  TN_TRY(CALL_INSIDE(cuMemHostAlloc, (void **)host, (size_t)bytes, TN_CU_MEMHOSTALLOC_DEVICEMAP));
  *address = *host;
  return TN_OK;
}

static void release(void *self, char *address) {
  (void)RESULT_OF(cuStreamSynchronize, STREAM);
  (void)RESULT_OF(cuMemFree_v2, (CUdeviceptr)address);
}

static tn_status upload(void *self, char *address, const char *host, int64_t bytes, tn_error *error) {
  return CALL_INSIDE(cuMemcpyHtoD_v2, (CUdeviceptr)address, host, (size_t)bytes);
}

static tn_status download(void *self, char *host, const char *address, int64_t bytes, tn_error *error) {
  return CALL_INSIDE(cuMemcpyDtoH_v2, host, (CUdeviceptr)address, (size_t)bytes);
}

static tn_status copy(void *self, char *to, const char *from, int64_t bytes, tn_error *error) {
  return CALL_INSIDE(cuMemcpyDtoDAsync_v2, (CUdeviceptr)to, (CUdeviceptr)from, (size_t)bytes, STREAM);
}

static tn_status compile(void *self, const char *source, void **kernel, int *largest_group, tn_error *error) {
  char *image;
  CUmodule module;
  tn_status status = tn_nvrtc_compile(source, ((device *)self)->capability, &image, error);
  if (status == TN_OK) status = CALL_INSIDE(cuModuleLoadData, &module, image);
  free(image);
  TN_TRY(status);
  status = CALL_INSIDE(cuModuleGetFunction, (CUfunction *)kernel, module, "run");
  if (status == TN_OK) {
    status = CALL_INSIDE(cuFuncGetAttribute, largest_group, TN_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, *kernel);
  }
  if (status != TN_OK) (void)RESULT_OF(cuModuleUnload, module);
  return status;
}

static tn_status check_source(const char *source, tn_error *error) {
  char *image;
  tn_status status = tn_nvrtc_compile(source, CHECKED_CAPABILITY, &image, error);
  free(image);
  return status;
}

static void unload(void *self, void *kernel) {
  CUmodule module;
  (void)RESULT_OF(cuStreamSynchronize, STREAM);
  if (RESULT_OF(cuFuncGetModule, &module, kernel) == 0) (void)RESULT_OF(cuModuleUnload, module);
}

static tn_status launch_kernel(void *self, void *kernel, tn_launch *launch, tn_error *error) {
  void *arguments[TN_MAX_LAUNCH_WORDS + 1];
  for (int i = 0; i < launch->buffer_count; i++) arguments[i] = &launch->buffers[i];
  arguments[launch->buffer_count] = launch->words;
  return CALL_INSIDE(cuLaunchKernel, kernel, (unsigned)launch->groups, 1, 1, (unsigned)launch->group_size, 1, 1, 0,
                     STREAM, arguments, NULL);
}

static tn_status multiply(void *self, const tn_device_matmul *matmul, tn_error *error) {
  TN_TRY(checked(enter(self), "cuCtxPushCurrent", error));
  tn_status status = tn_cublas_matmul(&((device *)self)->cublas, matmul, error);
  leave(0);
  return status;
}

static void release_event(void *self, void *event) { (void)RESULT_OF(cuEventDestroy_v2, event); }

static tn_status record_on(void *self, CUstream stream, void **event, tn_error *error) {
  TN_TRY(CALL_INSIDE(cuEventCreate, (CUevent *)event, TN_CU_EVENT_DISABLE_TIMING));
  tn_status status = CALL_INSIDE(cuEventRecord, *event, stream);
  if (status != TN_OK) release_event(self, *event);
  return status;
}

static tn_status record_event(void *self, void **event, tn_error *error) {
  return record_on(self, STREAM, event, error);
}

static tn_status query_event(void *self, void *event, bool *is_done, tn_error *error) {
  unsigned result = RESULT_OF(cuEventQuery, event);
  *is_done = result == 0;
  return result == TN_CUDA_ERROR_NOT_READY ? TN_OK : checked(result, "cuEventQuery", error);
}

static void synchronize(void *self) { (void)RESULT_OF(cuCtxSynchronize); }

static tn_status order_streams(void *self, int64_t earlier, int64_t later, tn_error *error) {
  void *event;
  TN_TRY(record_on(self, stream_of(earlier), &event, error));
  tn_status status = CALL_INSIDE(cuStreamWaitEvent, stream_of(later), event, 0);
  release_event(self, event);
  return status;
}

static tn_location locate(void *self, const char *address) { return (tn_location){(void *)address, 0}; }

static tn_status adopt(void *self, tn_location location, char **address, tn_error *error) {
  *address = (char *)location.buffer + location.offset;
  return TN_OK;
}

static void disown(void *self, char *address) {}

static tn_status ordinal_of(const void *buffer, int *ordinal, tn_error *error) {
  int count;
  TN_TRY(count_devices(&count, error));
  return CALL(cuPointerGetAttribute, ordinal, TN_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)buffer);
}

__attribute__((constructor)) static void add_driver(void) {
  static const tn_driver driver = {
      .name = "cuda",
      .dlpack_type = kDLCUDA,
      .matmul_dtypes = 1 << TN_FLOAT16 | 1 << TN_BFLOAT16 | 1 << TN_FLOAT32 | 1 << TN_FLOAT64,
      .count = count_devices,
      .open = open_device,
      .allocate = allocate,
      .allocate_shared = allocate_shared,
      .release = release,
      .upload = upload,
      .download = download,
      .copy = copy,
      .compile = compile,
      .unload = unload,
      .launch = launch_kernel,
      .matmul = multiply,
      .check_source = check_source,
      .record_event = record_event,
      .query_event = query_event,
      .release_event = release_event,
      .synchronize = synchronize,
      .order_streams = order_streams,
      .locate = locate,
      .adopt = adopt,
      .disown = disown,
      .ordinal_of = ordinal_of,
  };
  tn_add_driver(&driver);
}
