/* A row of results takes two steps: the source rows in its depth and height windows are combined into one, and that is
   combined along its width. Both run across neighbours in memory, whichever way the channels lie. */
#include "kernels/window.h"

#include <stddef.h>

#include "kernels/scalar.h"

enum { VECTOR_BYTES = 32 };

/* Up to this stride it is quicker to fill vectors with the windows at every position and keep some. */
enum { LONGEST_DENSE_STRIDE = 4 };

/* What one result combines, with steps in elements. */
typedef struct {
  const tn_window *outer, *inner;
  int64_t outer_step, inner_step;
  int64_t divisor;
} box;

static const tn_window SINGLE = {.count = 1, .divisor = 1, .weights = (const double[]){1}};

/* A position among the result's rows. */
typedef struct {
  int64_t image, depth, height;
} row_cursor;

TN_INLINE row_cursor seek_row(const tn_window_plan *plan, int64_t row) {
  int64_t slice = row / plan->height.result_size;
  return (row_cursor){slice / plan->depth.result_size, slice % plan->depth.result_size, row % plan->height.result_size};
}

TN_INLINE void next_row(const tn_window_plan *plan, row_cursor *at) {
  if (++at->height < plan->height.result_size) return;
  at->height = 0;
  if (++at->depth < plan->depth.result_size) return;
  at->depth = 0;
  at->image++;
}

/* The source rows that a result row combines, where each is `length` elements long. */
TN_INLINE box rows_of(const tn_window_plan *plan, row_cursor at, int64_t length) {
  return (box){&plan->depth.windows[at.depth], &plan->height.windows[at.height],
               plan->depth.dilation * plan->height.source_size * length, plan->height.dilation * length, 1};
}

TN_INLINE int64_t first_row_in_image(const tn_window_plan *plan, box rows) {
  return rows.outer->first * plan->height.source_size + rows.inner->first;
}

TN_INLINE int64_t rows_before_image(const tn_window_plan *plan, row_cursor at) {
  return at.image * plan->depth.source_size * plan->height.source_size;
}

TN_INLINE bool is_one_row(tn_window_combiner combiner, box rows) {
  if (rows.outer->count != 1 || rows.inner->count != 1) return false;
  return combiner != TN_WINDOW_WEIGHTED || rows.outer->weights[0] * rows.inner->weights[0] == 1;
}

#define LOWEST(T) _Generic((T)0, int32_t : INT32_MIN, int64_t : INT64_MIN, uint64_t : 0, default : -INFINITY)
#define QUOTIENT(T, sum, divisor) \
  _Generic((T)0, int64_t : tn_truncated_int64((int64_t)(sum), divisor), default : (sum) / (T)(divisor))

#define DEFINE_COMBINER(dtype, T, combiner) \
  /* Combines the boxes that start at `lanes` neighbouring elements, in registers. */ \
  TN_INLINE void combiner##_lanes_##dtype(T *restrict out, const T *restrict in, box taps, int lanes) { \
    T totals[4 * (VECTOR_BYTES / sizeof(T))]; \
    for (int i = 0; i < lanes; i++) totals[i] = combiner == TN_WINDOW_MAX ? LOWEST(T) : 0; \
    for (int64_t j = 0; j < taps.outer->count; j++) { \
      for (int64_t k = 0; k < taps.inner->count; k++) { \
        const T *values = in + j * taps.outer_step + k * taps.inner_step; \
        T weight = combiner == TN_WINDOW_WEIGHTED ? (T)(taps.outer->weights[j] * taps.inner->weights[k]) : 1; \
        TN_SIMD \
        for (int i = 0; i < lanes; i++) { \
          totals[i] = combiner == TN_WINDOW_MAX ? TN_LARGER(totals[i], values[i]) : totals[i] + weight * values[i]; \
        } \
      } \
    } \
    if (combiner == TN_WINDOW_MEAN && taps.divisor != 1) { \
      TN_SIMD \
      for (int i = 0; i < lanes; i++) totals[i] = QUOTIENT(T, totals[i], taps.divisor); \
    } \
    TN_SIMD \
    for (int i = 0; i < lanes; i++) out[i] = totals[i]; \
  } \
\
  /* The same for any count. The last vector steps back over the one before it, so that no tail is left. */ \
  TN_INLINE void combiner##_run_##dtype(T *restrict out, const T *restrict in, box taps, int64_t count) { \
    enum { WIDTH = VECTOR_BYTES / sizeof(T) }; \
    int64_t done = 0; \
    for (; done + 4 * WIDTH <= count; done += 4 * WIDTH) { \
      combiner##_lanes_##dtype(out + done, in + done, taps, 4 * WIDTH); \
    } \
    for (; count >= WIDTH && done < count; done += WIDTH) { \
      if (done + WIDTH > count) done = count - WIDTH; \
      combiner##_lanes_##dtype(out + done, in + done, taps, WIDTH); \
    } \
    for (; done < count; done++) combiner##_lanes_##dtype(out + done, in + done, taps, 1); \
  } \
\
  TN_INLINE void combiner##_across_##dtype(T *restrict out, const T *restrict line, const tn_window_plan *plan, \
                                           int64_t divisor, T *restrict dense) { \
    const tn_window_axis width = plan->width; \
    const int64_t channels = plan->channels, regular = width.regular_stop - width.regular_first; \
    bool is_dense = combiner != TN_WINDOW_WEIGHTED && regular > 2 && width.stride <= LONGEST_DENSE_STRIDE; \
    for (int64_t w = 0; w < width.result_size; w++) { \
      const tn_window *window = &width.windows[w]; \
      box taps = {&SINGLE, window, 0, width.dilation * channels, divisor * window->divisor}; \
      if (channels > 1) { \
        combiner##_run_##dtype(out + w * channels, line + window->first * channels, taps, channels); \
      } else if (is_dense && w == width.regular_first) { \
        T *all = width.stride == 1 ? out + w : dense; \
        combiner##_run_##dtype(all, line + window->first, taps, (regular - 1) * width.stride + 1); \
        for (int64_t i = 0; width.stride > 1 && i < regular; i++) out[w + i] = all[i * width.stride]; \
        w += regular - 1; \
      } else { \
        combiner##_lanes_##dtype(out + w, line + window->first, taps, 1); \
      } \
    } \
  } \
\
  static void combiner##_rows_##dtype(const tn_window_plan *plan, int64_t first_row, int64_t stop_row, \
                                      void *scratch) { \
    int64_t length = plan->width.source_size * plan->channels, results = plan->width.result_size * plan->channels; \
    row_cursor at = seek_row(plan, first_row); \
    for (int64_t row = first_row; row < stop_row; row++, next_row(plan, &at)) { \
      box rows = rows_of(plan, at, length); \
      const T *line = \
          (const T *)plan->source + (rows_before_image(plan, at) + first_row_in_image(plan, rows)) * length; \
      if (!is_one_row(combiner, rows)) { \
        combiner##_run_##dtype(scratch, line, rows, length); \
        line = scratch; \
      } \
      int64_t divisor = rows.outer->divisor * rows.inner->divisor; \
      combiner##_across_##dtype((T *)plan->result + row * results, line, plan, divisor, (T *)scratch + length); \
    } \
  }

/* Ties go to the first element in row-major order, which the two steps would not find, so this walks each box whole. */
#define DEFINE_ARGMAX(dtype, T, combiner) \
  TN_INLINE void search_##dtype(T *restrict best, int64_t *restrict places, const T *restrict image, int64_t channels, \
                                int64_t first, box rows, const tn_window *columns, int64_t dilation) { \
    bool is_empty = rows.outer->count == 0 || rows.inner->count == 0 || columns->count == 0; \
    for (int64_t c = 0; c < channels; c++) best[c] = LOWEST(T), places[c] = is_empty ? -1 : first; \
    for (int64_t j = 0; j < rows.outer->count; j++) { \
      for (int64_t k = 0; k < rows.inner->count; k++) { \
        int64_t place = first + j * rows.outer_step + k * rows.inner_step; \
        for (int64_t left = columns->count; left > 0; left--, place += dilation) { \
          const T *values = image + place * channels; \
          TN_SIMD \
          for (int64_t c = 0; c < channels; c++) { \
            int64_t wins = (values[c] > best[c]) | (values[c] != values[c]); \
            places[c] += (place - places[c]) & -wins; \
            best[c] = TN_LARGER(values[c], best[c]); \
          } \
        } \
      } \
    } \
  } \
\
  static void combiner##_rows_##dtype(const tn_window_plan *plan, int64_t first_row, int64_t stop_row, \
                                      void *scratch) { \
    const tn_window_axis width = plan->width; \
    const int64_t channels = plan->channels; \
    row_cursor at = seek_row(plan, first_row); \
    for (int64_t row = first_row; row < stop_row; row++, next_row(plan, &at)) { \
      box rows = rows_of(plan, at, width.source_size); \
      const T *image = (const T *)plan->source + rows_before_image(plan, at) * width.source_size * channels; \
      for (int64_t w = 0; w < width.result_size; w++) { \
        int64_t first = first_row_in_image(plan, rows) * width.source_size + width.windows[w].first; \
        T *best = (T *)plan->result + (row * width.result_size + w) * channels; \
        int64_t *places = plan->places + (row * width.result_size + w) * channels; \
        if (channels == 1) { \
          search_##dtype(best, places, image, 1, first, rows, &width.windows[w], width.dilation); \
        } else { \
          search_##dtype(best, places, image, channels, first, rows, &width.windows[w], width.dilation); \
        } \
      } \
    } \
  }

#define COMBINERS(X) \
  TN_ON_REALS(X, TN_WINDOW_MAX) \
  TN_ON_FLOATS(X, TN_WINDOW_MEAN) \
  X(TN_INT64, int64_t, TN_WINDOW_MEAN) \
  TN_ON_FLOATS(X, TN_WINDOW_WEIGHTED)

COMBINERS(DEFINE_COMBINER)
TN_ON_REALS(DEFINE_ARGMAX, TN_WINDOW_ARGMAX)

#define ENTRY(dtype, T, combiner) [combiner][dtype] = combiner##_rows_##dtype,
const tn_window_kernels TN_THIS_BUILD(tn_window) = {{COMBINERS(ENTRY) TN_ON_REALS(ENTRY, TN_WINDOW_ARGMAX)}};
