/* Products with 4-bit weights. A weight is (code - 8) * scale + offset, with a scale and an offset for each group of
   neighbours in a row. */
#ifndef TN_KERNELS_NN_INT4_H
#define TN_KERNELS_NN_INT4_H

#include "kernels/linalg/product.h"

enum {
  TN_INT4_BANDS = 4, /* in a panel */
  TN_INT4_MOST_PANEL_ROWS = 64,
  TN_CODES_IN_WORD = 8,
  TN_INT8_BLOCK = 32,
  TN_SPARE_INT8_BLOCKS = 3,
};

/* Some rows of weights, in bands that are interleaved so that one register holds the same codes of several rows. */
typedef struct {
  const uint32_t *words; /* a band is [depth / 8][its rows], each four bytes of a row as they came */
  int64_t band_stride;   /* in words */
  const char *pairs;     /* [groups][2][panel rows]: a group's scales, then its offsets */
  tn_dtype dtype;        /* of those: float32 or a 16-bit float */
  int64_t group_size;    /* a multiple of 8 */
  int64_t groups;
} tn_int4_panel;

/* Neighbouring activations, rounded to multiples of a step. */
typedef struct {
  int8_t multiples[TN_INT8_BLOCK]; /* the even ones and then the odd ones */
  float step;                      /* NaN if any of them was not finite */
  float sum;                       /* after rounding */
  float centring;                  /* -8 * sum, since a code of 8 stands for 0 */
} tn_int8_block;

/* What `multiply` needs to know of a group of activations. */
typedef struct {
  float sum;
  float reach; /* about the size of their partial sums, whose rounding is the error of the quick product */
} tn_int4_group;

typedef struct {
  int64_t panel_rows;

  /* Makes a panel's pairs from a dense row for each group, in which scales and offsets alternate. */
  void (*separate)(char *pairs, const tn_matrix *alternating, int64_t groups);

  /* Readies a vector for `multiply`: fills `factors`, which is as long, and a summary of each group. */
  void (*prepare)(float *factors, tn_int4_group *summaries, const float *vector, int64_t group_size, int64_t groups);

  /* The dot product of that vector with each row of the panel. */
  void (*multiply)(float *out, const tn_int4_panel *panel, const float *factors, const tn_int4_group *summaries);

  /* Writes `depth` weights from `start` of each row, both multiples of 8, as strips of [depth][width]. */
  void (*expand)(float *strips, const tn_int4_panel *panel, int64_t start, int64_t depth, int64_t width);

  void (*round)(tn_int8_block *blocks, const float *values, int64_t count);

  /* The dot products of `count` rounded vectors with each row of a panel whose groups are whole blocks. */
  void (*multiply_rounded)(const tn_matrix *out, const tn_int4_panel *panel, const tn_int8_block *vectors,
                           int64_t count);

  /* The same for one vector, from dense rows of codes as they were given. It takes only the pairs from the panel, and
     fetches what lies after both. It may read TN_SPARE_INT8_BLOCKS beyond the vector. NULL where the instruction set
     has no quick way to read them. */
  void (*multiply_rounded_in_place)(float *out, const uint8_t *codes, const tn_int4_panel *panel,
                                    const tn_int8_block *vector);
} tn_int4_kernels;

TN_DECLARE_BUILDS(tn_int4_kernels, tn_int4);

#endif
