/* Lowers the statements that compute a scalar from scalars.

   An int32 is computed in 64 bits and wrapped, and a float32 in a double and rounded. A double has more than twice the
   digits, so that gives the same bits as the arithmetic of float32 itself. */
#include <math.h>

#include "compiler/lowering/packed.h"

typedef double unary_function(double);
typedef double binary_function(double, double);

static tn_node *call_unary(tn_builder *b, unary_function *function, tn_node *x) {
  if (tn_is_constant(x)) return tn_float_constant(b, function(x->constant.real));
  return tn_reuse_or_append(
      b, &(tn_node){
             .op = TN_NODE_CALL, .value_class = TN_FLOAT_VALUE, .function = (void (*)(void))function, TN_OPERANDS(x)});
}

static tn_node *call_binary(tn_builder *b, binary_function *function, tn_node *x, tn_node *y) {
  if (tn_is_constant(x) && tn_is_constant(y)) return tn_float_constant(b, function(x->constant.real, y->constant.real));
  return tn_reuse_or_append(b, &(tn_node){.op = TN_NODE_CALL,
                                          .value_class = TN_FLOAT_VALUE,
                                          .function = (void (*)(void))function,
                                          TN_OPERANDS(x, y)});
}

/* Lua squares by multiplying. */
static double lua_power(double base, double exponent) { return exponent == 2 ? base * base : pow(base, exponent); }

static double lua_modulo(double a, double b) {
  double remainder = fmod(a, b);
  return (remainder > 0 ? b < 0 : remainder < 0 && b > 0) ? remainder + b : remainder;
}

static tn_node *float_result(tn_builder *b, tn_ir_opcode op, tn_dtype type, tn_node *x, tn_node *y) {
  static const tn_node_op direct[TN_IR_OPCODE_COUNT] = {
      [TN_IR_add] = TN_NODE_FLOAT_ADD, [TN_IR_sub] = TN_NODE_FLOAT_SUB, [TN_IR_mul] = TN_NODE_FLOAT_MUL,
      [TN_IR_div] = TN_NODE_FLOAT_DIV, [TN_IR_neg] = TN_NODE_FLOAT_NEG, [TN_IR_abs] = TN_NODE_FLOAT_ABS,
      [TN_IR_min] = TN_NODE_FLOAT_MIN, [TN_IR_max] = TN_NODE_FLOAT_MAX, [TN_IR_floor] = TN_NODE_FLOOR,
      [TN_IR_ceil] = TN_NODE_CEIL,     [TN_IR_sqrt] = TN_NODE_SQRT,     [TN_IR_mul_or_zero] = TN_NODE_MUL_OR_ZERO,
  };
  static unary_function *const library[TN_IR_OPCODE_COUNT] = {
      [TN_IR_exp] = exp,   [TN_IR_log] = log,   [TN_IR_log2] = log2, [TN_IR_log10] = log10,
      [TN_IR_sin] = sin,   [TN_IR_cos] = cos,   [TN_IR_tan] = tan,   [TN_IR_asin] = asin,
      [TN_IR_acos] = acos, [TN_IR_sinh] = sinh, [TN_IR_cosh] = cosh, [TN_IR_tanh] = tanh,
  };
  switch (op) {
  case TN_IR_neg:
  case TN_IR_abs:
  case TN_IR_floor:
  case TN_IR_ceil:
  case TN_IR_sqrt: return tn_apply(b, direct[op], x, NULL);
  case TN_IR_pow:
    if (tn_is_constant(y) && y->constant.real == 2) return tn_apply(b, TN_NODE_FLOAT_MUL, x, x);
    return call_binary(b, lua_power, x, y);
  case TN_IR_floor_div:
    return tn_apply(b, TN_NODE_FLOOR, tn_convert(b, tn_apply(b, TN_NODE_FLOAT_DIV, x, y), TN_FLOAT64, type), NULL);
  case TN_IR_mod: return call_binary(b, lua_modulo, x, y);
  case TN_IR_fmod: return call_binary(b, fmod, x, y);
  case TN_IR_atan2: return call_binary(b, atan2, x, y);
  default: return library[op] ? call_unary(b, library[op], x) : tn_apply(b, direct[op], x, y);
  }
}

static int64_t unsigned_quotient(int64_t a, int64_t b) { return b == 0 ? 0 : (int64_t)((uint64_t)a / (uint64_t)b); }
static int64_t unsigned_remainder(int64_t a, int64_t b) { return b == 0 ? 0 : (int64_t)((uint64_t)a % (uint64_t)b); }

static tn_node *sign_of(tn_builder *b, tn_node *x) {
  tn_node *is_negative = tn_compare(b, TN_LESS, x, tn_integer_constant(b, 0));
  return tn_is_integer(is_negative, 0) ? is_negative : tn_apply_to_constant(b, TN_NODE_SHIFT_SIGNED, x, 63);
}

/* x // divisor, for a divisor above 0. For a negative x it is ~(~x // divisor), which leaves a division of 63 bits,
   and Granlund and Montgomery's multiplier for that fits in 64. */
static tn_node *floor_by_constant(tn_builder *b, tn_node *x, int64_t divisor) {
  int bits = 63 - __builtin_clzll((uint64_t)divisor);
  if (divisor == (int64_t)1 << bits) return tn_apply_to_constant(b, TN_NODE_SHIFT_SIGNED, x, bits);
  uint64_t multiplier = (uint64_t)(((unsigned __int128)1 << (64 + bits)) / (uint64_t)divisor) + 1;
  tn_node *sign = sign_of(b, x);
  tn_node *high = tn_apply_to_constant(b, TN_NODE_MUL_HIGH, tn_apply(b, TN_NODE_XOR, x, sign), (int64_t)multiplier);
  return tn_apply(b, TN_NODE_XOR, tn_apply_to_constant(b, TN_NODE_SHIFT_RIGHT, high, bits), sign);
}

static tn_node *remainder_of(tn_builder *b, tn_node *x, tn_node *y, tn_node *quotient) {
  return tn_apply(b, TN_NODE_SUB, x, tn_apply(b, TN_NODE_MUL, quotient, y));
}

static tn_node *divide(tn_builder *b, tn_ir_opcode op, tn_node *x, tn_node *y) {
  if (tn_is_constant(y) && y->constant.integer > 0 && op != TN_IR_fmod) {
    int64_t divisor = y->constant.integer;
    if (op == TN_IR_floor_div) return floor_by_constant(b, x, divisor);
    if ((divisor & (divisor - 1)) == 0) return tn_apply_to_constant(b, TN_NODE_AND, x, divisor - 1);
    return remainder_of(b, x, y, floor_by_constant(b, x, divisor));
  }
  /* The divisors 0 and -1 could trap. For both the quotient is x * y, and the remainder is that of dividing by 1. */
  tn_node *zero = tn_integer_constant(b, 0), *one = tn_integer_constant(b, 1);
  tn_node *is_special = tn_compare(b, TN_BELOW, tn_apply(b, TN_NODE_ADD, y, one), tn_integer_constant(b, 2));
  tn_node *divisor = tn_select_node(b, is_special, one, y);
  tn_node *quotient = tn_apply(b, TN_NODE_QUOTIENT, x, divisor), *remainder = remainder_of(b, x, divisor, quotient);
  if (op == TN_IR_fmod) return remainder;
  tn_node *against_divisor = tn_select_node(b, tn_compare(b, TN_EQUAL, remainder, zero), zero,
                                            sign_of(b, tn_apply(b, TN_NODE_XOR, remainder, divisor)));
  if (op == TN_IR_mod) return tn_apply(b, TN_NODE_ADD, remainder, tn_apply(b, TN_NODE_AND, against_divisor, divisor));
  quotient = tn_apply(b, TN_NODE_ADD, quotient, against_divisor);
  return tn_apply(b, TN_NODE_MUL, quotient, tn_select_node(b, is_special, y, one));
}

static tn_node *integer_result(tn_builder *b, tn_ir_opcode op, tn_dtype type, tn_node *x, tn_node *y) {
  bool is_unsigned = type == TN_UINT64;
  tn_node *zero = tn_integer_constant(b, 0);
  switch (op) {
  case TN_IR_add: return tn_apply(b, TN_NODE_ADD, x, y);
  case TN_IR_sub: return tn_apply(b, TN_NODE_SUB, x, y);
  case TN_IR_mul: return tn_apply(b, TN_NODE_MUL, x, y);
  case TN_IR_neg: return tn_apply(b, TN_NODE_SUB, zero, x);
  case TN_IR_abs: return is_unsigned ? x : tn_apply(b, TN_NODE_MAX, x, tn_apply(b, TN_NODE_SUB, zero, x));
  case TN_IR_min: return tn_select_node(b, tn_compare(b, is_unsigned ? TN_BELOW : TN_LESS, y, x), y, x);
  case TN_IR_max: return tn_select_node(b, tn_compare(b, is_unsigned ? TN_BELOW : TN_LESS, x, y), y, x);
  case TN_IR_and: return tn_apply(b, TN_NODE_AND, x, y);
  case TN_IR_or: return tn_apply(b, TN_NODE_OR, x, y);
  case TN_IR_xor: return tn_apply(b, TN_NODE_XOR, x, y);
  case TN_IR_not: return type == TN_BOOL ? tn_negation(b, x) : tn_apply_to_constant(b, TN_NODE_XOR, x, -1);
  case TN_IR_shift_left: return tn_apply(b, TN_NODE_SHIFT_LEFT, x, y);
  case TN_IR_shift_right: return tn_apply(b, TN_NODE_SHIFT_RIGHT, x, y);
  default:
    if (!is_unsigned) return divide(b, op, x, y);
    return tn_call_on_integers(b, op == TN_IR_floor_div ? unsigned_quotient : unsigned_remainder, x, y);
  }
}

static tn_node *arithmetic(tn_builder *b, tn_ir_opcode op, tn_dtype type, tn_node *x, tn_node *y) {
  switch (op) {
  case TN_IR_eq: return tn_compare(b, TN_EQUAL, x, y);
  case TN_IR_ne: return tn_compare(b, TN_NOT_EQUAL, x, y);
  case TN_IR_lt: return tn_compare(b, type == TN_UINT64 ? TN_BELOW : TN_LESS, x, y);
  case TN_IR_le: return type == TN_UINT64 ? tn_compare(b, TN_NOT_BELOW, y, x) : tn_compare(b, TN_AT_MOST, x, y);
  default:
    if (tn_ir_is_float(type)) return tn_convert(b, float_result(b, op, type, x, y), TN_FLOAT64, type);
    return tn_convert(b, integer_result(b, op, type, x, y), type == TN_INT32 ? TN_INT64 : type, type);
  }
}

/* Works a statement out in the lanes of a packed value, which is quicker than a call. Gives NULL if that cannot be. */
static tn_node *through_lanes(tn_lowering *l, const tn_ir_statement *statement) {
  if (l->builder.compilation->packed_bytes == 0 || !tn_can_pack(l->ir, statement)) return NULL;
  tn_pack inputs[TN_MAX_LOOP_INPUTS] = {0};
  for (int k = 0; k < statement->operand_count; k++) {
    inputs[k] =
        tn_splat(&l->builder, tn_operand_value(l, statement, k), tn_ir_operand_variable(l->ir, statement, k)->dtype);
  }
  return tn_first_lane(tn_pack_statement(l->ir, statement, inputs), l->ir->variables[statement->result].dtype);
}

static tn_node *lower_conversion(tn_lowering *l, const tn_ir_statement *statement, tn_node *x, tn_dtype from) {
  tn_builder *b = &l->builder;
  tn_dtype to = l->ir->variables[statement->result].dtype;
  if (statement->detail == TN_IR_NONE) return tn_convert(b, x, from, to);
  return through_lanes(l, statement)
             ?: tn_from_element(b, tn_to_element(b, x, from, statement->detail), statement->detail, to);
}

/* The ops whose loops do just what an op of the IR does need no call. */
static tn_node *lower_elementwise(tn_lowering *l, const tn_ir_statement *statement, tn_node *x, tn_node *y) {
  static const tn_ir_opcode same[TN_ELEMENTWISE_OP_COUNT] = {
      [TN_ELEMENTWISE_add] = TN_IR_add, [TN_ELEMENTWISE_sub] = TN_IR_sub,   [TN_ELEMENTWISE_mul] = TN_IR_mul,
      [TN_ELEMENTWISE_div] = TN_IR_div, [TN_ELEMENTWISE_neg] = TN_IR_neg,   [TN_ELEMENTWISE_abs] = TN_IR_abs,
      [TN_ELEMENTWISE_eq] = TN_IR_eq,   [TN_ELEMENTWISE_ne] = TN_IR_ne,     [TN_ELEMENTWISE_lt] = TN_IR_lt,
      [TN_ELEMENTWISE_le] = TN_IR_le,   [TN_ELEMENTWISE_sqrt] = TN_IR_sqrt, [TN_ELEMENTWISE_gt] = TN_IR_lt,
      [TN_ELEMENTWISE_ge] = TN_IR_le,
  };
  tn_builder *b = &l->builder;
  tn_elementwise_op op = statement->detail;
  tn_dtype type = tn_ir_operand_variable(l->ir, statement, statement->operand_count - 1)->dtype;
  if (op == TN_ELEMENTWISE_where) return tn_select_node(b, x, y, tn_operand_value(l, statement, 2));
  if (type == TN_BOOL || same[op] == TN_IR_move) {
    return through_lanes(l, statement)
               ?: tn_lower_service(l, statement, tn_serve_elementwise, 0,
                                   tn_class_of(l->ir->variables[statement->result].dtype));
  }
  bool is_reversed = op == TN_ELEMENTWISE_gt || op == TN_ELEMENTWISE_ge;
  return arithmetic(b, same[op], type, is_reversed ? y : x, is_reversed ? x : y);
}

tn_node *tn_lower_arithmetic(tn_lowering *l, const tn_ir_statement *statement) {
  tn_builder *b = &l->builder;
  tn_dtype type = tn_ir_operand_variable(l->ir, statement, 0)->dtype;
  tn_node *x = tn_operand_value(l, statement, 0);
  tn_node *y = statement->operand_count > 1 ? tn_operand_value(l, statement, 1) : x;
  switch (statement->op) {
  case TN_IR_move: return x;
  case TN_IR_select: return tn_select_node(b, x, y, tn_operand_value(l, statement, 2));
  case TN_IR_convert: return lower_conversion(l, statement, x, type);
  case TN_IR_elementwise: return lower_elementwise(l, statement, x, y);
  default: return arithmetic(b, statement->op, type, x, y);
  }
}
