/* Devices as the engine's Lua code sees them: their names, compiling and launching kernels, and matrix products. */
#include <limits.h>
#include <string.h>

#include "bind/devices/devices.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"

#define KERNEL "tenon.DeviceKernel"

static int check_device(lua_State *L, tn_vm *vm, int index, const tn_device **device) {
  int number;
  tn_check(L, vm, tn_find_device(luaL_checkstring(L, index), &number, &vm->context.error));
  luaL_argcheck(L, number != TN_CPU, index, "not the CPU");
  tn_check(L, vm, tn_use_device(number, device, &vm->context.error));
  return number;
}

/* device_names() gives those of the devices that the drivers find. A driver that is absent finds none. */
static int device_names(lua_State *L) {
  lua_newtable(L);
  for (int i = 0; tn_driver_at(i); i++) {
    int count = 0;
    if (tn_driver_at(i)->count(&count, &(tn_error){0}) != TN_OK) continue;
    for (int ordinal = 0; ordinal < count; ordinal++) {
      lua_pushfstring(L, "%s:%d", tn_driver_at(i)->name, ordinal);
      lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
  }
  return 1;
}

/* open_device(name) gives its full name. */
static int open_device(lua_State *L) {
  const tn_device *device;
  check_device(L, tn_vm_of(L), 1, &device);
  lua_pushstring(L, device->name);
  return 1;
}

/* wait_for_device(name) */
static int wait_for_device(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_device *device;
  tn_check(L, vm, tn_finish_device_work(&vm->context, check_device(L, vm, 1, &device)));
  return 0;
}

const tn_device_kernel *tn_check_device_kernel(lua_State *L, int index) {
  const tn_device_kernel *kernel = luaL_checkudata(L, index, KERNEL);
  if (!kernel->handle) tn_raise(L, "the kernel was deleted");
  return kernel;
}

static int unload(lua_State *L) {
  tn_device_kernel *kernel = luaL_checkudata(L, 1, KERNEL);
  const tn_device *device = kernel->handle ? tn_usable_device(kernel->device) : NULL;
  if (device) device->driver->unload(device->self, kernel->handle);
  kernel->handle = NULL;
  return 0;
}

/* compile_device_kernel(device, source) */
static int compile_device_kernel(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_device *device;
  int number = check_device(L, vm, 1, &device);
  const char *source = luaL_checkstring(L, 2);
  tn_device_kernel *kernel = lua_newuserdatauv(L, sizeof *kernel, 0);
  *kernel = (tn_device_kernel){.device = number};
  luaL_setmetatable(L, KERNEL);
  void *handle;
  tn_check(L, vm, device->driver->compile(device->self, source, &handle, &kernel->largest_group, &vm->context.error));
  kernel->handle = handle;
  return 1;
}

/* check_device_source(driver, source) raises unless that driver's compiler, which needs no device, takes it. */
static int check_device_source(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  for (int i = 0; tn_driver_at(i); i++) {
    const tn_driver *driver = tn_driver_at(i);
    if (strcmp(driver->name, luaL_checkstring(L, 1)) != 0 || !driver->check_source) continue;
    tn_check(L, vm, driver->check_source(luaL_checkstring(L, 2), &vm->context.error));
    return 0;
  }
  return luaL_argerror(L, 1, "no such compiler");
}

static void pass_argument(lua_State *L, tn_vm *vm, tn_device_call *call, int index) {
  tn_value number;
  if (tn_to_number(L, index, &number)) tn_check(L, vm, tn_pass_word(call, number.integer));
  else tn_check(L, vm, tn_pass_tensor(call, tn_check_tensor(L, vm, index)));
}

/* launch(kernel, count, threads, group_size, waits, ...). If it waits and the kernel fails, it gives the number of the
   site, and the words that the site reported. */
static int launch(lua_State *L) {
  enum { KERNEL_SLOT = 1, COUNT, THREADS, GROUP_SIZE, WAITS, FIRST_ARGUMENT };
  tn_vm *vm = tn_vm_of(L);
  tn_check_stop(L, vm);
  tn_device_call call;
  tn_check(L, vm, tn_begin_device_call(&vm->context, tn_check_device_kernel(L, KERNEL_SLOT), &call));
  for (int i = FIRST_ARGUMENT; i <= lua_gettop(L); i++) pass_argument(L, vm, &call, i);
  int group_size = (int)tn_clamp(luaL_checkinteger(L, GROUP_SIZE), 1, TN_LARGEST_GROUP);
  tn_check(L, vm, tn_queue_device_call(&call, luaL_checkinteger(L, COUNT), luaL_checkinteger(L, THREADS), group_size));
  if (!lua_toboolean(L, WAITS)) return 0;
  int64_t failure[TN_RECORD_WORDS];
  tn_check(L, vm, tn_finish_device_call(&call, failure));
  if (failure[TN_RECORD_SITE] == 0) return 0;
  lua_pushinteger(L, failure[TN_RECORD_SITE]);
  tn_push_integers(L, failure + TN_RECORD_VALUES, TN_RECORD_WORDS - TN_RECORD_VALUES);
  return 2;
}

/* announce_write(tensor) raises unless it may be written, and tells whoever watches it. */
static int announce_write(lua_State *L) {
  tn_check_writable(L, tn_check_tensor(L, tn_vm_of(L), 1));
  return 0;
}

/* describe_index_error(index, size, dim) */
static int describe_index_error(lua_State *L) {
  tn_error error = {0};
  int64_t wrapped;
  tn_wrap_index(luaL_checkinteger(L, 1), luaL_checkinteger(L, 2), (int)luaL_checkinteger(L, 3), &wrapped, &error);
  lua_pushstring(L, error.message);
  return 1;
}

/* Whether BLAS can take a batch of matrices where it lies. */
static bool describe_matrices(const tn_tensor *tensor, tn_device_matrix *matrix) {
  int64_t batch_stride = tensor->shape[0] > 1 ? tensor->strides[0] : 0;
  for (int is_transposed = 0; is_transposed <= 1; is_transposed++) {
    int outer = 1 + is_transposed, inner = 2 - is_transposed;
    int64_t row_stride = tensor->shape[outer] > 1 ? tensor->strides[outer] : tensor->shape[inner];
    *matrix = (tn_device_matrix){tensor->data, batch_stride, row_stride, is_transposed};
    bool has_dense_rows = tensor->shape[inner] == 1 || tensor->strides[inner] == 1;
    if (has_dense_rows && row_stride >= tensor->shape[inner] && row_stride <= INT_MAX) return batch_stride >= 0;
  }
  return false;
}

static bool fits_blas(const tn_tensor *tensor) {
  bool fits = tensor->ndim == 3 && describe_matrices(tensor, &(tn_device_matrix){0});
  for (int d = 0; d < tensor->ndim; d++) fits &= tensor->shape[d] > 0 && tensor->shape[d] <= INT_MAX;
  const tn_device *device = tn_usable_device(tn_device_of(tensor));
  return fits && device && device->driver && device->driver->matmul_dtypes >> tensor->dtype & 1;
}

/* fits_device_blas(tensor): whether device_matmul takes its dtype, its three sizes and its strides. */
static int fits_device_blas(lua_State *L) {
  lua_pushboolean(L, fits_blas(tn_check_tensor(L, tn_vm_of(L), 1)));
  return 1;
}

/* device_matmul(product, left, right), for a contiguous product. */
static int device_matmul(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_tensor *product = tn_check_tensor(L, vm, 1), *left = tn_check_tensor(L, vm, 2);
  const tn_tensor *right = tn_check_tensor(L, vm, 3);
  tn_device_matmul matmul = {product->dtype, product->shape[0], .rows = product->shape[1],
                             .columns = product->shape[2]};
  tn_device_matrix *matrices[] = {&matmul.product, &matmul.left, &matmul.right};
  for (int i = 0; i < TN_COUNT_OF(matrices); i++) {
    const tn_tensor *tensor = tn_test_tensor(L, 1 + i);
    luaL_argcheck(L, fits_blas(tensor) && tensor->dtype == matmul.dtype && tensor->shape[0] == matmul.batch, 1 + i,
                  "does not fit BLAS");
    tn_check(L, vm, tn_check_on_device(tensor, tn_device_of(product), &vm->context.error));
    describe_matrices(tensor, matrices[i]);
  }
  matmul.depth = left->shape[2];
  matmul.product.batch_stride = matmul.rows * matmul.columns; /* CLBlast refuses 0 even for one matrix */
  bool fits = left->shape[1] == matmul.rows && right->shape[1] == matmul.depth && right->shape[2] == matmul.columns;
  luaL_argcheck(L, fits && tn_is_contiguous(product), 1, "does not fit its factors");
  const tn_device *device = tn_usable_device(tn_device_of(product));
  tn_check(L, vm, device->driver->matmul(device->self, &matmul, &vm->context.error));
  return 0;
}

void tn_open_device_kernels(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"device_names", device_names},
      {"open_device", open_device},
      {"wait_for_device", wait_for_device},
      {"compile_device_kernel", compile_device_kernel},
      {"check_device_source", check_device_source},
      {"launch", launch},
      {"announce_write", announce_write},
      {"describe_index_error", describe_index_error},
      {"fits_device_blas", fits_device_blas},
      {"device_matmul", device_matmul},
      {0},
  };
  tn_set_functions(L, vm, functions);
  tn_new_metatable(L, vm, KERNEL, (luaL_Reg[]){{"__gc", unload}, {0}});
  lua_setfield(L, LUA_REGISTRYINDEX, KERNEL);
}
