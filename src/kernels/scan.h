/* Running totals down the columns of a block. Floats accumulate in double precision. */
#ifndef TN_KERNELS_SCAN_H
#define TN_KERNELS_SCAN_H

#include "core/meter.h"
#include "kernels/loop.h"

enum { TN_SCAN_COLUMNS = 512 };

typedef enum {
  TN_SCAN_SUM,        /* out[i] = out[i - 1] + a[i] */
  TN_SCAN_PRODUCT,    /* out[i] = out[i - 1] * a[i] */
  TN_SCAN_RECURRENCE, /* out[i] = out[i - 1] * b[i] + a[i] */
  TN_SCAN_COUNT,
} tn_scan_kind;

/* out[0] is a[0]. The arrays are aligned, and their rows `stride` elements apart. `out` may be `a`. There is at least
   one row, and at most TN_SCAN_COLUMNS columns. */
typedef void (*tn_scan_loop)(void *out, const void *a, const void *b, int64_t rows, int64_t columns, int64_t stride,
                             tn_stop *stop);

typedef struct {
  tn_scan_loop loops[TN_SCAN_COUNT][TN_DTYPE_COUNT]; /* by compute type; NULL where undefined */
} tn_scan_kernels;

TN_DECLARE_BUILDS(tn_scan_kernels, tn_scan);

#endif
