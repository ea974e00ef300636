/* The nodes on vectors of integers, and those between vectors and scalars. */
#include "compiler/x86_64/operands.h"

enum {
  PACKED = PREFIX_66 | MAP_0F | YMM,
  PACKED_38 = PREFIX_66 | MAP_0F38 | YMM,
  VPADDQ = PACKED | 0xD4,
  VPSUBQ = PACKED | 0xFB,
  VPAND = PACKED | 0xDB,
  VPOR = PACKED | 0xEB,
  VPXOR = PACKED | 0xEF,
  VPSHIFTQ = PACKED | WITH_BYTE | 0x73,
  DIGIT_RIGHT = 2,
  DIGIT_LEFT = 6,
  VCVTTPD2DQ = PACKED | 0xE6,
  VPMOVSXDQ = PACKED_38 | 0x25,
  VPERMD = PACKED_38 | 0x36,
  VBROADCASTSD = PACKED_38 | 0x19,
  VPERMILPD = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x05,
  VEXTRACTF128 = PREFIX_66 | MAP_0F3A | YMM | WITH_BYTE | 0x19,
  VINSERTF128 = PREFIX_66 | MAP_0F3A | YMM | WITH_BYTE | 0x18,
  VUNPCKLPD = PREFIX_66 | MAP_0F | 0x14,
  VPSHUFB = PREFIX_66 | MAP_0F38 | 0x00,
};

static void emit_load(x86_emitter *e, tn_node *node, int reg) {
  static const int opcodes[TN_DTYPE_COUNT] = {
      [TN_INT8] = PACKED_38 | 0x22,     [TN_INT16] = PACKED_38 | 0x24,     [TN_INT32] = VPMOVSXDQ,
      [TN_UINT8] = PACKED_38 | 0x32,    [TN_UINT16] = PACKED_38 | 0x34,    [TN_UINT32] = PACKED_38 | 0x35,
      [TN_INT64] = PACKED | FLOAT_LOAD, [TN_UINT64] = PACKED | FLOAT_LOAD,
  };
  x86_vex(&e->code, opcodes[node->dtype], reg, 0, tn_x86_address(e, node));
}

static void emit_store(x86_emitter *e, tn_node *node) {
  static const int opcodes[] = {[1] = X86_VMOVSS_STORE, [2] = SCALAR_DOUBLE | FLOAT_STORE, [4] = MAP_0F | FLOAT_STORE};
  x86_code *code = &e->code;
  int64_t size = tn_dtype_size(node->dtype);
  if (size == sizeof(tn_word)) return tn_x86_emit_float(e, node);
  x86_vex(code, PACKED | FLOAT_LOAD, FLOAT_SCRATCH, 0, tn_x86_fixed(e, LOW_HALVES));
  x86_vex(code, VPERMD, FLOAT_SCRATCH, FLOAT_SCRATCH, tn_x86_place(e, node->operands[2]));
  if (size < 4)
    x86_vex(code, VPSHUFB, FLOAT_SCRATCH, FLOAT_SCRATCH, tn_x86_fixed(e, size == 2 ? LOW_WORDS : LOW_BYTES));
  x86_vex(code, opcodes[size], FLOAT_SCRATCH, 0, tn_x86_address(e, node));
}

static void emit_lane(x86_emitter *e, tn_node *node) {
  int source = tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH), lane = (int)node->offset;
  int reg = tn_is_float_node(node) ? tn_x86_result_register(e, node, FLOAT_SCRATCH) : FLOAT_SCRATCH;
  if (lane >= 2) {
    tn_x86_vex_with(&e->code, VEXTRACTF128, source, 0, x86_register(reg), 1);
    source = reg;
  }
  if (lane % 2 == 1) tn_x86_vex_with(&e->code, VPERMILPD, reg, 0, x86_register(source), 1);
  tn_x86_finish(e, node, lane == 0 ? source : reg);
}

/* Puts two scalars in the low half of `reg`, which is one of the scratch registers. */
static void pair(x86_emitter *e, int reg, tn_node *low, tn_node *high) {
  enum { VPINSRQ = WIDE | PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x22, VMOVHPD = PREFIX_66 | MAP_0F | 0x16 };
  x86_operand second = tn_x86_place(e, high);
  int first = tn_is_float_node(low) ? tn_x86_in_register(e, low, reg) : (tn_x86_fetch(e, reg, low), reg);
  if (second.place != IN_REGISTER) x86_vex(&e->code, VMOVHPD, reg, first, second);
  else if (second.base >= XMM0) x86_vex(&e->code, VUNPCKLPD, reg, first, second);
  else tn_x86_vex_with(&e->code, VPINSRQ, reg, first, second, 1);
}

static void emit_binary(x86_emitter *e, int opcode, int reg, tn_node *node) {
  x86_vex(&e->code, opcode, reg, tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH),
          tn_x86_place(e, node->operands[1]));
}

static void shift(x86_emitter *e, int digit, int reg, int source, int64_t count) {
  tn_x86_vex_with(&e->code, VPSHIFTQ, digit, reg, x86_register(source), (int32_t)count);
}

void tn_x86_emit_vector(x86_emitter *e, tn_node *node) {
  if (node->op == TN_NODE_STORE) return emit_store(e, node);
  if (node->op == TN_NODE_LANE) return emit_lane(e, node);
  if (node->op == TN_NODE_SELECT) return tn_x86_emit_float(e, node);
  x86_code *code = &e->code;
  tn_node *a = node->operands[0];
  int reg = tn_x86_result_register(e, node, FLOAT_SCRATCH);
  switch (node->op) {
  case TN_NODE_ADD: emit_binary(e, VPADDQ, reg, node); break;
  case TN_NODE_SUB: emit_binary(e, VPSUBQ, reg, node); break;
  case TN_NODE_AND: emit_binary(e, VPAND, reg, node); break;
  case TN_NODE_OR: emit_binary(e, VPOR, reg, node); break;
  case TN_NODE_XOR: emit_binary(e, VPXOR, reg, node); break;
  case TN_NODE_SHIFT_LEFT:
  case TN_NODE_SHIFT_RIGHT:
    shift(e, node->op == TN_NODE_SHIFT_LEFT ? DIGIT_LEFT : DIGIT_RIGHT, reg, tn_x86_in_register(e, a, FLOAT_SCRATCH),
          node->operands[1]->constant.integer);
    break;
  case TN_NODE_TRUNCATE:
    x86_vex(code, VCVTTPD2DQ, reg, 0, tn_x86_place(e, a));
    x86_vex(code, VPMOVSXDQ, reg, 0, x86_register(reg));
    break;
  case TN_NODE_BITS_OF: tn_x86_fetch(e, reg, a); break;
  case TN_NODE_COMPARE:
    tn_x86_compare_to_mask(e, node, node->condition);
    shift(e, DIGIT_RIGHT, reg, MASK_SCRATCH, 63);
    break;
  case TN_NODE_BROADCAST: {
    x86_operand source = tn_x86_place(e, a);
    if (source.place == IN_REGISTER && source.base < XMM0) {
      tn_x86_fetch(e, reg, a);
      source = x86_register(reg);
    }
    x86_vex(code, VBROADCASTSD, reg, 0, source);
    break;
  }
  case TN_NODE_PACK:
    pair(e, FLOAT_SCRATCH, a, node->operands[1]);
    pair(e, MASK_SCRATCH, node->operands[2], node->operands[3]);
    tn_x86_vex_with(code, VINSERTF128, reg, FLOAT_SCRATCH, x86_register(MASK_SCRATCH), 1);
    break;
  default: emit_load(e, node, reg); break;
  }
  tn_x86_finish(e, node, reg);
}
