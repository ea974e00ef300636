/* The facts that C defines and the engine's Lua code also needs. */
#include "bind/dispatch/op.h"
#include "exec/elementwise.h"
#include "exec/space.h"
#include "kernels/fft/fft.h"
#include "kernels/nn/grid_sample.h"

static void set_limits(lua_State *L) {
  lua_newtable(L);
  tn_set_integer(L, "dims", TN_MAX_DIMS);
  tn_set_integer(L, "extent", TN_MAX_EXTENT);
  tn_set_integer(L, "arguments", TN_MAX_ARGUMENTS);
  tn_set_integer(L, "results", TN_MAX_SCHEMA_RESULTS);
  tn_set_integer(L, "overloads", TN_MAX_OVERLOADS);
  tn_set_integer(L, "list_size", TN_MAX_LIST_SIZE);
  tn_set_integer(L, "operands", TN_MAX_OPERANDS);
  tn_set_integer(L, "cache_line", TN_CACHE_LINE);
  tn_set_integer(L, "fft_panel", TN_FFT_LONGEST_PANEL);
  tn_set_integer(L, "fft_prime", TN_FFT_LARGEST_PRIME);
  lua_setfield(L, -2, "limits");
}

/* Sets a table of the values of an enum that counts from 0, by name. */
static void set_enum(lua_State *L, const char *key, const char *const *names, int count) {
  lua_createtable(L, 0, count);
  for (int value = 0; value < count; value++) tn_set_integer(L, names[value], value);
  lua_setfield(L, -2, key);
}

static void set_enums(lua_State *L) {
  static const char *const ranks[] = {
      [TN_RANK_WEAK] = "weak", [TN_RANK_ZERO_DIM] = "zero_dim", [TN_RANK_DIMENSIONED] = "dimensioned"};
  static const char *const interpolations[] = {
      [TN_GRID_BILINEAR] = "bilinear", [TN_GRID_NEAREST] = "nearest", [TN_GRID_BICUBIC] = "bicubic"};
  static const char *const paddings[] = {
      [TN_GRID_ZEROS] = "zeros", [TN_GRID_BORDER] = "border", [TN_GRID_REFLECTION] = "reflection"};
  lua_newtable(L);
  set_enum(L, "rank", ranks, TN_COUNT_OF(ranks));
  set_enum(L, "grid_interpolation", interpolations, TN_COUNT_OF(interpolations));
  set_enum(L, "grid_padding", paddings, TN_COUNT_OF(paddings));
  lua_setfield(L, -2, "enums");
}

typedef struct {
  tn_elementwise_op op;
  tn_dtype dtype;
  const char *expression, *kind;
} loop_source;

static const loop_source loop_sources[] = {
#define ENTRY(dtype, Type, name, text, kind) {TN_ELEMENTWISE_##name, dtype, text, kind},
#define OP(...)
#define LOOP(name, TYPES, expression) TN_ON_##TYPES(ENTRY, name, #expression, "loop")
#define LIBRARY(name, TYPES, expression) TN_ON_##TYPES(ENTRY, name, #expression, "library")
#define SCALAR(name, TYPES, expression) TN_ON_##TYPES(ENTRY, name, #expression, "scalar")
#include "kernels/elementwise.def"
};

static void push_loops(lua_State *L, tn_elementwise_op op) {
  lua_newtable(L);
  for (const loop_source *loop = loop_sources; loop < loop_sources + TN_COUNT_OF(loop_sources); loop++) {
    if (loop->op != op) continue;
    lua_createtable(L, 0, 2);
    tn_set_string(L, "expression", loop->expression);
    tn_set_string(L, "kind", loop->kind);
    lua_setfield(L, -2, tn_dtype_name(loop->dtype));
  }
}

/* elementwise_ops() gives the contents of elementwise.def, by name. */
static int elementwise_ops(lua_State *L) {
  static const char *const promotions[] = {
      [TN_PROMOTE_COMMON] = "common",       [TN_PROMOTE_FLOAT] = "float", [TN_PROMOTE_DIVIDE] = "divide",
      [TN_PROMOTE_MAGNITUDE] = "magnitude", [TN_PROMOTE_PAIR] = "pair",   [TN_PROMOTE_COMPARE] = "compare",
      [TN_PROMOTE_SELECT] = "select",
  };
  lua_createtable(L, 0, TN_ELEMENTWISE_OP_COUNT);
  for (tn_elementwise_op op = 0; op < TN_ELEMENTWISE_OP_COUNT; op++) {
    const tn_elementwise_traits *traits = &tn_elementwise_ops[op];
    lua_createtable(L, 0, 5);
    tn_set_string(L, "name", traits->name);
    tn_set_integer(L, "number", op);
    tn_set_integer(L, "inputs", traits->inputs);
    tn_set_string(L, "promotion", promotions[traits->promotion]);
    push_loops(L, op);
    lua_setfield(L, -2, "loops");
    lua_setfield(L, -2, traits->name);
  }
  return 1;
}

void tn_open_constants(lua_State *L, tn_vm *vm) {
  set_limits(L);
  set_enums(L);
  tn_set_string(L, "isa_flags", tn_isa_flags(tn_active_isa));
  tn_set_functions(L, vm, (luaL_Reg[]){{"elementwise_ops", elementwise_ops}, {0}});
}
