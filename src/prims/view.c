/* Primitives that give another view of their first argument's storage. */
#include "prims/view.h"

#define ERROR (&call->context->error)

static const tn_tensor *start_view(const tn_call *call, tn_tensor *view) {
  tn_assign(view, call->args[0].tensor);
  return call->args[0].tensor;
}

static void take_storage(tn_tensor *view, const tn_tensor *base) {
  view->data = base->data;
  view->storage = base->storage;
  view->offset = base->offset;
  view->flags = base->flags;
}

static void remove_dim(tn_tensor *view, int dim) {
  view->ndim--;
  for (int d = dim; d < view->ndim; d++) {
    view->shape[d] = view->shape[d + 1];
    view->strides[d] = view->strides[d + 1];
  }
}

static tn_status insert_dim(tn_tensor *view, int dim, int64_t size, int64_t stride, tn_error *error) {
  if (view->ndim == TN_MAX_DIMS) return tn_fail(error, "a tensor may have at most %d dims", TN_MAX_DIMS);
  for (int d = view->ndim++; d > dim; d--) {
    view->shape[d] = view->shape[d - 1];
    view->strides[d] = view->strides[d - 1];
  }
  view->shape[dim] = size;
  view->strides[dim] = stride;
  return TN_OK;
}

static tn_status existing_dim(const tn_tensor *tensor, int64_t given, int *dim, tn_error *error) {
  if (tensor->ndim == 0) return tn_fail(error, "a 0-d tensor has no dim %ld", given);
  return tn_wrap_dim(given, tensor->ndim, dim, error);
}

/* Views can repeat elements, so their number needs checking too. */
static tn_status check_size(const tn_tensor *view, tn_error *error) {
  tn_tensor dense;
  return tn_shape(&dense, view->dtype, view->shape, view->ndim, error);
}

static tn_status infer_alias(const tn_call *call, tn_tensor *view) {
  start_view(call, view);
  return TN_OK;
}

/* Puts a shaped view `bytes` on from the first element of `base`, if it then lies within the storage. */
static tn_status place_view(const tn_call *call, tn_tensor *view, const tn_tensor *base, int64_t bytes) {
  take_storage(view, base);
  tn_span span = tn_span_of(view);
  if (span.high == 0) return TN_OK;
  int64_t offset = base->offset + tn_clamp(bytes, -TN_MAX_EXTENT, TN_MAX_EXTENT);
  int64_t available = base->storage ? base->storage->bytes : TN_MAX_EXTENT;
  if ((base->storage && offset + span.low < 0) || offset + span.high > available) {
    return tn_refuse(call, "the view reaches bytes %ld to %ld, which is out of bounds for its storage of %ld",
                     offset + span.low, offset + span.high, available);
  }
  view->offset = offset;
  if (view->data) view->data += bytes;
  return TN_OK;
}

/* restride(self, size, stride, bytes, dtype) */
static tn_status infer_restride(const tn_call *call, tn_tensor *view) {
  const tn_value *args = call->args;
  TN_TRY(tn_shape(view, args[4].dtype, args[1].integers, args[1].count, ERROR));
  TN_TRY(tn_set_strides(view, args[2].integers, args[2].count, ERROR));
  return place_view(call, view, args[0].tensor, args[3].integer);
}

/* as_strided(self, size, stride, storage_offset?) */
static tn_status infer_as_strided(const tn_call *call, tn_tensor *view) {
  const tn_value *args = call->args;
  const tn_tensor *base = args[0].tensor;
  TN_TRY(tn_shape(view, base->dtype, args[1].integers, args[1].count, ERROR));
  TN_TRY(tn_set_strides(view, args[2].integers, args[2].count, ERROR));
  int64_t size = tn_dtype_size(base->dtype), start = base->offset / size;
  int64_t wanted = tn_is_none(&args[3]) ? start : args[3].integer;
  if (wanted < 0 || wanted > TN_MAX_EXTENT / size) {
    return tn_refuse(call, "the storage offset %ld is out of range", wanted);
  }
  return place_view(call, view, base, (wanted - start) * size);
}

/* expand(self, size, implicit) */
static tn_status infer_expand(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = call->args[0].tensor;
  const tn_value *sizes = &call->args[1];
  int64_t shape[TN_MAX_DIMS];
  for (int d = 0; d < tn_min(sizes->count, TN_MAX_DIMS); d++) {
    int own = d - (sizes->count - base->ndim);
    shape[d] = sizes->integers[d] == -1 && own >= 0 ? base->shape[own] : sizes->integers[d];
  }
  TN_TRY(tn_shape(view, base->dtype, shape, sizes->count, ERROR));
  return tn_broadcast_to(base, shape, sizes->count, view, ERROR);
}

/* permute(self, dims) */
static tn_status infer_permute(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  const tn_value *dims = &call->args[1];
  if (dims->count != base->ndim) {
    return tn_refuse(call, "the order %s does not name all %d dims", tn_list_text(dims->integers, dims->count).text,
                     base->ndim);
  }
  unsigned mask;
  TN_TRY(tn_dim_mask(dims, base->ndim, &mask, ERROR));
  for (int d = 0; d < base->ndim; d++) {
    int64_t from = dims->integers[d] + (dims->integers[d] < 0 ? base->ndim : 0);
    view->shape[d] = base->shape[from];
    view->strides[d] = base->strides[from];
  }
  return TN_OK;
}

/* transpose(self, dim0, dim1) */
static tn_status infer_transpose(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int dims[2];
  for (int i = 0; i < 2; i++) TN_TRY(tn_wrap_dim(call->args[1 + i].integer, base->ndim, &dims[i], ERROR));
  for (int i = 0; i < 2 && base->ndim > 0; i++) {
    view->shape[dims[i]] = base->shape[dims[1 - i]];
    view->strides[dims[i]] = base->strides[dims[1 - i]];
  }
  return TN_OK;
}

/* select(self, dim, index) */
static tn_status infer_select(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int dim;
  int64_t index;
  TN_TRY(existing_dim(base, call->args[1].integer, &dim, ERROR));
  TN_TRY(tn_wrap_index(call->args[2].integer, base->shape[dim], dim, &index, ERROR));
  if (tn_numel(base) > 0) tn_advance(view, index * base->strides[dim]);
  remove_dim(view, dim);
  return TN_OK;
}

static int64_t slice_bound(const tn_value *given, int64_t fallback, int64_t size, bool backwards) {
  if (tn_is_none(given)) return fallback;
  return tn_clamp(given->integer < 0 ? given->integer + size : given->integer, -backwards, size - backwards);
}

/* slice(self, dim, start?, end?, step), with NumPy's meaning for a negative step */
static tn_status infer_slice(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int dim;
  TN_TRY(existing_dim(base, call->args[1].integer, &dim, ERROR));
  int64_t size = base->shape[dim], step = tn_clamp(call->args[4].integer, -TN_MAX_EXTENT, TN_MAX_EXTENT);
  if (step == 0) return tn_refuse(call, "the step of a slice cannot be 0");
  bool backwards = step < 0;
  int64_t start = slice_bound(&call->args[2], backwards ? size - 1 : 0, size, backwards);
  int64_t end = slice_bound(&call->args[3], backwards ? -1 : size, size, backwards);
  view->shape[dim] = tn_divide_up(tn_max(backwards ? start - end : end - start, 0), tn_abs(step));
  if (tn_numel(view) > 0) tn_advance(view, start * base->strides[dim]);
  if (view->shape[dim] > 1) view->strides[dim] *= step;
  return TN_OK;
}

/* unsqueeze(self, dim) */
static tn_status infer_unsqueeze(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int dim;
  TN_TRY(tn_wrap_dim(call->args[1].integer, base->ndim + 1, &dim, ERROR));
  return insert_dim(view, dim, 1, dim < base->ndim ? base->shape[dim] * base->strides[dim] : 1, ERROR);
}

/* squeeze(self, dims) */
static tn_status infer_squeeze(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  unsigned dims;
  TN_TRY(tn_dim_mask(&call->args[1], base->ndim, &dims, ERROR));
  for (int d = base->ndim - 1; d >= 0; d--) {
    if (dims >> d & 1 && base->shape[d] == 1) remove_dim(view, d);
  }
  return TN_OK;
}

/* diagonal(self, offset, dim1, dim2) */
static tn_status infer_diagonal(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int rows, columns;
  TN_TRY(existing_dim(base, call->args[2].integer, &rows, ERROR));
  TN_TRY(existing_dim(base, call->args[3].integer, &columns, ERROR));
  if (rows == columns) return tn_refuse(call, "a diagonal needs two different dims, not %d twice", rows);
  int64_t offset = tn_clamp(call->args[1].integer, -base->shape[rows], base->shape[columns]);
  int64_t first_row = tn_max(-offset, 0), first_column = tn_max(offset, 0);
  int64_t length = tn_min(base->shape[rows] - first_row, base->shape[columns] - first_column);
  if (length > 0 && tn_numel(base) > 0) {
    tn_advance(view, first_row * base->strides[rows] + first_column * base->strides[columns]);
  }
  remove_dim(view, (int)tn_max(rows, columns));
  remove_dim(view, (int)tn_min(rows, columns));
  return insert_dim(view, view->ndim, length, length > 1 ? base->strides[rows] + base->strides[columns] : 1, ERROR);
}

/* unfold(self, dimension, size, step) */
static tn_status infer_unfold(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  int dim;
  TN_TRY(tn_wrap_dim(call->args[1].integer, base->ndim, &dim, ERROR));
  int64_t size = call->args[2].integer, step = call->args[3].integer;
  int64_t length = base->ndim == 0 ? 1 : base->shape[dim];
  if (size < 0 || size > length) return tn_refuse(call, "the size must be from 0 to %ld, not %ld", length, size);
  if (step <= 0) return tn_refuse(call, "the step must be positive, not %ld", step);
  TN_TRY(insert_dim(view, view->ndim, size, base->ndim == 0 ? 1 : base->strides[dim], ERROR));
  if (base->ndim == 0) return TN_OK;
  view->shape[dim] = (length - size) / step + 1;
  if (view->shape[dim] > 1) view->strides[dim] *= step;
  return check_size(view, ERROR);
}

static tn_status resolve_shape(const tn_tensor *base, const tn_value *sizes, tn_tensor *view, tn_error *error) {
  int64_t shape[TN_MAX_DIMS], count = tn_numel(base);
  int open = -1;
  for (int d = 0; d < tn_min(sizes->count, TN_MAX_DIMS); d++) {
    shape[d] = sizes->integers[d];
    if (shape[d] != -1) continue;
    if (open >= 0) return tn_fail(error, "only one size may be -1");
    shape[open = d] = 1;
  }
  TN_TRY(tn_shape(view, base->dtype, shape, sizes->count, error));
  int64_t known = tn_numel(view);
  if (open < 0 ? known != count : known == 0 || count % known != 0) {
    return tn_fail(error, "the %ld elements of %s do not fill the shape %s", count, tn_shape_text(base),
                   tn_list_text(sizes->integers, sizes->count).text);
  }
  if (open < 0) return TN_OK;
  shape[open] = count / known;
  return tn_shape(view, base->dtype, shape, sizes->count, error);
}

tn_status tn_try_view(const tn_tensor *base, const tn_value *shape, tn_tensor *view, bool *possible, tn_error *error) {
  TN_TRY(resolve_shape(base, shape, view, error));
  take_storage(view, base);
  *possible = true;
  if (tn_is_contiguous(base)) return TN_OK;
  /* From the inside out, the new dims must use up each evenly spaced run of the old ones exactly. */
  int next = base->ndim - 1;
  int64_t left = 1, stride = 1;
  for (int d = view->ndim - 1; d >= 0 && *possible; d--) {
    for (; next >= 0 && view->shape[d] > 1; next--) {
      if (base->shape[next] == 1) continue;
      if (left == 1) stride = base->strides[next];
      else if (base->strides[next] != left * stride) break;
      left *= base->shape[next];
    }
    *possible = left % view->shape[d] == 0;
    view->strides[d] = stride;
    left /= view->shape[d];
    stride *= *possible ? view->shape[d] : 1;
  }
  return TN_OK;
}

/* view(self, size) */
static tn_status infer_view(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = call->args[0].tensor;
  bool possible;
  TN_TRY(tn_try_view(base, &call->args[1], view, &possible, ERROR));
  if (possible) return TN_OK;
  return tn_refuse(call, "%s with strides %s cannot be viewed as %s; use reshape, which copies where it must",
                   tn_shape_text(base), tn_list_text(base->strides, base->ndim).text, tn_shape_text(view));
}

/* Reads the same bytes as `dtype`, by resizing the last dim. */
static tn_status reinterpret(tn_tensor *view, tn_dtype dtype, tn_error *error) {
  int64_t from = tn_dtype_size(view->dtype), to = tn_dtype_size(dtype);
  int last = view->ndim - 1;
  bool fits = from == to || (last >= 0 && view->shape[last] * from % to == 0);
  if (fits && from != to && tn_numel(view) > 0) {
    fits = view->shape[last] == 1 || view->strides[last] == 1;
    for (int d = 0; d < last; d++) fits &= view->shape[d] == 1 || view->strides[d] * from % to == 0;
  }
  if (!fits) {
    return tn_fail(error,
                   "cannot view %s %s with strides %s as %s: the last dim must be dense and all must divide evenly",
                   tn_dtype_name(view->dtype), tn_shape_text(view), tn_list_text(view->strides, view->ndim).text,
                   tn_dtype_name(dtype));
  }
  view->dtype = dtype;
  if (from == to) return TN_OK;
  for (int d = 0; d < last; d++) view->strides[d] = view->strides[d] * from / to;
  view->shape[last] = view->shape[last] * from / to;
  view->strides[last] = 1;
  return check_size(view, error);
}

/* view_dtype(self, dtype) */
static tn_status infer_view_dtype(const tn_call *call, tn_tensor *view) {
  start_view(call, view);
  return reinterpret(view, call->args[1].dtype, ERROR);
}

static tn_status infer_view_as_real(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  if (tn_dtype_kind(base->dtype) != TN_KIND_COMPLEX) {
    return tn_refuse(call, "the tensor must be complex, not %s", tn_dtype_name(base->dtype));
  }
  TN_TRY(insert_dim(view, view->ndim, 1, 1, ERROR));
  return reinterpret(view, tn_dtypes[base->dtype].real, ERROR);
}

static tn_status infer_view_as_complex(const tn_call *call, tn_tensor *view) {
  const tn_tensor *base = start_view(call, view);
  if ((base->dtype != TN_FLOAT32 && base->dtype != TN_FLOAT64) || base->ndim == 0 || base->shape[base->ndim - 1] != 2) {
    return tn_refuse(call, "the tensor must be float32 or float64 with a last dim of 2, not %s %s",
                     tn_dtype_name(base->dtype), tn_shape_text(base));
  }
  TN_TRY(reinterpret(view, tn_complex_dtype(base->dtype), ERROR));
  view->ndim--;
  return TN_OK;
}

const tn_primitive tn_view_primitives[] = {
    {"alias", "T>T", infer_alias, NULL, TN_VIEW, 0},
    {"as_strided", "TIIi?>T", infer_as_strided, NULL, TN_VIEW, 0},
    {"diagonal", "Tiii>T", infer_diagonal, NULL, TN_VIEW, 0},
    {"expand", "TIb>T", infer_expand, NULL, TN_VIEW, 0},
    {"permute", "TI>T", infer_permute, NULL, TN_VIEW, 0},
    {"restride", "TIIid>T", infer_restride, NULL, TN_VIEW, 0},
    {"select", "Tii>T", infer_select, NULL, TN_VIEW, 0},
    {"slice", "Tii?i?i>T", infer_slice, NULL, TN_VIEW, 0},
    {"squeeze", "TI>T", infer_squeeze, NULL, TN_VIEW, 0},
    {"transpose", "Tii>T", infer_transpose, NULL, TN_VIEW, 0},
    {"unfold", "Tiii>T", infer_unfold, NULL, TN_VIEW, 0},
    {"unsqueeze", "Ti>T", infer_unsqueeze, NULL, TN_VIEW, 0},
    {"view", "TI>T", infer_view, NULL, TN_VIEW, 0},
    {"view_as_complex", "T>T", infer_view_as_complex, NULL, TN_VIEW, 0},
    {"view_as_real", "T>T", infer_view_as_real, NULL, TN_VIEW, 0},
    {"view_dtype", "Td>T", infer_view_dtype, NULL, TN_VIEW, 0},
    {0},
};
