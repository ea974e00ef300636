/* Whether the loads and stores of four iterations may be run side by side. */
#ifndef TN_COMPILER_LOWERING_DEPENDENCES_H
#define TN_COMPILER_LOWERING_DEPENDENCES_H

#include "compiler/lowering/bounds.h"

typedef struct {
  tn_node *node;
  bool is_affine;
  tn_affine address;
} tn_access;

tn_access tn_describe_access(tn_builder *b, tn_node *node);

/* Whether each iteration takes the element after the last one's, or with `direction` -1 the one before. */
bool tn_is_consecutive(const tn_access *access, int direction);

/* Gives a truth that does not vary in the loop. If it holds, `earlier` may be run for four iterations, and then
   `later`, which follows it in the body. With `may_swap` they may also be run the other way round. */
tn_node *tn_are_independent(tn_builder *b, const tn_access *earlier, const tn_access *later, bool may_swap);

#endif
