/* The built-in primitives. */
#ifndef TN_PRIMS_TABLE_H
#define TN_PRIMS_TABLE_H

#include "exec/primitive.h"

/* Gives NULL if there is none of that name. */
const tn_primitive *tn_find_primitive(const char *name);

/* One for each tn_elementwise_op, in that order. `add` and `sub` take a last argument that scales their second. */
extern const tn_primitive tn_elementwise_primitives[];

#endif
