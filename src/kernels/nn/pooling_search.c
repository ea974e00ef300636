/* The loops of pooling.h that find where the largest element of each box lies. */
#include "kernels/nn/pooling_rows.h"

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

TN_ON_REALS(DEFINE_ARGMAX, )
SEARCHES(DEFINE_SEARCH)

#define ENTRY(dtype, T, combiner) [combiner][dtype] = combiner##_rows_##dtype,
const tn_pooling_kernels TN_THIS_BUILD(tn_pooling_search) = {{SEARCHES(ENTRY)}};
