/* Writing by index. Each primitive gives `self` with a selection changed, and in place touches nothing else.

   scatter(self, indices, places, size, values) replaces the selection. The others take `include_self` too, and combine
   the values of each element, with what it held or without. */
#include "core/meter.h"
#include "exec/copy.h"
#include "prims/indexing/selection.h"

enum { REPLACE = -1 };     /* a variant, beside each tn_reduction */
enum { SPARSE_RATIO = 8 }; /* a selection this many times smaller than its tensor is widened by itself */

static tn_gather_scatter_loop combiner(const tn_call *call) {
  return TN_ACTIVE_BUILD(tn_gather_scatter)
      ->combine[call->primitive->variant][tn_compute_dtype(call->args[0].tensor->dtype)];
}

static tn_status infer(const tn_call *call, tn_tensor *result) {
  const tn_tensor *self = call->args[0].tensor, *values = call->args[4].tensor;
  tn_error *error = &call->context->error;
  tn_tensor selected, broadcast;
  TN_TRY(tn_infer_selection(call, &selected));
  TN_TRY(tn_broadcast_to(values, selected.shape, selected.ndim, &broadcast, error));
  if (values->dtype != self->dtype) {
    return tn_refuse(call, "cannot put %s values in a tensor of %s; convert them with :to first",
                     tn_dtype_name(values->dtype), tn_dtype_name(self->dtype));
  }
  if (call->primitive->variant != REPLACE && !combiner(call)) {
    return tn_refuse(call, "this reduction is not defined for %s", tn_dtype_name(self->dtype));
  }
  TN_TRY(tn_shape(result, self->dtype, self->shape, self->ndim, error));
  tn_order_like(result, self);
  return TN_OK;
}

static tn_status replace(const tn_call *call, const tn_selection *selection, const tn_tensor *values) {
  tn_gather_scatter_loop write = TN_ACTIVE_BUILD(tn_gather_scatter)->write[tn_dtype_size(values->dtype)];
  return tn_write_selection(call->context, selection, values, write);
}

static tn_status combine(const tn_call *call, const tn_selection *selection, const tn_tensor *values) {
  tn_reduction kind = call->primitive->variant;
  if (!call->args[5].integer) {
    char element[TN_LARGEST_ELEMENT];
    tn_value identity = tn_integer(kind == TN_REDUCE_PRODUCT);
    tn_store_number(&identity, values->dtype, element);
    /* An extreme can start from any of its values. */
    tn_tensor start = {.data = element, .dtype = values->dtype};
    TN_TRY(replace(call, selection, kind >= TN_REDUCE_MAX ? values : &start));
  }
  return tn_write_selection(call->context, selection, values, combiner(call));
}

static tn_status combine_in_wide_copy(const tn_call *call, const tn_tensor *result, const tn_tensor *values) {
  tn_tensor wide;
  TN_TRY(tn_contiguous(call->context, call->args[0].tensor, values->dtype, &wide));
  tn_selection selection;
  tn_select(call, &wide, &selection);
  tn_status status = combine(call, &selection, values);
  if (status == TN_OK) status = tn_copy(call->context, result, &wide);
  tn_release(&wide);
  return status;
}

static void read_addresses(const tn_indexed_rows *indexed, const tn_block *block, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < columns; c++) {
      int64_t *address = (int64_t *)(block->data + r * block->row_stride + c * block->column_stride);
      *address = (intptr_t)(indexed->data + indexed->offsets[r] + c * indexed->column_stride);
    }
  }
}

/* Replaces each address by the position of its last occurrence. */
static tn_status find_last_occurrences(tn_context *context, int64_t *addresses, int64_t count) {
  int bits = 65 - __builtin_clzll((uint64_t)count);
  int64_t capacity = (int64_t)1 << bits;
  struct entry {
    int64_t address, position;
  } * table;
  TN_TRY(tn_workspace(context, capacity * (int64_t)sizeof *table, (char **)&table));
  TN_FOR_UNTIL_STOPPED(i, 0, capacity, &context->stop) table[i] = (struct entry){0};
  TN_TRY(tn_poll(context));
  tn_meter meter = {&context->stop, 0};
  for (int64_t i = count - 1; i >= 0; i--) {
    if (tn_stops_after(&meter, 1)) return tn_poll(context);
    int64_t at = (int64_t)((uint64_t)addresses[i] * 0x9E3779B97F4A7C15u >> (64 - bits));
    while (table[at].address != 0 && table[at].address != addresses[i]) at = (at + 1) & (capacity - 1);
    if (table[at].address == 0) table[at] = (struct entry){addresses[i], i};
    addresses[i] = table[at].position;
  }
  return TN_OK;
}

/* Whether the selection moves along the dim while no index does. What it spans of such dims is a slice, and two slices
   are the same or share nothing. */
static bool is_slice_dim(const tn_selection *selection, int dim) {
  for (int i = 0; i < selection->index_count; i++) {
    const tn_tensor *index = selection->indices[i].tensor;
    int d = dim - (selection->origin.ndim - index->ndim);
    if (d >= 0 && index->shape[d] > 1 && index->strides[d] != 0) return false;
  }
  return selection->origin.strides[dim] != 0;
}

/* Gives, for each slice of the selection, the position of the last one that is the same. The caller releases *lasts. */
static tn_status find_last_slices(tn_context *context, const tn_selection *selection, tn_tensor *lasts) {
  tn_selection starts = *selection;
  for (int d = 0; d < starts.origin.ndim; d++) {
    if (is_slice_dim(selection, d)) starts.origin.shape[d] = 1;
  }
  TN_TRY(tn_empty(context, TN_INT64, starts.origin.shape, starts.origin.ndim, lasts));
  TN_TRY(tn_read_selection(context, &starts, lasts, read_addresses));
  return find_last_occurrences(context, (int64_t *)lasts->data, tn_numel(lasts));
}

/* Copies the selection out, and combines each slice's values in the last copy of it, which wins on the way back. */
static tn_status combine_in_last_slices(const tn_call *call, const tn_selection *selection, const tn_tensor *values,
                                        const tn_tensor *lasts, tn_tensor *narrow, tn_tensor *wide) {
  const tn_tensor *origin = &selection->origin;
  TN_TRY(tn_empty(call->context, origin->dtype, origin->shape, origin->ndim, narrow));
  TN_TRY(tn_empty(call->context, values->dtype, origin->shape, origin->ndim, wide));
  int64_t slice_size = tn_numel(origin) / tn_numel(lasts), stride = 1;
  tn_selection last_slices = {*wide, 1, {{lasts, tn_numel(lasts), slice_size}}};
  for (int d = origin->ndim - 1; d >= 0; d--) {
    bool in_slice = is_slice_dim(selection, d);
    wide->strides[d] = in_slice ? stride : lasts->strides[d] * slice_size;
    last_slices.origin.strides[d] = in_slice ? stride : 0;
    if (in_slice) stride *= origin->shape[d];
  }
  tn_gather_scatter_loop read = TN_ACTIVE_BUILD(tn_gather_scatter)->read[tn_dtype_size(origin->dtype)];
  TN_TRY(tn_read_selection(call->context, selection, narrow, read));
  TN_TRY(tn_copy(call->context, wide, narrow));
  TN_TRY(combine(call, &last_slices, values));
  TN_TRY(tn_copy(call->context, narrow, wide));
  return replace(call, selection, narrow);
}

static tn_status combine_in_wide_selection(const tn_call *call, const tn_tensor *result, const tn_tensor *values) {
  tn_selection selection;
  tn_select(call, result, &selection);
  tn_tensor lasts = {0}, narrow = {0}, wide = {0};
  tn_status status = find_last_slices(call->context, &selection, &lasts);
  if (status == TN_OK) status = tn_copy(call->context, result, call->args[0].tensor);
  if (status == TN_OK) status = combine_in_last_slices(call, &selection, values, &lasts, &narrow, &wide);
  tn_release(&lasts);
  tn_release(&narrow);
  tn_release(&wide);
  return status;
}

/* Dtypes that are not compute types combine in a wider copy, so that each element is rounded once. */
static tn_status combine_widened(const tn_call *call, const tn_tensor *result, int64_t count) {
  tn_tensor values;
  TN_TRY(tn_contiguous(call->context, call->args[4].tensor, tn_compute_dtype(result->dtype), &values));
  bool is_sparse = count < tn_numel(result) / SPARSE_RATIO;
  tn_status status = (is_sparse ? combine_in_wide_selection : combine_in_wide_copy)(call, result, &values);
  tn_release(&values);
  return status;
}

static tn_status run(const tn_call *call, const tn_tensor *result) {
  TN_TRY(tn_check_indices(call));
  tn_selection selection;
  tn_select(call, result, &selection);
  int64_t count = tn_numel(&selection.origin);
  bool combines = call->primitive->variant != REPLACE && count > 0;
  if (combines && tn_compute_dtype(result->dtype) != result->dtype) return combine_widened(call, result, count);
  TN_TRY(tn_copy(call->context, result, call->args[0].tensor));
  return (combines ? combine : replace)(call, &selection, call->args[4].tensor);
}

enum { TRAITS = TN_UPDATES_FIRST | TN_ANY_TARGET };

const tn_primitive tn_scatter_primitives[] = {
    {"scatter", "TLIIT>T", infer, run, TRAITS, REPLACE},
    {"scatter_sum", "TLIITb>T", infer, run, TRAITS, TN_REDUCE_SUM},
    {"scatter_prod", "TLIITb>T", infer, run, TRAITS, TN_REDUCE_PRODUCT},
    {"scatter_amax", "TLIITb>T", infer, run, TRAITS, TN_REDUCE_MAX},
    {"scatter_amin", "TLIITb>T", infer, run, TRAITS, TN_REDUCE_MIN},
    {0},
};
