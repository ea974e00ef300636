/* Lowers the program's body to the main function, and the body of a parallel loop to a function of its own. */
#include "compiler/lowering/lowering.h"

enum { MOST_OUTLINED = 2, MOST_CAPTURED_WORDS = 1 << 10 };

#define UNKNOWN_COST ((int64_t)1 << 40)

void tn_open_function(tn_lowering *l) {
  tn_builder *b = &l->builder;
  tn_compilation *compilation = b->compilation;
  tn_lowered *code = tn_temporary(compilation, 1, sizeof *code);
  code->ends = (tn_node){.op = TN_NODE_LABEL, .previous = &code->ends, .next = &code->ends};
  code->function = tn_permanent(compilation, 1, sizeof *code->function);
  code->next = compilation->functions;
  compilation->functions = code;
  *b = (tn_builder){.compilation = compilation, .table = b->table, .code = code, .before = &code->ends, .frequency = 1};
  tn_open_scope(b);
  tn_place_label(b, tn_new_label(b));
  l->worker = tn_append(b, &(tn_node){.op = TN_NODE_WORKER, .value_class = TN_INTEGER_VALUE});
  l->exit = NULL;
}

void tn_close_function(tn_builder *b) {
  if (b->is_reached) tn_append(b, &(tn_node){.op = TN_NODE_RETURN});
}

int tn_receive(tn_lowering *l, int variable, int word) {
  tn_builder *b = &l->builder;
  const tn_ir_variable *v = &l->ir->variables[variable];
  tn_node *arguments = tn_load(b, TN_INT64, l->worker, offsetof(tn_worker, arguments));
  tn_dtype dtype = v->kind == TN_IR_SCALAR && tn_ir_is_float(v->dtype) ? TN_FLOAT64 : TN_INT64;
  for (int k = 0; k < tn_words_of(v); k++) {
    tn_slots_of(l, variable)[k] = tn_load(b, dtype, arguments, word++ * (int64_t)sizeof(tn_word));
  }
  if (v->kind == TN_IR_TENSOR) (*tn_slots_of(l, variable))->region = l->worker;
  tn_fix_unit_stride(l, variable);
  return word;
}

/* A constant needs no passing, and neither does a tensor that is not assigned yet. The loop makes its own stacks. */
static bool is_passed(const tn_lowering *l, int variable) {
  const tn_ir_variable *v = &l->ir->variables[variable];
  bool is_constant = true;
  for (int k = 0; k < tn_words_of(v); k++) is_constant &= tn_is_constant(tn_slots_of(l, variable)[k]);
  return v->kind != TN_IR_STACK && !is_constant;
}

static void lower_parallel_function(tn_lowering outer, const tn_ir_statement *statement, tn_numbers variables,
                                    tn_parallel_loop *loop) {
  tn_lowering *l = &outer;
  tn_builder *b = &l->builder;
  tn_open_function(l);
  l->outlined++;
  loop->function = b->code->function;
  loop->tensors = tn_permanent(b->compilation, (size_t)variables.count, sizeof *loop->tensors);
  for (int i = 0, word = 0; i < variables.count; i++) {
    int variable = variables.items[i];
    tn_ir_kind kind = l->ir->variables[variable].kind;
    if (kind == TN_IR_STACK) tn_reset_variable(l, variable);
    if (!is_passed(l, variable)) continue;
    if (kind == TN_IR_TENSOR) loop->tensors[loop->tensor_count++] = (tn_shared_tensor){variable, word};
    word = tn_receive(l, variable, word);
  }
  tn_node *first = tn_load(b, TN_INT64, l->worker, offsetof(tn_worker, first));
  tn_lower_for(l, statement, first, tn_load(b, TN_INT64, l->worker, offsetof(tn_worker, end)));
  tn_close_function(b);
  bool has_loop = tn_holds_loop(l->ir, statement, TN_IR_for) || tn_holds_loop(l->ir, statement, TN_IR_loop);
  atomic_init(&loop->cost, has_loop ? UNKNOWN_COST : b->node_count / 2);
}

/* Inside another parallel loop, one is worth a call only if its iterations are loops themselves. */
static bool may_share(const tn_lowering *l, const tn_ir_statement *statement) {
  if (statement->flags != TN_IR_PARALLEL || statement->operand_count > 1 || l->outlined == MOST_OUTLINED) return false;
  return l->outlined == 0 || tn_holds_loop(l->ir, statement, TN_IR_for);
}

bool tn_outline_parallel(tn_lowering *l, const tn_ir_statement *statement) {
  if (!may_share(l, statement)) return false;
  tn_builder *b = &l->builder;
  tn_numbers variables = tn_outside_variables(l, statement), slots = {0};
  size_t words = 0;
  for (int i = 0; i < variables.count; i++) words += (size_t)tn_words_of(&l->ir->variables[variables.items[i]]);
  slots.items = tn_temporary(b->compilation, words, sizeof *slots.items);
  tn_node **operands = tn_temporary(b->compilation, 1 + words, sizeof(tn_node *));
  int count = 0;
  operands[count++] = tn_operand_value(l, statement, 0);
  for (int i = 0; i < variables.count; i++) {
    int variable = variables.items[i];
    bool passes = is_passed(l, variable);
    for (int k = 0; k < tn_words_of(&l->ir->variables[variable]); k++) {
      slots.items[slots.count++] = l->facts[variable].first_slot + k;
      if (passes) operands[count++] = tn_slots_of(l, variable)[k];
    }
  }
  if (count > MOST_CAPTURED_WORDS) return false;
  tn_node **before = tn_read_slots(l, slots);
  tn_site *site = tn_new_site(b, tn_serve_parallel, statement, 0);
  site->loop = tn_permanent(b->compilation, 1, sizeof *site->loop);
  lower_parallel_function(*l, statement, variables, site->loop);
  tn_write_slots(l, slots, before);
  tn_call_service(b, site, TN_NO_VALUE, count, operands);
  b->compilation->kernel->is_parallel = true;
  return true;
}
