/* A row of results takes two steps: the source rows in its depth and height windows are combined into one, and that is
   combined along its width. Both run across neighbours in memory, whichever way the channels lie. */
#include "kernels/nn/pooling_rows.h"

enum { VECTOR_BYTES = 32, RGB_CHANNELS = 3 };

static const double UNIT_WEIGHT[] = {1};
static const tn_window SINGLE = {.count = 1, .divisor = 1, .weights = UNIT_WEIGHT};

TN_INLINE int64_t rows_before_image(const tn_pooling_plan *plan, row_cursor at) {
  return at.image * plan->depth.source_size * plan->height.source_size;
}

TN_INLINE int64_t first_row_of(const tn_pooling_plan *plan, row_cursor at) {
  return rows_before_image(plan, at) + first_row_in_image(plan, rows_of(plan, at, 0));
}

TN_INLINE bool is_one_row(tn_pooling_combiner combiner, box rows) {
  if (rows.outer.count != 1 || rows.inner.count != 1) return false;
  return combiner != TN_POOLING_WEIGHTED || rows.outer.weights[0] * rows.inner.weights[0] == 1;
}

/* Whether a row of a weighted sum takes the same single row as the one above it, as the gradient of a mean does. */
TN_INLINE bool repeats_row_before(const tn_pooling_plan *plan, row_cursor at) {
  if (at.height == 0) return false;
  tn_window own = tn_window_at(&plan->height, at.height), before = tn_window_at(&plan->height, at.height - 1);
  return own.count == 1 && before.count == 1 && own.first == before.first && own.weights[0] == before.weights[0];
}

#define QUOTIENT(T, sum, divisor) \
  _Generic((T)0, int64_t : tn_truncated_int64((int64_t)(sum), divisor), default : (sum) / (T)(divisor))

/* Instrumented copies of the unrolled loops would take minutes to compile. */
#ifdef __SANITIZE_ADDRESS__
#define RUN_LINKAGE static __attribute__((noinline))
#else
#define RUN_LINKAGE TN_INLINE
#endif

#define EACH_LANE \
  _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++) TN_SIMD \
  for (int i = 0; i < lanes; i++)

#define DEFINE_COMBINER(dtype, T, combiner) \
  /* Combines the boxes that start at `vectors * lanes` neighbouring elements, in registers. */ \
  TN_INLINE void combiner##_lanes_##dtype(T *restrict out, const T *restrict in, box taps, int vectors, int lanes) { \
    T totals[4][VECTOR_BYTES / sizeof(T)]; \
    EACH_LANE totals[v][i] = combiner == TN_POOLING_MAX ? LOWEST(T) : 0; \
    for (int64_t j = 0; j < taps.outer.count; j++) { \
      for (int64_t k = 0; k < taps.inner.count; k++) { \
        const T *values = in + j * taps.outer_step + k * taps.inner_step; \
        T weight = combiner == TN_POOLING_WEIGHTED ? (T)(taps.outer.weights[j] * taps.inner.weights[k]) : 1; \
        EACH_LANE { \
          T total = totals[v][i], value = values[v * lanes + i]; \
          totals[v][i] = combiner == TN_POOLING_MAX ? TN_LARGER(total, value) : total + weight * value; \
        } \
      } \
    } \
    if (combiner == TN_POOLING_MEAN && taps.divisor != 1) { \
      EACH_LANE totals[v][i] = QUOTIENT(T, totals[v][i], taps.divisor); \
    } \
    EACH_LANE out[v * lanes + i] = totals[v][i]; \
  } \
\
  /* The same for any count. The last vector steps back over the one before it, so that no tail is left. */ \
  RUN_LINKAGE void combiner##_run_##dtype(T *restrict out, const T *restrict in, box taps, int64_t count, \
                                          tn_meter *meter) { \
    enum { WIDTH = VECTOR_BYTES / sizeof(T) }; \
    int64_t done = 0; \
    for (; done + 4 * WIDTH <= count; done += 4 * WIDTH) { \
      combiner##_lanes_##dtype(out + done, in + done, taps, 4, WIDTH); \
      if (tn_stops_after(meter, area_of(taps) * WIDTH)) return; \
    } \
    for (; count >= WIDTH && done < count; done += WIDTH) { \
      if (done + WIDTH > count) done = count - WIDTH; \
      combiner##_lanes_##dtype(out + done, in + done, taps, 1, WIDTH); \
    } \
    for (; done < count; done++) combiner##_lanes_##dtype(out + done, in + done, taps, 1, 1); \
  } \
\
  TN_INLINE void combiner##_pixels_##dtype(T *restrict out, const T *restrict line, const tn_pooling_axis *width, \
                                           int64_t first, int64_t stop, int64_t channels, int64_t divisor, \
                                           tn_meter *meter) { \
    for (int64_t w = first; w < stop; w++) { \
      if (combiner == TN_POOLING_WEIGHTED && channels == 1 && width->regular_first == width->regular_stop) { \
        const tn_window *lone = width->windows + w; \
        int64_t pause = tn_min(stop, w + TN_STEPS_BETWEEN_POLLS); \
        for (; w < pause && lone->count == 1; w++, lone++) out[w] = 0 + (T)lone->weights[0] * line[lone->first]; \
        if (w == stop || (w == pause && tn_stops_after(meter, TN_STEPS_BETWEEN_POLLS))) return; \
      } \
      tn_window window = tn_window_at(width, w); \
      const T *in = line + window.first * channels; \
      while (combiner == TN_POOLING_WEIGHTED && window.count == 2) { \
        T before = (T)window.weights[0], after = (T)window.weights[1]; \
        for (int64_t c = 0; c < channels; c++) out[w * channels + c] = before * in[c] + after * in[channels + c]; \
        if (++w == stop) return; \
        window = tn_window_at(width, w); \
        in = line + window.first * channels; \
      } \
      if (combiner == TN_POOLING_WEIGHTED && window.count == 1 && channels == 1) { \
        out[w] = 0 + (T)window.weights[0] * *in; \
        continue; \
      } \
      box taps = {SINGLE, window, 0, width->dilation * channels, divisor * window.divisor}; \
      combiner##_run_##dtype(out + w * channels, in, taps, channels, meter); \
      if (tn_stops_after(meter, window.count)) return; \
    } \
  } \
\
  TN_INLINE void combiner##_across_##dtype(T *restrict out, const T *restrict line, const tn_pooling_plan *plan, \
                                           int64_t divisor, T *restrict dense, tn_meter *meter) { \
    const tn_pooling_axis width = plan->width; \
    int64_t channels = plan->channels, first = width.regular_first, stop = width.regular_stop; \
    if (stop - first > 2 && width.stride <= (channels == 1 ? LONGEST_DENSE_STRIDE : 1)) { \
      tn_window window = width.windows[first]; \
      box taps = {SINGLE, window, 0, width.dilation * channels, divisor * window.divisor}; \
      T *kept = out + first * channels, *all = width.stride == 1 ? kept : dense; \
      int64_t positions = (stop - first - 1) * width.stride + 1; \
      combiner##_run_##dtype(all, line + window.first * channels, taps, positions * channels, meter); \
      for (int64_t i = 0; width.stride == 2 && i < stop - first; i++) kept[i] = dense[2 * i]; \
      for (int64_t i = 0; width.stride > 2 && i < stop - first; i++) kept[i] = dense[i * width.stride]; \
    } else { \
      first = stop = 0; \
    } \
    for (int side = 0; side < 2; side++) { \
      int64_t from = side ? stop : 0, to = side ? width.result_size : first; \
      if (channels == 1) { \
        combiner##_pixels_##dtype(out, line, &width, from, to, 1, divisor, meter); \
      } else if (combiner == TN_POOLING_WEIGHTED && channels == RGB_CHANNELS) { \
        combiner##_pixels_##dtype(out, line, &width, from, to, RGB_CHANNELS, divisor, meter); \
      } else { \
        combiner##_pixels_##dtype(out, line, &width, from, to, channels, divisor, meter); \
      } \
    } \
  } \
\
  static void combiner##_rows_##dtype(const tn_pooling_plan *plan, int64_t first_row, int64_t stop_row, \
                                      void *scratch) { \
    int64_t length = plan->width.source_size * plan->channels, results = plan->width.result_size * plan->channels; \
    tn_meter meter = {plan->stop, 0}; \
    row_cursor at = seek_row(plan, first_row); \
    for (int64_t row = first_row; row < stop_row; row++, next_row(plan, &at)) { \
      T *out = (T *)plan->result + row * results; \
      if (combiner == TN_POOLING_WEIGHTED && row > first_row && repeats_row_before(plan, at)) { \
        __builtin_memcpy(out, out - results, (size_t)results * sizeof(T)); \
        if (tn_stops_after(&meter, results)) return; \
        continue; \
      } \
      box rows = rows_of(plan, at, length); \
      const T *line = (const T *)plan->source + first_row_of(plan, at) * length; \
      if (!is_one_row(combiner, rows)) { \
        combiner##_run_##dtype(scratch, line, rows, length, &meter); \
        line = scratch; \
      } \
      int64_t divisor = rows.outer.divisor * rows.inner.divisor; \
      combiner##_across_##dtype(out, line, plan, divisor, (T *)scratch + length, &meter); \
      if (tn_stops_after(&meter, area_of(rows) + results)) return; \
    } \
  }

/* A row that repeats the one before it is copied whole. */
#define DEFINE_COPY(dtype, T, combiner) \
  static void combiner##_rows_##dtype(const tn_pooling_plan *plan, int64_t first_row, int64_t stop_row, \
                                      void *scratch) { \
    const tn_window *windows = plan->width.windows; \
    const int64_t channels = plan->channels, count = plan->width.result_size; \
    int64_t previous = -1; \
    tn_meter meter = {plan->stop, 0}; \
    row_cursor at = seek_row(plan, first_row); \
    for (int64_t row = first_row; row < stop_row; row++, next_row(plan, &at)) { \
      int64_t source_row = first_row_of(plan, at); \
      const T *line = (const T *)plan->source + source_row * plan->width.source_size * channels; \
      T *restrict out = (T *)plan->result + row * count * channels; \
      if (source_row == previous) { \
        __builtin_memcpy(out, out - count * channels, (size_t)(count * channels) * sizeof(T)); \
      } else if (channels == 1) { \
        for (int64_t w = 0; w < count; w++) out[w] = line[windows[w].first]; \
      } else if (channels == RGB_CHANNELS) { \
        for (int64_t w = 0; w < count; w++) \
          __builtin_memcpy(out + w * RGB_CHANNELS, line + windows[w].first * RGB_CHANNELS, RGB_CHANNELS * sizeof(T)); \
      } else { \
        for (int64_t w = 0; w < count; w++) { \
          const T *pixel = line + windows[w].first * channels; \
          TN_SIMD \
          for (int64_t c = 0; c < channels; c++) out[w * channels + c] = pixel[c]; \
        } \
      } \
      previous = source_row; \
      if (tn_stops_after(&meter, count * channels)) return; \
    } \
  }

#define COMBINERS(X) \
  TN_ON_REALS(X, TN_POOLING_MAX) \
  TN_ON_FLOATS(X, TN_POOLING_MEAN) \
  X(TN_INT64, int64_t, TN_POOLING_MEAN) \
  TN_ON_FLOATS(X, TN_POOLING_WEIGHTED)

#define COPIES(X) \
  X(TN_UINT8, uint8_t, TN_POOLING_COPY) \
  X(TN_UINT16, uint16_t, TN_POOLING_COPY) \
  X(TN_UINT32, uint32_t, TN_POOLING_COPY) \
  X(TN_UINT64, uint64_t, TN_POOLING_COPY)

COMBINERS(DEFINE_COMBINER)
COPIES(DEFINE_COPY)

#define ENTRY(dtype, T, combiner) [combiner][dtype] = combiner##_rows_##dtype,
const tn_pooling_kernels TN_THIS_BUILD(tn_pooling) = {{COMBINERS(ENTRY) COPIES(ENTRY)}};
