-- What CUDA C++ and OpenCL C spell differently. Each prelude defines the same names, so the code after it is common.

---@class tenon.Dialect
---@field prelude string
---@field signature string Takes the list of the kernel's parameters.
---@field first_tick integer OpenCL may run a group's threads one by one, so each asks at once whether to stop.

local CUDA = [[
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FC00000)
#define M_PI 3.14159265358979323846
#define M_1_PI 0.31830988618379067154
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT1_2 0.70710678118654752440
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define TN_INLINE static __forceinline__
#define TN_FMA fmaf
#define TN_GLOBAL
#define TN_LOCAL
#define TN_SHARED __shared__
#define TN_LANE ((int)threadIdx.x)
#define TN_LANES ((int)blockDim.x)
#define TN_GROUP ((int64_t)blockIdx.x)
#define TN_GROUPS ((int64_t)gridDim.x)
#define TN_BARRIER __syncthreads()
#define TN_WARP 32
#define TN_SHUFFLE(value, mask) __shfl_xor_sync(~0u, value, mask)
#define tn_bits_of __float_as_uint
#define tn_float_of __uint_as_float
#define tn_word_of __double_as_longlong
#define tn_double_of __longlong_as_double
#define tn_lgamma lgamma
#define tn_atomic_min(address, value) atomicMin((int64_t *)(address), value)
#define tn_atomic_increment(address) ((int64_t)atomicAdd((uint64_t *)(address), 1))
#define tn_compare_and_swap(address, old, value) atomicCAS(address, old, value)
#define tn_compare_and_swap_wide atomicCAS
#define tn_atomic_add_uint32_t atomicAdd
#define tn_atomic_add_uint64_t atomicAdd
#define tn_atomic_add_float32 atomicAdd
#define tn_atomic_add_float64 atomicAdd
TN_INLINE float tn_from_float16(uint16_t pattern) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(pattern));
  return value;
}
TN_INLINE uint16_t tn_to_float16(float value) {
  uint16_t pattern;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(pattern) : "f"(value));
  return pattern;
}
]]

local OPENCL = [[
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#pragma OPENCL FP_CONTRACT OFF
typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;
#define TN_INLINE static inline
#define TN_FMA fma
#define TN_GLOBAL __global
#define TN_LOCAL __local
#define TN_SHARED __local
#define TN_LANE ((int)get_local_id(0))
#define TN_LANES ((int)get_local_size(0))
#define TN_GROUP ((int64_t)get_group_id(0))
#define TN_GROUPS ((int64_t)get_num_groups(0))
#define TN_BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TN_WARP 1
#define TN_SHUFFLE(value, mask) (value)
#define fabsf fabs
#define sqrtf sqrt
#define copysignf copysign
#define nearbyint rint
#define tn_bits_of(value) as_uint((float)(value))
#define tn_float_of(bits) as_float((uint)(bits))
#define tn_word_of(value) as_long((double)(value))
#define tn_double_of(word) as_double((long)(word))
#define tn_lgamma(x) lgamma((double)(x))
#define tn_atomic_min atom_min
#define tn_atomic_increment atom_inc
#define tn_compare_and_swap atomic_cmpxchg
#define tn_compare_and_swap_wide atom_cmpxchg
#define tn_atomic_add_uint32_t atomic_add
#define tn_atomic_add_uint64_t atom_add
TN_INLINE void tn_atomic_add_float32(volatile __global float *sum, float term) {
  uint seen = as_uint(*sum), old;
  do {
    old = seen;
    seen = atomic_cmpxchg((volatile __global uint *)sum, old, as_uint(as_float(old) + term));
  } while (seen != old);
}
TN_INLINE void tn_atomic_add_float64(volatile __global double *sum, double term) {
  long seen = as_long(*sum), old;
  do {
    old = seen;
    seen = atom_cmpxchg((volatile __global long *)sum, old, as_long(as_double(old) + term));
  } while (seen != old);
}
TN_INLINE float tn_from_float16(uint16_t pattern) { return vload_half(0, (const half *)&pattern); }
TN_INLINE uint16_t tn_to_float16(float value) {
  uint16_t pattern;
  vstore_half_rte(value, 0, (half *)&pattern);
  return pattern;
}
]]

---@type table<string, tenon.Dialect> By driver.
return {
  cuda = { prelude = CUDA, signature = 'extern "C" __global__ void run(%s)', first_tick = 0 },
  opencl = { prelude = OPENCL, signature = "__kernel void run(%s)", first_tick = -1 },
}
