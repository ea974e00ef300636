/* Three passes over a group, which stays in the cache: an estimate of its mean, its moments about that, and the result.
   About the estimate the first moment is tiny, so the variance does not cancel. */
#include "kernels/nn/layer_norm.h"

#include <math.h>
#include <stddef.h>

#include "core/arithmetic.h"
#include "kernels/simd/vector.h"

/* A block is summed in independent lanes, and the blocks' sums are added in float64. */
enum { VECTORS = 4, STEPS_IN_BLOCK = 32 };
enum { SHORT_RUN = 256 }; /* of positions, which would not repay counting them */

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
    while (count - done >= LANES) { \
      if (tn_stops_after(meter, BLOCK)) return total; \
      vector sums[VECTORS] = {0}, squares[VECTORS] = {0}; \
      for (int64_t end = tn_min(done + BLOCK, count); end - done >= LANES; done += LANES) { \
        for (int v = 0; v < VECTORS; v++) { \
          vector deviations = ((const vector *)(x + done))[v] - about; \
          sums[v] += deviations; \
          squares[v] += deviations * deviations; \
        } \
      } \
      vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]); \
      vector square = (squares[0] + squares[1]) + (squares[2] + squares[3]); \
      for (int i = 0; i < WIDTH; i += 2) { \
        total = (moments){total.sum + (sum[i] + sum[i + 1]), total.squares + (square[i] + square[i + 1])}; \
      } \
    } \
    for (; done < count; done++) { \
      double deviation = x[done] - about; \
      total = (moments){total.sum + deviation, total.squares + deviation * deviation}; \
    } \
    return total; \
  } \
\
  static void layer_norm_##dtype(const tn_layer_norm_group *group) { \
    const T *in = group->in, *weight = group->weight, *bias = group->bias; \
    T *out = group->out; \
    tn_meter meter = {group->stop, 0}; \
    int64_t channels = group->channels, positions = group->positions, count = channels * positions; \
    T estimate = (T)(moments_##dtype(in, count, 0, &meter).sum / (double)count); \
    moments total = moments_##dtype(in, count, estimate, &meter); \
    double left = total.sum / (double)count, variance = total.squares / (double)count - left * left; \
    T rest = (T)left, rstd = (T)(1 / sqrt((variance < 0 ? 0 : variance) + group->eps)); \
    *(T *)group->mean = estimate + rest; \
    *(T *)group->rstd = rstd; \
    if (positions == 1) { \
      TN_FOR_UNTIL_STOPPED(i, 0, channels, meter.stop) { \
        out[i] = (in[i] - estimate - rest) * rstd * (weight ? weight[i] : 1) + (bias ? bias[i] : 0); \
      } \
      return; \
    } \
    TN_FOR_UNTIL_STOPPED(c, 0, channels, meter.stop) { \
      T scale = rstd * (weight ? weight[c] : 1), shift = bias ? bias[c] : 0; \
      if (positions <= SHORT_RUN) { \
        TN_SIMD \
        for (int64_t i = 0; i < positions; i++) out[i] = (in[i] - estimate - rest) * scale + shift; \
      } else { \
        TN_FOR_UNTIL_STOPPED(i, 0, positions, meter.stop) out[i] = (in[i] - estimate - rest) * scale + shift; \
        if (tn_stops_after(&meter, positions)) return; \
      } \
      in += positions; \
      out += positions; \
    } \
  }

TN_ON_FLOATS(DEFINE_LAYER_NORM, )

const tn_layer_norm_kernels TN_THIS_BUILD(tn_layer_norm) = {
    {[TN_FLOAT32] = layer_norm_TN_FLOAT32, [TN_FLOAT64] = layer_norm_TN_FLOAT64}};
