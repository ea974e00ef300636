/* A tensor is a strided view of storage. The struct is a plain value: copying it takes no reference. */
#ifndef TN_CORE_TENSOR_H
#define TN_CORE_TENSOR_H

#include "core/arithmetic.h"
#include "core/context.h"

enum { TN_MAX_DIMS = 16 };

/* No tensor has more elements or spans more bytes than this, so that sums of a few offsets cannot overflow. */
#define TN_MAX_EXTENT ((int64_t)1 << 58)

enum {
  TN_READ_ONLY = 1 << 0,
  TN_META = 1 << 1,    /* it has a shape but no elements */
  TN_WEAK = 1 << 2,    /* a number standing for a tensor: it keeps its full value, and yields in promotion */
  TN_TRACED = 1 << 3,  /* it stands for a value inside a transform, and has no elements of its own */
  TN_DELETED = 1 << 4, /* its owner has let go of the storage */

  /* The number of its device. It is a flag so that tensors without storage have one, and one test covers a whole call.
   */
  TN_DEVICE_SHIFT = 8,
  TN_ON_DEVICE = (TN_MAX_DEVICES - 1) << TN_DEVICE_SHIFT,
};

typedef struct {
  char *data;          /* the element at index 0 of every dim. It may be unaligned. */
  tn_storage *storage; /* NULL where there are no elements, or the tensor's owner holds them itself */
  int64_t offset;      /* of `data` within the storage, in bytes */
  tn_dtype dtype;
  unsigned flags;
  int ndim;
  int64_t shape[TN_MAX_DIMS];
  int64_t strides[TN_MAX_DIMS]; /* in elements */
} tn_tensor;

/* Bytes from `low` up to `high`, counted from a tensor's `data`. */
typedef struct {
  int64_t low, high;
} tn_span;

static inline int64_t tn_numel(const tn_tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->ndim; d++) count *= tensor->shape[d];
  return count;
}

static inline bool tn_has_elements(const tn_tensor *tensor) { return !(tensor->flags & (TN_META | TN_TRACED)); }

/* Unless this is TN_CPU, `data` is an address that only the device can follow. */
static inline int tn_device_of(const tn_tensor *tensor) {
  return (int)(tensor->flags & TN_ON_DEVICE) >> TN_DEVICE_SHIFT;
}

static inline void tn_set_device(tn_tensor *tensor, int device) {
  tensor->flags = (tensor->flags & ~(unsigned)TN_ON_DEVICE) | (unsigned)device << TN_DEVICE_SHIFT;
}

static inline bool tn_is_revoked(const tn_tensor *tensor) {
  return tensor->storage && atomic_load_explicit(&tensor->storage->revoked, memory_order_relaxed);
}

/* Whether the elements can never change. Nothing else can reach those that a tensor's owner holds itself. */
static inline bool tn_is_frozen(const tn_tensor *tensor) {
  return tensor->storage ? tensor->storage->frozen : tensor->flags == TN_READ_ONLY;
}

/* Tells whoever watches the tensor's storage that it is about to be written. */
static inline void tn_announce_write(const tn_tensor *tensor) {
  tn_storage *storage = tensor->storage;
  if (!storage) return;
  unsigned version = atomic_load_explicit(&storage->version, memory_order_relaxed);
  atomic_store_explicit(&storage->version, version + 1, memory_order_relaxed);
  void (*on_write)(uintptr_t) = storage->on_write;
  if (on_write) on_write(storage->watch_key);
}

/* `*to = *from`, without the cost of the unused dims. */
static inline void tn_assign(tn_tensor *to, const tn_tensor *from) {
  to->data = from->data;
  to->storage = from->storage;
  to->offset = from->offset;
  to->dtype = from->dtype;
  to->flags = from->flags;
  to->ndim = from->ndim;
  for (int d = 0; d < from->ndim; d++) {
    to->shape[d] = from->shape[d];
    to->strides[d] = from->strides[d];
  }
}

/* Moves a view's first element by a number of elements. */
static inline void tn_advance(tn_tensor *view, int64_t elements) {
  int64_t bytes = elements * tn_dtype_size(view->dtype);
  view->offset += bytes;
  if (view->data) view->data += bytes;
}

static inline bool tn_same_shape(const tn_tensor *a, const tn_tensor *b) {
  if (a->ndim != b->ndim) return false;
  for (int d = 0; d < a->ndim; d++) {
    if (a->shape[d] != b->shape[d]) return false;
  }
  return true;
}

/* For tensors of one shape. It ignores the strides of dims of size 1. */
static inline bool tn_same_strides(const tn_tensor *a, const tn_tensor *b) {
  for (int d = 0; d < a->ndim; d++) {
    if (a->shape[d] > 1 && a->strides[d] != b->strides[d]) return false;
  }
  return true;
}

/* Whether the elements lie in row-major order with no gaps. */
static inline bool tn_is_contiguous(const tn_tensor *tensor) {
  int64_t expected = 1;
  bool in_order = true;
  for (int d = tensor->ndim - 1; d >= 0; d--) {
    in_order &= tensor->shape[d] == 1 || tensor->strides[d] == expected;
    expected *= tensor->shape[d];
  }
  return in_order || expected == 0;
}

/* Whether the elements may be read through a pointer of their C type. */
static inline bool tn_is_aligned(const tn_tensor *tensor) {
  return ((uintptr_t)tensor->data & (uintptr_t)(tn_dtype_size(tn_dtypes[tensor->dtype].real) - 1)) == 0;
}

#define tn_shape_text(tensor) (tn_list_text((tensor)->shape, (tensor)->ndim).text)

/* Makes *tensor a row-major tensor with no storage yet. Refuses negative sizes, too many dims and overflow. */
tn_status tn_shape(tn_tensor *tensor, tn_dtype dtype, const int64_t *shape, int64_t ndim, tn_error *error);

/* Gives the tensor dense strides, with its dims in the same memory order as those of `other`, of the same rank. */
void tn_order_like(tn_tensor *tensor, const tn_tensor *other);

/* Sets the strides of a shaped tensor. Refuses those whose span overflows. */
tn_status tn_set_strides(tn_tensor *tensor, const int64_t *strides, int64_t count, tn_error *error);

/* The bytes that a tensor reaches. Both ends are 0 if it is empty. */
static inline tn_span tn_span_of(const tn_tensor *tensor) {
  int64_t low = 0, high = 1;
  for (int d = 0; d < tensor->ndim; d++) {
    if (tensor->shape[d] == 0) return (tn_span){0, 0};
    int64_t reach = (tensor->shape[d] - 1) * tensor->strides[d];
    if (reach < 0) low += reach;
    else high += reach;
  }
  int64_t size = tn_dtype_size(tensor->dtype);
  return (tn_span){low * size, high * size};
}

/* Gives a shaped tensor uninitialised storage for its strides, on its device. The caller releases it. */
tn_status tn_allocate(tn_context *context, tn_tensor *tensor);

/* tn_shape, then tn_allocate. *tensor may be released whether or not this succeeds. */
tn_status tn_empty(tn_context *context, tn_dtype dtype, const int64_t *shape, int64_t ndim, tn_tensor *tensor);

/* Drops the tensor's reference to its storage, if it has any. */
void tn_release(tn_tensor *tensor);

/* Turns a dim that may count from the end into one in [0, ndim). A 0-d tensor accepts 0 and -1. */
tn_status tn_wrap_dim(int64_t dim, int ndim, int *wrapped, tn_error *error);

/* Likewise for an index into `size` elements along `dim`. */
tn_status tn_wrap_index(int64_t index, int64_t size, int dim, int64_t *wrapped, tn_error *error);

/* Widens the shape in *result so that `operand` broadcasts to it. Leaves the strides alone. */
tn_status tn_broadcast_shape(tn_tensor *result, const tn_tensor *operand, tn_error *error);

/* Gives a view of `tensor` with the given shape, by repeating dims of size 1. */
tn_status tn_broadcast_to(const tn_tensor *tensor, const int64_t *shape, int ndim, tn_tensor *view, tn_error *error);

/* The key of the copy that `packer` makes of this view of frozen storage. `variant` tells its layouts apart. */
tn_packing tn_packing_of(const tn_tensor *tensor, const void *packer, uint64_t variant);

/* Says that a view's elements will not be read again soon, as when a packed copy takes their place. If its storage is
   evictable, the pages that it spans stop counting as the process's memory. */
void tn_evict(const tn_tensor *view);

#endif
