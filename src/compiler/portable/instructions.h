/* The portable target: a register machine whose registers are the words of a frame. */
#ifndef TN_COMPILER_PORTABLE_INSTRUCTIONS_H
#define TN_COMPILER_PORTABLE_INSTRUCTIONS_H

#include "compiler/nodes.h"

/* An op of operations.def has the number of its node, and reads a and b. Some others are the first of a range: one for
   each dtype, or for each condition on integers and then on floats. The comments name what they read. */
enum {
  TN_VM_COMPARE = TN_NODE_COMPARE,                       /* a, b */
  TN_VM_BRANCH = TN_VM_COMPARE + 2 * TN_CONDITION_COUNT, /* a, b, target */
  TN_VM_LOAD = TN_VM_BRANCH + 2 * TN_CONDITION_COUNT,    /* a, b, scale, offset */
  TN_VM_STORE = TN_VM_LOAD + TN_DTYPE_COUNT,             /* the same, and the value in `result` */
  TN_VM_SELECT = TN_VM_STORE + TN_DTYPE_COUNT,           /* a or b, by the frame's truth word */
  TN_VM_CALL_UNARY,                                      /* a, function */
  TN_VM_CALL_BINARY,                                     /* a, b, function */
  TN_VM_CALL_ON_INTEGERS,                                /* a, b, function */
  TN_VM_WORKER,
  TN_VM_MOVE,        /* a */
  TN_VM_CHECK_INDEX, /* a, b, site */
  TN_VM_CHECK_STACK, /* a, b, site, and the offset in `result` */
  TN_VM_STACK_ROOM,  /* a, b, site */
  TN_VM_SERVICE,     /* site, and the frame's operand words */
  TN_VM_POLL,        /* the cost in `result` */
  TN_VM_REPEAT,      /* a poll, and then a jump to the target */
  TN_VM_COUNT,       /* a poll, and then a jump to the target if ++a < b */
  TN_VM_JUMP,        /* target */
  TN_VM_RETURN,
  TN_VM_OP_COUNT
};

typedef struct tn_vm_instruction {
  uint16_t op, scale;
  int32_t result, a, b; /* offsets into the frame, in bytes */
  union {
    int64_t offset;
    const struct tn_vm_instruction *target;
    const tn_site *site;
    void (*function)(void);
  };
} tn_vm_instruction;

/* A frame starts with these words. The values follow, and then the constants. */
enum { TN_VM_TRUTH_WORD, TN_VM_FIRST_OPERAND_WORD };

typedef struct {
  const tn_vm_instruction *instructions;
  const tn_word *constants;
  int first_constant, constant_count;
  int frame_buffer;
} tn_vm_function;

/* Makes the function run on the VM. */
void tn_emit_portable(tn_compilation *compilation, tn_lowered *code);

void tn_run_portable(tn_worker *worker, const tn_function *function);

#endif
