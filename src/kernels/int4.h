/* Products with 4-bit weights. A weight is (code - 8) * scale + offset, with a scale and an offset for each group of
   neighbours in a row. */
#ifndef TN_KERNELS_INT4_H
#define TN_KERNELS_INT4_H

#include "kernels/product.h"

enum { TN_INT4_PANEL_ROWS = 32, TN_INT4_STRIP_ROWS = 16, TN_CODES_IN_WORD = 8 };

/* Some rows of weights, interleaved so that one register holds the same codes of several rows. */
typedef struct {
  const uint32_t *words; /* [depth / 8][TN_INT4_PANEL_ROWS], each four bytes of a row as they came */
  tn_matrix pairs;       /* a dense row for each group, of each row's scale and offset: float32 or 16-bit floats */
  int64_t group_size;    /* a multiple of 8 */
  int64_t groups;
} tn_int4_panel;

typedef struct {
  /* Readies a vector for `multiply`: fills `factors`, which is as long, and the sum of each group. */
  void (*prepare)(float *factors, float *sums, const float *vector, int64_t group_size, int64_t groups);

  /* The dot product of that vector with each row of the panel. */
  void (*multiply)(float *out, const tn_int4_panel *panel, const float *factors, const float *sums);

  /* Writes `depth` weights from `start` of each row, both multiples of 8, as strips of [depth][TN_INT4_STRIP_ROWS]. */
  void (*expand)(float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth);
} tn_int4_kernels;

TN_DECLARE_BUILDS(tn_int4_kernels, tn_int4);

#endif
