/* Lowers stacks. The top is an ordinary value, and so lives in a register. A run of pushes shares one check for room,
   and a run of pops one check for depth. */
#include "compiler/lowering/lowering.h"

enum { ITEM = sizeof(tn_word) };

static void lower_stack(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_node **stack = tn_slots_of(l, statement->result);
  tn_node *buffers = tn_load(b, TN_INT64, l->worker, offsetof(tn_worker, buffers));
  int64_t number = b->compilation->kernel->buffer_count++;
  stack[TN_STACK_BUFFER] = tn_apply_to_constant(b, TN_NODE_ADD, buffers, number * (int64_t)sizeof(tn_kept_buffer));
  stack[TN_STACK_TOP] = tn_load(b, TN_INT64, stack[TN_STACK_BUFFER], offsetof(tn_kept_buffer, data));
}

static void lower_push(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_node **stack = tn_operand_slots(l, statement, 0), *value = tn_operand_value(l, statement, 1);
  int64_t offset;
  tn_node *base = tn_split_constant(b, stack[TN_STACK_TOP], &offset);
  if (base->op != TN_NODE_STACK_ROOM || offset + ITEM > TN_STACK_ROOM) {
    base = tn_append(b, &(tn_node){.op = TN_NODE_STACK_ROOM,
                                   .value_class = TN_INTEGER_VALUE,
                                   .site = tn_new_site(b, tn_serve_stack_room, statement, 0),
                                   TN_OPERANDS(stack[TN_STACK_TOP], stack[TN_STACK_BUFFER])});
    offset = 0;
  }
  tn_append(b, &(tn_node){.op = TN_NODE_STORE,
                          .dtype = tn_is_float_node(value) ? TN_FLOAT64 : TN_INT64,
                          .scale = 1,
                          .offset = offset,
                          TN_OPERANDS(base, tn_integer_constant(b, 0), value)});
  b->epoch++;
  stack[TN_STACK_TOP] = tn_apply_to_constant(b, TN_NODE_ADD, base, offset + ITEM);
}

static void lower_pop(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_node **stack = tn_operand_slots(l, statement, 0), *check = l->stack_check;
  int64_t offset;
  tn_node *base = tn_split_constant(b, stack[TN_STACK_TOP], &offset);
  offset -= ITEM;
  if (check && check->operands[0] == base && check->operands[1] == stack[TN_STACK_BUFFER]) {
    check->offset = tn_max(check->offset, -offset);
  } else {
    l->stack_check = tn_append(b, &(tn_node){.op = TN_NODE_CHECK_STACK,
                                             .offset = -offset,
                                             .site = tn_new_site(b, tn_serve_empty_stack, statement, 0),
                                             TN_OPERANDS(base, stack[TN_STACK_BUFFER])});
  }
  stack[TN_STACK_TOP] = tn_apply_to_constant(b, TN_NODE_ADD, base, offset);
  tn_dtype type = l->ir->variables[statement->result].dtype, stored = tn_ir_is_float(type) ? TN_FLOAT64 : TN_INT64;
  *tn_slots_of(l, statement->result) = tn_convert(b, tn_load(b, stored, base, offset), stored, type);
}

void tn_lower_stack_statement(tn_lowering *l, const tn_ir_statement *statement) {
  if (statement->op == TN_IR_stack) lower_stack(l, statement);
  else if (statement->op == TN_IR_push) lower_push(l, statement);
  else lower_pop(l, statement);
}
