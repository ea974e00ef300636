#include "bind/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "bind/vm.h"

static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

bool tn_is_capable_terminal(int descriptor) {
  return isatty(descriptor) && *setting("TERM") && strcmp(setting("TERM"), "dumb") != 0;
}

bool tn_wants_color(int descriptor) { return tn_is_capable_terminal(descriptor) && !*setting("NO_COLOR"); }

tn_terminal_size tn_size_of_terminal(int descriptor) {
  struct winsize size;
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return (tn_terminal_size){80, 24};
  return (tn_terminal_size){size.ws_col, size.ws_row};
}

/* terminal() gives {columns, rows, has_color, has_true_color}. A host that takes `print` for itself has no terminal. */
static int describe_terminal(lua_State *L) {
  int output = tn_vm_of(L)->host_takes_print ? -1 : STDOUT_FILENO;
  tn_terminal_size size = tn_size_of_terminal(output);
  lua_createtable(L, 0, 4);
  lua_pushinteger(L, size.columns);
  lua_setfield(L, -2, "columns");
  lua_pushinteger(L, size.rows);
  lua_setfield(L, -2, "rows");
  lua_pushboolean(L, tn_wants_color(output));
  lua_setfield(L, -2, "has_color");
  lua_pushboolean(L, strcmp(setting("COLORTERM"), "truecolor") == 0 || strcmp(setting("COLORTERM"), "24bit") == 0);
  lua_setfield(L, -2, "has_true_color");
  return 1;
}

void tn_open_terminal(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"terminal", describe_terminal}, {0}});
}
