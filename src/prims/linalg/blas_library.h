/* The copy of OpenBLAS that Tenon carries. It is linked statically and hidden, so it is never the host's, and it runs
   single-threaded under Tenon's pool, whether it was built for no threads, for its own or for OpenMP. The linker's
   --wrap sends some of its inner calls here and to blas_buffers.c: tools/make/blas.mk lists them. */
#ifndef TN_PRIMS_LINALG_BLAS_LIBRARY_H
#define TN_PRIMS_LINALG_BLAS_LIBRARY_H

#include <stdbool.h>

const char *tn_blas_version(void);

/* The processor family whose kernels it chose. */
const char *tn_blas_kernel(void);

/* Whether those predate AVX2 though the processor has it: OPENBLAS_CORETYPE asked for them, or it has no others. */
bool tn_blas_fell_back(void);

/* Makes sure that it has working memory, which it then keeps. Do not call OpenBLAS unless this has given true. */
bool tn_blas_reserve(void);

#endif
