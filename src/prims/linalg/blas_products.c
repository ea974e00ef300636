#include <cblas.h>

#include "prims/linalg/blas_library.h"

static enum CBLAS_TRANSPOSE transposition(bool is_transposed) { return is_transposed ? CblasTrans : CblasNoTrans; }

/* One row of complex numbers, for which gemm would copy all of `b`. */
static void call_gemv(const tn_product *p, tn_blas_layout b, const void *one, const void *beta) {
  /* A dense column is taken as one line. As many short rows, some kernels would add each term straight to the result.
   */
  if (p->columns == 1 && !b.is_transposed && b.leading == 1) b = (tn_blas_layout){true, (int)p->depth};
  bool by_rows = !b.is_transposed;
  (p->c.dtype == TN_COMPLEX64 ? cblas_cgemv : cblas_zgemv)(
      CblasRowMajor, transposition(by_rows), (int)(by_rows ? p->depth : p->columns),
      (int)(by_rows ? p->columns : p->depth), one, p->b.data, b.leading, p->a.data,
      p->depth > 1 ? (int)p->a.column_stride : 1, beta, p->c.data, 1);
}

void tn_blas_multiply(const tn_product *p, tn_blas_layout a, tn_blas_layout b, int c_leading) {
  static const float floats[2][2] = {{0, 0}, {1, 0}};
  static const double doubles[2][2] = {{0, 0}, {1, 0}};
  int beta = p->accumulate;
#define GEMM(function, one, beta) \
  function(CblasRowMajor, transposition(a.is_transposed), transposition(b.is_transposed), (int)p->rows, \
           (int)p->columns, (int)p->depth, one, (const void *)p->a.data, a.leading, (const void *)p->b.data, \
           b.leading, beta, (void *)p->c.data, c_leading)
  switch (p->c.dtype) {
  case TN_FLOAT32: GEMM(cblas_sgemm, 1, floats[beta][0]); break;
  case TN_FLOAT64: GEMM(cblas_dgemm, 1, doubles[beta][0]); break;
  case TN_COMPLEX64:
    if (p->rows == 1) call_gemv(p, b, floats[1], floats[beta]);
    else GEMM(cblas_cgemm, floats[1], floats[beta]);
    break;
  default:
    if (p->rows == 1) call_gemv(p, b, doubles[1], doubles[beta]);
    else GEMM(cblas_zgemm, doubles[1], doubles[beta]);
    break;
  }
#undef GEMM
}
