/* The packed forms of elementwise ops and of conversions. Each gives the bits of the loop that an eager op runs. */
#include "compiler/lowering/packed_vocabulary.h"

/* After the vocabulary that it is written in. */
#include "kernels/functions.h"

#define ALL_BITS UINT32_MAX

static tn_node *node_of(tn_builder *b, const tn_pack *value, int copy) {
  if (value->builder) return value->copies[copy];
  return tn_constant(b, TN_PACKED_VALUE, (tn_word){.integer = (int64_t)((uint64_t)value->bits << 32 | value->bits)});
}

static bool takes_immediate(const tn_node *model) {
  tn_packed_op op = (tn_packed_op)model->offset;
  return model->op == TN_NODE_PACKED && (op == TN_PACKED_SHIFT_LEFT || op == TN_PACKED_SHIFT_RIGHT ||
                                         op == TN_PACKED_SHIFT_SIGNED || op == TN_PACKED_SWAP);
}

/* A constant as a value that may have a register for the whole of a loop. */
static tn_node *held(tn_builder *b, tn_node *value) {
  if (!tn_is_constant(value) || value->constant.integer == -1) return value;
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_PACKED,
                                          .offset = TN_PACKED_REPEAT_FIRST,
                                          .value_class = TN_PACKED_VALUE,
                                          TN_OPERANDS(value)});
}

tn_pack tn_build_packed(tn_node model, const tn_pack *operands, int count) {
  tn_pack result = {0};
  for (int k = 0; k < count; k++) result.builder = result.builder ?: operands[k].builder;
  for (int copy = 0; copy < TN_MOST_COPIES; copy++) {
    tn_node *nodes[4], node = model;
    for (int k = 0; k < count; k++) nodes[k] = node_of(result.builder, &operands[k], copy);
    for (int k = 0; k < count && !takes_immediate(&model); k++) nodes[k] = held(result.builder, nodes[k]);
    if (node.op == TN_NODE_SELECT && nodes[0]->op == TN_NODE_COMPARE) {
      node.condition = nodes[0]->condition;
      memcpy(nodes, nodes[0]->operands, 2 * sizeof(tn_node *));
    }
    node.value_class = TN_PACKED_VALUE;
    node.count = count;
    node.operands = nodes;
    result.copies[copy] = tn_reuse_or_append(result.builder, &node);
  }
  return result;
}

static bool is_made_by(tn_pack value, tn_packed_op op) {
  return value.copies[0]->op == TN_NODE_PACKED && value.copies[0]->offset == op;
}

static tn_pack first_operand(tn_pack value) {
  for (int copy = 0; copy < TN_MOST_COPIES; copy++) value.copies[copy] = value.copies[copy]->operands[0];
  return value;
}

tn_pack tn_constant_pack(tn_builder *b, float value) {
  tn_pack constant = pack_float(value);
  return tn_same_in_all(b, node_of(b, &constant, 0));
}

static tn_pack convert(tn_pack value, tn_dtype from, tn_dtype to) {
  return from == to ? value : to == TN_BOOL ? compare(TN_NOT_EQUAL, value, pack_float(0)) : tn_and(value, 1.0f);
}

static tn_node *across(tn_builder *b, tn_node_op op, tn_value_class result, tn_node *operand) {
  return tn_reuse_or_append(b, &(tn_node){.op = op, .value_class = result, TN_OPERANDS(operand)});
}

tn_pack tn_splat(tn_builder *b, tn_node *scalar, tn_dtype type) {
  if (type == TN_BOOL)
    return convert(tn_splat(b, tn_convert(b, scalar, type, TN_FLOAT64), TN_FLOAT32), TN_FLOAT32, type);
  if (tn_is_constant(scalar)) return tn_constant_pack(b, (float)scalar->constant.real);
  if (scalar->op == TN_NODE_FIRST_LANE) return unary(TN_PACKED_REPEAT_FIRST, tn_same_in_all(b, scalar->operands[0]));
  return tn_same_in_all(b, across(b, TN_NODE_SPLAT, TN_PACKED_VALUE, scalar));
}

tn_node *tn_first_lane(tn_pack value, tn_dtype type) {
  tn_node *real = across(value.builder, TN_NODE_FIRST_LANE, TN_FLOAT_VALUE, convert(value, type, TN_FLOAT32).copies[0]);
  return tn_convert(value.builder, real, TN_FLOAT32, type);
}

tn_pack tn_keep_first(tn_node *count, tn_pack value, tn_pack other) {
  tn_builder *b = value.builder;
  return choose(tn_same_in_all(b, across(b, TN_NODE_LANES_BELOW, TN_PACKED_VALUE, count)), value, other);
}

tn_pack tn_swap_lanes(tn_pack value, int distance) { return BINARY(SWAP, value, distance); }

static tn_pack is_nan(tn_pack x) { return compare(TN_NOT_EQUAL, x, x); }
static tn_pack larger(tn_pack a, tn_pack b) { return tn_choose(is_nan(a), ALL_BITS, BINARY(GREATER, a, b)); }
static tn_pack smaller(tn_pack a, tn_pack b) { return tn_choose(is_nan(a), ALL_BITS, BINARY(LESSER, a, b)); }

static tn_pack made_finite(tn_pack x, tn_pack for_nan, tn_pack for_highest, tn_pack for_lowest) {
  tn_pack above_lowest = tn_choose(tn_is_equal(x, -INFINITY), for_lowest, x);
  return tn_choose(is_nan(x), for_nan, tn_choose(tn_is_equal(x, INFINITY), for_highest, above_lowest));
}

/* X(op of elementwise.def, its form on a, b, c and d) */
#define ON_FLOAT_FORMS(X) \
  X(add, tn_plus(a, b)) \
  X(sub, tn_minus(a, b)) \
  X(mul, tn_times(a, b)) \
  X(div, tn_over(a, b)) \
  X(trunc_divide, unary(TN_PACKED_TRUNCATE, tn_over(a, b))) \
  X(maximum, larger(a, b)) \
  X(minimum, smaller(a, b)) \
  X(clamp, smaller(larger(a, b), c)) \
  X(nan_to_num, made_finite(a, b, c, d)) \
  X(where, tn_choose(a, b, c)) \
  X(mul_add, tn_plus(tn_times(a, b), c)) \
  X(mul_sub, tn_minus(tn_times(a, b), c)) \
  X(sub_mul, tn_minus(c, tn_times(a, b))) \
  X(mul_mul, tn_times(tn_times(a, b), c)) \
  X(mul_add_mul, tn_plus(tn_times(a, b), tn_times(c, d))) \
  X(mul_sub_mul, tn_minus(tn_times(a, b), tn_times(c, d))) \
  X(neg, BINARY(XOR, a, TN_SIGN_BIT)) \
  X(abs, tn_magnitude(a)) \
  X(sign, tn_choose(tn_is_less(a, 0.0f), -1.0f, tn_and(tn_is_less(0.0f, a), 1.0f))) \
  X(relu, BINARY(GREATER, 0.0f, a)) \
  X(ceil, unary(TN_PACKED_CEIL, a)) \
  X(floor, unary(TN_PACKED_FLOOR, a)) \
  X(round, unary(TN_PACKED_NEAREST, a)) \
  X(trunc, unary(TN_PACKED_TRUNCATE, a)) \
  X(conj, a) \
  X(cube, tn_times(tn_times(a, a), a)) \
  X(reciprocal, tn_over(1.0f, a)) \
  X(sqrt, unary(TN_PACKED_ROOT, a)) \
  X(rsqrt, tn_over(1.0f, unary(TN_PACKED_ROOT, a))) \
  X(exp, tn_exp(a)) \
  X(exp2, tn_exp2(a)) \
  X(expm1, tn_expm1(a)) \
  X(log, tn_log(a)) \
  X(log1p, tn_log1p(a)) \
  X(sigmoid, tn_sigmoid(a)) \
  X(tanh, tn_tanh(a)) \
  X(erf, tn_erf(a)) \
  X(ndtr, tn_ndtr(a)) \
  X(copysign, tn_with_sign_of(b, tn_magnitude(a))) \
  X(eq, tn_is_equal(a, b)) \
  X(ne, compare(TN_NOT_EQUAL, a, b)) \
  X(lt, tn_is_less(a, b)) \
  X(le, tn_is_at_most(a, b)) \
  X(gt, tn_is_less(b, a)) \
  X(ge, tn_is_at_most(b, a))

#define ON_BOOL_FORMS(X) \
  X(add, tn_or(a, b)) \
  X(mul, tn_and(a, b)) \
  X(maximum, tn_or(a, b)) \
  X(minimum, tn_and(a, b)) \
  X(bitwise_and, tn_and(a, b)) \
  X(bitwise_or, tn_or(a, b)) \
  X(bitwise_xor, BINARY(XOR, a, b)) \
  X(bitwise_not, BINARY(XOR, a, ALL_BITS))

bool tn_has_packed_form(tn_elementwise_op op, tn_dtype type) {
#define LISTED(name, form) [TN_ELEMENTWISE_##name] = true,
  static const bool on_floats[TN_ELEMENTWISE_OP_COUNT] = {ON_FLOAT_FORMS(LISTED)};
  static const bool on_bools[TN_ELEMENTWISE_OP_COUNT] = {ON_BOOL_FORMS(LISTED)};
  return type == TN_FLOAT32 ? on_floats[op] : type == TN_BOOL && on_bools[op];
}

tn_pack tn_packed_elementwise(tn_elementwise_op op, tn_dtype type, const tn_pack *inputs) {
  tn_pack a = inputs[0], b = inputs[1], c = inputs[2], d = inputs[3];
#define CASE(name, form) \
  case TN_ELEMENTWISE_##name: return form;
  if (type == TN_BOOL) {
    switch (op) {
      ON_BOOL_FORMS(CASE) // NOLINT(bugprone-branch-clone): several ops are the same on bools
    default: return a;
    }
  }
  switch (op) {
    ON_FLOAT_FORMS(CASE)
  default: return a;
  }
}

bool tn_has_packed_elements(tn_dtype dtype) {
  return dtype == TN_BOOL || dtype == TN_FLOAT32 || dtype == TN_FLOAT16 || dtype == TN_BFLOAT16;
}

/* A store itself rounds to float16. What has just been rounded needs that no second time. */
tn_pack tn_to_packed_elements(tn_pack value, tn_dtype from, tn_dtype dtype) {
  if (dtype == TN_BOOL) return tn_and(convert(value, from, dtype), 1);
  value = convert(value, from, TN_FLOAT32);
  if (dtype == TN_FLOAT16 && is_made_by(value, TN_PACKED_ROUND_TO_HALF)) return first_operand(value);
  if (dtype != TN_BFLOAT16) return value;
  bool is_rounded = is_made_by(value, TN_PACKED_SHIFT_LEFT) && is_made_by(first_operand(value), TN_PACKED_SHIFT_RIGHT);
  return is_rounded ? first_operand(value) : tn_bfloat16_bits(value);
}

tn_pack tn_from_packed_elements(tn_pack elements, tn_dtype dtype, tn_dtype to) {
  if (dtype == TN_BOOL) return convert(convert(unary(TN_PACKED_TO_FLOAT, elements), TN_FLOAT32, dtype), dtype, to);
  return convert(dtype == TN_BFLOAT16 ? tn_shift_left(elements, 16) : elements, TN_FLOAT32, to);
}

static tn_dtype last_type(const tn_ir *ir, const tn_ir_statement *statement) {
  return tn_ir_operand_variable(ir, statement, statement->operand_count - 1)->dtype;
}

bool tn_can_pack(const tn_ir *ir, const tn_ir_statement *statement) {
  if (statement->op == TN_IR_elementwise) return tn_has_packed_form(statement->detail, last_type(ir, statement));
  return statement->op == TN_IR_convert && tn_has_packed_elements(last_type(ir, statement)) &&
         tn_has_packed_elements(ir->variables[statement->result].dtype) &&
         (statement->detail == TN_IR_NONE || tn_has_packed_elements(statement->detail));
}

tn_pack tn_pack_statement(const tn_ir *ir, const tn_ir_statement *statement, const tn_pack *inputs) {
  tn_dtype from = last_type(ir, statement), to = ir->variables[statement->result].dtype;
  if (statement->op == TN_IR_elementwise) return tn_packed_elementwise(statement->detail, from, inputs);
  if (statement->detail == TN_IR_NONE) return convert(inputs[0], from, to);
  tn_pack elements = tn_to_packed_elements(inputs[0], from, statement->detail);
  if (statement->detail == TN_FLOAT16) elements = unary(TN_PACKED_ROUND_TO_HALF, elements);
  return tn_from_packed_elements(elements, statement->detail, to);
}
