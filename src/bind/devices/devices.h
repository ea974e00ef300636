/* What the binding's files for devices share. */
#ifndef TN_BIND_DEVICES_DEVICES_H
#define TN_BIND_DEVICES_DEVICES_H

#include "bind/vm.h"
#include "exec/device_forms.h"
#include "exec/device_queue.h"

/* Raises unless the value is a kernel from core.compile_device_kernel. */
const tn_device_kernel *tn_check_device_kernel(lua_State *L, int index);

/* A Lua function of the state and a tn_program_call, as light userdata, and the table of the programs' kernels. */
int tn_launch_program(lua_State *L);

typedef struct {
  const tn_program *program;
  const int64_t *shape;
  int ndim;
  const tn_tensor *const *operands;
} tn_program_call;

#endif
