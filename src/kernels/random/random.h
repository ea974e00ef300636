/* Random bits from Philox4x32-10, and their conversion to floats. Every build gives the same results. */
#ifndef TN_KERNELS_RANDOM_RANDOM_H
#define TN_KERNELS_RANDOM_RANDOM_H

#include "core/context.h"
#include "kernels/build.h"

enum { TN_RANDOM_BLOCK_BYTES = 16, TN_RANDOM_BLOCK_GROUP = 16 };

/* A value is `offset + scale * standard`. A uniform one is at most `largest`. */
typedef struct {
  double offset, scale, largest;
} tn_spread;

/* Replaces random bits by an even count of floats that take the same bytes. */
typedef void (*tn_distribution)(void *values, int64_t count, const tn_spread *spread);

typedef struct {
  /* Writes `count` blocks of the stream that `key` names, from block `first` on. It may write on to the
     end of a group. */
  void (*blocks)(uint64_t *bits, tn_generator key, uint64_t first, int64_t count);
  tn_distribution uniform[TN_DTYPE_COUNT], normal[TN_DTYPE_COUNT]; /* for float32 and float64 */
} tn_random_kernels;

TN_DECLARE_BUILDS(tn_random_kernels, tn_random);

#endif
