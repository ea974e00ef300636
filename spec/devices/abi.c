/* Compiles only if the drivers' own declarations agree with the libraries' headers, where those are installed. */
#define AGREES(name, value) _Static_assert((name) == (value), #name);

#if __has_include(<CL/cl.h>) && __has_include(<clblast_c.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clblast_c.h>

#include "devices/opencl/abi.h"
TN_OPENCL_CONSTANTS(AGREES)
#endif

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>) && __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "devices/cuda/abi.h"
TN_CUDA_CONSTANTS(AGREES)
#endif
