/* Appends nodes to a function, and optimises as it goes: it folds constants, reuses a node that computes the same
   thing, and puts a pure node before the outermost loop in which it does not vary. */
#ifndef TN_COMPILER_LOWERING_BUILDER_H
#define TN_COMPILER_LOWERING_BUILDER_H

#include "compiler/nodes.h"

/* A stretch of code whose start dominates the rest. Its nodes may be reused until it is closed. */
typedef struct tn_scope {
  struct tn_scope *joined; /* the scope that it has become a part of */
  const tn_lowered *code;
  bool is_closed;
} tn_scope;

/* A loop that is being built. */
typedef struct tn_nest {
  struct tn_nest *outer;
  int depth;
  tn_node *preheader; /* invariants go before this node */
  tn_scope *outer_scope;
  struct tn_assumptions *assumptions; /* while the version without bounds checks is being built */
} tn_nest;

typedef struct {
  tn_node **buckets;
  uint64_t mask;
} tn_node_table;

typedef struct {
  tn_compilation *compilation;
  tn_node_table *table;
  tn_lowered *code;
  tn_node *before; /* where the next node goes */
  tn_scope *scope;
  tn_nest *nest;
  double frequency;
  int64_t epoch; /* it changes whenever memory may */
  bool is_reached;
  int64_t node_count;
} tn_builder;

static inline int tn_depth(const tn_builder *b) { return b->nest ? b->nest->depth : 0; }

tn_scope *tn_open_scope(tn_builder *b);
bool tn_is_open(const tn_builder *b, const tn_scope *scope);
bool tn_is_in_scope(const tn_builder *b, const tn_node *node);

/* Gives a node like `model`, which is in no list yet. */
tn_node *tn_new_node(tn_builder *b, const tn_node *model);

/* Appends a node like `model`. */
tn_node *tn_append(tn_builder *b, const tn_node *model);

/* The same, unless a like node is in scope. A pure one may go before a loop. */
tn_node *tn_reuse_or_append(tn_builder *b, const tn_node *model);

/* For a model's initialiser. */
#define TN_OPERANDS(...) \
  .count = sizeof((tn_node *[]){__VA_ARGS__}) / sizeof(tn_node *), .operands = (tn_node *[]) { __VA_ARGS__ }

tn_node *tn_constant(tn_builder *b, tn_value_class value_class, tn_word value);

static inline tn_node *tn_integer_constant(tn_builder *b, int64_t value) {
  return tn_constant(b, TN_INTEGER_VALUE, (tn_word){.integer = value});
}

static inline tn_node *tn_float_constant(tn_builder *b, double value) {
  return tn_constant(b, TN_FLOAT_VALUE, (tn_word){.real = value});
}

/* An op of operations.def. `y` is NULL for one with one operand. */
tn_node *tn_apply(tn_builder *b, tn_node_op op, tn_node *x, tn_node *y);

static inline tn_node *tn_apply_to_constant(tn_builder *b, tn_node_op op, tn_node *x, int64_t y) {
  return tn_apply(b, op, x, tn_integer_constant(b, y));
}

/* Gives x and sets *constant, such that the node is x + *constant. */
tn_node *tn_split_constant(tn_builder *b, tn_node *node, int64_t *constant);

/* Whether an integer is known to be from `low` to `high`. */
bool tn_is_between(const tn_node *value, int64_t low, int64_t high);

tn_node *tn_compare(tn_builder *b, tn_condition condition, tn_node *x, tn_node *y);

static inline tn_node *tn_negation(tn_builder *b, tn_node *truth) {
  return tn_compare(b, TN_EQUAL, truth, tn_integer_constant(b, 0));
}

tn_node *tn_select_node(tn_builder *b, tn_node *truth, tn_node *x, tn_node *y);

tn_node *tn_load(tn_builder *b, tn_dtype dtype, tn_node *base, int64_t offset);

tn_node *tn_new_phi(tn_builder *b, tn_value_class value_class);

/* Assigns all the phis at once, so that a value may be another of them. */
void tn_assign_phis(tn_builder *b, int count, tn_node *const *phis, tn_node *const *values);

tn_node *tn_new_label(tn_builder *b);
void tn_place_label(tn_builder *b, tn_node *label);
tn_node *tn_jump(tn_builder *b, tn_node *label);
tn_node *tn_branch(tn_builder *b, tn_node *truth, tn_node *label);

/* Ends an iteration that took about `cost` instructions: polls, and if there is a counter, advances it and goes back
   to `header` while it is below `end`. */
void tn_close_iteration(tn_builder *b, tn_node *counter, int64_t step, tn_node *end, int64_t cost, tn_node *header);

tn_site *tn_new_site(tn_builder *b, tn_service *serve, const tn_ir_statement *statement, int number);
tn_node *tn_call_service(tn_builder *b, const tn_site *site, tn_value_class result, int count, tn_node **operands);

#endif
