/* The host's values to Lua's and back. All of these may raise. */
#ifndef TN_API_CONVERSION_H
#define TN_API_CONVERSION_H

#include "api/handle.h"

enum { TN_MAX_NESTING = 64 };

/* Pushes the values. The stack slot `generators` holds nil, and gets a table if any is a random state. */
void tn_push_values(lua_State *L, tenon_vm *vm, const tenon_value *values, size_t count, int generators);

/* Tells those random states how far their generators have come. */
void tn_update_random_states(lua_State *L, int generators);

tenon_value tn_number_value(const tn_value *number);

/* Reads the stack from slot `first` up. *result starts as nil, and may be freed whether or not this raises. */
void tn_read_result(lua_State *L, tenon_vm *vm, int first, tenon_value *result);

#endif
