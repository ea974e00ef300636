#include "bind/jit/listing.h"

#include "exec/elementwise.h"
#include "kernels/cast.h"

static void set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

static void push_instruction(lua_State *L, const tn_program *program, const tn_instruction *instruction) {
  static const char *const opcodes[] = {"load", "constant", "map", "cast", "reduce", "broadcast", "unused"};
  static const char *const widths[] = {"uniform", "row", "element"};
  static const char *const combiners[] = {"add", "mul", "maximum", "minimum"};
  lua_createtable(L, instruction->input_count, 6);
  for (int k = 0; k < instruction->input_count; k++) {
    lua_pushinteger(L, instruction->inputs[k]);
    lua_rawseti(L, -2, k + 1);
  }
  tn_set_string(L, "opcode", opcodes[instruction->opcode]);
  tn_set_string(L, "width", widths[instruction->width]);
  tn_set_string(L, "dtype", tn_dtype_name(instruction->dtype));
  tn_set_integer(L, "last_use", instruction->last_use);
  if (instruction->opcode == TN_LOAD) tn_set_integer(L, "input", instruction->detail + 1);
  if (instruction->opcode == TN_MAP) tn_set_string(L, "op", tn_elementwise_ops[instruction->detail].name);
  if (instruction->opcode == TN_REDUCE) tn_set_string(L, "op", combiners[instruction->detail]);
  if (instruction->opcode == TN_CAST) {
    tn_dtype from = program->code[instruction->inputs[0]].dtype;
    set_boolean(L, "rounds_to_odd",
                from != TN_BOOL && instruction->loop == TN_ACTIVE_BUILD(tn_cast)->round_to_odd[from]);
  }
}

void tn_push_program(lua_State *L, const tn_program *program) {
  lua_newtable(L);
  for (int i = 0; i < program->count; i++) {
    push_instruction(L, program, &program->code[i]);
    lua_rawseti(L, -2, i);
  }
  tn_set_integer(L, "count", program->count);
  set_boolean(L, "by_rows", program->by_rows);
  lua_createtable(L, program->output_count, 0);
  for (int i = 0; i < program->output_count; i++) {
    lua_pushinteger(L, program->outputs[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "outputs");
}
