#include "kernels/conv/depthwise.h"

#include "kernels/conv/finishing.h"

enum { LANES = TN_FLOAT_LANES, BLOCK_SUMS = 8, MOST_LINE_TAPS = 7 };

TN_INLINE void multiply_block(const tn_depthwise_product *product, int64_t first, int rows) {
  enum { VECTORS = TN_PANEL / LANES };
  tn_vector sums[BLOCK_SUMS / VECTORS][VECTORS] = {0};
  for (int64_t tap = 0; tap < product->tap_count; tap++) {
    const float *source = product->source + product->taps[tap], *weights = product->weights + tap * TN_PANEL;
    TN_UNROLLED
    for (int row = 0; row < rows; row++) {
      const float *pixel = source + product->windows[first + row];
      TN_UNROLLED
      for (int v = 0; v < VECTORS; v++) {
        sums[row][v] = tn_vector_multiply_add_floats(tn_load_floats(pixel + v * LANES),
                                                     tn_load_floats(weights + v * LANES), sums[row][v]);
      }
    }
  }
  float *target = product->sums + first * TN_PANEL;
  TN_UNROLLED
  for (int row = 0; row < rows; row++) {
    TN_UNROLLED
    for (int v = 0; v < VECTORS; v++) tn_vector_store(target + row * TN_PANEL + v * LANES, sums[row][v]);
  }
}

static void multiply(const tn_depthwise_product *product) {
  enum { ROWS = BLOCK_SUMS * LANES / TN_PANEL };
  int64_t done = 0;
  for (; done + ROWS <= product->window_count; done += ROWS) multiply_block(product, done, ROWS);
  for (; done < product->window_count; done++) multiply_block(product, done, 1);
}

/* Sums one register of channels, of which there are `count`. Each source is loaded once for all the taps that read it.
 */
TN_INLINE void sum_strip(const tn_depthwise_strip *strip, int64_t offset, tn_vector *sums, int64_t channel,
                         int64_t count, int size, int taps, int step) {
  const float *weights = strip->weights + (channel & -TN_PANEL) * strip->lines * taps + (channel & (TN_PANEL - 1));
  const float *const *sources = strip->sources;
  int span = (size - 1) * step + taps;
  int64_t lines = strip->lines;
  do {
    tn_vector factors[MOST_LINE_TAPS];
    TN_UNROLLED
    for (int k = 0; k < taps; k++) factors[k] = tn_load_floats(weights + k * TN_PANEL);
#pragma GCC unroll 32
    for (int j = 0; j < span; j++) {
      tn_vector x = tn_load_some_floats(sources[j] + (offset + channel), count);
      TN_UNROLLED
      for (int i = 0; i < size; i++) {
        int k = j - i * step;
        if (k >= 0 && k < taps) sums[i] = tn_vector_multiply_add_floats(x, factors[k], sums[i]);
      }
    }
    sources += span;
    weights += taps * TN_PANEL;
  } while (--lines > 0);
}

/* The last channels, or the last pixels of a row, are finished in memory, which keeps the loops short. */
__attribute__((noinline)) static void finish_part(const tn_depthwise_strip *strip, const tn_finishing *finishing,
                                                  tn_vector *sums, int64_t channel) {
  for (int64_t i = 0; i < strip->count; i++) {
    tn_finish_registers(finishing, &sums[i], 1, 1, &strip->pixels[i], channel, strip->channels - channel);
  }
}

TN_INLINE void convolve_strip(const tn_depthwise_strip *strip, int64_t offset, const tn_finishing *finishing, int size,
                              int taps, int step) {
  for (int64_t channel = 0, left = strip->channels; left > 0; channel += LANES, left -= LANES) {
    tn_vector sums[TN_STRIP_PIXELS] = {0}, spilled[TN_STRIP_PIXELS];
    if (left >= LANES) sum_strip(strip, offset, sums, channel, LANES, size, taps, step);
    else sum_strip(strip, offset, sums, channel, left, size, taps, step);
    if (left >= LANES && strip->count == size) {
      tn_finish_registers(finishing, sums, size, 1, strip->pixels, channel, LANES);
      continue;
    }
    TN_UNROLLED
    for (int i = 0; i < size; i++) spilled[i] = sums[i];
    finish_part(strip, finishing, spilled, channel);
  }
  if (finishing->gate) finishing->gate(finishing->output, strip->pixels, strip->count, strip->channels);
}

TN_INLINE void convolve_lines(const tn_depthwise_strip *strip, int taps, int step) {
  tn_finishing finishing = *strip->finishing;
  for (int64_t i = 0; i < strip->repeats; i++) {
    if (i > 0) finishing.output += strip->pixel_step;
    if (i > 0 && finishing.addend) finishing.addend += strip->pixel_step;
    int64_t offset = i * strip->source_step;
    if (strip->size == TN_STRIP_PIXELS) convolve_strip(strip, offset, &finishing, TN_STRIP_PIXELS, taps, step);
    else convolve_strip(strip, offset, &finishing, TN_STRIP_PIXELS - 1, taps, step);
  }
}

static void convolve(const tn_depthwise_strip *strip) {
  switch (strip->line_taps) {
  case 1: return convolve_lines(strip, 1, 1);
  case 3: return strip->step == 1 ? convolve_lines(strip, 3, 1) : convolve_lines(strip, 3, 2);
  case 5: return strip->step == 1 ? convolve_lines(strip, 5, 1) : convolve_lines(strip, 5, 2);
  default: return convolve_lines(strip, MOST_LINE_TAPS, 1);
  }
}

/* The last block along each side steps back over the one before it. */
static void convolve_band(const tn_depthwise_band *given) {
  const tn_depthwise_band band = *given;
  for (int64_t next_row = 0; next_row < band.rows; next_row += TN_BAND_ROWS) {
    for (int64_t next_column = 0; next_column < band.columns; next_column += LANES) {
      int64_t row = tn_min(next_row, band.rows - TN_BAND_ROWS), column = tn_min(next_column, band.columns - LANES);
      tn_vector sums[TN_BAND_ROWS] = {0};
      for (int64_t k = 0; k < band.tap_count; k++) {
        const float *source = tn_hidden_address(band.source + row * band.source_step + column + band.taps[k]);
        TN_UNROLLED
        for (int i = 0; i < TN_BAND_ROWS; i++) {
          tn_vector pixels = tn_load_floats(source + i * band.source_step);
          sums[i] = tn_vector_multiply_add_floats(pixels, tn_splat(band.weights[k]), sums[i]);
        }
      }
      TN_UNROLLED
      for (int i = 0; i < TN_BAND_ROWS; i++)
        tn_vector_store(band.output + (row + i) * band.output_step + column, sums[i] + band.bias);
    }
  }
}

const tn_depthwise_kernels TN_THIS_BUILD(tn_depthwise) = {convolve_band, multiply, convolve};
