#include "kernels/scan.h"

#include "kernels/scalar.h"

#define WIDE(T) __typeof__(_Generic((T)0, float : 0.0, float _Complex : (double _Complex)0, default : (T)0))

#define SUM(total, a, b) ((total) + (a))
#define PRODUCT(total, a, b) ((total) * (a))
#define RECURRENCE(total, a, b) ((total) * (b) + (a))
#define COMPLEX_PRODUCT(total, a, b) TN_COMPLEX_PRODUCT(total, a)
#define COMPLEX_RECURRENCE(total, a, b) (TN_COMPLEX_PRODUCT(total, b) + (a))

#define DEFINE_SCAN(dtype, T, kind, NEXT) \
  static void kind##_##dtype(void *results, const void *first, const void *second, int64_t rows, int64_t columns, \
                             int64_t stride, tn_stop *stop) { \
    T *out = results; \
    const T *a = first; \
    if (columns == 1) { \
      WIDE(T) total = out[0] = a[0]; \
      int64_t at = 0; \
      TN_FOR_UNTIL_STOPPED(row, 1, rows, stop) { \
        at += stride; \
        total = NEXT(total, a[at], ((const T *)second)[at]); \
        out[at] = (T)total; \
      } \
      return; \
    } \
    WIDE(T) totals[TN_SCAN_COLUMNS]; \
    for (int64_t c = 0; c < columns; c++) totals[c] = out[c] = a[c]; \
    tn_meter meter = {stop, 0}; \
    for (int64_t at = stride; at < rows * stride && !tn_stops_after(&meter, columns); at += stride) { \
      TN_SIMD \
      for (int64_t c = 0; c < columns; c++) { \
        totals[c] = NEXT(totals[c], a[at + c], ((const T *)second)[at + c]); \
        out[at + c] = (T)totals[c]; \
      } \
    } \
  }

#define SCANS(X) \
  TN_ON_NUMBERS(X, TN_SCAN_SUM, SUM) \
  TN_ON_REALS(X, TN_SCAN_PRODUCT, PRODUCT) \
  TN_ON_COMPLEX(X, TN_SCAN_PRODUCT, COMPLEX_PRODUCT) \
  TN_ON_FLOATS(X, TN_SCAN_RECURRENCE, RECURRENCE) \
  TN_ON_COMPLEX(X, TN_SCAN_RECURRENCE, COMPLEX_RECURRENCE)

SCANS(DEFINE_SCAN)

#define ENTRY(dtype, T, kind, NEXT) [kind][dtype] = kind##_##dtype,
const tn_scan_kernels TN_THIS_BUILD(tn_scan) = {{SCANS(ENTRY)}};
