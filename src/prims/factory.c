/* Primitives that make tensors from nothing. Each starts with (size, dtype, device). */
#include <string.h>

#include "core/pool.h"
#include "exec/copy.h"
#include "exec/device_forms.h"
#include "kernels/cast.h"

static tn_status infer_sized(const tn_call *call, tn_tensor *result) {
  const tn_value *args = call->args;
  TN_TRY(tn_shape(result, args[1].dtype, args[0].integers, args[0].count, &call->context->error));
  return tn_place_result(call, &args[2], result);
}

/* empty(size, dtype, device, stride?) */
static tn_status infer_empty(const tn_call *call, tn_tensor *result) {
  TN_TRY(infer_sized(call, result));
  const tn_value *strides = &call->args[3];
  return tn_is_none(strides) ? TN_OK : tn_set_strides(result, strides->integers, strides->count, &call->context->error);
}

static tn_status run_empty(const tn_call *call, const tn_tensor *result) { return TN_OK; }

/* full(size, dtype, device, value) */
static tn_status infer_full(const tn_call *call, tn_tensor *result) {
  TN_TRY(tn_check_number_fits(&call->args[3], call->args[1].dtype, &call->context->error));
  return infer_sized(call, result);
}

static tn_status run_full(const tn_call *call, const tn_tensor *result) {
  return tn_fill(call->context, result, &call->args[3]);
}

/* iota(size, dtype, device, start, step): start + i * step in row-major order, computed in 64 bits. */
static tn_status infer_iota(const tn_call *call, tn_tensor *result) {
  if (call->args[3].kind == TN_VALUE_COMPLEX || call->args[4].kind == TN_VALUE_COMPLEX) {
    return tn_refuse(call, "a range cannot be complex");
  }
  return infer_sized(call, result);
}

enum { CHUNK = 512, CHUNKS_PER_TASK = 32 };

typedef struct {
  const tn_value *start, *step;
  bool is_whole;
  double first, stride;
  tn_cast_route route;
  char *out;
  int64_t count, element_size;
} iota;

static void fill_iota(void *argument, int64_t task, int worker) {
  const iota *job = argument;
  union {
    int64_t integers[CHUNK];
    double floats[CHUNK];
    char widest[CHUNK * TN_LARGEST_ELEMENT];
  } stages[2];
  int64_t end = tn_min(job->count, (task + 1) * CHUNK * CHUNKS_PER_TASK);
  for (int64_t done = task * CHUNK * CHUNKS_PER_TASK; done < end; done += CHUNK) {
    int length = (int)tn_min(CHUNK, end - done);
    if (job->is_whole) {
      int64_t start = job->start->integer, step = job->step->integer;
      TN_SIMD
      for (int i = 0; i < length; i++) stages[0].integers[i] = start + (done + i) * step;
    } else {
      double first = job->first, stride = job->stride;
      TN_SIMD
      for (int i = 0; i < length; i++) stages[0].floats[i] = first + ((double)done + i) * stride;
    }
    for (int i = 0; i < job->route.count; i++) {
      job->route.steps[i].loop(&stages[(i + 1) % 2], &stages[i % 2], NULL, NULL, NULL, length);
    }
    memcpy(job->out + done * job->element_size, &stages[job->route.count % 2], (size_t)(length * job->element_size));
  }
}

static tn_status run_iota(const tn_call *call, const tn_tensor *result) {
  iota job = {.start = &call->args[3], .step = &call->args[4], .out = result->data, .count = tn_numel(result)};
  job.is_whole = job.start->kind != TN_VALUE_FLOAT && job.step->kind != TN_VALUE_FLOAT;
  job.route = tn_route_cast(job.is_whole ? TN_INT64 : TN_FLOAT64, result->dtype);
  job.element_size = tn_dtype_size(result->dtype);
  tn_store_number(job.start, TN_FLOAT64, &job.first);
  tn_store_number(job.step, TN_FLOAT64, &job.stride);
  return tn_parallel(call->context, call->context->threads, tn_divide_up(job.count, CHUNK * CHUNKS_PER_TASK), fill_iota,
                     &job);
}

const tn_primitive tn_factory_primitives[] = {
    {"empty", "IdwI?>T", infer_empty, run_empty, TN_ANY_DEVICE, 0},
    {"full", "Idws>T", infer_full, run_full, TN_ANY_TARGET | TN_ANY_DEVICE, 0},
    {"iota", "Idwss>T", infer_iota, run_iota, 0, 0},
    {0},
};
