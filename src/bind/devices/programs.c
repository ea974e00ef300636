/* Runs a tile program on a device. Lua generates a kernel once for each program and layout, and later calls find it by
   a key. Sizes, strides and constants are the kernel's arguments, so they are not part of the key. */
#include <string.h>

#include "bind/devices/devices.h"
#include "bind/jit/listing.h"

enum {
  USUAL_DIMS = 4,           /* layouts of fewer dims are padded, so that they share a kernel */
  UNROLL = 4,               /* elements that each thread of a group loads at once */
  GROUP_SIZE = 256,         /* but for rows that are reduced, which may have the largest */
  SMALLEST_GROUP = 32,      /* a warp */
  SHORTEST_SHARED_ROW = 96, /* shorter rows would leave most of a group idle */
  FEWEST_SHARED = 1 << 15,  /* with fewer elements, the launch takes longer than any kernel */
  ENOUGH_THREADS = 1 << 17,
};

typedef enum { NUMBER, UNIT_STRIDE, STRIDED } operand_kind;

typedef struct {
  int device, ndim, unroll, by_rows, operand_count, count;
  struct {
    uint8_t dtype, kind;
    bool is_per_row;
    int16_t output;
  } operands[TN_MAX_OPERANDS];
  tn_instruction code[TN_MAX_REGISTERS];
} layout;

static bool is_one_element(const tn_iteration_space *space, int operand) {
  for (int d = 0; d < space->ndim; d++) {
    if (space->strides[d][operand] != 0) return false;
  }
  return true;
}

/* Gives the length of the key, whose padding is zeroed. */
static size_t choose_layout(const tn_program_call *call, const tn_iteration_space *space, layout *key) {
  const tn_program *program = call->program;
  size_t length = offsetof(layout, code) + (size_t)program->count * sizeof(tn_instruction);
  memset(key, 0, length);
  int64_t columns = space->shape[0];
  bool is_large = columns >= SHORTEST_SHARED_ROW && tn_space_size(space) >= FEWEST_SHARED;
  bool is_grouped = program->by_rows ? columns >= SMALLEST_GROUP : is_large;
  key->device = tn_device_of(call->operands[0]);
  key->ndim = is_grouped && space->ndim == 2 ? 2 : (int)tn_max(space->ndim, USUAL_DIMS);
  key->unroll = is_grouped ? UNROLL : 1;
  key->by_rows = program->by_rows;
  key->operand_count = space->operand_count;
  key->count = program->count;
  for (int i = 0; i < space->operand_count; i++) {
    const tn_tensor *operand = call->operands[i];
    bool is_output = i < program->output_count;
    bool is_number = !is_output && tn_device_of(operand) == TN_CPU && operand->data && is_one_element(space, i);
    bool has_unit_stride = is_grouped && space->strides[0][i] == tn_dtype_size(operand->dtype);
    key->operands[i].dtype = operand->dtype;
    key->operands[i].kind = is_number ? NUMBER : has_unit_stride ? UNIT_STRIDE : STRIDED;
    key->operands[i].is_per_row = is_output && program->by_rows && columns > 1 && space->strides[0][i] == 0;
    if (is_output) key->operands[i].output = program->outputs[i];
  }
  for (int i = 0; i < program->count; i++) {
    const tn_instruction *instruction = &program->code[i];
    tn_instruction *copy = &key->code[i];
    copy->loop = instruction->loop;
    memcpy(copy->inputs, instruction->inputs, instruction->input_count * sizeof *copy->inputs);
    copy->detail = (int16_t)(instruction->opcode == TN_CONSTANT ? 0 : instruction->detail);
    copy->opcode = instruction->opcode;
    copy->width = instruction->width;
    copy->dtype = instruction->dtype;
  }
  return length;
}

static void push_layout(lua_State *L, const layout *key) {
  static const char *const kinds[] = {[NUMBER] = "number", [UNIT_STRIDE] = "unit", [STRIDED] = "strided"};
  lua_newtable(L);
  tn_set_integer(L, "ndim", key->ndim);
  tn_set_integer(L, "unroll", key->unroll);
  lua_newtable(L);
  for (int i = 0; i < key->operand_count; i++) {
    lua_newtable(L);
    tn_set_string(L, "dtype", tn_dtype_name(key->operands[i].dtype));
    tn_set_string(L, "kind", kinds[key->operands[i].kind]);
    lua_pushboolean(L, key->operands[i].is_per_row);
    lua_setfield(L, -2, "is_per_row");
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "operands");
}

static const tn_device_kernel *find_kernel(lua_State *L, const tn_vm *vm, int kernels, const tn_program *program,
                                           const layout *key, size_t length) {
  lua_pushlstring(L, (const char *)key, length);
  lua_pushvalue(L, -1);
  if (lua_rawget(L, kernels) == LUA_TNIL) {
    lua_pop(L, 1);
    tn_push_program(L, program);
    push_layout(L, key);
    lua_pushstring(L, tn_device_name(key->device));
    tn_call_hook(L, vm, TN_HOOK_COMPILE_DEVICE_PROGRAM, 3, 1);
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, kernels);
  }
  return tn_check_device_kernel(L, -1);
}

/* A float is passed as the bits of a double. Here and in a tensor, a complex number is passed as its two parts. */
static tn_status pass_element(tn_device_call *launch, const char *element, tn_dtype dtype) {
  tn_dtype part = tn_dtypes[dtype].real;
  for (int64_t at = 0; at < tn_dtype_size(dtype); at += tn_dtype_size(part)) {
    TN_TRY(tn_pass_word(launch, tn_load_number(element + at, part).integer));
  }
  return TN_OK;
}

static tn_status pass_operand(tn_device_call *launch, const tn_iteration_space *space, const layout *key, int i,
                              const tn_tensor *operand) {
  if (key->operands[i].kind == NUMBER) return pass_element(launch, operand->data, operand->dtype);
  if (key->ndim > TN_MAX_DIMS) return tn_fail(&launch->context->error, "the operands have too many dims for a device");
  tn_tensor view = {operand->data, operand->storage, .dtype = tn_dtypes[operand->dtype].real, .ndim = key->ndim};
  for (int d = 0; d < key->ndim; d++) {
    view.shape[key->ndim - 1 - d] = d < space->ndim ? space->shape[d] : 1;
    view.strides[key->ndim - 1 - d] = d < space->ndim ? space->strides[d][i] / tn_dtype_size(view.dtype) : 0;
  }
  for (; view.data < operand->data + tn_dtype_size(operand->dtype); view.data += tn_dtype_size(view.dtype)) {
    TN_TRY(tn_pass_tensor(launch, &view));
  }
  return TN_OK;
}

/* Long rows have large groups only while there are too few rows to fill the device. */
static int group_size_for(const layout *key, int64_t rows, int64_t columns) {
  int size = key->unroll == 1 ? GROUP_SIZE : SMALLEST_GROUP;
  while (key->unroll > 1 && (int64_t)size * UNROLL < columns &&
         (size < GROUP_SIZE || (key->by_rows && size < TN_LARGEST_GROUP && rows * size < ENOUGH_THREADS))) {
    size *= 2;
  }
  return size;
}

static tn_status launch_kernel(tn_context *context, const tn_device_kernel *kernel, const tn_program_call *call,
                               const tn_iteration_space *space, const layout *key) {
  const tn_program *program = call->program;
  int64_t columns = space->shape[0], rows = tn_space_size(space) / columns;
  int group_size = group_size_for(key, rows, columns);
  int64_t chunk = program->by_rows ? columns : key->unroll == 1 ? 1 : (int64_t)group_size * UNROLL;
  int64_t chunks = tn_divide_up(columns, chunk), count = rows * chunks;
  tn_device_call launch;
  TN_TRY(tn_begin_device_call(context, kernel, &launch));
  TN_TRY(tn_pass_word(&launch, chunks) ?: tn_pass_word(&launch, chunk));
  for (int i = 0; i < key->operand_count; i++) TN_TRY(pass_operand(&launch, space, key, i, call->operands[i]));
  for (const tn_instruction *constant = program->code; constant < program->code + program->count; constant++) {
    if (constant->opcode == TN_CONSTANT)
      TN_TRY(pass_element(&launch, program->constants[constant->detail], constant->dtype));
  }
  return tn_queue_device_call(&launch, count, key->unroll == 1 ? count : count * group_size, group_size);
}

int tn_launch_program(lua_State *L) {
  enum { STATE = 1, CALL, KERNELS };
  tn_vm *vm = lua_touserdata(L, STATE);
  const tn_program_call *call = lua_touserdata(L, CALL);
  const tn_program *program = call->program;
  tn_iteration_space space;
  tn_space_over(&space, call->shape, call->ndim, TN_ALL_DIMS, program->by_rows ? call->ndim - 1 : -1, call->operands,
                program->output_count + program->input_count);
  if (tn_space_size(&space) == 0) return 0;
  layout key;
  size_t length = choose_layout(call, &space, &key);
  const tn_device_kernel *kernel = find_kernel(L, vm, KERNELS, program, &key, length);
  tn_check(L, vm, launch_kernel(&vm->context, kernel, call, &space, &key));
  return 0;
}
