#ifndef TN_COMPILER_LOWERING_VECTORIZER_H
#define TN_COMPILER_LOWERING_VECTORIZER_H

#include "compiler/lowering/bounds.h"

/* Puts a vector loop before the loop that has just been built from `header`, if that gives the same bits. The scalar
   loop then runs the iterations that are left. */
void tn_vectorize(tn_builder *outer, const tn_nest *nest, tn_node *header, tn_node *exit);

#endif
