/* What the branches taken so far say about truths, so that a test which they decide costs nothing. Only branches use
   this: a pure node may be hoisted to where a fact no longer holds. */
#ifndef TN_COMPILER_LOWERING_FACTS_H
#define TN_COMPILER_LOWERING_FACTS_H

#include "compiler/lowering/builder.h"

/* Records that a truth has the value `sense` for the rest of the present scope. */
void tn_learn(tn_builder *b, tn_node *truth, bool sense);

/* Gives a truth that is equal to this one here, and perhaps simpler or constant. */
tn_node *tn_given_facts(tn_builder *b, tn_node *truth);

/* Branches if the truth has the value `sense`. Each part that decides this gets a branch of its own, which
   costs less than combining them. */
void tn_branch_by_parts(tn_builder *b, tn_node *truth, bool sense, tn_node *label);

#endif
