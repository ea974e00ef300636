#include "exec/plan.h"

#include <stdlib.h>

#include "core/clock.h"
#include "core/overlap.h"

struct tn_plan_block {
  struct tn_plan_block *next;
  _Alignas(16) char memory[];
};

void *tn_plan_allocate(tn_plan *plan, size_t bytes) {
  struct tn_plan_block *block = calloc(1, sizeof *block + bytes);
  if (!block) return NULL;
  block->next = plan->blocks;
  plan->blocks = block;
  return block->memory;
}

tn_status tn_plan_open(tn_plan *plan, int input_count, int output_count, int64_t arena_bytes, tn_error *error) {
  plan->buffers = tn_plan_allocate(plan, (size_t)(1 + input_count + output_count) * sizeof *plan->buffers);
  if (!plan->buffers) return tn_out_of_memory(error);
  plan->input_count = input_count;
  plan->output_count = output_count;
  return tn_shape(&plan->buffers[TN_ARENA_BUFFER].declared, TN_UINT8, &arena_bytes, 1, error);
}

void tn_plan_close(tn_plan *plan) {
  for (struct tn_plan_block *block = plan->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
  *plan = (tn_plan){0};
}

static bool lies_within(const tn_plan *plan, const tn_buffer_view *view) {
  if (view->buffer < 0 || view->buffer > plan->input_count + plan->output_count) return false;
  tn_span span = tn_span_of(&view->tensor), room = tn_span_of(&plan->buffers[view->buffer].declared);
  return span.high == 0 || (view->offset + span.low >= room.low && view->offset + span.high <= room.high);
}

static bool program_fits(tn_context *context, const tn_step *step) {
  const tn_program *program = step->program;
  bool fits = step->view_count == program->output_count + program->input_count;
  fits &= !program->by_rows || step->extent.ndim > 0;
  for (int i = 0; fits && i < step->view_count; i++) {
    tn_tensor view;
    fits =
        tn_broadcast_to(&step->views[i].tensor, step->extent.shape, step->extent.ndim, &view, &context->error) == TN_OK;
  }
  return fits;
}

static bool primitive_fits(tn_context *context, const tn_step *step) {
  const tn_primitive *primitive = step->primitive;
  tn_tensor results[TN_MAX_RESULTS];
  if (primitive->traits & (TN_VIEW | TN_VALUE_DEPENDENT)) return false;
  if (primitive->infer(&(tn_call){context, primitive, step->args, NULL}, results) != TN_OK) return false;
  for (int i = 0; i < step->written_count; i++) {
    const tn_tensor *target = &step->views[i].tensor;
    if (target->dtype != results[i].dtype || !tn_same_shape(target, &results[i])) return false;
    if (!(primitive->traits & TN_ANY_TARGET) && !tn_same_strides(target, &results[i])) return false;
  }
  return true;
}

tn_status tn_plan_append(tn_context *context, tn_plan *plan, tn_step *step) {
  bool fits = step->program ? program_fits(context, step) : primitive_fits(context, step);
  for (int i = 0; i < step->view_count; i++) fits &= lies_within(plan, &step->views[i]);
  if (!fits) return tn_fail(&context->error, "the graph is inconsistent: a node does not fit its operands");
  for (int i = 0; i < step->view_count; i++) {
    tn_buffer *buffer = &plan->buffers[step->views[i].buffer];
    buffer->uses++;
    if (i < step->written_count && !buffer->first_writer) buffer->first_writer = step;
  }
  if (plan->last) plan->last->next = step;
  else plan->first = step;
  plan->last = step;
  return TN_OK;
}

static void bind_view(const tn_plan *plan, tn_buffer_view *view) {
  const tn_tensor *base = plan->buffers[view->buffer].bound;
  view->tensor.data = base->data + view->offset;
  view->tensor.storage = base->storage;
  view->tensor.offset = base->offset + view->offset;
}

/* The view through which the last step, a program, writes the whole of a buffer that nothing else touches. */
static const tn_buffer_view *sole_final_write(const tn_plan *plan, const tn_buffer *buffer) {
  if (buffer->uses != 1 || buffer->first_writer != plan->last || !plan->last->program) return NULL;
  const tn_buffer_view *view = plan->last->views;
  while (&plan->buffers[view->buffer] != buffer) view++;
  bool is_whole = tn_same_shape(&view->tensor, &buffer->declared) && tn_same_strides(&view->tensor, &buffer->declared);
  return is_whole && view->tensor.dtype == buffer->declared.dtype ? view : NULL;
}

bool tn_plan_can_fill(tn_plan *plan, int output, const tn_tensor *target) {
  const tn_buffer *buffer = tn_plan_output(plan, output);
  if (sole_final_write(plan, buffer)) {
    /* Any strides will do, and the earlier steps have finished reading. */
    for (int i = plan->last->written_count; i < plan->last->view_count; i++) {
      tn_buffer_view *read = &plan->last->views[i];
      if (read->buffer == TN_ARENA_BUFFER || read->buffer > plan->input_count) continue;
      bind_view(plan, read);
      if (!tn_same_elements(target, &read->tensor) && tn_may_overlap(target, &read->tensor)) return false;
    }
    return true;
  }
  if (!tn_same_strides(target, &buffer->declared) || !tn_is_aligned(target)) return false;
  for (int input = 1; input <= plan->input_count; input++) {
    if (tn_may_overlap(target, plan->buffers[input].bound)) return false;
  }
  /* A primitive may refuse its arguments, and then the target must be unchanged. */
  for (const tn_step *step = buffer->first_writer; step; step = step->next) {
    if (step->primitive && step != buffer->first_writer) return false;
  }
  return true;
}

static tn_status run_step(tn_context *context, const tn_plan *plan, tn_step *step) {
  for (int i = 0; i < step->view_count; i++) bind_view(plan, &step->views[i]);
  if (step->primitive) {
    tn_tensor results[TN_MAX_RESULTS];
    for (int i = 0; i < step->written_count; i++) tn_assign(&results[i], &step->views[i].tensor);
    return step->primitive->run(&(tn_call){context, step->primitive, step->args, NULL}, results);
  }
  const tn_tensor *operands[TN_MAX_OPERANDS];
  for (int i = 0; i < step->view_count; i++) {
    const tn_buffer_view *view = &step->views[i];
    const tn_buffer *buffer = &plan->buffers[view->buffer];
    bool may_be_target = step == plan->last && view->buffer > plan->input_count && sole_final_write(plan, buffer);
    operands[i] = may_be_target ? buffer->bound : &view->tensor;
  }
  return tn_program_run(context, step->program, step->extent.shape, step->extent.ndim, operands);
}

static tn_status bind_arena(tn_context *context, tn_plan *plan) {
  tn_buffer *arena = &plan->buffers[TN_ARENA_BUFFER];
  arena->bound = &arena->declared;
  return arena->uses > 0 ? tn_arena(context, arena->declared.shape[0], &arena->declared.data) : TN_OK;
}

tn_status tn_plan_run(tn_context *context, tn_plan *plan, bool timed) {
  TN_TRY(bind_arena(context, plan));
  for (tn_step *step = plan->first; step; step = step->next) {
    double start = timed ? tn_seconds() : 0;
    TN_TRY(tn_poll(context));
    TN_TRY(run_step(context, plan, step));
    if (timed) step->seconds = tn_seconds() - start;
  }
  return TN_OK;
}

tn_status tn_plan_warm_up(tn_context *context, tn_plan *plan) {
  TN_TRY(bind_arena(context, plan));
  tn_generator usual = context->generator, spare = {0};
  tn_status outcome = TN_OK;
  for (const tn_step *step = plan->first; step && (outcome == TN_OK || outcome == TN_INVALID); step = step->next) {
    tn_step copy = *step;
    for (int i = 0; i < TN_MAX_ARGUMENTS; i++) {
      if (copy.args[i].kind == TN_VALUE_GENERATOR) copy.args[i].generator = &spare;
    }
    outcome = tn_poll(context) ?: run_step(context, plan, &copy) ?: outcome;
  }
  context->generator = usual;
  return outcome;
}
