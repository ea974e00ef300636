/* A row of results takes two steps: the source rows in its depth and height windows are combined into one, and that is
   combined along its width. Both run across neighbours in memory, whichever way the channels lie. */
#include "kernels/nn/pooling.h"

#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/scalar.h"

enum { VECTOR_BYTES = 32, RGB_CHANNELS = 3 };

/* Up to this stride it is quicker to fill vectors with the windows at every position and keep some. */
enum { LONGEST_DENSE_STRIDE = 4 };

/* What one result combines, with steps in elements. */
typedef struct {
  tn_window outer, inner;
  int64_t outer_step, inner_step;
  int64_t divisor;
} box;

static const double UNIT_WEIGHT[] = {1};
static const tn_window SINGLE = {.count = 1, .divisor = 1, .weights = UNIT_WEIGHT};

/* A position among the result's rows. */
typedef struct {
  int64_t image, depth, height;
} row_cursor;

TN_INLINE row_cursor seek_row(const tn_pooling_plan *plan, int64_t row) {
  int64_t slice = row / plan->height.result_size;
  return (row_cursor){slice / plan->depth.result_size, slice % plan->depth.result_size, row % plan->height.result_size};
}

TN_INLINE void next_row(const tn_pooling_plan *plan, row_cursor *at) {
  if (++at->height < plan->height.result_size) return;
  at->height = 0;
  if (++at->depth < plan->depth.result_size) return;
  at->depth = 0;
  at->image++;
}

/* The source rows that a result row combines, where each is `length` elements long. */
TN_INLINE box rows_of(const tn_pooling_plan *plan, row_cursor at, int64_t length) {
  return (box){tn_window_at(&plan->depth, at.depth), tn_window_at(&plan->height, at.height),
               plan->depth.dilation * plan->height.source_size * length, plan->height.dilation * length, 1};
}

TN_INLINE int64_t first_row_in_image(const tn_pooling_plan *plan, box rows) {
  return rows.outer.first * plan->height.source_size + rows.inner.first;
}

TN_INLINE int64_t rows_before_image(const tn_pooling_plan *plan, row_cursor at) {
  return at.image * plan->depth.source_size * plan->height.source_size;
}

TN_INLINE int64_t first_row_of(const tn_pooling_plan *plan, row_cursor at) {
  return rows_before_image(plan, at) + first_row_in_image(plan, rows_of(plan, at, 0));
}

TN_INLINE int64_t area_of(box taps) { return taps.outer.count * taps.inner.count; }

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

#define LOWEST(T) _Generic((T)0, int32_t : INT32_MIN, int64_t : INT64_MIN, uint64_t : 0, default : -INFINITY)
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
        for (; w < stop && lone->count == 1; w++, lone++) out[w] = 0 + (T)lone->weights[0] * line[lone->first]; \
        if (w == stop) return; \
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

/* Searches of one shape, which start at `count` neighbouring elements: the channels of a pixel, or the columns of an
   image with one channel. A place counts pixels from the start of its image. */
typedef struct {
  box rows;
  int64_t columns, dilation, channels, count;
  int64_t place, element, result; /* of the first */
} search_run;

/* Counts over the places of a box, from that of its first element. */
#define FOR_EACH_OFFSET(offset, run) \
  for (int64_t j = 0; j < (run).rows.outer.count; j++) \
    for (int64_t k = 0; k < (run).rows.inner.count; k++) \
      for (int64_t left = (run).columns, offset = j * (run).rows.outer_step + k * (run).rows.inner_step; left > 0; \
           left--, (offset) += (run).dilation)

/* Does `lanes` searches from `start`. Ties go to the first element in row-major order, but among NaNs to the last. */
#define DEFINE_SEARCH_BLOCK(name, T, OFFSET, lanes) \
  TN_INLINE void name##_block(T *best, OFFSET *offsets, const tn_pooling_plan *plan, search_run run, int64_t start) { \
    for (int i = 0; i < (lanes); i++) best[i] = LOWEST(T), offsets[i] = 0; \
    FOR_EACH_OFFSET(offset, run) { \
      const T *values = (const T *)plan->source + run.element + start + offset * run.channels; \
      TN_SIMD \
      for (int i = 0; i < (lanes); i++) { \
        T value = values[i], held = best[i]; \
        OFFSET wins = (value > held) | (value != value); \
        offsets[i] ^= (offsets[i] ^ (OFFSET)offset) & -wins; \
        best[i] = wins ? value : held; \
      } \
    } \
  } \
\
  /* The last block steps back over the one before it. */ \
  TN_INLINE void name(const tn_pooling_plan *plan, search_run run, bool unpools, tn_meter *meter) { \
    int64_t area = area_of(run.rows) * run.columns; \
    for (int64_t next = 0; next < run.count;) { \
      int64_t start = tn_min(next, run.count - (lanes)); \
      T best[lanes]; \
      OFFSET offsets[lanes]; \
      name##_block(best, offsets, plan, run, start); \
      for (; next < start + (lanes); next++) { \
        T *result = (T *)plan->result + run.result + next; \
        int64_t offset = offsets[next - start]; \
        if (!unpools) { \
          *result = best[next - start]; \
          plan->places[run.result + next] = area == 0 ? -1 : run.place + offset; \
        } else if (area > 0) { \
          ((T *)plan->gradient)[run.element + next + offset * run.channels] += *result; \
        } \
      } \
      if (tn_stops_after(meter, area + (lanes))) return; \
    } \
  }

enum { MANY_SEARCHES = 16, FEW_SEARCHES = 4 };

#define HIGHEST(T) _Generic((T)0, float : INFINITY, double : INFINITY, default : 0) /* only a NaN needs it */

/* An image with one channel is searched down its columns, and then across their winners. Of two equal winners the one
   with the lower key is taken. A key is a place, except that a NaN stands as infinity with its place's complement. */
#define DEFINE_COLUMN_SEARCH(dtype, T) \
  TN_INLINE void search_down_##dtype(T *winners, int32_t *keys, const tn_pooling_plan *plan, search_run run) { \
    for (int64_t next = 0; next < run.count; next += MANY_SEARCHES) { \
      int64_t start = tn_min(next, run.count - MANY_SEARCHES); \
      T best[MANY_SEARCHES]; \
      int32_t offsets[MANY_SEARCHES], first = (int32_t)(run.place + start); \
      search_many_##dtype##_block(best, offsets, plan, run, start); \
      TN_SIMD \
      for (int i = 0; i < MANY_SEARCHES; i++) { \
        winners[start + i] = best[i] != best[i] ? HIGHEST(T) : best[i]; \
        keys[start + i] = (first + i + offsets[i]) ^ -(best[i] != best[i]); \
      } \
    } \
  } \
\
  /* Gives the places for `lanes` windows that start at neighbouring columns. */ \
  TN_INLINE void search_across_##dtype(int32_t *places, const T *winners, const int32_t *keys, tn_window window, \
                                       int64_t dilation, int lanes) { \
    T best[MANY_SEARCHES]; \
    int32_t least[MANY_SEARCHES]; \
    for (int i = 0; i < lanes; i++) best[i] = winners[window.first + i], least[i] = keys[window.first + i]; \
    for (int64_t k = 1, at = window.first + dilation; k < window.count; k++, at += dilation) { \
      TN_SIMD \
      for (int i = 0; i < lanes; i++) { \
        T value = winners[at + i], held = best[i]; \
        int32_t wins = (value > held) | ((value == held) & (keys[at + i] < least[i])); \
        least[i] ^= (least[i] ^ keys[at + i]) & -wins; \
        best[i] = value > held ? value : held; \
      } \
    } \
    for (int i = 0; i < lanes; i++) places[i] = least[i] ^ (least[i] >> 31); \
  } \
\
  /* Settles `count` results from `at` on, by every `stride`th of `places`. */ \
  TN_INLINE void deliver_##dtype(const tn_pooling_plan *plan, int64_t image, int64_t at, const int32_t *places, \
                                 int64_t stride, int64_t count, bool unpools) { \
    T *results = (T *)plan->result + at, *pixels = (T *)(unpools ? plan->gradient : plan->source) + image; \
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++, places += stride) { \
      if (unpools) pixels[*places] += results[i]; \
      else results[i] = pixels[plan->places[at + i] = *places]; \
    } \
  } \
\
  /* The regular windows are searched at every position, and some are kept. */ \
  TN_INLINE void search_columns_##dtype(const tn_pooling_plan *plan, search_run run, T *winners, bool unpools) { \
    const tn_pooling_axis *width = &plan->width; \
    int32_t *keys = (int32_t *)(winners + run.count), *places = keys + run.count, place; \
    int64_t image = run.element - run.place, first = width->regular_first, stop = width->regular_stop; \
    search_down_##dtype(winners, keys, plan, run); \
    for (int64_t next = 0, count = regular_positions(width); next < count; next += MANY_SEARCHES) { \
      tn_window window = width->windows[first]; \
      int64_t start = tn_min(next, count - MANY_SEARCHES); \
      window.first += start; \
      search_across_##dtype(places + start, winners, keys, window, width->dilation, MANY_SEARCHES); \
    } \
    for (int64_t w = 0; w < width->result_size; w++) { \
      if (w == first) { \
        deliver_##dtype(plan, image, run.result + w, places, width->stride, stop - first, unpools); \
        w = stop - 1; \
        continue; \
      } \
      search_across_##dtype(&place, winners, keys, width->windows[w], width->dilation, 1); \
      deliver_##dtype(plan, image, run.result + w, &place, 0, 1, unpools); \
    } \
  }

TN_INLINE int64_t regular_positions(const tn_pooling_axis *axis) {
  return (axis->regular_stop - axis->regular_first - 1) * axis->stride + 1;
}

/* Whether a row's regular windows fill vectors, none of its windows is empty, and it is too short to need stopping. */
TN_INLINE bool suits_columns(const tn_pooling_plan *plan, box rows) {
  enum { LONGEST_WORK = 1 << 22 };
  const tn_pooling_axis *width = &plan->width;
  if (plan->channels > 1 || width->stride > LONGEST_DENSE_STRIDE || regular_positions(width) < MANY_SEARCHES)
    return false;
  int64_t taps = area_of(rows) + width->windows[width->regular_first].count;
  return area_of(rows) > 0 && taps < LONGEST_WORK && taps * width->source_size < LONGEST_WORK &&
         width->dilation <= width->source_size;
}

#define DEFINE_ARGMAX(dtype, T, ...) \
  DEFINE_SEARCH_BLOCK(search_many_##dtype, T, int32_t, MANY_SEARCHES) \
  DEFINE_SEARCH_BLOCK(search_few_##dtype, T, int32_t, FEW_SEARCHES) \
  DEFINE_SEARCH_BLOCK(search_singly_##dtype, T, int64_t, 1) \
  DEFINE_COLUMN_SEARCH(dtype, T) \
\
  TN_INLINE void search_rows_##dtype(const tn_pooling_plan *given, int64_t first_row, int64_t stop_row, void *scratch, \
                                     bool unpools) { \
    const tn_pooling_plan own = *given, *plan = &own; /* which no store can change */ \
    const tn_pooling_axis *width = &plan->width; \
    int64_t channels = plan->channels, \
            pixels = plan->depth.source_size * plan->height.source_size * width->source_size; \
    bool is_vast = pixels > INT32_MAX; \
    tn_meter meter = {plan->stop, 0}; \
    row_cursor at = seek_row(plan, first_row); \
    for (int64_t row = first_row; row < stop_row; row++, next_row(plan, &at)) { \
      int64_t image = at.image * pixels * channels; \
      if (unpools && at.depth == 0 && at.height == 0) { \
        TN_FOR_UNTIL_STOPPED(i, image, image + pixels * channels, plan->stop) ((T *)plan->gradient)[i] = 0; \
      } \
      box rows = rows_of(plan, at, width->source_size); \
      int64_t place = first_row_in_image(plan, rows) * width->source_size, result = row * width->result_size; \
      if (!is_vast && suits_columns(plan, rows)) { \
        search_run down = {rows, 1, 1, 1, width->source_size, place, image + place, result}; \
        search_columns_##dtype(plan, down, scratch, unpools); \
        if (tn_stops_after(&meter, area_of(rows) * width->source_size)) return; \
        continue; \
      } \
      for (int64_t w = 0; w < width->result_size; w++) { \
        tn_window columns = tn_window_at(width, w); \
        search_run run = {rows, columns.count, width->dilation, channels, channels, .place = place + columns.first}; \
        run.element = image + run.place * channels; \
        run.result = (result + w) * channels; \
        if (is_vast || channels < FEW_SEARCHES) search_singly_##dtype(plan, run, unpools, &meter); \
        else if (channels < MANY_SEARCHES) search_few_##dtype(plan, run, unpools, &meter); \
        else search_many_##dtype(plan, run, unpools, &meter); \
        if (tn_stops_after(&meter, 1)) return; \
      } \
    } \
  }

#define DEFINE_SEARCH(dtype, T, combiner) \
  static void combiner##_rows_##dtype(const tn_pooling_plan *plan, int64_t first_row, int64_t stop_row, \
                                      void *scratch) { \
    search_rows_##dtype(plan, first_row, stop_row, scratch, combiner == TN_POOLING_UNPOOL); \
  }

#define SEARCHES(X) TN_ON_REALS(X, TN_POOLING_ARGMAX) TN_ON_FLOATS(X, TN_POOLING_UNPOOL)

#define COMBINERS(X) \
  TN_ON_REALS(X, TN_POOLING_MAX) \
  TN_ON_FLOATS(X, TN_POOLING_MEAN) \
  X(TN_INT64, int64_t, TN_POOLING_MEAN) \
  TN_ON_FLOATS(X, TN_POOLING_WEIGHTED)

COMBINERS(DEFINE_COMBINER)
TN_ON_REALS(DEFINE_COPY, TN_POOLING_COPY)
TN_ON_REALS(DEFINE_ARGMAX, )
SEARCHES(DEFINE_SEARCH)

#define ENTRY(dtype, T, combiner) [combiner][dtype] = combiner##_rows_##dtype,
const tn_pooling_kernels TN_THIS_BUILD(tn_pooling) = {
    {COMBINERS(ENTRY) TN_ON_REALS(ENTRY, TN_POOLING_COPY) SEARCHES(ENTRY)}};
