/* Splits a plan into its structure and its words. The words are the sizes, strides, offsets and numbers, each of 8
   bytes. Plans of one function for different lengths mostly have the same structure. Giving one of them the words of
   another makes it that other plan, which was checked when it was built. */
#ifndef TN_EXEC_PLAN_WALK_H
#define TN_EXEC_PLAN_WALK_H

#include "exec/plan.h"

enum { TN_PLAN_WORD = 8 };

struct tn_plan_walker {
  void (*structure)(tn_plan_walker *walker, const void *bytes, size_t count);
  void (*words)(tn_plan_walker *walker, void *first, int count);
};

#define tn_walk_structure(walker, field) (walker)->structure(walker, &(field), sizeof(__typeof__(field)))

/* Shows the walker all that running the plan depends on, but for its inputs' elements. It allocates nothing. */
void tn_plan_walk(tn_plan *plan, tn_plan_walker *walker);

#endif
