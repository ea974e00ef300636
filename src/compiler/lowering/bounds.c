#include "compiler/lowering/bounds.h"

/* With a count and a step below these, an index cannot wrap around between the ends of its loop. */
#define MOST_ITERATIONS ((int64_t)1 << 38)
#define LARGEST_STEP ((int64_t)1 << 23)

enum { DEEPEST_EXPRESSION = 8, GUARDS_PER_INDEX = 4 };

static bool is_invariant(const tn_builder *b, const tn_node *value) { return value->depth < tn_depth(b); }

/* Integers wrap around, so these rules are exact. */
static bool analyse(tn_builder *b, tn_node *value, tn_affine *affine, int depth) {
  tn_count_steps(b->compilation, 1);
  if (is_invariant(b, value) || value == b->nest->assumptions->counter) {
    bool is_counter = !is_invariant(b, value);
    *affine = (tn_affine){is_counter ? tn_integer_constant(b, 0) : value, tn_integer_constant(b, is_counter)};
    return true;
  }
  tn_node_op op = value->op;
  tn_affine x, y;
  if (depth == DEEPEST_EXPRESSION ||
      (op != TN_NODE_ADD && op != TN_NODE_SUB && op != TN_NODE_MUL && op != TN_NODE_SHIFT_LEFT) ||
      !analyse(b, value->operands[0], &x, depth + 1) || !analyse(b, value->operands[1], &y, depth + 1)) {
    return false;
  }
  if (op == TN_NODE_ADD || op == TN_NODE_SUB) {
    *affine = (tn_affine){tn_apply(b, op, x.base, y.base), tn_apply(b, op, x.step, y.step)};
  } else if (op == TN_NODE_MUL && tn_is_integer(x.step, 0)) {
    *affine = (tn_affine){tn_apply(b, op, y.base, x.base), tn_apply(b, op, y.step, x.base)};
  } else if (op == TN_NODE_MUL ? tn_is_integer(y.step, 0) : tn_is_constant(value->operands[1])) {
    *affine = (tn_affine){tn_apply(b, op, x.base, y.base), tn_apply(b, op, x.step, y.base)};
  } else {
    return false;
  }
  return true;
}

bool tn_is_affine(tn_builder *b, tn_node *value, tn_affine *affine) { return analyse(b, value, affine, 0); }

static void add_guard(tn_assumptions *assumptions, tn_node *guard) {
  for (int i = 0; i < assumptions->guard_count; i++) {
    if (assumptions->guards[i] == guard) return;
  }
  if (!tn_is_integer(guard, 1)) assumptions->guards[assumptions->guard_count++] = guard;
}

static tn_node *is_below(tn_builder *b, tn_node *value, int64_t limit) {
  return tn_compare(b, TN_BELOW, value, tn_integer_constant(b, limit));
}

bool tn_assume_in_range(tn_builder *b, tn_node *index, tn_node *size, tn_affine *affine) {
  tn_assumptions *assumptions = b->nest ? b->nest->assumptions : NULL;
  if (!assumptions || !tn_is_affine(b, index, affine)) return false;
  if (tn_is_integer(tn_compare(b, TN_BELOW, index, size), 1)) return true;
  if (!is_invariant(b, size) || assumptions->guard_count + GUARDS_PER_INDEX > TN_MAX_GUARDS) return false;
  bool is_fixed = tn_is_integer(affine->step, 0);
  /* A condition around an access is often there because the index is out of range at one end. */
  if (!is_fixed && index != assumptions->counter && (assumptions->conditions > 0 || assumptions->may_have_left)) {
    return false;
  }
  tn_node *at_first =
      tn_apply(b, TN_NODE_ADD, affine->base, tn_apply(b, TN_NODE_MUL, affine->step, assumptions->first));
  tn_node *starts_inside = tn_compare(b, TN_BELOW, at_first, size);
  if (tn_is_constant(at_first) && at_first->constant.integer < 0) return false;
  add_guard(assumptions, starts_inside);
  if (is_fixed) return true;
  tn_node *steps =
      tn_apply_to_constant(b, TN_NODE_SUB, tn_apply(b, TN_NODE_SUB, assumptions->end, assumptions->first), 1);
  tn_node *at_last = tn_apply(b, TN_NODE_ADD, at_first, tn_apply(b, TN_NODE_MUL, steps, affine->step));
  add_guard(assumptions, tn_compare(b, TN_BELOW, at_last, size));
  if (tn_is_integer(affine->step, 1) || tn_is_integer(affine->step, -1)) return true;
  add_guard(assumptions, is_below(b, steps, MOST_ITERATIONS));
  add_guard(assumptions,
            is_below(b, tn_apply_to_constant(b, TN_NODE_ADD, affine->step, LARGEST_STEP), 2 * LARGEST_STEP));
  return true;
}

bool tn_assume(tn_builder *b, tn_node *truth) {
  tn_assumptions *assumptions = b->nest ? b->nest->assumptions : NULL;
  if (!assumptions || tn_is_constant(truth) || !is_invariant(b, truth) || assumptions->guard_count == TN_MAX_GUARDS)
    return false;
  /* A check under a condition may be one that would fail. */
  if (assumptions->conditions > 0 || assumptions->may_have_left) return false;
  add_guard(assumptions, truth);
  return true;
}

void tn_branch_unless_all(tn_builder *b, tn_node *const *guards, int count, tn_node *label) {
  tn_node *earlier = tn_integer_constant(b, 1);
  for (int depth = 0; depth < tn_depth(b); depth++) {
    for (int i = 0; i < count; i++) {
      if (guards[i]->depth == depth) earlier = tn_apply(b, TN_NODE_AND, earlier, guards[i]);
    }
  }
  tn_branch(b, tn_negation(b, earlier), label);
  for (int i = 0; i < count; i++) {
    if (guards[i]->depth == tn_depth(b)) tn_branch(b, tn_negation(b, guards[i]), label);
  }
}
