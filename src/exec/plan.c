#include "exec/plan.h"

#include <stdlib.h>

#include "core/clock.h"
#include "core/overlap.h"
#include "exec/device_forms.h"
#include "exec/device_queue.h"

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

tn_plan *tn_plan_adopt(tn_plan *plan, tn_plan *inner) {
  tn_plan *moved = tn_plan_allocate(plan, sizeof *moved);
  if (!moved) return NULL;
  *moved = *inner;
  for (tn_step *step = moved->first; step; step = step->next) step->owner = moved;
  struct tn_plan_block **end = &moved->blocks;
  while (*end) end = &(*end)->next;
  *end = plan->blocks;
  plan->blocks = moved->blocks;
  moved->blocks = NULL;
  *inner = (tn_plan){0};
  return moved;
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

/* Only primitives and programs run on a device, and on the CPU only a transfer may read from one. */
static bool place_views(const tn_plan *plan, tn_step *step) {
  int device = tn_device_of(&plan->buffers[TN_ARENA_BUFFER].declared);
  bool fits = device == TN_CPU || step->kind == &tn_primitive_step || step->kind == &tn_program_step;
  bool reads_anywhere = device != TN_CPU || (step->primitive && step->primitive->traits & TN_PLACES_RESULT);
  for (int i = 0; i < step->view_count; i++) {
    int own = tn_device_of(&plan->buffers[step->views[i].buffer].declared);
    tn_set_device(&step->views[i].tensor, own);
    fits &= own == device || (reads_anywhere && i >= step->written_count);
  }
  return fits;
}

tn_status tn_plan_append(tn_context *context, tn_plan *plan, tn_step *step) {
  bool fits = step->kind->fits(context, step);
  for (int i = 0; i < step->view_count; i++) fits &= lies_within(plan, &step->views[i]);
  fits = fits && place_views(plan, step);
  if (!fits) return tn_fail(&context->error, "the graph is inconsistent: a node does not fit its operands");
  for (int i = 0; i < step->view_count; i++) {
    tn_buffer *buffer = &plan->buffers[step->views[i].buffer];
    buffer->uses++;
    if (i < step->written_count && !buffer->first_writer) buffer->first_writer = step;
  }
  step->owner = plan;
  if (plan->last) plan->last->next = plan->last_following->following = step;
  else plan->first = step;
  plan->last = plan->last_following = step;
  for (int i = 0; i < step->plan_count; i++) {
    if (!step->plans[i]->first) continue;
    plan->last_following->following = step->plans[i]->first;
    plan->last_following = step->plans[i]->last_following;
  }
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
  /* Any step but a program may fail, and then the target must be unchanged. A primitive fails before it writes. */
  for (const tn_step *step = buffer->first_writer; step; step = step->next) {
    if (!step->program && !(step->primitive && step == buffer->first_writer)) return false;
  }
  return true;
}

static tn_status run_primitive(tn_context *context, tn_step *step, tn_run_mode mode) {
  tn_tensor results[TN_MAX_RESULTS];
  for (int i = 0; i < step->written_count; i++) tn_assign(&results[i], &step->views[i].tensor);
  if (mode != TN_WARM_UP) return tn_run_anywhere(&(tn_call){context, step->primitive, step->args, NULL}, results);
  tn_generator usual = context->generator, spare = {0};
  tn_value args[TN_MAX_ARGUMENTS];
  for (int i = 0; i < TN_MAX_ARGUMENTS; i++) {
    args[i] = step->args[i];
    if (args[i].kind == TN_VALUE_GENERATOR) args[i].generator = &spare;
  }
  tn_status status = tn_run_anywhere(&(tn_call){context, step->primitive, args, NULL}, results);
  context->generator = usual;
  return status;
}

static tn_status run_program(tn_context *context, tn_step *step, tn_run_mode mode) {
  const tn_plan *plan = step->owner;
  const tn_tensor *operands[TN_MAX_OPERANDS];
  for (int i = 0; i < step->view_count; i++) {
    const tn_buffer_view *view = &step->views[i];
    const tn_buffer *buffer = &plan->buffers[view->buffer];
    bool may_be_target = step == plan->last && view->buffer > plan->input_count && sole_final_write(plan, buffer);
    operands[i] = may_be_target ? buffer->bound : &view->tensor;
  }
  return tn_program_run(context, step->program, step->extent.shape, step->extent.ndim, operands);
}

const tn_step_kind tn_primitive_step = {primitive_fits, run_primitive, NULL};
const tn_step_kind tn_program_step = {program_fits, run_program, NULL};

tn_status tn_plan_run_nested(tn_context *context, const tn_plan *plan, tn_run_mode mode) {
  tn_status outcome = TN_OK;
  int device = tn_device_of(&plan->buffers[TN_ARENA_BUFFER].declared);
  for (tn_step *step = plan->first; step; step = step->next) {
    double start = mode == TN_RUN_TIMED ? tn_seconds() : 0;
    TN_TRY(tn_poll(context));
    for (int i = 0; i < step->view_count; i++) bind_view(plan, &step->views[i]);
    tn_status status = step->kind->run(context, step, mode);
    if (status == TN_OK && mode == TN_RUN_TIMED && device != TN_CPU) status = tn_finish_device_work(context, device);
    if (status == TN_INVALID && mode == TN_WARM_UP) outcome = status;
    else if (status != TN_OK) return status;
    if (mode != TN_RUN_TIMED) continue;
    step->seconds += tn_seconds() - start;
    step->runs++;
  }
  return outcome;
}

/* A primitive's form for a device may run other plans, so there each run has an arena of its own. */
static tn_status run_on_device(tn_context *context, tn_plan *plan, tn_run_mode mode) {
  tn_tensor *arena = &plan->buffers[TN_ARENA_BUFFER].declared;
  if (arena->storage) return tn_fail(&context->error, "a compiled function was called while it ran");
  TN_TRY(tn_allocate(context, arena));
  tn_status status = tn_plan_run_nested(context, plan, mode);
  tn_release(arena);
  return status;
}

tn_status tn_plan_run(tn_context *context, tn_plan *plan, tn_run_mode mode) {
  tn_buffer *arena = &plan->buffers[TN_ARENA_BUFFER];
  arena->bound = &arena->declared;
  for (tn_step *step = plan->first; step && mode == TN_RUN_TIMED; step = step->following) {
    step->seconds = 0;
    step->runs = 0;
  }
  if (tn_device_of(&arena->declared) != TN_CPU) return run_on_device(context, plan, mode);
  if (arena->uses > 0) TN_TRY(tn_arena(context, arena->declared.shape[0], &arena->declared.data));
  return tn_plan_run_nested(context, plan, mode);
}
