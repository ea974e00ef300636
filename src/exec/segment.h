/* A segment is a run of a tile program's instructions that one compiled kernel does, keeping its values in the
   processor's registers. The instructions around it keep their precompiled loops. */
#ifndef TN_EXEC_SEGMENT_H
#define TN_EXEC_SEGMENT_H

#include "compiler/kernel.h"
#include "exec/program.h"

/* The kernel takes a tile's rows and columns, and then a tensor for each of the `registers`: with no dims for a uniform
   one, one for a value a row, and two for a value an element. */
struct tn_segment {
  const tn_kernel *kernel;
  int first, last;
  const int16_t *registers;
};

enum { TN_SIZE_PARAMETERS = 2 };

/* Hands the instructions over to the segments, which are in order and outlive the program. It refuses a kernel whose
   parameters do not fit their registers. */
tn_status tn_program_use_segments(tn_program *program, const tn_segment *segments, int count, tn_error *error);

/* `row_strides` has the bytes between a register's rows, or TN_DENSE_ROWS. */
void tn_run_segment(const tn_program *program, const tn_segment *segment, char *const *registers,
                    const int64_t *row_strides, int64_t rows, int64_t columns);

#define TN_DENSE_ROWS INT64_MIN

#endif
