/* The pure nodes, on scalars and on vectors. */
#include "compiler/arm64/operands.h"

/* The nodes that are one instruction: for a scalar, and for a vector. */
static const a64_opcode instructions[TN_NODE_COMPARE][2] = {
    [TN_NODE_ADD] = {A64_ADD, NEON_ADD},
    [TN_NODE_SUB] = {A64_SUB, NEON_SUB},
    [TN_NODE_MUL] = {A64_MUL},
    [TN_NODE_MUL_HIGH] = {A64_UMULH},
    [TN_NODE_QUOTIENT] = {A64_SDIV},
    [TN_NODE_AND] = {A64_AND, NEON_AND},
    [TN_NODE_OR] = {A64_ORR, NEON_ORR},
    [TN_NODE_XOR] = {A64_EOR, NEON_EOR},
    [TN_NODE_TRUNCATE] = {A64_FCVTZS, NEON_FCVTZS}, /* they saturate, and give 0 for NaN */
    [TN_NODE_FLOAT_ADD] = {A64_FADD, NEON_FADD},
    [TN_NODE_FLOAT_SUB] = {A64_FSUB, NEON_FSUB},
    [TN_NODE_FLOAT_MUL] = {A64_FMUL, NEON_FMUL},
    [TN_NODE_FLOAT_DIV] = {A64_FDIV, NEON_FDIV},
    [TN_NODE_FLOAT_NEG] = {A64_FNEG, NEON_FNEG},
    [TN_NODE_FLOAT_ABS] = {A64_FABS, NEON_FABS},
    [TN_NODE_SQRT] = {A64_FSQRT, NEON_FSQRT},
    [TN_NODE_FLOOR] = {A64_FRINTM, NEON_FRINTM},
    [TN_NODE_CEIL] = {A64_FRINTP, NEON_FRINTP},
    [TN_NODE_TO_FLOAT] = {A64_SCVTF},

    /* These give a float32, which is then widened. */
    [TN_NODE_ROUND_TO_SINGLE] = {A64_FCVT_TO_SINGLE, NEON_FCVTN},
    [TN_NODE_TO_SINGLE] = {A64_SCVTF_TO_SINGLE},
};

static int apply(a64_emitter *e, tn_node *node, int reg) {
  int first = tn_a64_in_register_or_zero(e, node->operands[0], 0);
  int second = node->count > 1 ? tn_a64_in_register(e, node->operands[1], 1) : 0;
  a64_op(&e->code, instructions[node->op][node->is_vector], reg, first, second);
  return reg;
}

/* A scalar shift is a move of a field of bits, given by a rotation and by the field's highest bit. */
static int move_field(a64_emitter *e, a64_opcode opcode, int reg, tn_node *value, int rotation, int highest) {
  a64_op(&e->code, opcode | (uint32_t)(rotation & 63) << 16 | (uint32_t)highest << 10, reg,
         tn_a64_in_register(e, value, 0), 0);
  return reg;
}

static int shift_by(a64_emitter *e, tn_node_op op, int reg, tn_node *value, int count) {
  if (!value->is_vector) {
    if (op == TN_NODE_SHIFT_LEFT) return move_field(e, A64_UBFM, reg, value, -count, 63 - count);
    return move_field(e, op == TN_NODE_SHIFT_SIGNED ? A64_SBFM : A64_UBFM, reg, value, count, 63);
  }
  bool is_left = op == TN_NODE_SHIFT_LEFT || count == 0;
  a64_opcode opcode = is_left ? NEON_SHL | count << 16 : NEON_USHR | (128 - count) << 16;
  a64_op(&e->code, opcode, reg, tn_a64_in_register(e, value, 0), 0);
  return reg;
}

/* A negative count shifts the other way, and one of 64 or more gives 0. */
static int shift_as_lua(a64_emitter *e, tn_node *node, int reg) {
  enum { OTHER_WAY = FAR_SCRATCH, TEMPORARY = SCRATCH + 2 };
  a64_code *code = &e->code;
  bool is_left = node->op == TN_NODE_SHIFT_LEFT;
  int value = tn_a64_in_register(e, node->operands[0], 0), count = tn_a64_in_register(e, node->operands[1], 1);
  a64_op(code, A64_SUB, TEMPORARY, ZERO, count);
  a64_op(code, is_left ? A64_LSRV : A64_LSLV, OTHER_WAY, value, TEMPORARY);
  tn_a64_add_immediate(code, A64_SUBS, ZERO, TEMPORARY, 64);
  a64_op(code, a64_if(A64_CSEL, IF_BELOW), OTHER_WAY, OTHER_WAY, ZERO);
  a64_op(code, is_left ? A64_LSLV : A64_LSRV, TEMPORARY, value, count);
  tn_a64_add_immediate(code, A64_SUBS, ZERO, count, 64);
  a64_op(code, a64_if(A64_CSEL, IF_BELOW), reg, TEMPORARY, OTHER_WAY);
  return reg;
}

/* The forms of scalar nodes that take their constant within the instruction. */
static int apply_to_constant(a64_emitter *e, tn_node *node, int reg) {
  tn_node *a = node->operands[0];
  uint64_t bits = (uint64_t)node->operands[1]->constant.integer;
  if (node->op == TN_NODE_MUL && __builtin_popcountll(bits) == 1) {
    return shift_by(e, TN_NODE_SHIFT_LEFT, reg, a, __builtin_ctzll(bits));
  }
  if (node->op == TN_NODE_AND && __builtin_popcountll(bits + 1) == 1 && bits != 0) {
    return move_field(e, A64_UBFM, reg, a, 0, __builtin_popcountll(bits) - 1);
  }
  if (node->op != TN_NODE_ADD && node->op != TN_NODE_SUB) return apply(e, node, reg);
  tn_a64_add_immediate(&e->code, instructions[node->op][0], reg, tn_a64_in_register(e, a, 0), (int64_t)bits);
  return reg;
}

/* Clears a product that is NaN where an operand is 0. */
static int multiply_or_zero(a64_emitter *e, tn_node *node) {
  enum { PRODUCT = FLOAT_SCRATCH + 2 };
  a64_code *code = &e->code;
  int a = tn_a64_in_register(e, node->operands[0], 0), b = tn_a64_in_register(e, node->operands[1], 1), skip = 0;
  a64_op(code, instructions[TN_NODE_FLOAT_MUL][node->is_vector], PRODUCT, a, b);
  if (!node->is_vector) {
    a64_op(code, A64_FCMP, 0, PRODUCT, PRODUCT);
    skip = tn_a64_skip(code, IF_ORDERED);
  }
  a64_op(code, NEON_FCMEQ_ZERO, MASK, a, 0);
  a64_op(code, NEON_FCMEQ_ZERO, FLOAT_SCRATCH, b, 0);
  a64_op(code, NEON_ORR, MASK, MASK, FLOAT_SCRATCH);
  a64_op(code, NEON_FCMEQ, FLOAT_SCRATCH, PRODUCT, PRODUCT);
  a64_op(code, NEON_BIC, MASK, MASK, FLOAT_SCRATCH);
  a64_op(code, NEON_BIC, PRODUCT, PRODUCT, MASK);
  if (!node->is_vector) tn_a64_land(code, skip);
  return PRODUCT;
}

static int compare(a64_emitter *e, tn_node *node, int reg) {
  tn_node *a = node->operands[0], *b = node->operands[1];
  if (node->is_vector) {
    tn_a64_compare_lanes(e, node->condition, a, b);
    a64_op(&e->code, NEON_USHR | (128 - 63) << 16, reg, MASK, 0);
  } else {
    a64_op(&e->code, a64_if(A64_CSINC, tn_a64_compare(e, node->condition, a, b) ^ 1), reg, ZERO, ZERO);
  }
  return reg;
}

static a64_opcode at_lane(a64_opcode opcode, int64_t lane) { return opcode | (uint32_t)lane << 20; }

static int pack(a64_emitter *e, tn_node *node) {
  tn_a64_fetch(e, MASK, node->operands[0]);
  a64_opcode insert = tn_is_float_node(node) ? NEON_INS_FLOAT : NEON_INS_INTEGER;
  a64_op(&e->code, at_lane(insert, 1), MASK, tn_a64_in_register(e, node->operands[1], 1), 0);
  return MASK;
}

int tn_a64_compute(a64_emitter *e, tn_node *node) {
  tn_node *a = node->operands[0], *b = node->operands[node->count > 1];
  int reg = tn_a64_register_for(node, 0);
  bool is_float = tn_is_float_node(node);
  switch (node->op) {
  case TN_NODE_SHIFT_LEFT:
  case TN_NODE_SHIFT_RIGHT:
  case TN_NODE_SHIFT_SIGNED:
    return tn_is_constant(b) ? shift_by(e, node->op, reg, a, (int)b->constant.integer) : shift_as_lua(e, node, reg);
  /* Lua gives its first operand unless the second wins, which the processor's FMIN and FMAX do not. */
  case TN_NODE_MIN:
  case TN_NODE_FLOAT_MIN: return tn_a64_select(e, node, TN_LESS, b, a, b, a);
  case TN_NODE_MAX:
  case TN_NODE_FLOAT_MAX: return tn_a64_select(e, node, TN_LESS, a, b, b, a);
  case TN_NODE_SELECT: return tn_a64_select(e, node, node->condition, a, b, node->operands[2], node->operands[3]);
  case TN_NODE_COMPARE: return compare(e, node, reg);
  case TN_NODE_MUL_OR_ZERO: return multiply_or_zero(e, node);
  case TN_NODE_PACK: return pack(e, node);
  case TN_NODE_BITS_OF:
  case TN_NODE_FROM_BITS: tn_a64_fetch(e, reg, a); return reg;
  case TN_NODE_ROUND_TO_SINGLE:
  case TN_NODE_TO_SINGLE:
    a64_op(&e->code, node->is_vector ? NEON_FCVTL : A64_FCVT_FROM_SINGLE, reg, apply(e, node, reg), 0);
    return reg;
  case TN_NODE_BROADCAST:
    a64_op(&e->code, is_float ? NEON_DUP_FLOAT : NEON_DUP_INTEGER, reg, tn_a64_in_register(e, a, 0), 0);
    return reg;
  case TN_NODE_LANE:
    a64_op(&e->code, at_lane(is_float ? NEON_LANE_FLOAT : NEON_LANE_INTEGER, node->offset), reg,
           tn_a64_in_register(e, a, 0), 0);
    return reg;
  default: break;
  }
  bool has_immediate = node->count == 2 && tn_is_constant(b) && !a64_is_in_float_register(b);
  return has_immediate ? apply_to_constant(e, node, reg) : apply(e, node, reg);
}
