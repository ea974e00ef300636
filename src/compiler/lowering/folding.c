/* The pure nodes, with the simplifications that keep every bit of a result. */
#include <math.h>

#include "compiler/lowering/builder.h"

#define CLASS_integer TN_INTEGER_VALUE
#define CLASS_real TN_FLOAT_VALUE

static const tn_value_class result_classes[] = {
#define OPERATION(name, result, operands, expression) CLASS_##result,
#include "compiler/operations.def"
#undef OPERATION
};

static tn_word evaluate(tn_node_op op, tn_word a, tn_word b) {
  switch (op) {
#define OPERATION(name, result, operands, expression) \
  case TN_NODE_##name: \
    return (tn_word){.result = (expression)};
#include "compiler/operations.def"
#undef OPERATION
  default: return a;
  }
}

static bool is_zero_or_one(const tn_node *node) { return node->op == TN_NODE_COMPARE || node->is_truth; }

static bool is_commutative(tn_node_op op) {
  return op == TN_NODE_ADD || op == TN_NODE_MUL || op == TN_NODE_AND || op == TN_NODE_OR || op == TN_NODE_XOR ||
         op == TN_NODE_MIN || op == TN_NODE_MAX || op == TN_NODE_FLOAT_ADD || op == TN_NODE_FLOAT_MUL ||
         op == TN_NODE_MUL_OR_ZERO;
}

tn_node *tn_split_constant(tn_builder *b, tn_node *node, int64_t *constant) {
  bool is_sum = node->op == TN_NODE_ADD && tn_is_constant(node->operands[1]);
  *constant = is_sum ? node->operands[1]->constant.integer : tn_is_constant(node) ? node->constant.integer : 0;
  return is_sum ? node->operands[0] : tn_is_constant(node) ? tn_integer_constant(b, 0) : node;
}

static tn_node *simplify_with_integer(tn_builder *b, tn_node_op op, tn_node *x, tn_node *y) {
  int64_t value = y->constant.integer, earlier;
  switch (op) {
  case TN_NODE_ADD: {
    tn_node *rest = tn_split_constant(b, x, &earlier);
    return rest != x ? tn_apply_to_constant(b, op, rest, earlier + value) : value == 0 ? x : NULL;
  }
  case TN_NODE_SUB: return tn_apply_to_constant(b, TN_NODE_ADD, x, -value);
  case TN_NODE_MUL: return value == 0 ? y : value == 1 ? x : NULL;
  case TN_NODE_AND: return value == 0 ? y : value == -1 || (value == 1 && is_zero_or_one(x)) ? x : NULL;
  case TN_NODE_OR: return value == 0 ? x : value == 1 && is_zero_or_one(x) ? y : NULL;
  case TN_NODE_XOR:
  case TN_NODE_SHIFT_SIGNED: return value == 0 ? x : NULL;
  case TN_NODE_SHIFT_LEFT:
  case TN_NODE_SHIFT_RIGHT:
    if (value <= -64 || value >= 64) return tn_integer_constant(b, 0);
    if (value >= 0) return value == 0 ? x : NULL;
    return tn_apply_to_constant(b, op == TN_NODE_SHIFT_LEFT ? TN_NODE_SHIFT_RIGHT : TN_NODE_SHIFT_LEFT, x, -value);
  default: return NULL;
  }
}

static bool has_exact_reciprocal(double value) {
  int exponent;
  return fabs(frexp(value, &exponent)) == 0.5 && isnormal(value) && isnormal(1 / value);
}

static tn_node *simplify_with_float(tn_builder *b, tn_node_op op, tn_node *x, tn_node *y) {
  double value = y->constant.real;
  switch (op) {
  case TN_NODE_FLOAT_MUL: return value == 1 ? x : value == 2 ? tn_apply(b, TN_NODE_FLOAT_ADD, x, x) : NULL;
  case TN_NODE_FLOAT_DIV:
    return has_exact_reciprocal(value) ? tn_apply(b, TN_NODE_FLOAT_MUL, x, tn_float_constant(b, 1 / value)) : NULL;
  case TN_NODE_MUL_OR_ZERO: return value == 0 ? y : isfinite(value) ? tn_apply(b, TN_NODE_FLOAT_MUL, x, y) : NULL;
  default: return NULL;
  }
}

static bool is_single(const tn_node *x) {
  return x->op == TN_NODE_ROUND_TO_SINGLE || x->op == TN_NODE_TO_SINGLE ||
         (x->op == TN_NODE_LOAD && x->dtype == TN_FLOAT32);
}

static tn_node *simplify(tn_builder *b, tn_node_op op, tn_node *x, tn_node *y) {
  if (!y) return op == TN_NODE_ROUND_TO_SINGLE && is_single(x) ? x : NULL;
  if (tn_is_constant(y)) return (tn_is_float_node(y) ? simplify_with_float : simplify_with_integer)(b, op, x, y);
  if (op == TN_NODE_SUB) {
    int64_t first, second;
    if (tn_split_constant(b, x, &first) == tn_split_constant(b, y, &second))
      return tn_integer_constant(b, first - second);
  }
  bool is_idempotent = op == TN_NODE_AND || op == TN_NODE_OR || op == TN_NODE_MIN || op == TN_NODE_MAX;
  return x == y && is_idempotent ? x : NULL;
}

tn_node *tn_apply(tn_builder *b, tn_node_op op, tn_node *x, tn_node *y) {
  if (tn_is_constant(x) && (!y || tn_is_constant(y))) {
    return tn_constant(b, result_classes[op], evaluate(op, x->constant, y ? y->constant : x->constant));
  }
  if (y && is_commutative(op) && tn_is_constant(x)) return tn_apply(b, op, y, x);
  bool is_truth = y && (op == TN_NODE_AND || op == TN_NODE_OR) && is_zero_or_one(x) && is_zero_or_one(y);
  return simplify(b, op, x, y)
             ?: tn_reuse_or_append(b, &(tn_node){.op = op,
                                                 .value_class = result_classes[op],
                                                 .is_truth = is_truth,
                                                 .count = y ? 2 : 1,
                                                 .operands = (tn_node *[]){x, y}});
}

/* The values that an integer is known to lie between. */
typedef struct {
  int64_t low, high;
} interval;

enum { DEEPEST_RANGE = 4 };

static const interval anything = {INT64_MIN, INT64_MAX};

static interval range_of_dtype(tn_dtype dtype) {
  int bits = 8 * (int)tn_dtype_size(dtype) - tn_dtypes[dtype].is_signed;
  if (bits > 32) return anything;
  return (interval){tn_dtypes[dtype].is_signed ? -((int64_t)1 << bits) : 0, ((int64_t)1 << bits) - 1};
}

static interval range_of(const tn_node *node, int depth) {
  if (tn_is_constant(node)) return (interval){node->constant.integer, node->constant.integer};
  if (is_zero_or_one(node)) return (interval){0, 1};
  if (node->op == TN_NODE_LOAD) return range_of_dtype(node->dtype);
  if (node->bound) return (interval){0, (tn_is_constant(node->bound) ? node->bound->constant.integer : INT64_MAX) - 1};
  if (depth == DEEPEST_RANGE || !tn_is_pure_node(node) || node->count < 2) return anything;
  interval x = range_of(node->operands[node->count - 2], depth + 1), sum;
  interval y = range_of(node->operands[node->count - 1], depth + 1);
  switch (node->op) {
  case TN_NODE_ADD:
    return __builtin_add_overflow(x.low, y.low, &sum.low) || __builtin_add_overflow(x.high, y.high, &sum.high)
               ? anything
               : sum;
  case TN_NODE_AND: return y.low >= 0 ? (interval){0, y.high} : x.low >= 0 ? (interval){0, x.high} : anything;
  case TN_NODE_MIN: return (interval){tn_min(x.low, y.low), tn_min(x.high, y.high)};
  case TN_NODE_MAX: return (interval){tn_max(x.low, y.low), tn_max(x.high, y.high)};
  case TN_NODE_SELECT: return (interval){tn_min(x.low, y.low), tn_max(x.high, y.high)};
  default: return anything;
  }
}

bool tn_is_between(const tn_node *value, int64_t low, int64_t high) {
  interval range = range_of(value, 0);
  return range.low >= low && range.high <= high;
}

enum { UNKNOWN = -1 };

/* Gives 0 or 1 where the ranges of two integers decide a condition that is not negated. */
static int decide(tn_condition condition, const tn_node *first, const tn_node *second) {
  if (first == second) return condition == TN_EQUAL || condition == TN_AT_MOST;
  if (first->bound == second && condition != TN_EQUAL) return 1;
  interval x = range_of(first, 0), y = range_of(second, 0);
  if (condition == TN_BELOW && (x.low < 0 || y.low < 0)) return UNKNOWN;
  if (condition == TN_EQUAL) return x.high < y.low || y.high < x.low ? 0 : UNKNOWN;
  if (condition == TN_AT_MOST) return x.high <= y.low ? 1 : x.low > y.high ? 0 : UNKNOWN;
  return x.high < y.low ? 1 : x.low >= y.high ? 0 : UNKNOWN;
}

tn_node *tn_compare(tn_builder *b, tn_condition condition, tn_node *x, tn_node *y) {
  if (tn_is_constant(x) && tn_is_constant(y)) {
    return tn_integer_constant(b, tn_meets(condition, tn_is_float_node(x), x->constant, y->constant));
  }
  if (x->op == TN_NODE_COMPARE && tn_is_integer(y, 0) && condition <= TN_NOT_EQUAL) {
    return tn_compare(b, x->condition ^ (condition == TN_EQUAL), x->operands[0], x->operands[1]);
  }
  int outcome = tn_is_float_node(x) ? UNKNOWN : decide(condition & ~1u, x, y);
  if (outcome != UNKNOWN) return tn_integer_constant(b, outcome ^ (int)(condition & 1));
  return tn_reuse_or_append(
      b, &(tn_node){.op = TN_NODE_COMPARE, .value_class = TN_INTEGER_VALUE, .condition = condition, TN_OPERANDS(x, y)});
}

tn_node *tn_select_node(tn_builder *b, tn_node *truth, tn_node *x, tn_node *y) {
  if (truth->op != TN_NODE_COMPARE) truth = tn_compare(b, TN_NOT_EQUAL, truth, tn_integer_constant(b, 0));
  if (tn_is_constant(truth) || x == y) return tn_is_integer(truth, 0) ? y : x;
  if (tn_is_integer(x, 1) && tn_is_integer(y, 0)) return truth;
  if (tn_is_integer(x, 0) && tn_is_integer(y, 1)) return tn_negation(b, truth);
  if (is_zero_or_one(y) && (tn_is_integer(x, 0) || tn_is_integer(x, 1))) {
    return tn_is_integer(x, 1) ? tn_apply(b, TN_NODE_OR, truth, y) : tn_apply(b, TN_NODE_AND, tn_negation(b, truth), y);
  }
  if (is_zero_or_one(x) && (tn_is_integer(y, 0) || tn_is_integer(y, 1)))
    return tn_select_node(b, tn_negation(b, truth), y, x);
  tn_node *left = truth->operands[0], *right = truth->operands[1];
  if (truth->condition == TN_NOT_LESS && ((x == left && y == right) || (x == right && y == left)))
    return tn_select_node(b, tn_negation(b, truth), y, x);
  if (truth->condition == TN_LESS && x == left && y == right) {
    return tn_apply(b, tn_is_float_node(x) ? TN_NODE_FLOAT_MIN : TN_NODE_MIN, right, left);
  }
  if (truth->condition == TN_LESS && x == right && y == left) {
    return tn_apply(b, tn_is_float_node(x) ? TN_NODE_FLOAT_MAX : TN_NODE_MAX, left, right);
  }
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_SELECT,
                                          .value_class = x->value_class,
                                          .condition = truth->condition,
                                          TN_OPERANDS(left, right, x, y)});
}
