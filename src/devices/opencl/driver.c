/* OpenCL, through the loader of installed drivers. Devices are numbered across all platforms, in the loader's order. */
#include <stdatomic.h>
#include <stdlib.h>

#include "core/arithmetic.h"
#include "core/dlpack_abi.h"
#include "core/optional.h"
#include "devices/opencl/abi.h"
#include "devices/opencl/addresses.h"

// clang-format off
#define FUNCTIONS(X) \
  X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext) \
  X(clCreateCommandQueue) X(clCreateBuffer) X(clGetMemObjectInfo) X(clReleaseMemObject) X(clEnqueueWriteBuffer) \
  X(clEnqueueReadBuffer) X(clEnqueueCopyBuffer) X(clCreateProgramWithSource) X(clBuildProgram) \
  X(clGetProgramBuildInfo) X(clReleaseProgram) X(clCreateKernel) X(clGetKernelWorkGroupInfo) X(clReleaseKernel) \
  X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clEnqueueMarkerWithWaitList) X(clGetEventInfo) X(clReleaseEvent) \
  X(clFlush) X(clFinish)
// clang-format on
TN_OPTIONAL_LIBRARY(cl, FUNCTIONS, "libOpenCL.so.1", "ocl-icd-libopencl1");

#define CLBLAST_FUNCTIONS(X) X(CLBlastSgemmStridedBatched) X(CLBlastDgemmStridedBatched)
TN_OPTIONAL_LIBRARY(clblast, CLBLAST_FUNCTIONS, "libclblast.so.1", "libclblast1");

enum { MAX_PLATFORMS = 16, PAGE = 4096 };

typedef struct {
  cl_device_id id;
  cl_context context;
  cl_command_queue queue;
  bool rounds_division; /* correctly in float32, if it is asked to */
  atomic_llong room;    /* Drivers allocate when a buffer is first used, too late for a clean error. */
} device;

static tn_status checked(int32_t result, const char *call, tn_error *error) {
  if (result == 0) return TN_OK;
  bool ran_out = result == TN_CL_MEM_OBJECT_ALLOCATION_FAILURE || result == TN_CL_OUT_OF_HOST_MEMORY ||
                 result == TN_CL_INVALID_BUFFER_SIZE;
  tn_describe(error, "%sOpenCL's %s failed with the error %d", ran_out ? "out of memory: " : "", call, result);
  return ran_out ? TN_NO_MEMORY : TN_INVALID;
}

#define CALL(name, ...) checked(cl.name(__VA_ARGS__), #name, error)

static tn_status list_devices(cl_device_id *ids, int *count, tn_error *error) {
  TN_TRY(tn_load_optional(&cl.library, error));
  cl_platform_id platforms[MAX_PLATFORMS];
  uint32_t platform_count = 0;
  if (cl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != 0 || platform_count == 0) {
    return tn_fail(error, "libOpenCL.so.1 finds no driver; install your vendor's, or the package pocl-opencl-icd");
  }
  *count = 0;
  for (int i = 0; i < tn_min(platform_count, MAX_PLATFORMS) && *count < TN_MAX_DEVICES; i++) {
    uint32_t found = 0, room = (uint32_t)(TN_MAX_DEVICES - *count);
    if (cl.clGetDeviceIDs(platforms[i], TN_CL_DEVICE_TYPE_ALL, room, ids + *count, &found) != 0) continue;
    *count += (int)tn_min(found, room);
  }
  return TN_OK;
}

static tn_status count_devices(int *count, tn_error *error) {
  cl_device_id ids[TN_MAX_DEVICES];
  return list_devices(ids, count, error);
}

static uint64_t property(cl_device_id id, uint32_t name) {
  uint64_t value = 0;
  cl.clGetDeviceInfo(id, name, sizeof value, &value, NULL);
  return value;
}

static tn_status open_device(int ordinal, void **self, tn_error *error) {
  cl_device_id ids[TN_MAX_DEVICES] = {0};
  int count;
  TN_TRY(list_devices(ids, &count, error));
  cl_device_id id = ids[ordinal];
  if (property(id, TN_CL_DEVICE_DOUBLE_FP_CONFIG) == 0) {
    return tn_fail(error, "the device 'opencl:%d' has no float64, which Lua's numbers need", ordinal);
  }
  int32_t result;
  cl_context context = cl.clCreateContext(NULL, 1, &id, NULL, NULL, &result);
  TN_TRY(checked(result, "clCreateContext", error));
  device *opened = *self = malloc(sizeof *opened);
  cl_command_queue queue = opened ? cl.clCreateCommandQueue(context, id, 0, &result) : NULL;
  if (!queue) {
    free(opened);
    cl.clReleaseContext(context);
    return checked(result ?: TN_CL_OUT_OF_HOST_MEMORY, "clCreateCommandQueue", error);
  }
  bool rounds = property(id, TN_CL_DEVICE_SINGLE_FP_CONFIG) & TN_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  *opened = (device){id, context, queue, rounds, (int64_t)property(id, TN_CL_DEVICE_GLOBAL_MEM_SIZE)};
  return TN_OK;
}

static tn_status create_buffer(device *self, int64_t bytes, char *host, char **address, tn_error *error) {
  int32_t result = TN_CL_MEM_OBJECT_ALLOCATION_FAILURE;
  uint64_t flags = TN_CL_MEM_READ_WRITE | (host ? TN_CL_MEM_USE_HOST_PTR : 0);
  bool fits = atomic_fetch_sub(&self->room, bytes) >= bytes && bytes <= TN_LARGEST_OPENCL_BUFFER;
  cl_mem buffer = fits ? cl.clCreateBuffer(self->context, flags, (size_t)bytes, host, &result) : NULL;
  *address = buffer ? tn_assign_address(buffer, false) : NULL;
  if (*address) return TN_OK;
  if (buffer) cl.clReleaseMemObject(buffer);
  self->room += bytes;
  return checked(result ?: TN_CL_OUT_OF_HOST_MEMORY, "clCreateBuffer", error);
}

static tn_status allocate(void *self, int64_t bytes, char **address, tn_error *error) {
  return create_buffer(self, bytes, NULL, address, error);
}

static tn_status allocate_shared(void *self, int64_t bytes, char **address, char **host, tn_error *error) {
  *host = aligned_alloc(PAGE, (size_t)(tn_divide_up(bytes, PAGE) * PAGE));
  tn_status status = *host ? create_buffer(self, bytes, *host, address, error) : tn_out_of_memory(error);
  if (status != TN_OK) free(*host);
  return status;
}

static void release(void *self, char *address) {
  cl_mem buffer = tn_location_of(address).buffer;
  size_t bytes = 0;
  cl.clGetMemObjectInfo(buffer, TN_CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
  ((device *)self)->room += (int64_t)bytes;
  tn_drop_address(address);
  cl.clReleaseMemObject(buffer);
}

static cl_command_queue queue_of(const device *self) { return self->queue; }

static tn_status upload(void *self, char *address, const char *host, int64_t bytes, tn_error *error) {
  tn_location to = tn_location_of(address);
  return CALL(clEnqueueWriteBuffer, queue_of(self), to.buffer, true, to.offset, bytes, host, 0, NULL, NULL);
}

static tn_status download(void *self, char *host, const char *address, int64_t bytes, tn_error *error) {
  tn_location from = tn_location_of(address);
  return CALL(clEnqueueReadBuffer, queue_of(self), from.buffer, true, from.offset, bytes, host, 0, NULL, NULL);
}

static tn_status copy(void *self, char *target, const char *source, int64_t bytes, tn_error *error) {
  tn_location to = tn_location_of(target), from = tn_location_of(source);
  return CALL(clEnqueueCopyBuffer, queue_of(self), from.buffer, to.buffer, from.offset, to.offset, bytes, 0, NULL,
              NULL);
}

static tn_status build(const device *self, cl_program program, tn_error *error) {
  const char *options = self->rounds_division ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  int32_t result = cl.clBuildProgram(program, 1, &self->id, options, NULL, NULL);
  if (result == 0) return TN_OK;
  size_t bytes = 0;
  cl.clGetProgramBuildInfo(program, self->id, TN_CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = calloc(bytes + 1, 1);
  if (log) cl.clGetProgramBuildInfo(program, self->id, TN_CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  tn_describe(error, "OpenCL's compiler failed with the error %d: %.400s", result, log ? log : "");
  free(log);
  return TN_INVALID;
}

static tn_status compile(void *opaque, const char *source, void **kernel, int *largest_group, tn_error *error) {
  const device *self = opaque;
  int32_t result;
  cl_program program = cl.clCreateProgramWithSource(self->context, 1, &source, NULL, &result);
  TN_TRY(checked(result, "clCreateProgramWithSource", error));
  tn_status status = build(self, program, error);
  if (status == TN_OK) *kernel = cl.clCreateKernel(program, "run", &result);
  cl.clReleaseProgram(program);
  TN_TRY(status ?: checked(result, "clCreateKernel", error));
  size_t largest = 1;
  cl.clGetKernelWorkGroupInfo(*kernel, self->id, TN_CL_KERNEL_WORK_GROUP_SIZE, sizeof largest, &largest, NULL);
  *largest_group = (int)largest;
  return TN_OK;
}

static void unload(void *self, void *kernel) { cl.clReleaseKernel(kernel); }

static tn_status launch_kernel(void *self, void *kernel, tn_launch *launch, tn_error *error) {
  for (int i = 0; i < launch->buffer_count; i++) {
    TN_TRY(CALL(clSetKernelArg, kernel, i, sizeof launch->buffers[i], &launch->buffers[i]));
  }
  TN_TRY(CALL(clSetKernelArg, kernel, launch->buffer_count, launch->word_count * sizeof(int64_t), launch->words));
  size_t group_size = (size_t)launch->group_size, threads = group_size * (size_t)launch->groups;
  return CALL(clEnqueueNDRangeKernel, queue_of(self), kernel, 1, NULL, &threads, &group_size, 0, NULL, NULL);
}

static tn_status multiply(void *self, const tn_device_matmul *matmul, tn_error *error) {
  TN_TRY(tn_load_optional(&clblast.library, error));
  const tn_device_matrix *a = &matmul->left, *b = &matmul->right, *c = &matmul->product;
  tn_location at_a = tn_location_of(a->data), at_b = tn_location_of(b->data), at_c = tn_location_of(c->data);
  int64_t size = tn_dtype_size(matmul->dtype);
  cl_command_queue queue = queue_of(self);
#define TRANSPOSE(matrix) ((matrix)->is_transposed ? TN_CLBlastTransposeYes : TN_CLBlastTransposeNo)
#define MATRIX(matrix, at) (at).buffer, (at).offset / size, (matrix)->row_stride, (matrix)->batch_stride
#define GEMM(name) \
  clblast.name(TN_CLBlastLayoutRowMajor, TRANSPOSE(a), TRANSPOSE(b), matmul->rows, matmul->columns, matmul->depth, 1, \
               MATRIX(a, at_a), MATRIX(b, at_b), 0, MATRIX(c, at_c), matmul->batch, &queue, NULL)
  int result = matmul->dtype == TN_FLOAT64 ? GEMM(CLBlastDgemmStridedBatched) : GEMM(CLBlastSgemmStridedBatched);
  return checked(result, "CLBlast", error);
}

static void release_event(void *self, void *event) { cl.clReleaseEvent(event); }

static tn_status record_event(void *self, void **event, tn_error *error) {
  TN_TRY(CALL(clEnqueueMarkerWithWaitList, queue_of(self), 0, NULL, (cl_event *)event));
  tn_status status = CALL(clFlush, queue_of(self));
  if (status != TN_OK) release_event(self, *event);
  return status;
}

static tn_status query_event(void *self, void *event, bool *is_done, tn_error *error) {
  int32_t state;
  TN_TRY(CALL(clGetEventInfo, event, TN_CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
  *is_done = state == TN_CL_COMPLETE;
  return state < 0 ? checked(state, "queue", error) : TN_OK;
}

static void synchronize(void *self) { cl.clFinish(queue_of(self)); }

static tn_location locate(void *self, const char *address) { return tn_location_of(address); }

static tn_status adopt(void *self, tn_location location, char **address, tn_error *error) {
  cl_context context;
  TN_TRY(CALL(clGetMemObjectInfo, location.buffer, TN_CL_MEM_CONTEXT, sizeof(void *), &context, NULL));
  if (context != ((device *)self)->context) {
    return tn_fail(error, "the OpenCL buffer belongs to another context; make it in that of a buffer of Tenon's");
  }
  if (location.offset < 0 || location.offset > TN_LARGEST_OPENCL_BUFFER) {
    return tn_fail(error, "the offset %ld lies outside the OpenCL buffer", location.offset);
  }
  char *start = tn_assign_address(location.buffer, true);
  if (!start) return tn_out_of_memory(error);
  *address = start + location.offset;
  return TN_OK;
}

static void disown(void *self, char *address) { tn_drop_address(address); }

__attribute__((constructor)) static void add_driver(void) {
  static const tn_driver driver = {
      .name = "opencl",
      .dlpack_type = kDLOpenCL,
      .matmul_dtypes = 1 << TN_FLOAT32 | 1 << TN_FLOAT64,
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
      .record_event = record_event,
      .query_event = query_event,
      .release_event = release_event,
      .synchronize = synchronize,
      .locate = locate,
      .adopt = adopt,
      .disown = disown,
  };
  tn_add_driver(&driver);
}
