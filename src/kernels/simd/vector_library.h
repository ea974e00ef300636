/* Tells the compiler of glibc's vector math (libmvec), which its own headers declare only under -ffast-math. */
#ifndef TN_KERNELS_SIMD_VECTOR_LIBRARY_H
#define TN_KERNELS_SIMD_VECTOR_LIBRARY_H

#include <math.h>

#if defined(__AVX2__) && !defined(__clang__) && defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#define TN_HAS_VECTOR_FORM __attribute__((simd("notinbranch")))
TN_HAS_VECTOR_FORM double exp(double), exp2(double), expm1(double);
TN_HAS_VECTOR_FORM double log(double), log2(double), log10(double), log1p(double);
TN_HAS_VECTOR_FORM double sin(double), cos(double), tan(double), asin(double), acos(double), atan(double);
TN_HAS_VECTOR_FORM double sinh(double), cosh(double), tanh(double), asinh(double), acosh(double), atanh(double);
TN_HAS_VECTOR_FORM double erf(double), erfc(double);
TN_HAS_VECTOR_FORM double pow(double, double), atan2(double, double), hypot(double, double);
#endif

#endif
