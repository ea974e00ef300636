/* Hoists bounds checks out of an innermost `for`. Its body is first lowered on the assumption that each affine index is
   in range at both ends of the loop, and so at every iteration. Guards test those assumptions before the loop, and if
   one fails a second version runs, which checks every index. */
#ifndef TN_COMPILER_LOWERING_BOUNDS_H
#define TN_COMPILER_LOWERING_BOUNDS_H

#include "compiler/lowering/builder.h"

enum { TN_MAX_GUARDS = 256 };

typedef struct tn_assumptions {
  tn_node *counter, *first, *end;
  int conditions;     /* the arms of `if`s that the present statement lies in */
  bool may_have_left; /* an earlier statement may have skipped the present one */
  int guard_count;
  tn_node *guards[TN_MAX_GUARDS]; /* each is true if an assumption holds */
} tn_assumptions;

/* The value base + step * counter, where neither varies in the loop. */
typedef struct {
  tn_node *base, *step;
} tn_affine;

/* For the innermost loop, which has assumptions. */
bool tn_is_affine(tn_builder *b, tn_node *value, tn_affine *affine);

/* Gives whether `index` is from 0 to size - 1 if the guards hold, and adds those that it needs. */
bool tn_assume_in_range(tn_builder *b, tn_node *index, tn_node *size, tn_affine *affine);

/* Likewise for a truth that is nearly always true. */
bool tn_assume(tn_builder *b, tn_node *truth);

/* Branches to `label` unless all the guards are true. Those that are the same in outer loops are combined there. */
void tn_branch_unless_all(tn_builder *b, tn_node *const *guards, int count, tn_node *label);

#endif
