/* Where each value of a function is live, and the register allocation that follows from it. Neither knows a processor.
 */
#ifndef TN_COMPILER_LIVENESS_H
#define TN_COMPILER_LIVENESS_H

#include "compiler/nodes.h"

/* Node n reads its operands at position 2n, and writes its result at 2n + 1. Both ends are included. */
typedef struct tn_live_range {
  int first, last;
  struct tn_live_range *next;
} tn_live_range;

/* Values that share a location: a phi, and those that are moved to it and are never live at the same time. */
typedef struct tn_lifetime {
  struct tn_lifetime *next, *merged_into;
  const tn_node *value;     /* one of them */
  tn_live_range *ranges;    /* in order */
  double weight;            /* how often it is read or written */
  double peak;              /* the frequency of the hottest block that does so */
  struct tn_lifetime *hint; /* one whose register would save a move */
  int location;             /* at first, a number of its own */
} tn_lifetime;

/* Numbers the nodes, and gives each value its `lifetime`. It needs the blocks that tn_lay_out leaves, and gives the
   number of lifetimes. */
int tn_find_lifetimes(tn_compilation *compilation, tn_lowered *code);

enum { TN_MAX_REGISTERS_OF_TARGET = 64, TN_FIRST_SPILL = TN_MAX_REGISTERS_OF_TARGET };

/* Sets of registers, as bits. */
typedef struct {
  uint64_t integers, floats; /* those that may be allocated. Vectors use the floats'. */
  uint64_t packed;           /* likewise */
  uint64_t preserved;        /* by a C function */
} tn_register_file;

/* Makes each lifetime's location a register, or TN_FIRST_SPILL plus a word of the frame, and gives the number of such
   words. It also sets each call's `live_registers`. */
int tn_allocate_registers(tn_compilation *compilation, tn_lowered *code, const tn_register_file *file);

#endif
