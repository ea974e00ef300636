#include "kernels/attention.h"

#include "kernels/vector_library.h" /* before tgmath.h makes macros of its names */

#include "kernels/scalar.h"

/* Subnormal weights count for nothing beside the weight of 1, and would slow the product that follows. */
TN_INLINE float float_weight(float score) { return tn_choose(score < -87.0f, 0, tn_exp(score < -87.0f ? 0 : score)); }

#define DEFINE_LOOPS(T, WEIGHT) \
  static void scale_##T(void *values, int64_t count, double factor) { \
    for (int64_t i = 0; i < count; i++) ((T *)values)[i] *= (T)factor; \
  } \
\
  static void hide_##T(void *scores, const uint8_t *visible, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) { \
      T score = ((T *)scores)[i]; \
      ((T *)scores)[i] = visible[i] ? score : (T)-INFINITY; \
    } \
  } \
\
  static void add_##T(void *scores, const void *terms, int64_t count) { \
    TN_SIMD \
    for (int64_t i = 0; i < count; i++) ((T *)scores)[i] += ((const T *)terms)[i]; \
  } \
\
  static double weigh_##T(void *row, int64_t count, tn_running_softmax *softmax) { \
    T *scores = row, top = (T)softmax->top, total = 0; \
    _Pragma("omp simd reduction(max : top)") for (int64_t i = 0; i < count; i++) top = \
        scores[i] > top ? scores[i] : top; \
    T shift = top == -INFINITY ? 0 : top; \
    _Pragma("omp simd reduction(+ : total)") for (int64_t i = 0; i < count; i++) { \
      scores[i] = WEIGHT(scores[i] - shift); \
      total += scores[i]; \
    } \
    double shrinkage = softmax->top == top || softmax->top == -INFINITY ? 1 : (T)exp(softmax->top - top); \
    *softmax = (tn_running_softmax){top, softmax->total * shrinkage + total}; \
    return shrinkage; \
  }

DEFINE_LOOPS(float, float_weight)
DEFINE_LOOPS(double, exp)

const tn_attention_kernels TN_THIS_BUILD(tn_attention) = {
    {scale_float, hide_float, add_float, weigh_float},
    {scale_double, hide_double, add_double, weigh_double},
};
