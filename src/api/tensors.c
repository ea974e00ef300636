#include "api/tensors.h"

#include <stdlib.h>
#include <string.h>

#include "api/failure.h"
#include "api/handle.h"
#include "bind/values/tensor.h"
#include "core/dlpack.h"
#include "core/isa.h"
#include "exec/copy.h"

_Static_assert((int)TENON_UINT64 == TN_UINT64 && (int)TENON_FLOAT16 == TN_FLOAT16 &&
                   (int)TENON_COMPLEX128 == TN_DTYPE_COUNT - 1,
               "dtypes are converted by casts");

static bool is_dtype(tenon_dtype dtype) { return (unsigned)dtype < TN_DTYPE_COUNT; }

const char *tenon_dtype_name(tenon_dtype dtype) { return is_dtype(dtype) ? tn_dtype_name((tn_dtype)dtype) : NULL; }
size_t tenon_dtype_size(tenon_dtype dtype) { return is_dtype(dtype) ? (size_t)tn_dtype_size((tn_dtype)dtype) : 0; }

tenon_status tenon_dtype_find(const char *name, tenon_dtype *dtype) {
  TN_NEED(name);
  TN_NEED(dtype);
  for (tenon_dtype candidate = 0; is_dtype(candidate); candidate++) {
    if (strcmp(tenon_dtype_name(candidate), name) != 0) continue;
    *dtype = candidate;
    return TENON_OK;
  }
  return tenon_fail("unknown dtype: '%.60s'", name);
}

tn_status tn_host_shape(tn_tensor *tensor, tenon_dtype dtype, int ndim, const int64_t *shape, tn_error *error) {
  if (!is_dtype(dtype)) return tn_fail(error, "unknown dtype: the number %d", (int)dtype);
  if (ndim < 0) return tn_fail(error, "a tensor cannot have %d dims", ndim);
  if (ndim > 0 && !shape) return tn_fail(error, "the tensor has %d dims, but its shape is NULL", ndim);
  return tn_shape(tensor, (tn_dtype)dtype, shape, ndim, error);
}

static tn_status check_usable(const tn_tensor *tensor, tn_error *error) {
  if (tensor->flags & TN_META) return tn_fail(error, "a meta tensor has no elements");
  return tn_is_revoked(tensor) ? tn_fail(error, "the tensor was revoked by the host") : TN_OK;
}

/* Gives *tensor storage. If it fails, it leaves none. */
typedef tn_status (*maker)(tn_context *context, const void *source, tn_tensor *tensor);

/* A tensor that belongs to no VM has a heap of its own, which goes when its storage does. */
static tenon_status make(maker fill, const void *source, tenon_tensor **made) {
  tn_context context = {.heap = tn_heap_open(), .threads = 1, .default_dtype = TN_FLOAT32};
  tn_tensor *tensor = malloc(sizeof *tensor);
  tn_status status = context.heap && tensor ? tn_choose_isa(&context.error) : tn_out_of_memory(&context.error);
  if (status == TN_OK) status = fill(&context, source, tensor);
  tn_context_close(&context);
  if (status == TN_OK) *made = (tenon_tensor *)tensor;
  else free(tensor);
  return tn_report(status, &context.error);
}

static tn_status fill_from_buffer(tn_context *context, const void *source, tn_tensor *tensor) {
  static _Alignas(TN_LARGEST_ELEMENT) char nothing[TN_LARGEST_ELEMENT];
  const tenon_buffer *buffer = source;
  tn_error *error = &context->error;
  if (buffer->flags & ~(uint64_t)(TENON_READ_ONLY | TENON_FROZEN | TENON_REVOCABLE)) {
    return tn_fail(error, "unknown flags for a buffer");
  }
  TN_TRY(tn_host_shape(tensor, buffer->dtype, buffer->ndim, buffer->shape, error));
  bool is_empty = tn_numel(tensor) == 0;
  if (!is_empty && !buffer->data) return tn_fail(error, "the buffer has elements, but its data is NULL");
  if (!is_empty && buffer->strides) TN_TRY(tn_set_strides(tensor, buffer->strides, buffer->ndim, error));
  tn_span span = tn_span_of(tensor);
  tensor->data = buffer->data ? buffer->data : nothing;
  tensor->offset = -span.low;
  tensor->flags = buffer->flags & (TENON_READ_ONLY | TENON_FROZEN) ? TN_READ_ONLY : 0;
  TN_TRY(tn_storage_wrap(context->heap, tensor->data + span.low, span.high - span.low, buffer->release, buffer->owner,
                         &tensor->storage, error));
  tensor->storage->frozen = buffer->flags & TENON_FROZEN;
  tensor->storage->revocable = buffer->flags & TENON_REVOCABLE;
  return TN_OK;
}

tenon_status tenon_wrap(const tenon_buffer *buffer, tenon_tensor **tensor) {
  TN_NEED(tensor);
  *tensor = NULL;
  TN_NEED(buffer);
  tenon_buffer known;
  TENON_TRY(tn_read_options(&known, sizeof known, buffer, "tenon_buffer"));
  return make(fill_from_buffer, &known, tensor);
}

tenon_status tenon_revoke(const tenon_tensor *tensor) {
  TN_NEED(tensor);
  tn_storage *storage = tn_inner(tensor)->storage;
  if (!storage || !storage->revocable) return tenon_fail("only a buffer wrapped as TENON_REVOCABLE can be revoked");
  tn_storage_revoke(storage);
  return TENON_OK;
}

static tn_status fill_with_zeros(tn_context *context, const void *source, tn_tensor *tensor) {
  const tenon_buffer *layout = source;
  TN_TRY(tn_host_shape(tensor, layout->dtype, layout->ndim, layout->shape, &context->error));
  TN_TRY(tn_allocate(context, tensor));
  memset(tensor->data, 0, (size_t)tensor->storage->bytes);
  return TN_OK;
}

tenon_status tenon_tensor_new(tenon_dtype dtype, int ndim, const int64_t *shape, tenon_tensor **tensor) {
  TN_NEED(tensor);
  *tensor = NULL;
  return make(fill_with_zeros, &(tenon_buffer){.dtype = dtype, .ndim = ndim, .shape = shape}, tensor);
}

static tn_status fill_with_copy(tn_context *context, const void *source, tn_tensor *tensor) {
  const tn_tensor *original = source;
  TN_TRY(check_usable(original, &context->error));
  TN_TRY(tn_empty(context, original->dtype, original->shape, original->ndim, tensor));
  tn_status status = tn_copy(context, tensor, original);
  if (status != TN_OK) tn_release(tensor);
  return status;
}

tenon_status tenon_tensor_copy(const tenon_tensor *tensor, tenon_tensor **copy) {
  TN_NEED(copy);
  *copy = NULL;
  TN_NEED(tensor);
  return make(fill_with_copy, tn_inner(tensor), copy);
}

tenon_status tenon_tensor_share(const tenon_tensor *tensor, uint64_t flags, tenon_tensor **shared) {
  TN_NEED(shared);
  *shared = NULL;
  TN_NEED(tensor);
  if (flags & ~(uint64_t)TENON_READ_ONLY) return tenon_fail("the only flag for sharing a tensor is TENON_READ_ONLY");
  const tn_tensor *original = tn_inner(tensor);
  if (original->data && !original->storage) {
    TENON_TRY(tenon_tensor_copy(tensor, shared));
  } else {
    tn_tensor *view = malloc(sizeof *view);
    if (!view) return tn_failure(TENON_NO_MEMORY, "out of memory");
    tn_assign(view, original);
    tn_storage_retain(view->storage);
    *shared = (tenon_tensor *)view;
  }
  if (flags & TENON_READ_ONLY) ((tn_tensor *)*shared)->flags |= TN_READ_ONLY;
  return TENON_OK;
}

uintptr_t tenon_tensor_watch(const tenon_tensor *tensor, void (*on_write)(uintptr_t key), uintptr_t key) {
  tn_storage *storage = tensor && key ? tn_inner(tensor)->storage : NULL;
  uintptr_t earlier = 0;
  if (!storage) return 0;
  if (!atomic_compare_exchange_strong(&storage->watch_key, &earlier, key)) return earlier;
  storage->on_write = on_write;
  return key;
}

void tenon_tensor_free(tenon_tensor *tensor) {
  if (tensor) tn_release((tn_tensor *)tensor);
  free(tensor);
}

void *tenon_tensor_data(const tenon_tensor *tensor) {
  return tn_is_revoked(tn_inner(tensor)) || tn_inner(tensor)->flags & TN_ON_DEVICE ? NULL : tn_inner(tensor)->data;
}

tenon_dtype tenon_tensor_dtype(const tenon_tensor *tensor) { return (tenon_dtype)tn_inner(tensor)->dtype; }
int tenon_tensor_ndim(const tenon_tensor *tensor) { return tn_inner(tensor)->ndim; }
const int64_t *tenon_tensor_shape(const tenon_tensor *tensor) { return tn_inner(tensor)->shape; }
const int64_t *tenon_tensor_strides(const tenon_tensor *tensor) { return tn_inner(tensor)->strides; }
int64_t tenon_tensor_numel(const tenon_tensor *tensor) { return tn_numel(tn_inner(tensor)); }
bool tenon_tensor_is_contiguous(const tenon_tensor *tensor) { return tn_is_contiguous(tn_inner(tensor)); }
bool tenon_tensor_is_read_only(const tenon_tensor *tensor) { return tn_inner(tensor)->flags & TN_READ_ONLY; }
bool tenon_tensor_is_meta(const tenon_tensor *tensor) { return tn_inner(tensor)->flags & TN_META; }

static tenon_status export(const tenon_tensor *tensor, bool versioned, int64_t stream, void **pointer) {
  *pointer = NULL;
  tenon_tensor *stored;
  TENON_TRY(tenon_tensor_share(tensor, 0, &stored));
  tn_error error;
  tn_managed managed = {0};
  tn_status status = check_usable(tn_inner(stored), &error);
  if (status == TN_OK) status = tn_dlpack_export(tn_inner(stored), versioned, stream, &managed, &error);
  tenon_tensor_free(stored);
  *pointer = managed.pointer;
  return tn_report(status, &error);
}

tenon_status tenon_to_dlpack_on(const tenon_tensor *tensor, int64_t stream, struct DLManagedTensorVersioned **managed) {
  TN_NEED(managed);
  return export(tensor, true, stream, (void **)managed);
}

tenon_status tenon_to_dlpack_legacy_on(const tenon_tensor *tensor, int64_t stream, struct DLManagedTensor **managed) {
  TN_NEED(managed);
  return export(tensor, false, stream, (void **)managed);
}

tenon_status tenon_to_dlpack(const tenon_tensor *tensor, struct DLManagedTensorVersioned **managed) {
  return tenon_to_dlpack_on(tensor, TENON_ANY_STREAM, managed);
}

tenon_status tenon_to_dlpack_legacy(const tenon_tensor *tensor, struct DLManagedTensor **managed) {
  return tenon_to_dlpack_legacy_on(tensor, TENON_ANY_STREAM, managed);
}

typedef struct {
  tn_managed managed;
  int64_t stream;
} offer;

static tn_status fill_from_dlpack(tn_context *context, const void *source, tn_tensor *tensor) {
  const offer *offered = source;
  return tn_dlpack_import(context, offered->managed, offered->stream, tensor);
}

static tenon_status import(void *managed, bool versioned, int64_t stream, tenon_tensor **tensor) {
  TN_NEED(tensor);
  *tensor = NULL;
  TN_NEED(managed);
  return make(fill_from_dlpack, &(offer){{managed, versioned}, stream}, tensor);
}

tenon_status tenon_from_dlpack_on(struct DLManagedTensorVersioned *managed, int64_t stream, tenon_tensor **tensor) {
  return import(managed, true, stream, tensor);
}

tenon_status tenon_from_dlpack(struct DLManagedTensorVersioned *managed, tenon_tensor **tensor) {
  return import(managed, true, TENON_ANY_STREAM, tensor);
}

tenon_status tenon_from_dlpack_legacy(struct DLManagedTensor *managed, tenon_tensor **tensor) {
  return import(managed, false, TENON_ANY_STREAM, tensor);
}

void tn_push_host_tensor(lua_State *L, tn_vm *vm, const tenon_tensor *tensor) {
  const tn_tensor *source = tn_inner(tensor);
  if (!source) tn_raise(L, "a tensor is NULL");
  if (source->storage || !source->data) {
    tn_push_borrowed(L, vm, source);
    return;
  }
  tn_tensor shaped;
  tn_check(L, vm, tn_shape(&shaped, source->dtype, source->shape, source->ndim, &vm->context.error));
  tn_check(L, vm, tn_copy(&vm->context, tn_push_fresh(L, vm, &shaped), source));
}

const tenon_tensor *tn_to_host_tensor(lua_State *L, tn_vm *vm, int index) {
  index = lua_absindex(L, index);
  unsigned flags = tn_check_tensor(L, vm, index)->flags;
  if (flags & TN_TRACED) tn_raise(L, "a tensor that a transform is tracing cannot be given to the host");
  if (flags & TN_WEAK) {
    lua_pushvalue(L, index);
    tn_call_hook(L, vm, TN_HOOK_MATERIALIZE, 1, 1);
    lua_replace(L, index);
  }
  tn_give_storage(L, vm, index);
  return tn_lend(tn_check_tensor(L, vm, index));
}

void tenon_push_tensor(lua_State *L, const tenon_tensor *tensor) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  tn_vm *vm = tn_handle_of(L)->state;
  tn_pace_collector(L, vm, 0);
  tn_push_host_tensor(L, vm, tensor);
}

const tenon_tensor *tenon_check_tensor(lua_State *L, int index) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  luaL_argexpected(L, tn_test_tensor(L, index), index, "tensor");
  return tn_to_host_tensor(L, tn_handle_of(L)->state, index);
}

bool tenon_is_tensor(lua_State *L, int index) { return tn_test_tensor(L, index) != NULL; }
