#include "exec/primitive.h"

#include <string.h>

#define FAMILY(name) extern const tn_primitive tn_##name##_primitives[];
#include "prims/families.def"
#undef FAMILY

static const tn_primitive *const families[] = {
#define FAMILY(name) tn_##name##_primitives,
#include "prims/families.def"
};

const tn_primitive *tn_find_primitive(const char *name) {
  for (int i = 0; i < TN_COUNT_OF(families); i++) {
    for (const tn_primitive *primitive = families[i]; primitive->name; primitive++) {
      if (strcmp(primitive->name, name) == 0) return primitive;
    }
  }
  return NULL;
}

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
