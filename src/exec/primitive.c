#include "exec/primitive.h"

tn_status tn_dim_mask(const tn_value *dims, int ndim, unsigned *mask, tn_error *error) {
  *mask = 0;
  for (int i = 0; i < dims->count; i++) {
    int dim;
    TN_TRY(tn_wrap_dim(dims->integers[i], ndim, &dim, error));
    if (*mask >> dim & 1) return tn_fail(error, "dim %d is given more than once", dim);
    *mask |= 1u << dim;
  }
  return TN_OK;
}
