/* Compiled kernels as Lua values. */
#ifndef TN_BIND_JIT_KERNEL_H
#define TN_BIND_JIT_KERNEL_H

#include "bind/vm.h"
#include "compiler/kernel.h"

/* Gives NULL unless the value is a compiled kernel. Whoever keeps it for longer than the value retains it. */
tn_kernel *tn_test_kernel(lua_State *L, int index);

/* Gives false unless the value at `index` fits a scalar parameter, as a boolean, an integer or any number. */
bool tn_to_kernel_scalar(lua_State *L, int index, const tn_ir_variable *parameter, tn_kernel_argument *argument);

#endif
