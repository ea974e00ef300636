/* Geometry that the binding needs besides the view primitives. */
#ifndef TN_PRIMS_VIEW_H
#define TN_PRIMS_VIEW_H

#include "exec/primitive.h"

/* Makes *view the elements of `base` in row-major order with another shape, where one size may be -1. *possible tells
   whether the strides allow that; if not, *view has only the shape. */
tn_status tn_try_view(const tn_tensor *base, const tn_value *shape, tn_tensor *view, bool *possible, tn_error *error);

#endif
