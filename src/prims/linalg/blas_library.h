/* The copy of OpenBLAS that Tenon carries. It is linked statically and hidden, so it is never the host's, and it runs
   single-threaded under Tenon's pool. */
#ifndef TN_PRIMS_LINALG_BLAS_LIBRARY_H
#define TN_PRIMS_LINALG_BLAS_LIBRARY_H

#include <stdbool.h>

const char *tn_blas_version(void);

/* The processor family whose kernels it chose. */
const char *tn_blas_kernel(void);

/* Whether those predate AVX2 though the processor has it, as happens on models that OpenBLAS does not know. */
bool tn_blas_fell_back(void);

#endif
