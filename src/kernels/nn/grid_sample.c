/* The pixels and weights of a batch of points are found once, in vectors, and serve every channel. The Lua form in
   ops/aten/nn/grid_sampling.lua takes the same steps. */
#include "kernels/nn/grid_sample.h"

#include "kernels/scalar.h"

enum { MAX_SIDE = 4, OUTSIDE = -1 };

/* How many pixels along each axis a point blends. */
static const int SIDES[] = {[TN_GRID_NEAREST] = 1, [TN_GRID_BILINEAR] = 2, [TN_GRID_BICUBIC] = MAX_SIDE};

#define CUBIC_SLOPE (-0.75f)
#define CUBIC_NEAR(d) (((CUBIC_SLOPE + 2) * (d) - (CUBIC_SLOPE + 3)) * (d) * (d) + 1)
#define CUBIC_FAR(d) (((((d)-5) * (d) + 8) * (d)-4) * CUBIC_SLOPE)

#define EACH_POINT \
  TN_SIMD \
  for (int i = 0; i < count; i++)

#define DEFINE_SAMPLER(dtype, T, name) \
  typedef struct { \
    int32_t indices[MAX_SIDE][TN_GRID_POINTS]; \
    T weights[MAX_SIDE][TN_GRID_POINTS]; \
  } taps_##dtype; \
\
  /* Brings positions within the image, unless the padding is zeros. */ \
  static void confine_##dtype(T *positions, int count, int64_t size, const tn_grid_settings *settings) { \
    if (settings->padding == TN_GRID_ZEROS) return; \
    T last = (T)(size - 1), low = settings->aligns_corners ? 0 : -0.5f, period = 2 * (last - 2 * low); \
    if (settings->padding == TN_GRID_REFLECTION && size > 1) { \
      EACH_POINT { \
        T distance = fabs(positions[i] - low), phase = distance - floor(distance / period) * period; \
        positions[i] = low + (phase < period - phase ? phase : period - phase); \
      } \
    } \
    EACH_POINT positions[i] = positions[i] > 0 ? (positions[i] < last ? positions[i] : last) : 0; \
  } \
\
  static void find_taps_##dtype(taps_##dtype *taps, const T *coordinates, int count, int side, int64_t size, \
                                const tn_grid_settings *settings) { \
    T positions[TN_GRID_POINTS], firsts[TN_GRID_POINTS]; \
    T scale = (T)(size - settings->aligns_corners) / 2, shift = settings->aligns_corners ? 0 : 0.5f; \
    EACH_POINT positions[i] = (coordinates[2 * i] + 1) * scale - shift; \
    if (side < MAX_SIDE) confine_##dtype(positions, count, size, settings); \
    if (side == 1) { \
      EACH_POINT firsts[i] = nearbyint(positions[i]), taps->weights[0][i] = 1; \
    } else if (side == 2) { \
      EACH_POINT { \
        firsts[i] = floor(positions[i]); \
        taps->weights[1][i] = positions[i] - firsts[i]; \
        taps->weights[0][i] = 1 - taps->weights[1][i]; \
      } \
    } else { \
      EACH_POINT { \
        T whole = floor(positions[i]), share = positions[i] - whole; \
        firsts[i] = whole - 1; \
        taps->weights[0][i] = CUBIC_FAR(share + 1); \
        taps->weights[1][i] = CUBIC_NEAR(share); \
        taps->weights[2][i] = CUBIC_NEAR(1 - share); \
        taps->weights[3][i] = CUBIC_FAR(2 - share); \
      } \
    } \
    for (int k = 0; k < side; k++) { \
      EACH_POINT positions[i] = firsts[i] + (T)k; \
      if (side == MAX_SIDE) confine_##dtype(positions, count, size, settings); \
      EACH_POINT positions[i] = ((positions[i] >= 0) & (positions[i] <= 0x1p30f)) ? positions[i] : OUTSIDE; \
      EACH_POINT taps->indices[k][i] = (int32_t)positions[i] < (int32_t)size ? (int32_t)positions[i] : OUTSIDE; \
    } \
  } \
\
  static void name##_##dtype(void *out, const void *pixels, const void *pairs, int count, \
                             const tn_grid_settings *settings) { \
    T *result = out; \
    const T *image = pixels, *points = pairs; \
    int side = SIDES[settings->interpolation]; \
    taps_##dtype columns = {0}, rows = {0}; \
    int64_t width = settings->width, area = settings->height * width; \
    find_taps_##dtype(&columns, points, count, side, width, settings); \
    find_taps_##dtype(&rows, points + 1, count, side, settings->height, settings); \
    /* A pixel outside is read as the first one and then masked, since a branch would be mispredicted. */ \
    int64_t offsets[MAX_SIDE * MAX_SIDE][TN_GRID_POINTS]; \
    int32_t is_outside[MAX_SIDE * MAX_SIDE][TN_GRID_POINTS]; \
    T weights[MAX_SIDE * MAX_SIDE][TN_GRID_POINTS], values[MAX_SIDE * MAX_SIDE][TN_GRID_POINTS]; \
    for (int k = 0; k < side * side; k++) { \
      const int32_t *row = rows.indices[k / side], *column = columns.indices[k % side]; \
      EACH_POINT is_outside[k][i] = (row[i] | column[i]) >> 31; \
      EACH_POINT offsets[k][i] = (row[i] * width + column[i]) & ~is_outside[k][i]; \
      EACH_POINT weights[k][i] = rows.weights[k / side][i] * columns.weights[k % side][i]; \
    } \
    for (int64_t c = 0; c < settings->channels; c++, image += area, result += settings->result_stride) { \
      for (int k = 0; k < side * side; k++) { \
        _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) { \
          values[k][i] = *(const volatile T *)(image + offsets[k][i]); /* one by one, which beats a gather */ \
        } \
      } \
      EACH_POINT result[i] = -(T)0; \
      for (int k = 0; k < side * side; k++) { \
        EACH_POINT { \
          T value = values[k][i]; \
          result[i] += weights[k][i] * (is_outside[k][i] ? 0 : value); \
        } \
      } \
    } \
  }

TN_ON_FLOATS(DEFINE_SAMPLER, sample) // NOLINT(bugprone-branch-clone): it takes all `omp simd` loops for the same

#define ENTRY(dtype, T, name) [dtype] = name##_##dtype,
const tn_grid_kernels TN_THIS_BUILD(tn_grid) = {{TN_ON_FLOATS(ENTRY, sample)}};
