/* The native target: lowered code as C, for the system's compiler. lua/tenon/compiler/targets/c.lua has the macros that
   the text uses, and compiles it. The text holds only numbers and names of Tenon's own, and no address, so the same
   program gives the same text in every process. */
#ifndef TN_COMPILER_NATIVE_SOURCE_H
#define TN_COMPILER_NATIVE_SOURCE_H

#include "compiler/nodes.h"

/* Sets the kernel's `source`. Its functions cannot run until tn_kernel_load. */
void tn_emit_source(tn_compilation *compilation);

#endif
