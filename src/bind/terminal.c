/* What standard output can show. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "bind/host/handle.h"

static const char *setting(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

/* terminal() gives {columns, rows, has_color, has_true_color}. A host that takes `print` for itself has no terminal. */
static int describe_terminal(lua_State *L) {
  const tenon_vm *host = tn_vm_of(L)->host;
  bool is_terminal = !(host && host->options.print) && isatty(STDOUT_FILENO);
  struct winsize size;
  if (!is_terminal || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) {
    size = (struct winsize){.ws_row = 24, .ws_col = 80};
  }
  lua_createtable(L, 0, 4);
  lua_pushinteger(L, size.ws_col);
  lua_setfield(L, -2, "columns");
  lua_pushinteger(L, size.ws_row);
  lua_setfield(L, -2, "rows");
  lua_pushboolean(L, is_terminal && !*setting("NO_COLOR") && strcmp(setting("TERM"), "dumb") != 0);
  lua_setfield(L, -2, "has_color");
  lua_pushboolean(L, strcmp(setting("COLORTERM"), "truecolor") == 0 || strcmp(setting("COLORTERM"), "24bit") == 0);
  lua_setfield(L, -2, "has_true_color");
  return 1;
}

void tn_open_terminal(lua_State *L, tn_vm *vm) {
  tn_set_functions(L, vm, (luaL_Reg[]){{"terminal", describe_terminal}, {0}});
}
