/* What Tenon uses of the CUDA driver, NVRTC and cuBLAS. It is declared here so that a Tenon built without the toolkit
   still finds those libraries when it runs. spec/devices/abi.c checks each line against NVIDIA's headers. An enum is an
   `unsigned`, or an `int` if it has a negative value. */
#ifndef TN_DEVICES_CUDA_ABI_H
#define TN_DEVICES_CUDA_ABI_H

#include <stddef.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUfunc_st *CUfunction;
typedef struct CUmod_st *CUmodule;
typedef struct CUstream_st *CUstream;
typedef unsigned long long CUdeviceptr;
typedef struct _nvrtcProgram *nvrtcProgram; /* NOLINT(bugprone-reserved-identifier): NVRTC chooses the name */
typedef struct cublasContext *cublasHandle_t;

#define TN_CUDA_CONSTANTS(X) \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(CUDA_ERROR_NOT_READY, 600) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_EVENT_DISABLE_TIMING, 2) \
  X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) \
  X(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
  X(CUBLAS_COMPUTE_32F, 68) \
  X(CUBLAS_COMPUTE_64F, 70) \
  X(CUBLAS_GEMM_DEFAULT, -1) \
  X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16) \
  X(CUBLAS_OP_N, 0) \
  X(CUBLAS_OP_T, 1) \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3) \
  X(CUDA_R_16BF, 14) \
  X(CUDA_R_16F, 2) \
  X(CUDA_R_32F, 0) \
  X(CUDA_R_64F, 1)

#define TN_CUDA_ENUMERATOR(name, value) TN_##name = (value),
enum { TN_CUDA_CONSTANTS(TN_CUDA_ENUMERATOR) };

unsigned cuInit(unsigned flags);
unsigned cuGetErrorString(unsigned result, const char **text);
unsigned cuDeviceGetCount(int *count);
unsigned cuDeviceGet(int *device, int ordinal);
unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device);
unsigned cuDevicePrimaryCtxRetain(CUcontext *context, int device);
unsigned cuCtxPushCurrent_v2(CUcontext context);
unsigned cuCtxPopCurrent_v2(CUcontext *context);
unsigned cuCtxSynchronize(void);
unsigned cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
unsigned cuMemHostAlloc(void **host, size_t bytes, unsigned flags);
unsigned cuMemFree_v2(CUdeviceptr address);
unsigned cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes);
unsigned cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes);
unsigned cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
unsigned cuPointerGetAttribute(void *value, unsigned attribute, CUdeviceptr address);
unsigned cuModuleLoadData(CUmodule *module, const void *image);
unsigned cuModuleUnload(CUmodule module);
unsigned cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
unsigned cuFuncGetAttribute(int *value, unsigned attribute, CUfunction function);
unsigned cuFuncGetModule(CUmodule *module, CUfunction function);
unsigned cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra);
unsigned cuEventCreate(CUevent *event, unsigned flags);
unsigned cuEventRecord(CUevent event, CUstream stream);
unsigned cuEventQuery(CUevent event);
unsigned cuEventDestroy_v2(CUevent event);
unsigned cuStreamSynchronize(CUstream stream);
unsigned cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);

const char *nvrtcGetErrorString(unsigned result);
unsigned nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                            const char *const *headers, const char *const *header_names);
unsigned nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options);
unsigned nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes);
unsigned nvrtcGetProgramLog(nvrtcProgram program, char *log);
unsigned nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes);
unsigned nvrtcGetCUBIN(nvrtcProgram program, char *image);
unsigned nvrtcDestroyProgram(nvrtcProgram *program);

const char *cublasGetStatusString(unsigned status);
unsigned cublasCreate_v2(cublasHandle_t *handle);
unsigned cublasSetMathMode(cublasHandle_t handle, unsigned mode);
unsigned cublasGemmStridedBatchedEx(cublasHandle_t handle, unsigned transpose_a, unsigned transpose_b, int m, int n,
                                    int k, const void *alpha, const void *a, unsigned a_type, int lda,
                                    long long a_stride, const void *b, unsigned b_type, int ldb, long long b_stride,
                                    const void *beta, void *c, unsigned c_type, int ldc, long long c_stride, int batch,
                                    unsigned compute_type, int algorithm);

#endif
