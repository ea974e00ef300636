/* Which elements of an axis each result index takes, for each way of pooling and resampling. */
#ifndef TN_PRIMS_NN_POOLING_TABLE_H
#define TN_PRIMS_NN_POOLING_TABLE_H

#include "kernels/nn/pooling.h"

typedef enum { TN_SLIDING, TN_ADAPTIVE, TN_NEAREST, TN_LINEAR } tn_window_kind;

typedef struct {
  tn_window_kind kind;
  int64_t source_size, result_size; /* the source is not empty */

  /* TN_SLIDING */
  int64_t kernel, stride, padding, dilation;
  bool counts_padding;
  int64_t divisor; /* 0 for the count of elements */

  /* TN_NEAREST and TN_LINEAR */
  double scale; /* the result's size over the source's, or 0 to take it from the sizes */
  bool aligns_corners;
} tn_window_rule;

/* The memory that tn_tabulate_windows needs, a multiple of 64. Both sizes must be below 2^48. */
int64_t tn_window_table_bytes(const tn_window_rule *rule, bool adjoint);

/* Builds the table in `memory`. The adjoint is a weighted sum that leads from the results back to the source, and needs
   a dilation of 1. Poll before using the table, which is unfinished if this had to stop. */
tn_pooling_axis tn_tabulate_windows(const tn_window_rule *rule, bool adjoint, char *memory, tn_stop *stop);

#endif
