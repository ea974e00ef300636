/* Running totals along a dim: scan_sum(self, dim, dtype), scan_product likewise, and scan_recurrence(self, dim, dtype,
   factors), where each total is multiplied by the next factor before the next element is added. */
#include "kernels/scan.h"
#include "exec/copy.h"
#include "exec/primitive.h"
#include "prims/axis_slices.h"

typedef struct {
  tn_axis_slices slices;
  tn_scan_loop loop;
  tn_stop *stop;
  tn_tensor totals, terms, factors; /* row-major, of the compute type */
} scan;

static tn_scan_loop loop_for(const tn_call *call) {
  return TN_ACTIVE_BUILD(tn_scan)->loops[call->primitive->variant][tn_compute_dtype(call->args[2].dtype)];
}

static tn_status infer(const tn_call *call, tn_tensor *result) {
  const tn_tensor *self = call->args[0].tensor;
  tn_dtype dtype = call->args[2].dtype;
  int dim;
  TN_TRY(tn_wrap_dim(call->args[1].integer, self->ndim, &dim, &call->context->error));
  if (!loop_for(call)) return tn_refuse(call, "this running total is not defined for %s", tn_dtype_name(dtype));
  if (call->primitive->variant == TN_SCAN_RECURRENCE && !tn_same_shape(self, call->args[3].tensor)) {
    return tn_refuse(call, "the factors must have the shape %s", tn_shape_text(self));
  }
  return tn_shape(result, dtype, self->shape, self->ndim, &call->context->error);
}

static void scan_slices(void *argument, int64_t outer, int64_t inner, int64_t width, int worker) {
  const scan *job = argument;
  int64_t start = (outer * job->slices.length * job->slices.inner + inner) * tn_dtype_size(job->totals.dtype);
  const char *factors = job->factors.data ? job->factors.data + start : NULL;
  job->loop(job->totals.data + start, job->terms.data + start, factors, job->slices.length, width, job->slices.inner,
            job->stop);
}

static tn_status run_scan(const tn_call *call, scan *job, const tn_tensor *result) {
  tn_context *context = call->context;
  const tn_tensor *self = call->args[0].tensor;
  tn_dtype compute = tn_compute_dtype(result->dtype);
  TN_TRY(tn_slices_along(self, call->args[1].integer, &job->slices, &context->error));
  if (call->primitive->variant == TN_SCAN_RECURRENCE) {
    TN_TRY(tn_contiguous(context, call->args[3].tensor, compute, &job->factors));
  }
  if (compute == result->dtype) TN_TRY(tn_contiguous(context, result, compute, &job->totals));
  else TN_TRY(tn_empty(context, compute, result->shape, result->ndim, &job->totals));
  /* Terms that need converting or reordering are put where their totals go. */
  bool is_ready = self->dtype == compute && tn_is_contiguous(self) && tn_is_aligned(self);
  if (!is_ready) TN_TRY(tn_copy(context, &job->totals, self));
  job->terms = is_ready ? *self : job->totals;
  TN_TRY(tn_visit_slices(context, &job->slices, context->threads, TN_SCAN_COLUMNS, scan_slices, job));
  return tn_copy(context, result, &job->totals);
}

static tn_status run(const tn_call *call, const tn_tensor *result) {
  if (tn_numel(result) == 0) return TN_OK;
  scan job = {.loop = loop_for(call), .stop = &call->context->stop};
  tn_status status = run_scan(call, &job, result);
  tn_release(&job.totals);
  tn_release(&job.factors);
  return status;
}

const tn_primitive tn_scan_primitives[] = {
    {"scan_sum", "Tid>T", infer, run, 0, TN_SCAN_SUM},
    {"scan_product", "Tid>T", infer, run, 0, TN_SCAN_PRODUCT},
    {"scan_recurrence", "TidT>T", infer, run, 0, TN_SCAN_RECURRENCE},
    {0},
};
