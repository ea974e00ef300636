/* Steps that hold plans: a branch and the two loops.

   The first view of such a step is the arena of its plans, which have no outputs and write to their inputs instead.
   Every plan takes the next `shared_count` views as its first inputs. The views after those are the remaining inputs of
   the first plan, and then those of the second. */
#ifndef TN_EXEC_CONTROL_H
#define TN_EXEC_CONTROL_H

#include "exec/plan.h"

/* The `state` of these steps. Views are counted from 0, which is the arena. */
typedef struct {
  int shared_count;
  int predicate;                      /* the view, a 0-d bool, that a branch or a while loop decides by */
  int first_sequence, sequence_count; /* the views that a scan walks along dim 0 of */
  int64_t length;
  bool is_reversed;
} tn_control;

/* Runs the first plan if the predicate holds, and else the second. */
extern const tn_step_kind tn_cond_step;

/* Runs the first plan, which writes the predicate, and while that holds, the second plan and the first again. */
extern const tn_step_kind tn_while_step;

/* Runs its one plan `length` times, each time on the next row of the sequences. */
extern const tn_step_kind tn_scan_step;

#endif
