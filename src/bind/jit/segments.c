/* Shows a plan's tile programs to the Lua that compiles parts of them, and takes the kernels that it makes. */
#include "bind/jit/kernel.h"
#include "bind/jit/listing.h"
#include "bind/jit/plan.h"
#include "exec/segment.h"

/* Across shorter rows, loops over the whole tile are faster than a kernel's over each row. */
enum { SHORTEST_COMPILED_ROW = 8 };

static bool may_gain(const tn_step *step) {
  const tn_program *program = step->program;
  if (!program || (program->by_rows && step->extent.shape[step->extent.ndim - 1] < SHORTEST_COMPILED_ROW)) return false;
  int computed = 0;
  for (const tn_instruction *instruction = program->code; instruction < program->code + program->count; instruction++) {
    computed += instruction->width != TN_UNIFORM && instruction->opcode != TN_LOAD;
  }
  return computed > 1;
}

/* Programs that differ only in their constants and their sizes have one key. */
static void push_key(lua_State *L, const tn_program *program) {
  const size_t start = offsetof(tn_instruction, inputs), end = offsetof(tn_instruction, input_count);
  luaL_Buffer key;
  luaL_buffinit(L, &key);
  for (int i = 0; i < program->count; i++) luaL_addlstring(&key, (const char *)&program->code[i] + start, end - start);
  luaL_pushresult(&key);
}

static int integer_field(lua_State *L, const char *name) {
  lua_getfield(L, -1, name);
  lua_Integer value = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return (int)tn_clamp(value, -1, TN_MAX_REGISTERS);
}

/* From the table on top of the stack, which has the `kernel`, `first`, `last` and a list of `registers`. */
static tn_segment read_segment(lua_State *L, tn_plan_box *box) {
  tn_segment segment = {.first = integer_field(L, "first"), .last = integer_field(L, "last")};
  lua_getfield(L, -1, "kernel");
  segment.kernel = tn_test_kernel(L, -1);
  if (!segment.kernel) tn_raise(L, "a segment needs a kernel");
  int count = tn_kernel_parameter_count(segment.kernel);
  int16_t *registers = tn_charged_allocate(L, box, (size_t)count, sizeof *registers);
  lua_getfield(L, -2, "registers");
  for (int k = 0; k < count - TN_SIZE_PARAMETERS; k++) {
    lua_geti(L, -1, k + 1);
    registers[k] = (int16_t)lua_tointeger(L, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 2);
  segment.registers = registers;
  return segment;
}

static void use_segments(lua_State *L, tn_plan_box *box, tn_program *program) {
  int count = (int)tn_min(luaL_len(L, -1), TN_MAX_REGISTERS);
  if (count == 0) return;
  tn_segment *segments = tn_charged_allocate(L, box, (size_t)count, sizeof *segments);
  for (int i = 0; i < count; i++) {
    lua_geti(L, -1, i + 1);
    segments[i] = read_segment(L, box);
    lua_pop(L, 1);
  }
  tn_vm *vm = tn_vm_of(L);
  tn_check(L, vm, tn_program_use_segments(program, segments, count, &vm->context.error));
}

/* compile_segments(plan, anchors, known, compile). The table `known` has lists of segments by a program's key, and
   `compile(listing)` gives one that it lacks. Each list that is used becomes a key of `anchors`. */
static int compile_segments(lua_State *L) {
  enum { PLAN = 1, ANCHORS, KNOWN, COMPILE, KEY };
  tn_plan_box *box = tn_check_plan(L, PLAN);
  for (tn_step *step = box->plan.first; step; step = step->following) {
    if (!may_gain(step)) continue;
    lua_settop(L, COMPILE);
    push_key(L, step->program);
    lua_pushvalue(L, KEY);
    if (lua_gettable(L, KNOWN) == LUA_TNIL) {
      lua_pushvalue(L, COMPILE);
      tn_push_program(L, step->program);
      lua_call(L, 1, 1);
      lua_pushvalue(L, KEY);
      lua_pushvalue(L, -2);
      lua_settable(L, KNOWN);
    }
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    lua_settable(L, ANCHORS);
    use_segments(L, box, step->program);
  }
  return 0;
}

void tn_open_segments(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"compile_segments", compile_segments}, {0}});
}
