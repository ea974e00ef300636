/* What Tenon uses of OpenCL 1.2 and CLBlast. It is declared here so that a Tenon built without their headers still
   finds the libraries when it runs. spec/devices/abi.c checks each line against the headers. */
#ifndef TN_DEVICES_OPENCL_ABI_H
#define TN_DEVICES_OPENCL_ABI_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these are the names that OpenCL gives them */
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_context *cl_context;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_event *cl_event;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_program *cl_program;
/* NOLINTEND(bugprone-reserved-identifier) */

#define TN_OPENCL_CONSTANTS(X) \
  X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
  X(CL_OUT_OF_HOST_MEMORY, -6) \
  X(CL_INVALID_BUFFER_SIZE, -61) \
  X(CL_COMPLETE, 0) \
  X(CL_DEVICE_TYPE_ALL, 0xFFFFFFFF) \
  X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B) \
  X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
  X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032) \
  X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 1 << 7) \
  X(CL_MEM_READ_WRITE, 1) \
  X(CL_MEM_USE_HOST_PTR, 1 << 3) \
  X(CL_MEM_SIZE, 0x1102) \
  X(CL_MEM_CONTEXT, 0x1106) \
  X(CL_PROGRAM_BUILD_LOG, 0x1183) \
  X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0) \
  X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) \
  X(CLBlastLayoutRowMajor, 101) \
  X(CLBlastTransposeNo, 111) \
  X(CLBlastTransposeYes, 112)

#define TN_OPENCL_ENUMERATOR(name, value) TN_##name = (value),
enum { TN_OPENCL_CONSTANTS(TN_OPENCL_ENUMERATOR) };

int32_t clGetPlatformIDs(uint32_t room, cl_platform_id *platforms, uint32_t *count);
int32_t clGetDeviceIDs(cl_platform_id platform, uint64_t type, uint32_t room, cl_device_id *devices, uint32_t *count);
int32_t clGetDeviceInfo(cl_device_id device, uint32_t name, size_t room, void *value, size_t *bytes);
cl_context clCreateContext(const intptr_t *properties, uint32_t count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *user, int32_t *result);
int32_t clReleaseContext(cl_context context);
cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, uint64_t properties, int32_t *result);
cl_mem clCreateBuffer(cl_context context, uint64_t flags, size_t bytes, void *host, int32_t *result);
int32_t clGetMemObjectInfo(cl_mem buffer, uint32_t name, size_t room, void *value, size_t *bytes);
int32_t clReleaseMemObject(cl_mem buffer);
int32_t clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, uint32_t blocks, size_t offset, size_t bytes,
                             const void *host, uint32_t count, const cl_event *earlier, cl_event *event);
int32_t clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, uint32_t blocks, size_t offset, size_t bytes,
                            void *host, uint32_t count, const cl_event *earlier, cl_event *event);
int32_t clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                            size_t bytes, uint32_t count, const cl_event *earlier, cl_event *event);
cl_program clCreateProgramWithSource(cl_context context, uint32_t count, const char **texts, const size_t *lengths,
                                     int32_t *result);
int32_t clBuildProgram(cl_program program, uint32_t count, const cl_device_id *devices, const char *options,
                       void (*notify)(cl_program, void *), void *user);
int32_t clGetProgramBuildInfo(cl_program program, cl_device_id device, uint32_t name, size_t room, void *value,
                              size_t *bytes);
int32_t clReleaseProgram(cl_program program);
cl_kernel clCreateKernel(cl_program program, const char *name, int32_t *result);
int32_t clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, uint32_t name, size_t room, void *value,
                                 size_t *bytes);
int32_t clReleaseKernel(cl_kernel kernel);
int32_t clSetKernelArg(cl_kernel kernel, uint32_t index, size_t bytes, const void *value);
int32_t clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, uint32_t dims, const size_t *offset,
                               const size_t *threads, const size_t *group_size, uint32_t count, const cl_event *earlier,
                               cl_event *event);
int32_t clEnqueueMarkerWithWaitList(cl_command_queue queue, uint32_t count, const cl_event *earlier, cl_event *event);
int32_t clGetEventInfo(cl_event event, uint32_t name, size_t room, void *value, size_t *bytes);
int32_t clReleaseEvent(cl_event event);
int32_t clFlush(cl_command_queue queue);
int32_t clFinish(cl_command_queue queue);

#define TN_DECLARE_CLBLAST_GEMM(name, real) \
  int name(unsigned layout, unsigned transpose_a, unsigned transpose_b, size_t m, size_t n, size_t k, real alpha, \
           cl_mem a, size_t a_offset, size_t lda, size_t a_stride, cl_mem b, size_t b_offset, size_t ldb, \
           size_t b_stride, real beta, cl_mem c, size_t c_offset, size_t ldc, size_t c_stride, size_t batch, \
           cl_command_queue *queue, cl_event *event)
TN_DECLARE_CLBLAST_GEMM(CLBlastSgemmStridedBatched, float);
TN_DECLARE_CLBLAST_GEMM(CLBlastDgemmStridedBatched, double);

#endif
