/* The x86-64 target. It uses AVX2 and BMI2, and the System V calling convention. */
#ifndef TN_COMPILER_X86_64_EMITTER_H
#define TN_COMPILER_X86_64_EMITTER_H

#include "compiler/nodes.h"

bool tn_can_run_x86_64(void);

/* Makes all the functions machine code. Gives false if executable memory is refused, or if a frame would be too large
   for a thread's stack. */
bool tn_emit_x86_64(tn_compilation *compilation);

#endif
