/* The softmax of attention, taken over one block of keys after another. */
#ifndef TN_KERNELS_ATTENTION_H
#define TN_KERNELS_ATTENTION_H

#include "kernels/loop.h"

/* One query's softmax so far: its weights are exp(score - top), and they add up to `total`. */
typedef struct {
  double top, total;
} tn_running_softmax;

/* Arrays are dense and aligned. */
typedef struct {
  void (*scale)(void *values, int64_t count, double factor);
  void (*hide)(void *scores, const uint8_t *visible, int64_t count);
  void (*add)(void *scores, const void *terms, int64_t count);

  /* Turns scores into weights. Gives the factor by which that shrinks the earlier weights. */
  double (*weigh)(void *scores, int64_t count, tn_running_softmax *softmax);
} tn_attention_loops;

typedef struct {
  tn_attention_loops of_floats, of_doubles;
} tn_attention_kernels;

TN_DECLARE_BUILDS(tn_attention_kernels, tn_attention);

#endif
