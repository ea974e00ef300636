/* The softmax of attention, taken over one block of keys after another, and its two products for a few queries. */
#ifndef TN_KERNELS_NN_ATTENTION_H
#define TN_KERNELS_NN_ATTENTION_H

#include "kernels/linalg/packed.h"
#include "kernels/linalg/product.h"

/* One query's softmax so far: its weights are exp(score - top), and they add up to `total`. */
typedef struct {
  double top, total;
} tn_running_softmax;

/* The same for the queries in some columns of a panel. */
typedef struct {
  float tops[TN_PACKED_UNIT];
  double totals[TN_PACKED_UNIT];
} tn_column_softmaxes;

/* Arrays are dense and aligned. */
typedef struct {
  void (*scale)(void *values, int64_t count, double factor);
  void (*hide)(void *scores, const uint8_t *visible, int64_t count);
  void (*add)(void *scores, const void *terms, int64_t count);

  /* Turns scores into weights. Gives the factor by which that shrinks the earlier weights. */
  double (*weigh)(void *scores, int64_t count, tn_running_softmax *softmax);
} tn_attention_loops;

/* The loops for a few queries need keys and values whose lengths are multiples of this. */
enum { TN_HEAD_MULTIPLE = 32 };

typedef struct {
  tn_attention_loops of_floats, of_doubles;

  /* The length of a row of a mask, without the false elements at its end. */
  int64_t (*trim)(const uint8_t *visible, int64_t count);

  /* Products in float32 that read keys and values where they lie, by the dtype of those. NULL for other dtypes. */
  tn_product_loop score[TN_DTYPE_COUNT]; /* sets `c`; `a` has dense rows, and `b` dense columns */
  tn_product_loop mix[TN_DTYPE_COUNT];   /* adds to `c`; `a` and `b` have dense rows */

  /* These take panels that are `columns` wide. The first turns a row of scores for each key into weights, and shrinks
     `rows` of earlier sums to match. The second divides sums by the totals. */
  void (*weigh_columns)(float *scores, int64_t keys, int64_t columns, tn_column_softmaxes *softmaxes, float *sums,
                        int64_t rows);
  void (*divide_columns)(float *sums, int64_t rows, int64_t columns, const tn_column_softmaxes *softmaxes);
} tn_attention_kernels;

TN_DECLARE_BUILDS(tn_attention_kernels, tn_attention);

#endif
