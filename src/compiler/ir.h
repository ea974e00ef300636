/* The kernel IR as C sees it. lua/tenon/compiler/targets/encoding.lua writes these structs, in this order: the header,
   the variables, the statements, the operands and the texts. Nothing in them is trusted until tn_ir_verify passes. */
#ifndef TN_COMPILER_IR_H
#define TN_COMPILER_IR_H

#include "core/tensor.h"
#include "kernels/elementwise.h"

enum {
  TN_IR_MAX_STATEMENTS = 1 << 17,
  TN_IR_MAX_VARIABLES = 1 << 18,
  TN_IR_MAX_PARAMETERS = 1 << 10,
  TN_IR_MAX_NESTING = 200,
  TN_IR_MAX_FAIL_OPERANDS = 16,
  TN_IR_NONE = -1,
};

typedef enum {
#define OPCODE(name, operands, rule) TN_IR_##name,
#include "compiler/opcodes.def"
#undef OPCODE
  TN_IR_OPCODE_COUNT
} tn_ir_opcode;

extern const char *const tn_ir_opcode_names[TN_IR_OPCODE_COUNT];

typedef struct {
  const char *name;
  int inputs;
  tn_promotion promotion;
} tn_ir_elementwise_op;

extern const tn_ir_elementwise_op tn_ir_elementwise_ops[TN_ELEMENTWISE_OP_COUNT];

/* A scalar of any type. A bool is 0 or 1, an int32 is sign-extended, and a float32 is held as a double. */
typedef union {
  int64_t integer;
  double real;
  void *pointer;
} tn_word;

typedef enum { TN_IR_SCALAR, TN_IR_CONSTANT, TN_IR_TENSOR, TN_IR_STACK, TN_IR_KIND_COUNT } tn_ir_kind;

typedef struct {
  uint8_t kind;
  uint8_t dtype; /* a scalar's type, or a tensor's dtype */
  uint8_t ndim, has_unit_stride;
  tn_word constant;
} tn_ir_variable;

enum { TN_IR_PARALLEL = 1 << 0, TN_IR_SHARES_SUMS = 1 << 1, TN_IR_PACKED = 1 << 2 };

/* Statements are numbered in the order of the text. The body of statement s runs from s + 1 up to `middle`, its
   `otherwise` from there up to `end`, and the next statement is `end`. A `for` has its count as its first operand, and
   then the variables that it reduces. */
typedef struct {
  uint8_t op, flags;
  uint16_t operand_count;
  int32_t first_operand;
  int32_t result;
  /* The dim of `size`, the op of `elementwise`, the dtype of `convert`, the target of `break`, the text of `fail`. */
  int32_t detail;
  int32_t middle, end;
  int32_t where; /* a text */
} tn_ir_statement;

typedef struct {
  int32_t parameter_count; /* the parameters are the first variables */
  int32_t variable_count, statement_count, operand_count;
  int32_t text_bytes; /* a text is named by its offset, and ends in a zero byte */
  int32_t name;       /* a text */
} tn_ir_header;

typedef struct {
  tn_ir_header header;
  const tn_ir_variable *variables;
  const tn_ir_statement *statements;
  const int32_t *operands;
  const char *texts;
  bool *is_written; /* for each tensor variable: whether the program may write elements through it or a view of it */
  void *memory;
} tn_ir;

/* Copies an encoded program, and checks that it is well formed: its structure, its types, and the lifetimes of its
   scratch tensors and stacks. The caller closes *ir, whether or not this succeeds. */
tn_status tn_ir_open(const char *bytes, size_t size, tn_ir *ir, tn_error *error);
void tn_ir_close(tn_ir *ir);

/* The two halves of that check. The second needs the first to have passed. */
tn_status tn_ir_verify(const tn_ir *ir, tn_error *error);
tn_status tn_ir_verify_lifetimes(const tn_ir *ir, tn_error *error);

/* Writes the message for a statement that the verifier refuses, and gives TN_INVALID. */
tn_status tn_ir_refuse(const tn_ir *ir, const tn_ir_statement *statement, const char *fault, tn_error *error);

static inline int tn_ir_operand(const tn_ir *ir, const tn_ir_statement *statement, int k) {
  return ir->operands[statement->first_operand + k];
}

static inline const tn_ir_variable *tn_ir_operand_variable(const tn_ir *ir, const tn_ir_statement *statement, int k) {
  return &ir->variables[tn_ir_operand(ir, statement, k)];
}

static inline int tn_ir_number(const tn_ir *ir, const tn_ir_statement *statement) {
  return (int)(statement - ir->statements);
}

static inline bool tn_ir_is_loop(const tn_ir_statement *statement) {
  return statement->op == TN_IR_for || statement->op == TN_IR_loop;
}

static inline bool tn_ir_is_float(tn_dtype type) { return tn_dtype_kind(type) == TN_KIND_FLOAT; }

#endif
