#include "prims/axis_slices.h"

#include "core/pool.h"

enum { ELEMENTS_PER_TASK = 16 << 10, VECTOR_LANES = 16 };

tn_status tn_lanes_along(const tn_tensor *tensor, int64_t dim, tn_lanes *lanes, tn_error *error) {
  *lanes = (tn_lanes){.outer = 1, .length = 1, .inner = 1};
  TN_TRY(tn_wrap_dim(dim, tensor->ndim, &lanes->dim, error));
  for (int d = 0; d < tensor->ndim; d++) {
    if (d < lanes->dim) lanes->outer *= tensor->shape[d];
    else if (d == lanes->dim) lanes->length = tensor->shape[d];
    else lanes->inner *= tensor->shape[d];
  }
  return TN_OK;
}

/* A group is the lanes of one visit. */
typedef struct {
  const tn_lanes *lanes;
  tn_lane_visitor visit;
  void *job;
  int64_t width, groups_across, groups, groups_per_task;
} tour;

static void visit_groups(void *argument, int64_t task, int worker) {
  const tour *plan = argument;
  int64_t first = task * plan->groups_per_task, count = tn_min(plan->groups_per_task, plan->groups - first);
  int64_t outer = first / plan->groups_across, inner = first % plan->groups_across * plan->width;
  for (; count > 0; count--) {
    plan->visit(plan->job, outer, inner, tn_min(plan->width, plan->lanes->inner - inner), worker);
    inner += plan->width;
    if (inner < plan->lanes->inner) continue;
    inner = 0;
    outer++;
  }
}

tn_status tn_visit_lanes(tn_context *context, const tn_lanes *lanes, int threads, int64_t widest, tn_lane_visitor visit,
                         void *job) {
  if (lanes->outer == 0 || lanes->inner == 0) return TN_OK;
  int64_t share = tn_divide_up(lanes->inner, tn_divide_up(threads, lanes->outer));
  tour plan = {lanes, visit, job, .width = tn_min(tn_min(widest, lanes->inner), tn_round_up(share, VECTOR_LANES))};
  plan.groups_across = tn_divide_up(lanes->inner, plan.width);
  plan.groups = lanes->outer * plan.groups_across;
  plan.groups_per_task = tn_divide_up(ELEMENTS_PER_TASK, plan.width * tn_max(lanes->length, 1));
  return tn_parallel(context, threads, tn_divide_up(plan.groups, plan.groups_per_task), visit_groups, &plan);
}
