#include "compiler/lowering/packed.h"

enum { BUCKETS_PER_STATEMENT = 4 };

static void lower_fail(tn_lowering *l, const tn_ir_statement *statement) {
  int64_t epoch = l->builder.epoch;
  tn_lower_service(l, statement, tn_serve_failure, 0, TN_NO_VALUE);
  tn_append(&l->builder, &(tn_node){.op = TN_NODE_RETURN});
  l->builder.epoch = epoch;
  l->builder.is_reached = false;
  l->has_left_rarely = true;
}

static void lower_control(tn_lowering *l, const tn_ir_statement *statement) {
  switch (statement->op) {
  case TN_IR_if: tn_lower_if(l, statement); break;
  case TN_IR_block: tn_lower_block(l, statement, 1); break;
  case TN_IR_break: tn_lower_break(l, statement); break;
  case TN_IR_loop: tn_lower_loop(l, statement); break;
  case TN_IR_for:
    if (tn_unrolled_count(l->ir, statement) > 0) {
      tn_lower_block(l, statement, tn_unrolled_count(l->ir, statement));
    } else if (!tn_lower_packed_loop(l, statement) && !tn_outline_parallel(l, statement)) {
      tn_lower_for(l, statement, tn_integer_constant(&l->builder, 0), tn_operand_value(l, statement, 0));
    }
    break;
  default: lower_fail(l, statement); break;
  }
}

/* The ops are listed in opcodes.def by kind: arithmetic, tensors, stacks, control. */
static void lower_body(tn_lowering *l, int first, int end) {
  for (int s = first; s < end && l->builder.is_reached; s = l->ir->statements[s].end) {
    const tn_ir_statement *statement = &l->ir->statements[s];
    tn_count_steps(l->builder.compilation, 1);
    if (statement->op >= TN_IR_if) {
      l->stack_check = NULL;
      lower_control(l, statement);
      l->stack_check = NULL;
    } else if (statement->op >= TN_IR_stack) {
      tn_lower_stack_statement(l, statement);
    } else if (statement->op >= TN_IR_size || l->ir->variables[statement->result].kind == TN_IR_TENSOR) {
      tn_lower_tensor_statement(l, statement);
    } else {
      *tn_slots_of(l, statement->result) = tn_lower_arithmetic(l, statement);
    }
  }
  l->stack_check = NULL;
}

void tn_lower(tn_compilation *compilation) {
  tn_kernel *kernel = compilation->kernel;
  const tn_ir_header *header = &kernel->ir.header;
  size_t buckets = 256;
  while (buckets < (size_t)header->statement_count * BUCKETS_PER_STATEMENT) buckets *= 2;
  tn_node_table table = {tn_temporary(compilation, buckets, sizeof(tn_node *)), buckets - 1};
  tn_lowering l = {
      .builder = {.compilation = compilation, .table = &table}, .ir = &kernel->ir, .lower_body = lower_body};
  tn_open_function(&l);
  tn_open_variables(&l);
  kernel->main = l.builder.code->function;
  for (int i = 0; i < header->parameter_count; i++) kernel->argument_words = tn_receive(&l, i, kernel->argument_words);
  lower_body(&l, 0, header->statement_count);
  tn_close_function(&l.builder);
}
