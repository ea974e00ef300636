#include "prims/table.h"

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
