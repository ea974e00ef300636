/* The types that kernels are specialised on, as integers, so that a warm call finds its program quickly. */
#include "bind/values/tensor.h"

enum { INTEGER_CODE = LUA_NUMTYPES, FIRST_TENSOR_CODE };

/* The front end relies on this bound, which only an expanded or an empty tensor can pass. */
enum { SIZE_BITS = 48 };

static lua_Integer code_of_tensor(lua_State *L, const tn_vm *vm, const tn_tensor *tensor) {
  for (int d = 0; d < tensor->ndim; d++) {
    if (tensor->shape[d] > (int64_t)1 << SIZE_BITS) {
      tn_raise(L, "a kernel takes sizes up to 2^%d, not the shape %s", SIZE_BITS, tn_shape_text(tensor));
    }
  }
  bool has_unit_stride = tensor->ndim > 0 && tensor->strides[tensor->ndim - 1] == 1;
  lua_Integer dtypes = (lua_Integer)tensor->dtype * TN_DTYPE_COUNT + tn_visible_dtype(vm, tensor);
  return FIRST_TENSOR_CODE + (dtypes * (TN_MAX_DIMS + 1) + tensor->ndim) * 2 + has_unit_stride;
}

/* type_code(value): tells Lua's types apart, integers from floats, and tensors by dtype, rank and last stride. */
static int type_code(lua_State *L) {
  const tn_vm *vm = tn_vm_of(L);
  lua_settop(L, 1);
  if (tn_test_tensor(L, 1)) lua_pushinteger(L, code_of_tensor(L, vm, tn_check_tensor(L, vm, 1)));
  else lua_pushinteger(L, lua_isinteger(L, 1) ? INTEGER_CODE : lua_type(L, 1));
  return 1;
}

void tn_open_type_codes(lua_State *L, tn_vm *vm) {
  lua_pushinteger(L, (lua_Integer)1 << SIZE_BITS);
  lua_setfield(L, -2, "max_kernel_size");
  tn_set_functions(L, vm, (luaL_Reg[]){{"type_code", type_code}, {0}});
}
