/* The state of the emitter, and the ways to reach a node's value. */
#ifndef TN_COMPILER_X86_64_OPERANDS_H
#define TN_COMPILER_X86_64_OPERANDS_H

#include "compiler/machine.h"
#include "compiler/x86_64/assembler.h"

/* RAX, RDX and these two are never allocated, so any node may use them. */
enum { FLOAT_SCRATCH = XMM0 + 14, MASK_SCRATCH = XMM0 + 15, FUEL = R15 };

enum { X86_VECTOR_BYTES = TN_VECTOR_LANES * sizeof(tn_word) };

/* The first vectors of the constant pool. */
typedef enum {
  SIGN_BITS,
  MAGNITUDE_BITS,
  ALL_BITS,
  ZEROS,
  LOW_HALVES,
  LOW_WORDS,
  LOW_BYTES,
  FIXED_CONSTANTS
} x86_fixed;

/* The rare path of a node, which follows the function and jumps back. */
typedef struct {
  tn_node *node;
  int start, resume;
} x86_stub;

typedef struct {
  x86_code code;
  bool has_vectors;
  int packed_bytes;              /* 0 if the kernel has no packed value */
  int pool_start, service_entry; /* places in the code */
  const tn_node **constants;
  int constant_count;
  x86_stub *stubs;
  int stub_count;

  /* Of the present function. A frame starts with a service's operands. */
  int worker_offset, saved_offset, spill_offset;
  int epilogue;
} x86_emitter;

static inline bool x86_is_immediate(const tn_node *value) {
  return tn_is_constant(value) && !tn_is_float_node(value) && !value->is_vector &&
         value->constant.integer == (int32_t)value->constant.integer;
}

static inline int x86_float_form(const tn_node *value) { return value->is_vector ? PACKED_DOUBLE : SCALAR_DOUBLE; }
static inline int x86_width(const tn_node *value) { return value->is_vector ? YMM : 0; }

x86_operand tn_x86_fixed(const x86_emitter *e, x86_fixed which);

/* A constant lies in the pool, in every lane of a vector. */
x86_operand tn_x86_place(x86_emitter *e, tn_node *value);

/* Neither changes the flags. */
void tn_x86_fetch(x86_emitter *e, int reg, tn_node *value);
void tn_x86_put(x86_emitter *e, x86_operand place, int reg, bool is_vector);

void tn_x86_move_packed(x86_emitter *e, x86_operand to, x86_operand from);

/* Gives the value's register, or else fetches it into `scratch`. */
int tn_x86_in_register(x86_emitter *e, tn_node *value, int scratch);

/* Gives the register to compute a result in: its own, or else `scratch`. */
int tn_x86_result_register(x86_emitter *e, tn_node *node, int scratch);

/* Puts the node's result, which is in `reg`, where it belongs. */
void tn_x86_finish(x86_emitter *e, tn_node *node, int reg);

/* The element of a load or a store. It may use RAX and RDX, and then leaves RDX free. */
x86_operand tn_x86_address(x86_emitter *e, tn_node *node);

/* Goes to the node's stub if the condition holds. The stub comes back to the matching tn_x86_resume. */
x86_stub *tn_x86_divert(x86_emitter *e, tn_node *node, x86_condition condition);
static inline void x86_resume(const x86_emitter *e, x86_stub *stub) { stub->resume = e->code.size; }

/* Compares a node's first two operands, which are scalars, and gives the flags' form of its condition. */
x86_condition tn_x86_compare(x86_emitter *e, tn_node *node);

/* Compares floats or vectors likewise, and leaves the outcome in the sign bits of MASK_SCRATCH. */
void tn_x86_compare_to_mask(x86_emitter *e, tn_node *node, tn_condition condition);

/* The pure nodes, loads and stores: on scalar integers; on floats, scalar or not; and the rest on vectors. */
void tn_x86_emit_integer(x86_emitter *e, tn_node *node);
void tn_x86_emit_float(x86_emitter *e, tn_node *node);
void tn_x86_emit_vector(x86_emitter *e, tn_node *node);
void tn_x86_emit_packed(x86_emitter *e, tn_node *node); /* any that involves a packed value */
void tn_x86_emit_integer_stub(x86_emitter *e, tn_node *node);
void tn_x86_emit_float_stub(x86_emitter *e, tn_node *node);

#endif
