/* Starts a kernel: checks its arguments, finds its buffers, and runs its main function. */
#include <string.h>

#include "compiler/runtime.h"

enum { LARGEST_KEPT_BUFFER = 64 << 20 };

static tn_status check_tensor(const tn_kernel *kernel, int parameter, const tn_tensor *tensor, tn_error *error) {
  const tn_ir_variable *wanted = &kernel->ir.variables[parameter];
  const char *name = kernel->ir.texts + kernel->ir.header.name;
  if (tensor->dtype != wanted->dtype || tensor->ndim != wanted->ndim) {
    return tn_fail(error, "argument %d of the kernel %s must be a %d-d tensor of %s, not %s %s", parameter + 1, name,
                   wanted->ndim, tn_dtype_name(wanted->dtype), tn_dtype_name(tensor->dtype), tn_shape_text(tensor));
  }
  bool is_empty = tn_numel(tensor) == 0;
  if (tensor->flags & ~(unsigned)(TN_READ_ONLY | TN_WEAK) || (!tensor->data && !is_empty)) {
    return tn_fail(error, "argument %d of the kernel %s has no elements on the CPU", parameter + 1, name);
  }
  int last = tensor->ndim - 1;
  if (wanted->has_unit_stride && tensor->strides[last] != 1 && tensor->shape[last] > 1 && !is_empty) {
    return tn_fail(error, "argument %d of the kernel %s must have the stride 1 in its last dim", parameter + 1, name);
  }
  if (tensor->flags & TN_READ_ONLY && kernel->ir.is_written[parameter]) {
    return tn_fail(error, "cannot write to a read-only tensor; clone it first");
  }
  return TN_OK;
}

static tn_word scalar_word(tn_kernel_argument argument, tn_dtype type) {
  switch (type) {
  case TN_BOOL: return (tn_word){.integer = argument.integer != 0};
  case TN_INT32: return (tn_word){.integer = (int32_t)argument.integer};
  case TN_FLOAT32: return (tn_word){.real = (float)argument.real};
  case TN_FLOAT64: return (tn_word){.real = argument.real};
  default: return (tn_word){.integer = argument.integer};
  }
}

static tn_status pass_arguments(const tn_kernel *kernel, const tn_kernel_argument *arguments, tn_word *words,
                                tn_error *error) {
  for (int i = 0; i < kernel->ir.header.parameter_count; i++) {
    const tn_ir_variable *parameter = &kernel->ir.variables[i];
    if (parameter->kind == TN_IR_TENSOR) {
      const tn_tensor *tensor = arguments[i].tensor;
      TN_TRY(check_tensor(kernel, i, tensor, error));
      words[0].pointer = tensor->data;
      for (int d = 0; d < tensor->ndim; d++) {
        words[1 + d].integer = tensor->shape[d];
        words[1 + tensor->ndim + d].integer = tensor->strides[d] * tn_dtype_size(tensor->dtype);
      }
    } else {
      words[0] = scalar_word(arguments[i], parameter->dtype);
    }
    words += tn_words_of(parameter);
  }
  return TN_OK;
}

/* A buffer holds nothing from one call to the next, so all kernels share the context's table of them. */
static tn_status reserve_table(tn_context *context, int64_t count) {
  tn_storage *old = context->kernel_buffers, *table;
  int64_t bytes = count * (int64_t)sizeof(tn_kept_buffer);
  if (old && old->bytes >= bytes) return TN_OK;
  TN_TRY(tn_storage_allocate(context->heap, bytes, &table, &context->error));
  memset(table->data, 0, (size_t)bytes);
  if (old) memcpy(table->data, old->data, (size_t)old->bytes);
  tn_storage_release(old);
  context->kernel_buffers = table;
  return TN_OK;
}

/* A huge buffer goes back to the heap, where tensors can reuse it and the memory limit does not count it. */
static void drop_huge_buffers(tn_kept_buffer *buffers, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (buffers[i].storage && buffers[i].storage->bytes > LARGEST_KEPT_BUFFER) tn_drop_buffer(&buffers[i]);
  }
}

tn_status tn_kernel_run(tn_context *context, const tn_kernel *kernel, const tn_kernel_argument *arguments) {
  if (kernel->source && !kernel->library) return tn_fail(&context->error, "the native kernel has no code yet");
  int64_t buffer_count = (int64_t)kernel->buffer_count * (kernel->is_parallel ? tn_max(context->threads, 1) : 1);
  TN_TRY(reserve_table(context, buffer_count));
  tn_kept_buffer *buffers = tn_buffers_of(context, kernel, 0);
  tn_worker worker = {.fuel = TN_FULL_FUEL, .buffers = buffers, .context = context, .kernel = kernel};
  if (tn_reserve_buffer(&worker, &buffers[0], kernel->argument_words * (int64_t)sizeof(tn_word), 0)) {
    tn_word *words = (tn_word *)buffers[0].data;
    TN_TRY(pass_arguments(kernel, arguments, words, &context->error));
    worker.arguments = words;
    kernel->main->run(&worker, kernel->main);
  }
  if (worker.status != TN_OK) context->error = worker.error;
  if (context->is_real_time) return (tn_status)worker.status;
  if (worker.status == TN_NO_MEMORY) tn_drop_kernel_buffers(context);
  else drop_huge_buffers(buffers, buffer_count);
  return (tn_status)worker.status;
}

bool tn_kernel_is_self_contained(const tn_kernel *kernel) {
  return kernel->buffer_count == 1 && !kernel->is_parallel && (!kernel->source || kernel->library);
}

void tn_kernel_run_piece(const tn_kernel *kernel, const tn_word *words) {
  tn_worker worker; /* clearing its long message would take as long as a small piece */
  memset(&worker, 0, offsetof(tn_worker, error));
  worker.fuel = INT64_MAX;
  worker.arguments = words;
  worker.kernel = kernel;
  kernel->main->run(&worker, kernel->main);
}
