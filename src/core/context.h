/* Everything mutable that one interpreter's primitives and kernels use. A context belongs to one thread at a time. */
#ifndef TN_CORE_CONTEXT_H
#define TN_CORE_CONTEXT_H

#include "core/dtype.h"
#include "core/heap.h"
#include "core/stop.h"

/* The state of a counter-based random stream: which stream, and how many draws it has served. */
typedef struct {
  uint64_t seed, draws;
} tn_generator;

/* Memory for a compiled kernel's scratch tensor or stack, which later calls reuse. */
typedef struct {
  char *data;
  intptr_t limit; /* a stack has room while its top is below this */
  tn_storage *storage;
} tn_kept_buffer;

typedef struct {
  tn_heap *heap;
  tn_storage *workspace;      /* lent to one primitive at a time */
  tn_storage *arena;          /* lent to one plan at a time, for the values between its steps */
  tn_storage *kernel_buffers; /* an array of tn_kept_buffer */
  int threads;
  tn_dtype default_dtype;
  tn_generator generator;
  tn_stop stop;
  bool is_real_time; /* primitives must take no lock, and get memory only from the heap */
  bool is_in_host_kernel, is_in_device_form;
  const struct tn_device_forms *device_forms; /* NULL where devices cannot be used */
  struct tn_report *reports;                  /* of the devices' kernels */
  tn_error error;
} tn_context;

tn_status tn_context_open(tn_context *context);

/* Afterwards the context can still be used, but every allocation fails. */
void tn_context_close(tn_context *context);

/* Fails if the host wants the work stopped. For the thread that owns the context; tasks ask tn_must_stop. */
static inline tn_status tn_poll(tn_context *context) {
  if (!tn_must_stop(&context->stop)) return TN_OK;
  tn_status reason = context->stop.reason;
  tn_describe(&context->error, "%s", tn_stop_text(reason));
  return reason;
}

/* Lends at least `bytes` of scratch memory, aligned to 64, until the next call of this function. It is kept between
   calls, so that warm calls allocate nothing. Only fused programs and primitives ask for it, so a primitive may
   copy, convert and reduce while it holds the memory. */
tn_status tn_workspace(tn_context *context, int64_t bytes, char **memory);

/* The same, for plans. */
tn_status tn_arena(tn_context *context, int64_t bytes, char **memory);

void tn_drop_buffer(tn_kept_buffer *buffer);
void tn_drop_kernel_buffers(tn_context *context);

/* The memory that the context keeps between calls, and that holds no value. */
int64_t tn_scratch_bytes(const tn_context *context);

#endif
