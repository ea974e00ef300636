/* The instruction sets that the kernels are built for. The Makefile reads this file too, so it holds only macros. */
#ifndef TN_CORE_ISA_LIST_H
#define TN_CORE_ISA_LIST_H

/* Calls X(name, its tn_isa, ...) for each set of this architecture, from the least capable to the most. */
#ifdef __x86_64__
#define TN_EACH_ISA(X, ...) \
  X(baseline, TN_ISA_BASELINE, __VA_ARGS__) X(avx2, TN_ISA_AVX2, __VA_ARGS__) X(avx512, TN_ISA_AVX512, __VA_ARGS__)
#elif defined(__aarch64__)
#define TN_ISA_NEON ((tn_isa)(TN_ISA_AVX512 + 1))
#define TN_EACH_ISA(X, ...) X(baseline, TN_ISA_BASELINE, __VA_ARGS__) X(neon, TN_ISA_NEON, __VA_ARGS__)
#else
#define TN_EACH_ISA(X, ...) X(baseline, TN_ISA_BASELINE, __VA_ARGS__)
#endif

#define TN_ISA_NAME(name, ...) name
#define TN_ISA_NAMES TN_EACH_ISA(TN_ISA_NAME, )

/* Each set has the compiler's flags for it, and a test of whether this processor runs it. */
#ifdef __aarch64__
#define TN_FLAGS_baseline "-march=armv8-a+nosimd"
#else
#define TN_FLAGS_baseline ""
#endif
#define TN_SUPPORTS_baseline 1

/* Every AArch64 processor has NEON. The baseline there is the scalar form that it is checked and counted against. */
#define TN_FLAGS_neon "-DTN_WITH_NEON"
#define TN_SUPPORTS_neon 1

/* Every processor with AVX2 and FMA has F16C too. */
#define TN_FLAGS_avx2 "-mavx2 -mfma -mf16c"
#define TN_SUPPORTS_avx2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))

/* From Intel's Cascade Lake and AMD's Zen 4 on. Every processor with VL and VNNI has BW and DQ too. */
#define TN_FLAGS_avx512 "-mavx512vl -mavx512bw -mavx512dq -mavx512vnni -mfma -mf16c -mprefer-vector-width=512"
#define TN_SUPPORTS_avx512 \
  (TN_SUPPORTS_avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))

#endif
