#include <stdlib.h>
#include <string.h>

#include "compiler/ir.h"

static tn_status check_header(const tn_ir_header *header, size_t size, tn_error *error) {
  if (header->statement_count > TN_IR_MAX_STATEMENTS || header->variable_count > TN_IR_MAX_VARIABLES) {
    return tn_fail(error, "the kernel is too large: it may have %d statements and %d variables", TN_IR_MAX_STATEMENTS,
                   TN_IR_MAX_VARIABLES);
  }
  if (header->parameter_count > TN_IR_MAX_PARAMETERS) {
    return tn_fail(error, "a kernel may take and capture %d values, not %d", TN_IR_MAX_PARAMETERS,
                   header->parameter_count);
  }
  bool has_counts = header->parameter_count >= 0 && header->variable_count >= header->parameter_count &&
                    header->statement_count >= 0 && header->operand_count >= 0 && header->name >= 0 &&
                    header->text_bytes > header->name;
  size_t expected = sizeof *header + (size_t)header->variable_count * sizeof(tn_ir_variable) +
                    (size_t)header->statement_count * sizeof(tn_ir_statement) +
                    (size_t)header->operand_count * sizeof(int32_t) + (size_t)header->text_bytes;
  return has_counts && size == expected ? TN_OK : tn_fail(error, "invalid kernel IR: its counts do not fit its size");
}

static bool is_view(const tn_ir *ir, const tn_ir_statement *statement) {
  return (statement->op == TN_IR_move || statement->op == TN_IR_row) &&
         ir->variables[statement->result].kind == TN_IR_TENSOR;
}

/* Spreads `is_written` from each variable that is stored through to those that it was made from. */
static tn_status find_written(tn_ir *ir, tn_error *error) {
  int variables = ir->header.variable_count, statements = ir->header.statement_count, pending_count = 0;
  int *last_view = calloc(2 * (size_t)variables + (size_t)statements + 1, sizeof *last_view);
  if (!last_view) return tn_out_of_memory(error);
  int *pending = last_view + variables, *earlier_view = pending + variables; /* views are numbered from 1 */
  for (int s = 0; s < statements; s++) {
    const tn_ir_statement *statement = &ir->statements[s];
    if (is_view(ir, statement)) {
      earlier_view[s + 1] = last_view[statement->result];
      last_view[statement->result] = s + 1;
    } else if (statement->op == TN_IR_store || statement->op == TN_IR_accumulate) {
      int target = tn_ir_operand(ir, statement, 0);
      if (!ir->is_written[target]) pending[pending_count++] = target;
      ir->is_written[target] = true;
    }
  }
  while (pending_count > 0) {
    for (int view = last_view[pending[--pending_count]]; view != 0; view = earlier_view[view]) {
      int source = tn_ir_operand(ir, &ir->statements[view - 1], 0);
      if (!ir->is_written[source]) pending[pending_count++] = source;
      ir->is_written[source] = true;
    }
  }
  free(last_view);
  return TN_OK;
}

tn_status tn_ir_open(const char *bytes, size_t size, tn_ir *ir, tn_error *error) {
  *ir = (tn_ir){0};
  if (size < sizeof ir->header || bytes[size - 1] != '\0') return tn_fail(error, "invalid kernel IR: it is cut short");
  memcpy(&ir->header, bytes, sizeof ir->header);
  TN_TRY(check_header(&ir->header, size, error));
  char *copy = ir->memory = calloc(1, size + (size_t)ir->header.variable_count);
  if (!copy) return tn_out_of_memory(error);
  memcpy(copy, bytes, size);
  ir->variables = (const tn_ir_variable *)(copy + sizeof ir->header);
  ir->statements = (const tn_ir_statement *)(ir->variables + ir->header.variable_count);
  ir->operands = (const int32_t *)(ir->statements + ir->header.statement_count);
  ir->texts = (const char *)(ir->operands + ir->header.operand_count);
  ir->is_written = (bool *)(copy + size);
  TN_TRY(tn_ir_verify(ir, error));
  TN_TRY(tn_ir_verify_lifetimes(ir, error));
  return find_written(ir, error);
}

void tn_ir_close(tn_ir *ir) {
  free(ir->memory);
  *ir = (tn_ir){0};
}
