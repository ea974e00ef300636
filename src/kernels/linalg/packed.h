/* The float32 product under large matrix products and attention. Its right side is packed in panels.

   A panel holds `width` neighbouring columns as a dense [depth][width]. The last may be narrower, but is padded to a
   multiple of TN_PACKED_UNIT. Panels follow one another, so the one that starts at a column lies column * depth floats
   after the first. */
#ifndef TN_KERNELS_LINALG_PACKED_H
#define TN_KERNELS_LINALG_PACKED_H

#include "kernels/linalg/product.h"

enum { TN_PACKED_UNIT = 16, TN_WIDEST_PACKED = 64 };

/* Some panels, and the row of theirs at which a product starts. */
typedef struct {
  const float *data;
  int64_t depth, first_step;
} tn_packed_side;

/* Memory that is needed next: `count` pieces of `bytes` each, `stride` bytes apart. It need not exist. */
typedef struct {
  const char *first;
  int64_t bytes, count, stride;
} tn_region;

typedef struct {
  int64_t width; /* of a whole panel */
  int64_t lanes; /* the floats that one instruction multiplies */

  /* Takes `packed` for the product's `b`, and sums in order as `blocks` does. It then applies `finish`, if that is not
     NULL, whose addend has a column stride of 1 and whose bounds are not NaN. Meanwhile it fetches `ahead`. */
  void (*multiply)(const tn_product *product, const tn_packed_side *packed, const tn_finish *finish, tn_region ahead);
} tn_packed_kernels;

TN_DECLARE_BUILDS(tn_packed_kernels, tn_packed);

#endif
