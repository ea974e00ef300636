/* Matrix products that work on their operands where they lie: for small matrices, few rows, and integers. */
#ifndef TN_KERNELS_LINALG_PRODUCT_H
#define TN_KERNELS_LINALG_PRODUCT_H

#include "kernels/loop.h"

typedef struct {
  char *data;
  tn_dtype dtype;
  int64_t row_stride, column_stride; /* in elements */
} tn_matrix;

/* c = a b, or c += a b with `accumulate`. `a` is rows x depth, and `b` is depth x columns.
   `c` has a compute dtype other than bool, is aligned, has dense rows, and overlaps neither operand.
   `a` has the same dtype and is aligned. */
typedef struct {
  tn_matrix c, a, b;
  int64_t rows, columns, depth;
  bool accumulate;
} tn_product;

/* No size is 0. */
typedef void (*tn_product_loop)(const tn_product *product);

/* The same product on `count` sets of matrices, each so many bytes after the one before. */
typedef struct {
  int64_t count, c_step, a_step, b_step;
} tn_series;

typedef void (*tn_series_loop)(const tn_product *first, const tn_series *series);

/* The row of a strip: as many columns of `b` as `blocks` works on at once. */
enum { TN_STRIP_BYTES = 64, TN_TRANSPOSED_DEPTH = 8 };

/* Copies a `b` that has dense columns to dense rows of float32. `depth` is a multiple of TN_TRANSPOSED_DEPTH, and
   `columns` of 16. */
typedef void (*tn_transposing_pack)(const tn_matrix *to, const tn_matrix *b, int64_t depth, int64_t columns);

/* Adds `addend` to dense rows of `c`, then clamps them. Each of the three may be absent. */
typedef struct {
  const tn_matrix *addend; /* aligned, of the dtype of `c`, with a column stride of 0 or 1 */
  const void *low, *high;  /* elements of that dtype */
} tn_finish;

/* Each is indexed by the dtype of `b`, and is NULL where there is no such loop. */
typedef struct {
  /* `b` is like `c`. It sums in order, so keep the depth to a few hundred. */
  tn_series_loop blocks[TN_DTYPE_COUNT];
  /* Copies `count` whole strips of `b`, which has dense rows, one after another. */
  void (*pack[TN_DTYPE_COUNT])(char *strips, const tn_matrix *b, int64_t depth, int64_t count);
  tn_transposing_pack pack_transposed[TN_DTYPE_COUNT];
  /* `a` has dense rows, and `b` dense columns. */
  tn_product_loop dots[TN_DTYPE_COUNT];
  /* `b` has dense rows, and is read once for each row of `a`. */
  tn_product_loop combinations[TN_DTYPE_COUNT];
  void (*finish[TN_DTYPE_COUNT])(const tn_matrix *c, int64_t rows, int64_t columns, const tn_finish *finish);
} tn_product_kernels;

TN_DECLARE_BUILDS(tn_product_kernels, tn_products);

#endif
