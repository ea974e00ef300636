#include "compiler/lowering/lanes.h"

enum { LAST_LANE = TN_VECTOR_LANES - 1, MOST_SHIFTS_FOR_PRODUCT = 3 };

static bool is_invariant(const tn_widening *w, const tn_node *value) { return value->depth < tn_depth(w->builder); }

static tn_node *vector_node(tn_widening *w, tn_node model) {
  model.is_vector = true;
  return tn_reuse_or_append(w->builder, &model);
}

static tn_node *broadcast(tn_widening *w, tn_node *value) {
  tn_node model = {.op = TN_NODE_BROADCAST, .value_class = value->value_class, TN_OPERANDS(value)};
  if (!tn_is_constant(value)) return vector_node(w, model);
  return vector_node(w, (tn_node){.op = value->op, .value_class = value->value_class, .constant = value->constant});
}

static tn_node *integers(tn_widening *w, int64_t value) { return broadcast(w, tn_integer_constant(w->builder, value)); }

static tn_node *pack(tn_widening *w, tn_node *const *by_iteration) {
  tn_node *lanes[TN_VECTOR_LANES];
  for (int k = 0; k < TN_VECTOR_LANES; k++) lanes[k] = by_iteration[w->is_reversed ? LAST_LANE - k : k];
  return vector_node(
      w,
      (tn_node){.op = TN_NODE_PACK, .value_class = lanes[0]->value_class, .count = TN_VECTOR_LANES, .operands = lanes});
}

tn_node *tn_lane(tn_widening *w, tn_node *vector, int lane) {
  return tn_reuse_or_append(
      w->builder,
      &(tn_node){.op = TN_NODE_LANE, .value_class = vector->value_class, .offset = lane, TN_OPERANDS(vector)});
}

tn_node *tn_apply_to_vectors(tn_widening *w, tn_node_op op, tn_value_class result, tn_node *x, tn_node *y) {
  if (op == TN_NODE_MIN || op == TN_NODE_MAX) {
    tn_node *if_less = op == TN_NODE_MIN ? x : y, *if_not = op == TN_NODE_MIN ? y : x;
    return vector_node(
        w, (tn_node){
               .op = TN_NODE_SELECT, .value_class = result, .condition = TN_LESS, TN_OPERANDS(x, y, if_less, if_not)});
  }
  return vector_node(w,
                     (tn_node){.op = op, .value_class = result, .count = y ? 2 : 1, .operands = (tn_node *[]){x, y}});
}

static tn_node *on_integers(tn_widening *w, tn_node_op op, tn_node *x, tn_node *y) {
  return tn_apply_to_vectors(w, op, TN_INTEGER_VALUE, x, y);
}

static tn_node *on_floats(tn_widening *w, tn_node_op op, tn_node *x, tn_node *y) {
  return tn_apply_to_vectors(w, op, TN_FLOAT_VALUE, x, y);
}

void tn_fall_back_if(tn_widening *w, tn_condition condition, tn_node *x, tn_node *y) {
  w->has_failed |= w->has_stored;
  tn_append(w->builder,
            &(tn_node){.op = TN_NODE_BRANCH, .condition = condition, .target = w->fallback, TN_OPERANDS(x, y)});
}

/* An integer of up to 51 bits can be added to the bits of 1.5 * 2^52, which is then taken away again. */
static tn_node *widen_to_float(tn_widening *w, tn_node *value) {
  const tn_word offset = {.real = 0x1.8p52};
  const int64_t limit = (int64_t)1 << 51;
  tn_builder *b = w->builder;
  tn_node *vector = tn_as_vector(w, value);
  if (!tn_is_between(value, -limit, limit - 1)) {
    tn_node *high_bits =
        on_integers(w, TN_NODE_SHIFT_RIGHT, on_integers(w, TN_NODE_ADD, vector, integers(w, limit)), integers(w, 52));
    tn_fall_back_if(w, TN_NOT_EQUAL, high_bits, integers(w, 0));
  }
  tn_node *shifted =
      on_floats(w, TN_NODE_FROM_BITS, on_integers(w, TN_NODE_ADD, vector, integers(w, offset.integer)), NULL);
  return on_floats(w, TN_NODE_FLOAT_SUB, shifted, broadcast(w, tn_float_constant(b, offset.real)));
}

/* Vectors truncate only what fits in 32 bits. */
static tn_node *widen_truncation(tn_widening *w, tn_node *value) {
  tn_node *vector = tn_as_vector(w, value), *limit = broadcast(w, tn_float_constant(w->builder, 0x1p31));
  tn_fall_back_if(w, TN_NOT_LESS, on_floats(w, TN_NODE_FLOAT_ABS, vector, NULL), limit);
  return on_integers(w, TN_NODE_TRUNCATE, vector, NULL);
}

static tn_node *widen_product(tn_widening *w, tn_node *value, uint64_t factor) {
  tn_node *vector = tn_as_vector(w, value), *sum = NULL;
  for (; factor; factor &= factor - 1) {
    int bit = __builtin_ctzll(factor);
    tn_node *term = bit == 0 ? vector : on_integers(w, TN_NODE_SHIFT_LEFT, vector, integers(w, bit));
    sum = sum ? on_integers(w, TN_NODE_ADD, sum, term) : term;
  }
  return sum;
}

/* Flipping the sign bit makes a signed number an unsigned one, in the same order. */
static tn_node *widen_signed_shift(tn_widening *w, tn_node *value, int64_t count) {
  tn_node *flipped = on_integers(w, TN_NODE_XOR, tn_as_vector(w, value), integers(w, INT64_MIN));
  tn_node *shifted = on_integers(w, TN_NODE_SHIFT_RIGHT, flipped, integers(w, count));
  return on_integers(w, TN_NODE_SUB, shifted, integers(w, tn_lua_shift(INT64_MIN, -count)));
}

static bool has_vector_form(const tn_node *node) {
  const tn_node *last = node->count > 0 ? node->operands[node->count - 1] : NULL;
  switch (node->op) {
  case TN_NODE_MUL:
    return last && tn_is_constant(last) &&
           __builtin_popcountll((uint64_t)last->constant.integer) <= MOST_SHIFTS_FOR_PRODUCT;
  case TN_NODE_SHIFT_LEFT:
  case TN_NODE_SHIFT_RIGHT: return last && tn_is_constant(last);
  case TN_NODE_MUL_HIGH:
  case TN_NODE_QUOTIENT:
  case TN_NODE_CALL: return false;
  default: return tn_is_pure_node(node);
  }
}

static tn_node *widen(tn_widening *w, tn_node *node) {
  tn_node *x = node->operands[0], *y = node->operands[node->count - 1], *operands[4] = {0};
  switch (node->op) {
  case TN_NODE_TO_FLOAT: return widen_to_float(w, x);
  case TN_NODE_TO_SINGLE: return on_floats(w, TN_NODE_ROUND_TO_SINGLE, widen_to_float(w, x), NULL);
  case TN_NODE_TRUNCATE: return widen_truncation(w, x);
  case TN_NODE_MUL: return widen_product(w, x, (uint64_t)y->constant.integer);
  case TN_NODE_SHIFT_SIGNED: return widen_signed_shift(w, x, y->constant.integer);
  default: break;
  }
  for (int k = 0; k < node->count; k++) operands[k] = tn_as_vector(w, node->operands[k]);
  if (node->op == TN_NODE_MIN || node->op == TN_NODE_MAX) return on_integers(w, node->op, operands[0], operands[1]);
  return vector_node(w, (tn_node){.op = node->op,
                                  .value_class = node->value_class,
                                  .condition = node->condition,
                                  .count = node->count,
                                  .operands = operands});
}

tn_node *tn_as_vector(tn_widening *w, tn_node *value) {
  if (is_invariant(w, value) || w->has_failed) return broadcast(w, value);
  tn_node *scalars[TN_VECTOR_LANES];
  if (value == w->counter) {
    for (int k = 0; k < TN_VECTOR_LANES; k++) scalars[k] = tn_integer_constant(w->builder, k);
    return on_integers(w, TN_NODE_ADD, broadcast(w, value), pack(w, scalars));
  }
  tn_forms *forms = value->forms;
  if (forms->vector) return forms->vector;
  if (has_vector_form(value) && !forms->is_sequential) return forms->vector = widen(w, value);
  bool are_equal = true;
  for (int k = 0; k < TN_VECTOR_LANES; k++) {
    scalars[k] = tn_in_iteration(w, value, k);
    are_equal &= scalars[k] == scalars[0];
  }
  return forms->vector = are_equal ? broadcast(w, scalars[0]) : pack(w, scalars);
}

static tn_node *repeat(tn_widening *w, const tn_node *node, int iteration) {
  tn_node *operands[4] = {0};
  for (int k = 0; k < node->count; k++) operands[k] = tn_in_iteration(w, node->operands[k], iteration);
  if (node->op < TN_NODE_COMPARE) return tn_apply(w->builder, node->op, operands[0], operands[1]);
  return tn_reuse_or_append(w->builder, &(tn_node){.op = node->op,
                                                   .value_class = node->value_class,
                                                   .condition = node->condition,
                                                   .offset = node->offset,
                                                   .count = node->count,
                                                   .operands = operands});
}

tn_node *tn_in_iteration(tn_widening *w, tn_node *value, int iteration) {
  if (is_invariant(w, value) || w->has_failed) return value;
  if (value == w->counter) return tn_apply_to_constant(w->builder, TN_NODE_ADD, value, iteration);
  tn_forms *forms = value->forms;
  tn_node **scalar = &forms->scalars[iteration];
  tn_affine affine;
  if (*scalar) return *scalar;
  if (value->op == TN_NODE_PHI)
    return iteration == 0 || !forms->next ? value : tn_in_iteration(w, forms->next, iteration - 1);
  if (tn_is_pure_node(value) &&
      (forms->is_sequential || !has_vector_form(value) || tn_is_affine(w->builder, value, &affine))) {
    return *scalar = repeat(w, value, iteration);
  }
  /* What is left is a load or a check, whose turn has not come. */
  w->has_failed |= !forms->vector && !tn_is_pure_node(value);
  return *scalar = tn_lane(w, tn_as_vector(w, value), w->is_reversed ? LAST_LANE - iteration : iteration);
}
