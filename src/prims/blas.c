#include "prims/blas.h"

#include <cblas.h>
#include <string.h>

enum {
  BLAS_LIMIT = 1 << 30, /* its sizes and strides are 32-bit */
  PANEL_DEPTH = 256,
  PANEL_ROW_BYTES = 64,
  PANEL_ROWS = 192, /* of `a`, which stay in the second-level cache while the panels of `b` pass */
  NEARBY_BYTES = 32 << 10,
};

/* How BLAS is told of a matrix. `leading` is 0 if it cannot be. */
typedef struct {
  enum CBLAS_TRANSPOSE transpose;
  int leading;
} blas_layout;

/* The stride between the lines of a matrix, which BLAS checks even where there is only one line. */
static int leading_stride(int64_t lines, int64_t between, int64_t length, int64_t along) {
  if (along != 1 && length > 1) return 0;
  if (lines <= 1) return (int)tn_clamp(length, 1, BLAS_LIMIT);
  return between >= tn_max(length, 1) && between <= BLAS_LIMIT ? (int)between : 0;
}

static blas_layout layout_of(const tn_matrix *matrix, int64_t rows, int64_t columns) {
  int leading = leading_stride(rows, matrix->row_stride, columns, matrix->column_stride);
  if (leading) return (blas_layout){CblasNoTrans, leading};
  return (blas_layout){CblasTrans, leading_stride(columns, matrix->column_stride, rows, matrix->row_stride)};
}

bool tn_blas_takes(const tn_matrix *matrix, tn_dtype dtype, int64_t rows, int64_t columns) {
  return tn_matrix_is_of(matrix, dtype) && layout_of(matrix, rows, columns).leading != 0;
}

bool tn_blas_pays(tn_dtype dtype, int64_t rows, int64_t columns, int64_t depth) {
  if (tn_dtype_kind(dtype) == TN_KIND_COMPLEX) return (double)rows * (double)columns * (double)depth > 64;
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return false;
  /* Where only OpenBLAS has vector code for the processor, it wins early. */
  int64_t small = tn_active_isa == TN_ISA_AVX2 ? 128 : 8;
  return tn_min(rows, columns) > small / 4 && tn_max(rows, tn_max(columns, depth)) > small;
}

static tn_product part_of(const tn_product *whole, int64_t row, int64_t column, int64_t k, int64_t rows,
                          int64_t columns, int64_t depth) {
  return (tn_product){
      .c = tn_matrix_from(whole->c, row, column),
      .a = tn_matrix_from(whole->a, row, k),
      .b = tn_matrix_from(whole->b, k, column),
      .rows = tn_min(rows, whole->rows - row),
      .columns = tn_min(columns, whole->columns - column),
      .depth = tn_min(depth, whole->depth - k),
      .accumulate = whole->accumulate || k > 0,
  };
}

/* One row of complex numbers, for which gemm would copy all of `b`. */
static void call_gemv(const tn_product *p, const void *one, const void *beta) {
  blas_layout b = layout_of(&p->b, p->depth, p->columns);
  bool by_rows = b.transpose == CblasNoTrans;
  (p->c.dtype == TN_COMPLEX64 ? cblas_cgemv : cblas_zgemv)(
      CblasRowMajor, by_rows ? CblasTrans : CblasNoTrans, (int)(by_rows ? p->depth : p->columns),
      (int)(by_rows ? p->columns : p->depth), one, p->b.data, b.leading, p->a.data,
      p->depth > 1 ? (int)p->a.column_stride : 1, beta, p->c.data, 1);
}

static void call_gemm(const tn_product *p) {
  static const float floats[2][2] = {{0, 0}, {1, 0}};
  static const double doubles[2][2] = {{0, 0}, {1, 0}};
  blas_layout a = layout_of(&p->a, p->rows, p->depth), b = layout_of(&p->b, p->depth, p->columns);
  int leading = leading_stride(p->rows, p->c.row_stride, p->columns, 1), beta = p->accumulate;
#define GEMM(function, one, beta) \
  function(CblasRowMajor, a.transpose, b.transpose, (int)p->rows, (int)p->columns, (int)p->depth, one, \
           (const void *)p->a.data, a.leading, (const void *)p->b.data, b.leading, beta, (void *)p->c.data, leading)
  switch (p->c.dtype) {
  case TN_FLOAT32: GEMM(cblas_sgemm, 1, floats[beta][0]); break;
  case TN_FLOAT64: GEMM(cblas_dgemm, 1, doubles[beta][0]); break;
  case TN_COMPLEX64:
    if (p->rows == 1) call_gemv(p, floats[1], floats[beta]);
    else GEMM(cblas_cgemm, floats[1], floats[beta]);
    break;
  default:
    if (p->rows == 1) call_gemv(p, doubles[1], doubles[beta]);
    else GEMM(cblas_zgemm, doubles[1], doubles[beta]);
    break;
  }
#undef GEMM
}

static void by_blas(const tn_product *p) {
  /* gemv sums in order, where gemm sums in runs. */
  int64_t depth = p->rows == 1 ? 2 * PANEL_DEPTH : BLAS_LIMIT;
  for (int64_t row = 0; row < p->rows; row += BLAS_LIMIT) {
    for (int64_t column = 0; column < p->columns; column += BLAS_LIMIT) {
      for (int64_t k = 0; k < p->depth; k += depth) {
        tn_product part = part_of(p, row, column, k, BLAS_LIMIT, BLAS_LIMIT, depth);
        call_gemm(&part);
      }
    }
  }
}

/* Takes `b` a panel at a time, copying those that the loop cannot read or would read from all over memory. */
static void by_panels(tn_product_loop loop, const tn_product *p, bool copies) {
  _Alignas(64) char panel[PANEL_DEPTH * PANEL_ROW_BYTES];
  int64_t width = PANEL_ROW_BYTES / tn_dtype_size(p->c.dtype);
  for (int64_t k = 0; k < p->depth; k += PANEL_DEPTH) {
    for (int64_t row = 0; row < p->rows; row += PANEL_ROWS) {
      for (int64_t column = 0; column < p->columns; column += width) {
        tn_product part = part_of(p, row, column, k, PANEL_ROWS, width, PANEL_DEPTH);
        if (copies) {
          tn_matrix copy = tn_dense_matrix(panel, p->c.dtype, width);
          tn_copy_matrix(copy, part.b, part.depth, part.columns);
          part.b = copy;
        }
        loop(&part);
      }
    }
  }
}

static void by_blocks(tn_product_loop loop, const tn_product *p) {
  bool is_readable = tn_matrix_is_of(&p->b, p->c.dtype) && (p->b.column_stride == 1 || p->columns == 1);
  int64_t span = tn_min(p->depth, PANEL_DEPTH) * tn_abs(p->b.row_stride) * tn_dtype_size(p->c.dtype);
  bool stays = is_readable && (span <= NEARBY_BYTES || p->rows <= 6 || tn_abs(p->b.row_stride) <= 64);
  if (stays && p->depth <= PANEL_DEPTH && p->rows <= PANEL_ROWS) loop(p);
  else by_panels(loop, p, !stays);
}

tn_gemm_method tn_choose_gemm(const tn_product *p) {
  enum { FEW_DOTS = 8, FEW_COMBINATIONS = 3, LONG_LINE = 16 };
  tn_dtype dtype = p->c.dtype;
  if (TN_ACTIVE_BUILD(tn_products)->dots[p->b.dtype] && tn_compute_dtype(p->b.dtype) == dtype) {
    bool has_dense_lines = p->a.column_stride == 1 && p->b.row_stride == 1 && p->depth >= LONG_LINE;
    if (has_dense_lines && tn_min(p->rows, p->columns) <= FEW_DOTS) return TN_BY_DOTS;
    if (p->b.column_stride == 1 && p->rows <= FEW_COMBINATIONS && p->columns >= LONG_LINE) return TN_BY_COMBINATIONS;
  }
  bool suits_blas =
      tn_blas_pays(dtype, p->rows, p->columns, p->depth) && tn_blas_takes(&p->a, dtype, p->rows, p->depth) &&
      tn_blas_takes(&p->b, dtype, p->depth, p->columns) && leading_stride(p->rows, p->c.row_stride, p->columns, 1) != 0;
  return suits_blas ? TN_BY_BLAS : TN_BY_BLOCKS;
}

void tn_gemm_by(tn_gemm_method method, const tn_product *p) {
  if (p->rows == 0 || p->columns == 0) return;
  if (p->depth == 0) {
    size_t bytes = (size_t)(p->columns * tn_dtype_size(p->c.dtype));
    for (int64_t row = 0; !p->accumulate && row < p->rows; row++) memset(tn_matrix_from(p->c, row, 0).data, 0, bytes);
    return;
  }
  const tn_product_kernels *kernels = TN_ACTIVE_BUILD(tn_products);
  switch (method) {
  case TN_BY_BLOCKS: by_blocks(kernels->blocks[p->c.dtype], p); break;
  case TN_BY_DOTS: kernels->dots[p->b.dtype](p); break;
  case TN_BY_COMBINATIONS: kernels->combinations[p->b.dtype](p); break;
  case TN_BY_BLAS: by_blas(p); break;
  }
}

void tn_gemm(const tn_product *product) { tn_gemm_by(tn_choose_gemm(product), product); }
