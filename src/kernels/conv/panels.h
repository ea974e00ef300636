/* The float32 loops of convolution. Channels lie innermost, and output channels come in panels. A row of a panel is
   padded to a multiple of TN_PANEL floats. */
#ifndef TN_KERNELS_CONV_PANELS_H
#define TN_KERNELS_CONV_PANELS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/conv/gates.h"

enum {
  TN_PANEL = 16,
  TN_LONGEST_RUN = 512, /* longer sums are made in parts, which keeps them accurate */
};

#define TN_HARDSWISH_SLOPE (1.0f / 6)

/* What is done to sums on their way to the output: `(sums + bias) * scale + shift + addend`, then the clamp, which NaN
   passes, and then either hardswish or `x * gate(x)`. The arrays start at the first channel. Any pointer but `output`
   may be NULL. */
typedef struct {
  const float *bias, *scale, *shift; /* padded to a multiple of TN_PANEL */
  const float *addend;               /* laid out like `output`, which it may be */
  float *output;
  tn_gate gate;
  float low, high;
  bool clamps, has_hardswish;
} tn_finishing;

static inline tn_finishing tn_finishing_from(tn_finishing finishing, int64_t channel) {
  if (finishing.bias) finishing.bias += channel;
  if (finishing.scale) finishing.scale += channel;
  if (finishing.shift) finishing.shift += channel;
  return finishing;
}

/* Floats that are evenly spaced, counted from the start of a window. */
typedef struct {
  int64_t start, length;
} tn_run;

/* Multiplies windows of `source` by a panel of weights, which has a row for each float of the runs. */
typedef struct {
  const float *source;
  const int64_t *windows; /* where each starts in `source` */
  int64_t window_count;
  const tn_run *runs;
  int64_t gap; /* how many floats lie between the neighbours in a run; not -1 */
  int64_t run_count;
  const float *weights;
  int64_t width;                 /* the panel's channels, without its padding */
  float *sums;                   /* a row for each window */
  const tn_finishing *finishing; /* or NULL; with it, `sums` is only scratch */
  const int64_t *pixels;         /* where each window's pixel lies in its output */
  bool accumulates;              /* adds to `sums` */
} tn_panel_product;

typedef struct {
  int64_t lanes, widest_panel;
  void (*multiply)(const tn_panel_product *product);

  /* Finishes `count` rows of a panel's sums. `pixels` says where each goes. */
  void (*finish)(const tn_finishing *finishing, const float *sums, int64_t width, const int64_t *pixels, int64_t count);
} tn_panel_kernels;

TN_DECLARE_BUILDS(tn_panel_kernels, tn_panels);

#endif
