#ifndef TN_FORMATS_CSV_TEXT_H
#define TN_FORMATS_CSV_TEXT_H

#include <lua.h>

#include "formats/cells.h"

/* Reads (text, position, line, separator, comments) from the first stack slots. The last is a boolean, or nil. */
tn_cursor tn_check_cursor(lua_State *L);

#endif
