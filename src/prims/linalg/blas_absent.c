/* blas_library.h for `make BLAS=none`. Every product then goes to Tenon's own loops. */
#include "prims/linalg/blas_library.h"

const char *tn_blas_version(void) { return "none"; }

const char *tn_blas_kernel(void) { return "none"; }

bool tn_blas_fell_back(void) { return false; }

bool tn_blas_reserve(void) { return false; }

tn_status tn_require_lapack(tn_error *error) {
  return tn_fail(error, "this needs LAPACK, and Tenon was built with BLAS=none; use the default build, with OpenBLAS");
}

void tn_blas_multiply(const tn_product *product, tn_blas_layout a, tn_blas_layout b, int c_leading) {
  __builtin_unreachable(); /* tn_blas_reserve never gives true */
}
