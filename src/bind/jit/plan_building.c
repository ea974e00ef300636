/* The functions with which the planner, in Lua, adds steps to a plan. */
#include <string.h>

#include "bind/dispatch/arguments.h"
#include "bind/jit/plan.h"
#include "bind/values/tensor.h"
#include "bind/values/values.h"
#include "exec/control.h"
#include "exec/elementwise.h"
#include "prims/reduce.h"
#include "prims/table.h"

void *tn_charged_allocate(lua_State *L, tn_plan_box *box, size_t count, size_t size) {
  tn_charge(L, tn_vm_of(L), (int64_t)(count * size));
  box->charged += (int64_t)(count * size);
  void *memory = tn_plan_allocate(&box->plan, count * size);
  if (!memory) tn_raise_out_of_memory(L);
  return memory;
}

/* Reads the view that a meta tensor stands for. `buffer_of` is a stack slot. */
static void read_view(lua_State *L, const tn_vm *vm, int buffer_of, int index, tn_buffer_view *view) {
  tn_assign(&view->tensor, tn_check_tensor(L, vm, index));
  view->tensor.flags &= TN_WEAK;
  view->offset = view->tensor.offset;
  lua_pushvalue(L, index);
  lua_rawget(L, buffer_of);
  view->buffer = (int)luaL_checkinteger(L, -1);
  lua_pop(L, 1);
}

static int push_buffer_of(lua_State *L, int plan) {
  lua_getiuservalue(L, plan, 1);
  lua_getfield(L, -1, "buffer_of");
  luaL_checktype(L, -1, LUA_TTABLE);
  return lua_gettop(L);
}

static void read_views(lua_State *L, const tn_vm *vm, int buffer_of, int list, tn_step *step) {
  for (int i = 1; i <= (int)lua_rawlen(L, list); i++) {
    lua_rawgeti(L, list, i);
    if (tn_test_tensor(L, -1)) read_view(L, vm, buffer_of, -1, &step->views[step->view_count++]);
    lua_pop(L, 1);
  }
}

tn_step *tn_new_step(lua_State *L, const tn_step_kind *kind, int plan, int views, int written_count) {
  tn_plan_box *box = tn_check_plan(L, plan);
  luaL_checktype(L, views, LUA_TTABLE);
  tn_step *step = tn_charged_allocate(L, box, 1, sizeof *step);
  step->kind = kind;
  step->views = tn_charged_allocate(L, box, lua_rawlen(L, views), sizeof *step->views);
  read_views(L, tn_vm_of(L), push_buffer_of(L, plan), views, step);
  lua_pop(L, 2);
  luaL_argcheck(L, written_count >= 0 && written_count <= step->view_count, views, "too few views");
  step->written_count = written_count;
  return step;
}

/* Copies an argument into the plan, with its tensors turned into the step's views. */
static void keep_argument(lua_State *L, tn_plan_box *box, int buffer_of, int slot, tn_step *step, tn_value *value) {
  tn_buffer_view *next = &step->views[step->view_count];
  if (value->kind == TN_VALUE_TENSOR) {
    read_view(L, tn_vm_of(L), buffer_of, slot, &step->views[step->view_count++]);
    value->tensor = &next->tensor;
  } else if (value->kind == TN_VALUE_TENSORS) {
    read_views(L, tn_vm_of(L), buffer_of, slot, step);
    const tn_tensor **tensors = tn_charged_allocate(L, box, (size_t)value->count, sizeof(void *));
    for (int k = 0; k < value->count; k++) tensors[k] = value->tensors[k] ? &(next++)->tensor : NULL;
    value->tensors = tensors;
  } else if (value->kind == TN_VALUE_INTEGERS || value->kind == TN_VALUE_FLOATS) {
    size_t bytes = (size_t)value->count * sizeof(int64_t);
    value->integers = memcpy(tn_charged_allocate(L, box, 1, bytes), value->integers, bytes);
  } else if (value->kind == TN_VALUE_STRING) {
    size_t bytes = strlen(value->string) + 1;
    value->string = memcpy(tn_charged_allocate(L, box, 1, bytes), value->string, bytes);
  }
}

/* add_primitive(overload, plan, results, ...), with every argument by position. The caller anchors any generator. */
static int add_primitive(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  const tn_op *op = tn_check_op(L, 1);
  tn_plan_box *box = tn_check_plan(L, 2);
  luaL_argexpected(L, op->primitive && (int)luaL_len(L, 3) == op->result_count, 1, "op with a primitive");
  lua_settop(L, 3 + op->count);
  lua_rotate(L, 2, -2);
  int plan = lua_gettop(L) - 1, results = plan + 1;
  tn_match match;
  tn_list_space space;
  tn_match_in_order(L, vm, op, plan - 1, &match);
  tn_gather_lists(L, vm, &match, op->count, &space);
  int buffer_of = push_buffer_of(L, plan), view_count = op->result_count;
  for (int i = 0; i < op->count; i++) {
    const tn_tensor *const *tensors;
    view_count += tn_tensors_of(&match.values[i], &tensors);
    luaL_argexpected(L, !strchr("TW", op->parameters[i].letter) || !tn_is_number(&match.values[i]), 4 + i, "tensor");
  }
  tn_step *step = tn_charged_allocate(L, box, 1, sizeof *step);
  step->kind = &tn_primitive_step;
  step->primitive = op->primitive;
  step->views = tn_charged_allocate(L, box, (size_t)view_count, sizeof *step->views);
  read_views(L, vm, buffer_of, results, step);
  step->written_count = op->result_count;
  for (int i = 0; i < op->count; i++) {
    step->args[i] = match.values[i];
    keep_argument(L, box, buffer_of, (int)tn_abs(match.slots[i]), step, &step->args[i]);
  }
  tn_check(L, vm, tn_plan_append(&vm->context, &box->plan, step));
  return 0;
}

/* begin_program(plan, shape, by_rows). Each of the emit functions then gives a register. */
static int begin_program(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_plan_box *box = tn_check_plan(L, 1);
  tn_step *step = tn_charged_allocate(L, box, 1, sizeof *step);
  int64_t shape[TN_MAX_DIMS];
  tn_check(L, vm, tn_shape(&step->extent, TN_BOOL, shape, tn_check_sizes(L, 2, shape), &vm->context.error));
  step->kind = &tn_program_step;
  step->program = tn_charged_allocate(L, box, 1, sizeof *step->program);
  tn_program_begin(step->program, lua_toboolean(L, 3));
  box->building = step;
  return 0;
}

static tn_program *check_building(lua_State *L) {
  const tn_step *step = tn_check_plan(L, 1)->building;
  luaL_argcheck(L, step, 1, "no program is begun");
  return step->program;
}

static int check_register(lua_State *L, const tn_program *program, int index) {
  lua_Integer number = luaL_checkinteger(L, index);
  luaL_argcheck(L, number >= 0 && number < program->count, index, "no such register");
  return (int)number;
}

static int give_register(lua_State *L, int number) {
  lua_pushinteger(L, number);
  return 1;
}

/* emit_load(plan, dtype, width) */
static int emit_load(lua_State *L) {
  static const char *const widths[] = {"uniform", "row", "element", NULL};
  tn_program *program = check_building(L);
  tn_width width = (tn_width)luaL_checkoption(L, 3, NULL, widths);
  return give_register(L, tn_program_load(program, tn_check_dtype(L, tn_vm_of(L), 2), width));
}

/* emit_cast(plan, register, dtype) */
static int emit_cast(lua_State *L) {
  tn_program *program = check_building(L);
  return give_register(L, tn_program_cast(program, check_register(L, program, 2), tn_check_dtype(L, tn_vm_of(L), 3)));
}

static int check_variant(lua_State *L, const tn_primitive *family, int count) {
  const char *name = luaL_checkstring(L, 2);
  for (int i = 0; i < count; i++) {
    if (strcmp(family[i].name, name) == 0) return i;
  }
  return luaL_argerror(L, 2, "no such primitive");
}

/* emit_map(plan, primitive, ...). An argument is a number, or a list of a register and its tn_rank. */
static int emit_map(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_program *program = check_building(L);
  tn_elementwise_op op = (tn_elementwise_op)check_variant(L, tn_elementwise_primitives, TN_ELEMENTWISE_OP_COUNT);
  tn_value numbers[TN_MAX_LOOP_INPUTS];
  tn_term terms[TN_MAX_LOOP_INPUTS] = {0};
  for (int i = 0; i < tn_elementwise_ops[op].inputs + tn_takes_scale(op); i++) {
    if (tn_to_number(L, 3 + i, &numbers[i])) {
      terms[i] = tn_term_of(&numbers[i]);
      continue;
    }
    luaL_argexpected(L, lua_istable(L, 3 + i) && i < tn_elementwise_ops[op].inputs, 3 + i, "number");
    lua_rawgeti(L, 3 + i, 1);
    lua_rawgeti(L, 3 + i, 2);
    int number = check_register(L, program, -2);
    tn_rank rank = (tn_rank)tn_clamp(lua_tointeger(L, -1), TN_RANK_WEAK, TN_RANK_DIMENSIONED);
    terms[i] = (tn_term){program->code[number].dtype, rank, NULL, number};
    lua_pop(L, 2);
  }
  tn_elementwise_typing typing;
  tn_check(L, vm, tn_type_elementwise(&vm->context, op, terms, &typing));
  if (tn_elementwise_ops[op].promotion == TN_PROMOTE_DIVIDE && tn_dtype_kind(typing.common) == TN_KIND_INTEGER) {
    luaL_argcheck(L, terms[1].number && terms[1].number->integer != 0, 4, "an integer divisor must be checked");
  }
  return give_register(L, tn_emit_elementwise(program, op, terms, &typing));
}

/* emit_reduce(plan, primitive, register, dtype) */
static int emit_reduce(lua_State *L) {
  tn_program *program = check_building(L);
  tn_reduction kind = (tn_reduction)check_variant(L, tn_reduce_primitives, TN_REDUCTION_COUNT);
  tn_dtype dtype = tn_check_dtype(L, tn_vm_of(L), 4), compute = tn_compute_dtype(dtype);
  luaL_argcheck(L, program->by_rows && tn_reduce_loops_for(kind, compute)->across, 2, "cannot reduce here");
  int input = tn_program_cast(program, check_register(L, program, 3), compute);
  return give_register(L, tn_program_cast(program, tn_program_reduce(program, kind, input), dtype));
}

/* emit_store(plan, register, per_row) */
static int emit_store(lua_State *L) {
  tn_program *program = check_building(L);
  tn_program_store(program, check_register(L, program, 2), lua_toboolean(L, 3));
  return 0;
}

/* end_program(plan, views): those of the stores, then those of the loads. */
static int end_program(lua_State *L) {
  tn_vm *vm = tn_vm_of(L);
  tn_program *program = check_building(L);
  tn_plan_box *box = tn_check_plan(L, 1);
  tn_step *step = box->building;
  box->building = NULL;
  tn_check(L, vm, tn_program_finish(program, &vm->context.error));
  luaL_argcheck(L, luaL_len(L, 2) == program->output_count + program->input_count, 2, "one view for each operand");
  step->views = tn_charged_allocate(L, box, lua_rawlen(L, 2), sizeof *step->views);
  read_views(L, vm, push_buffer_of(L, 1), 2, step);
  step->written_count = program->output_count;
  bool fits = true;
  for (int i = 0; i < program->output_count; i++) {
    fits &= step->views[i].tensor.dtype == program->code[program->outputs[i]].dtype;
  }
  for (const tn_instruction *load = program->code; load < program->code + program->count; load++) {
    fits &= load->opcode != TN_LOAD || step->views[program->output_count + load->detail].tensor.dtype == load->dtype;
  }
  if (!fits) tn_raise(L, "the graph is inconsistent: a node does not have the dtype that it declares");
  tn_check(L, vm, tn_plan_append(&vm->context, &box->plan, step));
  return 0;
}

static int64_t integer_field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  lua_Integer value = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

static int count_field(lua_State *L, int table, const char *name) {
  return (int)tn_clamp(integer_field(L, table, name), 0, INT32_MAX);
}

/* add_control(plan, kind, views, written_count, fields, ...). `fields` has those of tn_control. The last arguments are
   the plans that the step holds, which it takes over. */
static int add_control(lua_State *L) {
  enum { PLAN = 1, KIND, VIEWS, WRITTEN_COUNT, FIELDS, FIRST_NESTED };
  static const char *const names[] = {"cond", "while_loop", "scan", NULL};
  static const tn_step_kind *const kinds[] = {&tn_cond_step, &tn_while_step, &tn_scan_step};
  tn_vm *vm = tn_vm_of(L);
  tn_plan_box *box = tn_check_plan(L, PLAN);
  const tn_step_kind *kind = kinds[luaL_checkoption(L, KIND, NULL, names)];
  tn_step *step = tn_new_step(L, kind, PLAN, VIEWS, (int)luaL_checkinteger(L, WRITTEN_COUNT));
  tn_control *control = step->state = tn_charged_allocate(L, box, 1, sizeof *control);
  lua_getfield(L, FIELDS, "is_reversed");
  *control = (tn_control){.shared_count = count_field(L, FIELDS, "shared_count"),
                          .predicate = count_field(L, FIELDS, "predicate"),
                          .first_sequence = count_field(L, FIELDS, "first_sequence"),
                          .sequence_count = count_field(L, FIELDS, "sequence_count"),
                          .length = integer_field(L, FIELDS, "length"),
                          .is_reversed = lua_toboolean(L, -1)};
  lua_pop(L, 1);
  for (int index = FIRST_NESTED; index <= lua_gettop(L); index++) {
    tn_plan_box *nested = tn_check_plan(L, index);
    luaL_argcheck(L, step->plan_count < TN_MAX_NESTED_PLANS && nested != box, index, "cannot nest");
    tn_plan *adopted = tn_plan_adopt(&box->plan, &nested->plan);
    if (!adopted) tn_raise_out_of_memory(L);
    step->plans[step->plan_count++] = adopted;
    box->charged += nested->charged;
    nested->charged = 0;
    nested->building = NULL;
  }
  tn_check(L, vm, tn_plan_append(&vm->context, &box->plan, step));
  return 0;
}

void tn_open_plan_building(lua_State *L, tn_vm *vm) {
  static const luaL_Reg functions[] = {
      {"add_primitive", add_primitive}, {"begin_program", begin_program},
      {"emit_load", emit_load},         {"emit_cast", emit_cast},
      {"emit_map", emit_map},           {"emit_reduce", emit_reduce},
      {"emit_store", emit_store},       {"end_program", end_program},
      {"add_control", add_control},     {0},
  };
  tn_set_functions(L, vm, functions);
}
