/* Builds and tidies tile programs. */
#include "exec/program.h"

#include <string.h>

#include "kernels/cast.h"

void tn_program_begin(tn_program *program, bool by_rows) {
  program->count = program->input_count = program->output_count = program->constant_count = program->slot_count = 0;
  program->by_rows = by_rows;
  program->reduces = false;
  program->overflowed = false;
}

static bool same_work(const tn_instruction *a, const tn_instruction *b) {
  return a->opcode == b->opcode && a->loop == b->loop && a->detail == b->detail && a->dtype == b->dtype &&
         memcmp(a->inputs, b->inputs, sizeof a->inputs) == 0;
}

static int emit(tn_program *program, tn_instruction instruction) {
  for (int i = 0; i < program->count; i++) {
    if (same_work(&program->code[i], &instruction)) return i;
  }
  if (program->count == TN_MAX_REGISTERS) {
    program->overflowed = true;
    return 0;
  }
  program->code[program->count] = instruction;
  return program->count++;
}

static int emit_from(tn_program *program, int input, tn_instruction instruction) {
  instruction.inputs[0] = (int16_t)input;
  instruction.input_count = 1;
  return emit(program, instruction);
}

int tn_program_load(tn_program *program, tn_dtype dtype, tn_width width) {
  int16_t input = (int16_t)program->input_count++;
  return emit(program, (tn_instruction){.opcode = TN_LOAD, .detail = input, .dtype = dtype, .width = width});
}

int tn_program_constant(tn_program *program, const tn_value *number, tn_dtype dtype) {
  char element[TN_LARGEST_ELEMENT] = {0};
  tn_store_number(number, dtype, element);
  int16_t index = 0;
  while (index < program->constant_count && memcmp(program->constants[index], element, sizeof element) != 0) index++;
  if (index == TN_MAX_CONSTANTS) {
    program->overflowed = true;
    return 0;
  }
  if (index == program->constant_count) memcpy(program->constants[program->constant_count++], element, sizeof element);
  return emit(program, (tn_instruction){.opcode = TN_CONSTANT, .detail = index, .dtype = dtype, .width = TN_UNIFORM});
}

int tn_program_cast(tn_program *program, int input, tn_dtype dtype) {
  tn_width width = program->code[input].width;
  tn_cast_route route = tn_route_cast(program->code[input].dtype, dtype);
  for (int i = 0; i < route.count; i++) {
    tn_instruction step = {.opcode = TN_CAST, .loop = route.steps[i].loop, .dtype = route.steps[i].result};
    step.width = width;
    input = emit_from(program, input, step);
  }
  return input;
}

static int per_element(tn_program *program, int input) {
  const tn_instruction *source = &program->code[input];
  if (source->width != TN_PER_ROW) return input;
  tn_instruction broadcast = {.opcode = TN_BROADCAST, .dtype = source->dtype, .width = TN_PER_ELEMENT};
  return emit_from(program, input, broadcast);
}

int tn_program_map(tn_program *program, tn_elementwise_op op, tn_dtype compute, tn_dtype result, const int *inputs,
                   int count) {
  tn_instruction map = {
      .opcode = TN_MAP, .loop = tn_elementwise_loop(op, compute), .detail = (int16_t)op, .dtype = result};
  map.input_count = (uint8_t)count;
  for (int i = 0; i < count; i++) map.width = (uint8_t)tn_max(map.width, program->code[inputs[i]].width);
  for (int i = 0; i < count; i++) {
    map.inputs[i] = (int16_t)(map.width == TN_PER_ELEMENT ? per_element(program, inputs[i]) : inputs[i]);
  }
  return emit(program, map);
}

int tn_program_reduce(tn_program *program, tn_reduction reduction, int input) {
  tn_dtype dtype = program->code[input].dtype;
  tn_instruction reduce = {.opcode = TN_REDUCE, .detail = (int16_t)reduction, .dtype = dtype, .width = TN_PER_ROW};
  reduce.reduce = tn_reduce_loops_for(reduction, dtype)->across;
  program->reduces = true;
  return emit_from(program, per_element(program, input), reduce);
}

void tn_program_store(tn_program *program, int input, bool per_row) {
  if (program->output_count == TN_MAX_OPERANDS) program->overflowed = true;
  else program->outputs[program->output_count++] = (int16_t)(per_row ? input : per_element(program, input));
}

/* Sets each last use, and drops the work that no output needs. `readers` gets how often each register is read. */
static void trace_uses(tn_program *program, int *readers) {
  for (int i = 0; i < program->count; i++) {
    program->code[i].last_use = -1;
    readers[i] = 0;
  }
  for (int i = 0; i < program->output_count; i++) {
    program->code[program->outputs[i]].last_use = TN_MAX_REGISTERS;
    readers[program->outputs[i]]++;
  }
  for (int i = program->count - 1; i >= 0; i--) {
    tn_instruction *instruction = &program->code[i];
    if (readers[i] == 0) *instruction = (tn_instruction){.opcode = TN_UNUSED, .last_use = -1};
    for (int k = 0; k < instruction->input_count; k++) {
      if (readers[instruction->inputs[k]]++ == 0) program->code[instruction->inputs[k]].last_use = (int16_t)i;
    }
  }
}

/* The product that input `which` of `user` is, if nothing else reads it. */
static const tn_instruction *private_product(const tn_program *program, const int *readers, const tn_instruction *user,
                                             int which) {
  const tn_instruction *source = &program->code[user->inputs[which]];
  bool is_product = source->opcode == TN_MAP && source->detail == TN_ELEMENTWISE_mul;
  return is_product && source->width == user->width && readers[user->inputs[which]] == 1 ? source : NULL;
}

/* A tile's loops are bound by their stores, so folding a product into the instruction that uses it halves their cost.
 */
static void absorb_products(const tn_program *program, const int *readers, tn_instruction *user) {
  tn_elementwise_op op = user->detail;
  if (op != TN_ELEMENTWISE_add && op != TN_ELEMENTWISE_sub && op != TN_ELEMENTWISE_mul) return;
  if (tn_dtype_kind(user->dtype) != TN_KIND_FLOAT) return;
  const tn_instruction *left = private_product(program, readers, user, 0);
  const tn_instruction *right = private_product(program, readers, user, 1);
  if (!left && !right) return;
  if (left && right && op != TN_ELEMENTWISE_mul) {
    op = op == TN_ELEMENTWISE_add ? TN_ELEMENTWISE_mul_add_mul : TN_ELEMENTWISE_mul_sub_mul;
    memcpy(&user->inputs[2], right->inputs, 2 * sizeof right->inputs[0]);
    user->input_count = 4;
  } else {
    if (op == TN_ELEMENTWISE_sub) op = left ? TN_ELEMENTWISE_mul_sub : TN_ELEMENTWISE_sub_mul;
    else op = op == TN_ELEMENTWISE_add ? TN_ELEMENTWISE_mul_add : TN_ELEMENTWISE_mul_mul;
    user->inputs[2] = user->inputs[left ? 1 : 0];
    user->input_count = 3;
  }
  memcpy(user->inputs, (left ? left : right)->inputs, 2 * sizeof user->inputs[0]);
  user->detail = (int16_t)op;
  user->loop = tn_elementwise_loop(op, user->dtype);
}

/* Temporaries share as few tiles as possible, so that they stay in the first-level cache. */
static void assign_slots(tn_program *program) {
  int16_t holders[TN_MAX_REGISTERS] = {0};
  for (int i = 0; i < program->count; i++) {
    tn_instruction *instruction = &program->code[i];
    instruction->slot = TN_OWN_TILE;
    if (instruction->opcode == TN_LOAD || instruction->width == TN_UNIFORM) continue;
    int slot = 0;
    for (; slot < program->slot_count; slot++) {
      const tn_instruction *holder = &program->code[holders[slot]];
      bool in_step = instruction->opcode == TN_MAP && holder->dtype == instruction->dtype;
      if (holder->last_use < i || (holder->last_use == i && in_step)) break;
    }
    if (slot == program->slot_count) program->slot_count++;
    holders[slot] = (int16_t)i;
    instruction->slot = (int16_t)slot;
  }
}

tn_status tn_program_finish(tn_program *program, tn_error *error) {
  if (program->overflowed || program->input_count + program->output_count > TN_MAX_OPERANDS) {
    return tn_fail(error, "the fused kernel is too large");
  }
  int readers[TN_MAX_REGISTERS] = {0};
  trace_uses(program, readers);
  for (int i = 0; i < program->count; i++) {
    if (program->code[i].opcode == TN_MAP) absorb_products(program, readers, &program->code[i]);
  }
  trace_uses(program, readers);
  assign_slots(program);
  return TN_OK;
}
