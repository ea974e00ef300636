/* The forms that the values of a scalar loop take in a vector loop, which runs four of its iterations at once. Each is
   made when it is first asked for: as a vector, or as a scalar for each iteration. */
#ifndef TN_COMPILER_LOWERING_LANES_H
#define TN_COMPILER_LOWERING_LANES_H

#include "compiler/lowering/bounds.h"

typedef struct tn_forms {
  tn_node *vector;
  tn_node *scalars[TN_VECTOR_LANES]; /* by iteration */
  tn_node *next;                     /* of a phi: its value in the next iteration */
  bool is_sequential;                /* it depends on the iteration before */
  int uses;
} tn_forms;

typedef struct {
  tn_builder *builder;
  tn_node *counter;
  tn_node *fallback; /* where to go for the scalar loop to take over */
  bool is_reversed;  /* lane 0 holds the last iteration, so that descending addresses are loaded as they lie */
  bool has_stored;   /* it is too late to fall back */
  bool has_failed;
} tn_widening;

/* If a form cannot be had, these set `has_failed`, and give a node of the right class. */
tn_node *tn_as_vector(tn_widening *w, tn_node *value);
tn_node *tn_in_iteration(tn_widening *w, tn_node *value, int iteration);

/* An op of operations.def on vectors. */
tn_node *tn_apply_to_vectors(tn_widening *w, tn_node_op op, tn_value_class result, tn_node *x, tn_node *y);

tn_node *tn_lane(tn_widening *w, tn_node *vector, int lane);

/* Leaves these iterations to the scalar loop if two scalars meet the condition, or two vectors do in any lane. */
void tn_fall_back_if(tn_widening *w, tn_condition condition, tn_node *x, tn_node *y);

#endif
