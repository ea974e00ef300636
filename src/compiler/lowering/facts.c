#include "compiler/lowering/facts.h"

enum { DEEPEST_TRUTH = 4 };

/* Whether the truth compares an AND or an OR with 0, and so is that or its negation. */
static bool tests_combination(const tn_node *truth) {
  return truth->op == TN_NODE_COMPARE && truth->condition <= TN_NOT_EQUAL && tn_is_integer(truth->operands[1], 0) &&
         truth->operands[0]->is_truth;
}

static bool is_known(const tn_builder *b, const tn_node *truth) {
  return truth->true_in && tn_is_open(b, truth->true_in);
}

static void learn(tn_builder *b, tn_node *truth, bool sense, int depth) {
  tn_node *holds = sense ? truth : tn_negation(b, truth);
  if (tn_is_constant(holds) || is_known(b, holds)) return;
  holds->true_in = b->scope;
  if (depth == DEEPEST_TRUTH) return;
  if (tests_combination(truth)) learn(b, truth->operands[0], sense == (truth->condition == TN_NOT_EQUAL), depth + 1);
  if (!truth->is_truth || truth->op != (sense ? TN_NODE_AND : TN_NODE_OR)) return;
  for (int k = 0; k < 2; k++) learn(b, truth->operands[k], sense, depth + 1);
}

void tn_learn(tn_builder *b, tn_node *truth, bool sense) { learn(b, truth, sense, 0); }

static tn_node *simplified(tn_builder *b, tn_node *truth, int depth) {
  if (tn_is_constant(truth)) return truth;
  if (is_known(b, truth) || is_known(b, tn_negation(b, truth))) return tn_integer_constant(b, is_known(b, truth));
  if (depth == DEEPEST_TRUTH) return truth;
  if (tests_combination(truth))
    return tn_compare(b, truth->condition, simplified(b, truth->operands[0], depth + 1), truth->operands[1]);
  if (!truth->is_truth) return truth;
  return tn_apply(b, truth->op, simplified(b, truth->operands[0], depth + 1),
                  simplified(b, truth->operands[1], depth + 1));
}

tn_node *tn_given_facts(tn_builder *b, tn_node *truth) { return simplified(b, truth, 0); }

static void branch_by_parts(tn_builder *b, tn_node *truth, bool sense, tn_node *label, int depth) {
  if (tests_combination(truth)) {
    branch_by_parts(b, truth->operands[0], sense == (truth->condition == TN_NOT_EQUAL), label, depth);
  } else if (depth < DEEPEST_TRUTH && truth->is_truth && truth->depth == tn_depth(b) &&
             truth->op == (sense ? TN_NODE_OR : TN_NODE_AND)) {
    for (int k = 0; k < 2; k++) branch_by_parts(b, truth->operands[k], sense, label, depth + 1);
  } else {
    tn_branch(b, sense ? truth : tn_negation(b, truth), label);
  }
}

void tn_branch_by_parts(tn_builder *b, tn_node *truth, bool sense, tn_node *label) {
  branch_by_parts(b, truth, sense, label, 0);
}
