/* Float32 matrix products through kernels/linalg/packed.h, and the panels that a frozen right side keeps. */
#ifndef TN_PRIMS_LINALG_PANELS_H
#define TN_PRIMS_LINALG_PANELS_H

#include "core/context.h"
#include "kernels/linalg/packed.h"
#include "prims/linalg/matrix.h"

enum { TN_PACKED_RUN = 256 }; /* terms that are summed in order */

/* Copies and converts `columns` of `b`, which may have any strides and dtype. */
void tn_pack_columns(float *panels, tn_matrix b, int64_t depth, int64_t columns);

/* Gives the panels of the last two dims of `b`, after packing them if this is the first time. Gives NULL instead if
   `b` is not frozen, or there is no memory to spare. This uses the threads. */
tn_status tn_kept_columns(tn_context *context, const tn_tensor *b, const float **panels);

/* Tells whether to read kept panels from their end this time, which is so every other time. A recurrence reads the same
   ones over and over, and those that it read last are still in a cache too small for them all. */
bool tn_turn_around(const float *panels, int64_t depth, int64_t columns);

/* `c` and `a` are float32, and no size is 0. Without `packed.data`, this packs `b` as it goes, which rounds alike.
   `finish` is as the kernel takes it. Tasks may call this. */
void tn_multiply_by_panels(const tn_product *whole, tn_packed_side packed, const tn_finish *finish);

/* The same for one row and kept panels, each of which it reads from top to bottom in one go. */
void tn_multiply_row_by_panels(const tn_product *whole, tn_packed_side packed, const tn_finish *finish, bool backwards);

#endif
