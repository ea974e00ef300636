/* Lowers a verified program, statement by statement. Each variable has slots that hold the nodes of its present value:
   one for a scalar, and several for a tensor or a stack. */
#ifndef TN_COMPILER_LOWERING_LOWERING_H
#define TN_COMPILER_LOWERING_LOWERING_H

#include "compiler/lowering/builder.h"

enum { TN_STACK_TOP, TN_STACK_BUFFER }; /* a stack's slots */

typedef struct {
  int first_slot;
  int first_mention; /* a statement */
  bool is_local;     /* that statement assigns it, and it is mentioned only in the rest of that statement's body */
  int stamp;
} tn_variable_facts;

typedef struct {
  int count;
  int *items;
} tn_numbers;

/* Where the paths out of a statement meet. */
typedef struct tn_exit {
  struct tn_exit *outer;
  const tn_ir_statement *statement;
  int depth; /* of the loops around the statement */
  tn_node *label;
  tn_numbers slots; /* those that the statement may change */
  tn_node **phis;   /* a loop's, one for each of those */
  struct tn_edge *edges;
  bool is_used;
} tn_exit;

typedef struct tn_lowering {
  tn_builder builder;
  void (*lower_body)(struct tn_lowering *l, int first, int end);
  const tn_ir *ir;
  tn_variable_facts *facts;
  int *stamp; /* the last that was put on facts */
  tn_node **slots;
  tn_node *worker;
  tn_exit *exit;
  int outlined;         /* how many parallel loops the function lies in */
  bool has_left_rarely; /* the last path that ended did so by failing, or by leaving a loop */
  tn_node *stack_check; /* the latest, while more pops can be added to it */
} tn_lowering;

static inline tn_node **tn_slots_of(const tn_lowering *l, int variable) {
  return l->slots + l->facts[variable].first_slot;
}

static inline tn_node **tn_operand_slots(const tn_lowering *l, const tn_ir_statement *statement, int k) {
  return tn_slots_of(l, tn_ir_operand(l->ir, statement, k));
}

static inline tn_node *tn_operand_value(const tn_lowering *l, const tn_ir_statement *statement, int k) {
  return *tn_operand_slots(l, statement, k);
}

static inline tn_value_class tn_class_of(tn_dtype type) {
  return tn_ir_is_float(type) ? TN_FLOAT_VALUE : TN_INTEGER_VALUE;
}

/* variables.c */
void tn_open_variables(tn_lowering *l);
void tn_reset_variable(tn_lowering *l, int variable);
void tn_fix_unit_stride(tn_lowering *l, int variable);
tn_numbers tn_changed_slots(tn_lowering *l, const tn_ir_statement *statement);
tn_numbers tn_outside_variables(tn_lowering *l, const tn_ir_statement *statement);
tn_node **tn_read_slots(tn_lowering *l, tn_numbers slots);
void tn_write_slots(tn_lowering *l, tn_numbers slots, tn_node *const *values);
tn_node *tn_lower_service(tn_lowering *l, const tn_ir_statement *statement, tn_service *serve, int number,
                          tn_value_class result);

/* arithmetic.c and conversions.c */
tn_node *tn_lower_arithmetic(tn_lowering *l, const tn_ir_statement *statement);
tn_node *tn_convert(tn_builder *b, tn_node *value, tn_dtype from, tn_dtype to);
tn_node *tn_call_on_integers(tn_builder *b, int64_t (*function)(int64_t, int64_t), tn_node *x, tn_node *y);

/* The bits that stand for a value in an element of `dtype`, as a store takes them, and the way back from a load's. */
tn_node *tn_to_element(tn_builder *b, tn_node *value, tn_dtype from, tn_dtype dtype);
tn_node *tn_from_element(tn_builder *b, tn_node *element, tn_dtype dtype, tn_dtype to);

/* tensors.c and stacks.c */
void tn_lower_tensor_statement(tn_lowering *l, const tn_ir_statement *statement);
void tn_lower_stack_statement(tn_lowering *l, const tn_ir_statement *statement);

/* branches.c */
void tn_lower_if(tn_lowering *l, const tn_ir_statement *statement);
void tn_lower_block(tn_lowering *l, const tn_ir_statement *statement, int turns); /* also a `for` that is unrolled */
void tn_lower_break(tn_lowering *l, const tn_ir_statement *statement);

/* loops.c. A `for` counts from `first` up to `end`, and `first` is not negative. */
void tn_lower_loop(tn_lowering *l, const tn_ir_statement *statement);
void tn_lower_for(tn_lowering *l, const tn_ir_statement *statement, tn_node *first, tn_node *end);

/* The count of a `for` that is small enough to be unrolled whole, or else 0. */
int tn_unrolled_count(const tn_ir *ir, const tn_ir_statement *statement);

/* Unrolled loops do not count. */
bool tn_holds_loop(const tn_ir *ir, const tn_ir_statement *statement, tn_ir_opcode op);

/* functions.c */
void tn_open_function(tn_lowering *l);
void tn_close_function(tn_builder *b);

/* Fills a variable's slots from the worker's arguments, and gives the number of the next word. */
int tn_receive(tn_lowering *l, int variable, int word);

/* Gives false if the loop is better left in its function. */
bool tn_outline_parallel(tn_lowering *l, const tn_ir_statement *statement);

#endif
