/* Loads and stores. A lane has 64 bits, so narrower elements are widened or narrowed, in a vector by halves. */
#include "compiler/arm64/operands.h"

static bool is_signed(tn_dtype dtype) { return dtype == TN_INT8 || dtype == TN_INT16 || dtype == TN_INT32; }

static int element_bytes(const tn_node *node) { return (int)tn_dtype_size(node->dtype); }

void tn_a64_emit_load(a64_emitter *e, tn_node *node) {
  int reg = tn_a64_register_for(node, 0), bytes = element_bytes(node);
  a64_transfer load = {LOADING, reg, node->is_vector ? 2 * bytes : bytes};
  if (is_signed(node->dtype) && !node->is_vector) load.direction = LOADING_SIGNED;
  tn_a64_access_element(e, node, load);
  if (node->dtype == TN_FLOAT32) {
    a64_op(&e->code, node->is_vector ? NEON_FCVTL : A64_FCVT_FROM_SINGLE, reg, reg, 0);
  } else if (node->is_vector) {
    a64_opcode widen = is_signed(node->dtype) ? NEON_SSHLL : NEON_USHLL;
    for (; bytes < WORD; bytes *= 2) a64_op(&e->code, widen | (uint32_t)(8 * bytes) << 16, reg, reg, 0);
  }
  tn_a64_finish(e, node, reg);
}

void tn_a64_emit_store(a64_emitter *e, tn_node *node) {
  tn_node *value = node->operands[2];
  int reg = tn_a64_in_register_or_zero(e, value, 2), bytes = element_bytes(node);
  if (node->dtype == TN_FLOAT32) {
    a64_op(&e->code, value->is_vector ? NEON_FCVTN : A64_FCVT_TO_SINGLE, MASK, reg, 0);
    reg = MASK;
  } else if (value->is_vector) {
    for (int power = 2; power >= 0 && 1 << power >= bytes; power--, reg = MASK) {
      a64_op(&e->code, NEON_XTN | (uint32_t)power << 22, MASK, reg, 0);
    }
  }
  tn_a64_access_element(e, node, (a64_transfer){STORING, reg, value->is_vector ? 2 * bytes : bytes});
}
