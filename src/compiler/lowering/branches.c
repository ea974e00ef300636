/* Lowers `if`, `block` and `break`. Where paths meet, a slot whose values differ gets a phi. */
#include "compiler/lowering/bounds.h"
#include "compiler/lowering/facts.h"
#include "compiler/lowering/lowering.h"

enum { MOST_SPECULATED = 8 }; /* nodes, in an `if` that becomes selects */

#define COLD_SHARE (1.0 / 64)

typedef struct tn_edge {
  struct tn_edge *next;
  tn_node *jump;
  tn_node **values; /* of the exit's slots */
} tn_edge;

static tn_exit new_exit(tn_lowering *l, const tn_ir_statement *statement) {
  return (tn_exit){.outer = l->exit,
                   .statement = statement,
                   .depth = tn_depth(&l->builder),
                   .label = tn_new_label(&l->builder),
                   .slots = tn_changed_slots(l, statement)};
}

static tn_edge *take_edge(tn_lowering *l, tn_exit *exit) {
  if (!l->builder.is_reached) return NULL;
  tn_edge *edge = tn_temporary(l->builder.compilation, 1, sizeof *edge);
  *edge = (tn_edge){exit->edges, tn_jump(&l->builder, exit->label), tn_read_slots(l, exit->slots)};
  return exit->edges = edge;
}

static void meet(tn_lowering *l, const tn_exit *exit) {
  tn_builder *b = &l->builder;
  if (!exit->edges) return;
  tn_node *end = b->before;
  for (int i = 0; i < exit->slots.count; i++) {
    tn_node *value = exit->edges->values[i];
    bool is_shared = tn_is_in_scope(b, value);
    for (const tn_edge *edge = exit->edges; edge; edge = edge->next) is_shared &= edge->values[i] == value;
    if (!is_shared) value = tn_new_phi(b, value->value_class);
    for (const tn_edge *edge = exit->edges; edge && !is_shared; edge = edge->next) {
      b->before = edge->jump;
      tn_assign_phis(b, 1, &value, &edge->values[i]);
    }
    l->slots[exit->slots.items[i]] = value;
  }
  b->before = end;
  tn_place_label(b, exit->label);
}

void tn_lower_break(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_exit *exit = l->exit;
  while (exit->statement != &l->ir->statements[statement->detail]) exit = exit->outer;
  exit->is_used = true;
  l->has_left_rarely = exit->depth < tn_depth(b);
  if (b->nest && b->nest->assumptions) b->nest->assumptions->may_have_left = true;
  if (exit->phis) {
    tn_assign_phis(b, exit->slots.count, exit->phis, tn_read_slots(l, exit->slots));
    tn_jump(b, exit->label);
  } else {
    take_edge(l, exit);
  }
}

/* Whether a `break` so far goes further than the present statement, within the innermost loop. */
static bool may_have_left_iteration(const tn_lowering *l) {
  const tn_exit *exit = l->exit;
  while (!exit->is_used && !exit->phis) exit = exit->outer;
  return exit->is_used;
}

void tn_lower_block(tn_lowering *l, const tn_ir_statement *statement, int turns) {
  tn_builder *b = &l->builder;
  tn_exit exit = new_exit(l, statement);
  tn_scope *outer = b->scope, *inner = tn_open_scope(b);
  l->exit = &exit;
  for (int turn = 0; turn < turns && b->is_reached; turn++) {
    if (statement->result != TN_IR_NONE) *tn_slots_of(l, statement->result) = tn_integer_constant(b, turn);
    l->lower_body(l, tn_ir_number(l->ir, statement) + 1, statement->end);
  }
  l->exit = exit.outer;
  b->scope = outer;
  if (b->nest && b->nest->assumptions) b->nest->assumptions->may_have_left = may_have_left_iteration(l);
  if (!exit.is_used) {
    inner->joined = outer;
    return;
  }
  take_edge(l, &exit);
  inner->is_closed = true;
  meet(l, &exit);
}

typedef struct {
  tn_node *truth;
  bool sense; /* the value that `truth` has in it */
  tn_node *label, *last;
  tn_scope *scope;
  tn_edge *edge; /* NULL unless it reaches the end of the `if` */
  bool is_rare;
} arm;

static bool ends_in(const tn_ir *ir, int first, int end, tn_ir_opcode op) {
  int last = first;
  for (int s = first; s < end; s = ir->statements[s].end) last = s;
  return first < end && ir->statements[last].op == op;
}

static void lower_arm(tn_lowering *l, arm *self, tn_exit *exit, int first, int end, double share) {
  tn_builder *b = &l->builder;
  tn_scope *outer = b->scope;
  double frequency = b->frequency;
  self->scope = tn_open_scope(b);
  b->frequency *= share;
  tn_place_label(b, self->label);
  tn_learn(b, self->truth, self->sense);
  l->lower_body(l, first, end);
  self->is_rare = !b->is_reached && l->has_left_rarely;
  self->edge = take_edge(l, exit);
  self->last = b->before->previous;
  self->scope->is_closed = true;
  b->scope = outer;
  b->frequency = frequency;
}

static void make_cold(tn_builder *b, const arm *self) {
  for (tn_node *node = self->label; node != self->last->next; node = node->next) {
    tn_count_steps(b->compilation, 1);
    node->is_cold = true;
    node->frequency *= COLD_SHARE;
  }
}

/* Counts the arm's nodes, if it is cheap and harmless to run them all needlessly. */
static int speculation_cost(const arm *self) {
  int cost = 0;
  for (const tn_node *node = self->label->next; node != self->last && cost <= MOST_SPECULATED; node = node->next) {
    bool is_slow = node->op == TN_NODE_CALL || node->op == TN_NODE_QUOTIENT || node->op == TN_NODE_FLOAT_DIV ||
                   node->op == TN_NODE_SQRT;
    cost += tn_is_pure_node(node) && !is_slow ? node->op != TN_NODE_COMPARE : MOST_SPECULATED + 1;
  }
  return cost;
}

/* Replaces a small `if` by selects, which cannot be mispredicted and can be vectorised. */
static bool convert_to_selects(tn_lowering *l, const tn_exit *exit, tn_node *truth, const arm *arms,
                               const tn_node *before_branches) {
  tn_builder *b = &l->builder;
  if (!arms[0].edge || !arms[1].edge) return false;
  int cost = speculation_cost(&arms[0]) + speculation_cost(&arms[1]);
  for (int i = 0; i < exit->slots.count; i++) cost += arms[0].edge->values[i] != arms[1].edge->values[i];
  if (cost > MOST_SPECULATED) return false;
  for (tn_node *node = before_branches->next; node != arms[0].label; node = node->next) {
    if (!tn_is_pure_node(node)) tn_remove_node(node);
  }
  for (int k = 0; k < 2; k++) {
    /* The arm's scope stays closed, since its facts no longer hold. */
    for (tn_node *node = arms[k].label->next; node != arms[k].last; node = node->next) node->scope = b->scope;
    tn_remove_node(arms[k].label);
    tn_remove_node(arms[k].last);
  }
  b->is_reached = true;
  for (int i = 0; i < exit->slots.count; i++) {
    l->slots[exit->slots.items[i]] = tn_select_node(b, truth, arms[0].edge->values[i], arms[1].edge->values[i]);
  }
  return true;
}

void tn_lower_if(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_node *truth = tn_given_facts(b, tn_operand_value(l, statement, 0));
  int bounds[] = {tn_ir_number(l->ir, statement) + 1, statement->middle, statement->end};
  bool fails[] = {ends_in(l->ir, bounds[0], bounds[1], TN_IR_fail), ends_in(l->ir, bounds[1], bounds[2], TN_IR_fail)};
  bool is_check = fails[0] || fails[1];
  if (is_check && tn_assume(b, fails[0] ? tn_negation(b, truth) : truth)) truth = tn_integer_constant(b, !fails[0]);
  if (tn_is_constant(truth)) {
    int taken = tn_is_integer(truth, 0);
    l->lower_body(l, bounds[taken], bounds[taken + 1]);
    return;
  }
  tn_exit exit = new_exit(l, statement);
  tn_node **before = tn_read_slots(l, exit.slots);
  arm arms[2] = {{.truth = truth, .sense = true, .label = tn_new_label(b)}, {.truth = truth, .label = tn_new_label(b)}};
  /* An arm that leaves is likely to be cold, and the vectoriser needs every branch to go aside to that one. */
  bool goes_aside_if =
      is_check ? !fails[1] : truth->op != TN_NODE_AND || ends_in(l->ir, bounds[0], bounds[1], TN_IR_break);
  tn_node *before_branches = b->before->previous;
  tn_branch_by_parts(b, truth, goes_aside_if, arms[!goes_aside_if].label);
  tn_jump(b, arms[goes_aside_if].label);

  tn_assumptions *assumptions = b->nest && !is_check ? b->nest->assumptions : NULL;
  if (assumptions) assumptions->conditions++;
  for (int k = 0; k < 2; k++) {
    tn_write_slots(l, exit.slots, before);
    lower_arm(l, &arms[k], &exit, bounds[k], bounds[k + 1], is_check ? 1 : 0.7);
  }
  if (assumptions) assumptions->conditions--;

  if (convert_to_selects(l, &exit, truth, arms, before_branches)) return;
  for (int k = 0; k < 2; k++) {
    if (arms[k].is_rare && !arms[!k].is_rare) make_cold(b, &arms[k]);
    if (arms[k].edge && !arms[!k].edge) arms[k].scope->joined = b->scope;
  }
  l->has_left_rarely = arms[0].is_rare && arms[1].is_rare;
  meet(l, &exit);
}
