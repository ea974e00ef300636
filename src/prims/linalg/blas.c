#include "prims/linalg/blas.h"

#include <string.h>

#include "prims/linalg/blas_library.h"
#include "prims/linalg/panels.h"

enum {
  BLAS_LIMIT = 1 << 30, /* its sizes and strides are 32-bit */
  PANEL_DEPTH = 256,
  PANEL_STRIPS = 4,
  SHALLOW = 32,
  PANEL_ROWS = 264, /* of `a`, which stay in the second-level cache while the panels of `b` pass */
  NEARBY_BYTES = 32 << 10,
};

/* The stride between the lines of a matrix, which BLAS checks even where there is only one line. */
static int leading_stride(int64_t lines, int64_t between, int64_t length, int64_t along) {
  if (along != 1 && length > 1) return 0;
  if (lines <= 1) return (int)tn_clamp(length, 1, BLAS_LIMIT);
  return between >= tn_max(length, 1) && between <= BLAS_LIMIT ? (int)between : 0;
}

static tn_blas_layout layout_of(const tn_matrix *matrix, int64_t rows, int64_t columns) {
  int leading = leading_stride(rows, matrix->row_stride, columns, matrix->column_stride);
  if (leading) return (tn_blas_layout){false, leading};
  return (tn_blas_layout){true, leading_stride(columns, matrix->column_stride, rows, matrix->row_stride)};
}

bool tn_blas_takes(const tn_matrix *matrix, tn_dtype dtype, int64_t rows, int64_t columns) {
  return tn_matrix_is_of(matrix, dtype) && layout_of(matrix, rows, columns).leading != 0;
}

/* Whether OpenBLAS uses AVX-512 and Tenon does not, or is tuned for an architecture that Tenon is not. */
static bool has_better_kernels(void) {
#ifdef __x86_64__
  return tn_active_isa == TN_ISA_AVX2 && __builtin_cpu_supports("avx512vl");
#else
  return true;
#endif
}

static bool is_faster_in_blas(tn_dtype dtype, int64_t rows, int64_t columns, int64_t depth) {
  if (tn_dtype_kind(dtype) == TN_KIND_COMPLEX) return (double)rows * (double)columns * (double)depth > 64;
  if (tn_dtype_kind(dtype) != TN_KIND_FLOAT) return false;
  /* Where only OpenBLAS has vector code for the processor, it wins early. */
  if (tn_active_isa == TN_ISA_BASELINE) return tn_min(rows, columns) > 2 && tn_max(rows, tn_max(columns, depth)) > 8;
  if (tn_blas_fell_back() || (dtype == TN_FLOAT32 && tn_active_isa == TN_ISA_AVX512)) return false;
  if (has_better_kernels()) return tn_min(rows, columns) > 64 && depth > SHALLOW;
  return tn_min(rows, columns) > 256 && depth > 2 * SHALLOW && tn_max(rows, tn_max(columns, depth)) > 512;
}

bool tn_blas_pays(const tn_context *context, tn_dtype dtype, int64_t rows, int64_t columns, int64_t depth) {
  return !context->is_real_time && is_faster_in_blas(dtype, rows, columns, depth) && tn_blas_reserve();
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

static void by_blas(const tn_product *p) {
  /* gemv sums in order, where gemm sums in runs. */
  int64_t depth = p->rows == 1 ? 2 * PANEL_DEPTH : BLAS_LIMIT;
  for (int64_t row = 0; row < p->rows; row += BLAS_LIMIT) {
    for (int64_t column = 0; column < p->columns; column += BLAS_LIMIT) {
      for (int64_t k = 0; k < p->depth; k += depth) {
        tn_product part = part_of(p, row, column, k, BLAS_LIMIT, BLAS_LIMIT, depth);
        tn_blas_multiply(&part, layout_of(&part.a, part.rows, part.depth), layout_of(&part.b, part.depth, part.columns),
                         leading_stride(part.rows, part.c.row_stride, part.columns, 1));
      }
    }
  }
}

static const tn_series once = {.count = 1};

static tn_series_loop blocks_for(const tn_product *p) { return TN_ACTIVE_BUILD(tn_products)->blocks[p->c.dtype]; }

/* Whether the loop can read `b` where it lies, without reading from all over memory more than once. */
static bool reads_in_place(const tn_product *p) {
  if (!tn_matrix_is_of(&p->b, p->c.dtype) || (p->b.column_stride != 1 && p->columns > 1)) return false;
  int64_t row_bytes = tn_abs(p->b.row_stride) * tn_dtype_size(p->c.dtype);
  return p->depth <= 8 || row_bytes <= TN_STRIP_BYTES || tn_min(p->depth, PANEL_DEPTH) * row_bytes <= NEARBY_BYTES;
}

/* Multiplies by a copy of `b`, which has at most PANEL_STRIPS strips. */
static void by_strips(const tn_product *p) {
  _Alignas(64) char strips[PANEL_STRIPS * PANEL_DEPTH * TN_STRIP_BYTES];
  const tn_product_kernels *kernels = TN_ACTIVE_BUILD(tn_products);
  int64_t width = TN_STRIP_BYTES / tn_dtype_size(p->c.dtype), packed = 0, bytes = p->depth * TN_STRIP_BYTES;
  tn_product part = *p;
  part.b = tn_dense_matrix(strips, p->c.dtype, width);
  if (kernels->pack[p->b.dtype] && p->b.column_stride == 1 && p->b.dtype == p->c.dtype) {
    packed = p->columns / width;
    part.columns = width;
    kernels->pack[p->b.dtype](strips, &p->b, p->depth, packed);
    blocks_for(p)(&part, &(tn_series){packed, .c_step = TN_STRIP_BYTES, .b_step = bytes});
  }
  for (int64_t column = packed * width; column < p->columns; column += width) {
    part.c = tn_matrix_from(p->c, 0, column);
    part.columns = tn_min(width, p->columns - column);
    tn_copy_matrix(part.b, tn_matrix_from(p->b, 0, column), p->depth, part.columns);
    blocks_for(p)(&part, &once);
  }
}

static void by_blocks(const tn_product *p) {
  bool in_place = reads_in_place(p);
  /* A shallow product is bound by writing `c`, which goes fastest along its rows. */
  int64_t height = in_place && p->depth <= SHALLOW && p->columns > 64 ? 6 : PANEL_ROWS;
  int64_t width = in_place ? p->columns : PANEL_STRIPS * TN_STRIP_BYTES / tn_dtype_size(p->c.dtype);
  for (int64_t row = 0; row < p->rows; row += height) {
    for (int64_t k = 0; k < p->depth; k += PANEL_DEPTH) {
      for (int64_t column = 0; column < p->columns; column += width) {
        tn_product part = part_of(p, row, column, k, height, width, PANEL_DEPTH);
        if (in_place) blocks_for(p)(&part, &once);
        else by_strips(&part);
      }
    }
  }
}

static void by_panels(const tn_product *p) {
  for (int64_t row = 0; row < p->rows; row += PANEL_ROWS) {
    tn_product part = part_of(p, row, 0, 0, PANEL_ROWS, p->columns, p->depth);
    tn_multiply_by_panels(&part, (tn_packed_side){0}, NULL);
  }
}

/* Both methods round alike. Panels are faster once there are enough rows to repay packing. */
static tn_gemm_method own_method(const tn_product *p) {
  enum { MANY_ROWS = 48 };
  bool repays = p->rows >= MANY_ROWS && p->columns >= TN_WIDEST_PACKED && p->depth > SHALLOW;
  return p->c.dtype == TN_FLOAT32 && (repays || !reads_in_place(p)) ? TN_BY_PANELS : TN_BY_BLOCKS;
}

tn_gemm_method tn_choose_gemm(const tn_context *context, const tn_product *p) {
  enum { FEW_DOTS = 8, FEW_COMBINATIONS = 3, LONG_LINE = 16 };
  tn_dtype dtype = p->c.dtype;
  if (TN_ACTIVE_BUILD(tn_products)->dots[p->b.dtype] && tn_compute_dtype(p->b.dtype) == dtype) {
    bool has_dense_lines = p->a.column_stride == 1 && p->b.row_stride == 1 && p->depth >= LONG_LINE;
    if (has_dense_lines && tn_min(p->rows, p->columns) <= FEW_DOTS) return TN_BY_DOTS;
    if (p->b.column_stride == 1 && p->rows <= FEW_COMBINATIONS && p->columns >= LONG_LINE) return TN_BY_COMBINATIONS;
  }
  bool suits_blas =
      tn_blas_pays(context, dtype, p->rows, p->columns, p->depth) && tn_blas_takes(&p->a, dtype, p->rows, p->depth) &&
      tn_blas_takes(&p->b, dtype, p->depth, p->columns) && leading_stride(p->rows, p->c.row_stride, p->columns, 1) != 0;
  return suits_blas ? TN_BY_BLAS : own_method(p);
}

static void by_method(tn_gemm_method method, const tn_product *p) {
  if (p->depth == 0) {
    size_t bytes = (size_t)(p->columns * tn_dtype_size(p->c.dtype));
    for (int64_t row = 0; !p->accumulate && row < p->rows; row++) memset(tn_matrix_from(p->c, row, 0).data, 0, bytes);
    return;
  }
  switch (method) {
  case TN_BY_BLOCKS: by_blocks(p); break;
  case TN_BY_PANELS: by_panels(p); break;
  case TN_BY_DOTS: TN_ACTIVE_BUILD(tn_products)->dots[p->b.dtype](p); break;
  case TN_BY_COMBINATIONS: TN_ACTIVE_BUILD(tn_products)->combinations[p->b.dtype](p); break;
  case TN_BY_BLAS: by_blas(p); break;
  }
}

void tn_gemm_by(tn_gemm_method method, const tn_product *first, const tn_series *series) {
  if (first->rows == 0 || first->columns == 0) return;
  bool is_small = first->depth > 0 && first->depth <= PANEL_DEPTH && first->rows <= PANEL_ROWS && first->columns <= 64;
  if (method == TN_BY_BLOCKS && is_small && reads_in_place(first)) {
    blocks_for(first)(first, series);
    return;
  }
  by_method(method, first);
  tn_product next = *first;
  for (int64_t n = 1; n < series->count; n++) {
    next.c.data += series->c_step;
    next.a.data += series->a_step;
    next.b.data += series->b_step;
    by_method(method, &next);
  }
}

void tn_gemm(const tn_context *context, const tn_product *product) {
  tn_gemm_by(tn_choose_gemm(context, product), product, &once);
}

void tn_gemm_until_stopped(tn_context *context, const tn_product *product) {
  enum { STEP = 1024 };
  for (int64_t column = 0; column < product->columns; column += STEP) {
    for (int64_t k = 0; k == 0 || k < product->depth; k += STEP) {
      if (column + k > 0 && tn_must_stop(&context->stop)) return;
      tn_product part = part_of(product, 0, column, k, product->rows, STEP, STEP);
      tn_gemm(context, &part);
    }
  }
}
