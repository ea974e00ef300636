#include "compiler/x86_64/operands.h"

static x86_operand in_pool(const x86_emitter *e, int number) {
  return (x86_operand){IN_CODE, NO_REGISTER, NO_REGISTER, 1, e->pool_start + number * X86_VECTOR_BYTES};
}

x86_operand tn_x86_fixed(const x86_emitter *e, x86_fixed which) { return in_pool(e, which); }

x86_operand tn_x86_place(x86_emitter *e, tn_node *value) {
  if (tn_is_constant(value)) {
    if (value->number >= e->constant_count || e->constants[value->number] != value) {
      value->number = e->constant_count++;
      e->constants[value->number] = value;
    }
    return in_pool(e, FIXED_CONSTANTS + value->number);
  }
  int location = value->lifetime->location;
  if (location < TN_FIRST_SPILL) return x86_register(location);
  return x86_memory(RSP, e->spill_offset + (location - TN_FIRST_SPILL) * (int64_t)sizeof(tn_word));
}

void tn_x86_fetch(x86_emitter *e, int reg, tn_node *value) {
  if (tn_is_constant(value) && reg < XMM0) return tn_x86_load_immediate(&e->code, reg, value->constant.integer);
  x86_operand place = tn_x86_place(e, value);
  if (place.place == IN_REGISTER) tn_x86_put(e, x86_register(reg), place.base, value->is_vector);
  else if (reg < XMM0) x86_op(&e->code, X86_LOAD, reg, place);
  else x86_vex(&e->code, x86_float_form(value) | FLOAT_LOAD, reg, 0, place);
}

void tn_x86_put(x86_emitter *e, x86_operand place, int reg, bool is_vector) {
  x86_code *code = &e->code;
  bool is_float_place = place.place == IN_REGISTER && place.base >= XMM0;
  if (x86_is_register(place, reg)) return;
  if (reg < XMM0) {
    if (is_float_place) x86_vex(code, X86_VMOVQ_TO_FLOAT, place.base, 0, x86_register(reg));
    else x86_op(code, X86_STORE, reg, place);
  } else if (is_float_place) {
    x86_vex(code, X86_VMOVAPS | (is_vector ? YMM : 0), place.base, 0, x86_register(reg));
  } else if (place.place == IN_REGISTER) {
    x86_vex(code, X86_VMOVQ_FROM_FLOAT, reg, 0, place);
  } else {
    x86_vex(code, (is_vector ? PACKED_DOUBLE : SCALAR_DOUBLE) | FLOAT_STORE, reg, 0, place);
  }
}

int tn_x86_result_register(x86_emitter *e, tn_node *node, int scratch) {
  bool has_register = !tn_is_constant(node) && node->lifetime->location < TN_FIRST_SPILL;
  return has_register ? node->lifetime->location : scratch;
}

int tn_x86_in_register(x86_emitter *e, tn_node *value, int scratch) {
  int reg = tn_x86_result_register(e, value, scratch);
  tn_x86_fetch(e, reg, value);
  return reg;
}

void tn_x86_finish(x86_emitter *e, tn_node *node, int reg) {
  tn_x86_put(e, tn_x86_place(e, node), reg, node->is_vector);
}

x86_operand tn_x86_address(x86_emitter *e, tn_node *node) {
  x86_operand address = x86_memory(tn_x86_in_register(e, node->operands[0], RAX), node->offset);
  if (tn_is_integer(node->operands[1], 0)) return address;
  address.index = tn_x86_in_register(e, node->operands[1], address.base == RAX ? RDX : RAX);
  address.scale = node->scale;
  if (address.index != RDX) return address;
  x86_op(&e->code, X86_LEA, RAX, address);
  return x86_memory(RAX, 0);
}

x86_stub *tn_x86_divert(x86_emitter *e, tn_node *node, x86_condition condition) {
  x86_stub *stub = &e->stubs[e->stub_count++];
  stub->node = node;
  tn_x86_jump(&e->code, condition, e->code.bytes ? stub->start : TN_NOT_PLACED);
  return stub;
}

static x86_condition compare_floats(x86_emitter *e, tn_node *node) {
  tn_node *a = node->operands[0], *b = node->operands[1];
  tn_condition condition = node->condition & ~1u;
  if (condition == TN_EQUAL && a != b) {
    tn_x86_compare_to_mask(e, node, TN_EQUAL);
    tn_x86_put(e, x86_register(RAX), MASK_SCRATCH, false);
    x86_op(&e->code, X86_TEST, RAX, x86_register(RAX));
    return IF_NOT_EQUAL;
  }
  /* A NaN sets the carry and parity flags, so b is compared with a: "above" is then false for it. */
  x86_vex(&e->code, X86_VUCOMISD, tn_x86_in_register(e, b, FLOAT_SCRATCH), 0, tn_x86_place(e, a));
  return condition == TN_EQUAL ? IF_PARITY ^ 1 : condition == TN_LESS ? IF_ABOVE : IF_NOT_BELOW;
}

static x86_condition compare_integers(x86_emitter *e, tn_node *node) {
  static const x86_condition conditions[] = {IF_EQUAL, IF_LESS, IF_AT_MOST, IF_BELOW};
  static const x86_condition mirrored[] = {IF_EQUAL, IF_GREATER, IF_NOT_LESS, IF_ABOVE};
  tn_node *a = node->operands[0], *b = node->operands[1];
  if (x86_is_immediate(a) && !tn_is_constant(b)) {
    tn_x86_op_immediate(&e->code, X86_CMP, tn_x86_place(e, b), (int32_t)a->constant.integer);
    return mirrored[node->condition / 2];
  }
  if (x86_is_immediate(b) && !tn_is_constant(a)) {
    tn_x86_op_immediate(&e->code, X86_CMP, tn_x86_place(e, a), (int32_t)b->constant.integer);
  } else {
    x86_op(&e->code, X86_CMP, tn_x86_in_register(e, a, RAX), tn_x86_place(e, b));
  }
  return conditions[node->condition / 2];
}

x86_condition tn_x86_compare(x86_emitter *e, tn_node *node) {
  return (tn_is_float_node(node->operands[0]) ? compare_floats : compare_integers)(e, node) ^ (node->condition & 1);
}

/* AVX2 has only "equal" and a signed "greater" for integers. */
static void compare_integer_lanes(x86_emitter *e, tn_node *a, tn_node *b, tn_condition condition) {
  enum { VPCMPEQQ = PREFIX_66 | MAP_0F38 | YMM | 0x29, VPCMPGTQ = PREFIX_66 | MAP_0F38 | YMM | 0x37 };
  x86_code *code = &e->code;
  bool is_at_most = (condition & ~1u) == TN_AT_MOST;
  int greater = tn_x86_in_register(e, is_at_most ? a : b, MASK_SCRATCH);
  x86_operand lesser = tn_x86_place(e, is_at_most ? b : a);
  if (condition >= TN_BELOW) {
    x86_vex(code, X86_VXORPD | YMM, MASK_SCRATCH, greater, tn_x86_fixed(e, SIGN_BITS));
    x86_vex(code, X86_VXORPD | YMM, FLOAT_SCRATCH, tn_x86_in_register(e, a, FLOAT_SCRATCH), tn_x86_fixed(e, SIGN_BITS));
    greater = MASK_SCRATCH;
    lesser = x86_register(FLOAT_SCRATCH);
  }
  x86_vex(code, condition <= TN_NOT_EQUAL ? VPCMPEQQ : VPCMPGTQ, MASK_SCRATCH, greater, lesser);
  if ((condition & 1) != is_at_most)
    x86_vex(code, X86_VXORPD | YMM, MASK_SCRATCH, MASK_SCRATCH, tn_x86_fixed(e, ALL_BITS));
}

void tn_x86_compare_to_mask(x86_emitter *e, tn_node *node, tn_condition condition) {
  static const int predicates[] = {0x0, 0x4, 0x1, 0x5, 0x2, 0x6};
  tn_node *a = node->operands[0], *b = node->operands[1];
  if (!tn_is_float_node(a)) return compare_integer_lanes(e, a, b, condition);
  tn_x86_vex_with(&e->code, x86_float_form(a) | FLOAT_COMPARE, MASK_SCRATCH, tn_x86_in_register(e, a, MASK_SCRATCH),
                  tn_x86_place(e, b), predicates[condition]);
}
