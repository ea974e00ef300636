/* The copy of OpenBLAS that Tenon carries. It is linked statically and hidden, so it is never the host's, and it runs
   single-threaded under Tenon's pool, whether it was built for no threads, for its own or for OpenMP. The linker's
   --wrap sends some of its inner calls here and to blas_buffers.c: tools/make/blas.mk lists them. A build
   without OpenBLAS has blas_absent.c in place of those files. */
#ifndef TN_PRIMS_LINALG_BLAS_LIBRARY_H
#define TN_PRIMS_LINALG_BLAS_LIBRARY_H

#include <stdbool.h>

#include "core/error.h"
#include "kernels/linalg/product.h"

const char *tn_blas_version(void);

/* The processor family whose kernels it chose. */
const char *tn_blas_kernel(void);

/* Whether those predate AVX2 though the processor has it: OPENBLAS_CORETYPE asked for them, or it has no others. */
bool tn_blas_fell_back(void);

/* Makes sure that it has working memory, which it then keeps. Do not call OpenBLAS unless this has given true. */
bool tn_blas_reserve(void);

/* The same for an op that cannot do without LAPACK. */
tn_status tn_require_lapack(tn_error *error);

/* How BLAS is told of a matrix. `leading` is 0 if it cannot be. */
typedef struct {
  bool is_transposed;
  int leading;
} tn_blas_layout;

/* Computes a product whose sizes fit an int. */
void tn_blas_multiply(const tn_product *product, tn_blas_layout a, tn_blas_layout b, int c_leading);

#endif
