/* 4-bit weights as the panels that kernels/nn/int4.h reads. Frozen codes and frozen pairs each keep their part of every
   panel. A part that is not kept is made when its panel is asked for. */
#ifndef TN_PRIMS_NN_INT4_WEIGHTS_H
#define TN_PRIMS_NN_INT4_WEIGHTS_H

#include "core/context.h"
#include "kernels/nn/int4.h"
#include "prims/linalg/matrix.h"

enum { TN_INT4_CODES, TN_INT4_PAIRS, TN_INT4_PARTS };

typedef struct {
  int64_t rows, depth, group_size, groups, panel_rows;
  tn_matrix bytes, pairs; /* as given, with a dense row for each row and for each group; unset where a part is kept */

  /* The rest belongs to int4_weights.c. */
  char *kept[TN_INT4_PARTS];
  tn_tensor dense[TN_INT4_PARTS];
} tn_int4_weights;

/* `codes` is uint8 [rows, depth / 2] and `pairs` is [groups, rows, 2], neither empty. Panels need groups of whole
   words. `parts_to_keep` has a bit for each part. The caller closes *weights, even if this fails. */
tn_status tn_int4_weights_open(tn_context *context, const tn_tensor *codes, const tn_tensor *pairs, int64_t group_size,
                               unsigned parts_to_keep, tn_int4_weights *weights);
void tn_int4_weights_close(tn_int4_weights *weights);

/* The room that one panel needs, a multiple of 64. */
int64_t tn_int4_scratch_bytes(const tn_int4_weights *weights);

/* The panel that starts at `row`, padded with zeros. Tasks may call this. */
tn_int4_panel tn_int4_panel_at(const tn_int4_weights *weights, int64_t row, char *scratch);

/* The same without its codes. */
tn_int4_panel tn_int4_pairs_at(const tn_int4_weights *weights, int64_t row, char *scratch);

#endif
