/* Copying, converting and filling, for primitives and the binding to build on. */
#ifndef TN_EXEC_COPY_H
#define TN_EXEC_COPY_H

#include "exec/value.h"

/* Broadcasts `source` to `target` and converts it. The two are the very same elements, or do not overlap. Either
   may be on any device. */
tn_status tn_copy(tn_context *context, const tn_tensor *target, const tn_tensor *source);

/* The same, but they may overlap in any way: `source` is as if read first. */
tn_status tn_copy_overlapping(tn_context *context, const tn_tensor *target, const tn_tensor *source);

tn_status tn_fill(tn_context *context, const tn_tensor *target, const tn_value *number);

/* Gives the values of `source` as an aligned row-major tensor of `dtype` on the CPU: `source` itself where that is one,
   and else a copy. The caller releases *result, and may do so whether or not this succeeds. */
tn_status tn_contiguous(tn_context *context, const tn_tensor *source, tn_dtype dtype, tn_tensor *result);

#endif
