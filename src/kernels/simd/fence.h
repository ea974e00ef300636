#ifndef TN_KERNELS_SIMD_FENCE_H
#define TN_KERNELS_SIMD_FENCE_H

/* Makes the stores that went past the cache visible to other threads. */
static inline void tn_finish_streams(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

#endif
