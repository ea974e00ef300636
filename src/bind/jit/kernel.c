#include "bind/jit/kernel.h"

#include <string.h>

#include "bind/dispatch/write.h"
#include "bind/sources.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

#define METATABLE "tenon.CompiledKernel"
#define KERNEL_MAGIC TN_MAGIC(0x20)

typedef struct {
  tn_magic magic;
  tn_kernel *kernel;
  int64_t charged;
} kernel_box;

static const char *const target_names[] = {
    [TN_TARGET_PORTABLE] = "portable", [TN_TARGET_MACHINE] = "machine", [TN_TARGET_NATIVE] = "native", NULL};

tn_kernel *tn_test_kernel(lua_State *L, int index) {
  const kernel_box *box = tn_test_userdata(L, index, KERNEL_MAGIC, sizeof *box);
  return box ? box->kernel : NULL;
}

static const tn_kernel *self(lua_State *L) {
  const tn_kernel *kernel = tn_test_kernel(L, 1);
  if (!kernel) tn_raise(L, "the kernel was deleted");
  return kernel;
}

bool tn_to_kernel_scalar(lua_State *L, int index, const tn_ir_variable *parameter, tn_kernel_argument *argument) {
  if (parameter->dtype == TN_BOOL) {
    argument->integer = lua_toboolean(L, index);
    return lua_isboolean(L, index);
  }
  if (tn_ir_is_float(parameter->dtype)) argument->real = lua_tonumber(L, index);
  else argument->integer = lua_tointeger(L, index);
  return tn_ir_is_float(parameter->dtype) ? lua_type(L, index) == LUA_TNUMBER : lua_isinteger(L, index);
}

static tn_kernel_argument check_argument(lua_State *L, const tn_vm *vm, const tn_kernel *kernel, int parameter) {
  const tn_ir_variable *wanted = tn_kernel_parameter(kernel, parameter);
  int index = 2 + parameter;
  tn_kernel_argument argument;
  if (wanted->kind == TN_IR_TENSOR) {
    argument.tensor = tn_check_tensor(L, vm, index);
    if (argument.tensor->flags & TN_TRACED) tn_raise_escaped(L);
    if (tn_kernel_writes(kernel, parameter)) tn_check_writable(L, argument.tensor);
  } else if (!tn_to_kernel_scalar(L, index, wanted, &argument)) {
    tn_raise(L, "argument %d of the kernel must be %s, not %s", parameter + 1, tn_dtype_name(wanted->dtype),
             tn_value_text(L, vm, index).text);
  }
  return argument;
}

/* Nothing here allocates in Lua, so no finalizer can free a tensor between its check and the run. */
static int call(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_kernel *kernel = self(L);
  int count = tn_kernel_parameter_count(kernel);
  if (lua_gettop(L) - 1 != count) tn_raise(L, "the kernel takes %d arguments, not %d", count, lua_gettop(L) - 1);
  tn_kernel_argument arguments[TN_IR_MAX_PARAMETERS];
  for (int i = 0; i < count; i++) arguments[i] = check_argument(L, vm, kernel, i);
  tn_status status = tn_kernel_run(&vm->context, kernel, arguments);
  if (status == TN_OK) return 0;
  if (status != TN_INVALID) tn_raise_status(L, vm, status);
  /* The message starts with the kernel's own line. For a bundled op's kernel, the caller's line says more. */
  const char *message = vm->context.error.message, *after_line = strstr(message, ": ");
  const char *prefix = &TN_CHUNK_PREFIX[1]; /* a place has no "@" */
  if (after_line && strncmp(message, prefix, strlen(prefix)) == 0) tn_raise(L, "%s", after_line + 2);
  lua_pushstring(L, message);
  return lua_error(L);
}

/* kernel:writes(parameter) */
static int writes(lua_State *L) {
  const tn_kernel *kernel = self(L);
  lua_Integer parameter = luaL_checkinteger(L, 2);
  luaL_argcheck(L, parameter >= 1 && parameter <= tn_kernel_parameter_count(kernel), 2, "no such parameter");
  lua_pushboolean(L, tn_kernel_writes(kernel, (int)parameter - 1));
  return 1;
}

static int target(lua_State *L) {
  lua_pushstring(L, target_names[tn_kernel_target_of(self(L))]);
  return 1;
}

static int is_packed(lua_State *L) {
  lua_pushboolean(L, tn_kernel_is_packed(self(L)));
  return 1;
}

static int finalize(lua_State *L) {
  kernel_box *box = tn_test_userdata(L, 1, KERNEL_MAGIC, sizeof *box);
  if (!box) return 0;
  tn_heap *heap = tn_vm_of(L)->context.heap;
  if (heap) tn_heap_charge(heap, -box->charged);
  tn_kernel_release(box->kernel);
  *box = (kernel_box){.magic = KERNEL_MAGIC};
  return 0;
}

/* compile_kernel(encoded, target) */
static int compile_kernel(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  tn_kernel_target wanted = luaL_checkoption(L, 2, NULL, target_names);
  kernel_box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (kernel_box){.magic = KERNEL_MAGIC};
  luaL_setmetatable(L, METATABLE);
  tn_status status = tn_kernel_compile(&vm->context, bytes, size, wanted, &box->kernel);
  if (status == TN_NO_MEMORY) {
    lua_gc(L, LUA_GCCOLLECT);
    status = tn_kernel_compile(&vm->context, bytes, size, wanted, &box->kernel);
  }
  tn_check(L, vm, status);
  int64_t held = tn_kernel_bytes(box->kernel);
  tn_charge(L, vm, held);
  box->charged = held;
  /* The collector does not see this memory, and would let dead kernels pile up. */
  if (lua_gc(L, LUA_GCISRUNNING) == 1) lua_gc(L, LUA_GCSTEP, (int)(held / 1024));
  return 1;
}

/* verify_kernel(encoded) */
static int verify_kernel(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  tn_ir ir;
  tn_status status = tn_ir_open(bytes, size, &ir, &vm->context.error);
  tn_ir_close(&ir);
  tn_check(L, vm, status);
  return 0;
}

/* kernel_numbers() gives the numbers by which the encoding names things. */
static int kernel_numbers(lua_State *L) {
  lua_newtable(L);
  lua_newtable(L);
  for (int op = 0; op < TN_IR_OPCODE_COUNT; op++) tn_set_integer(L, tn_ir_opcode_names[op], op);
  lua_setfield(L, -2, "opcodes");
  lua_newtable(L);
  for (int op = 0; op < TN_ELEMENTWISE_OP_COUNT; op++) tn_set_integer(L, tn_ir_elementwise_ops[op].name, op);
  lua_setfield(L, -2, "elementwise");
  lua_newtable(L);
  for (int dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) tn_set_integer(L, tn_dtype_name(dtype), dtype);
  lua_setfield(L, -2, "dtypes");
  tn_set_integer(L, "scalar", TN_IR_SCALAR);
  tn_set_integer(L, "constant", TN_IR_CONSTANT);
  tn_set_integer(L, "tensor", TN_IR_TENSOR);
  tn_set_integer(L, "stack", TN_IR_STACK);
  tn_set_integer(L, "parallel", TN_IR_PARALLEL);
  tn_set_integer(L, "shares_sums", TN_IR_SHARES_SUMS);
  tn_set_integer(L, "packed", TN_IR_PACKED);
  tn_set_integer(L, "none", TN_IR_NONE);
  return 1;
}

/* packed_forms() has a field for each dtype that packed loops load and store, which is the set of their ops on it. */
static int packed_forms(lua_State *L) {
  lua_newtable(L);
  for (int dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) {
    if (!tn_has_packed_elements(dtype)) continue;
    lua_newtable(L);
    for (int op = 0; op < TN_ELEMENTWISE_OP_COUNT; op++) {
      lua_pushboolean(L, tn_has_packed_form(op, dtype));
      lua_setfield(L, -2, tn_ir_elementwise_ops[op].name);
    }
    lua_setfield(L, -2, tn_dtype_name(dtype));
  }
  return 1;
}

/* has_packed_loops(target) */
static int has_packed_loops(lua_State *L) {
  lua_pushboolean(L, tn_packed_bytes(luaL_checkoption(L, 1, NULL, target_names)) > 0);
  return 1;
}

void tn_open_kernels(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {{"compile_kernel", compile_kernel},     {"verify_kernel", verify_kernel},
                                       {"kernel_numbers", kernel_numbers},     {"packed_forms", packed_forms},
                                       {"has_packed_loops", has_packed_loops}, {0}};
  tn_new_metatable(L, vm, METATABLE, (luaL_Reg[]){{"__call", call}, {"__gc", finalize}, {0}});
  lua_newtable(L);
  tn_set_functions(L, vm, (luaL_Reg[]){{"writes", writes}, {"target", target}, {"is_packed", is_packed}, {0}});
  lua_setfield(L, -2, "__index");
  lua_setfield(L, LUA_REGISTRYINDEX, METATABLE);
  tn_set_functions(L, vm, functions);
}
