/* The state of the emitter, and the ways to reach a node's value. Instructions work only on registers, so a spilled
   value or a constant passes through a scratch register. */
#ifndef TN_COMPILER_ARM64_OPERANDS_H
#define TN_COMPILER_ARM64_OPERANDS_H

#include "compiler/arm64/assembler.h"
#include "compiler/liveness.h"

/* These are never allocated, so any node may use them. Operand k of a node goes to scratch register k of its kind. */
enum { SCRATCH = FAR_SCRATCH + 1, FUEL = X28, FLOAT_SCRATCH = V28, MASK = V28 + 3 };

enum { WORD = sizeof(tn_word), NEON_BYTES = 16 };

/* The rare path of a node, which follows the function and jumps back. */
typedef struct {
  tn_node *node;
  int start, resume;
} a64_stub;

typedef struct {
  a64_code code;
  int pool_start, service_entry; /* places in the code */
  const tn_node **constants;
  int constant_count;
  a64_stub *stubs;
  int stub_count;

  /* Of the present function. A frame starts with a service's operands. */
  int worker_offset, saved_offset, spill_offset;
  int epilogue;
} a64_emitter;

static inline bool a64_is_in_float_register(const tn_node *value) {
  return tn_is_float_node(value) || value->is_vector;
}

static inline int a64_bytes_of(const tn_node *value) { return value->is_vector ? NEON_BYTES : WORD; }

/* None of these four changes the flags. */
void tn_a64_fetch(a64_emitter *e, int reg, tn_node *value);

/* Gives the value's register, or else fetches it into the scratch register of that number, from 0 to 2. */
int tn_a64_in_register(a64_emitter *e, tn_node *value, int scratch);

/* The same, but it gives ZERO for the integer 0. */
int tn_a64_in_register_or_zero(a64_emitter *e, tn_node *value, int scratch);

/* Puts a value, which is in `reg`, where it belongs. */
void tn_a64_finish(a64_emitter *e, tn_node *value, int reg);

/* Gives the register to compute a value in: its own, or else that scratch register. */
int tn_a64_register_for(const tn_node *value, int scratch);

/* Stores or loads at a node's address. It uses the integer scratch registers 0 and 1. */
void tn_a64_access_element(a64_emitter *e, tn_node *node, a64_transfer transfer);

/* Compares two scalars, and gives the flags' form of the condition. */
a64_condition tn_a64_compare(a64_emitter *e, tn_condition condition, tn_node *a, tn_node *b);

/* Compares two vectors, and sets the lanes of MASK in which the condition holds. */
void tn_a64_compare_lanes(a64_emitter *e, tn_condition condition, tn_node *a, tn_node *b);

/* Gives the register that then has `chosen` where a and b meet the condition, and `other` elsewhere. */
int tn_a64_select(a64_emitter *e, tn_node *node, tn_condition condition, tn_node *a, tn_node *b, tn_node *chosen,
                  tn_node *other);

/* The pure nodes, which give the register of their result, and the loads and stores. */
int tn_a64_compute(a64_emitter *e, tn_node *node);
void tn_a64_emit_load(a64_emitter *e, tn_node *node);
void tn_a64_emit_store(a64_emitter *e, tn_node *node);

#endif
