/* A selection is the elements of a tensor that index tensors pick, laid out in a shape of its own. Gather reads one and
   scatter writes one. Both start with the arguments (self, indices, places, size):

   `size` is the selection's shape. `places` has an item for each dim of `self`: the dim of the selection that it runs
   along, or -1 where the next of `indices` picks from it. The indices broadcast to `size`. */
#ifndef TN_PRIMS_INDEXING_SELECTION_H
#define TN_PRIMS_INDEXING_SELECTION_H

#include "exec/primitive.h"
#include "kernels/indexing/gather_scatter.h"

typedef struct {
  const tn_tensor *tensor;
  int64_t size, stride; /* of the dim that it picks from */
} tn_index;

typedef struct {
  tn_tensor origin; /* what would be selected if every index were 0 */
  int index_count;
  tn_index indices[TN_MAX_DIMS];
} tn_selection;

/* Checks the four arguments but for the indices' values, and shapes *selected as a dense copy of the selection. */
tn_status tn_infer_selection(const tn_call *call, tn_tensor *selected);

/* Refuses the first index that is out of range. */
tn_status tn_check_indices(const tn_call *call);

/* The same for one tensor of them, which picks from a `dim` of that `size`. */
tn_status tn_check_index(tn_context *context, const tn_tensor *index, int64_t size, int dim);

/* Gives the first value of an int32 or int64 tensor that is not from `low` to `high`, or else None. */
tn_status tn_find_outside(tn_context *context, const tn_tensor *tensor, int64_t low, int64_t high, tn_value *outside);

/* What the call's checked arguments select from `tensor`, which has the shape of `self`. */
void tn_select(const tn_call *call, const tn_tensor *tensor, tn_selection *selection);

/* Runs a loop that fills `result`, which has the selection's shape. */
tn_status tn_read_selection(tn_context *context, const tn_selection *selection, const tn_tensor *result,
                            tn_gather_scatter_loop loop);

/* Runs a loop that changes the selection by `values`, which broadcast to it. An element that is selected more than
   once meets its values in row-major order, whatever the thread count. */
tn_status tn_write_selection(tn_context *context, const tn_selection *selection, const tn_tensor *values,
                             tn_gather_scatter_loop loop);

#endif
