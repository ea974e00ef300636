/* Machine code for this processor. A build has one emitter, in x86_64/ or arm64/, or none. */
#ifndef TN_COMPILER_MACHINE_H
#define TN_COMPILER_MACHINE_H

#include "compiler/liveness.h"

#ifdef __x86_64__
enum { TN_IS_X86_64 = true };
#else
enum { TN_IS_X86_64 = false };
#endif

#if defined(__x86_64__) || defined(__aarch64__)
bool tn_can_run_machine_code(void);

/* Makes all the functions machine code. Gives false if executable memory is refused, if a frame would be too large for
   a thread's stack, or if the code would be too long for its jumps. */
bool tn_emit_machine_code(tn_compilation *compilation);
#else
static inline bool tn_can_run_machine_code(void) { return false; }
static inline bool tn_emit_machine_code(tn_compilation *compilation) { return false; }
#endif

/* The rest is for the emitters. */

typedef struct {
  size_t nodes, operands;
} tn_code_counts;

/* The `number` of a label that has no place in the code yet. */
enum { TN_NOT_PLACED = INT32_MAX };

/* Orders each function's blocks, and gives each value a register or a place in the frame. Gives false if a frame would
   be too large. */
bool tn_assign_locations(tn_compilation *compilation, const tn_register_file *registers, tn_code_counts *counts);

/* Copies the code to executable memory, and points each function to its `entry` there, which is in bytes. */
bool tn_install_code(tn_compilation *compilation, const void *code, size_t bytes);

#endif
