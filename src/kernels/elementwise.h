/* The loops of the operations in elementwise.def. */
#ifndef TN_KERNELS_ELEMENTWISE_H
#define TN_KERNELS_ELEMENTWISE_H

#include "kernels/loop.h"

/* How an op's dtypes follow from the common dtype of its inputs. */
typedef enum {
  TN_PROMOTE_COMMON,    /* it computes in that dtype and gives it */
  TN_PROMOTE_FLOAT,     /* likewise, but integers and bools become the default dtype */
  TN_PROMOTE_DIVIDE,    /* like COMMON, and an integer second input may not be 0 */
  TN_PROMOTE_MAGNITUDE, /* like COMMON, but a complex input gives a real result */
  TN_PROMOTE_PAIR,      /* real inputs give a complex result */
  TN_PROMOTE_COMPARE,   /* it compares true values, and gives bool */
  TN_PROMOTE_SELECT,    /* like COMMON, after a first input that is bool */
} tn_promotion;

typedef enum {
#define OP(name, inputs, promotion) TN_ELEMENTWISE_##name,
#define LOOP(...)
#define LIBRARY(...)
#define SCALAR(...)
#include "kernels/elementwise.def"
#undef OP
#undef LOOP
#undef LIBRARY
#undef SCALAR
  TN_ELEMENTWISE_OP_COUNT
} tn_elementwise_op;

typedef struct {
  tn_loop loops[TN_ELEMENTWISE_OP_COUNT][TN_DTYPE_COUNT]; /* by compute type; NULL where the op is not defined */
} tn_elementwise_kernels;

TN_DECLARE_BUILDS(tn_elementwise_kernels, tn_elementwise);

typedef struct {
  tn_loop loops[TN_ELEMENTWISE_OP_COUNT]; /* for float32, or NULL */
} tn_shortcut_kernels;

TN_DECLARE_BUILDS(tn_shortcut_kernels, tn_shortcuts);

static inline tn_loop tn_elementwise_loop(tn_elementwise_op op, tn_dtype dtype) {
  tn_loop shortcut = dtype == TN_FLOAT32 ? TN_ACTIVE_BUILD(tn_shortcuts)->loops[op] : 0;
  return shortcut ? shortcut : TN_ACTIVE_BUILD(tn_elementwise)->loops[op][dtype];
}

#endif
