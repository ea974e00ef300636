#include "compiler/arm64/operands.h"

static int64_t spill_offset_of(const a64_emitter *e, const tn_node *value) {
  return e->spill_offset + (int64_t)(value->lifetime->location - TN_FIRST_SPILL) * WORD;
}

/* A constant lies in the pool, in both lanes of a vector. It remembers its number there. */
static void fetch_constant(a64_emitter *e, int reg, tn_node *value) {
  if (reg < V0) return tn_a64_load_immediate(&e->code, reg, value->constant.integer);
  if (value->constant.integer == 0) return a64_op(&e->code, NEON_CLEAR, reg, 0, 0);
  if (value->number >= e->constant_count || e->constants[value->number] != value) {
    value->number = e->constant_count++;
    e->constants[value->number] = value;
  }
  tn_a64_load_literal(&e->code, reg, value->is_vector, e->pool_start + value->number * NEON_BYTES / INSTRUCTION_BYTES);
}

void tn_a64_fetch(a64_emitter *e, int reg, tn_node *value) {
  if (tn_is_constant(value)) fetch_constant(e, reg, value);
  else if (value->lifetime->location < TN_FIRST_SPILL) tn_a64_move(&e->code, reg, value->lifetime->location);
  else tn_a64_access(&e->code, (a64_transfer){LOADING, reg, a64_bytes_of(value)}, SP, spill_offset_of(e, value));
}

int tn_a64_register_for(const tn_node *value, int scratch) {
  if (!tn_is_constant(value) && value->lifetime->location < TN_FIRST_SPILL) return value->lifetime->location;
  return (a64_is_in_float_register(value) ? FLOAT_SCRATCH : SCRATCH) + scratch;
}

int tn_a64_in_register(a64_emitter *e, tn_node *value, int scratch) {
  int reg = tn_a64_register_for(value, scratch);
  tn_a64_fetch(e, reg, value);
  return reg;
}

int tn_a64_in_register_or_zero(a64_emitter *e, tn_node *value, int scratch) {
  return tn_is_integer(value, 0) && !value->is_vector ? ZERO : tn_a64_in_register(e, value, scratch);
}

void tn_a64_finish(a64_emitter *e, tn_node *value, int reg) {
  if (value->lifetime->location < TN_FIRST_SPILL) tn_a64_move(&e->code, value->lifetime->location, reg);
  else tn_a64_access(&e->code, (a64_transfer){STORING, reg, a64_bytes_of(value)}, SP, spill_offset_of(e, value));
}

void tn_a64_access_element(a64_emitter *e, tn_node *node, a64_transfer transfer) {
  int base = tn_a64_in_register(e, node->operands[0], 0);
  if (tn_is_integer(node->operands[1], 0)) return tn_a64_access(&e->code, transfer, base, node->offset);
  int index = tn_a64_in_register(e, node->operands[1], 1);
  tn_a64_access_indexed(&e->code, transfer, base, index, node->scale, node->offset, SCRATCH);
}

a64_condition tn_a64_compare(a64_emitter *e, tn_condition condition, tn_node *a, tn_node *b) {
  static const a64_condition of_integers[] = {IF_EQUAL, IF_LESS, IF_AT_MOST, IF_BELOW};
  static const a64_condition of_floats[] = {IF_EQUAL, IF_NEGATIVE, IF_NOT_ABOVE};
  bool are_floats = tn_is_float_node(a);
  int first = tn_a64_in_register(e, a, 0);
  if (are_floats) a64_op(&e->code, A64_FCMP, 0, first, tn_a64_in_register(e, b, 1));
  else if (tn_is_constant(b)) tn_a64_add_immediate(&e->code, A64_SUBS, ZERO, first, b->constant.integer);
  else a64_op(&e->code, A64_SUBS, ZERO, first, tn_a64_in_register(e, b, 1));
  return (are_floats ? of_floats : of_integers)[condition / 2] ^ (condition & 1);
}

/* NEON tests for "greater", so the operands change places. */
void tn_a64_compare_lanes(a64_emitter *e, tn_condition condition, tn_node *a, tn_node *b) {
  static const a64_opcode of_integers[] = {NEON_CMEQ, NEON_CMGT, NEON_CMGE, NEON_CMHI};
  static const a64_opcode of_floats[] = {NEON_FCMEQ, NEON_FCMGT, NEON_FCMGE};
  int lesser = tn_a64_in_register(e, a, 0), greater = tn_a64_in_register(e, b, 1);
  a64_op(&e->code, (tn_is_float_node(a) ? of_floats : of_integers)[condition / 2], MASK, greater, lesser);
  if (condition & 1) a64_op(&e->code, NEON_NOT, MASK, MASK, 0);
}

int tn_a64_select(a64_emitter *e, tn_node *node, tn_condition condition, tn_node *a, tn_node *b, tn_node *chosen,
                  tn_node *other) {
  a64_opcode opcode = NEON_BSL;
  if (node->is_vector) tn_a64_compare_lanes(e, condition, a, b);
  else opcode = a64_if(tn_is_float_node(node) ? A64_FCSEL : A64_CSEL, tn_a64_compare(e, condition, a, b));
  int first = tn_a64_in_register_or_zero(e, chosen, 0), second = tn_a64_in_register_or_zero(e, other, 1);
  int reg = node->is_vector ? MASK : tn_a64_register_for(node, 0);
  a64_op(&e->code, opcode, reg, first, second);
  return reg;
}
