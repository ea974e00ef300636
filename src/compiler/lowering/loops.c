/* Lowers loops. A slot that a loop changes has one phi, which holds its value at the start of each iteration and after
   the loop, in all the loop's versions. */
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/vectorizer.h"

#define USUAL_ITERATIONS 8.0
#define FALLBACK_SHARE (1.0 / 16)
#define HIGHEST_FREQUENCY 1e100

enum { MOST_UNROLLED_TURNS = 16, LARGEST_UNROLLED = 320 }; /* the second counts statements */

/* Gives more than LARGEST_UNROLLED for a loop that is not to be unrolled. */
static int unrolled_size(const tn_ir *ir, const tn_ir_statement *statement) {
  const int too_large = LARGEST_UNROLLED + 1;
  int first = tn_ir_number(ir, statement) + 1, size = 1;
  if (statement->op == TN_IR_loop || statement->flags != 0 || statement->end - first > LARGEST_UNROLLED)
    return too_large;
  int64_t turns = 1;
  if (statement->op == TN_IR_for) {
    const tn_ir_variable *count = tn_ir_operand_variable(ir, statement, 0);
    turns = count->kind == TN_IR_CONSTANT ? count->constant.integer : 0;
    if (turns < 1 || turns > MOST_UNROLLED_TURNS) return too_large;
  }
  for (int s = first; s < statement->end && size < too_large; s = ir->statements[s].end) {
    size += (int)turns * unrolled_size(ir, &ir->statements[s]);
  }
  return size < too_large ? size : too_large;
}

int tn_unrolled_count(const tn_ir *ir, const tn_ir_statement *statement) {
  if (statement->op != TN_IR_for || unrolled_size(ir, statement) > LARGEST_UNROLLED) return 0;
  return (int)tn_ir_operand_variable(ir, statement, 0)->constant.integer;
}

bool tn_holds_loop(const tn_ir *ir, const tn_ir_statement *statement, tn_ir_opcode op) {
  for (int s = tn_ir_number(ir, statement) + 1; s < statement->end; s++) {
    if (ir->statements[s].op != op) continue;
    if (tn_unrolled_count(ir, &ir->statements[s]) == 0) return true;
    s = ir->statements[s].end - 1;
  }
  return false;
}

typedef struct {
  const tn_ir_statement *statement;
  tn_exit exit;
  tn_nest nest;
  tn_numbers private_slots; /* those that each iteration of a parallel loop starts afresh */
  tn_node **private_values;
  tn_node *counter, *end; /* of a `for` */
} loop;

static bool is_reduced(const tn_lowering *l, const tn_ir_statement *statement, int slot) {
  tn_count_steps(l->builder.compilation, statement->operand_count);
  for (int k = 1; k < statement->operand_count; k++) {
    if (l->facts[tn_ir_operand(l->ir, statement, k)].first_slot == slot) return true;
  }
  return false;
}

static void open_loop(tn_lowering *l, const tn_ir_statement *statement, loop *self) {
  tn_builder *b = &l->builder;
  tn_numbers changed = tn_changed_slots(l, statement), carried = {0, changed.items};
  *self = (loop){.statement = statement};
  self->private_slots.items = tn_temporary(b->compilation, (size_t)changed.count, sizeof(int));
  for (int i = 0; i < changed.count; i++) {
    bool is_private = statement->flags & TN_IR_PARALLEL && !is_reduced(l, statement, changed.items[i]);
    tn_numbers *list = is_private ? &self->private_slots : &carried;
    list->items[list->count++] = changed.items[i];
  }
  self->private_values = tn_read_slots(l, self->private_slots);
  tn_node **initial = tn_read_slots(l, carried), **phis = tn_read_slots(l, carried);
  for (int i = 0; i < carried.count; i++) {
    phis[i] = tn_new_phi(b, initial[i]->value_class);
    phis[i]->depth++;
  }
  tn_assign_phis(b, carried.count, phis, initial);
  self->exit = (tn_exit){.outer = l->exit,
                         .statement = statement,
                         .depth = tn_depth(b),
                         .label = tn_new_label(b),
                         .slots = carried,
                         .phis = phis};
  l->exit = &self->exit;
}

/* The loop's invariants will go before the jump to its header. */
static void open_preheader(tn_builder *b, loop *self, tn_node *header) {
  self->nest = (tn_nest){b->nest, tn_depth(b) + 1, tn_jump(b, header), tn_open_scope(b), NULL};
}

static void lower_iterations(tn_lowering *l, loop *self, tn_node *header) {
  tn_builder *b = &l->builder;
  const tn_exit *exit = &self->exit;
  double frequency = b->frequency;
  int64_t nodes_before = b->node_count;
  tn_scope *scope = tn_open_scope(b);
  b->nest = &self->nest;
  b->epoch++;
  if (frequency < HIGHEST_FREQUENCY) b->frequency *= USUAL_ITERATIONS;
  tn_place_label(b, header);
  header->is_loop = true;
  header->is_innermost_loop =
      !tn_holds_loop(l->ir, self->statement, TN_IR_for) && !tn_holds_loop(l->ir, self->statement, TN_IR_loop);
  tn_write_slots(l, exit->slots, exit->phis);
  tn_write_slots(l, self->private_slots, self->private_values);
  if (self->counter) *tn_slots_of(l, self->statement->result) = self->counter;
  l->lower_body(l, tn_ir_number(l->ir, self->statement) + 1, self->statement->end);
  if (b->is_reached) {
    tn_assign_phis(b, exit->slots.count, exit->phis, tn_read_slots(l, exit->slots));
    tn_close_iteration(b, self->counter, 1, self->end, b->node_count - nodes_before, header);
    tn_jump(b, self->counter ? exit->label : header);
  }
  scope->is_closed = true;
  b->scope = self->nest.outer_scope;
  b->nest = self->nest.outer;
  b->frequency = frequency;
}

static void close_loop(tn_lowering *l, loop *self, tn_scope *outer) {
  tn_builder *b = &l->builder;
  const tn_exit *exit = &self->exit;
  self->nest.outer_scope->is_closed = true;
  b->scope = outer;
  b->epoch++;
  l->exit = exit->outer;
  l->has_left_rarely = false;
  for (int i = 0; i < exit->slots.count; i++) exit->phis[i]->depth--;
  tn_write_slots(l, exit->slots, exit->phis);
  tn_write_slots(l, self->private_slots, self->private_values);
  if (self->counter || exit->is_used) tn_place_label(b, exit->label);
}

void tn_lower_loop(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_scope *outer = b->scope;
  tn_node *header = tn_new_label(b);
  loop self;
  open_loop(l, statement, &self);
  open_preheader(b, &self, header);
  lower_iterations(l, &self, header);
  close_loop(l, &self, outer);
}

/* Lowers the body without the checks that can be hoisted, and again with them if any were. */
static void lower_versions(tn_lowering *l, loop *self, tn_node *first, tn_node *header) {
  tn_builder *b = &l->builder;
  tn_assumptions *assumptions = tn_temporary(b->compilation, 1, sizeof *assumptions);
  *assumptions = (tn_assumptions){.counter = self->counter, .first = first, .end = self->end};
  self->nest.assumptions = assumptions;
  lower_iterations(l, self, header);
  tn_node *end = b->before, *entry = self->nest.preheader;
  if (b->compilation->has_vectors) tn_vectorize(b, &self->nest, header, self->exit.label);
  self->nest.assumptions = NULL;
  if (assumptions->guard_count == 0) return;

  tn_node *fallback = tn_new_label(b);
  b->before = entry;
  tn_branch_unless_all(b, assumptions->guards, assumptions->guard_count, fallback);
  b->before = end;
  double frequency = b->frequency;
  b->frequency *= FALLBACK_SHARE;
  /* What only this version needs is computed after the guards. */
  tn_scope *shared = b->scope;
  tn_place_label(b, fallback);
  tn_node *checked_header = tn_new_label(b);
  open_preheader(b, self, checked_header);
  lower_iterations(l, self, checked_header);
  shared->is_closed = true;
  for (tn_node *node = fallback; node != end; node = node->next) node->is_cold = true;
  b->frequency = frequency;
}

void tn_lower_for(tn_lowering *l, const tn_ir_statement *statement, tn_node *first, tn_node *end) {
  tn_builder *b = &l->builder;
  tn_scope *outer = b->scope;
  tn_node *is_empty = tn_compare(b, TN_AT_MOST, end, first), *header = tn_new_label(b);
  if (tn_is_integer(is_empty, 1)) return;
  loop self;
  open_loop(l, statement, &self);
  tn_branch(b, is_empty, self.exit.label);
  self.end = end;
  self.counter = tn_new_phi(b, TN_INTEGER_VALUE);
  self.counter->depth++;
  self.counter->bound = end;
  tn_assign_phis(b, 1, &self.counter, &first);
  open_preheader(b, &self, header);
  if (tn_holds_loop(l->ir, statement, TN_IR_for)) lower_iterations(l, &self, header);
  else lower_versions(l, &self, first, header);
  close_loop(l, &self, outer);
}
