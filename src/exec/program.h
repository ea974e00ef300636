/* A tile program: a straight run of dense loops, which the executor applies to its operands a tile at a time.
   An eager op or a conversion is a short program, and a fused op a longer one. */
#ifndef TN_EXEC_PROGRAM_H
#define TN_EXEC_PROGRAM_H

#include "exec/space.h"
#include "exec/value.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"

enum { TN_MAX_REGISTERS = 384, TN_MAX_CONSTANTS = 96 };

typedef enum {
  TN_UNIFORM, /* the same everywhere, so it is computed once */
  TN_PER_ROW, /* one value for each row of the tile */
  TN_PER_ELEMENT,
} tn_width;

typedef enum {
  TN_LOAD,      /* an input */
  TN_CONSTANT,  /* a number known when the program was built */
  TN_MAP,       /* an op of elementwise.def */
  TN_CAST,      /* a step of a conversion */
  TN_REDUCE,    /* from elements to one value a row */
  TN_BROADCAST, /* the reverse, by repeating */
  TN_UNUSED,
} tn_opcode;

typedef struct tn_segment tn_segment;

/* Instruction i computes register i, from earlier registers. */
typedef struct {
  union {
    tn_loop loop;
    tn_reduce_loop reduce;
  };
  int16_t inputs[TN_MAX_LOOP_INPUTS];
  int16_t detail;   /* which input, constant, elementwise op or reduction */
  int16_t last_use; /* the last instruction that reads it; TN_MAX_REGISTERS if it is an output */
  int16_t slot;     /* the temporary tile that holds it, or TN_OWN_TILE, or TN_NO_TILE if only a segment needs it */
  uint8_t opcode, width, dtype, input_count;
  bool takes_any_rows;       /* only segments touch this operand, so its rows may lie at any distance */
  const tn_segment *segment; /* that does its work, or NULL */
} tn_instruction;

enum { TN_OWN_TILE = -1, TN_NO_TILE = -2 };

typedef struct {
  int count, input_count, output_count, constant_count, slot_count;
  bool by_rows;    /* the last dim of the shape is a row, which has its own values */
  bool reduces;    /* so no tile may split a row */
  bool overflowed; /* it outgrew a limit while being built */
  int16_t outputs[TN_MAX_OPERANDS];
  tn_instruction code[TN_MAX_REGISTERS];
  _Alignas(8) char constants[TN_MAX_CONSTANTS][TN_LARGEST_ELEMENT];
} tn_program;

/* Building. Each of the next five gives a register. */
void tn_program_begin(tn_program *program, bool by_rows);
int tn_program_load(tn_program *program, tn_dtype dtype, tn_width width);
int tn_program_constant(tn_program *program, const tn_value *number, tn_dtype dtype);
int tn_program_cast(tn_program *program, int input, tn_dtype dtype);

/* The inputs have the dtypes that the op's loop for `compute` reads, and that loop exists. */
int tn_program_map(tn_program *program, tn_elementwise_op op, tn_dtype compute, tn_dtype result, const int *inputs,
                   int count);
int tn_program_reduce(tn_program *program, tn_reduction reduction, int input);

/* Adds an output, which has one value a row if `per_row`. */
void tn_program_store(tn_program *program, int input, bool per_row);
tn_status tn_program_finish(tn_program *program, tn_error *error);

/* `operands` are the outputs, then the inputs, and each broadcasts to `shape`. An output overlaps no other operand,
   except that it may be the very elements of an input. */
tn_status tn_program_run(tn_context *context, const tn_program *program, const int64_t *shape, int ndim,
                         const tn_tensor *const *operands);

#endif
