#include "compiler/runtime.h"

#include <string.h>

#include "compiler/message.h"

enum { FIRST_STACK_BYTES = 16 << 10, CLEARED_BETWEEN_POLLS = 1 << 20, BYTES_CLEARED_PER_FUEL = 8 };

static const tn_word nothing = {0};

/* Fails with the worker's message, after the place of the site's statement. */
static tn_word fail_at(tn_worker *worker, const tn_site *site, tn_status status) {
  worker->status = status;
  if (site->statement->where == TN_IR_NONE) return nothing;
  tn_error cause = worker->error;
  tn_describe(&worker->error, "%s: %s", worker->kernel->ir.texts + site->statement->where, cause.message);
  return nothing;
}

tn_word tn_serve_poll(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  tn_stop *stop = &worker->context->stop;
  worker->spent += TN_FULL_FUEL - worker->fuel;
  worker->fuel = TN_FULL_FUEL;
  if (tn_must_stop(stop)) {
    worker->status = stop->reason;
    tn_describe(&worker->error, "%s", tn_stop_text(stop->reason));
  } else if (tn_is_overtaken(worker)) {
    worker->status = tn_fail(&worker->error, "an earlier iteration failed");
  }
  return nothing;
}

tn_word tn_serve_failure(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  tn_format_failure(&worker->kernel->ir, site->statement, operands, &worker->error);
  return fail_at(worker, site, TN_INVALID);
}

tn_word tn_serve_bad_index(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  int64_t wrapped;
  tn_wrap_index(operands[0].integer, operands[1].integer, site->number, &wrapped, &worker->error);
  return fail_at(worker, site, TN_INVALID);
}

tn_word tn_serve_empty_stack(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  return fail_at(worker, site, tn_fail(&worker->error, "cannot pop from an empty stack"));
}

bool tn_reserve_buffer(tn_worker *worker, tn_kept_buffer *buffer, int64_t bytes, int64_t kept) {
  if (buffer->storage && buffer->storage->bytes >= bytes) return true;
  if (worker->run) tn_lock_run(worker->run);
  if (kept == 0) tn_drop_buffer(buffer);
  tn_storage *storage;
  worker->status = tn_storage_allocate(worker->context->heap, bytes, &storage, &worker->error);
  if (worker->run) tn_unlock_run(worker->run);
  if (worker->status != TN_OK) return false;
  if (kept > 0) memcpy(storage->data, buffer->data, (size_t)kept);
  tn_drop_buffer(buffer);
  *buffer = (tn_kept_buffer){storage->data, (intptr_t)storage->data + bytes - TN_STACK_ROOM + 1, storage};
  return true;
}

/* A small scratch may be made in an inner loop, and needs no checks. */
static tn_status measure_scratch(const tn_ir_variable *variable, const tn_word *sizes, int64_t *bytes,
                                 tn_error *error) {
  enum { SMALL = 1 << 20 };
  int d = 0;
  *bytes = tn_dtype_size(variable->dtype);
  for (; d < variable->ndim && *bytes < SMALL && sizes[d].integer > 0 && sizes[d].integer < SMALL; d++) {
    *bytes *= sizes[d].integer;
  }
  if (d == variable->ndim) return TN_OK;
  int64_t shape[TN_MAX_DIMS];
  for (d = 0; d < variable->ndim; d++) shape[d] = sizes[d].integer;
  tn_tensor shaped;
  TN_TRY(tn_shape(&shaped, variable->dtype, shape, variable->ndim, error));
  *bytes = tn_numel(&shaped) * tn_dtype_size(shaped.dtype);
  return TN_OK;
}

tn_word tn_serve_scratch(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  const tn_ir_variable *variable = &worker->kernel->ir.variables[site->statement->result];
  int64_t bytes;
  tn_status status = measure_scratch(variable, operands, &bytes, &worker->error);
  if (status != TN_OK) return fail_at(worker, site, status);
  tn_kept_buffer *buffer = &worker->buffers[site->number];
  if (!tn_reserve_buffer(worker, buffer, bytes, 0)) return fail_at(worker, site, (tn_status)worker->status);
  for (int64_t done = 0; done < bytes && worker->status == TN_OK; done += CLEARED_BETWEEN_POLLS) {
    int64_t piece = tn_min(bytes - done, CLEARED_BETWEEN_POLLS);
    memset(buffer->data + done, 0, (size_t)piece);
    worker->fuel -= piece / BYTES_CLEARED_PER_FUEL;
    if (worker->fuel < 0) tn_serve_poll(worker, site, NULL);
  }
  return (tn_word){.pointer = buffer->data};
}

tn_word tn_serve_stack_room(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  tn_kept_buffer *buffer = operands[1].pointer;
  int64_t used = operands[0].integer - (intptr_t)buffer->data;
  if (!tn_reserve_buffer(worker, buffer, tn_max(2 * used, FIRST_STACK_BYTES), used)) {
    return fail_at(worker, site, (tn_status)worker->status);
  }
  return (tn_word){.pointer = buffer->data + used};
}

/* One element of a compute type, as the loops read and write it. */
typedef union {
  uint8_t boolean;
  int32_t int32;
  float float32;
  tn_word word;
} element;

static element to_element(tn_word value, tn_dtype type) {
  switch (type) {
  case TN_BOOL: return (element){.boolean = (uint8_t)value.integer};
  case TN_INT32: return (element){.int32 = (int32_t)value.integer};
  case TN_FLOAT32: return (element){.float32 = (float)value.real};
  default: return (element){.word = value};
  }
}

static tn_word from_element(const element *value, tn_dtype type) {
  switch (type) {
  case TN_BOOL: return (tn_word){.integer = value->boolean != 0};
  case TN_INT32: return (tn_word){.integer = value->int32};
  case TN_FLOAT32: return (tn_word){.real = value->float32};
  default: return value->word;
  }
}

tn_word tn_serve_elementwise(tn_worker *worker, const tn_site *site, const tn_word *operands) {
  const tn_ir *ir = &worker->kernel->ir;
  const tn_ir_statement *statement = site->statement;
  element inputs[TN_MAX_LOOP_INPUTS] = {0}, output = {0};
  tn_dtype type = TN_BOOL;
  for (int k = 0; k < statement->operand_count; k++) {
    type = tn_ir_operand_variable(ir, statement, k)->dtype;
    inputs[k] = to_element(operands[k], type);
  }
  bool divides = tn_ir_elementwise_ops[statement->detail].promotion == TN_PROMOTE_DIVIDE;
  if (divides && !tn_ir_is_float(type) && operands[1].integer == 0) {
    return fail_at(worker, site, tn_fail(&worker->error, "integer division by zero"));
  }
  tn_elementwise_loop(statement->detail, type)(&output, &inputs[0], &inputs[1], &inputs[2], &inputs[3], 1);
  return from_element(&output, ir->variables[statement->result].dtype);
}
