/* Fourier transforms of several lines at once. A panel holds them side by side: its row j has element j of each. */
#ifndef TN_KERNELS_FFT_FFT_H
#define TN_KERNELS_FFT_FFT_H

#include "core/dtype.h"
#include "core/meter.h"
#include "kernels/build.h"

enum { TN_FFT_LARGEST_PRIME = 127, TN_FFT_MAX_STAGES = 64, TN_FFT_LONGEST_PANEL = 4096 };

typedef struct {
  int64_t length;
  int stages;
  uint8_t radices[TN_FFT_MAX_STAGES]; /* 2, 4, 8 or odd. Their product is the length. */
  bool inverse;
  double scale;
  const void *roots; /* exp(-2 pi i k / length) for each k below the length, conjugated for the inverse */
} tn_fft_plan;

typedef struct {
  /* Overwrites both panels, and gives the one that holds the result. */
  void *(*transform)(const tn_fft_plan *plan, void *panel, void *spare, int64_t row_bytes);

  /* Multiplies row j by factors[j], and each element by its counterpart in the panel `others`. */
  void (*twist)(void *panel, const void *factors, const void *others, int64_t rows, int64_t row_bytes);

  /* Only multiplies row j by factors[j]. */
  void (*scale_rows)(void *panel, const void *factors, int64_t rows, int64_t row_bytes);

  /* 2 * half real numbers can be transformed as `half` complex ones. This turns that spectrum into twice the first
     half + 1 terms of theirs, or for the inverse, those terms into twice that spectrum. `to` may be `from`. The roots
     are those of a plan for 2 * half, up to k = half / 2. */
  void (*untangle)(void *to, const void *from, int64_t half, const void *roots, bool inverse, tn_stop *stop);
} tn_fft_loops;

typedef struct {
  tn_fft_loops complex64, complex128;
  int64_t row_unit; /* a panel's rows are a multiple of so many bytes long, and aligned to it */
} tn_fft_kernels;

TN_DECLARE_BUILDS(tn_fft_kernels, tn_fft);

#endif
