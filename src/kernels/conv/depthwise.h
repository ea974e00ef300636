/* The float32 loops of depthwise convolution. Its weights are panels of TN_PANEL channels: [panel, tap, TN_PANEL]. */
#ifndef TN_KERNELS_CONV_DEPTHWISE_H
#define TN_KERNELS_CONV_DEPTHWISE_H

#include "kernels/conv/panels.h"

/* Lane by lane, sums[i] is the sum over j of source[windows[i] + taps[j]] * weights[j]. Each is a panel wide. */
typedef struct {
  const float *source, *weights;
  const int64_t *windows, *taps;
  int64_t window_count, tap_count;
  float *sums;
} tn_depthwise_product;

enum { TN_STRIP_PIXELS = 8 };

/* All the channels of a strip of neighbouring pixels. The taps come in `lines` of `line_taps`, and for each line there
   are `(size - 1) * step + line_taps` sources: tap k of pixel i reads source i * step + k. */
typedef struct {
  const float *const *sources;
  const float *weights;
  int64_t lines, line_taps, step, channels;
  int64_t size; /* TN_STRIP_PIXELS, or one less */
  const tn_finishing *finishing;
  const int64_t *pixels; /* where each lies in the output */
  int64_t count;         /* of the pixels that are wanted */
  int64_t repeats;       /* it stands for this many strips, each these many floats beyond the last */
  int64_t source_step, pixel_step;
} tn_depthwise_strip;

/* Whether a strip may have such lines. Lines of one tap and a step of 1 can describe any convolution. */
static inline bool tn_has_strip_loop(int64_t line_taps, int64_t step) {
  return line_taps == 3 || line_taps == 5 ? step <= 2 : (line_taps == 1 || line_taps == 7) && step == 1;
}

enum { TN_BAND_ROWS = 8, TN_BAND_COLUMNS = 16 }; /* the least that a band has */

/* Rows of one channel, along which its pixels are dense. Pixel (i, j) is `bias` plus the sum over k of
   source[i * source_step + j + taps[k]] * weights[k]. */
typedef struct {
  const float *source, *weights;
  const int64_t *taps;
  int64_t tap_count;
  float bias;
  float *output;
  int64_t rows, columns, source_step, output_step;
} tn_depthwise_band;

typedef struct {
  void (*convolve_band)(const tn_depthwise_band *band);
  void (*multiply)(const tn_depthwise_product *product);
  void (*convolve)(const tn_depthwise_strip *strip);
} tn_depthwise_kernels;

TN_DECLARE_BUILDS(tn_depthwise_kernels, tn_depthwise);

#endif
