/* Activations of the form `x * gate(x)`, for a convolution's results while they are still in the cache. They give the
   same bits as the separate ops. */
#ifndef TN_KERNELS_CONV_GATES_H
#define TN_KERNELS_CONV_GATES_H

#include <stdint.h>

#include "kernels/loop.h"

/* Changes `width` floats at each of `count` offsets from `values`. */
typedef void (*tn_gate)(float *values, const int64_t *offsets, int64_t count, int64_t width);

typedef struct {
  tn_gate sigmoid, ndtr;
} tn_gate_kernels;

TN_DECLARE_BUILDS(tn_gate_kernels, tn_gates);

#endif
