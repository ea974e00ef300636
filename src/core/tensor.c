#include "core/tensor.h"

#include <unistd.h>

#include "core/system.h"

tn_status tn_shape(tn_tensor *tensor, tn_dtype dtype, const int64_t *shape, int64_t ndim, tn_error *error) {
  tensor->data = NULL;
  tensor->storage = NULL;
  tensor->offset = 0;
  tensor->flags = 0;
  tensor->dtype = dtype;
  if (ndim > TN_MAX_DIMS) return tn_fail(error, "a tensor may have at most %d dims, not %ld", TN_MAX_DIMS, ndim);
  int64_t count = 1;
  for (int64_t d = ndim - 1; d >= 0; d--) {
    if (shape[d] < 0) return tn_fail(error, "the shape %s has a negative size", tn_list_text(shape, ndim).text);
    tensor->shape[d] = shape[d];
    tensor->strides[d] = count;
    if (__builtin_mul_overflow(count, tn_max(shape[d], 1), &count) || count > TN_MAX_EXTENT / TN_LARGEST_ELEMENT) {
      return tn_fail(error, "the shape %s is too large: its size overflows", tn_list_text(shape, ndim).text);
    }
  }
  tensor->ndim = (int)ndim;
  return TN_OK;
}

void tn_order_like(tn_tensor *tensor, const tn_tensor *other) {
  /* Innermost first. Dims whose stride says nothing keep their row-major place. */
  int order[TN_MAX_DIMS], movable[TN_MAX_DIMS], count = 0;
  for (int place = 0; place < tensor->ndim; place++) {
    int d = order[place] = tensor->ndim - 1 - place;
    if (other->shape[d] > 1 && other->strides[d] != 0) movable[count++] = place;
  }
  for (int i = 1; i < count; i++) {
    int d = order[movable[i]], j = i;
    for (; j > 0 && tn_abs(other->strides[order[movable[j - 1]]]) > tn_abs(other->strides[d]); j--) {
      order[movable[j]] = order[movable[j - 1]];
    }
    order[movable[j]] = d;
  }
  int64_t stride = 1;
  for (int place = 0; place < tensor->ndim; place++) {
    tensor->strides[order[place]] = stride;
    stride *= tn_max(tensor->shape[order[place]], 1);
  }
}

tn_status tn_set_strides(tn_tensor *tensor, const int64_t *strides, int64_t count, tn_error *error) {
  if (count != tensor->ndim) {
    return tn_fail(error, "the shape %s and the strides %s differ in length", tn_shape_text(tensor),
                   tn_list_text(strides, count).text);
  }
  int64_t room = TN_MAX_EXTENT / tn_dtype_size(tensor->dtype);
  for (int d = 0; d < tensor->ndim; d++) {
    int64_t steps = tn_max(tensor->shape[d] - 1, 1);
    if (strides[d] > room / steps || strides[d] < -room / steps) {
      return tn_fail(error, "the strides %s are too large: their span overflows", tn_list_text(strides, count).text);
    }
    room -= tn_abs(strides[d]) * tn_max(tensor->shape[d] - 1, 0);
    tensor->strides[d] = strides[d];
  }
  return TN_OK;
}

tn_status tn_allocate(tn_context *context, tn_tensor *tensor) {
  tn_span span = tn_span_of(tensor);
  TN_TRY(tn_storage_allocate_on(context->heap, tn_device_of(tensor), span.high - span.low, &tensor->storage,
                                &context->error));
  tensor->offset = -span.low;
  tensor->data = tensor->storage->data + tensor->offset;
  return TN_OK;
}

tn_status tn_empty(tn_context *context, tn_dtype dtype, const int64_t *shape, int64_t ndim, tn_tensor *tensor) {
  TN_TRY(tn_shape(tensor, dtype, shape, ndim, &context->error));
  return tn_allocate(context, tensor);
}

void tn_release(tn_tensor *tensor) {
  tn_storage *storage = tensor->storage;
  tensor->storage = NULL;
  tensor->data = NULL;
  tn_storage_release(storage);
}

tn_status tn_wrap_dim(int64_t dim, int ndim, int *wrapped, tn_error *error) {
  int count = ndim > 0 ? ndim : 1;
  if (dim < -count || dim >= count) {
    return tn_fail(error, "dim %ld is out of range: it must be from %d to %d (counting starts at 0)", dim, -count,
                   count - 1);
  }
  *wrapped = (int)(dim < 0 ? dim + count : dim);
  return TN_OK;
}

tn_status tn_wrap_index(int64_t index, int64_t size, int dim, int64_t *wrapped, tn_error *error) {
  if (size == 0) return tn_fail(error, "index %ld is out of range: dim %d is empty", index, dim);
  if (index < -size || index >= size) {
    return tn_fail(
        error, "index %ld is out of range for dim %d of size %ld: it must be from %ld to %ld (counting starts at 0)",
        index, dim, size, -size, size - 1);
  }
  *wrapped = index < 0 ? index + size : index;
  return TN_OK;
}

tn_status tn_broadcast_shape(tn_tensor *result, const tn_tensor *operand, tn_error *error) {
  int ndim = (int)tn_max(result->ndim, operand->ndim);
  int64_t shape[TN_MAX_DIMS];
  for (int back = 1; back <= ndim; back++) {
    int64_t a = back <= result->ndim ? result->shape[result->ndim - back] : 1;
    int64_t b = back <= operand->ndim ? operand->shape[operand->ndim - back] : 1;
    if (a != b && a != 1 && b != 1) {
      return tn_fail(error, "cannot broadcast %s with %s: the sizes %ld and %ld differ", tn_shape_text(result),
                     tn_shape_text(operand), a, b);
    }
    shape[ndim - back] = a == 1 ? b : a;
  }
  result->ndim = ndim;
  for (int d = 0; d < ndim; d++) result->shape[d] = shape[d];
  return TN_OK;
}

tn_status tn_broadcast_to(const tn_tensor *tensor, const int64_t *shape, int ndim, tn_tensor *view, tn_error *error) {
  int added = ndim - tensor->ndim;
  bool fits = added >= 0;
  for (int d = 0; fits && d < tensor->ndim; d++) fits = tensor->shape[d] == 1 || tensor->shape[d] == shape[added + d];
  if (!fits) return tn_fail(error, "cannot broadcast %s to %s", tn_shape_text(tensor), tn_list_text(shape, ndim).text);
  tn_assign(view, tensor);
  view->ndim = ndim;
  for (int d = ndim - 1; d >= 0; d--) {
    bool kept = d >= added && view->shape[d - added] == shape[d];
    view->strides[d] = kept ? view->strides[d - added] : 0;
    view->shape[d] = shape[d];
  }
  return TN_OK;
}

static uint64_t absorb(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15u;
  return (digest ^ (digest >> 32)) + 1;
}

tn_packing tn_packing_of(const tn_tensor *tensor, const void *packer, uint64_t variant) {
  uint64_t digest = absorb(absorb(absorb(1, variant), (uint64_t)tensor->offset), tensor->dtype);
  for (int d = 0; d < tensor->ndim; d++) {
    digest = absorb(absorb(digest, (uint64_t)tensor->shape[d]), (uint64_t)tensor->strides[d]);
  }
  return (tn_packing){packer, digest};
}

void tn_evict(const tn_tensor *view) {
  tn_span span = tn_span_of(view);
  if (!view->storage || !view->storage->is_evictable || span.high == 0) return;
  /* A mapping is made of whole pages, and any neighbours on the first and the last come back too. */
  int64_t lead = (int64_t)((uintptr_t)(view->data + span.low) % (uintptr_t)sysconf(_SC_PAGESIZE));
  tn_drop_pages(view->data + span.low - lead, (size_t)(lead + span.high - span.low));
}
