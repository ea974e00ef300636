#include "kernels/conv/gates.h"

#include "kernels/build.h"
#include "kernels/scalar.h"

/* Runs that adjoin are taken as one, which leaves fewer ends that fill no register. */
#define DEFINE_GATE(name) \
  static void name##_gate(float *values, const int64_t *offsets, int64_t count, int64_t width) { \
    for (int64_t first = 0, runs; first < count; first += runs) { \
      runs = 1; \
      while (first + runs < count && offsets[first + runs] == offsets[first] + runs * width) runs++; \
      float *x = values + offsets[first]; \
      TN_SIMD \
      for (int64_t i = 0; i < runs * width; i++) x[i] *= tn_##name(x[i]); \
    } \
  }

DEFINE_GATE(sigmoid)
DEFINE_GATE(ndtr)

const tn_gate_kernels TN_THIS_BUILD(tn_gates) = {sigmoid_gate, ndtr_gate};
