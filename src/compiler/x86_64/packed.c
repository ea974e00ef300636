/* The nodes on packed values: 32 bytes with AVX2, and 64 with AVX-512. Most instructions have the same opcode in both,
   and differ in how they are encoded. With AVX-512, K1 is the scratch mask. */
#include "compiler/x86_64/operands.h"

enum {
  INTEGERS = PREFIX_66 | MAP_0F,
  VPAND = INTEGERS | 0xDB,
  VPOR = INTEGERS | 0xEB,
  VPSHIFTD = INTEGERS | WITH_BYTE | 0x72,
  VPACKUSWB = INTEGERS | 0x67,
  VPINSRB = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x20,
  VPEXTRB = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x14,
  VPACKUSDW = PREFIX_66 | MAP_0F38 | 0x2B,
  VBROADCASTSS = PREFIX_66 | MAP_0F38 | 0x18,
  VCVTPH2PS = PREFIX_66 | MAP_0F38 | 0x13,
  VCVTPS2PH = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x1D,
  VROUNDPS = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x08,
  VPERMILPS = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x04,
  VFMADD213PS = PREFIX_66 | MAP_0F38 | 0xA8,
  VFMADD231PS = PREFIX_66 | MAP_0F38 | 0xB8,
  VFMADD132PS = PREFIX_66 | MAP_0F38 | 0x98,

  /* Only with AVX2. */
  VBLENDVPS = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x4A,
  VPERM2F128 = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x06,
  VEXTRACTI128 = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x39,
  VMASKMOVPS_LOAD = PREFIX_66 | MAP_0F38 | 0x2C,
  VMASKMOVPS_STORE = PREFIX_66 | MAP_0F38 | 0x2E,

  /* Only with AVX-512. */
  VBLENDMPS = PREFIX_66 | MAP_0F38 | 0x65,
  VSHUFF32X4 = PREFIX_66 | MAP_0F3A | WITH_BYTE | 0x23,
  VPMOVM2D = PREFIX_F3 | MAP_0F38 | 0x38,
  VPMOVDB = PREFIX_F3 | MAP_0F38 | 0x31,
  VPMOVDW = PREFIX_F3 | MAP_0F38 | 0x33,
  KMOVW = MAP_0F | 0x92,
  BZHI = MAP_0F38 | 0xF5,
  K1 = 1,
};

static const struct {
  int opcode, detail; /* an immediate, or the digit of a shift */
  bool commutes;
} forms[] = {
    [TN_PACKED_PLUS] = {.opcode = MAP_0F | FLOAT_ADD, .commutes = true},
    [TN_PACKED_MINUS] = {.opcode = MAP_0F | FLOAT_SUB},
    [TN_PACKED_TIMES] = {.opcode = MAP_0F | FLOAT_MUL, .commutes = true},
    [TN_PACKED_OVER] = {.opcode = MAP_0F | FLOAT_DIV},
    [TN_PACKED_LESSER] = {.opcode = MAP_0F | FLOAT_MIN},
    [TN_PACKED_GREATER] = {.opcode = MAP_0F | FLOAT_MAX},
    [TN_PACKED_ROOT] = {.opcode = MAP_0F | FLOAT_SQRT},
    [TN_PACKED_NEAREST] = {.opcode = VROUNDPS, .detail = 0xC},
    [TN_PACKED_FLOOR] = {.opcode = VROUNDPS, .detail = 0x9},
    [TN_PACKED_CEIL] = {.opcode = VROUNDPS, .detail = 0xA},
    [TN_PACKED_TRUNCATE] = {.opcode = VROUNDPS, .detail = 0xB},
    [TN_PACKED_SCALE] = {.opcode = PREFIX_66 | MAP_0F38 | 0x2C},
    [TN_PACKED_AND] = {.opcode = VPAND, .commutes = true},
    [TN_PACKED_OR] = {.opcode = VPOR, .commutes = true},
    [TN_PACKED_XOR] = {.opcode = INTEGERS | 0xEF, .commutes = true},
    [TN_PACKED_ADD_BITS] = {.opcode = INTEGERS | 0xFE, .commutes = true},
    [TN_PACKED_SUBTRACT_BITS] = {.opcode = INTEGERS | 0xFA},
    [TN_PACKED_SHIFT_LEFT] = {.opcode = VPSHIFTD, .detail = 6},
    [TN_PACKED_SHIFT_RIGHT] = {.opcode = VPSHIFTD, .detail = 2},
    [TN_PACKED_SHIFT_SIGNED] = {.opcode = VPSHIFTD, .detail = 4},
    [TN_PACKED_TO_FLOAT] = {.opcode = MAP_0F | 0x5B},
    [TN_PACKED_REPEAT_FIRST] = {.opcode = VBROADCASTSS},
};

static bool is_wide(const x86_emitter *e) { return e->packed_bytes == TN_WIDEST_PACKED_BYTES; }

/* The pool's constants are 32 bytes long, so AVX-512 repeats their first lane. */
static void emit_with(x86_emitter *e, int opcode, int reg, int source, x86_operand rm, int immediate) {
  if (!is_wide(e)) return tn_x86_vex_with(&e->code, opcode | YMM, reg, source, rm, immediate);
  bool repeats = rm.place == IN_CODE && opcode != VBROADCASTSS;
  tn_x86_evex_with(&e->code, opcode | (repeats ? BROADCAST : 0), reg, source, rm, immediate);
}

static void emit(x86_emitter *e, int opcode, int reg, int source, x86_operand rm) {
  emit_with(e, opcode, reg, source, rm, 0);
}

void tn_x86_move_packed(x86_emitter *e, x86_operand to, x86_operand from) {
  if (to.place != IN_REGISTER && from.place != IN_REGISTER) {
    tn_x86_move_packed(e, x86_register(FLOAT_SCRATCH), from);
    from = x86_register(FLOAT_SCRATCH);
  }
  if (to.place != IN_REGISTER) emit(e, MAP_0F | FLOAT_STORE, from.base, 0, to);
  else if (from.place == IN_CODE) emit(e, VBROADCASTSS, to.base, 0, from);
  else if (!x86_is_register(from, to.base)) emit(e, MAP_0F | FLOAT_LOAD, to.base, 0, from);
}

static bool is_held_constant(const tn_node *value) {
  return value->op == TN_NODE_PACKED && value->offset == TN_PACKED_REPEAT_FIRST && tn_is_constant(value->operands[0]);
}

/* A constant that has got no register stays in the pool. */
static x86_operand place_of(x86_emitter *e, tn_node *value) {
  x86_operand place = tn_x86_place(e, value);
  return place.place != IN_REGISTER && is_held_constant(value) ? tn_x86_place(e, value->operands[0]) : place;
}

static int in_register(x86_emitter *e, tn_node *value, int scratch) {
  int reg = tn_x86_result_register(e, value, scratch);
  tn_x86_move_packed(e, x86_register(reg), place_of(e, value));
  return reg;
}

static bool has_register(x86_emitter *e, tn_node *value) { return place_of(e, value).place == IN_REGISTER; }

static void emit_binary(x86_emitter *e, int opcode, int reg, tn_node *a, tn_node *b) {
  emit(e, opcode, reg, in_register(e, a, FLOAT_SCRATCH), place_of(e, b));
}

/* The instruction overwrites one of its operands, and only its last may lie in memory. */
static void emit_multiply_add(x86_emitter *e, tn_node *node, int reg) {
  bool is_second_loaded = !has_register(e, node->operands[1]) || is_held_constant(node->operands[1]);
  bool is_swapped = x86_is_register(place_of(e, node->operands[1]), reg) ||
                    (!x86_is_register(place_of(e, node->operands[0]), reg) && is_second_loaded);
  tn_node *a = node->operands[is_swapped], *b = node->operands[!is_swapped], *c = node->operands[2];
  if (x86_is_register(place_of(e, c), reg)) {
    return emit(e, VFMADD231PS, reg, in_register(e, b, MASK_SCRATCH), place_of(e, a));
  }
  /* A load leaves the arithmetic units free, which a move between registers may not. */
  tn_x86_move_packed(e, x86_register(reg), place_of(e, is_held_constant(a) ? a->operands[0] : a));
  if (!has_register(e, b) && has_register(e, c)) emit(e, VFMADD132PS, reg, place_of(e, c).base, place_of(e, b));
  else emit(e, VFMADD213PS, reg, in_register(e, b, MASK_SCRATCH), place_of(e, c));
}

static void emit_swap(x86_emitter *e, int reg, int source, int distance) {
  enum { NEIGHBOURS = 0xB1, PAIRS = 0x4E };
  x86_operand same = x86_register(source);
  if (distance <= 2) emit_with(e, VPERMILPS, reg, 0, same, distance == 1 ? NEIGHBOURS : PAIRS);
  else if (is_wide(e)) emit_with(e, VSHUFF32X4, reg, source, same, distance == 4 ? NEIGHBOURS : PAIRS);
  else emit_with(e, VPERM2F128, reg, source, same, 1);
}

static void emit_operation(x86_emitter *e, tn_node *node, int reg) {
  tn_packed_op op = (tn_packed_op)node->offset;
  tn_node *a = node->operands[0], *b = node->operands[node->count - 1];
  if (op == TN_PACKED_MULTIPLY_ADD) {
    emit_multiply_add(e, node, reg);
  } else if (op == TN_PACKED_SWAP) {
    emit_swap(e, reg, in_register(e, a, FLOAT_SCRATCH), (int32_t)b->constant.integer);
  } else if (op == TN_PACKED_ROUND_TO_HALF) {
    emit(e, VCVTPS2PH, in_register(e, a, FLOAT_SCRATCH), 0, x86_register(reg));
    emit(e, VCVTPH2PS, reg, 0, x86_register(reg));
  } else if (forms[op].opcode == VPSHIFTD) {
    x86_operand source = x86_register(in_register(e, a, FLOAT_SCRATCH));
    emit_with(e, VPSHIFTD, forms[op].detail, reg, source, (int32_t)b->constant.integer);
  } else if (node->count == 1) {
    emit_with(e, forms[op].opcode, reg, 0, place_of(e, a), forms[op].detail);
  } else {
    bool is_swapped = forms[op].commutes && !has_register(e, a);
    emit_binary(e, forms[op].opcode, reg, is_swapped ? b : a, is_swapped ? a : b);
  }
}

/* Leaves the outcome in K1, or with AVX2 in `reg`. */
static void compare(x86_emitter *e, tn_node *node, int reg) {
  static const int predicates[] = {0x0, 0x4, 0x1, 0x5, 0x2, 0x6}, mirrored[] = {0x0, 0x4, 0xE, 0xA, 0xD, 0x9};
  bool is_swapped = !has_register(e, node->operands[0]);
  emit_with(e, MAP_0F | FLOAT_COMPARE, is_wide(e) ? K1 : reg, in_register(e, node->operands[is_swapped], MASK_SCRATCH),
            place_of(e, node->operands[!is_swapped]), (is_swapped ? mirrored : predicates)[node->condition]);
}

static void emit_select(x86_emitter *e, tn_node *node, int reg) {
  tn_node *chosen = node->operands[2], *other = node->operands[3];
  compare(e, node, MASK_SCRATCH);
  if (is_wide(e)) return emit_binary(e, VBLENDMPS | MASKED, reg, other, chosen);
  if (tn_is_constant(chosen) && chosen->constant.integer == -1)
    return emit(e, VPOR, reg, MASK_SCRATCH, place_of(e, other));
  emit_with(e, VBLENDVPS, reg, in_register(e, other, FLOAT_SCRATCH), place_of(e, chosen), (MASK_SCRATCH - XMM0) << 4);
}

/* Leaves the truth of the first `count` lanes in K1, or with AVX2 in `reg`. In the pool, zeros follow a vector of ones.
 */
static void mask_first(x86_emitter *e, tn_node *count, int reg) {
  x86_code *code = &e->code;
  if (is_wide(e)) {
    x86_vex(code, BZHI, RAX, tn_x86_in_register(e, count, RDX), tn_x86_fixed(e, ALL_BITS));
    return x86_vex(code, KMOVW, K1, 0, x86_register(RAX));
  }
  tn_x86_fetch(e, RAX, count);
  x86_op(code, X86_UNARY, DIGIT_NEG, x86_register(RAX));
  x86_op(code, X86_LEA, RDX, tn_x86_fixed(e, ZEROS));
  emit(e, MAP_0F | FLOAT_LOAD, reg, 0, (x86_operand){IN_MEMORY, RDX, RAX, sizeof(float), 0});
}

/* AVX2 has no mask for elements of one or two bytes, so they pass through the frame a byte at a time. */
static x86_operand staging_place(const x86_emitter *e) { return x86_memory(RSP, e->saved_offset); }

static void copy_bytes(x86_emitter *e, tn_node *node, tn_node *count) {
  x86_code *code = &e->code;
  x86_operand element = {IN_MEMORY, RAX, RDX, 1, -1}, staged = {IN_MEMORY, RSP, RDX, 1, staging_place(e).offset - 1};
  bool is_store = node->op == TN_NODE_STORE;
  x86_op(code, X86_LEA, RAX, tn_x86_address(e, node));
  tn_x86_op_with(code, X86_IMUL_IMMEDIATE, RDX, place_of(e, count), node->scale);
  int again = code->size;
  x86_vex(code, VPINSRB, MASK_SCRATCH, FLOAT_SCRATCH, is_store ? staged : element);
  x86_vex(code, VPEXTRB, MASK_SCRATCH, 0, is_store ? element : staged);
  tn_x86_op_immediate(code, X86_SUB, x86_register(RDX), 1);
  tn_x86_jump(code, IF_GREATER, again);
}

static void emit_load(x86_emitter *e, tn_node *node, int reg) {
  static const int opcodes[TN_DTYPE_COUNT] = {[TN_FLOAT32] = MAP_0F | FLOAT_LOAD,
                                              [TN_FLOAT16] = VCVTPH2PS,
                                              [TN_UINT8] = PREFIX_66 | MAP_0F38 | 0x31,
                                              [TN_UINT16] = PREFIX_66 | MAP_0F38 | 0x33};
  int opcode = opcodes[node->dtype];
  if (node->count == 2) return emit(e, opcode, reg, 0, tn_x86_address(e, node));
  if (!is_wide(e) && node->dtype != TN_FLOAT32) {
    copy_bytes(e, node, node->operands[2]);
    return emit(e, opcode, reg, 0, staging_place(e));
  }
  mask_first(e, node->operands[2], MASK_SCRATCH);
  if (is_wide(e)) emit(e, opcode | MASKED | ZEROING, reg, 0, tn_x86_address(e, node));
  else emit(e, VMASKMOVPS_LOAD, reg, MASK_SCRATCH, tn_x86_address(e, node));
}

/* With AVX2. The lanes fit their elements, so nothing saturates. */
static void store_narrow(x86_emitter *e, tn_dtype dtype, x86_operand to, int source) {
  if (dtype == TN_FLOAT16) return emit(e, VCVTPS2PH, source, 0, to);
  x86_code *code = &e->code;
  emit_with(e, VEXTRACTI128, source, 0, x86_register(MASK_SCRATCH), 1);
  x86_vex(code, VPACKUSDW, FLOAT_SCRATCH, source, x86_register(MASK_SCRATCH));
  if (dtype == TN_UINT8) x86_vex(code, VPACKUSWB, FLOAT_SCRATCH, FLOAT_SCRATCH, x86_register(FLOAT_SCRATCH));
  x86_vex(code, (dtype == TN_UINT8 ? SCALAR_DOUBLE : MAP_0F) | FLOAT_STORE, FLOAT_SCRATCH, 0, to);
}

static void emit_store(x86_emitter *e, tn_node *node) {
  static const int opcodes[TN_DTYPE_COUNT] = {
      [TN_FLOAT32] = MAP_0F | FLOAT_STORE, [TN_FLOAT16] = VCVTPS2PH, [TN_UINT8] = VPMOVDB, [TN_UINT16] = VPMOVDW};
  tn_node *count = node->count > 3 ? node->operands[3] : NULL;
  int source = in_register(e, node->operands[2], FLOAT_SCRATCH);
  if (!is_wide(e) && node->dtype != TN_FLOAT32) {
    store_narrow(e, node->dtype, count ? staging_place(e) : tn_x86_address(e, node), source);
    if (count) copy_bytes(e, node, count);
    return;
  }
  if (count) mask_first(e, count, MASK_SCRATCH);
  if (count && !is_wide(e)) emit(e, VMASKMOVPS_STORE, source, MASK_SCRATCH, tn_x86_address(e, node));
  else emit(e, opcodes[node->dtype] | (count ? MASKED : 0), source, 0, tn_x86_address(e, node));
}

/* Scalar instructions do not reach the registers that only AVX-512 has. */
static void emit_first_lane(x86_emitter *e, tn_node *node) {
  int reg = tn_x86_result_register(e, node, FLOAT_SCRATCH);
  tn_x86_move_packed(e, x86_register(reg), place_of(e, node->operands[0]));
  x86_vex(&e->code, X86_VCVTSS2SD, reg, reg, x86_register(reg));
  tn_x86_finish(e, node, reg);
}

void tn_x86_emit_packed(x86_emitter *e, tn_node *node) {
  if (node->op == TN_NODE_STORE) return emit_store(e, node);
  if (node->op == TN_NODE_FIRST_LANE) return emit_first_lane(e, node);
  if (node->op == TN_NODE_MOVE) return tn_x86_move_packed(e, place_of(e, node->target), place_of(e, node->operands[0]));
  if (is_held_constant(node) && !has_register(e, node)) return;
  int reg = tn_x86_result_register(e, node, FLOAT_SCRATCH);
  switch (node->op) {
  case TN_NODE_PACKED: emit_operation(e, node, reg); break;
  case TN_NODE_SELECT: emit_select(e, node, reg); break;
  case TN_NODE_LOAD: emit_load(e, node, reg); break;
  case TN_NODE_SPLAT: {
    int source = tn_x86_in_register(e, node->operands[0], FLOAT_SCRATCH);
    x86_vex(&e->code, X86_VCVTSD2SS, FLOAT_SCRATCH, source, x86_register(source));
    emit(e, VBROADCASTSS, reg, 0, x86_register(FLOAT_SCRATCH));
    break;
  }
  default:
    if (node->op == TN_NODE_COMPARE) compare(e, node, reg);
    else mask_first(e, node->operands[0], reg);
    if (is_wide(e)) emit(e, VPMOVM2D, reg, 0, x86_register(K1));
    break;
  }
  tn_x86_move_packed(e, place_of(e, node), x86_register(reg));
}
