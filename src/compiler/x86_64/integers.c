/* The nodes that give a scalar integer, and the stores of one. */
#include "compiler/x86_64/operands.h"

/* For an instruction that overwrites its first operand. Gives the register that holds that, and sets the other. */
static int prepare_two(x86_emitter *e, tn_node *node, bool commutes, tn_node **second) {
  tn_node *a = node->operands[0], *b = node->operands[1];
  int reg = tn_x86_result_register(e, node, RAX);
  bool would_overwrite = a != b && tn_x86_result_register(e, b, NO_REGISTER) == reg;
  if (would_overwrite && !commutes) reg = RAX;
  *second = would_overwrite && commutes ? a : b;
  tn_x86_fetch(e, reg, *second == b ? a : b);
  return reg;
}

static int emit_binary(x86_emitter *e, tn_node *node, int opcode) {
  tn_node *second;
  int reg = prepare_two(e, node, opcode != X86_SUB, &second);
  if (x86_is_immediate(second))
    tn_x86_op_immediate(&e->code, opcode, x86_register(reg), (int32_t)second->constant.integer);
  else x86_op(&e->code, opcode, reg, tn_x86_place(e, second));
  return reg;
}

static int emit_add(x86_emitter *e, tn_node *node) {
  tn_node *b = node->operands[1];
  int reg = tn_x86_result_register(e, node, RAX);
  x86_operand sum = x86_memory(tn_x86_result_register(e, node->operands[0], NO_REGISTER), 0);
  sum.index = tn_x86_result_register(e, b, NO_REGISTER);
  if (sum.base == NO_REGISTER || sum.base == reg || sum.index == reg ||
      (sum.index == NO_REGISTER && !x86_is_immediate(b))) {
    return emit_binary(e, node, X86_ADD);
  }
  if (sum.index == NO_REGISTER) sum.offset = (int32_t)b->constant.integer;
  x86_op(&e->code, X86_LEA, reg, sum);
  return reg;
}

static int emit_subtract(x86_emitter *e, tn_node *node) {
  if (!tn_is_integer(node->operands[0], 0)) return emit_binary(e, node, X86_SUB);
  int reg = tn_x86_result_register(e, node, RAX);
  tn_x86_fetch(e, reg, node->operands[1]);
  x86_op(&e->code, X86_UNARY, DIGIT_NEG, x86_register(reg));
  return reg;
}

static int shift_by(x86_emitter *e, tn_node *node, int digit, int64_t count) {
  int reg = tn_x86_result_register(e, node, RAX);
  tn_x86_fetch(e, reg, node->operands[0]);
  tn_x86_op_with(&e->code, X86_SHIFT, digit, x86_register(reg), (int32_t)count);
  return reg;
}

static int emit_multiply(x86_emitter *e, tn_node *node) {
  tn_node *second = node->operands[1];
  if (!x86_is_immediate(second)) {
    int reg = prepare_two(e, node, true, &second);
    x86_op(&e->code, X86_IMUL, reg, tn_x86_place(e, second));
    return reg;
  }
  int64_t factor = second->constant.integer;
  if (factor > 0 && (factor & (factor - 1)) == 0)
    return shift_by(e, node, DIGIT_SHL, __builtin_ctzll((uint64_t)factor));
  int reg = tn_x86_result_register(e, node, RAX);
  tn_x86_op_with(&e->code, X86_IMUL_IMMEDIATE, reg, tn_x86_place(e, node->operands[0]), (int32_t)factor);
  return reg;
}

static int emit_shift(x86_emitter *e, tn_node *node) {
  bool is_left = node->op == TN_NODE_SHIFT_LEFT;
  tn_node *count = node->operands[1];
  if (tn_is_constant(count)) return shift_by(e, node, is_left ? DIGIT_SHL : DIGIT_SHR, count->constant.integer);
  int reg = tn_x86_result_register(e, node, RAX), by = tn_x86_in_register(e, count, RDX);
  tn_x86_op_immediate(&e->code, X86_CMP, x86_register(by), 64);
  x86_stub *stub = tn_x86_divert(e, node, IF_NOT_BELOW);
  x86_vex(&e->code, is_left ? X86_SHLX : X86_SHRX, reg, by, tn_x86_place(e, node->operands[0]));
  x86_resume(e, stub);
  return reg;
}

static int emit_extreme(x86_emitter *e, tn_node *node) {
  tn_node *second;
  int reg = prepare_two(e, node, true, &second);
  x86_operand other = x86_register(tn_x86_in_register(e, second, RDX));
  x86_op(&e->code, X86_CMP, reg, other);
  x86_op(&e->code, X86_CMOV + (node->op == TN_NODE_MIN ? IF_GREATER : IF_LESS), reg, other);
  return reg;
}

static int emit_select(x86_emitter *e, tn_node *node) {
  x86_condition condition = tn_x86_compare(e, node);
  int reg = tn_x86_result_register(e, node, RAX);
  bool holds_chosen = tn_x86_result_register(e, node->operands[2], NO_REGISTER) == reg;
  tn_x86_fetch(e, reg, node->operands[holds_chosen ? 2 : 3]);
  x86_op(&e->code, X86_CMOV + (int)(condition ^ holds_chosen), reg,
         tn_x86_place(e, node->operands[holds_chosen ? 3 : 2]));
  return reg;
}

/* The processor gives the least integer for whatever does not fit, and only that overflows when 1 is taken from it. */
static int emit_truncate(x86_emitter *e, tn_node *node) {
  int reg = tn_x86_result_register(e, node, RAX);
  x86_vex(&e->code, X86_VCVTTSD2SI, reg, 0, tn_x86_place(e, node->operands[0]));
  tn_x86_op_immediate(&e->code, X86_CMP, x86_register(reg), 1);
  x86_resume(e, tn_x86_divert(e, node, IF_OVERFLOW));
  return reg;
}

static int emit_load(x86_emitter *e, tn_node *node) {
  static const int opcodes[TN_DTYPE_COUNT] = {
      [TN_INT8] = WIDE | MAP_0F | 0xBE, [TN_INT16] = WIDE | MAP_0F | 0xBF,
      [TN_INT32] = WIDE | 0x63,         [TN_INT64] = X86_LOAD,
      [TN_UINT8] = X86_MOVZX_BYTE,      [TN_UINT16] = MAP_0F | 0xB7,
      [TN_UINT32] = X86_LOAD & ~WIDE,   [TN_UINT64] = X86_LOAD,
  };
  int reg = tn_x86_result_register(e, node, RAX);
  x86_op(&e->code, opcodes[node->dtype], reg, tn_x86_address(e, node));
  return reg;
}

static void emit_store(x86_emitter *e, tn_node *node) {
  static const int opcodes[] = {
      [1] = BYTE_REGISTER | 0x88, [2] = PREFIX_66 | (X86_STORE & ~WIDE), [4] = X86_STORE & ~WIDE, [8] = X86_STORE};
  x86_operand address = tn_x86_address(e, node);
  x86_op(&e->code, opcodes[tn_dtype_size(node->dtype)], tn_x86_in_register(e, node->operands[2], RDX), address);
}

/* Gives the register that has the result. */
static int emit(x86_emitter *e, tn_node *node) {
  x86_code *code = &e->code;
  int reg = tn_x86_result_register(e, node, RAX);
  switch (node->op) {
  case TN_NODE_ADD: return emit_add(e, node);
  case TN_NODE_SUB: return emit_subtract(e, node);
  case TN_NODE_AND: return emit_binary(e, node, X86_AND);
  case TN_NODE_OR: return emit_binary(e, node, X86_OR);
  case TN_NODE_XOR: return emit_binary(e, node, X86_XOR);
  case TN_NODE_MUL: return emit_multiply(e, node);
  case TN_NODE_MUL_HIGH:
    tn_x86_fetch(e, RAX, node->operands[1]);
    x86_op(code, X86_UNARY, DIGIT_MUL, tn_x86_place(e, node->operands[0]));
    return RDX;
  case TN_NODE_QUOTIENT:
    tn_x86_fetch(e, RAX, node->operands[0]);
    x86_cqo(code);
    x86_op(code, X86_UNARY, DIGIT_IDIV, tn_x86_place(e, node->operands[1]));
    return RAX;
  case TN_NODE_SHIFT_LEFT:
  case TN_NODE_SHIFT_RIGHT: return emit_shift(e, node);
  case TN_NODE_SHIFT_SIGNED: return shift_by(e, node, DIGIT_SAR, node->operands[1]->constant.integer);
  case TN_NODE_MIN:
  case TN_NODE_MAX: return emit_extreme(e, node);
  case TN_NODE_TRUNCATE: return emit_truncate(e, node);
  case TN_NODE_BITS_OF: tn_x86_fetch(e, reg, node->operands[0]); return reg;
  case TN_NODE_COMPARE:
    x86_op(code, X86_XOR, RDX, x86_register(RDX));
    x86_op(code, X86_SET + (int)tn_x86_compare(e, node), 0, x86_register(RDX));
    return RDX;
  case TN_NODE_SELECT: return emit_select(e, node);
  default: return emit_load(e, node);
  }
}

void tn_x86_emit_integer(x86_emitter *e, tn_node *node) {
  if (node->op == TN_NODE_STORE) emit_store(e, node);
  else tn_x86_finish(e, node, emit(e, node));
}

/* A negative count shifts the other way, and one of 64 or more gives 0. */
static void emit_unusual_shift(x86_emitter *e, tn_node *node, int reg) {
  x86_code *code = &e->code;
  tn_x86_fetch(e, RDX, node->operands[1]);
  x86_op(code, X86_UNARY, DIGIT_NEG, x86_register(RDX));
  x86_vex(code, node->op == TN_NODE_SHIFT_LEFT ? X86_SHRX : X86_SHLX, reg, RDX, tn_x86_place(e, node->operands[0]));
  tn_x86_op_immediate(code, X86_CMP, x86_register(RDX), 64);
  x86_op(code, X86_CMOV + IF_NOT_BELOW, reg, tn_x86_fixed(e, ZEROS));
}

static void emit_saturation(x86_emitter *e, tn_node *node, int reg) {
  x86_code *code = &e->code;
  x86_vex(code, X86_VUCOMISD, tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH), 0, tn_x86_fixed(e, ZEROS));
  x86_op(code, X86_CMOV + IF_ABOVE, reg, tn_x86_fixed(e, MAGNITUDE_BITS));
  x86_op(code, X86_CMOV + IF_PARITY, reg, tn_x86_fixed(e, ZEROS));
}

void tn_x86_emit_integer_stub(x86_emitter *e, tn_node *node) {
  (node->op == TN_NODE_TRUNCATE ? emit_saturation : emit_unusual_shift)(e, node, tn_x86_result_register(e, node, RAX));
}
