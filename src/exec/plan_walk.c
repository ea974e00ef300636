#include "exec/plan_walk.h"

#include <string.h>

static void walk_tensor(tn_tensor *tensor, tn_plan_walker *walker) {
  tn_walk_structure(walker, tensor->dtype);
  tn_walk_structure(walker, tensor->flags);
  tn_walk_structure(walker, tensor->ndim);
  walker->words(walker, tensor->shape, tensor->ndim);
  walker->words(walker, tensor->strides, tensor->ndim);
}

static void walk_argument(tn_value *value, tn_plan_walker *walker) {
  tn_walk_structure(walker, value->kind);
  switch (value->kind) {
  case TN_VALUE_BOOL:
  case TN_VALUE_INTEGER:
  case TN_VALUE_FLOAT: return walker->words(walker, &value->integer, 1);
  case TN_VALUE_COMPLEX: return walker->words(walker, &value->real, 2);
  case TN_VALUE_STRING: return walker->structure(walker, value->string, strlen(value->string) + 1);
  case TN_VALUE_DTYPE: return tn_walk_structure(walker, value->dtype);
  case TN_VALUE_GENERATOR: return tn_walk_structure(walker, value->generator);
  case TN_VALUE_INTEGERS:
  case TN_VALUE_FLOATS:
    tn_walk_structure(walker, value->count);
    return walker->words(walker, (int64_t *)value->integers, value->count);
  case TN_VALUE_TENSORS:
    tn_walk_structure(walker, value->count);
    for (int i = 0; i < value->count; i++) walker->structure(walker, &(bool){value->tensors[i]}, sizeof(bool));
    return;
  case TN_VALUE_NONE:
  case TN_VALUE_TENSOR: return;
  }
}

static void walk_program(tn_program *program, tn_plan_walker *walker) {
  tn_walk_structure(walker, program->count);
  tn_walk_structure(walker, program->constant_count);
  tn_walk_structure(walker, program->by_rows);
  walker->structure(walker, program->outputs, (size_t)program->output_count * sizeof *program->outputs);
  for (int i = 0; i < program->count; i++) {
    /* Slots and segments are left out, since either way of running a program suits any sizes. */
    walker->structure(walker, &program->code[i], offsetof(tn_instruction, slot));
    walker->structure(walker, &program->code[i].opcode,
                      offsetof(tn_instruction, takes_any_rows) - offsetof(tn_instruction, opcode));
  }
  walker->words(walker, program->constants, program->constant_count * (TN_LARGEST_ELEMENT / TN_PLAN_WORD));
}

static void walk_step(tn_step *step, tn_plan_walker *walker) {
  tn_walk_structure(walker, step->kind);
  tn_walk_structure(walker, step->primitive);
  tn_walk_structure(walker, step->view_count);
  tn_walk_structure(walker, step->written_count);
  for (int i = 0; i < step->view_count; i++) {
    tn_walk_structure(walker, step->views[i].buffer);
    walker->words(walker, &step->views[i].offset, 1);
    walk_tensor(&step->views[i].tensor, walker);
  }
  for (int i = 0; step->primitive && i < TN_MAX_ARGUMENTS; i++) walk_argument(&step->args[i], walker);
  if (step->program) {
    walk_program(step->program, walker);
    walk_tensor(&step->extent, walker);
  }
  if (step->kind->walk) step->kind->walk(step, walker);
  for (int i = 0; i < step->plan_count; i++) tn_plan_walk(step->plans[i], walker);
}

void tn_plan_walk(tn_plan *plan, tn_plan_walker *walker) {
  tn_walk_structure(walker, plan->input_count);
  tn_walk_structure(walker, plan->output_count);
  for (int i = 0; i <= plan->input_count + plan->output_count; i++) walk_tensor(&plan->buffers[i].declared, walker);
  for (tn_step *step = plan->first; step; step = step->next) walk_step(step, walker);
  walker->structure(walker, &(const tn_step_kind *){NULL}, sizeof(void *)); /* where a step's kind would stand */
}
