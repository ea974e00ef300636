/* Plans as Lua values, which are called with their inputs and give their outputs. */
#ifndef TN_BIND_JIT_PLAN_H
#define TN_BIND_JIT_PLAN_H

#include "bind/vm.h"
#include "exec/plan.h"

#define TN_PLAN_MAGIC TN_MAGIC(5)

/* A plan's user value is the table that it was made from. That anchors its constants and its steps' arguments. */
typedef struct {
  tn_magic magic;
  tn_plan plan;
  int constant_count; /* the last inputs, which the plan holds itself */
  int folded_count;   /* the first constants, which are computed from frozen inputs */
  tn_step *building;  /* the program that is being added */
  int64_t charged;    /* the bytes of its steps, which count against the memory limit */
} tn_plan_box;

static inline tn_plan_box *tn_test_plan(lua_State *L, int index) {
  return tn_test_userdata(L, index, TN_PLAN_MAGIC, sizeof(tn_plan_box));
}

/* Raises unless the value is a plan that has not been finalized. */
tn_plan_box *tn_check_plan(lua_State *L, int index);

/* Binds the plan's inputs to the tensors from stack slot `first` on, and its constants, or raises. */
void tn_bind_inputs(lua_State *L, const tn_vm *vm, int index, int first);

/* Runs the plan at `index` on the tensors from stack slot `first` on, and pushes its outputs. Where it can, it writes
   them straight to the tensors in the slots `targets`, and pushes those. `targets` may be NULL. */
void tn_call_plan(lua_State *L, tn_vm *vm, int index, int first, const int *targets);

/* Gives zeroed memory that lasts as long as the plan and counts against the memory limit, or raises. */
void *tn_charged_allocate(lua_State *L, tn_plan_box *box, size_t count, size_t size);

/* Makes a step for the plan in the stack slot `plan`, on the list of meta tensors in the slot `views`. The caller fills
   in what the kind needs, and calls tn_plan_append. */
tn_step *tn_new_step(lua_State *L, const tn_step_kind *kind, int plan, int views, int written_count);

#endif
