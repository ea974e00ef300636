/* Three passes over a group, which stays in the cache: an estimate of its mean, its moments about that, and the result.
   About the estimate the first moment is tiny, so the variance does not cancel. */
#include "kernels/nn/layer_norm.h"

#include <float.h>
#include <math.h>
#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

/* A block is summed in independent lanes, and the blocks' sums are added in float64. */
enum { VECTORS = 4, STEPS_IN_BLOCK = 32 };
enum { SHORT_RUN = 256, LONG_ROW = 1 << 14 }; /* up to which positions and channels do not repay counting them */

typedef struct {
  double sum, squares;
} moments;

#define DEFINE_LAYER_NORM(dtype, T, ...) \
  static inline __attribute__((always_inline)) \
  moments moments_##dtype(const T *x, int64_t count, T about, tn_meter *meter) { \
    typedef T vector __attribute__((vector_size(TN_REGISTER_BYTES), aligned(sizeof(T)))); \
    enum { WIDTH = TN_REGISTER_BYTES / sizeof(T), LANES = VECTORS * WIDTH, BLOCK = LANES * STEPS_IN_BLOCK }; \
    moments total = {0, 0}; \
    int64_t done = 0; \
    while (done < count) { \
      if (done > 0 && tn_stops_after(meter, BLOCK)) return total; \
      vector sums[VECTORS] = {0}, squares[VECTORS] = {0}; \
      int64_t end = tn_min(done + BLOCK, count); \
      for (; end - done >= LANES; done += LANES) { \
        for (int v = 0; v < VECTORS; v++) { \
          vector deviations = ((const vector *)(x + done))[v] - about; \
          sums[v] += deviations; \
          squares[v] += deviations * deviations; \
        } \
      } \
      for (; end - done >= WIDTH; done += WIDTH) { \
        vector deviations = *(const vector *)(x + done) - about; \
        sums[0] += deviations; \
        squares[0] += deviations * deviations; \
      } \
      if (done < end) { \
        vector abouts = about - (vector){0}, last = (vector)tn_vector_load_first(dtype, x + done, end - done); \
        vector deviations = last - (vector)tn_vector_load_first(dtype, &abouts, end - done); \
        sums[1] += deviations; \
        squares[1] += deviations * deviations; \
        done = end; \
      } \
      total.sum += tn_vector_total(dtype, (tn_vector)((sums[0] + sums[1]) + (sums[2] + sums[3]))); \
      total.squares += tn_vector_total(dtype, (tn_vector)((squares[0] + squares[1]) + (squares[2] + squares[3]))); \
    } \
    return total; \
  } \
\
  /* For a group whose squares overflow or underflow. Scaling by a power of 2 is exact. */ \
  __attribute__((cold)) static void layer_norm_scaled_##dtype(const tn_layer_norm_group *group) { \
    const T *in = group->in, *weight = group->weight, *bias = group->bias; \
    int64_t count = group->channels * group->positions; \
    double largest = DBL_MIN, mean = 0, rest = 0, squares = 0; \
    TN_FOR_UNTIL_STOPPED(i, 0, count, group->stop) largest = fmax(largest, fabs(in[i])); \
    double scale = isinf(largest) ? 1 : ldexp(1, -ilogb(largest)); \
    if (group->is_centred) { \
      TN_FOR_UNTIL_STOPPED(i, 0, count, group->stop) mean += in[i] * scale; \
      mean /= (double)count; \
      TN_FOR_UNTIL_STOPPED(i, 0, count, group->stop) rest += in[i] * scale - mean; \
      rest /= (double)count; \
    } \
    TN_FOR_UNTIL_STOPPED(i, 0, count, group->stop) squares += pow(in[i] * scale - mean - rest, 2); \
    double spread = hypot(sqrt(squares / (double)count), sqrt(group->eps) * scale); \
    *(T *)group->mean = (T)((mean + rest) / scale); \
    *(T *)group->rstd = (T)(scale / spread); \
    TN_FOR_UNTIL_STOPPED(i, 0, count, group->stop) { \
      int64_t c = i / group->positions; \
      double standard = (in[i] * scale - mean - rest) / spread; \
      ((T *)group->out)[i] = (T)(standard * (weight ? weight[c] : 1) + (bias ? bias[c] : 0)); \
    } \
  } \
\
  TN_INLINE void normalise_##dtype(const tn_layer_norm_group *group, T estimate, T rest, T rstd, tn_meter *meter) { \
    const T *in = group->in, *weight = group->weight, *bias = group->bias; \
    T *out = group->out; \
    int64_t channels = group->channels, positions = group->positions; \
    *(T *)group->mean = estimate + rest; \
    *(T *)group->rstd = rstd; \
    if (positions == 1 && weight && bias && channels <= LONG_ROW) { \
      TN_SIMD \
      for (int64_t i = 0; i < channels; i++) out[i] = (in[i] - estimate - rest) * rstd * weight[i] + bias[i]; \
      return; \
    } \
    if (positions == 1) { \
      TN_FOR_UNTIL_STOPPED(i, 0, channels, meter->stop) { \
        out[i] = (in[i] - estimate - rest) * rstd * (weight ? weight[i] : 1) + (bias ? bias[i] : 0); \
      } \
      return; \
    } \
    TN_FOR_UNTIL_STOPPED(c, 0, channels, meter->stop) { \
      T scale = rstd * (weight ? weight[c] : 1), shift = bias ? bias[c] : 0; \
      if (positions <= SHORT_RUN) { \
        TN_SIMD \
        for (int64_t i = 0; i < positions; i++) out[i] = (in[i] - estimate - rest) * scale + shift; \
      } else { \
        TN_FOR_UNTIL_STOPPED(i, 0, positions, meter->stop) out[i] = (in[i] - estimate - rest) * scale + shift; \
        if (tn_stops_after(meter, positions)) return; \
      } \
      in += positions; \
      out += positions; \
    } \
  } \
\
  /* Each pass takes all the groups, so that the long waits of one for its sums and divisions overlap the next's. */ \
  static void layer_norm_##dtype(const tn_layer_norm_group *first, int group_count) { \
    tn_meter meter = {first->stop, 0}; \
    const T *in = first->in; \
    int64_t count = first->channels * first->positions; \
    T estimates[TN_LAYER_NORM_GROUPS] = {0}, rests[TN_LAYER_NORM_GROUPS], rstds[TN_LAYER_NORM_GROUPS]; \
    bool is_in_range[TN_LAYER_NORM_GROUPS]; \
    for (int g = 0; g < group_count && first->is_centred; g++) \
      estimates[g] = (T)(moments_##dtype(in + g * count, count, 0, &meter).sum / (double)count); \
    for (int g = 0; g < group_count; g++) { \
      moments total = moments_##dtype(in + g * count, count, estimates[g], &meter); \
      double left = first->is_centred ? total.sum / (double)count : 0; \
      double variance = total.squares / (double)count - left * left; \
      double padded = (variance < 0 ? 0 : variance) + first->eps; \
      is_in_range[g] = padded > (sizeof(T) == sizeof(float) ? 0x1p-96 : 0x1p-960) && isfinite(variance); \
      rests[g] = (T)left; \
      rstds[g] = (T)(1 / sqrt(padded)); \
    } \
    for (int g = 0; g < group_count; g++) { \
      tn_layer_norm_group group = *first; \
      group.in = in + g * count; \
      group.out = (T *)first->out + g * count; \
      group.mean = (T *)first->mean + g; \
      group.rstd = (T *)first->rstd + g; \
      if (is_in_range[g]) normalise_##dtype(&group, estimates[g], rests[g], rstds[g], &meter); \
      else layer_norm_scaled_##dtype(&group); \
    } \
  }

TN_ON_FLOATS(DEFINE_LAYER_NORM, )

const tn_layer_norm_kernels TN_THIS_BUILD(tn_layer_norm) = {
    {[TN_FLOAT32] = layer_norm_TN_FLOAT32, [TN_FLOAT64] = layer_norm_TN_FLOAT64}};
