/* Numbers, dtypes, None, shapes and generators, between Lua and C. */
#ifndef TN_BIND_VALUES_VALUES_H
#define TN_BIND_VALUES_VALUES_H

#include "bind/vm.h"

/* Reads a boolean, a number or a complex number; false for anything else. */
bool tn_to_number(lua_State *L, int index, tn_value *number);
void tn_push_number(lua_State *L, const tn_vm *vm, const tn_value *number);

/* Gives TN_NO_DTYPE unless the value names a dtype. */
tn_dtype tn_to_dtype(lua_State *L, const tn_vm *vm, int index);
tn_dtype tn_check_dtype(lua_State *L, const tn_vm *vm, int index);

static inline bool tn_is_none_value(lua_State *L, const tn_vm *vm, int index) {
  return lua_topointer(L, index) == vm->none_address;
}

/* Reads a list of at most TN_MAX_DIMS integers, and gives its length. */
int tn_check_sizes(lua_State *L, int index, int64_t *sizes);
void tn_push_integers(lua_State *L, const int64_t *integers, int count);

/* Gives NULL unless the value is a generator. */
tn_generator *tn_to_generator(lua_State *L, int index);

void tn_push_generator(lua_State *L, tn_generator state);

/* Says what a value is, for an error message. */
tn_text tn_value_text(lua_State *L, const tn_vm *vm, int index);

/* Raises, naming `what`, unless the value is a whole number. Unlike Lua's own check, it takes no string for one. */
int64_t tn_check_integer(lua_State *L, int index, const char *what);

#endif
