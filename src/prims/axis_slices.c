#include "prims/axis_slices.h"

#include "core/pool.h"

enum { ELEMENTS_PER_TASK = 16 << 10, VECTOR_LANES = 16 };

tn_status tn_slices_along(const tn_tensor *tensor, int64_t dim, tn_axis_slices *slices, tn_error *error) {
  *slices = (tn_axis_slices){.outer = 1, .length = 1, .inner = 1};
  TN_TRY(tn_wrap_dim(dim, tensor->ndim, &slices->dim, error));
  for (int d = 0; d < tensor->ndim; d++) {
    if (d < slices->dim) slices->outer *= tensor->shape[d];
    else if (d == slices->dim) slices->length = tensor->shape[d];
    else slices->inner *= tensor->shape[d];
  }
  return TN_OK;
}

/* A group is the slices of one visit. */
typedef struct {
  const tn_axis_slices *slices;
  tn_slice_visitor visit;
  void *job;
  int64_t width, groups_across, groups, groups_per_task;
} tour;

static void visit_groups(void *argument, int64_t task, int worker) {
  const tour *plan = argument;
  int64_t first = task * plan->groups_per_task, count = tn_min(plan->groups_per_task, plan->groups - first);
  int64_t outer = first / plan->groups_across, inner = first % plan->groups_across * plan->width;
  for (; count > 0; count--) {
    plan->visit(plan->job, outer, inner, tn_min(plan->width, plan->slices->inner - inner), worker);
    inner += plan->width;
    if (inner < plan->slices->inner) continue;
    inner = 0;
    outer++;
  }
}

tn_status tn_visit_slices(tn_context *context, const tn_axis_slices *slices, int threads, int64_t widest,
                          tn_slice_visitor visit, void *job) {
  if (slices->outer == 0 || slices->inner == 0) return TN_OK;
  int64_t share = tn_divide_up(slices->inner, tn_divide_up(threads, slices->outer));
  tour plan = {slices, visit, job, .width = tn_min(tn_min(widest, slices->inner), tn_round_up(share, VECTOR_LANES))};
  plan.groups_across = tn_divide_up(slices->inner, plan.width);
  plan.groups = slices->outer * plan.groups_across;
  plan.groups_per_task = tn_divide_up(ELEMENTS_PER_TASK, plan.width * tn_max(slices->length, 1));
  return tn_parallel(context, threads, tn_divide_up(plan.groups, plan.groups_per_task), visit_groups, &plan);
}
