/* The nodes that give a double or a vector of them, and the stores of one. Both have the same instructions. */
#include "compiler/x86_64/operands.h"

static void emit_binary(x86_emitter *e, int opcode, int reg, tn_node *a, tn_node *b) {
  x86_vex(&e->code, x86_float_form(a) | opcode, reg, tn_x86_in_register(e, a, FLOAT_SCRATCH), tn_x86_place(e, b));
}

static void emit_commutative(x86_emitter *e, int opcode, int reg, tn_node *a, tn_node *b) {
  bool is_swapped = tn_x86_result_register(e, a, NO_REGISTER) == NO_REGISTER;
  emit_binary(e, opcode, reg, is_swapped ? b : a, is_swapped ? a : b);
}

/* A scalar instruction with one operand copies the rest of a register. Naming its own operand for that keeps it from
   waiting for an unrelated result. */
static void emit_unary(x86_emitter *e, int opcode, int reg, int source, bool is_vector) {
  x86_vex(&e->code, opcode, reg, is_vector ? 0 : source, x86_register(source));
}

static void narrow(x86_emitter *e, int reg, tn_node *value) {
  int source = tn_x86_in_register(e, value, FLOAT_SCRATCH);
  emit_unary(e, value->is_vector ? X86_VCVTPD2PS : X86_VCVTSD2SS, reg, source, value->is_vector);
}

static void widen(x86_emitter *e, int reg, bool is_vector) {
  emit_unary(e, is_vector ? X86_VCVTPS2PD : X86_VCVTSS2SD, reg, reg, is_vector);
}

static void emit_from_integer(x86_emitter *e, tn_node *node, int reg) {
  x86_vex(&e->code, X86_VXORPD, reg, reg, x86_register(reg));
  x86_vex(&e->code, node->op == TN_NODE_TO_FLOAT ? X86_VCVTSI2SD : X86_VCVTSI2SS, reg, reg,
          tn_x86_place(e, node->operands[0]));
  if (node->op == TN_NODE_TO_SINGLE) widen(e, reg, false);
}

/* The stub needs the operands, so the product goes to a register that holds neither. */
static int product_register(x86_emitter *e, tn_node *node) {
  int reg = tn_x86_result_register(e, node, FLOAT_SCRATCH);
  bool is_taken = tn_x86_result_register(e, node->operands[0], NO_REGISTER) == reg ||
                  tn_x86_result_register(e, node->operands[1], NO_REGISTER) == reg;
  return is_taken ? FLOAT_SCRATCH : reg;
}

enum { IS_EQUAL = 0x0, IS_UNORDERED = 0x3 };

static int emit_mul_or_zero(x86_emitter *e, tn_node *node) {
  int reg = product_register(e, node);
  emit_commutative(e, FLOAT_MUL, reg, node->operands[0], node->operands[1]);
  if (node->is_vector) {
    tn_x86_vex_with(&e->code, PACKED_DOUBLE | FLOAT_COMPARE, MASK_SCRATCH, reg, x86_register(reg), IS_UNORDERED);
    x86_vex(&e->code, X86_VTESTPD, MASK_SCRATCH, 0, x86_register(MASK_SCRATCH));
  } else {
    x86_vex(&e->code, X86_VUCOMISD, reg, 0, x86_register(reg));
  }
  x86_resume(e, tn_x86_divert(e, node, node->is_vector ? IF_NOT_EQUAL : IF_PARITY));
  return reg;
}

/* Clears the product where an operand is 0. */
void tn_x86_emit_float_stub(x86_emitter *e, tn_node *node) {
  int reg = product_register(e, node);
  for (int k = 0; k < 2; k++) {
    tn_x86_vex_with(&e->code, x86_float_form(node) | FLOAT_COMPARE, MASK_SCRATCH,
                    tn_x86_in_register(e, node->operands[k], MASK_SCRATCH), tn_x86_fixed(e, ZEROS), IS_EQUAL);
    x86_vex(&e->code, X86_VANDNPD | x86_width(node), reg, MASK_SCRATCH, x86_register(reg));
  }
}

/* It serves vectors of integers too. */
static void emit_select(x86_emitter *e, tn_node *node, int reg) {
  x86_code *code = &e->code;
  if (node->is_vector || tn_is_float_node(node->operands[0])) {
    tn_x86_compare_to_mask(e, node, node->condition);
  } else {
    tn_x86_load_immediate(code, RDX, 0);
    x86_op(code, X86_CMOV + (int)tn_x86_compare(e, node), RDX, tn_x86_fixed(e, ALL_BITS));
    tn_x86_put(e, x86_register(MASK_SCRATCH), RDX, false);
  }
  tn_node *chosen = node->operands[2], *other = node->operands[3];
  bool clears_other = tn_is_constant(other) && other->constant.integer == 0;
  if (clears_other || (tn_is_constant(chosen) && chosen->constant.integer == 0)) {
    int kept = tn_x86_in_register(e, clears_other ? chosen : other, FLOAT_SCRATCH);
    x86_vex(code, (clears_other ? X86_VANDPD : X86_VANDNPD) | x86_width(node), reg, MASK_SCRATCH, x86_register(kept));
    return;
  }
  tn_x86_vex_with(code, X86_VBLENDVPD | x86_width(node), reg, tn_x86_in_register(e, other, FLOAT_SCRATCH),
                  tn_x86_place(e, chosen), (MASK_SCRATCH - XMM0) << 4);
}

static void emit_load(x86_emitter *e, tn_node *node, int reg) {
  bool is_single = node->dtype == TN_FLOAT32;
  int opcode = !is_single ? x86_float_form(node) | FLOAT_LOAD : node->is_vector ? X86_VCVTPS2PD : X86_VMOVSS_LOAD;
  x86_vex(&e->code, opcode, reg, 0, tn_x86_address(e, node));
  if (opcode == X86_VMOVSS_LOAD) widen(e, reg, false);
}

static void emit_store(x86_emitter *e, tn_node *node) {
  tn_node *value = node->operands[2];
  if (node->dtype == TN_FLOAT32) {
    narrow(e, FLOAT_SCRATCH, value);
    x86_vex(&e->code, value->is_vector ? MAP_0F | FLOAT_STORE : X86_VMOVSS_STORE, FLOAT_SCRATCH, 0,
            tn_x86_address(e, node));
  } else {
    tn_x86_put(e, tn_x86_address(e, node), tn_x86_in_register(e, value, FLOAT_SCRATCH), value->is_vector);
  }
}

static void emit_rounding(x86_emitter *e, tn_node *node, int reg) {
  enum { DOWN = 0x9, UP = 0xA, VROUNDSD = X86_VROUNDPD + 2 };
  int source = tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH);
  tn_x86_vex_with(&e->code, node->is_vector ? X86_VROUNDPD | YMM : VROUNDSD, reg, node->is_vector ? 0 : source,
                  x86_register(source), node->op == TN_NODE_FLOOR ? DOWN : UP);
}

static void emit_masked(x86_emitter *e, tn_node *node, int opcode, int reg, x86_fixed mask) {
  x86_vex(&e->code, opcode | x86_width(node), reg, tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH),
          tn_x86_fixed(e, mask));
}

void tn_x86_emit_float(x86_emitter *e, tn_node *node) {
  if (node->op == TN_NODE_STORE) return emit_store(e, node);
  tn_node *a = node->operands[0], *b = node->operands[node->count - 1];
  int reg = tn_x86_result_register(e, node, FLOAT_SCRATCH);
  switch (node->op) {
  case TN_NODE_FLOAT_ADD: emit_commutative(e, FLOAT_ADD, reg, a, b); break;
  case TN_NODE_FLOAT_MUL: emit_commutative(e, FLOAT_MUL, reg, a, b); break;
  case TN_NODE_FLOAT_SUB: emit_binary(e, FLOAT_SUB, reg, a, b); break;
  case TN_NODE_FLOAT_DIV: emit_binary(e, FLOAT_DIV, reg, a, b); break;
  /* These give their second operand unless the first wins, and Lua gives its first unless the second does. */
  case TN_NODE_FLOAT_MIN: emit_binary(e, FLOAT_MIN, reg, b, a); break;
  case TN_NODE_FLOAT_MAX: emit_binary(e, FLOAT_MAX, reg, b, a); break;
  case TN_NODE_MUL_OR_ZERO: reg = emit_mul_or_zero(e, node); break;
  case TN_NODE_FLOAT_NEG: emit_masked(e, node, X86_VXORPD, reg, SIGN_BITS); break;
  case TN_NODE_FLOAT_ABS: emit_masked(e, node, X86_VANDPD, reg, MAGNITUDE_BITS); break;
  case TN_NODE_SQRT:
    emit_unary(e, x86_float_form(node) | FLOAT_SQRT, reg, tn_x86_in_register(e, a, FLOAT_SCRATCH), node->is_vector);
    break;
  case TN_NODE_FLOOR:
  case TN_NODE_CEIL: emit_rounding(e, node, reg); break;
  case TN_NODE_ROUND_TO_SINGLE:
    narrow(e, reg, a);
    widen(e, reg, node->is_vector);
    break;
  case TN_NODE_TO_SINGLE:
  case TN_NODE_TO_FLOAT: emit_from_integer(e, node, reg); break;
  case TN_NODE_FROM_BITS: tn_x86_fetch(e, reg, a); break;
  case TN_NODE_SELECT: emit_select(e, node, reg); break;
  default: emit_load(e, node, reg); break;
  }
  tn_x86_finish(e, node, reg);
}
