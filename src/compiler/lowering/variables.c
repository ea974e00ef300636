/* Gives variables their slots, and finds which of them cross the border of a statement with a body. */
#include "compiler/lowering/lowering.h"

void tn_fix_unit_stride(tn_lowering *l, int variable) {
  const tn_ir_variable *tensor = &l->ir->variables[variable];
  if (!tensor->has_unit_stride) return;
  tn_slots_of(l, variable)[2 * tensor->ndim] = tn_integer_constant(&l->builder, tn_dtype_size(tensor->dtype));
}

/* A tensor starts with no elements, or if it is 0-d with one that belongs to nothing. */
void tn_reset_variable(tn_lowering *l, int variable) {
  const tn_ir_variable *v = &l->ir->variables[variable];
  tn_builder *b = &l->builder;
  tn_node **slots = tn_slots_of(l, variable);
  tn_value_class value_class = v->kind <= TN_IR_CONSTANT ? tn_class_of(v->dtype) : TN_INTEGER_VALUE;
  tn_node *initial = tn_constant(b, value_class, v->kind == TN_IR_CONSTANT ? v->constant : (tn_word){0});
  for (int k = 0; k < tn_words_of(v); k++) slots[k] = initial;
  if (v->kind != TN_IR_TENSOR) return;
  slots[0] = tn_integer_constant(b, (intptr_t)&b->compilation->kernel->nowhere);
  tn_fix_unit_stride(l, variable);
}

/* `homes` has the end of the body that each local variable belongs to. */
static void note_mentions(tn_lowering *l, int first, int end, int *homes) {
  const tn_ir *ir = l->ir;
  for (int s = first; s < end; s = ir->statements[s].end) {
    const tn_ir_statement *statement = &ir->statements[s];
    for (int k = 0; k <= statement->operand_count; k++) {
      bool is_result = k == statement->operand_count;
      int variable = is_result ? statement->result : tn_ir_operand(ir, statement, k);
      if (variable == TN_IR_NONE) continue;
      tn_variable_facts *facts = &l->facts[variable];
      if (facts->first_mention == TN_IR_NONE) {
        facts->first_mention = s;
        facts->is_local = is_result && variable >= ir->header.parameter_count;
        homes[variable] = statement->op == TN_IR_for ? statement->end : end;
      }
      facts->is_local &= s < homes[variable];
    }
    note_mentions(l, s + 1, statement->middle, homes);
    note_mentions(l, statement->middle, statement->end, homes);
  }
}

void tn_open_variables(tn_lowering *l) {
  tn_compilation *compilation = l->builder.compilation;
  int count = l->ir->header.variable_count, slots = 0;
  l->facts = tn_temporary(compilation, (size_t)count, sizeof *l->facts);
  l->stamp = tn_temporary(compilation, 1, sizeof *l->stamp);
  for (int i = 0; i < count; i++) {
    l->facts[i] = (tn_variable_facts){.first_slot = slots, .first_mention = TN_IR_NONE};
    slots += tn_words_of(&l->ir->variables[i]);
  }
  l->slots = tn_temporary(compilation, (size_t)slots, sizeof(tn_node *));
  for (int i = 0; i < count; i++) tn_reset_variable(l, i);
  note_mentions(l, 0, l->ir->header.statement_count, tn_temporary(compilation, (size_t)count, sizeof(int)));
}

/* Lists each variable that the statement assigns, or that it mentions, unless it is local to one of its bodies. With
   no `items` it only counts them. */
static int list_crossing(tn_lowering *l, const tn_ir_statement *outer, bool includes_reads, int *items) {
  const tn_ir *ir = l->ir;
  int first = tn_ir_number(ir, outer), count = 0, stamp = ++*l->stamp;
  tn_count_steps(l->builder.compilation, outer->end - first);
  for (int s = first; s < outer->end; s++) {
    const tn_ir_statement *statement = &ir->statements[s];
    bool changes_stack = statement->op == TN_IR_push || statement->op == TN_IR_pop;
    int operands = includes_reads ? statement->operand_count : changes_stack;
    for (int k = 0; k <= operands; k++) {
      int variable = k == operands ? statement->result : tn_ir_operand(ir, statement, k);
      if (variable == TN_IR_NONE) continue;
      tn_variable_facts *facts = &l->facts[variable];
      if (facts->stamp == stamp || (facts->is_local && facts->first_mention >= first)) continue;
      facts->stamp = stamp;
      if (items) items[count] = variable;
      count++;
    }
  }
  return count;
}

static tn_numbers crossing(tn_lowering *l, const tn_ir_statement *statement, bool includes_reads) {
  int count = list_crossing(l, statement, includes_reads, NULL);
  int *items = tn_temporary(l->builder.compilation, (size_t)count, sizeof *items);
  return (tn_numbers){list_crossing(l, statement, includes_reads, items), items};
}

tn_numbers tn_outside_variables(tn_lowering *l, const tn_ir_statement *statement) {
  return crossing(l, statement, true);
}

static bool makes_stack(const tn_lowering *l, const tn_ir_statement *outer, int variable) {
  int first = tn_ir_number(l->ir, outer);
  tn_count_steps(l->builder.compilation, outer->end - first);
  for (int s = first; s < outer->end; s++) {
    if (l->ir->statements[s].result == variable) return true;
  }
  return false;
}

tn_numbers tn_changed_slots(tn_lowering *l, const tn_ir_statement *statement) {
  tn_numbers variables = crossing(l, statement, false), slots = {0};
  size_t most = 0;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): tn_temporary never gives NULL
  for (int i = 0; i < variables.count; i++) most += (size_t)tn_words_of(&l->ir->variables[variables.items[i]]);
  slots.items = tn_temporary(l->builder.compilation, most, sizeof *slots.items);
  for (int i = 0; i < variables.count; i++) {
    int variable = variables.items[i];
    const tn_ir_variable *v = &l->ir->variables[variable];
    bool keeps_last = v->has_unit_stride || (v->kind == TN_IR_STACK && !makes_stack(l, statement, variable));
    for (int k = 0; k < tn_words_of(v) - keeps_last; k++)
      slots.items[slots.count++] = l->facts[variable].first_slot + k;
  }
  return slots;
}

tn_node **tn_read_slots(tn_lowering *l, tn_numbers slots) {
  tn_node **values = tn_temporary(l->builder.compilation, (size_t)slots.count, sizeof(tn_node *));
  for (int i = 0; i < slots.count; i++) values[i] = l->slots[slots.items[i]];
  return values;
}

void tn_write_slots(tn_lowering *l, tn_numbers slots, tn_node *const *values) {
  for (int i = 0; i < slots.count; i++) l->slots[slots.items[i]] = values[i];
}

tn_node *tn_lower_service(tn_lowering *l, const tn_ir_statement *statement, tn_service *serve, int number,
                          tn_value_class result) {
  _Static_assert((int)TN_IR_MAX_FAIL_OPERANDS <= (int)TN_MAX_DIMS, "a scratch tensor has the most operands");
  tn_node *operands[TN_MAX_DIMS];
  for (int k = 0; k < statement->operand_count; k++) operands[k] = tn_operand_value(l, statement, k);
  const tn_site *site = tn_new_site(&l->builder, serve, statement, number);
  return tn_call_service(&l->builder, site, result, statement->operand_count, operands);
}
