#include "exec/elementwise.h"

const tn_elementwise_traits tn_elementwise_ops[TN_ELEMENTWISE_OP_COUNT] = {
#define OP(name, inputs, promotion) {#name, inputs, TN_PROMOTE_##promotion},
#define LOOP(...)
#define LIBRARY(...)
#define SCALAR(...)
#include "kernels/elementwise.def"
};
